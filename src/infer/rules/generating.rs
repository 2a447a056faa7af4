//! Operators whose result has a shape that their inputs or attributes state.

use super::{Table, one};
use crate::infer::{
    Facts, Size,
    query::{Answer, Needed, Query, generate, resolve_axis},
};

pub(super) const RULES: Table = &[
    ("Shape", shape),
    ("Size", |query| Ok(vec![Facts::scalar(query.sizes(0).map_or(Size::Unknown, Size::product))])),
    ("ConstantOfShape", constant_of_shape),
    ("RandomNormal RandomUniform", |query| one(query.list("shape", 0)?.needed()?)),
    ("Range", range),
    ("OneHot", one_hot),
    ("BlackmanWindow HammingWindow HannWindow", |query| one([query.element(0)])),
    ("MelWeightMatrix", |query| one([onesided(&query.element(1)), query.element(0)])),
    ("Multinomial", |query| one([query.size(0, 0), query.int("sample_size")?.into()])),
    ("AffineGrid", affine_grid),
    ("DFT", dft),
    ("STFT", stft),
    ("ImageDecoder", |_| Ok(vec![Facts::of_rank(3)])),
];

fn shape(query: &Query) -> Answer<Vec<Facts>> {
    let Ok(sizes) = query.sizes(0) else { return Ok(vec![Facts::of_rank(1)]) };
    let rank = sizes.len() as i64;
    let position = |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
    let (start, end) = (position(query.int("start").unwrap_or(0)), position(query.int("end").unwrap_or(rank)));
    Ok(vec![Facts::list(sizes[start..end.max(start)].to_vec())])
}

fn constant_of_shape(query: &Query) -> Answer<Vec<Facts>> {
    let value = query.attribute("value").and_then(|value| Facts::of_constant(&value).elements?.pop());
    Ok(vec![generate(Facts::tensor(query.elements(0)?), |_| value.clone())])
}

fn range(query: &Query) -> Answer<Vec<Facts>> {
    let [start, limit, delta] = [0, 1, 2].map(|slot| query.element(slot));
    let length = match delta.number() {
        Some(step) if step > 0 => (&limit - &start).divide_up(&delta),
        Some(step) if step < 0 => (&start - &limit).divide_up(&-&delta),
        _ => Size::Unknown,
    };
    let element = |index: &[usize]| Some(&start + &(&delta * &index[0].into()));
    Ok(vec![generate(Facts::tensor([query.at_least_zero(length)]), element)])
}

fn one_hot(query: &Query) -> Answer<Vec<Facts>> {
    let mut sizes = query.sizes(0)?.to_vec();
    let literal = query.floats("depth", 1).ok().and_then(|depth| Some(Size::from(*depth.first()? as i64)));
    sizes.insert(query.axis(sizes.len() + 1)?, literal.unwrap_or_else(|| query.element(1)));
    one(sizes)
}

/// The result has the batch, the spatial sizes, and one coordinate for each of those.
fn affine_grid(query: &Query) -> Answer<Vec<Facts>> {
    let [batch, _, spatial @ ..] = &query.elements(1)?[..] else { return Ok(Vec::new()) };
    one([std::slice::from_ref(batch), spatial, &[spatial.len().into()]].concat())
}

/// The frequencies of a real signal of this length that are not mirror images.
fn onesided(length: &Size) -> Size {
    &length.divide(&2_i64.into()) + &Size::ONE
}

fn dft(query: &Query) -> Answer<Vec<Facts>> {
    let mut sizes = query.sizes(0)?.to_vec();
    let axis = match query.int("axis") {
        Ok(axis) => axis,
        Err(_) if query.has(2) => match query.element(2).number() {
            Some(axis) => axis,
            None => return Ok(vec![Facts::of_rank(sizes.len())]),
        },
        Err(_) => -2,
    };
    let (axis, last) = (resolve_axis(axis, sizes.len())?, sizes.len() - 1);
    let given = query.has(1).then(|| query.element(1));
    (sizes[axis], sizes[last]) = match (query.flag("onesided"), query.flag("inverse")) {
        (true, true) => (given.unwrap_or_else(|| &(&sizes[axis] - &Size::ONE) * &2_i64.into()), Size::ONE),
        (true, false) => (onesided(given.as_ref().unwrap_or(&sizes[axis])), 2_i64.into()),
        (false, _) => (given.unwrap_or_else(|| sizes[axis].clone()), 2_i64.into()),
    };
    one(sizes)
}

fn stft(query: &Query) -> Answer<Vec<Facts>> {
    let frame = if query.has(3) { query.element(3) } else { query.size(2, 0) };
    let frames = &(&query.size(0, 1) - &frame).divide(&query.element(1)) + &Size::ONE;
    one([query.size(0, 0), frames, if query.flag("onesided") { onesided(&frame) } else { frame }, 2_i64.into()])
}

#[cfg(test)]
mod tests {
    use crate::infer::testing::assert_infers;

    #[test]
    fn stated_sizes_become_shapes() {
        assert_infers(&[
            ("x: [a, b, c]; s = Shape(x, start=1); y = ConstantOfShape(s)", "[b, c]"),
            ("x: [n]; s = Size(x); y = Range(3, s, 1)", "[max(n - 3, 0)]"),
            ("y = Range(10, 1, -4)", "[3]"),
            ("s: i64[3]; y = ConstantOfShape(s)", "[?, ?, ?]"),
            ("s: i64[n]; y = ConstantOfShape(s)", "[..]"),
        ]);
    }
}
