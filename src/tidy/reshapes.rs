//! Spells the shape of a `Reshape` with as few computed sizes as it can, so that most are plain literals.
//!
//! An entry that repeats the input's size becomes `0`, and a `-1` that can be only one number becomes that number.

mod entries;

use self::entries::{COPY, Entries, LEAST_RANK_TO_BELIEVE_NAMES, OPEN, Sizes};
use super::{
    editor::Editor,
    nodes::{axes_literal, input, output, recast, remove, set_list},
    simplify::{Rewrite, Sweep, Table},
    terms::{self, Recipe, Term},
};
use crate::{
    Dim,
    graph::{Node, Operand},
    infer::Size,
};

pub(super) const RULES: Table =
    &[("Reshape", skip_previous), ("Reshape", only_adds_axes), ("Reshape", restate), ("Reshape", by_own_sizes)];

/// How many nodes back a rule looks.
const LONGEST_CHAIN: usize = 8;

/// Whether no rule may change a `Reshape`. The rules take each entry for the dimension that it states.
pub(super) fn must_stay(editor: &Editor, node: &Node) -> bool {
    editor.is_inexact(node) || hides_batch_name(editor, node).unwrap_or(false)
}

/// `input_ids.view(-1, n)` changes nothing, but hides the name of the batch dimension from ONNX Runtime. Its memory planner
/// would otherwise reject a `position_ids` of the same declared shape that is broadcast along that dimension.
fn hides_batch_name(editor: &Editor, node: &Node) -> Option<bool> {
    let port = editor.get_input_port(input(node, 0)?.value()?)?;
    let (dims, entries) = (port.shape.dims()?, terms::of(editor, &input(node, 1)?)?);
    let infers_batch = entries.len() == dims.len() && matches!(dims.first()?, Dim::Named(_)) && entries[0].size == OPEN;
    Some(infers_batch && editor.graph.inputs.iter().any(|other| other.name != port.name && other.shape == port.shape))
}

fn allows_zero(node: &Node) -> bool {
    node.int_attribute("allowzero").is_some_and(|allowed| allowed != 0)
}

fn new_sizes(sweep: &Sweep, node: &Node) -> Option<Sizes> {
    Some(Sizes { is_fused_by_name: !allows_zero(node), ..Sizes::of(sweep.editor, &output(node)?)? })
}

fn previous_change_of_shape<'s>(sweep: &'s Sweep, node: &Node) -> Option<&'s Node> {
    ["Reshape", "Flatten", "Squeeze", "Unsqueeze"].iter().find_map(|name| sweep.previous(node, name))
}

/// A node that only changes the shape is needless before a `Reshape` that copies none of its sizes.
fn skip_previous(sweep: &mut Sweep, node: &mut Node) -> Option<Rewrite> {
    let previous = previous_change_of_shape(sweep, node)?;
    let (source, between) = (input(previous, 0)?, sweep.editor.sizes(&output(previous)?)?);
    let sizes = sweep.editor.sizes(&source)?;
    let entries = terms::of(sweep.editor, &input(node, 1)?)?;
    // A computed entry copies too whenever it is 0, which is of use only where the size that it copies can be 0.
    let is_safe = |(axis, entry): (usize, &Term)| match entry.size.number() {
        _ if sizes.get(axis) == between.get(axis) => true,
        Some(number) => number != 0,
        None => sizes.get(axis) == Some(&entry.size) || between.get(axis).is_none_or(|size| size.number() > Some(0)),
    };
    if !allows_zero(node) && !entries.iter().enumerate().all(is_safe) {
        return None;
    }
    node.inputs[0] = Some(source);
    Some(Rewrite::Changed)
}

/// A shape that only puts axes of size 1 between open ones is an `Unsqueeze`, whatever shapes lay between.
fn only_adds_axes(sweep: &mut Sweep, node: &mut Node) -> Option<Rewrite> {
    let new = new_sizes(sweep, node).filter(|_| !sweep.editor.has_narrow_result(node))?;
    let chain = std::iter::successors(Some(&*node), |later| previous_change_of_shape(sweep, later)).take(LONGEST_CHAIN);
    let added_to = |source: Operand| Some((added_axes(&Sizes::of(sweep.editor, &source)?, &new)?, source));
    let (added, source) = chain.filter_map(|link| added_to(input(link, 0)?)).last()?;
    recast(node, sweep.editor.operator("Unsqueeze")?, vec![source]);
    set_list(node, "axes", axes_literal(added));
    Some(Rewrite::Changed)
}

/// It is `None` where copies and numbers say the same, as they do for a single head of attention.
fn added_axes(old: &Sizes, new: &Sizes) -> Option<Vec<usize>> {
    let (added, kept): (Vec<usize>, Vec<usize>) =
        (0..new.proven.len()).partition(|&axis| new.proven[axis] == Size::ONE);
    let pairs = || kept.iter().copied().enumerate();
    let keeps_all =
        kept.len() == old.proven.len() && pairs().all(|(from, to)| old.is_like(from, new, to)) && !added.is_empty();
    let moves_open_size = || pairs().any(|(from, to)| from != to && old.proven[from].number().is_none());
    (keeps_all && (kept.len() == 1 || moves_open_size())).then_some(added)
}

fn restate(sweep: &mut Sweep, node: &mut Node) -> Option<Rewrite> {
    let (source, shape, result) = (input(node, 0)?, input(node, 1)?, output(node)?);
    let (old, new) = (Sizes::of(sweep.editor, &source)?, new_sizes(sweep, node)?);
    let given = terms::of(sweep.editor, &shape).filter(|given| given.len() == new.proven.len())?;
    let is_fixed = old.proven.iter().all(|size| size.number().is_some());
    // A weight's shape holds nothing to open, and a 0 that is meant as such cannot stand beside a copy.
    if is_fixed && !depends_on_input(sweep, &source) && shape.constant().is_some()
        || allows_zero(node) && given.iter().any(|entry| entry.size == COPY)
    {
        return None;
    }
    if !allows_zero(node) && given.iter().any(|entry| entry.size == OPEN) {
        let others = given.iter().zip(&new.declared).filter(|(entry, _)| entry.size != OPEN);
        sweep.never_zero.extend(others.map(|(_, size)| size.clone()));
    }
    let mut entries = Entries::with_copies(&given, &old, &new, &sweep.never_zero);
    if entries.all.iter().all(|entry| entry.size == COPY) {
        return without_last_axes(sweep, node, &old, given.len());
    }
    entries.settle_open_entry(&given, allows_zero(node));
    let is_unchanged = entries.all.iter().zip(&given).all(|(entry, given)| entry.size == given.size);
    let is_no_shorter = entries.has_computed() && terms::is_whole_shape(sweep.editor, &given);
    if is_unchanged || is_no_shorter || allows_zero(node) && entries.need_allowzero() {
        return None;
    }
    let entries = entries.all;
    node.inputs[1] = Some(terms::list(sweep.editor, entries.clone(), sweep.editor.scope_of(node))?);
    remove(node, "allowzero");
    // What `-1` or a size without a formula stood for may be known better now.
    for (axis, entry) in entries.iter().enumerate() {
        if [OPEN, Size::Unknown].contains(&given[axis].size) && entry.size != given[axis].size && entry.size != OPEN {
            let editor = &mut *sweep.editor;
            for (inference, old) in [(&mut editor.proven, &old.proven), (&mut editor.declared, &old.declared)] {
                let size = if entry.size == COPY { &old[axis] } else { &entry.size };
                inference.values[result.value()?].sizes.as_mut()?[axis] = size.clone();
            }
        }
    }
    Some(Rewrite::Changed)
}

/// PyTorch's newer exporter reads a size once, from any input of that name. So all layers would take the length of their
/// cache from one layer's, and that layer would differ from the rest.
fn by_own_sizes(sweep: &mut Sweep, node: &mut Node) -> Option<Rewrite> {
    let (source, scope) = (input(node, 0)?, sweep.editor.scope_of(node));
    let mut entries = terms::of(sweep.editor, &input(node, 1)?).filter(|_| allows_zero(node))?;
    let mut own = terms::of_shape(sweep.editor, &source, scope)?;
    own.retain(|size| size.declared.number().is_none());
    if entries.len() < LEAST_RANK_TO_BELIEVE_NAMES || entries.iter().any(|entry| entry.size == OPEN) {
        return None;
    }
    let mut open: Vec<&mut Term> = entries.iter_mut().filter(|entry| entry.declared.number().is_none()).collect();
    let are_named_alike =
        open.len() == own.len() && open.iter().zip(&own).all(|(a, b)| a.declared.is_same(&b.declared));
    let is_own = |entry: &Term| matches!(&entry.recipe, Recipe::Read { tensor, .. } if *tensor == source);
    // The one layer whose cache the exporter has read must change as the others do.
    let is_settled = open.iter().zip(&own).all(|(a, b)| a.size == b.size && b.size.addends().is_none());
    if !are_named_alike || is_settled || open.iter().all(|entry| is_own(entry)) {
        return None;
    }
    for (entry, size) in open.iter_mut().zip(own) {
        **entry = size;
    }
    let sizes = entries.iter().map(|entry| entry.size.clone()).collect();
    node.inputs[1] = Some(terms::list(sweep.editor, entries, scope)?);
    sweep.editor.proven.values[output(node)?.value()?].sizes = Some(sizes);
    Some(Rewrite::Changed)
}

/// What a shape of nothing but copies comes to.
fn without_last_axes(sweep: &Sweep, node: &mut Node, old: &Sizes, rank: usize) -> Option<Rewrite> {
    let (source, dropped) = (input(node, 0)?, old.proven.get(rank..)?);
    if dropped.is_empty() {
        return Some(Rewrite::Same(source));
    }
    if dropped.iter().any(|size| *size != Size::ONE) || sweep.editor.has_narrow_result(node) {
        return None;
    }
    recast(node, sweep.editor.operator("Squeeze")?, vec![source]);
    set_list(node, "axes", axes_literal(rank..old.proven.len()));
    Some(Rewrite::Changed)
}

/// Whether a tensor may come from an input. Only a few nodes back are looked at.
fn depends_on_input(sweep: &Sweep, tensor: &Operand) -> bool {
    let mut tensor = tensor.clone();
    for _ in 0..LONGEST_CHAIN {
        let Some(node) = sweep.producer(&tensor) else { break };
        let mut values = node.inputs.iter().flatten().filter(|input| input.value().is_some());
        match (values.next(), values.next()) {
            (None, _) => return false,
            (Some(only), None) => tensor = only.clone(),
            _ => break,
        }
    }
    tensor.value().is_some()
}

#[cfg(test)]
mod tests {
    use crate::tidy::testing::assert_tidies;

    /// `b` and `n` are lists that hold one size of `z` each, and `x` has a last axis that comes from a weight.
    const SIZES: &str = "s = Shape(z); b = Slice(s, [0], [1]); n = Slice(s, [1], [2]); x = MatMul(z, w[8, 12])";

    #[test]
    fn heads_are_split_and_merged_by_literals() {
        for inputs in ["z: [batch, length, 8]", "z: [1, 5, 8]"] {
            assert_tidies(
                inputs,
                &[
                    (
                        &format!("{SIZES}; t = Concat(b, n, [-1], [4], axis=0); y = Reshape(x, t, allowzero=1)"),
                        "x = MatMul(z, w[8, 12]); y = Reshape(x, [0, 0, 3, 4])",
                    ),
                    (
                        &format!("{SIZES}; t = Concat(b, [-1], [3], [4], axis=0); h = Reshape(x, t); y = Neg(h)"),
                        "x = MatMul(z, w[8, 12]); h = Reshape(x, [0, 0, 3, 4]); y = Neg(h)",
                    ),
                    (
                        &format!("{SIZES}; h = Reshape(x, [-1, 4]); t = Concat(b, n, [12], axis=0); y = Reshape(h, t)"),
                        "y = MatMul(z, w[8, 12])",
                    ),
                ],
            );
        }
    }

    #[test]
    fn fixed_sizes_of_an_input_become_copies() {
        assert_tidies(
            "x: [1, 6, 4, 4]",
            &[("y = Reshape(x, [1, 6, 16])", "y = Reshape(x, [0, 0, -1])"), ("y = Reshape(w[1, 6], [1, -1, 2])", "")],
        );
    }

    #[test]
    fn an_open_entry_is_made_only_where_no_empty_tensor_can_meet_it() {
        let shape = format!("{SIZES}; t = Concat(b, [3], [4], n, axis=0); y = Reshape(x, t)");
        assert_tidies("z: [2, length, 8]", &[(&shape, "x = MatMul(z, w[8, 12]); y = Reshape(x, [0, 3, 4, -1])")]);
        let computed = "x = MatMul(z, w[8, 12]); s = Shape(x); g = Gather(s, 1); n = Unsqueeze(g, [0]); \
                        t = Concat([0], [3], [4], n, axis=0); y = Reshape(x, t)";
        assert_tidies("z: [batch, length, 8]", &[(&shape, computed)]);
    }

    #[test]
    fn a_reshape_that_hides_a_shared_batch_name_stays() {
        let nodes =
            "s = Shape(x); g = Gather(s, 1); n = Unsqueeze(g, [0]); t = Concat([-1], n, axis=0); r = Reshape(x, t)";
        let nodes = format!("{nodes}; y = Add(r, z)");
        assert_tidies("x: [b, n]; z: [b, n]", &[(&nodes, "")]);
        assert_tidies("x: [b, n]; z: [n]", &[(&nodes, "y = Add(x, z)")]);
    }

    #[test]
    fn a_shared_name_makes_a_copy() {
        let size = "s = Shape(z); g = Gather(s, 0); n = Unsqueeze(g, [0])";
        assert_tidies(
            "x: [n, 6]; z: [n]",
            &[
                (&format!("{size}; t = Concat(n, [2], [3], axis=0); y = Reshape(x, t)"), "y = Reshape(x, [0, 2, 3])"),
                (&format!("{size}; t = Concat(n, [-1], axis=0); y = Reshape(x, t, allowzero=1)"), ""),
                (&format!("{size}; t = Concat(n, [-1], [3], axis=0); y = Reshape(x, t)"), "y = Reshape(x, [0, -1, 3])"),
            ],
        );
    }

    #[test]
    fn a_length_of_the_same_name_is_read_from_the_tensor_itself() {
        let reshaped = |tensor: &str, axis: usize| {
            format!(
                "r = Shape(x); f = Gather(r, 0); s = Shape({tensor}); g = Gather(s, {axis}); b = Unsqueeze(f, [0]); \
                 n = Unsqueeze(g, [0]); t = Concat(b, [6], n, axis=0); y = Reshape(x, t, allowzero=1)"
            )
        };
        assert_tidies("x: [b, 2, 3, n]; z: [n]", &[(&reshaped("z", 0), &reshaped("x", 3))]);
        assert_tidies("x: [b, 2, 3, n]; z: [m]", &[(&reshaped("z", 0), "")]);
    }

    #[test]
    fn a_size_that_has_stood_beside_an_open_entry_is_not_zero() {
        let after = "a = Reshape(x, [0, -1]); e = Exp(a); y = Reshape(e, [0, 2, -1])";
        let before = "a = Reshape(x, [0, -1]); e = Exp(a); s = Shape(x, start=2); t = Concat([0, 2], s, axis=0); y = Reshape(e, t)";
        assert_tidies("x: [b, 2, n]", &[(before, after)]);
    }

    #[test]
    fn axes_of_one_between_open_sizes_are_an_unsqueeze() {
        assert_tidies("x: [n]", &[("y = Reshape(x, [-1, 1, 1])", "y = Unsqueeze(x, [1, 2])")]);
        assert_tidies(
            "x: [n, 3]",
            &[("a = ReduceSum(x, [1]); y = Reshape(a, [-1])", "a = ReduceSum(x, [1]); y = Squeeze(a, [1])")],
        );
    }
}
