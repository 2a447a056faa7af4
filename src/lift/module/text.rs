//! Shows modules as text. `v3` is a value, `f0` a field, `p0` a parameter and `c2` a class.

use super::{Argument, Cell, Holds, Instruction, Literal, Module, Modules, Rounds, Sequence, Target, Term, Terms};
use crate::lift::dump::{class, indented, list, value};

pub(in crate::lift) fn modules(modules: &Modules) -> String {
    let mut text = String::new();
    for (id, module) in modules.iter_enumerated() {
        text += &format!("{:?} {}({})\n", module.kind, class(id), list(&module.inputs, value));
        text += &indented(&(members(module) + &sequence(&module.sequence)));
    }
    text
}

fn members(module: &Module) -> String {
    let mut text = String::new();
    for (id, parameter) in module.parameters.iter_enumerated() {
        text += &format!("p{} in {{{}}}\n", id.index(), list(&parameter.column, cell));
    }
    for (id, field) in module.fields.iter_enumerated() {
        let held = match &field.holds {
            Holds::Weight(weight) => {
                let names = list(&weight.column, |weight| weight.stored.name.clone());
                format!("weight[{}] in {{{names}}}", list(&weight.shape, term))
            }
            Holds::Modules(held) => {
                let arguments = list(&held.arguments, |row| format!("({})", list(row, term)));
                let end = held.end.as_ref().map_or(String::new(), |end| format!(" up to {}", term(end)));
                format!("{:?} {}{arguments}{end}", held.form, class(held.class))
            }
        };
        text += &format!("f{}: {held}\n", id.index());
    }
    text
}

fn sequence(sequence: &Sequence) -> String {
    let instructions: String = sequence.instructions.iter().map(instruction).collect();
    format!("{instructions}return {}\n", list(&sequence.results, argument))
}

fn instruction(instruction: &Instruction) -> String {
    match instruction {
        Instruction::Operator(applied) => {
            let outputs = list(applied.node.outputs.iter().flatten(), value);
            let inputs = list(&applied.inputs, |input| input.as_ref().map_or("-".into(), argument));
            let mut text = format!("{outputs} = {}({inputs})", applied.node.op.name());
            for attribute in &applied.attributes {
                text += &format!(" {}={}", attribute.name, argument(&attribute.value));
            }
            text += "\n";
            for subgraph in &applied.subgraphs {
                let head = format!("{}({})\n", subgraph.name, list(subgraph.params, value));
                text += &indented(&(head + &indented(&sequence(&subgraph.sequence))));
            }
            text
        }
        Instruction::Call(call) => {
            let (outputs, inputs) = (list(&call.outputs, value), list(&call.inputs, value));
            format!("{outputs} = {} {}({inputs})\n", class(call.class), target(&call.target))
        }
        Instruction::Loop(repeat) => {
            let rounds = match &repeat.rounds {
                Rounds::Counted { target: callee, first, end } => {
                    format!("{}..{} of {}", first.unwrap_or(0), term(end), target(callee))
                }
                Rounds::Listed { field, .. } => format!("each of f{}", field.index()),
            };
            let outputs = list(&repeat.outputs, |output| value(&output.last));
            let inputs = list(&repeat.inputs, |input| format!("{} {:?}", value(&input.first), input.feed));
            format!("{outputs} = {} {rounds}({inputs})\n", class(repeat.class))
        }
    }
}

pub(in crate::lift) fn target(target: &Target) -> String {
    match target {
        Target::Function(arguments) => format!("with[{}]", list(arguments, term)),
        Target::Field(field) => format!("f{}", field.index()),
    }
}

fn argument(argument: &Argument) -> String {
    match argument {
        Argument::Value(read) => value(read),
        Argument::Weight(field) => format!("f{}", field.index()),
        Argument::Literal(read) => literal(read),
    }
}

pub(in crate::lift) fn literal(literal: &Literal) -> String {
    match &literal.terms {
        Terms::Whole(whole) => term(whole),
        Terms::Items(items) => format!("[{}]", list(items, term)),
    }
}

pub(in crate::lift) fn term(term: &Term) -> String {
    match term {
        Term::Fixed(fixed) => cell(fixed),
        Term::Parameter(parameter) => format!("p{}", parameter.index()),
        Term::Number => "number".into(),
        Term::Round => "round".into(),
        Term::Except(parts) => format!(
            "({} at {}, else {})",
            self::term(&parts.special),
            self::term(&parts.number),
            self::term(&parts.usual)
        ),
        Term::Computed(left, operation, right) => {
            format!("({} {} {})", self::term(left), operation.sign(), self::term(right))
        }
    }
}

fn cell(cell: &Cell) -> String {
    match cell {
        Cell::Int(number) => number.to_string(),
        Cell::Size(_, phrase) => phrase.to_string(),
        Cell::Elements(scalar) if scalar.stored.shape.is_empty() => scalar.stored.element_texts().concat(),
        Cell::Elements(tensor) => format!("[{}]", tensor.stored.element_texts().join(", ")),
    }
}
