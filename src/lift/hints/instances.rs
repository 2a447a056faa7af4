//! Lays the instances of each class side by side, and keeps of each value's meaning what holds in all of them.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Meaning;
use crate::{
    graph::{ByValue, ValueId},
    lift::{
        tree::{ByClass, Step, Tree, UnitId},
        unify::choice,
    },
};

/// The meanings go by the values of the first instance. A class of one instance needs none.
pub(super) fn agreed(tree: &Tree, meanings: &ByValue<Meaning>) -> ByClass<FxHashMap<ValueId, Meaning>> {
    let mut all = ByClass::new();
    for instances in &tree.classes {
        let mut agreed = FxHashMap::default();
        if let [first, _, ..] = instances[..] {
            let own = values(tree, first);
            let mut shared: Vec<Option<Meaning>> = vec![None; own.len()];
            for &instance in instances {
                // An instance says nothing of an input that it never reads.
                let is_real = |value: ValueId| !tree.edges.producers[value].is_some_and(choice::is_stand_in);
                for (so_far, value) in
                    shared.iter_mut().zip(values(tree, instance)).filter(|(_, value)| is_real(*value))
                {
                    let meaning = &meanings[value];
                    *so_far = Some(so_far.take().map_or_else(|| meaning.clone(), |so_far| so_far.shared_with(meaning)));
                }
            }
            agreed.extend(own.into_iter().zip(shared).filter_map(|(value, meaning)| Some((value, meaning?))));
        }
        all.push(agreed);
    }
    all
}

/// Gives distinct roles to values of one role that cross a border together. A caller and its callee would otherwise
/// each choose for themselves, and might swap the names.
pub(super) fn tell_apart(tree: &Tree, meanings: &mut ByValue<Meaning>) {
    // Callers come first, since more values meet at their borders.
    for &unit in tree.classes.iter().rev().flatten() {
        let interface = &tree.units[unit].interface;
        for mut crossing in [interface.input_values(), interface.output_values()] {
            crossing.sort_unstable();
            let mut taken: FxHashSet<String> = FxHashSet::default();
            for value in crossing {
                let meaning = &mut meanings[value];
                let Some(role) = meaning.roles.first() else { continue };
                if !taken.insert(role.to_string())
                    && let Some(variant) = meaning.variants().find(|variant| !taken.contains(variant))
                {
                    taken.insert(variant.clone());
                    meaning.roles.insert(0, variant.into());
                }
            }
        }
    }
}

/// The values that a unit's function could name, in an order that all instances share.
fn values(tree: &Tree, unit: UnitId) -> Vec<ValueId> {
    let mut values = tree.units[unit].interface.input_values();
    add_made(tree, &tree.units[unit].steps, &mut values);
    values
}

fn add_made(tree: &Tree, steps: &[Step], values: &mut Vec<ValueId>) {
    for step in steps {
        for subgraph in step.operation().iter().flat_map(|operation| &operation.subgraphs) {
            values.extend(&subgraph.body.params);
            add_made(tree, &subgraph.steps, values);
        }
        values.extend(tree.interface_of(step).output_values());
    }
}
