//! Says what an operator uses a constant for. Fields and parameters are later named after that.

use crate::{
    graph::{Constant, Node},
    lift::{
        hints::descriptive,
        module::{Cell, Parameter, is_uniform},
        operation::Operation,
        sizes::{Place, Sizes},
        words::{identifier, singular},
    },
};

/// The words for a constant in some input of some operators.
struct Row {
    operators: &'static [&'static str],
    /// `None` stands for any input to which the schema gives no telling name.
    slot: Option<usize>,
    weight: &'static str,
    literal: &'static str,
    /// The words for the axes of a weight.
    axes: &'static [&'static str],
}

impl Row {
    const fn new(operators: &'static [&'static str], slot: Option<usize>, noun: &'static str) -> Self {
        Self { operators, slot, weight: noun, literal: noun, axes: &[] }
    }

    const fn literal(self, literal: &'static str) -> Self {
        Self { literal, ..self }
    }

    const fn axes(self, axes: &'static [&'static str]) -> Self {
        Self { axes, ..self }
    }
}

const NORMS: &[&str] = &["BatchNormalization", "InstanceNormalization"];
const RECURRENT: &[&str] = &["LSTM", "GRU", "RNN"];

const ROWS: &[Row] = &[
    Row::new(&["Conv", "ConvInteger", "FusedConv"], Some(1), "weight").axes(&["out_channels", "in_channels"]),
    Row::new(&["ConvTranspose"], Some(1), "weight").axes(&["in_channels", "out_channels"]),
    Row::new(&["Conv", "ConvTranspose"], Some(2), "bias").axes(&["out_channels"]),
    Row::new(&["MatMul", "MatMulInteger", "FusedMatMul"], None, "weight").axes(&["in_features", "out_features"]),
    Row::new(&["Gemm"], Some(1), "weight").axes(&["in_features", "out_features"]),
    Row::new(&["Gemm"], Some(2), "bias").axes(&["out_features"]),
    Row::new(&["MatMulNBits"], Some(1), "weight").axes(&["out_features", "blocks", "block_bytes"]),
    Row::new(&["MatMulNBits"], Some(2), "scales").axes(&["blocks", "blocks"]),
    Row::new(&["MatMulNBits"], Some(3), "zero_points").axes(&["blocks", "blocks"]),
    Row::new(&["Gather", "GatherBlockQuantized"], Some(0), "weight").literal("table").axes(&["entries", "features"]),
    Row::new(&["Gather"], Some(1), "indices").literal("index"),
    Row::new(&["LayerNormalization"], Some(1), "weight").axes(&["features"]),
    Row::new(&["LayerNormalization"], Some(2), "bias").axes(&["features"]),
    Row::new(NORMS, Some(1), "weight").axes(&["channels"]),
    Row::new(NORMS, Some(2), "bias").axes(&["channels"]),
    Row::new(&["BatchNormalization"], Some(3), "mean").axes(&["channels"]),
    Row::new(&["BatchNormalization"], Some(4), "variance").axes(&["channels"]),
    Row::new(RECURRENT, Some(1), "input_weight").axes(&["directions", "gates", "in_features"]),
    Row::new(RECURRENT, Some(2), "recurrent_weight").axes(&["directions", "gates", "hidden_size"]),
    Row::new(RECURRENT, Some(3), "bias").axes(&["directions", "biases"]),
    Row::new(&["Add", "Sum"], None, "bias").literal("addend"),
    Row::new(&["Sub"], None, "offset"),
    Row::new(&["Mul"], None, "scale").literal("factor"),
    Row::new(&["Div"], None, "divisor"),
    Row::new(&["Pow"], Some(1), "exponent"),
];

/// The nouns for attributes whose names say little, or say the same as a weight's axis.
const ATTRIBUTES: &[(&str, &str)] =
    &[("K", "in_features"), ("N", "out_features"), ("num_heads", "heads"), ("kv_num_heads", "kv_heads")];
/// These are the numbers of channels or features, whatever they are to each layer.
const WIDTHS: &[&str] = &["channels", "features", "hidden_size", "gates", "biases"];
/// These say that a size is cut into parts.
const CUTS: &[&str] = &["start", "end", "split", "gates", "biases"];
const VAGUE: &[&str] = &["value", "size", "start", "end", "split", "addend", "offset", "factor", "divisor"];

/// What a module needs a varying constant for.
#[derive(Clone)]
pub(super) struct Purpose {
    pub noun: String,
    /// Which of several items with that noun it is, as the `width` of a kernel.
    pub variant: Option<&'static str>,
    /// The name of the operator's scope, or of the module that is called.
    pub owner: Option<String>,
    pub operator: String,
}

/// Only constants of one kind share a parameter.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Width,
    /// The purpose does not tell, so it may be of any kind.
    Vague,
    Other(String),
}

impl Purpose {
    pub fn plain(noun: &str) -> Self {
        Self { noun: noun.into(), variant: None, owner: None, operator: String::new() }
    }

    /// The purpose of a constant that is handed on to a callee.
    pub fn passed(parameter: &Parameter, owner: Option<&String>) -> Self {
        let Parameter { noun, variant, operator, .. } = parameter;
        Self { noun: noun.clone(), variant: *variant, owner: owner.cloned(), operator: operator.clone() }
    }

    pub fn kind(&self) -> Kind {
        let unit = ["in_", "out_", "mid_"].iter().find_map(|side| self.noun.strip_prefix(side)).unwrap_or(&self.noun);
        match unit {
            _ if WIDTHS.contains(&unit) => Kind::Width,
            _ if VAGUE.contains(&unit) => Kind::Vague,
            _ => Kind::Other(self.noun.clone()),
        }
    }

    pub fn is_cut(&self) -> bool {
        CUTS.contains(&&*self.noun)
    }

    pub fn is_size(&self) -> bool {
        self.kind() == Kind::Width || ["size", "heads", "kv_heads", "head_size"].contains(&&*self.noun)
    }
}

/// One use of a constant.
pub(super) struct ConstantUse<'a> {
    /// The scopes that lead from the module to the operator.
    pub path: &'a [String],
    pub operator: &'a str,
    pub noun: String,
    axes: &'static [&'static str],
    /// Where each instance has the constant, unless a graph returns it or it is an attribute's default.
    pub places: Vec<Option<(&'a Node, Place)>>,
}

impl<'a> ConstantUse<'a> {
    pub fn input(operation: &'a Operation, slot: usize, constant: &Constant) -> Self {
        let op = &operation.node.op;
        let formal = op.schema().and_then(|schema| descriptive(schema.input(slot)?.name));
        let fits =
            |row: &&Row| row.operators.contains(&op.name()) && row.slot.map_or(formal.is_none(), |at| at == slot);
        let row = ROWS.iter().find(fits);
        let noun = match row {
            Some(row) if constant.is_literal() => row.literal.into(),
            Some(row) => row.weight.into(),
            None if constant.is_literal() => formal.unwrap_or("value".into()),
            None => formal.unwrap_or("weight".into()),
        };
        Self {
            path: &operation.path,
            operator: op.name(),
            noun,
            axes: row.map_or(&[], |row| row.axes),
            places: Vec::new(),
        }
    }

    pub fn attribute(operation: &'a Operation, name: &str) -> Self {
        let known = ATTRIBUTES.iter().find(|(own, _)| *own == name);
        let noun = known.map_or_else(|| identifier(name, "attribute"), |(_, noun)| noun.to_string());
        Self { path: &operation.path, operator: operation.node.op.name(), noun, axes: &[], places: Vec::new() }
    }

    /// The use of a constant that a graph returns.
    pub fn result(noun: String) -> Self {
        Self { path: &[], operator: "", noun, axes: &[], places: Vec::new() }
    }

    /// Adds where each instance has the constant.
    pub fn at(self, column: &[&'a Operation], place: impl Fn(&Node) -> Option<Place>) -> Self {
        Self { places: column.iter().map(|each| Some((each.node, place(each.node)?))).collect(), ..self }
    }

    pub fn purpose(&self, noun: &str) -> Purpose {
        let owner = Some(self.path.last().map_or(self.operator, String::as_str).into());
        Purpose { noun: noun.into(), variant: None, owner, operator: self.operator.into() }
    }

    /// The purpose of a parameter that stands for the whole literal.
    pub fn of_literal(&self) -> Purpose {
        self.purpose(&self.noun)
    }

    pub fn of_scalar(&self, sizes: &Sizes) -> Purpose {
        self.by_role(sizes, 0, self.of_literal())
    }

    /// The purposes of parameters that each stand for one item of the literal, such as one `axis` of its `axes`.
    pub fn of_items(&self, sizes: &Sizes, items: &[Vec<Cell>]) -> Vec<Purpose> {
        let noun = match singular(self.noun.trim_end_matches("_shape")) {
            "axe" => "axis",
            "shape" => "size",
            "value" if self.operator == "Concat" => "size",
            noun => noun,
        };
        let variant = |item: usize| match (noun, items) {
            ("pad", [top, left, bottom, right]) if top != left && (top, left) == (bottom, right) => {
                Some(["height", "width"][item % 2])
            }
            ("pad", _) => Some(if 2 * item < items.len() { "start" } else { "end" }),
            ("kernel" | "stride" | "dilation", [_, _]) => Some(["height", "width"][item]),
            _ => None,
        };
        let plain = |item: usize| Purpose { variant: variant(item), ..self.purpose(noun) };
        (0..items.len()).map(|item| self.by_role(sizes, item, plain(item))).collect()
    }

    /// An item that its operator says little about is named for its role in an attention, if it has one.
    fn by_role(&self, sizes: &Sizes, item: usize, plain: Purpose) -> Purpose {
        let role = |place: &Option<(&Node, Place)>| sizes.role_of_item(place.as_ref()?.0, place.as_ref()?.1, item);
        let roles: Vec<String> = self.places.iter().filter_map(role).collect();
        self.purpose(match roles.first() {
            Some(_) if plain.kind() != Kind::Vague => return plain,
            Some(first) if first.contains("head") && is_uniform(&roles) => first,
            Some(_) if roles.iter().all(|role| role.ends_with("heads")) => "heads",
            Some(_) if roles.len() == self.places.len() && roles.iter().all(|role| role == "hidden") => "features",
            _ => return plain,
        })
    }

    /// The purpose of a parameter that stands for one size of the weight.
    pub fn of_axis(&self, axis: usize, rank: usize) -> Purpose {
        let is_set = |name: &str, default: i64| {
            self.places.iter().flatten().any(|(node, _)| node.int_attribute(name).is_some_and(|own| own != default))
        };
        let is_window = self.axes.len() == 2 && self.operator.contains("Conv");
        let noun = match axis {
            1 if is_window && is_set("group", 1) => "group_channels",
            2.. if is_window => "kernel",
            0 | 1 if self.operator == "Gemm" && self.axes.len() == 2 && is_set("transB", 0) => self.axes[1 - axis],
            _ if self.axes.is_empty() && rank == 1 => "features",
            _ => self.axes.get(axis).unwrap_or(&"size"),
        };
        let variant = (is_window && rank == 4 && axis >= 2).then(|| ["height", "width"][axis - 2]);
        Purpose { variant, owner: Some(self.path.last().unwrap_or(&self.noun).clone()), ..self.purpose(noun) }
    }
}
