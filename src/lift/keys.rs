//! Proposes the keys that fields are loaded by. Joined down the modules, they should spell the model's own names.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::{
    dump,
    module::{ByField, Field, Holds, Module, Modules, is_uniform},
    tree::{ByClass, ClassId, LoopForm, Reason, Tree, UnitId},
    weight_names::WeightNames,
};
use crate::graph::Role;

/// This stands in a key for the number of a layer.
pub(super) const NUMBER: &str = "{}";

/// The dotted segments of a name, if the model has a good one.
pub(super) type Segments = Option<Vec<String>>;

pub(super) type Proposals = ByClass<ByField<Proposal>>;

pub(super) struct Proposal {
    /// The key under the instance's prefix for each entry. A field has one entry, or one for each item that is listed.
    pub keys: Vec<Segments>,
    /// Whether every instance has the same keys. If not, they are those of most, and cannot name the field.
    pub is_agreed: bool,
    /// Whether the field is a weight that all instances share, so that it is loaded without their prefix.
    pub is_shared: bool,
}

/// The whole names of what one instance holds, for each field and entry.
type WholeNames = ByField<Vec<Segments>>;

pub(super) fn propose(tree: &Tree, modules: &Modules, weight_names: &WeightNames) -> Proposals {
    let mut proposer = Proposer { tree, weight_names, prefixes: ByClass::new() };
    modules.iter_enumerated().map(|(class, module)| proposer.propose(class, module)).collect()
}

struct Proposer<'a, 'g> {
    tree: &'a Tree<'g>,
    weight_names: &'a WeightNames<'a>,
    /// For each instance of the classes so far, this has what the model's names of its weights start with.
    prefixes: ByClass<Vec<Segments>>,
}

impl Proposer<'_, '_> {
    fn propose(&mut self, class: ClassId, module: &Module) -> ByField<Proposal> {
        let instances = &self.tree.classes[class];
        let shared = self.shared_weights(class, module);
        let mut wholes: Vec<WholeNames> = Vec::new();
        for &instance in instances {
            let fields = module.fields.iter().zip(&shared);
            wholes.push(fields.map(|(field, &is_shared)| self.whole_names(field, is_shared, instance)).collect());
        }
        let mut prefixes: Vec<Segments> = wholes.iter().map(|names| common_prefix(module, names)).collect();
        if instances == &[self.tree.main] {
            prefixes.fill(Some(Vec::new()));
        } else {
            self.cut_at_scope(module, instances, &mut prefixes);
        }

        let mut proposals = ByField::new();
        for (id, field) in module.fields.iter_enumerated() {
            let (mut keys, mut is_agreed) = (Vec::new(), true);
            for entry in 0..wholes[0][id].len() {
                let rest = |(names, prefix): (&WholeNames, &Segments)| {
                    Some(names[id][entry].as_ref()?[prefix.as_ref()?.len()..].to_vec())
                };
                let rests: Vec<Vec<String>> = wholes.iter().zip(&prefixes).filter_map(rest).collect();
                is_agreed &= is_uniform(&rests);
                keys.push(match &field.holds {
                    Holds::Weight(weight) if shared[id] => self.weight_names.segments(&weight.column[0].stored.name),
                    _ => most_common(rests.into_iter()),
                });
            }
            proposals.push(Proposal { keys, is_agreed, is_shared: shared[id] });
        }
        self.prefixes.push(prefixes);
        proposals
    }

    /// Finds the weights that are loaded without a prefix.
    fn shared_weights(&self, class: ClassId, module: &Module) -> ByField<bool> {
        let instances = &self.tree.classes[class];
        let weights: Vec<u128> = instances.iter().map(|&unit| self.tree.units[unit].contents.weights_id).collect();
        let has_own_weights = !is_uniform(&weights);
        let (mut shared, mut depths) = (ByField::new(), ByField::new());
        for field in &module.fields {
            let is_shared = matches!(&field.holds, Holds::Weight(weight)
                if has_own_weights && is_uniform(&weight.column) && weight.column[0].role == Role::Weight);
            shared.push(is_shared);
            depths.push(self.whole_names(field, is_shared, instances[0]).iter().flatten().map(Vec::len).max());
        }
        // A weight whose name has no scope would leave no prefix to the others of its module.
        if self.tree.first(class).reason != Reason::Main && depths.iter().any(|depth| *depth > Some(1)) {
            for (id, field) in module.fields.iter_enumerated() {
                if let Holds::Weight(weight) = &field.holds
                    && depths[id] == Some(1)
                {
                    shared[id] = is_uniform(&weight.column);
                }
            }
        }
        shared
    }

    /// The model's name for each entry of a field in one instance.
    fn whole_names(&self, field: &Field, is_shared: bool, owner: UnitId) -> Vec<Segments> {
        let unit = &self.tree.units[owner];
        let prefix = |&item: &UnitId| {
            let item = &self.tree.units[item];
            self.prefixes[item.class][item.instance].clone().filter(|_| !item.is_absent)
        };
        let mut wholes = match &field.holds {
            Holds::Weight(_) if is_shared => vec![None],
            Holds::Weight(weight) => vec![self.weight_names.segments(&weight.column[unit.instance].stored.name)],
            Holds::Modules(held) => {
                let items = &held.column[unit.instance];
                if let LoopForm::Numbered(start) = held.form {
                    return vec![template(prefix(&items[0]), prefix(&items[1]), start)];
                }
                items.iter().map(prefix).collect()
            }
        };
        // The modules of a period stand in lists of their own, as `attention.3` and `norm.3` do.
        if unit.reason == Reason::Period
            && self.tree.classes[unit.class].len() > 1
            && let Some(number) = self.tree.number(owner)
        {
            let number = number.to_string();
            for whole in wholes.iter_mut().flatten() {
                if let Some(segment) = whole.iter_mut().rfind(|segment| **segment == number) {
                    *segment = NUMBER.into();
                }
            }
        }
        wholes
    }

    /// Leaves to a class the segments after its own scope's name, if they are the same in every instance.
    fn cut_at_scope(&self, module: &Module, instances: &[UnitId], prefixes: &mut [Segments]) {
        let mut rests = Vec::new();
        for (&unit, prefix) in instances.iter().zip(&*prefixes) {
            let (Some(scope), Some(prefix)) = (self.tree.units[unit].path.last(), prefix) else { continue };
            let own: Vec<&str> = scope.split('.').collect();
            if let Some(start) = prefix.windows(own.len()).rposition(|window| window == own) {
                rests.push(prefix[start + own.len()..].to_vec());
            }
        }
        // An instance that lacks a field may have only one name left, all of which would count as its prefix.
        if module.fields.iter().any(|field| field.condition.is_some()) && rests.iter().any(Vec::is_empty) {
            rests.retain(|rest| !rest.is_empty());
        }
        if rests.is_empty() || !is_uniform(&rests) {
            return;
        }
        for prefix in prefixes.iter_mut().flatten() {
            if prefix.ends_with(&rests[0]) {
                prefix.truncate(prefix.len() - rests[0].len());
            }
        }
    }
}

/// What the good names of an instance's entries start with. A weight keeps its last segment, and a list its number.
fn common_prefix(module: &Module, names: &WholeNames) -> Segments {
    let mut common: Option<&[String]> = None;
    for (field, wholes) in module.fields.iter().zip(names) {
        let kept = usize::from(matches!(field.holds, Holds::Weight(_)));
        for whole in wholes.iter().flatten() {
            let head =
                &whole[..whole.iter().position(|segment| segment.contains(NUMBER)).unwrap_or(whole.len() - kept)];
            let so_far = common.unwrap_or(head);
            common = Some(&head[..so_far.iter().zip(head).take_while(|(a, b)| a == b).count()]);
        }
    }
    common.map(<[String]>::to_vec)
}

/// The prefix of a list's items with `{}` for the number, from the prefixes of its first two.
fn template(first: Segments, second: Segments, start: usize) -> Segments {
    let (mut first, second) = (first?, second?);
    if let Some(place) = first.iter().zip(&second).position(|(a, b)| a != b) {
        first[place] = format!("{}{NUMBER}", first[place].strip_suffix(&start.to_string())?);
    }
    Some(first)
}

/// The item that occurs most often, and of several the first.
fn most_common(items: impl Iterator<Item = Vec<String>>) -> Segments {
    let mut ranks: FxHashMap<Vec<String>, (usize, Reverse<usize>)> = FxHashMap::default();
    for (position, item) in items.enumerate() {
        let (count, _) = ranks.entry(item).or_insert((0, Reverse(position)));
        *count += 1;
    }
    ranks.into_iter().max_by_key(|(_, rank)| *rank).map(|(item, _)| item)
}

pub(super) fn text(proposals: &Proposals) -> String {
    let mut text = String::new();
    for (class, fields) in proposals.iter_enumerated() {
        for (field, proposal) in fields.iter_enumerated() {
            let keys = dump::list(&proposal.keys, |key| key.as_ref().map_or("?".into(), |key| key.join(".")));
            let shared = if proposal.is_shared { " (shared)" } else { "" };
            text += &format!("{} f{}: {keys}{shared}\n", dump::class(class), field.index());
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lift::sample::{self, assert_lines};

    #[test]
    fn keys_spell_the_names_of_the_model_down_the_modules() {
        let graph = sample::numbered_layers();
        let keys = sample::made(&graph, |made| {
            text(&propose(made.blueprint.tree, &made.blueprint.modules, &WeightNames::of(&graph)))
        });
        assert_lines(&keys, &["c0 f0: weight", "c0 f1: scale", "c1 f0: layers.{}"]);
    }
}
