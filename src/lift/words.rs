//! Turns text from a model into Rust names. Only ASCII letters and digits survive, so no text can become code.

use heck::ToUpperCamelCase;
use rustc_hash::FxHashMap;

use crate::schema::spelling::snake_name;

/// Longer names are cut to their end, which says the most.
const LONGEST_NAME: usize = 40;

/// The text in snake case; empty if it has no letters or digits. It may start with a digit.
pub(crate) fn words(text: &str) -> String {
    let tail = text.chars().rev().take(4 * LONGEST_NAME).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' });
    let ascii: String = tail.collect::<Vec<_>>().into_iter().rev().collect();
    let name = snake_name(&ascii);
    let name = name.trim_end_matches('_');
    let Some(excess) = name.len().checked_sub(LONGEST_NAME + 1) else { return name.into() };
    name[excess..].split_once('_').map_or(&name[excess..], |(_, rest)| rest).into()
}

/// A name for a variable, field or function. `noun` stands in for no text, and before a number.
pub(super) fn identifier(text: &str, noun: &str) -> String {
    match words(text) {
        name if name.is_empty() => noun.into(),
        name if name.starts_with(|c: char| c.is_ascii_digit()) => format!("{noun}_{name}"),
        // Clippy takes these for placeholders.
        name if ["foo", "baz", "quux"].contains(&&*name) => name + "_",
        name => snake_name(&name),
    }
}

pub(super) fn type_name(text: &str) -> String {
    let name = identifier(text, "module").to_upper_camel_case();
    // Single letters would run together into what Clippy takes for an acronym.
    if name.chars().any(|c| c.is_ascii_lowercase()) { name } else { format!("{}Block", &name[..1]) }
}

/// The name of a Python class in snake case. Case alone does not tell where the words of `ViTMLP` or `SiLU` end.
pub(super) fn class_words(name: &str) -> String {
    const SPELLINGS: &[(&str, &str)] =
        &[("MLP", "_Mlp"), ("FFN", "_Ffn"), ("RMS", "_Rms"), ("GELU", "_Gelu"), ("SiLU", "Silu"), ("ReLU", "Relu")];
    words(&SPELLINGS.iter().fold(name.to_owned(), |name, (written, read)| name.replace(written, read)))
}

/// Splits the position in a list off a name such as `layers.3`, `layer_3` or `3`.
pub(super) fn split_number(name: &str) -> (&str, Option<usize>) {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    match (name[stem.len()..].parse::<u16>(), stem.strip_suffix(['.', '_'])) {
        (Ok(number), Some(stem)) => (stem, Some(number.into())),
        (Ok(number), None) if stem.is_empty() => (stem, Some(number.into())),
        _ => (name, None),
    }
}

pub(super) fn singular(name: &str) -> &str {
    let is_plural = name.len() > 3 && !["ss", "us", "is", "as", "res", "pos"].iter().any(|end| name.ends_with(end));
    name.strip_suffix('s').filter(|_| is_plural).unwrap_or(name)
}

/// What one item of a list is called. The items of a list that is named as a whole, as `encoder` is, are its layers.
pub(super) fn item_noun(list: &str) -> String {
    const WHOLES: &str = "backbone body classifier decoder encoder features generator head mlp model net network stem";
    if WHOLES.split(' ').any(|whole| whole == list) { format!("{list}_layer") } else { singular(list).into() }
}

pub(super) fn plural(name: &str) -> String {
    if name.ends_with("sh") || name.ends_with("ch") {
        return format!("{name}es");
    }
    if name.len() < 3 || !name.ends_with(|c: char| c.is_ascii_alphabetic() && c != 's') {
        name.into()
    } else {
        format!("{name}s")
    }
}

/// Hands out names that differ from one another.
#[derive(Clone, Default)]
pub(super) struct Namespace {
    /// Each name that is taken, with the last number that was tried after it.
    taken: FxHashMap<String, usize>,
    /// What stands between a name and its number.
    separator: &'static str,
}

impl Namespace {
    pub fn new<'a>(separator: &'static str, reserved: impl IntoIterator<Item = &'a str>) -> Self {
        Self { taken: reserved.into_iter().map(|name| (name.into(), 1)).collect(), separator }
    }

    pub fn is_free(&self, name: &str) -> bool {
        !self.taken.contains_key(name)
    }

    /// Takes the first free one of `wishes`, or else the first with a number.
    pub fn take(&mut self, wishes: &[String]) -> String {
        let mut name = wishes.iter().find(|wish| self.is_free(wish)).unwrap_or(&wishes[0]).clone();
        while !self.is_free(&name) {
            let number = self.taken.entry(wishes[0].clone()).or_default();
            *number += 1;
            name = format!("{}{}{number}", wishes[0].trim_end_matches('_'), self.separator);
        }
        self.taken.insert(name.clone(), 1);
        name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_acronym_in_a_class_name_is_a_word_of_its_own() {
        for (class, expected) in [("ViTMLP", "ViTMlp"), ("GPT2MLP", "Gpt2Mlp"), ("LlamaRMSNorm", "LlamaRmsNorm")] {
            assert_eq!(type_name(&class_words(class)), expected);
        }
    }
}
