//! Puts what several modules compute alike where a person would have written it.
//!
//! Exporters merge equal nodes or leave them apart as they please, and a merged node keeps the name of the first module.
//! What does not depend on the data that flows through the network, such as a mask, is computed once, outside the
//! layers. What does is computed by each module that needs it, and ONNX Runtime merges those copies again.

use std::mem;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{editor::Editor, equal_nodes::Computation, nodes::output, scopes::ScopeId, terms};
use crate::graph::{Body, Node, Operand, Stored, ValueId};

/// The positions of the nodes that read each value.
type Readers = FxHashMap<ValueId, Vec<usize>>;

pub(super) fn place(editor: &mut Editor, body: &mut Body) {
    let flowing = flowing_values(editor, body);
    merge_across_layers(editor, body, &flowing);
    let live = editor.live_values(body);
    let mut readers = Readers::default();
    for (position, node) in body.nodes.iter().enumerate() {
        if node.outputs.iter().flatten().any(|output| live.contains(output)) {
            values_read(node).for_each(|value| readers.entry(value).or_default().push(position));
        }
    }
    move_out_of_layers(editor, body, &flowing, &readers);
    copy_into_modules(editor, body, &flowing, readers);
}

fn values_read(node: &Node) -> impl Iterator<Item = ValueId> {
    node.inputs.iter().flatten().filter_map(Operand::value)
}

fn weights(node: &Node) -> impl Iterator<Item = &Stored> {
    let constants = node.inputs.iter().flatten().filter_map(Operand::constant);
    constants.filter(|constant| !constant.is_literal()).map(|weight| &*weight.stored)
}

/// What the elements of a value come from. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    Sizes,
    /// A learned matrix or kernel.
    Learned,
    Input,
    Flowing,
}

/// Parts of the names of operators that apply a weight, which may reach them dequantized or normalised.
const PRODUCTS: [&str; 5] = ["Conv", "Einsum", "Gather", "Gemm", "MatMul"];

/// The values in which the elements of an input have met a learned matrix or kernel.
fn flowing_values(editor: &Editor, body: &Body) -> FxHashSet<ValueId> {
    let mut origins: FxHashMap<ValueId, Origin> = FxHashMap::default();
    for node in &body.nodes {
        let tensors = values_read(node).filter(|&value| editor.notes[value].terms.is_none());
        let read: Vec<Origin> = tensors.map(|value| origins.get(&value).copied().unwrap_or(Origin::Input)).collect();
        let has_matrix = weights(node).any(|weight| weight.shape.iter().filter(|size| **size > 1).count() > 1);
        let is_product = PRODUCTS.iter().any(|name| node.op.name().contains(name));
        let applies_learned = has_matrix || is_product && read.contains(&Origin::Learned);
        let origin = match read.iter().copied().max() {
            _ if node.bodies().next().is_some() => Origin::Flowing,
            Some(Origin::Input) if applies_learned => Origin::Flowing,
            None | Some(Origin::Sizes) if has_matrix => Origin::Learned,
            latest => latest.unwrap_or(Origin::Sizes),
        };
        origins.extend(node.outputs.iter().flatten().map(|&output| (output, origin)));
    }
    origins.into_iter().filter(|(_, origin)| *origin == Origin::Flowing).map(|(value, _)| value).collect()
}

/// Keeps one of the equal nodes that modules of one role apply to a value from outside.
fn merge_across_layers(editor: &mut Editor, body: &mut Body, flowing: &FxHashSet<ValueId>) {
    let mut first: FxHashMap<_, Operand> = FxHashMap::default();
    body.nodes.retain_mut(|node| {
        node.inputs.iter_mut().flatten().for_each(|input| editor.update(input));
        // What is made from sizes alone belongs to its module, and costs no argument there.
        let reads_sizes = node.inputs.iter().flatten().any(|input| terms::to_rebuild(editor, input).is_some());
        let reads_tensor = values_read(node).next().is_some();
        let Some(Operand::Value(result)) = output(node).filter(|_| reads_tensor && !reads_sizes) else { return true };
        let Some(role) = editor.scopes.role(editor.scope_of(node)).filter(|_| !flowing.contains(&result)) else {
            return true;
        };
        let Some(computation) = Computation::of(editor, node) else { return true };
        let earlier = first.entry((role, computation)).or_insert(Operand::Value(result));
        editor.notes[result].successor = Some(earlier.clone()).filter(|earlier| earlier.value() != Some(result));
        editor.notes[result].successor.is_none()
    });
}

/// Where a reader in another module stands to a node.
struct Siblings {
    /// The two children of the scope that they share.
    own: ScopeId,
    other: ScopeId,
}

fn siblings(editor: &Editor, own: ScopeId, reader: ScopeId) -> Option<Siblings> {
    let (scopes, shared) = (&editor.scopes, editor.scopes.common(own, reader));
    Some(Siblings { own: scopes.child_towards(shared, own)?, other: scopes.child_towards(shared, reader)? })
}

/// Moves a node that other layers read too, and what it is computed from, to the scope around the layers.
fn move_out_of_layers(editor: &mut Editor, body: &mut Body, flowing: &FxHashSet<ValueId>, readers: &Readers) {
    // For each node that has moved, the outermost scope that it has left.
    let mut left: FxHashMap<usize, ScopeId> = FxHashMap::default();
    for position in (0..body.nodes.len()).rev() {
        let node = &body.nodes[position];
        let Some(Operand::Value(result)) = output(node) else { continue };
        let (own, scopes) = (editor.scope_of(node), &editor.scopes);
        let readers = readers.get(&result).map_or(&[][..], Vec::as_slice);
        let scope_of = |reader: usize| editor.scope_of(&body.nodes[reader]);
        let (mut target, mut is_read_inside) = (own, false);
        for &reader in readers {
            let by_layer = siblings(editor, own, scope_of(reader))
                .filter(|pair| scopes.role(pair.own) == scopes.role(pair.other))
                .map(|pair| pair.own);
            let with_reader = left.get(&reader).copied().filter(|module| scopes.contains(*module, own));
            is_read_inside |= by_layer.is_none();
            if let Some(around) = by_layer.or(with_reader).and_then(|module| scopes.outwards(module).nth(1)) {
                target = scopes.common(target, around);
            }
        }
        // What no node of its own layer reads is that layer's result.
        let Some(module) = scopes.child_towards(target, own).filter(|_| is_read_inside && !flowing.contains(&result))
        else {
            continue;
        };
        left.insert(position, module);
        editor.move_to(&mut body.nodes[position], target);
    }
}

/// Gives a module its own copy of the nodes without weights that it reads from a sibling, as that one reads them itself.
fn copy_into_modules(editor: &mut Editor, body: &mut Body, flowing: &FxHashSet<ValueId>, mut readers: Readers) {
    let weighted_depths = weighted_depths(editor, body);
    let originals = body.nodes.len();
    // Copies are added at the end, and each is put behind its original afterwards.
    let mut copies_of: FxHashMap<usize, Vec<usize>> = FxHashMap::default();
    for position in (0..originals).rev() {
        let node = &body.nodes[position];
        let Some(Operand::Value(result)) = output(node) else { continue };
        let is_shared = flowing.contains(&result) && readers.get(&result).is_some_and(|readers| readers.len() > 1);
        // A long chain that very many modules share would multiply the graph.
        if !is_shared || body.nodes.len() > 2 * originals || Computation::of(editor, node).is_none() {
            continue;
        }
        let node = node.clone();
        let (own, all) = (editor.scope_of(&node), readers.remove(&result).unwrap_or_default());
        let mut copies: FxHashMap<ScopeId, ValueId> = FxHashMap::default();
        for &reader in &all {
            let Some(pair) = siblings(editor, own, editor.scope_of(&body.nodes[reader])) else { continue };
            let mut first_readers = all.iter().take(MOST_COMPARED).map(|&inside| &body.nodes[inside]);
            if weighted_depths[position] >= editor.scopes.depth(pair.own)
                || !first_readers.any(|inside| reads_alike(editor, inside, &body.nodes[reader], &pair))
            {
                continue;
            }
            let copy = *copies.entry(pair.other).or_insert_with(|| {
                let scope = editor.scopes.counterpart(own, pair.own, pair.other);
                let value = editor.copy_value(result, scope);
                let source = editor.scopes.source(scope, node.op.name());
                values_read(&node).for_each(|read| readers.entry(read).or_default().push(body.nodes.len()));
                copies_of.entry(position).or_default().push(body.nodes.len());
                body.nodes.push(Node { outputs: vec![Some(value)], source, ..node.clone() });
                value
            });
            for input in body.nodes[reader].inputs.iter_mut().flatten().filter(|input| input.value() == Some(result)) {
                *input = Operand::Value(copy);
            }
        }
    }
    let mut nodes: Vec<Option<Node>> = mem::take(&mut body.nodes).into_iter().map(Some).collect();
    for position in 0..originals {
        let copies = copies_of.remove(&position).unwrap_or_default();
        body.nodes.extend([position].into_iter().chain(copies).filter_map(|position| nodes[position].take()));
    }
}

/// A module's own readers come first, and comparing each reader with every other would take too long.
const MOST_COMPARED: usize = 8;

/// Whether two nodes have the same place in sibling modules.
fn reads_alike(editor: &Editor, inside: &Node, outside: &Node, pair: &Siblings) -> bool {
    let (scopes, own, other) = (&editor.scopes, editor.scope_of(inside), editor.scope_of(outside));
    inside.op.name() == outside.op.name()
        && scopes.contains(pair.own, own)
        && scopes.names_between(pair.own, own).eq(scopes.names_between(pair.other, other))
        && (own != pair.own || scopes.role(pair.own) == scopes.role(pair.other))
}

/// For each node, the depth of the innermost scope around it in which a weight flows into it.
fn weighted_depths(editor: &Editor, body: &Body) -> Vec<usize> {
    let mut by_value: FxHashMap<ValueId, usize> = FxHashMap::default();
    let mut depths = Vec::new();
    for node in &body.nodes {
        let (scopes, scope) = (&editor.scopes, editor.scope_of(node));
        let inherited = |value: ValueId| {
            let shared = scopes.depth(scopes.common(scope, editor.notes[value].scope));
            by_value.get(&value).map_or(0, |depth| shared.min(*depth))
        };
        let has_weights = weights(node).next().is_some() || node.bodies().next().is_some();
        let depth = if has_weights { scopes.depth(scope) } else { values_read(node).map(inherited).max().unwrap_or(0) };
        by_value.extend(node.outputs.iter().flatten().map(|&value| (value, depth)));
        depths.push(depth);
    }
    depths
}

#[cfg(test)]
mod tests {
    use crate::tidy::testing::assert_tidies;

    #[test]
    fn a_mask_is_computed_once_outside_the_layers() {
        let layers = |second: &str| {
            format!("h = MatMul(x, w[4, 4]); net/l.0/a = Add(h, net/l.0/m); net/l.1/y = Add(net/l.0/a, {second})")
        };
        let after = format!("net/m = Where(c, 0.0, -9.0); {}", layers("net/m").replace("net/l.0/m", "net/m"));
        let first = "net/l.0/m = Where(c, 0.0, -9.0)";
        assert_tidies(
            "x: [n, 4]; c: bool[n, 1]",
            &[
                (&format!("{first}; {}", layers("net/l.0/m")), &after),
                (&format!("{first}; net/l.1/m = Where(c, 0.0, -9.0); {}", layers("net/l.1/m")), &after),
            ],
        );
    }

    #[test]
    fn each_module_gets_back_what_it_computes_from_the_data() {
        let first =
            "h = MatMul(x, w[4, 4]); b.0/e = Exp(h); b.0/act/r = Relu(b.0/e); b.0/fc/p = MatMul(b.0/act/r, u[4, 4])";
        assert_tidies(
            "x: [n, 4]",
            &[
                (
                    &format!("{first}; b.1/fc/p = MatMul(b.0/act/r, v[4, 4]); y = Add(b.0/fc/p, b.1/fc/p)"),
                    &format!(
                        "{first}; b.1/e = Exp(h); b.1/act/r = Relu(b.1/e); b.1/fc/p = MatMul(b.1/act/r, v[4, 4]); \
                         y = Add(b.0/fc/p, b.1/fc/p)"
                    ),
                ),
                (&format!("{first}; head/p = MatMul(b.0/act/r, v[4, 4]); y = Add(b.0/fc/p, head/p)"), ""),
            ],
        );
    }
}
