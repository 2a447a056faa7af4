//! Names fields after their keys, their scopes or their types.

mod held;
mod weights;

use rustc_hash::FxHashMap;

use self::weights::Weights;
use super::types::TypeNames;
use crate::lift::{
    dump,
    hints::Hints,
    keys::{NUMBER, Proposal, Proposals},
    module::{ByField, Field, Holds, Modules},
    tree::{ByClass, ClassId, Interface, Tree, Uses},
    words::{Namespace, identifier, singular, split_number},
};

/// An ambiguous name takes in at most this many more segments. After that, a number reads better.
const MOST_EXTRA_SEGMENTS: usize = 3;

/// The words that lead to a field, of which its name takes the last few.
struct Candidate {
    path: Vec<String>,
    /// How many of the last words the name needs at least.
    shortest: usize,
}

impl Candidate {
    /// A name takes in the numbers at the end of its path, and the word before them.
    fn of(path: Vec<String>) -> Self {
        Self { shortest: 1 + trailing_numbers(&path), path }
    }

    fn name(&self, extra: usize) -> String {
        identifier(&self.path[self.path.len().saturating_sub(self.shortest + extra)..].join("_"), "layer")
    }

    /// The position of the first word that the name needs, unless the path is all numbers.
    fn first_word(&self) -> Option<usize> {
        self.path.len().checked_sub(self.shortest)
    }

    fn owner(&self) -> &[String] {
        &self.path[..self.path.len() - 1]
    }
}

pub(in crate::lift) fn choose(
    tree: &Tree,
    modules: &Modules,
    proposals: &Proposals,
    type_names: &TypeNames,
    hints: &Hints,
) -> ByClass<ByField<String>> {
    let mut names = ByClass::new();
    for (class, module) in modules.iter_enumerated() {
        let weights = Weights::of(tree, hints, class);
        let mut candidates = Vec::new();
        for (field, proposal) in module.fields.iter().zip(&proposals[class]) {
            let candidate = match &field.holds {
                Holds::Weight(weight) => weights.candidate(weight, key_words(proposal)),
                Holds::Modules(own) => {
                    let interface = &tree.units[own.column[0][0]].interface;
                    let noun =
                        projection(hints, class, interface).filter(|_| type_names.bases[own.class].ends_with("linear"));
                    let noun = noun.unwrap_or(&type_names.bases[own.class]);
                    held::candidate(tree, own, key_words(proposal), noun)
                }
            };
            candidates.push(in_division(candidate, tree.division(&field.path)));
        }
        // Two fields have one key where a weight is tied to another, and one name where a list is cut in several.
        let counts = counts(candidates.iter().map(|candidate| candidate.path.join(".")));
        for (candidate, field) in candidates.iter_mut().zip(&module.fields) {
            let other = match &field.holds {
                _ if counts[&candidate.path.join(".")] == 1 => None,
                Holds::Weight(weight) => weights.by_scope(weight),
                Holds::Modules(own) => {
                    held::by_range(tree, own, candidate).or_else(|| held::by_kind(tree, own, candidate))
                }
            };
            if let Some(other) = other {
                *candidate = other;
            }
        }
        number_parts_of_lists(tree, &module.fields.raw, &mut candidates);
        shorten_sole_weights(&mut candidates);
        let is_named = |field: &Field| field.path.iter().any(|scope| split_number(scope).1.is_some());
        names.push(distinct_names(&candidates, module.fields.iter().any(is_named)));
    }
    names
}

/// A list whose earlier item lies in other fields must not pass for the whole, so it and those fields get their numbers.
fn number_parts_of_lists(tree: &Tree, fields: &[Field], candidates: &mut [Candidate]) {
    let mut by_number: FxHashMap<usize, Vec<(usize, &str)>> = FxHashMap::default();
    for (index, field) in fields.iter().enumerate() {
        for (stem, number) in field.path.iter().map(|scope| split_number(scope)) {
            number.into_iter().for_each(|number| by_number.entry(number).or_default().push((index, stem)));
        }
    }
    for (index, field) in fields.iter().enumerate() {
        let Holds::Modules(list) = &field.holds else { continue };
        let first = list.column[0][0];
        let Some(before) = tree.number(first).and_then(|number| number.checked_sub(1)) else { continue };
        let beside = |number: usize| {
            let mut others = by_number.get(&number).cloned().unwrap_or_default();
            others.retain(|&(other, stem)| {
                other != index && (tree.units[first].path.is_empty() || stem == tree.stem(first))
            });
            others
        };
        let (earlier, last) = (beside(before), before + list.column[0].len());
        // Items that each hold several of the model's are not named by its numbers.
        let is_dense = list.column[0].last().and_then(|&item| tree.number(item)) == Some(last);
        if earlier.is_empty() || !is_dense || candidates[index].name(0).contains("_to_") {
            continue;
        }
        let Some(range) = held::by_range(tree, list, &candidates[index]) else { continue };
        // A list that runs to the end keeps its name at any depth.
        let is_rest = beside(last + 1).is_empty();
        let rest = Candidate { path: vec![format!("{}_from_{}", candidates[index].name(0), before + 1)], shortest: 1 };
        candidates[index] = if is_rest { rest } else { range };
        for (other, stem) in earlier {
            let name = candidates[other].name(0);
            if !name.contains(|c: char| c.is_ascii_digit()) && !stem.is_empty() {
                candidates[other] = Candidate { path: vec![format!("{}_{before}", singular(stem)), name], shortest: 2 };
            }
        }
    }
}

/// A field that stands for a part of a stem or a stage says of which.
fn in_division(candidate: Candidate, division: Option<&str>) -> Candidate {
    match division {
        Some(division) if !candidate.name(0).starts_with(division.split('_').next().unwrap_or(division)) => {
            Candidate { path: vec![division.into(), candidate.name(0)], shortest: 2 }
        }
        _ => candidate,
    }
}

/// The segments of a field's key that could name it.
fn key_words(proposal: &Proposal) -> Vec<String> {
    let says_something = |segment: &&String| ![NUMBER, "MatMul", "Gemm", "Conv", "einsum"].contains(&segment.as_str());
    proposal.keys[0].iter().flatten().filter(|_| proposal.is_agreed).filter(says_something).cloned().collect()
}

/// What a linear layer is called for its place in attention, if it has one.
fn projection(hints: &Hints, class: ClassId, layer: &Interface) -> Option<&'static str> {
    const BY_RESULT: &[(&str, &str)] =
        &[("query", "q_proj"), ("key", "k_proj"), ("value", "v_proj"), ("qkv", "qkv_proj"), ("key_value", "kv_proj")];
    let has_role = |values: &[Uses], role: &str| {
        values.first().is_some_and(|(value, _)| hints.meaning(class, *value).has_role(role))
    };
    let by_result = BY_RESULT.iter().find(|(role, _)| has_role(&layer.outputs, role)).map(|(_, name)| *name);
    by_result.or(has_role(&layer.inputs, "context").then_some("out_proj"))
}

/// The last scopes that all instances have on their way to a field. A number in which they differ is left out.
fn agreed_path<'a>(mut paths: impl Iterator<Item = &'a [String]>) -> Vec<String> {
    let mut agreed = paths.next().unwrap_or_default().to_vec();
    for path in paths {
        let mut shared = Vec::new();
        for (own, other) in agreed.iter().rev().zip(path.iter().rev()) {
            let stem = singular(split_number(own).0);
            if own != other && stem != singular(split_number(other).0) {
                break;
            }
            shared.push(if own == other { own } else { stem }.to_owned());
        }
        agreed = shared.into_iter().rev().filter(|scope| !scope.is_empty()).collect();
    }
    agreed
}

fn counts(names: impl Iterator<Item = String>) -> FxHashMap<String, usize> {
    let mut counts = FxHashMap::default();
    names.for_each(|name| *counts.entry(name).or_default() += 1);
    counts
}

/// Counts from 1 through the names that occur more than once. Letters serve where a reader would take a number for
/// the model's own.
fn numbered(names: Vec<String>, has_scopes: bool) -> Vec<String> {
    let (counts, mut seen) = (counts(names.iter().cloned()), FxHashMap::default());
    let number = |name: String| {
        let place: &mut usize = seen.entry(name.clone()).or_default();
        *place += 1;
        let letter = ('a'..='z').nth(*place - 1).filter(|_| has_scopes);
        let mark = letter.map_or(place.to_string(), String::from);
        if counts[&name] == 1 { name } else { format!("{}_{mark}", name.trim_end_matches('_')) }
    };
    names.into_iter().map(number).collect()
}

fn trailing_numbers(path: &[String]) -> usize {
    path.iter().rev().take_while(|segment| split_number(segment).0.is_empty()).count()
}

/// A scope's only weight goes by the scope's name, as an embedding table does.
fn shorten_sole_weights(candidates: &mut [Candidate]) {
    let mut counts: FxHashMap<Vec<String>, usize> = FxHashMap::default();
    for candidate in candidates.iter() {
        *counts.entry(candidate.owner().to_vec()).or_default() += 1;
    }
    for candidate in candidates {
        let is_weight = candidate.path.last().is_some_and(|last| last == "weight");
        if is_weight && candidate.shortest > 1 && counts[candidate.owner()] == 1 {
            candidate.path.pop();
            candidate.shortest -= 1;
        }
    }
}

/// Names each field by the end of its path, and by more of it where that is ambiguous.
fn distinct_names(candidates: &[Candidate], has_scopes: bool) -> ByField<String> {
    let mut names: Vec<String> = candidates.iter().map(|candidate| candidate.name(0)).collect();
    // More of the path is no help where the whole of it is the same.
    let paths = counts(candidates.iter().map(|candidate| candidate.path.join(".")));
    for extra in 1..=MOST_EXTRA_SEGMENTS {
        let counts = counts(names.iter().cloned());
        for (name, candidate) in names.iter_mut().zip(candidates) {
            if counts[name] > 1 && paths[&candidate.path.join(".")] < counts[name] {
                *name = candidate.name(extra);
            }
        }
    }
    let mut space = Namespace::new("_", []);
    numbered(names, has_scopes).into_iter().map(|name| space.take(&[name])).collect()
}

pub(in crate::lift) fn text(names: &ByClass<ByField<String>>) -> String {
    let line =
        |(class, names): (ClassId, &ByField<String>)| format!("{}: [{}]\n", dump::class(class), names.raw.join(", "));
    names.iter_enumerated().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lift::sample::{self, assert_lines};

    #[test]
    fn fields_go_by_their_keys_and_lists_by_a_plural() {
        assert_lines(
            &sample::made(&sample::numbered_layers(), |made| text(&made.blueprint.field_names)),
            &["c0: [weight, scale]", "c1: [layers]"],
        );
    }

    #[test]
    fn an_ambiguous_name_takes_in_more_of_its_path() {
        let graph = sample::graph("x", "a = Add x encoder.norm.gain; y = Add a decoder.head.gain", "y");
        assert_lines(&sample::made(&graph, |made| text(&made.blueprint.field_names)), &["c0: [norm_gain, head_gain]"]);
    }
}
