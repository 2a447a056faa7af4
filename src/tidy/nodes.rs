//! Reads and changes the parts of a node, at any opset.

use crate::{
    graph::{Attribute, Constant, Node, Op, Operand, Stored},
    schema::Form,
};

pub(super) fn input(node: &Node, slot: usize) -> Option<Operand> {
    node.inputs.get(slot)?.clone()
}

/// The first output, as an operand.
pub(super) fn output(node: &Node) -> Option<Operand> {
    node.outputs.first()?.map(Operand::Value)
}

pub(super) fn number(value: i64) -> Operand {
    Operand::Constant(Constant::literal(Stored::ints(Vec::new(), &[value])))
}

pub(super) fn numbers(values: &[i64]) -> Operand {
    Operand::Constant(Constant::literal(Stored::ints(vec![values.len()], values)))
}

/// A literal list that is an attribute at older opsets and an input at newer ones.
pub(super) fn list(node: &Node, name: &str) -> Option<Vec<i64>> {
    let as_input = || node.inputs.get(slot_of(node, name)?)?.as_ref()?.constant();
    node.constant_attribute(name).or_else(as_input).filter(|list| list.is_literal())?.stored.as_ints()
}

pub(super) fn slot_of(node: &Node, name: &str) -> Option<usize> {
    node.op.schema()?.inputs.iter().position(|formal| formal.name == name)
}

/// Sets such a list. Where it is an attribute, it must be a literal.
pub(super) fn set_list(node: &mut Node, name: &'static str, list: Operand) {
    match (slot_of(node, name), list) {
        (Some(slot), list) => {
            node.inputs.resize(node.inputs.len().max(slot + 1), None);
            node.inputs[slot] = Some(list);
        }
        (None, Operand::Constant(list)) => set_attribute(node, name, Form::Ints, list),
        (None, Operand::Value(_)) => unreachable!("`{name}` of {} is an attribute", node.op.name()),
    }
}

pub(super) fn set_int(node: &mut Node, name: &'static str, value: i64) {
    set_attribute(node, name, Form::Int, Constant::literal(Stored::ints(Vec::new(), &[value])));
}

pub(super) fn set_attribute(node: &mut Node, name: &'static str, form: Form, value: Constant) {
    remove(node, name);
    node.attributes.push((name.into(), Attribute::Data(form, value)));
    node.attributes.sort_by(|a, b| a.0.cmp(&b.0));
}

/// Removes the attribute or the optional input of this name.
pub(super) fn remove(node: &mut Node, name: &str) {
    node.attributes.retain(|(own, _)| own != name);
    if let Some(input) = slot_of(node, name).and_then(|slot| node.inputs.get_mut(slot)) {
        *input = None;
        node.inputs.truncate(node.given_inputs().len());
    }
}

/// Makes the node a call of another operator, with the same outputs.
pub(super) fn recast(node: &mut Node, op: Op, inputs: Vec<Operand>) {
    (node.op, node.inputs, node.attributes) = (op, inputs.into_iter().map(Some).collect(), Vec::new());
}

/// Axes that may count from the end, as positions. It is `None` if one is missing or listed twice.
pub(super) fn positions(axes: &[i64], rank: usize) -> Option<Vec<usize>> {
    let mut positions = Vec::new();
    for &axis in axes {
        let position = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok()?;
        if position >= rank || positions.contains(&position) {
            return None;
        }
        positions.push(position);
    }
    Some(positions)
}

pub(super) fn axes_literal(axes: impl IntoIterator<Item = usize>) -> Operand {
    numbers(&axes.into_iter().map(|axis| axis as i64).collect::<Vec<_>>())
}
