//! Splits the transpose of an attention's key in two, so that the key is split into heads as the query and the value are.
//!
//! ONNX Runtime's optimiser joins the two again.

use std::mem;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    editor::Editor,
    nodes::{input, list, numbers, output, set_list},
};
use crate::graph::{Body, Node, Operand, ValueId};

const INTO_HEADS: [i64; 4] = [0, 2, 1, 3];
const LAST_AXES_SWAPPED: [i64; 4] = [0, 1, 3, 2];
const BOTH: [i64; 4] = [0, 2, 3, 1];

pub(super) fn split_transposes(editor: &mut Editor, body: &mut Body) {
    let keys = keys(editor, body);
    if keys.is_empty() {
        return;
    }
    // The split into heads of each tensor in each module. A cache may hold the key in that form already.
    let mut heads: FxHashMap<_, Operand> = FxHashMap::default();
    for mut node in mem::take(&mut body.nodes) {
        let (scope, source, result) = (editor.scope_of(&node), input(&node, 0), output(&node));
        if let (Some(source), Some(Operand::Value(result))) = (source, result) {
            if keys.contains(&result) {
                let split = heads.entry((scope, source.clone())).or_insert_with(|| {
                    let mut first =
                        editor.new_node(node.op.clone(), vec![source], editor.graph.values[result].kind.clone(), scope);
                    set_list(&mut first, "perm", numbers(&INTO_HEADS));
                    editor.infer(&first, false);
                    let split = Operand::Value(editor.graph.values.last_idx());
                    body.nodes.push(first);
                    split
                });
                node.inputs[0] = Some(split.clone());
                set_list(&mut node, "perm", numbers(&LAST_AXES_SWAPPED));
            } else if transposes(editor, &node, INTO_HEADS) {
                let earlier = heads.entry((scope, source)).or_insert(Operand::Value(result));
                if earlier.value() != Some(result) {
                    editor.notes[result].successor = Some(earlier.clone());
                    continue;
                }
            }
        }
        body.nodes.push(node);
    }
}

fn transposes(editor: &Editor, node: &Node, perm: [i64; 4]) -> bool {
    node.op.is("Transpose") && list(node, "perm").is_some_and(|own| own == perm) && !editor.has_narrow_result(node)
}

/// The results of the transposes that do both at once, and that are the right side of a product, scaled or not.
fn keys(editor: &Editor, body: &Body) -> FxHashSet<ValueId> {
    let mut key_in: FxHashMap<ValueId, ValueId> = FxHashMap::default();
    let mut keys = FxHashSet::default();
    for node in &body.nodes {
        let key_at = |slot: usize| key_in.get(&input(node, slot)?.value()?).copied();
        let Some(Operand::Value(result)) = output(node) else { continue };
        if node.op.is("MatMul") {
            keys.extend(key_at(1));
        } else if transposes(editor, node, BOTH) {
            key_in.insert(result, result);
        } else if let Some(key) = key_at(0).filter(|_| node.op.is("Mul") || node.op.is("Div")) {
            key_in.insert(result, key);
        }
    }
    keys
}

#[cfg(test)]
mod tests {
    use crate::tidy::testing::assert_tidies;

    #[test]
    fn a_key_is_split_into_heads_once() {
        assert_tidies(
            "q: [b, 2, n, 4]; k: [b, n, 2, 4]",
            &[
                (
                    "t = Transpose(k, perm=[0, 2, 3, 1]); s = Mul(t, 0.5); y = MatMul(q, s); \
                     h = Transpose(k, perm=[0, 2, 1, 3]); y, h",
                    "h = Transpose(k, perm=[0, 2, 1, 3]); t = Transpose(h, perm=[0, 1, 3, 2]); s = Mul(t, 0.5); \
                     y = MatMul(q, s); y, h",
                ),
                ("t = Transpose(k, perm=[0, 2, 3, 1]); y = MatMul(t, w[7, 3])", ""),
            ],
        );
    }
}
