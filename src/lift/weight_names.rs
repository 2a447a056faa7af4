//! Tells the names that a person gave to weights from those that an exporter made up.

use rustc_hash::FxHashMap;

use super::words::split_number;
use crate::graph::{Graph, NodeSource};

/// A stem that is numbered this high is an exporter's counter, as in `conv2d_394.w_0` or `val_117`.
const COUNTER: usize = 20;
/// A longer name is a chain of an optimiser's rewrites, and would not fit a line as a key.
const LONGEST_NAME: usize = 110;
/// PyTorch's newer exporter computes what it can beforehand, and names the result after the last of these operators.
const FOLDED: &str = "_to_copy add arange bitwise_and cat clone cos cumsum div embedding eq exp expand full gather ge \
    gt index le linear lt masked_fill matmul mul ne neg new_ones ones permute pow reciprocal repeat reshape rsqrt \
    select sin slice split squeeze stack sub t to transpose tril triu type_as unsqueeze upsample_bicubic2d \
    upsample_bilinear2d val view where zeros";

pub(super) struct WeightNames<'g> {
    /// The highest number after each stem that opens a short name.
    highest: FxHashMap<&'g str, usize>,
    /// Whether PyTorch's newer exporter has made the model.
    has_metadata: bool,
}

impl<'g> WeightNames<'g> {
    pub fn of(graph: &'g Graph) -> Self {
        let mut highest: FxHashMap<&str, usize> = FxHashMap::default();
        graph.body.for_each_constant(&mut |constant| {
            if let Some((stem, number)) = numbered_stem(&constant.stored.name).filter(|_| !constant.is_literal()) {
                let highest = highest.entry(stem).or_default();
                *highest = number.max(*highest);
            }
        });
        Self { highest, has_metadata: has_metadata(graph) }
    }

    /// The dotted segments of a name, unless it is made up.
    pub fn segments(&self, name: &str) -> Option<Vec<String>> {
        let is_plain = name.len() <= LONGEST_NAME
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
            && name.bytes().any(|byte| byte.is_ascii_alphabetic())
            && name.split('.').all(|segment| !segment.is_empty());
        let is_counted = numbered_stem(name).is_some_and(|(stem, _)| self.highest.get(stem) >= Some(&COUNTER));
        // Paddle ends every name in a counter of its own, and a name that ends in a long number is a node's.
        let last = name.rsplit('.').next().unwrap_or(name);
        let ends_in_counter = matches!(last.as_bytes(), [b'w' | b'b', b'_', b'0'..=b'9'])
            || last.parse::<usize>().is_ok_and(|number| number >= COUNTER);
        let is_folded = self.has_metadata && FOLDED.split(' ').any(|operator| operator == split_number(name).0);
        (is_plain && !is_counted && !ends_in_counter && !is_folded).then(|| name.split('.').map(String::from).collect())
    }
}

/// Whether any node has the metadata of PyTorch's newer exporter, which names each value after its operator.
pub(super) fn has_metadata(graph: &Graph) -> bool {
    let mut is_found = false;
    graph.body.for_each_node(&mut |node| {
        is_found |= matches!(&node.source, NodeSource::File(label) if label.torch_scopes.is_some());
    });
    is_found
}

fn numbered_stem(name: &str) -> Option<(&str, usize)> {
    let first = name.split('.').next().filter(|_| name.matches('.').count() < 2)?;
    let stem = first.trim_end_matches(|c: char| c.is_ascii_digit());
    Some((stem, first[stem.len()..].parse().ok()?))
}
