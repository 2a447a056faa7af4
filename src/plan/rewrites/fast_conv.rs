//! `fast-conv`: a convolution along one axis with fewer multiplications, at the accuracy of floats.
//!
//! The input is cut into overlapping tiles, and each tile is [transformed](super::transforms). One batched `MatMul` then does
//! the work of all taps, and a second transform gives the outputs. A dilation only deals the positions to more tiles.

use super::{
    Context, Kind, Rewrite, Rule, Site,
    convolution::Convolution,
    transforms::{self, Product},
};
use crate::{
    ElementType::F32,
    Result,
    graph::{Operand, Stored},
    plan::builder::{Builder, WeightForm, bytes_of, int, ints, literal},
};

pub(super) static REWRITE: Rewrite = Rewrite {
    key: "points",
    values: &[16, 24, 32, 8],
    ..Rewrite::plain(
        "fast-conv",
        Kind::Exact,
        &[Rule::new("Conv(x, w)", |site, context| Window::of(site, context).is_some(), replace)],
    )
};

/// A larger dilation would pad a short input to a great length.
const LARGEST_DILATION: i64 = 1 << 10;

/// `Gather` copies block by block, which is slow for blocks of fewer floats.
const SHORTEST_COPY: i64 = 10;

struct Window {
    /// The axis of one element that a convolution of two axes has beside its own.
    flat_axis: Option<i64>,
    taps: i64,
    dilation: i64,
    pads: [i64; 2],
    /// The outputs of one tile.
    outputs: i64,
}

impl Window {
    fn of(site: &Site, context: &Context) -> Option<Self> {
        let convolution = Convolution::of(site.root())
            .filter(|own| own.groups() == 1 && own.auto_pad().is_none_or(|mode| mode == "VALID"))?;
        let (axis, axes) = (convolution.only_axis(context)? - 2, convolution.kernel.shape.len() - 2);
        let (taps, dilation) = (convolution.kernel.shape[2 + axis] as i64, convolution.list("dilations", 1, 1)?[axis]);
        let (pads, outputs) = (convolution.list("pads", 2, 0)?, i64::from(site.setting) + 1 - taps);
        let window = Self {
            flat_axis: (axes == 2).then_some(3 - axis as i64),
            taps,
            dilation,
            pads: [pads[axis], pads[axis + axes]],
            outputs,
        };
        // A tile may reach only into the next one.
        let fits = taps > 1 && taps - 1 <= outputs && convolution.list("strides", 1, 1)?[axis] == 1;
        (fits && (1..=LARGEST_DILATION).contains(&dilation) && window.pads.iter().all(|pad| *pad >= 0))
            .then_some(window)
    }
}

fn replace<'g>(builder: &mut Builder<'_, 'g>, site: &Site<'g>) -> Result<()> {
    let convolution = Convolution::at(site.root())?;
    let window = Window::of(site, builder.context).ok_or_else(|| error!(Source, "the window does not fit a tile"))?;
    let (points, taps) = (site.setting as usize, window.taps as usize);
    let (out_channels, in_channels) = (convolution.kernel.shape[0], convolution.kernel.shape[1]);
    let products = transforms::products(points, taps);
    let count = products.len();

    let form = WeightForm::after(convolution.kernel, "transformed", F32, [count, 1, out_channels, in_channels]);
    let kernels = builder.weight(form, points, &[convolution.kernel], move |own| transformed(&own[0], points, taps))?;
    let x = match window.flat_axis {
        Some(axis) => builder.call_with("Squeeze", &[convolution.x], [("axes", ints(&[axis]))])?,
        None => convolution.x.clone(),
    };
    let lengths = Lengths::of(builder, &x, &window)?;
    let padded = padded(builder, &x, &window, &lengths)?;
    let spectra = match window.dilation == 1 && window.outputs >= SHORTEST_COPY {
        true => spectra_of_rows(builder, &padded, &window, &lengths, &products)?,
        false => spectra_of_columns(builder, &padded, &window, &lengths, &products)?,
    };
    let spectra = reshaped(builder, &spectra, &[count as i64, -1, in_channels as i64], Some(&lengths.tiles))?;
    let spectra = builder.call("MatMul", &[&kernels, &spectra])?;
    let spectra = reshaped(builder, &spectra, &[count as i64, -1], None)?;
    let y = outputs(builder, &spectra, &window, &products)?;
    let y = reshaped(builder, &y, &[-1, out_channels as i64], Some(&lengths.tiled))?;
    let mut y = builder.call("Slice", &[&y, &ints(&[0]), &lengths.output, &ints(&[2])])?;
    if let Some(bias) = convolution.bias {
        let column = builder.weight(WeightForm::after(bias, "column", F32, [out_channels, 1]), (), &[bias], |own| {
            bytes_of(own[0].clone())
        })?;
        y = builder.call("Add", &[&y, &column])?;
    }
    if let Some(axis) = window.flat_axis {
        builder.call_with("Unsqueeze", &[&y], [("axes", ints(&[axis]))])?;
    }
    builder.stands_for(site.root());
    Ok(())
}

/// Lists of one size each, as a run computes them.
struct Lengths {
    input: Operand,
    output: Operand,
    tiles: Operand,
    /// The blocks of the padded input, which are one more than the tiles.
    blocks: Operand,
    /// The length of the output, rounded up to whole tiles.
    tiled: Operand,
}

impl Lengths {
    fn of(builder: &mut Builder, x: &Operand, window: &Window) -> Result<Self> {
        let (stride, shape) = (window.outputs * window.dilation, builder.call("Shape", &[x])?);
        let input = builder.call("Slice", &[&shape, &ints(&[2]), &ints(&[3])])?;
        let output = builder
            .call("Add", &[&input, &ints(&[window.pads[0] + window.pads[1] - window.dilation * (window.taps - 1)])])?;
        let rounded = builder.call("Add", &[&output, &ints(&[stride - 1])])?;
        let tiles = builder.call("Div", &[&rounded, &ints(&[stride])])?;
        let blocks = builder.call("Add", &[&tiles, &ints(&[1])])?;
        Ok(Self { tiled: builder.call("Mul", &[&tiles, &ints(&[stride])])?, input, output, tiles, blocks })
    }
}

/// The input in blocks of as many positions as a tile has outputs, with one block more than there are tiles.
fn padded(builder: &mut Builder, x: &Operand, window: &Window, lengths: &Lengths) -> Result<Operand> {
    let missing = builder.call("Sub", &[&lengths.tiled, &lengths.input])?;
    let missing = builder.call("Add", &[&missing, &ints(&[window.outputs * window.dilation - window.pads[0]])])?;
    let pads = builder.call_with("Concat", &[&ints(&[0, 0, window.pads[0], 0, 0]), &missing], [("axis", int(0))])?;
    builder.call("Pad", &[x, &pads])
}

/// One row of factors for each product, filled up with zeros.
fn matrix(products: &[Product], columns: i64, row: fn(&Product) -> &[f64]) -> Operand {
    let filled = |product| {
        (0..columns as usize).map(move |column| row(product).get(column).map_or(0.0, |factor| *factor as f32))
    };
    literal(Stored::floats(
        vec![products.len(), columns as usize],
        &products.iter().flat_map(filled).collect::<Vec<_>>(),
    ))
}

/// Each tile is a row of two blocks. This takes the fewest passes over memory.
fn spectra_of_rows(
    builder: &mut Builder,
    padded: &Operand,
    window: &Window,
    lengths: &Lengths,
    products: &[Product],
) -> Result<Operand> {
    let shape =
        builder.call_with("Concat", &[&ints(&[-1]), &lengths.blocks, &ints(&[window.outputs])], [("axis", int(0))])?;
    let blocks = builder.call("Reshape", &[padded, &shape])?;
    let count = builder.call_with("Squeeze", &[&lengths.tiles], [("axes", ints(&[0]))])?;
    let firsts = builder.call("Range", &[&int(0), &count, &int(1)])?;
    let firsts = reshaped(builder, &firsts, &[-1, 1], None)?;
    let pairs = builder.call("Add", &[&firsts, &ints(&[0, 1])])?;
    let tiles = builder.call_with("Gather", &[&blocks, &pairs], [("axis", int(1))])?;
    let tiles = reshaped(builder, &tiles, &[-1, 2 * window.outputs], None)?;
    builder.call_with("Gemm", &[&matrix(products, 2 * window.outputs, |own| &own.input), &tiles], [("transB", int(1))])
}

/// Each tile is a column. Transposing first parts the phases of a dilation, and makes the overlap a copy of long rows.
fn spectra_of_columns(
    builder: &mut Builder,
    padded: &Operand,
    window: &Window,
    lengths: &Lengths,
    products: &[Product],
) -> Result<Operand> {
    let blocks = reshaped(builder, padded, &[-1, window.outputs * window.dilation], None)?;
    let phases = builder.call_with("Transpose", &[&blocks], [("perm", ints(&[1, 0]))])?;
    let phases = reshaped(builder, &phases, &[window.outputs, -1], Some(&lengths.blocks))?;
    let own = builder.call("Slice", &[&phases, &ints(&[0]), &ints(&[-1]), &ints(&[2])])?;
    let next =
        builder.call("Slice", &[&phases, &ints(&[0, 1]), &ints(&[window.taps - 1, i64::MAX]), &ints(&[0, 2])])?;
    let (tiles, points) =
        (builder.call_with("Concat", &[&own, &next], [("axis", int(0))])?, window.outputs + window.taps - 1);
    let tiles = reshaped(builder, &tiles, &[points, -1], None)?;
    builder.call("MatMul", &[&matrix(products, points, |own| &own.input), &tiles])
}

/// The outputs of each block, as its row.
fn outputs(builder: &mut Builder, spectra: &Operand, window: &Window, products: &[Product]) -> Result<Operand> {
    let factors = matrix(products, window.outputs, |own| &own.output);
    if window.dilation == 1 {
        return builder.call_with("Gemm", &[spectra, &factors], [("transA", int(1))]);
    }
    let phases = builder.call_with("Gemm", &[&factors, spectra], [("transA", int(1))])?;
    let phases = reshaped(builder, &phases, &[window.outputs * window.dilation, -1], None)?;
    builder.call_with("Transpose", &[&phases], [("perm", ints(&[1, 0]))])
}

fn reshaped(builder: &mut Builder, x: &Operand, sizes: &[i64], last: Option<&Operand>) -> Result<Operand> {
    let shape = match last {
        Some(last) => builder.call_with("Concat", &[&ints(sizes), last], [("axis", int(0))])?,
        None => ints(sizes),
    };
    builder.call("Reshape", &[x, &shape])
}

fn transformed(kernels: &[f32], points: usize, taps: usize) -> Vec<u8> {
    let products = transforms::products(points, taps);
    let mut bytes = Vec::with_capacity(size_of_val(kernels) / taps * products.len());
    for Product { kernel: factors, .. } in products {
        for kernel in kernels.chunks(taps) {
            let sum: f64 = kernel.iter().zip(&factors).map(|(tap, factor)| f64::from(*tap) * factor).sum();
            bytes.extend((sum as f32).to_le_bytes());
        }
    }
    bytes
}

#[cfg(all(test, feature = "runtime"))]
mod tests {
    use super::super::testing::*;

    #[test]
    fn it_gives_the_convolution_at_any_length() {
        for_each_case(|case| {
            let points = case.one_of(&[8, 16, 24, 32]);
            let (taps, dilation, channels) = (case.size(2..points / 2 + 2), case.size(1..4), case.size(1..5));
            let [before, after] = [0, 1].map(|_| case.size(0..taps + 2));
            let (length, batch, bias) = (case.size(0..80), case.size(0..3), case.one_of(&["", ", b[3]"]));
            let (nodes, shape) = match case.size(0..3) {
                0 => (
                    format!(
                        "x: [b, {channels}, n, 1]; y = Conv(x, w[3, {channels}, {taps}, 1]{bias}, dilations=[{dilation}, 1], pads=[{before}, 0, {after}, 0])"
                    ),
                    vec![batch, channels, length, 1],
                ),
                1 => (
                    format!(
                        "x: [b, {channels}, 1, n]; y = Conv(x, w[3, {channels}, 1, {taps}]{bias}, dilations=[1, {dilation}], pads=[0, {before}, 0, {after}])"
                    ),
                    vec![batch, channels, 1, length],
                ),
                _ => (
                    format!(
                        "x: [b, {channels}, n]; y = Conv(x, w[3, {channels}, {taps}]{bias}, dilations=[{dilation}], pads=[{before}, {after}])"
                    ),
                    vec![batch, channels, length],
                ),
            };
            let error = case.rewritten(&nodes, &format!("fast-conv (model) points={points}"), "Pad").error(&shape);
            assert!(error < 1e-4, "{nodes} {shape:?} {error}");
        });
    }
}
