//! Reads from a graph which values its inputs may take, and at which values it decides something.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{
    graph::{Constant, Graph, Node, Operand, Stored, ValueId},
    numbers,
};

/// Operators whose result holds elements of their first input, or of any input for `Concat`.
const COPYING: &str = "ArrayFeatureExtractor Cast CastLike Concat Expand Flatten Gather Identity Reshape Slice Split Squeeze Tile Transpose Unsqueeze";
const COMPARING: &str = "Clip Equal Greater GreaterOrEqual Less LessOrEqual Max Min";
/// The values that these read pick among elements or subgraphs, and cannot make a tensor larger.
const SELECTING: &str = "Compress If NonMaxSuppression NonZero Slice Split Squeeze TopK Unique Unsqueeze";

/// The starts of the names of attributes that list what an operator looks its input up among.
const KEY_LISTS: [&str; 6] = ["keys_", "cats_", "classes_", "pool_", "stopwords", "string_vocabulary"];
const MOST_KEY_LISTS: usize = 64;

/// What is known of the values of one input.
#[derive(Clone, Default)]
pub(super) struct Domain {
    /// The rows of the smallest table that it indexes.
    pub rows: Option<usize>,
    /// Whether it may decide a size or a number of turns, so that a large value could exhaust the machine.
    pub sets_sizes: bool,
    /// Whether it is added to something as it is, as a mask of 0 and a very negative number is.
    pub is_added: bool,
    /// Lists of the values that operators look it up among.
    pub keys: Vec<Arc<Stored>>,
}

/// A number that a graph compares with, so that both sides of it are worth a try.
#[derive(Clone, PartialEq)]
pub(super) enum Threshold {
    /// For the elements of the input with this name, or for a number that is computed from them alone.
    Value(String, f64),
    /// A size of any input is compared with it.
    Size(usize),
}

/// The domain of each input, by its name.
pub(super) fn domains(graph: &Graph) -> FxHashMap<String, Domain> {
    let (mut nodes, mut tables) = (Vec::new(), FxHashMap::default());
    graph.body.for_each_node(&mut |node| {
        // A table may be stored in another type than it is read in.
        if let (true, Some(shape)) = (is_one_of(node, "Cast DequantizeLinear Identity"), table_shape(node, 0, &tables))
        {
            tables.extend(node.outputs[0].map(|output| (output, shape)));
        }
        nodes.push(node);
    });
    // Each value learns from its readers, which come after it.
    let mut of_values = graph.by_value(Domain::default());
    for node in nodes.into_iter().rev() {
        let mut of_outputs = Domain::default();
        for &output in node.outputs.iter().flatten() {
            of_outputs.narrow(&of_values[output]);
        }
        for (slot, input) in node.inputs.iter().enumerate() {
            let Some(value) = input.as_ref().and_then(Operand::value) else { continue };
            let is_copied = is_one_of(node, COPYING) && (slot == 0 || node.op.is("Concat"));
            let sizes_here = node.is_sized_by(slot) && !is_one_of(node, SELECTING);
            of_values[value].narrow(&Domain {
                rows: if is_copied { of_outputs.rows } else { rows_indexed(node, slot, &tables) },
                sets_sizes: sizes_here || of_outputs.sets_sizes && !node.reads_only_shape(),
                is_added: if is_copied { of_outputs.is_added } else { node.op.is("Add") },
                keys: if is_copied { of_outputs.keys.clone() } else { keys_of(node) },
            });
        }
    }
    let inputs = graph.inputs.iter().zip(&graph.body.params);
    inputs.map(|(port, &param)| (port.name.clone(), of_values[param].clone())).collect()
}

impl Domain {
    pub fn narrow(&mut self, other: &Self) {
        self.rows = self.rows.into_iter().chain(other.rows).min();
        self.sets_sizes |= other.sets_sizes;
        self.is_added |= other.is_added;
        for keys in &other.keys {
            if self.keys.len() < MOST_KEY_LISTS && !self.keys.iter().any(|own| Arc::ptr_eq(own, keys)) {
                self.keys.push(keys.clone());
            }
        }
    }
}

fn keys_of(node: &Node) -> Vec<Arc<Stored>> {
    let names = node.attributes.iter().map(|(name, _)| name);
    let mut lists: Vec<&Constant> = names
        .filter(|name| KEY_LISTS.iter().any(|start| name.starts_with(start)))
        .filter_map(|name| node.constant_attribute(name))
        .collect();
    if node.op.is("Equal") {
        let operands = node.inputs.iter().flatten().filter_map(Operand::constant);
        lists.extend(operands.filter(|constant| !constant.stored.as_strings().is_empty()));
    }
    lists.into_iter().filter(|list| list.stored.count() > 0).map(|list| list.stored.clone()).collect()
}

type Tables<'g> = FxHashMap<ValueId, &'g [usize]>;

fn table_shape<'g>(node: &'g Node, slot: usize, tables: &Tables<'g>) -> Option<&'g [usize]> {
    match node.inputs.get(slot)?.as_ref()? {
        Operand::Constant(table) => Some(&table.stored.shape),
        Operand::Value(value) => tables.get(value).copied(),
    }
}

/// The rows of the table that the input in this slot indexes.
fn rows_indexed(node: &Node, slot: usize, tables: &Tables) -> Option<usize> {
    let (table, axis) = match (node.op.name(), slot) {
        ("Gather" | "GatherElements", 1) => (0, node.int_attribute("axis")),
        ("GatherBlockQuantized", 1) => (0, node.int_attribute("gather_axis")),
        ("EmbedLayerNormalization", 0) => (2, None),
        ("EmbedLayerNormalization", 1) => (4, None),
        ("EmbedLayerNormalization", 8) => (3, None),
        ("OneHot", 0) => return Some(*elements(node.inputs[1].as_ref()?.constant()?).first()? as usize),
        _ => return None,
    };
    let shape = table_shape(node, table, tables)?;
    shape.get(axis.unwrap_or(0).checked_rem_euclid(shape.len() as i64)? as usize).copied()
}

/// What a value is computed from.
#[derive(Clone, Copy, PartialEq)]
enum Lineage {
    Literals,
    Sizes,
    Input(usize),
    /// Several inputs, or weights.
    Mixed,
}

/// The thresholds in the order of the graph, without repeats in a row.
pub(super) fn thresholds(graph: &Graph) -> Vec<Threshold> {
    let mut lineages = graph.by_value(Lineage::Mixed);
    for (position, &param) in graph.body.params.iter().enumerate() {
        lineages[param] = Lineage::Input(position);
    }
    let mut found = Vec::new();
    graph.body.for_each_node(&mut |node| {
        let mut lineage = Lineage::Literals;
        for input in node.inputs.iter().flatten() {
            let of_input = match input {
                Operand::Value(value) => lineages[*value],
                Operand::Constant(constant) if constant.stored.count() <= 1 || constant.is_literal() => {
                    Lineage::Literals
                }
                Operand::Constant(_) => Lineage::Mixed,
            };
            lineage = match (lineage, of_input) {
                (known, Lineage::Literals) | (Lineage::Literals, known) => known,
                (input @ Lineage::Input(_), Lineage::Sizes) | (Lineage::Sizes, input @ Lineage::Input(_)) => input,
                (a, b) if a == b => a,
                _ => Lineage::Mixed,
            };
        }
        for &output in node.outputs.iter().flatten() {
            lineages[output] = if node.reads_only_shape() { Lineage::Sizes } else { lineage };
        }
        if !is_one_of(node, COMPARING) {
            return;
        }
        let operands = node.inputs.iter().flatten().filter_map(Operand::constant);
        let bounds = operands.chain(["min", "max"].iter().filter_map(|name| node.constant_attribute(name)));
        for bound in bounds.filter(|bound| bound.stored.count() == 1).flat_map(elements) {
            match lineage {
                Lineage::Input(input) if bound.is_finite() => {
                    found.push(Threshold::Value(graph.inputs[input].name.clone(), bound))
                }
                Lineage::Sizes if bound >= 0.0 => found.push(Threshold::Size(bound as usize)),
                _ => {}
            }
        }
    });
    found.dedup();
    found
}

fn elements(constant: &Constant) -> Vec<f64> {
    let (stored, bytes) = (&constant.stored, constant.stored.bytes().unwrap_or_default());
    let count = if bytes.is_empty() { 0 } else { stored.count() };
    (0..count).map(|index| numbers::read(stored.element, &bytes, index).as_f64()).collect()
}

fn is_one_of(node: &Node, operators: &str) -> bool {
    operators.split(' ').any(|name| name == node.op.name())
}
