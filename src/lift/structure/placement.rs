//! The scope that each node of a graph has been given.

pub(in crate::lift) use super::scopes::ScopeId;
use super::scopes::{ROOT, Scope, Scopes};
use crate::{
    graph::{ByValue, Graph, Node},
    lift::Style,
};

#[derive(Clone)]
pub(in crate::lift) struct Placement {
    pub scopes: Scopes,
    /// The scope of the node that makes each value.
    pub of_value: ByValue<ScopeId>,
    /// The names of the stem, the stages and the head, if the lifter has divided the model.
    pub divisions: Vec<String>,
}

impl Placement {
    /// It starts with every node outside all scopes.
    pub fn new(graph: &Graph, style: Style) -> Self {
        Self { scopes: Scopes::new(style), of_value: graph.by_value(ROOT), divisions: Vec::new() }
    }

    pub fn of_node(&self, node: &Node) -> ScopeId {
        node.outputs.iter().flatten().next().map_or(ROOT, |&value| self.of_value[value])
    }

    pub fn place(&mut self, node: &Node, scope: ScopeId) {
        for &value in node.outputs.iter().flatten() {
            self.of_value[value] = scope;
        }
    }

    pub fn parent(&self, scope: ScopeId) -> ScopeId {
        self.scopes.all[scope].lineage.iter().rev().nth(1).copied().unwrap_or(ROOT)
    }

    /// The names that lead from a scope to one inside it.
    pub fn names_below(&self, outer: ScopeId, inner: ScopeId) -> Vec<&str> {
        let below = self.scopes.all[inner].lineage.iter().skip(self.scopes.depth(outer));
        below.map(|&scope| self.scopes.all[scope].name.as_str()).collect()
    }

    /// The scope that lies in `to` as this one lies in `from`.
    pub fn moved(&mut self, scope: ScopeId, from: ScopeId, to: ScopeId) -> ScopeId {
        let mut moved = to;
        for original in self.scopes.all[scope].lineage.clone().into_iter().skip(self.scopes.depth(from)) {
            let Scope { name, type_name, is_inferred, .. } = self.scopes.all[original].clone();
            moved = self.scopes.child(moved, &name, original.index());
            (self.scopes.all[moved].type_name, self.scopes.all[moved].is_inferred) = (type_name, is_inferred);
        }
        moved
    }

    /// The innermost scope that holds all of these.
    pub fn around(&self, scopes: impl IntoIterator<Item = ScopeId>) -> Option<ScopeId> {
        scopes.into_iter().reduce(|a, b| self.scopes.common(a, b))
    }
}
