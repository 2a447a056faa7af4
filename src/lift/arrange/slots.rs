//! Gathers values into a module's arguments or results, and takes them out again.

use super::frame::Frame;
use crate::{
    graph::ValueId,
    lift::{
        conventions::slots::Slot,
        function::{Expression, Half, Variable, VariableId},
    },
};

/// Makes one expression for each slot from one for each value.
pub(super) fn filled(slots: &[Slot], values: Vec<Expression>) -> Vec<Expression> {
    let mut values: Vec<Option<Expression>> = values.into_iter().map(Some).collect();
    let mut filled = Vec::new();
    for slot in slots {
        filled.extend(match *slot {
            Slot::One(place) => values[place].take(),
            Slot::Cache { key, value, .. } => values[key].take().zip(values[value].take()).map(|halves| match halves {
                (Expression::Cached(a, Half::Key), Expression::Cached(b, Half::Value)) if a == b => {
                    Expression::Variable(a)
                }
                (key, value) => Expression::Cache(Box::new([key, value])),
            }),
        });
    }
    filled
}

/// The place of each value in a slot, with how to read it from the slot's variable.
pub(super) fn parts(slot: &Slot, variable: VariableId) -> Vec<(usize, Expression)> {
    match *slot {
        Slot::One(place) => vec![(place, Expression::Variable(variable))],
        Slot::Cache { key, value, .. } => {
            vec![(key, Expression::Cached(variable, Half::Key)), (value, Expression::Cached(variable, Half::Value))]
        }
    }
}

/// Gives a slot a variable, which then holds its part of `values`.
pub(super) fn declare(frame: &mut Frame, slot: &Slot, values: &[ValueId]) -> VariableId {
    let variable = match slot {
        Slot::One(place) => frame.declare(frame.variable_for(values[*place])),
        Slot::Cache { name, .. } => frame.declare(Variable::named(vec![name.clone()])),
    };
    for (place, expression) in parts(slot, variable) {
        frame.hold(values[place], expression);
    }
    variable
}
