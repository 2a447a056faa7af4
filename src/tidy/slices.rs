//! Leaves out the axes that a `Slice` takes whole, and merges slices of different axes.

use super::{
    nodes::{axes_literal, input, list, numbers, positions, remove, set_list, slot_of},
    simplify::{Rewrite, Sweep, Table},
    terms::{self, Term},
};
use crate::{
    graph::{Node, Operand},
    infer::Size,
};

pub(super) const RULES: Table =
    &[("Slice", without_whole_axes), ("Slice", slice_twice), ("Slice", with_named_ends), ("Slice", part_of_concat)];

/// No axis is as long, so an end beyond this only says that there is none.
const BEYOND_ANY_SIZE: i64 = 1 << 48;

/// What a slice does to one axis.
struct Cut {
    axis: usize,
    start: Term,
    end: Term,
    step: i64,
}

fn cuts(sweep: &Sweep, node: &Node) -> Option<Vec<Cut>> {
    let given = |name: &str| match slot_of(node, name) {
        Some(slot) => input(node, slot),
        None => node.constant_attribute(name).cloned().map(Operand::Constant),
    };
    let (starts, ends) = (terms::of(sweep.editor, &given("starts")?)?, terms::of(sweep.editor, &given("ends")?)?);
    let axes = if given("axes").is_some() { list(node, "axes")? } else { (0..starts.len() as i64).collect() };
    let steps = if given("steps").is_some() { list(node, "steps")? } else { vec![1; starts.len()] };
    if [ends.len(), axes.len(), steps.len()] != [starts.len(); 3] {
        return None;
    }
    // Axes that count from the front need no rank.
    let rank = sweep.editor.rank(&input(node, 0)?).or(axes.iter().all(|axis| *axis >= 0).then_some(64))?;
    let bounds = starts.into_iter().zip(ends);
    let cut = |((axis, (start, end)), step)| Cut { axis, start, end, step };
    Some(positions(&axes, rank)?.into_iter().zip(bounds).zip(steps).map(cut).collect())
}

fn restate(sweep: &mut Sweep, node: &mut Node, source: Operand, mut cuts: Vec<Cut>) -> Option<Rewrite> {
    cuts.sort_by_key(|cut| cut.axis);
    let scope = sweep.editor.scope_of(node);
    let starts = terms::list(sweep.editor, cuts.iter().map(|cut| cut.start.clone()).collect(), scope)?;
    let ends = terms::list(sweep.editor, cuts.iter().map(|cut| cut.end.clone()).collect(), scope)?;
    node.inputs[0] = Some(source);
    set_list(node, "starts", starts);
    set_list(node, "ends", ends);
    set_list(node, "axes", axes_literal(cuts.iter().map(|cut| cut.axis)));
    remove(node, "steps");
    if cuts.iter().any(|cut| cut.step != 1) {
        set_list(node, "steps", numbers(&cuts.iter().map(|cut| cut.step).collect::<Vec<_>>()));
    }
    Some(Rewrite::Changed)
}

fn without_whole_axes(sweep: &mut Sweep, node: &mut Node) -> Option<Rewrite> {
    let (source, mut cuts) = (input(node, 0)?, cuts(sweep, node)?);
    let (count, sizes) = (cuts.len(), sweep.editor.sizes(&source).unwrap_or_default());
    // Layers cut a mask to the length of their own cache. Only for one of them can that be proven to change nothing, and
    // it must stay like the others.
    let scope = sweep.editor.scope_of(node);
    let is_own = |inner: &Node| sweep.editor.scopes.contains(scope, sweep.editor.scope_of(inner));
    let is_alike_in_all = !sweep.editor.scopes.is_repeated(scope) || sweep.producer(&source).is_some_and(is_own);
    let reaches_end = |cut: &Cut| match (cut.end.size.number(), sizes.get(cut.axis)) {
        (Some(end), _) if end == i64::from(i32::MAX) || end >= BEYOND_ANY_SIZE => true,
        (Some(end), Some(size)) => size.number().is_some_and(|size| size <= end),
        (None, Some(size)) => is_alike_in_all && size.is_same(&cut.end.size),
        (_, None) => false,
    };
    cuts.retain(|cut| cut.start.size != Size::ZERO || cut.step != 1 || !reaches_end(cut));
    match cuts.len() {
        left if left == count => None,
        0 => Some(Rewrite::Same(source)),
        _ => restate(sweep, node, source, cuts),
    }
}

fn slice_twice(sweep: &mut Sweep, node: &mut Node) -> Option<Rewrite> {
    let previous = sweep.previous(node, "Slice")?;
    let (source, mut first, second) = (input(previous, 0)?, cuts(sweep, previous)?, cuts(sweep, node)?);
    if first.iter().any(|one| second.iter().any(|other| one.axis == other.axis)) {
        return None;
    }
    first.extend(second);
    restate(sweep, node, source, first)
}

/// PyTorch runs backwards to one above `i64::MIN`, and sources have a name only for that.
fn with_named_ends(_: &mut Sweep, node: &mut Node) -> Option<Rewrite> {
    let ends = list(node, "ends")?;
    let name = |&end: &i64| if end <= -BEYOND_ANY_SIZE { i64::MIN } else { end };
    let named: Vec<i64> = ends.iter().map(name).collect();
    (named != ends).then(|| {
        set_list(node, "ends", numbers(&named));
        Rewrite::Changed
    })
}

/// A slice may cut off just what has been joined on.
fn part_of_concat(sweep: &mut Sweep, node: &mut Node) -> Option<Rewrite> {
    let (joined, [cut]) = (sweep.previous(node, "Concat")?, &cuts(sweep, node)?[..]) else { return None };
    let [Some(first), Some(last)] = &joined.inputs[..] else { return None };
    let (first_sizes, last_sizes) = (sweep.editor.sizes(first)?, sweep.editor.sizes(last)?);
    // If `first` is empty, the other dimensions of the result are those of `last`.
    if sweep.editor.is_inexact(joined)
        || cut.step != 1
        || positions(&[joined.int_attribute("axis")?], first_sizes.len())? != [cut.axis]
    {
        return None;
    }
    let dropped = last_sizes.get(cut.axis)?.number().filter(|length| *length > 0)?;
    (cut.start.size == Size::ZERO && cut.end.size.number() == Some(-dropped)).then(|| Rewrite::Same(first.clone()))
}

#[cfg(test)]
mod tests {
    use crate::tidy::testing::assert_tidies;

    #[test]
    fn whole_axes_go_and_different_ones_merge() {
        assert_tidies(
            "x: [b, 8]",
            &[
                ("a = Slice(x, [0], [9223372036854775807], [1]); y = Neg(a)", "y = Neg(x)"),
                ("y = Slice(x, [0, 1], [9223372036854775807, 3])", "y = Slice(x, [1], [3], [1])"),
                ("a = Slice(w[4], [0], [4]); y = Neg(a)", "y = Neg(w[4])"),
                ("y = Slice(x, [0], [8], [1])", ""),
                ("y = Slice(x, [0], [9223372036854775807], [1], [2])", ""),
                (
                    "a = Slice(x, [1], [5], [-1], [2]); y = Slice(a, [0], [3], [0])",
                    "y = Slice(x, [0, 1], [3, 5], [0, 1], [1, 2])",
                ),
                (
                    "y = Slice(x, [-1], [-9223372036854775807], [1], [-1])",
                    "y = Slice(x, [-1], [-9223372036854775808], [1], [-1])",
                ),
                (
                    "z = ReduceSum(x, [1]); a = Concat(x, z, axis=1); y = Slice(a, [0], [-1], [1]); y = Neg(y)",
                    "y = Neg(x)",
                ),
                ("a = Slice(x, [1], [5], [1]); y = Slice(a, [1], [3], [1])", ""),
            ],
        );
    }

    #[test]
    fn a_slice_of_a_concat_is_its_operand_only_if_the_other_dimensions_agree() {
        let nodes = "c = Concat(x, z, axis=1); s = Slice(c, [0], [-1], [1]); y = Neg(s)";
        let nodes = format!("z = ReduceSum(r, [1]); {nodes}");
        assert_tidies("x: [a, n]; r: [b, 4]", &[(&nodes, "")]);
        assert_tidies("x: [b, n]; r: [b, 4]", &[(&nodes, "y = Neg(x)")]);
    }
}
