//! Turns an error of ONNX Runtime into one with the line, the module, the operator and the shapes.

use std::sync::Arc;

use bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Optimization, Options, guards, load::Prepared, message, settings::Settings};
use crate::{
    Datum, Dim, Error, Port, Result, Shape,
    graph::{Attribute, Body, Constant, Data, Graph, Node, Operand, Stored, encode::node_number},
    infer::{Conflict, Facts, Inference, describe_inputs},
    pattern::Edges,
    schema::Form,
};

/// The most nodes that the optimiser fuses behind one kernel's own, as the `Add` and the `Relu` after a `Conv`.
const LONGEST_FUSION: usize = 4;

/// Explains why ONNX Runtime would not load a graph.
pub(super) fn load_error(error: Error, graph: &Graph, options: &Options) -> Error {
    let message = error.to_string();
    let inference = Inference::of(graph);
    match named_node(graph, &message).or_else(|| node_that_fails_alone(graph, &inference, &message, options)) {
        Some(node) => explain(node, &message, &inference),
        None => error.reworded(message::cause(&message)),
    }
}

/// The shapes in a run with these inputs.
pub(super) fn infer_run(graph: &Graph, inputs: &[(String, Datum)]) -> Inference {
    let given: FxHashMap<&str, &Datum> = inputs.iter().map(|(name, datum)| (name.as_str(), datum)).collect();
    let facts = |port: &Port| match given.get(port.name.as_str()) {
        Some(Datum::Tensor(tensor)) => Facts::of_data(tensor.element_type(), tensor.shape(), || tensor.bytes().ok()),
        _ => Facts::default(),
    };
    Inference::with_inputs(graph, graph.inputs.iter().map(facts).collect())
}

/// Explains why a run with these inputs failed.
pub(super) fn run_error(error: Error, graph: &Graph, inputs: &[(String, Datum)]) -> Error {
    let inference = infer_run(graph, inputs);
    let message = error.to_string();
    let node = named_node(graph, &message);
    if let Some(error) = node.and_then(|node| guards::explain_failure(graph, node)) {
        return error;
    }
    match (node, inference.certain_conflict()) {
        // The optimiser's kernels stand for several nodes, and inference knows which of them is at fault.
        (_, Some(conflict)) if message::kernel(&message).is_some() => error!(Runtime, "{conflict}"),
        (Some(node), _) => explain(node, &message, &inference),
        (None, _) => error!(Runtime, "{}", without_cpp(&message)),
    }
}

fn without_cpp(message: &str) -> String {
    match message::kernel(message) {
        Some(kernel) => format!("{kernel}: {}", message::cause(message)),
        None => message::cause(message),
    }
}

fn explain(node: &Node, message: &str, inference: &Inference) -> Error {
    let is_about_node = |conflict: &&Conflict| conflict.first_output == node.first_output();
    if let Some(conflict) = inference.conflicts.iter().find(is_about_node) {
        return error!(Runtime, "{conflict}");
    }
    let inputs: Vec<Facts> = node.inputs.iter().flatten().map(|input| inference.of_operand(input)).collect();
    let (place, cause) = (node.source.describe(node.op.name()), message::cause(message));
    error!(Runtime, "{place}: {}; {}", cause.trim_end_matches('.'), describe_inputs(inputs.iter()))
}

/// The node that a message names or, where it names the result of a fusion, the one that the kernel is made from.
fn named_node<'g>(graph: &'g Graph, message: &str) -> Option<&'g Node> {
    let (mut nodes, edges) = (Vec::new(), Edges::of(graph));
    graph.body.for_each_node(&mut |node| nodes.push(node));
    let producer = |operand: &Operand| edges.producers[operand.value()?];
    // The nodes around a subgraph come first.
    let last_name = message.rsplit_once("Name:'").and_then(|(_, rest)| Some(rest.split_once("' Status")?.0));
    let named = match (last_name, message.rsplit_once("Node (")) {
        (Some(name), _) => node_number(name).and_then(|number| nodes.get(number).copied()).or_else(|| {
            let output = graph.outputs.iter().position(|port| name.strip_suffix("_nchwc") == Some(&port.name))?;
            producer(&graph.body.results[output])
        }),
        (None, last) => nodes.get(node_number(last.map_or(message, |(_, rest)| rest))?).copied(),
    }?;
    Some(message::kernel(message).map_or(named, |kernel| node_behind_kernel(&edges, named, kernel)))
}

/// A fused kernel may be named after the last of its nodes. This finds the one of its own operator before that.
pub(super) fn node_behind_kernel<'g>(edges: &Edges<'g>, named: &'g Node, kernel: &str) -> &'g Node {
    let producer = |operand: &Operand| edges.producers[operand.value()?];
    let mut reached = vec![named];
    for _ in 0..=LONGEST_FUSION {
        if let Some(own) = reached.iter().find(|node| kernel.ends_with(node.op.name())) {
            return own;
        }
        reached = reached.iter().flat_map(|node| node.inputs.iter().flatten().take(2)).filter_map(producer).collect();
    }
    named
}

/// A kernel that refuses an attribute does not say which node it is, so each kind of node is loaded on its own.
fn node_that_fails_alone<'g>(
    graph: &'g Graph,
    inference: &Inference,
    message: &str,
    options: &Options,
) -> Option<&'g Node> {
    if !message.contains("Exception during initialization") {
        return None;
    }
    let (options, cause) = (options.clone().optimization(Optimization::None), message::cause(message));
    let (mut tried, mut culprit) = (FxHashSet::default(), None);
    graph.body.for_each_node(&mut |node| {
        let Some(alone) =
            alone(graph, inference, node).filter(|alone| culprit.is_none() && tried.insert(alone.listing()))
        else {
            return;
        };
        let load = || -> Result<_> { Prepared::of(&alone)?.load(Settings::new(&options, None)?, &options) };
        if load().is_err_and(|error| message::cause(&error.to_string()) == cause) {
            culprit = Some(node);
        }
    });
    culprit
}

/// A graph of this node, whose inputs stand for all that the node reads but literals.
fn alone(graph: &Graph, inference: &Inference, node: &Node) -> Option<Graph> {
    let mut alone = Graph { opsets: graph.opsets.clone(), ..Graph::default() };
    let mut copy = Node {
        op: node.op.clone(),
        inputs: Vec::new(),
        attributes: Vec::new(),
        outputs: Vec::new(),
        source: node.source.clone(),
    };
    for (name, attribute) in &node.attributes {
        let Attribute::Data(form, constant) = attribute else { return None };
        copy.attributes.push((name.clone(), Attribute::Data(*form, constant.clone())));
    }
    for (slot, input) in node.inputs.iter().enumerate() {
        let Some(input) = input.as_ref().filter(|input| !input.constant().is_some_and(Constant::is_literal)) else {
            copy.inputs.push(input.clone());
            continue;
        };
        // Some kernels check their attributes only if they know the rank.
        let shape = Shape(inference.of_operand(input).sizes.map(|sizes| vec![Dim::Unknown; sizes.len()]));
        let param = alone.add_value(Bytes::new(), graph.type_of(input));
        alone.inputs.push(Port { name: format!("in{slot}"), kind: graph.type_of(input), shape });
        alone.body.params.push(param);
        copy.inputs.push(Some(Operand::Value(param)));
    }
    for (slot, output) in node.outputs.iter().enumerate() {
        let kind = output.and_then(|value| graph.values[value].kind.clone());
        let value = output.map(|_| alone.add_value(Bytes::new(), kind.clone()));
        if let Some(value) = value {
            alone.outputs.push(Port { name: format!("out{slot}"), kind, shape: Shape::ANY });
            alone.body.results.push(Operand::Value(value));
        }
        copy.outputs.push(value);
    }
    alone.body.nodes.push(copy);
    Some(alone)
}

/// Keeps only the shapes of the weights, so that a session's graph holds no file and no large data.
pub(super) fn forget_weights(body: &mut Body) {
    let forget = |constant: &mut Constant| {
        if !constant.is_literal() {
            let Stored { name, element, shape, .. } = &*constant.stored;
            let (name, shape, data) = (name.clone(), shape.clone(), Data::Memory(Bytes::new()));
            constant.stored = Arc::new(Stored { name, element: *element, shape, data });
        }
    };
    let forget_operand = |operand: &mut Operand| {
        if let Operand::Constant(constant) = operand {
            forget(constant);
        }
    };
    for node in &mut body.nodes {
        node.inputs.iter_mut().flatten().for_each(forget_operand);
        for (_, attribute) in &mut node.attributes {
            match attribute {
                // Shape rules read the elements of such lists.
                Attribute::Data(Form::Ints, _) if node.op.domain() != "ai.onnx.ml" => {}
                Attribute::Data(_, constant) => forget(constant),
                Attribute::Graph(inner) => forget_weights(inner),
            }
        }
    }
    body.results.iter_mut().for_each(forget_operand);
}
