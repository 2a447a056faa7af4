//! Keeps ONNX Runtime's `ReshapeFusion` from substituting one dimension for another of the same name.
//!
//! The fusion turns entry `i` of a shape into a copy if it is `Unsqueeze(Gather(Shape(tensor), i))` and `tensor` has the same
//! symbolic dimension there as the reshaped data. Tidying writes every dimension in that form. An index that counts from the
//! end means the same, and is not matched.

use rustc_hash::FxHashMap;

use super::nodes::{input, number};
use crate::{
    Dim,
    graph::{Body, Graph, Node, Operand, ValueId},
    infer::{Inference, Size},
    pattern::Edges,
};

/// A `Gather` that reads the dimension of `tensor` at `axis`, for the same axis of a `Reshape` of `data`.
struct DimensionRead {
    gather: ValueId,
    tensor: ValueId,
    data: ValueId,
    axis: usize,
}

pub(super) fn count_axes_from_end(graph: &mut Graph) {
    let reads = if graph.has_shared_dimension_name() { find_reads(graph) } else { Vec::new() };
    if reads.is_empty() {
        return;
    }
    let (inference, mut indices) = (Inference::of(graph), FxHashMap::default());
    for DimensionRead { gather, tensor, data, axis } in reads {
        let Some(sizes) = &inference.values[tensor].sizes else { continue };
        let [own, other] =
            [tensor, data].map(|value| inference.values[value].sizes.as_ref().and_then(|sizes| sizes.get(axis)));
        let is_inferred_alike = own == other && matches!(own, Some(Size::Formula(_)));
        let [own, other] = [tensor, data].map(|value| graph.values[value].shape.dims().and_then(|dims| dims.get(axis)));
        if is_inferred_alike || own == other && matches!(own, Some(Dim::Named(_))) {
            indices.insert(gather, axis as i64 - sizes.len() as i64);
        }
    }
    replace_indices(&mut graph.body, &indices);
}

fn find_reads(graph: &Graph) -> Vec<DimensionRead> {
    let (edges, mut reads) = (Edges::of(graph), Vec::new());
    let get_producer = |operand: Option<Operand>, operator: &str| -> Option<&Node> {
        edges.producers[operand?.value()?].filter(|node| node.op.is(operator))
    };
    let find_read = |data: ValueId, axis: usize, entry: Option<Operand>| {
        let gather = get_producer(input(get_producer(entry, "Unsqueeze")?, 0), "Gather")?;
        let tensor = input(get_producer(input(gather, 0), "Shape")?, 0)?.value()?;
        let is_matched = tensor != data && input(gather, 1)? == number(axis as i64);
        is_matched.then_some(DimensionRead { gather: gather.first_output()?, tensor, data, axis })
    };
    graph.body.for_each_node(&mut |node| {
        if node.op.is("Reshape")
            && node.int_attribute("allowzero").is_none_or(|flag| flag == 0)
            && let Some(data) = input(node, 0).and_then(|data| data.value())
            && let Some(concat) = get_producer(input(node, 1), "Concat")
        {
            let entries = concat.inputs.iter().cloned().enumerate();
            reads.extend(entries.filter_map(|(axis, entry)| find_read(data, axis, entry)));
        }
    });
    reads
}

/// `indices` has the new index of each `Gather`, by its output.
fn replace_indices(body: &mut Body, indices: &FxHashMap<ValueId, i64>) {
    for node in &mut body.nodes {
        node.bodies_mut().for_each(|inner| replace_indices(inner, indices));
        if let Some(&index) = node.first_output().and_then(|output| indices.get(&output)) {
            node.inputs[1] = Some(number(index));
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::tidy::testing::assert_tidies;

    #[test]
    fn a_dimension_that_only_shares_its_name_is_read_from_the_end() {
        let reshape = |index: i64| {
            format!(
                "s = Shape(z); g = Gather(s, {index}); n = Unsqueeze(g, [0]); t = Concat([2], n, [-1], axis=0); y = Reshape(x, t)"
            )
        };
        assert_tidies("x: [b, n, 4]; z: [b, n, 4]", &[(&reshape(1), &reshape(-2))]);
        assert_tidies("x: [b, n, 4]; z: [b, m, 4]", &[(&reshape(1), "")]);
    }
}
