//! The words that are true of one value, and the neutral names that stand in where there are none.

use std::borrow::Cow;

/// The name of the value that flows through a function.
pub(in crate::lift) const MAIN_VALUE: &str = "x";

/// Later words would never be chosen, and the bound keeps long chains of operators linear.
const MOST_WORDS: usize = 6;
/// These leave out the letters that suggest an index, a size, a query, a key or a value.
const LETTERS: [&str; 13] = ["a", "b", "c", "d", "e", "f", "g", "p", "r", "s", "t", "u", "w"];

pub(super) type Word = Cow<'static, str>;

#[derive(Clone, Default)]
pub(in crate::lift) struct Meaning {
    pub sort: Sort,
    /// What the value is, best first. A variable always goes by one of these.
    pub roles: Vec<Word>,
    /// How the value was made, best first. The value that flows through a function does without.
    pub descriptions: Vec<Word>,
    /// Whether the value is what a block adds to the result of its layers.
    pub is_residual: bool,
    /// Whether a reader looks for the value, so that it gets a variable even if it is used once.
    pub is_landmark: bool,
    /// How far the value has come, in the instance where that is farthest.
    pub(super) depth: u32,
    /// What was last done to the value, as in `transposed`, which tells it from the one before.
    pub(super) change: Option<&'static str>,
    /// The roles that hold only in the value's present shape or place.
    pub(super) passing: Vec<Word>,
}

/// What kind of thing a value is, which decides its neutral names.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(in crate::lift) enum Sort {
    /// The data that flows through the network.
    Activation,
    Size,
    Sizes,
    /// Any number of truth values but one.
    Mask,
    Condition,
    #[default]
    Other,
}

impl Sort {
    fn neutral_names(self) -> &'static [&'static str] {
        match self {
            Self::Activation => &[MAIN_VALUE, "y", "z"],
            Self::Size => &["size", "n", "m"],
            Self::Sizes => &["sizes", "other_sizes"],
            Self::Mask => &["mask", "other_mask"],
            Self::Condition => &["condition", "other_condition"],
            Self::Other => &[],
        }
    }
}

impl Meaning {
    /// Every name that the value could have, best first.
    pub fn wishes(&self) -> Vec<String> {
        let (roles, descriptions) =
            (self.roles.iter().map(Word::to_string), self.descriptions.iter().map(Word::to_string));
        let neutral = self.sort.neutral_names().iter().chain(&LETTERS).map(|name| name.to_string());
        roles.chain(self.variants()).chain(descriptions).chain(neutral).collect()
    }

    /// The best role with something before or after it, for where another value has that role too.
    pub(super) fn variants(&self) -> impl Iterator<Item = String> + use<> {
        let mut variants = Vec::new();
        if let Some(role) = self.roles.first().map(|role| role.trim_start_matches("other_").trim_end_matches('_')) {
            variants.extend(
                self.change.filter(|change| !role.starts_with(change)).map(|change| format!("{change}_{role}")),
            );
            variants.push(format!("other_{role}"));
            variants.extend(LETTERS[2..].iter().map(|letter| format!("{role}_{letter}")));
        }
        variants.into_iter()
    }

    pub fn has_role(&self, role: &str) -> bool {
        self.roles.iter().any(|own| own == role)
    }

    /// Whether the value could be the one that flows through a function.
    pub fn may_be_main(&self) -> bool {
        self.sort == Sort::Activation && self.roles.is_empty()
    }

    pub(super) fn add_role(&mut self, word: impl Into<Word>) {
        add(&mut self.roles, word.into());
    }

    /// Adds a role that the same data in another form does not inherit.
    pub(super) fn add_passing_role(&mut self, word: impl Into<Word>) {
        let word = word.into();
        if !self.roles.contains(&word) {
            add(&mut self.passing, word.clone());
            add(&mut self.roles, word);
        }
    }

    pub(super) fn add_description(&mut self, word: impl Into<Word>) {
        add(&mut self.descriptions, word.into());
    }

    pub(super) fn inherit_roles(&mut self, source: &Self) {
        source.roles.iter().for_each(|word| self.add_role(word.clone()));
    }

    pub(super) fn inherit_descriptions(&mut self, source: &Self) {
        source.descriptions.iter().for_each(|word| self.add_description(word.clone()));
    }

    /// What still holds of the same data in another form.
    pub(super) fn lasting(&self) -> Self {
        let roles = self.roles.iter().filter(|role| !self.passing.contains(role)).cloned().collect();
        Self { roles, descriptions: self.descriptions.clone(), ..Self::default() }
    }

    /// What still holds once a number says only whether it is zero.
    pub(super) fn as_truth_value(&self) -> Self {
        Self { roles: self.roles.iter().filter(|role| role.ends_with("mask")).cloned().collect(), ..Self::default() }
    }

    /// What holds of both values.
    pub(super) fn shared_with(mut self, other: &Self) -> Self {
        self.roles.retain(|word| other.roles.contains(word));
        self.descriptions.retain(|word| other.descriptions.contains(word));
        self.change = self.change.filter(|_| self.change == other.change);
        self.depth = self.depth.max(other.depth);
        self.is_residual &= other.is_residual;
        self.is_landmark &= other.is_landmark;
        self.sort = match (self.sort, other.sort) {
            (own, other) if own == other => own,
            (Sort::Activation, _) | (_, Sort::Activation) => Sort::Activation,
            _ => Sort::Other,
        };
        self
    }
}

fn add(words: &mut Vec<Word>, word: Word) {
    if words.len() < MOST_WORDS && !words.contains(&word) {
        words.push(word);
    }
}
