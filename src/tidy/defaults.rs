//! Leaves out the attributes and inputs that repeat a default or a weight's shape, or that cannot matter.

use super::{
    editor::Editor,
    nodes::{input, list, remove, slot_of},
};
use crate::{
    ElementType,
    graph::{Constant, Node},
    numbers,
};

/// An operator, an attribute or input of it, and the test of whether that says nothing.
struct Needless {
    operators: &'static [&'static str],
    name: &'static str,
    test: fn(&Editor, &Node, &Constant) -> bool,
}

const CONVOLUTIONS: &[&str] = &["Conv", "ConvInteger", "ConvTranspose", "QLinearConv"];

const NEEDLESS: &[Needless] = &[
    Needless { operators: CONVOLUTIONS, name: "kernel_shape", test: repeats_weight },
    Needless { operators: &["Slice"], name: "steps", test: |_, _, steps| holds_only(steps, 1.0) },
    Needless { operators: &["Reshape"], name: "allowzero", test: has_no_zero },
    Needless { operators: &["Resize"], name: "nearest_mode", test: |_, node, _| mode(node).is_some() },
    Needless { operators: &["Resize"], name: "cubic_coeff_a", test: |_, node, _| mode(node) != Some("cubic") },
    Needless { operators: &["Pad"], name: "constant_value", test: is_zero },
    Needless {
        operators: &["ConstantOfShape"],
        name: "value",
        test: |editor, node, value| value.stored.element == ElementType::F32 && is_zero(editor, node, value),
    },
    Needless { operators: &["Transpose"], name: "perm", test: |_, _, perm| perm.stored.as_ints() == Some(vec![1, 0]) },
    Needless {
        operators: &["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL2"],
        name: "noop_with_empty_axes",
        test: |_, node, _| list(node, "axes").is_some_and(|axes| !axes.is_empty()),
    },
    // ONNX Runtime's own operators have these defaults in their kernels, and not in their schemas.
    Needless { operators: &["GroupQueryAttention"], name: "softcap", test: is_zero },
    Needless { operators: &["GroupQueryAttention"], name: "rotary_interleaved", test: is_zero },
    Needless { operators: &["GroupQueryAttention"], name: "do_rotary", test: is_zero },
    Needless { operators: &["RotaryEmbedding"], name: "interleaved", test: is_zero },
    Needless { operators: &["RotaryEmbedding"], name: "rotary_embedding_dim", test: is_zero },
];

pub(super) fn leave_out(editor: &Editor, node: &mut Node) {
    let Some(schema) = node.op.schema() else { return };
    for Needless { name, test, .. } in NEEDLESS.iter().filter(|row| row.operators.contains(&schema.name)) {
        let as_input = || input(node, slot_of(node, name)?)?.constant().cloned();
        let given = node.constant_attribute(name).cloned().or_else(as_input);
        if given.is_some_and(|given| given.is_literal() && test(editor, node, &given)) {
            remove(node, name);
        }
    }
    node.drop_implied_attributes();
}

fn holds_only(list: &Constant, number: f64) -> bool {
    let Ok(bytes) = list.stored.bytes() else { return false };
    let element = |index| numbers::read(list.stored.element, &bytes, index).as_f64();
    !bytes.is_empty() && (0..list.stored.count()).all(|index| element(index).to_bits() == number.to_bits())
}

fn is_zero(_: &Editor, _: &Node, value: &Constant) -> bool {
    value.stored.count() == 1 && holds_only(value, 0.0)
}

fn repeats_weight(_: &Editor, node: &Node, stated: &Constant) -> bool {
    let of_weight = node.kernel_of_weight().map(|sizes| sizes.iter().map(|&size| size as i64).collect());
    of_weight.is_some() && stated.stored.as_ints() == of_weight
}

/// The mode of a `Resize`, unless it is the default of `nearest`.
fn mode(node: &Node) -> Option<&str> {
    node.constant_attribute("mode")?.stored.text()
}

fn has_no_zero(editor: &Editor, node: &Node, _: &Constant) -> bool {
    let entries = input(node, 1).and_then(|shape| editor.declared.of_operand(&shape).elements);
    entries.is_some_and(|entries| entries.iter().all(|entry| entry.number().is_some_and(|number| number != 0)))
}

#[cfg(test)]
mod tests {
    use crate::tidy::testing::assert_tidies;

    #[test]
    fn what_repeats_a_default_goes() {
        assert_tidies(
            "x: [b, 3, n]",
            &[
                (
                    "y = Conv(x, w[4, 3, 5], dilations=[1], kernel_shape=[5], pads=[2, 2], strides=[1])",
                    "y = Conv(x, w[4, 3, 5], pads=[2, 2])",
                ),
                ("y = Slice(x, [1], [2], [1], [1])", "y = Slice(x, [1], [2], [1])"),
                ("y = Reshape(x, [-1, 2], allowzero=1)", "y = Reshape(x, [-1, 2])"),
                ("y = Pad(x, [0, 0, 1, 0, 0, 1], 0.0)", "y = Pad(x, [0, 0, 1, 0, 0, 1])"),
                ("y = Pad(x, [0, 0, 1, 0, 0, 1], -0.0)", ""),
                (
                    "y = Resize(x, _, [1.0, 1.0, 2.0], mode='linear', nearest_mode='floor')",
                    "y = Resize(x, _, [1.0, 1.0, 2.0], mode='linear')",
                ),
                ("y = Resize(x, _, [1.0, 1.0, 2.0], nearest_mode='floor')", ""),
            ],
        );
    }
}
