//! Applies the rules to the nodes of a graph in their order.

use std::{borrow::Cow, cell::RefCell};

use super::{
    Conflict, Facts, Inference, Size, control_flow,
    facts::has_followed_elements,
    query::{Query, Stop},
    rules,
};
use crate::{
    ElementType,
    graph::{Body, Graph, Node, Operand, ValueId},
};

/// No tensor has more axes. A longer shape comes from a graph that adds one in each of thousands of nodes.
const HIGHEST_RANK: usize = 64;

pub(super) struct Walk<'g> {
    graph: &'g Graph,
    pub inference: &'g mut Inference,
    /// Whether every run gets to the body that is being walked.
    pub is_certain: bool,
    /// The number of loops around that body.
    pub loop_depth: usize,
}

impl<'g> Walk<'g> {
    pub fn new(graph: &'g Graph, inference: &'g mut Inference) -> Self {
        inference.values.resize(graph.values.len(), Facts::default());
        Self { graph, inference, is_certain: true, loop_depth: 0 }
    }

    /// Gives the facts about a body's results from those about its parameters. Missing ones are unknown.
    pub fn body(&mut self, body: &Body, params: Vec<Facts>) -> Vec<Facts> {
        self.params(body, params);
        for node in &body.nodes {
            self.node(node);
        }
        body.results.iter().map(|result| self.inference.of_operand(result)).collect()
    }

    pub fn params(&mut self, body: &Body, params: Vec<Facts>) {
        let mut params = params.into_iter();
        for &param in &body.params {
            self.define(param, params.next().unwrap_or_default());
        }
    }

    pub fn node(&mut self, node: &Node) {
        let outputs =
            if node.bodies().next().is_some() { control_flow::infer(self, node) } else { self.apply_rule(node) };
        let mut outputs = outputs.into_iter();
        for output in &node.outputs {
            let facts = outputs.next().unwrap_or_default();
            if let Some(value) = output {
                self.define(*value, facts);
            }
        }
    }

    fn apply_rule(&mut self, node: &Node) -> Vec<Facts> {
        let Some(rule) = node.op.schema().and_then(rules::find) else { return Vec::new() };
        let facts = |operand: &Operand| match operand {
            Operand::Value(value) => Cow::Borrowed(&self.inference.values[*value]),
            Operand::Constant(constant) => Cow::Owned(Facts::of_constant(constant)),
        };
        let inputs: Vec<Option<Cow<Facts>>> = node.inputs.iter().map(|input| input.as_ref().map(facts)).collect();
        let (graph, axis_sizes) = (self.graph, &self.inference.axis_sizes);
        let stated = RefCell::default();
        let preconditions = self.inference.strictness.is_some().then_some(&stated);
        let query =
            Query { graph, node, inputs: inputs.iter().map(Option::as_deref).collect(), axis_sizes, preconditions };
        let reason = match rule(&query) {
            Ok(mut outputs) => {
                if let Some((strictness, value)) = self.inference.strictness.as_mut().zip(node.first_output()) {
                    strictness.apply(value, stated.take(), self.is_certain, &mut outputs);
                }
                return outputs;
            }
            Err(Stop::Unknown) => return Vec::new(),
            Err(Stop::Conflict(reason)) => {
                format!("{reason}; {}", describe_inputs(inputs.iter().flatten().map(Cow::as_ref)))
            }
        };
        let (source, operator) = (node.source.clone(), node.op.name().to_owned());
        let first_output = node.first_output();
        self.inference.conflicts.push(Conflict { source, operator, first_output, reason, is_certain: self.is_certain });
        Vec::new()
    }

    /// Gives each unknown size a symbol of its own, and keeps only the elements that the value's type can hold.
    fn define(&mut self, value: ValueId, mut facts: Facts) {
        facts.sizes = facts.sizes.filter(|sizes| sizes.len() <= HIGHEST_RANK);
        for size in facts.sizes.iter_mut().flatten() {
            if matches!(size, Size::Unknown | Size::Number(..0)) {
                *size = Size::nameless(self.inference.nameless_sizes);
                self.inference.nameless_sizes += 1;
            } else if self.is_certain && size.number().is_none() && size.name().is_none() {
                self.inference.axis_sizes.insert(size.clone());
            }
        }
        let kind = self.graph.values[value].kind.as_ref().and_then(|kind| kind.tensor_element());
        facts.elements = facts.elements.filter(|_| kind.is_some_and(has_followed_elements));
        for element in facts.elements.iter_mut().flatten() {
            match (kind, element.number()) {
                (Some(ElementType::Bool), Some(number)) => *element = i64::from(number != 0).into(),
                (Some(ElementType::Bool), None) => *element = Size::Unknown,
                (Some(ElementType::I32), Some(number)) if i32::try_from(number).is_err() => *element = Size::Unknown,
                _ => {}
            }
        }
        self.inference.values[value] = facts;
    }
}

/// The shapes of a node's inputs, as the end of a sentence about the node.
pub(crate) fn describe_inputs<'a>(inputs: impl Iterator<Item = &'a Facts>) -> String {
    /// A `Concat` may have thousands.
    const MOST_SHOWN: usize = 8;
    let mut shapes: Vec<String> = inputs.take(MOST_SHOWN + 1).map(Facts::to_string).collect();
    if shapes.len() > MOST_SHOWN {
        shapes[MOST_SHOWN] = "more".into();
    }
    match shapes.split_last() {
        None => "it has no inputs".into(),
        Some((only, [])) => format!("its input is {only}"),
        Some((last, others)) => format!("its inputs are {} and {last}", others.join(", ")),
    }
}
