//! Operators that broadcast or normalise, with the arithmetic on lists of sizes.

use super::{Table, like_first_input};
use crate::lift::sizes::{
    survey::Site,
    ties::{Slot, Ties},
};

pub(super) const RULES: Table = &[
    ("Add", add),
    ("Sub", |site| compute(site, |ties, a, b, result| ties.sum(a, &[result, b]))),
    ("Mul", |site| compute(site, multiply)),
    ("Div", divide),
    ("Where", choose),
    (
        "And BitShift BitwiseAnd BitwiseOr BitwiseXor Equal Greater GreaterOrEqual LayerNormalization Less LessOrEqual \
         Max Mean Min Mod Or Pow PRelu RMSNormalization SimplifiedLayerNormalization Sum Xor ms.BiasGelu ms.FastGelu \
         ms.QLinearAdd ms.QLinearMul",
        broadcast,
    ),
    ("ms.SkipLayerNormalization ms.SkipSimplifiedLayerNormalization", |site| {
        site.findings.summed.extend(site.output(0, -1));
        broadcast(site)
    }),
    ("BatchNormalization GroupNormalization InstanceNormalization", |site| along(site, 1)),
    ("DequantizeLinear QuantizeLinear ms.DequantizeLinear ms.QuantizeLinear", |site| along(site, site.int("axis", 1))),
];

fn broadcast(site: &mut Site) -> Option<()> {
    let result = site.outputs.first()?.axes.clone();
    for other in [site.inputs.clone(), site.outputs.clone()].concat() {
        site.tie_ends(&other.axes, &result);
    }
    Some(())
}

/// The other inputs have an item for each position along one axis of the first.
fn along(site: &mut Site, axis: i64) -> Option<()> {
    site.tie_vectors(site.input(0, axis), 1..);
    like_first_input(site)
}

fn add(site: &mut Site) -> Option<()> {
    if !site.findings.is_fixed(site.node, 0) && !site.findings.is_fixed(site.node, 1) {
        site.findings.summed.extend(&site.outputs.first()?.axes);
    }
    compute(site, |ties, a, b, result| ties.sum(result, &[a, b]))
}

fn multiply(ties: &mut Ties, a: Slot, b: Slot, result: Slot) {
    match (ties.number(a), ties.number(b)) {
        (Some(_), Some(_)) => ties.product(&[result], &[a, b]),
        (Some(2..), None) if ties.factor(b).is_none() => ties.set_factor(result, a),
        (None, Some(2..)) if ties.factor(a).is_none() => ties.set_factor(result, b),
        _ => {}
    }
}

fn divide(site: &mut Site) -> Option<()> {
    compute(site, |ties, a, b, result| ties.product(&[a], &[result, b]));
    let division = (item(site, 0, 0)?, item(site, 1, 0)?);
    site.findings.divisions.push(division);
    Some(())
}

/// Relates each item of the result to the two that it is computed from.
fn compute(site: &mut Site, relate: fn(&mut Ties, Slot, Slot, Slot)) -> Option<()> {
    broadcast(site);
    for (index, &result) in site.outputs.first()?.items.iter().enumerate() {
        let (a, b) = (item(site, 0, index)?, item(site, 1, index)?);
        relate(site.ties, a, b, result);
    }
    Some(())
}

/// Exporters pass a shape through `Where`, to replace each -1 in it.
fn choose(site: &mut Site) -> Option<()> {
    broadcast(site);
    for (index, &result) in site.outputs.first()?.items.iter().enumerate() {
        let is_first = site.ties.number(item(site, 0, index)?).map(|condition| condition != 0);
        let chosen = item(site, if is_first == Some(true) { 1 } else { 2 }, index)?;
        site.ties.tie_if_same(chosen, result);
    }
    Some(())
}

/// The item of an input that goes into an item of the result.
fn item(site: &Site, input: usize, index: usize) -> Option<Slot> {
    match &site.inputs.get(input)?.items[..] {
        [only] => Some(*only),
        items if items.len() == site.outputs.first()?.items.len() => items.get(index).copied(),
        _ => None,
    }
}
