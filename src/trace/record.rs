//! The ways to start a recording: of a model's `main_graph`, or of single values.

use std::sync::Arc;

use super::{
    build::{self, Request},
    ports::{self, Listed, Signature, Traced},
    recorder::{self, Handle, SlotSource},
    value::Value,
};
use crate::{
    Origin, Port, Result, Shape,
    graph::{
        Site,
        recording::{Probes, Recording},
        shapes::DeclaredShapes,
    },
};

/// Each weight brings the shapes that its file declares. `shapes` brings them to a model that has no weights.
pub(crate) fn record_model<Inputs: Signature<Traced>, Outputs: Signature<Traced>>(
    main_graph: impl FnOnce(Inputs) -> Outputs,
    origin: &Origin,
    shapes: Option<&Arc<DeclaredShapes>>,
    probes: Probes,
) -> Result<Recording> {
    let mut inputs = ports::declare::<Inputs>()?;
    let (outputs, mut recorder) =
        recorder::capture(|| ports::take(&mut main_graph(ports::fill(add_params(&mut inputs))?)));
    if let Some(shapes) = shapes {
        recorder.file_of(shapes);
    }
    let is_tidied = origin.is_tidied();
    let request = Request { inputs, outputs: outputs?, opsets: origin.opsets, is_tidied, probes };
    let mut recording = build::build(&recorder, request)?;
    recording.graph.constraints = origin.assumptions.iter().map(|assumption| assumption.to_constraint()).collect();
    Ok(Recording { lifted_as: origin.unedited(), plan: origin.get_plan_context(), ..recording })
}

fn add_params(inputs: &mut [Listed<Handle>]) -> Vec<(String, Handle)> {
    let mut params = Vec::new();
    for input in inputs {
        input.contents = recorder::with(|recorder| {
            let slot = recorder.add_slot(SlotSource::Param, input.port.kind.clone());
            recorder.handle(slot)
        });
        params.push((input.port.name.clone(), input.contents));
    }
    params
}

/// Runs `scope` with a recorder, so that `record_value` works inside it.
pub(crate) fn capture_values<T>(scope: impl FnOnce() -> T) -> T {
    recorder::capture(scope).0
}

/// The graph that computes one value from constants.
pub(crate) fn record_value<K>(value: Value<K>, site: Site) -> Result<Recording> {
    let port = Port { name: "value".into(), kind: None, shape: Shape::ANY };
    let output = Listed { port, contents: value.handle, site };
    let request =
        Request { inputs: Vec::new(), outputs: vec![output], opsets: &[], is_tidied: false, probes: Probes::Prints };
    let recording = recorder::with(|recorder| Some(build::build(recorder, request)));
    recording.ok_or_else(|| error!(Source, "{site}: `eval` needs an `eager` scope around it"))?
}
