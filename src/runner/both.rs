//! One thing of each of the two models that are compared.

use std::ops::{Index, IndexMut};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Which {
    A,
    B,
}

impl Which {
    pub fn other(self) -> Self {
        if self == Self::A { Self::B } else { Self::A }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Both<T> {
    pub a: T,
    pub b: T,
}

impl<T> Both<T> {
    /// `own` is that of the side `which`.
    pub fn seen_from(which: Which, own: T, other: T) -> Self {
        if which == Which::A { Self { a: own, b: other } } else { Self { a: other, b: own } }
    }

    pub fn from_fn(mut make: impl FnMut(Which) -> T) -> Self {
        Self { a: make(Which::A), b: make(Which::B) }
    }

    pub fn try_from_fn<E>(mut make: impl FnMut(Which) -> Result<T, E>) -> Result<Self, E> {
        Ok(Self { a: make(Which::A)?, b: make(Which::B)? })
    }

    pub fn map<U>(self, mut change: impl FnMut(T) -> U) -> Both<U> {
        Both { a: change(self.a), b: change(self.b) }
    }

    pub fn as_ref(&self) -> Both<&T> {
        Both { a: &self.a, b: &self.b }
    }
}

impl<T> Both<Option<T>> {
    /// Both, unless either is missing.
    pub fn whole(self) -> Option<Both<T>> {
        Some(Both { a: self.a?, b: self.b? })
    }
}

impl<T> Index<Which> for Both<T> {
    type Output = T;

    fn index(&self, which: Which) -> &T {
        if which == Which::A { &self.a } else { &self.b }
    }
}

impl<T> IndexMut<Which> for Both<T> {
    fn index_mut(&mut self, which: Which) -> &mut T {
        if which == Which::A { &mut self.a } else { &mut self.b }
    }
}
