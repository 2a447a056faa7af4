//! Tells what a weight is from its use. Exporters fold buffers and masks into constants, and drop their names.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{
    Flow, Meaning,
    flow::{Read, input, is_one_of, output},
};
use crate::{
    ElementType,
    graph::{ByValue, Constant, Node, Operand, ValueId},
};

/// A weight is cut and broadcast a few times at most before its use.
const LONGEST_WAY: usize = 6;

/// The words in the name of an embedding table, with what its indices then are.
const TABLES: &[(&str, &str)] = &[("token_type", "token_type_ids"), ("position", "position_ids")];

/// Tells a weight from every other, by the place of its data.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::lift) struct WeightId(usize);

impl WeightId {
    pub fn of(weight: &Constant) -> Self {
        Self(Arc::as_ptr(&weight.stored).addr())
    }
}

/// What the indices of a `Gather` are, by the name of its table.
pub(super) fn indices_into(gather: &Node) -> Option<&'static str> {
    let table = &gather.inputs.first()?.as_ref()?.constant()?.stored.name;
    let is_absolute = !table.contains("rel");
    TABLES.iter().find(|(word, _)| is_absolute && table.contains(word)).map(|(_, indices)| *indices)
}

pub(super) fn by_use(flow: &Flow, meanings: &ByValue<Meaning>) -> FxHashMap<WeightId, &'static str> {
    let mut words = FxHashMap::default();
    for &node in &flow.nodes {
        for (slot, operand) in node.inputs.iter().enumerate() {
            let Some(weight) = operand.as_ref().and_then(Operand::constant).filter(|c| !c.is_literal()) else {
                continue;
            };
            let next = |read: &Read| {
                let passes_on = read.slot == 0 && is_one_of(read.node, &["Slice", "Expand", "Cast", "GatherElements"]);
                flow.readers(output(read.node).filter(|_| passes_on)?).next()
            };
            let last = std::iter::successors(Some(Read { node, slot }), next).take(LONGEST_WAY).last();
            if let Some(word) = last.and_then(|read| word(flow, meanings, weight, read)) {
                words.entry(WeightId::of(weight)).or_insert(word);
            }
        }
    }
    words
}

fn word(
    flow: &Flow,
    meanings: &ByValue<Meaning>,
    weight: &Constant,
    Read { node, slot }: Read,
) -> Option<&'static str> {
    let gives = |role: &str| output(node).is_some_and(|result| meanings[result].has_role(role));
    match (node.op.name(), slot, &weight.stored.shape[..]) {
        (.., [_, ..]) if weight.stored.element == ElementType::Bool => Some("mask"),
        ("Gather", 1, _) => indices_into(node),
        ("LSTM", 5, _) if node.inputs.get(5) == node.inputs.get(6) => Some("initial_state"),
        // A group norm is exported so, with ones and zeros here and what it has learned after.
        ("InstanceNormalization", 1 | 2, _) => {
            let next =
                |value: &ValueId| output(flow.readers(*value).next().filter(|read| read.node.op.is("Reshape"))?.node);
            let normed = std::iter::successors(output(node), next).take(LONGEST_WAY).last()?;
            let is_learned = |operand: &Operand| operand.constant().is_some_and(|constant| !constant.is_literal());
            let scaling = flow.readers(normed).next().filter(|read| read.node.op.is("Mul"))?.node;
            scaling.inputs.iter().flatten().any(is_learned).then_some(if slot == 1 {
                "inner_scale"
            } else {
                "inner_bias"
            })
        }
        ("Exp", ..) if flow.readers(output(node)?).all(|read| read.node.op.is("Mul")) => Some("log_scale"),
        ("Concat", 0, [_, 1, _]) if node.int_attribute("axis") == Some(1) => {
            let last = input(node, node.inputs.len() - 1);
            last.is_some_and(|tokens| flow.is_activation(tokens)).then_some("prefix_token")
        }
        ("Add", ..) if gives("scores") => Some("attention_bias"),
        ("Mul", ..) if flow.readers(output(node)?).all(|read| read.node.op.is("Sin")) => Some("frequency"),
        ("Mul" | "MatMul", ..) => {
            let is_angles = |value: ValueId| meanings[value].has_role("angles");
            let next = |value: &ValueId| {
                let read = flow.readers(*value).next().filter(|read| is_one_of(read.node, &["Concat", "Transpose"]));
                output(read?.node)
            };
            let is_steered = output(node).is_some_and(|result| !flow.is_activation(result));
            let reaches_angles = std::iter::successors(output(node), next).take(LONGEST_WAY).any(is_angles);
            (is_steered && reaches_angles).then_some("frequencies")
        }
        _ => None,
    }
}
