//! Lists what differs between two paired graphs.

use std::fmt;

use rustc_hash::FxHashSet;

use super::weight::WeightChange;
use crate::{
    Port, Result,
    error::quoted,
    graph::{
        Attribute, Body, Constant, Node, Operand, Site, ValueId, default_constant,
        difference::{describe_constant, describe_literal},
    },
    runner::{
        both::{Both, Which},
        pairing::{
            Pairing,
            flow::{Input, StepId},
            ports::pair_inputs,
        },
    },
};

pub(in crate::runner) struct Change {
    pub module: String,
    pub site: Option<Site>,
    pub kind: Kind,
}

pub(in crate::runner) enum Kind {
    Weight {
        name: String,
        change: WeightChange,
    },
    /// A literal, an attribute, or what an operand is.
    Setting {
        operator: String,
        part: String,
        a: String,
        b: String,
    },
    /// An operator that only one side has, with the weights that only it reads.
    Lone {
        which: Which,
        operator: String,
        weights: Vec<String>,
    },
    /// An input, an output or an opset. It is `None` on a side that lacks it.
    Signature {
        part: String,
        a: Option<String>,
        b: Option<String>,
    },
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Weight { name, change } => write!(f, "~ weight {}: {change}", quoted(name)),
            Self::Setting { operator, part, a, b } => write!(f, "~ {}, {part}: {a} -> {b}", operator.escape_debug()),
            Self::Lone { which, operator, weights } => {
                write!(f, "{} {}", if *which == Which::A { '-' } else { '+' }, operator.escape_debug())?;
                weights.iter().try_for_each(|weight| write!(f, ", with {weight}"))
            }
            Self::Signature { part, a: Some(a), b: Some(b) } => write!(f, "~ {part}: {a} -> {b}"),
            Self::Signature { part, a: Some(a), .. } => write!(f, "- {part}: {a}"),
            Self::Signature { part, b, .. } => write!(f, "+ {part}: {}", b.as_deref().unwrap_or_default()),
        }
    }
}

pub(in crate::runner) struct Changes<'p, 'g> {
    pairing: &'p Pairing<'g>,
    /// The side that gives the modules and the lines.
    leading: Which,
    /// The pairs of weights that have been read.
    seen_weights: FxHashSet<usize>,
    pub found: Vec<Change>,
}

impl<'p, 'g> Changes<'p, 'g> {
    /// The changes at the nodes that `is_wanted` picks, in running order. Only their weights are read.
    pub fn at_nodes(
        pairing: &'p Pairing<'g>,
        leading: Which,
        is_wanted: &dyn Fn(Which, &Node) -> bool,
    ) -> Result<Self> {
        let mut changes = Self { pairing, leading, seen_weights: FxHashSet::default(), found: Vec::new() };
        // A step that only the other side has stands before the first of its later steps that has a partner.
        let (other, mut next_other) = (leading.other(), 0);
        let mut add_lone_others = |changes: &mut Self, end: usize| {
            for step in (next_other..end).map(StepId::new) {
                if pairing.partners[other][step].is_none() && is_wanted(other, pairing.flows[other].steps[step].node) {
                    changes.add_lone(other, step);
                }
            }
            next_other = next_other.max(end);
        };
        for (step, &partner) in pairing.partners[leading].iter_enumerated() {
            add_lone_others(&mut changes, partner.map_or(0, StepId::index));
            if is_wanted(leading, pairing.flows[leading].steps[step].node) {
                changes.add_weights_of(step)?;
                match partner {
                    Some(partner) => changes.add_settings(Both::seen_from(leading, step, partner)),
                    None => changes.add_lone(leading, step),
                }
            }
        }
        add_lone_others(&mut changes, pairing.flows[other].steps.len());
        Ok(changes)
    }

    /// Adds what lies at no node: the opsets, the ports, and what the outputs are.
    pub fn add_signature(&mut self) -> Result<()> {
        let (pairing, mut kinds) = (self.pairing, Vec::new());
        let graphs = pairing.flows.as_ref().map(|flow| &flow.side.graph);
        let used = pairing.flows.as_ref().map(|flow| &flow.side.opsets);
        for (domain, version) in used.a {
            if let Some((_, other)) = used.b.iter().find(|(own, other)| own == domain && other != version) {
                let part = format!("opset of {}", quoted(if domain.is_empty() { "ai.onnx" } else { domain }));
                kinds.push(Kind::Signature { part, a: Some(version.to_string()), b: Some(other.to_string()) });
            }
        }
        let plans = pairing.flows.as_ref().map(|flow| flow.side.plan.as_ref());
        if plans.a.map(ToString::to_string) != plans.b.map(ToString::to_string) {
            let Both { a, b } = plans.map(|plan| Some(format!("{} lines", plan?.lines.len())));
            kinds.push(Kind::Signature { part: "the plan".into(), a, b });
        }
        kinds.extend(ports("input", graphs.map(|graph| &graph.inputs[..]), &pairing.inputs));
        let optional = graphs.map(|graph| graph.overridable());
        let optional_pairs = pair_inputs(&optional.a, &optional.b);
        kinds.extend(ports("optional input", optional.as_ref().map(|ports| &ports[..]), &optional_pairs));
        kinds.extend(ports("output", graphs.map(|graph| &graph.outputs[..]), &pairing.outputs));
        for pair in &pairing.outputs {
            let results = Both::from_fn(|which| Some(&graphs[which].body.results[pair[which]]));
            if let Some(Both { a, b }) = self.operand_change(results) {
                let part = format!("the value of output {}", quoted(&graphs.a.outputs[pair.a].name));
                kinds.push(Kind::Signature { part, a: Some(a), b: Some(b) });
            }
        }
        self.found.splice(0..0, kinds.into_iter().map(|kind| Change { module: String::new(), site: None, kind }));
        // A weight may be returned without any node that reads it.
        (0..pairing.weights.len()).try_for_each(|pair| self.add_weight(pair, None))
    }

    fn add(&mut self, which: Which, node: Option<&Node>, kind: Kind) {
        let module = node.map_or("", |node| self.pairing.flows[which].side.module_of(node)).into();
        self.found.push(Change { module, site: node.and_then(|node| node.source.site()), kind });
    }

    fn add_weights_of(&mut self, step: StepId) -> Result<()> {
        let step = &self.pairing.flows[self.leading].steps[step];
        for input in &step.inputs {
            if let Input::Weight(weight) = *input
                && let Some(pair) = self.pairing.weight_pairs[self.leading][weight]
            {
                self.add_weight(pair, Some(step.node))?;
            }
        }
        Ok(())
    }

    fn add_weight(&mut self, pair: usize, reader: Option<&Node>) -> Result<()> {
        let weights = self.pairing.weights[pair];
        let stored = Both::from_fn(|which| self.pairing.flows[which].weights[weights[which]].stored);
        if self.seen_weights.insert(pair)
            && let Some(change) = WeightChange::between(stored.a, stored.b)?
        {
            self.add(self.leading, reader, Kind::Weight { name: stored[self.leading].name.clone(), change });
        }
        Ok(())
    }

    fn add_lone(&mut self, which: Which, step: StepId) {
        let (flow, node) = (&self.pairing.flows[which], self.pairing.flows[which].steps[step].node);
        let is_lone = |constant: &&Constant| {
            flow.weight_id(constant).is_some_and(|weight| self.pairing.weight_pairs[which][weight].is_none())
        };
        let weights = node.constants().filter(is_lone).map(describe_constant).collect();
        self.add(which, Some(node), Kind::Lone { which, operator: name_with_domain(node), weights });
    }

    fn add_settings(&mut self, steps: Both<StepId>) {
        let nodes = Both::from_fn(|which| self.pairing.flows[which].steps[steps[which]].node);
        if (nodes.a.op.domain(), nodes.a.op.name()) != (nodes.b.op.domain(), nodes.b.op.name()) {
            self.add_lone(Which::A, steps.a);
            return self.add_lone(Which::B, steps.b);
        }
        let mut parts = self.input_changes(nodes);
        if nodes.a.op.is("Split") && nodes.a.outputs.len() != nodes.b.outputs.len() {
            parts.push(("outputs".into(), nodes.map(|node| node.outputs.len().to_string())));
        }
        let only_in_b = nodes.b.attributes.iter().filter(|(name, _)| nodes.a.attribute(name).is_none());
        for (name, _) in nodes.a.attributes.iter().chain(only_in_b) {
            if let Some(Both { a: Attribute::Graph(a), b: Attribute::Graph(b) }) =
                nodes.map(|node| node.attribute(name)).whole()
            {
                for position in 0..a.results.len().max(b.results.len()) {
                    let change = self.operand_change(Both { a, b }.map(|body| body.results.get(position)));
                    parts.extend(change.map(|change| (format!("result {position} of {}", quoted(&**name)), change)));
                }
                continue;
            }
            let constants = nodes.map(|node| attribute_or_default(node, name).map(Operand::Constant));
            let change = self.operand_change(constants.as_ref().map(Option::as_ref));
            parts.extend(change.map(|change| (format!("attribute {}", quoted(&**name)), change)));
        }
        for (part, Both { a, b }) in parts {
            let kind = Kind::Setting { operator: nodes.a.op.name().into(), part, a, b };
            self.add(self.leading, Some(nodes[self.leading]), kind);
        }
    }

    fn input_changes(&self, nodes: Both<&Node>) -> Vec<(String, Both<String>)> {
        let with_slots_of_b = |slots: &mut dyn Iterator<Item = usize>| -> Vec<_> {
            let change = |(slot, slot_of_b): (usize, usize)| {
                let slots = Both { a: slot, b: slot_of_b };
                let inputs = Both::from_fn(|which| nodes[which].inputs.get(slots[which])?.as_ref());
                Some((format!("input {slot}"), self.operand_change(inputs)?))
            };
            slots.enumerate().filter_map(change).collect()
        };
        let count = nodes.a.inputs.len().max(nodes.b.inputs.len());
        let in_order = with_slots_of_b(&mut (0..count));
        if in_order.is_empty() || !(nodes.a.op.is("Add") || nodes.a.op.is("Mul")) {
            return in_order;
        }
        let swapped = with_slots_of_b(&mut (0..count).rev());
        if swapped.len() < in_order.len() { swapped } else { in_order }
    }

    /// What two operands are, unless they are counterparts or an operator that only one side has explains them.
    fn operand_change(&self, operands: Both<Option<&Operand>>) -> Option<Both<String>> {
        let flows = &self.pairing.flows;
        let is_same = match (operands.a, operands.b) {
            (None, None) => true,
            (Some(Operand::Value(a)), Some(Operand::Value(b))) => self.correspond(Both { a: *a, b: *b }),
            (Some(Operand::Constant(a)), Some(Operand::Constant(b))) if !a.is_literal() && !b.is_literal() => {
                let pair = |which: Which, own| self.pairing.weight_pairs[which][flows[which].weight_id(own)?];
                pair(Which::A, a).is_some() && pair(Which::A, a) == pair(Which::B, b)
            }
            // An export makes a weight of a list of floats.
            (
                Some(Operand::Constant(Constant { stored: a, .. })),
                Some(Operand::Constant(Constant { stored: b, .. })),
            ) => {
                (a.element, &a.shape) == (b.element, &b.shape)
                    && a.bytes().ok() == b.bytes().ok()
                    && a.as_strings() == b.as_strings()
            }
            _ => false,
        };
        let mut described = (!is_same).then(|| Both::from_fn(|which| self.describe(which, operands[which])))?;
        if described.a == described.b {
            described.b = "another such".into();
        }
        Some(described)
    }

    fn correspond(&self, values: Both<ValueId>) -> bool {
        let is_made_by_lone_step = |which: Which| {
            let maker = self.pairing.flows[which].makers[values[which]];
            maker.is_some_and(|maker| self.pairing.partners[which][maker].is_none())
        };
        self.pairing.have_one_formula(values)
            || self.pairing.made_like(Which::A, values.a) == Some(values.b)
            || is_made_by_lone_step(Which::A)
            || is_made_by_lone_step(Which::B)
    }

    fn describe(&self, which: Which, operand: Option<&Operand>) -> String {
        let (flow, graph) = (&self.pairing.flows[which], &self.pairing.flows[which].side.graph);
        let value = match operand {
            None => return "left out".into(),
            Some(Operand::Constant(constant)) if constant.is_literal() => return describe_literal(&constant.stored),
            Some(Operand::Constant(constant)) => return describe_constant(constant),
            Some(Operand::Value(value)) => *value,
        };
        let Some(node) = flow.makers[value].map(|maker| flow.steps[maker].node) else {
            let position = |body: &Body| body.params.iter().position(|param| *param == value);
            let inner = flow.steps.iter().flat_map(|step| step.node.bodies()).find_map(position);
            return match position(&graph.body) {
                Some(place) => format!("the input {}", quoted(&graph.inputs[place].name)),
                None => format!("parameter {} of its subgraph", inner.unwrap_or(0)),
            };
        };
        let mut text = match node.outputs.iter().position(|output| *output == Some(value)) {
            Some(slot @ 1..) => format!("output {slot} of {}", node.op.name().escape_debug()),
            _ => format!("the result of {}", node.op.name().escape_debug()),
        };
        if !flow.side.module_of(node).is_empty() {
            text += &format!(" in {}", quoted(flow.side.module_of(node)));
        }
        text + &node.source.site().map(|site| format!(" at {}", site.file_and_line())).unwrap_or_default()
    }
}

fn name_with_domain(node: &Node) -> String {
    if node.op.domain().is_empty() {
        node.op.name().into()
    } else {
        format!("{}::{}", node.op.domain(), node.op.name())
    }
}

/// What an attribute holds, also where the node leaves it out.
fn attribute_or_default(node: &Node, name: &str) -> Option<Constant> {
    let implied = || Some(node.implied_attributes().into_iter().find(|(own, _)| *own == name)?.1);
    node.constant_attribute(name)
        .cloned()
        .or_else(implied)
        .or_else(|| default_constant(node.op.schema()?.attribute(name)?))
}

fn ports(noun: &str, ports: Both<&[Port]>, pairs: &[Both<usize>]) -> Vec<Kind> {
    let part = |port: &Port| format!("{noun} {}", quoted(&port.name));
    let mut kinds = Vec::new();
    for pair in pairs {
        let (a, b) = (&ports.a[pair.a], &ports.b[pair.b]);
        let renamed = if a.name == b.name { String::new() } else { format!("{}, ", quoted(&b.name)) };
        if a != b {
            kinds.push(Kind::Signature { part: part(a), a: Some(a.to_string()), b: Some(format!("{renamed}{b}")) });
        }
    }
    for which in [Which::A, Which::B] {
        let paired: FxHashSet<usize> = pairs.iter().map(|pair| pair[which]).collect();
        for (_, port) in ports[which].iter().enumerate().filter(|(place, _)| !paired.contains(place)) {
            let Both { a, b } = Both::seen_from(which, Some(port.to_string()), None);
            kinds.push(Kind::Signature { part: part(port), a, b });
        }
    }
    if kinds.is_empty() && pairs.iter().any(|pair| pair.a != pair.b) {
        let Both { a, b } =
            ports.map(|ports| Some(ports.iter().map(|port| quoted(&port.name)).collect::<Vec<_>>().join(", ")));
        kinds.push(Kind::Signature { part: format!("the order of the {noun}s"), a, b });
    }
    kinds
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runner::{pairing::flow::Detail, side::Side};

    fn changes(a: &str, b: &str) -> Vec<String> {
        let sides = Both { a, b }.map(|nodes| Side::sample(&format!("x: [n, 4]; z: [n, 4]; {nodes}")));
        let pairing = Pairing::of(&sides, Detail::EveryNode);
        let mut changes = Changes::at_nodes(&pairing, Which::A, &|_, _| true).unwrap();
        changes.add_signature().unwrap();
        changes.found.iter().map(|change| change.kind.to_string()).collect()
    }

    #[test]
    fn each_edit_is_one_change() {
        let original = "p = Add(x, z); q = Mul(p, 2.0); y = Softmax(q)";
        let cases = [
            ("2.0", "3.0", "~ Mul, input 1: 2.0 (f32) -> 3.0 (f32)"),
            ("Softmax(q)", "Softmax(q, axis=0)", "~ Softmax, attribute `axis`: -1 (i64) -> 0 (i64)"),
            ("Add(x, z)", "Add(x, x)", "~ Add, input 1: the input `z` -> the input `x`"),
            ("y = Softmax(q)", "r = Add(q, b[4]); y = Softmax(r)", "+ Add, with the weight `b` (f32[4])"),
            ("q = Mul(p, 2.0); y = Softmax(q)", "y = Softmax(p)", "- Mul"),
            ("Softmax(q)", "Softmax(q); y, p", "+ output `p`: f32[..]"),
        ];
        for (old, new, expected) in cases {
            assert_eq!(changes(original, &original.replace(old, new)), [expected]);
        }
        assert_eq!(changes(original, &original.replace("x, z", "z, x")), [""; 0]);
    }

    #[test]
    fn two_swaps_in_a_chain_are_four_changes_and_two_draws_are_not_one() {
        let chain = "p = Neg(x); q = Tanh(p); r = Neg(q); s = Tanh(r); t = Neg(s); u = Tanh(t); y = Neg(u)";
        assert_eq!(changes(chain, &chain.replace("q = Tanh", "q = Sin").replace("u = Tanh", "u = Sin")).len(), 4);
        let draws = "p = RandomNormalLike(x); q = RandomNormalLike(x); d = Sub(p, q); y = Div(d, p)";
        assert_eq!(changes(draws, &draws.replace("d, p", "d, q")).len(), 1);
    }

    #[test]
    fn a_change_inside_a_subgraph_is_found() {
        let looped = "y = Loop(3, _, x, body={i: i64[]; go: bool[]; s: [n, 4]; t = Mul(s, 2.0); go, t})";
        assert_eq!(changes(looped, looped), [""; 0]);
        assert_eq!(changes(looped, &looped.replace("2.0", "0.5")), ["~ Mul, input 1: 2.0 (f32) -> 0.5 (f32)"]);
        assert_eq!(
            changes(looped, &looped.replace("Mul(s", "Mul(z")),
            ["~ Mul, input 0: parameter 2 of its subgraph -> the input `z`"]
        );
    }
}
