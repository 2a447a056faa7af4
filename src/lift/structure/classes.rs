//! Sorts units into classes. Two are alike when they have the same steps and edges, whatever their constants.

use rustc_hash::FxHashMap;

use crate::{
    graph::{Operand, ValueId},
    lift::tree::{ByClass, ClassId, Feed, Interface, LoopForm, Reason, Step, Tree, UnitId, callees},
};

/// Sorts the units again, if any has changed.
pub(super) fn sort(tree: &mut Tree) {
    if std::mem::take(&mut tree.is_stale) {
        tree.classes.clear();
        sort_unit(tree, tree.main, &mut FxHashMap::default());
    }
}

fn sort_unit(tree: &mut Tree, unit: UnitId, known: &mut FxHashMap<Vec<usize>, ClassId>) {
    for callee in callees(&tree.units[unit].steps) {
        sort_unit(tree, callee, known);
    }
    tree.refresh(unit);
    let mut key = key(tree, &tree.units[unit].steps, &tree.units[unit].interface);
    key.push((tree.units[unit].reason == Reason::Main).into());
    if tree.units[unit].reason == Reason::Idiom {
        key.extend(tree.units[unit].type_name.iter().flat_map(|name| name.bytes()).map(usize::from));
    }
    let class = *known.entry(key).or_insert_with(|| tree.classes.push(Vec::new()));
    tree.units[unit].class = class;
    tree.units[unit].instance = tree.classes[class].len();
    tree.classes[class].push(unit);
}

/// A number that is equal for two steps only if they could be alike, edges aside.
pub(super) fn token(tree: &Tree, step: &Step) -> usize {
    // The remainder by three tells the kinds of step apart.
    match step {
        Step::Op(operation) => 3 * operation.outline,
        Step::Call(unit) => 3 * tree.units[*unit].class.index() + 1,
        Step::Loop(repeat) => 3 * tree.units[repeat.items[0]].class.index() + 2,
    }
}

/// A list that is equal exactly for steps that are alike.
pub(super) fn key(tree: &Tree, steps: &[Step], interface: &Interface) -> Vec<usize> {
    let mut key = Key { tree, numbers: FxHashMap::default(), items: Vec::new() };
    key.values(interface.inputs.iter().map(|(value, _)| *value));
    key.steps(steps);
    key.values(interface.outputs.iter().map(|(value, _)| *value));
    key.items
}

/// For each class, the number of places in the source that would call it.
pub(super) fn call_sites(tree: &Tree) -> ByClass<usize> {
    let mut sites = tree.by_class(0);
    for class in tree.classes.indices() {
        for callee in callees(&tree.first(class).steps) {
            sites[tree.units[callee].class] += 1;
        }
    }
    sites
}

/// For each class, whether some loop calls it.
pub(super) fn looped(tree: &Tree) -> ByClass<bool> {
    let mut is_looped = tree.by_class(false);
    for class in tree.classes.indices() {
        for repeat in tree.first(class).steps.iter().filter_map(Step::as_loop) {
            is_looped[tree.units[repeat.items[0]].class] = true;
        }
    }
    is_looped
}

struct Key<'a, 'g> {
    tree: &'a Tree<'g>,
    /// Values are numbered as they appear.
    numbers: FxHashMap<ValueId, usize>,
    items: Vec<usize>,
}

impl Key<'_, '_> {
    fn values(&mut self, values: impl Iterator<Item = ValueId>) {
        for value in values {
            let next = self.numbers.len();
            self.items.push(*self.numbers.entry(value).or_insert(next));
        }
        self.items.push(usize::MAX);
    }

    fn steps(&mut self, steps: &[Step]) {
        self.items.push(steps.len());
        for step in steps {
            self.items.push(token(self.tree, step));
            let interface = self.tree.interface_of(step);
            match step {
                Step::Op(operation) => {
                    self.values(operation.node.inputs.iter().flatten().filter_map(Operand::value));
                    for subgraph in &operation.subgraphs {
                        self.values(subgraph.body.params.iter().copied());
                        self.steps(&subgraph.steps);
                        self.values(subgraph.body.results.iter().filter_map(Operand::value));
                    }
                }
                Step::Call(_) => self.values(interface.inputs.iter().map(|(value, _)| *value)),
                Step::Loop(repeat) => {
                    self.values(interface.inputs.iter().map(|(value, _)| *value));
                    // Where nothing is kept for each item, the count can be a parameter.
                    let keeps = repeat.collects.contains(&true) || repeat.feeds.contains(&Feed::Family);
                    self.items.push(if keeps || repeat.form == LoopForm::Listed { repeat.items.len() } else { 0 });
                    self.items.extend(match repeat.form {
                        LoopForm::Shared => {
                            [0, self.tree.units[repeat.items[0]].round.map_or(0, |round| 1 + round as usize)]
                        }
                        LoopForm::Listed => [1, 0],
                        LoopForm::Numbered(start) => [2, start],
                    });
                    self.items.extend(repeat.feeds.iter().flat_map(|feed| match feed {
                        Feed::Same => [0, 0],
                        Feed::Family => [0, 1],
                        Feed::Carried(output) => [1, *output],
                        Feed::ByTurns(turn) => [turn.period, turn.place],
                    }));
                    let leaving: rustc_hash::FxHashSet<_> = interface.outputs.iter().map(|(value, _)| value).collect();
                    for item in &repeat.items[if keeps { 0 } else { repeat.items.len() - 1 }..] {
                        let outputs = &self.tree.units[*item].interface.outputs;
                        self.items.extend(outputs.iter().map(|(value, _)| usize::from(leaving.contains(value))));
                    }
                }
            }
            self.values(interface.outputs.iter().map(|(value, _)| *value));
        }
    }
}
