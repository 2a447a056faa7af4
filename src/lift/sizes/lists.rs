//! Finds the lists of layers whose length deserves a name, and ties the sizes that their layers have in the same place.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    survey::{Survey, key},
    ties::Slot,
};
use crate::{
    graph::{Constant, Node, Operand, ValueId},
    lift::{
        ports::PortFields,
        tree::{Loop, LoopForm, Step, Tree, UnitId},
    },
};

/// A stack of layers. Each branch of a model may have a loop over it.
pub(super) struct Stack {
    pub count: i64,
    /// The first item of each loop.
    pub loops: Vec<UnitId>,
    /// Some node of its layers.
    pub at: ValueId,
    /// Whether it holds at least half of the model's attentions or, if there are none, of its nodes.
    pub is_main: bool,
    /// Whether its layers read or make the members of a family of ports.
    pub has_families: bool,
}

/// Visits each loop with the steps that it is one of.
fn for_each_loop<'t, 'g>(tree: &'t Tree<'g>, steps: &'t [Step<'g>], visit: &mut impl FnMut(&'t Loop, &'t [Step<'g>])) {
    for step in steps {
        match step {
            Step::Op(operation) => {
                operation.subgraphs.iter().for_each(|inner| for_each_loop(tree, &inner.steps, visit))
            }
            Step::Call(unit) => for_each_loop(tree, &tree.units[*unit].steps, visit),
            Step::Loop(repeat) => {
                visit(repeat, steps);
                repeat.items.iter().for_each(|&item| for_each_loop(tree, &tree.units[item].steps, visit));
            }
        }
    }
}

fn nodes<'g>(tree: &Tree<'g>, steps: &[Step<'g>], found: &mut Vec<&'g Node>) {
    for step in steps {
        match step {
            Step::Op(operation) => {
                found.push(operation.node);
                operation.subgraphs.iter().for_each(|inner| nodes(tree, &inner.steps, found));
            }
            Step::Call(unit) => nodes(tree, &tree.units[*unit].steps, found),
            Step::Loop(repeat) => repeat.items.iter().for_each(|&item| nodes(tree, &tree.units[item].steps, found)),
        }
    }
}

fn nodes_of<'g>(tree: &Tree<'g>, unit: UnitId) -> Vec<&'g Node> {
    let mut found = Vec::new();
    nodes(tree, &tree.units[unit].steps, &mut found);
    found
}

fn weights<'g>(nodes: &[&'g Node]) -> Vec<&'g Constant> {
    let operands = nodes.iter().flat_map(|node| node.inputs.iter().flatten());
    operands.filter_map(Operand::constant).filter(|constant| !constant.is_literal()).collect()
}

/// Layers of one list that agree in all their sizes have the same one in each place.
pub(super) fn tie_layers(tree: &Tree, survey: &mut Survey) {
    for_each_loop(tree, &tree.units[tree.main].steps, &mut |repeat, _| {
        let axes = |&item: &UnitId| -> Vec<Slot> {
            weights(&nodes_of(tree, item)).into_iter().flat_map(|weight| survey.weight(weight).to_vec()).collect()
        };
        let layers: Vec<Vec<Slot>> = repeat.items.iter().map(axes).collect();
        for pair in layers.windows(2).filter(|pair| pair[0].len() == pair[1].len()) {
            if pair[0].iter().zip(&pair[1]).all(|(&a, &b)| survey.ties.are_same(a, b)) {
                pair[0].iter().zip(&pair[1]).for_each(|(&a, &b)| survey.ties.tie(a, b));
            }
        }
    });
}

pub(super) fn stacks(tree: &Tree, ports: &PortFields, survey: &Survey) -> Vec<Stack> {
    let attentions: FxHashSet<ValueId> = survey.findings.attentions.iter().map(|attention| attention.at).collect();
    let (mut stacks, mut by_weight): (Vec<(Stack, usize)>, FxHashMap<_, usize>) = Default::default();
    let all_nodes = tree.units[tree.main].contents.nodes;
    for_each_loop(tree, &tree.units[tree.main].steps, &mut |repeat, siblings| {
        let inside = nodes_of(tree, repeat.items[repeat.items.len() - 1]);
        let own_attentions = inside.iter().filter(|node| key(node).is_some_and(|at| attentions.contains(&at))).count();
        let share = if attentions.is_empty() { inside.len() } else { own_attentions } * repeat.items.len();
        let is_candidate = if attentions.is_empty() { 2 * share >= all_nodes } else { share > 0 };
        if !is_candidate {
            return;
        }
        let count = layer_count(tree, repeat, siblings, own_attentions > 0);
        let (Some(count), Some(weight), Some(at)) = (count, weights(&inside).pop(), key(inside[0])) else { return };
        let index = *by_weight.entry((Arc::as_ptr(&weight.stored), count)).or_insert(stacks.len());
        if index == stacks.len() {
            stacks.push((Stack { count, loops: Vec::new(), at, is_main: false, has_families: false }, 0));
        }
        let (stack, total) = &mut stacks[index];
        *total += share;
        stack.loops.push(repeat.items[0]);
        stack.is_main = 2 * *total >= if attentions.is_empty() { all_nodes } else { attentions.len() };
        let crossing = repeat.interface.inputs.iter().chain(&repeat.interface.outputs);
        stack.has_families |= crossing.into_iter().any(|(value, _)| ports.is_in_family(*value));
    });
    stacks.into_iter().map(|(stack, _)| stack).collect()
}

/// The number of layers, with those that stand outside the loop.
fn layer_count(tree: &Tree, repeat: &Loop, siblings: &[Step], has_attention: bool) -> Option<i64> {
    let (first, last) = (repeat.items[0], repeat.items[repeat.items.len() - 1]);
    let end = match repeat.form {
        // A count of rounds cannot also index a family.
        LoopForm::Shared if has_attention && !repeat.needs_index() => {
            return Some(repeat.items.len() as i64);
        }
        LoopForm::Numbered(start) => start + repeat.items.len(),
        _ => return None,
    };
    // An item that holds two of the model's layers would make the name false.
    if tree.number(last).is_some_and(|number| number + 1 != end) {
        return None;
    }
    let outer = |unit: UnitId| tree.units[unit].path.split_last().map(|(_, outer)| outer);
    let is_of_list = |&unit: &UnitId| tree.stem(unit) == tree.stem(first) && outer(unit) == outer(first);
    let units = siblings.iter().filter_map(|step| step.callee().or_else(|| step.as_loop()?.items.last().copied()));
    let numbers: Vec<usize> = units.filter(is_of_list).filter_map(|unit| tree.number(unit)).collect();
    // A list that counts from 1 ends after more than it holds.
    if end == repeat.items.len() + 1 && !numbers.contains(&0) {
        return None;
    }
    Some(numbers.into_iter().fold(end, |count, number| count.max(number + 1)) as i64)
}
