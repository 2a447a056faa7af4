//! Simplifies what is done with one number, or with a tensor that is filled with one.

use super::{
    nodes::{input, output, recast, set_attribute},
    simplify::{Rewrite, Sweep, Table},
    terms,
};
use crate::{
    ElementType,
    graph::{Constant, Node, Operand, Stored},
    infer::Size,
    numbers::{self, Number},
    schema::Form,
};

pub(super) const RULES: Table = &[
    ("Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mul Or Pow Sub Where", with_scalars),
    ("And", with_all_true),
    ("GreaterOrEqual", positions_from_zero),
    ("Exp Neg", of_fill),
    ("Expand Reshape Unsqueeze", rearranged_fill),
];

/// The only element of a literal.
pub(super) fn literal_number(operand: &Operand) -> Option<Number> {
    let stored = &operand.constant().filter(|constant| constant.is_literal() && constant.stored.count() == 1)?.stored;
    let bytes = stored.bytes().ok().filter(|bytes| !bytes.is_empty())?;
    Some(numbers::read(stored.element, &bytes, 0))
}

/// The scalar that all elements of an operand equal.
fn fill(sweep: &Sweep, operand: &Operand) -> Option<Constant> {
    let one = match sweep.made_by(operand, "ConstantOfShape") {
        Some(node) if node.attributes.is_empty() => return Some(Constant::literal(Stored::floats(Vec::new(), &[0.0]))),
        Some(node) => Operand::Constant(node.constant_attribute("value")?.clone()),
        None => sweep.made_by(operand, "Expand").map_or(Some(operand.clone()), |node| input(node, 0))?,
    };
    literal_number(&one)?;
    Some(Constant::literal(Stored { shape: Vec::new(), ..Stored::clone(&one.constant()?.stored) }))
}

/// Makes the node fill the shape of another tensor with a scalar.
fn become_fill(sweep: &mut Sweep, node: &mut Node, shape_of: &Operand, scalar: &Stored) -> Option<Rewrite> {
    let (op, scope) = (sweep.editor.operator("ConstantOfShape")?, sweep.editor.scope_of(node));
    let shape = terms::of_shape(sweep.editor, shape_of, scope)?;
    let shape = terms::list(sweep.editor, shape, scope)?;
    recast(node, op, vec![shape]);
    set_attribute(node, "value", Form::Tensor, Constant::literal(Stored { shape: vec![1], ..scalar.clone() }));
    Some(Rewrite::Changed)
}

/// A filled operand may be a scalar where another operand gives the result its shape.
fn with_scalars(sweep: &mut Sweep, node: &mut Node) -> Option<Rewrite> {
    let operands: Vec<Operand> = node.inputs.iter().flatten().cloned().collect();
    // `Max` and `Min` did not broadcast before opset 8.
    if operands.len() > 3 || sweep.editor.graph.opsets[""] < 8 {
        return None;
    }
    for (slot, operand) in operands.iter().enumerate() {
        let Some((scalar, sizes)) =
            fill(sweep, operand).and_then(|scalar| Some((scalar, sweep.editor.sizes(operand)?)))
        else {
            continue;
        };
        let covers = |other: &Operand| {
            let Some(own) = sweep.editor.sizes(other).filter(|own| own.len() >= sizes.len()) else { return false };
            sizes.iter().rev().zip(own.iter().rev()).all(|(size, own)| size.number() == Some(1) || size == own)
        };
        // A power of a scalar has kernels of its own, which round otherwise.
        let keeps_kernel = operand.constant().is_some() || !node.op.is("Pow");
        let is_needless = operands.iter().enumerate().any(|(position, other)| position != slot && covers(other));
        if keeps_kernel && (is_needless && !sizes.is_empty() || sizes.is_empty() && operand.value().is_some()) {
            node.inputs[slot] = Some(Operand::Constant(scalar));
            return Some(Rewrite::Changed);
        }
    }
    None
}

/// Such an operand gives only its shape.
fn with_all_true(sweep: &mut Sweep, node: &mut Node) -> Option<Rewrite> {
    let is_all_true = |operand: Operand| {
        fill(sweep, &operand).is_some_and(|fill| literal_number(&Operand::Constant(fill)) == Some(Number::Bool(true)))
    };
    let slot = (0..2).find(|&slot| input(node, slot).is_some_and(is_all_true))?;
    let shape = input(sweep.made_by(&input(node, slot)?, "ConstantOfShape")?, 0)?;
    recast(node, sweep.editor.operator("Expand")?, vec![input(node, 1 - slot)?, shape]);
    Some(Rewrite::Changed)
}

/// Attention that may look everywhere asks whether each position is at least 0.
fn positions_from_zero(sweep: &mut Sweep, node: &mut Node) -> Option<Rewrite> {
    let (positions, least) = (input(node, 0)?, input(node, 1)?);
    let range = match sweep.made_by(&positions, "Unsqueeze") {
        Some(unsqueeze) => sweep.made_by(&input(unsqueeze, 0)?, "Range")?,
        None => sweep.made_by(&positions, "Range")?,
    };
    let (Number::Int(0..), Number::Int(1..), Number::Int(0)) =
        (literal_number(&input(range, 0)?)?, literal_number(&input(range, 2)?)?, literal_number(&least)?)
    else {
        return None;
    };
    // Without a formula for their number, the positions would still be needed for their shape.
    let is_counted = terms::of(sweep.editor, &input(range, 1)?)?.iter().all(|limit| limit.size != Size::Unknown);
    if !is_counted || sweep.editor.rank(&least)? > sweep.editor.rank(&positions)? {
        return None;
    }
    become_fill(sweep, node, &positions, &Stored::new(ElementType::Bool, Vec::new(), vec![1]))
}

/// A flow that only shifts still scales by `exp(-zeros)`.
fn of_fill(sweep: &mut Sweep, node: &mut Node) -> Option<Rewrite> {
    let filled = output(sweep.previous(node, "ConstantOfShape")?)?;
    let result = match literal_number(&Operand::Constant(fill(sweep, &filled)?))? {
        Number::Single(number) if sweep.editor.element(&filled)? == ElementType::F32 && number == 0.0 => {
            if node.op.is("Neg") { -number } else { 1.0 }
        }
        _ => return None,
    };
    become_fill(sweep, node, &filled, &Stored::floats(Vec::new(), &[result]))
}

/// Rearranging a filled tensor gives another, if its shape can be had without it.
fn rearranged_fill(sweep: &mut Sweep, node: &mut Node) -> Option<Rewrite> {
    let filled = sweep.previous(node, "ConstantOfShape")?;
    let (scope, sizes) = (sweep.editor.scope_of(node), sweep.editor.sizes(&output(node)?)?);
    let mut known = terms::of(sweep.editor, &input(filled, 0)?)?;
    known.extend(input(node, 1).and_then(|list| terms::of(sweep.editor, &list)).unwrap_or_default());
    let term = |size: &Size| match size.number() {
        Some(number) => Some(terms::Term::number(number)),
        None => known.iter().find(|term| term.size.is_same(size)).cloned(),
    };
    let (op, attributes, shape) =
        (filled.op.clone(), filled.attributes.clone(), sizes.iter().map(term).collect::<Option<_>>()?);
    let shape = terms::list(sweep.editor, shape, scope)?;
    recast(node, op, vec![shape]);
    node.attributes = attributes;
    Some(Rewrite::Changed)
}

#[cfg(test)]
mod tests {
    use crate::tidy::testing::assert_tidies;

    #[test]
    fn one_number_is_a_scalar_unless_it_adds_an_axis() {
        assert_tidies(
            "x: [b, n]; c: bool[n]; z: []",
            &[
                ("y = Where(c, [0.0], [2.0])", "y = Where(c, 0.0, 2.0)"),
                ("y = Mul(z, [2.0])", ""),
                ("s = Shape(x); f = ConstantOfShape(s); y = Add(x, f)", "y = Add(x, 0.0)"),
                ("s = Shape(x); f = ConstantOfShape(s); y = Add(z, f)", ""),
                (
                    "s = Shape(x); f = ConstantOfShape(s); g = Neg(f); e = Exp(g); p = Mul(x, e); y = Abs(p)",
                    "y = Abs(x)",
                ),
            ],
        );
    }

    #[test]
    fn positions_are_never_negative() {
        let range = "s = Shape(c); n = Gather(s, 0); r = Range(0, n, 1)";
        assert_tidies(
            "c: bool[n]",
            &[
                (&format!("{range}; t = GreaterOrEqual(r, 0); a = And(t, c); y = Not(a)"), "y = Not(c)"),
                (&format!("{range}; t = GreaterOrEqual(r, 1); y = And(t, c)"), ""),
            ],
        );
    }
}
