//! The nodes and weights that only the lifter's own graph has.

use std::sync::Arc;

use crate::{
    ElementType,
    graph::{Attribute, Body, Constant, Data, Graph, Node, NodeSource, Op, Operand, Stored, ValueId},
    schema::{Form, table},
};

/// No model can give a standard operator this attribute.
const MARK: &str = "settled in the source";

/// An `If` whose condition the source knows. It is a literal, or the input that the model branches on.
pub(super) fn choice(
    graph: &Graph,
    condition: Operand,
    arms: [Body; 2],
    outputs: &[ValueId],
    source: &NodeSource,
) -> Node {
    let mut node = marked(graph, "If", condition, outputs, source);
    let [then, otherwise] = arms.map(Attribute::Graph);
    node.attributes.insert(0, ("else_branch".into(), otherwise));
    node.attributes.push(("then_branch".into(), then));
    node
}

/// A second name for a value. It is passed for an input that only the other arm of a choice reads.
pub(super) fn stand_in(graph: &Graph, value: ValueId, output: ValueId, source: &NodeSource) -> Node {
    marked(graph, "Identity", Operand::Value(value), &[output], source)
}

fn marked(graph: &Graph, operator: &str, input: Operand, outputs: &[ValueId], source: &NodeSource) -> Node {
    let schema = table::find("", operator, graph.opsets[""]).expect("every opset has the operator");
    Node {
        op: Op::Known(schema),
        inputs: vec![Some(input)],
        attributes: vec![(MARK.into(), Attribute::Data(Form::Int, Constant::literal(Stored::ints(Vec::new(), &[1]))))],
        outputs: outputs.iter().copied().map(Some).collect(),
        source: source.clone(),
    }
}

pub(in crate::lift) fn is_choice(node: &Node) -> bool {
    node.op.is("If") && node.attribute(MARK).is_some()
}

pub(in crate::lift) fn is_stand_in(node: &Node) -> bool {
    node.op.is("Identity") && node.attribute(MARK).is_some()
}

/// The condition of a choice within one module. `name` is for the parameter that it becomes.
pub(super) fn condition(holds: bool, name: &str) -> Operand {
    let stored = Stored::new(ElementType::Bool, Vec::new(), vec![u8::from(holds)]);
    Operand::Constant(Constant::literal(Stored { name: name.into(), ..stored }))
}

/// Whether a choice takes its first arm, unless the model's input decides that.
pub(in crate::lift) fn takes_first_arm(node: &Node) -> Option<bool> {
    let condition = node.inputs[0].as_ref()?.constant()?;
    Some(condition.stored.bytes().ok()?[..] != [0])
}

/// The input that the model branches on, if its branches were unified. The source holds it as a plain `bool`.
pub(in crate::lift) fn flag(graph: &Graph) -> Option<ValueId> {
    graph.body.nodes.iter().filter(|node| is_choice(node)).find_map(|node| node.inputs[0].as_ref()?.value())
}

/// What a module without a weight has in its place. It is never loaded.
pub(super) fn absent(weight: &Constant) -> Constant {
    let stored = Stored { name: String::new(), data: Data::Strings(Vec::new()), ..Stored::clone(&weight.stored) };
    Constant { stored: Arc::new(stored), role: weight.role.clone() }
}

pub(in crate::lift) fn is_absent(weight: &Constant) -> bool {
    weight.stored.element != ElementType::String && matches!(weight.stored.data, Data::Strings(_))
}
