//! Settles the keys. It follows them as `load` will, lists the weights, and parts those that would share a name.

use std::{collections::hash_map::Entry, sync::Arc};

use rustc_hash::FxHashMap;

use super::{
    keys::{NUMBER, Proposals},
    module::{ByField, Field, FieldId, Holds, Modules},
    tree::{ByClass, ClassId, LoopForm, Tree, UnitId},
    unify::choice::is_absent,
};
use crate::graph::Stored;

/// A weight under the whole name that the source loads it by.
pub(crate) struct LoadedWeight {
    pub key: String,
    pub stored: Arc<Stored>,
}

pub(super) struct Loading {
    pub fields: ByClass<ByField<FieldKeys>>,
    /// The weights are in the order in which the program loads them.
    pub weights: Vec<LoadedWeight>,
    pub prefixes: Prefixes,
}

/// The prefixes that modules are loaded under, by their class and the hash of their weights, which all calls share.
pub(super) type Prefixes = FxHashMap<(ClassId, u128), Vec<String>>;

pub(super) struct FieldKeys {
    /// The key under the instance's prefix: one, or one for each item that is listed.
    pub keys: Vec<String>,
    /// Whether the field is a weight that is loaded without the prefix.
    pub is_shared: bool,
}

/// One step on the way from the model to a weight.
#[derive(Clone, Copy, PartialEq)]
struct Hop {
    class: ClassId,
    field: FieldId,
    item: usize,
}

/// A weight with the way that leads to it.
struct Found {
    weight: LoadedWeight,
    route: Vec<Hop>,
}

impl Loading {
    /// The number that a module outside a numbered list is loaded as, if its keys hold the number of its layer.
    pub fn given_number(&self, tree: &Tree, modules: &Modules, item: UnitId) -> Option<usize> {
        let class = tree.units[item].class;
        for (field, own) in modules[class].fields.iter().zip(&self.fields[class]) {
            let numbers_itself =
                matches!(&field.holds, Holds::Modules(held) if matches!(held.form, LoopForm::Numbered(_)));
            if !numbers_itself && own.keys.iter().any(|key| key.contains(NUMBER)) {
                return Some(tree.number(item).unwrap_or(0));
            }
        }
        None
    }
}

pub(super) fn settle(
    tree: &Tree,
    modules: &Modules,
    proposals: &Proposals,
    names: &ByClass<ByField<String>>,
) -> Loading {
    let mut loading =
        Loading { fields: first_keys(modules, proposals, names), weights: Vec::new(), prefixes: Prefixes::default() };
    loop {
        let mut walk = Walk {
            tree,
            modules,
            loading: &loading,
            route: Vec::new(),
            found: Vec::new(),
            prefixes: Prefixes::default(),
        };
        walk.load(tree.main, "", 0);
        let Walk { found, prefixes, .. } = walk;

        let mut first_with_key: FxHashMap<&str, &Found> = FxHashMap::default();
        let (mut is_first, mut clashes) = (vec![false; found.len()], Vec::new());
        for (place, this) in found.iter().enumerate() {
            match first_with_key.entry(&this.weight.key) {
                Entry::Vacant(slot) => {
                    slot.insert(this);
                    is_first[place] = true;
                }
                Entry::Occupied(first) if Arc::ptr_eq(&first.get().weight.stored, &this.weight.stored) => {}
                Entry::Occupied(first) => clashes.extend(culprits(&loading, &first.get().route, &this.route)),
            }
        }
        if clashes.is_empty() {
            for (Found { weight, .. }, is_first) in found.into_iter().zip(is_first) {
                if is_first {
                    loading.weights.push(weight);
                }
            }
            return Loading { prefixes, ..loading };
        }
        for Hop { class, field, .. } in clashes {
            let keys = plain_keys(&modules[class].fields[field], &names[class][field]);
            loading.fields[class][field] = FieldKeys { keys, is_shared: false };
        }
    }
}

/// The proposed keys, with the field's own name wherever the model has no good one.
fn first_keys(
    modules: &Modules,
    proposals: &Proposals,
    names: &ByClass<ByField<String>>,
) -> ByClass<ByField<FieldKeys>> {
    let mut all = ByClass::new();
    for (class, module) in modules.iter_enumerated() {
        let mut fields = ByField::new();
        for (id, field) in module.fields.iter_enumerated() {
            let (name, proposal) = (&names[class][id], &proposals[class][id]);
            let mut keys = match &field.holds {
                // PyTorch's own `weight` is this one transposed, and must not load in its place.
                Holds::Weight(weight) if weight.operator == "MatMul" && name.ends_with("weight") => {
                    vec![format!("{name}_t")]
                }
                _ => plain_keys(field, name),
            };
            for (key, proposed) in keys.iter_mut().zip(&proposal.keys) {
                if let Some(segments) = proposed {
                    *key = segments.join(".");
                }
            }
            fields.push(FieldKeys { keys, is_shared: proposal.is_shared });
        }
        all.push(fields);
    }
    all
}

/// Keys from the field's own name, which differ from those of every other field.
fn plain_keys(field: &Field, name: &str) -> Vec<String> {
    let Holds::Modules(held) = &field.holds else { return vec![name.into()] };
    match held.form {
        LoopForm::Shared => vec![name.into()],
        LoopForm::Numbered(_) => vec![format!("{name}.{NUMBER}")],
        LoopForm::Listed => (0..held.column[0].len()).map(|item| format!("{name}.{item}")).collect(),
    }
}

/// The fields to give plain keys: a weight that skips its prefix, or else the two where the routes part.
fn culprits(loading: &Loading, a: &[Hop], b: &[Hop]) -> Vec<Hop> {
    let ends = [a.last(), b.last()].into_iter().flatten().copied();
    let shared: Vec<Hop> = ends.filter(|end| loading.fields[end.class][end.field].is_shared).collect();
    match a.iter().zip(b).find(|(a, b)| a != b) {
        Some((a, b)) if shared.is_empty() => vec![*a, *b],
        _ => shared,
    }
}

struct Walk<'a, 'g> {
    tree: &'a Tree<'g>,
    modules: &'a Modules<'g>,
    loading: &'a Loading,
    route: Vec<Hop>,
    found: Vec<Found>,
    prefixes: Prefixes,
}

impl Walk<'_, '_> {
    /// Does what a unit's `load` will do. `number` is that of the layer around the unit.
    fn load(&mut self, unit: UnitId, prefix: &str, number: usize) {
        let (class, instance) = (self.tree.units[unit].class, self.tree.units[unit].instance);
        self.prefixes.entry((class, self.tree.units[unit].contents.weights_id)).or_default().push(prefix.into());
        let joined = |key: &str, number: usize| format!("{prefix}{}", key.replace(NUMBER, &number.to_string()));
        for (field, Field { holds, .. }) in self.modules[class].fields.iter_enumerated() {
            let FieldKeys { keys, is_shared } = &self.loading.fields[class][field];
            match holds {
                Holds::Weight(held) if is_absent(&held.column[instance]) => {}
                Holds::Modules(held) if self.tree.units[held.column[instance][0]].is_absent => {}
                Holds::Weight(held) => {
                    let key = if *is_shared { keys[0].clone() } else { joined(&keys[0], number) };
                    let weight = LoadedWeight { key, stored: held.column[instance].stored.clone() };
                    let route = [&self.route[..], &[Hop { class, field, item: 0 }]].concat();
                    self.found.push(Found { weight, route });
                }
                Holds::Modules(held) => {
                    for (item, &callee) in held.column[instance].iter().enumerate() {
                        let (key, number_in_key, number_inside);
                        if let LoopForm::Numbered(start) = held.form {
                            (key, number_in_key, number_inside) = (&keys[0], start + item, start + item);
                        } else {
                            let given = self.loading.given_number(self.tree, self.modules, held.column[0][item]);
                            (key, number_in_key, number_inside) = (&keys[item], number, given.unwrap_or(number));
                        }
                        let separator = if key.is_empty() { "" } else { "." };
                        self.route.push(Hop { class, field, item });
                        self.load(callee, &(joined(key, number_in_key) + separator), number_inside);
                        self.route.pop();
                    }
                }
            }
        }
    }
}

pub(super) fn text(loading: &Loading) -> String {
    loading.weights.iter().map(|weight| format!("{} loads {}\n", weight.key, weight.stored.name)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lift::sample::{self, assert_lines};

    #[test]
    fn good_names_load_as_they_are() {
        assert_lines(
            &sample::made(&sample::scaled_modules(), |made| text(&made.loading)),
            &["query.weight loads query.weight", "key.weight loads key.weight"],
        );
    }

    #[test]
    fn two_weights_never_share_a_key() {
        let graph = sample::graph("x", "a = Add x onnx::1; y = Mul a bias", "y");
        assert_lines(&sample::made(&graph, |made| text(&made.loading)), &["add_bias loads onnx::1", "bias loads bias"]);
    }
}
