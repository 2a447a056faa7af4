//! Puts the steps of a unit into its caller where the unit would cost the reader more than it gives.

use super::{classes, idioms, order};
use crate::lift::{
    ports::PortFields,
    tree::{ByClass, ClassId, Reason, Step, Tree, Unit, UnitId, callees},
    words::split_number,
};

/// Dissolving changes the classes of callers, which may make those trivial in turn. The bound keeps the pass linear.
const ROUNDS: usize = 4;
/// The name of a scope with more steps says nothing about any one of them.
const LARGEST_NAMING: usize = 4;
/// A scope with more inputs and outputs is a leftover of the exporter's optimisations and no module.
const WIDEST_INTERFACE: usize = 12;
/// A function of at most this many steps is no longer where it is used than its definition and its call would be.
const TRIVIAL_IF_CALLED_ONCE: usize = 4;
/// A function that is called in several places pays off sooner.
const TRIVIAL_IF_CALLED_OFTEN: usize = 2;
/// Writing this many steps once more takes about the lines of a struct's definition.
const MOST_COPIED_STEPS: usize = 12;
/// An operator with this many attributes takes several lines, so a module around it saves repeating them.
const MANY_ATTRIBUTES: usize = 3;
/// A scope with more than this percentage of a graph's nodes only puts off what the reader came for.
const NEARLY_ALL: usize = 90;

pub(in crate::lift) fn trivial_units(tree: &mut Tree, ports: &PortFields) {
    for _ in 0..ROUNDS {
        let sites = classes::call_sites(tree);
        let mut chosen: ByClass<bool> =
            tree.classes.indices().map(|class| is_trivial(tree, ports, class, sites[class])).collect();
        for class in tree.classes.indices() {
            let graph = tree.first(class);
            if !matches!(graph.reason, Reason::Main | Reason::Branch) {
                continue;
            }
            for callee in callees(&graph.steps) {
                let callee = &tree.units[callee];
                chosen[callee.class] |= callee.reason == Reason::Scope
                    && sites[callee.class] == 1
                    && 100 * callee.contents.nodes > NEARLY_ALL * graph.contents.nodes;
            }
        }
        if !dissolve(tree, &chosen, true) {
            break;
        }
    }
}

/// Undoes the repeats that later passes have left with one caller, or with two for two steps, and the short periods that made no loop.
pub(in crate::lift) fn lone_repeats(tree: &mut Tree) {
    let is_looped = classes::looped(tree);
    let is_lone = |(class, sites): (ClassId, usize)| match tree.first(class).reason {
        Reason::Period if !is_looped[class] => (sites - 1) * tree.first(class).steps.len() <= MOST_COPIED_STEPS,
        Reason::Repeat if sites == 2 && !is_looped[class] => tree.first(class).steps.len() == 2,
        reason => sites == 1 && matches!(reason, Reason::Repeat | Reason::Period) && !is_looped[class],
    };
    let chosen: ByClass<bool> = classes::call_sites(tree).into_iter_enumerated().map(is_lone).collect();
    dissolve(tree, &chosen, false);
}

fn is_trivial(tree: &Tree, ports: &PortFields, class: ClassId, sites: usize) -> bool {
    let (unit, is_alone) = (tree.first(class), tree.classes[class].len() == 1);
    if tree.classes[class].iter().any(|&instance| tree.units[instance].reason != Reason::Scope) {
        return false;
    }
    let (inputs, outputs) = (&unit.interface.inputs, &unit.interface.outputs);
    match &unit.steps[..] {
        [Step::Op(only)] => {
            let attributes = only.node.attributes.len();
            is_alone || only.contents.weights == 0 || only.contents.weights == 1 && attributes < MANY_ATTRIBUTES
        }
        [_] => true,
        // Only the main graph can loop over a family of inputs or outputs.
        _ if ports.spans_a_family(inputs) || ports.spans_a_family(outputs) => true,
        steps if unit.contents.weights == 0 => {
            let is_small = steps.len() <= if sites > 1 { TRIVIAL_IF_CALLED_OFTEN } else { TRIVIAL_IF_CALLED_ONCE };
            is_small && idioms::name(tree, class).is_none() || sites == 1 && inputs.len() + outputs.len() > steps.len()
        }
        steps => {
            is_alone
                && (steps.len() == 2 && !has_number(unit)
                    || is_list(tree, unit)
                    || inputs.len() + outputs.len() > WIDEST_INTERFACE)
        }
    }
}

fn has_number(unit: &Unit) -> bool {
    unit.path.last().is_some_and(|name| split_number(name).1.is_some())
}

/// Whether the unit calls numbered layers and does little else, and is not one of such a list itself.
fn is_list(tree: &Tree, unit: &Unit) -> bool {
    let is_layer = |step: &&Step| matches!(step, Step::Call(callee) if has_number(&tree.units[*callee]));
    let others: Vec<&Step> = unit.steps.iter().filter(|step| !is_layer(step)).collect();
    let is_bare = |step: &&Step| step.operation().is_some_and(|operation| operation.contents.weights == 0);
    !has_number(unit) && others.len() <= 1 && others.iter().all(is_bare)
}

pub(super) fn dissolve(tree: &mut Tree, chosen: &ByClass<bool>, reorder: bool) -> bool {
    if !chosen.contains(&true) {
        return false;
    }
    dissolve_within(tree, tree.main, chosen, reorder);
    tree.is_stale = true;
    classes::sort(tree);
    true
}

fn dissolve_within(tree: &mut Tree, unit: UnitId, chosen: &ByClass<bool>, reorder: bool) {
    for callee in callees(&tree.units[unit].steps) {
        dissolve_within(tree, callee, chosen, reorder);
    }
    let steps = std::mem::take(&mut tree.units[unit].steps);
    let steps = spliced(tree, steps, chosen);
    tree.units[unit].steps = if reorder { order::canonical(tree, steps) } else { steps };
    tree.refresh(unit);
}

fn spliced<'g>(tree: &mut Tree<'g>, steps: Vec<Step<'g>>, chosen: &ByClass<bool>) -> Vec<Step<'g>> {
    let mut result = Vec::with_capacity(steps.len());
    for mut step in steps {
        match &mut step {
            Step::Call(callee) if chosen[tree.units[*callee].class] => {
                let Unit { path, steps, .. } = std::mem::take(&mut tree.units[*callee]);
                let is_small = steps.len() <= LARGEST_NAMING;
                for mut inner in steps {
                    match &mut inner {
                        Step::Op(operation) if !is_small && operation.path.is_empty() => {}
                        Step::Op(operation) => drop(operation.path.splice(..0, path.clone())),
                        Step::Call(unit) => drop(tree.units[*unit].path.splice(..0, path.clone())),
                        Step::Loop(repeat) => {
                            for &item in &repeat.items {
                                tree.units[item].path.splice(..0, path.clone());
                            }
                        }
                    }
                    result.push(inner);
                }
                continue;
            }
            Step::Op(operation) => {
                for subgraph in &mut operation.subgraphs {
                    subgraph.steps = spliced(tree, std::mem::take(&mut subgraph.steps), chosen);
                }
            }
            _ => {}
        }
        result.push(step);
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lift::sample::{self, assert_lines};

    #[test]
    fn a_scope_of_one_plain_operator_dissolves() {
        let graph = sample::graph("x", "a = /act/Relu x; y = Neg a", "y");
        assert_lines(&sample::tree_after(&graph, trivial_units), &["c0 x1 Main", "v1 = Relu(v0)", "v2 = Neg(v1)"]);
    }

    #[test]
    fn a_module_with_weights_and_several_instances_stays() {
        assert!(sample::tree_after(&sample::scaled_modules(), trivial_units).starts_with("c0 x2 Scope query"));
    }
}
