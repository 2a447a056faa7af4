//! Infers the symbolic shape of each value, and the elements of small integer values.
//!
//! It trusts the declared shapes of the inputs and nothing else. Where a rule is missing or cannot tell, the shape is
//! unknown; it is never guessed.

#[macro_use]
mod query;

pub(crate) mod check;
mod control_flow;
mod facts;
pub(crate) mod preconditions;
mod rules;
mod size;
mod walk;

use std::fmt;

use rustc_hash::FxHashSet;

pub(crate) use self::{facts::Facts, size::Size, walk::describe_inputs};
use self::{preconditions::Strictness, walk::Walk};
use crate::{
    ValueType,
    graph::{ByValue, Graph, Node, NodeSource, Operand, ValueId},
};

#[derive(Default)]
pub(crate) struct Inference {
    pub values: ByValue<Facts>,
    /// The conflicts are in the order of the graph.
    pub conflicts: Vec<Conflict>,
    /// How many symbols have been given to sizes that only a run tells.
    nameless_sizes: u32,
    /// The formulas that some axis has in every run. They are not negative, though `n - 2` by itself could be.
    axis_sizes: FxHashSet<Size>,
    /// Set if the shapes must also hold in the [special cases](preconditions) of ONNX Runtime.
    pub strictness: Option<Strictness>,
}

/// A node that cannot take the shapes of its inputs.
pub(crate) struct Conflict {
    pub source: NodeSource,
    pub operator: String,
    /// It tells the node from the others of its line.
    pub first_output: Option<ValueId>,
    /// What is wrong, with the shapes of the inputs.
    pub reason: String,
    /// Whether every run gets to the node. One in a subgraph may be passed by.
    pub is_certain: bool,
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.source.describe(&self.operator), self.reason)
    }
}

impl Inference {
    /// Infers what holds for any inputs of the declared shapes.
    pub fn of(graph: &Graph) -> Self {
        let declared = |port: &crate::Port| match port.kind {
            Some(ValueType::Tensor(_)) => Facts::declared(&port.name, &port.shape),
            _ => Facts::default(),
        };
        Self::with_inputs(graph, graph.inputs.iter().map(declared).collect())
    }

    /// Infers for inputs of which more is known, as those of one run.
    pub fn with_inputs(graph: &Graph, inputs: Vec<Facts>) -> Self {
        let mut inference = Self::default();
        Walk::new(graph, &mut inference).body(&graph.body, inputs);
        inference
    }

    /// Knows only the inputs, for a pass that makes its nodes one by one and hands each to [`add`](Self::add).
    pub fn start(graph: &Graph, inputs: Vec<Facts>) -> Self {
        let mut inference = Self::default();
        Walk::new(graph, &mut inference).params(&graph.body, inputs);
        inference
    }

    /// Infers the outputs of one more node. `is_certain` says whether every run gets to it.
    pub fn add(&mut self, graph: &Graph, node: &Node, is_certain: bool) {
        let mut walk = Walk::new(graph, self);
        walk.is_certain = is_certain;
        walk.node(node);
    }

    /// Like [`add`](Self::add), with the preconditions as `leader` has decided them for the same node.
    pub fn add_after(&mut self, leader: &mut Self, graph: &Graph, node: &Node, is_certain: bool) {
        self.swap_unmet_preconditions(leader);
        self.add(graph, node, is_certain);
        self.swap_unmet_preconditions(leader);
    }

    fn swap_unmet_preconditions(&mut self, other: &mut Self) {
        if let Some((own, other)) = self.strictness.as_mut().zip(other.strictness.as_mut()) {
            std::mem::swap(&mut own.unmet, &mut other.unmet);
        }
    }

    /// The first node that no run can get past.
    pub fn certain_conflict(&self) -> Option<&Conflict> {
        self.conflicts.iter().find(|conflict| conflict.is_certain)
    }

    pub fn of_operand(&self, operand: &Operand) -> Facts {
        match operand {
            Operand::Value(value) => self.values[*value].clone(),
            Operand::Constant(constant) => Facts::of_constant(constant),
        }
    }
}

/// What the rule of a node without subgraphs makes of these inputs. It is empty if the rule cannot tell.
pub(crate) fn apply_rule(graph: &Graph, node: &Node, inputs: &[Option<Facts>]) -> Vec<Facts> {
    let inputs = inputs.iter().map(Option::as_ref).collect();
    let query = query::Query { graph, node, inputs, axis_sizes: &FxHashSet::default(), preconditions: None };
    node.op.schema().and_then(rules::find).and_then(|rule| rule(&query).ok()).unwrap_or_default()
}

#[cfg(test)]
mod testing {
    use super::Inference;
    use crate::graph::sample;

    /// Each case is a [`sample`] graph, and the shape of its last value or the first reason for a conflict.
    #[track_caller]
    pub fn assert_infers(cases: &[(&str, &str)]) {
        for (text, expected) in cases {
            let graph = sample::graph(text);
            let inference = Inference::of(&graph);
            let found = match inference.conflicts.first() {
                Some(conflict) => conflict.reason.split("; its input").next().unwrap().to_owned(),
                None => inference.of_operand(&graph.body.results[0]).to_string(),
            };
            assert_eq!(found, *expected, "{text}");
        }
    }
}
