//! What must hold of a match's attributes and shapes, beyond its edges, for an idiom's name to be true.

use crate::{
    graph::{Node, Operand},
    infer::{Inference, Size},
    lift::hints::{enlarges, ints, number},
    pattern::Match,
};

fn rank(shapes: &Inference, operand: Option<&Operand>) -> Option<usize> {
    Some(shapes.of_operand(operand?).sizes?.len())
}

fn result_sizes<'a>(shapes: &'a Inference, node: &Node) -> Option<&'a [Size]> {
    shapes.values[node.outputs[0]?].sizes.as_deref()
}

fn all_of<'a>(found: &'a Match, operator: &'a str) -> impl Iterator<Item = &'a Node> {
    found.nodes.iter().copied().filter(move |node| node.op.is(operator))
}

fn permutation(found: &Match) -> Vec<i64> {
    found.node("Transpose").and_then(|node| ints(node, "perm")).unwrap_or_default()
}

/// The axes that a mean is taken over, counted from the end.
fn averaged_axes(shapes: &Inference, mean: &Node) -> Option<Vec<i64>> {
    let rank = rank(shapes, mean.inputs[0].as_ref()).map(|rank| rank as i64);
    let from_end = |axis: i64| if axis < 0 { Some(axis) } else { Some(axis - rank?) };
    let mut axes: Vec<i64> = ints(mean, "axes")?.into_iter().map(from_end).collect::<Option<_>>()?;
    axes.sort_unstable();
    Some(axes)
}

pub(super) fn averages_alike(_: &Inference, found: &Match) -> bool {
    let mut axes = all_of(found, "ReduceMean").map(|mean| ints(mean, "axes"));
    axes.next().is_none_or(|first| axes.all(|other| other == first))
}

/// A layer's norm has a scale for each element that it averages over. With one for each other element, it is an
/// instance's or a batch's.
pub(super) fn scales_what_it_averages(shapes: &Inference, found: &Match) -> bool {
    let Some(mean) = found.node("ReduceMean") else { return true };
    let factors = all_of(found, "Mul").flat_map(|node| node.inputs.iter().flatten()).filter_map(Operand::constant);
    let Some(scale) = factors.max_by_key(|factor| factor.stored.count()) else { return false };
    let shape = &scale.stored.shape;
    let varying = (0..shape.len()).filter(|&axis| shape[axis] > 1).map(|axis| axis as i64 - shape.len() as i64);
    averages_alike(shapes, found) && averaged_axes(shapes, mean) == Some(varying.collect())
}

/// Hard swish's gate rises from 0 at -3 to 1 at 3.
pub(super) fn ramps_over_six(_: &Inference, found: &Match) -> bool {
    match (found.node("Clip"), found.node("HardSigmoid")) {
        (Some(clip), _) => number(clip, "min") == Some(0.0) && number(clip, "max") == Some(6.0),
        (_, Some(ramp)) => {
            number(ramp, "alpha").is_some_and(|slope| (6.0 * slope - 1.0).abs() < 1e-3)
                && number(ramp, "beta").is_none_or(|middle| middle == 0.5)
        }
        _ => false,
    }
}

pub(super) fn has_a_matrix(shapes: &Inference, found: &Match) -> bool {
    found.node("MatMul").is_none_or(|product| rank(shapes, product.inputs[1].as_ref()) == Some(2))
}

pub(super) fn pools_each_channel(shapes: &Inference, found: &Match) -> bool {
    let is_pooled = |sizes: &[Size]| sizes.len() > 2 && sizes[2..].iter().all(|size| *size == Size::ONE);
    found.node("ReduceMean").is_none_or(|mean| result_sizes(shapes, mean).is_some_and(is_pooled))
}

/// With fewer attributes, the operator is no longer than a call of a helper.
pub(super) fn enlarges_in_a_set_way(shapes: &Inference, found: &Match) -> bool {
    found.nodes[0].attributes.len() > 1 && enlarges(shapes, found.nodes[0])
}

/// From `[batch, length, features]`, or the same with channels first, to `[batch, heads, length, head_size]`.
pub(super) fn splits_features(shapes: &Inference, found: &Match) -> bool {
    rank(shapes, found.operand("x")).is_none_or(|rank| rank == 3)
        && matches!(permutation(found)[..], [0, 2, 1, 3] | [0, 1, 3, 2])
}

/// To `[batch, heads, head_size, length]`, as the product with the queries needs its keys.
pub(super) fn splits_features_and_turns(shapes: &Inference, found: &Match) -> bool {
    rank(shapes, found.operand("x")).is_none_or(|rank| rank == 3) && permutation(found) == [0, 2, 3, 1]
}

pub(super) fn merges_features(shapes: &Inference, found: &Match) -> bool {
    result_sizes(shapes, found.nodes[0]).is_none_or(|sizes| sizes.len() < 4)
        && matches!(permutation(found)[..], [0, 2, 1, 3] | [0, 1, 3, 2])
}

/// Each head is repeated along a new axis right after that of the heads.
pub(super) fn repeats_heads(shapes: &Inference, found: &Match) -> bool {
    rank(shapes, found.operand("x")).is_none_or(|rank| rank == 4)
        && found.node("Unsqueeze").and_then(|node| ints(node, "axes")).is_some_and(|axes| axes == [2])
}

/// The two parts are the halves of the last axis, and the second comes first.
pub(super) fn swaps_halves(shapes: &Inference, found: &Match) -> bool {
    let is_half = |part: &Node| {
        let whole = shapes.of_operand(found.operand("x")?).sizes?;
        Some(whole.last()?.number()? / 2 == result_sizes(shapes, part)?.last()?.number()?)
    };
    let elements = |name: &str| shapes.of_operand(found.operand(name)?).elements;
    let meet = found.operand("middle") == found.operand("first_end") || elements("middle") == elements("first_end");
    let starts_at_zero = found.operand("start").is_none() || elements("start") == Some(vec![Size::ZERO]);
    let is_strided = |slice: &Node| ints(slice, "steps").is_some_and(|steps| steps != [1]);
    meet && starts_at_zero
        && !all_of(found, "Slice").any(is_strided)
        && all_of(found, "Slice").chain(all_of(found, "Split")).all(|part| is_half(part) != Some(false))
}

/// The two parts are the odd and the even elements, in that order.
pub(super) fn swaps_neighbours(_: &Inference, found: &Match) -> bool {
    let is_strided = |slice: &Node| ints(slice, "steps").is_some_and(|steps| steps == [2]);
    let starts: Vec<Vec<i64>> = all_of(found, "Slice").filter_map(|slice| ints(slice, "starts")).collect();
    all_of(found, "Slice").all(is_strided) && starts == [[1], [0]]
}
