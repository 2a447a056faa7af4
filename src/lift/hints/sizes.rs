//! Names sizes and lists of them: by the model's words for its open sizes, or by the part that an axis plays.

use rustc_hash::FxHashMap;

use super::{
    Flow, Meaning, Sort,
    attention::Parts,
    flow::{alternatives, input, inputs, is_one_of, number_at},
    given::plain_word,
};
use crate::{graph::ValueId, infer::Size};

/// These take their first input as `[batch, channels, ..]`.
const WINDOWS: &[&str] = &["Conv", "ConvTranspose", "MaxPool", "AveragePool"];

pub(super) struct Sizes<'a> {
    flow: &'a Flow<'a>,
    /// The part that each open size plays, unless it plays several.
    parts: FxHashMap<&'a Size, Option<&'static str>>,
}

fn window_axes(rank: usize) -> &'static [&'static str] {
    match rank {
        3 => &["batch", "channels", "length"],
        4 => &["batch", "channels", "height", "width"],
        _ => &["batch", "channels"],
    }
}

impl<'a> Sizes<'a> {
    pub fn of(flow: &'a Flow<'a>, attention: &Parts) -> Self {
        let mut sizes = Self { flow, parts: FxHashMap::default() };
        for node in flow.nodes.iter().filter(|node| is_one_of(node, WINDOWS)) {
            let Some(axes) = input(node, 0).and_then(|value| flow.sizes(value)) else { continue };
            axes.iter().zip(window_axes(axes.len())).for_each(|(size, word)| sizes.note(size, word));
        }
        for axes in attention.scores.iter().filter_map(|&scores| flow.sizes(scores)) {
            let [.., queries, keys] = axes else { continue };
            let words = if queries == keys { ["length"; 2] } else { ["query_length", "key_length"] };
            [queries, keys].into_iter().zip(words).for_each(|(size, word)| sizes.note(size, word));
        }
        sizes
    }

    fn note(&mut self, size: &'a Size, word: &'static str) {
        // Two numbers may be equal by chance, and two formulas cannot.
        if matches!(size, Size::Formula(_)) {
            let known = self.parts.entry(size).or_insert(Some(word));
            let are_lengths = known.is_some_and(|known| known.ends_with("length")) && word.ends_with("length");
            if *known != Some(word) {
                *known = are_lengths.then_some("length");
            }
        }
    }

    pub fn word_for(&self, size: Option<&Size>) -> Option<String> {
        let own = size?.name().and_then(plain_word);
        own.or_else(|| self.parts.get(size?).copied().flatten().map(String::from))
    }

    /// Whether a value is one size that has a word.
    pub fn is_named(&self, value: ValueId) -> bool {
        let has_word = |value: ValueId| self.word_of(value).is_some();
        let choice = self.flow.producer(value).filter(|node| node.op.is("If"));
        has_word(value) || choice.is_some_and(|node| alternatives(node, value).all(has_word))
    }

    fn word_of(&self, value: ValueId) -> Option<String> {
        let own_name = |value: ValueId| self.only_element(value)?.name();
        let sum = self.flow.producer(value).filter(|node| node.op.is("Add"));
        let terms: Vec<&str> = sum.into_iter().flat_map(inputs).filter_map(own_name).collect();
        if terms.len() == 2 && terms.iter().any(|term| term.starts_with("past")) {
            return Some("total_length".into());
        }
        self.word_for(self.only_element(value)).or_else(|| self.by_axis(value).map(String::from))
    }

    fn only_element(&self, value: ValueId) -> Option<&'a Size> {
        if let [only] = self.flow.shapes.values[value].elements.as_deref()? { Some(only) } else { None }
    }

    pub fn add_words(&self, value: ValueId, meaning: &mut Meaning) {
        let word = match meaning.sort {
            Sort::Size => self.word_of(value),
            Sort::Sizes if self.measured(value).is_some() => Some("shape".into()),
            _ => None,
        };
        if let Some(word) = word {
            let is_length = ["length", "sequence"].iter().any(|end| word.ends_with(end));
            meaning.add_role(word);
            if is_length {
                meaning.add_role("length");
            }
        }
    }

    /// The tensor whose whole shape a value is.
    fn measured(&self, value: ValueId) -> Option<ValueId> {
        input(self.flow.producer(value).filter(|node| node.op.is("Shape") && node.attributes.is_empty())?, 0)
    }

    /// The word for a size that is read from a tensor whose layout an operator settles.
    fn by_axis(&self, value: ValueId) -> Option<&'static str> {
        let picking = self.flow.producer(value).filter(|node| node.op.is("Gather"))?;
        let tensor = self.measured(input(picking, 0)?)?;
        let is_made = self.flow.producer(tensor).is_some_and(|node| is_one_of(node, WINDOWS));
        let axis = number_at(picking, 1).filter(|axis| is_made && *axis >= 0.0)?;
        window_axes(self.flow.rank(tensor)?).get(axis as usize).copied()
    }
}

#[cfg(test)]
mod tests {
    use crate::lift::hints::testing::assert_named;

    #[test]
    fn a_size_goes_by_its_own_name_and_not_by_its_tensor() {
        assert_named(
            "input_ids: i64[batch, sequence]; s1 = Shape(input_ids); n1 = Gather(s1, 1); n2 = Unsqueeze(n1, [0]); \
            n3 = Mul(n1, 2); y1 = Add(n2, n3)",
            "s1=shape n1=sequence n2=sequence n3=size",
        );
    }

    #[test]
    fn a_size_without_a_name_goes_by_its_axis_where_an_operator_tells_it() {
        let read = |operator| {
            format!("x1: [s0, 3, s1, s2]; c1 = {operator}; a1 = Shape(c1); n1 = Gather(a1, 2); y1 = Abs(n1)")
        };
        assert_named(&read("Conv(x1, w[4, 3, 1, 1])"), "n1=height");
        assert_named(&read("Abs(x1)"), "n1=size");
    }
}
