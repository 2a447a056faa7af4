//! Makes the maps of a classifier's last `ZipMap` as views of its scores.
//!
//! ONNX Runtime builds a tree for each row and copies it twice on the way out, which takes longer than a small model runs.

use crate::{
    AnyTensor, Datum, ElementType, Entries, Port, Result, Shape, Tensor, ValueType,
    graph::{Graph, Node, Operand},
    pattern::Edges,
};

pub(super) struct ZipMap {
    /// The position of the output.
    pub output: usize,
    labels: AnyTensor<'static>,
    /// The start of an error about its node.
    place: String,
}

/// Has each output of a `ZipMap` give the scores in its place.
pub(super) fn take_out(graph: &mut Graph) -> Vec<ZipMap> {
    if !graph.opsets.contains_key("ai.onnx.ml") {
        return Vec::new();
    }
    let (edges, mut found) = (Edges::of(graph), Vec::new());
    for (output, result) in graph.body.results.iter().enumerate() {
        let node = result.value().filter(|maps| edges.uses[*maps] == 1).and_then(|maps| edges.producers[maps]);
        let Some(node) = node.filter(|node| (node.op.name(), node.op.domain()) == ("ZipMap", "ai.onnx.ml")) else {
            continue;
        };
        let scores = node.inputs.first().cloned().flatten();
        let scores = scores.filter(|scores| graph.type_of(scores) == Some(ValueType::Tensor(ElementType::F32)));
        if let Some((scores, labels)) = scores.zip(sorted_labels(node)) {
            found.push((scores, ZipMap { output, labels, place: node.source.describe("ZipMap") }));
        }
    }
    for (scores, ZipMap { output, .. }) in &found {
        let kind = Some(ValueType::Tensor(ElementType::F32));
        let maps = std::mem::replace(&mut graph.body.results[*output], scores.clone());
        graph.outputs[*output] = Port { kind, shape: Shape::ANY, ..graph.outputs[*output].clone() };
        graph.body.nodes.retain(|node| node.first_output().map(Operand::Value).as_ref() != Some(&maps));
    }
    found.into_iter().map(|(_, zip_map)| zip_map).collect()
}

/// The keys of ONNX Runtime's maps are sorted and distinct, so only such labels can stand for them.
fn sorted_labels(node: &Node) -> Option<AnyTensor<'static>> {
    fn sorted<T: crate::Native + Ord>(labels: Vec<T>) -> Option<AnyTensor<'static>> {
        (!labels.is_empty() && labels.is_sorted_by(|a, b| a < b)).then(|| Tensor::from(labels).into_any())
    }
    match (node.constant_attribute("classlabels_int64s"), node.constant_attribute("classlabels_strings")) {
        (Some(numbers), None) => sorted(numbers.stored.as_ints()?),
        (None, Some(texts)) => sorted(AnyTensor::from_stored(&texts.stored).ok()?.strings()?.to_vec()),
        _ => None,
    }
}

impl ZipMap {
    pub fn maps(&self, scores: Datum<'static>) -> Result<Datum<'static>> {
        let (scores, count) = (scores.into_tensor()?.to_device(crate::Device::Cpu)?, self.labels.len());
        if !(1..=2).contains(&scores.shape().len()) || scores.shape().last() != Some(&count) {
            bail!(Runtime, "{}: it has {count} labels, and its input is {}", self.place, scores.describe());
        }
        let map = |row: usize| {
            let values = scores.view_at(row * count * size_of::<f32>(), [count])?;
            Ok(Datum::Map(Entries { keys: self.labels.clone(), values }))
        };
        (0..scores.len() / count).map(map).collect::<Result<_>>().map(Datum::Sequence)
    }
}
