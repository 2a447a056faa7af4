//! Places the use of an operator: as a shorthand, as a call of its generated function, or as a raw call.

use super::{
    block,
    frame::{Frame, Held},
    operand, outputs, shorthand,
};
use crate::{
    ElementType, ValueType,
    graph::Node,
    lift::{
        blueprint::Blueprint,
        function::{CallAttribute, CallSubgraph, Callee, Closure, Expression, Operator, OperatorCall, SchemaRef},
        module::{Application, Argument, SubgraphArgument, Target},
    },
    schema::{
        Form, Schema,
        spelling::{Binding, Spelling},
    },
};

/// The characters that a raw call is taken to need beside its operands, for its domain, name and attributes.
const AROUND_RAW_OPERANDS: usize = 60;
/// A subgraph counts as a whole line, so that the operands before it are short.
const SUBGRAPH_WIDTH: usize = 80;
/// The characters that a closure is taken to need beside its results, for its deeper indent.
const AROUND_SUBGRAPH_RESULTS: usize = 16;

/// The types that a call gives to the generics of an operator's function.
pub(super) struct Generics<'a> {
    pub spelling: &'a Spelling,
    types: Vec<Option<ValueType>>,
}

impl<'a> Generics<'a> {
    fn of(blueprint: &Blueprint, spelling: &'a Spelling, node: &Node) -> Self {
        let mut types = Vec::new();
        for (index, &generic) in spelling.generics.iter().enumerate() {
            let of_input = |slot: usize| match spelling.binding(spelling.schema.input(slot)?) {
                Binding::Generic(tied) if tied == generic => blueprint.tree.graph.type_of(node.inputs[slot].as_ref()?),
                _ => None,
            };
            let mut kind = (0..node.inputs.len()).find_map(of_input);
            if kind.is_none() && index == 0 && spelling.needs_turbofish {
                kind = node.outputs[0].and_then(|output| blueprint.kind(output)).cloned();
            }
            types.push(kind);
        }
        Self { spelling, types }
    }

    /// The type that the function demands of an input.
    fn input(&self, slot: usize) -> Option<&ValueType> {
        self.bound(self.spelling.binding(self.spelling.schema.input(slot)?))
    }

    /// The type that the function gives to an output.
    pub fn output(&self, slot: usize) -> Option<&ValueType> {
        self.bound(self.spelling.binding(self.spelling.schema.output(slot)?))
    }

    fn bound(&self, binding: Binding<'a>) -> Option<&ValueType> {
        match binding {
            Binding::Fixed(kind) => Some(kind),
            Binding::Generic(name) => self.types[self.spelling.generics.iter().position(|own| *own == name)?].as_ref(),
            Binding::Anonymous => None,
        }
    }
}

pub(super) fn place(frame: &mut Frame, applied: &Application) {
    let operands = applied.inputs.iter().map(|input| Some(operand(frame, input.as_ref()?))).collect();
    match applied.node.op.schema() {
        Some(schema) if has_typed_call(applied.node, schema) => place_typed(frame, applied, schema, operands),
        _ => place_raw(frame, applied, operands),
    }
}

/// Whether the generated function can say all that the node does.
fn has_typed_call(node: &Node, schema: &Schema) -> bool {
    let repeats_only_last = schema.inputs.iter().rev().skip(1).all(|formal| !formal.presence.repeats());
    let has_all_outputs = node.outputs.len() <= schema.outputs.len() || schema.outputs[0].presence.repeats();
    let names_unknown_type = schema.attributes.iter().any(|declared| {
        declared.names_element_type()
            && node.attribute(declared.name).is_some()
            && named_type(node, declared.name).is_none()
    });
    repeats_only_last && has_all_outputs && !names_unknown_type
}

/// The element type that an attribute names. It is the same in all instances, since it decides a type.
fn named_type(node: &Node, attribute: &str) -> Option<ElementType> {
    ElementType::from_id(node.int_attribute(attribute)?)
}

fn place_typed(frame: &mut Frame, applied: &Application, schema: &'static Schema, mut operands: Vec<Option<Held>>) {
    let (blueprint, node) = (frame.blueprint, applied.node);
    let generics = Generics::of(blueprint, blueprint.spelling(schema), node);
    for (slot, input) in applied.inputs.iter().enumerate() {
        if let Some(Argument::Value(value)) = input
            && blueprint.kind(*value).is_none()
        {
            operands[slot] = operands[slot].take().map(|untyped| untyped.assuming(generics.input(slot)));
        }
    }
    let attributes = typed_attributes(frame, applied, generics.spelling);
    let held = match shorthand::of(frame, applied, &attributes, &mut operands) {
        Some(expression) => Held::of(expression),
        None => typed_call(frame, applied, &generics, attributes, operands),
    };
    outputs::define(frame, applied, &generics, held);
}

fn typed_attributes(frame: &mut Frame, applied: &Application, spelling: &Spelling) -> Vec<CallAttribute> {
    let declared = &spelling.schema.attributes;
    let mut attributes = Vec::new();
    for attribute in &applied.attributes {
        let Some(index) = declared.iter().position(|declared| declared.name == attribute.name) else { continue };
        if spelling.generic_attribute == Some(index) {
            continue;
        }
        let value = match named_type(applied.node, attribute.name) {
            Some(element) if declared[index].names_element_type() => Expression::ElementType(element),
            _ if attribute.form == Form::Tensor => operand(frame, &attribute.value).expression.stated(),
            _ => operand(frame, &attribute.value).expression,
        };
        attributes.push(CallAttribute { name: attribute.name.into(), form: attribute.form, value });
    }
    attributes
}

fn typed_call(
    frame: &mut Frame,
    applied: &Application,
    generics: &Generics,
    attributes: Vec<CallAttribute>,
    mut operands: Vec<Option<Held>>,
) -> Held {
    let (schema, first_generic) = (generics.spelling.schema, generics.types.first().cloned().flatten());
    let given_slots = (0..operands.len()).filter(|&slot| operands[slot].is_some());
    let others = frame.speller().width_around_operands(schema, first_generic.as_ref(), &attributes, given_slots);
    frame.fit(operands.iter_mut().flatten(), others + SUBGRAPH_WIDTH * applied.subgraphs.len());

    let absorbable = shorthand::absorbable(frame.blueprint, applied, &attributes);
    let absorbable = absorbable.and_then(|kind| Some((kind, Box::new(operands[0].clone()?))));
    let mut held = Held::of(Expression::Operator(Box::new(OperatorCall {
        operator: Operator::Typed { schema: SchemaRef(schema), first_generic },
        operands: operands.into_iter().map(|operand| Some(operand?.expression)).collect(),
        attributes,
        subgraphs: subgraphs(frame, applied),
    })));
    held.absorbable = absorbable;
    held
}

fn place_raw(frame: &mut Frame, applied: &Application, mut operands: Vec<Option<Held>>) {
    frame.fit(operands.iter_mut().flatten(), AROUND_RAW_OPERANDS);
    let mut attributes = Vec::new();
    for attribute in &applied.attributes {
        let value = operand(frame, &attribute.value).expression.stated();
        attributes.push(CallAttribute { name: attribute.name.into(), form: attribute.form, value });
    }
    let call = OperatorCall {
        operator: Operator::Raw { domain: applied.node.op.domain().into(), name: applied.node.op.name().into() },
        operands: operands.into_iter().map(|operand| Some(operand?.expression.stated())).collect(),
        attributes,
        subgraphs: subgraphs(frame, applied),
    };
    outputs::define_mixed(frame, applied, Held::of(Expression::Operator(Box::new(call))));
}

fn subgraphs(frame: &mut Frame, applied: &Application) -> Vec<CallSubgraph> {
    let mut subgraphs = Vec::new();
    for subgraph in &applied.subgraphs {
        let closure = closure(frame, subgraph);
        subgraphs.push(CallSubgraph { name: subgraph.name.into(), closure, declared: subgraph.declared.clone() });
    }
    subgraphs
}

fn closure(frame: &mut Frame, subgraph: &SubgraphArgument) -> Expression {
    let params = outputs::shortened(outputs::typed_patterns(frame, subgraph.params));
    let block = block(frame, &subgraph.sequence, |frame| subgraph_results(frame, &subgraph.sequence.results));
    // Clippy wants a function itself in place of a closure that only calls it.
    if params.is_empty()
        && block.statements.is_empty()
        && let Some(Expression::Call(call)) = &block.result
        && call.inputs.is_empty()
        && call.callee == Callee::Target(Target::Function(Vec::new()))
    {
        return Expression::Function(call.class);
    }
    Expression::Closure(Box::new(Closure { params, block }))
}

fn subgraph_results(frame: &mut Frame, results: &[Argument]) -> Expression {
    if let [Argument::Value(only)] = results {
        return frame.take(*only).expression;
    }
    let mut operands = Vec::new();
    for result in results {
        let mut held = operand(frame, result);
        held.expression = held.expression.stated();
        operands.push(held);
    }
    frame.fit(&mut operands, AROUND_SUBGRAPH_RESULTS);
    let kind = |result: &Argument| frame.blueprint.kind_of_argument(frame.class, result);
    let is_uniform = results.windows(2).all(|pair| kind(&pair[0]) == kind(&pair[1]));
    Expression::SubgraphResults { items: operands.into_iter().map(|held| held.expression).collect(), is_uniform }
}
