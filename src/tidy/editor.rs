//! The graph while it is being tidied, with all that is known of its values.

use std::{mem, rc::Rc};

use bytes::Bytes;
use rustc_hash::FxHashSet;

use super::{
    hypothesis::{Hypothesis, describe_ranks},
    scopes::{ROOT, ScopeId, Scopes},
    shape_findings::ShapeFindings,
    terms::{self, Term},
};
use crate::{
    Dim, ElementType, Port, Result, ValueType,
    graph::{Body, ByValue, Constant, Graph, Node, Op, Operand, Role, ValueId},
    infer::{Facts, Inference, Size, preconditions::Strictness},
    schema::table,
};

pub(super) struct Editor {
    /// Its body is taken out until the end.
    pub graph: Graph,
    /// The shapes in terms of one symbol for each axis of each input, whatever the model declares.
    pub proven: Inference,
    /// The shapes if fixed dimensions are as declared and the [`Hypothesis`] holds. It also decides the preconditions of `proven`.
    pub declared: Inference,
    /// The parameters of the main body.
    params: Vec<ValueId>,
    pub scopes: Scopes,
    pub notes: ByValue<Note>,
    /// Whether a node that every run reaches cannot accept its inputs.
    pub has_conflict: bool,
    pub findings: ShapeFindings,
    /// Why the graph is invalid, if a pass has failed.
    pub fault: Option<String>,
    /// Whether a node has got another scope, which no listing shows.
    pub has_moved_nodes: bool,
}

/// What tidying keeps beside each value.
#[derive(Clone)]
pub(super) struct Note {
    /// The scope of its node.
    pub scope: ScopeId,
    /// What is read in its place.
    pub successor: Option<Operand>,
    /// How each element comes about, for a small tensor of integers that is computed from sizes.
    pub terms: Option<Rc<[Term]>>,
}

impl Editor {
    pub fn open(original: &Graph, hypothesis: &Hypothesis) -> (Self, Body) {
        let (scopes, by_value) = Scopes::of(original);
        let mut proven = Inference::start(original, describe_ranks(&original.inputs));
        let mut declared = Inference::start(original, hypothesis.describe_inputs(&original.inputs));
        proven.strictness = Some(Strictness::default());
        declared.strictness =
            Some(Strictness { minimums: Some(hypothesis.create_minimums()), ..Strictness::default() });
        let mut graph = Graph { is_tidied: true, ..original.clone() };
        let body = mem::take(&mut graph.body);
        let notes = by_value.into_iter().map(|scope| Note { scope, successor: None, terms: None }).collect();
        let editor = Self {
            graph,
            proven,
            declared,
            params: body.params.clone(),
            scopes,
            notes,
            has_conflict: false,
            findings: ShapeFindings::default(),
            fault: None,
            has_moved_nodes: false,
        };
        (editor, body)
    }

    /// Returns an error if a pass has left the graph invalid.
    pub fn close(mut self, mut body: Body, hypothesis: &Hypothesis) -> Result<Graph> {
        body.prune(&mut self.graph.by_value(false));
        let mut fault = self.fault.take();
        body.for_each_node(&mut |node| {
            if let Err(error) = self.check_node(node) {
                fault.get_or_insert(format!("{}: {error}", node.source.describe(node.op.name())));
            }
        });
        if let Some(fault) = fault {
            bail!(Model, "canonicalization made the graph invalid ({fault}); this is a bug, which --flat avoids");
        }
        let minimums = self.declared.strictness.and_then(|strictness| strictness.minimums).unwrap_or_default();
        Ok(Graph { body, constraints: hypothesis.list_constraints(&minimums.assumed), ..self.graph })
    }

    /// Checks a node against its schema. At some opsets an operator accepts fewer types than one that it could replace.
    pub fn check_node(&self, node: &Node) -> Result<()> {
        if node.bodies().next().is_some() { Ok(()) } else { self.graph.settle(&mut node.clone()).map(drop) }
    }

    pub fn get_input_port(&self, value: ValueId) -> Option<&Port> {
        self.graph.inputs.get(self.params.iter().position(|param| *param == value)?)
    }

    /// Whether a node may reach a [special case](crate::infer::preconditions) of ONNX Runtime.
    pub fn is_inexact(&self, node: &Node) -> bool {
        let both = self.proven.strictness.as_ref().zip(node.first_output());
        both.is_some_and(|(strictness, value)| strictness.inexact_values.contains(&value))
    }

    /// Runs a pass on a body, and then on each of its subgraphs. The pass sees no value that has been replaced.
    pub fn for_each_body(&mut self, body: &mut Body, pass: fn(&mut Self, &mut Body)) {
        self.update_body(body);
        pass(self, body);
        self.update_body(body);
        for inner in body.nodes.iter_mut().flat_map(Node::bodies_mut) {
            self.for_each_body(inner, pass);
        }
    }

    fn update_body(&self, body: &mut Body) {
        let inputs = body.nodes.iter_mut().flat_map(|node| node.inputs.iter_mut().flatten());
        inputs.chain(&mut body.results).for_each(|operand| self.update(operand));
    }

    /// Puts in what has replaced a value, and a literal for a list or a scalar that has turned out to be constant.
    pub fn update(&self, operand: &mut Operand) {
        while let Some(successor) = operand.value().and_then(|value| self.notes[value].successor.as_ref()) {
            *operand = successor.clone();
        }
        if let Some(literal) = operand.value().and_then(|value| terms::as_literal(self, value)) {
            *operand = Operand::Constant(literal);
        }
    }

    pub fn scope_of(&self, node: &Node) -> ScopeId {
        node.outputs.iter().flatten().next().map_or(ROOT, |&value| self.notes[value].scope)
    }

    pub fn move_to(&mut self, node: &mut Node, scope: ScopeId) {
        self.has_moved_nodes = true;
        node.source = self.scopes.source(scope, node.op.name());
        node.outputs.iter().flatten().for_each(|&value| self.notes[value].scope = scope);
    }

    pub fn element(&self, operand: &Operand) -> Option<ElementType> {
        if let ValueType::Tensor(element) = self.graph.type_of(operand)? { Some(element) } else { None }
    }

    /// Whether a tensor has floats of 16 bits or fewer, or packed integers.
    ///
    /// ONNX Runtime widens half floats for the kernels that lack them, and whether it rounds in between depends on all
    /// the nodes around, even with the optimiser off. So no such tensor may come or go, or gain or lose a `Shape`. The
    /// still narrower types have few operators.
    pub fn is_narrow(&self, operand: &Operand) -> bool {
        self.element(operand)
            .is_some_and(|element| element.is_float() && element.bits() <= 16 || (1..8).contains(&element.bits()))
    }

    pub fn has_narrow_result(&self, node: &Node) -> bool {
        node.outputs.iter().flatten().any(|&value| self.is_narrow(&Operand::Value(value)))
    }

    /// The proven sizes of an operand.
    pub fn sizes(&self, operand: &Operand) -> Option<Vec<Size>> {
        sizes_in(&self.proven, operand)
    }

    pub fn declared_sizes(&self, operand: &Operand) -> Option<Vec<Size>> {
        sizes_in(&self.declared, operand)
    }

    pub fn rank(&self, operand: &Operand) -> Option<usize> {
        self.sizes(operand).map(|sizes| sizes.len())
    }

    pub fn new_value(&mut self, kind: Option<ValueType>, scope: ScopeId) -> ValueId {
        self.proven.values.push(Facts::default());
        self.declared.values.push(Facts::default());
        self.notes.push(Note { scope, successor: None, terms: None });
        self.graph.add_value(Bytes::new(), kind)
    }

    /// A new value of which the same is known as of this one.
    pub fn copy_value(&mut self, value: ValueId, scope: ScopeId) -> ValueId {
        let copy = self.new_value(None, scope);
        self.graph.values[copy] = self.graph.values[value].clone();
        self.proven.values[copy] = self.proven.values[value].clone();
        self.declared.values[copy] = self.declared.values[value].clone();
        copy
    }

    /// The operator of this name at the graph's opset.
    pub fn operator(&self, name: &str) -> Option<Op> {
        table::find("", name, self.graph.opsets[""]).map(Op::Known)
    }

    /// A node with one new output of this type. Its attributes are still to be set.
    pub fn new_node(&mut self, op: Op, inputs: Vec<Operand>, kind: Option<ValueType>, scope: ScopeId) -> Node {
        let source = self.scopes.source(scope, op.name());
        let (inputs, outputs) = (inputs.into_iter().map(Some).collect(), vec![Some(self.new_value(kind, scope))]);
        Node { op, inputs, attributes: Vec::new(), outputs, source }
    }

    /// Infers the shapes of a node's outputs. `is_certain` says whether every run gets to the node.
    pub fn infer(&mut self, node: &Node, is_certain: bool) {
        let inputs = || node.inputs.iter().flatten();
        // The names of such an input's sizes would count as proven.
        let reads_open_default = inputs().filter_map(Operand::constant).any(is_open_default);
        // Positions are data, however few they are.
        let is_data = node.op.is("Range")
            || node.reads_only_shape() && inputs().any(|input| input.value().is_some() && self.is_narrow(input));
        self.declared.add(&self.graph, node, is_certain);
        self.proven.add_after(&mut self.declared, &self.graph, node, is_certain);
        for inference in [&mut self.proven, &mut self.declared] {
            self.has_conflict |= inference.certain_conflict().is_some();
            inference.conflicts.clear();
            for &output in node.outputs.iter().flatten() {
                if reads_open_default {
                    inference.values[output] = Facts::default();
                } else if is_data {
                    inference.values[output].elements = None;
                }
            }
        }
    }

    /// Which values the results of a body need, if sizes could be had without the tensors that they are read from.
    pub fn live_values(&self, body: &Body) -> FxHashSet<ValueId> {
        let mut live = FxHashSet::default();
        self.mark_live(body, &mut live);
        live
    }

    fn mark_live(&self, body: &Body, live: &mut FxHashSet<ValueId>) {
        body.results.iter().for_each(|result| self.mark_operand(result, live));
        for node in body.nodes.iter().rev() {
            if node.outputs.iter().flatten().any(|output| live.contains(output)) {
                node.inputs.iter().flatten().for_each(|input| self.mark_operand(input, live));
                node.bodies().for_each(|inner| self.mark_live(inner, live));
            }
        }
    }

    fn mark_operand(&self, operand: &Operand, live: &mut FxHashSet<ValueId>) {
        let mut operand = operand.clone();
        self.update(&mut operand);
        match terms::to_rebuild(self, &operand) {
            Some(terms) => terms.iter().filter_map(Term::given).for_each(|given| self.mark_operand(&given, live)),
            None => live.extend(operand.value()),
        }
    }
}

fn is_open_default(constant: &Constant) -> bool {
    let Role::Input(shape) = &constant.role else { return false };
    shape.dims().is_none_or(|dims| dims.iter().any(|dim| !matches!(dim, Dim::Fixed(_))))
}

fn sizes_in(inference: &Inference, operand: &Operand) -> Option<Vec<Size>> {
    match operand {
        Operand::Value(value) => inference.values[*value].sizes.clone(),
        Operand::Constant(constant) if is_open_default(constant) => None,
        Operand::Constant(constant) => Some(constant.stored.shape.iter().map(|&size| size.into()).collect()),
    }
}
