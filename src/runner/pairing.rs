//! Finds for the weights, nodes and values of one graph their counterparts in another.
//!
//! The weights are paired first, and are the landmarks. Then:
//!
//! 1. Nodes that compute the same from the same inputs and paired weights are paired. For equal graphs that is all.
//! 2. The readers of paired weights are paired.
//! 3. Pairs spread along the edges, to nodes of one operator that lie behind the same landmark.

pub(super) mod flow;
pub(super) mod ports;
mod spread;
mod weights;

use std::hash::Hash;

use index_vec::{IndexVec, index_vec};
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::Xxh3Default;

use self::flow::{Detail, Flow, Input, StepId, WeightId};
use super::{
    both::{Both, Which},
    side::Side,
};
use crate::{
    Result,
    graph::{Body, ByValue, ValueId},
};

pub(super) struct Pairing<'g> {
    pub flows: Both<Flow<'g>>,
    /// The positions of the inputs and of the outputs that belong together.
    pub inputs: Vec<Both<usize>>,
    pub outputs: Vec<Both<usize>>,
    pub weights: Vec<Both<WeightId>>,
    /// For each weight, its place in `weights`.
    pub weight_pairs: Both<IndexVec<WeightId, Option<usize>>>,
    pub partners: Both<IndexVec<StepId, Option<StepId>>>,
    /// Steps that read paired weights. One may do the work of several, so they need not be partners.
    readers_of_weights: Vec<Both<StepId>>,
    marks: Both<ByValue<Marks>>,
}

/// What a value is computed from, in terms that both graphs share.
#[derive(Clone, Copy, Default)]
struct Marks {
    /// A hash of the whole computation, in which paired weights count as equal.
    formula: u64,
    /// The last of the paired weights that the value's elements depend on.
    landmark: Option<usize>,
}

impl<'g> Pairing<'g> {
    pub fn of(sides: &'g Both<Side>, detail: Detail) -> Self {
        let flows = sides.as_ref().map(|side| Flow::of(side, detail));
        let weights = weights::pair(&flows);
        let mut weight_pairs = flows.as_ref().map(|flow| index_vec![None; flow.weights.len()]);
        for (place, pair) in weights.iter().enumerate() {
            (weight_pairs.a[pair.a], weight_pairs.b[pair.b]) = (Some(place), Some(place));
        }
        let mut pairing = Self {
            inputs: ports::pair_inputs(&sides.a.graph.inputs, &sides.b.graph.inputs),
            outputs: ports::pair_outputs(&sides.a.graph.outputs, &sides.b.graph.outputs),
            weights,
            weight_pairs,
            partners: flows.as_ref().map(|flow| index_vec![None; flow.steps.len()]),
            readers_of_weights: Vec::new(),
            marks: Both::default(),
            flows,
        };
        pairing.marks = Both::from_fn(|which| pairing.mark(which));
        pairing.pair_equal_formulas();
        pairing.pair_readers_of_weights();
        spread::spread(&mut pairing, detail);
        pairing
    }

    fn mark(&self, which: Which) -> ByValue<Marks> {
        let (flow, graph) = (&self.flows[which], &self.flows[which].side.graph);
        let mut marks = graph.by_value(Marks::default());
        mark_params(&graph.body, 0, &mut marks);
        for &param in &graph.body.params {
            marks[param].formula = hash_of((which, param));
        }
        for (place, pair) in self.inputs.iter().enumerate() {
            marks[graph.body.params[pair[which]]].formula = hash_of(("input", place));
        }
        let draws: FxHashMap<ValueId, usize> = graph.body.random_values().into_iter().zip(0..).collect();
        for step in &flow.steps {
            let of_input = |input: &Input| match *input {
                Input::Value(value) => marks[value],
                Input::Weight(weight) => {
                    let landmark = self.weight_pairs[which][weight];
                    Marks { formula: landmark.map_or(hash_of((which, "weight", weight)), hash_of), landmark }
                }
                Input::Setting => Marks::default(),
            };
            let inputs: Vec<Marks> = step.inputs.iter().map(of_input).collect();
            // Two random nodes give different numbers, however alike they are.
            let draw = step.node.first_output().and_then(|output| draws.get(&output));
            let formula = hash_of((step.settings, draw, inputs.iter().map(|input| input.formula).collect::<Vec<_>>()));
            // Exporters read one size from different tensors.
            let reads_only_sizes = step.node.op.is("Shape") || step.node.op.is("Size");
            let landmark = inputs.iter().filter_map(|input| input.landmark).max().filter(|_| !reads_only_sizes);
            for (slot, output) in step.node.outputs.iter().enumerate() {
                if let Some(output) = *output {
                    marks[output] = Marks { formula: hash_of((formula, slot)), landmark };
                }
            }
        }
        marks
    }

    fn pair_equal_formulas(&mut self) {
        let mut waiting: FxHashMap<u64, Vec<StepId>> = FxHashMap::default();
        for step in self.flows.b.steps.indices().rev() {
            waiting.entry(self.marks_of(Which::B, step).formula).or_default().push(step);
        }
        for a in self.flows.a.steps.indices() {
            if let Some(b) = waiting.get_mut(&self.marks_of(Which::A, a).formula).and_then(Vec::pop) {
                self.pair(Both { a, b });
            }
        }
    }

    fn pair_readers_of_weights(&mut self) {
        let mut found = Vec::new();
        for pair in &self.weights {
            let readers = Both::from_fn(|which| &self.flows[which].weights[pair[which]].readers);
            // Where one side uses a weight more often, only the first uses surely belong together.
            let count = if readers.a.len() == readers.b.len() { readers.a.len() } else { 1 };
            found.extend(readers.a.iter().zip(readers.b).take(count).map(|(&a, &b)| Both { a, b }));
        }
        found.sort();
        found.dedup();
        // A `Gemm` gives what the last of `MatMul` and `Add` gives.
        for &steps in found.iter().rev() {
            self.pair(steps);
        }
        self.readers_of_weights = found;
    }

    /// Makes partners of two steps, unless either has one.
    fn pair(&mut self, steps: Both<StepId>) -> bool {
        let are_free = self.partners.a[steps.a].is_none() && self.partners.b[steps.b].is_none();
        if are_free {
            (self.partners.a[steps.a], self.partners.b[steps.b]) = (Some(steps.b), Some(steps.a));
        }
        are_free
    }

    fn marks_of(&self, which: Which, step: StepId) -> Marks {
        self.flows[which].steps[step].node.first_output().map(|value| self.marks[which][value]).unwrap_or_default()
    }

    /// All partners, in the order of the first graph.
    pub fn pairs(&self) -> impl Iterator<Item = Both<StepId>> {
        self.partners.a.iter_enumerated().filter_map(|(a, b)| Some(Both { a, b: (*b)? }))
    }

    pub fn have_one_formula(&self, values: Both<ValueId>) -> bool {
        self.marks.a[values.a].formula == self.marks.b[values.b].formula
    }

    pub fn depends_on_weights(&self, which: Which, value: ValueId) -> bool {
        self.marks[which][value].landmark.is_some()
    }

    /// What the partner of a value's maker makes in its place.
    pub fn made_like(&self, which: Which, value: ValueId) -> Option<ValueId> {
        let maker = self.flows[which].makers[value]?;
        let (own, other) =
            (&self.flows[which].steps[maker], &self.flows[which.other()].steps[self.partners[which][maker]?]);
        let slot = own.node.outputs.iter().position(|output| *output == Some(value))?;
        *other.node.outputs.get(slot).filter(|_| slot == 0 || own.operator == other.operator)?
    }

    /// The values that counterparts read in the same place, those that the graphs return first.
    pub fn read_alike(&self) -> Vec<Both<ValueId>> {
        let mut values = self.returned();
        for steps in self.pairs().chain(self.readers_of_weights.iter().copied()) {
            values.extend(self.inputs_alike(steps));
        }
        values
    }

    fn returned(&self) -> Vec<Both<ValueId>> {
        let results =
            |pair: &Both<usize>| Both::from_fn(|which| self.flows[which].results[pair[which]].value()).whole();
        self.outputs.iter().filter_map(results).collect()
    }

    /// Pairs the values that two steps of one operator read. They go by their landmarks, and then by their order.
    fn inputs_alike(&self, steps: Both<StepId>) -> Vec<Both<ValueId>> {
        let steps = Both::from_fn(|which| &self.flows[which].steps[steps[which]]);
        if steps.a.operator != steps.b.operator {
            return Vec::new();
        }
        let mut waiting: FxHashMap<Option<usize>, Vec<ValueId>> = FxHashMap::default();
        for b in steps.b.values().rev() {
            waiting.entry(self.marks.b[b].landmark).or_default().push(b);
        }
        let counterpart = |a: ValueId| Some(Both { a, b: waiting.get_mut(&self.marks.a[a].landmark)?.pop()? });
        steps.a.values().filter_map(counterpart).collect()
    }

    /// Fails if the two share so little that a list of their differences would say nothing.
    pub fn check_related(&self) -> Result<()> {
        let (a, b) = (self.flows.a.side, self.flows.b.side);
        let shares_port = self.outputs.iter().any(|pair| a.graph.outputs[pair.a].name == b.graph.outputs[pair.b].name);
        let shares_ports = shares_port && (!self.inputs.is_empty() || a.graph.inputs.is_empty());
        let has_weights = !self.flows.a.weights.is_empty() && !self.flows.b.weights.is_empty();
        if self.weights.is_empty() && !shares_ports && (has_weights || self.pairs().next().is_none()) {
            bail!(
                Usage,
                "{} and {} have nothing in common: their weights match neither by name, nor by values, nor in their \
                 order, and their inputs and outputs differ. `onnx-lift inspect` shows each",
                a.path.display(),
                b.path.display()
            );
        }
        Ok(())
    }
}

/// A subgraph's parameter goes by its depth and its position.
fn mark_params(body: &Body, depth: usize, marks: &mut ByValue<Marks>) {
    for (position, &param) in body.params.iter().enumerate() {
        marks[param].formula = hash_of(("parameter", depth, position));
    }
    for inner in body.nodes.iter().flat_map(|node| node.bodies()) {
        mark_params(inner, depth + 1, marks);
    }
}

fn hash_of(item: impl Hash) -> u64 {
    let mut hasher = Xxh3Default::new();
    item.hash(&mut hasher);
    hasher.digest()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first outputs of all partners, as `a=b`, or once if both have one name.
    fn partners(a: &str, b: &str, detail: Detail) -> String {
        let sides = Both { a, b }.map(|nodes| Side::sample(&format!("x: [n, 4]; {nodes}")));
        let pairing = Pairing::of(&sides, detail);
        let describe = |steps: Both<StepId>| {
            let Both { a, b } = Both::from_fn(|which| {
                let value = pairing.flows[which].steps[steps[which]].node.first_output().unwrap();
                String::from_utf8_lossy(&sides[which].graph.values[value].name).into_owned()
            });
            if a == b { a } else { format!("{a}={b}") }
        };
        pairing.pairs().map(describe).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn pairs_reach_around_edits() {
        let chain = "p = Mul(x, 2.0); q = Relu(p); r = Mul(q, 3.0); y = Tanh(r)";
        let cases = [
            (chain, "p q r y"),
            ("p = Mul(x, 2.0); q = Relu(p); e = Mul(q, 9.0); r = Mul(e, 3.0); y = Tanh(r)", "p q r y"),
            ("p = Mul(x, 2.0); q = Relu(p); r = Mul(q, 3.0); e = Mul(r, 9.0); y = Tanh(e)", "p q r y"),
            ("p = Mul(x, 5.0); q = Relu(p); r = Mul(q, 7.0); y = Tanh(r)", "p q r y"),
            ("p = Mul(x, 2.0); r = Mul(p, 3.0); y = Tanh(r)", "p r y"),
            ("e = Neg(x); p = Mul(e, 2.0); q = Relu(p); r = Mul(q, 3.0); f = Neg(r); y = Tanh(f)", "p q r y"),
        ];
        for (edited, expected) in cases {
            assert_eq!(partners(chain, edited, Detail::EveryNode), expected, "{edited}");
        }
    }

    #[test]
    fn a_shorter_stack_pairs_with_the_layers_that_have_its_weights() {
        let first = "p = MatMul(x, v[4, 4]); q = Relu(p)";
        let whole = format!("{first}; r = MatMul(q, w[4, 4]); y = Relu(r)");
        assert_eq!(partners(&whole, &first.replace('q', "y"), Detail::EveryNode), "p q=y");
    }

    #[test]
    fn a_product_pairs_with_its_fused_and_its_quantised_form() {
        let plain = "p = MatMul(x, i8[4, 4]); q = Add(p, bias[4]); y = Relu(q)".replace("i8[", "w[");
        let fused = "g = Gemm(x, w[4, 4], bias[4]); y = Relu(g)";
        assert_eq!(partners(&plain, fused, Detail::BeyondQuantization), "q=g y");
        let quantised = "u, s, z = DynamicQuantizeLinear(x); m = MatMulInteger(u, i8[4, 4], z); c = Cast(m, to=1); \
            t = Mul(s, scale[1]); f = Mul(c, t); q = Add(bias[4], f); y = Relu(q)";
        assert_eq!(partners(&plain, quantised, Detail::BeyondQuantization), "p=m q y");
    }
}
