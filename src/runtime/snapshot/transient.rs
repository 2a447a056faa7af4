//! Predicts which weights ONNX Runtime converts during session creation and never reads again.
//!
//! A missing rule costs a copy of the weight. A wrong rule costs a second session creation. Neither changes a result.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{
    Device, ElementType,
    graph::{Graph, Node, Operand, Role, Stored},
    runtime::{Optimization, Options, load::ExternalWeight, providers},
};

/// A smaller weight is cheap to copy, and could be located within the pages that are mapped for its neighbors.
const MIN_TRANSIENT_BYTES: usize = 16 << 10;
/// The largest channel block of the NCHWc layout.
const CHANNEL_BLOCK: usize = 16;

/// An operator input that the CPU kernel prepacks.
struct PrepackedInput {
    operator: &'static str,
    index: usize,
    rank: usize,
    elements: &'static [ElementType],
}

const FLOAT: &[ElementType] = &[ElementType::F32];
const INT8: &[ElementType] = &[ElementType::I8, ElementType::U8];

const PREPACKED_INPUTS: [PrepackedInput; 9] = [
    PrepackedInput { operator: "MatMul", index: 1, rank: 2, elements: FLOAT },
    PrepackedInput { operator: "FusedMatMul", index: 1, rank: 2, elements: FLOAT },
    PrepackedInput { operator: "Gemm", index: 1, rank: 2, elements: FLOAT },
    PrepackedInput { operator: "LSTM", index: 1, rank: 3, elements: FLOAT },
    PrepackedInput { operator: "LSTM", index: 2, rank: 3, elements: FLOAT },
    PrepackedInput { operator: "MatMulInteger", index: 1, rank: 2, elements: INT8 },
    PrepackedInput { operator: "MatMulIntegerToFloat", index: 1, rank: 2, elements: INT8 },
    PrepackedInput { operator: "DynamicQuantizeMatMul", index: 1, rank: 2, elements: INT8 },
    PrepackedInput { operator: "MatMulNBits", index: 1, rank: 3, elements: INT8 },
];

/// The weights whose every consumer prepacks or reorders them on the CPU, each with the optimization level that this requires.
pub(in crate::runtime) fn find_prepacked_weights(graph: &Graph) -> FxHashMap<*const Stored, Optimization> {
    let mut other_uses: FxHashMap<*const Stored, usize> = FxHashMap::default();
    graph.body.for_each_constant(&mut |constant| *other_uses.entry(Arc::as_ptr(&constant.stored)).or_default() += 1);

    let mut levels = FxHashMap::default();
    let mut record_use = |stored: &Stored, level: Optimization| {
        other_uses.entry(stored).and_modify(|count| *count -= 1);
        levels.insert(std::ptr::from_ref(stored), level);
    };
    graph.body.for_each_node(&mut |node| {
        for input in PREPACKED_INPUTS.iter().filter(|input| input.operator == node.op.name()) {
            if let Some(weight) = get_weight(node, input.index)
                && weight.shape.len() == input.rank
                && input.elements.contains(&weight.element)
            {
                record_use(weight, Optimization::None);
            }
        }
    });
    // The layout transformer does not look up a subgraph's weights in the main graph.
    for weight in graph.body.nodes.iter().filter_map(get_reordered_filter) {
        record_use(weight, Optimization::All);
    }
    levels.retain(|weight, _| other_uses[weight] == 0);
    levels
}

/// The filter of a convolution that ONNX Runtime converts to the NCHWc layout.
fn get_reordered_filter(node: &Node) -> Option<&Stored> {
    let filter = get_weight(node, 1).filter(|_| cfg!(target_arch = "x86_64") && node.op.is("Conv"))?;
    let [_, input_channels, _, _] = filter.shape[..] else { return None };
    let is_grouped = node.int_attribute("group").is_some_and(|group| group != 1);
    (filter.element == ElementType::F32 && !is_grouped && input_channels % CHANNEL_BLOCK == 0).then_some(filter)
}

/// An overridable weight is no constant for ONNX Runtime.
fn get_weight(node: &Node, index: usize) -> Option<&Stored> {
    let constant = node.inputs.get(index)?.as_ref().and_then(Operand::constant)?;
    (constant.role == Role::Weight).then_some(&constant.stored)
}

/// Whether `weight` should stay in its file. Only Linux lists the mappings that confirm the prediction.
pub(super) fn is_transient(weight: &ExternalWeight, options: &Options) -> bool {
    let is_converted = match weight.prepacked_at {
        _ if matches!(options.device, Device::Cuda(_)) => true,
        Some(level) if providers::is_surely_cpu(options) => level != Optimization::All || level == options.optimization,
        _ => false,
    };
    cfg!(target_os = "linux") && is_converted && weight.stored.byte_size() >= MIN_TRANSIENT_BYTES && weight.is_at_path()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::sample;

    #[test]
    fn a_weight_is_prepacked_only_if_every_consumer_prepacks_it() {
        let mut graph =
            sample::graph("x: [n, 4]; a = MatMul(x, w[4, 4]); b = MatMul(a, w[2, 4, 4]); y = Add(b, w[4, 4])");
        assert_eq!(find_prepacked_weights(&graph).len(), 1);
        graph.body.nodes[2].inputs[1] = graph.body.nodes[0].inputs[1].clone();
        assert!(find_prepacked_weights(&graph).is_empty());
    }
}
