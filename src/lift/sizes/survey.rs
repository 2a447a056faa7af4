//! Walks a graph once, gives each size a slot, and lets the rule of each operator tie them.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{
    Place,
    findings::Findings,
    rules,
    ties::{Slot, Ties},
};
use crate::{
    ElementType,
    graph::{Attribute, Body, ByValue, Constant, Graph, Node, Operand, Stored, ValueId},
    infer::{Facts, Inference},
};

/// The slots of a value or a constant. Either list is empty where nothing is known.
#[derive(Clone, Default)]
pub(super) struct Slots {
    pub axes: Vec<Slot>,
    pub items: Vec<Slot>,
}

pub(super) struct Survey {
    pub ties: Ties,
    pub findings: Findings,
    pub values: ByValue<Slots>,
    pub weights: FxHashMap<*const Stored, Vec<Slot>>,
    /// Each use of a literal that has sizes as items or as axes. A node goes by its first output.
    pub literals: FxHashMap<(ValueId, Place), Slots>,
    /// The positions at which slices cut an axis, by the axis and the number.
    pub cuts: FxHashMap<(Slot, i64), Slot>,
}

/// What a rule sees of one node.
pub(super) struct Site<'a> {
    pub node: &'a Node,
    /// The node's first output.
    pub at: ValueId,
    pub inputs: Vec<Slots>,
    pub outputs: Vec<Slots>,
    pub ties: &'a mut Ties,
    pub findings: &'a mut Findings,
    pub cuts: &'a mut FxHashMap<(Slot, i64), Slot>,
    attributes: Vec<Vec<Slot>>,
}

impl Survey {
    pub fn of(graph: &Graph, shapes: &Inference) -> Self {
        let mut ties = Ties::default();
        let values = shapes.values.iter().map(|facts| Slots::of(facts, &mut ties)).collect();
        let (weights, literals, cuts) = Default::default();
        let mut survey = Self { ties, findings: Findings::new(graph), values, weights, literals, cuts };
        survey.body(&graph.body);
        // A size that was open at its reshape may have got a number from a later operator.
        for mut regrouping in std::mem::take(&mut survey.findings.regroupings) {
            regrouping.relate_fixed(&mut survey.ties);
            regrouping.relate_open(&mut survey.ties);
        }
        for &(dividend, divisor) in &survey.findings.divisions {
            if let Some(factor) = survey.ties.factor(dividend) {
                survey.ties.tie_if_same(factor, divisor);
            }
        }
        survey.ties.tie_equal_sums();
        survey
    }

    pub fn weight(&self, weight: &Constant) -> &[Slot] {
        self.weights.get(&Arc::as_ptr(&weight.stored)).map_or(&[], Vec::as_slice)
    }

    fn body(&mut self, body: &Body) {
        for node in &body.nodes {
            node.bodies().for_each(|inner| self.body(inner));
            if let Some(at) = key(node) {
                self.node(node, at);
            }
        }
    }

    fn node(&mut self, node: &Node, at: ValueId) {
        let mut inputs = Vec::with_capacity(node.inputs.len());
        for (slot, input) in node.inputs.iter().enumerate() {
            inputs.push(match input {
                Some(Operand::Value(value)) => self.values[*value].clone(),
                Some(Operand::Constant(constant)) => self.constant(constant, at, Place::Input(slot)),
                None => Slots::default(),
            });
        }
        let mut attributes = Vec::with_capacity(node.attributes.len());
        for (index, (_, attribute)) in node.attributes.iter().enumerate() {
            attributes.push(match attribute {
                Attribute::Data(_, constant) => self.constant(constant, at, Place::Attribute(index)).items,
                Attribute::Graph(_) => Vec::new(),
            });
        }
        let of_output = |output: &Option<ValueId>| output.map_or_else(Slots::default, |own| self.values[own].clone());
        let outputs: Vec<Slots> = node.outputs.iter().map(of_output).collect();
        if node.op.is("If") {
            node.bodies().for_each(|branch| self.tie_results(branch, &outputs));
        }
        self.findings.pass_on(node, at);
        let (ties, findings, cuts) = (&mut self.ties, &mut self.findings, &mut self.cuts);
        rules::apply(&mut Site { node, at, inputs, outputs, ties, findings, cuts, attributes });
    }

    fn constant(&mut self, constant: &Constant, at: ValueId, place: Place) -> Slots {
        let mut make = || Slots::of(&Facts::of_constant(constant), &mut self.ties);
        if !constant.is_literal() {
            let axes = self.weights.entry(Arc::as_ptr(&constant.stored)).or_insert_with(|| make().axes).clone();
            return Slots { axes, items: Vec::new() };
        }
        let slots = make();
        if constant.stored.element == ElementType::I64 || slots.axes.len() > 1 {
            self.literals.insert((at, place), slots.clone());
        }
        slots
    }

    fn tie_results(&mut self, branch: &Body, outputs: &[Slots]) {
        for (result, output) in branch.results.iter().zip(outputs) {
            let Some(value) = result.value() else { continue };
            for (&inner, &outer) in self.values[value].axes.iter().zip(&output.axes) {
                self.ties.tie_if_same(inner, outer);
            }
        }
    }
}

/// The value that stands for a node.
pub(super) fn key(node: &Node) -> Option<ValueId> {
    node.first_output()
}

impl Slots {
    fn of(facts: &Facts, ties: &mut Ties) -> Self {
        let axes = facts.sizes.iter().flatten().map(|size| ties.add(size.clone())).collect();
        Self { axes, items: facts.elements.iter().flatten().map(|size| ties.add(size.clone())).collect() }
    }

    /// A negative axis counts from the end.
    pub fn position(&self, axis: i64) -> Option<usize> {
        let position = if axis < 0 { axis.checked_add(self.axes.len() as i64)? } else { axis };
        usize::try_from(position).ok().filter(|position| *position < self.axes.len())
    }

    pub fn axis(&self, axis: i64) -> Option<Slot> {
        Some(self.axes[self.position(axis)?])
    }
}

impl Site<'_> {
    pub fn input(&self, input: usize, axis: i64) -> Option<Slot> {
        self.inputs.get(input)?.axis(axis)
    }

    pub fn output(&self, output: usize, axis: i64) -> Option<Slot> {
        self.outputs.get(output)?.axis(axis)
    }

    pub fn axes(&self, input: usize) -> Vec<Slot> {
        self.inputs.get(input).map(|slots| slots.axes.clone()).unwrap_or_default()
    }

    pub fn attribute(&self, name: &str) -> Option<Slot> {
        self.list(name, usize::MAX).first().copied()
    }

    /// The items of a list that is an attribute in some opsets and an input in others.
    pub fn list(&self, name: &str, input: usize) -> Vec<Slot> {
        match self.node.attributes.iter().position(|(own, _)| own == name) {
            Some(index) => self.attributes[index].clone(),
            None => self.inputs.get(input).map(|slots| slots.items.clone()).unwrap_or_default(),
        }
    }

    pub fn numbers(&self, name: &str, input: usize) -> Option<Vec<i64>> {
        self.list(name, input).into_iter().map(|slot| self.ties.number(slot)).collect()
    }

    pub fn int(&self, name: &str, default: i64) -> i64 {
        self.node.int_attribute(name).unwrap_or(default)
    }

    /// Ties two sizes that must be equal, if the ranks are known well enough for both to have a slot.
    pub fn tie(&mut self, a: Option<Slot>, b: Option<Slot>) {
        if let (Some(a), Some(b)) = (a, b) {
            self.ties.tie(a, b);
        }
    }

    /// Ties each pair of sizes that is known to be equal.
    pub fn tie_pairs(&mut self, a: &[Slot], b: &[Slot]) {
        a.iter().zip(b).for_each(|(&a, &b)| self.ties.tie_if_same(a, b));
    }

    /// The same for shapes that are aligned at their ends, as broadcasting does.
    pub fn tie_ends(&mut self, a: &[Slot], b: &[Slot]) {
        let common = a.len().min(b.len());
        self.tie_pairs(&a[a.len() - common..], &b[b.len() - common..]);
    }

    /// Ties a size to the axis of each of these inputs that is a vector of that length.
    pub fn tie_vectors(&mut self, size: Option<Slot>, inputs: std::ops::RangeFrom<usize>) {
        for slots in self.inputs.iter().skip(inputs.start) {
            if let (Some(size), &[only]) = (size, &slots.axes[..]) {
                self.ties.tie_if_same(size, only);
            }
        }
    }
}
