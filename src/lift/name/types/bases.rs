//! Finds the words for a class that hold for all its instances: their type's name, their formula or their scopes.

use super::doings::{self, operator_word};
use crate::lift::{
    hints::Hints,
    structure::idioms,
    tree::{ByClass, ClassId, Reason, Step, Tree, Unit},
    words::{class_words, item_noun, singular, split_number, words},
};

/// A nameless period with more nodes than this is called a layer, since a few of its operators would not describe it.
const SMALLEST_LAYER: usize = 24;
/// A repeat need not follow itself, so it takes more nodes to be called a layer.
const SMALLEST_REPEATED_LAYER: usize = 3 * SMALLEST_LAYER;

/// A list of modules often has the name of one kind of them, and holds others too.
const KINDS_OF_LAYER: &[&str] = &["conv", "gru", "lstm"];

/// The words for a class. `bases` has those of the classes that it calls.
pub(super) fn of(tree: &Tree, hints: &Hints, class: ClassId, bases: &ByClass<String>) -> String {
    let unit = tree.first(class);
    let instances: Vec<&Unit> = tree.classes[class].iter().map(|&instance| &tree.units[instance]).collect();
    let callees = unit.steps.iter().filter_map(Step::callee).map(|callee| &tree.units[callee]);
    let modules: Vec<&Unit> =
        callees.filter(|callee| callee.reason == Reason::Scope && callee.contents.weights > 0).collect();
    let formula = idioms::name(tree, class).map(String::from);
    let types: Option<Vec<String>> = instances.iter().map(|unit| unit.type_name.as_deref().map(class_words)).collect();
    let one_type =
        types.as_ref().filter(|types| types.iter().all(|name| *name == types[0])).map(|types| types[0].clone());
    let name = match (unit.reason, &unit.steps[..]) {
        (Reason::Main, _) => Some("model".into()),
        (Reason::Branch, _) if instances.iter().any(|other| other.path != unit.path) => Some("branch".into()),
        (Reason::Part, _) if unit.path.is_empty() => span(&modules).filter(|_| instances.len() == 1),
        (Reason::Part | Reason::Branch, _) => one_type.or_else(|| unit.path.last().cloned()),
        (Reason::Function, _) => one_type,
        (_, [Step::Op(only)]) => formula.or_else(|| Some(operator_word(only.node))),
        (Reason::Period, _) if one_type.is_some() => one_type,
        (Reason::Period, _) if modules.len() == 1 => Some(format!("{} step", bases[modules[0].class])),
        (Reason::Period, _) if !modules.is_empty() || unit.contents.nodes > SMALLEST_LAYER => Some("layer".into()),
        (Reason::Repeat, _) if unit.contents.weights > 0 && unit.contents.nodes > SMALLEST_REPEATED_LAYER => {
            Some("layer".into())
        }
        // A formula's own name is shorter than that of a class such as `SiLUActivation`.
        _ if unit.contents.weights == 0 && formula.is_some() => formula,
        _ => one_type.or(formula).or_else(|| shared_words(&types?)).or_else(|| by_scope(tree, class, &instances)),
    };
    words(&name.unwrap_or_else(|| doings::name(tree, hints, class, bases)))
}

/// Names a stretch of modules by the first and the last.
fn span(modules: &[&Unit]) -> Option<String> {
    let [first, .., last] = modules else { return None };
    let (first, last) = (words(first.path.last()?), words(last.path.last()?));
    (first != last).then(|| format!("from {first} to {last}"))
}

/// The words that all names have, if they end alike, as `bert_self_output` and `bert_output` do.
fn shared_words(names: &[String]) -> Option<String> {
    let last = names.first()?.rsplit('_').next()?;
    let is_shared = |word: &&str| names.iter().all(|name| name.split('_').any(|own| own == *word));
    let shared: Vec<&str> = names[0].split('_').filter(is_shared).collect();
    names.iter().all(|name| name.rsplit('_').next() == Some(last)).then(|| shared.join("_"))
}

/// Names a class by what the scopes of its instances have in common.
fn by_scope(tree: &Tree, class: ClassId, instances: &[&Unit]) -> Option<String> {
    let stems: Option<Vec<String>> = instances.iter().map(|unit| stem(unit, instances.len() == 1)).collect();
    let is_uniform = stems.as_ref().is_some_and(|stems| stems.iter().all(|stem| *stem == stems[0]));
    if !is_uniform && let Some(layer) = only_layer(tree.first(class)) {
        return Some(layer.into());
    }
    let name = shared_words(&stems?)
        .filter(|name| name.starts_with(char::is_alphabetic) && !belies(tree, tree.first(class), name))?;
    // A letter, as GPT-2's `h` for its list of layers, does not make a type's name.
    Some(if name.trim_end_matches(|c: char| c.is_ascii_digit()).len() == 1 { "layer".into() } else { name })
}

/// Whether a name is that of a kind of layer which the unit does not hold.
pub(in crate::lift::name) fn belies(tree: &Tree, unit: &Unit, name: &str) -> bool {
    // An exporter folds a norm into the convolution before it, and keeps the norm's scope.
    let is_folded_norm = matches!(&unit.steps[..], [Step::Op(only)] if only.node.op.name().starts_with("Conv"))
        && (name.contains("norm") || name.trim_end_matches(|c: char| c.is_ascii_digit()).ends_with("bn"));
    is_folded_norm || KINDS_OF_LAYER.contains(&singular(name)) && !holds(tree, &unit.steps, singular(name))
}

fn holds(tree: &Tree, steps: &[Step], kind: &str) -> bool {
    steps.iter().any(|step| match step {
        Step::Op(operation) => {
            // A recurrent layer may be written out as products, and a small convolution may be one too.
            let is_written_out = kind != "conv" && operation.node.op.is("Tanh");
            is_written_out
                || words(operation.node.op.name()).contains(kind)
                || operation.subgraphs.iter().any(|subgraph| holds(tree, &subgraph.steps, kind))
        }
        Step::Call(callee) => holds(tree, &tree.units[*callee].steps, kind),
        Step::Loop(repeat) => holds(tree, &tree.units[repeat.items[0]].steps, kind),
    })
}

/// The innermost word of a unit's scopes, without its number. Instances also lose the digits in `conv1` and `conv2`.
fn stem(unit: &Unit, is_alone: bool) -> Option<String> {
    let is_item = unit.path.last().is_some_and(|name| split_number(name).1.is_some());
    for name in unit.path.iter().rev().map(|name| words(name)) {
        let trimmed = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_');
        // The digits of `f0` and of `conv_1x1` are no counter.
        let is_counter = !is_alone && trimmed.rsplit('_').next().is_some_and(|last| last.len() > 2);
        let stem = if is_counter || trimmed.is_empty() { trimmed } else { split_number(&name).0 };
        if !stem.is_empty() {
            return Some(if is_item { item_noun(stem) } else { stem.into() });
        }
    }
    None
}

/// The word for a unit that only multiplies by a matrix or looks up a table, with or without quantisation.
fn only_layer(unit: &Unit) -> Option<&'static str> {
    let operations: Vec<_> = unit.steps.iter().map(Step::operation).collect::<Option<_>>()?;
    let count = |operators: &[&str]| {
        operations.iter().filter(|each| each.contents.weights > 0 && operators.contains(&each.node.op.name())).count()
    };
    let is_linear = |operator: &str| {
        "Gemm MatMul MatMulInteger Add Mul Cast Reshape Shape Gather Slice Squeeze Unsqueeze Concat DequantizeLinear \
        DynamicQuantizeLinear"
            .split(' ')
            .any(|own| own == operator)
    };
    if !operations.iter().all(|each| is_linear(each.node.op.name())) {
        return None;
    }
    match (count(&["Gemm", "MatMul"]), count(&["MatMulInteger"]), count(&["Gather"])) {
        (1, 0, 0) => Some("linear"),
        (0, 1, 0) => Some("quantized_linear"),
        (0, 0, 1) => Some("embedding"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_share_words_only_if_they_end_alike() {
        let shared = |names: &str| shared_words(&names.split(' ').map(String::from).collect::<Vec<_>>());
        assert_eq!(shared("bert_self_output bert_output").as_deref(), Some("bert_output"));
        assert_eq!(shared("self_attn encoder_attn").as_deref(), Some("attn"));
        assert_eq!(shared("net_stem net_block"), None);
    }
}
