//! Finds the operators that read better as arithmetic, `dim` or `dims`.

use super::frame::{Absorbable, Frame, Held};
use crate::{
    ElementType, ValueType,
    lift::{
        Style,
        blueprint::Blueprint,
        function::{Arithmetic, CallAttribute, Expression, LONGEST_TUPLE},
        module::{Application, Argument, Literal},
    },
};

/// The library defines the shorthands from this opset on, where arithmetic began to broadcast by itself.
const FIRST_OPSET: i64 = 7;

/// The characters that each shorthand is taken to need beside its operands. `dim` leaves room for little more than a
/// name, since a size is itself mostly an operand.
const AROUND_NEGATED: usize = 3;
const AROUND_ARITHMETIC: usize = 1;
const AROUND_DIM: usize = 50;
const AROUND_DIMS: usize = 6;

fn are_available(blueprint: &Blueprint, applied: &Application) -> bool {
    blueprint.style == Style::Structured
        && applied.node.op.domain().is_empty()
        && blueprint.tree.graph.opsets[""] >= FIRST_OPSET
}

/// The shorthand for the use of an operator, if it has one.
pub(super) fn of(
    frame: &mut Frame,
    applied: &Application,
    attributes: &[CallAttribute],
    operands: &mut [Option<Held>],
) -> Option<Expression> {
    if !are_available(frame.blueprint, applied) {
        return None;
    }
    match (applied.node.op.name(), attributes, operands) {
        ("Neg", [], [Some(operand)]) => negated(frame, operand),
        ("Add", [], [Some(left), Some(right)]) => arithmetic(frame, left, Arithmetic::Add, right),
        ("Sub", [], [Some(left), Some(right)]) => arithmetic(frame, left, Arithmetic::Sub, right),
        ("Mul", [], [Some(left), Some(right)]) => arithmetic(frame, left, Arithmetic::Mul, right),
        ("Div", [], [Some(left), Some(right)]) => arithmetic(frame, left, Arithmetic::Div, right),
        ("Gather", [], [Some(sizes), Some(axis)]) => dim(frame, sizes, &axis.expression),
        ("Concat", [axis], parts) if is_zero(&axis.value) => dims(frame, applied, parts),
        _ => None,
    }
}

fn negated(frame: &mut Frame, operand: &mut Held) -> Option<Expression> {
    // Rust would warn of `--x`, and would fold the sign into a literal.
    if matches!(operand.expression, Expression::Negated(_) | Expression::Literal(_)) {
        return None;
    }
    frame.fit([&mut *operand], AROUND_NEGATED);
    Some(Expression::Negated(Box::new(operand.expression.clone())))
}

fn arithmetic(frame: &mut Frame, left: &mut Held, kind: Arithmetic, right: &mut Held) -> Option<Expression> {
    if !has_operator(&left.expression, &right.expression) || is_a_slip(&left.expression, kind, &right.expression) {
        return None;
    }
    frame.fit([&mut *left, &mut *right], AROUND_ARITHMETIC);
    Some(Expression::Arithmetic(Box::new(left.expression.clone()), kind, Box::new(right.expression.clone())))
}

/// Whether the library defines arithmetic for these operands. On the left it takes only a few kinds of literal.
fn has_operator(left: &Expression, right: &Expression) -> bool {
    use ElementType::{F32, F64, I32, I64};
    match (left, right) {
        (Expression::Literal(_), Expression::Literal(_)) => false,
        (Expression::Literal(left), _) => left.shape.is_empty() && [F32, F64, I32, I64].contains(&left.element),
        _ => true,
    }
}

/// Whether Clippy would take the arithmetic for a mistake, as it does `x - x` and `x * 0`.
fn is_a_slip(left: &Expression, kind: Arithmetic, right: &Expression) -> bool {
    matches!(kind, Arithmetic::Sub | Arithmetic::Div) && left == right || is_zero(left) || is_zero(right)
}

fn is_zero(expression: &Expression) -> bool {
    matches!(expression, Expression::Literal(literal) if literal.is_integer_zero())
}

fn dim(frame: &mut Frame, sizes: &Held, axis: &Expression) -> Option<Expression> {
    if !matches!(axis, Expression::Literal(axis) if axis.element == ElementType::I64 && axis.shape.is_empty()) {
        return None;
    }
    let mut tensor = absorbed(sizes, Absorbable::ShapeOf)?;
    frame.fit([&mut tensor], AROUND_DIM);
    Some(Expression::Dim { tensor: Box::new(tensor.expression.stated()), axis: Box::new(axis.clone()) })
}

fn dims(frame: &mut Frame, applied: &Application, parts: &[Option<Held>]) -> Option<Expression> {
    let kind = frame.blueprint.kind(applied.node.outputs[0]?);
    if kind != Some(&ValueType::Tensor(ElementType::I64))
        || parts.len() > LONGEST_TUPLE
        || parts.iter().flatten().all(|part| part.absorbable.is_none())
    {
        return None;
    }
    let mut sizes = Vec::new();
    for part in parts {
        let part = part.as_ref()?;
        sizes.push(match &part.expression {
            Expression::Literal(list) => Held::of(Expression::Literal(list.only_item()?)),
            _ => absorbed(part, Absorbable::ListOf)?,
        });
    }
    frame.fit(&mut sizes, AROUND_DIMS);
    Some(Expression::Dims(sizes.into_iter().map(|size| size.expression).collect()))
}

fn absorbed(held: &Held, wanted: Absorbable) -> Option<Held> {
    let (kind, operand) = held.absorbable.as_ref()?;
    (*kind == wanted).then(|| Held::clone(operand))
}

/// Whether `dim` or `dims` could take the first operand of this operator in place of its result.
pub(super) fn absorbable(
    blueprint: &Blueprint,
    applied: &Application,
    attributes: &[CallAttribute],
) -> Option<Absorbable> {
    if !are_available(blueprint, applied) {
        return None;
    }
    match (applied.node.op.name(), &applied.inputs[..]) {
        ("Shape", _) if attributes.is_empty() => Some(Absorbable::ShapeOf),
        ("Unsqueeze", [Some(Argument::Value(_)), ..]) => {
            // The axes were an attribute until opset 13.
            let attribute = applied.attributes.iter().find(|attribute| attribute.name == "axes");
            let axes = applied.literal(1).or_else(|| attribute?.value.literal());
            axes.and_then(Literal::only_item)?.is_integer_zero().then_some(Absorbable::ListOf)
        }
        _ => None,
    }
}
