//! Adds nodes that keep ONNX Runtime from hanging or corrupting memory. They change no result, and no export has them.

mod attention;
mod empty_inputs;
mod loops;

use bytes::Bytes;

pub(super) use self::{
    attention::explain_failure,
    empty_inputs::{check_inputs_nonempty, needs_nonempty_inputs},
};
use super::{Options, library};
use crate::{
    Device, Shape,
    graph::{Body, ByValue, Graph, Node, NodeSource, Op, Operand, ValueInfo},
};

pub(super) fn insert_guards(graph: &mut Graph, options: &Options) {
    // The check relies on `Gather` rejecting an index, which its CUDA kernel does not do.
    let checks_attention = options.device.memory() == Device::Cpu
        && graph.opsets.contains_key("com.microsoft")
        && graph.opsets.get("").is_some_and(|&opset| opset >= attention::MIN_OPSET)
        && !library::is_minor_version_at_least(attention::FIRST_MINOR_VERSION_WITH_CHECKS);
    guard_body(&mut graph.body, &mut graph.values, checks_attention);
}

fn guard_body(body: &mut Body, values: &mut ByValue<ValueInfo>, checks_attention: bool) {
    let mut index = 0;
    while let Some(node) = body.nodes.get_mut(index) {
        node.bodies_mut().for_each(|inner| guard_body(inner, values, checks_attention));
        if node.op.is("Loop") {
            loops::keep_body_nonempty(node, values);
        } else if checks_attention && attention::needs_check(node) {
            let checks = attention::build_length_check(node, values);
            let check_count = checks.len();
            body.nodes.splice(index..index, checks);
            index += check_count;
        }
        index += 1;
    }
}

/// Builds nodes without schemas, so that they fit any opset and shape inference skips them.
struct NodeBuilder<'a> {
    values: &'a mut ByValue<ValueInfo>,
    source: NodeSource,
    nodes: Vec<Node>,
}

impl<'a> NodeBuilder<'a> {
    /// The new nodes have the source location of `guarded`.
    fn new(guarded: &Node, values: &'a mut ByValue<ValueInfo>) -> Self {
        Self { values, source: guarded.source.clone(), nodes: Vec::new() }
    }

    fn call(&mut self, operator: &str, inputs: &[&Operand]) -> Operand {
        let output = self.values.push(ValueInfo { name: Bytes::new(), kind: None, shape: Shape::ANY });
        self.nodes.push(Node {
            op: Op::Raw { domain: String::new(), name: operator.into() },
            inputs: inputs.iter().map(|&input| Some(input.clone())).collect(),
            attributes: Vec::new(),
            outputs: vec![Some(output)],
            source: self.source.clone(),
        });
        Operand::Value(output)
    }
}
