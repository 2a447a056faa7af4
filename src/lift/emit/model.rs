//! Spells what every source has: `ORIGIN`, `Model` and its `main_graph`.

use super::{Speller, load};
use crate::{
    graph::{
        Graph,
        constraints::{Constraint, ConstraintKind},
    },
    lift::{
        Options,
        function::Function,
        loading::Loading,
        program::{Braces, Expr, FnItem, Item, Stmt, code, name},
    },
};

pub(super) fn origin(graph: &Graph, options: &Options, has_aliases: bool) -> Expr {
    let mut opsets = Vec::new();
    for (domain, version) in graph.used_opsets() {
        let domain = if domain.is_empty() { "ai.onnx" } else { domain };
        opsets.push(Expr::Tuple(vec![Expr::Text(domain.into()), code(version)]));
    }
    let mut origin = code("Origin::new").call(vec![
        Expr::Text(options.file.clone()),
        Expr::Text(options.fingerprint.clone()),
        Expr::Array(opsets).after("&"),
    ]);
    if !graph.constraints.is_empty() {
        origin = origin.method("assumes", vec![code("ASSUMPTIONS")]);
    }
    if has_aliases {
        origin = origin.method("aliases", vec![code("ALIASES")]);
    }
    if let Some(path) = &options.embedded {
        origin = origin.method("embed", vec![code("include_weights!").call(vec![Expr::Text(path.clone())])]);
    }
    if let Some(path) = &options.plan {
        origin = origin.method("plan", vec![code("include_str!").call(vec![Expr::Text(path.clone())])]);
    }
    origin
}

/// The `Assumption` that states a constraint.
pub(super) fn emit_assumption(Constraint { dimension, inputs, kind }: &Constraint) -> Expr {
    let emit_names = |names: &[String]| Expr::Array(names.iter().cloned().map(Expr::Text).collect()).after("&");
    let (dimension, inputs) = (Expr::Text(dimension.clone()), emit_names(inputs));
    match kind {
        ConstraintKind::AtLeast(minimum) => code("Assumption::at_least").call(vec![dimension, inputs, code(minimum)]),
        ConstraintKind::Equal { or_one } => {
            let equal = code("Assumption::equal").call(vec![dimension, inputs]);
            if or_one.is_empty() { equal } else { equal.method("or_one", vec![emit_names(or_one)]) }
        }
    }
}

pub(super) fn items(speller: &Speller, function: &Function, loading: &Loading) -> Vec<Item> {
    let graph = speller.blueprint.tree.graph;
    let reads_inputs = graph.body.params.iter().any(|&input| speller.blueprint.is_read(input));
    let (inputs_type, inputs) = match (graph.inputs.is_empty(), reads_inputs) {
        (true, _) => ("type Inputs<S: Stage> = ();", "_: ()"),
        (false, false) => ("type Inputs<S: Stage> = Inputs<S>;", "_: Inputs"),
        (false, true) => ("type Inputs<S: Stage> = Inputs<S>;", "inputs: Inputs"),
    };
    let main_graph = FnItem {
        doc: None,
        is_public: false,
        name: "main_graph".into(),
        params: vec![code("&self"), code(inputs)],
        result: Some(code("Outputs")),
        body: main_body(speller, function),
    };
    let constants = vec!["const ORIGIN: Origin = ORIGIN;", inputs_type, "type Outputs<S: Stage> = Outputs<S>;"];
    let functions = vec![load::function(speller, loading), main_graph];
    vec![load::struct_item(speller), Item::Impl { header: code("Lifted for Model"), constants, functions }]
}

/// Unified branches stand once, in a closure that is traced for each of them.
fn main_body(speller: &Speller, function: &Function) -> Braces {
    let (blueprint, body) = (speller.blueprint, speller.block(&function.block));
    let Some(input) = blueprint.tree.flag.and_then(|flag| blueprint.ports.field_name(flag)) else { return body };
    let graph = Expr::Closure(vec![speller.variable(function.inputs[0]).typed(code("bool"))], body);
    let traced = |flag: bool| Expr::Closure(Vec::new(), Braces::of(name("graph").call(vec![code(flag)])));
    let result = code("branch").call(vec![code("inputs").member(name(input)), traced(true), traced(false)]);
    Braces { statements: vec![Stmt::Let(name("graph"), graph)], ..Braces::of(result) }
}
