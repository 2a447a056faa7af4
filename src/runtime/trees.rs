//! Drops the lists of a tree ensemble that change no result. ONNX Runtime copies each list several times at a start.

use crate::graph::{Attribute, Graph};

pub(super) fn drop_idle_lists(graph: &mut Graph) {
    let is_idle = |name: &str, attribute: &Attribute| match (name, attribute) {
        // The specification makes them a hint for speed, which ONNX Runtime does not take.
        ("nodes_hitrates" | "nodes_hitrates_as_tensor", _) => true,
        ("nodes_missing_value_tracks_true", Attribute::Data(_, flags)) => {
            flags.stored.bytes().is_ok_and(|flags| flags.iter().all(|byte| *byte == 0))
        }
        _ => false,
    };
    for node in graph.body.nodes.iter_mut().filter(|node| node.op.name().starts_with("TreeEnsemble")) {
        if node.op.domain() == "ai.onnx.ml" {
            node.attributes.retain(|(name, attribute)| !is_idle(name, attribute));
        }
    }
}
