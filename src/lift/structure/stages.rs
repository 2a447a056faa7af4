//! Gives a convolutional model without names the scopes that its author would have: a stem, stages and a head, the
//! residual blocks in them, and each convolution with its norm.

mod outline;

use self::outline::{Division, Flow};
use super::{
    placement::{Placement, ScopeId},
    scopes::ROOT,
};
use crate::lift::tree::Tree;

/// A model with fewer convolutions is read at a glance.
const FEWEST_CONVOLUTIONS: usize = 8;

const CONVOLUTIONS: [&str; 2] = ["Conv", "ConvTranspose"];
const NORMS: [&str; 3] = ["BatchNormalization", "InstanceNormalization", "GroupNormalization"];
/// The operators that end a block by joining its input to what it has made of that.
const JOINS: [&str; 3] = ["Add", "Sum", "Concat"];
const ACTIVATIONS: [&str; 7] = ["Relu", "LeakyRelu", "Clip", "HardSwish", "Elu", "Gelu", "PRelu"];

struct Placer<'a, 'g> {
    flow: &'a Flow<'g>,
    placement: Placement,
}

/// It is `None` for any other model.
pub(in crate::lift) fn place(tree: &Tree) -> Option<Placement> {
    let flow = Flow::of(tree, &tree.units[tree.main].steps)?;
    let mut placer = Placer { flow: &flow, placement: tree.placement.clone() };
    if (0..flow.nodes.len()).filter(|&node| placer.is_convolution(node)).count() < FEWEST_CONVOLUTIONS {
        return None;
    }
    for division in outline::divisions(&flow)? {
        placer.division(division);
    }
    let mut placement = placer.placement;
    // What computes a size goes with the node that needs it.
    let mut readers = tree.graph.by_value(None);
    for node in tree.graph.body.nodes.iter().rev() {
        let of_readers = placement.around(node.outputs.iter().flatten().filter_map(|&output| readers[output]));
        if let (ROOT, Some(scope)) = (placement.of_node(node), of_readers) {
            placement.place(node, scope);
        }
        for value in node.inputs.iter().flatten().filter_map(|input| input.value()) {
            readers[value] = placement.around(readers[value].into_iter().chain([placement.of_node(node)]));
        }
    }
    Some(placement)
}

impl Placer<'_, '_> {
    fn is_one_of(&self, node: usize, operators: &[&str]) -> bool {
        operators.iter().any(|operator| self.flow.nodes[node].op.is(operator))
    }

    /// The convolutions of a squeeze-and-excite gate have no extent, and are left to that idiom.
    fn is_convolution(&self, node: usize) -> bool {
        self.is_one_of(node, &CONVOLUTIONS) && self.flow.has_weights[node] && !self.flow.is_collapsed[node]
    }

    fn put(&mut self, nodes: &[usize], scope: ScopeId) {
        for &node in nodes {
            self.placement.place(self.flow.nodes[node], scope);
        }
    }

    fn division(&mut self, Division { name, segments }: Division) {
        let scope = self.placement.scopes.child(ROOT, &name, 0);
        self.placement.divisions.push(name);
        let (mut segments, mut blocks, mut convolutions) = (segments.into_iter().peekable(), 0, Vec::new());
        while let Some(mut segment) = segments.next() {
            let join = segment[segment.len() - 1];
            let inside: Vec<usize> = segment.iter().copied().filter(|&node| self.is_convolution(node)).collect();
            convolutions.extend(inside.iter().map(|&node| (node, join)));
            if inside.is_empty() || !self.is_one_of(join, &JOINS) {
                self.put(&segment, scope);
                continue;
            }
            segment.extend(
                segments.next_if(|next| next.len() == 1 && self.is_one_of(next[0], &ACTIVATIONS)).into_iter().flatten(),
            );
            let block = self.placement.scopes.child(scope, &format!("blocks.{blocks}"), 0);
            let kind = if self.is_one_of(join, &["Concat"]) { "ConcatBlock" } else { "ResidualBlock" };
            self.placement.scopes.all[block].type_name = Some(kind.into());
            self.put(&segment, block);
            blocks += 1;
        }
        for (node, join) in convolutions {
            self.convolution(node, join);
        }
    }

    /// Gives a convolution a scope, with the bias, scale and norm that follow it. `join` ends its segment.
    fn convolution(&mut self, first: usize, join: usize) {
        let (flow, around) = (self.flow, self.placement.of_node(self.flow.nodes[first]));
        let mut nodes = vec![first];
        while let [next] = flow.readers[nodes[nodes.len() - 1]][..]
            && flow.has_weights[next]
            && (self.is_one_of(next, &NORMS) || self.is_one_of(next, &["Add", "Mul"]))
            && self.placement.of_node(flow.nodes[next]) == around
        {
            nodes.push(next);
        }
        let last = nodes[nodes.len() - 1];
        // The other path into the join is longer, and starts from the same value.
        let is_shortcut = self.is_one_of(join, &["Add", "Sum"])
            && flow.readers[last] == [join]
            && flow.producers[first]
                .iter()
                .any(|&input| flow.readers[input].len() > 1 && !flow.readers[input].contains(&join));
        let operator = flow.nodes[first].op.name();
        let kind = match nodes[1..] {
            _ if nodes.iter().any(|&node| self.is_one_of(node, &NORMS)) => format!("{operator}Norm"),
            [_, _, ..] => format!("Scaled{operator}"),
            _ => operator.into(),
        };
        let name = if is_shortcut {
            "shortcut"
        } else if operator == "Conv" {
            "conv"
        } else {
            "conv_transpose"
        };
        let scope = self.placement.scopes.child(around, name, first + 1);
        (self.placement.scopes.all[scope].type_name, self.placement.scopes.all[scope].is_inferred) = (Some(kind), true);
        self.put(&nodes, scope);
    }
}
