//! Spells the call of an operator, with its setters.

use super::{Speller, literal, types};
use crate::{
    ValueType,
    graph::BodyDeclarations,
    lift::{
        function::{CallAttribute, Expression, LONGEST_TUPLE, Operator, OperatorCall},
        program::{Expr, code, name},
    },
    schema::{
        Form, Presence,
        spelling::{Binding, Spelling, module_name},
    },
};

/// An operand of a call. `states_type` asks for a suffix, if it is a literal.
#[derive(Clone, Copy)]
struct Operand<'a> {
    expression: &'a Expression,
    states_type: bool,
}

impl<'a> Operand<'a> {
    fn plain(expression: &'a Expression) -> Self {
        Self { expression, states_type: false }
    }

    fn spell(self, speller: &Speller) -> Expr {
        if self.states_type { speller.stated(self.expression) } else { speller.expression(self.expression) }
    }
}

pub(super) fn call(speller: &Speller, call: &OperatorCall) -> Expr {
    match &call.operator {
        Operator::Typed { schema, first_generic } => {
            typed_call(speller, call, speller.blueprint.spelling(schema.0), first_generic.as_ref())
        }
        Operator::Raw { domain, name } => raw_call(speller, call, domain, name),
    }
}

fn typed_call(speller: &Speller, call: &OperatorCall, spelling: &Spelling, first_generic: Option<&ValueType>) -> Expr {
    let schema = spelling.schema;
    let (mut arguments, mut setters) = (Vec::new(), Vec::new());
    let mut operands = with_open_types_stated(spelling, &call.operands).into_iter();
    for (formal, setter) in schema.inputs.iter().zip(&spelling.inputs) {
        if formal.presence.repeats() {
            let is_uniform = !matches!(spelling.binding(formal), Binding::Anonymous);
            arguments.push(operand_list(speller, operands.by_ref().collect(), is_uniform));
        } else if let Some(Some(operand)) = operands.next() {
            match formal.presence {
                Presence::Optional => setters.push((setter.as_str(), operand.spell(speller))),
                _ => arguments.push(operand.spell(speller)),
            }
        }
    }
    // Some kernels count their inputs, so a gap at the end must be kept.
    if matches!(call.operands.last(), Some(None)) && !schema.inputs.iter().any(|formal| formal.presence.repeats()) {
        setters.push(("input_count", code(call.operands.len())));
    }
    for attribute in &call.attributes {
        match setter(spelling, &attribute.name) {
            Some(setter) => setters.push((setter, speller.expression(&attribute.value))),
            None => arguments.push(speller.expression(&attribute.value)),
        }
    }
    let mut spelled = function(speller, spelling, first_generic).call(arguments);
    for (setter, value) in setters {
        spelled = spelled.method(setter, vec![value]);
    }
    for subgraph in &call.subgraphs {
        let setter = setter(spelling, &subgraph.name).unwrap_or_default();
        spelled = spelled.method(setter, vec![speller.expression(&subgraph.closure)]);
        spelled = with_declarations(spelled, &subgraph.declared);
    }
    spelled
}

pub(super) fn width_around_operands(
    speller: &Speller,
    spelling: &Spelling,
    first_generic: Option<&ValueType>,
    attributes: &[CallAttribute],
    given_slots: impl Iterator<Item = usize>,
) -> usize {
    let mut width = function(speller, spelling, first_generic).width();
    for attribute in attributes {
        if let Some(setter) = setter(spelling, &attribute.name) {
            width += setter.len() + ".()".len() + speller.width(&attribute.value);
        }
    }
    for slot in given_slots {
        if spelling.schema.input(slot).is_some_and(|formal| formal.presence == Presence::Optional) {
            width += spelling.inputs[slot].len();
        }
    }
    width
}

/// The setter for an attribute, unless the attribute is an argument of the function.
fn setter<'a>(spelling: &'a Spelling, attribute: &str) -> Option<&'a str> {
    let index = spelling.schema.attributes.iter().position(|declared| declared.name == attribute)?;
    (spelling.positional_attribute != Some(index)).then(|| spelling.attributes[index].as_str())
}

fn function(speller: &Speller, spelling: &Spelling, first_generic: Option<&ValueType>) -> Expr {
    let mut path = match spelling.schema.domain {
        "" if !spelling.needs_turbofish => return name(&spelling.function),
        "" => spelling.function.clone(),
        domain => {
            format!("{}::{}", module_name(domain, speller.blueprint.tree.graph.opsets[domain]), spelling.function)
        }
    };
    if spelling.needs_turbofish {
        path += &format!("::<{}{}>", types::kind(first_generic), ", _".repeat(spelling.generics.len() - 1));
    }
    code(path)
}

/// Asks for a suffix on each literal whose type neither the function nor another argument settles.
fn with_open_types_stated<'a>(spelling: &Spelling, operands: &'a [Option<Expression>]) -> Vec<Option<Operand<'a>>> {
    let mut settled: Vec<&str> = Vec::new();
    if spelling.needs_turbofish {
        settled.push(spelling.generics[0]);
    }
    for (slot, operand) in operands.iter().enumerate() {
        if let (Some(formal), Some(operand)) = (spelling.schema.input(slot), operand)
            && formal.presence != Presence::Optional
            && !settled.contains(&formal.kind)
            && !matches!(operand, Expression::Literal(constant) if literal::has_open_type(constant))
        {
            settled.push(formal.kind);
        }
    }
    let mut stated = Vec::new();
    for (slot, operand) in operands.iter().enumerate() {
        let (Some(formal), Some(expression)) = (spelling.schema.input(slot), operand) else {
            stated.push(None);
            continue;
        };
        let states_type = match spelling.binding(formal) {
            Binding::Fixed(_) => false,
            Binding::Generic(generic) if settled.contains(&generic) => false,
            Binding::Generic(generic) => {
                settled.push(generic);
                true
            }
            Binding::Anonymous => true,
        };
        stated.push(Some(Operand { expression, states_type }));
    }
    stated
}

fn raw_call(speller: &Speller, call: &OperatorCall, domain: &str, name: &str) -> Expr {
    let operands = call.operands.iter().map(|operand| operand.as_ref().map(Operand::plain)).collect();
    let arguments = vec![Expr::Text(domain.into()), Expr::Text(name.into()), operand_list(speller, operands, false)];
    let mut spelled = code("raw").call(arguments);
    for attribute in &call.attributes {
        let setter = match attribute.form {
            Form::Tensor => "tensor_attribute",
            Form::Type => "type_attribute",
            Form::Encoded => "encoded_attribute",
            _ => "attribute",
        };
        spelled =
            spelled.method(setter, vec![Expr::Text(attribute.name.clone()), speller.expression(&attribute.value)]);
    }
    for subgraph in &call.subgraphs {
        let arguments = vec![Expr::Text(subgraph.name.clone()), speller.expression(&subgraph.closure)];
        spelled = with_declarations(spelled.method("graph_attribute", arguments), &subgraph.declared);
    }
    spelled
}

/// Adds the setters for what the latest subgraph declares of its parameters and results.
fn with_declarations(mut call: Expr, declared: &BodyDeclarations) -> Expr {
    for (setter, names) in [("param_names", &declared.param_names), ("result_names", &declared.result_names)] {
        if !names.is_empty() {
            call = call.method(setter, vec![Expr::Array(names.iter().cloned().map(Expr::Text).collect())]);
        }
    }
    for (setter, shapes) in [("param_shape", &declared.params), ("result_shape", &declared.results)] {
        for (position, shape) in shapes {
            call = call.method(setter, vec![code(position), types::shape(shape)]);
        }
    }
    call
}

pub(super) fn subgraph_results(speller: &Speller, results: &[Expression], is_uniform: bool) -> Expr {
    operand_list(speller, results.iter().map(|result| Some(Operand::plain(result))).collect(), is_uniform)
}

/// A tuple of operands or, past the longest tuple, an array of values. `is_uniform` says that they have one type.
fn operand_list(speller: &Speller, operands: Vec<Option<Operand>>, is_uniform: bool) -> Expr {
    if is_uniform && let Some(joined) = joined_lists(speller, &operands) {
        return joined;
    }
    if operands.len() <= LONGEST_TUPLE {
        let item = |operand: Option<Operand>| operand.map_or_else(|| code("Absent"), |operand| operand.spell(speller));
        return Expr::Tuple(operands.into_iter().map(item).collect());
    }
    let item = |operand: Option<Operand>| match operand {
        Some(operand) if is_uniform => speller.value_of(operand.expression),
        Some(operand) => speller.value_of(operand.expression).method("assume::<Untyped>", Vec::new()),
        None => code("Value::from(Absent)"),
    };
    Expr::Array(operands.into_iter().map(item).collect())
}

/// The operands as one `Vec`, if they hold all of a list that a loop has filled.
fn joined_lists(speller: &Speller, operands: &[Option<Operand>]) -> Option<Expr> {
    let operands: Vec<&Expression> =
        operands.iter().map(|operand| Some((*operand)?.expression)).collect::<Option<_>>()?;
    let whole_list = |rest: &[&Expression]| {
        let &Expression::Item(list, 0) = rest[0] else { return None };
        let items = rest.get(..speller.variables[list].length?)?;
        items
            .iter()
            .enumerate()
            .all(|(index, item)| **item == Expression::Item(list, index))
            .then_some((list, items.len()))
    };
    let (mut lists, mut loose, mut rest) = (Vec::new(), Vec::new(), &operands[..]);
    while let [first, others @ ..] = rest {
        let Some((list, length)) = whole_list(rest) else {
            loose.push(*first);
            rest = others;
            continue;
        };
        lists.push((std::mem::take(&mut loose), list));
        rest = &rest[length..];
    }
    let vec_of = |items: &[&Expression]| {
        (!items.is_empty()).then(|| Expr::vec_of(items.iter().map(|item| speller.value_of(item)).collect()))
    };
    let mut parts = Vec::new();
    for (before, list) in &lists {
        parts.extend(vec_of(before));
        parts.push(speller.variable(*list).method("clone", Vec::new()));
    }
    parts.extend(vec_of(&loose).filter(|_| !lists.is_empty()));
    if parts.len() > 1 { Some(Expr::Array(parts).method("concat", Vec::new())) } else { parts.pop() }
}
