//! The names that the model itself gives to values: as ports, as named edges, and as the results of its modules.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Flow, Meaning, Sort,
    flow::{input, inputs, is_one_of},
};
use crate::{
    graph::{ByValue, ValueId},
    lift::{
        ports::PortFields,
        tree::{Feed, Loop, LoopForm, Reason, Step, Tree},
        weight_names::has_metadata,
        words::{identifier, singular, split_number, words},
    },
    schema::spelling::snake_name,
};

/// A longer name is a path that an exporter has made, and not a person's word.
const LONGEST_NAME: usize = 32;

/// What a module's result is called, by the last words of the module's name. Other modules give `<name>_out`.
const RESULTS: &[(&str, &str)] = &[
    ("q_proj", "query"),
    ("k_proj", "key"),
    ("v_proj", "value"),
    ("gate_proj", "gate"),
    ("up_proj", "up"),
    ("norm", "normed"),
    ("layernorm", "normed"),
    ("encoder", "encoded"),
    ("decoder", "decoded"),
    ("pooler", "pooled"),
    ("embed_tokens", "token_embeddings"),
    ("embed_positions", "position_embeddings"),
];
/// A module whose name starts with one of these is a norm, as in `ln_f` or `layernorm_before`.
const NORMS: &[&str] = &["bn", "layernorm", "ln"];
/// A module whose name ends in one of these is named for its result.
const NAMED_FOR_RESULT: &[&str] = &["embeddings", "embedding", "output", "shortcut", "logits", "bias", "out"];

#[derive(Default)]
pub(super) struct Given {
    names: ByValue<Option<Name>>,
    /// The words from the modules whose main result a value is, innermost first.
    modules: FxHashMap<ValueId, Vec<String>>,
    /// The same for scopes of an operator or two, which `embeddings` describes better than `wte_out` does.
    scopes: FxHashMap<ValueId, Vec<String>>,
    /// The same for the last of several results.
    last_results: FxHashMap<ValueId, String>,
    /// The values that a loop passes to each of its layers, beside the one that it carries.
    conditioning: FxHashSet<ValueId>,
}

#[derive(Clone)]
struct Name {
    word: String,
    /// An output is that only in the shape in which it is returned.
    is_output: bool,
}

/// A name from the model as a variable's, unless a tool seems to have made it up.
pub(super) fn plain_word(name: &str) -> Option<String> {
    let is_plain = (1..=LONGEST_NAME).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        && !name.ends_with(|c: char| c.is_ascii_digit());
    is_plain.then(|| identifier(name, "value"))
}

impl Given {
    pub fn of(tree: &Tree, ports: &PortFields, flow: &Flow) -> Self {
        let mut given = Self { names: tree.graph.by_value(None), ..Self::default() };
        given.note_edges(flow);
        given.note_ports(ports, flow);
        for &unit in tree.classes.iter().flatten() {
            let unit = &tree.units[unit];
            given.note_dissolved_scopes(&unit.steps);
            unit.steps.iter().filter_map(Step::as_loop).for_each(|repeat| given.note_loop(tree, flow, repeat));
            let outputs = unit.interface.output_values();
            // A module's other results, such as the keys for a cache, are ready before its main one.
            let Some(&last) = outputs.iter().max_by_key(|&&value| flow.depth[value]) else { continue };
            match unit.reason {
                Reason::Scope if outputs.len() == 1 => {
                    given.modules.entry(last).or_default().extend(result_words(&unit.path))
                }
                Reason::Scope => {
                    given.last_results.extend(unit.path.last().and_then(|scope| Some((last, result_word(scope)?))))
                }
                _ => {}
            }
        }
        given
    }

    pub fn add_name(&self, value: ValueId, meaning: &mut Meaning) {
        match self.names[value].clone() {
            Some(Name { word, is_output: true }) => meaning.add_passing_role(word),
            Some(Name { word, .. }) => meaning.add_role(word),
            None => {}
        }
    }

    pub fn add_modules(&self, value: ValueId, meaning: &mut Meaning) {
        add_descriptions(self.modules.get(&value), meaning);
    }

    pub fn add_scopes(&self, value: ValueId, meaning: &mut Meaning) {
        add_descriptions(self.scopes.get(&value), meaning);
    }

    /// Adds the words that only serve where nothing else describes a value.
    pub fn add_fallbacks(&self, flow: &Flow, value: ValueId, meaning: &mut Meaning) {
        if self.conditioning.contains(&value) && meaning.roles.is_empty() && meaning.descriptions.is_empty() {
            meaning.add_passing_role("conditioning");
        }
        // A key and a value have this in common, where one function serves both.
        let stage = self.names[value].as_ref().and_then(|name| name.word.split('_').next());
        if let Some(stage @ ("past" | "present")) = stage {
            meaning.add_passing_role(stage.to_owned());
        }
        if let Some(word) = self.last_results.get(&value).filter(|_| meaning.sort == Sort::Activation) {
            // `attn_out` says more than `o_proj_out` or `normed`, and less than which half of a pair the value is.
            let is_one_of_several = flow.producer(value).is_some_and(|node| node.outputs.len() > 1);
            if word.ends_with("_out") && !is_one_of_several {
                // A layer's result is better known as that of its last module.
                meaning.descriptions.retain(|inner| word == "layer_out" && inner.ends_with("_out"));
            }
            meaning.add_description(word.clone());
        }
    }

    fn note_loop(&mut self, tree: &Tree, flow: &Flow, repeat: &Loop) {
        let (first, last) = (&tree.units[repeat.items[0]], &tree.units[repeat.items[repeat.items.len() - 1]]);
        // Items that share a scope are what is left of one module, such as a stage.
        if let ([(result, _)], true) = (&repeat.interface.outputs[..], first.path == last.path) {
            self.scopes.entry(*result).or_default().extend(result_words(&last.path));
        }
        let unchanged = first.interface.inputs.iter().zip(&repeat.feeds).filter(|(_, feed)| **feed == Feed::Same);
        let mut unchanged = unchanged.map(|((value, _), _)| *value).filter(|&value| flow.is_activation(value));
        // A recurrence reads its whole input in every round, and takes another step of it each time.
        if let (Some(only), None, false) = (unchanged.next(), unchanged.next(), repeat.form == LoopForm::Shared) {
            self.conditioning.insert(only);
        }
    }

    fn note_edges(&mut self, flow: &Flow) {
        if has_metadata(flow.graph) {
            return;
        }
        for (value, info) in flow.graph.values.iter_enumerated() {
            let is_operator =
                |word: &String| flow.producer(value).is_some_and(|node| snake_name(node.op.name()) == *word);
            let word = str::from_utf8(&info.name).ok().and_then(plain_word).filter(|word| !is_operator(word));
            let is_chosen =
                |word: &String| word.len() > 1 && word != "variable" && !word.contains(|c: char| c.is_ascii_digit());
            self.names[value] = word.filter(is_chosen).map(|word| Name { word, is_output: false });
        }
    }

    fn note_ports(&mut self, ports: &PortFields, flow: &Flow) {
        for value in flow.graph.values.indices() {
            let Some(field) = ports.field_name(value) else { continue };
            // Transformers calls its whole cache `past_key_values`, and a key in it is no value.
            let word = plain_word(&field.replace("past_key_values_", "past_")).filter(|word| word.len() > 1);
            self.names[value] = word.map(|word| Name { word, is_output: flow.producer(value).is_some() });
        }
        // A stretch of an input is still called after it.
        for node in flow.nodes.iter().filter(|node| is_one_of(node, &["Slice", "Split"])) {
            let whole =
                input(node, 0).filter(|&whole| flow.is_activation(whole) && ports.input_places.contains_key(&whole));
            let Some(Name { word, .. }) = whole.and_then(|whole| self.names[whole].clone()) else { continue };
            for &part in node.outputs.iter().flatten() {
                self.names[part]
                    .get_or_insert(Name { word: identifier(&format!("{word}_part"), "part"), is_output: false });
            }
        }
        // An output's name holds for what is copied to it, and for what each branch returns in its place.
        for node in flow.nodes.iter().rev() {
            for (slot, output) in node.outputs.iter().enumerate() {
                let Some(name) = output.and_then(|value| self.names[value].clone()) else { continue };
                let sources: Vec<ValueId> = match node.op.name() {
                    "Identity" => Vec::from_iter(input(node, 0)),
                    // A value from outside the branch is the output only some of the time.
                    "If" => node
                        .bodies()
                        .filter(|body| !body.nodes.is_empty())
                        .filter_map(|body| body.results.get(slot)?.value())
                        .collect(),
                    _ => continue,
                };
                for source in sources.into_iter().filter(|&source| ports.field_name(source).is_none()) {
                    self.names[source] = Some(name.clone());
                }
            }
        }
    }

    /// The steps of a small scope keep its name as their path, and the one that no other of them reads gives its result.
    fn note_dissolved_scopes(&mut self, steps: &[Step]) {
        let mut results: FxHashMap<&[String], Vec<ValueId>> = FxHashMap::default();
        let mut has_weights = FxHashSet::default();
        for operation in steps.iter().filter_map(Step::operation).filter(|operation| !operation.path.is_empty()) {
            has_weights.extend(Some(&operation.path[..]).filter(|_| operation.contents.weights > 0));
            let unread = results.entry(&operation.path).or_default();
            // A path that many steps share has no one result, and the bound keeps this linear.
            unread.truncate(8);
            unread.retain(|value| !inputs(operation.node).any(|read| read == *value));
            unread.extend(operation.node.outputs.iter().flatten());
        }
        for (path, unread) in results {
            if let [result] = unread[..] {
                let words = result_words(path);
                let is_plain = words.iter().all(|word| word.ends_with("_out"));
                match (is_plain, has_weights.contains(path)) {
                    (false, _) => self.modules.entry(result).or_default().extend(words),
                    (true, true) => self.scopes.entry(result).or_default().extend(words),
                    // `relu_out` says no more than the line that makes it.
                    (true, false) => {}
                }
            }
        }
    }
}

fn add_descriptions(words: Option<&Vec<String>>, meaning: &mut Meaning) {
    // An exporter leaves sizes and masks in whichever module needs them first.
    if meaning.sort == Sort::Activation {
        words.into_iter().flatten().rev().for_each(|word| meaning.add_description(word.clone()));
    }
}

/// The words for a module's result, of which the last is best. It has the module's number, if there is one.
fn result_words(path: &[String]) -> Vec<String> {
    let Some((scope, word)) = path.last().and_then(|scope| Some((scope, result_word(scope)?))) else {
        return Vec::new();
    };
    let numbered =
        word.strip_suffix("_out").zip(split_number(scope).1).map(|(stem, number)| format!("{stem}_{number}_out"));
    [word].into_iter().chain(numbered).collect()
}

fn result_word(scope: &str) -> Option<String> {
    let (stem, number) = split_number(scope);
    let stem = words(stem);
    let name = if number.is_some() { singular(&stem) } else { &stem };
    let bare = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_');
    let ends_in = |end: &str| bare.strip_suffix(end).is_some_and(|start| start.is_empty() || start.ends_with('_'));
    match RESULTS.iter().find(|(end, _)| ends_in(end)) {
        _ if bare.len() < 2 => None,
        _ if bare.split('_').next().is_some_and(|first| NORMS.contains(&first)) => Some("normed".into()),
        Some((_, word)) => Some(word.to_string()),
        None if NAMED_FOR_RESULT.iter().any(|end| ends_in(end)) => plain_word(bare),
        None => plain_word(&format!("{name}_out")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lift::hints::testing::assert_named;

    #[test]
    fn a_result_is_not_called_as_its_module_is() {
        let cases = [
            ("fc2", Some("fc2_out")),
            ("self_attn_layer_norm", Some("normed")),
            ("norm1", Some("normed")),
            ("word_embeddings", Some("word_embeddings")),
            ("resblocks.3", Some("resblock_out")),
            ("0", None),
        ];
        for (scope, expected) in cases {
            assert_eq!(result_word(scope).as_deref(), expected);
        }
    }

    #[test]
    fn an_output_names_what_each_branch_returns_for_it() {
        assert_named(
            "c: bool[]; v0: [n, 2]; logits = If(c, then_branch={v1 = Abs(v0)}, else_branch={v2 = Exp(v0)})",
            "v1=logits v2=logits",
        );
    }
}
