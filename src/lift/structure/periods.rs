//! Finds sequences of steps that repeat back to back, and makes a unit of each period so that a loop can call it.

use std::{hash::BuildHasher, ops::Range};

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::classes;
use crate::{
    graph::ValueId,
    lift::tree::{Reason, Step, Tree},
};

#[derive(Clone, Copy, PartialEq)]
pub(in crate::lift) enum Evidence {
    /// The period calls a named module, or repeats very often. Such a loop should win over smaller repeats in it.
    Strong,
    /// The loop only has to shorten the source.
    Any,
}

/// This many periods are no coincidence, whatever they hold.
const MANY_PERIODS: usize = 16;
/// A loop without other evidence must save this many steps, which is about what its own lines and its unit cost.
const LEAST_SAVING: usize = 16;
/// How far from a cut a numbered module still says which layer that side belongs to.
const NEAR: usize = 8;
/// The comparisons that the search may make for each step, which keeps it linear.
const EFFORT: usize = 64;
/// Checking a run compares edges and not just tokens, so fewer such checks are allowed for each step.
const CHECKING_EFFORT: usize = 8;

/// A stretch in which each step has the token of the one a period later.
struct Run {
    range: Range<usize>,
    period: usize,
}

pub(in crate::lift) fn gather(tree: &mut Tree, evidence: Evidence) {
    for class in tree.classes.indices() {
        let steps = &tree.first(class).steps;
        // Modules that the model names differently are no repeat, however alike they are.
        let stem = |step: &Step| if let Step::Call(unit) = step { tree.stem(*unit) } else { "" };
        let mut runs = runs(
            &steps
                .iter()
                .map(|step| FxBuildHasher.hash_one((classes::token(tree, step), stem(step))))
                .collect::<Vec<_>>(),
        );
        runs.sort_by_key(|run| (std::cmp::Reverse(run.range.len() - run.period), run.period));
        let (live, mut taken, mut ranges) = (tree.live_values(steps), vec![false; steps.len()], Vec::new());
        let (mut effort, mut ends_a_row) = (CHECKING_EFFORT * steps.len(), FxHashSet::default());
        for run in runs {
            let Some(left) = effort.checked_sub(run.range.len()) else { break };
            effort = left;
            let free = taken[run.range.clone()].iter().take_while(|taken| **taken).count() + run.range.start;
            let end = free + taken[free..run.range.end].iter().take_while(|taken| !**taken).count();
            let periods = alike_periods(tree, steps, &live, Run { range: free..end, ..run });
            if periods.len() > 1
                && hands_on_a_state(tree, steps, &periods)
                && is_worth_a_loop(tree, &steps[periods[0].clone()], periods.len(), evidence)
            {
                for period in &periods {
                    taken[period.clone()].fill(true);
                }
                ends_a_row.extend(periods.last().map(|last| last.end));
                ranges.extend(periods);
            }
        }
        ranges.sort_by_key(|range| range.start);
        let spare: Vec<Vec<usize>> = (0..ranges.len())
            .map(|index| match ends_a_row.contains(&ranges[index].end) {
                true => spare_places(tree, &steps[ranges[index - 1].clone()], &steps[ranges[index].clone()]),
                false => Vec::new(),
            })
            .collect();
        tree.rewrite(class, &ranges, |tree, index, steps| {
            let made = made_values(tree, &steps);
            let period = tree.add_unit(Reason::Period, Vec::new(), steps);
            tree.units[period].spare_outputs = spare[index].iter().map(|&place| made[place]).collect();
            Step::Call(period)
        });
    }
    classes::sort(tree);
}

/// The runs of two periods or more. A token that occurs once in a period gives away its length.
fn runs(tokens: &[u64]) -> Vec<Run> {
    let (mut last_seen, mut searched_to): (FxHashMap<&[u64], usize>, FxHashMap<usize, usize>) = Default::default();
    let (mut runs, mut effort) = (Vec::new(), EFFORT * tokens.len());
    for (position, pair) in tokens.windows(2).enumerate() {
        let Some(before) = last_seen.insert(pair, position) else { continue };
        let period = position - before;
        if searched_to.get(&period).is_some_and(|end| before < *end) {
            continue;
        }
        let repeats = |index: &usize| tokens.get(index + period) == Some(&tokens[*index]);
        let start = before - (0..before).rev().take_while(repeats).count();
        let end = before + (before..tokens.len()).take_while(repeats).count();
        searched_to.insert(period, end);
        if end - start >= period {
            runs.push(Run { range: start..end + period, period });
        }
        let Some(left) = effort.checked_sub(end - start) else { break };
        effort = left;
    }
    runs
}

/// The longest row of periods with equal edges in which each reads the one before, cut where few values cross.
fn alike_periods(tree: &Tree, steps: &[Step], live: &[usize], Run { range, period }: Run) -> Vec<Range<usize>> {
    let run_end = range.end;
    let count = |start: usize| (run_end - start) / period;
    let opens_a_layer = |start: usize| {
        let number = |step: &Step| tree.number(step.callee()?);
        let (before, after) = steps.split_at(start + period);
        let [last, next] = [before.iter().rev().take(NEAR).find_map(number), after.iter().take(NEAR).find_map(number)];
        last != next
    };
    let starts = (range.start..range.end.min(range.start + period)).filter(|&start| count(start) > 1);
    let Some(start) =
        starts.min_by_key(|&start| (std::cmp::Reverse(count(start)), !opens_a_layer(start), live[start + period]))
    else {
        return Vec::new();
    };
    let (mut best, mut row): (Vec<Range<usize>>, Vec<Range<usize>>) = Default::default();
    let (mut last_key, mut last_outputs) = (Vec::new(), FxHashSet::default());
    for range in (0..count(start)).map(|index| start + index * period..start + (index + 1) * period) {
        let own = &steps[range.clone()];
        // Nothing reads the state that the last step of a recurrence would hand on.
        let before = row.last().filter(|_| range.end + period > run_end);
        let spare = before.map_or(Vec::new(), |before| spare_places(tree, &steps[before.clone()], own));
        let made = if spare.is_empty() { Vec::new() } else { made_values(tree, own) };
        let interface = tree.interface_with(own, &spare.iter().map(|&place| made[place]).collect::<Vec<_>>());
        let key = classes::key(tree, &steps[range.clone()], &interface);
        if key != last_key || !interface.inputs.iter().any(|(value, _)| last_outputs.contains(value)) {
            best = std::cmp::max_by_key(std::mem::take(&mut row), best, Vec::len);
        }
        row.push(range);
        (last_key, last_outputs) = (key, interface.outputs.iter().map(|(value, _)| *value).collect());
    }
    std::cmp::max_by_key(row, best, Vec::len)
}

/// Whether what a period hands on depends on what it was handed. Otherwise the periods are cut across parallel branches.
fn hands_on_a_state(tree: &Tree, steps: &[Step], periods: &[Range<usize>]) -> bool {
    let [first, second, third, ..] = periods else { return true };
    let mut reached: FxHashSet<ValueId> = made_values(tree, &steps[first.clone()]).into_iter().collect();
    let reads = |step: &Step, values: &FxHashSet<ValueId>| {
        tree.interface_of(step).inputs.iter().any(|(value, _)| values.contains(value))
    };
    for step in &steps[second.clone()] {
        if reads(step, &reached) {
            reached.extend(tree.interface_of(step).output_values());
        }
    }
    steps[third.clone()].iter().any(|step| reads(step, &reached))
}

fn made_values(tree: &Tree, steps: &[Step]) -> Vec<ValueId> {
    steps.iter().flat_map(|step| tree.interface_of(step).output_values()).collect()
}

/// The places among a period's values of those that it keeps to itself, and the period before it returns.
fn spare_places(tree: &Tree, before: &[Step], own: &[Step]) -> Vec<usize> {
    let leaves = |steps: &[Step]| {
        let leaving: FxHashSet<ValueId> = tree.interface(steps).output_values().into_iter().collect();
        made_values(tree, steps).iter().map(|value| leaving.contains(value)).collect::<Vec<bool>>()
    };
    let places = leaves(before).into_iter().zip(leaves(own)).enumerate();
    places.filter(|&(_, (left, leaves))| left && !leaves).map(|(place, _)| place).collect()
}

fn is_worth_a_loop(tree: &Tree, period: &[Step], count: usize, evidence: Evidence) -> bool {
    let weights: usize = period.iter().map(|step| tree.contents(step).weights).sum();
    let is_module = |step: &Step| matches!(step, Step::Call(unit) if tree.is_module(*unit));
    match period {
        [Step::Call(_)] => false,
        _ if count >= MANY_PERIODS => true,
        // Two short periods read as well written out.
        _ if weights > 0 && period.iter().any(is_module) => count > 2 || period.len() > 3,
        // A weight counts as two steps, for its field and its line in `load`.
        _ => evidence == Evidence::Any && (count - 1) * (period.len() + 2 * weights) >= LEAST_SAVING,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lift::sample;

    #[test]
    fn many_periods_become_units_and_a_few_do_not() {
        let gathered = |count| {
            let graph = sample::layers(count, |_| "a = Abs IN; OUT = Neg a".into());
            sample::tree_after(&graph, |tree, _| gather(tree, Evidence::Strong))
        };
        assert!(gathered(MANY_PERIODS).starts_with("c0 x16 Period"));
        assert!(gathered(3).starts_with("c0 x1 Main"));
    }
}
