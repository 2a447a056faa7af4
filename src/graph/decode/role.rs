//! Decides whether a constant is a literal or a weight. Its role decides, so that retraining leaves the source alone.
//!
//! Fingerprints depend on these rules: changing one needs a new fingerprint version.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::provenance::Provenance;
use crate::{
    ElementType::{self, *},
    Result,
    graph::{Constant, Data, Node, Op, Operand, Role, Stored, ValueId, fingerprint::Version},
    schema::Form,
};

/// The most elements of a literal.
const LONGEST_LIST: usize = 16;
/// The most bytes of a literal's strings.
const LONGEST_TEXT: usize = 80;

/// Inputs whose floats are settings and not learned.
const SETTINGS: &[(&str, &[&str])] = &[
    ("Resize", &["roi", "scales"]),
    ("Upsample", &["scales"]),
    ("OneHot", &["depth", "values"]),
    ("Clip", &["min", "max"]),
    ("Pad", &["constant_value"]),
    ("Pow", &["Y"]),
    ("Range", &["start", "limit", "delta"]),
    ("Dropout", &["ratio"]),
    ("NonMaxSuppression", &["iou_threshold", "score_threshold"]),
];

/// Operators that hold nothing but what was learned, by a part of their names.
const LEARNING: [&str; 10] = ["Conv", "Gemm", "MatMul", "Einsum", "PRelu", "Norm", "LSTM", "GRU", "RNN", "Gather"];

/// What the roles of a model's constants depend on.
pub(super) struct Roles {
    version: Version,
    /// Each float of one element has its provenance here, under the tensor's name.
    pub provenances: FxHashMap<std::string::String, Provenance>,
    /// The scales that `DynamicQuantizeLinear` nodes compute.
    dynamic_scales: FxHashSet<ValueId>,
    /// The results of matrix products and convolutions, to which a bias is added.
    products: FxHashSet<ValueId>,
}

/// What a node does with a constant.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    /// A scale or a zero point.
    Quantization,
    /// A bound, an exponent or the like.
    Setting,
    /// What `Where` puts in place of masked elements.
    Fill,
    /// A kernel, a slope or a bias.
    Learning,
    Other,
}

impl Roles {
    pub fn new(version: Version) -> Self {
        let (provenances, dynamic_scales, products) = Default::default();
        Self { version, provenances, dynamic_scales, products }
    }

    /// Gives each constant among the node's inputs its role.
    pub fn assign_to_inputs(&mut self, node: &mut Node) -> Result<()> {
        let op = node.op.name();
        let reads = |values: &FxHashSet<ValueId>| {
            node.inputs.iter().flatten().filter_map(Operand::value).any(|value| values.contains(&value))
        };
        let quantizes =
            ["Quant", "quant", "QLinear", "Integer", "QGemm", "QAttention"].iter().any(|word| op.contains(word));
        // Dynamic quantization multiplies a weight's scale by the one that it has just computed.
        let usual = if quantizes || op == "Mul" && reads(&self.dynamic_scales) {
            Use::Quantization
        } else if op == "Where" {
            Use::Fill
        } else if LEARNING.iter().any(|word| op.contains(word)) || op == "Add" && reads(&self.products) {
            Use::Learning
        } else {
            Use::Other
        };
        match op {
            "DynamicQuantizeLinear" => self.dynamic_scales.extend(node.outputs.get(1).copied().flatten()),
            "MatMul" | "Gemm" | "Conv" | "ConvTranspose" => self.products.extend(node.outputs.iter().flatten()),
            _ => {}
        }
        let settings = SETTINGS.iter().find(|(name, _)| *name == op).map_or(&[][..], |(_, settings)| settings);
        for (slot, input) in node.inputs.iter_mut().enumerate() {
            let Some(Operand::Constant(constant)) = input else { continue };
            let formal = node.op.schema().and_then(|schema| schema.input(slot)).map_or("", |formal| formal.name);
            let usage = if settings.contains(&formal) { Use::Setting } else { usual };
            if constant.role == Role::Weight && self.is_literal(&constant.stored, usage) {
                *constant = as_literal(constant.stored.clone())?;
            }
        }
        Ok(())
    }

    /// Gives its role to a constant that a graph returns.
    pub fn of_result(&self, result: Operand) -> Result<Operand> {
        match result {
            Operand::Constant(Constant { stored, role: Role::Weight }) if self.is_literal(&stored, Use::Other) => {
                as_literal(stored).map(Operand::Constant)
            }
            other => Ok(other),
        }
    }

    fn is_literal(&self, stored: &Stored, usage: Use) -> bool {
        let provenance = self.provenances.get(&stored.name).filter(|_| self.version != Version::One);
        match (usage, provenance) {
            _ if !can_be_written(stored) => false,
            (Use::Quantization, _) | (_, Some(Provenance::Parameter)) => false,
            (_, Some(Provenance::Extreme)) | (Use::Setting, _) | (Use::Fill, Some(_)) => true,
            (_, Some(Provenance::Named)) => false,
            (Use::Learning, Some(Provenance::Code)) => stored.shape.is_empty(),
            (_, Some(Provenance::Code)) => true,
            (_, None) => looks_like_setting(stored),
        }
    }
}

pub(super) fn attribute_is_literal(op: &Op, name: &str, form: Form, stored: &Stored) -> bool {
    // Classical models keep what they learned in attributes.
    let is_learned = op.domain() == "ai.onnx.ml"
        && stored.count() > 0
        && (form == Form::Floats
            || form == Form::Tensor && !name.starts_with("default")
            || form.is_list() && ["nodes_", "class_", "target_", "leaf_", "tree_"].iter().any(|p| name.starts_with(p)));
    form == Form::Type || !is_learned && form != Form::Encoded && can_be_written(stored)
}

/// The same tensor with its values in memory.
pub(super) fn as_literal(stored: Arc<Stored>) -> Result<Constant> {
    Ok(match stored.data {
        Data::File { .. } => {
            Constant::literal(Stored { data: Data::Memory(stored.bytes()?), ..Stored::clone(&stored) })
        }
        _ => Constant { stored, role: Role::Literal },
    })
}

/// Scalars, shapes and axes. Lists of floats and of quantized integers are learned, however short.
fn looks_like_setting(stored: &Stored) -> bool {
    let is_learned = stored.element.is_float() || matches!(stored.element, I8 | U8);
    !is_learned || stored.shape.is_empty() || stored.count() == 0
}

/// Whether Rust has a short literal for it.
fn can_be_written(stored: &Stored) -> bool {
    const WRITABLE: &[ElementType] = &[Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, Bf16, F32, F64];
    let is_short = stored.count() <= LONGEST_LIST && stored.shape.len() <= LONGEST_LIST;
    match &stored.data {
        Data::Strings(strings) => {
            is_short && stored.byte_size() <= LONGEST_TEXT && strings.iter().all(|text| str::from_utf8(text).is_ok())
        }
        Data::Sparse(..) | Data::Derived(_) => false,
        // `true` is written as 1, so any other byte would not come back.
        _ if is_short && stored.element == Bool => stored.bytes().is_ok_and(|bytes| bytes.iter().all(|byte| *byte < 2)),
        _ => is_short && WRITABLE.contains(&stored.element),
    }
}
