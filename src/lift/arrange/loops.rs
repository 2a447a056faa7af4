//! Places a loop over modules, with the variables that carry values from round to round and the lists that keep them.

use super::{
    calls::{result_pattern, result_variable},
    families,
    frame::Frame,
    slots,
};
use crate::lift::{
    conventions::slots::Slot,
    function::{
        Block, Callee, Choice, Expression, ForLoop, Iteration, ModuleCall, Mutability, Pattern, Position, Statement,
        Variable, VariableId,
    },
    module::{LoopInput, Repetition, Rounds},
    tree::{Feed, Turn, Uses},
    words::{identifier, plural, singular},
};

/// Where one output of each round goes.
#[derive(Clone, Copy, Default)]
struct Destination {
    /// The variable that carries the output into the next round.
    carrier: Option<VariableId>,
    /// The list that keeps the output of every round.
    list: Option<VariableId>,
}

pub(super) fn place(frame: &mut Frame, repeat: &Repetition) {
    let reads_by_index = repeat.inputs.iter().any(|input| input.feed.needs_index());
    let passes_round = matches!(repeat.rounds, Rounds::Counted { first: Some(_), .. });
    let index = (reads_by_index || passes_round).then(|| frame.declare(Variable::named(vec!["index".into()])));
    let (over, callee) = head(frame, &repeat.rounds);

    let mut destinations = vec![Destination::default(); repeat.outputs.len()];
    let (mut inputs, mut statements) = (Vec::new(), Vec::new());
    for (position, input) in repeat.inputs.iter().enumerate() {
        inputs.push(match input.feed {
            Feed::Same => frame.take(input.first).expression,
            Feed::Carried(output) => {
                let carrier = carrier(frame, repeat, position);
                destinations[output].carrier = Some(carrier);
                Expression::Variable(carrier)
            }
            Feed::ByTurns(turn) => {
                let index = index.expect("a loop with turns has an index");
                let noun = argument(frame, repeat, position).wishes.remove(0);
                let variable = frame.declare(Variable::named(vec![identifier(&format!("layer_{noun}"), "value")]));
                statements.push(Statement::Let(Pattern::Variable(variable), by_turns(frame, input, index, turn)));
                Expression::Variable(variable)
            }
            Feed::Family => {
                let place = frame.blueprint.ports.input_places[&input.first];
                Expression::Input(place.field, Some(Position { index, offset: place.index.unwrap_or(0) }))
            }
        });
    }
    for (position, (output, destination)) in repeat.outputs.iter().zip(&mut destinations).enumerate() {
        if let Some(values) = &output.collected {
            let noun = result_variable(frame.blueprint, repeat.class, position).wishes.remove(0);
            destination.list = Some(collector(frame, values, &noun));
        }
    }
    for (output, destination) in repeat.outputs.iter().zip(&destinations) {
        if let Some(carrier) = destination.carrier {
            frame.hold(output.last, Expression::Variable(carrier));
        }
    }
    let inputs = slots::filled(&frame.blueprint.conventions[repeat.class].arguments, inputs);
    let call = Expression::Call(Box::new(ModuleCall {
        class: repeat.class,
        callee,
        inputs,
        round: index.filter(|_| passes_round),
    }));
    statements.extend(round(frame, repeat, call, &destinations));
    let block = Block { statements, result: None };
    frame.push(Statement::For(Box::new(ForLoop { index, over, block })));
}

/// What the loop runs over, and what each round calls.
fn head(frame: &mut Frame, rounds: &Rounds) -> (Iteration, Callee) {
    match rounds {
        Rounds::Counted { target, first, end } => {
            (Iteration::Rounds { first: first.unwrap_or(0), end: end.clone() }, Callee::Target(target.clone()))
        }
        Rounds::Listed { field } => {
            // The last plural in the list's name says what an item is, as in `layers_3_to_4` or `stage_2_blocks`.
            let mut words = frame.blueprint.field_names[frame.class][*field].rsplit('_');
            let noun = words.find(|word| singular(word) != *word).map_or("layer", singular);
            let item = frame.declare(Variable::named(vec![identifier(noun, "layer"), "layer".into(), "block".into()]));
            (Iteration::Modules { list: *field, item }, Callee::Item(item))
        }
    }
}

fn by_turns(frame: &mut Frame, input: &LoopInput, index: VariableId, turn: Turn) -> Expression {
    let mut values = [input.first, input.other.unwrap_or(input.first)];
    if turn.place != 0 {
        values.reverse();
    }
    let [then, otherwise] = values.map(|value| Block {
        statements: Vec::new(),
        result: Some(Expression::Chosen(vec![frame.take(value).expression])),
    });
    Expression::Choice(Box::new(Choice { condition: Expression::IsTurn(index, turn), then, otherwise }))
}

/// A variable for an input of each round, which is named as the callee names it.
fn argument(frame: &Frame, repeat: &Repetition, position: usize) -> Variable {
    let callee = &frame.callees[repeat.class];
    let mut arguments = frame.blueprint.conventions[repeat.class].arguments.iter();
    Variable::named(
        match arguments.position(|slot| *slot == Slot::One(position)).map(|slot| callee.function.inputs[slot]) {
            Some(input) => {
                [&[callee.names.variables[input].clone()], &callee.function.variables[input].wishes[..]].concat()
            }
            None => frame.variable_for(repeat.inputs[position].first).wishes,
        },
    )
}

/// The mutable variable for an input that each round takes from the one before.
fn carrier(frame: &mut Frame, repeat: &Repetition, position: usize) -> VariableId {
    let (value, wishes) = (repeat.inputs[position].first, argument(frame, repeat, position).wishes);
    if let Some(variable) = frame.take_as_mutable(value) {
        frame.variables[variable].wishes = wishes;
        return variable;
    }
    let variable = frame.declare(Variable { mutability: Mutability::Mutable, ..Variable::named(wishes) });
    let start = frame.take(value).expression;
    frame.push(Statement::Let(Pattern::Mutable(variable), start));
    variable
}

/// Makes ready the list that gets these values: a family of the model's outputs, or a list of its own.
fn collector(frame: &mut Frame, values: &[Uses], noun: &str) -> VariableId {
    if let Some(list) = families::continued_by(frame, values) {
        return list;
    }
    let list =
        frame.declare(Variable { length: Some(values.len()), ..Variable::named(vec![plural(noun), "results".into()]) });
    frame.push(Statement::Let(Pattern::Mutable(list), Expression::List(Vec::new())));
    for (index, &(value, _)) in values.iter().enumerate() {
        frame.hold(value, Expression::Item(list, index));
    }
    list
}

/// The statements of one round.
fn round(frame: &mut Frame, repeat: &Repetition, call: Expression, destinations: &[Destination]) -> Vec<Statement> {
    let (mut statements, convention) = (Vec::new(), &frame.blueprint.conventions[repeat.class]);
    let carrier = |slot: &Slot| if let Slot::One(place) = slot { destinations[*place].carrier } else { None };
    if let Some(carriers) = convention.results.iter().map(carrier).collect::<Option<Vec<VariableId>>>() {
        // Every output is carried on, so the call can assign them all at once.
        statements.push(Statement::Assign(result_pattern(frame.blueprint, repeat.class, &carriers), call));
        for &Destination { carrier, list } in destinations {
            statements.extend(
                list.zip(carrier).map(|(list, item)| Statement::Push { list, item: Expression::Variable(item) }),
            );
        }
        return statements;
    }
    let (mut results, mut assignments) = (Vec::new(), Vec::new());
    for slot in &convention.results {
        let result = frame.declare(round_result(frame, repeat, slot, destinations));
        for (place, item) in slots::parts(slot, result) {
            statements.extend(destinations[place].list.map(|list| Statement::Push { list, item: item.clone() }));
            assignments
                .extend(destinations[place].carrier.map(|carrier| Statement::Assign(Pattern::Variable(carrier), item)));
        }
        results.push(result);
    }
    statements.insert(0, Statement::Let(result_pattern(frame.blueprint, repeat.class, &results), call));
    statements.extend(assignments);
    statements
}

/// The variable for a result of one round.
fn round_result(frame: &Frame, repeat: &Repetition, slot: &Slot, destinations: &[Destination]) -> Variable {
    let place = match slot {
        Slot::One(place) => *place,
        Slot::Cache { name, .. } => return Variable::named(vec![name.clone()]),
    };
    let mut variable = result_variable(frame.blueprint, repeat.class, place);
    if let Some(carrier) = destinations[place].carrier {
        variable.wishes = vec![identifier(&format!("next_{}", frame.variables[carrier].wishes[0]), "next")];
    } else if let Some((_, rest)) = variable.wishes[0].split_once('_') {
        // The list that gets the result has mostly taken its name.
        variable.wishes.insert(1, identifier(&format!("new_{rest}"), "value"));
    }
    variable
}
