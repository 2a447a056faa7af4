//! Spreads pairs of steps to their neighbours.

use std::collections::{BTreeMap, VecDeque};

use super::{
    Pairing,
    flow::{Detail, StepId},
};
use crate::{
    graph::ValueId,
    runner::both::{Both, Which},
};

/// How alike two steps must be. A step with another literal is paired only when no step with the same is left.
#[derive(Clone, Copy, PartialEq)]
enum Likeness {
    Settings,
    Operator,
}

/// Values that belong together, and so have makers and readers that may.
#[derive(Default)]
struct Queues {
    by_settings: VecDeque<Both<ValueId>>,
    by_operator: VecDeque<Both<ValueId>>,
    /// Those that have been through both queues.
    done: Vec<Both<ValueId>>,
}

pub(super) fn spread(pairing: &mut Pairing, detail: Detail) {
    let mut queues = Queues::default();
    let params = |pair: &Both<usize>| Both::from_fn(|which| pairing.flows[which].side.graph.body.params[pair[which]]);
    queues.by_settings.extend(pairing.inputs.iter().map(params));
    queues.by_settings.extend(pairing.read_alike());
    for steps in pairing.pairs() {
        queues.add_outputs(pairing, steps);
    }
    queues.work_off(pairing);
    // Between two edits lie steps that no pair reaches. Values are compared only where an edge vouches for them.
    if detail == Detail::EveryNode {
        while queues.step_over_swapped_operators(pairing) {
            queues.work_off(pairing);
        }
        for likeness in [Likeness::Settings, Likeness::Operator] {
            let all = Both::from_fn(|which| pairing.flows[which].steps.indices().collect());
            queues.pair_among(pairing, all, likeness);
            queues.work_off(pairing);
        }
    }
}

impl Queues {
    fn work_off(&mut self, pairing: &mut Pairing) {
        let mut seen = rustc_hash::FxHashSet::default();
        loop {
            let (values, likeness) = match self.by_settings.pop_front() {
                // A mask that every layer reads would otherwise be looked at once for each.
                Some(values) if !seen.insert(values) => continue,
                Some(values) => {
                    self.by_operator.push_back(values);
                    (values, Likeness::Settings)
                }
                None if let Some(values) = self.by_operator.pop_front() => {
                    self.done.push(values);
                    (values, Likeness::Operator)
                }
                None => return,
            };
            let makers = Both::from_fn(|which| pairing.flows[which].makers[values[which]].into_iter().collect());
            self.pair_among(pairing, makers, likeness);
            let readers = Both::from_fn(|which| pairing.flows[which].readers[values[which]].clone());
            self.pair_among(pairing, readers, likeness);
        }
    }

    /// Where each side reads a value with one free step, those stay unpaired, and their results may belong together.
    fn step_over_swapped_operators(&mut self, pairing: &Pairing) -> bool {
        for values in std::mem::take(&mut self.done) {
            let result = |which: Which| {
                let readers = &pairing.flows[which].readers[values[which]];
                let free: Vec<&StepId> =
                    readers.iter().filter(|&&step| pairing.partners[which][step].is_none()).collect();
                pairing.flows[which].steps[**free.first().filter(|_| free.len() == 1)?].node.first_output()
            };
            self.by_settings.extend(Both::from_fn(result).whole());
        }
        !self.by_settings.is_empty()
    }

    /// Pairs the free steps that are alike and lie behind one landmark, where both sides have equally many.
    fn pair_among(&mut self, pairing: &mut Pairing, steps: Both<Vec<StepId>>, likeness: Likeness) {
        let mut groups: BTreeMap<_, Both<Vec<StepId>>> = BTreeMap::new();
        for which in [Which::A, Which::B] {
            for &id in steps[which].iter().filter(|&&id| pairing.partners[which][id].is_none()) {
                let step = &pairing.flows[which].steps[id];
                let settings = (likeness == Likeness::Settings).then_some(step.settings);
                groups.entry((pairing.marks_of(which, id).landmark, step.operator, settings)).or_default()[which]
                    .push(id);
            }
        }
        for group in groups.into_values().filter(|group| group.a.len() == group.b.len()) {
            for steps in group.a.into_iter().zip(group.b).map(|(a, b)| Both { a, b }) {
                pairing.pair(steps);
                self.by_settings.extend(pairing.inputs_alike(steps));
                self.add_outputs(pairing, steps);
            }
        }
    }

    fn add_outputs(&mut self, pairing: &Pairing, steps: Both<StepId>) {
        for &a in pairing.flows.a.steps[steps.a].node.outputs.iter().flatten() {
            self.by_settings.extend(pairing.made_like(Which::A, a).map(|b| Both { a, b }));
        }
    }
}
