//! Pairs the nodes of two modules that are the same line of source.

use std::hash::{BuildHasher, Hash};

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{
    graph::{Node, Operand, ValueId},
    lift::{
        operation::Operation,
        structure::placement::ScopeId,
        tree::{Step, Tree},
    },
};

/// One of the two modules, with the nodes of its inner modules.
pub(super) struct Side<'t, 'g> {
    /// The members are in an order in which they can run.
    pub members: Vec<Member<'t, 'g>>,
    /// The member and the slot that make each value.
    makers: FxHashMap<ValueId, (usize, usize)>,
    pub results: Vec<Operand>,
}

pub(super) struct Member<'t, 'g> {
    pub operation: &'t Operation<'g>,
    pub scope: ScopeId,
    /// Two members can be a pair only if this is equal.
    kind: u64,
}

/// Which members of two sides are the same.
pub(super) struct Pairing {
    /// For each member of each side, its partner on the other.
    pub partners: [Vec<Option<usize>>; 2],
    /// For values of the second side, their partners on the first: the outputs of pairs, and the inputs.
    pub values: FxHashMap<ValueId, ValueId>,
}

impl<'t, 'g> Side<'t, 'g> {
    /// `kind` gives what a member must share with its partner.
    pub fn of<Kind: Hash>(
        tree: &'t Tree<'g>,
        steps: &'t [Step<'g>],
        results: Vec<Operand>,
        kind: impl Fn(&Operation, ScopeId) -> Kind,
    ) -> Self {
        let mut side = Self { members: Vec::new(), makers: FxHashMap::default(), results };
        let mut open: Vec<&Step> = steps.iter().rev().collect();
        while let Some(step) = open.pop() {
            if let Some(callee) = step.callee() {
                open.extend(tree.units[callee].steps.iter().rev());
            }
            let Some(operation) = step.operation() else { continue };
            for (slot, output) in operation.node.outputs.iter().enumerate() {
                side.makers.extend(output.map(|value| (value, (side.members.len(), slot))));
            }
            let scope = tree.placement.of_node(operation.node);
            side.members.push(Member { operation, scope, kind: FxBuildHasher.hash_one(kind(operation, scope)) });
        }
        side
    }

    pub fn node(&self, member: usize) -> &'g Node {
        self.members[member].operation.node
    }

    pub fn maker(&self, operand: &Operand) -> Option<usize> {
        Some(self.makers.get(&operand.value()?)?.0)
    }

    fn values_read(&self, member: usize) -> impl Iterator<Item = ValueId> {
        self.node(member).inputs.iter().flatten().filter_map(Operand::value)
    }
}

/// Where the sides read the same outer values, as branches do, `shares_inputs` is set. Otherwise inputs are paired too.
pub(super) fn pair(sides: &[Side; 2], shares_inputs: bool) -> Pairing {
    let partners = sides.each_ref().map(|side| vec![None; side.members.len()]);
    let pairing = Pairing { partners, values: FxHashMap::default() };
    let mut aligner = Aligner { sides, shares_inputs, pairing, unvisited: Vec::new() };
    aligner.by_weights();
    aligner.forwards();
    for (first, second) in sides[0].results.iter().zip(&sides[1].results) {
        aligner.unvisited.extend(first.value().zip(second.value()));
    }
    aligner.backwards();
    aligner.forwards();
    aligner.by_one_operand();
    aligner.backwards();
    aligner.forwards();
    aligner.pairing
}

struct Aligner<'a, 't, 'g> {
    sides: &'a [Side<'t, 'g>; 2],
    shares_inputs: bool,
    pairing: Pairing,
    /// Values that stand in the same place on both sides.
    unvisited: Vec<(ValueId, ValueId)>,
}

impl Aligner<'_, '_, '_> {
    /// Pairs members with weights where each side has just one of a kind.
    fn by_weights(&mut self) {
        let mut of_kind: FxHashMap<u64, [Vec<usize>; 2]> = FxHashMap::default();
        for (number, side) in self.sides.iter().enumerate() {
            for (position, member) in side.members.iter().enumerate() {
                if member.operation.contents.weights > 0 {
                    of_kind.entry(member.kind).or_default()[number].push(position);
                }
            }
        }
        for member in &self.sides[0].members {
            if let Some([first, second]) = of_kind.get(&member.kind)
                && let ([first], [second]) = (&first[..], &second[..])
            {
                self.try_pair(*first, *second);
            }
        }
    }

    /// Pairs members that read the same values.
    fn forwards(&mut self) {
        let [first, second] = self.sides;
        let mut unpaired: FxHashMap<(u64, Vec<ValueId>), usize> = FxHashMap::default();
        for (position, member) in first.members.iter().enumerate().rev() {
            if self.pairing.partners[0][position].is_none() {
                unpaired.insert((member.kind, first.values_read(position).collect()), position);
            }
        }
        for (position, member) in second.members.iter().enumerate() {
            let reads = second.values_read(position).map(|value| *self.pairing.values.get(&value).unwrap_or(&value));
            if let Some(&partner) = unpaired.get(&(member.kind, reads.collect())) {
                self.try_pair(partner, position);
            }
        }
    }

    /// Pairs members of which only some operands are the same, as the products of one query with different keys.
    fn by_one_operand(&mut self) {
        let [first, second] = self.sides;
        let mut unpaired: FxHashMap<(u64, usize, ValueId), usize> = FxHashMap::default();
        for (position, member) in first.members.iter().enumerate().rev() {
            if self.pairing.partners[0][position].is_none() {
                unpaired.extend(
                    first.values_read(position).enumerate().map(|(slot, value)| ((member.kind, slot, value), position)),
                );
            }
        }
        for (position, member) in second.members.iter().enumerate() {
            let partner = |(slot, value)| unpaired.get(&(member.kind, slot, *self.pairing.values.get(&value)?));
            if let Some(&partner) = second.values_read(position).enumerate().find_map(partner) {
                self.try_pair(partner, position);
            }
        }
    }

    /// Pairs the members that make what a pair reads.
    fn backwards(&mut self) {
        while let Some((first, second)) = self.unvisited.pop() {
            match (self.sides[0].makers.get(&first), self.sides[1].makers.get(&second)) {
                (Some(&(first, first_slot)), Some(&(second, second_slot))) if first_slot == second_slot => {
                    self.try_pair(first, second)
                }
                (None, None) if !self.shares_inputs => drop(self.pairing.values.entry(second).or_insert(first)),
                _ => {}
            }
        }
    }

    fn try_pair(&mut self, first: usize, second: usize) {
        let [one, other] = [&self.sides[0].members[first], &self.sides[1].members[second]];
        let partners = &mut self.pairing.partners;
        let is_same_line = one.kind == other.kind && one.operation.outline == other.operation.outline;
        if !is_same_line || !one.operation.subgraphs.is_empty() || partners[0][first].or(partners[1][second]).is_some()
        {
            return;
        }
        (partners[0][first], partners[1][second]) = (Some(second), Some(first));
        let outputs = other.operation.node.outputs.iter().zip(&one.operation.node.outputs);
        self.pairing.values.extend(outputs.filter_map(|(second, first)| second.zip(*first)));
        self.unvisited.extend(self.sides[0].values_read(first).zip(self.sides[1].values_read(second)));
    }
}
