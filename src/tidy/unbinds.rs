//! Picks each step of a sequence by its index, so that a loop can count through them.
//!
//! PyTorch's `unbind` becomes a `Split` into slices of one, and a `Squeeze` of each.

use rustc_hash::FxHashMap;

use super::{
    chains::unit_axes,
    nodes::{input, list, number, positions, recast, set_int},
    simplify::{Rewrite, Sweep, Table},
};
use crate::graph::{Body, Node, ValueId};

pub(super) const RULES: Table = &[("Squeeze", pick_by_index)];

/// Up to this many parts of a `Split` read well as variables, such as a query, a key and a value.
const MOST_NAMED_PARTS: usize = 4;

/// The index of each part of the splits whose parts all lose the same axis. The lengths may be a weight, and so are not read.
pub(super) fn steps(body: &Body) -> FxHashMap<ValueId, usize> {
    let squeezes = body.nodes.iter().filter(|node| node.op.is("Squeeze"));
    let squeezed: FxHashMap<ValueId, Vec<i64>> =
        squeezes.filter_map(|node| Some((input(node, 0)?.value()?, list(node, "axes")?))).collect();
    let mut steps = FxHashMap::default();
    for split in body.nodes.iter().filter(|node| node.op.is("Split") && node.outputs.len() > MOST_NAMED_PARTS) {
        let axes = |part: &Option<ValueId>| squeezed.get(part.as_ref()?);
        let axis = vec![split.int_attribute("axis").unwrap_or(0)];
        if split.outputs.iter().all(|part| axes(part) == Some(&axis)) {
            steps.extend(split.outputs.iter().flatten().copied().zip(0..));
        }
    }
    steps
}

fn pick_by_index(sweep: &mut Sweep, node: &mut Node) -> Option<Rewrite> {
    let part = input(node, 0)?;
    let (index, split) = (*sweep.unbound.get(&part.value()?)?, sweep.made_by(&part, "Split")?);
    let source = input(split, 0)?;
    let sizes = sweep.editor.declared_sizes(&source)?;
    let axis = positions(&[split.int_attribute("axis").unwrap_or(0)], sizes.len())?[0];
    // The original refuses a longer sequence, whose further steps a pick would silently ignore.
    if sizes[axis].number() != Some(split.outputs.len() as i64) || unit_axes(sweep, node)? != [axis] {
        return None;
    }
    recast(node, sweep.editor.operator("Gather")?, vec![source, number(index as i64)]);
    set_int(node, "axis", axis as i64);
    Some(Rewrite::Changed)
}

#[cfg(test)]
mod tests {
    use crate::tidy::testing::assert_tidies;

    #[test]
    fn steps_are_picked_only_if_all_are_slices_of_one() {
        let unbind = |parts: &str| {
            let squeezes = parts.split(' ').map(|part| format!("{part}1 = Squeeze({part}, [1]); "));
            format!("a, b, c, d, e = Split(x, [1, 1, 1, 1, 1], axis=1); {}", squeezes.collect::<String>())
        };
        let picks = ["a", "b", "c", "d", "e"]
            .iter()
            .zip(0..)
            .map(|(part, index)| format!("{part}1 = Gather(x, {index}, axis=1); "));
        let (all, sum) = (unbind("a b c d e"), "y = Sum(a1, b1, c1, d1, e1)");
        assert_tidies("x: [n, 5, 3]", &[(&format!("{all}{sum}"), &(picks.collect::<String>() + sum))]);
        assert_tidies("x: [n, 5, 3]", &[(&(unbind("d e") + "y = Sum(d1, e1)"), "")]);
        assert_tidies("x: [n, m, 3]", &[(&format!("{all}{sum}"), "")]);
    }
}
