//! Makes outputs of the values that `print` and `tap` watch.

use bytes::Bytes;

use super::recorder::RecordedProbe;
use crate::{
    Result, ValueType,
    graph::{Attribute, Constant, Graph, Node, Operand, Stored},
};

/// A name that no input or output of the graph has yet.
pub(super) fn output_name(graph: &Graph, probe: &RecordedProbe) -> String {
    if probe.prints {
        return format!("print@{}", graph.outputs.len());
    }
    let mut name = probe.name.clone();
    for number in 1.. {
        if graph.inputs.iter().chain(&graph.outputs).all(|port| port.name != name) {
            break;
        }
        name = format!("{}.{number}", probe.name);
    }
    name
}

/// Returns a value from the subgraph in one of the node's attributes, and gives the node's new output.
///
/// A loop stacks the value's iterations, and the branch that does not compute it gives `otherwise`, or else an empty
/// tensor.
pub(crate) fn lead_out(
    graph: &mut Graph,
    node: &mut Node,
    attribute: usize,
    watched: Operand,
    otherwise: Option<Operand>,
) -> Result<Operand> {
    let is_control_flow = ["If", "Loop", "Scan", "SequenceMap"].iter().any(|name| node.op.is(name));
    let Some(ValueType::Tensor(element)) = graph.type_of(&watched).filter(|_| is_control_flow) else {
        bail!(Source, "inside a closure, `print` and `tap` need a typed tensor and If, Loop, Scan or SequenceMap");
    };
    let nothing = match element {
        crate::ElementType::String => Stored::strings(vec![0], Vec::new()),
        _ => Stored::new(element, vec![0], Bytes::new()),
    };
    let nothing = otherwise.unwrap_or(Operand::Constant(Constant::literal(nothing)));
    for (index, (name, value)) in node.attributes.iter_mut().enumerate() {
        match value {
            Attribute::Graph(body) => body.results.push(if index == attribute { &watched } else { &nothing }.clone()),
            Attribute::Data(_, list) if name.starts_with("scan_output_") => {
                let items = [list.stored.as_ints().unwrap_or_default(), vec![0]].concat();
                *list = Constant::literal(Stored::ints(vec![items.len()], &items));
            }
            Attribute::Data(..) => {}
        }
    }
    let output = graph.add_value(Bytes::new(), (!node.op.is("SequenceMap")).then_some(ValueType::Tensor(element)));
    node.outputs.push(Some(output));
    Ok(Operand::Value(output))
}
