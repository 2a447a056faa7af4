//! Keeps which sizes must be equal, and which are products or sums of others.

use index_vec::IndexVec;
use rustc_hash::FxHashMap;

use crate::infer::Size;

index_vec::define_index_type! {
    /// One place where a size stands: an axis of a value or a weight, or an item of a literal or of a list of sizes.
    pub(super) struct Slot = u32;
}

pub(super) enum Relation {
    /// The products of both sides are equal.
    Product(Vec<Slot>, Vec<Slot>),
    Sum {
        whole: Slot,
        parts: Vec<Slot>,
    },
}

/// A union-find of slots. Slots with different numbers are never tied, so a wrong rule can cost a name, but no number.
#[derive(Default)]
pub(super) struct Ties {
    entries: IndexVec<Slot, Entry>,
    pub relations: Vec<Relation>,
}

struct Entry {
    parent: Slot,
    /// A bound on the height of the tree below the slot.
    height: u8,
    /// A root has the number of its class, if any member has one.
    size: Size,
    /// The fixed part of an open size, as the 12 of `12 * batch`.
    factor: Option<Slot>,
    /// Whether the slot counts parts, as a number of groups does. This is not shared by its class.
    is_count: bool,
}

impl Ties {
    pub fn add(&mut self, size: Size) -> Slot {
        self.entries.push(Entry { parent: self.entries.next_idx(), height: 0, size, factor: None, is_count: false })
    }

    pub fn add_number(&mut self, number: i64) -> Slot {
        self.add(Size::Number(number))
    }

    /// The slot that stands for all that are tied to this one.
    pub fn root(&self, mut slot: Slot) -> Slot {
        while self.entries[slot].parent != slot {
            slot = self.entries[slot].parent;
        }
        slot
    }

    pub fn number(&self, slot: Slot) -> Option<i64> {
        self.entries[self.root(slot)].size.number()
    }

    pub fn factor(&self, slot: Slot) -> Option<Slot> {
        self.entries[self.root(slot)].factor
    }

    pub fn set_factor(&mut self, slot: Slot, factor: Slot) {
        let root = self.root(slot);
        self.entries[root].factor.get_or_insert(factor);
    }

    pub fn is_count(&self, slot: Slot) -> bool {
        self.entries[slot].is_count
    }

    pub fn set_count(&mut self, slot: Slot) {
        self.entries[slot].is_count = true;
    }

    pub fn are_same(&self, a: Slot, b: Slot) -> bool {
        let has_same_number = self.number(a).is_some() && self.number(a) == self.number(b);
        has_same_number || self.entries[a].size.is_same(&self.entries[b].size) || self.root(a) == self.root(b)
    }

    /// Ties sizes that an operator may broadcast or change, if it does not.
    pub fn tie_if_same(&mut self, a: Slot, b: Slot) {
        if self.are_same(a, b) {
            self.tie(a, b);
        }
    }

    /// Ties sizes that an operator needs to be equal. An open one then takes the other's number.
    pub fn tie(&mut self, a: Slot, b: Slot) {
        let (mut root, mut other) = (self.root(a), self.root(b));
        let numbers = (self.number(root), self.number(other));
        if root == other || matches!(numbers, (Some(a), Some(b)) if a != b) {
            return;
        }
        if self.entries[root].height < self.entries[other].height {
            (root, other) = (other, root);
        }
        let (height, factor) = (self.entries[other].height, self.entries[other].factor);
        self.entries[other].parent = root;
        let entry = &mut self.entries[root];
        entry.height = entry.height.max(height + 1);
        if let Some(number) = numbers.0.or(numbers.1) {
            entry.size = Size::Number(number);
        }
        match (entry.factor, factor) {
            (Some(own), Some(factor)) => self.tie_if_same(own, factor),
            (own, factor) => entry.factor = own.or(factor),
        }
    }

    /// The product of the slots' numbers, if all have one.
    pub fn product_of(&self, slots: &[Slot]) -> Option<i64> {
        slots.iter().try_fold(1_i64, |product, &slot| product.checked_mul(self.number(slot)?))
    }

    /// Records that two products are equal, if their numbers bear that out.
    pub fn product(&mut self, left: &[Slot], right: &[Slot]) {
        let telling = |side: &[Slot]| side.iter().copied().filter(|&slot| self.number(slot) != Some(1)).collect();
        let (left, right): (Vec<Slot>, Vec<Slot>) = (telling(left), telling(right));
        match (&left[..], &right[..]) {
            _ if self.product_of(&left).is_none() || self.product_of(&left) != self.product_of(&right) => {}
            ([], _) | (_, []) => {}
            (&[a], &[b]) => self.tie(a, b),
            ([_], _) => self.relations.push(Relation::Product(left, right)),
            _ => self.relations.push(Relation::Product(right, left)),
        }
    }

    /// Records that `whole` is `count` times `part`.
    pub fn multiple(&mut self, whole: Slot, count: i64, part: Slot) {
        let count = self.add_number(count);
        self.set_count(count);
        self.product(&[whole], &[count, part]);
    }

    /// Records a sum, if the numbers bear it out.
    pub fn sum(&mut self, whole: Slot, parts: &[Slot]) {
        let parts: Vec<Slot> = parts.iter().copied().filter(|&part| self.number(part) != Some(0)).collect();
        let total = parts.iter().try_fold(0_i64, |total, &part| total.checked_add(self.number(part)?));
        match parts[..] {
            _ if total.is_none() || total != self.number(whole) => {}
            [] => {}
            [only] => self.tie(whole, only),
            _ => self.relations.push(Relation::Sum { whole, parts }),
        }
    }

    /// Ties sums of the same parts, as a size before a value is cut and after its parts are joined again.
    pub fn tie_equal_sums(&mut self) {
        let (mut by_parts, mut pairs) = (FxHashMap::default(), Vec::new());
        for relation in &self.relations {
            if let Relation::Sum { whole, parts } = relation {
                let parts: Vec<Slot> = parts.iter().map(|&part| self.root(part)).collect();
                pairs.push((*whole, *by_parts.entry(parts).or_insert(*whole)));
            }
        }
        pairs.into_iter().for_each(|(a, b)| self.tie(a, b));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_open_size_takes_a_number_only_where_an_operator_needs_it() {
        let mut ties = Ties::default();
        let (open, four, five) = (ties.add(Size::named("n")), ties.add_number(4), ties.add_number(5));
        ties.tie_if_same(open, four);
        assert_eq!(ties.number(open), None);
        ties.tie(open, four);
        ties.tie(open, five);
        assert_eq!((ties.number(open), ties.number(five)), (Some(4), Some(5)));
    }
}
