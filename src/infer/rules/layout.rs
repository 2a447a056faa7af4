//! Operators that rearrange, join or pad tensors.

use super::{Table, one};
use crate::infer::{
    Facts, Size,
    preconditions::{Assumable, Precondition},
    query::{Answer, Needed, Query, agree, broadcast, element_at, generate, resolve_axis},
};

pub(super) const RULES: Table = &[
    ("Reshape", reshape),
    ("Flatten", flatten),
    ("Squeeze", squeeze),
    ("Unsqueeze", unsqueeze),
    ("Transpose", transpose),
    ("Expand", expand),
    ("Tile", tile),
    ("Concat", concat),
    ("Split", split),
    ("Pad", pad),
    ("CenterCropPad", center_crop_pad),
    ("DepthToSpace", depth_to_space),
    ("SpaceToDepth", space_to_depth),
];

/// The first input's elements under other sizes.
fn rearranged(query: &Query, sizes: Vec<Size>) -> Answer<Vec<Facts>> {
    Ok(vec![Facts::tensor(sizes).with_elements(query.input(0)?.elements.clone())])
}

fn reshape(query: &Query) -> Answer<Vec<Facts>> {
    let (mut sizes, mut open) = (query.list("shape", 1)?.needed()?, None);
    query.require(|| list_reshape_preconditions(query, &sizes));
    for (axis, size) in sizes.iter_mut().enumerate() {
        match size {
            Size::Number(0) if !query.flag("allowzero") => *size = query.size(0, axis as i64),
            Size::Number(-1) if open.is_none() => open = Some(axis),
            Size::Number(..0) => conflict!("a shape may hold one -1, and no other negative size"),
            _ if !size.is_size_of_nonempty() && !query.is_size(size) => *size = Size::Unknown,
            _ => {}
        }
    }
    let old = query.sizes(0).unwrap_or(&[Size::Unknown]);
    let given: Vec<&Size> =
        sizes.iter().enumerate().filter(|(axis, _)| Some(*axis) != open).map(|(_, size)| size).collect();
    let (count, room) = without_common_sizes(old, given);
    match (open, count.number(), room.number()) {
        (None, Some(count), Some(room)) if count != room && !has_empty_axis(old) => {
            conflict!("the elements do not fit the shape {}", Facts::tensor(sizes))
        }
        (Some(_), Some(count), Some(room @ 1..)) if count % room != 0 && !has_empty_axis(old) => {
            conflict!("the elements do not divide into the shape {}", Facts::tensor(sizes))
        }
        (Some(axis), ..) => sizes[axis] = count.divide(&room),
        (None, ..) => {}
    }
    rearranged(query, sizes)
}

/// A computed entry is the output's dimension unless it is -1, or is 0 and copies a dimension that is not 0.
fn list_reshape_preconditions(query: &Query, entries: &[Size]) -> Vec<Precondition> {
    let inferred_axis = entries.iter().position(|entry| *entry == Size::Number(-1));
    let mut preconditions = Vec::new();
    for (axis, entry) in entries.iter().enumerate() {
        let copied = query.size(0, axis as i64);
        // ONNX Runtime rejects a 0 at an axis that the input lacks.
        let can_copy = !query.flag("allowzero") && !query.sizes(0).is_ok_and(|sizes| axis >= sizes.len());
        let changes_zero = can_copy && !copied.is_zero_with(entry);
        let mut precondition = match entry {
            Size::Number(1..) => continue,
            Size::Number(0) if !changes_zero => continue,
            // The rule handles these. An inference for which the same entry is a formula does not.
            Size::Number(_) => {
                preconditions.push(Precondition {
                    affected_axes: Vec::new(),
                    ..Precondition::new(axis, Size::Unknown, Assumable::Never)
                });
                continue;
            }
            _ if changes_zero => match entry.divide_without_remainder(&copied) {
                Some(factor) => Precondition::new(axis, &factor - &Size::ONE, Assumable::Always),
                // Two inputs may name one dimension differently, and it may be 0 in both, as the length of a KV cache is.
                None => {
                    let assumable = match copied.name() {
                        Some(_) => Assumable::UnlessCache,
                        None if copied.is_known() => Assumable::Always,
                        None => Assumable::Never,
                    };
                    Precondition::new(axis, entry - &Size::ONE, assumable)
                }
            },
            _ if query.is_size(entry) => continue,
            _ => Precondition::new(axis, entry.clone(), Assumable::Always),
        };
        precondition.affected_axes.extend(inferred_axis);
        preconditions.push(precondition);
    }
    preconditions
}

fn has_empty_axis(sizes: &[Size]) -> bool {
    sizes.contains(&Size::ZERO)
}

/// The products of both shapes, without the formulas that both have. Those may be sums, which do not divide out later.
fn without_common_sizes(old: &[Size], mut new: Vec<&Size>) -> (Size, Size) {
    let mut kept = Vec::new();
    for size in old {
        match new.iter().position(|other| size.number().is_none() && size.is_same(other)) {
            Some(position) => drop(new.swap_remove(position)),
            None => kept.push(size),
        }
    }
    (Size::product(kept), Size::product(new))
}

fn flatten(query: &Query) -> Answer<Vec<Facts>> {
    let Ok(sizes) = query.sizes(0) else { return Ok(vec![Facts::of_rank(2)]) };
    let axis = if query.int("axis")? == sizes.len() as i64 { sizes.len() } else { query.axis(sizes.len())? };
    rearranged(query, vec![Size::product(&sizes[..axis]), Size::product(&sizes[axis..])])
}

fn squeeze(query: &Query) -> Answer<Vec<Facts>> {
    let sizes = query.sizes(0)?;
    let mut is_dropped = vec![false; sizes.len()];
    match query.numbers("axes", 1)? {
        // Runtimes disagree on whether an empty list drops every axis of size 1.
        Some(axes) if axes.is_empty() => return Ok(Vec::new()),
        Some(axes) => {
            for axis in axes {
                let axis = resolve_axis(axis, sizes.len())?;
                agree(&sizes[axis], &Size::ONE, "the size of a dropped axis and 1")?;
                is_dropped[axis] = true;
            }
        }
        None => is_dropped = sizes.iter().map(|size| Some(size.number()? == 1)).collect::<Option<_>>().needed()?,
    }
    rearranged(
        query,
        sizes.iter().zip(is_dropped).filter(|(_, is_dropped)| !is_dropped).map(|(size, _)| size.clone()).collect(),
    )
}

fn unsqueeze(query: &Query) -> Answer<Vec<Facts>> {
    let mut sizes = query.sizes(0)?.to_vec();
    let rank = sizes.len() + query.list("axes", 1)?.needed()?.len();
    let Ok(Some(axes)) = query.numbers("axes", 1) else { return Ok(vec![Facts::of_rank(rank)]) };
    let mut axes = axes.into_iter().map(|axis| resolve_axis(axis, rank)).collect::<Answer<Vec<_>>>()?;
    axes.sort_unstable();
    if axes.windows(2).any(|pair| pair[0] == pair[1]) {
        conflict!("an axis is listed twice");
    }
    for axis in axes {
        sizes.insert(axis, Size::ONE);
    }
    rearranged(query, sizes)
}

fn transpose(query: &Query) -> Answer<Vec<Facts>> {
    let (perm, rank) = match (query.ints("perm"), query.sizes(0)) {
        (Some(perm), Err(_)) => return Ok(vec![Facts::of_rank(perm.len())]),
        (perm, sizes) => (perm, sizes?.len()),
    };
    let perm = perm.unwrap_or_else(|| (0..rank as i64).rev().collect());
    if perm.len() != rank || (0..rank as i64).any(|axis| !perm.contains(&axis)) {
        conflict!("{perm:?} is not an order of {rank} axes");
    }
    let sizes: Vec<Size> = perm.iter().map(|&axis| query.size(0, axis)).collect();
    let input = query.input(0)?;
    let element = |index: &[usize]| {
        let mut source = vec![0; rank];
        for (&axis, &at) in perm.iter().zip(index) {
            source[axis as usize] = at;
        }
        element_at(input, &source)
    };
    Ok(vec![generate(Facts::tensor(sizes), element)])
}

fn expand(query: &Query) -> Answer<Vec<Facts>> {
    let input = query.input(0)?;
    let sizes = broadcast(query.sizes(0)?, &query.elements(1)?)?;
    Ok(vec![generate(Facts::tensor(sizes), |index| element_at(input, index))])
}

fn tile(query: &Query) -> Answer<Vec<Facts>> {
    let Ok(sizes) = query.sizes(0) else { return Ok(vec![Facts::of_rank(query.elements(1)?.len())]) };
    match query.elements(1) {
        // At opset 1 there is a third input, and the second is a single count.
        Ok(repeats) if !query.has(2) && repeats.len() != sizes.len() => conflict!("each axis needs one count"),
        Ok(repeats) if !query.has(2) => {
            one(sizes.iter().zip(&repeats).map(|(size, count)| size * count).collect::<Vec<_>>())
        }
        _ => Ok(vec![Facts::of_rank(sizes.len())]),
    }
}

fn concat(query: &Query) -> Answer<Vec<Facts>> {
    let parts: Vec<&Facts> = query.inputs.iter().flatten().copied().collect();
    Ok(vec![joined(query, &parts, query.int("axis").unwrap_or(1))?])
}

/// Tensors side by side along an axis.
pub(super) fn joined(query: &Query, parts: &[&Facts], axis: i64) -> Answer<Facts> {
    // ONNX Runtime lets an empty part have any other sizes.
    let shapes = || parts.iter().filter_map(|part| part.sizes.as_ref());
    let mut sizes = shapes().find(|sizes| !has_empty_axis(sizes)).or(shapes().next()).needed()?.clone();
    let axis = resolve_axis(axis, sizes.len())?;
    sizes[axis] = Size::ZERO;
    for part in parts {
        match &part.sizes {
            None => sizes[axis] = Size::Unknown,
            Some(own) if own.len() != sizes.len() => conflict!("the parts have {} and {} axes", sizes.len(), own.len()),
            Some(own) => {
                sizes[axis] = &sizes[axis] + &own[axis];
                for other in (0..own.len()).filter(|other| *other != axis && !has_empty_axis(own)) {
                    sizes[other] = agree(&sizes[other], &own[other], &format!("the sizes of axis {other}"))?;
                }
            }
        }
    }
    query.require(|| {
        let is_common = |other: usize| {
            parts.iter().all(|part| part.sizes.as_ref().is_some_and(|own| own[other].is_same(&sizes[other])))
        };
        // Operands that differ in a dimension are an error only if none is empty.
        let count_elements = |part: &&Facts| part.sizes.as_ref().map_or(Size::Unknown, Size::product);
        let differing = (0..sizes.len()).filter(|&other| other != axis && !is_common(other));
        let slack = || parts.iter().map(count_elements).fold(Size::ONE, |smallest, count| smallest.smaller(&count));
        differing.map(|other| Precondition::new(other, &slack() - &Size::ONE, Assumable::Never)).collect::<Vec<_>>()
    });
    if parts.iter().all(|part| part.elements.is_none()) {
        return Ok(Facts::tensor(sizes));
    }
    let element = |index: &[usize]| {
        let mut index = index.to_vec();
        for part in parts {
            let length = part.sizes.as_ref()?[axis].number()? as usize;
            if index[axis] < length {
                return Some(element_at(part, &index).unwrap_or(Size::Unknown));
            }
            index[axis] -= length;
        }
        None
    };
    Ok(generate(Facts::tensor(sizes), element))
}

fn split(query: &Query) -> Answer<Vec<Facts>> {
    let (sizes, count) = (query.sizes(0)?, query.node.outputs.len());
    let axis = resolve_axis(query.int("axis").unwrap_or(0), sizes.len())?;
    let lengths = match query.list("split", 1) {
        Ok(Some(lengths)) if lengths.len() == count => lengths,
        Ok(None) if count > 0 => {
            let each = sizes[axis].divide_up(&count.into());
            let last = &sizes[axis] - &(&each * &(count - 1).into());
            // Without `num_outputs`, the parts are all alike.
            match query.node.attribute("num_outputs") {
                Some(_) => [vec![each; count - 1], vec![last]].concat(),
                None => vec![sizes[axis].divide(&count.into()); count],
            }
        }
        _ => vec![Size::Unknown; count],
    };
    let total = lengths.iter().fold(Size::ZERO, |total, length| &total + length);
    agree(&sizes[axis], &total, "the size of the axis and the sum of its parts")?;
    Ok(cut(query.input(0)?, axis, lengths))
}

/// The parts of a tensor of known rank that have these lengths along an axis.
pub(super) fn cut(whole: &Facts, axis: usize, lengths: Vec<Size>) -> Vec<Facts> {
    let (mut parts, mut start) = (Vec::new(), Size::ZERO);
    for length in lengths {
        let mut sizes = whole.sizes.clone().unwrap_or_default();
        sizes[axis] = length.clone();
        parts.push(generate(Facts::tensor(sizes), |index| {
            let mut source = index.to_vec();
            source[axis] += usize::try_from(start.number()?).ok()?;
            element_at(whole, &source)
        }));
        start = &start + &length;
    }
    parts
}

fn pad(query: &Query) -> Answer<Vec<Facts>> {
    let mut sizes = query.sizes(0)?.to_vec();
    let (Ok(Some(pads)), Ok(axes)) = (query.list("pads", 1), query.numbers("axes", 3)) else {
        return Ok(vec![Facts::of_rank(sizes.len())]);
    };
    let axes = axes.unwrap_or_else(|| (0..sizes.len() as i64).collect());
    if pads.len() != 2 * axes.len() {
        conflict!("{} axes need {} pads, not {}", axes.len(), 2 * axes.len(), pads.len());
    }
    for (position, &axis) in axes.iter().enumerate() {
        let axis = resolve_axis(axis, sizes.len())?;
        sizes[axis] = &(&sizes[axis] + &pads[position]) + &pads[position + axes.len()];
    }
    one(sizes)
}

fn center_crop_pad(query: &Query) -> Answer<Vec<Facts>> {
    let mut sizes = query.sizes(0)?.to_vec();
    let axes = query.ints("axes").unwrap_or_else(|| (0..sizes.len() as i64).collect());
    for (axis, size) in axes.into_iter().zip(query.elements(1)?) {
        let axis = resolve_axis(axis, sizes.len())?;
        sizes[axis] = size;
    }
    one(sizes)
}

fn depth_to_space(query: &Query) -> Answer<Vec<Facts>> {
    let ([batch, channels, height, width], block) = (query.sizes_of_rank(0)?, Size::from(query.int("blocksize")?));
    one([batch.clone(), channels.divide(&(&block * &block)), height * &block, width * &block])
}

fn space_to_depth(query: &Query) -> Answer<Vec<Facts>> {
    let ([batch, channels, height, width], block) = (query.sizes_of_rank(0)?, Size::from(query.int("blocksize")?));
    one([batch.clone(), channels * &(&block * &block), height.divide(&block), width.divide(&block)])
}

#[cfg(test)]
mod tests {
    use crate::infer::testing::assert_infers;

    #[test]
    fn rearranging_keeps_the_elements_count() {
        assert_infers(&[
            ("x: [b, n, 384]; y = Reshape(x, [0, 0, -1, 32])", "[b, n, 12, 32]"),
            ("x: [b, n, 384]; y = Reshape(x, [-1, 384])", "[b*n, 384]"),
            ("x: [128256, 32768]; y = Reshape(x, [-1, 64])", "[65667072, 64]"),
            ("x: [b, 384]; y = Reshape(x, [0, 5, 64])", "the elements do not fit the shape [b, 5, 64]"),
            ("x: [b, 1, n]; c = Conv(x, w[2, 1, 3]); s = Shape(c); f = Flatten(c); y = Reshape(f, s)", "[b, 2, n - 2]"),
            ("a: [past, 4]; b: [n, 4]; y = Concat(a, b, axis=0)", "[n + past, 4]"),
            ("a: [2, 3]; b: [4, 5]; y = Concat(a, b, axis=0)", "the sizes of axis 1 are 3 and 5, and must be equal"),
            ("x: [a, b]; y = Transpose(x, perm=[0, 2])", "[0, 2] is not an order of 2 axes"),
            ("x: [n]; p = Reshape([1, 2], [2, 1]); q = Transpose(p); r = Reshape(q, [-1]); y = Pad(x, r)", "[n + 3]"),
        ]);
    }
}
