//! `int8-conv`: a convolution of 8-bit numbers, whose input and result have the ranges that were measured on samples.
//!
//! Values stay in 8 bits from one convolution to the next, also through a `Relu`, a `MaxPool` or a residual `Add`. A sample
//! with a non-finite element becomes NaN as a whole.

use super::{
    Context, Kind, Rewrite, Rule, Site, convolution::Convolution, fixed_floats, int8_matmul::Levels,
    non_finite::compute_nan_term,
};
use crate::{
    ElementType::{F32, I32, U8},
    Result,
    graph::{Node, Operand, ValueId},
    plan::{
        Range,
        builder::{Builder, Twin, WeightForm, attributes_of, byte, bytes_of, float, numbers_in},
    },
};

pub(super) static REWRITE: Rewrite = Rewrite {
    key: "bits",
    values: &[8, 7],
    is_calibrated: true,
    ..Rewrite::plain("int8-conv", Kind::Quantized, RULES)
};

const RULES: &[Rule] = &[
    Rule::new(
        "Conv(x, w)",
        |site, _| Convolution::of(site.root()).is_some_and(|own| own.x.value().is_some()),
        convolve,
    ),
    Rule::following("Add(x, y)", add),
    Rule::following("MaxPool(x)", pool),
];

impl Range {
    fn step(self) -> f32 {
        (self.high - self.low) / 255.0
    }

    /// The scale and the zero point, as operators take them.
    fn operands(self) -> [Operand; 2] {
        [float(self.step()), byte(U8, (-self.low / self.step()).round() as u8)]
    }
}

/// The input and the result that a site's ranges are about.
pub(crate) fn calibrated_values(site: &Site, context: &Context) -> Option<[ValueId; 2]> {
    let result = clamp_after(site.root(), context).map_or(site.root(), |(node, _)| node);
    Some([site.found.operand("x")?.value()?, result.first_output()?])
}

/// A `Relu` or a `Clip` that alone reads a node's result, with its bounds. Quantising to a range within them does its work.
fn clamp_after<'g>(node: &Node, context: &Context<'g>) -> Option<(&'g Node, [f32; 2])> {
    let reader =
        context.only_reader(node).filter(|reader| reader.inputs[0] == node.first_output().map(Operand::Value))?;
    let bound = |slot: usize, otherwise: f32| match reader.inputs.get(slot).and_then(Option::as_ref) {
        Some(bound) => numbers_in(fixed_floats(bound)?).ok()?.first().copied(),
        None => Some(otherwise),
    };
    match reader.op.name() {
        "Relu" => Some((reader, [0.0, f32::INFINITY])),
        "Clip" => Some((reader, [bound(1, f32::NEG_INFINITY)?, bound(2, f32::INFINITY)?])),
        _ => None,
    }
}

/// Has a quantised result stand for a node's, or for that of the clamp behind it.
fn finish(builder: &mut Builder, node: &Node, levels: Operand, range: Range, nan_term: Operand) -> Result<()> {
    // The lowest level is exactly the bound only where that is 0.
    let is_implied = |[low, high]: [f32; 2]| {
        (low == 0.0 && range.low == 0.0 || low < range.low - range.step()) && range.high <= high
    };
    let node =
        clamp_after(node, builder.context).filter(|(_, bounds)| is_implied(*bounds)).map_or(node, |(clamp, _)| clamp);
    let [step, zero_point] = range.operands();
    let dequantized = builder.call("DequantizeLinear", &[&levels, &step, &zero_point])?;
    builder.call("Add", &[&dequantized, &nan_term])?;
    builder.stands_for(node);
    builder.nan_terms.extend(node.first_output().map(|output| (output, nan_term)));
    builder
        .twins
        .extend(node.first_output().map(|output| (output, Twin { value: levels, scale: None, range: Some(range) })));
    Ok(())
}

fn twin(builder: &Builder, operand: &Operand) -> Option<(Operand, Range)> {
    let twin = builder.twins.get(&operand.value()?)?;
    Some((twin.value.clone(), twin.range?))
}

/// Every value that has a quantized form has a NaN term.
fn get_nan_term(builder: &Builder, operand: &Operand) -> Result<Operand> {
    let term = operand.value().and_then(|value| builder.nan_terms.get(&value));
    term.cloned().ok_or_else(|| error!(Source, "a quantized value has no NaN term"))
}

fn convolve<'g>(builder: &mut Builder<'_, 'g>, site: &Site<'g>) -> Result<()> {
    let (convolution, levels) = (Convolution::at(site.root())?, Levels::of(site.setting));
    let ranges = site.ranges.ok_or_else(|| error!(Usage, "the plan has no ranges for it"))?;
    let (x, input) = match twin(builder, convolution.x) {
        Some(twin) => twin,
        None => {
            let [step, zero_point] = ranges.input.operands();
            let value = builder.call("QuantizeLinear", &[convolution.x, &step, &zero_point])?;
            let made = Twin { value: value.clone(), scale: None, range: Some(ranges.input) };
            builder.twins.extend(convolution.x.value().map(|x| (x, made)));
            (value, ranges.input)
        }
    };
    let (kernel, channels) = (convolution.kernel, convolution.out_channels());
    let sample_axes: Vec<i64> = (1..kernel.shape.len() as i64).collect();
    let nan_term = compute_nan_term(builder, convolution.x, &sample_axes)?;
    let (quantizer, recipe) =
        (Quantizer { levels, channels, input_step: input.step() }, (levels, input.step().to_bits()));
    let sources: Vec<_> = [kernel].into_iter().chain(convolution.bias).collect();
    let form = WeightForm::after(kernel, "quantized", levels.element, kernel.shape.clone());
    let quantized = builder.weight(form, recipe, &sources, move |own| quantizer.kernel(own))?;
    let steps = builder.weight(WeightForm::after(kernel, "scale", F32, [channels]), recipe, &sources, move |own| {
        bytes_of(quantizer.steps(own))
    })?;
    let bias = convolution.bias.map(|bias| {
        builder.weight(WeightForm::after(bias, "quantized", I32, [channels]), recipe, &sources, move |own| {
            quantizer.bias(own)
        })
    });

    let ([x_step, x_zero], [y_step, y_zero], bias) = (input.operands(), ranges.output.operands(), bias.transpose()?);
    let kernel_zero = byte(levels.element, levels.zero_point);
    let inputs: Vec<&Operand> =
        [&x, &x_step, &x_zero, &quantized, &steps, &kernel_zero, &y_step, &y_zero].into_iter().chain(&bias).collect();
    let y = builder.call_with("QLinearConv", &inputs, attributes_of(site.root()))?;
    finish(builder, site.root(), y, ranges.output, nan_term)
}

/// The sum gets the range of the convolution that reads it.
fn add<'g>(builder: &mut Builder<'_, 'g>, site: &Site<'g>) -> Result<()> {
    let result = clamp_after(site.root(), builder.context).map_or(site.root(), |(clamp, _)| clamp);
    let range = result.first_output().and_then(|output| builder.input_ranges.get(&output)).copied();
    let (Some((x, x_range)), Some((y, y_range)), Some(range)) =
        (twin(builder, site.operand("x")?), twin(builder, site.operand("y")?), range)
    else {
        return Ok(());
    };
    let ([x_step, x_zero], [y_step, y_zero], [step, zero]) = (x_range.operands(), y_range.operands(), range.operands());
    let sum = builder.call("ms.QLinearAdd", &[&x, &x_step, &x_zero, &y, &y_step, &y_zero, &step, &zero])?;
    let (x_term, y_term) = (get_nan_term(builder, site.operand("x")?)?, get_nan_term(builder, site.operand("y")?)?);
    let nan_term = if x_term == y_term { x_term } else { builder.call("Add", &[&x_term, &y_term])? };
    finish(builder, site.root(), sum, range, nan_term)
}

fn pool<'g>(builder: &mut Builder<'_, 'g>, site: &Site<'g>) -> Result<()> {
    let Some((x, range)) = twin(builder, site.operand("x")?) else { return Ok(()) };
    let pooled = builder.call_like(site.root(), &[&x])?;
    let nan_term = get_nan_term(builder, site.operand("x")?)?;
    finish(builder, site.root(), pooled, range, nan_term)
}

/// Its functions take the kernel and, if there is one, the bias.
#[derive(Clone, Copy)]
struct Quantizer {
    levels: Levels,
    channels: usize,
    input_step: f32,
}

impl Quantizer {
    fn steps(self, sources: &[Vec<f32>]) -> Vec<f32> {
        /// A channel of tiny weights gets a step at which its bias still fits 32 bits.
        const LARGEST_BIAS: f32 = (1 << 28) as f32;
        let step = |(channel, weights): (usize, &[f32])| {
            let peak = weights.iter().fold(0.0_f32, |peak, weight| peak.max(weight.abs()));
            let bias = sources.get(1).map_or(0.0, |bias| bias[channel].abs());
            (peak / self.levels.largest as f32).max(bias / self.input_step / LARGEST_BIAS).max(f32::MIN_POSITIVE.sqrt())
        };
        sources[0].chunks(sources[0].len() / self.channels).enumerate().map(step).collect()
    }

    fn bias(self, sources: &[Vec<f32>]) -> Vec<u8> {
        let level = |(bias, step): (&f32, f32)| ((bias / step / self.input_step).round() as i32).to_le_bytes();
        sources[1].iter().zip(self.steps(sources)).flat_map(level).collect()
    }

    fn kernel(self, sources: &[Vec<f32>]) -> Vec<u8> {
        let mut stored = Vec::with_capacity(sources[0].len());
        for (weights, step) in sources[0].chunks(sources[0].len() / self.channels).zip(self.steps(sources)) {
            let exact: Vec<f32> = weights.iter().map(|weight| weight / step).collect();
            stored.extend(round_keeping_sum(&exact).into_iter().map(|level| self.levels.stored(level)));
        }
        stored
    }
}

/// Inputs are mostly positive, so the sum of a channel's rounding errors shifts all its results. To cancel that, the
/// weights that lie nearest to a half are rounded the other way.
fn round_keeping_sum(exact: &[f32]) -> Vec<f32> {
    let mut levels: Vec<f32> = exact.iter().map(|level| level.round()).collect();
    let excess = levels.iter().zip(exact).map(|(level, exact)| level - exact).sum::<f32>().round();
    let count = (excess.abs() as usize).min(exact.len());
    if count > 0 {
        let mut errors: Vec<(f32, usize)> =
            (0..exact.len()).map(|place| ((exact[place] - levels[place]) * excess.signum(), place)).collect();
        errors.select_nth_unstable_by(count - 1, |a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        errors[..count].iter().for_each(|(_, place)| levels[*place] -= excess.signum());
    }
    levels
}

#[cfg(all(test, feature = "runtime"))]
mod tests {
    use super::super::testing::*;

    #[test]
    fn rounding_keeps_the_sum() {
        assert_eq!(super::round_keeping_sum(&[0.4, 1.45, 2.2, -3.0]), [0.0, 2.0, 2.0, -3.0]);
        assert_eq!(super::round_keeping_sum(&[0.6, 0.55, 0.8]), [1.0, 0.0, 1.0]);
    }

    #[test]
    fn a_residual_block_is_close_to_the_float_one_at_any_size() {
        for_each_case(|case| {
            let (bits, bias, groups) = (case.one_of(&[7, 8]), case.one_of(&["", ", b[4]"]), case.one_of(&[1, 4]));
            let (clamp, low) =
                case.one_of(&[("Relu(a)", 0), ("Clip(a, 0.0, 2.0)", 0), ("Clip(a, -0.5, 9.0)", -7), ("Neg(a)", -7)]);
            let high = if clamp.contains("2.0") { 2 } else { 7 };
            let nodes = format!(
                "x: [b, 3, h, w]; a = Conv(x, u[4, 3, 3, 3]{bias}, pads=[1, 1, 1, 1]); r = {clamp}; \
                 p = MaxPool(r, kernel_shape=[3, 3], pads=[1, 1, 1, 1]); c = Conv(p, v[4, {}, 1, 1], group={groups}); s = Add(c, p); \
                 t = Relu(s); y = Conv(t, w[9, 4, 1, 1], strides=[2, 1])",
                4 / groups
            );
            let plan =
                format!("int8-conv (model) bits={bits} ranges=-1..1>{low}..{high},{low}..{high}>-14..14,0..18>-30..30");
            let shape = [case.size(0..3), 3, case.size(3..12), case.size(3..12)];
            let error = case.rewritten(&nodes, &plan, "QLinearConv").error(&shape);
            assert!(error < 0.12, "{nodes} {shape:?} {error}");
        });
    }
}
