//! Operators that compute attention in one node.

use super::Table;
use crate::infer::{
    Facts, Size,
    query::{Answer, Query},
};

pub(super) const RULES: Table = &[
    ("Attention", attention),
    ("ms.Attention ms.QAttention", attention_with_projection),
    ("ms.GroupQueryAttention", group_query_attention),
    ("ms.MultiHeadAttention", multi_head_attention),
    ("ms.EmbedLayerNormalization", embed_layer_normalization),
];

/// The inputs have their heads on an axis of their own, or side by side in the last one.
fn attention(query: &Query) -> Answer<Vec<Facts>> {
    let (batch, length) = (query.size(0, 0), query.size(0, -2));
    let has_axis_of_heads = query.sizes(0)?.len() == 4;
    let (heads, shared_heads) = match has_axis_of_heads {
        true => (query.size(0, 1), query.size(1, 1)),
        false => (query.int("q_num_heads")?.into(), query.int("kv_num_heads")?.into()),
    };
    let head_size =
        |slot: usize| if has_axis_of_heads { query.size(slot, -1) } else { query.size(slot, -1).divide(&shared_heads) };
    let total = &query.size(1, -2) + &if query.has(4) { query.size(4, 2) } else { Size::ZERO };
    let result = match has_axis_of_heads {
        true => Facts::tensor([batch.clone(), heads.clone(), length.clone(), head_size(2)]),
        false => Facts::tensor([batch.clone(), length.clone(), &heads * &head_size(2)]),
    };
    let present = |slot: usize| Facts::tensor([batch.clone(), shared_heads.clone(), total.clone(), head_size(slot)]);
    Ok(vec![result, present(1), present(2), Facts::tensor([batch.clone(), heads, length, total.clone()])])
}

/// One matrix projects the input to queries, keys and values.
fn attention_with_projection(query: &Query) -> Answer<Vec<Facts>> {
    let width = match query.ints("qkv_hidden_sizes").as_deref() {
        Some(&[_, _, values]) => values.into(),
        _ => query.size(1, 1).divide(&3_i64.into()),
    };
    Ok(vec![Facts::tensor([query.size(0, 0), query.size(0, 1), width]), Facts::of_rank(5)])
}

fn group_query_attention(query: &Query) -> Answer<Vec<Facts>> {
    let (heads, shared_heads) = (Size::from(query.int("num_heads")?), Size::from(query.int("kv_num_heads")?));
    // Without keys, the first input holds the queries, the keys and the values.
    let packed_heads = if query.has(1) { heads.clone() } else { &heads + &(&shared_heads + &shared_heads) };
    let head_size = query.size(0, 2).divide(&packed_heads);
    let result = Facts::tensor([query.size(0, 0), query.size(0, 1), &heads * &head_size]);
    let present = |slot: usize| {
        // A cache that has room for all tokens keeps its length.
        let (length, width) = match query.has(slot) {
            true => (query.size(slot, 2).larger(&query.element(6)), query.size(slot, 3)),
            false => (query.element(6), head_size.clone()),
        };
        let length = if query.flag("sliding_window_cache") { Size::Unknown } else { length };
        Facts::tensor([query.size(0, 0), shared_heads.clone(), length, width])
    };
    Ok(vec![result, present(3), present(4)])
}

fn multi_head_attention(query: &Query) -> Answer<Vec<Facts>> {
    let width = match query.sizes(2) {
        Ok([_, _, width]) => width.clone(),
        Ok([_, heads, _, head_size]) => heads * head_size,
        _ => Size::Unknown,
    };
    Ok(vec![Facts::tensor([query.size(0, 0), query.size(0, 1), width]), Facts::of_rank(4), Facts::of_rank(4)])
}

fn embed_layer_normalization(query: &Query) -> Answer<Vec<Facts>> {
    let embedded = Facts::tensor([query.size(0, 0), query.size(0, 1), query.size(2, 1)]);
    Ok(vec![embedded.clone(), Facts::tensor([query.size(0, 0)]), embedded])
}

#[cfg(test)]
mod tests {
    use crate::infer::testing::assert_infers;

    #[test]
    fn attention_has_the_length_of_its_queries_and_the_width_of_its_values() {
        assert_infers(&[
            ("q: [b, 4, n, 8]; k: [b, 2, m, 8]; v: [b, 2, m, 6]; y = Attention(q, k, v)", "[b, 4, n, 6]"),
            (
                "q: [b, n, 32]; k: [b, m, 16]; v: [b, m, 12]; y = Attention(q, k, v, q_num_heads=4, kv_num_heads=2)",
                "[b, n, 24]",
            ),
        ]);
    }
}
