//! Names a module's parameters so that each name is true for every use, and puts them in their natural order.

use rustc_hash::FxHashMap;

use super::{
    plan::Candidate,
    purposes::{Kind, Purpose},
};
use crate::lift::{
    module::Parameter,
    words::{Namespace, identifier},
};

/// Parameters with other nouns stand where the empty one does.
const ORDER: &[&str] = &[
    "in_channels",
    "in_features",
    "out_channels",
    "out_features",
    "channels",
    "features",
    "mid_channels",
    "mid_features",
    "kernel",
    "stride",
    "pad",
    "dilation",
    "group",
    "",
    "depth",
];
const ORDINALS: [&str; 5] = ["first", "second", "third", "fourth", "fifth"];
/// From this length on, an ordinal tells two names apart better than their owners do.
const TOO_LONG_WITH_OWNER: usize = 28;

/// Whether a constant is a size of the values that a module takes or returns.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    In,
    Out,
    Both,
    Inside,
    /// Some of those values have sizes that are not known.
    Unknown,
}

/// The parameters in their order, each with its place among the candidates.
pub(super) fn parameters(candidates: &[&Candidate]) -> Vec<(usize, Parameter)> {
    let is_width = |own: &&&Candidate| own.uses[0].purpose.kind() == Kind::Width;
    let has_width = |side: Side| candidates.iter().filter(is_width).any(|own| own.side == side);
    // A width on both sides stands for the side that has no other.
    let both = match (has_width(Side::In), has_width(Side::Out)) {
        (false, true) => Side::In,
        (true, false) => Side::Out,
        _ => Side::Both,
    };
    let side = |own: &Candidate| if own.side == Side::Both { both } else { own.side };
    let mut purposes: Vec<(usize, Purpose)> =
        candidates.iter().map(|own| purpose(own, side(own))).enumerate().collect();
    let place = |noun: &str| ORDER.iter().position(|own| *own == noun);
    purposes.sort_by_key(|(_, purpose)| place(&purpose.noun).or(place("")));
    let mut alike: FxHashMap<&str, Vec<&Purpose>> = FxHashMap::default();
    purposes.iter().for_each(|(_, purpose)| alike.entry(&purpose.noun).or_default().push(purpose));
    let mut wishes: FxHashMap<&str, _> = alike.into_iter().map(|(noun, all)| (noun, names(&all).into_iter())).collect();

    let (mut space, mut parameters) = (Namespace::new("_", []), Vec::new());
    for (index, purpose) in &purposes {
        let wish = wishes.get_mut(&*purpose.noun).and_then(Iterator::next).unwrap_or_default();
        let name = space.take(&[identifier(&wish, "setting")]);
        let (column, is_size) = (candidates[*index].column.to_vec(), purpose.is_size());
        let Purpose { noun, operator, variant, .. } = purpose.clone();
        parameters
            .push((*index, Parameter { name, noun, variant, operator, is_size, column, is_used_in_forward: false }));
    }
    parameters
}

/// The purpose that a candidate is named after. A width is named for what it is to the whole module.
fn purpose(candidate: &Candidate, side: Side) -> Purpose {
    let mut purpose = candidate.uses[0].purpose.clone();
    let mut alike = candidate.uses.iter().map(|own| &own.purpose).filter(|own| own.noun == purpose.noun);
    purpose.variant = purpose.variant.filter(|variant| alike.all(|own| own.variant == Some(variant)));
    let nouns = || candidate.uses.iter().map(|own| &*own.purpose.noun);
    let unit = if nouns().any(|noun| noun.ends_with("channels")) { "channels" } else { "features" };
    let has = |prefix: &str| nouns().any(|noun| noun.starts_with(prefix));
    purpose.noun = match side {
        _ if purpose.kind() != Kind::Width && !candidate.measures_a_width => return purpose,
        _ if has("hidden_size") => "hidden_size".into(),
        Side::In => format!("in_{unit}"),
        Side::Out => format!("out_{unit}"),
        Side::Inside if has("in_") && has("out_") || has("mid_") => format!("mid_{unit}"),
        Side::Unknown if nouns().all(|noun| noun.starts_with("in_")) => format!("in_{unit}"),
        Side::Unknown if purpose.noun.starts_with("out_") && !has("in_") => format!("out_{unit}"),
        Side::Both | Side::Inside | Side::Unknown => unit.into(),
    };
    purpose
}

/// Tells apart parameters with the same noun: by their places in a list, by their owners, or by their order.
fn names(alike: &[&Purpose]) -> Vec<String> {
    let noun = &alike[0].noun;
    let by_variant = |purpose: &&Purpose| Some(format!("{noun}_{}", purpose.variant?));
    // A plain `pad` or `kernel` holds for every side.
    if let [only] = alike {
        return vec![by_variant(only).unwrap_or(noun.clone())];
    }
    let by_owner = |purpose: &&Purpose| {
        let owner = purpose.owner.as_ref().filter(|owner| !owner.contains(|c: char| c.is_ascii_digit()))?;
        Some(identifier(&format!("{owner}_{noun}"), "setting")).filter(|name| name.len() < TOO_LONG_WITH_OWNER)
    };
    let are_distinct = |names: &Vec<String>| (1..names.len()).all(|place| !names[..place].contains(&names[place]));
    let telling = |name: &dyn Fn(&&Purpose) -> Option<String>| {
        alike
            .iter()
            .map(name)
            .collect::<Option<Vec<_>>>()
            .filter(|names| names.len() <= ORDINALS.len() && are_distinct(names))
    };
    let by_order = |place: usize| ORDINALS.get(place).map_or(noun.clone(), |ordinal| format!("{ordinal}_{noun}"));
    telling(&by_variant).or_else(|| telling(&by_owner)).unwrap_or_else(|| (0..alike.len()).map(by_order).collect())
}
