//! Places a choice between two arms, which the source makes while it is traced.

use super::{
    block,
    frame::{Frame, Held},
    operand,
};
use crate::{
    graph::ValueId,
    lift::{
        function::{Block, Callee, Choice, Expression, Part, Pattern, Statement},
        module::{Application, Argument, FieldId, Target},
    },
};

/// The characters that a choice is taken to need beside its arms. They may take lines of their own.
const AROUND_ARMS: usize = 12;

/// Whether a choice only picks one of two operands.
pub(super) fn is_plain(applied: &Application) -> bool {
    applied.node.outputs.len() == 1 && applied.subgraphs.iter().all(|arm| arm.sequence.instructions.is_empty())
}

pub(super) fn place(frame: &mut Frame, applied: &Application) {
    let sequences = [0, 1].map(|arm| &applied.subgraphs[arm].sequence);
    let [then, otherwise] = if is_plain(applied) {
        let mut arms = sequences.map(|sequence| operand(frame, &sequence.results[0]));
        frame.fit(&mut arms, AROUND_ARMS);
        arms.map(|arm| Block { statements: Vec::new(), result: Some(Expression::Chosen(vec![arm.expression])) })
    } else {
        sequences.map(|sequence| block(frame, sequence, |frame| results(frame, &sequence.results)))
    };
    let condition = match &applied.inputs[..] {
        [Some(condition)] => operand(frame, condition).expression,
        _ => Expression::Present(optional_fields(frame, &then)),
    };
    let choice = match &then.result {
        // Two nodes of different modules may read alike, and Clippy takes such an `if` for a slip.
        Some(only) if then == otherwise && then.statements.is_empty() => only.clone(),
        _ => Expression::Choice(Box::new(Choice { condition, then, otherwise })),
    };
    let outputs: Vec<ValueId> = applied.node.outputs.iter().flatten().copied().collect();
    if let [only] = outputs[..] {
        return frame.define_bound(only, Held::of(choice));
    }
    let mut patterns = Vec::new();
    for value in outputs {
        patterns.push(Pattern::Variable(frame.declare_for(value, frame.variable_for(value))));
    }
    frame.push(Statement::Let(Pattern::Tuple(patterns), choice));
}

/// A stand-in is only another name for its operand.
pub(super) fn place_stand_in(frame: &mut Frame, applied: &Application) {
    let ([Some(input)], [Some(output)]) = (&applied.inputs[..], &applied.node.outputs[..]) else { return };
    let held = operand(frame, input);
    if let Expression::Variable(variable) = held.expression {
        frame.aliased.push(variable);
    }
    frame.hold(*output, held.expression);
}

fn optional_fields(frame: &Frame, arm: &Block) -> Vec<FieldId> {
    let mut fields = Vec::new();
    arm.walk(&mut |part| match part {
        Part::Expression(Expression::Weight(field)) => fields.push(*field),
        Part::Expression(Expression::Call(call)) if let Callee::Target(Target::Field(field)) = call.callee => {
            fields.push(field)
        }
        _ => {}
    });
    fields.retain(|&field| frame.blueprint.modules[frame.class].fields[field].condition.is_some());
    fields.sort_unstable();
    fields.dedup();
    fields
}

fn results(frame: &mut Frame, results: &[Argument]) -> Expression {
    let mut operands: Vec<Held> = results.iter().map(|result| operand(frame, result)).collect();
    if operands.len() > 1 {
        frame.fit(&mut operands, AROUND_ARMS);
    }
    Expression::Chosen(operands.into_iter().map(|held| held.expression).collect())
}
