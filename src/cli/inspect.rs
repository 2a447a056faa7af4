//! `onnx-lift inspect`: describes a model as text, as JSON or as a picture of its modules.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use serde_json::{Value as Json, json};

use super::two_sides::find_places;
use crate::{
    Dim, Port, Result, Shape, ValueType,
    graph::{
        Graph, Stored,
        decode::{Decoded, decode_every_value, decode_file},
        proto::text,
    },
    infer::{Facts, Inference},
    lift::outline::{self, Outline},
    runner::{
        args::{InspectFlags, is_source},
        console::print,
        costs::Costs,
    },
    tidy::tidy_with_all_constraints,
};

pub(super) fn run(flags: &InspectFlags) -> Result<bool> {
    let is_source = is_source(&flags.file);
    match flags {
        InspectFlags { dot: true, .. } if is_source => bail!(Usage, "--dot draws a model; name the .onnx file"),
        _ if is_source => super::run::run(&[&flags.file], None),
        _ if flags.weights.model.is_some() || !flags.weights.overrides.is_empty() => {
            bail!(Usage, "--model and --override give a source its weights; name the .rs file, or leave them out")
        }
        _ => show_model(flags).map(|()| true),
    }
}

fn show_model(flags: &InspectFlags) -> Result<()> {
    let model = decode_file(&flags.file)?;
    let modules = outline::modules(&model.graph);
    let costs = || {
        let tidied = tidy_with_all_constraints(&model.graph)?;
        let graph = tidied.as_ref().unwrap_or(&model.graph);
        Costs::of(graph, &find_places(graph)?, &flags.dims)
    };
    let report = match flags {
        InspectFlags { dot: true, .. } => {
            format!("digraph model {{\n  compound=true;\n  node [shape=box];\n{}}}\n", dot(&modules, "m", 1))
        }
        InspectFlags { json: true, .. } => {
            format!("{:#}\n", as_json(&model, &modules, &costs()?, &decode_every_value(&flags.file)?))
        }
        _ => as_text(&model, &modules, &costs()?),
    };
    print(report).map(drop)
}

/// The most used first.
fn operators(graph: &Graph) -> Vec<(String, usize)> {
    let mut counts = BTreeMap::new();
    graph.body.for_each_node(&mut |node| *counts.entry((node.op.domain(), node.op.name())).or_insert(0) += 1);
    let name = |domain: &str, name: &str| if domain.is_empty() { name.into() } else { format!("{domain}::{name}") };
    let mut counts: Vec<_> =
        counts.into_iter().map(|((domain, operator), count)| (name(domain, operator), count)).collect();
    counts.sort_by_key(|(_, count)| Reverse(*count));
    counts
}

/// The largest first.
fn weights(graph: &Graph) -> Vec<&Arc<Stored>> {
    let mut weights = BTreeMap::new();
    graph.body.for_each_constant(&mut |constant| {
        weights.extend((!constant.is_literal()).then_some((&constant.stored.name, &constant.stored)))
    });
    let mut weights: Vec<_> = weights.into_values().collect();
    weights.sort_by_key(|weight| Reverse(weight.byte_size()));
    weights
}

fn opsets(graph: &Graph) -> impl Iterator<Item = (&str, i64)> {
    graph
        .used_opsets()
        .into_iter()
        .map(|(domain, version)| (if domain.is_empty() { "ai.onnx" } else { domain }, version))
}

fn producer(model: &Decoded) -> String {
    format!("{} {}", text(model.header.producer_name()), text(model.header.producer_version())).trim().into()
}

fn as_text(model: &Decoded, modules: &Outline, costs: &Costs) -> String {
    let graph = &model.graph;
    let section = |title: String, lines: Vec<String>| {
        format!("\n{title}\n{}", lines.iter().map(|line| format!("  {line}\n")).collect::<String>())
    };
    let ports = |title: &str, ports: &[Port]| match ports {
        [] => String::new(),
        _ => section(title.into(), ports.iter().map(|port| format!("{}: {port}", port.name.escape_debug())).collect()),
    };
    let (operators, weights) = (operators(graph), weights(graph));
    let opsets: Vec<String> =
        opsets(graph).map(|(domain, version)| format!("{} {version}", domain.escape_debug())).collect();
    let weight = |weight: &&Arc<Stored>| {
        format!("{:>12}  {}: {}", weight.byte_size(), weight.name.escape_debug(), weight.describe())
    };
    let total: u128 = weights.iter().map(|weight| weight.byte_size() as u128).sum();
    [
        format!(
            "Producer: {}\nOpsets: {}\nFingerprint: {}\n",
            producer(model).escape_debug(),
            opsets.join(", "),
            model.fingerprint()
        ),
        ports("Inputs", &graph.inputs),
        ports("Inputs with a default", &graph.overridable()),
        ports("Outputs", &graph.outputs),
        section(
            format!("Operators ({} nodes, without constants)", modules.nodes),
            operators.iter().map(|(name, count)| format!("{count:>6}  {}", name.escape_debug())).collect(),
        ),
        section(format!("Weights ({}, {total} bytes)", weights.len()), weights.iter().map(weight).collect()),
        section("Modules".into(), module_lines(modules)),
        section("Costs".into(), costs.lines()),
        section("Graph".into(), graph.typed_listing().lines().map(String::from).collect()),
    ]
    .concat()
}

fn label(module: &Outline) -> String {
    let scope = if module.scope.is_empty() { String::new() } else { format!("{}: ", module.scope.escape_debug()) };
    let repeats = if module.repeats > 1 { format!(" x {}", module.repeats) } else { String::new() };
    format!("{scope}{}{repeats}", module.item)
}

fn module_lines(module: &Outline) -> Vec<String> {
    let own = format!("{} ({} nodes, {} weights)", label(module), module.nodes, module.weights);
    std::iter::once(own).chain(module.children.iter().flat_map(module_lines).map(|line| format!("  {line}"))).collect()
}

/// A module with children is a cluster, which arrows reach through an invisible node inside it.
fn dot(module: &Outline, id: &str, depth: usize) -> String {
    let (indent, label) = ("  ".repeat(depth), label(module).replace('\\', "\\\\").replace('"', "\\\""));
    if module.children.is_empty() {
        return format!("{indent}{id} [label=\"{label}\"];\n");
    }
    let mut text = format!(
        "{indent}subgraph cluster_{id} {{\n{indent}  label=\"{label}\";\n{indent}  {id} [shape=point, style=invis];\n"
    );
    text.extend(
        module.children.iter().enumerate().map(|(child, inner)| dot(inner, &format!("{id}_{child}"), depth + 1)),
    );
    for &(from, to) in &module.edges {
        let clip = |end: &str, child: usize| {
            if module.children[child].children.is_empty() {
                String::new()
            } else {
                format!("{end}=cluster_{id}_{child} ")
            }
        };
        text += &format!("{indent}  {id}_{from} -> {id}_{to} [{}{}];\n", clip("ltail", from), clip("lhead", to));
    }
    text + &indent + "}\n"
}

/// The inferred shape of each tensor, by its name.
fn shapes(model: &Decoded, inference: &Inference) -> Json {
    let mut by_name: BTreeMap<&str, Facts> = BTreeMap::new();
    for (name, operand) in &model.names {
        if model.graph.type_of(operand).is_some_and(|kind| !matches!(kind, ValueType::Tensor(_))) {
            continue;
        }
        let facts = inference.of_operand(operand);
        // Two subgraphs may each have a value of one name.
        by_name.entry(name).and_modify(|other| *other = other.either(&facts)).or_insert(facts);
    }
    by_name.into_iter().map(|(name, facts)| (name, shape_as_json(&facts.to_shape()))).collect()
}

fn shape_as_json(shape: &Shape) -> Json {
    let dim = |dim: &Dim| match dim {
        Dim::Fixed(size) => json!(size),
        Dim::Named(name) => json!(name),
        Dim::Unknown => Json::Null,
    };
    json!(shape.dims().map(|dims| dims.iter().map(dim).collect::<Json>()))
}

/// `whole` is the same model with the names of all its values.
fn as_json(model: &Decoded, modules: &Outline, costs: &Costs, whole: &Decoded) -> Json {
    fn module(own: &Outline) -> Json {
        let children: Json = own.children.iter().map(module).collect();
        json!({ "scope": own.scope, "item": own.item, "repeats": own.repeats, "nodes": own.nodes, "weights": own.weights, "children": children })
    }
    let port = |port: &Port| {
        let shape = shape_as_json(&port.shape);
        json!({ "name": port.name, "type": port.kind.as_ref().map(ToString::to_string), "shape": shape })
    };
    let weight = |weight: &Arc<Stored>| json!({ "name": weight.name, "type": weight.element.to_string(), "shape": weight.shape, "bytes": weight.byte_size() });
    let (graph, inference) = (&model.graph, Inference::of(&whole.graph));
    json!({
        "producer": producer(model),
        "opsets": opsets(graph).collect::<Json>(),
        "fingerprint": model.fingerprint().to_string(),
        "inputs": graph.inputs.iter().map(port).collect::<Json>(),
        "optional_inputs": graph.overridable().iter().map(port).collect::<Json>(),
        "outputs": graph.outputs.iter().map(port).collect::<Json>(),
        "operators": operators(graph).into_iter().collect::<Json>(),
        "weights": weights(graph).into_iter().map(weight).collect::<Json>(),
        "modules": module(modules),
        "costs": costs.as_json(),
        "shapes": shapes(whole, &inference),
        "conflicts": inference.conflicts.iter().map(ToString::to_string).collect::<Json>(),
        "graph": graph.typed_listing().lines().collect::<Json>(),
    })
}
