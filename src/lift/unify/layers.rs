//! Finds the lists in which a few layers differ a little from the others, and makes them one kind.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::{
    Unified,
    draft::{Draft, Replacements, replaced, rewired},
    variants::Variants,
    weave::{self, Woven},
};
use crate::{
    graph::Node,
    lift::tree::{ClassId, Reason, Step, Tree, UnitId, callees},
};

/// Layers that share fewer nodes are shorter as two types than as one with a choice.
const LEAST_SHARED: usize = 4;
/// Layers must share this many nodes for each that only one of them has.
const SHARED_FOR_EACH_OWN: usize = 2;

pub(super) fn unify(tree: &Tree) -> Option<Unified> {
    let (mut draft, mut woven, mut taken) = (Draft::of(tree), Vec::new(), FxHashSet::default());
    for classes in pairs(tree) {
        woven.extend(weave_all(tree, classes, &mut draft, &mut taken).into_iter().flatten());
    }
    if woven.is_empty() {
        return None;
    }
    let results: Replacements = woven.iter().flat_map(|layer| layer.results.iter().copied()).collect();
    let body = &mut draft.graph.body;
    for node in tree.graph.body.nodes.iter().filter(|&node| !taken.contains(&std::ptr::from_ref(node))) {
        body.nodes.push(rewired(node, &results));
    }
    for Woven { nodes, inputs, .. } in woven {
        // Inside a layer, its own results keep their old meaning.
        let of_inputs: Replacements = inputs.iter().filter_map(|input| Some((*input, *results.get(input)?))).collect();
        body.nodes.extend(nodes.iter().map(|node| rewired(node, &of_inputs)));
    }
    body.results = tree.graph.body.results.iter().map(|result| replaced(result, &results)).collect();
    draft.finish()
}

/// Gives every instance of both classes the nodes of both, unless another pair has taken some of them.
fn weave_all(
    tree: &Tree,
    classes: [ClassId; 2],
    draft: &mut Draft,
    taken: &mut FxHashSet<*const Node>,
) -> Option<Vec<Woven>> {
    let classes = Variants::of(tree, classes.map(|class| tree.classes[class][0]))?.in_order_of_arms(classes)?;
    let donors = classes.map(|class| tree.classes[class][0]);
    let flag = weave::flag_name(tree, classes, &Variants::of(tree, donors)?);
    let main: FxHashSet<*const Node> = tree.graph.body.nodes.iter().map(std::ptr::from_ref).collect();
    let (mut woven, mut nodes) = (Vec::new(), Vec::new());
    for (own, class) in classes.into_iter().enumerate() {
        for &instance in &tree.classes[class] {
            let mut units = donors;
            units[own] = instance;
            let variants = Variants::of(tree, units)?;
            nodes.extend(variants.sides[own].members.iter().map(|member| std::ptr::from_ref(member.operation.node)));
            woven.push(weave::layer(tree, &variants, own, &flag, draft)?);
        }
    }
    if nodes.iter().any(|node| taken.contains(node) || !main.contains(node)) {
        return None;
    }
    taken.extend(nodes);
    Some(woven)
}

/// The pairs of classes to unify, those of inner lists first.
fn pairs(tree: &Tree) -> Vec<[ClassId; 2]> {
    /// Each pair costs a walk over the graph, so the bound keeps the pass linear. Real models have two or three.
    const MOST_PAIRS: usize = 16;
    /// A list with more kinds beside its commonest is a sequence of different modules.
    const MOST_KINDS: usize = 3;
    let mut pairs = Vec::new();
    for class in tree.classes.indices() {
        let mut lists: BTreeMap<&str, Vec<UnitId>> = BTreeMap::new();
        for callee in tree.first(class).steps.iter().filter_map(Step::callee) {
            if tree.number(callee).is_some() && tree.units[callee].contents.weights > 0 {
                lists.entry(tree.stem(callee)).or_default().push(callee);
            }
        }
        for items in lists.values().filter(|_| pairs.len() < MOST_PAIRS).collect::<Vec<_>>() {
            let mut kinds: BTreeMap<ClassId, Vec<UnitId>> = BTreeMap::new();
            for &item in items {
                kinds.entry(tree.units[item].class).or_default().push(item);
            }
            let mut kinds: Vec<Vec<UnitId>> = kinds.into_values().collect();
            kinds.sort_by_key(|items| std::cmp::Reverse(items.len()));
            let mut others = kinds.iter().skip(1).take(MOST_KINDS).map(|other| [kinds[0][0], other[0]]);
            if let Some(units) = others.find(|&units| differ_a_little(tree, units)) {
                add_innermost(tree, units, &mut pairs);
            }
        }
    }
    pairs
}

fn differ_a_little(tree: &Tree, units: [UnitId; 2]) -> bool {
    // A stage with one more layer is a longer list, and not another kind of stage.
    let [first, second] = units.map(|unit| {
        let inner = callees(&tree.units[unit].steps);
        inner.into_iter().filter(|&callee| tree.number(callee).is_some() && !tree.stem(callee).is_empty()).count()
    });
    first == second
        && Variants::of(tree, units).is_some_and(|variants| {
            let shared = variants.pairing.partners[0].iter().flatten().count();
            let own = variants.sides.iter().map(|side| side.members.len() - shared).max().unwrap_or(0);
            shared >= LEAST_SHARED && shared >= SHARED_FOR_EACH_OWN * own
        })
}

/// Where two layers differ only inside some of their modules, it is those modules that get the choice.
fn add_innermost(tree: &Tree, units: [UnitId; 2], pairs: &mut Vec<[ClassId; 2]>) {
    let [first, second] = units.map(|unit| &tree.units[unit]);
    let mut inner = Vec::new();
    let mut is_alike = |(one, other): (&Step, &Step)| match (one, other) {
        (Step::Op(one), Step::Op(other)) => one.outline == other.outline,
        (&Step::Call(one), &Step::Call(other)) => {
            let (a, b) = (&tree.units[one], &tree.units[other]);
            if a.class != b.class {
                inner.push([one, other]);
            }
            let has_same_ports = a.interface.inputs.len() == b.interface.inputs.len()
                && a.interface.outputs.len() == b.interface.outputs.len();
            a.reason == Reason::Scope && a.path == b.path && has_same_ports
        }
        _ => false,
    };
    if first.steps.len() == second.steps.len() && first.steps.iter().zip(&second.steps).all(&mut is_alike) {
        for units in inner {
            add_innermost(tree, units, pairs);
        }
        return;
    }
    let pair = [first.class.min(second.class), first.class.max(second.class)];
    if !pairs.contains(&pair) {
        pairs.push(pair);
    }
}
