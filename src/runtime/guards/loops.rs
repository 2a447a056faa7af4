//! Keeps a `Loop` cancellable. ONNX Runtime reads its termination flag before each node, and so never in an empty body.

use super::NodeBuilder;
use crate::graph::{Body, ByValue, Node, Operand, ValueInfo};

/// Operators that the optimizer does not eliminate while an input is variable. The list need not be complete.
const PERSISTENT_OPERATORS: [&str; 12] =
    ["Conv", "Equal", "GRU", "Gather", "Gemm", "Greater", "LSTM", "Less", "MatMul", "Sigmoid", "Softmax", "Tanh"];

/// Adds a node without consumers, unless the body has a node that is certain to remain. ONNX Runtime runs such a node.
pub(super) fn keep_body_nonempty(node: &mut Node, values: &mut ByValue<ValueInfo>) {
    let value_count = values.len();
    let mut builder = NodeBuilder::new(node, values);
    let Some(body) = node.bodies_mut().next().filter(|body| !has_persistent_node(body, value_count)) else { return };
    if let Some(&condition) = body.params.get(1) {
        builder.call("Not", &[&Operand::Value(condition)]);
        body.nodes.append(&mut builder.nodes);
    }
}

/// Constant folding may remove a node that reads no parameter of the body, or whose output is used only for its shape.
fn has_persistent_node(body: &Body, value_count: usize) -> bool {
    let mut needs_persistent_node = index_vec::index_vec![false; value_count];
    for node in body.nodes.iter().filter(|node| PERSISTENT_OPERATORS.iter().any(|name| node.op.is(name))) {
        if node.inputs.iter().flatten().filter_map(Operand::value).any(|input| body.params.contains(&input)) {
            node.outputs.iter().flatten().for_each(|&output| needs_persistent_node[output] = true);
        }
    }
    body.mark_dependent_values(&mut needs_persistent_node);
    body.results.iter().filter_map(Operand::value).any(|result| needs_persistent_node[result])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::sample;

    #[test]
    fn a_node_is_persistent_only_if_a_result_needs_its_values() {
        let cases =
            [("t = Tanh(x); y = Neg(t)", true), ("t = Tanh(x); y = Shape(t)", false), ("y = Mul(x, 1.0)", false)];
        for (nodes, expected) in cases {
            let graph = sample::graph(&format!("x: [2]; {nodes}"));
            assert_eq!(has_persistent_node(&graph.body, graph.values.len()), expected, "{nodes}");
        }
    }
}
