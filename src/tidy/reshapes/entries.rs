//! Chooses the entries of a `Reshape`'s shape: copies, numbers, `-1` and computed sizes.

use rustc_hash::FxHashSet;

use crate::{
    graph::Operand,
    infer::Size,
    tidy::{editor::Editor, terms::Term},
};

pub(super) const COPY: Size = Size::Number(0);
pub(super) const OPEN: Size = Size::Number(-1);

/// Attention needs its sizes' names to be believed, as it takes the batch of one input for another's. Matrices do not.
pub(super) const LEAST_RANK_TO_BELIEVE_NAMES: usize = 3;

/// The proven and the declared sizes of a tensor, which are equally many.
pub(super) struct Sizes {
    pub proven: Vec<Size>,
    pub declared: Vec<Size>,
    /// Whether the tensor results from a `Reshape` whose entries ONNX Runtime would replace by copies where names are equal.
    pub is_fused_by_name: bool,
}

impl Sizes {
    pub fn of(editor: &Editor, tensor: &Operand) -> Option<Self> {
        let (proven, declared) = (editor.sizes(tensor)?, editor.declared_sizes(tensor)?);
        (proven.len() == declared.len()).then_some(Self { proven, declared, is_fused_by_name: false })
    }

    /// Whether an axis has the size of an axis of the reshaped tensor.
    pub fn is_like(&self, axis: usize, new: &Self, new_axis: usize) -> bool {
        let are_names_believed = new.is_fused_by_name || new.proven.len() >= LEAST_RANK_TO_BELIEVE_NAMES;
        let is_believed = self.declared[axis].number().is_some() || are_names_believed;
        self.proven[axis] == new.proven[new_axis] || is_believed && self.declared[axis] == new.declared[new_axis]
    }
}

pub(super) struct Entries<'a> {
    pub all: Vec<Term>,
    /// The sizes of the input.
    old: &'a Sizes,
    /// Whether none of the sizes that are copied can be 0. ONNX Runtime refuses `-1` beside such a size.
    copies_no_zero: bool,
}

impl<'a> Entries<'a> {
    /// The given entries, with a copy for each that repeats the input's size.
    pub fn with_copies(given: &[Term], old: &'a Sizes, new: &Sizes, never_zero: &FxHashSet<Size>) -> Self {
        let (mut all, mut is_leading, mut copies_no_zero) = (given.to_vec(), true, true);
        for (axis, entry) in all.iter_mut().enumerate().take(old.proven.len()) {
            let (size, declared) = (&new.proven[axis], &old.declared[axis]);
            let is_open = size.number().is_none();
            // A size that is proven to be another axis's has moved, whatever the two are called.
            let has_moved = is_open && *size != old.proven[axis] && old.proven.contains(size);
            let is_recomputed = entry.size == Size::Unknown && entry.declared.is_same(declared);
            // Further on, equal numbers and equal names are as likely to be chance.
            is_leading &= entry.size == COPY || is_recomputed || old.is_like(axis, new, axis) && !has_moved;
            if is_leading || is_open && *size == old.proven[axis] || entry.size == COPY {
                *entry = Term::number(0);
                copies_no_zero &= declared.number().map_or_else(|| never_zero.contains(declared), |size| size > 0);
            }
        }
        Self { all, old, copies_no_zero }
    }

    pub fn has_computed(&self) -> bool {
        self.all.iter().any(|entry| entry.size.number().is_none())
    }

    /// Without `allowzero`, a computed entry copies whenever it is 0, and `-1` must not meet a size of 0.
    pub fn need_allowzero(&self) -> bool {
        self.has_computed() || !self.copies_no_zero && self.all.iter().any(|entry| entry.size == OPEN)
    }

    /// Writes out the entry that the others leave open if it is a number, and else makes it `-1` where that is safe.
    pub fn settle_open_entry(&mut self, given: &[Term], allows_zero: bool) {
        let Self { all: entries, old, copies_no_zero } = self;
        let is_copied = |axis: usize| entries.get(axis).is_some_and(|entry| entry.size == COPY);
        let stated: Vec<usize> = (0..entries.len()).filter(|&axis| !is_copied(axis)).collect();
        let rest: Vec<usize> = (0..old.proven.len()).filter(|&axis| !is_copied(axis)).collect();
        let count = Size::product(rest.iter().map(|&axis| &old.proven[axis]));

        if let Some(&open) = stated.iter().find(|&&axis| entries[axis].size == OPEN) {
            let room = Size::product(stated.iter().filter(|&&axis| axis != open).map(|&axis| &entries[axis].size));
            let exact =
                |count: &Size| count.divide(&room).number().filter(|size| (&room * &Size::from(*size)).is_same(count));
            // A size that an input has fixed is written out only where `-1` could not stay beside the copies.
            let declared = || exact(&Size::product(rest.iter().map(|&axis| &old.declared[axis])));
            match exact(&count).or_else(|| declared().filter(|_| allows_zero && !*copies_no_zero)) {
                Some(size @ 1..) if entries.len() > 1 => entries[open] = Term::number(size),
                _ => return,
            }
        }
        let computed: Vec<usize> =
            stated.iter().copied().filter(|&axis| entries[axis].size.number().is_none()).collect();
        let are_positive = stated.iter().all(|&axis| entries[axis].size.number().is_none_or(|size| size > 0));
        match (&computed[..], &stated[..]) {
            _ if !*copies_no_zero || !are_positive => {}
            ([only], _) => entries[*only] = Term::number(-1),
            // The number is the product of sizes that an input has fixed, and these may be opened.
            ([], [only]) if count.number().is_none() && given[*only].size != OPEN => entries[*only] = Term::number(-1),
            _ => {}
        }
    }
}
