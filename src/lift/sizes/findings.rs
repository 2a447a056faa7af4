//! What the rules note on their way, so that sizes can be named for their roles.

use rustc_hash::FxHashMap;

use super::{regrouping::Regrouping, roles::Role, ties::Slot};
use crate::graph::{ByValue, Graph, Node, Operand, ValueId};

/// Scores stay scores through these operators, which scale, mask, cast or regroup them.
const KEEP_SCORES: &[&str] =
    &["Add", "Sub", "Mul", "Div", "Where", "Cast", "Reshape", "Max", "Clip", "Tanh", "Dropout", "Identity", "Softmax"];

/// In each finding, `at` is the first output of the node.
pub(super) struct Findings {
    pub projections: Vec<Projection>,
    pub attentions: Vec<Attention>,
    pub lookups: Vec<Lookup>,
    /// The sizes whose role an operator states.
    pub stated: Vec<Stated>,
    /// The axes of the sums of two computed values, as at a residual connection.
    pub summed: Vec<Slot>,
    /// The reshapes and the divisions of open sizes, which are related once all else is.
    pub regroupings: Vec<Regrouping>,
    pub divisions: Vec<(Slot, Slot)>,
    /// Whether a value follows from constants alone, as a transposed or dequantized weight does.
    is_fixed: ByValue<bool>,
    pub scores: FxHashMap<ValueId, Scores>,
}

/// A linear layer or a convolution.
#[derive(Clone, Copy)]
pub(super) struct Projection {
    pub from: Slot,
    pub to: Slot,
    pub is_convolution: bool,
    pub at: ValueId,
}

#[derive(Clone, Copy)]
pub(super) struct Attention {
    /// The axis before the two of the scores. It may hold the batch too, or only that.
    pub heads: Slot,
    pub head_size: Slot,
    pub value_size: Option<Slot>,
    pub at: ValueId,
}

/// A product of two computed values, which is an attention's if a softmax and a second product follow.
#[derive(Clone, Copy)]
pub(super) struct Scores {
    pub heads: Slot,
    pub head_size: Slot,
    pub is_normalised: bool,
}

/// A read of some rows of a fixed table.
pub(super) struct Lookup {
    pub rows: Slot,
    pub width: Slot,
    pub table: Operand,
    /// A slice has no indices.
    pub indices: Option<Operand>,
    pub at: ValueId,
}

pub(super) struct Stated {
    pub slot: Slot,
    pub role: Role,
    pub at: ValueId,
}

impl Findings {
    pub fn new(graph: &Graph) -> Self {
        let (projections, attentions, lookups, stated, summed, regroupings, divisions, scores) = Default::default();
        Self {
            projections,
            attentions,
            lookups,
            stated,
            summed,
            regroupings,
            divisions,
            is_fixed: graph.by_value(false),
            scores,
        }
    }

    pub fn is_fixed(&self, node: &Node, input: usize) -> bool {
        match node.inputs.get(input) {
            Some(Some(Operand::Value(value))) => self.is_fixed[*value],
            _ => true,
        }
    }

    pub fn scores_in(&self, node: &Node, input: usize) -> Option<Scores> {
        self.scores.get(&node.inputs.get(input)?.as_ref()?.value()?).copied()
    }

    /// Notes what a node's outputs keep of its inputs.
    pub fn pass_on(&mut self, node: &Node, at: ValueId) {
        let is_fixed = node.bodies().next().is_none() && (0..node.inputs.len()).all(|input| self.is_fixed(node, input));
        node.outputs.iter().flatten().for_each(|&output| self.is_fixed[output] = is_fixed);
        if KEEP_SCORES.contains(&node.op.name())
            && let Some(mut scores) = (0..node.inputs.len()).find_map(|input| self.scores_in(node, input))
        {
            scores.is_normalised |= node.op.is("Softmax");
            self.scores.insert(at, scores);
        }
    }
}
