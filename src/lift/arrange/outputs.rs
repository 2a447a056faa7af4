//! Gives the outputs of an operator's call their expressions and patterns.

use super::{
    frame::{Frame, Held},
    operator::Generics,
};
use crate::{
    graph::ValueId,
    lift::{
        blueprint::Blueprint,
        function::{Expression, LONGEST_TUPLE, Pattern, SchemaRef, Selection, Statement, Type, TypedPattern, Variable},
        hints,
        module::Application,
    },
    schema::Presence,
};

/// An output that something reads.
#[derive(Clone, Copy)]
struct Output {
    slot: usize,
    value: ValueId,
}

pub(super) fn define(frame: &mut Frame, applied: &Application, generics: &Generics, call: Held) {
    let (blueprint, schema) = (frame.blueprint, generics.spelling.schema);
    let (mut asked, mut read) = (Vec::new(), Vec::new());
    for (slot, output) in applied.node.outputs.iter().enumerate() {
        let Some(value) = *output else { continue };
        asked.push(slot);
        if blueprint.is_read(value) {
            read.push(Output { slot, value });
        }
    }
    let is_implied = |&slot: &usize| {
        slot == 0 || schema.outputs.get(slot).is_some_and(|formal| formal.presence == Presence::Required)
    };

    match (schema.outputs[0].presence, &read[..]) {
        (Presence::Mixed, _) => define_mixed(frame, applied, call),
        (_, &[only @ Output { slot: 0, value }]) if asked.iter().all(is_implied) => {
            frame.define(value, with_type(blueprint, generics, only, call));
        }
        (Presence::Variadic, _) => {
            let values = applied.node.outputs.iter().flatten();
            let patterns = values.map(|&value| pattern(frame, value)).collect();
            let all = Expression::Outputs(Box::new(call.expression), Selection::All);
            frame.push(Statement::Let(Pattern::Array(patterns), all));
            for output in read {
                let held = with_type(blueprint, generics, output, frame.take(output.value));
                frame.hold(output.value, held.expression);
            }
        }
        _ => {
            let selection = if asked.len() == schema.outputs.len() { Selection::All } else { Selection::Slots(asked) };
            define_named(frame, applied, generics, Expression::Outputs(Box::new(call.expression), selection), &read);
        }
    }
}

/// Defines outputs that the schema names, as the fields of `all`.
fn define_named(frame: &mut Frame, applied: &Application, generics: &Generics, all: Expression, read: &[Output]) {
    let (blueprint, schema) = (frame.blueprint, SchemaRef(generics.spelling.schema));
    let field = |all: Expression, output: Output| {
        let field = Expression::Output { outputs: Box::new(all), schema, slot: output.slot };
        with_type(blueprint, generics, output, Held::of(field))
    };
    if let [only] = *read {
        return frame.define(only.value, field(all, only));
    }
    let owner = frame.declare(Variable::named(hints::outputs_nouns(applied.node)));
    frame.push(Statement::Let(Pattern::Variable(owner), all));
    for &output in read {
        frame.hold(output.value, field(Expression::Variable(owner), output).expression);
    }
}

/// States the type of an output where the graph knows it, but the operator's function leaves it open.
fn with_type(blueprint: &Blueprint, generics: &Generics, output: Output, held: Held) -> Held {
    if generics.output(output.slot).is_some() { held } else { held.assuming(blueprint.kind(output.value)) }
}

/// Defines the outputs of control flow and of raw calls, which have whatever types the source states.
pub(super) fn define_mixed(frame: &mut Frame, applied: &Application, call: Held) {
    let outputs = &applied.node.outputs;
    if let [Some(value)] = outputs[..] {
        return frame.define(value, call.assuming(frame.blueprint.kind(value)));
    }
    let values: Vec<ValueId> = outputs.iter().flatten().copied().collect();
    let TypedPattern { pattern, kind } = grouped(typed_patterns(frame, &values));
    let gaps = (0..outputs.len()).filter(|&slot| outputs[slot].is_none()).collect();
    frame
        .push(Statement::Let(pattern, Expression::Outputs(Box::new(call.expression), Selection::Mixed { kind, gaps })));
}

pub(super) fn typed_patterns(frame: &mut Frame, values: &[ValueId]) -> Vec<TypedPattern> {
    let typed =
        |&value: &ValueId| TypedPattern { pattern: pattern(frame, value), kind: frame.blueprint.type_of(value) };
    values.iter().map(typed).collect()
}

fn pattern(frame: &mut Frame, value: ValueId) -> Pattern {
    if !frame.blueprint.is_read(value) {
        return Pattern::Ignored;
    }
    Pattern::Variable(frame.declare_for(value, frame.variable_for(value)))
}

/// Leaves at most as many parts as a tuple holds: runs of one type become arrays, and the rest nested tuples.
pub(super) fn shortened(mut parts: Vec<TypedPattern>) -> Vec<TypedPattern> {
    if parts.len() > LONGEST_TUPLE {
        parts = parts.chunk_by(|a, b| a.kind == b.kind).map(array).collect();
    }
    while parts.len() > LONGEST_TUPLE {
        parts = parts.chunks(LONGEST_TUPLE).map(|chunk| grouped(chunk.to_vec())).collect();
    }
    parts
}

fn array(run: &[TypedPattern]) -> TypedPattern {
    if let [only] = run {
        return only.clone();
    }
    TypedPattern {
        pattern: Pattern::Array(run.iter().map(|part| part.pattern.clone()).collect()),
        kind: Type::Array(Box::new(run[0].kind.clone()), run.len()),
    }
}

/// One pattern for all the parts.
fn grouped(parts: Vec<TypedPattern>) -> TypedPattern {
    let mut parts = shortened(parts);
    if parts.len() == 1 {
        return parts.remove(0);
    }
    let (patterns, kinds) = parts.into_iter().map(|part| (part.pattern, part.kind)).unzip();
    TypedPattern { pattern: Pattern::Tuple(patterns), kind: Type::Tuple(kinds) }
}
