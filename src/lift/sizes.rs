//! Finds the sizes that deserve a name, and where each stands.
//!
//! The [`survey`] ties the sizes that must be equal into classes. Some classes have one of the [`roles`], and become
//! [`constants`]. Others are products or sums of those, and get a formula. Equal numbers alone tie nothing.

pub(super) mod comments;
mod constants;
mod derive;
mod findings;
mod formula;
mod lists;
mod regrouping;
mod roles;
mod rules;
mod scopes;
mod survey;
mod tables;
mod ties;

use std::rc::Rc;

use rustc_hash::FxHashMap;

pub(super) use self::formula::{NamedSize, Phrase};
use self::{
    comments::OpenSizes,
    constants::Constants,
    formula::Formula,
    roles::{Role, Roles},
    scopes::Scopes,
    survey::Survey,
    ties::Slot,
};
use super::{
    Style,
    module::{Cell, Modules},
    ports::PortFields,
    tree::{Tree, UnitId},
};
use crate::{
    Dim,
    graph::{Constant, Graph, Node, ValueId},
};

/// A name that only says "channels" is worth its line from this many uses on.
const FEWEST_USES_OF_CHANNELS: usize = 3;

/// Where a node has a literal: by its place among the inputs or among the attributes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Place {
    Input(usize),
    Attribute(usize),
    /// A branch returns it as this output of the node.
    Output(usize),
}

pub(super) struct Sizes {
    survey: Survey,
    open: OpenSizes,
    constants: Vec<Rc<NamedSize>>,
    /// These are filed by the roots of the classes.
    phrases: FxHashMap<Slot, Rc<Phrase>>,
    roles: FxHashMap<Slot, Role>,
    /// The number of layers, by the first item of each loop over them.
    layers: FxHashMap<UnitId, Rc<NamedSize>>,
    /// The numbers of the layers that read or make families of ports.
    families: Vec<Rc<NamedSize>>,
}

impl Sizes {
    /// No constant gets a name in `unwanted`, and a flat source has none.
    pub fn of(tree: &Tree, ports: &PortFields, style: Style, unwanted: &[String]) -> Self {
        let mut survey = Survey::of(tree.graph, &tree.shapes);
        let (constants, phrases, roles, layers, families) = Default::default();
        lists::tie_layers(tree, &mut survey);
        let open = OpenSizes::of(tree.graph, &tree.shapes, &survey);
        let mut sizes = Self { survey, open, constants, phrases, roles, layers, families };
        if style == Style::Structured {
            sizes.name(tree, ports, unwanted);
        }
        sizes
    }

    fn name(&mut self, tree: &Tree, ports: &PortFields, unwanted: &[String]) {
        let (roles, stacks) = (Roles::of(tree, &self.survey), lists::stacks(tree, ports, &self.survey));
        let constants = Constants::of(&self.survey, &roles, &Scopes::of(tree), &stacks, unwanted);
        let mut formulas = constants.by_class.iter().map(|(class, size)| (*class, Formula::named(size))).collect();
        // A hidden size without a constant differs from stage to stage, and is one parameter wherever it stands.
        let plain = roles.claims.iter().filter(|claim| claim.role == Role::Hidden).map(|claim| claim.class).collect();
        derive::complete(&self.survey.ties, &mut formulas, &plain);
        let quotients: Vec<_> = constants.all.iter().filter(|size| size.quotient.is_some()).cloned().collect();
        for (class, formula) in formulas {
            self.phrases.extend(formula.phrase(&quotients).map(|phrase| (class, Rc::new(phrase))));
        }
        self.roles = roles.claims.iter().map(|claim| (claim.class, claim.role)).collect();
        for (stack, count) in stacks.iter().zip(constants.by_stack) {
            let Some(count) = count else { continue };
            self.layers.extend(stack.loops.iter().map(|&first| (first, count.clone())));
            self.families.extend(stack.has_families.then_some(count));
        }
        self.constants = constants.all;
    }

    /// A number, with the formula of its slot if that has one.
    fn cell(&self, slot: Option<&Slot>, number: i64) -> Cell {
        let slot = slot.filter(|&&slot| self.survey.ties.number(slot) == Some(number));
        match slot.and_then(|&slot| self.phrases.get(&self.survey.ties.root(slot))) {
            Some(phrase) => Cell::Size(number, phrase.clone()),
            None => Cell::Int(number),
        }
    }

    pub fn of_weight(&self, weight: &Constant, axis: usize) -> Cell {
        self.cell(self.survey.weight(weight).get(axis), weight.stored.shape[axis] as i64)
    }

    /// The items of a literal of `i64`s. One that a graph returns is at no node.
    pub fn of_literal(&self, at: Option<(&Node, Place)>, literal: &Constant) -> Vec<Cell> {
        let slots = at.map_or(&[][..], |(node, place)| self.items(node, place));
        let numbers = literal.stored.as_ints().unwrap_or_default();
        numbers.into_iter().enumerate().map(|(item, number)| self.cell(slots.get(item), number)).collect()
    }

    /// The shape of a literal.
    pub fn around_literal(&self, at: Option<(&Node, Place)>, literal: &Constant) -> Vec<Cell> {
        let slots = at.and_then(|(node, place)| match place {
            Place::Output(position) => Some(&self.survey.values[(*node.outputs.get(position)?)?]),
            _ => self.survey.literals.get(&(survey::key(node)?, place)),
        });
        let sizes = literal.stored.shape.iter().enumerate();
        sizes.map(|(axis, &size)| self.cell(slots.and_then(|slots| slots.axes.get(axis)), size as i64)).collect()
    }

    /// The word for what an item of a literal is to the model, such as `heads`.
    pub fn role_of_item(&self, node: &Node, place: Place, item: usize) -> Option<String> {
        Some(self.roles.get(&self.survey.ties.root(*self.items(node, place).get(item)?))?.word())
    }

    fn items(&self, node: &Node, place: Place) -> &[Slot] {
        survey::key(node).and_then(|at| self.survey.literals.get(&(at, place))).map_or(&[], |slots| &slots.items)
    }

    /// The size of a value's axis, if it is fixed.
    pub fn of_axis(&self, value: ValueId, axis: usize) -> Option<Cell> {
        let slot = self.survey.values[value].axes.get(axis)?;
        Some(self.cell(Some(slot), self.survey.ties.number(*slot)?))
    }

    /// A size that a port declares. `value` is the port's, unless a constant is returned.
    pub fn of_port(&self, value: Option<ValueId>, axis: usize, size: usize) -> Cell {
        self.cell(value.and_then(|value| self.survey.values[value].axes.get(axis)), size as i64)
    }

    /// The number after the last of the layers that a loop goes through.
    pub fn of_loop(&self, first: UnitId, end: usize) -> Cell {
        let end = end as i64;
        let formula = |count: &Rc<NamedSize>| Formula::named(count).plus(-1, &Formula::number(count.value - end));
        let phrase = self.layers.get(&first).and_then(|count| formula(count)?.phrase(&[]));
        phrase.map_or(Cell::Int(end), |phrase| Cell::Size(end, Rc::new(phrase)))
    }

    /// The length of a family of ports.
    pub fn of_family(&self, length: usize) -> Cell {
        let length = length as i64;
        match &self.families.iter().filter(|count| count.value == length).collect::<Vec<_>>()[..] {
            [only] => Cell::Size(length, Rc::new(Phrase::Named(Rc::clone(only)))),
            _ => Cell::Int(length),
        }
    }

    /// How often the source will use each constant, in code and in the definitions of the others.
    fn uses(&self, graph: &Graph, ports: &PortFields, modules: &Modules) -> Vec<usize> {
        let mut cells: Vec<Cell> = modules.iter().flat_map(|module| module.named_sizes.clone()).collect();
        let results: Vec<_> = graph.body.results.iter().map(|result| result.value()).collect();
        let params = graph.body.params.iter().copied().map(Some).collect();
        for (side, declared, values) in
            [(&ports.inputs, &graph.inputs, params), (&ports.outputs, &graph.outputs, results)]
        {
            for field in &side.fields {
                cells.extend(field.template.as_ref().map(|_| self.of_family(field.members.len())));
                for (axis, dim) in declared[field.members[0]].shape.dims().unwrap_or_default().iter().enumerate() {
                    if let Dim::Fixed(size) = dim {
                        cells.push(self.of_port(values[field.members[0]], axis, *size));
                    }
                }
            }
        }
        let mut uses = vec![0; self.constants.len()];
        for cell in &cells {
            if let Cell::Size(_, phrase) = cell {
                phrase.names().into_iter().for_each(|size| uses[size.order] += 1);
            }
        }
        for size in self.constants.iter().filter(|size| uses[size.order] > 0).collect::<Vec<_>>() {
            size.quotient.iter().flatten().for_each(|operand| uses[operand.order] += 1);
        }
        uses
    }

    /// The constants that the source uses.
    pub fn declared(&self, graph: &Graph, ports: &PortFields, modules: &Modules) -> Vec<Rc<NamedSize>> {
        let uses = self.uses(graph, ports, modules);
        self.constants.iter().filter(|size| uses[size.order] > 0).cloned().collect()
    }

    /// The names that would only make the source longer.
    pub fn not_worth_a_line(&self, graph: &Graph, ports: &PortFields, modules: &Modules) -> Vec<String> {
        let (uses, channels) = (self.uses(graph, ports, modules), Role::Channels.word().to_uppercase());
        let is_idle =
            |size: &&Rc<NamedSize>| size.name.ends_with(&channels) && uses[size.order] < FEWEST_USES_OF_CHANNELS;
        self.constants.iter().filter(is_idle).map(|size| size.name.clone()).collect()
    }
}

pub(super) fn text(constants: &[Rc<NamedSize>]) -> String {
    constants.iter().map(|size| format!("{} = {}\n", size.name, size.definition())).collect()
}
