//! Chooses how each module is called: which input comes first, what its results are called, and what goes in a struct.

pub(super) mod configs;
mod labels;
pub(super) mod slots;

use self::{
    configs::{Configs, plain_count},
    slots::{CacheType, Finder, Slot},
};
use super::{
    dump,
    hints::Hints,
    module::{Module, Modules},
    name::types::TypeNames,
    tree::{ByClass, ClassId, Reason, Tree},
    words::{Namespace, type_name},
};
use crate::{
    ValueType,
    graph::{Graph, ValueId},
};

/// More arguments than this go into a struct. Clippy allows no more, and nor does the eye.
const MOST_ARGUMENTS: usize = 7;
/// More results than this go into a struct, since a reader loses count of the places in a longer tuple.
const MOST_RESULTS: usize = 4;

pub(super) struct Convention {
    /// The place among the inputs of the one that the module works on. It is passed first.
    pub main_input: Option<usize>,
    pub arguments: Vec<Slot>,
    pub results: Vec<Slot>,
    /// Each of the results has a name.
    pub result_names: Vec<String>,
    /// The name of the struct for the arguments of a call, if they are too many. Such a struct is a bundle.
    pub input_bundle: Option<String>,
    /// The name of the bundle for the results.
    pub result_bundle: Option<String>,
}

/// How all modules are called.
pub(super) struct Conventions {
    pub by_class: ByClass<Convention>,
    pub configs: Configs,
    pub cache: Option<CacheType>,
}

pub(super) fn choose(tree: &Tree, modules: &Modules, hints: &Hints, type_names: &TypeNames) -> Conventions {
    let mut types = type_names.taken.clone();
    // A struct's `forward` also takes the struct, and its `load` also takes the weights.
    let others = |module: &Module| if module.is_struct() { 1 } else { module.inputs.len().min(MOST_ARGUMENTS / 2) };
    let is_crowded = |module: &Module| others(module) + module.parameters.len() > MOST_ARGUMENTS;
    let configs = Configs::choose(modules, &type_names.snake, &mut types, is_crowded);
    let (mut by_class, mut finder) = (ByClass::new(), Finder { graph: tree.graph, hints, element: None });
    for (class, module) in modules.iter_enumerated() {
        let main_input = hints.main_value(class, &module.inputs);
        let mut arguments = finder.slots(class, &module.inputs, main_input);
        // The flag is a setting, and so comes after the values.
        arguments.sort_by_key(|slot| Some(module.inputs[slot.first()]) == tree.flag);
        // A branch mostly gives its results in the order in which its subgraph needs them.
        let is_branch = tree.first(class).reason == Reason::Branch;
        let main_result = hints.main_value(class, &module.outputs).filter(|_| !is_branch);
        let results = finder.slots(class, &module.outputs, main_result);

        let mut bundle = |noun: &str| types.take(&[type_name(&format!("{} {noun}", type_names.snake[class]))]);
        let parameters = if configs.of(class).is_some() { plain_count(module) + 1 } else { module.parameters.len() };
        let count = arguments.len() + usize::from(module.takes_round) + if module.is_struct() { 1 } else { parameters };
        by_class.push(Convention {
            main_input,
            result_names: result_names(class, module, &results, hints),
            result_bundle: has_unwieldy_results(tree.graph, module, &results).then(|| bundle("outputs")),
            input_bundle: (count > MOST_ARGUMENTS).then(|| bundle("inputs")),
            arguments,
            results,
        });
    }
    let cache = finder.element.map(|element| CacheType { name: types.take(&["KeyValue".into()]), element });
    Conventions { by_class, configs, cache }
}

fn result_names(class: ClassId, module: &Module, results: &[Slot], hints: &Hints) -> Vec<String> {
    let mut names = Namespace::new("_", []);
    let name = |slot: &Slot| match slot {
        Slot::One(place) => names.take(&hints.meaning(class, module.outputs[*place]).wishes()),
        Slot::Cache { name, .. } => names.take(std::slice::from_ref(name)),
    };
    results.iter().map(name).collect()
}

/// Clippy finds a tuple too complex as soon as it holds a container.
fn has_unwieldy_results(graph: &Graph, module: &Module, results: &[Slot]) -> bool {
    let is_container = |&value: &ValueId| !matches!(graph.values[value].kind, None | Some(ValueType::Tensor(_)));
    results.len() > MOST_RESULTS || results.len() > 1 && module.outputs.iter().any(is_container)
}

pub(super) fn text(conventions: &ByClass<Convention>) -> String {
    let mut text = String::new();
    for (class, convention) in conventions.iter_enumerated() {
        let Convention { main_input, result_names, input_bundle, result_bundle, .. } = convention;
        let bundles = dump::list([input_bundle, result_bundle].into_iter().flatten(), String::clone);
        let (class, results) = (dump::class(class), result_names.join(", "));
        text += &format!("{class}: main input {main_input:?}, results [{results}], bundles [{bundles}]\n");
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lift::sample::{self, assert_lines};

    #[test]
    fn the_value_that_a_module_works_on_is_passed_first() {
        let graph = sample::graph(
            "x mask",
            "a = /n/MatMul x w; b = /m/Mul mask a; c = /m/Add b bias; d = /m/Tanh c; y = Abs d",
            "y",
        );
        assert_lines(
            &sample::made(&graph, |made| text(&made.blueprint.conventions)),
            &["c0: main input Some(1), results [x], bundles []", "c1: main input None, results [], bundles []"],
        );
    }

    #[test]
    fn many_results_go_into_a_bundle() {
        let graph = sample::graph(
            "x",
            "t = /m/Add x bias; a = /m/Abs t; b = /m/Neg t; c = /m/Exp t
             d = /m/Sin t; e = /m/Cos t; y = Sum a b c d e",
            "y",
        );
        assert!(sample::made(&graph, |made| text(&made.blueprint.conventions)).contains("Outputs]"));
    }
}
