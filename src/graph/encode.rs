//! Encodes a graph as an ONNX model, for ONNX Runtime or for export.

use std::collections::hash_map::Entry;

use bytes::Bytes;
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Attribute, Body, ByValue, Constant, Graph, Node, Operand, Port, Role, Stored, ValueId,
    proto::{attribute_proto::AttributeType, tensor_shape_proto::dimension, *},
};
use crate::{Dim, ElementType, Result, Shape, ValueType, error::quoted, schema::Form};

/// Each IR version with the first opset that needs it. Weights that are not inputs need IR 4.
const IR_VERSIONS: [(i64, i64); 11] =
    [(4, 1), (5, 10), (6, 11), (7, 12), (8, 15), (9, 19), (10, 21), (11, 23), (12, 24), (13, 25), (14, 28)];

/// Operators that ONNX Runtime refuses, or aborts on, unless their optional inputs are listed as blanks.
const LEAST_INPUTS: [(&str, usize); 3] = [("Loop", 2), ("QLinearLeakyRelu", 5), ("QLinearSigmoid", 5)];

pub(crate) struct Encoded {
    pub model: ModelProto,
    /// The weights that are also inputs.
    pub overridable: Vec<Port>,
}

/// Where an initializer's data lies outside the model: a location and an offset.
pub(crate) type Placement = Option<(String, u64)>;

/// The number of the first node that a text names. Nodes are numbered in the order of `Body::for_each_node`.
pub(crate) fn node_number(text: &str) -> Option<usize> {
    let (_, rest) = text.split_once(NODE_MARK)?;
    rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// Whether a tensor is worth placing outside the model. Shape inference cannot read there, so lists of sizes stay in.
pub(crate) fn can_be_external(stored: &Stored) -> bool {
    match stored.element {
        ElementType::String => false,
        ElementType::I64 => stored.byte_size() > 64 << 10,
        _ => stored.byte_size() >= 1 << 10,
    }
}

/// The zeros behind external data of this length. Readers map data only at a multiple of the page size.
pub(crate) fn padding(length: usize) -> &'static [u8] {
    const PAGE: usize = 4096;
    &[0; PAGE][..length.wrapping_neg() % PAGE]
}

/// `place` is asked once for each initializer.
pub(crate) fn encode(graph: &Graph, place: &mut dyn FnMut(&Stored) -> Result<Placement>) -> Result<Encoded> {
    let mut encoder = Encoder {
        graph,
        place,
        names: graph.by_value(None),
        taken: graph.inputs.iter().chain(&graph.outputs).map(|port| Bytes::from(port.name.clone())).collect(),
        constants: FxHashMap::default(),
        initializers: Vec::new(),
        overridable: Vec::new(),
        nodes: 0,
    };
    // No weight may get a name that a subgraph states for a port.
    graph.body.for_each_node(&mut |node| {
        let stated = node.bodies().flat_map(|body| body.shapes.param_names.iter().chain(&body.shapes.result_names));
        encoder.taken.extend(stated.map(|name| Bytes::from(name.clone())));
    });
    let main = encoder.main_graph()?;
    let import = |(domain, version): (&str, i64)| OperatorSetIdProto { domain: field(domain), version: Some(version) };
    let opset = graph.opsets.get("").copied().unwrap_or(1);
    let model = ModelProto {
        ir_version: IR_VERSIONS.iter().rfind(|(_, first)| *first <= opset).map(|(version, _)| *version),
        opset_import: graph.used_opsets().into_iter().map(import).collect(),
        graph: Some(main),
        ..ModelProto::default()
    };
    Ok(Encoded { model, overridable: encoder.overridable })
}

struct Encoder<'a> {
    graph: &'a Graph,
    place: &'a mut dyn FnMut(&Stored) -> Result<Placement>,
    names: ByValue<Option<Bytes>>,
    taken: FxHashSet<Bytes>,
    constants: FxHashMap<Constant, Bytes>,
    /// All in the main graph: ONNX Runtime cannot read a subgraph's external data from a hard-linked file.
    initializers: Vec<TensorProto>,
    overridable: Vec<Port>,
    /// How many have been encoded.
    nodes: usize,
}

impl Encoder<'_> {
    fn main_graph(&mut self) -> Result<GraphProto> {
        let Graph { body, inputs, outputs, .. } = self.graph;
        let mut meanings: FxHashMap<&str, &Operand> = FxHashMap::default();
        let params: Vec<Operand> = body.params.iter().copied().map(Operand::Value).collect();
        let mut renamed = Vec::new();
        for (port, operand) in inputs.iter().zip(&params).chain(outputs.iter().zip(&body.results)) {
            match meanings.entry(&port.name) {
                Entry::Occupied(first) if first.get() == &operand => continue,
                Entry::Occupied(_) => bail!(Source, "two inputs or outputs are named {}", quoted(&port.name)),
                Entry::Vacant(slot) => slot.insert(operand),
            };
            let name = Bytes::from(port.name.clone());
            match operand {
                Operand::Value(value) if self.names[*value].is_none() => self.names[*value] = Some(name),
                _ => renamed.push((operand.clone(), name)),
            }
        }
        let mut node = body.nodes.iter().map(|node| self.node(node)).collect::<Result<Vec<_>>>()?;
        for (operand, name) in renamed {
            match &operand {
                // A weight that is returned under its own name needs no node.
                Operand::Constant(weight) if !weight.is_literal() && weight.stored.name == name => {
                    self.constant(weight)?;
                }
                _ => node.push(identity(self.operand(&operand)?, name)),
            }
        }
        let port = |port: &Port| info(port.name.clone().into(), port.kind.as_ref(), &port.shape);
        Ok(GraphProto {
            name: field("main_graph"),
            value_info: self.declared_shapes(body),
            node,
            initializer: std::mem::take(&mut self.initializers),
            input: inputs.iter().chain(&self.overridable).map(port).collect(),
            output: outputs.iter().map(port).collect(),
            ..GraphProto::default()
        })
    }

    /// Lists the shapes of the values that a body computes and does not return.
    fn declared_shapes(&self, body: &Body) -> Vec<ValueInfoProto> {
        let returned: FxHashSet<_> = body.results.iter().filter_map(Operand::value).collect();
        let inner =
            body.nodes.iter().flat_map(|node| node.outputs.iter().flatten()).filter(|value| !returned.contains(*value));
        let declared = |&value: &ValueId| {
            let known = Some(&self.graph.values[value]).filter(|known| known.shape != Shape::ANY)?;
            Some(info(self.names[value].clone()?, Some(known.kind.as_ref()?), &known.shape))
        };
        inner.filter_map(declared).collect()
    }

    fn subgraph(&mut self, body: &Body, owner: &str, is_loop: bool) -> Result<GraphProto> {
        let (values, declared) = (&self.graph.values, &body.shapes);
        let mut graph = GraphProto { name: field(owner), ..GraphProto::default() };
        for (position, &param) in body.params.iter().enumerate() {
            let name = self.port_name(&declared.param_names, position, format!("{owner}:in{position}"));
            self.names[param] = Some(name.clone());
            let usual = if is_loop && position < 2 { Shape::from(()) } else { values[param].shape.clone() };
            graph.input.push(info(name, values[param].kind.as_ref(), declared.params.get(&position).unwrap_or(&usual)));
        }
        graph.node = body.nodes.iter().map(|node| self.node(node)).collect::<Result<_>>()?;
        graph.value_info = self.declared_shapes(body);
        self.check_not_hidden(body)?;
        // ONNX Runtime wants each result to be a value of the subgraph's own, and returned once.
        let computed = body.nodes.iter().flat_map(|node| node.outputs.iter().flatten());
        let mut unreturned: FxHashSet<_> = computed.chain(&body.params).copied().collect();
        for (position, result) in body.results.iter().enumerate() {
            let mut name = self.operand(result)?;
            let own = result.value().filter(|value| unreturned.remove(value));
            if own.is_none() || declared.result_names.get(position).is_some_and(|wanted| *wanted != name) {
                let copy = self.port_name(&declared.result_names, position, format!("{owner}:out{position}"));
                graph.node.push(identity(std::mem::replace(&mut name, copy.clone()), copy));
            }
            let usual = own.map_or(&Shape::ANY, |value| &values[value].shape);
            graph.output.push(info(
                name,
                self.graph.type_of(result).as_ref(),
                declared.results.get(&position).unwrap_or(usual),
            ));
        }
        Ok(graph)
    }

    /// The name that a subgraph states for a port, or else a new one.
    fn port_name(&mut self, stated: &[String], position: usize, otherwise: String) -> Bytes {
        stated.get(position).map_or_else(|| self.fresh(otherwise), |name| name.clone().into())
    }

    /// Fails if a stated name of a parameter hides an outer value that the subgraph reads.
    fn check_not_hidden(&self, body: &Body) -> Result<()> {
        let (stated, mut hidden) = (&body.shapes.param_names, None);
        if !stated.is_empty() {
            body.for_each_node(&mut |node| {
                for value in node.inputs.iter().flatten().filter_map(Operand::value) {
                    let is_outer_input = self.graph.body.params.contains(&value);
                    let name = self.names[value].as_ref().filter(|_| is_outer_input);
                    hidden = hidden.or(name.and_then(|name| stated.iter().find(|own| *own == name)));
                }
            });
        }
        match hidden {
            Some(name) => bail!(Source, "a closure reads the input {}, and has a parameter of that name", quoted(name)),
            None => Ok(()),
        }
    }

    fn node(&mut self, node: &Node) -> Result<NodeProto> {
        let name = format!("{NODE_MARK}{}", self.nodes);
        self.nodes += 1;
        let mut proto = NodeProto {
            op_type: field(node.op.name()),
            domain: Some(node.op.domain()).filter(|domain| !domain.is_empty()).and_then(field),
            ..NodeProto::default()
        };
        for input in &node.inputs {
            proto.input.push(input.as_ref().map_or(Ok(Bytes::new()), |input| self.operand(input))?);
        }
        let least = LEAST_INPUTS.iter().find(|(name, _)| node.op.schema().is_some_and(|schema| schema.name == *name));
        proto.input.resize(proto.input.len().max(least.map_or(0, |(_, count)| *count)), Bytes::new());
        for (key, attribute) in &node.attributes {
            let value = match attribute {
                Attribute::Data(form, constant) => data_attribute(*form, &constant.stored)?,
                Attribute::Graph(body) => AttributeProto {
                    r#type: Some(AttributeType::Graph.into()),
                    g: Some(Box::new(self.subgraph(body, &format!("{name}:{key}"), node.op.is("Loop"))?)),
                    ..AttributeProto::default()
                },
            };
            proto.attribute.push(AttributeProto { name: field(&**key), ..value });
        }
        for (slot, output) in node.outputs.iter().enumerate() {
            if let Some(value) = output.filter(|value| self.names[*value].is_none()) {
                self.names[value] = Some(self.fresh(format!("{name}:{slot}")));
            }
            proto.output.push(output.and_then(|value| self.names[value].clone()).unwrap_or_default());
        }
        Ok(NodeProto { name: field(name), ..proto })
    }

    fn operand(&mut self, operand: &Operand) -> Result<Bytes> {
        match operand {
            Operand::Value(value) => Ok(self.names[*value].clone().unwrap_or_default()),
            Operand::Constant(constant) => self.constant(constant),
        }
    }

    fn constant(&mut self, constant: &Constant) -> Result<Bytes> {
        if let Some(name) = self.constants.get(constant) {
            return Ok(name.clone());
        }
        let stored = &constant.stored;
        let mut returned = self.graph.outputs.iter().zip(&self.graph.body.results);
        let name = if constant.is_literal() || stored.name.is_empty() {
            self.fresh(format!("{LITERAL_MARK}{}", self.initializers.len()))
        } else if self.taken.contains(stored.name.as_bytes())
            && returned.any(|(port, result)| port.name == stored.name && result.constant() == Some(constant))
        {
            stored.name.clone().into()
        } else {
            self.fresh(stored.name.clone())
        };
        if let Role::Input(shape) = &constant.role {
            let kind = Some(ValueType::Tensor(stored.element));
            self.overridable.push(Port { name: text(&name), kind, shape: Shape::clone(shape) });
        }
        let placement = (self.place)(stored)?;
        self.initializers.push(TensorFields { name: Some(name.clone()), ..tensor(stored, placement)? }.into());
        self.constants.insert(constant.clone(), name.clone());
        Ok(name)
    }

    fn fresh(&mut self, mut name: String) -> Bytes {
        while self.taken.contains(name.as_bytes()) {
            name.push('_');
        }
        let name = Bytes::from(name);
        self.taken.insert(name.clone());
        name
    }
}

fn identity(input: Bytes, output: Bytes) -> NodeProto {
    NodeProto { op_type: field("Identity"), input: vec![input], output: vec![output], ..NodeProto::default() }
}

fn tensor(stored: &Stored, placement: Placement) -> Result<TensorFields> {
    let Some((location, offset)) = placement else { return stored.to_proto() };
    let entries = [("location", location), ("offset", offset.to_string()), ("length", stored.byte_size().to_string())];
    Ok(TensorFields {
        dims: stored.shape.iter().map(|&dim| dim as i64).collect(),
        data_type: Some(stored.element.id()),
        data_location: Some(tensor_fields::DataLocation::External.into()),
        external_data: entries
            .map(|(key, value)| StringStringEntryProto { key: field(key), value: field(value) })
            .into(),
        ..TensorFields::default()
    })
}

fn data_attribute(form: Form, stored: &Stored) -> Result<AttributeProto> {
    let typed = |kind: AttributeType| AttributeProto { r#type: Some(kind.into()), ..AttributeProto::default() };
    let bytes = stored.bytes()?;
    let mut ints = bytes.as_chunks().0.iter().copied().map(i64::from_le_bytes);
    let mut floats = bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes);
    Ok(match form {
        Form::Int => AttributeProto { i: ints.next(), ..typed(AttributeType::Int) },
        Form::Float => AttributeProto { f: floats.next(), ..typed(AttributeType::Float) },
        Form::String => AttributeProto { s: stored.as_strings().first().cloned(), ..typed(AttributeType::String) },
        Form::Ints => AttributeProto { ints: ints.collect(), ..typed(AttributeType::Ints) },
        Form::Floats => AttributeProto { floats: floats.collect(), ..typed(AttributeType::Floats) },
        Form::Strings => AttributeProto { strings: stored.as_strings().to_vec(), ..typed(AttributeType::Strings) },
        Form::Tensor => AttributeProto { t: Some(Box::new(stored.to_proto()?.into())), ..typed(AttributeType::Tensor) },
        Form::Type => {
            let Some(kind) = stored.text().and_then(ValueType::parse) else {
                bail!(Source, "{:?} is not a type such as \"f32\" or \"seq(i64)\"", stored.text().unwrap_or_default());
            };
            AttributeProto { tp: Some(Box::new(type_proto(&kind, &Shape::ANY))), ..typed(AttributeType::TypeProto) }
        }
        Form::Encoded | Form::Graph => AttributeProto::decode(bytes.clone())
            .map_err(|error| error!(Weights, "{} is not an encoded attribute ({error})", quoted(&stored.name)))?,
    })
}

fn info(name: Bytes, kind: Option<&ValueType>, shape: &Shape) -> ValueInfoProto {
    ValueInfoProto { name: Some(name), r#type: kind.map(|kind| type_proto(kind, shape)), ..ValueInfoProto::default() }
}

fn type_proto(kind: &ValueType, shape: &Shape) -> TypeProto {
    use type_proto::{Map, Optional, Sequence, SparseTensor, Tensor, Value};
    let dim = |dim: &Dim| tensor_shape_proto::Dimension {
        value: match dim {
            Dim::Fixed(size) => Some(dimension::Value::DimValue(*size as i64)),
            Dim::Named(name) => Some(dimension::Value::DimParam(name.clone().into())),
            Dim::Unknown => None,
        },
    };
    let dims = || shape.dims().map(|dims| TensorShapeProto { dim: dims.iter().map(dim).collect() });
    let inner = |item: &ValueType| Some(Box::new(type_proto(item, shape)));
    let value = match kind {
        ValueType::Tensor(element) => Value::TensorType(Tensor { elem_type: Some(element.id()), shape: dims() }),
        ValueType::Sparse(element) => {
            Value::SparseTensorType(SparseTensor { elem_type: Some(element.id()), shape: dims() })
        }
        ValueType::Sequence(item) => Value::SequenceType(Box::new(Sequence { elem_type: inner(item) })),
        ValueType::Optional(item) => Value::OptionalType(Box::new(Optional { elem_type: inner(item) })),
        ValueType::Map(key, item) => {
            Value::MapType(Box::new(Map { key_type: Some(key.id()), value_type: inner(item) }))
        }
    };
    TypeProto { value: Some(value) }
}
