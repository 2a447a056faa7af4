//! Gives one definition to modules that differ only a little: two branches of a model, or its first layer and the rest.
//!
//! It makes a graph for the lifter alone, in which they have the same nodes, and a [`choice`] stands wherever they
//! differ. A choice is a Rust `if`, so tracing the source gives the original nodes again.

pub(super) mod absent;
mod align;
mod branches;
pub(super) mod choice;
mod draft;
mod layers;
mod variants;
mod weave;

use super::{structure::placement::Placement, tree::Tree};
use crate::graph::Graph;

/// A graph with choices, and the scope of each of its nodes.
pub(super) struct Unified {
    pub graph: Graph,
    pub placement: Placement,
}

/// `tree` is a graph as it is first grouped. The result is `None` if nothing in it is worth unifying.
pub(super) fn modules(tree: &Tree) -> Option<Unified> {
    branches::unify(tree).or_else(|| layers::unify(tree))
}
