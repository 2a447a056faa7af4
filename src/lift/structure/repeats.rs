//! Finds sequences of steps that occur in several places, and makes a unit of each where that shortens the source.

use std::{collections::BinaryHeap, hash::BuildHasher, ops::Range};

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::classes;
use crate::lift::tree::{ClassId, Reason, Step, Tree};

/// Each round can find repeats that hold those of the round before. The bound keeps the pass linear.
const MOST_ROUNDS: usize = 8;
/// A call of one step would be no shorter than the step.
const SHORTEST: usize = 2;
/// The search takes time for each length. A longer repeat is found in a later round, once its parts are calls.
const LONGEST: usize = 96;
/// A window with more inputs is a slice across several computations, and its calls would be hard to read.
const MOST_INPUTS: usize = 4;
/// A round that gathers less than one step in this many leaves too little new for the next one to find.
const WORTH_A_ROUND: usize = 40;
/// This many alike modules in a row make a loop, which a window would cut up.
const SHORTEST_LIST: usize = 3;

/// What a unit adds to the source, in tenths of a line.
struct Overhead {
    call: usize,
    definition: usize,
}

/// A function's call shares a line, and its definition has a head, a brace and blank lines.
const FUNCTION: Overhead = Overhead { call: 7, definition: 50 };
/// A struct's call also takes a field and a line of `load`, and its definition has two functions.
const STRUCT: Overhead = Overhead { call: 30, definition: 150 };

/// What a window needs to know of a step.
struct Item {
    class: ClassId,
    position: usize,
    /// The token, and where the step's outputs go relative to it.
    hash: u64,
    /// The last step that reads it, as an index into all items; past any window if a caller reads it.
    last_reader: usize,
    may_join: bool,
    /// The sums of these over all items up to this one.
    cost_so_far: usize,
    weights_so_far: usize,
}

/// Windows of one length with one hash, by their last item.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    /// How often it occurs if it holds weights. The commonest layers go first, and larger blocks are built of them.
    rank: usize,
    gain: usize,
    length: usize,
    ends: std::cmp::Reverse<Vec<usize>>,
}

pub(in crate::lift) fn gather(tree: &mut Tree) {
    for _ in 0..MOST_ROUNDS {
        if !gather_once(tree) {
            break;
        }
    }
}

/// Returns whether enough was found for another round to be worth its time.
fn gather_once(tree: &mut Tree) -> bool {
    let items = items(tree);
    let mut candidates = candidates(tree, &items);
    let mut taken = vec![false; items.len()];
    let mut chosen = tree.by_class(Vec::<Range<usize>>::new());
    while let Some(Candidate { length, ends, .. }) = candidates.pop() {
        let window = |end: usize| end + 1 - length..end + 1;
        // One that overlaps a better one waits for the next round, in which it may hold that one's calls.
        if ends.0.iter().any(|&end| taken[window(end)].contains(&true)) {
            continue;
        }
        let ends = largest_alike_group(tree, &items, length, ends.0);
        if gain(&items, length, &ends) == 0 {
            continue;
        }
        for end in ends {
            taken[window(end)].fill(true);
            chosen[items[end].class].push(window(items[end].position));
        }
    }
    for (class, ranges) in chosen.iter_mut_enumerated() {
        ranges.sort_by_key(|range| range.start);
        tree.rewrite(class, ranges, |tree, _, steps| tree.gather(Reason::Repeat, Vec::new(), steps));
    }
    classes::sort(tree);
    taken.iter().filter(|taken| **taken).count() > items.len() / WORTH_A_ROUND
}

/// The steps of every class, in one list that opens with an item that joins nothing.
fn items(tree: &Tree) -> Vec<Item> {
    let (mut cost_so_far, mut weights_so_far) = (0, 0);
    let blank = Item {
        class: ClassId::new(0),
        position: 0,
        hash: 0,
        last_reader: 0,
        may_join: false,
        cost_so_far,
        weights_so_far,
    };
    let mut items = vec![blank];
    for class in tree.classes.indices() {
        let (unit, base) = (tree.first(class), items.len());
        let leaving: FxHashSet<_> = unit.interface.outputs.iter().map(|(value, _)| *value).collect();
        for ((position, step), producers) in unit.steps.iter().enumerate().zip(tree.needs(&unit.steps)) {
            for (slot, producer) in producers.into_iter().enumerate() {
                let read = &mut items[base + producer];
                read.hash = FxBuildHasher.hash_one((read.hash, position - producer, slot));
                read.last_reader = read.last_reader.max(base + position);
            }
            let leaves = tree.interface_of(step).outputs.iter().any(|(value, _)| leaving.contains(value));
            let weights = tree.contents(step).weights;
            // A module that the model names stays a field of the module that the model puts it in.
            let is_module = matches!(step, Step::Call(unit) if weights > 0 && tree.is_module(*unit));
            let is_alike =
                |row: &[Step]| row.iter().all(|other| classes::token(tree, other) == classes::token(tree, step));
            let around =
                &unit.steps[position.saturating_sub(SHORTEST_LIST - 1)..unit.steps.len().min(position + SHORTEST_LIST)];
            let is_listed = weights > 0 && matches!(step, Step::Call(_)) && around.windows(SHORTEST_LIST).any(is_alike);
            let may_join = !is_module && !is_listed && unit.reason != Reason::Idiom;
            (cost_so_far, weights_so_far) = (cost_so_far + cost(step, weights), weights_so_far + weights);
            let (hash, last_reader) = (classes::token(tree, step) as u64, if leaves { usize::MAX } else { 0 });
            items.push(Item { class, position, hash, last_reader, may_join, cost_so_far, weights_so_far });
        }
    }
    items
}

/// The tenths of a line that a step takes. Small operators share a line, many attributes take one each, and a weight
/// takes a field and a line of `load`.
fn cost(step: &Step, weights: usize) -> usize {
    let Step::Op(operation) = step else { return if weights > 0 { STRUCT.call } else { FUNCTION.call } };
    let line = match (operation.node.op.name(), operation.node.attributes.len()) {
        ("Shape" | "Gather" | "Unsqueeze" | "Cast", _) => 2,
        ("Add" | "Sub" | "Mul" | "Div" | "Neg", _) => 3,
        (_, 0..3) => 6,
        (_, attributes) => 10 + 10 * attributes,
    };
    line + 20 * weights
}

/// The windows with one exit whose hash occurs more than once. They grow backwards from that exit.
fn candidates(tree: &Tree, items: &[Item]) -> BinaryHeap<Candidate> {
    let token = |item: &Item| classes::token(tree, &tree.first(item.class).steps[item.position]);
    let mut open: Vec<(u64, usize)> =
        (0..items.len()).filter(|&end| items[end].may_join).map(|end| (token(&items[end]) as u64, end)).collect();
    let mut candidates = BinaryHeap::new();
    for length in SHORTEST..=LONGEST {
        let mut groups: FxHashMap<u64, Vec<usize>> = FxHashMap::default();
        for (hash, end) in open.drain(..) {
            let first = &items[end + 1 - length];
            if first.may_join && first.class == items[end].class && first.last_reader <= end {
                groups.entry(FxBuildHasher.hash_one((hash, first.hash))).or_default().push(end);
            }
        }
        for (hash, mut ends) in groups.into_iter().filter(|(_, ends)| ends.len() > 1) {
            open.extend(ends.iter().map(|&end| (hash, end)));
            ends.sort_unstable();
            ends.dedup_by(|next, kept| *next - *kept < length);
            // Runs of two operators repeat by chance, and make functions that mean nothing.
            let is_varied =
                || items[ends[0] + 1 - length..=ends[0]].iter().map(token).collect::<FxHashSet<_>>().len() > 2;
            let has_weights = items[ends[0]].weights_so_far > items[ends[0] - length].weights_so_far;
            let gain = gain(items, length, &ends);
            let is_doubled = || {
                let (first, second) = items[ends[0] + 1 - length..=ends[0]].split_at(length / 2);
                first.iter().map(token).eq(second.iter().map(token))
            };
            if gain > 0 && (has_weights || is_varied()) && !is_doubled() {
                candidates.push(Candidate {
                    rank: if has_weights { ends.len() } else { 0 },
                    gain,
                    length,
                    ends: std::cmp::Reverse(ends),
                });
            }
        }
    }
    candidates
}

/// The tenths of a line that a unit for these windows saves.
fn gain(items: &[Item], length: usize, ends: &[usize]) -> usize {
    let Some(&end) = ends.first() else { return 0 };
    let (last, before) = (&items[end], &items[end - length]);
    let Overhead { call, definition } = if last.weights_so_far > before.weights_so_far { STRUCT } else { FUNCTION };
    ((ends.len() - 1) * (last.cost_so_far - before.cost_so_far)).saturating_sub(ends.len() * call + definition)
}

/// Hashes leave out which inputs are the same value, so the exact keys decide.
fn largest_alike_group(tree: &Tree, items: &[Item], length: usize, ends: Vec<usize>) -> Vec<usize> {
    let mut groups: FxHashMap<Vec<usize>, Vec<usize>> = FxHashMap::default();
    for end in ends {
        let Item { class, position, .. } = items[end];
        let steps = &tree.first(class).steps[position + 1 - length..=position];
        let interface = tree.interface(steps);
        if interface.inputs.len() <= MOST_INPUTS {
            groups.entry(classes::key(tree, steps, &interface)).or_default().push(end);
        }
    }
    groups.into_values().max_by_key(|ends| (ends.len(), std::cmp::Reverse(ends[0]))).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lift::sample;

    #[test]
    fn steps_that_recur_become_a_unit_only_where_that_saves_lines() {
        let gathered = |count| {
            let between = ["Sin", "Cos", "Tan", "Erf", "Log", "Ceil", "Floor", "Sign"];
            let graph = sample::layers(count, |n| {
                format!("a = Abs IN; b = Exp a; c = Sqrt b; d = Tanh c; OUT = {} d", between[n])
            });
            sample::tree_after(&graph, |tree, _| gather(tree))
        };
        assert!(gathered(8).starts_with("c0 x8 Repeat"));
        assert!(gathered(2).starts_with("c0 x1 Main"));
    }
}
