//! Spells a module's struct, and the `load` that fills it.

use super::{
    Speller, config,
    items::{self, Declared},
    literal, types,
};
use crate::{
    graph::Role,
    lift::{
        loading::{FieldKeys, Loading},
        module::{Field, HeldModules, HeldWeight, Holds, Term},
        program::{Braces, Expr, FnItem, Item, Stmt, code, name},
        tree::LoopForm,
    },
};

/// The time to compile a struct expression grows with the square of its `?`s, so a wider one is built from variables.
const MOST_LOADED_IN_PLACE: usize = 64;

pub(super) fn struct_item(speller: &Speller) -> Item {
    let mut fields = Vec::new();
    for (name, field) in speller.names.fields.iter().zip(&speller.module().fields) {
        fields.push(Declared { name: name.clone(), kind: field_type(speller, field) });
    }
    fields.extend(kept_parameters(speller));
    items::plain_struct(&speller.blueprint.type_names.item[speller.class], &fields)
}

/// The parameters that the struct keeps for `forward`.
fn kept_parameters(speller: &Speller) -> Vec<Declared> {
    let mut kept = Vec::new();
    for (id, parameter) in speller.module().parameters.iter_enumerated() {
        if parameter.is_used_in_forward && !speller.is_in_kept_config(id) {
            kept.push(Declared {
                name: speller.names.parameters[id].clone(),
                kind: code(types::of_parameter(parameter)),
            });
        }
    }
    if speller.blueprint.keeps_config(speller.class) {
        kept.extend(config::declared(speller.blueprint, speller.class, &speller.callees[speller.class]).pop());
    }
    kept
}

fn field_type(speller: &Speller, field: &Field) -> Expr {
    let kind = match &field.holds {
        Holds::Weight(weight) => code(format!("Weight<{}>", weight.column[0].stored.element)),
        Holds::Modules(held) => {
            let item = name(&speller.blueprint.type_names.item[held.class]);
            if held.form == LoopForm::Shared { item } else { item.after("Vec<").before(">") }
        }
    };
    if field.condition.is_some() { kind.after("Option<").before(">") } else { kind }
}

pub(super) fn function(speller: &Speller, loading: &Loading) -> FnItem {
    let (blueprint, class, module) = (speller.blueprint, speller.class, speller.module());
    let (mut statements, mut fields) = (Vec::new(), Vec::new());
    for (id, field) in module.fields.iter_enumerated() {
        let (own_name, keys) = (&speller.names.fields[id], &loading.fields[class][id]);
        let mut value = match &field.holds {
            Holds::Weight(held) => weight(speller, held, keys),
            Holds::Modules(held) => modules(speller, loading, held, &keys.keys),
        };
        if let Some(condition) = &field.condition {
            let some = Braces::of(code("Some").call(vec![value]));
            value = Expr::If(Box::new(term(speller, condition)), some, Braces::of(code("None")));
        }
        // A variable named `weights` would hide the parameter.
        if module.fields.len() > MOST_LOADED_IN_PLACE && own_name != "weights" {
            statements.push(Stmt::Let(name(own_name).typed(field_type(speller, field)), value));
            value = name(own_name);
        }
        fields.push((own_name.clone(), value));
    }
    for parameter in kept_parameters(speller) {
        fields.push((parameter.name.clone(), Expr::Name(parameter.name)));
    }
    let mut params = vec![code(if module.fields.is_empty() { "_: &Weights" } else { "weights: &Weights" })];
    params.extend(items::declaration(None, &config::declared(blueprint, class, &speller.callees[class])));
    let result = code("Ok").call(vec![Expr::Struct("Self".into(), fields)]);
    let mut body = Braces { statements, ..Braces::of(result) };
    let unpacked =
        config::unpack(speller, name(&speller.names.config), |id| body.mentions(&speller.names.parameters[id]));
    body.statements.splice(0..0, unpacked);
    FnItem { doc: None, is_public: false, name: "load".into(), params, result: Some(code("Result<Self>")), body }
}

/// In `load` a parameter is an argument, and not yet a field.
fn term(speller: &Speller, term: &Term) -> Expr {
    literal::term(term, &|id| name(&speller.names.parameters[id]))
}

fn weight(speller: &Speller, held: &HeldWeight, keys: &FieldKeys) -> Expr {
    let from = if keys.is_shared { name("weights").method("root", Vec::new()) } else { name("weights") };
    let key = Expr::Text(keys.keys[0].clone());
    let sizes = Expr::Array(held.shape.iter().map(|size| term(speller, size)).collect());
    let loaded = match &held.column[0].role {
        Role::Input(admitted) => from.method("input", vec![key, sizes, types::shape(admitted)]),
        _ => from.method("load", vec![key, sizes]),
    };
    loaded.before("?")
}

fn modules(speller: &Speller, loading: &Loading, held: &HeldModules, keys: &[String]) -> Expr {
    match (held.form, &held.end) {
        (LoopForm::Numbered(start), Some(end)) => {
            let each = if held.arguments[0].is_empty() {
                load_path(speller, held)
            } else {
                Expr::Closure(vec![name("w")], Braces::of(load_call(speller, held, 0, name("w"))))
            };
            let numbers = term(speller, end).after(&format!("{start}.."));
            name("weights").method("list", vec![Expr::Text(keys[0].clone()), numbers, each]).before("?")
        }
        (LoopForm::Listed, _) => {
            Expr::vec_of(keys.iter().enumerate().map(|(item, key)| module(speller, loading, held, item, key)).collect())
        }
        _ => module(speller, loading, held, 0, &keys[0]),
    }
}

/// Loads one item of a field by itself.
fn module(speller: &Speller, loading: &Loading, held: &HeldModules, item: usize, key: &str) -> Expr {
    let number = loading.given_number(speller.blueprint.tree, &speller.blueprint.modules, held.column[0][item]);
    let mut from = name("weights");
    if !key.is_empty() {
        from = from.method("at", vec![Expr::Text(key.into())]);
    }
    if let Some(number) = number {
        from = from.method("numbered", vec![code(number)]);
    }
    if !key.is_empty() || number.is_some() {
        from = from.after("&");
    }
    load_call(speller, held, item, from).before("?")
}

fn load_path(speller: &Speller, held: &HeldModules) -> Expr {
    name(&speller.blueprint.type_names.item[held.class]).before("::load")
}

fn load_call(speller: &Speller, held: &HeldModules, item: usize, from: Expr) -> Expr {
    let mut arguments =
        config::arguments(speller, held.class, &held.arguments[item], &|id| name(&speller.names.parameters[id]));
    arguments.insert(0, from);
    load_path(speller, held).call(arguments)
}
