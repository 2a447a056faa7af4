//! Places a call of another module.

use super::{
    frame::{Frame, Held},
    slots,
};
use crate::lift::{
    blueprint::Blueprint,
    conventions::slots::Slot,
    function::{Callee, Expression, ModuleCall, Pattern, Statement, Variable, VariableId},
    module::Invocation,
    tree::ClassId,
};

pub(super) fn place(frame: &mut Frame, invocation: &Invocation) {
    let Invocation { class, target, inputs, outputs } = invocation;
    let mut call =
        ModuleCall { class: *class, callee: Callee::Target(target.clone()), inputs: Vec::new(), round: None };
    let convention = &frame.blueprint.conventions[*class];
    call.inputs =
        slots::filled(&convention.arguments, frame.take_fitting(inputs, frame.speller().width_around_inputs(&call)));
    let call = Expression::Call(Box::new(call));

    if let [value] = outputs[..] {
        return frame.define(value, Held::of(call));
    }
    let variables: Vec<VariableId> =
        convention.results.iter().map(|slot| slots::declare(frame, slot, outputs)).collect();
    let mut pattern = result_pattern(frame.blueprint, *class, &variables);
    if let Pattern::Tuple(items) | Pattern::Bundle(_, items) = &mut pattern {
        for (item, slot) in items.iter_mut().zip(&convention.results) {
            if matches!(slot, Slot::One(place) if !frame.is_read(outputs[*place])) {
                *item = Pattern::Ignored;
            }
        }
    }
    frame.push(Statement::Let(pattern, call));
}

/// The variable for one result of a class, whichever instance gives it.
pub(super) fn result_variable(blueprint: &Blueprint, class: ClassId, index: usize) -> Variable {
    let value = blueprint.modules[class].outputs[index];
    Variable::named(blueprint.hints.meaning(class, value).wishes())
}

/// The pattern that takes the results of a class apart.
pub(super) fn result_pattern(blueprint: &Blueprint, class: ClassId, variables: &[VariableId]) -> Pattern {
    let items = variables.iter().copied().map(Pattern::Variable).collect();
    match blueprint.conventions[class].result_bundle {
        Some(_) => Pattern::Bundle(class, items),
        None => Pattern::one_or_tuple(items),
    }
}
