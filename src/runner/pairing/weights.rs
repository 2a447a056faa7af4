//! Pairs the weights of two models, by the strongest evidence first.

use std::hash::Hash;

use index_vec::{IndexVec, index_vec};
use rustc_hash::FxHashMap;

use super::flow::{Flow, WeightId};
use crate::{
    graph::Stored,
    runner::both::{Both, Which},
};

/// What quantisers append to the name of a weight.
const QUANTIZED: [&str; 5] = ["_quantized", "_Q4", "_Q8", "_Q2", "_DQ_Q4"];

/// Exporters number the weights that have no name, so names count alone only where this share of them agrees.
const AGREEING_NAMES: f64 = 0.9;
/// The order counts only where it pairs this share of the weights that one side has left.
const AGREEING_ORDER: f64 = 0.5;
/// How many weights one side may have between two that are paired by their order.
const LONGEST_GAP: usize = 8;

/// The pairs are in the order of the first model.
pub(super) fn pair(flows: &Both<Flow>) -> Vec<Both<WeightId>> {
    let is_paired = flows.as_ref().map(|flow| index_vec![false; flow.weights.len()]);
    let mut search = Search { flows, is_paired, pairs: Vec::new() };
    let stored = |which: Which, weight: WeightId| flows[which].weights[weight].stored;
    let module = |which: Which, weight: WeightId| flows[which].module_of(weight);
    let name_and_count = |which, weight| (stem(&stored(which, weight).name), stored(which, weight).count());

    search.take(search.unique(|which, weight| (stem(&stored(which, weight).name), module(which, weight))));
    let by_name = search.unique(name_and_count);
    let names_agree = search.covers(&by_name, AGREEING_NAMES);
    if names_agree {
        search.take(by_name);
    }
    search.take(search.unique(|which, weight| contents(stored(which, weight))));
    search.take(search.in_equal_groups(|which, weight| (module(which, weight), stored(which, weight).count())));
    search.take(search.unique(name_and_count));
    // A matrix of four bits has half the elements.
    search.take(search.unique(|which, weight| (module(which, weight), stored(which, weight).shape.len() > 1)));
    let by_order = search.in_order();
    if !names_agree && search.covers(&by_order, AGREEING_ORDER) {
        search.take(by_order);
    }
    search.pairs.sort();
    search.pairs
}

struct Search<'a, 'g> {
    flows: &'a Both<Flow<'g>>,
    is_paired: Both<IndexVec<WeightId, bool>>,
    pairs: Vec<Both<WeightId>>,
}

impl Search<'_, '_> {
    fn left(&self, which: Which) -> Vec<WeightId> {
        self.is_paired[which].indices().filter(|&weight| !self.is_paired[which][weight]).collect()
    }

    fn take(&mut self, pairs: Vec<Both<WeightId>>) {
        for pair in pairs {
            (self.is_paired.a[pair.a], self.is_paired.b[pair.b]) = (true, true);
            self.pairs.push(pair);
        }
    }

    /// Whether these pairs hold a share of the weights that are left on the side with fewer.
    fn covers(&self, pairs: &[Both<WeightId>], share: f64) -> bool {
        let left = self.left(Which::A).len().min(self.left(Which::B).len());
        !pairs.is_empty() && pairs.len() as f64 >= share * left as f64
    }

    /// The weights that are left, gathered by a key. No key is asked for if one side has none left.
    fn groups<K: Hash + Eq>(&self, key: impl Fn(Which, WeightId) -> K) -> impl Iterator<Item = Both<Vec<WeightId>>> {
        let (left, mut groups) = (Both::from_fn(|which| self.left(which)), FxHashMap::<K, Both<Vec<_>>>::default());
        for which in [Which::A, Which::B].into_iter().filter(|which| !left[which.other()].is_empty()) {
            left[which].iter().for_each(|&weight| groups.entry(key(which, weight)).or_default()[which].push(weight));
        }
        groups.into_values()
    }

    fn unique<K: Hash + Eq>(&self, key: impl Fn(Which, WeightId) -> K) -> Vec<Both<WeightId>> {
        let single = self.groups(key).filter(|group| group.a.len() == 1 && group.b.len() == 1);
        single.map(|group| group.map(|weights| weights[0])).collect()
    }

    fn in_equal_groups<K: Hash + Eq>(&self, key: impl Fn(Which, WeightId) -> K) -> Vec<Both<WeightId>> {
        let equal = self.groups(key).filter(|group| group.a.len() == group.b.len());
        equal.flat_map(|group| group.a.into_iter().zip(group.b).map(|(a, b)| Both { a, b })).collect()
    }

    /// Walks through both lists, and pairs weights of one size where few others lie between them.
    fn in_order(&self) -> Vec<Both<WeightId>> {
        let left = Both::from_fn(|which| self.left(which));
        let count =
            |which: Which, place: usize| Some(self.flows[which].weights[*left[which].get(place)?].stored.count());
        let (mut pairs, mut next) = (Vec::new(), Both { a: 0, b: 0 });
        while next.a < left.a.len() && next.b < left.b.len() {
            let skips = (0..=LONGEST_GAP).flat_map(|gap| (0..=gap).map(move |a| Both { a, b: gap - a }));
            let mut places = skips.map(|skip| Both { a: next.a + skip.a, b: next.b + skip.b });
            let found = places.find(|at| count(Which::A, at.a).is_some_and(|own| count(Which::B, at.b) == Some(own)));
            pairs.extend(found.map(|at| Both { a: left.a[at.a], b: left.b[at.b] }));
            next = found.unwrap_or(next).map(|place| place + 1);
        }
        pairs
    }
}

fn stem(name: &str) -> &str {
    QUANTIZED.iter().rev().find_map(|ending| name.strip_suffix(ending)).unwrap_or(name)
}

/// A hash of the elements that their order does not change, since exporters transpose weights.
fn contents(stored: &Stored) -> (usize, u64) {
    let mix = |bits: u64| (bits ^ bits >> 15).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(29);
    let of_bytes =
        |element: &[u8]| mix(element.iter().fold(0, |bits: u64, &byte| bits.rotate_left(8) ^ u64::from(byte)));
    let bytes = stored.bytes().unwrap_or_default();
    let sum = match stored.element.bits().div_ceil(8) {
        4 => bytes.as_chunks().0.iter().map(|word| mix(u32::from_le_bytes(*word).into())).fold(0, u64::wrapping_add),
        width => bytes.chunks(width.max(1)).map(of_bytes).fold(0, u64::wrapping_add),
    };
    (stored.count(), stored.as_strings().iter().map(|text| of_bytes(text)).fold(sum, u64::wrapping_add))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runner::{pairing::flow::Detail, side::Side};

    fn names(a: &str, b: &str) -> String {
        let sides = Both { a, b }.map(|nodes| Side::sample(&format!("x: [4]; {nodes}")));
        let flows = sides.as_ref().map(|side| Flow::of(side, Detail::EveryNode));
        let describe = |pair: Both<WeightId>| {
            format!("{}={}", flows.a.weights[pair.a].stored.name, flows.b.weights[pair.b].stored.name)
        };
        pair(&flows).into_iter().map(describe).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn modules_count_for_more_than_an_exporters_numbers() {
        let first = "up/y = Add(x, val_1[4]); down/y = Add(up/y, val_2[4])";
        let shifted = "up/y = Add(x, val_2[4]); down/y = Add(up/y, val_3[4])";
        assert_eq!(names(first, shifted), "val_1=val_2 val_2=val_3");
    }

    #[test]
    fn without_names_or_modules_the_order_counts_if_most_sizes_agree() {
        let first = "p/y = Add(x, p[4]); q/y = Add(p/y, q[4]); r/y = Add(q/y, r[1])";
        assert_eq!(names(first, "s/y = Add(x, s[4]); t/y = Add(s/y, t[4])"), "p=s q=t");
        assert_eq!(names(first, "s/y = Add(x, s[2, 4]); t/y = Add(s/y, t[3, 2, 4])"), "");
    }

    #[test]
    fn a_transposed_weight_has_the_same_contents() {
        let of = |values: &[f32]| contents(&Stored::floats(vec![2, 2], values));
        assert_eq!(of(&[1.0, 2.0, 3.0, 4.0]), of(&[1.0, 3.0, 2.0, 4.0]));
        assert_ne!(of(&[1.0, 2.0, 3.0, 4.0]), of(&[1.0, 2.0, 2.0, 5.0]));
    }
}
