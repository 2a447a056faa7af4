//! Lets a `Concat` that only adds one part to an earlier one read that one, so that dense skip connections are a chain.

use rustc_hash::FxHashMap;

use super::{editor::Editor, nodes::output, terms};
use crate::graph::{Body, Operand};

pub(super) fn chain(editor: &mut Editor, body: &mut Body) {
    let live = editor.live_values(body);
    // The position of the node that joins these parts on this axis.
    let mut joins: FxHashMap<(i64, Vec<Option<Operand>>), usize> = FxHashMap::default();
    let mut links = Vec::new();
    for (position, node) in body.nodes.iter().enumerate() {
        let (Some(axis), Some(Operand::Value(result))) = (node.int_attribute("axis"), output(node)) else { continue };
        let is_data = terms::of(editor, &Operand::Value(result)).is_none() && !editor.has_narrow_result(node);
        if !node.op.is("Concat") || !is_data || !live.contains(&result) {
            continue;
        }
        if let [all_but_last @ .., _] = &node.inputs[..]
            && let Some(&earlier) = joins.get(&(axis, all_but_last.to_vec()))
        {
            links.push((earlier, position));
        }
        joins.entry((axis, node.inputs.clone())).or_insert(position);
    }
    for (earlier, later) in links {
        body.nodes[later].inputs = vec![output(&body.nodes[earlier]), body.nodes[later].inputs.pop().flatten()];
        // Each link stands between the module that made its new part and the one that reads it.
        for position in [earlier, later] {
            let node = &mut body.nodes[position];
            let part = node.inputs.last().and_then(|part| part.as_ref()?.value());
            let own = editor.scope_of(node);
            let shared = part.map_or(own, |part| editor.scopes.common(own, editor.notes[part].scope));
            if shared != own {
                editor.move_to(node, shared);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::tidy::testing::assert_tidies;

    #[test]
    fn each_layer_adds_its_part_to_the_last_result() {
        assert_tidies(
            "x: [n, 2]",
            &[
                (
                    "d/1/a = Neg(x); d/2/p = Concat(x, d/1/a, axis=1); d/2/b = Neg(d/2/p); \
                     d/3/y = Concat(x, d/1/a, d/2/b, axis=1)",
                    "d/1/a = Neg(x); d/p = Concat(x, d/1/a, axis=1); d/2/b = Neg(d/p); d/y = Concat(d/p, d/2/b, axis=1)",
                ),
                ("p = Concat(x, x, axis=0); y = Concat(x, x, x, axis=1); p, y", ""),
            ],
        );
    }
}
