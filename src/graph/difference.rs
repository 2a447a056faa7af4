//! Says in words how the graph that a source traces to differs from a model's.

use std::collections::hash_map::Entry;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Attribute, Body, Constant, Graph, Node, NodeSource, Operand, Port, Stored, ValueId, default_constant};
use crate::{error::quoted, graph::proto::text};

/// The differences, those of the signature first and then in the order of the source. Weights count by name and shape.
pub(crate) fn differences(source: &Graph, model: &Graph) -> Vec<String> {
    let mut walk = Walk {
        source: Side::of(source),
        model: Side::of(model),
        open: Vec::new(),
        paired: FxHashMap::default(),
        found: Vec::new(),
    };
    for (port, result) in source.outputs.iter().zip(&source.body.results) {
        if let Some(&position) = walk.model.outputs.get(port.name.as_str()) {
            let place = Place { order: usize::MAX, name: format!("output {}", quoted(&port.name)) };
            walk.operands(&place, Some(result), Some(&model.body.results[position]));
        }
    }
    while let Some((ours, theirs)) = walk.open.pop() {
        walk.nodes(ours, theirs);
    }
    walk.found.sort_by_key(|(order, _)| *order);
    let mut all = signature_differences(source, model);
    all.extend(walk.found.into_iter().map(|(_, difference)| difference));
    all.dedup();
    all
}

fn signature_differences(source: &Graph, model: &Graph) -> Vec<String> {
    let mut found = Vec::new();
    for (domain, version) in source.used_opsets() {
        if let Some(other) = model.opsets.get(domain).filter(|other| **other != version) {
            let domain = quoted(if domain.is_empty() { "ai.onnx" } else { domain });
            found.push(format!("the opset of {domain} is {version} in the source and {other} in the model"));
        }
    }
    for (noun, ours, theirs) in [("input", &source.inputs, &model.inputs), ("output", &source.outputs, &model.outputs)]
    {
        let count = found.len();
        for (side, own, other) in [("source", ours, theirs), ("model", theirs, ours)] {
            let other: FxHashSet<&str> = other.iter().map(|port| port.name.as_str()).collect();
            let lone = own.iter().filter(|port| !other.contains(port.name.as_str()));
            found.extend(lone.map(|port| format!("only the {side} has the {noun} {}", quoted(&port.name))));
        }
        let name = |port: &Port| port.name.clone();
        if found.len() == count && !ours.iter().map(name).eq(theirs.iter().map(name)) {
            found.push(format!("the {noun}s are in another order"));
        }
    }
    found
}

/// One of the two graphs.
struct Side<'g> {
    producers: FxHashMap<ValueId, Producer<'g>>,
    /// What to call each parameter of the main graph and of the subgraphs.
    params: FxHashMap<ValueId, String>,
    outputs: FxHashMap<&'g str, usize>,
}

#[derive(Clone, Copy)]
struct Producer<'g> {
    node: &'g Node,
    /// The node's place among all nodes.
    order: usize,
    slot: usize,
}

impl<'g> Side<'g> {
    fn of(graph: &'g Graph) -> Self {
        let (mut producers, mut params, mut order) = (FxHashMap::default(), FxHashMap::default(), 0);
        for (&param, port) in graph.body.params.iter().zip(&graph.inputs) {
            params.insert(param, format!("the input {}", quoted(&port.name)));
        }
        graph.body.for_each_node(&mut |node| {
            for (slot, output) in node.outputs.iter().enumerate() {
                producers.extend(output.map(|value| (value, Producer { node, order, slot })));
            }
            for (position, &param) in node.bodies().flat_map(|body| body.params.iter().enumerate()) {
                params.insert(param, format!("parameter {position} of the subgraph"));
            }
            order += 1;
        });
        let outputs = graph.outputs.iter().enumerate().map(|(position, port)| (port.name.as_str(), position)).collect();
        Self { producers, params, outputs }
    }

    fn producer(&self, operand: Option<&Operand>) -> Option<Producer<'g>> {
        self.producers.get(&operand?.value()?).copied()
    }

    /// What makes the first operand of a node that is not a constant.
    fn before(&self, node: &Node) -> Option<Producer<'g>> {
        self.producer(node.inputs.iter().flatten().find(|input| input.value().is_some()))
    }

    fn describe(&self, operand: Option<&Operand>) -> String {
        match (operand, self.producer(operand)) {
            (_, Some(Producer { node, slot: 0, .. })) => format!("the result of {}", quoted(node.op.name())),
            (_, Some(Producer { node, slot, .. })) => format!("output {slot} of {}", quoted(node.op.name())),
            (Some(Operand::Value(param)), _) => self.params.get(param).cloned().unwrap_or_default(),
            (Some(Operand::Constant(constant)), _) => describe_constant(constant),
            (None, _) => "left out".into(),
        }
    }
}

/// What a difference is about.
struct Place {
    order: usize,
    name: String,
}

/// Pairs the nodes of both graphs from their outputs backwards.
struct Walk<'g> {
    source: Side<'g>,
    model: Side<'g>,
    open: Vec<(Producer<'g>, Producer<'g>)>,
    /// For each node of the source that has been reached, its counterpart. Both go by their place among all nodes.
    paired: FxHashMap<usize, usize>,
    found: Vec<(usize, String)>,
}

impl<'g> Walk<'g> {
    /// Returns whether the two play the same part, so that their readers are likely to be counterparts.
    fn operands(&mut self, place: &Place, ours: Option<&Operand>, theirs: Option<&Operand>) -> bool {
        let (described, other) = (self.source.describe(ours), self.model.describe(theirs));
        if described != other {
            self.note(place, &described, &other);
        }
        let (mut ours, mut theirs) = match (self.source.producer(ours), self.model.producer(theirs)) {
            (Some(ours), Some(theirs)) => (ours, theirs),
            (ours, theirs) => return ours.is_some() == theirs.is_some(),
        };
        // Where one side has a node more, the walk goes on behind it.
        let is_alike = |a: &Producer, b: &Producer| a.node.op.name() == b.node.op.name();
        if !is_alike(&ours, &theirs) {
            if let Some(before) = self.source.before(ours.node).filter(|before| is_alike(before, &theirs)) {
                ours = before;
            } else if let Some(before) = self.model.before(theirs.node).filter(|before| is_alike(before, &ours)) {
                theirs = before;
            } else {
                return false;
            }
        }
        match self.paired.entry(ours.order) {
            Entry::Vacant(entry) => {
                entry.insert(theirs.order);
                self.open.push((ours, theirs));
            }
            Entry::Occupied(first) if *first.get() != theirs.order => {
                self.note(place, &described, &format!("the result of another {}", quoted(theirs.node.op.name())));
            }
            Entry::Occupied(_) => {}
        }
        true
    }

    fn nodes(&mut self, ours: Producer<'g>, theirs: Producer<'g>) {
        let node = describe_pair(ours.node, theirs.node);
        let place = |part: String| Place { order: ours.order, name: format!("{node}: {part}") };
        let input = |node: &'g Node, slot: usize| node.inputs.get(slot).and_then(Option::as_ref);
        let (open_before, mut are_alike) = (self.open.len(), true);
        for slot in 0..ours.node.inputs.len().max(theirs.node.inputs.len()) {
            are_alike &=
                self.operands(&place(format!("input {slot}")), input(ours.node, slot), input(theirs.node, slot));
        }
        // Behind a node whose operands were rearranged, nodes of one operator need not be counterparts.
        if !are_alike {
            self.open.truncate(open_before);
        }
        let only_theirs = theirs.node.attributes.iter().filter(|(name, _)| ours.node.attribute(name).is_none());
        for (name, _) in ours.node.attributes.iter().chain(only_theirs) {
            let place = place(format!("attribute {}", quoted(&**name)));
            if let (Some(Attribute::Graph(a)), Some(Attribute::Graph(b))) =
                (ours.node.attribute(name), theirs.node.attribute(name))
            {
                self.bodies(&place, a, b);
                continue;
            }
            let (described, other) = (describe_attribute(ours.node, name), describe_attribute(theirs.node, name));
            if described != other {
                self.note(&place, &described, &other);
            }
        }
    }

    fn bodies(&mut self, owner: &Place, ours: &Body, theirs: &Body) {
        for position in 0..ours.results.len().max(theirs.results.len()) {
            let place = Place { order: owner.order, name: format!("{}, result {position}", owner.name) };
            self.operands(&place, ours.results.get(position), theirs.results.get(position));
        }
    }

    fn note(&mut self, place: &Place, ours: &str, theirs: &str) {
        self.found.push((place.order, format!("{} is {ours} in the source and {theirs} in the model", place.name)));
    }
}

/// The operator, with its line in the source and its name in the model.
fn describe_pair(ours: &Node, theirs: &Node) -> String {
    let mut description = quoted(ours.op.name());
    if let NodeSource::Call { site, .. } = &ours.source {
        description += &format!(" at {}", site.file_and_line());
    }
    match &theirs.source {
        NodeSource::File(label) if !label.name.is_empty() => {
            description + &format!(" (node {})", quoted(text(&label.name)))
        }
        _ => description,
    }
}

fn describe_attribute(node: &Node, name: &str) -> String {
    let default = || default_constant(node.op.schema()?.attribute(name)?);
    match node.attribute(name) {
        Some(Attribute::Data(_, constant)) => describe_constant(constant),
        Some(Attribute::Graph(_)) => "a subgraph".into(),
        None => default().map_or("left out".into(), |default| describe_constant(&default)),
    }
}

pub(crate) fn describe_constant(constant: &Constant) -> String {
    let stored = &constant.stored;
    match constant.is_literal() {
        true => format!("the literal {}", describe_literal(stored)),
        false => format!("the weight {} ({})", quoted(&stored.name), stored.describe()),
    }
}

pub(crate) fn describe_literal(stored: &Stored) -> String {
    let elements = stored.element_texts().join(", ");
    match stored.shape.len() {
        0 => format!("{elements} ({})", stored.element),
        1 => format!("[{elements}] ({})", stored.element),
        _ => format!("[{elements}] ({})", stored.describe()),
    }
}
