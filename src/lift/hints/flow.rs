//! How data flows through the graph: who reads each value, how far it has come, and what sort of thing it is.

use super::Sort;
use crate::{
    ElementType, ValueType,
    graph::{Body, ByValue, Constant, Graph, Node, Operand, ValueId},
    infer::{Inference, Size},
    lift::tree::Tree,
    numbers,
    pattern::Edges,
};

/// These give their first input in another shape or type.
const LAYOUT: &[&str] =
    &["Cast", "CastLike", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"];
/// These look at the shape of their input, and not at its data.
const MEASURES: &[&str] = &["Shape", "Size"];
/// Arithmetic on sizes, which gives sizes again.
const SIZE_ARITHMETIC: &[&str] =
    &["Add", "Sub", "Mul", "Div", "Min", "Max", "Cast", "Concat", "Gather", "Slice", "Squeeze", "Unsqueeze"];

pub(in crate::lift) struct Flow<'a> {
    pub graph: &'a Graph,
    pub edges: &'a Edges<'a>,
    pub shapes: &'a Inference,
    /// The nodes of all bodies. Each comes after all that it reads, and after its own subgraphs.
    pub nodes: Vec<&'a Node>,
    /// The number of nodes on the longest way that data takes from an input to each value.
    pub depth: ByValue<u32>,
    readers: ByValue<Vec<Read<'a>>>,
    origins: ByValue<Origin>,
}

#[derive(Clone, Copy)]
pub(in crate::lift) struct Read<'a> {
    pub node: &'a Node,
    pub slot: usize,
}

/// What a value is computed from. A node's outputs mostly have the greatest origin among its inputs.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Origin {
    Sizes,
    /// Masks, positions, settings and the like.
    Steering,
    /// A tensor of floats that the model takes, or what a matrix or a table of weights has shaped.
    Data,
}

pub(super) fn is_one_of(node: &Node, operators: &[&str]) -> bool {
    node.op.schema().is_some() && operators.contains(&node.op.name())
}

/// The value in a slot, unless that is a constant or a gap.
pub(super) fn input(node: &Node, slot: usize) -> Option<ValueId> {
    node.inputs.get(slot)?.as_ref()?.value()
}

pub(super) fn inputs(node: &Node) -> impl Iterator<Item = ValueId> {
    node.inputs.iter().flatten().filter_map(Operand::value)
}

pub(super) fn output(node: &Node) -> Option<ValueId> {
    *node.outputs.first()?
}

/// What each branch of an `If` gives for one of its outputs, which leaves out constants.
pub(super) fn alternatives(node: &Node, output: ValueId) -> impl Iterator<Item = ValueId> {
    let slot = node.op.is("If").then(|| node.outputs.iter().position(|own| *own == Some(output))).flatten();
    node.bodies().filter_map(move |body| body.results.get(slot?)?.value())
}

/// The number in a slot, if that is a literal of one element.
pub(super) fn number_at(node: &Node, slot: usize) -> Option<f64> {
    only_number(node.inputs.get(slot)?.as_ref()?.constant()?)
}

/// A number that an operator takes as an attribute in some opsets, and as a literal input in others.
pub(in crate::lift) fn number(node: &Node, name: &str) -> Option<f64> {
    only_number(setting(node, name)?)
}

/// The same as [`number`], for a list.
pub(super) fn numbers(node: &Node, name: &str) -> Option<Vec<f64>> {
    let stored = &setting(node, name).filter(|constant| constant.is_literal())?.stored;
    let bytes = stored.bytes().ok().filter(|bytes| !bytes.is_empty())?;
    Some((0..stored.count()).map(|index| numbers::read(stored.element, &bytes, index).as_f64()).collect())
}

/// The same as [`number`], for a list of integers.
pub(in crate::lift) fn ints(node: &Node, name: &str) -> Option<Vec<i64>> {
    setting(node, name).filter(|constant| constant.is_literal())?.stored.as_ints()
}

fn setting<'a>(node: &'a Node, name: &str) -> Option<&'a Constant> {
    node.constant_attribute(name).or_else(|| {
        let slot = node.op.schema()?.inputs.iter().position(|formal| formal.name == name)?;
        node.inputs.get(slot)?.as_ref()?.constant()
    })
}

/// A weight's value may change with training, and no name may.
fn only_number(constant: &Constant) -> Option<f64> {
    let stored = Some(&constant.stored).filter(|stored| constant.is_literal() && stored.count() == 1)?;
    let bytes = stored.bytes().ok().filter(|bytes| !bytes.is_empty())?;
    Some(numbers::read(stored.element, &bytes, 0).as_f64())
}

/// The number that a `ConstantOfShape` fills its result with.
pub(super) fn fill(node: &Node) -> Option<f64> {
    node.constant_attribute("value").map_or(Some(0.0), only_number).filter(|_| node.op.is("ConstantOfShape"))
}

impl<'a> Flow<'a> {
    pub fn of(tree: &'a Tree) -> Self {
        let graph = tree.graph;
        let mut flow = Self {
            graph,
            edges: &tree.edges,
            shapes: &tree.shapes,
            nodes: Vec::new(),
            depth: graph.by_value(0),
            readers: graph.by_value(Vec::new()),
            origins: graph.by_value(Origin::Steering),
        };
        flow.follow(&graph.body);
        for (&value, port) in graph.body.params.iter().zip(&graph.inputs) {
            let is_setting = port.name.to_lowercase().contains("mask") || flow.rank(value).is_some_and(|rank| rank < 2);
            flow.origins[value] = if is_setting || !flow.may_be_float(value) { Origin::Steering } else { Origin::Data };
        }
        for node in flow.nodes.clone() {
            flow.note(node);
        }
        // Where nothing stands out as the data, as in a model of one formula, all floats are.
        if !flow.origins.contains(&Origin::Data) {
            for value in graph.values.indices() {
                if flow.origins[value] == Origin::Steering && flow.element(value) != Some(ElementType::Bool) {
                    flow.origins[value] = Origin::Data;
                }
            }
        }
        flow
    }

    fn follow(&mut self, body: &'a Body) {
        for &param in &body.params {
            if self.may_be_float(param) {
                self.origins[param] = Origin::Data;
            }
        }
        for node in &body.nodes {
            node.bodies().for_each(|inner| self.follow(inner));
            self.nodes.push(node);
        }
    }

    fn note(&mut self, node: &'a Node) {
        for (slot, operand) in node.inputs.iter().enumerate() {
            if let Some(Operand::Value(value)) = operand {
                self.readers[*value].push(Read { node, slot });
            }
        }
        let operands = || node.inputs.iter().flatten().chain(node.bodies().flat_map(|body| &body.results));
        let data = operands().filter_map(Operand::value).filter(|&value| !self.is_from_sizes(value));
        let depth = data.map(|value| self.depth[value] + 1).max().unwrap_or(1);
        let greatest = operands().map(|operand| self.origin_of(operand)).max().unwrap_or(Origin::Steering);
        for (slot, output) in node.outputs.iter().enumerate() {
            let Some(value) = *output else { continue };
            self.depth[value] = depth;
            if node.op.is("If") {
                let results = node.bodies().filter_map(|body| body.results.get(slot));
                let greatest = results.map(|result| self.origin_of(result)).max();
                let is_size = self.element(value) == Some(ElementType::I64);
                self.origins[value] =
                    greatest.filter(|&origin| is_size || origin != Origin::Sizes).unwrap_or(Origin::Steering);
                continue;
            }
            self.origins[value] = match greatest {
                _ if is_one_of(node, MEASURES) => Origin::Sizes,
                _ if self.element(value) == Some(ElementType::Bool) => Origin::Steering,
                _ if self.shapes.values[value].elements.is_some() && greatest == Origin::Sizes => Origin::Sizes,
                Origin::Sizes if is_one_of(node, SIZE_ARITHMETIC) && !self.may_be_float(value) => Origin::Sizes,
                Origin::Data if self.element(value) != Some(ElementType::I64) => Origin::Data,
                _ if node.op.name().starts_with("Random") => Origin::Data,
                _ => Origin::Steering,
            };
        }
    }

    fn origin_of(&self, operand: &Operand) -> Origin {
        match operand {
            Operand::Value(value) => self.origins[*value],
            Operand::Constant(constant) if constant.is_literal() => Origin::Sizes,
            Operand::Constant(weight) if weight.stored.element == ElementType::Bool => Origin::Steering,
            Operand::Constant(weight) if weight.stored.shape.iter().filter(|size| **size > 1).count() > 1 => {
                Origin::Data
            }
            Operand::Constant(_) => Origin::Steering,
        }
    }

    pub fn sort(&self, value: ValueId) -> Sort {
        let is_single = self.is_single(value);
        match self.origins[value] {
            Origin::Data => Sort::Activation,
            Origin::Sizes if is_single => Sort::Size,
            Origin::Sizes => Sort::Sizes,
            Origin::Steering if self.element(value) != Some(ElementType::Bool) => Sort::Other,
            Origin::Steering if is_single || self.readers[value].iter().any(|read| read.node.op.is("If")) => {
                Sort::Condition
            }
            Origin::Steering => Sort::Mask,
        }
    }

    pub fn is_activation(&self, value: ValueId) -> bool {
        self.origins[value] == Origin::Data
    }

    /// Whether a value is computed from sizes and literals alone, and is a size or a list of them.
    pub fn is_from_sizes(&self, value: ValueId) -> bool {
        self.origins[value] == Origin::Sizes
    }

    pub fn producer(&self, value: ValueId) -> Option<&'a Node> {
        self.edges.producers[value]
    }

    /// The nodes that read a value's data, which leaves out those that only measure it.
    pub fn readers(&self, value: ValueId) -> impl Iterator<Item = Read<'a>> {
        self.readers[value].iter().copied().filter(|read| !is_one_of(read.node, MEASURES))
    }

    /// The value that a node gives in another shape or type.
    pub fn same_data(&self, node: &Node) -> Option<ValueId> {
        let (source, result) = (input(node, 0)?, output(node)?);
        // A number that is cast to a truth value says only whether it was zero.
        let is_test = self.element(result) == Some(ElementType::Bool) && self.is_from_sizes(source);
        (is_one_of(node, LAYOUT) && !is_test).then_some(source)
    }

    /// A value, and then those that it is another form of.
    pub fn forms(&self, value: ValueId) -> impl Iterator<Item = ValueId> {
        /// Exporters put a few casts and reshapes in a row. The bound keeps a long chain of them linear.
        const LONGEST_WAY: usize = 8;
        std::iter::successors(Some(value), |value| self.same_data(self.producer(*value)?)).take(LONGEST_WAY)
    }

    pub fn sizes(&self, value: ValueId) -> Option<&'a [Size]> {
        self.shapes.values[value].sizes.as_deref()
    }

    pub fn rank(&self, value: ValueId) -> Option<usize> {
        self.sizes(value).map(<[Size]>::len)
    }

    /// Whether a value is known to have one element.
    pub fn is_single(&self, value: ValueId) -> bool {
        self.sizes(value).is_some_and(|sizes| sizes.iter().all(|size| *size == Size::ONE))
    }

    pub fn element(&self, value: ValueId) -> Option<ElementType> {
        self.graph.values[value].kind.as_ref().and_then(ValueType::tensor_element)
    }

    fn may_be_float(&self, value: ValueId) -> bool {
        self.graph.values[value].kind.is_none() || self.element(value).is_some_and(ElementType::is_float)
    }
}
