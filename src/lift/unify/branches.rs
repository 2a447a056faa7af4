//! Unifies a model that is one `If` over two graphs with the same weights, as a decoder with and without a cache is.
//!
//! Each choice only picks one of two values. What the other needs is recorded too, and dropped since nothing reads it.

use rustc_hash::FxHashMap;

use super::{
    Unified,
    align::{Pairing, Side, pair},
    choice,
    draft::{Draft, replaced, rewired},
};
use crate::{
    graph::{Body, Constant, NodeSource, Operand, ValueId},
    lift::{structure::placement::ScopeId, tree::Tree},
};

/// The share of a branch's weights, in percent, that the other must use in the same way.
const LEAST_SHARED: usize = 50;

/// Two operands that stand in the same place in the two branches.
struct Difference {
    operands: [Operand; 2],
    output: ValueId,
    /// The scope around all that read the choice.
    readers: Option<ScopeId>,
}

struct Merger<'a> {
    pairing: &'a Pairing,
    draft: Draft,
    differences: Vec<Difference>,
    /// The position of each difference between two values.
    known: FxHashMap<[ValueId; 2], usize>,
}

pub(super) fn unify(tree: &Tree) -> Option<Unified> {
    let (body, [only]) = (&tree.graph.body, &tree.units[tree.main].steps[..]) else { return None };
    let operation = only.operation().filter(|operation| operation.node.op.is("If"))?;
    let flag = operation.node.inputs[0].as_ref()?.value().filter(|&flag| tree.edges.uses[flag] == 1)?;
    if !body.results.iter().map(Operand::value).eq(operation.node.outputs.iter().copied()) {
        return None;
    }
    // Attributes are sorted by name, so the `then` branch is the second.
    let sides = [1, 0].map(|position| {
        let branch = &operation.subgraphs[position];
        Side::of(tree, &branch.steps, branch.body.results.clone(), |operation, scope| {
            (scope, operation.outline, operation.contents.weights_id, operation.contents.literals_id)
        })
    });
    let pairing = pair(&sides, true);
    if !share_their_weights(&sides, &pairing) {
        return None;
    }
    let mut merger =
        Merger { pairing: &pairing, draft: Draft::of(tree), differences: Vec::new(), known: FxHashMap::default() };
    merger.add_nodes(&sides);
    for (first, second) in sides[0].results.iter().zip(&sides[1].results) {
        let result = merger.either(first, second, None);
        merger.draft.graph.body.results.push(result);
    }
    merger.add_choices(flag, &sides, &operation.node.source)?;
    merger.draft.finish()
}

fn share_their_weights(sides: &[Side; 2], pairing: &Pairing) -> bool {
    sides.iter().zip(&pairing.partners).all(|(side, partners)| {
        let (mut all, mut shared) = (0, 0);
        for (member, partner) in side.members.iter().zip(partners) {
            all += member.operation.contents.weights;
            shared += partner.map_or(0, |_| member.operation.contents.weights);
        }
        shared > 0 && 100 * shared >= LEAST_SHARED * all
    })
}

impl Merger<'_> {
    fn add_nodes(&mut self, sides: &[Side; 2]) {
        for (member, partner) in sides[0].members.iter().zip(&self.pairing.partners[0]) {
            let mut node = member.operation.node.clone();
            let others = partner.map_or(&[][..], |partner| &sides[1].node(partner).inputs);
            for (input, other) in node.inputs.iter_mut().zip(others) {
                if let (Some(input), Some(other)) = (input, other) {
                    *input = self.either(input, other, Some(member.scope));
                }
            }
            self.draft.graph.body.nodes.push(node);
        }
        for (member, partner) in sides[1].members.iter().zip(&self.pairing.partners[1]) {
            if partner.is_none() {
                self.draft.graph.body.nodes.push(rewired(member.operation.node, &self.pairing.values));
            }
        }
    }

    /// The operand that is the first in the one branch, and the second in the other.
    fn either(&mut self, first: &Operand, second: &Operand, reader: Option<ScopeId>) -> Operand {
        let operands = [first.clone(), replaced(second, &self.pairing.values)];
        if operands[0] == operands[1] {
            return first.clone();
        }
        let mut position = self.differences.len();
        if let [Some(first), Some(second)] = operands.each_ref().map(Operand::value) {
            position = *self.known.entry([first, second]).or_insert(position);
        }
        if position == self.differences.len() {
            let output = self.draft.value_like(first, ScopeId::new(0));
            self.differences.push(Difference { operands, output, readers: None });
        }
        let difference = &mut self.differences[position];
        difference.readers = self.draft.placement.around(difference.readers.into_iter().chain(reader));
        Operand::Value(difference.output)
    }

    /// It is `None` if the two operands of some choice cannot be held by one variable.
    fn add_choices(&mut self, flag: ValueId, sides: &[Side; 2], source: &NodeSource) -> Option<()> {
        let Draft { graph, placement } = &mut self.draft;
        for Difference { operands, output, readers } in self.differences.drain(..) {
            let is_literal = |operand: &Operand| operand.constant().is_none_or(Constant::is_literal);
            if graph.type_of(&operands[0]) != graph.type_of(&operands[1]) || !operands.iter().all(is_literal) {
                return None;
            }
            // A choice stays beside the nodes that only one branch has, so that its readers need not know of them.
            let mut scopes = Vec::from_iter(readers);
            for (side, partners) in sides.iter().zip(&self.pairing.partners) {
                let makers = operands.iter().filter_map(|operand| side.maker(operand));
                let wanted = makers.filter(|&maker| readers.is_none() || partners[maker].is_none());
                scopes.extend(wanted.map(|maker| side.members[maker].scope));
            }
            // It does not follow them outwards, since data would then leave its readers' module and enter it again.
            let is_outside = |scope: ScopeId| {
                readers.is_some_and(|own| own != scope && placement.scopes.common(own, scope) == scope)
            };
            scopes.retain(|&scope| !is_outside(scope));
            if let Some(scope) = placement.around(scopes) {
                placement.of_value[output] = scope;
            }
            let arms = operands.map(|result| Body { results: vec![result], ..Body::default() });
            let node = choice::choice(graph, Operand::Value(flag), arms, &[output], source);
            graph.body.nodes.push(node);
        }
        choice::flag(graph).map(drop)
    }
}
