//! Replaces a gather that takes every element in order by a change of shape.
//!
//! Hugging Face's masks are written as `mask[batch_index, key_index]`, with a `Range` for each index.

use super::{
    chains::unit_axes,
    fills::literal_number,
    nodes::{axes_literal, input, numbers, output, recast, set_list},
    simplify::{Rewrite, Sweep, Table},
    terms::{self, Term},
};
use crate::{
    graph::{Node, Operand},
    infer::Size,
    numbers::Number,
};

pub(super) const RULES: Table = &[("Gather", by_flat_index), ("GatherND", by_coordinates)];

/// No exporter takes more nodes to make an index.
const DEEPEST: usize = 6;

/// For a tensor whose every element is a weighted sum of its own coordinates, the weight of each axis.
pub(super) fn strides(sweep: &Sweep, index: &Operand, depth: usize) -> Option<Vec<Size>> {
    let node = sweep.producer(index).filter(|_| depth < DEEPEST)?;
    let sizes = sweep.editor.sizes(index)?;
    // An operand that is broadcast keeps its strides only on the axes that it has in full.
    let widened = |operand: &Operand| {
        let (own, inner) = (sweep.editor.sizes(operand)?, strides(sweep, operand, depth + 1)?);
        let added = sizes.len().checked_sub(own.len())?;
        let is_full = |(axis, stride): (usize, &Size)| *stride == Size::ZERO || own[axis] == sizes[added + axis];
        inner.iter().enumerate().all(is_full).then(|| [vec![Size::ZERO; added], inner].concat())
    };
    match node.op.schema().filter(|schema| schema.domain.is_empty())?.name {
        "Range" => {
            let [start, step] = [0, 2].map(|slot| literal_number(&input(node, slot)?));
            let stride = if sizes == [Size::ONE] { Size::ZERO } else { Size::ONE };
            ((start?, step?) == (Number::Int(0), Number::Int(1))).then(|| vec![stride])
        }
        "Unsqueeze" => {
            let (added, mut inner) =
                (unit_axes(sweep, node)?, strides(sweep, &input(node, 0)?, depth + 1)?.into_iter());
            (0..sizes.len()).map(|axis| if added.contains(&axis) { Some(Size::ZERO) } else { inner.next() }).collect()
        }
        "Reshape" if sizes.iter().all(|size| *size == Size::ONE) => {
            strides(sweep, &input(node, 0)?, depth + 1).map(|_| vec![Size::ZERO; sizes.len()])
        }
        "Expand" => widened(&input(node, 0)?),
        "Add" => Some(widened(&input(node, 0)?)?.iter().zip(&widened(&input(node, 1)?)?).map(|(a, b)| a + b).collect()),
        "Mul" => {
            let [factor] = &terms::of(sweep.editor, &input(node, 1)?)?[..] else { return None };
            Some(widened(&input(node, 0)?)?.iter().map(|stride| stride * &factor.declared).collect())
        }
        _ => None,
    }
}

/// The parts of the indices of a `GatherND` or `ScatterND`, one for each coordinate.
pub(super) fn coordinates(sweep: &Sweep, indices: &Operand) -> Option<Vec<Operand>> {
    let joined = sweep.made_by(indices, "Concat")?;
    let (axis, rank) = (joined.int_attribute("axis")?, sweep.editor.rank(indices)?);
    let parts: Vec<Operand> = joined.inputs.iter().flatten().cloned().collect();
    let is_single = |part: &Operand| sweep.editor.sizes(part).is_some_and(|sizes| sizes.last() == Some(&Size::ONE));
    ((axis == -1 || axis + 1 == rank as i64) && parts.iter().all(is_single)).then_some(parts)
}

/// The axis along which an index counts up from 0, if it is the same along all others.
fn counted_axis(sweep: &Sweep, index: &Operand) -> Option<usize> {
    let strides = strides(sweep, index, 0)?;
    let axis = strides.iter().position(|stride| *stride == Size::ONE)?;
    (strides.iter().filter(|stride| **stride != Size::ZERO).count() == 1).then_some(axis)
}

fn by_flat_index(sweep: &mut Sweep, node: &mut Node) -> Option<Rewrite> {
    let table = input(sweep.previous(node, "Flatten")?, 0)?;
    let (strides, sizes) = (strides(sweep, &input(node, 1)?, 0)?, sweep.editor.declared_sizes(&table)?);
    let kept: Vec<usize> = (0..strides.len()).filter(|&axis| strides[axis] != Size::ZERO).collect();
    let is_row_major =
        |(own, &axis): (usize, &usize)| strides[axis].is_same(&Size::product(sizes.iter().skip(own + 1)));
    let is_one_column = sweep.editor.declared_sizes(&input(node, 0)?)?.last() == Some(&Size::ONE);
    (is_one_column && kept.iter().enumerate().all(is_row_major)).then(|| take_whole(sweep, node, table, &kept))?
}

fn by_coordinates(sweep: &mut Sweep, node: &mut Node) -> Option<Rewrite> {
    let parts = coordinates(sweep, &input(node, 1)?)?;
    let kept: Vec<usize> = parts.iter().map(|part| counted_axis(sweep, part)).collect::<Option<_>>()?;
    take_whole(sweep, node, input(node, 0)?, &kept)
}

/// Makes the node an `Unsqueeze`, if these axes of its result are those of the table and the others have size 1.
fn take_whole(sweep: &mut Sweep, node: &mut Node, mut table: Operand, kept: &[usize]) -> Option<Rewrite> {
    let result = output(node)?;
    let (old, new) = (sweep.editor.declared_sizes(&table)?, sweep.editor.declared_sizes(&result)?);
    let added: Vec<usize> = (0..new.len()).filter(|axis| !kept.contains(axis)).collect();
    let (&last, leading) = kept.split_last()?;
    let is_whole = kept.len() == old.len()
        && kept.is_sorted_by(|a, b| a < b)
        && last < new.len()
        && leading.iter().zip(&old).all(|(&axis, size)| new[axis] == *size)
        && added.iter().all(|&axis| new[axis] == Size::ONE);
    if !is_whole || !node.attributes.is_empty() || sweep.editor.has_narrow_result(node) || added.is_empty() {
        return None;
    }
    let (unsqueeze, scope) = (sweep.editor.operator("Unsqueeze")?, sweep.editor.scope_of(node));
    if old.last() != Some(&new[last]) {
        // A decoder takes as many columns as it has keys, and nothing says that the mask has no more.
        let end = terms::list(sweep.editor, vec![range_limit(sweep, &input(node, 1)?, &result, last)?], scope)?;
        let (slice, kind) = (sweep.editor.operator("Slice")?, sweep.editor.graph.type_of(&table));
        let inputs = vec![table, numbers(&[0]), end, axes_literal([leading.len()])];
        let columns = sweep.editor.new_node(slice, inputs, kind, scope);
        table = sweep.add_new(columns)?;
        // The gather would have failed if the mask had fewer.
        let (editor, columns) = (&mut *sweep.editor, table.value()?);
        for inference in [&mut editor.proven, &mut editor.declared] {
            let size = inference.of_operand(&result).sizes?.swap_remove(last);
            *inference.values[columns].sizes.as_mut()?.last_mut()? = size;
        }
    }
    recast(node, unsqueeze, vec![table]);
    set_list(node, "axes", axes_literal(added));
    Some(Rewrite::Changed)
}

/// The limit of the `Range` in an index that gives this axis of the result its size.
fn range_limit(sweep: &Sweep, index: &Operand, result: &Operand, axis: usize) -> Option<Term> {
    let size = sweep.editor.sizes(result)?.swap_remove(axis);
    let mut open = vec![(index.clone(), 0)];
    while let Some((operand, depth)) = open.pop() {
        let Some(node) = sweep.producer(&operand).filter(|_| depth <= DEEPEST) else { continue };
        if !node.op.is("Range") {
            open.extend(node.inputs.iter().flatten().take(2).map(|input| (input.clone(), depth + 1)));
        } else if let Some(limit) = terms::of(sweep.editor, &input(node, 1)?)?.pop().filter(|limit| limit.size == size)
        {
            return Some(limit);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use crate::tidy::testing::assert_tidies;

    const RANGES: &str = "s = Shape(m); b = Gather(s, 0); n = Gather(s, 1); p = Range(0, b, 1); q = Range(0, n, 1); \
                          i = Unsqueeze(p, [1, 2]); j = Unsqueeze(q, [0, 1])";

    #[test]
    fn a_mask_that_may_be_longer_is_cut_first() {
        let ranges = RANGES.replace("q = Range(0, n, 1)", "z = Shape(keys); l = Gather(z, 0); q = Range(0, l, 1)");
        let flat = "f = Flatten(m, axis=2); r = Mul(i, n); k = Add(j, r); g = Gather(f, k); a = Reshape(g, [-1]); \
                    t = Shape(k); y = Reshape(a, t)";
        let cut = "z = Shape(keys); l = Gather(z, 0); e = Unsqueeze(l, [0]); c = Slice(m, [0], e, [1]); y = Unsqueeze(c, [1])";
        assert_tidies("m: bool[batch, length]; keys: [total]", &[(&format!("{ranges}; {flat}"), cut)]);
    }

    #[test]
    fn a_mask_that_is_indexed_in_order_is_unsqueezed() {
        let flat =
            "f = Flatten(m, axis=2); r = Mul(i, n); k = Add(j, r); g = Gather(f, k); t = Shape(k); y = Reshape(g, t)";
        let joined = "k = Max(i, j); t = Shape(k); e = Expand(i, t); f = Expand(j, t); u = Unsqueeze(e, [-1]); \
                      v = Unsqueeze(f, [-1]); c = Concat(u, v, axis=-1); y = GatherND(m, c)";
        for nodes in [flat, joined] {
            assert_tidies("m: bool[batch, length]", &[(&format!("{RANGES}; {nodes}"), "y = Unsqueeze(m, [1])")]);
        }
    }
}
