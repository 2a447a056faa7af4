//! Cuts long units into parts, where few values cross and their shape changes. Short functions read better and compile faster.

use std::ops::Range;

use super::classes;
use crate::lift::{
    Style,
    tree::{ClassId, Feed, LoopForm, Reason, Step, Tree},
};

/// The most tenths of a line that a function may have, by estimate. A longer one is hard to read and slow to compile.
const LONGEST: usize = 1200;
/// The tenths of a line for a part. The range is wide, so that there is a narrow place to cut in it.
const PART: Range<usize> = 450..900;
/// A list of up to this many arguments or results stays on its line.
const LONGEST_INLINE_LIST: usize = 3;
/// No step counts for more, so that every part holds several and the cutting ends.
const COSTLIEST_STEP: usize = 220;
/// More values than this, joined by one node or returned by one unit, fill a function however it is cut.
const WIDE: usize = 128;
/// Past this many, the time to compile one `load` for all their weights grows faster than their number.
const TOO_WIDE_FOR_ONE_STRUCT: usize = 2048;

pub(in crate::lift) fn long_units(tree: &mut Tree, style: Style) {
    // The estimate is rough for nested expressions, so a function that may still fit is left to be measured.
    let longest = if style == Style::Flat { LONGEST } else { 3 * LONGEST };
    while cut(tree, tree.classes.indices(), style, |total| (total > longest).then_some(PART)) {}
}

/// Cuts each of these classes in two or three, and says whether any could be.
pub(in crate::lift) fn halve(tree: &mut Tree, overlong: &[ClassId], style: Style) -> bool {
    // This brings back the instances that were set aside, and leaves each class its number.
    classes::sort(tree);
    cut(tree, overlong.iter().copied(), style, |total| Some(total / 3..total * 2 / 3))
}

/// `part` gives the range for the cost of a part, from that of the whole.
fn cut(
    tree: &mut Tree,
    chosen: impl Iterator<Item = ClassId>,
    style: Style,
    part: impl Fn(usize) -> Option<Range<usize>>,
) -> bool {
    let mut has_cut = false;
    for class in chosen {
        let steps = &tree.first(class).steps;
        let mut sums = vec![0];
        for (position, step) in steps.iter().enumerate() {
            sums.push(sums[position] + cost(tree, step, style).min(COSTLIEST_STEP));
        }
        let ranges = part(sums[steps.len()]).map(|part| parts(tree, steps, &sums, part)).unwrap_or_default();
        // Where most values cross the cut, passing them takes as many lines as computing them.
        let is_shorter = |range: &Range<usize>| {
            let (interface, inside) = (
                tree.interface(&steps[range.clone()]),
                steps[range.clone()].iter().map(|step| cost(tree, step, style)),
            );
            2 * (listed(interface.inputs.len()) + listed(interface.outputs.len())) < inside.sum::<usize>()
        };
        let width = steps.iter().map(|step| joined_values(tree, step)).max().unwrap_or(0);
        let width = width.max(tree.first(class).interface.outputs.len());
        let is_worth_a_part = |range: &Range<usize>| {
            let inside = &steps[range.clone()];
            let is_part = |step: &Step| matches!(step, Step::Call(unit) if tree.units[*unit].reason == Reason::Part);
            // Handing a part the results of all the others would list every value once more.
            if inside.iter().any(|step| joined_values(tree, step) > WIDE || width > WIDE && is_part(step)) {
                return false;
            }
            let weights: usize = inside.iter().map(|step| tree.contents(step).weights).sum();
            is_shorter(range) || width > TOO_WIDE_FOR_ONE_STRUCT && weights > 1
        };
        let ranges: Vec<_> = ranges.into_iter().filter(is_worth_a_part).collect();
        has_cut |= !ranges.is_empty();
        tree.rewrite(class, &ranges, |tree, index, steps| {
            // Only a flat source numbers its parts. Any other names them for what they hold.
            let path = (style == Style::Flat).then(|| format!("part_{}", index + 1));
            tree.gather(Reason::Part, Vec::from_iter(path), steps)
        });
    }
    classes::sort(tree);
    has_cut
}

fn joined_values(tree: &Tree, step: &Step) -> usize {
    if let Step::Op(_) = step { tree.interface_of(step).inputs.len() } else { 0 }
}

/// `sums` are the costs of the steps before each position.
fn parts(tree: &Tree, steps: &[Step], sums: &[usize], part: Range<usize>) -> Vec<Range<usize>> {
    let (live, mut ranges, mut start) = (tree.live_values(steps), Vec::new(), 0);
    // A loop over a family of inputs must stay in the main graph.
    let is_pinned = |step: &Step| matches!(step, Step::Loop(repeat) if repeat.feeds.contains(&Feed::Family));
    let shape_after = |step: &Step| Some(&tree.shapes.values[tree.interface_of(step).outputs.first()?.0].sizes);
    let keeps_shape = |end: usize| steps.get(end).is_some_and(|next| shape_after(next) == shape_after(&steps[end - 1]));
    while start < steps.len() {
        let ends = (start + 1..=steps.len())
            .take_while(|&end| sums[end] - sums[start] < part.end && !is_pinned(&steps[end - 1]));
        let Some(last) = ends.clone().last() else {
            start += 1;
            continue;
        };
        let narrowest = ends
            .filter(|&end| sums[end] - sums[start] >= part.start)
            .min_by_key(|&end| (live[end], keeps_shape(end), last - end));
        let end = if last == steps.len() { last } else { narrowest.unwrap_or(last) };
        if end - start > 1 {
            ranges.push(start..end);
        }
        start = end;
    }
    ranges
}

/// The tenths of a line that a list of arguments or results adds.
fn listed(count: usize) -> usize {
    if count > LONGEST_INLINE_LIST { 10 * count + 20 } else { 0 }
}

/// The tenths of a line that a step takes in `forward` or in `load`, whichever is more. The figures follow the usual
/// layout of each kind of step, and err on the long side.
fn cost(tree: &Tree, step: &Step, style: Style) -> usize {
    let interface = tree.interface_of(step);
    match step {
        Step::Op(operation) => {
            let node = operation.node;
            let is_inlined =
                ["Shape", "Gather", "Unsqueeze", "Cast", "Add", "Sub", "Mul", "Div"].contains(&node.op.name());
            let line = if style == Style::Flat {
                11
            } else if is_inlined {
                4
            } else {
                9
            };
            let chain = node.attributes.len() + node.inputs.len();
            let inner = operation
                .subgraphs
                .iter()
                .flat_map(|subgraph| &subgraph.steps)
                .map(|step| cost(tree, step, style) + 10);
            let is_wrapped = node.attributes.len() > 1 || node.inputs.len() > 4 || style == Style::Flat && chain > 3;
            let forward =
                line + if is_wrapped { 10 * chain } else { 0 } + listed(node.outputs.len()) + inner.sum::<usize>();
            forward.max(15 * operation.contents.weights)
        }
        Step::Call(unit) => {
            let load = if tree.units[*unit].contents.weights > 0 { 25 } else { 10 };
            load + listed(interface.inputs.len()) + listed(interface.outputs.len())
        }
        Step::Loop(repeat) if repeat.form == LoopForm::Listed => 60 + 20 * repeat.items.len(),
        Step::Loop(repeat) => 40 + listed(repeat.feeds.len()) + 30 * repeat.collects.len(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lift::sample;

    #[test]
    fn only_a_long_unit_is_cut_into_parts() {
        let cut = |count| {
            let graph = sample::layers(count, |_| "OUT = Abs IN".into());
            sample::tree_after(&graph, |tree, _| long_units(tree, Style::Flat))
        };
        assert!(cut(200).contains("Part part_1"));
        assert!(!cut(100).contains("Part"));
    }
}
