//! Gathers the model's outputs. A family of them is a list, which loops may fill on the way.

use super::{
    frame::{Frame, StartedFamily},
    operand,
};
use crate::lift::{
    function::{Expression, Pattern, Statement, Variable, VariableId},
    module::ModuleKind,
    ports::{Place, PortFieldId},
    tree::Uses,
    words::plural,
};

/// The characters that a list is taken to need beside one member. They leave room for little more than a name.
const AROUND_MEMBER: usize = 60;

pub(super) fn model_results(frame: &mut Frame) -> Expression {
    let blueprint = frame.blueprint;
    let mut fields = Vec::new();
    for (id, field) in blueprint.ports.outputs.fields.iter_enumerated() {
        fields.push(if field.template.is_none() {
            let port = field.members[0];
            output(frame, port, blueprint.tree.graph.outputs[port].name.len())
        } else if frame.started_families.contains_key(&id) {
            Expression::Variable(extend(frame, id, field.members.len()))
        } else {
            Expression::List(field.members.iter().map(|&port| output(frame, port, AROUND_MEMBER)).collect())
        });
    }
    Expression::ModelResults(fields)
}

/// The list of a family, if these values are its next members and nothing else. The caller must then push them.
pub(super) fn continued_by(frame: &mut Frame, values: &[Uses]) -> Option<VariableId> {
    let (ports, module) = (frame.blueprint.ports, &frame.blueprint.modules[frame.class]);
    if module.kind != ModuleKind::Model {
        return None;
    }
    let Place { field, index } = *ports.output_places.get(&values[0].0)?;
    let start = index?;
    for (offset, (value, uses)) in values.iter().enumerate() {
        if *uses != 1 || ports.output_places.get(value) != Some(&Place { field, index: Some(start + offset) }) {
            return None;
        }
    }
    // The members before these must go into the list first, so they must have been computed.
    let done = frame.started_families.get(&field).map_or(0, |family| family.length);
    for &port in ports.outputs.fields[field].members.get(done..start)? {
        if module.sequence.results[port].value().is_some_and(|value| !frame.is_held(value)) {
            return None;
        }
    }
    let list = extend(frame, field, start);
    frame.started_families.insert(field, StartedFamily { list, length: start + values.len() });
    Some(list)
}

/// Brings the list of a family up to a length.
fn extend(frame: &mut Frame, field: PortFieldId, length: usize) -> VariableId {
    let family = &frame.blueprint.ports.outputs.fields[field];
    let started = frame.started_families.get(&field).copied();
    let missing = &family.members[started.map_or(0, |started| started.length)..length];
    let items: Vec<Expression> = missing.iter().map(|&port| output(frame, port, AROUND_MEMBER)).collect();
    let Some(StartedFamily { list, .. }) = started else {
        let list = frame.declare(Variable::named(vec![family.name.clone(), plural(&family.name)]));
        frame.push(Statement::Let(Pattern::Mutable(list), Expression::List(items)));
        return list;
    };
    for item in items {
        frame.push(Statement::Push { list, item });
    }
    list
}

/// The expression for an output of the model, which fits on a line beside `others` more characters.
fn output(frame: &mut Frame, port: usize, others: usize) -> Expression {
    let mut held = operand(frame, &frame.blueprint.modules[frame.class].sequence.results[port]);
    frame.fit([&mut held], others);
    held.expression
}
