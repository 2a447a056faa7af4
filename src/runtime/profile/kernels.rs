//! Follows each kernel that has run back to a node of the source.
//!
//! The optimiser names many of its kernels after nothing. The optimised graph tells what they read and make.

use std::path::{Path, PathBuf};

use prost::Message;
use rustc_hash::FxHashMap;

use crate::{
    files::DataFile,
    graph::{
        Graph, Node,
        encode::node_number,
        proto::{GraphProto, ModelProto, NodeProto, text},
    },
    pattern::Edges,
    runtime::explain::node_behind_kernel,
};

/// Where a profiled session leaves its optimised graph.
pub(in crate::runtime) fn optimized_model_beside(profile: &Path) -> PathBuf {
    profile.with_file_name("optimized.onnx")
}

pub(super) struct Kernels<'g> {
    nodes: Vec<&'g Node>,
    edges: Edges<'g>,
    /// The first node that reads each weight, and the node that makes each output, by their names.
    weight_readers: FxHashMap<&'g str, &'g Node>,
    output_makers: FxHashMap<&'g str, &'g Node>,
    optimized: FxHashMap<String, NodeProto>,
}

impl<'g> Kernels<'g> {
    /// Without the optimised model, only the names of the kernels count.
    pub fn of(graph: &'g Graph, optimized_model: &Path) -> Self {
        let (mut nodes, mut weight_readers, edges) = (Vec::new(), FxHashMap::default(), Edges::of(graph));
        graph.body.for_each_node(&mut |node| {
            nodes.push(node);
            for weight in node.constants().filter(|constant| !constant.is_literal()) {
                weight_readers.entry(weight.stored.name.as_str()).or_insert(node);
            }
        });
        let mut output_makers = FxHashMap::default();
        for (port, result) in graph.outputs.iter().zip(&graph.body.results) {
            output_makers
                .extend(result.value().and_then(|value| edges.producers[value]).map(|node| (&*port.name, node)));
        }
        let mut optimized = FxHashMap::default();
        let read = || ModelProto::decode(DataFile::open(optimized_model).ok()?.bytes().ok()?.clone()).ok()?.graph;
        add_nodes(read().unwrap_or_default(), &mut optimized);
        Self { nodes, edges, weight_readers, output_makers, optimized }
    }

    pub fn node_of(&self, kernel: &str, operator: &str) -> Option<&'g Node> {
        let named = self.by_name(kernel.strip_suffix("_nchwc").unwrap_or(kernel)).or_else(|| self.by_edges(kernel))?;
        Some(node_behind_kernel(&self.edges, named, operator))
    }

    /// The node that a kernel or a value is named after.
    fn by_name(&self, name: &str) -> Option<&'g Node> {
        self.output_makers.get(name).or_else(|| self.nodes.get(node_number(name)?)).copied()
    }

    /// A fused kernel counts to the module of its first weight, or else to that of its result or its input.
    fn by_edges(&self, kernel: &str) -> Option<&'g Node> {
        let NodeProto { input, output, .. } = self.optimized.get(kernel)?;
        let by_weight = input.iter().find_map(|name| self.weight_readers.get(&*text(name)).copied());
        by_weight.or_else(|| output.iter().chain(input).find_map(|name| self.by_name(&text(name))))
    }
}

fn add_nodes(graph: GraphProto, all: &mut FxHashMap<String, NodeProto>) {
    for mut node in graph.node {
        for inner in std::mem::take(&mut node.attribute).into_iter().filter_map(|attribute| attribute.g) {
            add_nodes(*inner, all);
        }
        all.insert(text(node.name()), node);
    }
}
