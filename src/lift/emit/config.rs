//! Spells how a module gets its parameters: one by one, with a label on the last, or in a config.

use super::{
    Speller,
    items::{self, Declared},
    literal::{self, SpellParameter},
    types,
};
use crate::lift::{
    blueprint::{Blueprint, Definition},
    conventions::configs::{default_of, plain_count},
    module::{ParameterId, Term},
    program::{Expr, Item, Stmt, StructItem, code, name},
    tree::ClassId,
};

/// What a module's `load`, or the module itself if it is a function, declares for its parameters.
pub(super) fn declared(blueprint: &Blueprint, class: ClassId, definition: &Definition) -> Vec<Declared> {
    let (module, names) = (&blueprint.modules[class], &definition.names);
    let mut declared = Vec::new();
    for (own_name, parameter) in names.parameters.iter().zip(&module.parameters) {
        declared.push(Declared { name: own_name.clone(), kind: code(types::of_parameter(parameter)) });
    }
    if let Some(config) = blueprint.configs.of(class) {
        declared.truncate(plain_count(module));
        declared.push(Declared { name: names.config.clone(), kind: name(&config.name) });
    } else if let (Some(label), Some(last)) = (blueprint.configs.label(class), declared.last_mut()) {
        *last = Declared { name: format!("{}({})", label.name, last.name), kind: name(&label.name) };
    }
    declared
}

/// What a call passes for those.
pub(super) fn arguments(speller: &Speller, callee: ClassId, row: &[Term], parameter: SpellParameter) -> Vec<Expr> {
    let Blueprint { configs, modules, .. } = speller.blueprint;
    let mut arguments: Vec<Expr> = row.iter().map(|term| literal::term(term, parameter)).collect();
    if let (Some(label), Some(last)) = (configs.label(callee), arguments.last_mut()) {
        *last = name(&label.name).call(vec![last.clone()]);
    }
    let Some(config) = configs.of(callee) else { return arguments };
    arguments.truncate(plain_count(&modules[callee]));
    if configs.is_own(modules, speller.class, callee, row) {
        arguments.push(name(&speller.names.config));
    } else {
        let (values, defaults) = configs.stated(modules, callee, row);
        let given = values.iter().map(|(field, term)| (field.name.clone(), literal::term(term, parameter)));
        let rest = defaults.map(|defaults| (String::new(), name(defaults).after("..")));
        arguments.push(match defaults {
            Some(defaults) if values.is_empty() => name(defaults),
            _ => Expr::Struct(config.name.clone(), given.chain(rest).collect()),
        });
    }
    arguments
}

/// The statement that binds some fields of the module's config, unless none is wanted.
pub(super) fn unpack(speller: &Speller, from: Expr, is_wanted: impl Fn(ParameterId) -> bool) -> Option<Stmt> {
    let (module, config) = (speller.module(), speller.blueprint.configs.of(speller.class)?);
    let wanted = module.parameters.iter_enumerated().skip(plain_count(module)).filter(|(id, _)| is_wanted(*id));
    let mut fields: Vec<_> =
        wanted.map(|(id, field)| (field.name.clone(), name(&speller.names.parameters[id]))).collect();
    match fields.len() {
        0 => return None,
        count if count < config.fields.len() => fields.push((String::new(), code(".."))),
        _ => {}
    }
    Some(Stmt::Let(Expr::Struct(config.name.clone(), fields), from))
}

/// The label, or the config and its constants, if they stand with this module.
pub(super) fn items(blueprint: &Blueprint, class: ClassId) -> Vec<Item> {
    let label = blueprint.configs.label(class).filter(|label| label.class == class);
    if let (Some(label), Some(setting)) = (label, blueprint.modules[class].parameters.last()) {
        return vec![Item::Newtype { name: label.name.clone(), kind: types::of_parameter(setting) }];
    }
    let Some(config) = blueprint.configs.of(class).filter(|config| config.class == class) else { return Vec::new() };
    let fields = || config.fields.iter().map(|&field| &blueprint.modules[class].parameters[field]);
    let declared = fields().map(|field| Declared { name: field.name.clone(), kind: code(types::of_parameter(field)) });
    let declared = items::struct_item(&config.name, &declared.collect::<Vec<_>>());
    let mut items = vec![Item::Struct(StructItem { is_copy: config.is_passed_on, ..declared })];
    for constant in config.defaults.iter().chain(&config.pointwise) {
        let values = fields().filter_map(|field| Some((field.name.clone(), code(default_of(field)?))));
        let value = match &config.defaults {
            Some(defaults) if defaults != constant => code(defaults),
            _ => Expr::Struct(config.name.clone(), values.collect()),
        };
        items.push(Item::Constant { name: constant.clone(), kind: config.name.clone(), value });
    }
    items
}
