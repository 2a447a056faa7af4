//! Orders the nodes of a graph so that each comes after those that it reads.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    Result,
    error::quoted,
    graph::{
        proto::{GraphProto, NodeProto},
        walk::post_order,
    },
};

/// The indices of the nodes, in the order of the file wherever that is valid.
pub(super) fn sorted(nodes: &[NodeProto]) -> Result<Vec<usize>> {
    let mut producers: FxHashMap<&[u8], usize> = FxHashMap::with_capacity_and_hasher(nodes.len(), Default::default());
    for (index, node) in nodes.iter().enumerate() {
        producers.extend(node.output.iter().filter(|name| !name.is_empty()).map(|name| (&**name, index)));
    }
    let needs = |index: usize| {
        let mut needs = Vec::new();
        for_each_read(&nodes[index], &mut |name| needs.extend(producers.get(name)));
        needs
    };
    post_order(nodes.len(), 0..nodes.len(), needs)
        .map_err(|index| error!(Model, "{} is on a cycle: it needs its own output", describe(&nodes[index])))
}

/// Visits the names that a node reads, and those that its subgraphs read from outside.
fn for_each_read(node: &NodeProto, visit: &mut dyn FnMut(&[u8])) {
    node.input.iter().for_each(|name| visit(name));
    for graph in subgraphs(node) {
        for_each_capture(graph, visit);
    }
}

fn subgraphs(node: &NodeProto) -> impl Iterator<Item = &GraphProto> {
    node.attribute.iter().filter_map(|attribute| attribute.g.as_deref())
}

/// Visits the names that a subgraph reads from outside.
fn for_each_capture(graph: &GraphProto, visit: &mut dyn FnMut(&[u8])) {
    let own = defined_names(graph);
    let mut from_outside = |name: &[u8]| {
        if !own.contains(name) {
            visit(name);
        }
    };
    graph.node.iter().for_each(|inner| for_each_read(inner, &mut from_outside));
    graph.output.iter().for_each(|output| from_outside(output.name()));
}

/// Fails if one subgraph of a node has an initializer under a name that another reads from outside.
pub(super) fn check_shadowing(node: &NodeProto) -> Result<()> {
    let initializers = subgraphs(node).flat_map(|graph| &graph.initializer);
    let stored: FxHashSet<&[u8]> = initializers.map(|tensor| tensor.fields.name()).collect();
    let mut shadowed = None;
    for graph in subgraphs(node).filter(|_| !stored.is_empty()) {
        for_each_capture(graph, &mut |name| shadowed = shadowed.or(stored.get(name).copied()));
    }
    match shadowed {
        Some(name) => bail!(
            Model,
            "one of its subgraphs has an initializer {}, and another reads an outer value of that name. The standard \
             gives the first its own, and ONNX Runtime the outer one; rename the initializer",
            quoted(name)
        ),
        None => Ok(()),
    }
}

fn defined_names(graph: &GraphProto) -> FxHashSet<&[u8]> {
    let sparse = graph.sparse_initializer.iter().filter_map(|sparse| sparse.values.as_ref());
    let stored = graph.initializer.iter().chain(sparse).map(|tensor| tensor.fields.name());
    let computed = graph.node.iter().flat_map(|node| &node.output).map(|name| &**name);
    graph.input.iter().map(|input| input.name()).chain(stored).chain(computed).collect()
}

/// How messages refer to a node: by its name or, without one, by its output.
pub(super) fn describe(node: &NodeProto) -> String {
    let operator = quoted(node.op_type());
    match node.output.iter().find(|name| !name.is_empty()) {
        Some(output) if node.name().is_empty() => format!("node {operator} that makes {}", quoted(output)),
        Some(output) if output != node.name() => {
            format!("node {} ({operator}, makes {})", quoted(node.name()), quoted(output))
        }
        _ => format!("node {} ({operator})", quoted(node.name())),
    }
}
