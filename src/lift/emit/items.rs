//! Spells the items of a module: a function, or a struct with `load` and `forward`, and the bundles for either.

use super::{Speller, config, load, types};
use crate::graph::ValueId;
use crate::lift::{
    blueprint::{Blueprint, Definition},
    conventions::{Convention, slots::Slot},
    function::{Function, Mutability},
    loading::Loading,
    name::ROUND,
    program::{Expr, FnItem, Item, StructField, StructItem, code, name},
    sizes::comments,
    tree::ClassId,
};

const CACHE_FIELDS: [&str; 2] = ["key", "value"];

/// A parameter of a Rust function, or a field of a Rust struct.
pub(super) struct Declared {
    pub name: String,
    pub kind: Expr,
}

pub(super) fn of_module(speller: &Speller, function: &Function, loading: &Loading) -> Vec<Item> {
    let (blueprint, class) = (speller.blueprint, speller.class);
    let (convention, own_name) = (&blueprint.conventions[class], &blueprint.type_names.item[class]);
    let params = forward_params(blueprint, class, &speller.callees[class]);
    let mut results = Vec::new();
    for (name, slot) in convention.result_names.iter().zip(&convention.results) {
        results.push(Declared { name: name.clone(), kind: slot_type(blueprint, slot, &speller.module().outputs) });
    }

    let mut items = config::items(blueprint, class);
    if let Some(bundle) = &convention.input_bundle {
        items.push(plain_struct(bundle, &params));
    }
    let result = match &convention.result_bundle {
        Some(bundle) => {
            items.push(plain_struct(bundle, &results));
            name(bundle)
        }
        None => Expr::one_or_tuple(results.into_iter().map(|result| result.kind).collect()),
    };
    let mut forward = FnItem {
        doc: comments::of_module(blueprint, class, &speller.callees[class]),
        is_public: true,
        name: own_name.clone(),
        params: declaration(convention.input_bundle.as_deref(), &params),
        result: Some(result),
        body: speller.block(&function.block),
    };
    for (param, &variable) in forward.params.iter_mut().zip(&function.inputs) {
        if function.variables[variable].mutability == Mutability::Mutable {
            *param = param.clone().after("mut ");
        }
    }
    let (module, config) = (speller.module(), name(&speller.names.config));
    if !module.is_struct() || blueprint.keeps_config(class) {
        let from = if module.is_struct() { code("self").member(config) } else { config };
        let unpacked = config::unpack(speller, from, |id| module.parameters[id].is_used_in_forward);
        forward.body.statements.splice(0..0, unpacked);
    }
    if module.is_struct() {
        forward.name = "forward".into();
        forward.params.insert(0, code("&self"));
        let functions = vec![FnItem { is_public: true, ..load::function(speller, loading) }, forward];
        items.push(load::struct_item(speller));
        items.push(Item::Impl { header: name(own_name), constants: Vec::new(), functions });
    } else {
        items.push(Item::Function(forward));
    }
    items
}

/// What a call of a module passes: its inputs and, for a function, its parameters.
pub(super) fn forward_params(blueprint: &Blueprint, class: ClassId, definition: &Definition) -> Vec<Declared> {
    let mut params = Vec::new();
    for (&variable, slot) in definition.function.inputs.iter().zip(&blueprint.conventions[class].arguments) {
        let kind = slot_type(blueprint, slot, &blueprint.modules[class].inputs);
        params.push(Declared { name: definition.names.variables[variable].clone(), kind });
    }
    if blueprint.modules[class].takes_round {
        params.push(Declared { name: ROUND.into(), kind: code("i64") });
    }
    if !blueprint.modules[class].is_struct() {
        params.extend(config::declared(blueprint, class, definition));
    }
    params
}

fn slot_type(blueprint: &Blueprint, slot: &Slot, values: &[ValueId]) -> Expr {
    match (slot, &blueprint.cache) {
        (Slot::Cache { .. }, Some(cache)) => name(&cache.name),
        _ => code(types::spell(&blueprint.type_of(values[slot.first()]))),
    }
}

/// The struct for a cache, if some module takes or returns one.
pub(super) fn cache_item(blueprint: &Blueprint) -> Option<Item> {
    let cache = blueprint.cache.as_ref()?;
    let field = |name: &str| Declared { name: name.into(), kind: code(format!("Value<{}>", cache.element)) };
    Some(Item::Struct(StructItem { is_copy: true, ..struct_item(&cache.name, &CACHE_FIELDS.map(field)) }))
}

pub(super) fn cache(blueprint: &Blueprint, halves: Vec<Expr>) -> Expr {
    let name = blueprint.cache.as_ref().map_or(String::new(), |cache| cache.name.clone());
    Expr::Struct(name, CACHE_FIELDS.map(String::from).into_iter().zip(halves).collect())
}

/// The parameter list of a function. A bundle is one parameter, whose pattern takes it apart.
pub(super) fn declaration(bundle_name: Option<&str>, params: &[Declared]) -> Vec<Expr> {
    match bundle_name {
        Some(kind) => {
            vec![bundle(kind, params, params.iter().map(|param| name(&param.name)).collect()).typed(name(kind))]
        }
        None => params.iter().map(|param| name(&param.name).typed(param.kind.clone())).collect(),
    }
}

pub(super) fn bundle(name: &str, fields: &[Declared], values: Vec<Expr>) -> Expr {
    Expr::Struct(name.into(), fields.iter().map(|field| field.name.clone()).zip(values).collect())
}

/// The expression or pattern that holds one of these for each result of a module.
pub(super) fn results(convention: &Convention, results: Vec<Expr>) -> Expr {
    match &convention.result_bundle {
        Some(bundle) => Expr::Struct(bundle.clone(), convention.result_names.iter().cloned().zip(results).collect()),
        None => Expr::one_or_tuple(results),
    }
}

pub(super) fn struct_item(name: &str, fields: &[Declared]) -> StructItem {
    let field = |field: &Declared| StructField { name: field.name.clone(), kind: field.kind.clone() };
    StructItem { name: name.into(), is_copy: false, fields: fields.iter().map(field).collect() }
}

pub(super) fn plain_struct(name: &str, fields: &[Declared]) -> Item {
    Item::Struct(struct_item(name, fields))
}
