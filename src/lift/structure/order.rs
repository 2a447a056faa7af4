//! Orders steps by their edges, so that alike units list alike however a tool has sorted the file.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    graph::{ValueId, walk::post_order},
    lift::tree::{Step, Tree},
};

/// Each step comes just before its first use, except that what a long stretch shares comes ahead of that stretch.
pub(super) fn canonical<'g>(tree: &Tree<'g>, steps: Vec<Step<'g>>) -> Vec<Step<'g>> {
    if steps.len() < 2 {
        return steps;
    }
    let (mut needs, roots) = (tree.needs(&steps), roots(tree, &steps));
    // The zeros that a recurrence starts from come first, so that its first step lists like the others.
    let is_fill =
        |index: usize| steps[index].operation().is_some_and(|operation| operation.node.op.is("ConstantOfShape"));
    // Its next input comes after the state so far, or all inputs would be picked before the first step.
    let is_fresh = from_picks(tree, &steps, &needs);
    for producers in &mut needs {
        producers.sort_by_key(|&producer| (!is_fill(producer), is_fresh[producer]));
    }
    let walk = |first: &[usize]| {
        let roots = first.iter().chain(&roots).copied();
        post_order(steps.len(), roots, |index| needs[index].clone()).unwrap_or_default()
    };
    let order = walk(&[]);
    let mut consumers = vec![Vec::new(); steps.len()];
    for (position, &index) in order.iter().enumerate() {
        for &producer in &needs[index] {
            consumers[producer].push(position);
        }
    }
    // A step with three readers that span a third of the unit, as a mask's do, belongs to none of them.
    let is_spread =
        |index: usize| matches!(consumers[index][..], [first, _, .., last] if 3 * (last - first) >= steps.len());
    // Nor does an operator that only later layers of one kind read, such as the mask of every third.
    let later_layer = |position: &usize| {
        let unit = steps[order[*position]].callee().filter(|&unit| tree.number(unit) > Some(0))?;
        Some(tree.units[unit].class)
    };
    let serves_layers = |index: usize| match (&steps[index], &consumers[index][..]) {
        (Step::Op(_), [first, others @ ..]) if !others.is_empty() => {
            later_layer(first).is_some() && others.iter().all(|other| later_layer(other) == later_layer(first))
        }
        _ => false,
    };
    let order =
        walk(&order.iter().copied().filter(|&index| is_spread(index) || serves_layers(index)).collect::<Vec<_>>());
    let mut steps: Vec<Option<Step>> = steps.into_iter().map(Some).collect();
    order.into_iter().filter_map(|index| steps[index].take()).collect()
}

/// Which steps pick one of many parts of a tensor, or work on such a part alone.
fn from_picks(tree: &Tree, steps: &[Step], needs: &[Vec<usize>]) -> Vec<bool> {
    /// A few parts are the halves of something, and no sequence.
    const FEWEST_PICKS: usize = 5;
    let only_input = |step: &Step| match tree.interface_of(step).inputs[..] {
        [(value, _)] => Some(value),
        _ => None,
    };
    let picked = |step: &Step| {
        let node = step.operation().filter(|operation| operation.contents.weights == 0)?.node;
        only_input(step).filter(|_| node.op.is("Gather") || node.op.is("Slice"))
    };
    let mut picks: FxHashMap<ValueId, usize> = FxHashMap::default();
    steps.iter().filter_map(picked).for_each(|source| *picks.entry(source).or_default() += 1);
    let mut is_fresh = vec![false; steps.len()];
    if picks.values().all(|count| *count < FEWEST_PICKS) {
        return is_fresh;
    }
    for index in post_order(steps.len(), 0..steps.len(), |index| needs[index].clone()).unwrap_or_default() {
        is_fresh[index] = picked(&steps[index]).is_some_and(|source| picks[&source] >= FEWEST_PICKS)
            || only_input(&steps[index]).is_some() && needs[index].iter().any(|&producer| is_fresh[producer]);
    }
    is_fresh
}

/// The steps whose values are read outside, in the order of those values in the file.
fn roots(tree: &Tree, steps: &[Step]) -> Vec<usize> {
    let leaving: FxHashSet<_> = tree.interface(steps).output_values().into_iter().collect();
    let mut roots = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        let outputs = tree.interface_of(step).outputs.iter().map(|(value, _)| *value);
        if let Some(last) = outputs.filter(|value| leaving.contains(value)).max() {
            roots.push((last, index));
        }
    }
    roots.sort_unstable();
    roots.into_iter().map(|(_, index)| index).collect()
}

#[cfg(test)]
mod tests {
    use crate::lift::sample::{self, assert_lines};

    #[test]
    fn a_step_comes_just_before_its_first_use() {
        let graph = sample::graph("x", "late = Abs x; a = Neg x; b = Exp a; y = Add b late", "y");
        assert_lines(
            &sample::tree_after(&graph, |_, _| {}),
            &["c0 x1 Main", "v2 = Neg(v0)", "v3 = Exp(v2)", "v1 = Abs(v0)", "v4 = Add(v3, v1)"],
        );
    }
}
