//! Records the nodes of the original graph whose operands are not known to fit each other.

use rustc_hash::FxHashSet;

use super::{
    editor::Editor,
    nodes::{input, output, positions},
};
use crate::{
    graph::{Graph, Node, ValueId},
    infer::Size,
};

/// The operators that broadcast all their inputs, as far as exporters use them on masks and indices.
const BROADCASTING: [&str; 14] = [
    "Add",
    "And",
    "Div",
    "Equal",
    "Greater",
    "GreaterOrEqual",
    "Less",
    "LessOrEqual",
    "Max",
    "Min",
    "Mul",
    "Or",
    "Sub",
    "Where",
];

#[derive(Default)]
pub(super) struct ShapeFindings {
    /// Whether a `Concat` has an operand that is always empty and differs from the others. The kernel accepts that, but ONNX
    /// Runtime's own inference goes wrong if it sees the operand's shape, which simpler shape arithmetic would allow.
    pub has_uneven_concat: bool,
    /// The first output of each node that may reject its input shapes under the hypothesis.
    fallible: Vec<ValueId>,
    /// The first output of each node that a rule has changed.
    pub rewritten: FxHashSet<ValueId>,
}

impl ShapeFindings {
    /// The number of fallible nodes that `graph` does not contain as they were. Without those it accepts more inputs.
    pub fn count_lost_checks(&self, graph: &Graph) -> usize {
        let mut is_kept = graph.by_value(false);
        graph.body.for_each_node(&mut |node| {
            node.first_output().into_iter().for_each(|value| is_kept[value] = !self.rewritten.contains(&value));
        });
        self.fallible.iter().filter(|&&value| !is_kept[value]).count()
    }
}

/// Call it after inferring the node and before changing it.
pub(super) fn record(editor: &mut Editor, node: &Node) {
    if node.op.is("Concat") && is_uneven(editor, node) {
        editor.findings.has_uneven_concat = true;
    }
    if may_reject_shapes(editor, node).unwrap_or(false) {
        editor.findings.fallible.extend(node.first_output());
    }
}

fn is_uneven(editor: &Editor, concat: &Node) -> bool {
    let mut shapes: Vec<_> = concat.inputs.iter().flatten().map(|operand| editor.declared_sizes(operand)).collect();
    let has_empty_operand = shapes.iter().flatten().any(|sizes| sizes.contains(&Size::ZERO));
    for sizes in shapes.iter_mut().flatten() {
        for axis in positions(&[concat.int_attribute("axis").unwrap_or(1)], sizes.len()).unwrap_or_default() {
            sizes.remove(axis);
        }
    }
    // An operand without fixed dimensions on the other axes tells ONNX Runtime nothing false.
    let has_fixed = shapes.iter().flatten().flatten().any(|size| size.number().is_some());
    has_empty_operand && has_fixed && shapes.windows(2).any(|pair| pair[0] != pair[1])
}

fn may_reject_shapes(editor: &Editor, node: &Node) -> Option<bool> {
    let name = node.op.schema().filter(|schema| schema.domain.is_empty())?.name;
    let get_input_sizes = |slot| editor.declared_sizes(&input(node, slot)?);
    let operands: Vec<Vec<Size>> = match name {
        "Reshape" => {
            let counts =
                [get_input_sizes(0)?, editor.declared_sizes(&output(node)?)?].map(|sizes| Size::product(&sizes));
            return Some(!counts[0].is_same(&counts[1]));
        }
        "Expand" => vec![get_input_sizes(0)?, editor.declared.of_operand(&input(node, 1)?).elements?],
        _ if BROADCASTING.contains(&name) => (0..node.inputs.len()).map(get_input_sizes).collect::<Option<_>>()?,
        _ => return None,
    };
    let result = editor.declared_sizes(&output(node)?)?;
    let fits =
        |sizes: &Vec<Size>| sizes.iter().rev().zip(result.iter().rev()).all(|(size, joint)| size.is_one_or(joint));
    Some(!operands.iter().all(fits))
}
