//! Reads each node's place in the network: from its function, PyTorch's metadata, its name or its weights' names.

use std::sync::Arc;

use index_vec::{IndexVec, index_vec};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    graph::{Node, NodeLabel, NodeSource, Operand},
    lift::{Style, weight_names::WeightNames, words::split_number},
};

index_vec::define_index_type! {
    /// An index into [`Scopes::all`].
    pub(in crate::lift) struct ScopeId = u32;
}

/// The scope of the whole graph.
pub(super) const ROOT: ScopeId = ScopeId::from_raw_unchecked(0);

/// Scopes below this depth merge into their ancestor, which bounds how deeply later passes recurse.
const DEEPEST: usize = 32;

/// Fewer numbered modules read as well under names of their own.
const SHORTEST_LIST: usize = 3;
/// PyTorch's newer exporter gives this scope to the nodes that it adds by itself.
const NO_MODULE: &str = "empty_nn_module_stack";

#[derive(Clone, Default)]
pub(in crate::lift) struct Scope {
    pub name: String,
    pub type_name: Option<String>,
    pub is_function: bool,
    /// Whether the lifter has made it up for a convolution, so that it may join the steps around it in a repeat.
    pub is_inferred: bool,
    /// The lineage runs from below the root down to this scope.
    pub lineage: Vec<ScopeId>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct ChildKey {
    parent: ScopeId,
    name: String,
    /// This tells two calls of one name apart.
    call: usize,
}

#[derive(Clone)]
pub(in crate::lift) struct Scopes {
    pub all: IndexVec<ScopeId, Scope>,
    children: FxHashMap<ChildKey, ScopeId>,
    /// The scope of each call of a local function, by the address of the calling node's label.
    calls: FxHashMap<usize, ScopeId>,
    /// The scopes before this one have been searched for lists.
    numbered: ScopeId,
    style: Style,
}

impl Scopes {
    pub fn new(style: Style) -> Self {
        Self {
            all: index_vec![Scope::default()],
            children: FxHashMap::default(),
            calls: FxHashMap::default(),
            numbered: ROOT,
            style,
        }
    }

    pub fn of_nodes(&mut self, nodes: &[Node], weight_names: &WeightNames) -> Vec<ScopeId> {
        let labelled =
            |node: &Node| if let NodeSource::File(label) = &node.source { self.of_label(label) } else { ROOT };
        let mut scopes: Vec<ScopeId> = nodes.iter().map(labelled).collect();
        if self.style == Style::Flat {
            return scopes;
        }
        // Weights' names are the weaker evidence, so they count only where most nodes have no scope of their own.
        if 2 * scopes.iter().filter(|scope| **scope != ROOT).count() < nodes.len() {
            for (scope, node) in scopes.iter_mut().zip(nodes).filter(|(scope, _)| **scope == ROOT) {
                *scope = self.of_weights(node, weight_names);
            }
        }
        self.separate_repeated_calls(&mut scopes);
        self.number_siblings();
        scopes
    }

    pub fn common(&self, a: ScopeId, b: ScopeId) -> ScopeId {
        let shared = self.all[a].lineage.iter().zip(&self.all[b].lineage).take_while(|(a, b)| a == b);
        shared.last().map_or(ROOT, |(scope, _)| *scope)
    }

    pub fn depth(&self, scope: ScopeId) -> usize {
        self.all[scope].lineage.len()
    }

    pub fn child(&mut self, parent: ScopeId, name: &str, call: usize) -> ScopeId {
        if self.depth(parent) == DEEPEST {
            return parent;
        }
        *self.children.entry(ChildKey { parent, name: name.into(), call }).or_insert_with(|| {
            let lineage = [&self.all[parent].lineage[..], &[self.all.next_idx()]].concat();
            // BERT's `attention/self` would otherwise be the field `self_`.
            let name = if name == "self" { format!("self_{}", self.all[parent].name) } else { name.into() };
            self.all.push(Scope { name, lineage, ..Scope::default() })
        })
    }

    fn of_label(&mut self, label: &NodeLabel) -> ScopeId {
        if let Some((caller, function)) = &label.caller {
            return self.of_call(caller, &String::from_utf8_lossy(function));
        }
        match &label.torch_scopes {
            _ if self.style == Style::Flat => ROOT,
            Some((paths, classes)) => self.of_torch(&String::from_utf8_lossy(paths), &String::from_utf8_lossy(classes)),
            None => {
                // TensorFlow joins the names of fused nodes with `;`.
                let name = String::from_utf8_lossy(&label.name);
                let path = name.split(';').next().and_then(|name| name.rsplit_once('/')).map_or("", |(path, _)| path);
                path.split('/').filter(|name| !name.is_empty()).fold(ROOT, |scope, name| self.child(scope, name, 0))
            }
        }
    }

    fn of_call(&mut self, caller: &Arc<NodeLabel>, function: &str) -> ScopeId {
        let address = Arc::as_ptr(caller).addr();
        if let Some(scope) = self.calls.get(&address) {
            return *scope;
        }
        let parent = self.of_label(caller);
        let scope = self.child(parent, function, address);
        (self.all[scope].type_name, self.all[scope].is_function) = (Some(function.into()), true);
        *self.calls.entry(address).or_insert(scope)
    }

    /// Both are Python lists that run from the whole model to the operator. Each path repeats the one before it.
    fn of_torch(&mut self, paths: &str, classes: &str) -> ScopeId {
        let paths: Vec<&str> = paths.split('\'').skip(1).step_by(2).collect();
        let mut classes = classes.split('\'').skip(1).step_by(2);
        let (mut scope, mut outer) = (ROOT, "");
        for &path in &paths[..paths.len().saturating_sub(1)] {
            let class = classes.next().and_then(|class| class.rsplit('.').next());
            let name = path.strip_prefix(outer).unwrap_or(path).trim_start_matches('.');
            if !name.is_empty() && !name.contains(NO_MODULE) {
                scope = self.child(scope, name, 0);
                self.all[scope].type_name = class.filter(|class| *class != "Sequential").map(String::from);
            }
            outer = path;
        }
        scope
    }

    fn of_weights(&mut self, node: &Node, weight_names: &WeightNames) -> ScopeId {
        let mut weights = node.inputs.iter().flatten().filter_map(Operand::constant).filter(|c| !c.is_literal());
        let mut segments = weights.find_map(|weight| weight_names.segments(&weight.stored.name)).unwrap_or_default();
        segments.pop();
        let mut path: Vec<String> = Vec::new();
        for segment in segments {
            match path.last_mut() {
                Some(list) if segment.parse::<u16>().is_ok() && !list.contains('.') => *list += &format!(".{segment}"),
                _ => path.push(segment),
            }
        }
        path.iter().fold(ROOT, |scope, name| self.child(scope, name, 0))
    }

    /// Makes a list of modules such as `denselayer1` and `denselayer2`. Plain layers such as `conv1` are no list.
    fn number_siblings(&mut self) {
        let parent = |scope: &Scope| scope.lineage.iter().rev().nth(1).copied().unwrap_or(ROOT);
        let has_children: FxHashSet<ScopeId> = self.all[self.numbered..].iter().map(parent).collect();
        let mut lists: FxHashMap<(ScopeId, String), Vec<ScopeId>> = FxHashMap::default();
        for (id, scope) in self.all.iter_enumerated().skip(self.numbered.index()) {
            let stem = scope.name.trim_end_matches(|c: char| c.is_ascii_digit());
            if has_children.contains(&id)
                && stem.len() < scope.name.len()
                && stem.ends_with(|c: char| c.is_ascii_lowercase())
            {
                lists.entry((parent(scope), stem.into())).or_default().push(id);
            }
        }
        for ((_, stem), items) in lists.into_iter().filter(|(_, items)| items.len() >= SHORTEST_LIST) {
            items.into_iter().for_each(|item| self.all[item].name.insert(stem.len(), '.'));
        }
        self.numbered = self.all.next_idx();
    }

    /// PyTorch marks a module's later calls with `_1`, `_2` and so on, but only at the end of a node's scope. This
    /// carries the mark up to the ancestors that are called equally often.
    fn separate_repeated_calls(&mut self, scopes: &mut [ScopeId]) {
        let first_call = |scope: &Scope| {
            let (stem, number) = split_number(&scope.name);
            let parent = scope.lineage.iter().rev().nth(1).copied().unwrap_or(ROOT);
            let first = self
                .children
                .get(&ChildKey { parent, name: stem.into(), call: 0 })
                .filter(|_| scope.name[stem.len()..].starts_with('_'));
            first.copied().zip(number)
        };
        let later_calls: IndexVec<ScopeId, Option<(ScopeId, usize)>> = self.all.iter().map(first_call).collect();
        let mut last_call: IndexVec<ScopeId, usize> = index_vec![0; self.all.len()];
        for &(first, call) in later_calls.iter().flatten() {
            last_call[first] = last_call[first].max(call);
        }
        for scope in scopes {
            let Some((first, call)) = later_calls[*scope] else { continue };
            let lineage = self.all[first].lineage.clone();
            *scope = lineage.into_iter().fold(ROOT, |parent, ancestor| {
                let name = self.all[ancestor].name.clone();
                self.child(parent, &name, if last_call[ancestor] == last_call[first] { call } else { 0 })
            });
        }
    }
}
