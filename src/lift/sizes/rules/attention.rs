//! Operators that compute attention, or a part of it, in one node.

use super::{
    Table,
    layers::{note_projection, state},
    like_first_input,
};
use crate::lift::sizes::{
    findings::{Attention, Lookup},
    roles::Role,
    survey::Site,
    ties::Slot,
};

pub(super) const RULES: Table = &[
    ("Attention", attention),
    ("ms.Attention ms.QAttention", attention_with_projection),
    ("ms.GroupQueryAttention", group_query_attention),
    ("ms.MultiHeadAttention", multi_head_attention),
    ("RotaryEmbedding", |site| rotary_embedding(site, [1, 2])),
    ("ms.RotaryEmbedding", |site| rotary_embedding(site, [2, 3])),
    ("ms.EmbedLayerNormalization", embed_layer_normalization),
];

/// The sizes of one attention.
struct Heads {
    queries: Slot,
    keys: Slot,
    size: Slot,
}

impl Heads {
    /// `width` holds `count` heads side by side.
    fn note(site: &mut Site, queries: Slot, keys: Slot, width: Slot, count: i64) -> Option<Self> {
        let size = site.ties.add_number(site.ties.number(width)?.checked_div(count)?);
        site.ties.tie_if_same(queries, keys);
        site.findings.attentions.push(Attention { heads: queries, head_size: size, value_size: None, at: site.at });
        let heads = Self { queries, keys, size };
        // Packed inputs have no width of their own for either, and the roles are found from those.
        heads.width(site, queries);
        heads.width(site, keys);
        Some(heads)
    }

    fn width(&self, site: &mut Site, count: Slot) -> Option<Slot> {
        let width = site.ties.add_number(site.ties.product_of(&[count, self.size])?);
        site.ties.product(&[width], &[count, self.size]);
        Some(width)
    }

    /// Ties a tensor that has its heads on an axis of their own, or side by side in the last one.
    fn tie(&self, site: &mut Site, axes: &[Slot], count: Slot) {
        match *axes {
            [_, _, width] => site.ties.product(&[width], &[count, self.size]),
            [_, heads, _, size] | [_, _, heads, _, size] => site.tie_pairs(&[heads, size], &[count, self.size]),
            _ => {}
        }
    }

    /// The first input and the first output have the heads of the queries, and the other outputs are caches.
    fn tie_all(&self, site: &mut Site, keys_and_values: &[usize]) -> Option<()> {
        self.tie(site, &site.axes(0), self.queries);
        keys_and_values.iter().for_each(|&input| self.tie(site, &site.axes(input), self.keys));
        for (index, output) in site.outputs.clone().iter().enumerate().take(3) {
            self.tie(site, &output.axes, if index == 0 { self.queries } else { self.keys });
        }
        site.tie(site.input(0, 0), site.output(0, 0));
        Some(())
    }
}

fn attention(site: &mut Site) -> Option<()> {
    let heads = match site.axes(0)[..] {
        [_, queries, _, size] => Heads::note(site, queries, site.input(1, 1)?, size, 1)?,
        [_, _, width] => {
            let (queries, keys) = (site.attribute("q_num_heads")?, site.attribute("kv_num_heads")?);
            Heads::note(site, queries, keys, width, site.ties.number(queries)?)?
        }
        _ => return None,
    };
    heads.tie_all(site, &[1, 2, 4, 5])
}

/// One matrix projects the input to queries, keys and values.
fn attention_with_projection(site: &mut Site) -> Option<()> {
    let (count, from, packed) = (site.attribute("num_heads")?, site.input(1, 0)?, site.input(1, 1)?);
    note_projection(site, from, packed, false);
    site.tie(site.input(0, -1), Some(from));
    site.tie_vectors(Some(packed), 2..);
    let heads = Heads::note(site, count, count, packed, site.ties.number(count)?.checked_mul(3)?)?;
    let width = heads.width(site, count)?;
    site.ties.multiple(packed, 3, width);
    site.tie_pairs(&site.list("qkv_hidden_sizes", usize::MAX), &[width; 3]);
    heads.tie_all(site, &[])
}

fn group_query_attention(site: &mut Site) -> Option<()> {
    let (queries, keys, width) = (site.attribute("num_heads")?, site.attribute("kv_num_heads")?, site.input(0, 2)?);
    // Without keys, the first input holds the queries, the keys and the values.
    let is_packed = site.node.inputs.get(1)?.is_none();
    let packed = if is_packed { site.ties.number(keys)?.checked_mul(2)? } else { 0 };
    let heads = Heads::note(site, queries, keys, width, site.ties.number(queries)?.checked_add(packed)?)?;
    let parts = [heads.width(site, queries)?, heads.width(site, keys)?, heads.width(site, keys)?];
    site.ties.sum(width, &parts);
    tie_angles(site, [7, 8], heads.size);
    heads.tie_all(site, &[1, 2, 3, 4])
}

fn multi_head_attention(site: &mut Site) -> Option<()> {
    let (count, width) = (site.attribute("num_heads")?, site.input(0, 2).filter(|_| site.axes(0).len() == 3)?);
    let heads = Heads::note(site, count, count, width, site.ties.number(count)?)?;
    heads.tie_all(site, &[1, 2, 6, 7]);
    site.ties.multiple(site.input(3, 0)?, 3, width);
    Some(())
}

fn rotary_embedding(site: &mut Site, tables: [usize; 2]) -> Option<()> {
    like_first_input(site);
    let size = match site.axes(0)[..] {
        [_, _, _, size] => size,
        [_, _, width] => {
            let size = site.ties.number(site.input(tables[0], -1)?)?.checked_mul(2)?;
            let count = site.ties.number(width)?.checked_div(size)?;
            let (count, size) =
                (site.attribute("num_heads").unwrap_or(site.ties.add_number(count)), site.ties.add_number(size));
            site.ties.product(&[width], &[count, size]);
            size
        }
        _ => return None,
    };
    tie_angles(site, tables, size)
}

/// The tables of cosines and sines have a row for each position, and a column for each pair of a head's elements.
fn tie_angles(site: &mut Site, [cosines, sines]: [usize; 2], head_size: Slot) -> Option<()> {
    let axes = site.axes(cosines);
    site.tie_pairs(&axes, &site.axes(sines));
    site.ties.multiple(head_size, 2, *axes.last()?);
    (axes.len() == 2 && site.findings.is_fixed(site.node, cosines)).then(|| state(site, axes[0], Role::MaxPositions))
}

fn embed_layer_normalization(site: &mut Site) -> Option<()> {
    let width = site.output(0, -1)?;
    (2..=6).for_each(|input| site.tie(site.input(input, -1), Some(width)));
    site.tie(site.input(0, 0), site.output(0, 0));
    let (table, indices) = (site.node.inputs.get(2)?.clone()?, site.node.inputs[0].clone());
    let lookup = Lookup { rows: site.input(2, 0)?, width, table, indices, at: site.at };
    site.findings.lookups.push(lookup);
    state(site, site.input(3, 0)?, Role::MaxPositions);
    state(site, site.input(4, 0)?, Role::TokenTypes);
    Some(())
}
