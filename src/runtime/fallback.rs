//! Says which modules run on the CPU although the session has another provider.

use std::{collections::BTreeMap, fmt};

use super::{loaded::Assignment, providers::CPU};
use crate::graph::{Graph, encode::node_number, modules};

/// A module with operators that the session's execution provider has left to the CPU.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fallback {
    /// The module's path, which is empty for the model itself. So it is for an operator that the optimiser has made.
    pub module: String,
    /// The operators, each once.
    pub operators: Vec<String>,
}

impl fmt::Display for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", modules::shown(&self.module), self.operators.join(", ").escape_debug())
    }
}

/// The modules come in the order of the source.
pub(super) fn fallbacks(assignments: &[Assignment], graph: &Graph) -> Vec<Fallback> {
    let mut paths = Vec::new();
    graph.body.for_each_node(&mut |node| paths.push(node.source.module()));
    let mut on_cpu: Vec<&Assignment> = assignments.iter().filter(|assignment| assignment.provider == CPU).collect();
    on_cpu.sort_by_key(|assignment| node_number(&assignment.node));

    let (mut fallbacks, mut positions) = (Vec::new(), BTreeMap::new());
    for Assignment { node, operator, .. } in on_cpu {
        let module = node_number(node).and_then(|number| paths.get(number).copied()).unwrap_or_default();
        let position = *positions.entry(module).or_insert_with(|| {
            fallbacks.push(Fallback { module: module.into(), operators: Vec::new() });
            fallbacks.len() - 1
        });
        if !fallbacks[position].operators.contains(operator) {
            fallbacks[position].operators.push(operator.clone());
        }
    }
    fallbacks
}
