//! Convolutions, pooling and resizing: operators over the spatial axes, which follow those of the batch and the channels.

use super::{Table, one};
use crate::infer::{
    Facts, Size,
    preconditions::{Assumable, Precondition},
    query::{Answer, Needed, Query, agree, resolve_axis},
};

pub(super) const RULES: Table = &[
    ("Conv ConvInteger DeformConv ms.FusedConv", |query| convolution(query, 1)),
    ("QLinearConv", |query| convolution(query, 3)),
    ("ConvTranspose", transposed_convolution),
    ("AveragePool LpPool MaxPool", pool),
    ("GlobalAveragePool GlobalLpPool GlobalMaxPool", global_pool),
    (
        "MaxUnpool",
        |query| if query.has(2) { one(query.elements(2)?) } else { Ok(vec![Facts::of_rank(query.sizes(0)?.len())]) },
    ),
    ("MaxRoiPool", |query| {
        one([vec![query.size(1, 0), query.size(0, 1)], query.list("pooled_shape", 2)?.needed()?].concat())
    }),
    ("RoiAlign", |query| {
        one([query.size(1, 0), query.size(0, 1), query.int("output_height")?.into(), query.int("output_width")?.into()])
    }),
    ("GridSample ms.GridSample", grid_sample),
    ("Col2Im", col_to_image),
    ("Resize Upsample", resize),
    ("CausalConvWithState", |query| one(query.sizes(0)?)),
];

/// How a kernel moves along one axis.
struct Window {
    /// The length that it covers, with its dilation.
    span: Size,
    stride: Size,
    pad_before: Size,
    padding: Size,
}

fn windows(query: &Query, kernel: &[Size]) -> Answer<Vec<Window>> {
    let list = |name: &str, length: usize, default: i64| match query.ints(name).filter(|list| !list.is_empty()) {
        Some(list) if list.len() != length => conflict!("`{name}` has {} entries, and needs {length}", list.len()),
        list => Ok(list.unwrap_or_else(|| vec![default; length])),
    };
    let rank = kernel.len();
    let (strides, dilations) = (list("strides", rank, 1)?, list("dilations", rank, 1)?);
    let pads = if query.says("auto_pad", "VALID") { vec![0; 2 * rank] } else { list("pads", 2 * rank, 0)? };
    let window = |axis: usize| Window {
        span: &(&(&kernel[axis] - &Size::ONE) * &dilations[axis].into()) + &Size::ONE,
        stride: strides[axis].into(),
        pad_before: pads[axis].into(),
        padding: &Size::from(pads[axis]) + &pads[axis + rank].into(),
    };
    Ok((0..rank).map(window).collect())
}

/// Returns by how much the padded input exceeds the window on a spatial axis. The formulas need that to be 0 or more.
fn compute_slack(query: &Query, spatial_axis: usize, size: &Size, window: &Window) -> Size {
    let slack = &(size + &window.padding) - &window.span;
    if window.stride != Size::ONE && !pads_to_same(query) {
        query.require(|| [Precondition::new(spatial_axis + 2, slack.clone(), Assumable::Always)]);
    }
    slack
}

fn pads_to_same(query: &Query) -> bool {
    query.says("auto_pad", "SAME_UPPER") || query.says("auto_pad", "SAME_LOWER")
}

/// The sizes of the input, which has an axis for each of the kernel's and two more.
fn image(query: &Query, spatial_axes: usize) -> Answer<Vec<Size>> {
    match query.sizes(0) {
        Ok(sizes) if sizes.len() != spatial_axes + 2 => {
            conflict!("the kernel needs an input with {} axes", spatial_axes + 2)
        }
        Ok(sizes) => Ok(sizes.to_vec()),
        Err(_) => Ok(vec![Size::Unknown; spatial_axes + 2]),
    }
}

/// `weight` is the slot of the kernel.
fn convolution(query: &Query, weight: usize) -> Answer<Vec<Facts>> {
    let [filters, per_group, kernel @ ..] = query.sizes(weight)? else { return Ok(Vec::new()) };
    let mut sizes = image(query, kernel.len())?;
    agree(
        &sizes[1],
        &(per_group * &query.int("group").unwrap_or(1).into()),
        "the channels of the input and of the kernel",
    )?;
    sizes[1] = filters.clone();
    for (axis, (size, window)) in sizes[2..].iter_mut().zip(windows(query, kernel)?).enumerate() {
        let slack = compute_slack(query, axis, size, &window);
        *size = match slack.number() {
            _ if pads_to_same(query) => size.divide_up(&window.stride),
            // ONNX Runtime rounds towards 0 here, and may still make one step.
            Some(..0) => Size::Unknown,
            _ => &slack.divide(&window.stride) + &Size::ONE,
        };
    }
    one(sizes)
}

fn transposed_convolution(query: &Query) -> Answer<Vec<Facts>> {
    let [channels, per_group, kernel @ ..] = query.sizes(1)? else { return Ok(Vec::new()) };
    let mut sizes = image(query, kernel.len())?;
    agree(&sizes[1], channels, "the channels of the input and of the kernel")?;
    sizes[1] = per_group * &query.int("group")?.into();
    let (stated, extra) =
        (query.ints("output_shape").unwrap_or_default(), query.ints("output_padding").unwrap_or_default());
    for (axis, window) in windows(query, kernel)?.into_iter().enumerate() {
        let size = &mut sizes[axis + 2];
        let spread = &(&(&*size - &Size::ONE) * &window.stride) + &window.span;
        let spread = &spread + &extra.get(axis).copied().unwrap_or(0).into();
        // The stated shape may start with the batch and the channels.
        *size = match stated.len().checked_sub(kernel.len()) {
            Some(skipped) => stated[skipped + axis].into(),
            None if pads_to_same(query) => spread.smaller(&(&*size * &window.stride)),
            None => &spread - &window.padding,
        };
    }
    one(sizes)
}

fn pool(query: &Query) -> Answer<Vec<Facts>> {
    let kernel = query.list("kernel_shape", 1)?.needed()?;
    let mut sizes = image(query, kernel.len())?;
    let is_dilated = query.ints("dilations").is_some_and(|dilations| dilations.iter().any(|dilation| *dilation != 1));
    for (axis, (size, window)) in sizes[2..].iter_mut().zip(windows(query, &kernel)?).enumerate() {
        let slack = compute_slack(query, axis, size, &window);
        *size = match slack.number() {
            // ONNX Runtime pads a dilated window in its own way, and rounds towards 0.
            _ if pads_to_same(query) && is_dilated => Size::Unknown,
            _ if pads_to_same(query) => size.divide_up(&window.stride),
            Some(..0) => Size::Unknown,
            // A window that would start in the padding at the end is left out.
            _ if query.flag("ceil_mode") => (&slack.divide_up(&window.stride) + &Size::ONE)
                .smaller(&(&*size + &window.pad_before).divide_up(&window.stride)),
            _ => &slack.divide(&window.stride) + &Size::ONE,
        };
    }
    Ok(vec![Facts::tensor(sizes); 2])
}

fn global_pool(query: &Query) -> Answer<Vec<Facts>> {
    let mut sizes = query.sizes(0)?.to_vec();
    sizes.get_mut(2..).needed()?.fill(Size::ONE);
    one(sizes)
}

fn grid_sample(query: &Query) -> Answer<Vec<Facts>> {
    let [batch, spatial @ .., _] = query.sizes(1)? else { return Ok(Vec::new()) };
    one([&[batch.clone(), query.size(0, 1)], spatial].concat())
}

fn col_to_image(query: &Query) -> Answer<Vec<Facts>> {
    let channels = query.size(0, 1).divide(&Size::product(&query.elements(2)?));
    one([vec![query.size(0, 0), channels], query.elements(1)?].concat())
}

fn resize(query: &Query) -> Answer<Vec<Facts>> {
    let mut sizes = query.sizes(0)?.to_vec();
    let axes = query.ints("axes").unwrap_or_else(|| (0..sizes.len() as i64).collect());
    // Up to opset 10, the scales are the second input.
    let scales_slot = if query.inputs.len() > 2 { 2 } else { 1 };
    let is_cropped = query.says("coordinate_transformation_mode", "tf_crop_and_resize");
    let scales = query.floats("scales", scales_slot).ok().filter(|scales| scales.len() == axes.len() && !is_cropped);
    let keeps_ratio = query.node.attribute("keep_aspect_ratio_policy").is_some();
    let stated = query.elements(3).ok().filter(|stated| stated.len() == axes.len() && !keeps_ratio);
    for (position, axis) in axes.into_iter().enumerate() {
        let axis = resolve_axis(axis, sizes.len())?;
        sizes[axis] = match (&stated, &scales) {
            (Some(stated), _) => stated[position].clone(),
            (None, Some(scales)) => scaled(&sizes[axis], scales[position]),
            (None, None) => Size::Unknown,
        };
    }
    one(sizes)
}

/// ONNX Runtime multiplies in `f32`, so a formula is exact only for a whole scale or one that halves.
fn scaled(size: &Size, scale: f64) -> Size {
    let inverse = 1.0 / scale;
    match size {
        Size::Number(size) => Size::Number((*size as f32 * scale as f32) as i64),
        _ if scale.fract() == 0.0 => size * &(scale as i64).into(),
        _ if inverse.fract() == 0.0 && (inverse as u64).is_power_of_two() => size.divide(&(inverse as i64).into()),
        _ => Size::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use crate::infer::testing::assert_infers;

    #[test]
    fn windows_shrink_and_grow_the_spatial_axes() {
        assert_infers(&[
            ("x: [b, 3, n]; w: [8, 3, 3]; y = Conv(x, w, pads=[1, 1])", "[b, 8, n]"),
            ("x: [b, 3, n]; w: [8, 3, 3]; y = Conv(x, w, pads=[1, 1], strides=[2])", "[b, 8, (n + 1)//2]"),
            (
                "x: [b, 4, n]; w: [8, 3, 3]; y = Conv(x, w)",
                "the channels of the input and of the kernel are 4 and 3, and must be equal",
            ),
            ("x: [b, 8, n]; w: [8, 2, 4]; y = ConvTranspose(x, w, pads=[1, 1], strides=[2])", "[b, 2, 2*n]"),
            ("x: [b, 1, 2]; y = MaxPool(x, kernel_shape=[1], strides=[2], ceil_mode=1)", "[b, 1, 1]"),
            ("x: [b, n]; y = Resize(x, _, [1.0, 2.0])", "[b, 2*n]"),
            ("x: [b, n]; y = Resize(x, _, [1.0, 0.3])", "[b, ?]"),
        ]);
    }
}
