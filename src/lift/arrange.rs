//! Arranges a module's instructions into statements and nested expressions.
//!
//! A value that is read once goes into its reader while the line stays short, and any other gets a variable. How long
//! a line would be is the one thing that this pass asks of the emitter.

mod calls;
mod choices;
mod families;
mod frame;
mod loops;
mod operator;
mod outputs;
mod shorthand;
mod slots;

use self::frame::{Frame, Held};
use super::{
    blueprint::{Blueprint, Definition},
    conventions::slots::Slot,
    function::{Block, Expression, Function, Mutability, Pattern, Position, Statement, Variable, VariableId},
    hints::MAIN_VALUE,
    module::{Argument, Instruction, ModuleKind, Sequence},
    name::LocalNames,
    tree::{ByClass, ClassId},
    unify::choice::{is_choice, is_stand_in},
};

/// The characters that a line of several results is taken to need besides them.
const AROUND_RESULTS: usize = 8;

/// `callees` has the classes before this one, and `drafts` the names to reckon the lengths of lines with.
pub(super) fn function(
    blueprint: &Blueprint,
    callees: &ByClass<Definition>,
    class: ClassId,
    drafts: LocalNames,
) -> Function {
    let module = &blueprint.modules[class];
    let mut frame = Frame::new(blueprint, callees, class, drafts);
    let mut inputs = declare_inputs(&mut frame);
    let block = if module.kind == ModuleKind::Model {
        for (&value, place) in &blueprint.ports.input_places {
            let position = place.index.map(|offset| Position { index: None, offset });
            frame.hold(value, Expression::Input(place.field, position));
        }
        if let Some(flag) = blueprint.tree.flag {
            let wishes = Vec::from_iter(blueprint.ports.field_name(flag).map(String::from));
            inputs.push(frame.declare_for(flag, Variable::named(wishes)));
        }
        block(&mut frame, &module.sequence, families::model_results)
    } else {
        block(&mut frame, &module.sequence, module_results)
    };
    Function { inputs, variables: frame.variables, block }
}

fn declare_inputs(frame: &mut Frame) -> Vec<VariableId> {
    let (blueprint, class) = (frame.blueprint, frame.class);
    let mut variables = Vec::new();
    let inputs = &blueprint.modules[class].inputs;
    for slot in &blueprint.conventions[class].arguments {
        let Slot::One(place) = *slot else {
            variables.push(slots::declare(frame, slot, inputs));
            continue;
        };
        let value = inputs[place];
        let mut variable = frame.variable_for(value);
        if blueprint.conventions[class].main_input == Some(place) {
            variable.wishes.insert(0, MAIN_VALUE.into());
        } else if blueprint.hints.is_residual(class, value) {
            variable.wishes.insert(0, "residual".into());
        }
        if blueprint.conventions[class].input_bundle.is_none() {
            variable.mutability = Mutability::Possible;
        }
        variables.push(frame.declare_for(value, variable));
    }
    variables
}

fn module_results(frame: &mut Frame) -> Expression {
    let (outputs, convention) =
        (&frame.blueprint.modules[frame.class].outputs, &frame.blueprint.conventions[frame.class]);
    match outputs[..] {
        [only] => Expression::Results(vec![frame.take(only).expression]),
        _ => Expression::Results(slots::filled(&convention.results, frame.take_fitting(outputs, AROUND_RESULTS))),
    }
}

/// Arranges a sequence. `finish` makes the block's result, once all instructions are placed.
fn block(frame: &mut Frame, sequence: &Sequence, finish: impl FnOnce(&mut Frame) -> Expression) -> Block {
    let outer = frame.open_block(sequence);
    for instruction in &sequence.instructions {
        match instruction {
            Instruction::Operator(applied) if is_choice(applied.node) => choices::place(frame, applied),
            Instruction::Operator(applied) if is_stand_in(applied.node) => choices::place_stand_in(frame, applied),
            Instruction::Operator(applied) => operator::place(frame, applied),
            Instruction::Call(call) => calls::place(frame, call),
            Instruction::Loop(repeat) => loops::place(frame, repeat),
        }
        frame.advance();
    }
    let mut result = finish(frame);
    let mut statements = frame.close_block(outer);
    if let Some(Statement::Let(_, value)) = statements.pop_if(|last| is_put_together_again(frame, last, &result)) {
        result = value;
    }
    Block { statements, result: Some(result) }
}

/// Whether a statement binds a choice or the parts of a tuple, only for the result to give just those.
fn is_put_together_again(frame: &Frame, statement: &Statement, result: &Expression) -> bool {
    let patterns = match statement {
        Statement::Let(Pattern::Tuple(patterns), _) => patterns,
        Statement::Let(only, Expression::Choice(_)) => std::slice::from_ref(only),
        _ => return false,
    };
    let items = match result {
        Expression::Results(items) if frame.blueprint.conventions[frame.class].result_bundle.is_none() => items,
        Expression::SubgraphResults { items, .. } => items,
        _ => return false,
    };
    let is_same = |pair| matches!(pair, (&Pattern::Variable(bound), &Expression::Variable(read)) if bound == read);
    patterns.len() == items.len() && patterns.iter().zip(items).all(is_same)
}

fn operand(frame: &mut Frame, argument: &Argument) -> Held {
    match argument {
        Argument::Value(value) => frame.take(*value),
        Argument::Weight(field) => Held::of(Expression::Weight(*field)),
        Argument::Literal(literal) => Held::of(Expression::Literal(literal.clone())),
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        graph::Graph,
        lift::{
            function::text,
            sample::{self, assert_lines},
        },
    };

    fn main_graph(graph: &Graph) -> String {
        sample::made(graph, |made| {
            let class = made.definitions.last_idx();
            text::function(class, &made.definitions[class].function)
        })
    }

    #[test]
    fn a_value_gets_a_variable_only_if_it_is_read_twice() {
        let graph = sample::graph("x", "a = Abs x; b = Exp a; c = Neg b; y = Add b c", "y");
        assert_lines(&main_graph(&graph), &["c0()", "let %0 = Exp(Abs(input0))", "return (%0 Add negated(%0))"]);
    }

    #[test]
    fn a_long_line_is_broken() {
        let graph = sample::layers(12, |_| "OUT = Softplus IN".into());
        assert_eq!(main_graph(&graph).matches("let ").count(), 1);
    }

    #[test]
    fn arithmetic_that_looks_like_a_slip_stays_a_call() {
        let graph = sample::graph("x", "y = Sub x x", "y");
        assert_lines(&main_graph(&graph), &["c0()", "return Sub(input0, input0)"]);
    }

    #[test]
    fn reading_and_listing_sizes_become_dim_and_dims() {
        let graph = sample::graph(
            "x",
            "s = Shape x; n = Gather s 0; l = Unsqueeze n [0]; c = Concat l [-1] axis=0; y = Reshape x c",
            "y",
        );
        assert_lines(&main_graph(&graph), &["c0()", "return Reshape(input0, dims(dim(input0, 0), -1))"]);
    }

    #[test]
    fn a_loop_carries_its_value_in_a_mutable_variable() {
        assert_lines(
            &main_graph(&sample::numbered_layers()),
            &["c1()", "let mut %1 = input0", "for [%0] in f0", "%1 = c0 %0(%1)", "return %1"],
        );
    }
}
