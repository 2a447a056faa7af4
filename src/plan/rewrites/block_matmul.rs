//! `block-matmul`: weights of 8 or 4 bits, with a scale for each block of 32. A decoder's step is bound by reading them.

use super::{
    Kind, Rewrite, Rule, Site,
    linear::{self, Layout, Linear},
    non_finite::compute_nan_term,
};
use crate::{
    ElementType::{F32, U8},
    Result,
    plan::builder::{Builder, WeightForm, bytes_of, int},
};

pub(super) static REWRITE: Rewrite = Rewrite {
    key: "bits",
    values: &[8, 4],
    ..Rewrite::plain("block-matmul", Kind::Quantized, &[Rule::new(linear::PATTERN, Linear::fits, replace)])
};

const BLOCK: usize = 32;
/// At this level, `MatMulNBits` also quantises each block of its input to 8 bits.
const INTEGER_ARITHMETIC: i64 = 4;

fn replace<'g>(builder: &mut Builder<'_, 'g>, site: &Site<'g>) -> Result<()> {
    let linear = Linear::at(site)?;
    let (layout, bits, weight) = (linear.layout, site.setting, linear.weight);
    let blocks = layout.inputs.div_ceil(BLOCK);
    let form = WeightForm::after(weight, &format!("Q{bits}"), U8, [layout.outputs, blocks, BLOCK * bits as usize / 8]);
    let packed = builder.weight(form, layout, &[weight], move |own| pack(&own[0], layout, bits))?;
    let steps = move |own: &[Vec<f32>]| bytes_of(blocks_of(&own[0], layout).map(|block| step(&block, bits)));
    let steps = builder.weight(
        WeightForm::after(weight, "scales", F32, [layout.outputs, blocks]),
        (layout, bits),
        &[weight],
        steps,
    )?;
    let sizes = [("K", layout.inputs), ("N", layout.outputs), ("bits", bits as usize), ("block_size", BLOCK)];
    let attributes = sizes
        .map(|(name, size)| (name, int(size as i64)))
        .into_iter()
        .chain([("accuracy_level", int(INTEGER_ARITHMETIC))]);
    let product = builder.call_with("ms.MatMulNBits", &[linear.x, &packed, &steps], attributes)?;
    let nan_term = compute_nan_term(builder, linear.x, &[-1])?;
    let product = builder.call("Add", &[&product, &nan_term])?;
    linear.finish(builder, site, &product)
}

/// The blocks of each output in turn. The last is filled up with zeros.
fn blocks_of(weights: &[f32], layout: Layout) -> impl Iterator<Item = [f32; BLOCK]> {
    let block = move |output: usize, start: usize| {
        std::array::from_fn(|place| {
            if start + place < layout.inputs { layout.get(weights, start + place, output) } else { 0.0 }
        })
    };
    (0..layout.outputs).flat_map(move |output| (0..layout.inputs).step_by(BLOCK).map(move |start| block(output, start)))
}

/// There is one more level below zero than above, so the step takes the sign that gives it to the largest weight.
fn step(block: &[f32], bits: u32) -> f32 {
    let peak = block.iter().copied().max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or(0.0);
    -peak / (1 << (bits - 1)) as f32
}

fn pack(weights: &[f32], layout: Layout, bits: u32) -> Vec<u8> {
    let (middle, mut packed) = (1 << (bits - 1), Vec::new());
    for block in blocks_of(weights, layout) {
        let step = step(&block, bits);
        let levels = block.map(|weight| ((weight / step).round() as i32 + middle).clamp(0, 2 * middle - 1) as u8);
        match bits {
            4 => packed.extend(levels.chunks(2).map(|pair| pair[0] | pair[1] << 4)),
            _ => packed.extend(levels),
        }
    }
    packed
}

#[cfg(all(test, feature = "runtime"))]
mod tests {
    use super::super::testing::*;

    #[test]
    fn it_is_close_to_the_float_product_at_any_size() {
        for_each_case(|case| {
            let (inputs, outputs, (bits, bound)) =
                (case.size(1..100), case.size(8..40), case.one_of(&[(4, 0.16), (8, 0.02)]));
            let (nodes, mut shape) = linear(case, inputs, outputs);
            shape.push(inputs);
            let error =
                case.rewritten(&nodes, &format!("block-matmul (model) bits={bits}"), "MatMulNBits").error(&shape);
            assert!(error < bound, "{nodes} {shape:?} {error}");
        });
    }
}
