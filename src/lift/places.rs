//! The module of each node of a model, named as the weights of its source are.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{
    Style, find_structure, group_by_names,
    loading::Loading,
    make_blueprint,
    ports::PortFields,
    tree::{Step, Tree, UnitId},
    weight_names::WeightNames,
};
use crate::graph::{ByValue, Graph, Node, Operand, Stored, modules::named_by_weight};

/// The path of the module that makes each value.
///
/// Layers that differ a little are not unified here, since that would give them nodes which the model lacks.
pub(crate) fn of_values(graph: &Graph) -> ByValue<Arc<str>> {
    let weight_names = WeightNames::of(graph);
    let mut tree = group_by_names(graph, &weight_names, Style::Structured);
    let ports = PortFields::of(graph, Style::Structured);
    find_structure(&mut tree, &ports, Style::Structured);
    let (_, loading) = make_blueprint(&tree, &ports, &weight_names, Style::Structured);
    let mut keys = FxHashMap::default();
    for weight in &loading.weights {
        keys.entry(Arc::as_ptr(&weight.stored)).or_insert(weight.key.as_str());
    }
    let mut walk = Walk { tree: &tree, loading: &loading, keys, paths: graph.by_value(Arc::default()) };
    walk.unit(tree.main, &Arc::default());
    walk.paths
}

struct Walk<'a, 'g> {
    tree: &'a Tree<'g>,
    loading: &'a Loading,
    keys: FxHashMap<*const Stored, &'a str>,
    paths: ByValue<Arc<str>>,
}

impl Walk<'_, '_> {
    /// A function without weights counts to the module around it.
    fn unit(&mut self, unit: UnitId, outer: &Arc<str>) {
        let unit = &self.tree.units[unit];
        let prefixes = self.loading.prefixes.get(&(unit.class, unit.contents.weights_id));
        // Modules that share all their weights are loaded in several places.
        let prefixes = prefixes.filter(|_| unit.contents.weights > 0).map_or(&[][..], Vec::as_slice);
        let own = prefixes.iter().find(|prefix| prefix.starts_with(&**outer)).or(prefixes.first());
        self.steps(&unit.steps, &own.map_or_else(|| outer.clone(), |prefix| prefix.trim_end_matches('.').into()));
    }

    fn steps(&mut self, steps: &[Step], module: &Arc<str>) {
        for step in steps {
            match step {
                Step::Call(unit) => self.unit(*unit, module),
                Step::Loop(repeat) => repeat.items.iter().for_each(|&item| self.unit(item, module)),
                Step::Op(operation) => {
                    let path = self.of_first_weight(operation.node, module).unwrap_or_else(|| module.clone());
                    for &output in operation.node.outputs.iter().flatten() {
                        self.paths[output] = path.clone();
                    }
                    operation.subgraphs.iter().for_each(|subgraph| self.steps(&subgraph.steps, module));
                }
            }
        }
    }

    fn of_first_weight(&self, node: &Node, module: &str) -> Option<Arc<str>> {
        let key = node
            .inputs
            .iter()
            .flatten()
            .filter_map(Operand::constant)
            .find_map(|constant| self.keys.get(&Arc::as_ptr(&constant.stored)))?;
        named_by_weight(key, node.op.name(), module).map(Arc::from)
    }
}

#[cfg(test)]
mod tests {
    use crate::lift::sample;

    #[test]
    fn each_node_lies_in_the_module_that_loads_the_weights_around_it() {
        let graph = sample::scaled_modules();
        let paths = super::of_values(&graph);
        let mut found: Vec<&str> = graph.body.nodes.iter().map(|node| &*paths[node.outputs[0].unwrap()]).collect();
        found.dedup();
        assert_eq!(found, ["query", "key"]);
    }
}
