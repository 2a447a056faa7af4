//! Builds small graphs for unit tests from one line of text.
//!
//! Statements are separated by `;`. An input is `x: [n, 3]` or `ids: i64[n]`, and a node is `y = Add(x, 1.0, axis=0)`.
//! An operand is a name, `_` for a gap, a literal such as `2`, `0.5` or `[0, -1]`, or a weight such as `w[3, 4]` or `i8[3]`.
//! An operator of `com.microsoft` starts with `ms.`.
//! An attribute may also be `'text'`, or a subgraph in braces. A body returns its last value, or the names that it ends in.

use std::{collections::HashMap, sync::Arc};

use super::{Attribute, Body, Constant, Graph, Node, NodeSource, Op, Operand, Port, Role, Site, Stored};
use crate::{
    Dim, ElementType, Shape, ValueType,
    schema::{Form, table},
};

const OPSET: i64 = 23;

pub(crate) fn graph(text: &str) -> Graph {
    let mut graph = Graph { opsets: [(String::new(), OPSET)].into(), ..Graph::default() };
    graph.body = body(&mut graph, text, HashMap::new());
    let port = |value: &super::ValueId| {
        let info = &graph.values[*value];
        Port { name: super::proto::text(&info.name), kind: info.kind.clone(), shape: info.shape.clone() }
    };
    graph.inputs = graph.body.params.iter().map(port).collect();
    graph.outputs = graph.body.results.iter().filter_map(Operand::value).map(|value| port(&value)).collect();
    graph
}

type Names = HashMap<String, Operand>;

fn body(graph: &mut Graph, text: &str, mut names: Names) -> Body {
    let mut body = Body::default();
    for statement in split(text, ';') {
        if let Some((name, call)) = statement.split_once(" = ").filter(|(name, _)| !name.contains(':')) {
            let node = node(graph, name, call, &names);
            body.results = node.outputs.iter().flatten().copied().map(Operand::Value).collect();
            names.extend(split(name, ',').into_iter().map(String::from).zip(body.results.clone()));
            body.nodes.push(node);
        } else if let Some((name, declared)) = statement.split_once(": ") {
            let (element, dims) = declared.trim_end_matches(']').split_once('[').unwrap();
            let element = ElementType::from_name(element).unwrap_or(ElementType::F32);
            let value = graph.add_value(name.to_owned().into(), Some(ValueType::Tensor(element)));
            let dim = |dim: &str| dim.parse().map_or(Dim::from(dim), Dim::Fixed);
            graph.values[value].shape = Shape(Some(split(dims, ',').into_iter().map(dim).collect()));
            names.insert(name.into(), Operand::Value(value));
            body.params.push(value);
        } else {
            body.results = split(statement, ',').into_iter().map(|name| names[name].clone()).collect();
        }
    }
    body
}

fn node(graph: &mut Graph, outputs: &str, call: &str, names: &Names) -> Node {
    let (operator, arguments) = call.strip_suffix(')').and_then(|call| call.split_once('(')).unwrap();
    let (domain, name) = operator.strip_prefix("ms.").map_or(("", operator), |name| ("com.microsoft", name));
    let schema = table::find(domain, name, OPSET).unwrap_or_else(|| panic!("there is no operator `{operator}`"));
    let (mut inputs, mut attributes) = (Vec::new(), Vec::new());
    for argument in split(arguments, ',') {
        let Some((name, value)) = argument.split_once('=') else {
            let operand = || names.get(argument).cloned().unwrap_or_else(|| Operand::Constant(constant(argument)));
            inputs.push((argument != "_").then(operand));
            continue;
        };
        let value = match schema.attribute(name).unwrap().form {
            Form::Graph => Attribute::Graph(body(graph, &value[1..value.len() - 1], names.clone())),
            form => Attribute::Data(form, constant(value)),
        };
        attributes.push((name.to_owned().into(), value));
    }
    let values: Vec<_> =
        split(outputs, ',').iter().map(|name| graph.add_value(name.to_string().into(), None)).collect();
    let mut node = Node {
        op: Op::Known(schema),
        inputs,
        attributes,
        outputs: values.iter().copied().map(Some).collect(),
        source: NodeSource::at(Site::caller()),
    };
    for (value, kind) in values.into_iter().zip(graph.settle(&mut node).unwrap()) {
        graph.values[value].kind = kind;
    }
    node
}

fn constant(text: &str) -> Constant {
    if let Some(text) = text.strip_prefix('\'') {
        return Constant::literal(Stored::strings(Vec::new(), vec![text.trim_end_matches('\'').to_owned().into()]));
    }
    let (name, list) = text.trim_end_matches(']').split_once('[').unwrap_or(("", text));
    let items = split(list, ',');
    if !name.is_empty() {
        let shape: Vec<usize> = items.iter().map(|size| size.parse().unwrap()).collect();
        let element = ElementType::from_name(name).unwrap_or(ElementType::F32);
        let zeros = vec![0; element.byte_size(&shape).unwrap()];
        let stored = Stored { name: name.into(), ..Stored::new(element, shape, zeros) };
        return Constant { stored: Arc::new(stored), role: Role::Weight };
    }
    let shape = if text.starts_with('[') { vec![items.len()] } else { Vec::new() };
    Constant::literal(match text.contains('.') {
        true => Stored::floats(shape, &items.iter().map(|item| item.parse().unwrap()).collect::<Vec<_>>()),
        false => Stored::ints(shape, &items.iter().map(|item| item.parse().unwrap()).collect::<Vec<_>>()),
    })
}

/// The parts between the separators that stand outside all brackets and quotes.
fn split(text: &str, separator: char) -> Vec<&str> {
    let (mut depth, mut is_quoted) = (0, false);
    let is_cut = |character: char| {
        match character {
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => depth -= 1,
            '\'' => is_quoted = !is_quoted,
            _ => {}
        }
        character == separator && depth == 0 && !is_quoted
    };
    text.split(is_cut).map(str::trim).filter(|part| !part.is_empty()).collect()
}
