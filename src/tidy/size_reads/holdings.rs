//! Knows which tensors each module has anyway, so that it can read a size from one of them.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    graph::{Body, Operand, ValueId},
    infer::Size,
    tidy::{
        editor::Editor,
        scopes::{ROOT, ScopeId},
        terms,
    },
};

/// A module with more tensors of one size has no need of the later ones.
const MOST_KEPT: usize = 4;

/// One axis of a tensor.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Axis {
    pub tensor: ValueId,
    pub axis: usize,
}

/// The axes of one size in one module, in the order of their first use.
#[derive(Default)]
struct Axes {
    of_arguments: Vec<Axis>,
    of_others: Vec<Axis>,
}

pub(super) struct Holdings {
    axes: FxHashMap<(ScopeId, Size), Axes>,
    /// All axes of each size that the nodes give, in the order of those.
    in_order: FxHashMap<Size, Vec<Axis>>,
    /// The position of the node that gives each value of the body.
    positions: FxHashMap<ValueId, usize>,
}

impl Holdings {
    pub fn of(editor: &Editor, body: &Body, live: &FxHashSet<ValueId>) -> Self {
        let mut holdings =
            Self { axes: FxHashMap::default(), in_order: FxHashMap::default(), positions: FxHashMap::default() };
        for (position, node) in body.nodes.iter().enumerate() {
            holdings.positions.extend(node.outputs.iter().flatten().map(|&value| (value, position)));
            if !node.outputs.iter().flatten().any(|output| live.contains(output)) {
                continue;
            }
            let scope = editor.scope_of(node);
            let tensors = node.inputs.iter().flatten().filter(|input| terms::to_rebuild(editor, input).is_none());
            for tensor in tensors.filter_map(Operand::value) {
                let is_own = holdings.positions.contains_key(&tensor);
                let shared = is_own.then(|| editor.scopes.common(scope, editor.notes[tensor].scope));
                for entered in editor.scopes.outwards(scope).take_while(|entered| Some(*entered) != shared) {
                    holdings.note(editor, entered, tensor, true);
                }
                if let Some(shared) = shared {
                    holdings.note(editor, shared, tensor, false);
                }
            }
            for &tensor in node.outputs.iter().flatten().filter(|output| live.contains(output)) {
                holdings.note(editor, scope, tensor, false);
                for (axis, size) in open_axes(editor, tensor) {
                    holdings.in_order.entry(size.clone()).or_default().push(axis);
                }
            }
        }
        for &param in &body.params {
            holdings.note(editor, ROOT, param, true);
        }
        holdings
    }

    fn note(&mut self, editor: &Editor, scope: ScopeId, tensor: ValueId, is_argument: bool) {
        for (axis, size) in open_axes(editor, tensor) {
            let axes = self.axes.entry((scope, size.clone())).or_default();
            let list = if is_argument { &mut axes.of_arguments } else { &mut axes.of_others };
            if list.len() < MOST_KEPT && list.iter().all(|known| known.tensor != tensor) {
                list.push(axis);
            }
        }
    }

    /// Whether a node of this body gives the value.
    pub fn is_made(&self, value: ValueId) -> bool {
        self.positions.contains_key(&value)
    }

    /// The axes of this size that the node at `position` could read in `scope`, the best first.
    pub fn axes(&self, scope: ScopeId, size: &Size, position: usize) -> impl Iterator<Item = Axis> {
        let others = self.axes.get(&(scope, size.clone())).into_iter().flat_map(|axes| &axes.of_others);
        self.of_arguments(scope, size, position)
            .chain(others.copied().filter(move |axis| self.exists_at(axis, position)))
    }

    /// Those of them that come from outside the scope.
    pub fn of_arguments(&self, scope: ScopeId, size: &Size, position: usize) -> impl Iterator<Item = Axis> {
        let all = self.axes.get(&(scope, size.clone())).into_iter().flat_map(|axes| &axes.of_arguments);
        all.copied().filter(move |axis| self.exists_at(axis, position))
    }

    /// The last axis of this size that a node before `position` gives, in whatever module.
    pub fn latest(&self, size: &Size, position: usize) -> Option<Axis> {
        let all = self.in_order.get(size)?;
        all[..all.partition_point(|axis| self.exists_at(axis, position))].last().copied()
    }

    fn exists_at(&self, axis: &Axis, position: usize) -> bool {
        self.positions.get(&axis.tensor).is_none_or(|made| *made < position)
    }
}

/// The axes of a tensor whose sizes are not numbers, if it may gain a `Shape`.
fn open_axes(editor: &Editor, tensor: ValueId) -> impl Iterator<Item = (Axis, &Size)> {
    let is_readable = editor.element(&Operand::Value(tensor)).is_some() && !editor.is_narrow(&Operand::Value(tensor));
    let sizes = editor.proven.values[tensor].sizes.iter().flatten().enumerate();
    sizes
        .filter(move |(_, size)| is_readable && size.number().is_none())
        .map(move |(axis, size)| (Axis { tensor, axis }, size))
}
