//! A graph with its nodes gathered into nested units. Each class of alike units becomes one struct or function.

pub(super) mod text;

use index_vec::IndexVec;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    operation::Operation,
    structure::placement::{Placement, ScopeId},
    unify::choice,
    words::split_number,
};
use crate::{
    graph::{Body, Graph, Operand, ValueId},
    infer::Inference,
    pattern::Edges,
};

index_vec::define_index_type! {
    /// An index into [`Tree::units`].
    pub(super) struct UnitId = u32;
}

index_vec::define_index_type! {
    /// An index into [`Tree::classes`]. It holds until the classes are sorted again.
    #[derive(Default)]
    pub(super) struct ClassId = u32;
}

/// One item for each class.
pub(super) type ByClass<T> = IndexVec<ClassId, T>;

/// A value, with a number of uses.
pub(super) type Uses = (ValueId, usize);

pub(super) struct Tree<'g> {
    pub graph: &'g Graph,
    pub units: IndexVec<UnitId, Unit<'g>>,
    pub main: UnitId,
    /// The instances of each class, as of the last sorting. A class comes after those that it calls.
    pub classes: ByClass<Vec<UnitId>>,
    /// Whether any unit has changed since then.
    pub is_stale: bool,
    pub edges: Edges<'g>,
    pub shapes: Inference,
    pub placement: Placement,
    /// The input that the source holds as a plain `bool`, since the model's branches on it were unified.
    pub flag: Option<ValueId>,
}

/// Why some steps are a unit.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Reason {
    #[default]
    Main,
    /// The model's names say so.
    Scope,
    /// The unit was a call of a local function.
    Function,
    /// The unit is a well-known formula.
    Idiom,
    /// The same steps occur elsewhere.
    Repeat,
    /// The same steps follow at once.
    Period,
    /// The unit is the body of a subgraph.
    Branch,
    /// The unit's parent was too long.
    Part,
}

#[derive(Default)]
pub(super) struct Unit<'g> {
    pub reason: Reason,
    /// The scopes that lead from the parent to this unit.
    pub path: Vec<String>,
    /// The scope that the unit was made of.
    pub scope: Option<ScopeId>,
    /// The name that the model gives its type.
    pub type_name: Option<String>,
    pub steps: Vec<Step<'g>>,
    pub interface: Interface,
    pub class: ClassId,
    /// The unit's place among the instances of its class.
    pub instance: usize,
    pub contents: Contents,
    /// Whether the unit only stands in the arm of a choice that its caller never takes, and is never loaded.
    pub is_absent: bool,
    /// What the unit returns although nothing reads it, since the periods before it return the same.
    pub spare_outputs: Vec<ValueId>,
    /// The number that a loop passes to the unit, if it counts its rounds for it.
    pub round: Option<i64>,
}

/// What crosses the border of some steps.
#[derive(Default)]
pub(super) struct Interface {
    /// The inputs are in the order of their first use, and count their uses inside.
    pub inputs: Vec<Uses>,
    /// The outputs are in the order of their definition, and count their uses outside.
    pub outputs: Vec<Uses>,
}

impl Interface {
    pub fn input_values(&self) -> Vec<ValueId> {
        self.inputs.iter().map(|(value, _)| *value).collect()
    }

    pub fn output_values(&self) -> Vec<ValueId> {
        self.outputs.iter().map(|(value, _)| *value).collect()
    }
}

/// What some steps hold, at any depth.
#[derive(Clone, Copy, Default)]
pub(super) struct Contents {
    pub nodes: usize,
    pub weights: usize,
    /// A hash of which weights they are.
    pub weights_id: u128,
    /// A hash of the literals, attributes and shapes of weights.
    pub literals_id: u128,
}

impl Contents {
    pub fn then(self, next: Self) -> Self {
        let chain = |a: u128, b: u128| xxhash_rust::xxh3::xxh3_128([a.to_le_bytes(), b.to_le_bytes()].as_flattened());
        Self {
            nodes: self.nodes + next.nodes,
            weights: self.weights + next.weights,
            weights_id: chain(self.weights_id, next.weights_id),
            literals_id: chain(self.literals_id, next.literals_id),
        }
    }
}

pub(super) enum Step<'g> {
    Op(Box<Operation<'g>>),
    Call(UnitId),
    Loop(Box<Loop>),
}

impl<'g> Step<'g> {
    pub fn operation(&self) -> Option<&Operation<'g>> {
        if let Self::Op(operation) = self { Some(operation) } else { None }
    }

    pub fn callee(&self) -> Option<UnitId> {
        if let Self::Call(unit) = self { Some(*unit) } else { None }
    }

    pub fn as_loop(&self) -> Option<&Loop> {
        if let Self::Loop(repeat) = self { Some(repeat) } else { None }
    }
}

/// The steps of a node's subgraph.
pub(super) struct Subgraph<'g> {
    pub body: &'g Body,
    pub steps: Vec<Step<'g>>,
}

/// Calls of one class in a row.
pub(super) struct Loop {
    pub items: Vec<UnitId>,
    pub form: LoopForm,
    /// Each input of the class has a feed.
    pub feeds: Vec<Feed>,
    /// For each output of the class, whether every item's is kept.
    pub collects: Vec<bool>,
    pub interface: Interface,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum LoopForm {
    /// The items are one module, or a function.
    Shared,
    /// They are numbered from here, and one expression of that number loads them all.
    Numbered(usize),
    /// Each is loaded in its own way.
    Listed,
}

impl Loop {
    /// Whether an item's inputs depend on its index.
    pub fn needs_index(&self) -> bool {
        self.feeds.iter().any(|feed| feed.needs_index())
    }
}

/// Where an input of a loop's items comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Feed {
    /// Every item reads the same value.
    Same,
    /// Each item reads this output of the item before.
    Carried(usize),
    /// Each item reads the next member of a family of the model's inputs.
    Family,
    /// The items of one turn read one value, and the others another.
    ByTurns(Turn),
}

impl Feed {
    pub fn needs_index(self) -> bool {
        matches!(self, Self::Family | Self::ByTurns(_))
    }
}

/// The items whose index leaves `place` when it is divided by `period`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Turn {
    pub period: usize,
    pub place: usize,
}

impl Turn {
    pub fn holds(self, index: usize) -> bool {
        index % self.period == self.place
    }

    /// The first item that is not of this turn.
    pub fn usual_item(self) -> usize {
        usize::from(self.place == 0)
    }
}

impl<'g> Tree<'g> {
    pub fn new(graph: &'g Graph, placement: Placement) -> Self {
        let (edges, shapes) = (Edges::of(graph), Inference::of(graph));
        Self {
            graph,
            units: IndexVec::new(),
            main: UnitId::new(0),
            classes: ByClass::new(),
            is_stale: true,
            edges,
            shapes,
            placement,
            flag: choice::flag(graph),
        }
    }

    pub fn interface_of<'a>(&'a self, step: &'a Step) -> &'a Interface {
        match step {
            Step::Op(operation) => &operation.interface,
            Step::Call(unit) => &self.units[*unit].interface,
            Step::Loop(repeat) => &repeat.interface,
        }
    }

    pub fn interface(&self, steps: &[Step]) -> Interface {
        self.interface_with(steps, &[])
    }

    /// The interface of steps that also return some values which nothing outside them reads.
    pub fn interface_with(&self, steps: &[Step], spare_outputs: &[ValueId]) -> Interface {
        let mut joined = Interface::default();
        let (mut input_places, mut output_places): (FxHashMap<ValueId, usize>, FxHashMap<ValueId, usize>) =
            Default::default();
        for interface in steps.iter().map(|step| self.interface_of(step)) {
            for &(value, count) in &interface.inputs {
                if let Some(&place) = output_places.get(&value) {
                    joined.outputs[place].1 -= count;
                    continue;
                }
                let place = *input_places.entry(value).or_insert(joined.inputs.len());
                if place == joined.inputs.len() {
                    joined.inputs.push((value, 0));
                }
                joined.inputs[place].1 += count;
            }
            for &(value, count) in &interface.outputs {
                output_places.insert(value, joined.outputs.len());
                joined.outputs.push((value, count));
            }
        }
        joined.outputs.retain(|(value, uses)| *uses > 0 || spare_outputs.contains(value));
        joined
    }

    /// What a subgraph reads from outside.
    pub fn captures(&self, subgraph: &Subgraph) -> Vec<Uses> {
        let Interface { mut inputs, outputs } = self.interface(&subgraph.steps);
        inputs.extend(subgraph.body.results.iter().filter_map(Operand::value).map(|value| (value, 1)));
        let own: FxHashSet<ValueId> =
            outputs.iter().map(|(value, _)| *value).chain(subgraph.body.params.iter().copied()).collect();
        inputs.retain(|(value, _)| !own.contains(value));
        inputs
    }

    /// For each step, the earlier steps that it reads, as often as it does.
    pub fn needs(&self, steps: &[Step]) -> Vec<Vec<usize>> {
        let mut producers: FxHashMap<ValueId, usize> = FxHashMap::default();
        let mut needs = Vec::with_capacity(steps.len());
        for (index, step) in steps.iter().enumerate() {
            let interface = self.interface_of(step);
            needs.push(interface.inputs.iter().filter_map(|(value, _)| producers.get(value).copied()).collect());
            producers.extend(interface.outputs.iter().map(|(value, _)| (*value, index)));
        }
        needs
    }

    /// For each position between steps, how many values are defined before it and used after it.
    pub fn live_values(&self, steps: &[Step]) -> Vec<usize> {
        let mut remaining: FxHashMap<ValueId, usize> = FxHashMap::default();
        let mut live = vec![0];
        for interface in steps.iter().map(|step| self.interface_of(step)) {
            for (value, count) in &interface.inputs {
                let Some(left) = remaining.get_mut(value) else { continue };
                *left -= count;
                if *left == 0 {
                    remaining.remove(value);
                }
            }
            remaining.extend(interface.outputs.iter().copied().filter(|(_, uses)| *uses > 0));
            live.push(remaining.len());
        }
        live
    }

    pub fn contents(&self, step: &Step) -> Contents {
        match step {
            Step::Op(operation) => {
                let inner = operation.subgraphs.iter().flat_map(|subgraph| &subgraph.steps);
                inner.fold(operation.contents, |sum, step| sum.then(self.contents(step)))
            }
            Step::Call(unit) => self.units[*unit].contents,
            Step::Loop(repeat) => {
                let count = Contents { literals_id: repeat.items.len() as u128, ..Contents::default() };
                repeat.items.iter().fold(count, |sum, item| sum.then(self.units[*item].contents))
            }
        }
    }

    /// Makes a unit of steps.
    pub fn add_unit(&mut self, reason: Reason, path: Vec<String>, steps: Vec<Step<'g>>) -> UnitId {
        let unit = self.units.push(Unit { reason, path, steps, ..Unit::default() });
        self.refresh(unit);
        unit
    }

    /// Makes a unit of steps, and returns its call.
    pub fn gather(&mut self, reason: Reason, path: Vec<String>, steps: Vec<Step<'g>>) -> Step<'g> {
        Step::Call(self.add_unit(reason, path, steps))
    }

    /// A table with this item for each class.
    pub fn by_class<T: Clone>(&self, item: T) -> ByClass<T> {
        index_vec::index_vec![item; self.classes.len()]
    }

    /// Recomputes what follows from a unit's steps.
    pub fn refresh(&mut self, unit: UnitId) {
        let steps = &self.units[unit].steps;
        let contents = steps.iter().fold(Contents::default(), |sum, step| sum.then(self.contents(step)));
        let interface = self.interface_with(steps, &self.units[unit].spare_outputs);
        (self.units[unit].interface, self.units[unit].contents) = (interface, contents);
    }

    /// Replaces each range of steps by what `make` gives for them, in every instance of a class. The ranges are sorted.
    pub fn rewrite(
        &mut self,
        class: ClassId,
        ranges: &[std::ops::Range<usize>],
        mut make: impl FnMut(&mut Self, usize, Vec<Step<'g>>) -> Step<'g>,
    ) {
        if ranges.is_empty() {
            return;
        }
        for unit in self.classes[class].clone() {
            let (mut old, mut new, mut done) = (std::mem::take(&mut self.units[unit].steps).into_iter(), Vec::new(), 0);
            for (index, range) in ranges.iter().enumerate() {
                new.extend(old.by_ref().take(range.start - done));
                new.push(make(self, index, old.by_ref().take(range.len()).collect()));
                done = range.end;
            }
            new.extend(old);
            (self.units[unit].steps, self.is_stale) = (new, true);
        }
    }

    /// The instance that stands for a class.
    pub fn first(&self, class: ClassId) -> &Unit<'g> {
        &self.units[self.classes[class][0]]
    }

    /// Whether a unit is a module that the model names, or a block or stage that stands for one.
    pub fn is_module(&self, unit: UnitId) -> bool {
        let unit = &self.units[unit];
        unit.reason == Reason::Scope && unit.scope.is_none_or(|scope| !self.placement.scopes.all[scope].is_inferred)
    }

    /// The name of the stem, stage or head that a path starts from.
    pub fn division<'p>(&self, path: &'p [String]) -> Option<&'p str> {
        path.first().filter(|first| self.placement.divisions.contains(first)).map(String::as_str)
    }

    /// The name that a module shares with the others of its list.
    pub fn stem(&self, unit: UnitId) -> &str {
        let name = self.units[unit].path.last().filter(|_| self.units[unit].reason == Reason::Scope);
        name.map_or("", |name| split_number(name).0)
    }

    /// The position that a unit's name gives it in a list of layers.
    pub fn number(&self, unit: UnitId) -> Option<usize> {
        let unit = &self.units[unit];
        match unit.reason {
            Reason::Period => unit.steps.iter().find_map(|step| match step {
                Step::Call(inner) => self.number(*inner),
                Step::Op(operation) => operation.path.iter().find_map(|name| split_number(name).1),
                Step::Loop(_) => None,
            }),
            Reason::Scope => unit.path.iter().rev().find_map(|name| split_number(name).1),
            _ => None,
        }
    }
}

/// The units that steps call directly or from their subgraphs.
pub(super) fn callees(steps: &[Step]) -> Vec<UnitId> {
    let mut callees = Vec::new();
    for_each_call(steps, &mut |callee| callees.push(callee));
    callees
}

/// Visits the units that steps call directly or from their subgraphs.
pub(super) fn for_each_call(steps: &[Step], visit: &mut impl FnMut(UnitId)) {
    for step in steps {
        match step {
            Step::Op(operation) => {
                operation.subgraphs.iter().for_each(|subgraph| for_each_call(&subgraph.steps, visit))
            }
            Step::Call(unit) => visit(*unit),
            Step::Loop(repeat) => repeat.items.iter().for_each(|item| visit(*item)),
        }
    }
}
