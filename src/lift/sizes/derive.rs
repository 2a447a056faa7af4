//! Gives a formula to each size that is a product, a sum or a part of named ones.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    formula::Formula,
    ties::{Relation, Slot, Ties},
};

/// A factor up to this is a count, as of halves or gates, and no size in its own right.
const LARGEST_COUNT: i64 = 4;
/// Each round follows at least one more relation, and real formulas are shallow. The bound keeps the time linear.
const MOST_ROUNDS: usize = 6;

/// What may stand as a plain number in a formula. A name is better than a number, so the stricter levels go first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Leniency {
    NamesAlone,
    Counts,
    /// Any part of a whole may.
    Parts,
}

/// Adds to the formulas, which are filed by the roots of their slots. Those in `plain` must stay numbers.
pub(super) fn complete(ties: &Ties, formulas: &mut FxHashMap<Slot, Formula>, plain: &FxHashSet<Slot>) {
    if formulas.is_empty() {
        return;
    }
    let mut solver = Solver { ties, formulas, plain };
    for leniency in [Leniency::NamesAlone, Leniency::Counts, Leniency::Parts] {
        for _ in 0..MOST_ROUNDS {
            let before = solver.formulas.len();
            for relation in &ties.relations {
                solver.apply(relation, Leniency::NamesAlone).or_else(|| solver.apply(relation, leniency));
            }
            if solver.formulas.len() == before {
                break;
            }
        }
    }
}

struct Solver<'a> {
    ties: &'a Ties,
    formulas: &'a mut FxHashMap<Slot, Formula>,
    plain: &'a FxHashSet<Slot>,
}

impl Solver<'_> {
    fn apply(&mut self, relation: &Relation, leniency: Leniency) -> Option<()> {
        let (slot, formula) = match relation {
            Relation::Product(left, right) => self.of_product(left, right, leniency)?,
            Relation::Sum { whole, parts } => self.of_sum(*whole, parts, leniency)?,
        };
        let is_telling = formula.has_names() && formula.value > 1 && Some(formula.value) == self.ties.number(slot);
        let class = self.ties.root(slot);
        (is_telling && !self.plain.contains(&class)).then(|| _ = self.formulas.insert(class, formula))
    }

    fn is_known(&self, slot: Slot) -> bool {
        self.formulas.contains_key(&self.ties.root(slot))
    }

    fn formula(&self, slot: Slot) -> Option<Formula> {
        let known = self.formulas.get(&self.ties.root(slot)).cloned();
        known.or_else(|| self.ties.number(slot).map(Formula::number))
    }

    fn product(&self, slots: impl IntoIterator<Item = Slot>) -> Option<Formula> {
        slots.into_iter().try_fold(Formula::number(1), |product, slot| product.times(&self.formula(slot)?))
    }

    fn sum(&self, slots: impl IntoIterator<Item = Slot>) -> Option<Formula> {
        slots.into_iter().try_fold(Formula::number(0), |sum, slot| sum.plus(1, &self.formula(slot)?))
    }

    /// Solves for the largest size without a formula. A side with one factor is the left one.
    fn of_product(&self, left: &[Slot], right: &[Slot], leniency: Leniency) -> Option<(Slot, Formula)> {
        let mut unknown: Vec<Slot> = left.iter().chain(right).copied().filter(|&slot| !self.is_known(slot)).collect();
        unknown.sort_by_key(|&slot| (!self.ties.is_count(slot), self.ties.number(slot)));
        let wanted = unknown.pop()?;
        let may_stay = |&slot: &Slot| {
            let is_count = self.ties.is_count(slot) || self.ties.number(slot) <= Some(LARGEST_COUNT);
            let is_part = leniency == Leniency::Parts && left == [wanted];
            (is_count && leniency >= Leniency::Counts || is_part) && self.ties.root(slot) != self.ties.root(wanted)
        };
        if !unknown.iter().all(may_stay) {
            return None;
        }
        let (own, other) = if left.contains(&wanted) { (left, right) } else { (right, left) };
        let beside = self.product(own.iter().copied().filter(|&slot| slot != wanted))?;
        Some((wanted, self.product(other.iter().copied())?.over(&beside)?))
    }

    fn of_sum(&self, whole: Slot, parts: &[Slot], leniency: Leniency) -> Option<(Slot, Formula)> {
        let unknown: Vec<Slot> = parts.iter().copied().filter(|&part| !self.is_known(part)).collect();
        if !self.is_known(whole) {
            let is_ready = unknown.is_empty() || leniency == Leniency::Parts;
            return is_ready.then(|| Some((whole, self.sum(parts.iter().copied())?)))?;
        }
        let (&wanted, whole) = (unknown.first()?, self.formula(whole)?);
        if unknown.len() == 1 {
            return Some((wanted, whole.plus(-1, &self.sum(parts.iter().copied().filter(|&part| part != wanted))?)?));
        }
        // The parts are equal shares, or one is such a share and the other is the rest.
        let wanted = unknown.iter().copied().min_by_key(|&part| self.ties.number(part))?;
        let shares = whole.value.checked_div(self.ties.number(wanted)?)?;
        let is_share = match leniency {
            _ if unknown.len() != parts.len() => false,
            Leniency::NamesAlone => false,
            Leniency::Counts => shares == parts.len() as i64,
            Leniency::Parts => shares == parts.len() as i64 || parts.len() == 2 && shares <= LARGEST_COUNT,
        };
        is_share.then(|| Some((wanted, whole.over(&Formula::number(shares))?)))?
    }
}
