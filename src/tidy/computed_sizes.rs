//! Two uses of a size that inference alone would misjudge: as a factor, and as a length that is worked out anew.

use std::rc::Rc;

use super::{
    editor::Editor,
    nodes::{input, output},
    terms::{Recipe, Term, element, to_rebuild},
};
use crate::{
    ElementType,
    graph::{Node, Operand},
    infer::Size,
};

/// Keeps a size a read where a `Cast` makes a float of it, even if it is a known number.
///
/// ONNX Runtime would fuse a constant factor into the product beside it, and so round otherwise than for the original.
pub(super) fn keep_read_of_factor(editor: &mut Editor, node: &mut Node) -> Option<()> {
    editor.element(&output(node).filter(|_| node.op.is("Cast"))?).filter(|element| element.is_float())?;
    let size = input(node, 0)?;
    let [read @ Term { size: Size::Number(_), recipe: Recipe::Read { tensor: Operand::Value(tensor), axis }, .. }] =
        &to_rebuild(editor, &size)?[..]
    else {
        return None;
    };
    // A list of sizes has no node of its own to read from.
    if editor.notes[*tensor].terms.is_some() {
        return None;
    }
    let open = Term { size: Size::named(&format!("\0{tensor:?}[{axis}]")), ..read.clone() };
    let value = editor.copy_value(size.value()?, open.scope);
    editor.proven.values[value].elements = Some(vec![open.size.clone()]);
    editor.notes[value].terms = Some(Rc::new([open]));
    node.inputs[0] = Some(Operand::Value(value));
    Some(())
}

/// PyTorch's newer exporter computes the length after a convolution from the input's, with a `Div` that would round
/// otherwise below 0. Only an input that is too short for the convolution gets there, so this assumes a minimum length.
pub(super) fn declare_quotient(editor: &mut Editor, node: &Node, is_certain: bool) -> Option<()> {
    let result = output(node).filter(|result| node.op.is("Div") && editor.element(result) == Some(ElementType::I64))?;
    let [dividend, divisor] = [0, 1].map(|slot| Some(element(&editor.declared.of_operand(&input(node, slot)?), 0)));
    let (dividend, divisor) = (dividend?, divisor.filter(|divisor| divisor.number() > Some(0))?);
    if let Some([quotient @ Size::Unknown]) = editor.declared.values[result.value()?].elements.as_deref_mut()
        && let Some(minimums) = &mut editor.declared.strictness.as_mut()?.minimums
        && (minimums.imply(&dividend) || is_certain && minimums.raise_for(&dividend))
    {
        *quotient = dividend.divide(&divisor);
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use crate::tidy::testing::assert_tidies;

    #[test]
    fn a_size_that_becomes_a_float_stays_a_read() {
        let nodes = "h = MatMul(x, w[4, 5]); s = Shape(h); n = Gather(s, 1); f = Cast(n, to=1); y = Div(h, f)";
        assert_tidies("x: [b, 4]", &[(nodes, "")]);
    }

    #[test]
    fn a_length_that_is_worked_out_from_the_input_is_a_copy() {
        let strided = "c = Conv(x, w[4, 1, 3], strides=[2]); h = Transpose(c, perm=[0, 2, 1])";
        let length =
            "s = Shape(x); n = Gather(s, 2); d = Add(n, -3); q = Div(d, 2); l = Add(q, 1); u = Unsqueeze(l, [0])";
        assert_tidies(
            "x: [b, 1, n]",
            &[(
                &format!("{strided}; {length}; t = Concat([0], u, [2, 2], axis=0); y = Reshape(h, t)"),
                &format!("{strided}; y = Reshape(h, [0, 0, 2, 2])"),
            )],
        );
    }
}
