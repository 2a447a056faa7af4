//! Operators that keep the order of the elements, and regroup, add or drop axes.

use super::{Table, like_first_input};
use crate::lift::sizes::{regrouping::Regrouping, survey::Site, ties::Slot};

pub(super) const RULES: Table = &[
    ("Cast CastLike Identity", |site| {
        keep_items(site);
        like_first_input(site)
    }),
    ("Reshape Flatten", reshape),
    ("Squeeze", |site| {
        keep_items(site);
        drop_axes(site, site.axes(0), site.outputs.first()?.axes.clone(), site.numbers("axes", 1)?)
    }),
    ("Unsqueeze", |site| {
        keep_items(site);
        drop_axes(site, site.outputs.first()?.axes.clone(), site.axes(0), site.numbers("axes", 1)?)
    }),
    (
        "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum \
         ReduceSumSquare",
        |site| reduce(site, site.numbers("axes", 1)?),
    ),
    ("ArgMax ArgMin", |site| reduce(site, vec![site.int("axis", 0)])),
];

fn keep_items(site: &mut Site) -> Option<()> {
    site.tie_pairs(&site.inputs.first()?.items.clone(), &site.outputs.first()?.items.clone());
    Some(())
}

fn reduce(site: &mut Site, axes: Vec<i64>) -> Option<()> {
    match site.int("keepdims", 1) {
        0 => drop_axes(site, site.axes(0), site.outputs.first()?.axes.clone(), axes),
        _ => like_first_input(site),
    }
}

/// `short` is `long` without some axes. If none are given, those of size 1 go.
fn drop_axes(site: &mut Site, long: Vec<Slot>, short: Vec<Slot>, axes: Vec<i64>) -> Option<()> {
    let mut kept = Vec::new();
    for (axis, &slot) in long.iter().enumerate() {
        let is_named = axes.contains(&(axis as i64)) || axes.contains(&(axis as i64 - long.len() as i64));
        if !(is_named || axes.is_empty() && site.ties.number(slot) == Some(1)) {
            kept.push(slot);
        }
    }
    (kept.len() == short.len()).then(|| site.tie_pairs(&kept, &short))
}

fn reshape(site: &mut Site) -> Option<()> {
    keep_items(site);
    let (before, after) = (site.axes(0), site.outputs.first()?.axes.clone());
    site.tie_pairs(&site.list("shape", 1), &after);
    // A batch of one stays the batch, though other axes of that size tell nothing.
    site.tie_pairs(before.get(..1)?, &after);
    let wanted = site.list("shape", 1).into_iter().zip(&after);
    let rest = wanted.filter(|(item, _)| site.ties.number(*item) == Some(-1)).map(|(_, axis)| *axis).next();
    let mut regrouping = Regrouping { before, after, rest };
    regrouping.relate_fixed(site.ties);
    if !regrouping.before.is_empty() {
        site.findings.regroupings.push(regrouping);
    }
    Some(())
}
