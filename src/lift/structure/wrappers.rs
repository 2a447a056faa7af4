//! Removes the structs that only hold one or two modules, and so cost the reader more lines than they save.

use super::{classes, dissolve};
use crate::lift::tree::{ByClass, ClassId, Reason, Step, Tree, callees};

/// Dissolving a wrapper may make one of its caller. The bound keeps the pass linear.
const ROUNDS: usize = 3;
/// A wrapper around one module may have this many other steps, if it is called in one place. One that runs
/// just once may have twice as many.
const MOST_BESIDE_A_MODULE: usize = 2;

/// A stem or a stage of this many modules reads as well among the model's own fields, whose names then say so.
const MOST_IN_A_THIN_STAGE: usize = 3;

/// Makes one unit of a period and the only module in it, if nothing else calls that module.
pub(in crate::lift) fn absorb_lone_modules(tree: &mut Tree) {
    let (sites, mut chosen) = (classes::call_sites(tree), tree.by_class(false));
    for class in tree.classes.indices() {
        let steps = &tree.first(class).steps;
        let weighted: Vec<usize> = (0..steps.len()).filter(|&step| tree.contents(&steps[step]).weights > 0).collect();
        let [position] = weighted[..] else { continue };
        let Some(module) = steps[position].callee().map(|unit| &tree.units[unit]) else { continue };
        let is_period = tree.classes[class].iter().all(|&unit| tree.units[unit].reason == Reason::Period);
        if !is_period || module.reason != Reason::Scope || sites[module.class] > 1 {
            continue;
        }
        chosen[module.class] = true;
        for period in tree.classes[class].clone() {
            let Some(module) = tree.units[period].steps[position].callee() else { continue };
            let (path, type_name) =
                (std::mem::take(&mut tree.units[module].path), tree.units[module].type_name.clone());
            let period = &mut tree.units[period];
            (period.reason, period.path, period.type_name) = (Reason::Scope, path, type_name);
        }
    }
    dissolve::dissolve(tree, &chosen, false);
}

pub(in crate::lift) fn dissolve(tree: &mut Tree) {
    for _ in 0..ROUNDS {
        let (sites, is_looped) = (classes::call_sites(tree), classes::looped(tree));
        let mut chosen: ByClass<bool> =
            tree.classes.indices().map(|class| !is_looped[class] && is_wrapper(tree, class, sites[class])).collect();
        // What a wrapper holds is judged again once it has dissolved.
        for class in tree.classes.indices() {
            chosen[class] &= !callees(&tree.first(class).steps).iter().any(|&unit| chosen[tree.units[unit].class]);
        }
        if !dissolve::dissolve(tree, &chosen, false) {
            break;
        }
    }
}

fn is_wrapper(tree: &Tree, class: ClassId, sites: usize) -> bool {
    if tree.classes[class]
        .iter()
        .any(|&unit| tree.units[unit].reason != Reason::Scope || tree.units[unit].scope.is_none())
    {
        return false;
    }
    let (modules, others): (Vec<&Step>, Vec<&Step>) =
        tree.first(class).steps.iter().partition(|step| tree.contents(step).weights > 0);
    let is_inferred_layer = !tree.is_module(tree.classes[class][0]);
    let is_bare = |step: &&Step| step.operation().is_some_and(|operation| operation.node.attributes.is_empty());
    let is_alone = tree.classes[class].len() == 1;
    match modules[..] {
        _ if is_inferred_layer => is_alone,
        _ if modules.iter().any(|step| step.operation().is_some()) => false,
        _ if tree.division(&tree.first(class).path).is_some() => modules.len() <= MOST_IN_A_THIN_STAGE && sites <= 2,
        [_] | [_, _] if is_alone => others.len() <= 2 * MOST_BESIDE_A_MODULE,
        [Step::Call(_)] if sites > 1 => others.len() <= 1 && others.iter().all(is_bare),
        [_] if sites == 1 => others.len() <= MOST_BESIDE_A_MODULE,
        [_, _] if sites == 1 => others.is_empty(),
        _ => false,
    }
}
