//! What a value is called for the operator or the formula that makes it.

use std::sync::LazyLock;

use super::{
    Flow, Meaning, Sort,
    flow::{Read, fill, input, ints, is_one_of, number_at, numbers},
    uses::{MOST_READERS, descriptive},
};
use crate::{
    graph::{Node, Operand, ValueId},
    infer::{Inference, Size},
    lift::words::identifier,
    pattern::Pattern,
};

/// No schema names more outputs.
const MOST_NAMED_OUTPUTS: usize = 16;

/// Operators whose first result is always the same thing.
const ROLES: &[(&[&str], &str)] = &[
    (&["LogSoftmax"], "log_probabilities"),
    (&["RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"], "noise"),
    (&["NonZero", "ArgMax", "ArgMin"], "indices"),
    (&["STFT"], "spectrum"),
];

/// What some operators do to their input.
const DESCRIPTIONS: &[(&[&str], &str)] = &[
    (NORMS, "normed"),
    (&["GlobalAveragePool", "GlobalMaxPool", "AveragePool", "MaxPool"], "pooled"),
    (&["QuantizeLinear", "DynamicQuantizeLinear"], "quantized"),
    (&["ReduceMean"], "mean"),
    (&["ReduceSum"], "total"),
    (&["ReduceMax"], "maximum"),
    (&["ReduceMin"], "minimum"),
    (&["CumSum"], "running_total"),
    (&["ConstantOfShape"], "filled"),
    (&["Pad"], "padded"),
    (&["Resize", "Upsample"], "resized"),
    (&["Cos"], "cos"),
    (&["Cos"], "cosine"),
    (&["Sin"], "sin"),
    (&["Sin"], "sine"),
];

/// What tells a value from the one that it was made of, where both have the same role.
const CHANGES: &[(&[&str], &str)] = &[
    (&["Unsqueeze", "Expand"], "expanded"),
    (&["Reshape", "Squeeze", "Flatten"], "reshaped"),
    (&["Transpose"], "transposed"),
    (&["Slice"], "sliced"),
    (&["And", "Or"], "combined"),
    (&["Concat"], "joined"),
    (&["If"], "selected"),
];

const NORMS: &[&str] = &[
    "BatchNormalization",
    "GroupNormalization",
    "InstanceNormalization",
    "LayerNormalization",
    "RMSNormalization",
    "SimplifiedLayerNormalization",
];

const SHARED: &str = "
    centered = Sub(x, ReduceMean(x));
    variance = ReduceMean(Pow(centered, 2) | Mul(centered, centered));
    standardized = Div(centered, Sqrt(Add(variance, constant)))";

/// What some formulas give. Their inner values may be read elsewhere too.
const FORMULAS: &[(&str, &str)] = &[
    ("centered", "centered"),
    ("variance", "variance"),
    ("Sqrt(Add(variance, constant))", "deviation"),
    ("standardized | Add(Mul(standardized, constant), constant)", "normed"),
    ("Sqrt(Add(Pow(x, 2), Pow(y, 2)))", "magnitude"),
    ("Mul(Cos(x), constant)", "cos"),
    ("Mul(Sin(x), constant)", "sin"),
];

static PATTERNS: LazyLock<Vec<Pattern>> =
    LazyLock::new(|| FORMULAS.iter().map(|(pattern, _)| Pattern::parse_with(SHARED, pattern)).collect());

/// The names for a variable that holds all the outputs of a node.
pub(in crate::lift) fn outputs_nouns(node: &Node) -> Vec<String> {
    let operator = identifier(node.op.name(), "op");
    let operator = operator.trim_end_matches('_');
    let last_word = match operator.rsplit('_').next() {
        _ if operator.contains("quantize") => "quantized",
        Some("normalization") => "norm",
        Some("attention") => "attention",
        _ => operator,
    };
    vec![identifier(last_word, "op"), format!("{last_word}_outputs"), format!("other_{last_word}_outputs")]
}

pub(super) fn add_roles(flow: &Flow, value: ValueId, meaning: &mut Meaning) {
    if let Some(node) = flow.producer(value) {
        // Only a list of outputs is longer, and all of it has one name.
        let slot = node.outputs.iter().take(MOST_NAMED_OUTPUTS).position(|output| *output == Some(value));
        let slot = slot.unwrap_or(MOST_NAMED_OUTPUTS);
        let formal = node.op.schema().filter(|_| node.outputs.len() > 1).and_then(|schema| schema.output(slot));
        if let Some(word) = formal.and_then(|formal| descriptive(formal.name)) {
            meaning.add_role(word);
        }
        let listed = ROLES.iter().find(|(operators, _)| slot == 0 && is_one_of(node, operators));
        if let Some(word) =
            listed.map(|(_, word)| *word).or_else(|| filling(node)).or_else(|| distribution(flow, node, value))
        {
            meaning.add_role(word);
        }
    }
}

pub(super) fn add_descriptions(flow: &Flow, value: ValueId, meaning: &mut Meaning) {
    let Some(node) = flow.producer(value) else { return };
    meaning.change = CHANGES.iter().find(|(operators, _)| is_one_of(node, operators)).map(|(_, word)| *word);
    if let Some(word) = half(flow, node, value).filter(|_| meaning.sort == Sort::Activation) {
        meaning.add_description(word);
    }
    if node.outputs.first() != Some(&Some(value)) {
        return;
    }
    for (pattern, (_, word)) in PATTERNS.iter().zip(FORMULAS) {
        if pattern.find_shared(flow.edges, node).is_some() {
            meaning.add_description(*word);
        }
    }
    if let Some(word) = by_operands(flow, node, value) {
        meaning.add_description(word);
    }
    for (_, word) in DESCRIPTIONS.iter().filter(|(operators, _)| is_one_of(node, operators)) {
        meaning.add_description(*word);
    }
}

/// A softmax also divides a range or mixes other values, and nothing is then more or less likely.
fn distribution(flow: &Flow, node: &Node, value: ValueId) -> Option<&'static str> {
    let is_factor = |read: Read| is_one_of(read.node, &["Mul", "MatMul", "CumSum", "Conv"]);
    let word = || if flow.readers(value).take(MOST_READERS).any(is_factor) { "proportions" } else { "probabilities" };
    node.op.is("Softmax").then(word)
}

fn filling(node: &Node) -> Option<&'static str> {
    match fill(node)? {
        0.0 => Some("zeros"),
        1.0 => Some("ones"),
        _ => None,
    }
}

/// The description of a result that depends on more than its operator.
fn by_operands(flow: &Flow, node: &Node, value: ValueId) -> Option<&'static str> {
    let is_factor = || flow.readers(value).take(MOST_READERS).all(|read| read.node.op.is("Mul"));
    let is_table = |operand: &Operand| operand.constant().is_some_and(|table| table.stored.shape.len() == 2);
    match node.op.name() {
        "Sigmoid" | "HardSigmoid" if is_factor() => Some("gate"),
        "Gather" if is_table(node.inputs.first()?.as_ref()?) && flow.is_activation(value) => {
            let table = &node.inputs[0].as_ref()?.constant()?.stored.name;
            let is_bias = table.contains("relative") && table.contains("bias");
            input(node, 1).and(Some(if is_bias { "position_bias" } else { "embeddings" }))
        }
        "Slice" if ints(node, "steps") == Some(vec![-1]) => {
            (flow.sizes(value)? == flow.sizes(input(node, 0)?)?).then_some("flipped")
        }
        "Resize" | "Upsample" if enlarges(flow.shapes, node) => Some("upsampled"),
        _ => None,
    }
}

/// Whether a node that resizes its input makes no axis shorter.
pub(in crate::lift) fn enlarges(shapes: &Inference, resize: &Node) -> bool {
    if let Some(scales) = numbers(resize, "scales").filter(|scales| !scales.is_empty()) {
        return scales.iter().all(|scale| *scale >= 1.0);
    }
    let sizes = |value: Option<ValueId>| shapes.values[value?].sizes.as_ref();
    let both = sizes(input(resize, 0)).zip(sizes(resize.outputs[0]));
    both.is_some_and(|(before, after)| before.iter().zip(after).all(|(before, after)| before.is_at_most(after)))
}

/// Which half of its input a value is, if a node cuts that in two along one axis.
fn half(flow: &Flow, node: &Node, value: ValueId) -> Option<&'static str> {
    if !(node.op.is("Slice") || node.op.is("Split") && node.outputs.len() == 2) {
        return None;
    }
    let mut cut_axes =
        flow.sizes(input(node, 0)?)?.iter().zip(flow.sizes(value)?).filter(|(whole, part)| whole != part);
    let (whole, part) = cut_axes.next().filter(|_| cut_axes.next().is_none())?;
    if !whole.is_same(&(part * &Size::Number(2))) {
        return None;
    }
    let is_first = if node.op.is("Split") {
        node.outputs[0] == Some(value)
    } else if node.inputs.len() > 4 && number_at(node, 4) != Some(1.0) {
        return None;
    } else {
        let start = flow.shapes.of_operand(node.inputs.get(1)?.as_ref()?).elements?;
        [Size::ZERO, part.clone()].iter().position(|wanted| start == [wanted.clone()])? == 0
    };
    Some(if is_first { "first_half" } else { "second_half" })
}

#[cfg(test)]
mod tests {
    use crate::lift::hints::testing::assert_named;

    #[test]
    fn formulas_and_operators_describe_their_results() {
        assert_named(
            "x1: [b, 8]; m1 = ReduceMean(x1); d1 = Sub(x1, m1); s1 = Mul(d1, d1); v1 = ReduceMean(s1); \
            g1 = Sigmoid(v1); p1 = Mul(g1, d1); g2 = Sigmoid(p1); y1 = Abs(g2)",
            "m1=mean d1=centered s1=x v1=variance g1=gate p1=x g2=x",
        );
    }

    #[test]
    fn only_one_of_two_equal_parts_is_a_half() {
        let cut = |sizes| format!("x1: [b, 8]; h1, h2 = Split(x1, {sizes}, axis=1); y1 = Concat(h2, h1, axis=1)");
        assert_named(&cut("[4, 4]"), "h1=first_half h2=second_half");
        assert_named(&cut("[2, 6]"), "h1=x h2=x");
    }
}
