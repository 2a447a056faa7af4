//! Finds scopes for nodes that have none, or that a tool has named after the wrong neighbour.

use super::scopes::{ROOT, ScopeId, Scopes};
use crate::{graph::Node, lift::tree::Step};

/// `needs` lists the producers of each step.
pub(super) fn loose_nodes(steps: &[Step], needs: &[Vec<usize>], all: &Scopes, scopes: &mut [ScopeId]) {
    // The scope that data last passed through, and whether anything but constants flows in.
    let (mut upstream, mut has_data) = (scopes.to_vec(), vec![false; steps.len()]);
    let node = |index: usize| steps[index].operation();
    for (index, producers) in needs.iter().enumerate() {
        let reads = node(index).map_or(0, |operation| operation.interface.inputs.len());
        has_data[index] = reads > producers.len() || producers.iter().any(|&producer| has_data[producer]);
        if scopes[index] == ROOT {
            upstream[index] = producers.iter().filter(|&&p| has_data[p]).max().map_or(ROOT, |&latest| upstream[latest]);
        }
    }
    // The scope that holds all of a step's consumers.
    let mut downstream: Vec<Option<ScopeId>> = vec![None; steps.len()];
    for index in (0..steps.len()).rev() {
        if let Some((consumers, operation)) = downstream[index].zip(node(index)) {
            let is_loose = scopes[index] == ROOT;
            if belongs_to_consumers(operation.node, is_loose && operation.contents.weights > 0)
                || is_loose && !has_data[index]
            {
                scopes[index] = consumers;
            } else if is_loose {
                // A node between two of one scope is in that scope.
                let shared = needs[index].iter().map(|&producer| all.common(upstream[producer], consumers));
                scopes[index] = shared.max_by_key(|scope| all.depth(*scope)).unwrap_or(ROOT);
            }
        }
        for &producer in &needs[index] {
            downstream[producer] =
                Some(downstream[producer].map_or(scopes[index], |other| all.common(other, scopes[index])));
        }
    }
}

/// An optimiser merges equal nodes of several modules into one, which keeps the first module's name. Moving it up to
/// the scope that they share leaves that module like the others.
pub(super) fn merged_nodes(steps: &[Step], needs: &[Vec<usize>], all: &Scopes, scopes: &mut [ScopeId]) {
    // The depth of the innermost scope around each step in which a weight flows into it.
    let mut weighted_depth = vec![0; steps.len()];
    let mut consumers = vec![Vec::new(); steps.len()];
    for (index, producers) in needs.iter().enumerate() {
        let inherited =
            producers.iter().map(|&p| weighted_depth[p].min(all.depth(all.common(scopes[p], scopes[index])))).max();
        let has_weights = steps[index]
            .operation()
            .is_some_and(|operation| operation.contents.weights > 0 || !operation.subgraphs.is_empty());
        weighted_depth[index] = if has_weights { all.depth(scopes[index]) } else { inherited.unwrap_or(0) };
        for &producer in producers {
            consumers[producer].push(index);
        }
    }
    // For a step that has moved, the outermost scope that it has left.
    let mut left: Vec<Option<ScopeId>> = vec![None; steps.len()];
    for index in (0..steps.len()).rev() {
        let (own, users) = (scopes[index], &consumers[index]);
        let shared = users.iter().fold(own, |shared, &user| all.common(shared, scopes[user]));
        let Some(&module) = all.all[own].lineage.get(all.depth(shared)) else { continue };
        let is_inside = |user: &usize| all.common(module, scopes[*user]) == module;
        let is_merged = users.iter().any(is_inside) || users.iter().any(|&user| left[user] == Some(module));
        if is_merged && weighted_depth[index] <= all.depth(shared) {
            (scopes[index], left[index]) = (shared, Some(module));
        }
    }
}

/// Quantizers are named after what they read, and a linear layer's matrix loses its name while its bias keeps it.
fn belongs_to_consumers(node: &Node, has_nameless_weight: bool) -> bool {
    node.op.is("DynamicQuantizeLinear") || has_nameless_weight && node.op.is("MatMul")
}
