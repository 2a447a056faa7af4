//! The rewrites that a plan can name, each in a file of its own.

mod block_matmul;
mod blocked_conv;
mod channel_operations;
mod convolution;
pub(crate) mod f16_region;
mod fast_conv;
mod fast_snake;
mod fold_activations;
mod fold_one_hot;
mod fold_scales;
mod fold_slices;
pub(super) mod fuse_attention;
mod fuse_bias_activation;
mod fuse_norm;
mod fuse_qkv;
mod half_floats;
pub(crate) mod int8_conv;
mod int8_matmul;
mod linear;
mod non_finite;
mod queries;
mod scalars;
mod shape_reads;
#[cfg(all(test, feature = "runtime"))]
mod testing;
mod transforms;

use std::{fmt, sync::Arc};

use self::queries::DataFlow;
use super::{Ranges, builder::Builder};
use crate::{
    ElementType, Result, ValueType,
    graph::{Graph, Node, Operand, Role, Stored},
    infer::Inference,
    pattern::{Edges, Match},
};

/// They are applied in this order, whatever that of a plan's lines.
pub(crate) static ALL: [&Rewrite; 16] = [
    &fast_snake::REWRITE,
    &fold_activations::REWRITE,
    &fold_one_hot::REWRITE,
    &fold_scales::REWRITE,
    &fold_slices::REWRITE,
    &fuse_attention::REWRITE,
    &fuse_qkv::REWRITE,
    &fuse_norm::REWRITE,
    &fuse_bias_activation::REWRITE,
    &fast_conv::REWRITE,
    &int8_conv::REWRITE,
    &int8_matmul::REWRITE,
    &block_matmul::REWRITE,
    &f16_region::REWRITE,
    &half_floats::REWRITE,
    &blocked_conv::REWRITE,
];

pub(crate) struct Rewrite {
    pub name: &'static str,
    pub kind: Kind,
    /// The name of its one setting, if it has one, and the values of that. The first is the default and the most exact.
    pub key: &'static str,
    pub values: &'static [u32],
    pub is_calibrated: bool,
    pub(super) rules: &'static [Rule],
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// Other operators for the same formula. It is tried on the whole model at once.
    Fold,
    /// One ONNX Runtime kernel for a formula of several operators, for a GPU.
    Fusion,
    /// Another way to compute one operator, at the accuracy of floats.
    Exact,
    /// Fewer bits, for a CPU.
    Quantized,
    /// Fewer bits, for a GPU.
    Halved,
}

impl Kind {
    /// Whether the rewrite is repeated until nothing matches, and a plan line without a match is accepted.
    pub fn replaces_formulas(self) -> bool {
        matches!(self, Self::Fold | Self::Fusion)
    }
}

impl Rewrite {
    const fn plain(name: &'static str, kind: Kind, rules: &'static [Rule]) -> Self {
        Self { name, kind, key: "", values: &[0], is_calibrated: false, rules }
    }
}

impl fmt::Debug for Rewrite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

pub(super) type Replace = for<'g> fn(&mut Builder<'_, 'g>, &Site<'g>) -> Result<()>;

pub(super) struct Rule {
    pub pattern: &'static str,
    pub fits: fn(&Site, &Context) -> bool,
    pub replace: Replace,
    /// Whether it needs no line of the plan, and only carries on what the other rules have begun.
    pub follows: bool,
}

impl Rule {
    const fn new(pattern: &'static str, fits: fn(&Site, &Context) -> bool, replace: Replace) -> Self {
        Self { pattern, fits, replace, follows: false }
    }

    const fn following(pattern: &'static str, replace: Replace) -> Self {
        Self { pattern, fits: |site, _| site.root().outputs.len() == 1, replace, follows: true }
    }
}

/// A match, with what the plan says for its module.
pub(crate) struct Site<'g> {
    pub found: Match<'g>,
    pub setting: u32,
    pub ranges: Option<Ranges>,
}

impl<'g> Site<'g> {
    /// The node that gives the result.
    pub fn root(&self) -> &'g Node {
        self.found.nodes[0]
    }

    fn operand(&self, name: &str) -> Result<&'g Operand> {
        self.found.operand(name).ok_or_else(|| error!(Source, "the pattern has no `{name}`"))
    }
}

/// What is known of the graph that is rewritten.
pub(crate) struct Context<'g> {
    pub graph: &'g Graph,
    pub edges: Edges<'g>,
    shapes: Inference,
    data_flow: DataFlow<'g>,
}

impl<'g> Context<'g> {
    pub fn of(graph: &'g Graph) -> Self {
        Self { graph, edges: Edges::of(graph), shapes: Inference::of(graph), data_flow: DataFlow::of(graph) }
    }

    fn is_f32(&self, operand: &Operand) -> bool {
        self.graph.type_of(operand) == Some(ValueType::Tensor(ElementType::F32))
    }

    /// The sizes that are numbers, if the rank is known.
    fn sizes(&self, operand: &Operand) -> Option<Vec<Option<usize>>> {
        let sizes = self.shapes.of_operand(operand).sizes?;
        Some(sizes.iter().map(|size| usize::try_from(size.number()?).ok()).collect())
    }

    /// The node that reads a node's result, if nothing else does.
    fn only_reader(&self, node: &Node) -> Option<&'g Node> {
        let value = node.first_output()?;
        self.consumers(value).last().copied().filter(|_| self.edges.uses[value] == 1)
    }
}

/// A constant of `f32` with elements, which no caller can replace.
fn fixed_floats(operand: &Operand) -> Option<&Arc<Stored>> {
    let constant = operand.constant().filter(|constant| !matches!(constant.role, Role::Input(_)))?;
    (constant.stored.element == ElementType::F32 && constant.stored.count() > 0).then_some(&constant.stored)
}

/// A list that a node has as an attribute or, at a later opset, as the literal in a slot.
fn list(node: &Node, attribute: &str, slot: usize) -> Option<Vec<i64>> {
    let input = || node.inputs.get(slot)?.as_ref()?.constant().filter(|constant| constant.is_literal());
    node.constant_attribute(attribute).or_else(input)?.stored.as_ints()
}
