//! Operators that keep or broadcast the shapes of their inputs, with arithmetic on the elements of small integers.

use super::{Table, one};
use crate::infer::{
    Facts, Size,
    query::{Answer, Query, broadcast, element_at, generate},
};

pub(super) const RULES: Table = &[
    (
        "Acos Acosh Asin Asinh Atan Atanh Bernoulli BitCast BitwiseNot Ceil Celu Clip Cos Cosh CumProd CumSum \
         DequantizeLinear Elu Erf Exp EyeLike Floor Gelu GroupNormalization HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log \
         LpNormalization LRN MeanVarianceNormalization Mish QuantizeLinear RandomNormalLike RandomUniformLike Reciprocal \
         RegexFullMatch Relu ReverseSequence RotaryEmbedding Round Scatter ScatterElements ScatterND Selu Shrink Sigmoid \
         Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh TensorScatter ThresholdedRelu Trilu Binarizer CategoryMapper \
         Imputer LabelEncoder Normalizer Scaler ms.BiasGelu ms.BiasSoftmax ms.DequantizeLinear ms.FastGelu ms.Gelu \
         ms.GroupNorm ms.Inverse ms.QLinearLeakyRelu ms.QLinearSigmoid ms.QLinearSoftmax ms.QuantizeLinear ms.QuickGelu \
         ms.RotaryEmbedding ms.Trilu",
        like_input,
    ),
    ("Dropout", |query| Ok(vec![Facts::tensor(query.sizes(0)?); 2])),
    ("DynamicQuantizeLinear", |query| Ok(vec![shape_alone(query.input(0)?), Facts::tensor([]), Facts::tensor([])])),
    ("Identity", |query| Ok(vec![query.input(0)?.clone()])),
    ("Cast CastLike", cast),
    ("BitShift BitwiseAnd BitwiseOr BitwiseXor Mean Pow PRelu StringConcat Xor", |query| one(broadcast_all(query)?)),
    ("ms.QLinearAdd ms.QLinearMul", |query| one(broadcast(query.sizes(0)?, query.sizes(3)?)?)),
    ("Abs", |query| compute(query, |x| x[0].larger(&-&x[0]))),
    ("Neg", |query| compute(query, |x| -&x[0])),
    ("Not", |query| compute(query, |x| &Size::ONE - &x[0])),
    ("Add Sum", |query| compute(query, |x| x.iter().fold(Size::ZERO, |sum, term| &sum + term))),
    ("Sub", |query| compute(query, |x| &x[0] - &x[1])),
    ("And Mul", |query| compute(query, |x| &x[0] * &x[1])),
    ("Div", |query| compute(query, |x| truncated_quotient(&x[0], &x[1]))),
    ("Mod", |query| compute(query, |x| remainder(&x[0], &x[1]))),
    ("Max Or", |query| compute(query, |x| x.iter().fold(x[0].clone(), |most, next| most.larger(next)))),
    ("Min", |query| compute(query, |x| x.iter().fold(x[0].clone(), |least, next| least.smaller(next)))),
    ("Equal", |query| compute(query, |x| truth(x[0].is_same(&x[1]), x[0].is_below(&x[1]) || x[1].is_below(&x[0])))),
    ("Less", |query| compute(query, |x| truth(x[0].is_below(&x[1]), x[1].is_at_most(&x[0])))),
    ("LessOrEqual", |query| compute(query, |x| truth(x[0].is_at_most(&x[1]), x[1].is_below(&x[0])))),
    ("Greater", |query| compute(query, |x| truth(x[1].is_below(&x[0]), x[0].is_at_most(&x[1])))),
    ("GreaterOrEqual", |query| compute(query, |x| truth(x[1].is_at_most(&x[0]), x[0].is_below(&x[1])))),
    ("Where", |query| compute(query, |x| choice(&x[0], &x[1], &x[2]))),
];

fn like_input(query: &Query) -> Answer<Vec<Facts>> {
    one(query.sizes(0)?)
}

fn shape_alone(facts: &Facts) -> Facts {
    Facts { sizes: facts.sizes.clone(), ..Facts::default() }
}

/// The walk drops the elements afterwards unless the type of the result can hold them.
fn cast(query: &Query) -> Answer<Vec<Facts>> {
    Ok(vec![query.input(0)?.clone()])
}

fn broadcast_all(query: &Query) -> Answer<Vec<Size>> {
    let mut sizes = query.sizes(0)?.to_vec();
    // Before opset 7, only the second input is broadcast, and along an axis of its own.
    if query.node.op.schema().is_some_and(|schema| schema.since < 7) {
        return Ok(sizes);
    }
    for slot in 1..query.inputs.len() {
        sizes = broadcast(&sizes, query.sizes(slot)?)?;
    }
    Ok(sizes)
}

/// Broadcasts the inputs, and applies a function to their elements where those are followed.
fn compute(query: &Query, function: fn(&[Size]) -> Size) -> Answer<Vec<Facts>> {
    let result = Facts::tensor(broadcast_all(query)?);
    if query.flag("broadcast") {
        return Ok(vec![result]);
    }
    let element = |index: &[usize]| {
        let operands: Option<Vec<Size>> = query.inputs.iter().map(|input| element_at((*input)?, index)).collect();
        Some(function(&operands?))
    };
    Ok(vec![generate(result, element)])
}

fn truncated_quotient(dividend: &Size, divisor: &Size) -> Size {
    match (dividend, divisor) {
        (Size::Number(a), Size::Number(b)) => a.checked_div(*b).map_or(Size::Unknown, Size::Number),
        _ if Size::ZERO.is_at_most(dividend) && Size::ZERO.is_at_most(divisor) => dividend.divide(divisor),
        _ => Size::Unknown,
    }
}

/// The two kinds of remainder agree where neither operand is negative.
fn remainder(dividend: &Size, divisor: &Size) -> Size {
    if Size::ZERO.is_at_most(dividend) && Size::ZERO.is_at_most(divisor) {
        dividend - &(&dividend.divide(divisor) * divisor)
    } else {
        Size::Unknown
    }
}

fn truth(is_true: bool, is_false: bool) -> Size {
    match (is_true, is_false) {
        (true, _) => Size::ONE,
        (_, true) => Size::ZERO,
        _ => Size::Unknown,
    }
}

fn choice(condition: &Size, chosen: &Size, otherwise: &Size) -> Size {
    match condition {
        Size::Number(0) => otherwise.clone(),
        Size::Number(_) => chosen.clone(),
        _ if chosen == otherwise => chosen.clone(),
        _ => Size::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use crate::infer::testing::assert_infers;

    #[test]
    fn shapes_broadcast_and_small_integers_are_computed() {
        assert_infers(&[
            ("a: [n, 1, 3]; b: [m, 1]; y = Add(a, b)", "[n, m, 3]"),
            ("a: [n]; b: [4]; y = Mul(a, b)", "[4]"),
            ("a: [n]; b: [m]; y = Sub(a, b)", "[broadcast(m, n)]"),
            ("a: [n, 3]; b: [4]; y = Sub(a, b)", "the sizes 3 and 4 do not broadcast"),
            ("x: [n, 6]; s = Shape(x); t = Div(s, 2); y = ConstantOfShape(t)", "[n//2, 3]"),
            ("x: [n]; s = Shape(x); c = Equal(s, -1); t = Where(c, 1, s); y = ConstantOfShape(t)", "[n]"),
            ("t = Div([-7], 2); u = Neg(t); y = ConstantOfShape(u)", "[3]"),
        ]);
    }
}
