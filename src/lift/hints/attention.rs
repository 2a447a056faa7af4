//! Finds the parts of attention by their edges: from a softmax between two products, or from a fused operator.

mod products;

use rustc_hash::{FxHashMap, FxHashSet};

use self::products::{way_from_product, way_to_product};
use super::{
    Flow, Meaning,
    flow::{alternatives, input, inputs, is_one_of, output},
};
use crate::{
    graph::{Node, ValueId},
    infer::Size,
};

/// No way between two parts is longer. The bound keeps the search linear.
const LONGEST_WAY: usize = 64;

/// What may scale, rotate, normalise or extend a query, a key or a value after its projection.
const ON_PROJECTIONS: &[&str] = &[
    "Add",
    "Sub",
    "Mul",
    "Div",
    "Neg",
    "Concat",
    "Tile",
    "RotaryEmbedding",
    "LayerNormalization",
    "RMSNormalization",
    "SimplifiedLayerNormalization",
];
/// What may fit a bias to the scores that it is added to.
const ON_BIAS: &[&str] = &["Cast", "Expand", "Slice", "Unsqueeze"];
/// What takes one part out of a larger tensor.
const CUTS: &[&str] = &["Slice", "Split", "Gather"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::lift) enum Part {
    Query,
    Key,
    Value,
    PastKey,
    PastValue,
    Scores,
    Probabilities,
    Context,
}

/// The parts that each value plays.
#[derive(Default)]
pub(in crate::lift) struct Parts {
    claims: FxHashMap<ValueId, Vec<Claim>>,
    /// What is added to scores.
    biases: FxHashSet<ValueId>,
    /// The input of each softmax.
    pub scores: Vec<ValueId>,
}

#[derive(Clone, Copy, PartialEq)]
struct Claim {
    part: Part,
    /// Whether the part is only a slice of the value.
    is_packed: bool,
    is_landmark: bool,
}

impl Part {
    fn word(self) -> &'static str {
        match self {
            Self::Query => "query",
            Self::Key => "key",
            Self::Value => "value",
            Self::PastKey => "past_key",
            Self::PastValue => "past_value",
            Self::Scores => "scores",
            Self::Probabilities => "probabilities",
            Self::Context => "context",
        }
    }
}

impl Parts {
    pub fn of(flow: &Flow) -> Self {
        let mut parts = Self::default();
        for &node in &flow.nodes {
            if node.op.is("Softmax") {
                parts.around_softmax(flow, node);
            } else if node.op.name().ends_with("Attention") {
                parts.around_fused(flow, node);
            }
        }
        parts
    }

    /// The one part that a value plays as a whole.
    pub fn part(&self, value: ValueId) -> Option<Part> {
        let claims = self.claims.get(&value)?;
        claims.iter().all(|claim| claim.part == claims[0].part && !claim.is_packed).then_some(claims[0].part)
    }

    pub(super) fn add_role(&self, value: ValueId, meaning: &mut Meaning) {
        let Some(claims) = self.claims.get(&value) else { return };
        let packs = |part: Part| claims.iter().any(|claim| claim.part == part && claim.is_packed);
        if let Some(part) = self.part(value) {
            meaning.add_role(part.word());
            meaning.is_landmark = claims.iter().any(|claim| claim.is_landmark);
        } else if packs(Part::Key) && packs(Part::Value) {
            meaning.add_role(if packs(Part::Query) { "qkv" } else { "key_value" });
        }
    }

    /// Adds the word for what is added to scores, where nothing shows it to be just a mask.
    pub(super) fn add_bias(&self, value: ValueId, meaning: &mut Meaning) {
        if self.biases.contains(&value) {
            meaning.add_role("attention_bias");
        }
    }

    /// Whether the model has any attention.
    pub(super) fn is_found(&self) -> bool {
        !self.claims.is_empty()
    }

    fn claim(&mut self, value: ValueId, claim: Claim) {
        let claims = self.claims.entry(value).or_default();
        if !claims.contains(&claim) {
            claims.push(claim);
        }
    }

    fn claim_whole(&mut self, value: ValueId, part: Part, is_landmark: bool) {
        self.claim(value, Claim { part, is_packed: false, is_landmark });
    }

    fn around_softmax(&mut self, flow: &Flow, softmax: &Node) -> Option<()> {
        let last_axis = flow.rank(input(softmax, 0)?).map(|rank| rank as i64 - 1);
        if softmax.int_attribute("axis").is_some_and(|axis| axis != -1 && last_axis.is_some_and(|last| last != axis)) {
            return None;
        }
        let scores = way_from_product(flow, input(softmax, 0)?)?;
        let (probabilities, weighing) = way_to_product(flow, output(softmax)?)?;
        let comparing = flow.producer(scores[0])?;
        self.scores.push(input(softmax, 0)?);
        for &value in &scores {
            self.claim_whole(value, Part::Scores, Some(value) == input(softmax, 0));
            let adding = flow.producer(value).filter(|node| node.op.is("Add"));
            for added in adding.into_iter().flat_map(inputs).filter(|added| !scores.contains(added)) {
                let source = |value: &ValueId| input(flow.producer(*value).filter(|node| is_one_of(node, ON_BIAS))?, 0);
                self.biases.extend(std::iter::successors(Some(added), source).take(LONGEST_WAY));
            }
        }
        probabilities.into_iter().for_each(|value| self.claim_whole(value, Part::Probabilities, false));
        self.claim_whole(output(weighing)?, Part::Context, true);
        self.back_to_projection(flow, input(comparing, 0)?, Part::Query, false);
        self.back_to_projection(flow, input(comparing, 1)?, Part::Key, false);
        self.back_to_projection(flow, input(weighing, 1)?, Part::Value, false);
        Some(())
    }

    fn around_fused(&mut self, flow: &Flow, node: &Node) -> Option<()> {
        if !["Q", "query"].contains(&node.op.schema()?.input(0)?.name) {
            return None;
        }
        let query = input(node, 0)?;
        let operands = match (input(node, 1), input(node, 2)) {
            (Some(key), Some(value)) => [(query, false), (key, false), (value, false)],
            (Some(packed), None) => [(query, false), (packed, true), (packed, true)],
            _ => [(query, true); 3],
        };
        for ((value, is_packed), part) in operands.into_iter().zip([Part::Query, Part::Key, Part::Value]) {
            self.back_to_projection(flow, value, part, is_packed);
        }
        self.claim_whole(output(node)?, Part::Context, false);
        Some(())
    }

    /// Claims each value that all the data passes through on its way from a projection to `last`.
    fn back_to_projection(&mut self, flow: &Flow, last: ValueId, part: Part, is_packed: bool) {
        let mut ways = vec![Way { open: vec![last], is_packed, has_landmark: false }];
        for _ in 0..LONGEST_WAY {
            let Some(mut way) = ways.pop() else { return };
            way.open.sort_by_key(|&value| (flow.depth[value], value));
            way.open.dedup();
            let Some(value) = way.open.pop() else { continue };
            let (producer, is_whole) = (flow.producer(value), way.open.is_empty());
            if is_whole {
                let is_landmark = !way.has_landmark && producer.is_some_and(|node| !is_last_touch(flow, node));
                way.has_landmark |= is_landmark;
                self.claim(value, Claim { part, is_packed: way.is_packed, is_landmark });
            }
            let Some(node) = producer else { continue };
            if node.op.is("If") && is_whole {
                ways.extend(alternatives(node, value).map(|result| Way { open: vec![result], ..way }));
                continue;
            } else if is_one_of(node, CUTS) {
                way.is_packed |= is_whole;
                way.open.extend(input(node, 0));
            } else if let Some((past, new)) = extended_cache(flow, node).filter(|_| part != Part::Query) {
                self.claim_whole(past, if part == Part::Key { Part::PastKey } else { Part::PastValue }, false);
                way.open.push(new);
            } else if flow.same_data(node).is_some() || is_one_of(node, ON_PROJECTIONS) {
                way.open.extend(data_inputs(flow, node));
            } else {
                continue;
            }
            ways.push(way);
        }
    }
}

/// A walk from the product back to a projection. Each branch of an `If` has one of its own.
struct Way {
    /// The values that the walk has yet to pass. Where only one is left, all the data flows through it.
    open: Vec<ValueId>,
    is_packed: bool,
    has_landmark: bool,
}

/// Whether a node only scales its input, or turns heads that are split already, for the product that follows.
fn is_last_touch(flow: &Flow, node: &Node) -> bool {
    let splits_heads =
        || input(node, 0).and_then(|value| flow.producer(value)).is_some_and(|node| node.op.is("Reshape"));
    is_one_of(node, &["Mul", "Div"]) || node.op.is("Transpose") && !splits_heads()
}

/// The input of the model that a node appends to, and what it appends.
fn extended_cache(flow: &Flow, node: &Node) -> Option<(ValueId, ValueId)> {
    let (past, new) = (input(node, 0)?, input(node, 1)?);
    let is_input = flow.forms(past).any(|form| flow.producer(form).is_none());
    (node.op.is("Concat") && node.inputs.len() == 2 && is_input).then_some((past, new))
}

/// The inputs that a node's result is made of, as against those that scale, turn or shape it.
fn data_inputs(flow: &Flow, node: &Node) -> Vec<ValueId> {
    let activations = inputs(node).filter(|&value| flow.is_activation(value));
    let is_statistic = |value: &ValueId| flow.sizes(*value).is_some_and(|sizes| sizes.last() == Some(&Size::ONE));
    match node.op.name() {
        "Add" | "Sub" | "Concat" => activations.collect(),
        "Mul" => {
            Vec::from_iter(activations.filter(|value| !is_statistic(value)).max_by_key(|&value| flow.depth[value]))
        }
        _ => Vec::from_iter(input(node, 0)),
    }
}

#[cfg(test)]
mod tests {
    use crate::lift::hints::testing::assert_named;

    const CORE: &str = "t1 = Transpose(k2, perm=[0, 2, 1]); s1 = MatMul(q2, t1); s2 = Div(s1, 8.0); p1 = Softmax(s2); \
        n1 = IsNaN(p1); p2 = Where(n1, 0.0, p1); c1 = MatMul(p2, v2); y1 = Abs(c1)";

    #[test]
    fn the_parts_are_found_by_their_edges() {
        let projections = "x1: [b, n, 8]; q1 = MatMul(x1, w[8, 8]); q2 = Mul(q1, 0.5); k2 = MatMul(x1, w[8, 8]); \
            v1 = MatMul(x1, w[8, 8]); v0: [b, m, 8]; v2 = Concat(v0, v1, axis=1)";
        assert_named(
            &format!("{projections}; {CORE}"),
            "x1=x q1=query q2=query k2=key t1=key v0=past_value v1=value v2=value s1=scores s2=scores \
            p1=probabilities p2=probabilities c1=context",
        );
    }

    #[test]
    fn a_packed_projection_is_none_of_its_parts() {
        let projection = "x1: [b, n, 8]; a1 = MatMul(x1, w[8, 24]); q2, k2, v2 = Split(a1, [8, 8, 8], axis=2)";
        assert_named(&format!("{projection}; {CORE}"), "a1=qkv q2=query k2=key v2=value");
    }

    #[test]
    fn a_value_that_plays_two_parts_is_named_for_neither() {
        let copies = "x0: [b, n, 8]; x1 = Abs(x0); q2 = Mul(x1, 0.5); k2 = Mul(x1, 2.0); v2 = MatMul(x1, w[8, 8])";
        assert_named(&format!("{copies}; {CORE}"), "x1=x q2=query k2=key");
    }

    #[test]
    fn the_halves_of_a_rotated_query_are_not_the_query() {
        let rotated = "x1: [b, n, 8]; q1 = MatMul(x1, w[8, 8]); h1 = Slice(q1, [0], [4], [2]); h2 = Slice(q1, [4], [8], [2]); \
            h3 = Neg(h2); r1 = Concat(h3, h1, axis=2); q2 = Add(q1, r1); k2 = MatMul(x1, w[8, 8]); v2 = MatMul(x1, w[8, 8])";
        assert_named(&format!("{rotated}; {CORE}"), "q1=query q2=query h1=first_half h2=second_half r1=x");
    }

    #[test]
    fn a_classifier_is_no_attention() {
        assert_named(
            "x1: [b, 8]; s1 = MatMul(x1, w[8, 8]); p1 = Softmax(s1); c1 = MatMul(p1, w[8, 8]); y1 = Abs(c1)",
            "x1=x s1=x p1=proportions c1=x",
        );
    }
}
