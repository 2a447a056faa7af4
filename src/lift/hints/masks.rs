//! Follows masks and positions from where they are made to where they are used.

mod kind;

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use self::kind::{Kind, either, invert};
use super::{
    Flow, Meaning, Sort,
    flow::{alternatives, fill, input, inputs, is_one_of, number_at, output},
    given::plain_word,
    sizes::Sizes,
};
use crate::{
    ElementType,
    graph::{ByValue, Node, ValueId},
    infer::Size,
    lift::words::identifier,
    pattern::Pattern,
};

/// Added to a score, a number this low leaves nothing of it after a softmax.
const FLOOR: f64 = -1e4;

/// These give some of the elements of their first input.
const SELECTIONS: &[&str] = &["Gather", "GatherND", "GatherElements", "Trilu"];

static BINS: LazyLock<Pattern> = LazyLock::new(|| Pattern::parse("Sub(ReduceSum(Cast(GreaterOrEqual(x, edges))), 1)"));

pub(super) struct Masks {
    kinds: ByValue<Option<Kind>>,
    /// The words that tell one set of positions from another.
    qualified: ByValue<Option<&'static str>>,
    /// What the name of an input says before `mask`, as `encoder` does, for the masks that are made of it alone.
    owners: FxHashMap<ValueId, String>,
    /// Without attention there are no keys and no queries.
    has_attention: bool,
}

impl Masks {
    pub fn of(flow: &Flow, sizes: &Sizes, has_attention: bool) -> Self {
        let graph = flow.graph;
        let mut masks = Self {
            kinds: graph.by_value(None),
            qualified: graph.by_value(None),
            owners: FxHashMap::default(),
            has_attention,
        };
        for (&value, port) in graph.body.params.iter().zip(&graph.inputs) {
            let is_mask = port.name.to_lowercase().ends_with("mask") || flow.sort(value) == Sort::Mask;
            masks.kinds[value] = is_mask.then_some(Kind::Mask);
            masks
                .owners
                .extend(port.name.strip_suffix("_attention_mask").and_then(plain_word).map(|owner| (value, owner)));
        }
        for &node in &flow.nodes {
            for &value in node.outputs.iter().flatten().filter(|&&value| !flow.is_activation(value)) {
                let chosen = alternatives(node, value).map(|result| masks.kinds[result]).reduce(either);
                let made = || masks.made_by(flow, sizes, node).filter(|_| output(node) == Some(value));
                let plain = (flow.sort(value) == Sort::Mask).then_some(Kind::Mask);
                masks.kinds[value] = chosen.unwrap_or_else(made).or(plain);
            }
            masks.qualify(flow, node);
            masks.pass_on_owner(node);
        }
        masks
    }

    pub fn add_qualified(&self, value: ValueId, meaning: &mut Meaning) {
        if let Some(word) = self.qualified[value] {
            meaning.add_role(word);
        }
    }

    pub fn add_words(&self, value: ValueId, meaning: &mut Meaning) {
        let words = self.kinds[value].map_or(&[][..], Kind::words);
        if let Some((owner, word)) = self.owners.get(&value).zip(words.first()) {
            meaning.add_role(identifier(&format!("{owner}_{word}"), "mask"));
        }
        for &word in words {
            meaning.add_role(word);
        }
    }

    fn pass_on_owner(&mut self, node: &Node) {
        let mut owners = inputs(node).filter(|&value| self.kinds[value].is_some()).map(|value| self.owners.get(&value));
        let owner = owners.next().flatten().filter(|&first| owners.all(|other| other == Some(first))).cloned();
        self.owners.extend(output(node).filter(|&value| self.kinds[value].is_some()).zip(owner));
    }

    fn kind(&self, node: &Node, slot: usize) -> Option<Kind> {
        match input(node, slot) {
            Some(value) => self.kinds[value],
            None => number_at(node, slot).is_some_and(|number| number <= FLOOR).then_some(Kind::Floor),
        }
    }

    fn made_by(&self, flow: &Flow, sizes: &Sizes, node: &Node) -> Option<Kind> {
        use Kind::*;
        let (first, second) = (self.kind(node, 0), self.kind(node, 1));
        let is_mask = |kind: Option<Kind>| kind.is_some_and(Kind::is_mask);
        let is_low = |kind: Option<Kind>| kind.is_some_and(Kind::is_low);
        if flow.same_data(node).is_some() {
            return first;
        }
        match node.op.schema()?.name {
            "Range" if flow.element(output(node)?).is_some() && number_at(node, 2) == Some(1.0) => {
                Some(match sizes.word_for(flow.sizes(output(node)?).and_then(<[Size]>::first)) {
                    Some(word) if word.contains("batch") => BatchIndices,
                    Some(_) => Positions,
                    None if input(node, 1).is_some_and(|limit| sizes.is_named(limit)) => Positions,
                    None => Indices,
                })
            }
            "ConstantOfShape" => fill(node).is_some_and(|fill| fill <= FLOOR).then_some(Floor),
            "Trilu" if first == Some(Floor) => Some(MaskBias),
            "Slice" | "Tile" => first,
            _ if is_one_of(node, SELECTIONS) && is_mask(first) => Some(Mask),
            "Not" if first == Some(Inside) => Some(Outside),
            "Not" if matches!(first, Some(Mask | Length)) => Some(Inverted),
            "And" if are_bounds(flow, node) == Some(true) => Some(Inside),
            "Sub" if BINS.find_shared(flow.edges, node).is_some() => Some(BinIndices),
            "Sub" if self.compared_positions(flow, node).is_some() => Some(RelativePositions),
            "Abs" if first == Some(RelativePositions) => Some(Distances),
            "NonZero" if first == Some(Inside) => Some(InsideIndices),
            "NonZero" if first == Some(Outside) => Some(OutsideIndices),
            "Less" if self.compared_lengths(flow, node).is_some() => Some(Length),
            "Sub" if number_at(node, 0) == Some(1.0) && is_mask(second) => Some(invert(second)),
            "Equal" if number_at(node, 1) == Some(0.0) && is_mask(first) => Some(invert(first)),
            "Equal" if first.is_none() && is_against_classes(flow, node) == Some(true) => Some(OneHot),
            "LessOrEqual" | "GreaterOrEqual" => {
                let (keys, queries) = self.compared_positions(flow, node)?;
                (input(node, 0) == Some(if node.op.is("LessOrEqual") { keys } else { queries })).then_some(Causal)
            }
            "Mul" if is_mask(first) && is_mask(second) => Some(Mask),
            "Mul" if is_mask(first) && is_low(second) || is_low(first) && is_mask(second) => Some(MaskBias),
            "Add" if is_low(first) && is_low(second) => Some(MaskBias),
            "Add" if is_low(second) && input(node, 0).and_then(|zeros| fill(flow.producer(zeros)?)) == Some(0.0) => {
                second
            }
            "ScatterND" if is_low(first) && is_low(self.kind(node, 2)) => Some(MaskBias),
            // The tokens in a cache come before the new ones.
            "Add" if first == Some(Positions) && input(node, 1).is_some_and(|offset| sizes.is_named(offset)) => first,
            "Where" => {
                let is_zero = |slot| number_at(node, slot) == Some(0.0) || self.kind(node, slot) == Some(Inverted);
                let is_low = |slot| is_low(self.kind(node, slot));
                (is_low(1) && (is_low(2) || is_zero(2)) || is_zero(1) && is_low(2)).then_some(MaskBias)
            }
            _ => None,
        }
    }

    /// The counts along the last axis and those along the one before it, if a node takes just these two.
    fn compared_positions(&self, flow: &Flow, node: &Node) -> Option<(ValueId, ValueId)> {
        let along = |axis: usize| {
            inputs(node)
                .find(|&value| self.kinds[value].is_some_and(Kind::is_count) && only_axis(flow, value) == Some(axis))
        };
        along(0).zip(along(1)).filter(|_| self.has_attention)
    }

    /// The integer for each row that a node compares the counts along that row with.
    fn compared_lengths(&self, flow: &Flow, node: &Node) -> Option<ValueId> {
        let (counts, lengths) = (input(node, 0)?, input(node, 1)?);
        let is_counted = node.op.is("Less") && self.kinds[counts]?.is_count() && self.kinds[lengths].is_none();
        // With a lower bound beside it, the integer is where a stretch ends.
        let has_other_bound = flow.readers(output(node)?).any(|read| read.node.op.is("And"));
        (is_counted && !has_other_bound && !flow.is_from_sizes(lengths)).then_some(lengths)
    }

    /// Counts that are compared with each other, to make a mask for attention, are those of its keys and its queries.
    fn qualify(&mut self, flow: &Flow, node: &Node) {
        for form in self.compared_lengths(flow, node).into_iter().flat_map(|lengths| flow.forms(lengths)) {
            self.qualified[form] = Some("lengths").filter(|_| !flow.is_activation(form));
        }
        let is_comparison = output(node).is_some_and(|value| flow.element(value) == Some(ElementType::Bool));
        let Some((keys, queries)) = self.compared_positions(flow, node).filter(|_| is_comparison) else { return };
        for (last, other, word) in [(keys, queries, "key_positions"), (queries, keys, "query_positions")] {
            // Without a cache one count serves both, and is named for neither.
            let is_own = |form: &ValueId| !flow.forms(other).any(|shared| shared == *form);
            for form in flow.forms(last).take_while(is_own) {
                self.qualified[form] = Some(word);
            }
        }
    }
}

/// Whether a node compares each integer with a whole list of constants.
fn is_against_classes(flow: &Flow, node: &Node) -> Option<bool> {
    let classes = &node.inputs.get(1)?.as_ref()?.constant()?.stored;
    let has_new_axis = flow.sizes(input(node, 0)?)?.last() == Some(&Size::ONE);
    Some(
        has_new_axis
            && !classes.element.is_float()
            && classes.count() > 1
            && classes.shape.last() == Some(&classes.count()),
    )
}

/// Whether a node joins a lower and an upper bound on one value.
fn are_bounds(flow: &Flow, node: &Node) -> Option<bool> {
    let (one, other) = (flow.producer(input(node, 0)?)?, flow.producer(input(node, 1)?)?);
    let has = |prefix: &str| [one, other].iter().any(|bound| bound.op.name().starts_with(prefix));
    Some(has("Less") && has("Greater") && input(one, 0)? == input(other, 0)?)
}

/// The one axis along which a value varies, counted from the last.
fn only_axis(flow: &Flow, value: ValueId) -> Option<usize> {
    let mut axes = flow.sizes(value)?.iter().rev().enumerate().filter(|(_, size)| **size != Size::ONE);
    axes.next().filter(|_| axes.next().is_none()).map(|(axis, _)| axis)
}

#[cfg(test)]
mod tests {
    use crate::lift::hints::testing::assert_named;

    const POSITIONS: &str = "x1: [batch, sequence, 8]; s1 = Shape(x1); n1 = Gather(s1, 1); r1 = Range(0, n1, 1); \
        k1 = Unsqueeze(r1, [0]); q1 = Unsqueeze(r1, [1])";

    #[test]
    fn a_mask_is_causal_only_if_it_keeps_the_earlier_keys() {
        let compared =
            |call: &str| format!("{POSITIONS}; m1 = {call}; m2 = Slice(m1, [0], [4]); y1 = Attention(x1, x1, x1, m2)");
        assert_named(
            &compared("LessOrEqual(k1, q1)"),
            "r1=positions k1=key_positions q1=query_positions m2=causal_mask",
        );
        assert_named(&compared("GreaterOrEqual(q1, k1)"), "m1=causal_mask");
        assert_named(&compared("GreaterOrEqual(k1, q1)"), "m1=mask");
        assert_named(&format!("{POSITIONS}; m1 = LessOrEqual(k1, q1); y1 = Not(m1)"), "k1=positions m1=mask");
    }

    #[test]
    fn a_mask_loses_its_name_where_it_becomes_a_bias() {
        assert_named(
            "x1: [b, 8]; attention_mask: i64[b, n]; m1 = Cast(attention_mask, to=1); m2 = Sub(1.0, m1); \
            m3 = Mul(m2, -10000.0); m4 = Mul(m3, m3); y1 = Abs(m4)",
            "m1=attention_mask m2=inverted_mask m3=mask_bias m4=a",
        );
    }

    #[test]
    fn a_count_is_named_for_what_it_counts() {
        let counted = |axis| format!("{POSITIONS}; n2 = Gather(s1, {axis}); r2 = Range(0, n2, 1); y1 = Abs(r2)");
        assert_named(&counted(0), "r2=batch_indices");
        assert_named(&counted(2), "r2=indices");
    }
}
