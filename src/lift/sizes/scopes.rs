//! Knows the scope of each node, and finds the words that tell scopes apart.

use std::rc::Rc;

use crate::{
    graph::{ByValue, ValueId},
    lift::{
        sizes::survey::key,
        tree::{Step, Tree, UnitId},
        words::{singular, words},
    },
};

/// These say nothing of which part of a model a scope is.
const EMPTY_WORDS: &[&str] = &["model", "module", "then_branch", "else_branch"];
const LIST_WORDS: &[&str] = &["layer", "block", "stage", "h", "net", "conv", "main", "body"];

/// The words of the scopes from the model down, with the positions in lists.
pub(super) type Scope = Rc<[String]>;

pub(super) struct Scopes {
    nodes: ByValue<Scope>,
}

impl Scopes {
    pub fn of(tree: &Tree) -> Self {
        let mut scopes = Self { nodes: tree.graph.by_value(Scope::default()) };
        scopes.steps(tree, &tree.units[tree.main].steps, &Scope::default());
        scopes
    }

    /// The scope of the node whose first output this is.
    pub fn of_node(&self, at: ValueId) -> &Scope {
        &self.nodes[at]
    }

    fn steps(&mut self, tree: &Tree, steps: &[Step], outer: &Scope) {
        for step in steps {
            match step {
                Step::Op(operation) => {
                    let scope = inside(outer, &operation.path);
                    operation.subgraphs.iter().for_each(|subgraph| self.steps(tree, &subgraph.steps, &scope));
                    if let Some(at) = key(operation.node) {
                        self.nodes[at] = scope;
                    }
                }
                Step::Call(unit) => self.unit(tree, *unit, outer),
                Step::Loop(repeat) => repeat.items.iter().for_each(|&item| self.unit(tree, item, outer)),
            }
        }
    }

    fn unit(&mut self, tree: &Tree, unit: UnitId, outer: &Scope) {
        self.steps(tree, &tree.units[unit].steps, &inside(outer, &tree.units[unit].path));
    }
}

fn inside(outer: &Scope, path: &[String]) -> Scope {
    if path.is_empty() {
        return outer.clone();
    }
    let own = path.iter().flat_map(|name| name.split('.')).map(words);
    outer.iter().cloned().chain(own.filter(|word| !word.is_empty() && !EMPTY_WORDS.contains(&&**word))).collect()
}

/// The innermost scope that holds all of these.
pub(super) fn common<'a>(scopes: impl IntoIterator<Item = &'a [String]>) -> &'a [String] {
    let shared = |a: &'a [String], b: &'a [String]| &a[..a.iter().zip(b).take_while(|(a, b)| a == b).count()];
    scopes.into_iter().reduce(shared).unwrap_or_default()
}

/// The word that a scope's name gives to a constant, unless it is a position in a list or a word for a list.
pub(super) fn qualifier(word: &str) -> Option<&str> {
    /// Of a longer name only the last word is taken.
    const LONGEST_WHOLE: usize = 12;
    const LONGEST: usize = 20;
    let word = ["_model", "_encoder", "_tower"].iter().find_map(|ending| word.strip_suffix(ending)).unwrap_or(word);
    let word = if word.len() > LONGEST_WHOLE { word.rsplit('_').next()? } else { word };
    let is_list = LIST_WORDS.contains(&singular(word.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_')));
    (word.starts_with(|c: char| c.is_ascii_alphabetic()) && word.len() <= LONGEST && !is_list).then_some(word)
}

/// For each of several scopes, the first word in which it differs from the others, if each has one of its own.
pub(super) fn qualifiers<'a>(scopes: &[&'a [String]]) -> Option<Vec<&'a str>> {
    /// More parts than this are the stages of one stack, and their sizes are its parameters.
    const MOST: usize = 4;
    if scopes.len() > MOST {
        return None;
    }
    let mut found = Vec::new();
    for (index, scope) in scopes.iter().enumerate() {
        let others = scopes.iter().enumerate().filter(|(other, _)| *other != index);
        let shared = others.map(|(_, other)| common([*scope, *other]).len()).max().unwrap_or(0);
        found.push(qualifier(scope.get(shared)?).filter(|word| !found.contains(word))?);
    }
    Some(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scopes_are_told_apart_by_words_and_never_by_positions() {
        let cases = [
            (["bart.encoder.layers.0", "bart.decoder.layers.0"], Some(vec!["encoder", "decoder"])),
            (["text_model.encoder", "vision_model.encoder"], Some(vec!["text", "vision"])),
            (["swin.stages.0.blocks", "swin.stages.1.blocks"], None),
            (["resnet.layer1", "resnet.layer2"], None),
            (["encoder", "encoder.attention"], None),
        ];
        for (paths, expected) in cases {
            let scopes = paths.map(|path| inside(&Scope::default(), &[path.into()]));
            assert_eq!(qualifiers(&[&scopes[0], &scopes[1]]), expected, "{paths:?}");
        }
    }
}
