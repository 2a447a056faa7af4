//! Explains why a file does not belong to a source.

use super::{Tracer, Weights, store::Store};
use crate::{
    Error,
    graph::{Graph, difference::differences, recording::Probes},
};

/// More would bury the first, which is often the cause of the others.
const MOST_SHOWN: usize = 5;

/// `model` is the file's graph, if it has one. Without `trace`, nothing is known of the source but its fingerprint.
pub(super) fn explain(store: Store, model: Option<&Graph>, trace: Option<Tracer>) -> Error {
    let file = store.name();
    let how = match (trace, model) {
        (None, _) => ". `Model::open_weights` and `onnx-lift run --model` say how it differs.".into(),
        (Some(trace), Some(model)) => against_model(store, model, trace),
        (Some(trace), None) => match trace(&Weights::in_store(store), Probes::None) {
            Err(error) => format!(":\n  {}\n", error.to_string().trim_start_matches(&format!("{file}: "))),
            Ok(_) => {
                ". Its weights fit, so an operator, a literal or the place of a weight differs; open the .onnx that \
                      it was written from to see which."
                    .into()
            }
        },
    };
    let separator = if how.ends_with('\n') { "" } else { " " };
    error!(
        Weights,
        "{file}: it belongs to another graph than the source was lifted from{how}{separator}Only the values of weights \
         may differ. Use the original model, or lift this one"
    )
}

fn against_model(store: Store, model: &Graph, trace: Tracer) -> String {
    let weights = Weights::in_store(store.making_up_weights());
    let source = match trace(&weights, Probes::None) {
        Ok(recording) => recording.graph,
        Err(error) => return format!(":\n  {error}\n"),
    };
    let found = differences(&source, model);
    let is_edited = !weights.store.is_original(&source);
    if found.is_empty() {
        let cause =
            if is_edited { "an edit to the source hides where" } else { "it repeats nodes that the source shares" };
        return format!(", and {cause}.");
    }
    let mut text =
        String::from(if is_edited { ". The source's own edits are among these differences:\n" } else { ":\n" });
    for difference in found.iter().take(MOST_SHOWN) {
        text += &format!("  {difference}\n");
    }
    if found.len() > MOST_SHOWN {
        text += &format!("  and {} more\n", found.len() - MOST_SHOWN);
    }
    text
}
