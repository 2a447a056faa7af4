//! `int8-matmul`: a product of 8-bit numbers, with a scale for each row of the input and for each column of the weights.
//!
//! A row's result thus depends on no other row. Without VNNI, a processor adds pairs of `u8` × `i8` products in 16 bits. So
//! weights of 7 bits stay within ±64, and weights of 8 bits are `u8`, for which ONNX Runtime widens first.

use super::{
    Kind, Rewrite, Rule, Site,
    linear::{self, Layout, Linear},
    non_finite::compute_nan_term,
};
use crate::{
    ElementType::{self, F32, I8, U8},
    Result,
    graph::Operand,
    plan::builder::{Builder, Twin, WeightForm, byte, bytes_of, float, ints},
};

pub(super) static REWRITE: Rewrite = Rewrite {
    key: "bits",
    values: &[8, 7],
    ..Rewrite::plain("int8-matmul", Kind::Quantized, &[Rule::new(linear::PATTERN, Linear::fits, replace)])
};

/// How weights of some bits are stored.
#[derive(Clone, Copy, Hash)]
pub(super) struct Levels {
    pub element: ElementType,
    pub largest: i32,
    pub zero_point: u8,
}

impl Levels {
    pub fn of(bits: u32) -> Self {
        match bits {
            7 => Self { element: I8, largest: 64, zero_point: 0 },
            _ => Self { element: U8, largest: 127, zero_point: 128 },
        }
    }

    pub fn stored(self, level: f32) -> u8 {
        ((level as i32).clamp(-self.largest, self.largest) + i32::from(self.zero_point)) as u8
    }
}

const ROW_ZERO_POINT: u8 = 128;
const LARGEST_ROW_LEVEL: f32 = 127.0;
/// A row of zeros is divided by this.
const SMALLEST_ROW: f32 = 1e-30;

fn replace<'g>(builder: &mut Builder<'_, 'g>, site: &Site<'g>) -> Result<()> {
    let linear = Linear::at(site)?;
    let (layout, levels, weight) = (linear.layout, Levels::of(site.setting), linear.weight);
    let form = WeightForm::after(weight, "quantized", levels.element, [layout.inputs, layout.outputs]);
    let quantized = builder.weight(form, (layout, levels), &[weight], move |own| quantize(&own[0], layout, levels))?;
    // The steps take in the constant part of the rows' scales.
    let steps = move |own: &[Vec<f32>]| {
        bytes_of(steps(&own[0], layout, levels).into_iter().map(|step| step / LARGEST_ROW_LEVEL))
    };
    let steps = builder.weight(
        WeightForm::after(weight, "scale", F32, [layout.outputs]),
        (layout, levels),
        &[weight],
        steps,
    )?;

    let (rows, peaks) = quantized_rows(builder, linear.x)?;
    let zero_points = [byte(U8, ROW_ZERO_POINT), byte(levels.element, levels.zero_point)];
    let inputs = [&rows, &quantized, &float(1.0), &steps, &zero_points[0], &zero_points[1]];
    let product = builder.call("ms.MatMulIntegerToFloat", &inputs)?;
    let product = builder.call("Mul", &[&product, &peaks])?;
    linear.finish(builder, site, &product)
}

/// The rows in 8 bits, and the largest magnitude in each, which is NaN for a row with a non-finite element. Query,
/// key and value share them.
fn quantized_rows(builder: &mut Builder, x: &Operand) -> Result<(Operand, Operand)> {
    if let Some(Twin { value, scale: Some(peaks), .. }) = x.value().and_then(|x| builder.twins.get(&x)) {
        return Ok((value.clone(), peaks.clone()));
    }
    let magnitudes = builder.call("Abs", &[x])?;
    let peaks = builder.call_with("ReduceMax", &[&magnitudes], [("axes", ints(&[-1]))])?;
    let peaks = builder.call("Add", &[&peaks, &float(SMALLEST_ROW)])?;
    let factors = builder.call("Div", &[&float(LARGEST_ROW_LEVEL), &peaks])?;
    let scaled = builder.call("Mul", &[x, &factors])?;
    let rows = builder.call("QuantizeLinear", &[&scaled, &float(1.0), &byte(U8, ROW_ZERO_POINT)])?;
    let nan_term = compute_nan_term(builder, x, &[-1])?;
    let peaks = builder.call("Add", &[&peaks, &nan_term])?;
    builder.twins.extend(x.value().map(|x| (x, Twin { value: rows.clone(), scale: Some(peaks.clone()), range: None })));
    Ok((rows, peaks))
}

fn steps(weights: &[f32], layout: Layout, levels: Levels) -> Vec<f32> {
    let mut peaks = vec![0.0_f32; layout.outputs];
    for input in 0..layout.inputs {
        for (output, peak) in peaks.iter_mut().enumerate() {
            // Unlike `f32::max`, this keeps a NaN.
            *peak = std::cmp::max_by(*peak, layout.get(weights, input, output).abs(), f32::total_cmp);
        }
    }
    peaks.into_iter().map(|peak| peak / levels.largest as f32).collect()
}

fn quantize(weights: &[f32], layout: Layout, levels: Levels) -> Vec<u8> {
    let (steps, mut stored) = (steps(weights, layout, levels), Vec::with_capacity(weights.len()));
    for input in 0..layout.inputs {
        let level = |(output, step): (usize, &f32)| levels.stored((layout.get(weights, input, output) / step).round());
        stored.extend(steps.iter().enumerate().map(level));
    }
    stored
}

#[cfg(all(test, feature = "runtime"))]
mod tests {
    use super::{super::testing::*, *};

    #[test]
    fn it_is_close_to_the_float_product_at_any_size() {
        for_each_case(|case| {
            let (inputs, outputs, bits) = (case.size(1..70), case.size(1..40), case.one_of(&[7, 8]));
            let (nodes, mut shape) = linear(case, inputs, outputs);
            shape.push(inputs);
            let error = case
                .rewritten(&nodes, &format!("int8-matmul (model) bits={bits}"), "MatMulIntegerToFloat")
                .error(&shape);
            assert!(
                error < 0.03 || shape.iter().product::<usize>() * outputs < 8 * inputs,
                "{nodes} {shape:?} {error}"
            );
        });
    }

    #[test]
    fn a_row_gives_the_same_bits_beside_any_other() {
        for_each_case(|case| {
            let model =
                case.rewritten("x: [n, 33]; y = MatMul(x, w[33, 9])", "int8-matmul (model)", "MatMulIntegerToFloat");
            let (row, others) = (case.floats(33), case.size(1..9));
            let neighbours = case.floats(33 * others).into_iter().map(|other| other * case.one_of(&[0.0, 1e4]));
            let batch: Vec<f32> = row.iter().copied().chain(neighbours).collect();
            assert_eq!(model.run(&[1, 33], &row), model.run(&[1 + others, 33], &batch)[..9]);
        });
    }

    #[test]
    fn no_pair_of_signed_products_passes_16_bits() {
        let (layout, levels) = (Linear::sample_layout(2, 1), Levels::of(7));
        for weights in [[3.0, 3.0], [-3.0, -3.0]] {
            let sum: i32 =
                quantize(&weights, layout, levels).into_iter().map(|level| 255 * i32::from(level as i8)).sum();
            assert!(i16::try_from(sum).is_ok() && sum.abs() > 32_000);
        }
        assert_eq!(Levels::of(8).element, U8);
    }
}
