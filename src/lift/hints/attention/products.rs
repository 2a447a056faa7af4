//! Looks for the two products around a softmax: the one that makes its scores, and the one that it weighs.

use super::LONGEST_WAY;
use crate::{
    graph::{Node, ValueId},
    lift::hints::flow::{Flow, inputs, is_one_of, output},
};

const PRODUCTS: &[&str] = &["MatMul", "FusedMatMul"];
/// What may scale, cap or mask the scores on their way to the softmax.
const ON_SCORES: &[&str] = &["Add", "Sub", "Mul", "Div", "Where", "Tanh", "Clip", "Max", "Cast", "Reshape", "Identity"];
/// What may stand between the softmax and the product with the values.
const ON_PROBABILITIES: &[&str] = &["Where", "Mul", "Dropout", "Cast", "Reshape", "Identity"];

fn is_product_of_activations(flow: &Flow, node: &Node) -> bool {
    is_one_of(node, PRODUCTS) && inputs(node).filter(|&value| flow.is_activation(value)).count() == 2
}

/// The values on the shortest way from a product to `last`. A bias that is itself a product comes a longer way.
pub(super) fn way_from_product(flow: &Flow, last: ValueId) -> Option<Vec<ValueId>> {
    // Each value comes with the place of the one that it was reached from.
    let mut reached = vec![(last, None)];
    for place in 0..LONGEST_WAY {
        let Some(node) = flow.producer(reached.get(place)?.0) else { continue };
        if is_product_of_activations(flow, node) {
            let places = std::iter::successors(Some(place), |&place| reached[place].1);
            return Some(places.map(|place| reached[place].0).collect());
        }
        if is_one_of(node, ON_SCORES) {
            reached.extend(inputs(node).filter(|&value| flow.is_activation(value)).map(|value| (value, Some(place))));
        }
    }
    None
}

/// The values on the way from `first` to the product that weighs other values by it, and that product.
pub(super) fn way_to_product<'a>(flow: &Flow<'a>, first: ValueId) -> Option<(Vec<ValueId>, &'a Node)> {
    let mut way = vec![first];
    for place in 0..LONGEST_WAY {
        let readers = || flow.readers(way[place]).take(LONGEST_WAY);
        if let Some(read) = readers().find(|read| read.slot == 0 && is_product_of_activations(flow, read.node)) {
            return Some((way, read.node));
        }
        let next = output(readers().find(|read| is_one_of(read.node, ON_PROBABILITIES))?.node)?;
        way.push(next);
    }
    None
}
