//! Reads `proto/operators.tsv`, one row when it is first needed.

use std::sync::{LazyLock, OnceLock};

use crate::types::{ElementType, ValueType};

/// The domains that the table covers. The default domain is the empty string.
pub const DOMAINS: [&str; 3] = ["", "ai.onnx.ml", "com.microsoft"];

/// The opset of the default domain where nothing else settles it.
pub const PLAIN_OPSET: i64 = 21;

/// One version of one operator.
#[derive(Debug)]
pub struct Schema {
    /// Its place in the table, by which generated functions name it.
    pub row: usize,
    pub domain: &'static str,
    pub name: &'static str,
    pub since: i64,
    /// Whether ONNX defines it. ONNX Runtime's own operators gain inputs and attributes without a new version.
    pub standard: bool,
    pub inputs: Vec<Formal>,
    pub outputs: Vec<Formal>,
    pub attributes: Vec<AttributeSchema>,
    /// The types that each type parameter admits. A concrete type counts as a parameter that admits itself.
    params: Vec<(&'static str, Vec<ValueType>)>,
}

/// A declared input or output.
#[derive(Debug)]
pub struct Formal {
    pub name: &'static str,
    /// The name of its type parameter.
    pub kind: &'static str,
    pub presence: Presence,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    Required,
    Optional,
    /// Any number of values of one type.
    Variadic,
    /// Any number of values, each of its own type.
    Mixed,
}

#[derive(Debug)]
pub struct AttributeSchema {
    pub name: &'static str,
    pub form: Form,
    pub required: bool,
    /// The default is text, with commas between the items of a list.
    #[allow(dead_code, reason = "the build script uses it")]
    pub default: Option<&'static str>,
    /// The default, if graphs leave it out. It comes from a list of its own, which a newer ONNX Runtime cannot change.
    pub omitted: Option<&'static str>,
}

/// The field in which ONNX stores an attribute.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    Int,
    Float,
    String,
    Ints,
    Floats,
    Strings,
    Tensor,
    Graph,
    /// A type, held as its text.
    Type,
    /// Any other attribute, held as the bytes of its message.
    Encoded,
}

impl Form {
    /// The element type of the constant that holds it, where the form settles that.
    #[allow(dead_code, reason = "the build script uses it")]
    pub fn element(self) -> Option<ElementType> {
        match self {
            Self::Int | Self::Ints => Some(ElementType::I64),
            Self::Float | Self::Floats => Some(ElementType::F32),
            Self::String | Self::Strings | Self::Type => Some(ElementType::String),
            Self::Encoded => Some(ElementType::U8),
            Self::Tensor | Self::Graph => None,
        }
    }

    pub fn is_list(self) -> bool {
        matches!(self, Self::Ints | Self::Floats | Self::Strings)
    }
}

impl AttributeSchema {
    /// Whether the integer is the id of the element type of an output.
    pub fn names_element_type(&self) -> bool {
        self.form == Form::Int && ["to", "dtype", "output_dtype", "output_datatype", "output_type"].contains(&self.name)
    }
}

impl Presence {
    pub fn repeats(self) -> bool {
        matches!(self, Self::Variadic | Self::Mixed)
    }
}

impl Schema {
    pub fn is(&self, name: &str) -> bool {
        self.domain.is_empty() && self.name == name
    }

    pub fn allowed(&self, param: &str) -> &[ValueType] {
        self.params.iter().find(|(name, _)| *name == param).map_or(&[], |(_, types)| types)
    }

    /// The formal that the input in this slot belongs to.
    pub fn input(&self, slot: usize) -> Option<&Formal> {
        formal_at(&self.inputs, slot)
    }

    pub fn output(&self, slot: usize) -> Option<&Formal> {
        formal_at(&self.outputs, slot)
    }

    pub fn attribute(&self, name: &str) -> Option<&AttributeSchema> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }
}

fn formal_at(formals: &[Formal], slot: usize) -> Option<&Formal> {
    formals.get(slot).or(formals.last().filter(|last| last.presence.repeats()))
}

struct Row {
    /// Name, domain and first opset, in the order in which rows are searched.
    ///
    /// The default domain is `None`, since some processors take very long to compare an empty string.
    key: (&'static str, Option<&'static str>, i64),
    rest: &'static str,
    schema: OnceLock<Schema>,
}

static ROWS: LazyLock<Vec<Row>> = LazyLock::new(|| {
    let row = |line: &'static str| {
        let mut columns = line.splitn(4, '\t');
        let domain = Some(columns.next()?).filter(|domain| *domain != "ai.onnx");
        let key = (columns.next()?, domain, columns.next()?.parse().ok()?);
        Some(Row { key, rest: columns.next()?, schema: OnceLock::new() })
    };
    let mut rows: Vec<Row> = include_str!("../../proto/operators.tsv").lines().filter_map(row).collect();
    rows.sort_by_key(|row| row.key);
    rows
});

/// The schema in a row of the table.
pub fn at(row: usize) -> &'static Schema {
    ROWS[row].schema.get_or_init(|| parse(row).expect("the build script has read every row"))
}

#[allow(dead_code, reason = "the build script uses it")]
pub fn all() -> impl Iterator<Item = &'static Schema> {
    (0..ROWS.len()).map(at)
}

/// What an operator means at an opset.
pub fn find(domain: &str, name: &str, version: i64) -> Option<&'static Schema> {
    let domain = Some(domain).filter(|domain| !domain.is_empty());
    let row = ROWS.partition_point(|row| row.key <= (name, domain, version)).checked_sub(1)?;
    (ROWS[row].key.0 == name && ROWS[row].key.1 == domain).then(|| at(row))
}

pub fn newest_version(domain: &str) -> Option<i64> {
    let domain = Some(domain).filter(|domain| !domain.is_empty());
    ROWS.iter().filter(|row| row.key.1 == domain).map(|row| row.key.2).max()
}

fn parse(row: usize) -> Option<Schema> {
    let (name, domain, since) = ROWS[row].key;
    let domain = domain.unwrap_or_default();
    let [origin, inputs, outputs, attributes, params] = ROWS[row].rest.split('\t').collect::<Vec<_>>()[..] else {
        return None;
    };
    let (inputs, outputs) = (list(inputs, formal)?, list(outputs, formal)?);
    let mut params = list(params, |text| {
        let (name, types) = text.split_once('=')?;
        Some((name, types.split('|').map(ValueType::parse).collect::<Option<_>>()?))
    })?;
    for formal in inputs.iter().chain(&outputs) {
        if !params.iter().any(|(name, _)| *name == formal.kind) {
            params.push((formal.kind, vec![ValueType::parse(formal.kind)?]));
        }
    }
    let mut attributes = list(attributes, attribute)?;
    for (name, value) in omitted_defaults(domain, name, since).split(';').filter_map(|pair| pair.split_once('=')) {
        if let Some(attribute) = attributes.iter_mut().find(|attribute| attribute.name == name) {
            attribute.omitted = Some(value);
        }
    }
    Some(Schema { row, domain, name, since, standard: origin == "onnx", inputs, outputs, attributes, params })
}

/// The `name=value` pairs of an operator's row in `proto/omitted-defaults.tsv`.
fn omitted_defaults(domain: &str, name: &str, since: i64) -> &'static str {
    let key = format!("{}\t{name}\t{since}\t", if domain.is_empty() { "ai.onnx" } else { domain });
    include_str!("../../proto/omitted-defaults.tsv").lines().find_map(|row| row.strip_prefix(&key)).unwrap_or_default()
}

fn list<T>(column: &'static str, item: impl Fn(&'static str) -> Option<T>) -> Option<Vec<T>> {
    column.split_terminator(';').map(item).collect()
}

fn formal(text: &'static str) -> Option<Formal> {
    let (name, kind) = text.split_once(':')?;
    let presence = match kind.chars().last()? {
        '?' => Presence::Optional,
        '*' => Presence::Variadic,
        '~' => Presence::Mixed,
        _ => Presence::Required,
    };
    Some(Formal { name, kind: kind.trim_end_matches(['?', '*', '~']), presence })
}

fn attribute(text: &'static str) -> Option<AttributeSchema> {
    let (name, rest) = text.split_once(':')?;
    let (form, default) = rest.split_once('=').map_or((rest, None), |(form, default)| (form, Some(default)));
    let required = form.ends_with('!');
    let form = match form.trim_end_matches('!') {
        "int" => Form::Int,
        "float" => Form::Float,
        "string" => Form::String,
        "ints" => Form::Ints,
        "floats" => Form::Floats,
        "strings" => Form::Strings,
        "tensor" => Form::Tensor,
        "graph" => Form::Graph,
        "type_proto" => Form::Type,
        _ => Form::Encoded,
    };
    Some(AttributeSchema { name, form, required, default, omitted: None })
}
