//! Finds the roles of sizes at a model's ends: in the tables that it looks up, and in its outputs.

use rustc_hash::FxHashSet;

use super::{
    findings::Lookup,
    roles::{Role, Roles},
    survey::Survey,
};
use crate::{
    graph::{Graph, Operand},
    lift::{tree::Tree, words::words},
};

/// These operators pass on the elements of their first input, or some of them.
const PASS_ON: &[&str] =
    &["Cast", "DequantizeLinear", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze"];
/// Exporters put no longer rows of those before a lookup.
const MOST_PASSED: usize = 6;

const TOKENS: &[&str] = &["input_ids", "token", "word", "wte", "vocab", "phoneme"];
const POSITIONS: &[&str] = &["position", "pos_emb", "wpe", "cos_cache", "sin_cache"];
const SCORES: &[&str] = &["logit", "probabilit", "probs", "class"];

/// What an operand's elements first stood in.
fn source<'a>(tree: &Tree<'a>, mut operand: &'a Operand) -> &'a Operand {
    for _ in 0..MOST_PASSED {
        let producer = operand.value().and_then(|value| tree.edges.producers[value]);
        match producer.filter(|node| PASS_ON.contains(&node.op.name())).and_then(|node| node.inputs.first()?.as_ref()) {
            Some(earlier) => operand = earlier,
            None => break,
        }
    }
    operand
}

fn mentions(name: &str, any: &[&str]) -> bool {
    any.iter().any(|word| name.contains(word))
}

pub(super) fn claim_rows(tree: &Tree, survey: &Survey, roles: &mut Roles) {
    let inputs: FxHashSet<_> = tree.graph.body.params.iter().copied().collect();
    let most_rows = survey.findings.lookups.iter().filter_map(|lookup| survey.ties.number(lookup.rows)).max();
    for Lookup { rows, table, indices, at, .. } in &survey.findings.lookups {
        let Some(table) = source(tree, table).constant().filter(|table| !table.is_literal()) else { continue };
        let indices = indices.as_ref().map(|indices| source(tree, indices));
        let input = indices.and_then(Operand::value).filter(|value| inputs.contains(value));
        let input_name = input.map(|input| words(&String::from_utf8_lossy(&tree.graph.values[input].name)));
        let names = format!("{} {}", words(&table.stored.name), input_name.unwrap_or_default());
        let is_first_of_sequences =
            input.is_some_and(|input| input == tree.graph.body.params[0] && survey.values[input].axes.len() == 2);
        let role = match () {
            () if names.contains("token_type") => Role::TokenTypes,
            // A table of relative positions has a row for each distance, in either direction.
            () if mentions(&names, POSITIONS) && !names.contains("rel") => Role::MaxPositions,
            () if input.is_some() && mentions(&names, TOKENS) => Role::Vocabulary,
            () if is_first_of_sequences && survey.ties.number(*rows) == most_rows => Role::Vocabulary,
            () => continue,
        };
        roles.claim(*rows, role, *at, None);
        // A stored list of all positions is as long as the table that it points into.
        if let Some(list) = indices.and_then(Operand::constant).filter(|_| role == Role::MaxPositions)
            && let Some(&length) = survey.weight(list).last().filter(|&&length| survey.ties.are_same(length, *rows))
        {
            roles.claim(length, role, *at, None);
        }
    }
}

/// The width of the tokens' table has a role of its own only if it is not the hidden size.
pub(super) fn claim_widths(survey: &Survey, roles: &mut Roles) {
    for lookup in &survey.findings.lookups {
        if roles.role(lookup.rows) == Some(Role::Vocabulary) {
            roles.claim(lookup.width, Role::Embedding, lookup.at, None);
        }
    }
}

/// An output of scores has one for each token of the vocabulary, or for each class.
pub(super) fn claim_outputs(graph: &Graph, survey: &Survey, roles: &mut Roles) {
    let vocabularies = roles.claims.iter().filter(|claim| claim.role == Role::Vocabulary);
    let vocabularies: FxHashSet<_> = vocabularies.map(|claim| survey.ties.number(claim.class)).collect();
    for (port, result) in graph.outputs.iter().zip(&graph.body.results) {
        let Some(axes) = result.value().map(|value| &survey.values[value].axes) else { continue };
        let Some((&last, head)) = axes.last().and_then(|last| Some((last, *roles.makers(*last).first()?))) else {
            continue;
        };
        let (name, is_for_each_token) = (words(&port.name), axes.len() == 3);
        let is_named_so = mentions(&name, SCORES) && !mentions(&name, &["mask", "embed", "token"]);
        if vocabularies.contains(&survey.ties.number(last))
            && is_for_each_token
            && !survey.ties.are_same(head.from, last)
        {
            roles.claim(last, Role::Vocabulary, head.at, None);
        } else if is_named_so {
            roles.claim(last, Role::Classes, head.at, None);
        }
    }
}
