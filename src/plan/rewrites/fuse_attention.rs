//! `fuse-attention`: `softmax(scale * Q Kᵀ + masks) V` becomes `com.microsoft.MultiHeadAttention`.
//!
//! The comments call the batch size `B`, the head count `N`, the head size `H`, and the lengths of the query and key
//! sequences `S` and `L`. Only input layouts that both the CPU and the CUDA kernel support are used.

mod bounds;
mod dimensions;
mod formula;
mod layout;
mod mask;
#[cfg(all(test, feature = "runtime"))]
mod tests;

pub(super) use self::formula::Formula;
pub(in crate::plan) use self::mask::MaskCache;
use self::{
    dimensions::Dimensions,
    formula::Operation,
    layout::{Factors, Grouping, HEADS_IN_CHANNELS, HEADS_SEPARATE, KernelInput, KernelOutput},
    mask::{DimensionSources, Mask},
};
use super::{
    Context, Kind, Rewrite, Rule, Site,
    shape_reads::{Dimension, REDIRECT_SHAPE, build_shape},
};
use crate::{
    Result,
    graph::{Node, Operand},
    plan::builder::{Builder, float, int},
};

/// With `drop-zero-masks=1`, a mask that is provably 0 is omitted. ONNX Runtime can then select FlashAttention, which is
/// faster and sums in a different order.
pub(super) static REWRITE: Rewrite =
    Rewrite { key: "drop-zero-masks", values: &[0, 1], ..Rewrite::plain("fuse-attention", Kind::Fusion, RULES) };

const RULES: &[Rule] = &[Rule::new("MatMul(probabilities, value)", is_attention, fuse_attention), REDIRECT_SHAPE];

/// Index of `attention_bias` among the inputs of both `MultiHeadAttention` and `com.microsoft.Attention`.
pub(super) const ATTENTION_BIAS_INDEX: usize = 5;
/// The minimum of `attention_bias`. It is finite in `f16`, also after a multiplication by log2(e).
const MIN_KERNEL_BIAS: f32 = -3e4;

/// The inputs, attributes and output of one kernel call.
struct Attention<'g> {
    query: KernelInput<'g>,
    key: KernelInput<'g>,
    value: KernelInput<'g>,
    /// The layout in which the kernel gets `key` and `value`.
    key_value_grouping: Grouping,
    output: KernelOutput<'g>,
    mask: Mask<'g>,
    dimensions: Dimensions,
    scale: f32,
}

impl<'g> Attention<'g> {
    /// Of the equivalent kernel calls that end in `matmul`, returns the one that needs the fewest transposes.
    fn find(context: &Context<'g>, matmul: &'g Node) -> Option<Self> {
        let formula = Formula::find(context, matmul)?;
        let mut candidates = Vec::new();
        for head_count in Dimensions::list_head_counts(context, &formula) {
            for grouping in [HEADS_IN_CHANNELS, HEADS_SEPARATE] {
                candidates.extend(Self::find_with_layout(context, matmul, &formula, head_count, grouping));
            }
        }
        candidates.into_iter().min_by_key(Self::count_layout_kernels)
    }

    fn find_with_layout(
        context: &Context<'g>,
        matmul: &'g Node,
        formula: &Formula<'g>,
        head_count: i64,
        key_value_grouping: Grouping,
    ) -> Option<Self> {
        let (dimensions, layouts) = Dimensions::find(context, formula, head_count)?;
        if key_value_grouping == HEADS_SEPARATE && dimensions.head_size != dimensions.value_head_size {
            return None;
        }
        let query = KernelInput::find(context, formula.query, &layouts.query, HEADS_IN_CHANNELS, Factors::Fold)?;
        let key = KernelInput::find(
            context,
            formula.transposed_key,
            &layouts.transposed_key,
            key_value_grouping,
            Factors::Fold,
        )?;
        let value = KernelInput::find(context, formula.value, &layouts.value, key_value_grouping, Factors::Keep)?;
        let output = KernelOutput::find(context, matmul, &layouts.output)?;
        let mask = Mask::find(context, formula, &dimensions)?;
        let mut scale = query.scale * key.scale;
        for step in &formula.steps {
            if let Operation::Scale(factor) = step.operation {
                scale *= factor;
            }
        }
        // The kernel takes a scale of 0 for its default.
        scale.is_normal().then_some(Self { query, key, value, key_value_grouping, output, mask, dimensions, scale })
    }

    fn count_layout_kernels(&self) -> usize {
        [self.query.cost, self.key.cost, self.value.cost, self.output.cost].iter().map(|cost| cost.kernel_count).sum()
    }

    fn build(&self, builder: &mut Builder<'_, 'g>, drops_zero_masks: bool) -> Result<()> {
        let Dimensions { head_count, head_size, value_head_size, .. } = self.dimensions;
        let mut query = self.query.conversion.build(builder, self.query.tensor)?;
        let mut key = self.key.conversion.build(builder, self.key.tensor)?;
        let mut value = self.value.conversion.build(builder, self.value.tensor)?;
        let key_rank = self.key_value_grouping.len();
        let sources = DimensionSources { query: &query, key: &key, key_length_axis: key_rank - 2 };
        let is_unmasked = self.mask.is_empty() || drops_zero_masks && self.mask.is_zero(builder.context);
        let mask = if is_unmasked { None } else { Some(self.mask.build(builder, &sources)?) };
        if let Some(mask) = &mask {
            let bias = &mask.attention_bias;
            if self.dimensions.may_broadcast_query() {
                let shape = [Dimension::of_axis(bias, 0), Dimension::of_axis(bias, 2), Dimension::Static(1)];
                query = build_expand(builder, &query, &shape)?;
            }
            if self.dimensions.may_broadcast_batch() {
                let mut shape = vec![Dimension::of_axis(bias, 0)];
                shape.resize_with(key_rank, || Dimension::Static(1));
                key = build_expand(builder, &key, &shape)?;
                value = build_expand(builder, &value, &shape)?;
            }
            if let Some(factor) = &mask.query_factor {
                query = factor.apply(builder, &query, head_count, head_size)?;
            }
        }
        let bias = mask.as_ref().map(|mask| &mask.attention_bias);
        let inputs = [Some(&query), Some(&key), Some(&value), None, None, bias];
        let attributes = [("num_heads", int(head_count)), ("scale", float(self.scale))];
        let mut output = builder.call_with_optional("ms.MultiHeadAttention", &inputs, attributes)?;
        if let Some(factor) = mask.and_then(|mask| mask.output_factor) {
            output = factor.apply(builder, &output, head_count, value_head_size)?;
        }
        self.output.conversion.build(builder, &output)?;
        builder.stands_for(self.output.node);
        Ok(())
    }
}

/// Raises the elements of `bias` to [`MIN_KERNEL_BIAS`] and keeps NaN, which OpenVINO's `Max` would replace.
pub(super) fn clamp_attention_bias(builder: &mut Builder, bias: &Operand) -> Result<Operand> {
    let is_too_low = builder.call("Less", &[bias, &float(MIN_KERNEL_BIAS)])?;
    builder.call("Where", &[&is_too_low, &float(MIN_KERNEL_BIAS), bias])
}

fn build_expand(builder: &mut Builder, tensor: &Operand, dimensions: &[Dimension]) -> Result<Operand> {
    let shape = build_shape(builder, dimensions)?;
    builder.call("Expand", &[tensor, &shape])
}

fn is_attention(site: &Site, context: &Context) -> bool {
    Attention::find(context, site.root()).is_some()
}

fn fuse_attention<'g>(builder: &mut Builder<'_, 'g>, site: &Site<'g>) -> Result<()> {
    match Attention::find(builder.context, site.root()) {
        Some(attention) => attention.build(builder, site.setting == 1),
        None => bail!(Source, "the matmul is not part of an attention formula"),
    }
}
