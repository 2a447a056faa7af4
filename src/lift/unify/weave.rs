//! Gives one instance of a module the nodes of its other variant too, in the arm of a choice that it never takes.

use super::{
    align::Member,
    choice,
    draft::{Draft, Replacements, replaced, rewired},
    variants::Variants,
};
use crate::{
    graph::{Body, Node, Operand, ValueId},
    lift::{
        structure::placement::ScopeId,
        tree::{ClassId, Tree},
        words::{identifier, split_number},
    },
};

/// A module with more differences is another module.
const MOST_DIFFERENCES: usize = 4;

/// The nodes that take the place of an instance's.
pub(super) struct Woven {
    pub nodes: Vec<Node>,
    pub inputs: Vec<ValueId>,
    /// Each result that is now a choice's output, with that output.
    pub results: Vec<(ValueId, ValueId)>,
}

/// A place where the variants read or give different values.
struct Difference {
    /// The value of each variant.
    values: [ValueId; 2],
    output: ValueId,
    /// The scope around all that read the choice.
    scope: ScopeId,
}

struct Weaver<'a, 't, 'g> {
    variants: &'a Variants<'t, 'g>,
    /// The side of the instance. The other lends its nodes.
    own: usize,
    draft: &'a mut Draft,
    /// For each value of the other side, the instance's.
    borrowed: Replacements,
    differences: Vec<Difference>,
    nodes: Vec<Node>,
}

/// It is `None` if the variants do not fit one definition.
pub(super) fn layer(tree: &Tree, variants: &Variants, own: usize, flag: &str, draft: &mut Draft) -> Option<Woven> {
    let pairs = variants.pairing.values.iter();
    let borrowed = pairs.map(|(&second, &first)| if own == 0 { (second, first) } else { (first, second) }).collect();
    let mut weaver = Weaver { variants, own, draft, borrowed, differences: Vec::new(), nodes: Vec::new() };
    weaver.add_stand_ins(tree)?;
    let mut arms = [Vec::new(), Vec::new()];
    arms[own] = variants.own_members(own).map(|member| variants.sides[own].node(member).clone()).collect();
    arms[1 - own] = weaver.borrowed_nodes()?;
    weaver.add_shared_nodes();
    let mut results = Vec::new();
    for (mine, other) in variants.sides[own].results.iter().zip(&variants.sides[1 - own].results) {
        let result = weaver.either(mine, other, variants.scopes[own]);
        results.extend(mine.value().zip(result.value()).filter(|(old, new)| old != new));
    }
    if weaver.differences.len() > MOST_DIFFERENCES {
        return None;
    }
    weaver.add_choices(arms, flag)?;
    Some(Woven { nodes: weaver.nodes, inputs: variants.inputs[own].clone(), results })
}

/// The name for the condition: what the first variant has that the second lacks, or where in its list it stands.
pub(super) fn flag_name(tree: &Tree, classes: [ClassId; 2], variants: &Variants) -> String {
    let is_first = |class: ClassId| {
        tree.classes[class].iter().map(|&unit| {
            let names = tree.units[unit].scope.map(|scope| tree.placement.names_below(ScopeId::new(0), scope));
            names.into_iter().flatten().rev().find_map(|name| split_number(name).1) == Some(0)
        })
    };
    let optional = variants.own_weights(0).into_iter().find(|own| own.counterpart.is_none()).map(|own| own.member);
    let is_added = optional.is_some() || variants.own_members(1).next().is_none();
    if !is_added && is_first(classes[0]).all(|is| is) && !is_first(classes[1]).any(|is| is) {
        return "is_first".into();
    }
    let Some(member) = optional.or(variants.own_members(0).next_back()) else { return "is_rewired".into() };
    let (node, scope) = (variants.sides[0].node(member), variants.sides[0].members[member].scope);
    let module_of = |scope: ScopeId| tree.placement.names_below(variants.scopes[0], scope).first().copied();
    let module = module_of(scope);
    let is_shared = |(other, partner): (&Member, &Option<usize>)| partner.is_some() && module_of(other.scope) == module;
    let is_whole_module = !variants.sides[0].members.iter().zip(&variants.pairing.partners[0]).any(is_shared);
    let reads: Vec<ValueId> = node.inputs.iter().flatten().filter_map(Operand::value).collect();
    let noun = match module.and_then(|name| Some(split_number(name).0).filter(|stem| !stem.is_empty())) {
        Some(module) if is_added && is_whole_module => module,
        _ if node.op.is("Add") && optional.is_some() => "bias",
        _ if node.op.is("Add") && reads.len() == 2 && reads.iter().any(|read| variants.inputs[0].contains(read)) => {
            "residual"
        }
        _ => node.op.name(),
    };
    identifier(&format!("has_{noun}"), "has")
}

impl Weaver<'_, '_, '_> {
    /// An input that only the other variant has gets a second name of an input of the same type.
    fn add_stand_ins(&mut self, tree: &Tree) -> Option<()> {
        let (variants, own) = (self.variants, self.own);
        for &input in &variants.inputs[1 - own] {
            if self.borrowed.contains_key(&input) {
                continue;
            }
            let is_alike = |other: &ValueId| tree.graph.values[*other].kind == tree.graph.values[input].kind;
            let value = variants.inputs[own].iter().copied().filter(is_alike).max()?;
            let output = self.draft.value_like(&Operand::Value(value), tree.placement.parent(variants.scopes[own]));
            self.nodes.push(choice::stand_in(&self.draft.graph, value, output, &variants.sides[own].node(0).source));
            self.borrowed.insert(input, output);
        }
        Some(())
    }

    /// Copies the nodes that only the other variant has. They get the instance's weights, or absent ones.
    fn borrowed_nodes(&mut self) -> Option<Vec<Node>> {
        let (variants, other) = (self.variants, 1 - self.own);
        let mut weights = variants.own_weights(other).into_iter();
        let mut nodes = Vec::new();
        for member in variants.own_members(other) {
            let lender = &variants.sides[other].members[member];
            let scope = self.draft.placement.moved(lender.scope, variants.scopes[other], variants.scopes[self.own]);
            let mut node = rewired(lender.operation.node, &self.borrowed);
            for output in node.outputs.iter_mut().flatten() {
                let copy = self.draft.value_like(&Operand::Value(*output), scope);
                self.borrowed.insert(std::mem::replace(output, copy), copy);
            }
            let mut replaced_weights = 0;
            for input in node.inputs.iter_mut().flatten() {
                if let Operand::Constant(constant) = input
                    && !constant.is_literal()
                {
                    let own = weights.next()?;
                    *constant = own.counterpart.cloned().unwrap_or_else(|| choice::absent(own.weight));
                    replaced_weights += 1;
                }
            }
            // A weight in an attribute would be loaded for an instance that it does not belong to.
            if replaced_weights != lender.operation.contents.weights {
                return None;
            }
            nodes.push(node);
        }
        Some(nodes)
    }

    fn add_shared_nodes(&mut self) {
        let (variants, own) = (self.variants, self.own);
        for (member, partner) in variants.sides[own].members.iter().zip(&variants.pairing.partners[own]) {
            let Some(partner) = *partner else { continue };
            let mut node = member.operation.node.clone();
            for (input, other) in node.inputs.iter_mut().zip(&variants.sides[1 - own].node(partner).inputs) {
                if let (Some(input), Some(other)) = (input, other) {
                    *input = self.either(input, other, member.scope);
                }
            }
            self.nodes.push(node);
        }
    }

    /// The operand that is the instance's own in its arm, and the other variant's in the other arm.
    fn either(&mut self, mine: &Operand, other: &Operand, reader: ScopeId) -> Operand {
        let Some((value, other)) = mine.value().zip(replaced(other, &self.borrowed).value()).filter(|(a, b)| a != b)
        else {
            return mine.clone();
        };
        let values = if self.own == 0 { [value, other] } else { [other, value] };
        if let Some(known) = self.differences.iter_mut().find(|known| known.values == values) {
            known.scope = self.draft.placement.scopes.common(known.scope, reader);
            return Operand::Value(known.output);
        }
        let output = self.draft.value_like(mine, reader);
        self.differences.push(Difference { values, output, scope: reader });
        Operand::Value(output)
    }

    /// Makes one choice of each group of differences that need the same nodes.
    fn add_choices(&mut self, arms: [Vec<Node>; 2], flag: &str) -> Option<()> {
        let needs = [0, 1].map(|arm| self.differences_served(&arms[arm], arm));
        let mut groups: Vec<u8> = (0..self.differences.len()).map(|position| 1 << position).collect();
        for &served in needs.iter().flatten() {
            let joined = groups.iter().filter(|&group| group & served != 0).fold(0, |all, group| all | group);
            groups.retain(|group| group & served == 0);
            groups.push(Some(joined).filter(|&joined| joined != 0)?);
        }
        groups.sort_unstable();
        for group in groups {
            let is_in_group = |(position, _): &(usize, &Difference)| group >> position & 1 == 1;
            let differences: Vec<&Difference> =
                self.differences.iter().enumerate().filter(is_in_group).map(|(_, it)| it).collect();
            let bodies = [0, 1].map(|arm| {
                let nodes = arms[arm].iter().zip(&needs[arm]).filter(|(_, served)| *served & group != 0);
                Body {
                    nodes: nodes.map(|(node, _)| node.clone()).collect(),
                    results: differences.iter().map(|difference| Operand::Value(difference.values[arm])).collect(),
                    ..Body::default()
                }
            });
            let Draft { graph, placement } = &mut *self.draft;
            let inner = bodies.iter().flat_map(|body| &body.nodes).map(|node| placement.of_node(node));
            let scope = placement.around(differences.iter().map(|difference| difference.scope).chain(inner))?;
            let outputs: Vec<ValueId> = differences.iter().map(|difference| difference.output).collect();
            let source = &self.variants.sides[self.own].node(0).source;
            let node = choice::choice(graph, choice::condition(self.own == 0, flag), bodies, &outputs, source);
            placement.place(&node, scope);
            self.nodes.push(node);
        }
        Some(())
    }

    /// For each node of an arm, a bit for each difference that needs it.
    fn differences_served(&self, nodes: &[Node], arm: usize) -> Vec<u8> {
        let mut of_value = rustc_hash::FxHashMap::<ValueId, u8>::default();
        for (position, difference) in self.differences.iter().enumerate() {
            *of_value.entry(difference.values[arm]).or_default() |= 1 << position;
        }
        let mut served = vec![0; nodes.len()];
        for (position, node) in nodes.iter().enumerate().rev() {
            served[position] =
                node.outputs.iter().flatten().filter_map(|output| of_value.get(output)).fold(0, |all, bits| all | bits);
            for value in node.inputs.iter().flatten().filter_map(Operand::value) {
                *of_value.entry(value).or_default() |= served[position];
            }
        }
        served
    }
}
