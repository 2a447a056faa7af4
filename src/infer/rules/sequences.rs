//! Sequences whose length is known, as exporters make them to unbind a tensor.

use super::{
    Table,
    layout::{cut, joined},
    one,
};
use crate::infer::{
    Facts, Size,
    facts::MOST_ELEMENTS,
    query::{Answer, Needed, Query},
};

pub(super) const RULES: Table = &[
    ("SequenceEmpty SequenceConstruct", |query| sequence(query.inputs.iter().flatten().copied().cloned().collect())),
    ("SequenceAt", |query| Ok(vec![items(query)?[position(query, 1, 0)?].clone()])),
    ("SequenceLength", |query| Ok(vec![Facts::scalar(items(query).map_or(Size::Unknown, |items| items.len().into()))])),
    ("SequenceInsert", insert),
    ("SequenceErase", erase),
    ("SplitToSequence", split_to_sequence),
    ("ConcatFromSequence", concat_from_sequence),
    ("OptionalHasElement", |_| one([])),
];

/// A long one is not followed, since each operator on it copies all its items.
fn sequence(items: Vec<Facts>) -> Answer<Vec<Facts>> {
    Ok(vec![Facts { items: Some(items).filter(|items| items.len() <= MOST_ELEMENTS), ..Facts::default() }])
}

fn items<'a>(query: &Query<'a>) -> Answer<&'a [Facts]> {
    query.input(0)?.items.as_deref().needed()
}

/// The position in an input, or else the last one. There are `extra` more of them than the sequence has items.
fn position(query: &Query, slot: usize, extra: i64) -> Answer<usize> {
    let length = items(query)?.len() as i64;
    let given = if query.has(slot) { query.element(slot).number().needed()? } else { length - 1 + extra };
    if !(-length..length + extra).contains(&given) {
        conflict!("a sequence of {length} has no position {given}");
    }
    Ok(if given < 0 { given + length } else { given } as usize)
}

fn insert(query: &Query) -> Answer<Vec<Facts>> {
    let mut items = items(query)?.to_vec();
    items.insert(position(query, 2, 1)?, query.input(1)?.clone());
    sequence(items)
}

fn erase(query: &Query) -> Answer<Vec<Facts>> {
    let mut items = items(query)?.to_vec();
    items.remove(position(query, 1, 0)?);
    sequence(items)
}

fn split_to_sequence(query: &Query) -> Answer<Vec<Facts>> {
    let (whole, sizes) = (query.input(0)?, query.sizes(0)?);
    let axis = query.axis(sizes.len())?;
    if query.sizes(1).is_ok_and(|split| split.len() == 1) {
        return sequence(cut(whole, axis, query.elements(1)?));
    }
    let each = if query.has(1) { query.sizes(1).map(|_| query.element(1))? } else { Size::ONE };
    let (total, each) = sizes[axis].number().zip(each.number()).needed()?;
    let starts = (0..total).step_by(usize::try_from(each).ok().filter(|each| *each > 0).needed()?);
    let lengths = starts.take(MOST_ELEMENTS + 1).map(|start| each.min(total - start).into()).collect();
    let mut parts = cut(whole, axis, lengths);
    if !query.flag("keepdims") {
        // The standard ignores the attribute where the lengths are given, and ONNX Runtime does not.
        if query.has(1) {
            return Ok(Vec::new());
        }
        for sizes in parts.iter_mut().filter_map(|part| part.sizes.as_mut()) {
            sizes.remove(axis);
        }
    }
    sequence(parts)
}

fn concat_from_sequence(query: &Query) -> Answer<Vec<Facts>> {
    let mut items = items(query)?.to_vec();
    for sizes in items.iter_mut().filter_map(|item| item.sizes.as_mut()).filter(|_| query.flag("new_axis")) {
        sizes.insert(query.axis(sizes.len() + 1)?, Size::ONE);
    }
    Ok(vec![joined(query, &items.iter().collect::<Vec<_>>(), query.int("axis")?)?])
}

#[cfg(test)]
mod tests {
    use crate::infer::testing::assert_infers;

    #[test]
    fn a_sequence_of_known_length_keeps_the_shapes_of_its_items() {
        assert_infers(&[
            ("x: [n, 5]; s = SplitToSequence(x, 2, axis=1); y = SequenceAt(s, -1)", "[n, 1]"),
            ("x: [n]; s = SequenceConstruct(x, x); y = ConcatFromSequence(s, axis=0, new_axis=1)", "[2, n]"),
            ("x: [n]; s = SequenceConstruct(x); y = SequenceAt(s, 1)", "a sequence of 1 has no position 1"),
        ]);
    }
}
