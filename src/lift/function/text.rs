//! Shows a function as text. `%3` is a variable, and the other marks are those of a module's text.

use super::{Block, Callee, Expression, Function, Iteration, Operator, OperatorCall, Pattern, Statement, VariableId};
use crate::lift::{
    dump::{class, indented, list},
    module::text::{literal, target, term},
    tree::ClassId,
};

pub(in crate::lift) fn function(id: ClassId, function: &Function) -> String {
    format!("{}({})\n{}", class(id), list(&function.inputs, variable), block(&function.block))
}

fn variable(variable: &VariableId) -> String {
    format!("%{}", variable.index())
}

fn block(block: &Block) -> String {
    let mut text: String = block.statements.iter().map(statement).collect();
    if let Some(result) = &block.result {
        text += &format!("return {}\n", expression(result));
    }
    indented(&text)
}

fn statement(statement: &Statement) -> String {
    match statement {
        Statement::Let(bound, value) => format!("let {} = {}\n", pattern(bound), expression(value)),
        Statement::Assign(bound, value) => format!("{} = {}\n", pattern(bound), expression(value)),
        Statement::Push { list, item } => format!("push {} onto {}\n", expression(item), variable(list)),
        Statement::For(repeat) => {
            let over = match &repeat.over {
                Iteration::Rounds { first, end } => format!("{first}..{}", term(end)),
                Iteration::Modules { list, .. } => format!("f{}", list.index()),
            };
            format!("for [{}] in {over}\n{}", list(&repeat.variables(), variable), block(&repeat.block))
        }
    }
}

fn pattern(bound: &Pattern) -> String {
    match bound {
        Pattern::Ignored => "_".into(),
        Pattern::Variable(id) => variable(id),
        Pattern::Mutable(id) => format!("mut {}", variable(id)),
        Pattern::Tuple(items) | Pattern::Array(items) | Pattern::Bundle(_, items) => {
            format!("({})", list(items, pattern))
        }
    }
}

fn expression(shown: &Expression) -> String {
    match shown {
        Expression::Variable(id) => variable(id),
        Expression::Input(field, None) => format!("input{}", field.index()),
        Expression::Input(field, Some(position)) => {
            let index = position.index.map_or(String::new(), |index| variable(&index) + " + ");
            format!("input{}[{index}{}]", field.index(), position.offset)
        }
        Expression::Item(items, index) => format!("{}[{index}]", variable(items)),
        Expression::IsTurn(index, turn) => format!("{} % {} == {}", variable(index), turn.period, turn.place),
        Expression::Cached(cache, half) => format!("{}.{half:?}", variable(cache)),
        Expression::Cache(halves) => format!("cache({})", list(&**halves, expression)),
        Expression::Weight(field) => format!("f{}", field.index()),
        Expression::Present(fields) => format!("has({})", list(fields, |field| format!("f{}", field.index()))),
        Expression::Literal(constant) => literal(constant),
        Expression::Stated(constant) => format!("stated({})", expression(constant)),
        Expression::ElementType(element) => element.to_string(),
        Expression::Operator(call) => operator(call),
        Expression::Arithmetic(left, kind, right) => format!("({} {kind:?} {})", expression(left), expression(right)),
        Expression::Negated(operand) => format!("negated({})", expression(operand)),
        Expression::Dim { tensor, axis } => format!("dim({}, {})", expression(tensor), expression(axis)),
        Expression::Dims(sizes) => format!("dims({})", list(sizes, expression)),
        Expression::Assume(value, kind) => format!("{} as {kind}", expression(value)),
        Expression::Outputs(call, _) => format!("outputs({})", expression(call)),
        Expression::Output { outputs, slot, .. } => format!("{}.{slot}", expression(outputs)),
        Expression::Call(call) => {
            let callee = match &call.callee {
                Callee::Target(callee) => target(callee),
                Callee::Item(item) => variable(item),
            };
            format!("{} {callee}({})", class(call.class), list(&call.inputs, expression))
        }
        Expression::Function(id) => class(*id),
        Expression::Closure(closure) => {
            format!("|{}| {{\n{}}}", list(&closure.params, |param| pattern(&param.pattern)), block(&closure.block))
        }
        Expression::List(items) => format!("[{}]", list(items, expression)),
        Expression::Choice(choice) => {
            format!(
                "if {} {{\n{}}} else {{\n{}}}",
                expression(&choice.condition),
                block(&choice.then),
                block(&choice.otherwise)
            )
        }
        Expression::Chosen(items)
        | Expression::Results(items)
        | Expression::SubgraphResults { items, .. }
        | Expression::ModelResults(items) => list(items, expression),
    }
}

fn operator(call: &OperatorCall) -> String {
    let name = match &call.operator {
        Operator::Typed { schema, .. } => schema.0.name.into(),
        Operator::Raw { name, .. } => format!("raw {name}"),
    };
    let mut parts = Vec::new();
    for operand in &call.operands {
        parts.push(operand.as_ref().map_or("-".into(), expression));
    }
    for attribute in &call.attributes {
        parts.push(format!("{}={}", attribute.name, expression(&attribute.value)));
    }
    for subgraph in &call.subgraphs {
        parts.push(format!("{}={}", subgraph.name, expression(&subgraph.closure)));
    }
    format!("{name}({})", parts.join(", "))
}
