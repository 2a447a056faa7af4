//! Merges a node that only rearranges a tensor with the one before it.

use super::{
    nodes::{axes_literal, input, list, output, positions, recast, set_int, set_list},
    simplify::{Rewrite, Sweep, Table},
    terms::{self, Term},
};
use crate::{
    graph::{Node, Operand},
    infer::Size,
};

pub(super) const RULES: Table = &[
    ("Unsqueeze", unsqueeze_twice),
    ("Unsqueeze", |sweep, node| undoes(sweep, node, "Squeeze")),
    ("Squeeze", |sweep, node| undoes(sweep, node, "Unsqueeze")),
    ("Transpose", transpose_twice),
    ("Expand", expand_twice),
    ("Expand", expand_by_what_grows),
    ("Reshape", swap_of_last_axes),
];

/// The sorted axes that an `Unsqueeze` adds or a `Squeeze` drops.
pub(super) fn unit_axes(sweep: &Sweep, node: &Node) -> Option<Vec<usize>> {
    let longer = if node.op.is("Unsqueeze") { output(node)? } else { input(node, 0)? };
    let mut axes = positions(&list(node, "axes").filter(|axes| !axes.is_empty())?, sweep.editor.rank(&longer)?)?;
    axes.sort_unstable();
    Some(axes)
}

fn unsqueeze_twice(sweep: &mut Sweep, node: &mut Node) -> Option<Rewrite> {
    let previous = sweep.previous(node, "Unsqueeze")?;
    let (inner, mut axes) = (unit_axes(sweep, previous)?, unit_axes(sweep, node)?);
    let kept: Vec<usize> = (0..sweep.editor.rank(&output(node)?)?).filter(|axis| !axes.contains(axis)).collect();
    axes.extend(inner.into_iter().map(|axis| kept.get(axis).copied()).collect::<Option<Vec<_>>>()?);
    axes.sort_unstable();
    node.inputs[0] = input(previous, 0);
    set_list(node, "axes", axes_literal(axes));
    Some(Rewrite::Changed)
}

fn undoes(sweep: &mut Sweep, node: &mut Node, opposite: &str) -> Option<Rewrite> {
    let previous = sweep.previous(node, opposite)?;
    input(previous, 0)
        .filter(|_| unit_axes(sweep, node).is_some_and(|axes| Some(axes) == unit_axes(sweep, previous)))
        .map(Rewrite::Same)
}

/// The order of axes that a `Transpose` gives.
fn order(sweep: &Sweep, node: &Node) -> Option<Vec<usize>> {
    match list(node, "perm") {
        Some(perm) => positions(&perm, perm.len()).filter(|perm| !perm.is_empty()),
        None => Some((0..sweep.editor.rank(&input(node, 0)?)?).rev().collect()),
    }
}

fn transpose_twice(sweep: &mut Sweep, node: &mut Node) -> Option<Rewrite> {
    let previous = sweep.previous(node, "Transpose")?;
    let (first, second) = (order(sweep, previous)?, order(sweep, node)?);
    if first.len() != second.len() || first.is_empty() {
        return None;
    }
    node.inputs[0] = input(previous, 0);
    set_list(node, "perm", axes_literal(second.into_iter().map(|axis| first[axis])));
    Some(Rewrite::Changed)
}

fn expand_twice(sweep: &mut Sweep, node: &mut Node) -> Option<Rewrite> {
    let previous = sweep.previous(node, "Expand")?;
    let source = input(previous, 0)?;
    let mut lists = [terms::of(sweep.editor, &input(previous, 1)?)?, terms::of(sweep.editor, &input(node, 1)?)?];
    lists.sort_by_key(Vec::len);
    let [shorter, mut joint]: [Vec<Term>; 2] = lists;
    for (own, other) in joint.iter_mut().rev().zip(shorter.into_iter().rev()) {
        if own.size == Size::ONE {
            *own = other;
        } else if other.size != Size::ONE && !other.size.is_same(&own.size) {
            return None;
        }
    }
    let shape = terms::list(sweep.editor, joint, sweep.editor.scope_of(node))?;
    node.inputs = vec![Some(source), Some(shape)];
    Some(Rewrite::Changed)
}

/// An entry that repeats the input's size says no more than 1 does.
fn expand_by_what_grows(sweep: &mut Sweep, node: &mut Node) -> Option<Rewrite> {
    let (source, mut entries) = (input(node, 0)?, terms::of(sweep.editor, &input(node, 1)?)?);
    let (sizes, declared) = (sweep.editor.sizes(&source)?, sweep.editor.declared_sizes(&source)?);
    let is_literal = |entry: &Term| entry.size.number().is_some();
    if [sizes.len(), declared.len()] != [entries.len(); 2] || terms::is_whole_shape(sweep.editor, &entries) {
        return None;
    }
    // ONNX Runtime's `ExpandElimination` takes a 0 in a constant shape for a 1.
    if entries.iter().any(|entry| entry.size == Size::ZERO) {
        return None;
    }
    // Grouped attention repeats each head of its cache, whose length the newer exporter takes from the first layer's.
    let added = sweep.previous(node, "Unsqueeze").filter(|added| unit_axes(sweep, added) == Some(vec![2]));
    let is_cache = |added: &Node| input(added, 0).is_some_and(|heads| sweep.made_by(&heads, "Concat").is_some());
    let repeats_heads = sizes.len() == 5 && added.is_some_and(is_cache);
    let mut is_changed = false;
    for (axis, entry) in entries.iter_mut().enumerate().filter(|(_, entry)| entry.size != Size::ONE) {
        if entry.size == sizes[axis] || repeats_heads && !is_literal(entry) && entry.declared.is_same(&declared[axis]) {
            (*entry, is_changed) = (Term::number(1), true);
        }
    }
    node.inputs[1] = Some(is_changed.then(|| terms::list(sweep.editor, entries, sweep.editor.scope_of(node)))??);
    Some(Rewrite::Changed)
}

/// To swap the last two axes of a tensor of any rank, PyTorch's exporter reshapes it to three axes and back.
fn swap_of_last_axes(sweep: &mut Sweep, node: &mut Node) -> Option<Rewrite> {
    let transpose = sweep.previous(node, "Transpose").filter(|inner| order(sweep, inner) == Some(vec![0, 2, 1]))?;
    let flatten = sweep.previous(transpose, "Reshape")?;
    let (op, mut source, flat, result) = (transpose.op.clone(), input(flatten, 0)?, output(flatten)?, output(node)?);
    let rank = sweep.editor.rank(&result).filter(|rank| *rank > 3)?;
    let mut perm: Vec<usize> = (0..rank).collect();
    perm.swap(rank - 2, rank - 1);
    if !(1..3).all(|axis| are_equal(sweep, (&flat, axis), (&result, rank - axis))) {
        return None;
    }
    let is_back = (0..rank).all(|axis| are_equal(sweep, (&result, axis), (&source, perm[axis])));
    if !is_back || sweep.editor.rank(&source) != Some(rank) {
        // The exporter has merged the first reshape with one of the model's own.
        let mut entries = terms::of(sweep.editor, &input(node, 1)?).filter(|entries| entries.len() == rank)?;
        entries.swap(rank - 2, rank - 1);
        let can_mean_zero = node.op.schema()?.attribute("allowzero").is_some();
        if !can_mean_zero || entries.iter().any(|entry| entry.size.number().is_some_and(|size| size <= 0)) {
            return None;
        }
        let (kind, scope) = (sweep.editor.graph.type_of(&source), sweep.editor.scope_of(node));
        let shape = terms::list(sweep.editor, entries, scope)?;
        let mut own = sweep.editor.new_node(node.op.clone(), vec![source, shape], kind, scope);
        set_int(&mut own, "allowzero", 1);
        source = sweep.add_new(own)?;
    }
    recast(node, op, vec![source]);
    set_list(node, "perm", axes_literal(perm));
    Some(Rewrite::Changed)
}

/// Whether an axis of one tensor has the size of an axis of another, by proof or because both are fixed.
fn are_equal(sweep: &Sweep, one: (&Operand, usize), other: (&Operand, usize)) -> bool {
    let proven = |(tensor, axis): (&Operand, usize)| sweep.editor.sizes(tensor)?.get(axis).cloned();
    let fixed = |(tensor, axis): (&Operand, usize)| sweep.editor.declared_sizes(tensor)?.get(axis)?.number();
    proven(one).is_some_and(|size| Some(size) == proven(other))
        || fixed(one).is_some_and(|size| Some(size) == fixed(other))
}

#[cfg(test)]
mod tests {
    use crate::tidy::testing::assert_tidies;

    #[test]
    fn chains_merge_inside_one_module() {
        assert_tidies(
            "x: [b, n, m]",
            &[
                ("a = Unsqueeze(x, [1]); y = Unsqueeze(a, [0, -1])", "y = Unsqueeze(x, [0, 2, 5])"),
                ("a = Unsqueeze(x, [3]); c = Squeeze(a, [-1]); y = Neg(c)", "y = Neg(x)"),
                ("a = Transpose(x, perm=[0, 2, 1]); y = Transpose(a)", "y = Transpose(x, perm=[1, 2, 0])"),
                (
                    "s = Shape(x, start=1); t = Concat([2, 1], s, axis=0); a = Unsqueeze(x, [0]); y = Expand(a, t)",
                    "a = Unsqueeze(x, [0]); y = Expand(a, [2, 1, 1, 1])",
                ),
                ("p/a = Transpose(x); q/y = Transpose(p/a)", ""),
                ("a = Expand(x, [2, 1, 1, 1]); y = Expand(a, [3, 1, 1, 1, 1])", "y = Expand(x, [3, 2, 1, 1, 1])"),
            ],
        );
    }

    #[test]
    fn a_swap_by_way_of_three_axes_is_one_transpose() {
        let there = "a = Reshape(x, [-1, 5, 4]); t = Transpose(a, perm=[0, 2, 1])";
        assert_tidies(
            "x: [2, 3, 5, 4]",
            &[
                (&format!("{there}; y = Reshape(t, [2, 3, 4, 5])"), "y = Transpose(x, perm=[0, 1, 3, 2])"),
                (
                    &format!("{there}; y = Reshape(t, [3, 2, 4, 5])"),
                    "a = Reshape(x, [3, 2, 5, 4]); y = Transpose(a, perm=[0, 1, 3, 2])",
                ),
                (&format!("{there}; y = Reshape(t, [3, 2, 5, 4])"), ""),
            ],
        );
    }
}
