//! Spells a sum of sizes in the outputs' shapes one way, so that the layers of a cache are declared alike.
//!
//! PyTorch's newer exporter writes `past + sequence` for some layers and `sequence + past` for others.

use rustc_hash::FxHashMap;

use crate::{Dim, Port};

pub(super) fn spell_alike(outputs: &mut [Port]) {
    let mut spellings: FxHashMap<Vec<String>, String> = FxHashMap::default();
    for dim in outputs.iter_mut().flat_map(|port| port.shape.0.iter_mut().flatten()) {
        // Brackets could hide what a `+` belongs to.
        if let Dim::Named(name) = dim
            && !name.contains('(')
        {
            let mut addends: Vec<String> = name.split(" + ").map(String::from).collect();
            addends.sort_unstable();
            *name = spellings.entry(addends).or_insert_with(|| name.clone()).clone();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Shape, graph::sample};

    #[test]
    fn the_first_spelling_of_a_sum_is_kept() {
        let port = &sample::graph("x: [n]; y = Neg(x)").outputs[0];
        let named = |name: &str| Port { shape: Shape(Some(vec![Dim::Named(name.into())])), ..port.clone() };
        let mut ports = ["b + a", "a + b", "a + c", "2*(a + b)"].map(named);
        spell_alike(&mut ports);
        assert_eq!(
            ports.map(|port| port.shape),
            ["b + a", "b + a", "a + c", "2*(a + b)"].map(|name| named(name).shape)
        );
    }
}
