//! Takes the modules that are never loaded out of their classes, so that they shape no name, size or comment.

use super::choice::{is_absent, is_choice, takes_first_arm};
use crate::{
    graph::Operand,
    lift::tree::{Step, Tree, callees},
};

/// It comes after the last change to the tree, since such a module must be restructured like the others.
pub(in crate::lift) fn set_aside(tree: &mut Tree) {
    let mut open = Vec::new();
    for &unit in tree.classes.iter().flatten() {
        for operation in tree.units[unit].steps.iter().filter_map(Step::operation) {
            if is_choice(operation.node) && takes_first_arm(operation.node) == Some(false) {
                let lent = callees(&operation.subgraphs[1].steps);
                open.extend(lent.into_iter().filter(|&unit| holds_absent(tree, &tree.units[unit].steps)));
            }
        }
    }
    while let Some(unit) = open.pop() {
        tree.units[unit].is_absent = true;
        open.extend(callees(&tree.units[unit].steps));
    }
    let Tree { classes, units, is_stale, .. } = tree;
    for instances in classes {
        let absent = instances.iter().filter(|&&unit| units[unit].is_absent).count();
        if absent == 0 || absent == instances.len() {
            continue;
        }
        let all = std::mem::take(instances);
        for unit in all {
            units[unit].instance = if units[unit].is_absent { 0 } else { instances.len() };
            instances.extend((!units[unit].is_absent).then_some(unit));
        }
        *is_stale = true;
    }
}

/// Whether some of the weights that steps read are absent.
pub(in crate::lift) fn holds_absent(tree: &Tree, steps: &[Step]) -> bool {
    let mut operands =
        steps.iter().filter_map(Step::operation).flat_map(|operation| operation.node.inputs.iter().flatten());
    operands.any(|operand| Operand::constant(operand).is_some_and(is_absent))
        || callees(steps).into_iter().any(|unit| holds_absent(tree, &tree.units[unit].steps))
}
