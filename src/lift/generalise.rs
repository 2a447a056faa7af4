//! Makes one module of each class, by reading its instances side by side.
//!
//! A constant that differs among the instances becomes a parameter, so merging them cannot lose a difference. In this
//! pass a column is a list with the same thing from each instance.

mod items;
mod members;
mod nouns;
mod plan;
mod purposes;

use std::mem::take;

use self::{
    members::{Arm, Members, Phase},
    nouns::Side,
    plan::Plan,
    purposes::{ConstantUse, Purpose},
};
use super::{
    module::{
        Application, Argument, AttributeArgument, Cell, Instruction, Invocation, Literal, LoopInput, LoopOutput,
        Module, ModuleKind, Modules, Repetition, Rounds, Sequence, SubgraphArgument, Target, Terms,
    },
    operation::Operation,
    ports::PortFields,
    sizes::{Place, Sizes},
    tree::{ClassId, Feed, Loop, LoopForm, Reason, Step, Tree, UnitId, Uses},
    unify::{
        absent::holds_absent,
        choice::{is_choice, takes_first_arm},
    },
    words::identifier,
};
use crate::{
    ElementType,
    graph::{Attribute, Constant, Node, Operand, ValueId},
};

pub(super) fn modules<'g>(tree: &Tree<'g>, ports: &PortFields, sizes: &Sizes) -> Modules<'g> {
    // A class comes after those that it calls, so their parameters are known by then.
    let mut modules = Modules::new();
    for class in tree.classes.indices() {
        // Which constants are parameters is known only once all their uses are, so a first reading collects those.
        let mut members = Members::new(tree, sizes, &modules, class, Plan::default());
        let mut made = module(&mut members, ports, class);
        if members.has_unplanned_uses {
            let plan = Plan::of(&members.uses, |column| side(tree, sizes, class, column));
            made = module(&mut Members::new(tree, sizes, &modules, class, plan), ports, class);
        }
        modules.push(made);
    }
    modules
}

/// Whether a column holds a size of the inputs or of the outputs of each instance.
fn side(tree: &Tree, sizes: &Sizes, class: ClassId, column: &[Cell]) -> Side {
    let interfaces = || tree.classes[class].iter().map(|&unit| &tree.units[unit].interface);
    let rank = |value: ValueId| tree.shapes.values[value].sizes.as_ref().map(Vec::len);
    let has_size = |values: &[Uses], cell: &Cell| {
        let has =
            |value: ValueId, axis: usize| sizes.of_axis(value, axis).is_some_and(|own| own.number() == cell.number());
        values.iter().any(|&(value, _)| (0..rank(value).unwrap_or(0)).any(|axis| has(value, axis)))
    };
    let is_in = interfaces().zip(column).all(|(interface, cell)| has_size(&interface.inputs, cell));
    let is_out = interfaces().zip(column).all(|(interface, cell)| has_size(&interface.outputs, cell));
    let mut values = interfaces().flat_map(|interface| interface.inputs.iter().chain(&interface.outputs));
    match (is_in, is_out) {
        (true, true) => Side::Both,
        _ if values.any(|(value, _)| rank(*value).is_none()) => Side::Unknown,
        (true, false) => Side::In,
        (false, true) => Side::Out,
        (false, false) => Side::Inside,
    }
}

fn module<'g>(members: &mut Members<'_, 'g>, ports: &PortFields, class: ClassId) -> Module<'g> {
    let tree = members.tree;
    let unit = tree.first(class);
    let kind = match unit.reason {
        Reason::Main => ModuleKind::Model,
        _ if unit.contents.weights > 0 => ModuleKind::Struct,
        _ => ModuleKind::Function,
    };
    let steps: Vec<&[Step]> = tree.classes[class].iter().map(|&instance| &tree.units[instance].steps[..]).collect();
    let instructions = instructions(members, &steps);
    let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
    let results = if kind == ModuleKind::Model {
        model_results(members, ports)
    } else {
        (inputs, outputs) = (unit.interface.input_values(), unit.interface.output_values());
        outputs.iter().copied().map(Argument::Value).collect()
    };
    let (fields, parameters) = (take(&mut members.fields), take(&mut members.plan.parameters));
    let (calls, named_sizes) = (take(&mut members.calls), take(&mut members.named_sizes));
    Module {
        kind,
        inputs,
        outputs,
        fields,
        parameters,
        sequence: Sequence { instructions, results },
        takes_round: unit.round.is_some(),
        calls,
        named_sizes,
    }
}

/// The model's results in the order of its ports. They are visited as `Outputs` lists them, which orders the fields.
fn model_results(members: &mut Members, ports: &PortFields) -> Vec<Argument> {
    let graph = members.tree.graph;
    let mut results = Vec::new();
    for &port in ports.outputs.fields.iter().flat_map(|field| &field.members) {
        let result = argument(members, &[&graph.body.results[port]], |_| {
            ConstantUse::result(identifier(&graph.outputs[port].name, "output"))
        });
        results.push((port, result));
    }
    results.sort_by_key(|(port, _)| *port);
    results.into_iter().map(|(_, result)| result).collect()
}

fn instructions<'g>(members: &mut Members<'_, 'g>, instances: &[&[Step<'g>]]) -> Vec<Instruction<'g>> {
    let mut instructions = Vec::with_capacity(instances[0].len());
    for (position, step) in instances[0].iter().enumerate() {
        let column = instances.iter().map(|steps| &steps[position]);
        instructions.push(match step {
            Step::Op(_) => {
                Instruction::Operator(application(members, &column.filter_map(Step::operation).collect::<Vec<_>>()))
            }
            Step::Call(_) => {
                Instruction::Call(invocation(members, &column.filter_map(Step::callee).collect::<Vec<_>>()))
            }
            Step::Loop(_) => {
                Instruction::Loop(repetition(members, &column.filter_map(Step::as_loop).collect::<Vec<_>>()))
            }
        });
    }
    instructions
}

fn application<'g>(members: &mut Members<'_, 'g>, column: &[&Operation<'g>]) -> Application<'g> {
    let first = column[0];
    members.next_site();
    if is_choice(first.node) {
        return choice(members, column);
    }
    let mut inputs = Vec::with_capacity(first.node.inputs.len());
    for slot in 0..first.node.inputs.len() {
        let operands: Vec<&Operand> = column.iter().filter_map(|each| each.node.inputs[slot].as_ref()).collect();
        let usage =
            |constant: &Constant| ConstantUse::input(first, slot, constant).at(column, |_| Some(Place::Input(slot)));
        inputs.push((!operands.is_empty()).then(|| argument(members, &operands, usage)));
    }
    let mut attributes = Vec::new();
    for (place, attribute) in first.attributes.iter().enumerate() {
        if column.iter().all(|each| each.attributes[place].is_default) {
            continue;
        }
        let constants: Vec<&Constant> = column.iter().map(|each| &each.attributes[place].constant).collect();
        let place =
            |node: &Node| node.attributes.iter().position(|(name, _)| name == attribute.name).map(Place::Attribute);
        let value = members.constant(&constants, ConstantUse::attribute(first, attribute.name).at(column, place));
        attributes.push(AttributeArgument { name: attribute.name, form: attribute.form, value });
    }
    // An operation's interface lists the node's own inputs first.
    let direct = inputs.iter().flatten().filter_map(Argument::value).count();
    let captures = first.interface.inputs[direct..].iter().map(|(value, _)| *value).collect();
    let subgraphs = subgraphs(members, column, |_, _| {});
    Application { node: first.node, inputs, attributes, subgraphs, captures }
}

/// A choice whose first arm has weights that some instances lack goes by those. It then has no condition of its own.
fn choice<'g>(members: &mut Members<'_, 'g>, column: &[&Operation<'g>]) -> Application<'g> {
    let (first, tree) = (column[0], members.tree);
    let is_optional = column.iter().any(|each| holds_absent(tree, &each.subgraphs[1].steps));
    let (mut inputs, mut condition) = (Vec::new(), None);
    match &first.node.inputs[0] {
        Some(Operand::Constant(flag)) => {
            let flags = column.iter().filter_map(|each| each.node.inputs[0].as_ref()?.constant().cloned());
            let phase = if is_optional { Phase::Load } else { Phase::Forward };
            let term = members.term(flags.map(Cell::Elements).collect(), phase, Purpose::plain(&flag.stored.name));
            let literal = Literal {
                element: ElementType::Bool,
                shape: Vec::new(),
                terms: Terms::Whole(term.clone()),
                named_shape: Default::default(),
            };
            inputs.extend((!is_optional).then_some(Some(Argument::Literal(literal))));
            condition = Some(term);
        }
        flag => inputs.push(flag.as_ref().and_then(Operand::value).map(Argument::Value)),
    }
    let direct = inputs.iter().flatten().filter_map(Argument::value).count();
    let captures = first.interface.inputs[direct..].iter().map(|(value, _)| *value).collect();
    let subgraphs = subgraphs(members, column, |members, is_first| {
        let is_taken = column.iter().map(|each| takes_first_arm(each.node).is_none_or(|first| first == is_first));
        members.arm = condition.clone().map(|condition| Arm { condition, is_taken: is_taken.collect() });
    });
    members.arm = None;
    Application { node: first.node, inputs, attributes: Vec::new(), subgraphs, captures }
}

/// `enter` is told before each subgraph whether it is the first.
fn subgraphs<'g>(
    members: &mut Members<'_, 'g>,
    column: &[&Operation<'g>],
    enter: impl Fn(&mut Members, bool),
) -> Vec<SubgraphArgument<'g>> {
    let mut names: Vec<(usize, &'g str)> = Vec::new();
    for (name, attribute) in &column[0].node.attributes {
        if let Attribute::Graph(_) = attribute {
            names.push((names.len(), name));
        }
    }
    // Attributes are sorted by name, which would put `else` before `then`.
    names.sort_by_key(|(_, name)| *name != "then_branch");

    let mut subgraphs = Vec::new();
    for (index, name) in names {
        enter(members, subgraphs.is_empty());
        let body = column[0].subgraphs[index].body;
        let steps: Vec<&[Step]> = column.iter().map(|each| &each.subgraphs[index].steps[..]).collect();
        let instructions = instructions(members, &steps);
        let mut results = Vec::new();
        for position in 0..body.results.len() {
            let operands: Vec<_> = column.iter().map(|each| &each.subgraphs[index].body.results[position]).collect();
            let place = |node: &Node| node.op.is("If").then_some(Place::Output(position));
            results.push(argument(members, &operands, |_| ConstantUse::result("result".into()).at(column, place)));
        }
        let sequence = Sequence { instructions, results };
        subgraphs.push(SubgraphArgument { name, params: &body.params, declared: &body.shapes, sequence });
    }
    subgraphs
}

fn argument<'a>(
    members: &mut Members,
    column: &[&Operand],
    usage: impl FnOnce(&Constant) -> ConstantUse<'a>,
) -> Argument {
    match column[0] {
        Operand::Value(value) => Argument::Value(*value),
        Operand::Constant(first) => {
            let constants: Vec<&Constant> = column.iter().filter_map(|operand| operand.constant()).collect();
            members.constant(&constants, usage(first))
        }
    }
}

fn invocation(members: &mut Members, column: &[UnitId]) -> Invocation {
    let callee = &members.tree.units[column[0]];
    Invocation {
        class: callee.class,
        target: target(members, column),
        inputs: callee.interface.input_values(),
        outputs: callee.interface.output_values(),
    }
}

fn target(members: &mut Members, column: &[UnitId]) -> Target {
    if members.callees[members.tree.units[column[0]].class].is_struct() {
        Target::Field(members.modules(column.iter().map(|&unit| vec![unit]).collect(), LoopForm::Shared))
    } else {
        Target::Function(members.arguments(column, Phase::Forward))
    }
}

fn repetition(members: &mut Members, column: &[&Loop]) -> Repetition {
    let (repeat, units) = (column[0], &members.tree.units);
    let (first, last) = (&units[repeat.items[0]], &units[repeat.items[repeat.items.len() - 1]]);
    let rounds = if repeat.form == LoopForm::Shared {
        let target = target(members, &column.iter().map(|each| each.items[0]).collect::<Vec<_>>());
        let start = first.round.unwrap_or(0) as usize;
        let ends = column.iter().map(|each| members.sizes.of_loop(each.items[0], start + each.items.len())).collect();
        let end = members.term(ends, Phase::Forward, Purpose::plain("repeats"));
        Rounds::Counted { target, first: first.round, end }
    } else {
        let field = members.modules(column.iter().map(|each| each.items.clone()).collect(), repeat.form);
        Rounds::Listed { field }
    };
    let mut inputs = Vec::new();
    for (&(value, _), &feed) in first.interface.inputs.iter().zip(&repeat.feeds) {
        let other = match feed {
            Feed::ByTurns(turn) => Some(units[repeat.items[turn.place.max(1)]].interface.inputs[inputs.len()].0),
            _ => None,
        };
        inputs.push(LoopInput { first: value, other, feed });
    }
    let mut outputs = Vec::new();
    for (output, is_collected) in repeat.collects.iter().enumerate() {
        let of_every_item = || repeat.items.iter().map(|&item| units[item].interface.outputs[output]).collect();
        outputs
            .push(LoopOutput { last: last.interface.outputs[output].0, collected: is_collected.then(of_every_item) });
    }
    Repetition { class: first.class, rounds, inputs, outputs }
}

#[cfg(test)]
mod tests {
    use crate::{
        graph::Graph,
        lift::{
            module::text,
            sample::{self, assert_lines},
        },
    };

    fn generalised(graph: &Graph) -> String {
        sample::made(graph, |made| text::modules(&made.blueprint.modules))
    }

    #[test]
    fn a_constant_that_differs_becomes_a_parameter_and_one_that_does_not_stays() {
        assert_lines(
            &generalised(&sample::scaled_modules()),
            &[
                "Struct c0(v0)",
                "p0 in {2.0, 3.0}",
                "f0: weight[2, 2] in {query.weight, key.weight}",
                "v1 = MatMul(v0, f0)",
                "v2 = Mul(v1, p0)",
                "v3 = Add(v2, 1.0)",
                "return v3",
                "Model c1()",
                "f0: Shared c0(2.0)",
                "f1: Shared c0(3.0)",
                "v3 = c0 f0(v0)",
                "v6 = c0 f1(v3)",
                "return v6",
            ],
        );
    }

    #[test]
    fn items_that_vary_together_share_a_parameter() {
        let graph =
            sample::layers(2, |n| format!("a = /m#/Abs IN; b = /m#/Reshape a [{0},-1,{0}]; OUT = /m#/Exp b", n + 4));
        let text = generalised(&graph);
        assert!(text.contains("p0 in {4, 5}") && text.contains("Reshape(v1, [p0, -1, p0])"), "{text}");
    }
}
