//! Knows which operands decide the size of a result by their values, and not only by their shapes.

use std::sync::{Arc, LazyLock};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Graph, Node, Operand, Stored};

/// Operators whose inputs decide a size, each with the first slot that does. They go by name, in any domain.
const SIZING: &[(&str, usize)] = &[
    (
        "BlackmanWindow ConstantOfShape HammingWindow HannWindow If ImageDecoder MelWeightMatrix NonMaxSuppression \
         NonZero Range RemovePadding StringNormalizer StringSplit Tokenizer Unique BeamSearch GreedySearch Sampling \
         WhisperBeamSearch",
        0,
    ),
    (
        "AffineGrid CenterCropPad Col2Im Compress DFT DynamicSlice Expand ExpandDims OneHot Pad ReduceL1 ReduceL2 \
         ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Reshape Resize \
         SequenceAt SequenceErase Slice Split SplitToSequence Squeeze Tile TopK Unsqueeze Upsample",
        1,
    ),
    ("ConvTransposeWithDynamicPads MaxUnpool SequenceInsert", 2),
    ("CropAndResize", 3),
];

static FIRST_SIZING_SLOTS: LazyLock<FxHashMap<&str, usize>> = LazyLock::new(|| {
    SIZING.iter().flat_map(|(names, slot)| names.split_whitespace().map(|name| (name, *slot))).collect()
});

impl Node {
    /// Whether the values in this input decide the size of an output, or which subgraph runs and how often.
    pub fn is_sized_by(&self, slot: usize) -> bool {
        match self.op.name() {
            // The window of a transform and the states of a loop count only by their shapes.
            "STFT" => slot == 1 || slot == 3,
            "Loop" => slot < 2,
            name => FIRST_SIZING_SLOTS.get(name).is_some_and(|first| slot >= *first),
        }
    }

    /// Whether the outputs depend on the shape of the input alone.
    pub fn reads_only_shape(&self) -> bool {
        self.op.is("Shape") || self.op.is("Size")
    }
}

/// The stored tensors that decide a size with no help from the values of an input, as the mask of a `Compress` does.
pub(super) fn tensors_that_fix_sizes(graph: &Graph) -> FxHashSet<*const Stored> {
    let (mut nodes, mut is_fixed) = (Vec::new(), graph.by_value(false));
    graph.body.for_each_node(&mut |node| {
        let mut values = node.inputs.iter().flatten().filter_map(Operand::value);
        let has_fixed_inputs = node.bodies().next().is_none() && values.all(|value| is_fixed[value]);
        for &output in node.outputs.iter().flatten() {
            is_fixed[output] = has_fixed_inputs || node.reads_only_shape();
        }
        nodes.push(node);
    });
    let (mut tensors, mut fixes_a_size) = (FxHashSet::default(), graph.by_value(false));
    for node in nodes.into_iter().rev() {
        let passes_on = !node.reads_only_shape() && node.outputs.iter().flatten().any(|&output| fixes_a_size[output]);
        for (slot, input) in node.inputs.iter().enumerate() {
            match input.as_ref().filter(|_| passes_on || node.is_sized_by(slot)) {
                Some(Operand::Constant(constant)) => drop(tensors.insert(Arc::as_ptr(&constant.stored))),
                Some(Operand::Value(value)) => fixes_a_size[*value] = is_fixed[*value],
                None => {}
            }
        }
    }
    tensors
}
