//! Shortens what PyTorch's exporter writes for `x[:] = values`, `x[..., 0] = values` and `x[..., -1] = values`.
//!
//! It builds a grid with every coordinate of the places, for a `ScatterND`. A `Slice` and a `Concat` do the same.

use super::{
    nodes::{input, numbers, recast, set_int},
    ordered_gathers::{coordinates, strides},
    simplify::{Rewrite, Sweep, Table},
    terms::{self, Term},
};
use crate::{
    graph::{Node, Operand},
    infer::Size,
};

pub(super) const RULES: Table = &[("ScatterND", everywhere), ("ScatterND", at_either_end)];

fn everywhere(sweep: &mut Sweep, node: &mut Node) -> Option<Rewrite> {
    let (indices, updates) = (input(node, 1)?, input(node, 2)?);
    let parts = coordinates(sweep, &indices)?;
    let is_grid = parts.iter().enumerate().all(|(axis, part)| counts_along(sweep, part, axis))
        && sweep.editor.rank(&indices)? == parts.len() + 1
        && sweep.editor.sizes(&updates)? == sweep.editor.sizes(&input(node, 0)?)?;
    (is_grid && node.attributes.is_empty()).then_some(Rewrite::Same(updates))
}

fn at_either_end(sweep: &mut Sweep, node: &mut Node) -> Option<Rewrite> {
    let (tensor, indices, updates) = (input(node, 0)?, input(node, 1)?, input(node, 2)?);
    let (sizes, parts) = (sweep.editor.sizes(&tensor)?, coordinates(sweep, &indices)?);
    let (place, leading) = parts.split_last()?;
    let axis = leading.len();
    let mut row = sizes.clone();
    *row.get_mut(axis)? = Size::ONE;
    let is_grid = leading.iter().enumerate().all(|(axis, part)| counts_along(sweep, part, axis))
        && sweep.editor.rank(&indices)? == axis + 2
        && sweep.editor.sizes(&updates)? == row;
    if !is_grid || !node.attributes.is_empty() || sweep.editor.has_narrow_result(node) {
        return None;
    }
    let place = repeated_number(sweep, place)?.size;
    let is_first = place == Size::ZERO;
    if !is_first && place != Size::Number(-1) && !(&place + &Size::ONE).is_same(&sizes[axis]) {
        return None;
    }
    let (slice, concat) = (sweep.editor.operator("Slice")?, sweep.editor.operator("Concat")?);
    let [start, end] = if is_first { [1, i64::MAX] } else { [0, -1] };
    let (kind, scope) = (sweep.editor.graph.type_of(&tensor), sweep.editor.scope_of(node));
    let inputs = vec![tensor, numbers(&[start]), numbers(&[end]), numbers(&[axis as i64])];
    let rest = sweep.editor.new_node(slice, inputs, kind, scope);
    let rest = sweep.add_new(rest)?;
    recast(node, concat, if is_first { vec![updates, rest] } else { vec![rest, updates] });
    set_int(node, "axis", axis as i64);
    Some(Rewrite::Changed)
}

/// Whether an index holds each element's own coordinate on this axis.
fn counts_along(sweep: &Sweep, index: &Operand, axis: usize) -> bool {
    let (Some(strides), Some(sizes)) = (strides(sweep, index, 0), sweep.editor.sizes(index)) else { return false };
    let mut axes = strides.iter().zip(&sizes).enumerate();
    axes.all(|(own, (stride, size))| *size == Size::ONE || stride.number() == Some(i64::from(own == axis)))
}

/// The one number that an index holds, once it has been expanded and given its last axis.
fn repeated_number(sweep: &Sweep, index: &Operand) -> Option<Term> {
    let mut index = index.clone();
    for operator in ["Unsqueeze", "Expand"] {
        index = sweep.made_by(&index, operator).and_then(|node| input(node, 0)).unwrap_or(index);
    }
    terms::of(sweep.editor, &index).filter(|terms| terms.len() == 1)?.pop()
}

#[cfg(test)]
mod tests {
    use crate::tidy::testing::assert_tidies;

    #[test]
    fn a_tensor_that_is_wholly_overwritten_is_its_updates() {
        let put = "s = Shape(x); n = Gather(s, 0); p = Range(0, n, 1); u = Unsqueeze(p, [-1]); z = Neg(x)";
        let grid =
            "o = Range(0, 1, 1); i = Unsqueeze(u, [-1]); t = Shape(i); j = Expand(o, t); c = Concat(i, j, axis=-1)";
        let columns = "a = Unsqueeze(x, [1]); b = Unsqueeze(z, [1]); y = ScatterND(a, c, b)";
        assert_tidies("x: [n]", &[(&format!("{put}; {grid}; {columns}"), "z = Neg(x); y = Unsqueeze(z, [1])")]);
    }

    #[test]
    fn a_column_at_either_end_is_joined_to_the_rest() {
        let put = |place: &str| {
            format!(
                "s = Shape(x); n = Gather(s, 0); p = Range(0, n, 1); i = Unsqueeze(p, [1]); t = Shape(i); \
                 j = Expand([{place}], t); u = Unsqueeze(i, [-1]); v = Unsqueeze(j, [-1]); c = Concat(u, v, axis=-1); \
                 z = ReduceSum(x, [1]); y = ScatterND(x, c, z)"
            )
        };
        assert_tidies(
            "x: [n, m]",
            &[
                (
                    &put("0"),
                    "z = ReduceSum(x, [1]); r = Slice(x, [1], [9223372036854775807], [1]); y = Concat(z, r, axis=1)",
                ),
                (&put("-1"), "z = ReduceSum(x, [1]); r = Slice(x, [0], [-1], [1]); y = Concat(r, z, axis=1)"),
            ],
        );
    }
}
