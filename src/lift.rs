//! Turns a graph into a program tree. Every choice of name and structure is made here.
//!
//! The passes work on four forms in turn:
//!
//! | Form | Holds | Made by |
//! | --- | --- | --- |
//! | [`tree`] | The graph's nodes, gathered into units, classes and loops | [`structure`] |
//! | [`module`] | One definition for each class, with fields, parameters and symbolic constants | [`generalise`] |
//! | [`function`] | A module's instructions as statements and nested expressions | [`arrange`] |
//! | [`program`] | Rust, ready to print | [`emit`] |
//!
//! `ONNX_LIFT_DUMP=<pass>` shows what a pass has made. The names are those that this file gives to [`dump::after`].

mod arrange;
mod blueprint;
mod conventions;
mod dump;
mod emit;
mod function;
mod generalise;
mod hints;
mod keys;
mod loading;
mod measure;
mod module;
mod name;
mod operation;
pub(crate) mod outline;
pub(crate) mod places;
mod ports;
pub(crate) mod program;
#[cfg(test)]
mod sample;
mod sizes;
mod structure;
mod tree;
mod unify;
mod weight_names;
pub(crate) mod words;

pub(crate) use self::loading::LoadedWeight;
use self::{
    blueprint::{Blueprint, Definition, Spellings},
    conventions::Conventions,
    hints::Hints,
    loading::Loading,
    ports::PortFields,
    program::Program,
    sizes::Sizes,
    structure::{dissolve, group, idioms, loops, periods, periods::Evidence, repeats, rounds, split, stages, wrappers},
    tree::{ByClass, Tree},
    unify::Unified,
    weight_names::WeightNames,
};
use crate::graph::Graph;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Style {
    /// Modules, loops and expressions.
    #[default]
    Structured,
    /// One call for each node.
    Flat,
}

/// What a source depends on besides the graph.
pub(crate) struct Options {
    pub style: Style,
    /// The name of the file that holds the weights.
    pub file: String,
    pub fingerprint: String,
    /// The path of that file from the source, if the program is to contain it.
    pub embedded: Option<String>,
    /// The path of a plan from the source, if it is to include one.
    pub plan: Option<String>,
}

pub(crate) struct Written {
    pub program: Program,
    /// The weights are in the order in which the program loads them.
    pub weights: Vec<LoadedWeight>,
}

/// Each cut at least halves a function. What is still too long after this many has steps that are long by themselves.
const MOST_CUTS: usize = 3;

pub(crate) fn lift(graph: &Graph, options: &Options) -> Written {
    let (weight_names, mut unified) = (WeightNames::of(graph), None);
    let mut tree = group_nodes(graph, &weight_names, options.style, &mut unified);
    let ports = PortFields::of(tree.graph, options.style);
    find_structure(&mut tree, &ports, options.style);
    let mut cuts = 0;
    loop {
        unify::absent::set_aside(&mut tree);
        let (blueprint, loading) = make_blueprint(&tree, &ports, &weight_names, options.style);
        let definitions = define_functions(&blueprint);
        let sections = emit::sections(&blueprint, &definitions, &loading);
        dump::after("measure", || measure::text(&sections));
        let overlong = measure::overlong(&sections);
        let program = emit::program(&blueprint, &definitions, &loading, sections, options);

        // The lines that a function takes are known only once it is emitted, so a long one is cut and made again.
        if cuts == MOST_CUTS || !split::halve(&mut tree, &overlong, options.style) {
            return Written { program, weights: loading.weights };
        }
        dump::after("halve", || tree::text::tree(&tree));
        cuts += 1;
    }
}

/// Gathers the nodes by their scopes. If modules that differ a little are unified, `unified` holds the tree's graph.
fn group_nodes<'g>(
    graph: &'g Graph,
    weight_names: &WeightNames,
    style: Style,
    unified: &'g mut Option<Graph>,
) -> Tree<'g> {
    let mut tree = group_by_names(graph, weight_names, style);
    if style == Style::Flat {
        return tree;
    }
    if let Some(Unified { graph, placement }) = unify::modules(&tree) {
        tree = group::as_placed(unified.insert(graph), placement);
        dump::after("unify", || tree::text::tree(&tree));
    }
    tree
}

/// Gathers the nodes by the model's names or, where it has none, by its stages.
fn group_by_names<'g>(graph: &'g Graph, weight_names: &WeightNames, style: Style) -> Tree<'g> {
    let mut tree = group::by_scope(graph, weight_names, style);
    dump::after("group", || tree::text::tree(&tree));
    if style == Style::Structured
        && let Some(placement) = stages::place(&tree)
    {
        tree = group::as_placed(graph, placement);
        dump::after("stages", || tree::text::tree(&tree));
    }
    tree
}

/// Gathers the steps into further units, classes and loops. No pass changes a node or an edge.
fn find_structure<'g>(tree: &mut Tree<'g>, ports: &PortFields, style: Style) {
    let mut run = |name: &str, pass: &dyn Fn(&mut Tree<'g>)| {
        pass(tree);
        dump::after(name, || tree::text::tree(tree));
    };
    if style == Style::Structured {
        run("dissolve", &|tree| dissolve::trivial_units(tree, ports));
        run("idioms", &idioms::gather);
        run("strong-periods", &|tree| periods::gather(tree, Evidence::Strong));
        run("repeats", &repeats::gather);
        run("periods", &|tree| periods::gather(tree, Evidence::Any));
        run("lone-modules", &wrappers::absorb_lone_modules);
        run("loops", &|tree| loops::fold(tree, ports));
        run("lone-repeats", &dissolve::lone_repeats);
        run("wrappers", &wrappers::dissolve);
        run("rounds", &rounds::count);
    }
    run("split", &|tree| split::long_units(tree, style));
}

/// Makes a module of each class, and settles what others see of it: its name, its fields, and how it is called.
fn make_blueprint<'a, 'g>(
    tree: &'a Tree<'g>,
    ports: &'a PortFields,
    weight_names: &WeightNames,
    style: Style,
) -> (Blueprint<'a, 'g>, Loading) {
    let mut sizes = Sizes::of(tree, ports, style, &[]);
    let mut modules = generalise::modules(tree, ports, &sizes);
    // How often a size stands in the source is known only once the modules are made.
    let idle = sizes.not_worth_a_line(tree.graph, ports, &modules);
    if !idle.is_empty() {
        sizes = Sizes::of(tree, ports, style, &idle);
        modules = generalise::modules(tree, ports, &sizes);
    }
    let constants = sizes.declared(tree.graph, ports, &modules);
    dump::after("sizes", || sizes::text(&constants));
    dump::after("generalise", || module::text::modules(&modules));

    let hints = Hints::of(tree, ports);
    let type_names = name::types::choose(tree, &hints);
    dump::after("name-types", || name::types::text(&type_names));

    let proposals = keys::propose(tree, &modules, weight_names);
    dump::after("keys", || keys::text(&proposals));

    let field_names = name::fields::choose(tree, &modules, &proposals, &type_names, &hints);
    dump::after("name-fields", || name::fields::text(&field_names));

    let loading = loading::settle(tree, &modules, &proposals, &field_names);
    dump::after("loading", || loading::text(&loading));

    let Conventions { by_class: conventions, configs, cache } =
        conventions::choose(tree, &modules, &hints, &type_names);
    dump::after("conventions", || conventions::text(&conventions));

    let spellings = Spellings::of(tree.graph);
    (
        Blueprint {
            tree,
            ports,
            style,
            hints,
            sizes,
            constants,
            modules,
            type_names,
            field_names,
            conventions,
            configs,
            cache,
            spellings,
        },
        loading,
    )
}

/// Arranges each module's function and names what is inside it. Callees come first, since callers borrow their names.
fn define_functions(blueprint: &Blueprint) -> ByClass<Definition> {
    let mut definitions = ByClass::new();
    for class in blueprint.modules.indices() {
        let function = arrange::function(blueprint, &definitions, class, name::drafts(blueprint, class));
        dump::after("arrange", || function::text::function(class, &function));

        let names = name::locals(blueprint, class, &function);
        dump::after("name-locals", || name::text(class, &names));

        definitions.push(Definition { function, names });
    }
    definitions
}
