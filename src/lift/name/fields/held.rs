//! Finds the words that lead to a module or a list of them: those of its scopes, of its key, or of what it is.

use super::{Candidate, agreed_path, trailing_numbers};
use crate::{
    graph::Node,
    lift::{
        module::{HeldModules, is_uniform},
        name::types::belies,
        tree::{LoopForm, Reason, Step, Tree, UnitId},
        words::{item_noun, plural, singular, split_number},
    },
};

/// A key of at most this many segments is short enough to be a name as it stands.
const LONGEST_KEY_AS_NAME: usize = 2;
/// A type with more words in its name gives only the last two to a field.
const MOST_WORDS: usize = 4;
/// These names say what a layer is, and nothing of what it is for.
const PLAIN_LAYERS: &[&str] = &["dense", "linear", "proj"];

/// `key` is empty unless the model has a good name for the field, which all instances share.
pub(super) fn candidate(tree: &Tree, held: &HeldModules, key: Vec<String>, type_name: &str) -> Candidate {
    let scopes = agreed_path(held.column.iter().map(|items| scopes(tree, items[0])));
    if held.form == LoopForm::Shared {
        for_module(tree, held, scopes, key, type_name)
    } else {
        for_list(tree, held, &scopes, type_name)
    }
}

/// A period around one module goes by that module's scopes.
fn scopes<'a>(tree: &'a Tree, unit: UnitId) -> &'a [String] {
    let unit = &tree.units[unit];
    let mut modules = unit
        .steps
        .iter()
        .filter_map(Step::callee)
        .map(|callee| &tree.units[callee])
        .filter(|callee| callee.contents.weights > 0);
    match (modules.next(), modules.next()) {
        (Some(only), None) if unit.reason == Reason::Period && unit.path.is_empty() => &only.path,
        _ => &unit.path,
    }
}

fn for_module(
    tree: &Tree,
    held: &HeldModules,
    mut scopes: Vec<String>,
    key: Vec<String>,
    type_name: &str,
) -> Candidate {
    let first = &tree.units[held.column[0][0]];
    // An exporter that fuses two modules into one node keeps the scope of the last, and the weights of the first.
    let is_fused = matches!(first.steps[..], [Step::Op(_)]);
    let is_belied = scopes.last().is_some_and(|scope| belies(tree, first, split_number(scope).0));
    let is_key_better = match scopes.last() {
        Some(scope) => {
            is_fused
                && (key.len() <= LONGEST_KEY_AS_NAME || is_belied)
                && !key.join(".").contains(split_number(scope).0)
        }
        None => true,
    };
    if is_key_better && trailing_numbers(&key) < key.len() {
        return Candidate { path: key, shortest: LONGEST_KEY_AS_NAME };
    }
    if scopes.is_empty() || is_belied {
        return Candidate::of(vec![convolution_word(tree, held).unwrap_or(last_words(type_name)).into()]);
    }
    if trailing_numbers(&scopes) == scopes.len() {
        scopes.insert(0, "layer".into());
    }
    let mut candidate = Candidate::of(scopes);
    // `pooler_dense` says what `dense` alone does not.
    if matches!(&candidate.path[..], [.., _, last] if PLAIN_LAYERS.contains(&last.as_str())) {
        candidate.shortest = 2 + trailing_numbers(&candidate.path[..candidate.path.len() - 1]);
    }
    if let Some(word) = candidate.first_word()
        && let (stem, Some(number)) = split_number(&candidate.path[word])
    {
        candidate.path[word] = format!("{}_{number}", singular(stem));
    }
    candidate
}

/// The end of a long type's name, which says what it is without the model's family.
fn last_words(type_name: &str) -> &str {
    let start = type_name.rmatch_indices('_').nth(1).filter(|_| type_name.split('_').count() > MOST_WORDS);
    start.map_or(type_name, |(separator, _)| &type_name[separator + 1..])
}

fn for_list(tree: &Tree, held: &HeldModules, scopes: &[String], type_name: &str) -> Candidate {
    if scopes.is_empty() {
        let noun = if tree.first(held.class).reason == Reason::Period { "layers" } else { "blocks" };
        return Candidate { path: vec![type_name.trim_end_matches("_block").into(), noun.into()], shortest: 1 };
    }
    // The items lie together in one scope, which is then not the name of each.
    let items = &held.column[0];
    if items.len() > 1 && self::scopes(tree, items[0]) == self::scopes(tree, items[1]) {
        let is_plural = scopes.last().is_some_and(|scope| singular(scope) != scope);
        let path = if is_plural { scopes.to_vec() } else { [scopes, &["blocks".into()]].concat() };
        return Candidate { shortest: 1 + path.len() - scopes.len() + trailing_numbers(scopes), path };
    }
    let mut path = scopes[..scopes.len() - trailing_numbers(scopes)].to_vec();
    let last = path.pop();
    let stem = match last.as_deref().map(|name| split_number(name).0) {
        // GPT-2 calls its list of layers `h`.
        None | Some("h") => "layer",
        Some(stem) => stem,
    };
    path.push(plural(&item_noun(stem)));
    Candidate { path, shortest: 1 }
}

/// Names a stretch of a list by the numbers that the model gives to its ends.
pub(super) fn by_range(tree: &Tree, held: &HeldModules, list: &Candidate) -> Option<Candidate> {
    let ends = |items: &Vec<UnitId>| tree.number(items[0]).zip(tree.number(*items.last()?));
    let all: Vec<(usize, usize)> = held.column.iter().map(ends).collect::<Option<_>>()?;
    let name = format!("{}_{}_to_{}", list.path.last()?, all[0].0, all[0].1);
    (held.form != LoopForm::Shared && is_uniform(&all)).then(|| Candidate { path: vec![name], shortest: 1 })
}

/// Tells a module by its kind from others that only lie in the same scope.
pub(super) fn by_kind(tree: &Tree, held: &HeldModules, scope: &Candidate) -> Option<Candidate> {
    let kind = convolution_word(tree, held).filter(|kind| !scope.name(0).contains(kind))?;
    let is_own_scope = tree.units[held.column[0][0]].reason == Reason::Scope;
    (!is_own_scope).then(|| Candidate::of(vec![format!("{}_{kind}", scope.name(0))]))
}

/// What kind of convolution a module is built around, if it has one and that is of the same kind in every instance.
fn convolution_word(tree: &Tree, held: &HeldModules) -> Option<&'static str> {
    let kind = |items: &Vec<UnitId>| {
        let mut convolutions = Vec::new();
        add_convolutions(tree, items[0], &mut convolutions);
        let [only] = convolutions[..] else { return None };
        let shape = &only.inputs.get(1)?.as_ref()?.constant()?.stored.shape;
        match (only.int_attribute("group").unwrap_or(1), &shape[..]) {
            (2.., [_, 1, ..]) => Some("depthwise"),
            (1, [_, _, kernel @ ..]) if kernel.iter().all(|size| *size == 1) => Some("pointwise"),
            _ => None,
        }
    };
    let kinds: Vec<&str> = held.column.iter().map(kind).collect::<Option<_>>()?;
    is_uniform(&kinds).then(|| kinds[0])
}

/// Stops at the second, which is enough to tell that there are several.
fn add_convolutions<'g>(tree: &Tree<'g>, unit: UnitId, found: &mut Vec<&'g Node>) {
    for step in &tree.units[unit].steps {
        match step {
            _ if found.len() > 1 => return,
            Step::Op(operation) => found.extend(Some(operation.node).filter(|node| node.op.is("Conv"))),
            Step::Call(callee) => add_convolutions(tree, *callee, found),
            Step::Loop(repeat) => repeat.items.iter().for_each(|&item| add_convolutions(tree, item, found)),
        }
    }
}
