//! Recognises well-known formulas that exporters spell out operator by operator, and makes a unit of each.

mod guards;
mod table;

use std::{cmp::Reverse, sync::LazyLock};

use rustc_hash::FxHashMap;

use self::table::{IDIOMS, Idiom, SHARED, Worth};
use super::{classes, dissolve};
use crate::{
    graph::{Node, Operand, ValueId},
    lift::{
        hints::{Flow, Parts},
        module::is_uniform,
        tree::{ByClass, ClassId, Reason, Step, Tree, Unit},
    },
    pattern::{Match, Pattern},
};

/// A formula takes along no more steps that compute its sizes.
const MOST_STEPS: usize = 64;
/// Nor does it take them along if it would then need more inputs than this.
const MOST_INPUTS: usize = 3;

static PATTERNS: LazyLock<Vec<Pattern>> =
    LazyLock::new(|| IDIOMS.iter().map(|idiom| Pattern::parse_with(SHARED, idiom.pattern)).collect());

/// An idiom among the steps of a class. They need not stand in a row.
struct Found {
    idiom: &'static Idiom,
    /// The positions are sorted, so the last step gives the result.
    positions: Vec<usize>,
}

/// The name of the formula that each unit of a class is.
pub(in crate::lift) fn name<'a>(tree: &'a Tree, class: ClassId) -> Option<&'a str> {
    let first = tree.first(class);
    if first.reason == Reason::Idiom && first.type_name.is_some() {
        return first.type_name.as_deref();
    }
    let is_whole = |row: usize, unit: &Unit| {
        let Some(found) = unit.steps.last().and_then(|last| matched(tree, row, last)) else { return false };
        found.nodes.len() == unit.steps.len()
            && unit
                .steps
                .iter()
                .all(|step| step.operation().is_some_and(|operation| contains(&found.nodes, operation.node)))
    };
    // The instances have the same steps, and may differ in the numbers that make the formula.
    let holds = |row: &usize| tree.classes[class].iter().all(|&unit| is_whole(*row, &tree.units[unit]));
    (0..IDIOMS.len()).filter(|&row| IDIOMS[row].parts.is_empty()).find(holds).map(|row| IDIOMS[row].name)
}

/// Makes a unit of each formula that is only a part of one.
pub(in crate::lift) fn gather(tree: &mut Tree) {
    let flow = Flow::of(tree);
    let search = Search { tree, parts: Parts::of(&flow), flow: &flow };
    let chosen: ByClass<Vec<Found>> = tree.classes.indices().map(|class| search.within(class)).collect();
    for (class, found) in chosen.iter_enumerated().filter(|(_, found)| !found.is_empty()) {
        for unit in tree.classes[class].clone() {
            let steps = std::mem::take(&mut tree.units[unit].steps);
            tree.units[unit].steps = gathered(tree, steps, found);
        }
        tree.is_stale = true;
    }
    classes::sort(tree);
    undo_rare(tree);
}

/// Nothing else reads a formula's inner values, so its steps can wait until the last of them.
fn gathered<'g>(tree: &mut Tree<'g>, steps: Vec<Step<'g>>, all: &[Found]) -> Vec<Step<'g>> {
    let mut steps: Vec<Option<Step>> = steps.into_iter().map(Some).collect();
    for Found { idiom, positions } in all {
        let mut own: Vec<Step> = positions.iter().filter_map(|&position| steps[position].take()).collect();
        let unit = tree.add_unit(Reason::Idiom, take_scope(&mut own), own);
        // The steps alone do not say what such a unit is, so its name keeps it from others with the same steps.
        tree.units[unit].type_name = (idiom.worth != Worth::Always).then(|| idiom.name.into());
        steps[positions[positions.len() - 1]] = Some(Step::Call(unit));
    }
    steps.into_iter().flatten().collect()
}

/// The scope that all the steps lie in, which then belongs to their unit and no longer to each of them.
fn take_scope(steps: &mut [Step]) -> Vec<String> {
    let paths: Vec<&[String]> = steps.iter().filter_map(Step::operation).map(|operation| &operation.path[..]).collect();
    let shared = if is_uniform(&paths) { paths[0].to_vec() } else { return Vec::new() };
    for step in steps {
        if let Step::Op(operation) = step {
            operation.path.clear();
        }
    }
    shared
}

/// Dissolves the helpers that too few places call.
fn undo_rare(tree: &mut Tree) {
    let sites = classes::call_sites(tree);
    let worth = |class: ClassId| {
        let name = tree.first(class).type_name.as_deref().filter(|_| tree.first(class).reason == Reason::Idiom)?;
        IDIOMS.iter().find(|idiom| idiom.name == name).map(|idiom| (idiom.name, idiom.worth))
    };
    let mut shared: Vec<&str> =
        tree.classes.indices().filter(|&class| sites[class] > 1).filter_map(|class| Some(worth(class)?.0)).collect();
    shared.sort_unstable();
    shared.dedup();
    let is_rare = |class: ClassId| match worth(class) {
        Some((_, Worth::Beside(partner))) => sites[class] == 1 && !shared.contains(&partner),
        Some(_) => sites[class] == 1,
        None => false,
    };
    let rare = tree.classes.indices().map(is_rare).collect();
    dissolve::dissolve(tree, &rare, false);
}

fn matched<'g>(tree: &Tree<'g>, row: usize, last: &Step<'g>) -> Option<Match<'g>> {
    let found = PATTERNS[row].find(&tree.edges, last.operation()?.node)?;
    (found.operand("x")?.value().is_some() && (IDIOMS[row].guard)(&tree.shapes, &found)).then_some(found)
}

fn contains(nodes: &[&Node], node: &Node) -> bool {
    nodes.iter().any(|own| std::ptr::eq(*own, node))
}

struct Search<'a, 'g> {
    tree: &'a Tree<'g>,
    flow: &'a Flow<'a>,
    parts: Parts,
}

impl<'g> Search<'_, 'g> {
    /// The idioms that every instance of a class holds. None overlaps another.
    fn within(&self, class: ClassId) -> Vec<Found> {
        let (tree, unit) = (self.tree, self.tree.first(class));
        if unit.reason != Reason::Main && name(tree, class).is_some() {
            return Vec::new();
        }
        let mut makers: FxHashMap<ValueId, usize> = FxHashMap::default();
        let mut all = Vec::new();
        for (last, step) in unit.steps.iter().enumerate() {
            let Some(operation) = step.operation() else { continue };
            makers.extend(operation.node.outputs.iter().flatten().map(|&value| (value, last)));
            for (row, idiom) in IDIOMS.iter().enumerate().filter(|(_, idiom)| idiom.worth != Worth::NameOnly) {
                let is_worth = |found: &Match| found.nodes.len() > 1 || idiom.worth == Worth::Shared;
                let Some(found) = self.matched(row, step).filter(is_worth) else { continue };
                let is_everywhere = tree.classes[class].iter().all(|&instance| {
                    let same = self.matched(row, &tree.units[instance].steps[last]);
                    same.is_some_and(|same| same.nodes.len() == found.nodes.len())
                });
                if let Some(positions) = self.positions(&makers, &found).filter(|_| is_everywhere) {
                    all.push(Found { idiom, positions });
                }
            }
        }
        // Of those that overlap, the longest wins.
        all.sort_by_key(|found| Reverse(found.positions.len()));
        let mut is_taken = vec![false; unit.steps.len()];
        all.retain(|found| {
            let is_free = found.positions.iter().all(|&position| !is_taken[position]);
            found.positions.iter().for_each(|&position| is_taken[position] |= is_free);
            is_free
        });
        all
    }

    fn matched(&self, row: usize, last: &Step<'g>) -> Option<Match<'g>> {
        let (found, wanted) = (matched(self.tree, row, last)?, IDIOMS[row].parts);
        let plays = |value: Option<ValueId>| self.parts.part(value?).filter(|part| wanted.contains(part));
        let ends = [found.nodes[0].outputs[0], found.operand("x")?.value()];
        (wanted.is_empty() || ends.into_iter().any(|end| plays(end).is_some())).then_some(found)
    }

    /// The steps of a match, with those that compute sizes for it alone. `makers` has the unit's steps so far.
    fn positions(&self, makers: &FxHashMap<ValueId, usize>, found: &Match<'g>) -> Option<Vec<usize>> {
        let position = |node: &Node| makers.get(node.outputs.iter().flatten().next()?).copied();
        let reads = |node: &'g Node| node.inputs.iter().flatten().filter_map(Operand::value);
        let data: Vec<ValueId> = found.nodes.iter().flat_map(|node| reads(node)).collect();
        let measures_other_data = |node: &'g Node| node.op.is("Shape") && !reads(node).all(|read| data.contains(&read));
        let (mut nodes, mut read) = (found.nodes.clone(), data.clone());
        let mut next = 0;
        while let Some(&value) = read.get(next).filter(|_| nodes.len() < MOST_STEPS) {
            next += 1;
            let Some(maker) = self.tree.edges.producers[value].filter(|node| position(node).is_some()) else {
                continue;
            };
            // A value comes up once for each read of it, and is private when the last of them is inside.
            let is_private =
                read[..next].iter().filter(|&&other| other == value).count() == self.tree.edges.uses[value];
            let mut sources = reads(maker).filter_map(|source| self.tree.edges.producers[source]).chain([maker]);
            if is_private
                && self.flow.is_from_sizes(value)
                && maker.outputs.len() == 1
                && !sources.any(measures_other_data)
                && !contains(&nodes, maker)
            {
                nodes.push(maker);
                read.extend(reads(maker));
            }
        }
        read.retain(|&value| !self.tree.edges.producers[value].is_some_and(|maker| contains(&nodes, maker)));
        read.sort_unstable();
        read.dedup();
        if read.len() > MOST_INPUTS {
            nodes.truncate(found.nodes.len());
        }
        let mut positions: Vec<usize> = nodes.into_iter().map(position).collect::<Option<_>>()?;
        positions.sort_unstable();
        Some(positions)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        graph::sample,
        lift::{Style, structure::group, weight_names::WeightNames},
    };

    fn with_tree<T>(nodes: &str, look: impl FnOnce(&mut Tree) -> T) -> T {
        let graph = sample::graph(nodes);
        look(&mut group::by_scope(&graph, &WeightNames::of(&graph), Style::Structured))
    }

    /// The first row that the last node matches, whatever its result is used for.
    fn name_of(nodes: &str) -> Option<&'static str> {
        let input = if nodes.starts_with("x: ") { "" } else { "x: [n, 4]; " };
        with_tree(&format!("{input}{nodes}"), |tree| {
            let last = tree.units[tree.main].steps.last().unwrap();
            (0..IDIOMS.len()).find(|&row| matched(tree, row, last).is_some()).map(|row| IDIOMS[row].name)
        })
    }

    /// The name and the number of instances of each class that gathering makes.
    fn helpers(nodes: &str) -> Vec<String> {
        with_tree(nodes, |tree| {
            gather(tree);
            let named = |class| Some(format!("{} x{}", name(tree, class)?, tree.classes[class].len()));
            tree.classes.indices().filter_map(named).collect()
        })
    }

    #[test]
    fn each_idiom_names_its_example() {
        for idiom in IDIOMS {
            assert_eq!(name_of(idiom.example), Some(idiom.name), "{}", idiom.example);
        }
    }

    #[test]
    fn the_same_operators_with_other_edges_numbers_or_axes_are_no_idiom() {
        let cases = [
            "m = Mul(x, x); y = Sigmoid(m)",
            "d = Div(x, 3.0); e = Erf(d); a = Add(e, 1.0); m = Mul(x, a); y = Mul(m, 0.5)",
            "a = Add(x, 3.0); c = Clip(a, 0.0, 5.0); m = Mul(x, c); y = Div(m, 6.0)",
            "h = HardSigmoid(x); y = Mul(x, h)",
            "s = Pow(x, 2.0); m = ReduceMean(s, [0]); e = Add(m, 0.1); r = Sqrt(e); n = Div(x, r); y = Mul(w[4], n)",
            "a = Slice(x, [0], [1], [1]); b = Slice(x, [1], [4], [1]); n = Neg(b); y = Concat(n, a, axis=1)",
        ];
        for case in cases {
            assert_eq!(name_of(case), None, "{case}");
        }
    }

    #[test]
    fn heads_are_split_only_on_the_way_to_attention() {
        let split = |name: &str| {
            format!(
                "{name}0 = MatMul(x, w[8, 8]); {name}1 = Reshape({name}0, [0, 0, 2, 4]); \
                {name} = Transpose({name}1, perm=[0, 2, 1, 3])"
            )
        };
        let heads = format!("x: [b, n, 8]; {}; {}; {}", split("q"), split("k"), split("v"));
        let attention = "t = Transpose(k, perm=[0, 1, 3, 2]); s = MatMul(q, t); p = Softmax(s); c = MatMul(p, v); \
            m = Transpose(c, perm=[0, 2, 1, 3]); y = Reshape(m, [0, 0, 8])";
        assert_eq!(helpers(&format!("{heads}; {attention}")), ["split_heads x3", "merge_heads x1"]);
        assert!(helpers(&format!("{heads}; y = Sum(q, k, v)")).is_empty());
    }

    #[test]
    fn the_steps_of_a_formula_need_not_stand_in_a_row() {
        let nodes = "x: [n, 4]; t: [n, 4]; c = Cos(t); s = Sin(t); a = Slice(x, [0], [2], [1]); b = Slice(x, [2], [4], [1]); \
            m = Neg(b); r = Concat(m, a, axis=1); p = Mul(x, c); q = Mul(r, s); o = Add(p, q); y = Abs(o)";
        assert_eq!(helpers(nodes), ["apply_rotary x1"]);
    }
}
