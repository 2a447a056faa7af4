//! Operators that multiply by a weight: products, convolutions and recurrences.

use rustc_hash::FxHashMap;

use super::Table;
use crate::lift::sizes::{
    findings::{Attention, Projection, Scores, Stated},
    roles::Role,
    survey::Site,
    ties::Slot,
};

pub(super) const RULES: Table = &[
    ("MatMul MatMulInteger ms.DynamicQuantizeMatMul ms.FusedMatMul ms.MatMulIntegerToFloat", |site| product(site, 1)),
    ("QLinearMatMul", |site| product(site, 3)),
    ("Gemm ms.FusedGemm", |site| product(site, 1)),
    ("ms.QGemm", |site| product(site, 3)),
    ("ms.MatMulNBits", product_of_blocks),
    ("Einsum", einsum),
    ("Conv ConvInteger ms.FusedConv", |site| convolution(site, 1, 0)),
    ("QLinearConv", |site| convolution(site, 3, 0)),
    ("ConvTranspose", |site| convolution(site, 1, 1)),
    ("LSTM", |site| recurrence(site, 4, Role::LstmHidden)),
    ("GRU", |site| recurrence(site, 3, Role::GruHidden)),
    ("RNN", |site| recurrence(site, 1, Role::RnnHidden)),
];

pub(super) fn note_projection(site: &mut Site, from: Slot, to: Slot, is_convolution: bool) {
    site.findings.projections.push(Projection { from, to, is_convolution, at: site.at });
}

pub(super) fn state(site: &mut Site, slot: Slot, role: Role) {
    site.findings.stated.push(Stated { slot, role, at: site.at });
}

/// `right` is the input that holds the second matrix. Those after it are biases, scales and zero points.
fn product(site: &mut Site, right: usize) -> Option<()> {
    let (rows, inner) = if site.int("transA", 0) == 0 { (-2, -1) } else { (-1, -2) };
    let (right_inner, columns) = if site.int("transB", 0) == 0 { (-2, -1) } else { (-1, -2) };
    let (from, to) = (site.input(right, right_inner)?, site.input(right, columns)?);
    site.tie(site.input(0, inner), Some(from));
    site.tie(site.output(0, -1), Some(to));
    site.tie_vectors(Some(to), right + 1..);
    if site.findings.is_fixed(site.node, right) {
        note_projection(site, from, to, false);
    } else if let Some(scores) = site.findings.scores_in(site.node, 0).filter(|scores| scores.is_normalised) {
        let Scores { heads, head_size, .. } = scores;
        site.findings.attentions.push(Attention { heads, head_size, value_size: Some(to), at: site.at });
    } else if let Some(heads) = site.output(0, -3) {
        site.findings.scores.insert(site.at, Scores { heads, head_size: from, is_normalised: false });
    }
    site.tie(Some(site.input(0, rows)?), site.output(0, -2));
    let result = site.outputs[0].axes.clone();
    for axes in [site.axes(0), site.axes(right)] {
        site.tie_ends(&axes[..axes.len() - 2], &result[..result.len().checked_sub(2)?]);
    }
    Some(())
}

pub(super) fn block_size(site: &mut Site) -> Option<Slot> {
    let size = site.attribute("block_size")?;
    state(site, size, Role::BlockSize);
    Some(size)
}

/// Each row of the weight is cut into blocks, which each have a scale and a zero point.
fn product_of_blocks(site: &mut Site) -> Option<()> {
    let (from, to) = (site.attribute("K")?, site.attribute("N")?);
    note_projection(site, from, to, false);
    site.tie(site.input(0, -1), Some(from));
    site.tie(site.output(0, -1), Some(to));
    site.tie(site.input(1, 0), Some(to));
    site.tie(site.input(5, 0), Some(to));
    if let Some((_, leading)) = site.axes(0).split_last() {
        site.tie_pairs(leading, &site.outputs[0].axes.clone());
    }
    let (blocks, bytes, block_size) = (site.input(1, 1)?, site.input(1, 2)?, block_size(site)?);
    let in_a_byte = 8_i64.checked_div(site.int("bits", 4))?;
    site.ties.product(&[from], &[blocks, block_size]);
    site.ties.multiple(block_size, in_a_byte, bytes);
    for (input, count) in [(2, 1), (3, 1), (3, in_a_byte)] {
        let count = site.ties.add_number(count);
        match site.axes(input)[..] {
            [all] => site.ties.product(&[all, count], &[to, blocks]),
            [rows, row] => {
                site.ties.tie(rows, to);
                site.ties.multiple(blocks, site.ties.number(count)?, row);
            }
            _ => {}
        }
    }
    Some(())
}

/// Axes with the same letter are tied. An equation with an ellipsis or without a result ties nothing.
fn einsum(site: &mut Site) -> Option<()> {
    let equation = site.node.constant_attribute("equation")?.stored.text()?.replace(' ', "");
    let (inputs, output) = equation.split_once("->").filter(|_| !equation.contains('.'))?;
    let mut by_letter = FxHashMap::default();
    for (letters, slots) in inputs.split(',').zip(&site.inputs).chain([(output, site.outputs.first()?)]) {
        for (letter, &axis) in letters.chars().zip(&slots.axes) {
            site.ties.tie_if_same(axis, *by_letter.entry(letter).or_insert(axis));
        }
    }
    Some(())
}

/// The weight's axis `out_axis` counts output channels. Its first axis spans all groups, and its second only one.
fn convolution(site: &mut Site, weight: usize, out_axis: usize) -> Option<()> {
    let (&[all, of_group], kernel) = site.inputs.get(weight)?.axes.split_first_chunk()?;
    let kernel = kernel.to_vec();
    let group = site.attribute("group").unwrap_or_else(|| site.ties.add_number(1));
    site.ties.set_count(group);
    let other = site.ties.add_number(site.ties.product_of(&[of_group, group])?);
    site.ties.product(&[other], &[group, of_group]);
    let (from, to) = if out_axis == 0 { (other, all) } else { (all, other) };
    site.tie(site.input(0, 1), Some(from));
    site.tie(site.output(0, 1), Some(to));
    site.tie_vectors(Some(to), weight + 1..);
    if site.ties.number(of_group) == Some(1) && site.ties.number(group) != Some(1) {
        site.ties.tie_if_same(from, to);
    } else {
        note_projection(site, from, to, true);
    }
    site.tie_pairs(&site.list("kernel_shape", usize::MAX), &kernel);
    note_patches(site, &kernel);
    site.tie(site.input(0, 0), site.output(0, 0));
    site.tie_pairs(site.axes(0).get(2..)?, site.outputs[0].axes.clone().get(2..)?);
    Some(())
}

/// A convolution cuts an image into patches if its windows are squares that touch, over a few channels.
fn note_patches(site: &mut Site, kernel: &[Slot]) -> Option<()> {
    const MOST_COLOURS: i64 = 4;
    let sides = [kernel, &site.list("strides", usize::MAX)].concat();
    let is_square =
        kernel.len() == 2 && sides.len() == 4 && sides.iter().all(|&side| site.ties.are_same(side, sides[0]));
    if site.node.op.is("Conv") && is_square && site.ties.number(site.input(0, 1)?)? <= MOST_COLOURS {
        sides.iter().for_each(|&side| site.ties.tie(side, sides[0]));
        state(site, sides[0], Role::Patch);
    }
    Some(())
}

fn recurrence(site: &mut Site, gates: i64, role: Role) -> Option<()> {
    const STATES: [usize; 2] = [5, 6];
    let (hidden, rows) = (site.input(2, 2)?, site.input(2, 1)?);
    state(site, hidden, role);
    site.tie(site.attribute("hidden_size"), Some(hidden));
    site.tie(site.input(0, -1), site.input(1, 2));
    site.tie(site.input(1, 1), Some(rows));
    site.ties.multiple(rows, gates, hidden);
    STATES.into_iter().for_each(|input| site.tie(site.input(input, -1), Some(hidden)));
    (0..site.outputs.len()).for_each(|output| site.tie(site.output(output, -1), Some(hidden)));
    site.ties.multiple(site.input(3, 1)?, 2, rows);
    Some(())
}
