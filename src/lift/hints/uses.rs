//! What a value is called for the use that its readers make of it.

use super::{
    Flow, Meaning, Sort,
    flow::{Read, input, inputs, is_one_of, output},
    weights::indices_into,
};
use crate::{
    graph::{Node, ValueId},
    lift::words::{identifier, singular},
};

/// Schemas name their matrices and tensors `A`, `X` or `W`. A name that says something has at least this many letters.
const SHORTEST_DESCRIPTIVE: usize = 4;
/// A value with more readers serves too many ends to be named for one.
pub(super) const MOST_READERS: usize = 256;
/// No block is longer. The bound keeps the search for its input linear.
const LONGEST_BLOCK: usize = 256;

/// Names in schemas that say nothing about a value.
const EMPTY_WORDS: &str = "data input inputs output outputs data_0 tensor tensors v_initial v_final_and_scan_outputs \
    final_state_and_scan_outputs reduced result input_sequence initial_state_and_scan_inputs concat_result transposed \
    reshaped expanded squeezed skip target_type additional_inputs out_sequence";

/// Names in schemas, with the words that a person would use.
const FORMAL_WORDS: &[(&str, &str)] = &[
    ("input_skip_bias_sum", "residual"),
    ("cond", "condition"),
    ("attn_mask", "mask"),
    ("Y_h", "last_hidden"),
    ("Y_c", "last_cell"),
    ("y_scale", "scale"),
    ("y_zero_point", "zero_point"),
];

/// A name from a schema, if it says something.
pub(in crate::lift) fn descriptive(formal: &str) -> Option<String> {
    if let Some((_, word)) = FORMAL_WORDS.iter().find(|(own, _)| *own == formal) {
        return Some(word.to_string());
    }
    let is_empty = EMPTY_WORDS.split(' ').any(|word| word.eq_ignore_ascii_case(formal));
    let is_numbered = formal.ends_with(|c: char| c.is_ascii_digit());
    (formal.len() >= SHORTEST_DESCRIPTIVE && !is_empty && !is_numbered).then(|| identifier(formal, "value"))
}

pub(super) fn add_roles(flow: &Flow, value: ValueId, meaning: &mut Meaning) {
    meaning.is_residual = is_residual(flow, value);
    // `shape`, `cos` and `sin` are often the names of functions too.
    match by_use(flow, value) {
        Some(word) if word == "shape" => {
            meaning.add_passing_role(word);
            meaning.add_passing_role("new_shape");
        }
        Some(word) if word == "cos" || word == "sin" => {
            meaning.add_role(word.clone());
            meaning.add_role(if word == "cos" { "cosine" } else { "sine" });
        }
        Some(word) => meaning.add_passing_role(word),
        None => {}
    }
}

/// What all the readers of a value take it for.
fn by_use(flow: &Flow, value: ValueId) -> Option<String> {
    let read_by = |operator: &str| flow.readers(value).take(MOST_READERS).any(|read| read.node.op.is(operator));
    if read_by("Cos") && read_by("Sin") {
        return Some("angles".into());
    }
    let mut words = flow.readers(value).take(MOST_READERS).map(|read| taken_for(flow, read));
    let first = words.next()??;
    words.all(|word| word.as_ref() == Some(&first)).then_some(first)
}

fn taken_for(flow: &Flow, Read { node, slot }: Read) -> Option<String> {
    match node.op.name() {
        // Its condition is mostly a mask, and its sort says which.
        "Where" => None,
        "LSTM" | "GRU" | "RNN" if slot < 4 => {
            [None, Some("input_weight"), Some("recurrent_weight"), Some("bias")][slot].map(String::from)
        }
        // Its first input may hold the keys and the values too.
        name if name.ends_with("Attention") && slot < 3 => None,
        // Indices and bounds are that before they are broadcast too.
        "Expand" | "Unsqueeze" if slot == 0 => {
            let mut readers = flow.readers(output(node)?);
            let only = readers
                .next()
                .filter(|read| is_one_of(read.node, &["Gather", "GatherElements", "Slice"]) && read.slot > 0)?;
            let word = taken_for(flow, only).filter(|_| readers.next().is_none())?;
            Some(if ["starts", "ends"].contains(&&*word) { singular(&word).into() } else { word })
        }
        "Mul" if let Some(word) = rotary_factor(flow, node, slot) => Some(word.into()),
        // Of the two that a fused norm adds, the residual has come the shorter way.
        name if name.starts_with("Skip") && slot < 2 => {
            let way = |slot: usize| Some((flow.depth[input(node, slot)?], slot));
            (way(slot)? < way(1 - slot)?).then(|| "residual".into())
        }
        "Expand" if slot == 1 => Some("expanded_shape".into()),
        "Gather" if slot == 1 => Some(indices_into(node).unwrap_or("indices").into()),
        "Mul" | "Div" if input(node, slot).is_some_and(|own| flow.is_single(own) && flow.sort(own) == Sort::Other) => {
            let is_noise = |other| flow.producer(other).is_some_and(|maker| maker.op.name().starts_with("Random"));
            match node.op.name() {
                "Mul" if inputs(node).any(is_noise) => Some("noise_scale".into()),
                "Mul" => Some("factor".into()),
                _ => (slot == 1).then(|| "divisor".into()),
            }
        }
        _ => descriptive(node.op.schema()?.input(slot)?.name),
    }
}

/// What a product takes a value for, if it is one of the two terms of a rotary embedding.
fn rotary_factor(flow: &Flow, product: &Node, slot: usize) -> Option<&'static str> {
    // The turned term holds the parts of a vector in another order, with the first of them negated.
    let is_made_by = |value: ValueId, operator: &str| {
        flow.forms(value).find_map(|form| flow.producer(form).filter(|node| node.op.is(operator)))
    };
    let is_turned =
        |value: ValueId| is_made_by(value, "Concat").and_then(|joined| is_made_by(input(joined, 0)?, "Neg")).is_some();
    let sum = flow.readers(output(product)?).next().filter(|read| read.node.op.is("Add"))?;
    let other = flow.producer(input(sum.node, 1 - sum.slot)?).filter(|node| node.op.is("Mul"))?;
    let (own, partner) = (input(product, slot)?, input(product, 1 - slot)?);
    if is_turned(partner) {
        return Some("sin");
    }
    let turned = inputs(other).find(|&factor| is_turned(factor))?;
    let negated = is_made_by(input(is_made_by(turned, "Concat")?, 0)?, "Neg")?;
    let vector = input(flow.producer(input(negated, 0)?)?, 0)?;
    (partner == vector && own != vector).then_some("cos")
}

/// Whether a node adds its first two inputs, as a fused norm does too.
pub(super) fn adds(node: &Node) -> bool {
    node.op.is("Add") || node.op.name().starts_with("Skip")
}

/// Whether a value is added to something that a layer has made of it.
fn is_residual(flow: &Flow, value: ValueId) -> bool {
    let deepest_input = |later: &ValueId| {
        let activations = inputs(flow.producer(*later)?).filter(|&input| flow.is_activation(input));
        activations.max_by_key(|&input| flow.depth[input]).filter(|&input| flow.depth[input] >= flow.depth[value])
    };
    let is_skip = |Read { node, slot }: Read| {
        let other = input(node, 1 - slot.min(1)).filter(|_| adds(node) && slot < 2);
        std::iter::successors(other, deepest_input).take(LONGEST_BLOCK).skip(1).any(|earlier| earlier == value)
    };
    flow.is_activation(value) && flow.readers(value).take(MOST_READERS).any(is_skip)
}

#[cfg(test)]
mod tests {
    use crate::lift::hints::testing::assert_named;

    #[test]
    fn a_value_is_named_for_its_use_only_if_it_has_no_other() {
        let joined = "x1: [b, 8]; s1 = Shape(x1); l1 = Concat(s1, s1, axis=0); y1 = Pad(x1, l1)";
        assert_named(joined, "l1=pads");
        assert_named(&format!("{joined}; y2 = Reshape(y1, l1)"), "l1=sizes");
    }

    #[test]
    fn the_factors_of_a_rotation_are_known_by_their_places() {
        assert_named(
            "x1: [n, 4]; t1: [n, 4]; t2: [n, 4]; a1, a2 = Split(x1, [2, 2], axis=1); m1 = Neg(a2); \
            r1 = Concat(m1, a1, axis=1); p1 = Mul(t2, x1); p2 = Mul(r1, t1); y1 = Add(p1, p2)",
            "x1=x t1=sin t2=cos r1=x",
        );
    }
}
