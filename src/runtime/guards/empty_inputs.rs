//! Rejects empty inputs to a graph with fused attention, whose kernels divide by the query's size before ONNX Runtime 1.32.
//!
//! The check is on the host, because OpenVINO fails to partition a graph that has nodes for it.

use super::attention::FIRST_MINOR_VERSION_WITH_CHECKS;
use crate::{Datum, Result, error::quoted, graph::Graph, infer::preconditions::MIN_CACHE_RANK, runtime::library};

pub(in crate::runtime) fn needs_nonempty_inputs(graph: &Graph) -> bool {
    let mut has_attention = false;
    graph.body.for_each_node(&mut |node| {
        has_attention |=
            node.op.domain() == "com.microsoft" && ["Attention", "MultiHeadAttention"].contains(&node.op.name());
    });
    has_attention && !library::is_minor_version_at_least(FIRST_MINOR_VERSION_WITH_CHECKS)
}

/// A KV cache may be empty along any axis but the batch.
pub(in crate::runtime) fn check_inputs_nonempty(inputs: &[(String, Datum<'_>)]) -> Result<()> {
    for (name, datum) in inputs {
        if let Datum::Tensor(tensor) = datum
            && tensor.is_empty()
            && (tensor.shape().len() < MIN_CACHE_RANK || tensor.shape()[0] == 0)
        {
            bail!(
                Tensor,
                "input {} is empty, which requires ONNX Runtime 1.32 in a model with fused attention",
                quoted(name)
            );
        }
    }
    Ok(())
}
