//! Holds an edited source to the shapes that can be inferred for it.

use super::{Inference, Size};
use crate::{
    Dim, Port, Result, ValueType,
    error::quoted,
    graph::{Graph, recording::Recording},
};

/// Fails if no run can get past some node. The output of each probe gets its inferred shape.
///
/// It is for edited sources alone: a model that ONNX Runtime runs is never refused, whatever the rules make of it.
pub(crate) fn check_nodes(recording: &mut Recording) -> Result<Inference> {
    let inference = Inference::of(&recording.graph);
    if let Some(conflict) = inference.certain_conflict() {
        bail!(Source, "{conflict}");
    }
    let graph = &mut recording.graph;
    let declared = graph.outputs.len() - recording.probes.len();
    for (port, result) in graph.outputs.iter_mut().zip(&graph.body.results).skip(declared) {
        port.shape = inference.of_operand(result).to_shape();
    }
    Ok(inference)
}

pub(crate) fn check_for_export(recording: &mut Recording) -> Result<()> {
    if !recording.is_edited() {
        return Ok(());
    }
    let inference = check_nodes(recording)?;
    // ONNX Runtime loads no model with such a node in a subgraph, even if no run gets there.
    if let Some(conflict) = inference.conflicts.first() {
        bail!(Source, "{conflict}");
    }
    check_outputs(&recording.graph, &inference)
}

/// Fails if an edit has made the declared shape of an output false. Servers and optimisers believe what an export says.
fn check_outputs(graph: &Graph, inference: &Inference) -> Result<()> {
    for (port, result) in graph.outputs.iter().zip(&graph.body.results) {
        // A value keeps the shape that its model declares for as long as no edit reaches it.
        let is_as_in_model = result.value().is_some_and(|value| graph.values[value].shape == port.shape);
        let inferred = inference.of_operand(result);
        let (Some(dims), Some(sizes), Some(ValueType::Tensor(_))) = (port.shape.dims(), &inferred.sizes, &port.kind)
        else {
            continue;
        };
        let is_false =
            dims.len() != sizes.len() || dims.iter().zip(sizes).any(|(dim, size)| contradicts(graph, dim, size));
        if is_false && !is_as_in_model {
            let (name, declared) = (quoted(&port.name), &port.shape);
            bail!(
                Source,
                "output {name} is declared as {declared}, and is {inferred}; correct its shape in the ports of `Outputs`, where \"?\" is any size"
            );
        }
    }
    Ok(())
}

/// Whether a declared size is false for some inputs. Two names of different inputs may well stand for one size.
fn contradicts(graph: &Graph, declared: &Dim, size: &Size) -> bool {
    /// A model may take only multiples of its patch size, and these are multiples of all usual ones.
    const TRIED: [i64; 2] = [80_640, 161_280];
    /// A size that is cut to a limit is constant only above it.
    const SMALL: i64 = 96;
    let has = |port: &Port, name: &str| port.shape.dims().unwrap_or_default().contains(&Dim::from(name));
    match declared {
        Dim::Unknown => false,
        Dim::Fixed(fixed) => TRIED
            .iter()
            .chain(&[SMALL])
            .any(|tried| size.evaluate(&|_| Some(*tried)).is_some_and(|found| found != *fixed as i64)),
        Dim::Named(name) => graph.inputs.iter().filter(|port| has(port, name)).any(|port| {
            let differs_at = |tried: &i64| {
                let named =
                    |other: &str| if other == name { Some(*tried) } else { has(port, other).then_some(2 * tried) };
                size.evaluate(&named).is_some_and(|found| found != *tried)
            };
            TRIED.iter().any(differs_at)
        }),
    }
}
