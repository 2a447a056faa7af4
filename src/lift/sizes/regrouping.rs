//! Relates the axes of two shapes that hold the same elements in the same order.

use std::cmp::Ordering;

use super::ties::{Slot, Ties};

/// The axes before and after a reshape that are not yet related.
pub(super) struct Regrouping {
    pub before: Vec<Slot>,
    pub after: Vec<Slot>,
    /// The axis that the reshape gives as -1.
    pub rest: Option<Slot>,
}

impl Regrouping {
    /// Relates and removes the groups of axes at both ends that are known to hold equally many elements.
    pub fn relate_fixed(&mut self, ties: &mut Ties) {
        self.before.retain(|&axis| ties.number(axis) != Some(1));
        self.after.retain(|&axis| ties.number(axis) != Some(1));
        for _ in ["from the end", "from the start"] {
            while self.take_last_group(ties).is_some() {}
            self.before.reverse();
            self.after.reverse();
        }
    }

    fn take_last_group(&mut self, ties: &mut Ties) -> Option<()> {
        let Self { before, after, .. } = self;
        let (mut left, mut right) = (before.len().checked_sub(1)?, after.len().checked_sub(1)?);
        if ties.are_same(before[left], after[right]) {
            ties.tie(before[left], after[right]);
        } else {
            loop {
                match ties.product_of(&before[left..])?.cmp(&ties.product_of(&after[right..])?) {
                    Ordering::Less => left = left.checked_sub(1)?,
                    Ordering::Greater => right = right.checked_sub(1)?,
                    Ordering::Equal => break,
                }
            }
            ties.product(&before[left..], &after[right..]);
        }
        before.truncate(left);
        after.truncate(right);
        Some(())
    }

    /// Relates the fixed parts of what is left, as of `[batch, 384]` and `[12 * batch, 32]`.
    pub fn relate_open(&self, ties: &mut Ties) -> Option<()> {
        let fixed_parts = |axes: &[Slot]| -> Vec<Slot> {
            axes.iter().filter_map(|&axis| ties.number(axis).map(|_| axis).or(ties.factor(axis))).collect()
        };
        let (left, right) = (fixed_parts(&self.before), fixed_parts(&self.after));
        let is_left_less = ties.product_of(&left)? < ties.product_of(&right)?;
        let (mut less, more, axes) =
            if is_left_less { (left, right, &self.before) } else { (right, left, &self.after) };
        let missing = ties.product_of(&more)?.checked_div(ties.product_of(&less)?)?;
        let open: Vec<Slot> = axes.iter().copied().filter(|&axis| ties.number(axis).is_none()).collect();
        let holder = if let [only] = open[..] { Some(only) } else { self.rest.filter(|rest| open.contains(rest)) };
        if let Some(holder) = holder.filter(|&holder| missing > 1 && ties.factor(holder).is_none()) {
            let factor = ties.add_number(missing);
            ties.set_factor(holder, factor);
            less.insert(0, factor);
        }
        ties.product(&less, &more);
        Some(())
    }
}
