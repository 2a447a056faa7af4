//! Operators that move, join, cut or repeat axes, or that read or make a shape.

use super::{Table, like_first_input};
use crate::lift::sizes::{findings::Lookup, survey::Site, ties::Slot};

pub(super) const RULES: Table = &[
    ("Shape", shape),
    ("ConstantOfShape RandomNormal RandomUniform", |site| has_shape(site, site.list("shape", 0))),
    ("Expand", |site| {
        has_shape(site, site.list("shape", 1));
        has_shape(site, site.axes(0))
    }),
    ("Resize", |site| {
        has_shape(site, site.list("sizes", 3));
        like_first_input(site)
    }),
    ("Range", range),
    ("Tile", tile),
    ("Transpose", transpose),
    ("Concat", concat),
    ("Split", split),
    ("Slice", slice),
    ("Gather", |site| gather(site, site.int("axis", 0))),
    ("GatherElements", |site| has_shape(site, site.axes(1))),
    ("GatherND", |site| {
        let indices = site.axes(1);
        site.tie_pairs(indices.split_last()?.1, &site.outputs.first()?.axes.clone());
        let kept = site.outputs[0].axes.get(indices.len() - 1..)?.to_vec();
        site.tie_ends(&site.axes(0), &kept);
        Some(())
    }),
    ("ms.GatherBlockQuantized", gather_blocks),
];

fn has_shape(site: &mut Site, sizes: Vec<Slot>) -> Option<()> {
    site.tie_ends(&sizes, &site.outputs.first()?.axes.clone());
    Some(())
}

fn shape(site: &mut Site) -> Option<()> {
    let start = site.inputs.first()?.position(site.int("start", 0))?;
    site.tie_pairs(&site.axes(0)[start..], &site.outputs.first()?.items.clone());
    Some(())
}

fn range(site: &mut Site) -> Option<()> {
    let (start, end) = (*site.list("start", 0).first()?, *site.list("limit", 1).first()?);
    let length = site.output(0, 0)?;
    (site.ties.number(start)? == 0).then(|| site.ties.tie_if_same(end, length))
}

fn tile(site: &mut Site) -> Option<()> {
    for (axis, repeats) in site.list("repeats", 1).into_iter().enumerate() {
        let (before, after) = (site.input(0, axis as i64)?, site.output(0, axis as i64)?);
        site.ties.product(&[after], &[repeats, before]);
    }
    like_first_input(site)
}

fn transpose(site: &mut Site) -> Option<()> {
    let mut order = site.numbers("perm", usize::MAX)?;
    if order.is_empty() {
        order = (0..site.axes(0).len() as i64).rev().collect();
    }
    for (to, from) in order.into_iter().enumerate() {
        site.tie(site.input(0, from), site.output(0, to as i64));
    }
    Some(())
}

/// Ties all axes but one of a tensor and its parts, and returns the parts' sizes along that one.
fn tie_across(site: &mut Site, whole: &[Slot], parts: Vec<Vec<Slot>>, axis: usize) -> Vec<Slot> {
    let mut along = Vec::new();
    for part in parts.iter().filter(|part| part.len() == whole.len()) {
        along.push(part[axis]);
        (0..whole.len()).filter(|other| *other != axis).for_each(|other| site.ties.tie(whole[other], part[other]));
    }
    along
}

fn concat(site: &mut Site) -> Option<()> {
    let whole = site.outputs.first()?.clone();
    let axis = whole.position(site.int("axis", 0))?;
    let parts = tie_across(site, &whole.axes, site.inputs.iter().map(|part| part.axes.clone()).collect(), axis);
    site.ties.sum(whole.axes[axis], &parts);
    if axis == 0 && !whole.items.is_empty() {
        let mut items = Vec::new();
        for part in &site.inputs {
            // The items of a part that inference does not follow tie nothing, but they take their places.
            let count = usize::try_from(site.ties.product_of(&part.axes)?).ok()?;
            let own = whole.items.get(items.len()..items.len() + count)?;
            items.extend(if part.items.len() == count { &part.items } else { own });
        }
        site.tie_pairs(&items, &whole.items);
    }
    Some(())
}

fn split(site: &mut Site) -> Option<()> {
    let whole = site.inputs.first()?.clone();
    let axis = whole.position(site.int("axis", 0))?;
    let parts = tie_across(site, &whole.axes, site.outputs.iter().map(|part| part.axes.clone()).collect(), axis);
    site.tie_pairs(&site.list("split", 1), &parts);
    if parts.iter().all(|&part| site.ties.are_same(part, parts[0])) {
        parts.iter().for_each(|&part| site.ties.tie(part, parts[0]));
    }
    site.ties.sum(whole.axes[axis], &parts);
    Some(())
}

fn slice(site: &mut Site) -> Option<()> {
    like_first_input(site);
    let (starts, ends) = (site.list("starts", 1), site.list("ends", 2));
    let (axes, steps) = (site.numbers("axes", 3)?, site.numbers("steps", 4)?);
    for (index, (&start, &end)) in starts.iter().zip(&ends).enumerate() {
        let axis = axes.get(index).copied().unwrap_or(index as i64);
        let (whole, part) = (site.input(0, axis)?, site.output(0, axis)?);
        if site.inputs[0].position(axis) == Some(0) {
            note_lookup(site, None);
        }
        let step = steps.get(index).copied().unwrap_or(1);
        if step == 1 {
            cut(site, whole, start, end, part);
        } else {
            site.ties.multiple(whole, step, part);
        }
    }
    Some(())
}

fn cut(site: &mut Site, whole: Slot, start: Slot, end: Slot, part: Slot) -> Option<()> {
    let (length, first) = (site.ties.number(whole)?, site.ties.number(start)?);
    let list = site.inputs[0].clone();
    if let (1, Some(first)) = (list.axes.len(), usize::try_from(if first < 0 { first + length } else { first }).ok()) {
        site.tie_pairs(list.items.get(first..).unwrap_or_default(), &site.outputs[0].items.clone());
    }
    site.ties.tie_if_same(end, whole);
    let end = if site.ties.number(end)? >= length { whole } else { end };
    // Where one slice of a value ends and another starts, both mean the same position.
    for position in [start, end] {
        if let Some(number @ 1..) = site.ties.number(position) {
            site.ties.tie(position, *site.cuts.entry((whole, number)).or_insert(position));
        }
    }
    (first >= 0).then(|| site.ties.sum(end, &[start, part]))
}

fn gather(site: &mut Site, axis: i64) -> Option<()> {
    let axis = site.inputs.first()?.position(axis)?;
    let (data, result) = (site.axes(0), site.outputs.first()?.clone());
    site.tie_pairs(&[&data[..axis], &site.axes(1), &data[axis + 1..]].concat(), &result.axes);
    if axis == 0 {
        note_lookup(site, Some(1));
    }
    let items = site.inputs[0].items.clone();
    for (index, &picked) in site.numbers("indices", 1)?.into_iter().zip(&result.items).filter(|_| data.len() == 1) {
        let index = usize::try_from(if index < 0 { index + items.len() as i64 } else { index }).ok()?;
        site.ties.tie_if_same(*items.get(index)?, picked);
    }
    Some(())
}

/// The table packs several elements into a byte, and has a scale for each block of them.
fn gather_blocks(site: &mut Site) -> Option<()> {
    gather(site, site.int("gather_axis", 0));
    site.tie(site.input(0, 0), site.input(2, 0));
    let (width, packed) = (site.output(0, -1)?, site.input(0, -1)?);
    site.ties.multiple(width, site.ties.number(width)?.checked_div(site.ties.number(packed)?)?, packed);
    let block_size = super::layers::block_size(site)?;
    site.ties.product(&[width], &[site.input(2, -1)?, block_size]);
    Some(())
}

fn note_lookup(site: &mut Site, indices: Option<usize>) -> Option<()> {
    let &[rows, _] = &site.inputs[0].axes[..] else { return None };
    let indices = indices.and_then(|input| site.node.inputs.get(input)?.clone());
    let lookup = Lookup { rows, width: site.output(0, -1)?, table: site.node.inputs[0].clone()?, indices, at: site.at };
    site.findings.is_fixed(site.node, 0).then(|| site.findings.lookups.push(lookup))
}
