//! A unified graph while it is made.

use rustc_hash::FxHashMap;

use super::Unified;
use crate::{
    graph::{Body, ByValue, Graph, Node, Operand, ValueId, ValueInfo, walk::post_order},
    lift::{
        structure::placement::{Placement, ScopeId},
        tree::Tree,
    },
};

/// What is read in place of some values.
pub(super) type Replacements = FxHashMap<ValueId, ValueId>;

pub(super) struct Draft {
    /// The nodes of its body may be in any order.
    pub graph: Graph,
    pub placement: Placement,
}

impl Draft {
    /// It starts with the values and ports of a tree's graph, and no nodes.
    pub fn of(tree: &Tree) -> Self {
        let Graph { opsets, values, body, inputs, outputs, is_tidied, constraints } = tree.graph;
        let body = Body { params: body.params.clone(), ..Body::default() };
        let graph = Graph {
            opsets: opsets.clone(),
            values: values.clone(),
            body,
            inputs: inputs.clone(),
            outputs: outputs.clone(),
            is_tidied: *is_tidied,
            constraints: constraints.clone(),
        };
        Self { graph, placement: tree.placement.clone() }
    }

    /// A new value with the type of an operand, which a node in this scope will make.
    pub fn value_like(&mut self, operand: &Operand, scope: ScopeId) -> ValueId {
        self.placement.of_value.push(scope);
        self.graph.add_value(Default::default(), self.graph.type_of(operand))
    }

    /// Sorts the nodes, and numbers the values in their order. It is `None` if the choices have made a cycle.
    pub fn finish(self) -> Option<Unified> {
        let Self { mut graph, mut placement } = self;
        let mut makers = graph.by_value(None);
        for (position, node) in graph.body.nodes.iter().enumerate() {
            for &output in node.outputs.iter().flatten() {
                makers[output] = Some(position);
            }
        }
        let (mut nodes, count) = (std::mem::take(&mut graph.body.nodes), makers.len());
        let order = post_order(nodes.len(), 0..nodes.len(), |position| {
            let mut needs = Vec::new();
            nodes[position].for_each_read_mut(&mut |value| needs.extend(makers[*value]));
            needs
        });
        let mut nodes: Vec<Option<Node>> = nodes.into_iter().map(Some).collect();
        graph.body.nodes = order.ok()?.into_iter().filter_map(|position| nodes[position].take()).collect();

        let (mut values, mut scopes) = (ByValue::<ValueInfo>::new(), ByValue::new());
        let mut numbers: ByValue<Option<ValueId>> = index_vec::index_vec![None; count];
        graph.body.for_each_value_mut(&mut |value| {
            *value = *numbers[*value].get_or_insert_with(|| {
                scopes.push(placement.of_value[*value]);
                values.push(graph.values[*value].clone())
            });
        });
        (graph.values, placement.of_value) = (values, scopes);
        Some(Unified { graph, placement })
    }
}

pub(super) fn replaced(operand: &Operand, replacements: &Replacements) -> Operand {
    match operand.value().and_then(|value| replacements.get(&value)) {
        Some(&value) => Operand::Value(value),
        None => operand.clone(),
    }
}

/// A copy of a node that reads other values, in its subgraphs too.
pub(super) fn rewired(node: &Node, replacements: &Replacements) -> Node {
    let mut node = node.clone();
    node.for_each_read_mut(&mut |value| *value = *replacements.get(value).unwrap_or(value));
    node
}
