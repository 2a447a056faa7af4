//! Finds the lists that are one module called in several rounds, as an unrolled recurrence is.
//!
//! Their items hold the same weights, and differ only in a literal that counts the rounds.

use super::{classes, regularity::Numbers};
use crate::lift::tree::{ClassId, Loop, LoopForm, Step, Tree, UnitId};

pub(in crate::lift) fn count(tree: &mut Tree) {
    let mut loops = tree.by_class(Vec::new());
    for &owner in tree.classes.iter().flatten() {
        for (position, step) in tree.units[owner].steps.iter().enumerate() {
            if let Some(repeat) = step.as_loop() {
                loops[tree.units[repeat.items[0]].class].push((owner, position));
            }
        }
    }
    for (class, places) in loops.into_iter_enumerated() {
        let repeats: Vec<&Loop> =
            places.iter().filter_map(|&(owner, position)| tree.units[owner].steps[position].as_loop()).collect();
        let Some(first) = first_round(tree, class, &repeats) else { continue };
        for (owner, position) in places {
            let Step::Loop(repeat) = &mut tree.units[owner].steps[position] else { continue };
            repeat.form = LoopForm::Shared;
            for (round, item) in (first..).zip(repeat.items.clone()) {
                tree.units[item].round = Some(round);
            }
        }
        tree.is_stale = true;
    }
    classes::sort(tree);
}

/// The number that the counting starts from, if the class can take it as an argument.
fn first_round(tree: &Tree, class: ClassId, repeats: &[&Loop]) -> Option<i64> {
    let is_all_looped = repeats.iter().map(|repeat| repeat.items.len()).sum::<usize>() == tree.classes[class].len();
    let can_count = |repeat: &&Loop| !repeat.needs_index() && is_one_module(tree, &repeat.items);
    let first = repeats.first().filter(|_| is_all_looped && repeats.iter().all(can_count))?;
    let own = |unit: UnitId| -> Vec<i64> {
        let operations = tree.units[unit].steps.iter().filter(|step| step.operation().is_some());
        operations.flat_map(|step| Numbers::of(tree, std::slice::from_ref(step)).integers).collect()
    };
    let (start, next) = (own(first.items[0]), own(first.items[1]));
    let rises: Vec<i64> = next.iter().zip(&start).map(|(next, start)| next.wrapping_sub(*start)).collect();
    // Slices to the end rise too, and arithmetic on such a number would overflow.
    if rises
        .iter()
        .zip(&start)
        .any(|(&rise, &start)| rise != 0 && (rise.unsigned_abs() | start.unsigned_abs()) >> 32 != 0)
    {
        return None;
    }
    for repeat in repeats {
        for (round, &item) in (0..).zip(&repeat.items) {
            let expected = start.iter().zip(&rises).map(|(start, rise)| start + rise * round);
            if !own(item).into_iter().eq(expected) {
                return None;
            }
        }
    }
    let counter = rises.iter().position(|&rise| rise == 1).map_or(0, |position| start[position].max(0));
    rises.iter().any(|&rise| rise != 0).then_some(counter)
}

/// Whether the items differ in nothing but the integers of their own operators.
fn is_one_module(tree: &Tree, items: &[UnitId]) -> bool {
    let rest = |&item: &UnitId| {
        let steps = &tree.units[item].steps;
        let inner = steps.iter().filter(|step| step.operation().is_none()).map(|step| tree.contents(step).literals_id);
        (tree.units[item].contents.weights_id, Numbers::of(tree, steps).others, inner.collect::<Vec<_>>())
    };
    let first = rest(&items[0]);
    items.iter().all(|item| rest(item) == first)
}
