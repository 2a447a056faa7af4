//! Removes the nodes that give back what they are given.

use super::{
    fills,
    nodes::{input, list, output, positions},
    simplify::{Rewrite, Sweep, Table},
};
use crate::{graph::Node, numbers::Number};

pub(super) const RULES: Table = &[
    ("Identity", |_, node| same_if(true, node)),
    ("Concat", |_, node| same_if(node.inputs.len() == 1, node)),
    ("Cast CastLike", keeps_type),
    ("Expand Flatten Reshape Tile", keeps_shape),
    ("Transpose", keeps_order),
    ("Pad", |_, node| same_if(list(node, "pads")?.iter().all(|pad| *pad == 0), node)),
    ("Dropout", drops_nothing),
    ("Mul And", |sweep, node| either_neutral(sweep, node, is_one)),
    ("Add Or", |sweep, node| either_neutral(sweep, node, is_whole_zero)),
    ("Div", |sweep, node| neutral(sweep, node, 1, is_one)),
    ("Sub", |sweep, node| neutral(sweep, node, 1, |number| number.as_f64().to_bits() == 0)),
];

fn same_if(holds: bool, node: &Node) -> Option<Rewrite> {
    input(node, 0).filter(|_| holds).map(Rewrite::Same)
}

fn keeps_type(sweep: &mut Sweep, node: &mut Node) -> Option<Rewrite> {
    same_if(sweep.editor.element(&input(node, 0)?)? == sweep.editor.element(&output(node)?)?, node)
}

fn keeps_shape(sweep: &mut Sweep, node: &mut Node) -> Option<Rewrite> {
    same_if(sweep.editor.sizes(&input(node, 0)?)? == sweep.editor.sizes(&output(node)?)?, node)
}

fn keeps_order(_: &mut Sweep, node: &mut Node) -> Option<Rewrite> {
    let perm = list(node, "perm").filter(|perm| !perm.is_empty())?;
    same_if(positions(&perm, perm.len())?.is_sorted(), node)
}

fn drops_nothing(sweep: &mut Sweep, node: &mut Node) -> Option<Rewrite> {
    let is_mask_read = node.outputs.iter().skip(1).flatten().any(|&mask| sweep.is_read(mask));
    let is_inference = input(node, 2).is_none_or(|mode| fills::literal_number(&mode) == Some(Number::Bool(false)));
    same_if(is_inference && !is_mask_read, node)
}

fn is_one(number: Number) -> bool {
    number.as_f64() == 1.0
}

/// Adding a float's zero would turn `-0.0` into `0.0`.
fn is_whole_zero(number: Number) -> bool {
    matches!(number, Number::Int(0) | Number::Bool(false))
}

fn either_neutral(sweep: &Sweep, node: &Node, is_neutral: fn(Number) -> bool) -> Option<Rewrite> {
    neutral(sweep, node, 1, is_neutral).or_else(|| neutral(sweep, node, 0, is_neutral))
}

/// The other operand, if the one in this slot is a neutral number that adds no axis.
fn neutral(sweep: &Sweep, node: &Node, slot: usize, is_neutral: fn(Number) -> bool) -> Option<Rewrite> {
    let (number, other) = (input(node, slot)?, input(node, 1 - slot)?);
    let adds_no_axis = sweep.editor.rank(&number)? <= sweep.editor.rank(&other).unwrap_or(0);
    (adds_no_axis && is_neutral(fills::literal_number(&number)?)).then_some(Rewrite::Same(other))
}

#[cfg(test)]
mod tests {
    use crate::tidy::testing::assert_tidies;

    #[test]
    fn what_changes_nothing_goes() {
        for call in [
            "Identity(x)",
            "Concat(x, axis=1)",
            "Cast(x, to=1)",
            "Expand(x, [1, 1])",
            "Tile(x, [1, 1])",
            "Flatten(x)",
            "Transpose(x, perm=[0, 1])",
            "Pad(x, [0, 0, 0, 0])",
            "Dropout(x, 0.5)",
            "Mul([1.0], x)",
            "Div(x, 1.0)",
            "Sub(x, 0.0)",
        ] {
            assert_tidies("x: [b, n]", &[(&format!("a = {call}; y = Neg(a)"), "y = Neg(x)")]);
        }
    }

    #[test]
    fn what_changes_a_bit_or_a_shape_stays() {
        for call in [
            "Add(x, 0.0)",
            "Sub(x, -0.0)",
            "Div(1.0, x)",
            "Mul(s, [1.0])",
            "Mul(x, w[1])",
            "Expand(x, [1, 1, 1])",
            "Expand(x, [4, 1])",
            "Dropout(x, 0.5, training)",
            "Identity(half)",
        ] {
            assert_tidies("x: [4, n]; s: []; training: bool[]; half: f16[n]", &[(&format!("y = {call}"), "")]);
        }
    }
}
