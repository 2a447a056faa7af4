//! Runs a graph piece by piece, and keeps only the values that are still needed.
//!
//! A value has one version for each module around its maker: what it is if that module gets the other side's values as
//! its inputs. The version of the root is thus what a plain run gives.

use rustc_hash::{FxHashMap, FxHashSet};

use super::noise;
use crate::{
    Datum, Dim, Options, Result, Shape,
    graph::{
        ByValue, Graph, Node, ValueId,
        modules::{ModuleId, ROOT},
    },
    runner::part::{Inlet, Part},
    runtime::Named,
};

struct Versions {
    /// A version is `None` if its module could not run on the other side's values.
    by_module: Vec<(ModuleId, Option<Datum<'static>>)>,
    /// What any other module gets: the other side's value if there is one, and else the innermost version.
    from_outside: Option<Datum<'static>>,
}

pub(super) struct Stepper<'a> {
    graph: &'a Graph,
    inputs: &'a Named<'static>,
    options: &'a Options,
    /// The position of the node that makes each value, until that has run.
    pending_makers: ByValue<Option<usize>>,
    /// How many nodes and points have yet to read each value.
    reads_left: ByValue<usize>,
    held: FxHashMap<ValueId, Versions>,
}

impl<'a> Stepper<'a> {
    /// Each of `points` is kept until it is [released](Self::release).
    pub fn new(
        graph: &'a Graph,
        points: impl Iterator<Item = ValueId>,
        inputs: &'a Named<'static>,
        options: &'a Options,
    ) -> Self {
        let (mut pending_makers, mut reads_left) = (graph.by_value(None), graph.by_value(0));
        for (position, node) in graph.body.nodes.iter().enumerate() {
            node.outputs.iter().flatten().for_each(|&output| pending_makers[output] = Some(position));
            node.outer_reads().into_iter().for_each(|value| reads_left[value] += 1);
        }
        points.for_each(|value| reads_left[value] += 1);
        let (given, mut held): (FxHashMap<_, _>, _) = (inputs.iter().cloned().collect(), FxHashMap::default());
        for (&param, port) in graph.body.params.iter().zip(&graph.inputs) {
            let from_outside = Some(given.get(&port.name).cloned().unwrap_or_default());
            held.insert(param, Versions { by_module: vec![(ROOT, from_outside.clone())], from_outside });
        }
        Self { graph, inputs, options, pending_makers, reads_left, held }
    }

    pub fn version(&self, value: ValueId, module: ModuleId) -> Option<&Datum<'static>> {
        let versions = self.held.get(&value)?;
        versions
            .by_module
            .iter()
            .find(|(own, _)| *own == module)
            .map_or(&versions.from_outside, |(_, datum)| datum)
            .as_ref()
    }

    /// Has the modules that read a value from outside get this in its place.
    pub fn replace(&mut self, value: ValueId, datum: Datum<'static>) {
        if let Some(versions) = self.held.get_mut(&value) {
            versions.from_outside = Some(datum);
        }
    }

    pub fn release(&mut self, value: ValueId) {
        self.reads_left[value] -= 1;
        if self.reads_left[value] == 0 {
            self.held.remove(&value);
        }
    }

    /// Runs the nodes that a value still needs, once for each of `modules`, which start with the root. It returns them.
    pub fn run_to(&mut self, target: ValueId, modules: &[ModuleId]) -> Result<Vec<&'a Node>> {
        let nodes = self.take_nodes_for(target);
        if nodes.is_empty() {
            return Ok(nodes);
        }
        let reads: Vec<ValueId> = nodes.iter().flat_map(|node| node.outer_reads()).collect();
        let mut seen = FxHashSet::default();
        let inlets: Vec<ValueId> =
            reads.iter().copied().filter(|value| self.held.contains_key(value) && seen.insert(*value)).collect();
        let inputs_of = |&module: &ModuleId| inlets.iter().map(|&value| self.version(value, module).cloned()).collect();
        let inputs: Vec<Option<Vec<Datum>>> = modules.iter().map(inputs_of).collect();
        reads.into_iter().for_each(|value| self.release(value));
        let made = nodes.iter().flat_map(|node| node.outputs.iter().flatten().copied());
        let outputs: Vec<ValueId> = made.filter(|&value| self.reads_left[value] > 0).collect();

        let results = self.run_each(&nodes, &inlets, &outputs, &inputs)?;
        for (place, &value) in outputs.iter().enumerate() {
            let versions = results.iter().map(|result| Some(result.as_ref()?[place].clone()));
            let by_module: Vec<_> = modules.iter().copied().zip(versions).collect();
            let from_outside = by_module.last().and_then(|(_, innermost)| innermost.clone());
            self.held.insert(value, Versions { by_module, from_outside });
        }
        Ok(nodes)
    }

    fn take_nodes_for(&mut self, target: ValueId) -> Vec<&'a Node> {
        let (mut positions, mut open) = (Vec::new(), vec![target]);
        while let Some(value) = open.pop() {
            let Some(position) = self.pending_makers[value] else { continue };
            let node = &self.graph.body.nodes[position];
            node.outputs.iter().flatten().for_each(|&output| self.pending_makers[output] = None);
            open.extend(node.outer_reads());
            positions.push(position);
        }
        positions.sort_unstable();
        positions.into_iter().map(|position| &self.graph.body.nodes[position]).collect()
    }

    /// The outputs for each list of inputs. Only the first, which a plain run would give, must run.
    fn run_each(
        &self,
        nodes: &[&Node],
        inlets: &[ValueId],
        outputs: &[ValueId],
        inputs: &[Option<Vec<Datum<'static>>>],
    ) -> Result<Vec<Option<Vec<Datum<'static>>>>> {
        let plain = inputs[0].as_deref().unwrap_or_default();
        let inlets: Vec<Inlet> = inlets.iter().zip(plain).map(|(&value, datum)| with_rank(value, datum)).collect();
        let start = || Part::start(self.graph, nodes, &inlets, outputs, self.options);
        let mut part = start()?;
        let mut results = vec![Some(part.run(plain, self.inputs)?)];
        for (outer, own) in inputs.iter().zip(&inputs[1..]) {
            let result = match (outer, own) {
                (Some(outer), Some(own)) if outer.iter().zip(own).all(|(a, b)| are_equal(a, b)) => {
                    results[results.len() - 1].clone()
                }
                (_, Some(own)) => {
                    if nodes.iter().any(|node| noise::draws(node)) {
                        part = start()?;
                    }
                    part.run(own, self.inputs).ok()
                }
                (_, None) => None,
            };
            results.push(result);
        }
        Ok(results)
    }
}

/// The optimiser fuses more where it knows the ranks.
fn with_rank(value: ValueId, datum: &Datum) -> Inlet {
    let Datum::Tensor(tensor) = datum else { return Inlet::like(value, datum) };
    Inlet { shape: Shape(Some(vec![Dim::Unknown; tensor.shape().len()])), ..Inlet::like(value, datum) }
}

fn are_equal(a: &Datum, b: &Datum) -> bool {
    let (Datum::Tensor(a), Datum::Tensor(b)) = (a, b) else { return false };
    a.shape() == b.shape() && a.bytes().ok().zip(b.bytes().ok()).is_some_and(|(a, b)| std::ptr::eq(a, b) || a == b)
}
