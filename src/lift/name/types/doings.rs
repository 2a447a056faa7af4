//! Says in a few words what a class does, for one that the model does not name or that shares its name with another.

use crate::{
    graph::{Node, ValueId},
    lift::{
        hints::{Hints, Sort},
        tree::{ByClass, ClassId, Step, Tree},
        words::words,
    },
};

/// More words than this are a list, and no longer a name.
const MOST_WORDS: usize = 4;
/// Later traits say too little of the whole to tell it from another.
pub(super) const MOST_TRAITS: usize = 24;

/// Operators that only move data about or do plain arithmetic, and so say little about what a unit does.
const PLUMBING: &str = "Shape Gather Unsqueeze Squeeze Cast ConstantOfShape Identity Reshape Transpose Slice Expand \
    Flatten Concat Split Add Sub Mul Div Neg Equal Where If";

/// What people call the layers that some operators make with their weights.
const LAYERS: &[(&str, &str)] = &[
    ("BatchNormalization", "batch_norm"),
    ("GroupNormalization", "group_norm"),
    ("InstanceNormalization", "instance_norm"),
    ("LayerNormalization", "layer_norm"),
    ("RMSNormalization", "rms_norm"),
    ("SimplifiedLayerNormalization", "rms_norm"),
    ("Gemm", "linear"),
    ("MatMul", "linear"),
    ("MatMulInteger", "quantized_linear"),
    ("MatMulNBits", "quantized_linear"),
];

/// What a function is called for the role of its result, and the operator that it must hold for that.
const BY_RESULT: &[(&str, &str, &str)] = &[
    ("context", "softmax", "attend"),
    ("context", "matmul", "weigh_values"),
    ("probabilities", "matmul", "attention_probabilities"),
    ("scores", "matmul", "attention_scores"),
];

pub(in crate::lift::name) fn operator_word(node: &Node) -> String {
    let has_weights = node.inputs.iter().flatten().any(|input| input.constant().is_some_and(|c| !c.is_literal()));
    let layer = LAYERS.iter().find(|(operator, _)| has_weights && *operator == node.op.name());
    layer.map_or_else(|| words(node.op.name()), |(_, word)| word.to_string())
}

fn is_plumbing(node: &Node) -> bool {
    PLUMBING.split(' ').any(|operator| operator == node.op.name())
}

/// Whether an operator's second weight is a bias.
fn has_bias(operator: &str) -> bool {
    ["Conv", "ConvTranspose", "Gemm"].contains(&operator) || operator.ends_with("Normalization")
}

fn called_class(tree: &Tree, step: &Step) -> Option<ClassId> {
    let callee = step.callee().or_else(|| Some(step.as_loop()?.items[0]))?;
    Some(tree.units[callee].class)
}

/// One thing that a class does.
struct Doing {
    word: String,
    has_weights: bool,
}

/// What the steps of a class do, in their order, without the plumbing unless that is all.
fn doings(tree: &Tree, class: ClassId, bases: &ByClass<String>) -> Vec<Doing> {
    let steps = &tree.first(class).steps;
    let is_telling = |step: &Step| step.operation().is_none_or(|operation| !is_plumbing(operation.node));
    let has_telling = steps.iter().any(is_telling);
    let doing = |step: &Step| {
        let word = match step.operation() {
            Some(operation) => operator_word(operation.node),
            None => bases[called_class(tree, step)?].clone(),
        };
        Some(Doing { word, has_weights: tree.contents(step).weights > 0 })
    };
    steps.iter().filter(|step| !has_telling || is_telling(step)).filter_map(doing).collect()
}

/// A name for a class that the model does not name. `bases` has the words for the classes that it calls.
pub(super) fn name(tree: &Tree, hints: &Hints, class: ClassId, bases: &ByClass<String>) -> String {
    let doings = doings(tree, class, bases);
    let has_weights = tree.first(class).contents.weights > 0;
    if let Some(name) = by_result(tree, hints, class, &doings).filter(|_| !has_weights) {
        return name;
    }
    if has_weights && has_skip(tree, hints, class) && doings.len() > 1 {
        return "residual_block".into();
    }
    if is_adaptive_norm(tree, class, &doings) {
        return "adaptive_norm".into();
    }
    if let ([only], [Step::Loop(_)]) = (&doings[..], &tree.first(class).steps[..]) {
        return format!("{}_stack", only.word);
    }
    let mut all: Vec<&str> = doings.iter().flat_map(|doing| doing.word.split('_')).collect();
    // The norm that follows a layer needs no more words, as in `ConvNormRelu`.
    all.retain(|word| doings.len() == 1 || !["batch", "instance", "group"].contains(word));
    let is_distinct = (1..all.len().min(MOST_WORDS + 1)).all(|place| !all[..place].contains(&all[place]));
    if doings.len() > 1 && all.len() <= MOST_WORDS && is_distinct && !all.contains(&"block") {
        return all.join("_");
    }
    // Several layers go by their convolutions, or else by the first of them.
    let mut layers = doings.iter().filter(|doing| doing.has_weights == has_weights).map(|doing| doing.word.as_str());
    if layers.clone().any(|word| word.split('_').any(|part| part == "conv")) {
        return "conv_block".into();
    }
    if tree.first(class).steps.iter().all(|step| step.operation().is_some_and(|operation| is_plumbing(operation.node)))
    {
        return "transform".into();
    }
    layers.next().map_or("block".into(), |first| format!("{}_block", first.trim_end_matches("_block")))
}

/// Whether a class normalises one input, and scales it by what a linear layer makes of another.
fn is_adaptive_norm(tree: &Tree, class: ClassId, doings: &[Doing]) -> bool {
    let unit = tree.first(class);
    let is_norm = |doing: &Doing| doing.word == "standardize" || doing.word.ends_with("_norm");
    let [one, other] = doings else { return false };
    let reads_alone = |&(input, _): &(ValueId, usize)| {
        let reads = |step: &Step| tree.interface_of(step).inputs.iter().all(|(value, _)| *value == input);
        unit.steps.iter().any(|step| step.operation().is_none_or(|each| !is_plumbing(each.node)) && reads(step))
    };
    (is_norm(one) && other.word == "linear" || one.word == "linear" && is_norm(other))
        && unit.interface.inputs.len() == 2
        && unit.interface.inputs.iter().all(reads_alone)
        && unit.steps.iter().filter_map(Step::operation).any(|operation| operation.node.op.is("Mul"))
}

/// Names a function for what it gives, where that has a role.
fn by_result(tree: &Tree, hints: &Hints, class: ClassId, doings: &[Doing]) -> Option<String> {
    let interface = &tree.first(class).interface;
    let [(result, _)] = interface.outputs[..] else { return None };
    let role = hints.meaning(class, result).roles.first()?;
    let is_done = |operator: &str| doings.iter().any(|doing| doing.word == operator);
    if let Some((.., name)) = BY_RESULT.iter().find(|(own, operator, _)| own == role && is_done(operator)) {
        return Some(name.to_string());
    }
    let takes_past = interface.inputs.iter().any(|(input, _)| hints.meaning(class, *input).has_role("past"));
    if takes_past && role.starts_with("present") {
        return Some("update_cache".into());
    }
    let is_given = interface.inputs.iter().any(|(input, _)| hints.meaning(class, *input).roles.contains(role));
    Some(format!("{}_{role}", if is_given { "prepare" } else { "make" }))
}

/// Whether a class adds a value that it takes to what its own layers make of that.
fn has_skip(tree: &Tree, hints: &Hints, class: ClassId) -> bool {
    let unit = tree.first(class);
    let mut sums = unit.steps.iter().filter_map(Step::operation).filter(|operation| operation.node.op.is("Add"));
    sums.any(|sum| {
        sum.interface.inputs.iter().any(|(value, _)| {
            let is_shared_input = |(input, uses): &(_, usize)| input == value && *uses > 1;
            hints.meaning(class, *value).is_residual
                && unit.interface.inputs.iter().take(MOST_TRAITS).any(is_shared_input)
        })
    })
}

/// What a class has that another might lack, with the most telling first. `inner` has the same for its callees.
pub(super) fn traits(
    tree: &Tree,
    hints: &Hints,
    class: ClassId,
    bases: &ByClass<String>,
    inner: &ByClass<Vec<String>>,
) -> Vec<String> {
    let unit = tree.first(class);
    let mut traits = Vec::new();
    let mut add = |word: &str| {
        if traits.len() < MOST_TRAITS && !traits.iter().any(|known| known == word) {
            traits.push(word.to_owned());
        }
    };
    let doings = doings(tree, class, bases);
    doings.iter().filter(|doing| doing.has_weights).for_each(|doing| add(&doing.word));
    for (input, _) in &unit.interface.inputs {
        let meaning = hints.meaning(class, *input);
        if meaning.roles.iter().any(|role| role.starts_with("past")) {
            add("past");
        } else if meaning.sort == Sort::Mask || meaning.roles.iter().any(|role| role.contains("mask")) {
            add("mask");
        }
    }
    doings.iter().for_each(|doing| add(&doing.word));
    for operation in unit.steps.iter().filter_map(Step::operation) {
        let (operator, weights) = (operation.node.op.name(), operation.contents.weights);
        if operator == "Add" && weights == 1 || weights >= 2 && has_bias(operator) {
            add("bias");
        } else if operator == "Add"
            && operation.interface.inputs.iter().any(|(value, _)| hints.meaning(class, *value).is_residual)
        {
            add("residual");
        }
    }
    for callee in unit.steps.iter().filter_map(|step| called_class(tree, step)) {
        inner[callee].iter().for_each(|word| add(word));
    }
    traits
}

/// The operators of a class's own steps, which tell it from another where nothing else does.
pub(super) fn operators(tree: &Tree, class: ClassId) -> Vec<String> {
    let operations = tree.first(class).steps.iter().filter_map(Step::operation);
    let mut names: Vec<(bool, &str)> = operations.map(|each| (is_plumbing(each.node), each.node.op.name())).collect();
    names.sort_unstable();
    names.dedup();
    names.into_iter().map(|(_, name)| words(name)).collect()
}
