//! Converts the masks and biases of the scores to the kernel's `attention_bias`.
//!
//! A fully masked row needs more than the sum of the masks, because fused CUDA kernels and `f16` cannot represent mask
//! values such as `f32::MIN`. Each row's maximum `m` is therefore subtracted, and the original result is restored:
//!
//! | `m` | Original result | Restored by |
//! | --- | --- | --- |
//! | Above -1e8 | The scores count | The subtraction, which does not change a softmax |
//! | -1e8 or below | Rounding absorbs the scores, which gives the mean of the values | Multiplying the query by 0 |
//! | `-inf`, with a NaN guard | 0 | Multiplying the output by 0 |
//! | `-inf`, without a NaN guard | NaN | The subtraction, which gives NaN |

use super::{
    MIN_KERNEL_BIAS,
    bounds::Bounds,
    clamp_attention_bias,
    dimensions::Dimensions,
    formula::{Formula, Operation, Step},
};
use crate::{
    ElementType, Result,
    graph::Operand,
    infer::Size,
    plan::{
        builder::{Builder, float, int, ints},
        rewrites::{
            Context,
            shape_reads::{Dimension, build_dimension, build_shape},
        },
    },
};

/// Adding this value or a lower one to a score in `f32` rounds the score away.
const ABSORBING_BIAS: f32 = -1e8;
/// A score that is this far below its row's maximum has the probability 0.
const MASKING_BIAS: f32 = -1e4;
/// A row maximum up to this magnitude is not subtracted.
const MAX_UNSHIFTED_BIAS: f32 = 128.0;
/// Minimum product of the factors that are applied after a mask. Below it, absorbing and other biases are too close.
const MIN_BIAS_SCALE: f32 = 1e-2;

/// The steps of a formula that produce its attention bias.
#[derive(Clone)]
pub(super) struct Mask<'g> {
    /// The first step has an operand.
    steps: Vec<Step<'g>>,
    dimensions: Dimensions,
    has_nan_guard: bool,
    /// A row with this maximum or a lower one absorbs its scores.
    absorbing_bias: f32,
}

/// A [`Mask`] in the form that the kernel needs.
#[derive(Clone)]
pub(super) struct KernelMask {
    /// `[B or 1, N or 1, S, L]`
    pub attention_bias: Operand,
    pub query_factor: Option<RowFactor>,
    pub output_factor: Option<RowFactor>,
}

/// 0 for a fully masked row, and 1 for any other.
#[derive(Clone)]
pub(super) enum RowFactor {
    /// Broadcasts to `[B, S, 1]`.
    AllHeads(Operand),
    /// Broadcasts to `[B, S, N, 1]`.
    PerHead(Operand),
}

/// Lets the layers of one body share a converted mask.
#[derive(Default)]
pub(in crate::plan) struct MaskCache<'g>(Vec<(Mask<'g>, KernelMask)>);

impl MaskCache<'_> {
    pub fn clear(&mut self) {
        self.0.clear();
    }
}

/// The kernel inputs from which dynamic dimensions are read.
pub(super) struct DimensionSources<'a> {
    pub query: &'a Operand,
    pub key: &'a Operand,
    pub key_length_axis: usize,
}

impl<'g> Mask<'g> {
    /// Returns `None` if no attention bias has the effect of the formula's steps.
    pub fn find(context: &Context<'g>, formula: &Formula<'g>, dimensions: &Dimensions) -> Option<Self> {
        let mut mask = Self {
            steps: Vec::new(),
            dimensions: dimensions.clone(),
            has_nan_guard: formula.has_nan_guard,
            absorbing_bias: ABSORBING_BIAS,
        };
        for (index, step) in formula.steps.iter().enumerate() {
            let mut step = step.clone();
            match &mut step.operation {
                Operation::Scale(_) if mask.steps.is_empty() => continue,
                Operation::Scale(factor) => mask.absorbing_bias *= factor.min(1.0),
                Operation::Add => {}
                Operation::Fill { value, .. } if *value <= ABSORBING_BIAS => {}
                Operation::Fill { value, .. } => {
                    // A fill discards the score. An absorbing bias does the same if no other step competes with it.
                    let is_last = index + 1 == formula.steps.len();
                    let is_masking = *value <= MASKING_BIAS;
                    if !is_last || !is_masking || !is_small(mask.compute_bounds(context)) {
                        return None;
                    }
                    *value = f32::MIN;
                }
                Operation::Clamp(minimum) if *minimum <= ABSORBING_BIAS && !mask.steps.is_empty() => {}
                Operation::Clamp(_) => return None,
            }
            if step.operand.is_some() {
                OperandLayout::find(context, &step)?;
            }
            mask.steps.push(step);
        }
        (mask.absorbing_bias <= ABSORBING_BIAS * MIN_BIAS_SCALE).then_some(mask)
    }

    fn compute_bounds(&self, context: &Context) -> Bounds {
        let mut bounds = Bounds::of_scalar(0.0);
        for step in &self.steps {
            let operand = step.operand.map_or(bounds, |operand| Bounds::of(context, operand));
            bounds = match step.operation {
                Operation::Scale(factor) => bounds.multiply(Bounds::of_scalar(factor)),
                Operation::Add => bounds.add(operand),
                Operation::Fill { condition: true, value } => operand.select(Bounds::of_scalar(value), bounds),
                Operation::Fill { condition: false, value } => operand.select(bounds, Bounds::of_scalar(value)),
                Operation::Clamp(minimum) => bounds.union(Bounds::of_scalar(minimum)),
            };
        }
        bounds
    }

    fn is_equivalent(&self, context: &Context<'g>, other: &Self) -> bool {
        let is_same_step = |(step, other): (&Step<'g>, &Step<'g>)| {
            step.operation == other.operation
                && step.score_shape == other.score_shape
                && step.operand.zip(other.operand).is_none_or(|(left, right)| context.is_equivalent(left, right))
        };
        self.dimensions == other.dimensions
            && self.has_nan_guard == other.has_nan_guard
            && self.steps.len() == other.steps.len()
            && self.steps.iter().zip(&other.steps).all(is_same_step)
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// Whether the mask provably changes neither the values nor the shape of the scores.
    pub fn is_zero(&self, context: &Context) -> bool {
        self.compute_bounds(context).is_exactly(0.0) && !self.dimensions.may_broadcast_query()
    }

    pub fn build(&self, builder: &mut Builder<'_, 'g>, sources: &DimensionSources) -> Result<KernelMask> {
        let context = builder.context;
        if let Some((_, converted)) = builder.masks.0.iter().find(|(mask, _)| mask.is_equivalent(context, self)) {
            return Ok(converted.clone());
        }
        let converted = self.build_uncached(builder, sources)?;
        builder.masks.0.push((self.clone(), converted.clone()));
        Ok(converted)
    }

    fn build_uncached(&self, builder: &mut Builder, sources: &DimensionSources) -> Result<KernelMask> {
        let bounds = self.compute_bounds(builder.context);
        let Bias { mut tensor, has_head_axis, has_query_axis, has_key_axis } = self.build_sum(builder, sources)?;
        let (mut query_factor, mut output_factor) = (None, None);
        if bounds.row_max < -MAX_UNSHIFTED_BIAS || bounds.max > MAX_UNSHIFTED_BIAS {
            let row_max = build_row_max(builder, &tensor, bounds)?;
            tensor = builder.call("Sub", &[&tensor, &row_max])?;
            let may_absorb = bounds.row_max.max(bounds.min) <= self.absorbing_bias;
            if may_absorb {
                let keeps_scores = builder.call("Greater", &[&row_max, &float(self.absorbing_bias)])?;
                query_factor = Some(RowFactor::build(builder, &keeps_scores, has_head_axis)?);
            }
            if self.has_nan_guard && bounds.row_max == f32::NEG_INFINITY {
                let threshold = if may_absorb { f32::NEG_INFINITY } else { self.absorbing_bias };
                let is_finite = builder.call("Greater", &[&row_max, &float(threshold)])?;
                tensor = builder.call("Where", &[&is_finite, &tensor, &float(0.0)])?;
                output_factor = Some(RowFactor::build(builder, &is_finite, has_head_axis)?);
            }
        }
        if bounds.may_be_non_finite {
            tensor = clamp_attention_bias(builder, &tensor)?;
        } else if bounds.min - bounds.max.max(0.0) < MIN_KERNEL_BIAS {
            tensor = builder.call("Max", &[&tensor, &float(MIN_KERNEL_BIAS)])?;
        }
        if !has_query_axis || !has_key_axis {
            let query_length = get_dimension(&self.dimensions.query_length, sources.query, 1);
            let key_length = get_dimension(&self.dimensions.key_length, sources.key, sources.key_length_axis);
            let shape = build_shape(builder, &[query_length, key_length])?;
            tensor = builder.call("Expand", &[&tensor, &shape])?;
        }
        Ok(KernelMask { attention_bias: tensor, query_factor, output_factor })
    }

    /// Applies the steps to scores of 0.
    fn build_sum(&self, builder: &mut Builder, sources: &DimensionSources) -> Result<Bias> {
        let mut bias = Bias { tensor: float(0.0), has_head_axis: false, has_query_axis: false, has_key_axis: false };
        for (index, step) in self.steps.iter().enumerate() {
            let mut operand = float(0.0);
            if let (Some(original), Some(layout)) = (step.operand, OperandLayout::find(builder.context, step)) {
                operand = layout.build_rank_4(builder, original, &self.dimensions, sources)?;
                bias.has_head_axis |= layout.shape[layout.shape.len() - 3] != Size::ONE;
                bias.has_query_axis |= layout.shape[layout.shape.len() - 2].is_same(&self.dimensions.query_length);
                bias.has_key_axis |= layout.shape[layout.shape.len() - 1].is_same(&self.dimensions.key_length);
            }
            let sum = &bias.tensor;
            bias.tensor = match step.operation {
                Operation::Add if index == 0 => operand,
                Operation::Add => builder.call("Add", &[sum, &operand])?,
                Operation::Scale(factor) => builder.call("Mul", &[sum, &float(factor)])?,
                Operation::Fill { condition: true, value } => builder.call("Where", &[&operand, &float(value), sum])?,
                Operation::Fill { condition: false, value } => {
                    builder.call("Where", &[&operand, sum, &float(value)])?
                }
                Operation::Clamp(minimum) => builder.call("Max", &[sum, &float(minimum)])?,
            };
        }
        Ok(bias)
    }
}

/// OpenVINO's `ReduceMax` returns `f32::MIN` for a row of `-inf`. Where such a row may occur, the maximum is computed on
/// halved values, so that doubling it overflows to `-inf` for that row and is exact for the others.
fn build_row_max(builder: &mut Builder, bias: &Operand, bounds: Bounds) -> Result<Operand> {
    let axes = [("axes", ints(&[3]))];
    if bounds.row_max > f32::NEG_INFINITY {
        return builder.call_with("ReduceMax", &[bias], axes);
    }
    let halved = builder.call("Div", &[bias, &float(2.0)])?;
    let halved_max = builder.call_with("ReduceMax", &[&halved], axes)?;
    builder.call("Add", &[&halved_max, &halved_max])
}

fn is_small(bounds: Bounds) -> bool {
    !bounds.may_be_non_finite && bounds.min >= -MAX_UNSHIFTED_BIAS && bounds.max <= MAX_UNSHIFTED_BIAS
}

fn get_dimension(size: &Size, tensor: &Operand, axis: usize) -> Dimension {
    size.number().map_or_else(|| Dimension::of_axis(tensor, axis), Dimension::Static)
}

/// A tensor of rank 4 that broadcasts to the scores.
struct Bias {
    tensor: Operand,
    /// Whether the head axis may be larger than 1.
    has_head_axis: bool,
    /// Whether the query axis and the key axis provably have their full lengths.
    has_query_axis: bool,
    has_key_axis: bool,
}

/// How the operand of a step broadcasts to the scores.
struct OperandLayout {
    rank: usize,
    /// The operand's shape, padded with leading ones to the rank of the scores.
    shape: Vec<Size>,
}

impl OperandLayout {
    fn find(context: &Context, step: &Step) -> Option<Self> {
        let own_shape = context.shape(step.operand?)?;
        let padding = step.score_shape.len().checked_sub(own_shape.len())?;
        let shape = [vec![Size::ONE; padding], own_shape].concat();
        let is_supported = match &shape[..] {
            [merged, _, _] => *merged == Size::ONE || merged.is_same(&step.score_shape[0]),
            [_, _, _, _] => true,
            // Shifted window attention splits the batch axis into images and windows.
            [images, _, _, _, _] => *images == Size::ONE,
            _ => false,
        };
        is_supported.then_some(Self { rank: shape.len() - padding, shape })
    }

    fn build_rank_4(
        &self,
        builder: &mut Builder,
        operand: &Operand,
        dimensions: &Dimensions,
        sources: &DimensionSources,
    ) -> Result<Operand> {
        if self.shape.len() == 3 && self.shape[0] != Size::ONE {
            let padded = builder.call_with("Unsqueeze", &[operand], [("axes", ints(&[1]))])?;
            return builder.call("Reshape", &[&padded, &ints(&[-1, dimensions.head_count, 0, 0])]);
        }
        let padded = match self.rank {
            4 => operand.clone(),
            5 => builder.call_with("Squeeze", &[operand], [("axes", ints(&[0]))])?,
            rank => builder.call_with("Unsqueeze", &[operand], [("axes", ints(&[0, 1, 2, 3][..4 - rank]))])?,
        };
        if self.shape.len() < 5 || self.shape[1] == Size::ONE {
            return Ok(padded);
        }
        let batch = build_dimension(builder, &get_dimension(&dimensions.batch, sources.query, 0))?;
        let window_count = build_dimension(builder, &get_dimension(&self.shape[1], &padded, 0))?;
        let image_count = builder.call("Div", &[&batch, &window_count])?;
        let repeats = builder.call_with("Concat", &[&image_count, &ints(&[1, 1, 1])], [("axis", int(0))])?;
        builder.call("Tile", &[&padded, &repeats])
    }
}

impl RowFactor {
    /// `condition` has the shape of the bias, with a last axis of size 1.
    fn build(builder: &mut Builder, condition: &Operand, has_head_axis: bool) -> Result<Self> {
        let factor = builder.call_with("Cast", &[condition], [("to", int(ElementType::F32.id().into()))])?;
        Ok(if has_head_axis {
            Self::PerHead(builder.call_with("Transpose", &[&factor], [("perm", ints(&[0, 2, 1, 3]))])?)
        } else {
            Self::AllHeads(builder.call_with("Squeeze", &[&factor], [("axes", ints(&[1]))])?)
        })
    }

    /// Multiplies a tensor of shape `[B, S, head_count * head_size]`.
    pub fn apply(&self, builder: &mut Builder, tensor: &Operand, head_count: i64, head_size: i64) -> Result<Operand> {
        match self {
            Self::AllHeads(factor) => builder.call("Mul", &[tensor, factor]),
            Self::PerHead(factor) => {
                let heads = builder.call("Reshape", &[tensor, &ints(&[0, 0, head_count, head_size])])?;
                let product = builder.call("Mul", &[&heads, factor])?;
                builder.call("Reshape", &[&product, &ints(&[0, 0, head_count * head_size])])
            }
        }
    }
}
