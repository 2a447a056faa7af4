//! Small graphs for the tests of the passes, and the earlier passes that a test needs to reach its own.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{
    Style,
    blueprint::{Blueprint, Definition},
    define_functions, find_structure, group_nodes,
    loading::Loading,
    make_blueprint,
    ports::PortFields,
    structure::group,
    tree::{self, ByClass, Tree},
    weight_names::WeightNames,
};
use crate::{
    ElementType, Port, Shape, ValueType,
    graph::{Attribute, Constant, Graph, Node, NodeLabel, NodeSource, Op, Operand, Role, Stored},
    schema::{Form, table},
};

const OPSET: i64 = 18;

/// Builds a graph from lines such as `y = /scope/Softmax x axis=1`. Its inputs are floats, and lists have spaces.
///
/// An operand is a value, a literal such as `2`, `2.0` or `[2,3]`, or else the name of a weight of shape `[2, 2]`.
pub(super) fn graph(inputs: &str, lines: &str, outputs: &str) -> Graph {
    let mut graph = Graph::default();
    graph.opsets.insert(String::new(), OPSET);
    let mut known: FxHashMap<&str, Operand> = FxHashMap::default();
    let port = |name: &str, kind| Port { name: name.into(), kind, shape: Shape::ANY };
    for name in inputs.split_whitespace() {
        let kind = Some(ValueType::Tensor(ElementType::F32));
        let value = graph.add_value(Default::default(), kind.clone());
        graph.body.params.push(value);
        graph.inputs.push(port(name, kind));
        known.insert(name, Operand::Value(value));
    }
    for line in lines.split([';', '\n']).filter(|line| !line.trim().is_empty()) {
        let [result, "=", label, operands @ ..] = &line.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("`{line}` is no node")
        };
        let mut node = node(label);
        for &operand in operands {
            match operand.split_once('=') {
                Some((name, int)) => {
                    node.attributes.push((name.to_owned().into(), Attribute::Data(Form::Int, constant(int))))
                }
                None => node
                    .inputs
                    .push(Some(known.entry(operand).or_insert_with(|| Operand::Constant(constant(operand))).clone())),
            }
        }
        let value = graph.add_value(Default::default(), None);
        node.outputs.push(Some(value));
        graph.values[value].kind = graph.settle(&mut node).unwrap().remove(0);
        graph.body.nodes.push(node);
        known.insert(result, Operand::Value(value));
    }
    for name in outputs.split_whitespace() {
        graph.outputs.push(port(name, graph.type_of(&known[name])));
        graph.body.results.push(known[name].clone());
    }
    graph
}

/// A graph from `x` to `y` of `count` layers. In a layer's lines, `#` is its number, and `IN` and `OUT` are its values.
pub(super) fn layers(count: usize, lines: impl Fn(usize) -> String) -> Graph {
    let value = |number: usize| match number {
        0 => "x".into(),
        _ if number == count => "y".into(),
        _ => format!("v{number}"),
    };
    let mut all = String::new();
    for number in 0..count {
        let layer = lines(number).replace('#', &number.to_string());
        all += &(layer.replace("IN", &value(number)).replace("OUT", &value(number + 1)) + ";");
    }
    graph("x", &all, "y")
}

/// Three layers that each hold a matrix and a scale.
pub(super) fn numbered_layers() -> Graph {
    layers(3, |_| {
        "a = /layers.#/MatMul IN layers.#.weight; b = /layers.#/Mul a layers.#.scale; OUT = /layers.#/Relu b".into()
    })
}

/// Two named modules that differ in their weight and in a factor.
pub(super) fn scaled_modules() -> Graph {
    let lines = "a = /query/MatMul x query.weight; b = /query/Mul a 2.0; c = /query/Add b 1.0
                 d = /key/MatMul c key.weight; e = /key/Mul d 3.0; y = /key/Add e 1.0";
    graph("x", lines, "y")
}

fn node(label: &str) -> Node {
    let schema = table::find("", label.rsplit('/').next().unwrap(), OPSET).unwrap();
    let source =
        NodeSource::File(Arc::new(NodeLabel { name: label.to_owned().into(), torch_scopes: None, caller: None }));
    Node { op: Op::Known(schema), inputs: Vec::new(), attributes: Vec::new(), outputs: Vec::new(), source }
}

fn constant(text: &str) -> Constant {
    if let Ok(int) = text.parse() {
        return Constant::literal(Stored::ints(Vec::new(), &[int]));
    }
    if let Ok(float) = text.parse() {
        return Constant::literal(Stored::floats(Vec::new(), &[float]));
    }
    if text.starts_with('[') {
        let ints: Vec<i64> = text.trim_matches(['[', ']']).split(',').map(|int| int.parse().unwrap()).collect();
        return Constant::literal(Stored::ints(vec![ints.len()], &ints));
    }
    let stored = Stored { name: text.into(), ..Stored::floats(vec![2, 2], &[0.0; 4]) };
    Constant { stored: Arc::new(stored), role: Role::Weight }
}

/// The text of the tree after grouping and one more pass.
pub(super) fn tree_after(graph: &Graph, pass: impl FnOnce(&mut Tree, &PortFields)) -> String {
    let mut tree = group::by_scope(graph, &WeightNames::of(graph), Style::Structured);
    pass(&mut tree, &PortFields::of(graph, Style::Structured));
    tree::text::tree(&tree)
}

/// What the passes before the emitter make of a graph.
pub(super) struct Made<'a, 'g> {
    pub blueprint: Blueprint<'a, 'g>,
    pub loading: Loading,
    pub definitions: ByClass<Definition>,
}

pub(super) fn made<T>(graph: &Graph, look: impl FnOnce(&Made) -> T) -> T {
    let (weight_names, mut unified) = (WeightNames::of(graph), None);
    let mut tree = group_nodes(graph, &weight_names, Style::Structured, &mut unified);
    let ports = PortFields::of(tree.graph, Style::Structured);
    find_structure(&mut tree, &ports, Style::Structured);
    super::unify::absent::set_aside(&mut tree);
    let (blueprint, loading) = make_blueprint(&tree, &ports, &weight_names, Style::Structured);
    let definitions = define_functions(&blueprint);
    look(&Made { blueprint, loading, definitions })
}

/// Compares a dump with the lines that it should have, indents aside.
#[track_caller]
pub(super) fn assert_lines(dump: &str, expected: &[&str]) {
    assert_eq!(dump.lines().map(str::trim).collect::<Vec<_>>(), expected);
}
