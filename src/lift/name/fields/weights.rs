//! Finds the words that lead to a weight: those of its key, of its scopes, or of its operator and its use.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Candidate, agreed_path, trailing_numbers};
use crate::{
    graph::{Constant, Operand},
    lift::{
        hints::{Hints, WeightId},
        module::{HeldWeight, is_uniform},
        name::types::operator_word,
        operation::Operation,
        structure::idioms,
        tree::{ClassId, Step, Tree},
        words::split_number,
    },
};

/// These apply a weight element by element, so its purpose says more than they do.
const ELEMENTWISE: &[&str] = &["Add", "Sub", "Mul", "Div"];

/// The weights of one class.
pub(super) struct Weights<'a, 'g> {
    hints: &'a Hints<'a>,
    /// For each weight of the first instance, the operation that reads it first in every instance.
    readers: FxHashMap<WeightId, Vec<&'a Operation<'g>>>,
    /// What each layer of the first instance is called if nothing names it, where the class has several.
    owners: FxHashMap<WeightId, String>,
    /// The scopes with several layers. Their names may hold for one of those only.
    crowded: FxHashSet<&'a [String]>,
}

fn operations<'a, 'g>(steps: &'a [Step<'g>], all: &mut Vec<&'a Operation<'g>>) {
    for operation in steps.iter().filter_map(Step::operation) {
        if operation.contents.weights > 0 {
            all.push(operation);
        }
        operation.subgraphs.iter().for_each(|subgraph| operations(&subgraph.steps, all));
    }
}

fn is_layer(operation: &Operation) -> bool {
    !ELEMENTWISE.contains(&operation.node.op.name())
}

fn weights_of<'g>(operation: &Operation<'g>) -> impl Iterator<Item = WeightId> + use<'g> {
    operation
        .node
        .inputs
        .iter()
        .flatten()
        .filter_map(|input| input.constant())
        .filter(|constant| !constant.is_literal())
        .map(WeightId::of)
}

impl<'a, 'g> Weights<'a, 'g> {
    pub fn of(tree: &'a Tree<'g>, hints: &'a Hints<'a>, class: ClassId) -> Self {
        let mut instances = Vec::new();
        for &unit in &tree.classes[class] {
            let mut own = Vec::new();
            operations(&tree.units[unit].steps, &mut own);
            instances.push(own);
        }
        let mut readers = FxHashMap::default();
        for (place, operation) in instances[0].iter().enumerate() {
            for weight in weights_of(operation) {
                readers
                    .entry(weight)
                    .or_insert_with(|| instances.iter().filter_map(|own| own.get(place).copied()).collect());
            }
        }
        let mut seen = FxHashSet::default();
        let paths = instances[0].iter().filter(|operation| is_layer(operation)).map(|operation| &operation.path[..]);
        let crowded = paths.filter(|path| !seen.insert(*path)).collect();
        Self { hints, readers, owners: owners(tree, hints, class, &instances[0]), crowded }
    }

    /// `key` is empty unless the model has a good name for the weight, which all instances share.
    pub fn candidate(&self, weight: &HeldWeight, mut key: Vec<String>) -> Candidate {
        let readers = self.readers.get(&WeightId::of(&weight.column[0])).into_iter().flatten();
        let scopes = agreed_path(readers.map(|operation| &operation.path[..]));
        let uses: Vec<Option<&str>> = weight.column.iter().map(|each| self.hints.weight(each)).collect();
        let purpose = uses[0].filter(|_| is_uniform(&uses)).unwrap_or(&weight.purpose).to_owned();
        if let Some(last) = key.last_mut() {
            *last = without_tool_marks(last, &purpose);
        }
        // An exporter that finds two equal tables keeps the name of either, and the scope says which this one is.
        let is_stray = weight.operator == "Gather" && key.len() == 1 && purpose == "weight" && !scopes.is_empty();
        if trailing_numbers(&key) < key.len() && !is_stray {
            return qualified(key);
        }
        match self.owners.get(&WeightId::of(&weight.column[0])) {
            _ if trailing_numbers(&scopes) < scopes.len()
                && uses[0].is_none()
                && !self.crowded.contains(&scopes[..]) =>
            {
                qualified([scopes, vec![purpose]].concat())
            }
            Some(owner) if uses[0].is_none() && *owner != purpose => Candidate::of(vec![format!("{owner}_{purpose}")]),
            _ => Candidate { path: vec![weight.operator.clone(), purpose], shortest: 1 },
        }
    }

    /// The words for a weight by the scope that uses it, for where its key would name another field too.
    pub fn by_scope(&self, weight: &HeldWeight) -> Option<Candidate> {
        let scopes = agreed_path(
            self.readers.get(&WeightId::of(&weight.column[0]))?.iter().map(|operation| &operation.path[..]),
        );
        (trailing_numbers(&scopes) < scopes.len()).then(|| qualified([scopes, vec![weight.purpose.clone()]].concat()))
    }
}

/// `weight` and `bias` say little without the name of their owner.
fn qualified(path: Vec<String>) -> Candidate {
    let mut candidate = Candidate::of(path);
    if let Some(word @ 1..) = candidate.first_word()
        && ["weight", "bias", "scale"].iter().any(|common| candidate.path[word].starts_with(common))
    {
        candidate.shortest += 1 + trailing_numbers(&candidate.path[..word]);
    }
    candidate
}

/// Optimum marks the weights that two branches share, and an optimiser names a new bias after its layer's matrix.
fn without_tool_marks(segment: &str, purpose: &str) -> String {
    let name = split_number(segment).0.strip_suffix("_merged").unwrap_or(segment);
    if name == "weight_bias" && purpose == "bias" { purpose } else { name }.into()
}

/// Names the layers that are bare operators, if there is more than one to tell apart.
fn owners(tree: &Tree, hints: &Hints, class: ClassId, operations: &[&Operation]) -> FxHashMap<WeightId, String> {
    let layers: Vec<_> = operations.iter().filter(|operation| is_layer(operation)).collect();
    let mut names: Vec<String> = layers
        .iter()
        .map(|operation| match operator_word(operation.node) {
            word if word.ends_with("linear") => {
                super::projection(hints, class, &operation.interface).map_or(word, String::from)
            }
            word => word,
        })
        .collect();
    let is_module = |step: &Step| step.operation().is_none() && tree.contents(step).weights > 0;
    let has_own_bias = |layer: &&&Operation| layer.contents.weights > 1 && !layer.node.op.is("MatMulInteger");
    let has_two_biases = layers.len() < operations.len() && layers.iter().any(has_own_bias);
    if layers.len() + tree.first(class).steps.iter().filter(|step| is_module(step)).count() < 2 && !has_two_biases {
        return FxHashMap::default();
    }
    if idioms::name(tree, class) == Some("squeeze_excite") {
        names = vec!["reduce".into(), "expand".into()];
    }
    for name in names.iter_mut().filter(|name| name.ends_with("_norm")) {
        *name = "norm".into();
    }
    let (mut owners, mut lacking_bias) = (FxHashMap::default(), FxHashMap::default());
    for (layer, name) in layers.into_iter().zip(super::numbered(names, false)) {
        owners.extend(weights_of(layer).map(|weight| (weight, name.clone())));
        if layer.contents.weights == 1 && !layer.node.op.is("Gather") {
            lacking_bias.extend(layer.interface.output_values().into_iter().map(|result| (result, name.clone())));
        }
    }
    // What is added right after a layer without a bias is that layer's bias.
    for sum in operations.iter().filter(|operation| operation.node.op.is("Add")) {
        let layer = sum.interface.inputs.first().and_then(|(value, _)| lacking_bias.get(value));
        let is_vector = |weight: &Constant| weight.stored.shape.iter().filter(|size| **size > 1).count() < 2;
        if sum.node.inputs.iter().flatten().filter_map(Operand::constant).all(is_vector) {
            owners.extend(weights_of(sum).zip(layer.cloned()));
        }
    }
    owners
}
