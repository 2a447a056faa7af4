//! `f16-region`: float16 from each weighted matmul, convolution or attention through the operators that follow it.
//!
//! An operator that is not listed here stays in `f32`, and ends the region. That includes those whose intermediate or
//! final values can overflow: reductions, powers, exponentials and divisions by a tensor.

use half::f16;
use rustc_hash::FxHashSet;

use super::{
    Context, Kind, Rewrite, Rule, Site, fixed_floats,
    fuse_attention::{ATTENTION_BIAS_INDEX, clamp_attention_bias},
    half_floats::convert_to_f16,
};
use crate::{
    Result,
    graph::{Node, Operand, Stored},
    plan::builder::{Builder, Twin, numbers_in},
};

pub(crate) static REWRITE: Rewrite =
    Rewrite::plain("f16-region", Kind::Halved, &[Rule::new(CONVERTIBLE_OPERATORS, is_convertible, convert_node)]);

/// Each accumulates in `f32`, if at all. Those that start no region can extend one.
const CONVERTIBLE_OPERATORS: &str = "\
    Conv(...) | ConvTranspose(...) | Gemm(...) | MatMul(...) | Attention(...) | MultiHeadAttention(...) \
    | Abs(...) | Add(...) | Clip(...) | Div(...) | Max(...) | Min(...) | Mul(...) | Neg(...) | Sub(...) | Where(...) \
    | BiasGelu(...) | Elu(...) | Erf(...) | FastGelu(...) | Gelu(...) | HardSigmoid(...) | HardSwish(...) \
    | LeakyRelu(...) | PRelu(...) | QuickGelu(...) | Relu(...) | Sigmoid(...) | Softmax(...) | Tanh(...) \
    | BatchNormalization(...) | LayerNormalization(...) | SimplifiedLayerNormalization(...) \
    | SkipLayerNormalization(...) | SkipSimplifiedLayerNormalization(...) \
    | AveragePool(...) | GlobalAveragePool(...) | MaxPool(...) | Resize(...) \
    | Concat(...) | Expand(...) | Flatten(...) | Gather(...) | Pad(...) | Reshape(...) | Shape(...) | Slice(...) \
    | Split(...) | Squeeze(...) | Transpose(...) | Unsqueeze(...)";

/// Operators that start a region if their input 1 is a weight.
const WEIGHTED_OPERATORS: [&str; 4] = ["Conv", "ConvTranspose", "Gemm", "MatMul"];
/// Operators of `com.microsoft` that always start a region.
const ATTENTION_OPERATORS: [&str; 2] = ["Attention", "MultiHeadAttention"];
/// The `input_var` input of `BatchNormalization`.
const VARIANCE_INDEX: usize = 4;
/// A constant of this magnitude is taken for a mask's fill value, which would overflow or absorb what is added to it.
const MIN_MASK_MAGNITUDE: f32 = 9_000.0;
/// The search for a fill value gives up, and assumes one, after this many nodes.
const MAX_MASK_SEARCH_NODES: usize = 256;

fn is_attention(node: &Node) -> bool {
    node.op.domain() == "com.microsoft" && ATTENTION_OPERATORS.contains(&node.op.name())
}

fn starts_region(node: &Node, context: &Context) -> bool {
    let is_weight = |operand: &Operand| fixed_floats(operand).is_some();
    let is_transposed_weight = |operand: &Operand| {
        let transpose = context.producer(operand).filter(|producer| producer.op.is("Transpose"));
        transpose.is_some_and(|transpose| transpose.inputs.iter().flatten().all(is_weight))
    };
    let has_weight = || node.inputs[1].as_ref().is_some_and(|input| is_weight(input) || is_transposed_weight(input));
    is_attention(node) || WEIGHTED_OPERATORS.contains(&node.op.name()) && has_weight()
}

/// The inputs that change their type, with their indices. The scales of `Resize` are `f32` for any data.
fn list_float_inputs<'g>(node: &'g Node, context: &Context) -> Vec<(usize, &'g Operand)> {
    let input_count = if node.op.is("Resize") { 1 } else { node.inputs.len() };
    let inputs = node.inputs[..input_count].iter().enumerate();
    inputs.filter_map(|(index, input)| Some((index, input.as_ref().filter(|input| context.is_f32(input))?))).collect()
}

fn is_convertible(site: &Site, context: &Context) -> bool {
    let node = site.root();
    let can_overflow = match (node.op.name(), &node.inputs[..]) {
        ("Div", [_, Some(divisor)]) => divisor.constant().is_none(),
        ("Mul", [left, right]) => left == right,
        _ => false,
    };
    let is_representable = |&(index, input): &(usize, &Operand)| match fixed_floats(input) {
        Some(_) if index == ATTENTION_BIAS_INDEX && is_attention(node) => true,
        Some(constant) => is_in_f16_range(constant, index == VARIANCE_INDEX && node.op.is("BatchNormalization")),
        None => true,
    };
    let inputs = list_float_inputs(node, context);
    !can_overflow && !inputs.is_empty() && inputs.iter().all(is_representable)
}

/// Rejects fill values. It also rejects values that would underflow in a divisor or in a scalar, such as an epsilon.
fn is_in_f16_range(constant: &Stored, is_divisor: bool) -> bool {
    let min_magnitude = f16::MIN_POSITIVE.to_f32();
    let underflows = |value: f32| value.abs() < min_magnitude && (is_divisor || value != 0.0);
    !has_fill_value(constant) && !((is_divisor || constant.count() == 1) && has_element(constant, underflows))
}

fn has_fill_value(constant: &Stored) -> bool {
    has_element(constant, |value| value.abs() >= MIN_MASK_MAGNITUDE)
}

/// An unreadable constant counts as a match.
fn has_element(constant: &Stored, predicate: impl Fn(f32) -> bool) -> bool {
    numbers_in(constant).map_or(true, |values| values.into_iter().any(predicate))
}

/// Whether an `f32` value is computed from a fill value or from a float input, other than through a matmul,
/// a convolution, a normalization, a softmax or an embedding table.
fn can_be_mask(operand: &Operand, context: &Context) -> bool {
    let (mut pending, mut visited) = (vec![operand], FxHashSet::default());
    while let Some(operand) = pending.pop() {
        let Operand::Value(value) = operand else {
            if fixed_floats(operand).is_some_and(|constant| has_fill_value(constant)) {
                return true;
            }
            continue;
        };
        if !context.is_f32(operand) || !visited.insert(*value) {
            continue;
        }
        let Some(node) = context.edges.producers[*value] else { return true };
        let has_fill_attribute = node.constant_attribute("value").is_some_and(|fill| has_fill_value(&fill.stored));
        if has_fill_attribute
            || node.op.is("Log")
            || node.bodies().next().is_some()
            || visited.len() > MAX_MASK_SEARCH_NODES
        {
            return true;
        }
        let name = node.op.name();
        let is_embedding = name == "Gather"
            && node.inputs[0].as_ref().and_then(Operand::constant).is_some_and(|table| !table.is_literal());
        let ends_search = WEIGHTED_OPERATORS.contains(&name) || is_attention(node) || name.ends_with("Normalization");
        if !(ends_search || is_embedding || name == "Softmax") {
            pending.extend(node.inputs.iter().flatten());
        }
    }
    false
}

fn convert_node<'g>(builder: &mut Builder<'_, 'g>, site: &Site<'g>) -> Result<()> {
    let (node, context) = (site.root(), builder.context);
    let float_inputs = list_float_inputs(node, context);
    if !starts_region(node, context) {
        let is_in_region = |input: &Operand| {
            let producer = input
                .value()
                .filter(|value| builder.twins.contains_key(value))
                .and_then(|value| context.edges.producers[value]);
            producer.is_some_and(|producer| builder.is_replaced(producer))
        };
        let inputs = || float_inputs.iter().map(|&(_, input)| input);
        let is_f32_mask =
            |input: &Operand| input.value().is_some() && !is_in_region(input) && can_be_mask(input, context);
        if !inputs().any(is_in_region) || inputs().any(is_f32_mask) {
            return Ok(());
        }
    }
    let mut inputs = node.inputs.clone();
    for (index, input) in float_inputs {
        let is_bias = index == ATTENTION_BIAS_INDEX && is_attention(node);
        inputs[index] = Some(if is_bias { convert_bias(builder, input)? } else { convert_to_f16(builder, input)? });
    }
    for (original, value) in builder.replace_inputs(node, inputs)? {
        builder.twins.insert(original, Twin { value, scale: None, range: None });
    }
    Ok(())
}

/// Layers that share a bias share its conversion.
fn convert_bias(builder: &mut Builder, bias: &Operand) -> Result<Operand> {
    if let Some(converted) = bias.value().and_then(|value| builder.twins.get(&value)) {
        return Ok(converted.value.clone());
    }
    let clamped = clamp_attention_bias(builder, bias)?;
    let value = convert_to_f16(builder, &clamped)?;
    builder.twins.extend(bias.value().map(|bias| (bias, Twin { value: value.clone(), scale: None, range: None })));
    Ok(value)
}

#[cfg(all(test, feature = "runtime"))]
mod tests {
    use super::super::testing::*;

    const LINE: &str = "f16-region (model)";

    fn count_casts(models: &Models) -> usize {
        models.operators.iter().filter(|operator| *operator == "Cast").count()
    }

    #[test]
    fn a_transformer_block_has_one_cast_at_each_end() {
        for_each_case(|case| {
            let width = case.size(4..20);
            let nodes = format!(
                "x: [b, n, {width}]; e = MatMul(x, u[{width}, 8]); t = Transpose(e, perm=[0, 2, 1]); s = MatMul(e, t); \
                 d = Div(s, 8.0); p = Softmax(d); c = MatMul(p, e); r = Add(c, e); z = Shape(r); v = Reshape(r, z); \
                 l = LayerNormalization(v, g[8], h[8]); first, second = Split(l, axis=2, num_outputs=2); \
                 a = Gelu(first); y = Concat(a, second, axis=2)"
            );
            let (shape, models) = ([case.size(1..4), case.size(1..9), width], case.rewritten(&nodes, LINE, "Cast"));
            assert_eq!(count_casts(&models), 2, "{:?}", models.operators);
            assert!(models.error(&shape) < 1e-2, "{nodes} {shape:?}");
        });
    }

    #[test]
    fn values_outside_the_range_of_float16_stay_in_f32() {
        let tails = [
            // A mask with fully masked rows.
            "s = Sign(x); m = Min(s, 0.0); f = Mul(m, 1000000000.0); a = Add(e, f); y = Softmax(a)",
            "a = Add(e, -1000000000.0); y = Softmax(a)",
            "y = BatchNormalization(e, [1.0, 1.0], [0.0, 0.0], [0.0, 0.0], [0.00000002, 0.5], epsilon=0.000000001)",
            "z = Mul(e, 0.001); y = MatMul(z, [100000.0, 1.0])",
            "b = Mul(e, 1000.0); q = Mul(b, b); y = ReduceSum(q, [1])",
            "b = Mul(e, 1000.0); q = Pow(b, 2.0); y = ReduceMean(q, [1])",
            "z = Mul(e, 0.0); d = Add(z, 0.000000000001); q = Div(z, d); y = Add(q, e)",
        ];
        for_each_case(|case| {
            let nodes = format!("x: [n, 2]; e = MatMul(x, u[2, 2]); {}", case.one_of(&tails));
            let error = case.rewritten(&nodes, LINE, "Cast").error(&[64, 2]);
            assert!(error < 5e-3, "{nodes} {error}");
        });
    }

    #[test]
    fn a_convolution_region_includes_pooling_and_resizing() {
        for_each_case(|case| {
            let nodes = "x: [n, 3, 8, 8]; c = Conv(x, w[4, 3, 3, 3], b[4]); r = Relu(c); \
                         p = MaxPool(r, kernel_shape=[2, 2]); u = Resize(p, _, [1.0, 1.0, 2.0, 2.0]); y = GlobalAveragePool(u)";
            let models = case.rewritten(nodes, LINE, "Cast");
            assert_eq!(count_casts(&models), 2, "{:?}", models.operators);
            assert!(models.error(&[2, 3, 8, 8]) < 5e-3);
        });
    }
}
