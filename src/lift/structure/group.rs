//! Makes a unit of each scope. A scope that data leaves and enters again becomes several.

use std::{cmp::Reverse, collections::BinaryHeap};

use rustc_hash::FxHashMap;

use super::{
    adopt, classes, order,
    placement::{Placement, ScopeId},
};
use crate::{
    graph::{Attribute, Body, Graph, Node},
    lift::{
        Style,
        operation::Operations,
        tree::{Reason, Step, Subgraph, Tree},
        unify::choice::is_choice,
        weight_names::WeightNames,
    },
};

/// A subgraph with more nodes gets a function of its own, so that its operator can still be read at a glance.
const LONGEST_CLOSURE: usize = 8;

pub(in crate::lift) fn by_scope<'g>(graph: &'g Graph, weight_names: &WeightNames, style: Style) -> Tree<'g> {
    let tree = Tree::new(graph, Placement::new(graph, style));
    Grouper { tree, operations: Operations::default(), weight_names: Some(weight_names), style }.group()
}

/// Groups a graph whose nodes have their scopes already.
pub(in crate::lift) fn as_placed<'g>(graph: &'g Graph, placement: Placement) -> Tree<'g> {
    let tree = Tree::new(graph, placement);
    Grouper { tree, operations: Operations::default(), weight_names: None, style: Style::Structured }.group()
}

struct Grouper<'a, 'g> {
    tree: Tree<'g>,
    operations: Operations<'g>,
    /// The names are needed only to find the scopes.
    weight_names: Option<&'a WeightNames<'a>>,
    style: Style,
}

impl<'g> Grouper<'_, 'g> {
    fn group(mut self) -> Tree<'g> {
        let steps = self.steps_of(&self.tree.graph.body, Some(0));
        let mut tree = self.tree;
        tree.main = tree.add_unit(Reason::Main, Vec::new(), steps);
        classes::sort(&mut tree);
        tree
    }

    /// `depth` is that of the scope around the body. Without it, that is the scope which all its nodes share.
    fn steps_of(&mut self, body: &'g Body, depth: Option<usize>) -> Vec<Step<'g>> {
        let mut steps = Vec::with_capacity(body.nodes.len());
        for node in &body.nodes {
            let mut subgraphs = Vec::new();
            for (name, attribute) in &node.attributes {
                if let Attribute::Graph(inner) = attribute {
                    subgraphs.push(self.subgraph(node, name, inner));
                }
            }
            steps.push(Step::Op(Box::new(self.operations.make(&self.tree, node, subgraphs))));
        }
        if let Some(weight_names) = self.weight_names {
            self.find_scopes(body, &steps, weight_names);
        }
        let placement = &self.tree.placement;
        let scopes: Vec<ScopeId> = body.nodes.iter().map(|node| placement.of_node(node)).collect();
        let shared = || placement.around(scopes.iter().copied()).map_or(0, |scope| placement.scopes.depth(scope));
        let depth = depth.unwrap_or_else(shared);
        self.nest(steps, scopes, depth)
    }

    fn find_scopes(&mut self, body: &Body, steps: &[Step], weight_names: &WeightNames) {
        let mut scopes = self.tree.placement.scopes.of_nodes(&body.nodes, weight_names);
        if self.style == Style::Structured {
            let needs = self.tree.needs(steps);
            adopt::loose_nodes(steps, &needs, &self.tree.placement.scopes, &mut scopes);
            adopt::merged_nodes(steps, &needs, &self.tree.placement.scopes, &mut scopes);
        }
        for (node, scope) in body.nodes.iter().zip(scopes) {
            self.tree.placement.place(node, scope);
        }
    }

    fn subgraph(&mut self, owner: &Node, name: &str, body: &'g Body) -> Subgraph<'g> {
        // The arms of a choice are part of the module around it.
        if is_choice(owner) {
            let depth = self.tree.placement.scopes.depth(self.tree.placement.of_node(owner));
            return Subgraph { body, steps: self.steps_of(body, Some(depth)) };
        }
        let mut steps = self.steps_of(body, None);
        // Closures inside closures inside closures would run off the right margin.
        let is_deep = body
            .nodes
            .iter()
            .flat_map(|node| node.bodies())
            .flat_map(|inner| &inner.nodes)
            .any(|n| n.bodies().count() > 0);
        if body.nodes.len() > LONGEST_CLOSURE || is_deep {
            steps = vec![self.tree.gather(Reason::Branch, vec![name.into()], steps)];
        }
        Subgraph { body, steps }
    }

    /// Gathers steps by their scope at `depth`.
    fn nest(&mut self, steps: Vec<Step<'g>>, scopes: Vec<ScopeId>, depth: usize) -> Vec<Step<'g>> {
        let labels: Vec<Option<ScopeId>> =
            scopes.iter().map(|&s| self.tree.placement.scopes.all[s].lineage.get(depth).copied()).collect();
        let pieces = schedule(&self.tree.needs(&steps), &labels);
        let mut steps: Vec<Option<Step>> = steps.into_iter().map(Some).collect();
        let mut nested = Vec::new();
        for piece in pieces {
            let members = piece.iter().filter_map(|&index| steps[index].take());
            let Some(scope) = labels[piece[0]] else {
                nested.extend(members);
                continue;
            };
            let inner = self.nest(members.collect(), piece.iter().map(|&index| scopes[index]).collect(), depth + 1);
            let (id, scope) = (scope, &self.tree.placement.scopes.all[scope]);
            let reason = if scope.is_function { Reason::Function } else { Reason::Scope };
            let (path, type_name) = (vec![scope.name.clone()], scope.type_name.clone());
            let unit = self.tree.add_unit(reason, path, inner);
            (self.tree.units[unit].type_name, self.tree.units[unit].scope) = (type_name, Some(id));
            nested.push(Step::Call(unit));
        }
        if self.style == Style::Structured { order::canonical(&self.tree, nested) } else { nested }
    }
}

/// The steps with one label, or one step without a label.
#[derive(Default)]
struct Group {
    first: usize,
    /// The members whose producers have all been placed.
    ready: Vec<usize>,
    /// How many reads of other groups' steps are still open.
    waiting: usize,
}

/// Orders steps into pieces of one label each, with as few pieces to a label as a greedy choice gives.
fn schedule(needs: &[Vec<usize>], labels: &[Option<ScopeId>]) -> Vec<Vec<usize>> {
    let (mut groups, mut group_of): (Vec<Group>, Vec<usize>) = Default::default();
    let mut by_label: FxHashMap<ScopeId, usize> = FxHashMap::default();
    let mut consumers = vec![Vec::new(); needs.len()];
    for (step, producers) in needs.iter().enumerate() {
        let group = labels[step].map_or(groups.len(), |label| *by_label.entry(label).or_insert(groups.len()));
        if group == groups.len() {
            groups.push(Group { first: step, ..Group::default() });
        }
        group_of.push(group);
        groups[group].waiting += producers.iter().filter(|&&producer| group_of[producer] != group).count();
        if producers.is_empty() {
            groups[group].ready.push(step);
        }
        for &producer in producers {
            consumers[producer].push(step);
        }
    }
    let mut open: Vec<usize> = needs.iter().map(Vec::len).collect();
    let mut whole: BinaryHeap<_> =
        groups.iter().filter(|group| group.waiting == 0).map(|group| Reverse(group.first)).collect();
    let (mut placed, mut pieces, mut earliest) = (vec![false; needs.len()], Vec::new(), 0);
    while earliest < needs.len() {
        // If no group can go whole, the earliest step is ready all the same, and takes along what can follow it.
        let group = group_of[whole.pop().map_or(earliest, |first| first.0)];
        let mut piece = Vec::new();
        while let Some(step) = groups[group].ready.pop() {
            placed[step] = true;
            piece.push(step);
            for &consumer in &consumers[step] {
                let other = &mut groups[group_of[consumer]];
                open[consumer] -= 1;
                if open[consumer] == 0 {
                    other.ready.push(consumer);
                }
                if group_of[consumer] != group {
                    other.waiting -= 1;
                    if other.waiting == 0 {
                        whole.push(Reverse(other.first));
                    }
                }
            }
        }
        piece.sort_unstable();
        pieces.push(piece);
        earliest += placed[earliest..].iter().take_while(|placed| **placed).count();
    }
    pieces
}

#[cfg(test)]
mod tests {
    use crate::lift::sample::{self, assert_lines};

    #[test]
    fn scopes_with_the_same_steps_are_one_class_whatever_their_constants() {
        assert_lines(
            &sample::tree_after(&sample::scaled_modules(), |_, _| {}),
            &[
                "c0 x2 Scope query",
                "v1 = MatMul(v0)",
                "v2 = Mul(v1)",
                "v3 = Add(v2)",
                "c1 x1 Main",
                "v3 = c0(v0)",
                "v6 = c0(v3)",
            ],
        );
    }

    #[test]
    fn a_node_between_two_of_one_scope_joins_it() {
        let graph = sample::graph("x", "a = /m/Abs x; b = Neg a; y = /m/Exp b", "y");
        assert_lines(
            &sample::tree_after(&graph, |_, _| {}),
            &["c0 x1 Scope m", "v1 = Abs(v0)", "v2 = Neg(v1)", "v3 = Exp(v2)", "c1 x1 Main", "v3 = c0(v0)"],
        );
    }

    #[test]
    fn a_scope_that_data_leaves_and_enters_again_becomes_two_units() {
        let graph = sample::graph("x", "a = /m/Abs x; b = /other/Neg a; y = /m/Abs b", "y");
        assert_lines(
            &sample::tree_after(&graph, |_, _| {}),
            &[
                "c0 x2 Scope m",
                "v1 = Abs(v0)",
                "c1 x1 Scope other",
                "v2 = Neg(v1)",
                "c2 x1 Main",
                "v1 = c0(v0)",
                "v2 = c1(v1)",
                "v3 = c0(v2)",
            ],
        );
    }
}
