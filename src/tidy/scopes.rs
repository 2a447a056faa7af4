//! Knows the module of each node from its label, and makes labels for new nodes.

use std::sync::Arc;

use index_vec::{IndexVec, index_vec};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::graph::{ByValue, Graph, NodeLabel, NodeSource};

index_vec::define_index_type! {
    pub(super) struct ScopeId = u32;
}

index_vec::define_index_type! {
    /// Scopes have the same role if their paths differ only in numbers, as the attentions of two layers do.
    pub(super) struct RoleId = u32;
}

pub(super) const ROOT: ScopeId = ScopeId::from_raw_unchecked(0);

/// Deeper scopes count as their ancestor, which keeps each walk up the tree short.
const DEEPEST: usize = 32;

/// PyTorch's name for the place of a node that belongs to no module.
const NO_MODULE: &str = "_empty_nn_module_stack_from_metadata_hook";

/// How labels state a scope.
#[derive(Clone, Default)]
enum Spelling {
    /// As a part of the node's name.
    #[default]
    Name,
    /// In PyTorch's metadata, with this class.
    Torch(String),
    /// As a later call of this scope, which PyTorch marks with `_1`, `_2` and so on.
    LaterCall(ScopeId, usize),
    /// As the call of a local function.
    Function(Arc<NodeLabel>, bytes::Bytes),
}

#[derive(Default)]
struct Scope {
    parent: Option<ScopeId>,
    depth: usize,
    name: String,
    role: Option<RoleId>,
    spelling: Spelling,
}

#[derive(PartialEq, Eq, Hash)]
struct ChildKey {
    parent: ScopeId,
    name: String,
    /// This tells two calls of one name apart.
    call: usize,
}

pub(super) struct Scopes {
    all: IndexVec<ScopeId, Scope>,
    children: FxHashMap<ChildKey, ScopeId>,
    roles: FxHashMap<(Option<RoleId>, String), RoleId>,
    /// The roles that several scopes have.
    repeated: FxHashSet<RoleId>,
}

impl Scopes {
    /// The scopes of a graph, and that of the node that gives each value.
    pub fn of(graph: &Graph) -> (Self, ByValue<ScopeId>) {
        let mut scopes = Self {
            all: index_vec![Scope::default()],
            children: FxHashMap::default(),
            roles: FxHashMap::default(),
            repeated: FxHashSet::default(),
        };
        let mut by_value = graph.by_value(ROOT);
        graph.body.for_each_node(&mut |node| {
            if let NodeSource::File(label) = &node.source {
                let scope = scopes.of_label(label);
                node.outputs.iter().flatten().for_each(|&value| by_value[value] = scope);
            }
        });
        let separated = scopes.separate_repeated_calls();
        by_value.iter_mut().for_each(|scope| *scope = separated[*scope]);
        (scopes, by_value)
    }

    pub fn depth(&self, scope: ScopeId) -> usize {
        self.all[scope].depth
    }

    pub fn role(&self, scope: ScopeId) -> Option<RoleId> {
        self.all[scope].role
    }

    /// Whether another scope has the same role.
    pub fn is_repeated(&self, scope: ScopeId) -> bool {
        self.role(scope).is_some_and(|role| self.repeated.contains(&role))
    }

    /// The scope and those around it, up to the root.
    pub fn outwards(&self, scope: ScopeId) -> impl Iterator<Item = ScopeId> {
        std::iter::successors(Some(scope), |scope| self.all[*scope].parent)
    }

    pub fn common(&self, mut a: ScopeId, mut b: ScopeId) -> ScopeId {
        while a != b {
            let deeper = if self.depth(a) > self.depth(b) { &mut a } else { &mut b };
            *deeper = self.all[*deeper].parent.unwrap_or(ROOT);
        }
        a
    }

    pub fn contains(&self, outer: ScopeId, inner: ScopeId) -> bool {
        self.common(outer, inner) == outer
    }

    /// The child of `outer` that holds `inner`.
    pub fn child_towards(&self, outer: ScopeId, inner: ScopeId) -> Option<ScopeId> {
        self.outwards(inner).find(|scope| self.all[*scope].parent == Some(outer))
    }

    /// The names that lead from `inner` out to `outer`.
    pub fn names_between(&self, outer: ScopeId, inner: ScopeId) -> impl Iterator<Item = &str> {
        self.outwards(inner).take_while(move |scope| *scope != outer).map(|scope| &*self.all[scope].name)
    }

    /// The scope that lies in `to` as `inner` does in `from`.
    pub fn counterpart(&mut self, inner: ScopeId, from: ScopeId, to: ScopeId) -> ScopeId {
        let way: Vec<ScopeId> = self.outwards(inner).take_while(|scope| *scope != from).collect();
        let mut scope = to;
        for step in way.into_iter().rev() {
            let Scope { name, spelling: spelling @ (Spelling::Name | Spelling::Torch(_)), .. } = &self.all[step] else {
                break;
            };
            scope = self.child(scope, &name.clone(), 0, spelling.clone());
        }
        scope
    }

    /// The source of a new node in this scope.
    pub fn source(&self, scope: ScopeId, operator: &str) -> NodeSource {
        let mut label = NodeLabel { name: operator.to_owned().into(), torch_scopes: None, caller: None };
        match &self.all[scope].spelling {
            Spelling::Name => label.name = format!("{}/{operator}", self.path(scope)).into(),
            Spelling::LaterCall(first, call) => label.name = format!("{}_{call}/{operator}", self.path(*first)).into(),
            Spelling::Function(caller, function) => label.caller = Some((caller.clone(), function.clone())),
            Spelling::Torch(_) => {
                let (mut paths, mut classes, mut path) = (String::from("["), String::from("["), String::new());
                for scope in self.lineage(scope).into_iter().map(|scope| &self.all[scope]) {
                    path = if path.is_empty() { scope.name.clone() } else { format!("{path}.{}", scope.name) };
                    paths += &format!("'{path}', ");
                    classes +=
                        &format!("'{}', ", if let Spelling::Torch(class) = &scope.spelling { class } else { "" });
                }
                let end = format!("'{operator}']");
                label.torch_scopes = Some(((paths + &end).into(), (classes + &end).into()));
            }
        }
        NodeSource::File(Arc::new(label))
    }

    /// The scopes from below the root down to this one.
    fn lineage(&self, scope: ScopeId) -> Vec<ScopeId> {
        let mut lineage: Vec<ScopeId> = self.outwards(scope).take_while(|scope| *scope != ROOT).collect();
        lineage.reverse();
        lineage
    }

    fn path(&self, scope: ScopeId) -> String {
        self.lineage(scope).into_iter().flat_map(|scope| ["/", &self.all[scope].name]).collect()
    }

    fn child(&mut self, parent: ScopeId, name: &str, call: usize, spelling: Spelling) -> ScopeId {
        if self.depth(parent) == DEEPEST {
            return parent;
        }
        *self.children.entry(ChildKey { parent, name: name.into(), call }).or_insert_with(|| {
            let (stem, next) = (name.replace(|c: char| c.is_ascii_digit(), ""), RoleId::new(self.roles.len()));
            let role = Some(*self.roles.entry((self.all[parent].role, stem)).or_insert(next));
            self.repeated.extend(role.filter(|role| *role != next));
            let depth = self.all[parent].depth + 1;
            self.all.push(Scope { parent: Some(parent), depth, name: name.into(), role, spelling })
        })
    }

    fn of_label(&mut self, label: &NodeLabel) -> ScopeId {
        if let Some((caller, function)) = &label.caller {
            let (parent, spelling) = (self.of_label(caller), Spelling::Function(caller.clone(), function.clone()));
            return self.child(parent, &String::from_utf8_lossy(function), Arc::as_ptr(caller).addr(), spelling);
        }
        if let Some((paths, classes)) = &label.torch_scopes {
            return self.of_torch(&String::from_utf8_lossy(paths), &String::from_utf8_lossy(classes));
        }
        // TensorFlow joins the names of fused nodes with `;`.
        let name = String::from_utf8_lossy(&label.name);
        let path = name.split(';').next().and_then(|name| name.rsplit_once('/')).map_or("", |(path, _)| path);
        let names = path.split('/').filter(|name| !name.is_empty());
        names.fold(ROOT, |scope, name| self.child(scope, name, 0, Spelling::Name))
    }

    /// Both are Python lists that run from the whole model to the operator. Each path repeats the one before it.
    fn of_torch(&mut self, paths: &str, classes: &str) -> ScopeId {
        let paths: Vec<&str> = paths.split('\'').skip(1).step_by(2).collect();
        let mut classes = classes.split('\'').skip(1).step_by(2);
        let (mut scope, mut outer) = (ROOT, "");
        for &path in &paths[..paths.len().saturating_sub(1)] {
            let class = classes.next().unwrap_or_default();
            let name = path.strip_prefix(outer).unwrap_or(path).trim_start_matches('.');
            if !name.is_empty() && name != NO_MODULE {
                scope = self.child(scope, name, 0, Spelling::Torch(class.into()));
            }
            outer = path;
        }
        scope
    }

    /// PyTorch marks a later call only at the end of a scope. This carries the mark up to the ancestors that are called
    /// equally often, and gives what each scope has become.
    fn separate_repeated_calls(&mut self) -> IndexVec<ScopeId, ScopeId> {
        let first_call = |scope: &Scope| {
            let (stem, call) = scope.name.rsplit_once('_').filter(|_| matches!(scope.spelling, Spelling::Name))?;
            let first = self.children.get(&ChildKey { parent: scope.parent?, name: stem.into(), call: 0 })?;
            Some((*first, call.parse::<usize>().ok()?))
        };
        let later_calls: IndexVec<ScopeId, Option<(ScopeId, usize)>> = self.all.iter().map(first_call).collect();
        let mut last_call: IndexVec<ScopeId, usize> = index_vec![0; self.all.len()];
        for &(first, call) in later_calls.iter().flatten() {
            last_call[first] = last_call[first].max(call);
        }
        let mut separated: IndexVec<ScopeId, ScopeId> = self.all.indices().collect();
        for (scope, later) in separated.iter_mut().zip(later_calls) {
            let Some((first, call)) = later else { continue };
            *scope = self.lineage(first).into_iter().fold(ROOT, |parent, ancestor| {
                let name = self.all[ancestor].name.clone();
                match last_call[ancestor] == last_call[first] {
                    true => self.child(parent, &name, call, Spelling::LaterCall(ancestor, call)),
                    false => self.child(parent, &name, 0, Spelling::Name),
                }
            });
        }
        separated
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_label_states_the_scope_that_it_was_made_for() {
        let torch = ("['', 'net', 'net.layers.0', 'add']", "['Model', 'a.Net', 'a.Layer', 'aten.add']");
        let caller = Arc::new(NodeLabel { name: "/net/call".into(), torch_scopes: None, caller: None });
        let (mut scopes, _) = Scopes::of(&Graph::default());
        for label in [
            NodeLabel { name: "/net/layers.0/Add".into(), torch_scopes: None, caller: None },
            NodeLabel { name: "add".into(), torch_scopes: Some((torch.0.into(), torch.1.into())), caller: None },
            NodeLabel { name: "add".into(), torch_scopes: None, caller: Some((caller, "Block".into())) },
        ] {
            let scope = scopes.of_label(&label);
            let NodeSource::File(new) = scopes.source(scope, "Shape") else { panic!("it has no label") };
            assert_eq!((scopes.of_label(&new), scopes.depth(scope)), (scope, 2));
            scopes = Scopes::of(&Graph::default()).0;
        }
    }
}
