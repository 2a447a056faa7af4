//! Pairs the inputs and the outputs of two models.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Dim, Port, runner::both::Both};

/// Inputs go by their names, and those that are left by their order if all of them fit.
pub(in crate::runner) fn pair_inputs(a: &[Port], b: &[Port]) -> Vec<Both<usize>> {
    let mut pairs = by_name(a, b);
    let taken: Both<FxHashSet<usize>> = Both::from_fn(|which| pairs.iter().map(|pair| pair[which]).collect());
    let ports = Both { a, b };
    let left: Both<Vec<usize>> =
        Both::from_fn(|which| (0..ports[which].len()).filter(|place| !taken[which].contains(place)).collect());
    let in_order: Vec<Both<usize>> = left.a.iter().zip(&left.b).map(|(&a, &b)| Both { a, b }).collect();
    if left.a.len() == left.b.len() && in_order.iter().all(|pair| fit(&a[pair.a], &b[pair.b])) {
        pairs.extend(in_order);
    }
    pairs
}

/// Beside a shared name, an output with a name of its own is another result.
pub(in crate::runner) fn pair_outputs(a: &[Port], b: &[Port]) -> Vec<Both<usize>> {
    Some(by_name(a, b)).filter(|pairs| !pairs.is_empty()).unwrap_or_else(|| pair_inputs(a, b))
}

/// A model may list one output twice.
fn by_name(a: &[Port], b: &[Port]) -> Vec<Both<usize>> {
    let mut waiting: FxHashMap<&str, Vec<usize>> = FxHashMap::default();
    for (place, port) in b.iter().enumerate().rev() {
        waiting.entry(&port.name).or_default().push(place);
    }
    let counterpart = |(a, port): (usize, &Port)| Some(Both { a, b: waiting.get_mut(port.name.as_str())?.pop()? });
    a.iter().enumerate().filter_map(counterpart).collect()
}

/// Whether one tensor could have both declarations.
fn fit(a: &Port, b: &Port) -> bool {
    let agree = |dims: (&Dim, &Dim)| !matches!(dims, (Dim::Fixed(a), Dim::Fixed(b)) if a != b);
    let dims = a.shape.dims().zip(b.shape.dims());
    a.kind == b.kind && dims.is_none_or(|(a, b)| a.len() == b.len() && a.iter().zip(b).all(agree))
}
