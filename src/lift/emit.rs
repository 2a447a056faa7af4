//! Spells the typed form in Rust, as a program tree. No other pass writes Rust.

mod config;
mod expression;
mod items;
mod literal;
mod load;
mod model;
mod operator;
mod ports;
mod types;

use std::{collections::BTreeSet, rc::Rc};

pub(super) use self::expression::Speller;
use super::{
    Options,
    blueprint::{Blueprint, Definition},
    function::{Expression, Operator, Part},
    loading::Loading,
    module::ModuleKind,
    program::{Alias, Item, Program},
    sizes::NamedSize,
    tree::{ByClass, ClassId, Tree, callees},
};
use crate::schema::spelling::module_name;

/// The items that define one module.
pub(super) struct Section {
    pub class: ClassId,
    pub items: Vec<Item>,
}

/// The sections of all modules, in the order of the file.
pub(super) fn sections(blueprint: &Blueprint, definitions: &ByClass<Definition>, loading: &Loading) -> Vec<Section> {
    let mut sections = Vec::new();
    for class in reading_order(blueprint.tree) {
        let Definition { function, names } = &definitions[class];
        let speller = Speller { blueprint, callees: definitions, class, variables: &function.variables, names };
        let items = match blueprint.modules[class].kind {
            ModuleKind::Model => model::items(&speller, function, loading),
            ModuleKind::Struct | ModuleKind::Function => items::of_module(&speller, function, loading),
        };
        sections.push(Section { class, items });
    }
    sections
}

/// Puts the sections into a file, with the imports, the origin, the ports and the aliases around them.
pub(super) fn program(
    blueprint: &Blueprint,
    definitions: &ByClass<Definition>,
    loading: &Loading,
    sections: Vec<Section>,
    options: &Options,
) -> Program {
    let mut aliases = Vec::new();
    for weight in &loading.weights {
        if weight.key != weight.stored.name {
            aliases.push(Alias { key: weight.key.clone(), original: weight.stored.name.clone() });
        }
    }
    let constant = |size: &Rc<NamedSize>| Item::Constant {
        name: size.name.clone(),
        kind: "i64".into(),
        value: literal::phrase(&size.definition()),
    };
    let mut items: Vec<Item> = blueprint.constants.iter().map(constant).collect();
    items.push(ports::item(blueprint));
    items.extend(items::cache_item(blueprint));
    items.extend(sections.into_iter().flat_map(|section| section.items));
    let origin = model::origin(blueprint.tree.graph, options, !aliases.is_empty());
    let assumptions = blueprint.tree.graph.constraints.iter().map(model::emit_assumption).collect();
    Program { imports: imports(blueprint, definitions), origin, items, assumptions, aliases }
}

/// Each class follows the first one that uses it, so the file reads from the whole to its parts.
fn reading_order(tree: &Tree) -> Vec<ClassId> {
    let mut is_placed = tree.by_class(false);
    let (mut order, mut open) = (Vec::new(), vec![tree.units[tree.main].class]);
    while let Some(class) = open.pop() {
        if !is_placed[class] {
            is_placed[class] = true;
            order.push(class);
            open.extend(callees(&tree.first(class).steps).into_iter().rev().map(|callee| tree.units[callee].class));
        }
    }
    order
}

fn imports(blueprint: &Blueprint, definitions: &ByClass<Definition>) -> Vec<String> {
    let mut domains = BTreeSet::new();
    for definition in definitions {
        definition.function.block.walk(&mut |part| match part {
            Part::Expression(Expression::Operator(call)) if let Operator::Typed { schema, .. } = call.operator => {
                domains.insert(schema.0.domain);
            }
            Part::Expression(Expression::Dim { .. } | Expression::Dims(_)) => {
                domains.insert("");
            }
            _ => {}
        });
    }
    let mut imports = BTreeSet::from(["prelude::*".to_owned()]);
    for domain in domains {
        let module = module_name(domain, blueprint.tree.graph.opsets[domain]);
        imports.insert(if domain.is_empty() { module + "::*" } else { module });
    }
    imports.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lift::sample;

    #[test]
    fn the_file_reads_from_the_whole_to_its_parts() {
        let functions = sample::made(&sample::numbered_layers(), |made| {
            let sections = sections(&made.blueprint, &made.definitions, &made.loading);
            let items = sections.iter().flat_map(|section| &section.items);
            items.flat_map(Item::functions).map(|function| function.name.clone()).collect::<Vec<_>>()
        });
        assert_eq!(functions, ["load", "main_graph", "load", "forward"]);
    }

    #[test]
    fn arithmetic_alone_imports_no_operators() {
        let imported =
            |line| sample::made(&sample::graph("x", line, "y"), |made| imports(&made.blueprint, &made.definitions));
        assert_eq!(imported("y = Add x x"), ["prelude::*"]);
        assert_eq!(imported("y = Abs x"), ["opset18::*", "prelude::*"]);
    }
}
