//! Turns what a recorder holds into a checked graph.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use index_vec::{IndexVec, index_vec};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    modules,
    ports::Listed,
    probe,
    recorder::{CallId, Handle, RecordedAttribute, RecordedBody, Recorder, ScopeId, Slot, SlotId, SlotSource},
    upgrade::{NEEDLESS_FLATTENING, opset_for, upgrade},
};
use crate::{
    Error, ErrorKind, Port, Result, Shape,
    error::quoted,
    graph::{
        Attribute, Body, Constant, Graph, Node, NodeSource, Operand, ValueId,
        recording::{Probe, Probes, Recording},
    },
    pattern::rewrite,
    schema::table,
};

pub(super) struct Request<'a> {
    pub inputs: Vec<Listed<Handle>>,
    pub outputs: Vec<Listed<Handle>>,
    /// The lowest version of each domain.
    pub opsets: &'a [(&'a str, i64)],
    /// Whether the source spells a tidied graph.
    pub is_tidied: bool,
    pub probes: Probes,
}

pub(super) fn build(recorder: &Recorder, request: Request) -> Result<Recording> {
    if let Some(error) = &recorder.error {
        return Err(error.clone());
    }
    let slots = |side: &[Listed<Handle>]| -> Result<Vec<SlotId>> {
        side.iter().map(|listed| recorder.try_slot(listed.contents, listed.site)).collect()
    };
    let main =
        RecordedBody { params: slots(&request.inputs)?, results: slots(&request.outputs)?, ..Default::default() };
    let mut probes: FxHashMap<ScopeId, Vec<usize>> = FxHashMap::default();
    for (index, probe) in recorder.probes.iter().enumerate().filter(|(_, probe)| request.probes.include(probe.prints)) {
        probes.entry(probe.scope).or_default().push(index);
    }
    let probed = probes.values().flatten().map(|&index| recorder.probes[index].slot);
    let live = live_nodes(recorder, main.results.iter().copied().chain(probed));
    let graph =
        Graph { opsets: opsets(recorder, &live, request.opsets), is_tidied: request.is_tidied, ..Graph::default() };
    let modules = module_paths(recorder);
    let mut builder = Builder {
        has_flattened: false,
        recorder,
        live,
        modules,
        probes,
        values: index_vec![None; recorder.slots.len()],
        graph,
    };
    let (body, mut probed) = builder.body(&main)?;

    let mut graph = Graph { body, ..builder.graph };
    graph.inputs = request.inputs.into_iter().map(|listed| listed.port).collect();
    for (Listed { port, site, .. }, result) in request.outputs.into_iter().zip(&graph.body.results) {
        let found = graph.type_of(result);
        if let Some((declared, found)) = port.kind.as_ref().zip(found.as_ref()).filter(|(a, b)| a != b) {
            bail!(Source, "{site}: output {} is declared as {declared}, and is {found}", quoted(&port.name));
        }
        graph.outputs.push(Port { kind: found.or(port.kind), ..port });
    }
    for file in &recorder.files {
        let is_replaced =
            |constant: &Constant| !constant.is_literal() && !file.weights.contains(&Arc::as_ptr(&constant.stored));
        file.shapes.apply(&mut graph, &is_replaced);
    }
    probed.sort_by_key(|(index, _)| *index);
    let mut probes = Vec::new();
    for (index, operand) in probed {
        let recorded = &recorder.probes[index];
        let name = probe::output_name(&graph, recorded);
        graph.outputs.push(Port { name, kind: graph.type_of(&operand), shape: Shape::ANY });
        graph.body.results.push(operand);
        probes.push(Probe { label: recorded.name.clone(), prints: recorded.prints, site: recorded.site });
    }
    if builder.has_flattened {
        rewrite::apply(&mut graph, &NEEDLESS_FLATTENING)?;
    }
    Ok(Recording { probes, ..Recording::of(graph) })
}

fn module_paths(recorder: &Recorder) -> IndexVec<CallId, Arc<str>> {
    let weight = |slot: SlotId| match &recorder.slots[slot] {
        Slot { source: SlotSource::Constant(weight), home: Some(home), .. } => {
            Some((Arc::as_ptr(&weight.stored), home))
        }
        _ => None,
    };
    let mut tied = FxHashSet::default();
    for (stored, home) in recorder.slots.indices().filter_map(weight) {
        if !Arc::ptr_eq(home, &recorder.homes[&stored]) {
            tied.insert(stored);
        }
    }
    let mut calls = Vec::new();
    for node in &recorder.nodes {
        let first = node.inputs.iter().flatten().find_map(|&slot| weight(slot));
        let is_tied = first.is_some_and(|(stored, _)| tied.contains(&stored));
        calls.push(modules::Call {
            site: node.site,
            operator: node.op.name(),
            home: first.map(|(_, home)| &**home),
            is_tied,
        });
    }
    modules::paths(&calls).into()
}

/// Which nodes these slots need. A node is recorded after its operands and its subgraphs, so one pass finds them.
fn live_nodes(recorder: &Recorder, wanted: impl Iterator<Item = SlotId>) -> IndexVec<CallId, bool> {
    let mut needed = index_vec![false; recorder.slots.len()];
    wanted.for_each(|slot| needed[slot] = true);
    let mut live = index_vec![false; recorder.nodes.len()];
    for (index, node) in recorder.nodes.iter_enumerated().rev() {
        live[index] = node.outputs.iter().flatten().any(|&slot| needed[slot]);
        if live[index] {
            node.inputs.iter().flatten().for_each(|&slot| needed[slot] = true);
            for (_, attribute) in &node.attributes {
                if let RecordedAttribute::Graph(body) = attribute {
                    body.results.iter().for_each(|&slot| needed[slot] = true);
                }
            }
        }
    }
    live
}

/// For each domain, the lowest version that the origin and every call allow.
fn opsets(recorder: &Recorder, live: &IndexVec<CallId, bool>, lowest: &[(&str, i64)]) -> BTreeMap<String, i64> {
    let canonical = |domain: &str| if domain == "ai.onnx" { String::new() } else { domain.into() };
    let mut opsets: BTreeMap<String, i64> =
        lowest.iter().map(|(domain, version)| (canonical(domain), *version)).collect();
    let is_settled = opsets.contains_key("");
    let nodes = || recorder.nodes.iter().zip(live).filter(|(_, live)| **live).map(|(node, _)| node);
    for node in nodes() {
        let version = opsets.entry(node.op.domain().into()).or_insert(1);
        *version = node.op.schema().map_or(1, |schema| schema.since).max(*version);
    }
    let version = opsets.entry(String::new()).or_insert(1);
    // Without an origin, the newest opset that leaves every call as it is gives `+` the most element types.
    let is_unchanged_at = |version: i64| {
        let mut schemas = nodes().filter(|node| !node.floating).filter_map(|node| node.op.schema());
        schemas.all(|s| !s.domain.is_empty() || table::find("", s.name, version).is_some_and(|then| then.row == s.row))
    };
    while !is_settled && *version < table::PLAIN_OPSET && (*version < 7 || is_unchanged_at(*version + 1)) {
        *version += 1;
    }
    for schema in nodes().filter_map(|node| node.op.schema()) {
        *version = opset_for(schema, *version);
    }
    opsets
}

struct Builder<'a> {
    recorder: &'a Recorder,
    live: IndexVec<CallId, bool>,
    modules: IndexVec<CallId, Arc<str>>,
    /// The wanted probes of each scope.
    probes: FxHashMap<ScopeId, Vec<usize>>,
    /// The value of each slot.
    values: IndexVec<SlotId, Option<ValueId>>,
    graph: Graph,
    /// Whether an old call has become several nodes.
    has_flattened: bool,
}

/// Probes by index, with the operands that they watch.
pub(super) type Probed = Vec<(usize, Operand)>;

impl Builder<'_> {
    fn body(&mut self, recorded: &RecordedBody) -> Result<(Body, Probed)> {
        let mut body = Body { shapes: recorded.shapes.clone(), ..Body::default() };
        body.params = recorded.params.iter().map(|&slot| self.define(slot)).collect();
        let mut probed = Vec::new();
        for &index in &self.recorder.scopes[recorded.scope] {
            if self.live[index] {
                self.node(index, &mut body.nodes, &mut probed)?;
            }
        }
        body.results = recorded.results.iter().map(|&slot| self.operand(slot)).collect::<Result<_>>()?;
        for &index in self.probes.get(&recorded.scope).into_iter().flatten() {
            probed.push((index, self.operand(self.recorder.probes[index].slot)?));
        }
        Ok((body, probed))
    }

    fn node(&mut self, call: CallId, nodes: &mut Vec<Node>, probed: &mut Probed) -> Result<()> {
        let recorded = &self.recorder.nodes[call];
        let source = NodeSource::Call { site: recorded.site, module: self.modules[call].clone() };
        let here =
            |error: Error| Error::new(ErrorKind::Source, format!("{}: {error}", source.describe(recorded.op.name())));
        let inputs = recorded.inputs.iter().map(|slot| slot.map(|slot| self.operand(slot)).transpose());
        let inputs = inputs.collect::<Result<_>>().map_err(here)?;
        let (mut attributes, mut inner) = (Vec::new(), Vec::new());
        for (name, attribute) in &recorded.attributes {
            let attribute = match attribute {
                RecordedAttribute::Data(form, constant) => Attribute::Data(*form, constant.clone()),
                RecordedAttribute::Graph(body) => {
                    let (body, found) = self.body(body)?;
                    inner.extend(found.into_iter().map(|probe| (attributes.len(), probe)));
                    Attribute::Graph(body)
                }
            };
            attributes.push((name.clone(), attribute));
        }
        let outputs = recorded.outputs.iter().map(|slot| slot.map(|slot| self.define(slot))).collect();
        let mut node = Node { op: recorded.op.clone(), inputs, attributes, outputs, source: source.clone() };
        for (attribute, (index, operand)) in inner {
            probed.push((index, probe::lead_out(&mut self.graph, &mut node, attribute, operand, None).map_err(here)?));
        }
        let upgraded = upgrade(&mut self.graph, node).map_err(here)?;
        self.has_flattened |= upgraded.len() > 1;
        for mut node in upgraded {
            if self.graph.is_tidied {
                // One line may serve a convolution with a stride and one without.
                node.drop_implied_attributes();
            }
            let types = self.graph.settle(&mut node).map_err(here)?;
            for (value, found) in node.outputs.iter().zip(types).filter_map(|(value, found)| value.zip(found)) {
                let claim = self.graph.values[value].kind.get_or_insert_with(|| found.clone());
                if *claim != found {
                    return Err(here(error!(Source, "it gives {found}, and the source says {claim}")));
                }
            }
            nodes.push(node);
        }
        Ok(())
    }

    fn define(&mut self, slot: SlotId) -> ValueId {
        *self.values[slot].insert(self.graph.add_value(Bytes::new(), self.recorder.slots[slot].claim.clone()))
    }

    fn operand(&self, slot: SlotId) -> Result<Operand> {
        match (&self.recorder.slots[slot].source, self.values[slot]) {
            (SlotSource::Constant(constant), _) => Ok(Operand::Constant(constant.clone())),
            (_, Some(value)) => Ok(Operand::Value(value)),
            (_, None) => {
                bail!(Source, "the value needs a model's input or a closure's parameter, which have no data here")
            }
        }
    }
}
