//! Handles the inputs on which ONNX Runtime departs from a rule's formula, for passes that must be right on every input.
//!
//! | Operator | Special case |
//! | --- | --- |
//! | `Reshape` | An entry that is computed as 0 copies the input's dimension, and one computed as -1 is inferred. |
//! | `Concat` | An empty operand may have any dimensions. |
//! | Convolution, pooling | The output length is rounded towards 0 when the window exceeds the input. |
//!
//! A rule states a [`Precondition`] for each. Ordinary inference ignores those. Strict inference proves each one, assumes a
//! minimum input dimension that implies it, or makes the affected dimensions unknown.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Facts, Size};
use crate::graph::ValueId;

/// The largest minimum that is assumed of a dimension.
pub(crate) const MAX_MINIMUM: i64 = 1 << 20;
/// A KV cache has the axes batch, head, position and feature.
pub(crate) const MIN_CACHE_RANK: usize = 4;

/// The dimensions that a rule has inferred for `affected_axes` of the first output hold only if `slack` is 0 or more.
pub(super) struct Precondition {
    /// Identifies the precondition among those of its node.
    pub axis: usize,
    pub affected_axes: Vec<usize>,
    pub slack: Size,
    pub assumable: Assumable,
}

/// Whether no exporter intends the special case, so that the inputs that reach it may be rejected.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Assumable {
    Never,
    /// Unless a dimension of `slack` may be the length of a KV cache, which is 0 in the first step.
    UnlessCache,
    Always,
}

impl Precondition {
    pub fn new(axis: usize, slack: Size, assumable: Assumable) -> Self {
        Self { axis, affected_axes: vec![axis], slack, assumable }
    }
}

/// The state of strict inference.
#[derive(Default)]
pub(crate) struct Strictness {
    /// `None` if another inference of the same graph, which knows more about the inputs, has filled `unmet`.
    pub minimums: Option<Minimums>,
    /// The first output and the axis of each precondition that may be violated.
    pub unmet: FxHashSet<(ValueId, usize)>,
    /// The values with a dimension that was made unknown.
    pub inexact_values: FxHashSet<ValueId>,
}

/// Lower bounds of named dimensions.
#[derive(Default)]
pub(crate) struct Minimums {
    pub assumed: BTreeMap<String, i64>,
    /// The dimensions of which a minimum may be assumed.
    pub symbols: FxHashMap<String, Symbol>,
}

#[derive(Clone, Copy)]
pub(crate) struct Symbol {
    pub max_minimum: i64,
    /// The lowest rank of an input that has the dimension.
    pub input_rank: usize,
}

impl Strictness {
    /// Removes from `outputs` what depends on an unmet precondition. `is_certain` says whether every run reaches the node.
    pub(super) fn apply(
        &mut self,
        value: ValueId,
        preconditions: Vec<Precondition>,
        is_certain: bool,
        outputs: &mut [Facts],
    ) {
        for precondition in preconditions {
            if let Some(minimums) = &mut self.minimums {
                let can_assume = match precondition.assumable {
                    Assumable::Never => false,
                    Assumable::UnlessCache => is_certain && !minimums.may_involve_cache(&precondition.slack),
                    Assumable::Always => is_certain,
                };
                let is_met =
                    minimums.imply(&precondition.slack) || can_assume && minimums.raise_for(&precondition.slack);
                if !is_met {
                    self.unmet.insert((value, precondition.axis));
                }
            }
            if !self.unmet.contains(&(value, precondition.axis)) {
                continue;
            }
            for &axis in &precondition.affected_axes {
                self.inexact_values.insert(value);
                for facts in &mut *outputs {
                    facts.elements = None;
                    if let Some(size) = facts.sizes.as_mut().and_then(|sizes| sizes.get_mut(axis)) {
                        *size = Size::Unknown;
                    }
                }
            }
        }
    }
}

impl Minimums {
    /// Whether the assumed minimums make `slack` 0 or more.
    pub fn imply(&self, slack: &Size) -> bool {
        slack.is_nonnegative_given(&|name| self.get(name))
    }

    /// Raises the minimums until they imply `slack`, and returns whether that was possible.
    pub fn raise_for(&mut self, slack: &Size) -> bool {
        // First each dimension gets the minimum that it needs however large the others are.
        let mut raised = Self { assumed: self.assumed.clone(), ..Self::default() };
        let names = slack.list_names();
        for &name in &names {
            raised.raise(name, find_minimum(slack, name, &|_| MAX_MINIMUM));
        }
        // In `past + n`, either could be raised. A KV cache may be empty, and has a higher rank than the new tokens.
        if !raised.imply(slack)
            && let Some(name) = self.find_name_of_lowest_rank(&names)
        {
            let minimum = find_minimum(slack, name, &|other| raised.get(other));
            raised.raise(name, minimum);
        }
        let is_allowed =
            |name: &&str| raised.get(name) <= self.symbols.get(*name).map_or(0, |symbol| symbol.max_minimum);
        let is_possible = names.iter().all(is_allowed) && raised.imply(slack);
        if is_possible {
            self.assumed = raised.assumed;
        }
        is_possible
    }

    fn may_involve_cache(&self, slack: &Size) -> bool {
        slack
            .list_names()
            .iter()
            .any(|name| self.symbols.get(*name).is_none_or(|symbol| symbol.input_rank >= MIN_CACHE_RANK))
    }

    fn get(&self, name: &str) -> i64 {
        self.assumed.get(name).copied().unwrap_or(0)
    }

    fn raise(&mut self, name: &str, minimum: i64) {
        if minimum > self.get(name) {
            self.assumed.insert(name.to_owned(), minimum);
        }
    }

    /// Returns `None` if two names share the lowest rank.
    fn find_name_of_lowest_rank<'n>(&self, names: &[&'n str]) -> Option<&'n str> {
        let get_rank = |name: &str| self.symbols.get(name).map_or(0, |symbol| symbol.input_rank);
        let lowest = names.iter().copied().min_by_key(|name| get_rank(name))?;
        names.iter().all(|name| *name == lowest || get_rank(name) > get_rank(lowest)).then_some(lowest)
    }
}

/// The smallest minimum of `name` that makes `slack` 0 or more, given the minimums of the other dimensions.
fn find_minimum(slack: &Size, name: &str, get_other_minimum: &dyn Fn(&str) -> i64) -> i64 {
    let (mut low, mut high) = (0, MAX_MINIMUM);
    while low < high {
        let middle = low.midpoint(high);
        if slack.is_nonnegative_given(&|other| if other == name { middle } else { get_other_minimum(other) }) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    low
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_necessary_minimums_are_assumed() {
        let [a, b, past, unlisted] = ["a", "b", "past", "unlisted"].map(Size::named);
        let halved = a.divide(&Size::Number(2));
        let cases = [
            (&halved - &Size::Number(3), Some(vec![("a", 6)])),
            (&(&a * &b) - &Size::ONE, Some(vec![("a", 1), ("b", 1)])),
            (&(&a + &b) - &Size::ONE, None),
            (&(&a + &past) - &Size::ONE, Some(vec![("a", 1)])),
            (&a - &b, None),
            (&unlisted - &Size::ONE, None),
            (Size::Unknown, None),
        ];
        for (slack, expected) in cases {
            let create_symbol =
                |(name, input_rank): (&str, usize)| (name.to_owned(), Symbol { max_minimum: 100, input_rank });
            let symbols = [("a", 2), ("b", 2), ("past", 4)].map(create_symbol).into_iter().collect();
            let mut minimums = Minimums { symbols, ..Minimums::default() };
            assert_eq!(minimums.raise_for(&slack), expected.is_some(), "{slack}");
            let actual: Vec<_> = minimums.assumed.iter().map(|(name, minimum)| (&**name, *minimum)).collect();
            assert_eq!(actual, expected.unwrap_or_default(), "{slack}");
        }
    }
}
