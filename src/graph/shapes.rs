//! Carries the shapes that a model declares for its inner values over to a traced graph.
//!
//! ONNX Runtime fuses more where it knows shapes, so without them a source would run slower than its original and round
//! differently. A shape is filed under a hash of all that the value is computed from. After an edit, the values that it
//! affects have other hashes, and get no shape. So do those whose size a replaced weight may decide.

use std::{collections::BTreeMap, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};
use xxhash_rust::xxh3::Xxh3Default;

use super::{
    Attribute, Body, ByValue, Constant, Graph, Node, Operand, Stored, ValueId, sizing::tensors_that_fix_sizes,
};
use crate::{Dim, ElementType, Shape};

/// A weight up to this size, or of `i64`, may decide a shape, as the scales of a `Resize` do.
const LARGEST_SETTING: usize = 64;
const LARGEST_SIZE_LIST: usize = 1 << 12;

/// Weight files store these, so the hash must never change.
#[derive(Clone, Default)]
pub(crate) struct DeclaredShapes(pub BTreeMap<u64, Shape>);

impl DeclaredShapes {
    pub fn of(graph: &Graph) -> Self {
        Self::default().with(graph)
    }

    /// Adds the shapes of another form of the same model.
    pub fn with(self, graph: &Graph) -> Self {
        let mut shapes = self.0;
        for (value, key) in keys(graph, &|_| false) {
            let declared = &graph.values[value].shape;
            if *declared != Shape::ANY {
                shapes
                    .entry(key)
                    .and_modify(|known| *known = agreement(known, declared))
                    .or_insert_with(|| declared.clone());
            }
        }
        Self(shapes)
    }

    /// `is_replaced` tells the weights that did not come from the file of these shapes, whatever their names.
    pub fn apply(&self, graph: &mut Graph, is_replaced: &dyn Fn(&Constant) -> bool) {
        for (value, key) in keys(graph, is_replaced) {
            if let Some(shape) = self.0.get(&key) {
                graph.values[value].shape = shape.clone();
            }
        }
    }
}

/// Whether any node's output has a declared shape, the model's own outputs included.
pub(crate) fn declares_inner_shapes(graph: &Graph) -> bool {
    let mut found = false;
    graph.body.for_each_node(&mut |node| {
        found |= node.outputs.iter().flatten().any(|&value| graph.values[value].shape != Shape::ANY);
    });
    found
}

/// What two declarations for values of one hash both say.
fn agreement(a: &Shape, b: &Shape) -> Shape {
    let both = a.dims().zip(b.dims()).filter(|(a, b)| a.len() == b.len());
    Shape(both.map(|(a, b)| a.iter().zip(b).map(|(a, b)| if a == b { a.clone() } else { Dim::Unknown }).collect()))
}

/// The values of `edited` that are computed as none of `original` is.
pub(crate) fn new_values(edited: &Graph, original: &Graph) -> FxHashSet<ValueId> {
    let known: FxHashSet<u64> = keys(original, &|_| false).into_iter().map(|(_, key)| key).collect();
    keys(edited, &|_| false).into_iter().filter(|(_, key)| !known.contains(key)).map(|(value, _)| value).collect()
}

/// For each node output and subgraph parameter, a hash of all that it is computed from. Large weights count by name.
pub(crate) fn hash_values(graph: &Graph) -> FxHashMap<ValueId, u64> {
    keys(graph, &|_| false).into_iter().collect()
}

/// The outputs of all nodes and the parameters of all subgraphs, each with the key that its shape is filed under.
fn keys(graph: &Graph, is_replaced: &dyn Fn(&Constant) -> bool) -> Vec<(ValueId, u64)> {
    let mut hasher = Hasher {
        hashes: graph.by_value(0),
        is_changed: graph.by_value(false),
        fix_sizes: tensors_that_fix_sizes(graph),
        is_replaced,
    };
    for (&param, port) in graph.body.params.iter().zip(&graph.inputs) {
        hasher.hashes[param] = Digest::default().text(&port.name).text(&port.to_string()).finish();
    }
    hasher.body(&graph.body, 0);
    let mut keys = Vec::new();
    collect_keys(&graph.body, None, &hasher.hashes, &mut keys);
    keys
}

/// A shape in a subgraph may hold only under its node's condition or for its first states, so `owner` is in its key.
fn collect_keys(body: &Body, owner: Option<u64>, hashes: &ByValue<u64>, keys: &mut Vec<(ValueId, u64)>) {
    let key = |value: ValueId| match owner {
        Some(owner) => Digest::default().number(owner).number(hashes[value]).finish(),
        None => hashes[value],
    };
    if owner.is_some() {
        keys.extend(body.params.iter().map(|&param| (param, key(param))));
    }
    for node in &body.nodes {
        keys.extend(node.outputs.iter().flatten().map(|&value| (value, key(value))));
        let Some(&output) = node.outputs.iter().flatten().next() else { continue };
        for (name, attribute) in &node.attributes {
            if let Attribute::Graph(inner) = attribute {
                collect_keys(inner, Some(Digest::default().number(key(output)).text(&**name).finish()), hashes, keys);
            }
        }
    }
}

struct Hasher<'a> {
    hashes: ByValue<u64>,
    /// Whether a replaced weight flows into the elements of each value.
    is_changed: ByValue<bool>,
    fix_sizes: FxHashSet<*const Stored>,
    is_replaced: &'a dyn Fn(&Constant) -> bool,
}

impl Hasher<'_> {
    /// Returns whether a replaced weight flows into anything in the body.
    fn body(&mut self, body: &Body, depth: u64) -> bool {
        let mut has_change = false;
        for node in &body.nodes {
            has_change |= self.node(node, depth);
        }
        has_change || body.results.iter().any(|result| self.carries_change(result))
    }

    fn node(&mut self, node: &Node, depth: u64) -> bool {
        let mut digest = Digest::default();
        digest
            .text(node.op.domain())
            .text(node.op.name())
            .number(node.op.schema().map_or(0, |schema| schema.since as u64));
        // Nothing is known of how the sizes of these depend on their operands.
        let is_opaque = node.op.schema().is_none() || node.bodies().next().is_some();
        let (mut is_changed, mut may_be_resized) = (false, false);
        for (slot, input) in node.given_inputs().iter().enumerate() {
            self.operand(&mut digest, input.as_ref());
            if input.as_ref().is_some_and(|input| self.carries_change(input)) {
                is_changed = true;
                may_be_resized |= node.is_sized_by(slot);
            }
        }
        for (name, attribute) in &node.attributes {
            digest.text(&**name);
            match attribute {
                Attribute::Data(_, constant) => {
                    self.constant(&mut digest, constant);
                    // The lists of a classical model decide how many classes or features it gives.
                    may_be_resized |= (self.is_replaced)(constant);
                }
                Attribute::Graph(inner) => {
                    (0..).zip(&inner.params).for_each(|(position, &param)| self.hashes[param] = depth << 32 | position);
                    is_changed |= self.body(inner, depth + 1);
                    inner.results.iter().for_each(|result| self.operand(&mut digest, Some(result)));
                }
            }
        }
        if may_be_resized || is_changed && is_opaque {
            digest.text("resized");
        }
        let whole = digest.number(node.outputs.len() as u64).finish();
        for (slot, output) in (0..).zip(&node.outputs) {
            if let Some(value) = *output {
                self.hashes[value] = whole.wrapping_add(slot);
                self.is_changed[value] = is_changed && !node.reads_only_shape();
            }
        }
        is_changed || may_be_resized
    }

    fn carries_change(&self, operand: &Operand) -> bool {
        match operand {
            Operand::Value(value) => self.is_changed[*value],
            Operand::Constant(constant) => (self.is_replaced)(constant),
        }
    }

    fn operand(&self, digest: &mut Digest, operand: Option<&Operand>) {
        match operand {
            Some(Operand::Constant(constant)) => self.constant(digest, constant),
            Some(Operand::Value(value)) => drop(digest.text("value").number(self.hashes[*value])),
            None => drop(digest.text("gap")),
        }
    }

    fn constant(&self, digest: &mut Digest, constant: &Constant) {
        let stored = &constant.stored;
        digest.text(stored.element.name()).number(stored.shape.len() as u64);
        for &size in &stored.shape {
            digest.number(size as u64);
        }
        let largest = if stored.element == ElementType::I64 { LARGEST_SIZE_LIST } else { LARGEST_SETTING };
        if constant.is_literal() || stored.byte_size() <= largest || self.fix_sizes.contains(&Arc::as_ptr(stored)) {
            digest.text(&stored.bytes().unwrap_or_default());
            for string in stored.as_strings() {
                digest.text(string);
            }
        } else {
            digest.text(&stored.name);
        }
    }
}

/// Unlike `std::hash`, this gives the same on every system and release.
#[derive(Default)]
struct Digest(Xxh3Default);

impl Digest {
    fn number(&mut self, number: u64) -> &mut Self {
        self.0.update(&number.to_le_bytes());
        self
    }

    fn text(&mut self, text: &(impl AsRef<[u8]> + ?Sized)) -> &mut Self {
        self.number(text.as_ref().len() as u64).0.update(text.as_ref());
        self
    }

    fn finish(&self) -> u64 {
        self.0.digest()
    }
}
