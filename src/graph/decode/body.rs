//! Decodes graphs and inlines local functions, resolving each name to the value that it means.

use std::sync::Arc;

use bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Decoder, order,
    provenance::{Holder, Provenance, is_extreme},
    value_type,
};
use crate::{
    Error, Result, Shape,
    error::{Context, quoted},
    graph::{
        Body, Constant, Node, NodeLabel, Operand, Role, Stored,
        proto::{AttributeProto, FunctionProto, GraphProto, NodeProto, ValueInfoProto, text},
    },
};

/// The names that a node can read.
#[derive(Default)]
pub(super) struct Scope<'a, 'outer> {
    outer: Option<&'outer Scope<'a, 'outer>>,
    /// `None` is an optional input of a function that the call left out.
    names: FxHashMap<&'a [u8], Option<Operand>>,
    /// The initializers that cannot be read, which is an error only where something reads them.
    broken: FxHashMap<&'a [u8], Error>,
    pub infos: FxHashMap<&'a [u8], &'a ValueInfoProto>,
    /// Whether it is the scope of a local function, and not that of a graph.
    pub is_function: bool,
    pub call: Option<&'outer FunctionCall<'a>>,
}

/// The call of a local function that is being inlined.
pub(super) struct FunctionCall<'a> {
    pub attributes: FxHashMap<&'a [u8], &'a AttributeProto>,
    pub label: Arc<NodeLabel>,
    pub function: Bytes,
}

impl<'a> Scope<'a, '_> {
    pub fn get(&self, name: &[u8]) -> Result<Option<&Option<Operand>>> {
        for scope in std::iter::successors(Some(self), |scope| scope.outer) {
            if let Some(operand) = scope.names.get(name) {
                return Ok(Some(operand));
            }
            if let Some(error) = scope.broken.get(name) {
                return Err(error.clone());
            }
        }
        Ok(None)
    }

    /// Of two initializers with one name, ONNX Runtime takes the later.
    fn define_constant(&mut self, name: &'a [u8], stored: Result<Arc<Stored>>) {
        match stored {
            Ok(stored) => drop(self.names.insert(name, Some(weight(stored)))),
            Err(error) => {
                self.names.remove(name);
                self.broken.insert(name, error);
            }
        }
    }

    pub fn define(&mut self, name: &'a [u8], operand: Option<Operand>) -> Result<()> {
        if !name.is_empty() && self.names.insert(name, operand).is_some() {
            bail!(Model, "{} is defined twice; give each value its own name", quoted(name));
        }
        Ok(())
    }

    fn declare(&mut self, infos: impl Iterator<Item = &'a ValueInfoProto>) {
        self.infos.extend(infos.filter(|info| info.r#type.is_some()).map(|info| (info.name(), info)));
    }
}

pub(super) fn weight(stored: Arc<Stored>) -> Operand {
    Operand::Constant(Constant { stored, role: Role::Weight })
}

fn is_constant_node(node: &NodeProto) -> bool {
    node.op_type() == b"Constant" && super::canonical_domain(node.domain()).is_empty()
}

fn has_type(info: &ValueInfoProto) -> bool {
    info.r#type.as_ref().is_some_and(|declared| declared.value.is_some())
}

impl<'a> Decoder<'a> {
    pub(super) fn body(&mut self, graph: &'a GraphProto, outer: &Scope<'a, '_>, is_main: bool) -> Result<Body> {
        self.count(0, graph.input.len() + graph.output.len() + graph.initializer.len() + graph.value_info.len())?;
        let mut scope = Scope { outer: Some(outer), call: outer.call, ..Scope::default() };
        scope.declare(graph.value_info.iter().chain(&graph.output));
        // ONNX Runtime adds `Constant` nodes to the initializers, where they replace those of the same name.
        let constant_nodes = graph.node.iter().filter(|node| is_constant_node(node));
        let replaced: FxHashSet<&[u8]> = constant_nodes.flat_map(|node| &node.output).map(|name| &**name).collect();
        for tensor in graph.initializer.iter().filter(|tensor| !replaced.contains(tensor.fields.name())) {
            let name = tensor.fields.name();
            let stored = self.shared_tensor(tensor, name, Holder::Initializer, &scope, |reader| reader.dense(tensor));
            scope.define_constant(name, stored);
        }
        for sparse in &graph.sparse_initializer {
            let name = sparse.values.as_ref().map_or(&[][..], |values| values.fields.name());
            let stored = self.shared_tensor(sparse, name, Holder::Initializer, &scope, |reader| reader.sparse(sparse));
            scope.define_constant(name, stored);
        }

        let mut body = Body::default();
        for info in &graph.input {
            // An input without a type takes the one in `value_info`.
            let typed = scope.infos.get(info.name()).copied().filter(|_| !has_type(info)).unwrap_or(info);
            let (kind, shape) = value_type::declared(typed)?;
            match scope.names.get_mut(info.name()) {
                Some(Some(Operand::Constant(default))) if is_main && self.weights_are_overridable => {
                    default.role = Role::Input(Arc::new(shape));
                }
                Some(Some(Operand::Constant(_))) => {}
                _ if scope.broken.contains_key(info.name()) || replaced.contains(info.name()) => {}
                _ if info.name().is_empty() => bail!(Model, "an input of a graph has no name"),
                _ => {
                    let value = self.graph.add_value(info.name.clone().unwrap_or_default(), kind);
                    scope.define(info.name(), Some(Operand::Value(value)))?;
                    self.graph.values[value].shape = shape.clone();
                    body.shapes.params.insert(body.params.len(), shape);
                    body.shapes.param_names.push(text(info.name()));
                    body.params.push(value);
                }
            }
        }
        self.nodes(&graph.node, &mut scope, &mut body.nodes)?;
        for info in &graph.output {
            let Some(Some(result)) = scope.get(info.name())? else {
                bail!(Model, "the graph returns {}, which nothing defines", quoted(info.name()));
            };
            body.shapes.results.insert(body.results.len(), value_type::declared(info)?.1);
            body.shapes.result_names.push(text(info.name()));
            body.results.push(self.roles.of_result(result.clone())?);
        }
        body.shapes.results.retain(|_, shape| *shape != Shape::ANY);
        if is_main {
            body.shapes = Default::default();
        }
        if let Some(names) = self.names.as_mut().filter(|_| self.calls.is_empty()) {
            names.extend(scope.names.into_iter().filter_map(|(name, operand)| Some((text(name), operand?))));
        }
        Ok(body)
    }

    fn nodes(&mut self, nodes: &'a [NodeProto], scope: &mut Scope<'a, '_>, decoded: &mut Vec<Node>) -> Result<()> {
        let constants = nodes.iter().enumerate().filter(|(_, node)| is_constant_node(node));
        let last_constants: FxHashMap<&[Bytes], usize> =
            constants.map(|(index, node)| (&*node.output, index)).collect();
        for index in order::sorted(nodes)? {
            let node = &nodes[index];
            if is_constant_node(node) && last_constants[&*node.output] != index {
                continue;
            }
            self.count(1, node.input.len() + node.output.len() + node.attribute.len())?;
            match self.node(node, scope, decoded) {
                // Naming every enclosing node of a deep nest would bury the cause.
                Err(error) if self.depth > 2 && self.has_named_node => return Err(error),
                Err(error) => {
                    self.has_named_node = true;
                    return Err(error).context(|| order::describe(node));
                }
                Ok(()) => {}
            }
        }
        Ok(())
    }

    /// Decodes the nodes of a function in place of its call, and returns its results.
    pub(super) fn inline(
        &mut self,
        function: &'a FunctionProto,
        arguments: Vec<Option<Operand>>,
        mut call: FunctionCall<'a>,
        decoded: &mut Vec<Node>,
    ) -> Result<Vec<Option<Operand>>> {
        let name = || quoted(function.name());
        if self.calls.iter().any(|active| std::ptr::eq(*active, function)) {
            bail!(Model, "local function {} calls itself, which ONNX forbids", name());
        }
        if arguments.len() > function.input.len() {
            bail!(Model, "local function {} takes {} inputs, not {}", name(), function.input.len(), arguments.len());
        }
        let declared = function.attribute_proto.len() + function.value_info.len();
        self.count(0, function.input.len() + function.output.len() + declared)?;
        for default in &function.attribute_proto {
            call.attributes.entry(default.name()).or_insert(default);
        }
        let mut scope = Scope { call: Some(&call), is_function: true, ..Scope::default() };
        scope.declare(function.value_info.iter());
        let mut arguments = arguments.into_iter();
        for input in &function.input {
            scope.define(input, arguments.next().flatten())?;
        }
        self.calls.push(function);
        self.nested(|decoder| decoder.nodes(&function.node, &mut scope, decoded))?;
        self.calls.pop();
        let result = |output: &Bytes| match scope.get(output)? {
            Some(result) => Ok(result.clone()),
            None => bail!(Model, "local function {} returns {}, which nothing defines", name(), quoted(output)),
        };
        function.output.iter().map(result).collect()
    }

    /// Reads the tensor in a message once, however often a function that holds it is called.
    pub(super) fn shared_tensor<M>(
        &mut self,
        message: &'a M,
        name: &[u8],
        holder: Holder,
        scope: &Scope,
        read: impl FnOnce(&mut super::TensorReader) -> Result<Stored>,
    ) -> Result<Arc<Stored>> {
        let address = std::ptr::from_ref(message).addr();
        if let Some(stored) = self.decoded_tensors.get(&address) {
            return Ok(stored.clone());
        }
        let stored = read(&mut self.tensors).context(|| format!("tensor {}", quoted(name)))?;
        let stored = self.name_tensor(stored, name);
        if stored.element.is_float() && stored.count() == 1 {
            let provenance = match stored.bytes() {
                Ok(bytes) if is_extreme(crate::numbers::read(stored.element, &bytes, 0).as_f64()) => {
                    Provenance::Extreme
                }
                _ => self.exporter.provenance(&text(name), holder, scope.infos.get(name).copied()),
            };
            self.roles.provenances.insert(stored.name.clone(), provenance);
        }
        self.decoded_tensors.insert(address, stored.clone());
        Ok(stored)
    }
}
