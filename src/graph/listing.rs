//! A graph as canonical text. Graphs that differ only in names, node order and duplicate constants list alike.

use std::{collections::BTreeSet, fmt::Write};

use super::{Attribute, Body, ByValue, Constant, Graph, Operand, Role, ValueId};
use crate::{numbers, schema::Form};

/// How much a listing says.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Detail {
    /// What decides which weight goes where. This text is hashed into released sources and must never change.
    Fingerprint,
    /// Declared types and shapes as well.
    Full,
    /// The inferred type of each value as well.
    Typed,
}

impl Graph {
    /// Everything about the graph but the values of its weights. The round trip holds when two listings are equal.
    pub fn listing(&self) -> String {
        list(self, Detail::Full)
    }

    /// The listing of one subgraph, in which all outer values look alike.
    pub fn listing_of(&self, body: &Body) -> String {
        let mut lister = Lister::new(self, Detail::Full);
        // The number 0 is left to the outer values.
        lister.next = 1;
        lister.body(body, 0);
        lister.text
    }

    /// The listing for people.
    pub fn typed_listing(&self) -> String {
        list(self, Detail::Typed)
    }

    /// What a [`Fingerprint`](super::fingerprint::Fingerprint) hashes.
    pub(super) fn fingerprint_text(&self) -> String {
        list(self, Detail::Fingerprint)
    }

    /// The domains that nodes use, with their versions. The default domain always counts.
    pub fn used_opsets(&self) -> Vec<(&str, i64)> {
        let mut used = BTreeSet::from([""]);
        self.body.for_each_node(&mut |node| {
            used.insert(node.op.domain());
        });
        let opsets = self.opsets.iter().map(|(domain, version)| (domain.as_str(), *version));
        opsets.filter(|(domain, _)| used.contains(domain)).collect()
    }
}

struct Lister<'a> {
    graph: &'a Graph,
    detail: Detail,
    /// The number of each value that has been listed.
    numbers: ByValue<usize>,
    next: usize,
    text: String,
}

// Writing to a `String` cannot fail.
macro_rules! put {
    ($lister:expr, $($format:tt)*) => {{
        let _ = write!($lister.text, $($format)*);
    }};
}

fn list(graph: &Graph, detail: Detail) -> String {
    let mut lister = Lister::new(graph, detail);
    for (domain, version) in graph.used_opsets() {
        put!(lister, "opset \"{}\" {version}\n", domain.escape_default());
    }
    for (side, ports) in [("input", &graph.inputs), ("output", &graph.outputs)] {
        for port in ports {
            put!(lister, "{side} \"{}\"", port.name.escape_default());
            if detail >= Detail::Full {
                put!(lister, " {port}");
            }
            lister.text.push('\n');
        }
    }
    lister.body(&graph.body, 0);
    lister.text
}

impl<'a> Lister<'a> {
    fn new(graph: &'a Graph, detail: Detail) -> Self {
        Self { graph, detail, numbers: graph.by_value(0), next: 0, text: String::new() }
    }

    fn body(&mut self, body: &Body, indent: usize) {
        put!(self, "{:indent$}takes", "");
        body.params.iter().for_each(|&param| self.define(Some(param)));
        self.text.push('\n');
        for index in body.canonical_order() {
            let node = &body.nodes[index];
            put!(self, "{:indent$}let", "");
            node.outputs.iter().for_each(|&output| self.define(output));
            let separator = if node.op.domain().is_empty() { "" } else { "::" };
            put!(self, " = {}{separator}{}", node.op.domain().escape_default(), node.op.name().escape_default());
            let inputs = if self.detail == Detail::Fingerprint { node.given_inputs() } else { &node.inputs };
            inputs.iter().for_each(|input| self.operand(input.as_ref()));
            for (name, attribute) in &node.attributes {
                put!(self, " {}=", name.escape_default());
                match attribute {
                    Attribute::Data(form, constant) => {
                        // The element type and rank tell the other forms apart.
                        self.text.push_str(match form {
                            Form::Tensor => "Tensor:",
                            Form::Type => "Type:",
                            Form::Encoded => "Encoded:",
                            _ => "",
                        });
                        self.constant(constant);
                    }
                    Attribute::Graph(inner) => {
                        self.text.push_str("{\n");
                        self.body(inner, indent + 2);
                        put!(self, "{:indent$}}}", "");
                    }
                }
            }
            self.text.push('\n');
        }
        put!(self, "{:indent$}gives", "");
        body.results.iter().for_each(|result| self.operand(Some(result)));
        if self.detail >= Detail::Full {
            for name in body.shapes.param_names.iter().chain(&body.shapes.result_names) {
                put!(self, " \"{}\"", name.escape_default());
            }
            for (side, shapes) in [("param", &body.shapes.params), ("result", &body.shapes.results)] {
                shapes.iter().for_each(|(position, shape)| put!(self, " {side}{position}={shape}"));
            }
        }
        self.text.push('\n');
    }

    fn define(&mut self, value: Option<ValueId>) {
        let Some(value) = value else { return self.text.push_str(" _") };
        self.numbers[value] = self.next;
        put!(self, " %{}", self.next);
        self.next += 1;
        if let (Detail::Typed, Some(kind)) = (self.detail, &self.graph.values[value].kind) {
            put!(self, ":{kind}");
        }
    }

    fn operand(&mut self, operand: Option<&Operand>) {
        self.text.push(' ');
        match operand {
            None => self.text.push('_'),
            Some(Operand::Value(value)) => put!(self, "%{}", self.numbers[*value]),
            Some(Operand::Constant(constant)) => self.constant(constant),
        }
    }

    fn constant(&mut self, constant: &Constant) {
        let stored = &constant.stored;
        let sizes: Vec<String> = stored.shape.iter().map(usize::to_string).collect();
        put!(self, "{}[{}](", stored.element.rust_name(), sizes.join(", "));
        match &constant.role {
            Role::Literal => {
                stored.as_strings().iter().for_each(|string| put!(self, "\"{}\",", string.escape_ascii()));
                let bytes = stored.bytes().unwrap_or_default();
                for index in 0..if bytes.is_empty() { 0 } else { stored.count() } {
                    let number = numbers::read(stored.element, &bytes, index);
                    if self.detail >= Detail::Full && !number.as_f64().is_nan() {
                        put!(self, "{number},");
                    } else {
                        put!(self, "{:x},", numbers::bits(stored.element, &bytes, index));
                    }
                }
            }
            Role::Weight => put!(self, "weight \"{}\"", stored.name.escape_default()),
            Role::Input(shape) => {
                put!(self, "input \"{}\"", stored.name.escape_default());
                if self.detail >= Detail::Full {
                    put!(self, " {shape}");
                }
            }
        }
        self.text.push(')');
    }
}
