//! The modules of a graph as a plain tree, for `inspect`.

use super::{
    Style, find_structure, group_nodes,
    hints::Hints,
    name::types::{self, TypeNames},
    ports::PortFields,
    tree::{Step, Tree, UnitId, callees},
    weight_names::WeightNames,
    words::split_number,
};
use crate::graph::Graph;

/// A module or function, or a list of alike ones.
pub(crate) struct Outline {
    /// The module's scope in the model, if it has one.
    pub scope: String,
    /// The name of its struct or function in the source.
    pub item: String,
    pub repeats: usize,
    /// The nodes and the weights are those of one repeat.
    pub nodes: usize,
    pub weights: usize,
    pub children: Vec<Outline>,
    /// The children that data flows between, through any plain operators.
    pub edges: Vec<(usize, usize)>,
}

pub(crate) fn modules(graph: &Graph) -> Outline {
    let mut unified = None;
    let mut tree = group_nodes(graph, &WeightNames::of(graph), Style::Structured, &mut unified);
    let ports = PortFields::of(tree.graph, Style::Structured);
    find_structure(&mut tree, &ports, Style::Structured);
    module(&tree, &types::choose(&tree, &Hints::of(&tree, &ports)), tree.main, 1)
}

fn module(tree: &Tree, names: &TypeNames, unit: UnitId, repeats: usize) -> Outline {
    /// Beyond this many, more arrows into a module only blacken the picture.
    const MOST_SOURCES: usize = 8;
    let unit = &tree.units[unit];
    let (mut children, mut edges) = (Vec::new(), Vec::new());
    // For each step, the children whose results reach it.
    let mut reaching: Vec<Vec<usize>> = Vec::new();
    for (step, producers) in unit.steps.iter().zip(tree.needs(&unit.steps)) {
        let mut sources: Vec<usize> = producers.iter().flat_map(|&producer| &reaching[producer]).copied().collect();
        sources.sort_unstable_by(|a, b| b.cmp(a));
        sources.dedup();
        sources.truncate(MOST_SOURCES);
        let first = children.len();
        match step {
            Step::Loop(repeat) => children.push(module(tree, names, repeat.items[0], repeat.items.len())),
            _ => {
                for callee in callees(std::slice::from_ref(step)) {
                    children.push(module(tree, names, callee, 1));
                }
            }
        }
        for child in first..children.len() {
            edges.extend(sources.iter().map(|&source| (source, child)));
        }
        reaching.push(if first == children.len() { sources } else { (first..children.len()).collect() });
    }
    let path = unit.path.join("/");
    let scope = if repeats > 1 { split_number(&path).0.into() } else { path };
    Outline {
        scope,
        item: names.item[unit.class].clone(),
        repeats,
        nodes: unit.contents.nodes,
        weights: unit.contents.weights,
        children,
        edges,
    }
}
