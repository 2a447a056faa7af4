//! Has both sides draw the same random numbers.

use rustc_hash::FxHashMap;

use crate::{
    graph::{Attribute, Body, Constant, Node, Stored, ValueId},
    schema::Form,
};

const SEED: &str = "seed";

/// Gives each random operator without a seed its own, and returns whether there is any such operator.
pub(in crate::runner) fn seed(body: &mut Body) -> bool {
    let seeds: FxHashMap<ValueId, i64> = body.random_values().into_iter().zip(1..).collect();
    give_seeds(body, &seeds);
    !seeds.is_empty()
}

/// Whether a second run of the node in one session may give other numbers.
pub(super) fn draws(node: &Node) -> bool {
    node.is_random() || node.bodies().flat_map(|body| &body.nodes).any(draws)
}

fn give_seeds(body: &mut Body, seeds: &FxHashMap<ValueId, i64>) {
    for node in &mut body.nodes {
        node.bodies_mut().for_each(|inner| give_seeds(inner, seeds));
        let number =
            node.first_output().and_then(|output| seeds.get(&output)).filter(|_| node.attribute(SEED).is_none());
        let Some((&number, declared)) = number.zip(node.op.schema().and_then(|schema| schema.attribute(SEED))) else {
            continue;
        };
        // Near seeds start ONNX Runtime's generator on near numbers.
        let number = number * 7_919 % (1 << 24);
        let stored = if declared.form == Form::Float {
            Stored::floats(Vec::new(), &[number as f32])
        } else {
            Stored::ints(Vec::new(), &[number])
        };
        node.attributes.push((SEED.into(), Attribute::Data(declared.form, Constant::literal(stored))));
        node.attributes.sort_by(|a, b| a.0.cmp(&b.0));
    }
}
