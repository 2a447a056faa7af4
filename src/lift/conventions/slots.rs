//! Orders what a module takes and returns, and pairs each cached key with its value.

use crate::{
    ElementType, ValueType,
    graph::{Graph, ValueId},
    lift::{hints::Hints, tree::ClassId},
};

/// One argument or result of a module, by the places of its values among the module's.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::lift) enum Slot {
    One(usize),
    Cache { name: String, key: usize, value: usize },
}

/// The struct for a key and a value.
pub(in crate::lift) struct CacheType {
    pub name: String,
    pub element: ElementType,
}

/// The words by which a key is one of a cache, and not one that an attention has just made.
const CACHE_WORDS: [&str; 3] = ["past", "present", "cache"];

pub(super) struct Finder<'a> {
    pub graph: &'a Graph,
    pub hints: &'a Hints<'a>,
    /// The element type of the first cache. Any other cache must have it too.
    pub element: Option<ElementType>,
}

impl Slot {
    /// The place of the value that stands for the slot where only one can: in a comment, or among names.
    pub fn first(&self) -> usize {
        match self {
            Self::One(place) | Self::Cache { key: place, .. } => *place,
        }
    }
}

impl Finder<'_> {
    /// The slots for some values of a class, with the one at `main` first.
    pub fn slots(&mut self, class: ClassId, values: &[ValueId], main: Option<usize>) -> Vec<Slot> {
        /// A module with more values is no layer. The bound keeps the search for pairs linear.
        const MOST_SEARCHED: usize = 32;
        let searched = if values.len() <= MOST_SEARCHED { values } else { &[] };
        let names: Vec<String> =
            searched.iter().map(|&value| self.hints.meaning(class, value).wishes().remove(0)).collect();
        let (mut slots, mut is_paired) = (Vec::new(), vec![false; values.len()]);
        let mut caches = Vec::new();
        for (key, own) in names.iter().enumerate().filter(|(place, _)| Some(*place) != main) {
            let Some(name) = own.strip_suffix("_key").filter(|name| CACHE_WORDS.iter().any(|word| name.contains(word)))
            else {
                continue;
            };
            let is_value = |&place: &usize| names[place] == format!("{name}_value") && Some(place) != main;
            let is_unique = names.iter().filter(|other| *other == own).count() == 1;
            if let [value] = (0..names.len()).filter(is_value).collect::<Vec<_>>()[..]
                && is_unique
                && self.fits([values[key], values[value]])
            {
                (is_paired[key], is_paired[value]) = (true, true);
                caches.push(Slot::Cache { name: name.into(), key, value });
            }
        }
        slots.extend(main.map(Slot::One));
        slots.extend((0..values.len()).filter(|&place| !is_paired[place] && Some(place) != main).map(Slot::One));
        slots.extend(caches);
        slots
    }

    fn fits(&mut self, pair: [ValueId; 2]) -> bool {
        match pair.map(|value| &self.graph.values[value].kind) {
            [Some(ValueType::Tensor(key)), Some(ValueType::Tensor(value))] if key == value => {
                self.element.get_or_insert(*key) == key
            }
            _ => false,
        }
    }
}
