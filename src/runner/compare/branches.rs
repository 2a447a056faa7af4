//! Puts the branch that a run takes in place of its `If`, so that the modules inside can be run one by one.

use super::whole::run_up_to;
use crate::{
    Datum, Options, Result, ValueType,
    graph::{Graph, Node, Op, ValueId},
    runner::side::Side,
    runtime::Named,
    schema::table,
};

/// The values keep their ids.
pub(super) fn with_taken_inlined(side: &Side, inputs: &Named<'static>, options: &Options) -> Result<Side> {
    let mut side = Side { original: None, ..side.clone() };
    inline_taken(&mut side.graph, inputs, options).map(|()| side)
}

fn inline_taken(graph: &mut Graph, inputs: &Named<'static>, options: &Options) -> Result<()> {
    let Some(identity) = graph.opsets.get("").and_then(|&opset| table::find("", "Identity", opset)) else {
        return Ok(());
    };
    // Each round takes one run, and lays bare the next level of branches.
    loop {
        let is_inlined: Vec<bool> = graph.body.nodes.iter().map(|node| is_worth_inlining(graph, node)).collect();
        let choices = graph.body.nodes.iter().zip(&is_inlined).filter(|(_, is_inlined)| **is_inlined);
        let conditions: Vec<_> = choices.filter_map(|(node, _)| node.inputs[0].clone()).collect();
        if conditions.is_empty() {
            return Ok(());
        }
        let mut answers = run_up_to(graph, conditions, inputs, options)?.into_iter();
        for (node, is_inlined) in std::mem::take(&mut graph.body.nodes).into_iter().zip(is_inlined) {
            if !is_inlined {
                graph.body.nodes.push(node);
                continue;
            }
            let holds = matches!(answers.next(), Some(Datum::Tensor(answer)) if answer.bytes()? == [1]);
            let Some(branch) = node.branch(holds) else {
                bail!(Model, "{}: a branch is missing", node.source.describe("If"));
            };
            graph.body.nodes.extend(branch.nodes.iter().cloned());
            for (result, &output) in branch.results.iter().zip(&node.outputs) {
                let (op, inputs, source) = (Op::Known(identity), vec![Some(result.clone())], node.source.clone());
                graph.body.nodes.push(Node { op, inputs, attributes: Vec::new(), outputs: vec![output], source });
            }
        }
        let mut needed = graph.by_value(false);
        graph.body.prune(&mut needed);
    }
}

/// A branch without weights holds no module. An `Identity` of an early opset takes only tensors.
fn is_worth_inlining(graph: &Graph, node: &Node) -> bool {
    let mut has_weights = false;
    for body in node.bodies().filter(|_| node.op.is("If")) {
        body.for_each_constant(&mut |constant| has_weights |= !constant.is_literal());
    }
    let is_tensor = |&output: &ValueId| matches!(graph.values[output].kind, Some(ValueType::Tensor(_)) | None);
    has_weights && node.outputs.iter().flatten().all(is_tensor)
}
