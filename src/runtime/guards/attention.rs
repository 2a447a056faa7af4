//! Validates the sequence lengths of `GroupQueryAttention`, which older releases of ONNX Runtime use as unchecked offsets.

use bytes::Bytes;

use super::NodeBuilder;
use crate::{
    ElementType, Error,
    graph::{Attribute, ByValue, Constant, Graph, Node, Operand, Stored, ValueInfo},
    schema::Form,
};

/// The checks were added over several releases. This is the first one that we have tested to have all of them.
pub(super) const FIRST_MINOR_VERSION_WITH_CHECKS: u32 = 32;
/// `Less` accepts integers from this opset on.
pub(super) const MIN_OPSET: i64 = 9;

const OPERATOR: &str = "GroupQueryAttention";
const QUERY: usize = 0;
const PAST_KEY: usize = 3;
const SEQLENS_K: usize = 5;
const TOTAL_SEQUENCE_LENGTH: usize = 6;
const COS_CACHE: usize = 7;
const POSITION_IDS: usize = 9;
/// The name of the output of the node that fails for invalid lengths.
const ASSERTION_NAME: &[u8] = b"@seqlens_k assertion";

/// A sliding window cache has other bounds, and exists only in releases that check them.
pub(super) fn needs_check(node: &Node) -> bool {
    (node.op.domain(), node.op.name()) == ("com.microsoft", OPERATOR)
        && node.int_attribute("sliding_window_cache").is_none_or(|flag| flag == 0)
}

/// Returns nodes that fail for invalid lengths, and makes `node` depend on them.
pub(super) fn build_length_check(node: &mut Node, values: &mut ByValue<ValueInfo>) -> Vec<Node> {
    let get_input = |index: usize| node.inputs.get(index)?.as_ref();
    let [Some(query), Some(seqlens_k), Some(total)] = [QUERY, SEQLENS_K, TOTAL_SEQUENCE_LENGTH].map(get_input) else {
        return Vec::new();
    };
    let mut builder = NodeBuilder::new(node, values);
    let (zero, one) = (create_scalar(0), create_scalar(1));
    let new_length = builder.get_dimension(query, 1);
    let past_capacity = get_input(PAST_KEY).map_or(zero.clone(), |past_key| builder.get_dimension(past_key, 2));
    let total = builder.cast_to_i64(total);
    let last_index = builder.cast_to_i64(seqlens_k);
    let length = builder.call("Add", &[&last_index, &one]);

    let mut violations = vec![builder.is_less(&last_index, &zero), builder.is_less(&total, &new_length)];
    // The present cache has the larger of these two capacities.
    let exceeds_capacity = [&total, &past_capacity].map(|capacity| builder.is_less(capacity, &length));
    violations.push(builder.call("And", &exceeds_capacity.each_ref()));
    // Only the first prompt may be padded. Afterwards, the past cache must contain all tokens before the new ones.
    let is_continuation = builder.is_less(&new_length, &total);
    let past_length = builder.call("Sub", &[&length, &new_length]);
    let is_out_of_range = [builder.is_less(&past_length, &zero), builder.is_less(&past_capacity, &past_length)];
    let is_past_invalid = builder.call("Or", &is_out_of_range.each_ref());
    violations.push(builder.call("And", &[&is_continuation, &is_past_invalid]));
    if let (Some(cos_cache), None, Some(1)) =
        (get_input(COS_CACHE), get_input(POSITION_IDS), node.int_attribute("do_rotary"))
    {
        let position_count = builder.get_dimension(cos_cache, 0);
        violations.push(builder.is_less(&position_count, &length));
    }

    let mut is_invalid = violations.swap_remove(0);
    for violation in &violations {
        is_invalid = builder.call("Or", &[&is_invalid, violation]);
    }
    let checked_zero = builder.assert_false(&is_invalid);
    node.inputs[SEQLENS_K] = Some(builder.call("Add", &[seqlens_k, &checked_zero]));
    builder.nodes
}

/// The error for a run that failed in `node`, if that is one of the assertions.
pub(in crate::runtime) fn explain_failure(graph: &Graph, node: &Node) -> Option<Error> {
    (graph.values[node.first_output()?].name == ASSERTION_NAME).then(|| {
        error!(
            Runtime,
            "{}: `seqlens_k` or `total_sequence_length` is out of range; the attention mask must cover the cached and the new \
             tokens, and the KV cache and the rotary cache must have capacity for them",
            node.source.describe(OPERATOR)
        )
    })
}

fn create_scalar(value: i64) -> Operand {
    Operand::Constant(Constant::literal(Stored::ints(Vec::new(), &[value])))
}

impl NodeBuilder<'_> {
    fn is_less(&mut self, left: &Operand, right: &Operand) -> Operand {
        self.call("Less", &[left, right])
    }

    fn get_dimension(&mut self, tensor: &Operand, axis: i64) -> Operand {
        let shape = self.call("Shape", &[tensor]);
        self.call("Gather", &[&shape, &create_scalar(axis)])
    }

    fn cast_to_i64(&mut self, tensor: &Operand) -> Operand {
        let output = self.call("Cast", &[tensor]);
        let target = Constant::literal(Stored::ints(Vec::new(), &[ElementType::I64.id().into()]));
        if let Some(cast) = self.nodes.last_mut() {
            cast.attributes.push(("to".into(), Attribute::Data(Form::Int, target)));
        }
        output
    }

    /// Returns `i32` zeros. A true element of `condition` is an index past the end of a list, which fails the run.
    fn assert_false(&mut self, condition: &Operand) -> Operand {
        let list = Operand::Constant(Constant::literal(Stored::new(ElementType::I32, vec![1], vec![0; 4])));
        let index = self.cast_to_i64(condition);
        let zeros = self.call("Gather", &[&list, &index]);
        if let Some(output) = zeros.value() {
            self.values[output].name = Bytes::from_static(ASSERTION_NAME);
        }
        zeros
    }
}
