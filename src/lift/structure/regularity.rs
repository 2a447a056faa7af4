//! Tells whether the constants of a list's items follow a rule of their number, so that one expression loads them all.

use std::hash::{Hash, Hasher};

use rustc_hash::FxHasher;

use crate::{
    graph::{Constant, Operand},
    lift::tree::{Step, Tree, UnitId},
};

/// Fewer items may rise evenly by chance, as the dilations 1, 3 and 5 do.
const FEWEST_RISING: usize = 4;
/// In a shorter list, an item in the middle that differs is as much the rule as the others.
const FEWEST_AROUND_AN_EXCEPTION: usize = 4;

/// The integers among the literals and the weights' shapes of some steps, with a hash of the other literals.
#[derive(Default, PartialEq)]
pub(super) struct Numbers {
    pub integers: Vec<i64>,
    pub others: u64,
}

/// What holds for the items so far.
#[derive(Default)]
pub(super) struct Regularity {
    count: usize,
    /// The first two kinds of item, each with the positions that have it.
    kinds: Vec<(u128, Vec<usize>)>,
    last: Numbers,
    /// By how much each integer has risen from item to item.
    rises: Vec<i64>,
    is_uneven: bool,
}

impl Numbers {
    pub fn of(tree: &Tree, steps: &[Step]) -> Self {
        let (mut integers, mut others) = (Vec::new(), FxHasher::default());
        let mut open: Vec<&Step> = steps.iter().collect();
        while let Some(step) = open.pop() {
            match step {
                Step::Op(operation) => {
                    let inputs = operation.node.inputs.iter().flatten().filter_map(Operand::constant);
                    for constant in inputs.chain(operation.attributes.iter().map(|attribute| &attribute.constant)) {
                        add(constant, &mut integers, &mut others);
                    }
                    if !operation.subgraphs.is_empty() {
                        tree.contents(step).literals_id.hash(&mut others);
                    }
                }
                Step::Call(unit) => open.extend(&tree.units[*unit].steps),
                Step::Loop(_) => tree.contents(step).literals_id.hash(&mut others),
            }
        }
        Self { integers, others: others.finish() }
    }
}

fn add(constant: &Constant, integers: &mut Vec<i64>, others: &mut FxHasher) {
    if !constant.is_literal() {
        integers.extend(constant.stored.shape.iter().map(|&size| size as i64));
    } else if let Some(items) = constant.stored.as_ints() {
        integers.extend(items);
    } else {
        constant.hash(others);
    }
}

impl Regularity {
    pub fn of(tree: &Tree, items: &[UnitId]) -> Self {
        let mut regularity = Self::default();
        for &item in items {
            regularity.add(tree, item);
        }
        regularity
    }

    pub fn add(&mut self, tree: &Tree, item: UnitId) {
        let (id, position) = (tree.units[item].contents.literals_id, self.count);
        self.count += 1;
        let is_as_before =
            self.kinds.first().is_some_and(|(first, positions)| *first == id && positions.len() == position);
        match self.kinds.iter().position(|(own, _)| *own == id) {
            Some(kind) => self.kinds[kind].1.push(position),
            None if self.kinds.len() < 2 => self.kinds.push((id, vec![position])),
            None => {}
        }
        // Equal items do not rise, which spares reading the numbers of most lists.
        self.is_uneven |= is_as_before;
        if self.is_uneven {
            return;
        }
        let numbers = Numbers::of(tree, &tree.units[item].steps);
        let rises = numbers.integers.iter().zip(&self.last.integers).map(|(now, before)| now.wrapping_sub(*before));
        let rises: Vec<i64> = rises.collect();
        self.is_uneven = position > 0 && numbers.others != self.last.others || position > 1 && rises != self.rises;
        (self.last, self.rises) = (numbers, rises);
    }

    pub fn is_uniform(&self) -> bool {
        matches!(&self.kinds[..], [(_, positions)] if positions.len() == self.count)
    }

    /// Whether all items but one are the same.
    pub fn has_one_exception(&self) -> bool {
        let [(_, first), (_, second)] = &self.kinds[..] else { return false };
        let is_exception = |positions: &Vec<usize>| match positions[..] {
            [only] => only == 0 || only + 1 == self.count || self.count >= FEWEST_AROUND_AN_EXCEPTION,
            _ => false,
        };
        first.len() + second.len() == self.count && (is_exception(first) || is_exception(second))
    }

    /// Whether each integer rises by the same amount from item to item, and nothing else changes.
    pub fn rises_evenly(&self) -> bool {
        !self.is_uneven && self.count >= FEWEST_RISING
    }

    pub fn follows_a_rule(&self) -> bool {
        self.is_uniform() || self.has_one_exception() || self.rises_evenly()
    }
}
