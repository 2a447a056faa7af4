//! Folds calls of one class in a row into a loop.

use std::ops::Range;

use super::{classes, regularity::Regularity, turns::Turns};
use crate::lift::{
    ports::PortFields,
    tree::{Feed, Loop, LoopForm, Reason, Step, Tree, UnitId, callees},
    unify::choice::is_choice,
};

/// A shorter loop is not worth a `Vec` of results.
const SHORTEST_COLLECTING: usize = 4;
/// A longer list of unlike layers would make `load` too long.
const LONGEST_LISTED: usize = 32;

pub(in crate::lift) fn fold(tree: &mut Tree, ports: &PortFields) {
    // A loop can make the units around it alike, and so a loop of those.
    while fold_once(tree, ports) {
        classes::sort(tree);
    }
}

fn fold_once(tree: &mut Tree, ports: &PortFields) -> bool {
    let mut has_changed = tree.by_class(false);
    for class in tree.classes.indices() {
        let unit = tree.first(class);
        // Folding can part the instances of a class, so its callers wait until the classes are sorted again.
        if callees(&unit.steps).into_iter().any(|callee| has_changed[tree.units[callee].class]) {
            has_changed[class] = true;
            continue;
        }
        let families = Some(ports).filter(|_| unit.reason == Reason::Main);
        let calls: Vec<Option<UnitId>> = unit.steps.iter().map(Step::callee).collect();
        let (mut ranges, mut wirings, mut start): (Vec<Range<usize>>, Vec<_>, _) = (Vec::new(), Vec::new(), 0);
        while start < calls.len() {
            // Only this instance is known to follow the pattern.
            let turns = if tree.classes[class].len() == 1 { Turns::of(tree, &calls[start..]) } else { None };
            let by_turns = turns.and_then(|turns| {
                Some(longest_loop(tree, &calls[start..], families, Some(&turns)))
                    .filter(|(length, _)| *length > turns.period())
            });
            let (length, wiring) = by_turns.unwrap_or_else(|| longest_loop(tree, &calls[start..], families, None));
            // What the items hold may differ between the instances of the class, and each must make a loop.
            let holds_everywhere = |_: &_| {
                tree.classes[class]
                    .iter()
                    .all(|&instance| form(tree, &items(&tree.units[instance].steps[start..start + length])).is_some())
            };
            if let Some(wiring) = wiring.filter(holds_everywhere) {
                ranges.push(start..start + length);
                wirings.push(wiring);
            }
            start += length;
        }
        has_changed[class] = !ranges.is_empty();
        tree.rewrite(class, &ranges, |tree, index, steps| {
            let (items, Wiring { feeds, collects }) = (items(&steps), wirings[index].clone());
            let form = form(tree, &items).unwrap_or(LoopForm::Listed);
            Step::Loop(Box::new(Loop { items, form, feeds, collects, interface: tree.interface(&steps) }))
        });
    }
    has_changed.contains(&true)
}

fn items(steps: &[Step]) -> Vec<UnitId> {
    steps.iter().filter_map(Step::callee).collect()
}

/// How a loop feeds its items, and which outputs it collects.
#[derive(Clone)]
struct Wiring {
    feeds: Vec<Feed>,
    collects: Vec<bool>,
}

/// The number of steps that belong together from the start of `calls`, with their wiring if they make a loop.
fn longest_loop(
    tree: &Tree,
    calls: &[Option<UnitId>],
    families: Option<&PortFields>,
    turns: Option<&Turns>,
) -> (usize, Option<Wiring>) {
    let feeds_at = |index: usize| {
        let turns = turns.map(|turns| (turns, index + 1));
        feeds(tree, (*calls.get(index)?)?, (*calls.get(index + 1)?)?, families, turns)
    };
    let Some(feeds) = feeds_at(0).filter(|feeds| feeds.iter().any(|feed| *feed != Feed::Same)) else {
        return (1, None);
    };
    let interface = |index: usize| calls[index].map(|unit| &tree.units[unit].interface);
    // Whether something other than the next item reads an output.
    let leaves = |index: usize, output: usize| {
        let (Some(this), Some(next)) = (interface(index), interface(index + 1)) else { return false };
        let carried = feeds.iter().position(|feed| *feed == Feed::Carried(output));
        this.outputs[output].1 > carried.map_or(0, |input| next.inputs[input].1)
    };
    let outputs = interface(0).map_or(0, |interface| interface.outputs.len());
    let is_tapped = |index: usize| !feeds.contains(&Feed::Family) && (0..outputs).any(|output| leaves(index, output));
    let (mut regularity, mut length) = (Regularity::default(), 0);
    while let Some(item) = calls[length] {
        regularity.add(tree, item);
        if length >= LONGEST_LISTED && !regularity.follows_a_rule() {
            break;
        }
        length += 1;
        // Either every item is tapped or none is: a few taps into a chain read better as several loops.
        if feeds_at(length - 1).as_ref() != Some(&feeds) || is_tapped(length - 1) != is_tapped(0) {
            break;
        }
    }
    if is_tapped(0) && length < SHORTEST_COLLECTING {
        return (1, None);
    }
    let collects = (0..outputs).map(|output| (0..length - 1).any(|index| leaves(index, output))).collect();
    let numbers: Vec<_> = calls[..length].iter().flatten().map(|&unit| tree.number(unit)).collect();
    // Two modules with names or sizes of their own are not a list, unless they were unified to be one.
    let is_unified = || calls[0].is_some_and(|unit| has_choice(tree, unit));
    let is_list =
        length > 2 || length == 2 && numbers.iter().all(Option::is_some) && (regularity.is_uniform() || is_unified());
    (if is_list { length } else { 1 }, is_list.then_some(Wiring { feeds, collects }))
}

fn has_choice(tree: &Tree, unit: UnitId) -> bool {
    let steps = &tree.units[unit].steps;
    steps.iter().filter_map(Step::operation).any(|operation| is_choice(operation.node))
        || callees(steps).into_iter().any(|callee| has_choice(tree, callee))
}

/// Where each input of `next` comes from, if it may follow `this` in a loop. `turns` comes with the index of `next`.
fn feeds(
    tree: &Tree,
    this: UnitId,
    next: UnitId,
    families: Option<&PortFields>,
    turns: Option<(&Turns, usize)>,
) -> Option<Vec<Feed>> {
    let is_one_list = tree.stem(this) == tree.stem(next);
    let (this, next) = (&tree.units[this], &tree.units[next]);
    if this.class != next.class || !is_one_list {
        return None;
    }
    let mut feeds = Vec::new();
    for (&(before, _), &(value, _)) in this.interface.inputs.iter().zip(&next.interface.inputs) {
        if let Some((turns, index)) = turns.filter(|(turns, _)| turns.changes(feeds.len())) {
            feeds.push(Feed::ByTurns(turns.explains(feeds.len(), index, value)?));
            continue;
        }
        feeds.push(match this.interface.outputs.iter().position(|(output, _)| *output == value) {
            Some(output) => Feed::Carried(output),
            None if before == value => Feed::Same,
            None if families?.follows(before, value) => Feed::Family,
            None => return None,
        });
    }
    Some(feeds)
}

fn form(tree: &Tree, items: &[UnitId]) -> Option<LoopForm> {
    let contents = |item: &UnitId| tree.units[*item].contents;
    let first = contents(&items[0]);
    let (regularity, start) = (Regularity::of(tree, items), tree.number(items[0]));
    let is_numbered =
        items.iter().enumerate().all(|(index, item)| tree.number(*item) == start.map(|start| start + index));
    // In a short list without numbers, nothing says that the item which differs is of the same kind.
    let has_rule = regularity.is_uniform()
        || regularity.rises_evenly()
        || regularity.has_one_exception() && (start.is_some() || items.len() > SHORTEST_COLLECTING);
    if regularity.is_uniform() && items.iter().all(|item| contents(item).weights_id == first.weights_id) {
        Some(LoopForm::Shared)
    } else if first.weights == 0 {
        None
    } else if has_rule && is_numbered {
        Some(LoopForm::Numbered(start.unwrap_or(0)))
    } else {
        Some(LoopForm::Listed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lift::sample;

    #[test]
    fn numbered_layers_fold_into_one_loop() {
        assert!(sample::tree_after(&sample::numbered_layers(), fold).ends_with("v9 = Numbered(0) loop of 3 c0(v0)\n"));
    }

    #[test]
    fn two_modules_with_names_of_their_own_are_no_list() {
        assert!(!sample::tree_after(&sample::scaled_modules(), fold).contains("loop"));
    }
}
