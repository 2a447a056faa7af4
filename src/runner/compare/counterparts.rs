//! Finds the values of the other side that mean the same as one of the leading side.
//!
//! There are two candidates: what the partner of its maker makes, and what the partners of its readers read. They differ
//! for one of two reasons. One maker may also do what follows the other, as a convolution with a folded norm does, and then
//! only the readers are right. Or the other side has operators in between, and then both are worth comparing.

use rustc_hash::{FxHashMap, FxHashSet};

use super::recode::Scale;
use crate::{
    graph::{Body, Node, Operand, ValueId},
    numbers,
    runner::{
        both::{Both, Which},
        pairing::{
            Pairing,
            flow::{Flow, Input, Step, StepId},
        },
    },
};

pub(super) struct Found<'g> {
    pub values: Both<ValueId>,
    pub scales: Both<Option<Scale>>,
    /// The module that makes the other side's value.
    pub module: &'g str,
    pub is_made_alike: bool,
}

pub(super) struct Counterparts<'a, 'g> {
    pairing: &'a Pairing<'g>,
    leading: Which,
    /// For each value, those of the other side that are read in its place.
    read_like: Both<FxHashMap<ValueId, Vec<ValueId>>>,
    /// The values of the main graphs. Those in a loop cannot be run alone.
    outer: Both<FxHashSet<ValueId>>,
    /// The pairs of outputs, by the leading side's.
    outputs: FxHashMap<ValueId, Both<ValueId>>,
}

impl<'a, 'g> Counterparts<'a, 'g> {
    pub fn new(pairing: &'a Pairing<'g>, leading: Which) -> Self {
        let mut read_like = Both::<FxHashMap<ValueId, Vec<ValueId>>>::default();
        for Both { a, b } in pairing.read_alike() {
            read_like.a.entry(a).or_default().push(b);
            read_like.b.entry(b).or_default().push(a);
        }
        let bodies = pairing.flows.as_ref().map(|flow| &flow.side.graph.body);
        let outer = bodies.map(Body::own_values);
        let mut outputs = FxHashMap::default();
        for pair in &pairing.outputs {
            let values = Both::from_fn(|which| bodies[which].results[pair[which]].value()).whole();
            outputs.extend(values.map(|values| (values[leading], values)));
        }
        Self { pairing, leading, read_like, outer, outputs }
    }

    /// None, one, or two in the other side's running order.
    pub fn of(&self, value: ValueId) -> Vec<Found<'g>> {
        let other = self.leading.other();
        let origins =
            self.origins(value).into_iter().map(|counterpart| Both::seen_from(self.leading, value, counterpart));
        let usable =
            origins.filter(|origins| self.outer[other].contains(&origins[other]) && self.is_comparable(*origins));
        let mut found: Vec<Found> = usable.map(|origins| self.in_floats(origins)).collect();
        if let Some(&values) = self.outputs.get(&value) {
            let origin = self.pairing.flows[other].origin(values[other]).value();
            found.retain(|own| self.pairing.flows[other].origin(own.values[other]).value() != origin);
            found.push(Found {
                values,
                scales: Both::default(),
                module: self.module_of(values[other]),
                is_made_alike: true,
            });
        }
        found
    }

    fn origins(&self, value: ValueId) -> Vec<ValueId> {
        let (leading, other) = (self.leading, self.leading.other());
        let read_like = self.read_like[leading].get(&value).filter(|_| self.maker(leading, value).is_some());
        let (read_like, made) = (read_like.map_or(&[][..], Vec::as_slice), self.pairing.made_like(leading, value));
        let Some(made) = made else { return read_like.iter().copied().take(1).collect() };
        let do_the_same = || self.do_the_same(Both::seen_from(leading, value, made));
        // The other side's value may be read in place of a later one of ours.
        let is_folded_there = |&later: &ValueId| {
            let has_weights = self.maker(leading, later).is_some_and(Step::reads_weights);
            !self.have_one_form(Both::seen_from(leading, value, made)) || has_weights && !do_the_same()
        };
        match read_like.first() {
            _ if read_like.contains(&made) => vec![made],
            Some(&read) if do_the_same() => vec![made, read],
            Some(&read) => vec![read],
            None if self.read_like[other].get(&made).and_then(|own| own.first()).is_some_and(is_folded_there) => {
                Vec::new()
            }
            None => vec![made],
        }
    }

    /// Exporters spell masks and sizes in ways that differ and mean the same. So a value that no weight goes into counts
    /// only if both sides compute it alike, or hand it to a weight.
    fn is_comparable(&self, values: Both<ValueId>) -> bool {
        let (flow, value): (&Flow, _) = (&self.pairing.flows[self.leading], values[self.leading]);
        let meets_weight = || flow.readers[value].iter().any(|&reader| flow.steps[reader].reads_weights());
        self.pairing.depends_on_weights(self.leading, value)
            || flow.is_float(value) && (self.pairing.have_one_formula(values) || meets_weight())
    }

    /// Integers are compared once they are floats again. So are floats that are quantised next, where that does the work
    /// of an operator of the other side, as it does for a `Relu`.
    fn in_floats(&self, origins: Both<ValueId>) -> Found<'g> {
        let flows = &self.pairing.flows;
        let scales = Both::from_fn(|which| scale_of(&flows[which], origins[which]));
        let are_partners = self.pairing.made_like(Which::A, origins.a) == Some(origins.b);
        let values = Both::from_fn(|which| {
            let is_final = scales[which].is_some() || are_partners && flows[which].is_float(origins[which]);
            flows[which].floats[origins[which]]
                .filter(|floats| !is_final && self.outer[which].contains(floats))
                .unwrap_or(origins[which])
        });
        let is_real = |which: Which| scales[which].is_some() || flows[which].is_float(values[which]);
        let is_made_alike = self.have_one_form(origins) && is_real(Which::A) == is_real(Which::B);
        Found { values, scales, module: self.module_of(origins[self.leading.other()]), is_made_alike }
    }

    fn module_of(&self, value_of_other: ValueId) -> &'g str {
        &self.pairing.flows[self.leading.other()].side.places[value_of_other]
    }

    fn maker(&self, which: Which, value: ValueId) -> Option<&'a Step<'g>> {
        Some(&self.pairing.flows[which].steps[self.pairing.flows[which].makers[value]?])
    }

    fn have_one_form(&self, values: Both<ValueId>) -> bool {
        let form = |which: Which| {
            self.maker(which, values[which]).map(|step| (step.node.op.name(), step.node.given_inputs().len()))
        };
        self.pairing.made_like(Which::A, values.a) == Some(values.b) && form(Which::A) == form(Which::B)
    }

    /// Folding one operator into another changes that one's form or its weights.
    fn do_the_same(&self, values: Both<ValueId>) -> bool {
        let data = |which: Which| -> Vec<_> {
            let inputs = self.maker(which, values[which]).into_iter().flat_map(|step| &step.inputs);
            let weights =
                inputs.filter_map(|input| if let Input::Weight(weight) = input { Some(*weight) } else { None });
            weights.map(|weight| self.pairing.flows[which].weights[weight].stored.bytes().ok()).collect()
        };
        self.have_one_form(values) && data(Which::A) == data(Which::B)
    }
}

/// The scale of a value that passes between operators such as `QLinearConv`, as its maker or a reader has it.
fn scale_of(flow: &Flow, value: ValueId) -> Option<Scale> {
    let formal = |node: &Node, slot: usize| Some(node.op.schema()?.inputs.get(slot)?.name.to_lowercase());
    let of_maker = || {
        let node = flow.steps[flow.makers[value]?].node;
        let is_of_result =
            |slot: &usize| formal(node, *slot).is_some_and(|name| name == "y_scale" || name == "c_scale");
        scale_at(node, (0..node.inputs.len()).find(is_of_result)?)
    };
    let of_reader = |&reader: &StepId| {
        let node = flow.steps[reader].node;
        let slot = 1 + node.inputs.iter().position(|input| *input == Some(Operand::Value(value)))?;
        scale_at(node, slot).filter(|_| formal(node, slot).is_some_and(|name| name.ends_with("_scale")))
    };
    of_maker().or_else(|| flow.readers[value].iter().find_map(of_reader)).filter(|_| !flow.is_float(value))
}

/// The zero point follows the scale among a node's inputs.
fn scale_at(node: &Node, slot: usize) -> Option<Scale> {
    let number = |slot: usize| {
        let stored = &node.inputs.get(slot)?.as_ref().and_then(Operand::constant)?.stored;
        Some(numbers::read(stored.element, &stored.bytes().ok().filter(|_| stored.count() == 1)?, 0).as_f64())
    };
    Some(Scale { step: number(slot)?, zero_point: number(slot + 1).unwrap_or(0.0) })
}
