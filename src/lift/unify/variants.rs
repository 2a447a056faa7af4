//! Two variants of a module, side by side.

use super::align::{Pairing, Side, pair};
use crate::{
    graph::{Constant, Operand, ValueId},
    lift::{
        structure::placement::ScopeId,
        tree::{ClassId, Tree, UnitId},
    },
};

pub(super) struct Variants<'t, 'g> {
    tree: &'t Tree<'g>,
    pub sides: [Side<'t, 'g>; 2],
    pub pairing: Pairing,
    pub inputs: [Vec<ValueId>; 2],
    /// The scope of each variant.
    pub scopes: [ScopeId; 2],
}

/// A weight of a node that only one variant has.
pub(super) struct OwnWeight<'g> {
    pub member: usize,
    pub weight: &'g Constant,
    /// The weight that the other variant has in the same module, in a node of its own.
    pub counterpart: Option<&'g Constant>,
}

impl<'t, 'g> Variants<'t, 'g> {
    /// It is `None` unless both are scopes that give as many results of the same types, and have no subgraphs.
    pub fn of(tree: &'t Tree<'g>, units: [UnitId; 2]) -> Option<Self> {
        let scopes = [tree.units[units[0]].scope?, tree.units[units[1]].scope?];
        let sides = [0, 1].map(|side| {
            let unit = &tree.units[units[side]];
            let results = unit.interface.output_values().into_iter().map(Operand::Value).collect();
            Side::of(tree, &unit.steps, results, |operation, scope| {
                (tree.placement.names_below(scopes[side], scope), operation.outline)
            })
        });
        let types = sides.each_ref().map(|side| side.results.iter().map(|result| tree.graph.type_of(result)));
        let [first_types, second_types] = types;
        let has_subgraphs =
            sides.iter().flat_map(|side| &side.members).any(|member| !member.operation.subgraphs.is_empty());
        if has_subgraphs || !first_types.eq(second_types) {
            return None;
        }
        let inputs = units.map(|unit| tree.units[unit].interface.input_values());
        let mut variants = Self { tree, pairing: pair(&sides, false), sides, inputs, scopes };
        variants.pair_other_inputs();
        Some(variants)
    }

    /// Pairs the inputs that only unpaired nodes read. The latest is most likely the data that flows through both.
    fn pair_other_inputs(&mut self) {
        let values = &mut self.pairing.values;
        let paired: Vec<ValueId> = self.inputs[1].iter().filter_map(|input| values.get(input).copied()).collect();
        let mut first: Vec<ValueId> = self.inputs[0].iter().copied().filter(|input| !paired.contains(input)).collect();
        let mut second: Vec<ValueId> =
            self.inputs[1].iter().copied().filter(|input| !values.contains_key(input)).collect();
        first.sort_unstable();
        second.sort_unstable();
        let kind = |value: ValueId| &self.tree.graph.values[value].kind;
        for input in second.into_iter().rev() {
            if let Some(position) = first.iter().rposition(|&other| kind(other) == kind(input)) {
                values.insert(input, first.remove(position));
            }
        }
    }

    /// The members that only this side has.
    pub fn own_members(&self, side: usize) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.sides[side].members.len()).filter(move |&member| self.pairing.partners[side][member].is_none())
    }

    pub fn own_weights(&self, side: usize) -> Vec<OwnWeight<'g>> {
        let place = |side: usize, &(member, weight): &(usize, &Constant)| {
            let names = self.tree.placement.names_below(self.scopes[side], self.sides[side].members[member].scope);
            (names, weight.stored.element, weight.stored.shape.clone())
        };
        let mut others = self.weights_of_own_members(1 - side);
        let mut weights = Vec::new();
        for own in self.weights_of_own_members(side) {
            let position = others.iter().position(|other| place(1 - side, other) == place(side, &own));
            let counterpart = position.map(|position| others.remove(position).1);
            weights.push(OwnWeight { member: own.0, weight: own.1, counterpart });
        }
        weights
    }

    fn weights_of_own_members(&self, side: usize) -> Vec<(usize, &'g Constant)> {
        let mut weights = Vec::new();
        for member in self.own_members(side) {
            let constants = self.sides[side].node(member).inputs.iter().flatten().filter_map(Operand::constant);
            weights.extend(constants.filter(|constant| !constant.is_literal()).map(|weight| (member, weight)));
        }
        weights
    }

    /// The classes with that of the first arm first: the one that has more. It is `None` if each has weights of its own.
    pub fn in_order_of_arms(&self, [first, second]: [ClassId; 2]) -> Option<[ClassId; 2]> {
        let has_more = [0, 1].map(|side| self.own_weights(side).iter().any(|own| own.counterpart.is_none()));
        let is_empty = [0, 1].map(|side| self.own_members(side).next().is_none());
        let is_rarer = self.tree.classes[first].len() <= self.tree.classes[second].len();
        match (has_more, is_empty) {
            ([true, true], _) => None,
            ([true, false], _) | (_, [false, true]) => Some([first, second]),
            ([false, true], _) | (_, [true, false]) => Some([second, first]),
            _ => Some(if is_rarer { [first, second] } else { [second, first] }),
        }
    }
}
