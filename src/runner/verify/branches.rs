//! Finds out whether the inputs have reached every branch that an edit has changed.

use rustc_hash::FxHashSet;

use super::case::run;
use crate::{
    Datum, Options, Port, Result, Shape,
    graph::{
        Attribute, Body, Constant, Graph, NodeSource, Operand, Stored, ValueId, recording::Recording,
        shapes::new_values,
    },
    runtime::{Engine, Named},
    trace::lead_out,
};

/// The source with one output for each edited branch, which says whether that has run.
pub(super) struct EditedBranches {
    engine: Engine,
    /// For each output, the branch that it is about, until that has run.
    unreached: Vec<Option<String>>,
}

impl EditedBranches {
    /// Returns `None` if every branch of the source is one of the original's.
    pub fn of(mut source: Graph, original: &Graph, options: &Options) -> Result<Option<Self>> {
        let mut known = FxHashSet::default();
        original.body.for_each_node(&mut |node| known.extend(node.bodies().map(|body| original.listing_of(body))));
        let known = Known { listings: known, edited_for_branches: edited_for_branches(&source, original) };
        let mut body = std::mem::take(&mut source.body);
        let markers = mark(&mut source, &mut body, &known)?;
        if markers.is_empty() {
            return Ok(None);
        }
        let (names, results): (Vec<String>, Vec<Operand>) = markers.into_iter().unzip();
        let port = |number| Port { name: format!("branch@{number}"), kind: None, shape: Shape::ANY };
        (source.outputs, source.body) = ((0..names.len()).map(port).collect(), Body { results, ..body });
        let engine = Engine::start(Recording::of(source), options)?;
        Ok(Some(Self { engine, unreached: names.into_iter().map(Some).collect() }))
    }

    /// Notes the branches that these inputs reach.
    pub fn visit(&mut self, inputs: &Named<'static>) {
        if self.first_unreached().is_none() {
            return;
        }
        for (branch, (_, marker)) in self.unreached.iter_mut().zip(run(&self.engine, inputs).unwrap_or_default()) {
            if matches!(marker, Datum::Tensor(turns) if turns.bytes().is_ok_and(|bytes| bytes.contains(&1))) {
                *branch = None;
            }
        }
    }

    pub fn first_unreached(&self) -> Option<&str> {
        self.unreached.iter().find_map(Option::as_deref)
    }
}

/// What tells an edited branch from one of the original's.
struct Known {
    listings: FxHashSet<String>,
    edited_for_branches: FxHashSet<ValueId>,
}

impl Known {
    fn has(&self, graph: &Graph, body: &Body) -> bool {
        let is_edited =
            |operand: &Operand| operand.value().is_some_and(|value| self.edited_for_branches.contains(&value));
        let mut reads_edit = body.results.iter().any(is_edited);
        body.for_each_node(&mut |node| {
            let results = node.bodies().flat_map(|inner| &inner.results);
            reads_edit |= node.inputs.iter().flatten().chain(results).any(is_edited);
        });
        !reads_edit && self.listings.contains(&graph.listing_of(body))
    }
}

/// The values of the main graph that an edit has changed, and that reach the outputs through subgraphs alone.
fn edited_for_branches(source: &Graph, original: &Graph) -> FxHashSet<ValueId> {
    let new = new_values(source, original);
    let mut always_needed: FxHashSet<ValueId> = source.body.results.iter().filter_map(Operand::value).collect();
    let mut edited = FxHashSet::default();
    for node in source.body.nodes.iter().rev() {
        let outputs = node.outputs.iter().flatten();
        if outputs.clone().any(|output| always_needed.contains(output)) {
            always_needed.extend(node.inputs.iter().flatten().filter_map(Operand::value));
        } else {
            edited.extend(outputs.filter(|output| new.contains(output)));
        }
    }
    edited
}

/// Gives each unknown branch in the body a marker, and returns their names with the values that the markers come to.
fn mark(graph: &mut Graph, body: &mut Body, known: &Known) -> Result<Vec<(String, Operand)>> {
    let number = |value: i64| Operand::Constant(Constant::literal(Stored::ints(Vec::new(), &[value])));
    let mut markers = Vec::new();
    for node in &mut body.nodes {
        let is_control_flow = ["If", "Loop", "Scan"].iter().any(|name| node.op.is(name));
        let (is_choice, NodeSource::Call { site, .. }) = (node.op.is("If"), &node.source) else { continue };
        let mut inside = Vec::new();
        for (position, (name, attribute)) in node.attributes.iter_mut().enumerate() {
            let Attribute::Graph(inner) = attribute else { continue };
            if !is_control_flow || known.has(graph, inner) {
                continue;
            }
            if is_choice {
                inside.push((position, format!("the `{name}` at {}", site.file_and_line()), number(1)));
            }
            inside.extend(mark(graph, inner, known)?.into_iter().map(|(name, marker)| (position, name, marker)));
        }
        for (position, name, marker) in inside {
            let output = lead_out(graph, node, position, marker, Some(number(0)))?;
            markers.push((name, output));
        }
    }
    Ok(markers)
}
