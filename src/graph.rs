//! The graph that both decoding a model and tracing a source produce.

pub(crate) mod census;
mod check;
mod constant;
pub(crate) mod constraints;
pub(crate) mod decode;
pub(crate) mod derived;
#[cfg(feature = "runtime-linked")]
pub(crate) mod difference;
#[cfg(feature = "runtime-linked")]
pub(crate) mod encode;
#[cfg(feature = "runtime-linked")]
pub(crate) mod export;
pub(crate) mod fingerprint;
mod implied;
pub(crate) mod listing;
pub(crate) mod modules;
mod output_types;
pub(crate) mod proto;
pub(crate) mod recording;
#[cfg(test)]
pub(crate) mod sample;
pub(crate) mod shapes;
mod site;
mod sizing;
pub(crate) mod walk;

use std::{borrow::Cow, collections::BTreeMap, fmt, sync::Arc};

use bytes::Bytes;
use index_vec::IndexVec;

pub(crate) use self::{
    check::default_constant,
    constant::{Constant, Data, Role, Stored},
    site::Site,
};
use crate::{
    Result, Shape, ValueType,
    error::quoted,
    schema::{self, Form, Schema},
};

/// A validated graph: nodes are in order, local functions are inlined, and constants are operands and not nodes.
#[derive(Clone, Default)]
pub(crate) struct Graph {
    /// The version of each domain.
    pub opsets: BTreeMap<String, i64>,
    /// The values of the main body and of all subgraphs.
    pub values: ByValue<ValueInfo>,
    pub body: Body,
    /// Each of the body's parameters has a port.
    pub inputs: Vec<Port>,
    /// Each of the body's results has a port.
    pub outputs: Vec<Port>,
    /// Whether tidying has changed it. It then leaves out every [implied](Node::implied_attributes) attribute.
    pub is_tidied: bool,
    /// What each run must check of the input shapes.
    pub constraints: Vec<constraints::Constraint>,
}

index_vec::define_index_type! {
    /// An index into [`Graph::values`].
    pub(crate) struct ValueId = u32;
}

/// One item for each value of a graph.
pub(crate) type ByValue<T> = IndexVec<ValueId, T>;

#[derive(Clone)]
pub(crate) struct ValueInfo {
    pub name: Bytes,
    pub kind: Option<ValueType>,
    /// This is the shape that the model declares, and not an inferred one.
    pub shape: Shape,
}

/// An input or output of a model.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Port {
    /// The name in the ONNX model.
    pub name: String,
    /// The type, unless the model leaves it open.
    pub kind: Option<ValueType>,
    /// The declared shape of the tensor, or of the tensors inside a sequence or optional.
    pub shape: Shape,
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            Some(kind) => write!(f, "{kind}{}", self.shape),
            None => write!(f, "untyped{}", self.shape),
        }
    }
}

/// The main graph or a subgraph. A subgraph's nodes may read the values of the bodies around it.
#[derive(Clone, Default)]
pub(crate) struct Body {
    pub params: Vec<ValueId>,
    pub nodes: Vec<Node>,
    pub results: Vec<Operand>,
    pub shapes: BodyDeclarations,
}

/// What a subgraph declares of its parameters and results that its operator depends on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct BodyDeclarations {
    /// The shapes, by position.
    pub params: BTreeMap<usize, Shape>,
    pub results: BTreeMap<usize, Shape>,
    /// The names are kept only if the operator may look its ports up by them, as `BeamSearch` does.
    pub param_names: Vec<String>,
    pub result_names: Vec<String>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Operand {
    Value(ValueId),
    Constant(Constant),
}

#[derive(Clone)]
pub(crate) struct Node {
    pub op: Op,
    /// `None` is a gap. There are none at the end, unless the kernel may count them.
    pub inputs: Vec<Option<Operand>>,
    /// The attributes are sorted by name, and those that hold their default are left out.
    pub attributes: Vec<(Cow<'static, str>, Attribute)>,
    pub outputs: Vec<Option<ValueId>>,
    pub source: NodeSource,
}

#[derive(Clone)]
pub(crate) enum Op {
    Known(&'static Schema),
    /// An operator without a schema, or one used beyond what the table knows of it.
    Raw {
        domain: String,
        name: String,
    },
}

#[derive(Clone)]
pub(crate) enum Attribute {
    Data(Form, Constant),
    Graph(Body),
}

/// Where a node came from.
#[derive(Clone)]
pub(crate) enum NodeSource {
    File(Arc<NodeLabel>),
    Call {
        site: Site,
        /// The dotted path of the module that made the call, which is empty for the model itself.
        module: Arc<str>,
    },
}

impl NodeSource {
    /// A call whose module is not known yet.
    pub fn at(site: Site) -> Self {
        Self::Call { site, module: Arc::default() }
    }

    pub fn site(&self) -> Option<Site> {
        if let Self::Call { site, .. } = self { Some(*site) } else { None }
    }

    /// The path of a call's module. A node of a file does not know its own.
    pub fn module(&self) -> &str {
        if let Self::Call { module, .. } = self { module } else { "" }
    }

    /// How a message about an operator starts: with the line and the module, or with the node's name.
    pub fn describe(&self, operator: &str) -> String {
        match self {
            Self::Call { site, module } if module.is_empty() => format!("{site}: {operator}"),
            Self::Call { site, module } => format!("{site}: {operator} in {}", quoted(&**module)),
            Self::File(label) => format!("node {} ({operator})", quoted(&label.name)),
        }
    }
}

/// What a model file says about a node's place in the network.
pub(crate) struct NodeLabel {
    pub name: Bytes,
    /// The module paths and class names that PyTorch's exporter records, as Python lists.
    pub torch_scopes: Option<(Bytes, Bytes)>,
    /// The node that called the local function that this one belongs to, and the function's name.
    pub caller: Option<(Arc<NodeLabel>, Bytes)>,
}

impl Operand {
    pub fn value(&self) -> Option<ValueId> {
        if let Self::Value(value) = self { Some(*value) } else { None }
    }

    pub fn constant(&self) -> Option<&Constant> {
        if let Self::Constant(constant) = self { Some(constant) } else { None }
    }
}

impl Op {
    pub fn schema(&self) -> Option<&'static Schema> {
        if let Self::Known(schema) = self { Some(schema) } else { None }
    }

    pub fn domain(&self) -> &str {
        match self {
            Self::Known(schema) => schema.domain,
            Self::Raw { domain, .. } => domain,
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Known(schema) => schema.name,
            Self::Raw { name, .. } => name,
        }
    }

    /// Whether a gap at the end of the inputs may matter. The standard says no, but other kernels index their inputs.
    fn may_count_inputs(&self) -> bool {
        /// These ask for each optional input whether it is there, and models often end them in gaps.
        const CAREFUL: [&str; 7] = [
            "Attention",
            "EmbedLayerNormalization",
            "GroupQueryAttention",
            "MatMulNBits",
            "MultiHeadAttention",
            "SkipLayerNormalization",
            "SkipSimplifiedLayerNormalization",
        ];
        self.schema().is_none_or(|schema| !schema.standard && !CAREFUL.contains(&schema.name))
    }

    /// Whether it is this operator of the default domain.
    pub fn is(&self, name: &str) -> bool {
        self.schema().is_some_and(|schema| schema.is(name))
    }
}

impl Attribute {
    pub fn form(&self) -> Form {
        match self {
            Self::Data(form, _) => *form,
            Self::Graph(_) => Form::Graph,
        }
    }
}

impl Node {
    /// The inputs without the gaps at their end.
    pub fn given_inputs(&self) -> &[Option<Operand>] {
        &self.inputs[..self.inputs.iter().rposition(Option::is_some).map_or(0, |last| last + 1)]
    }

    /// A value that tells this node from all others.
    pub fn first_output(&self) -> Option<ValueId> {
        self.outputs.iter().flatten().next().copied()
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|(key, _)| key == name).map(|(_, attribute)| attribute)
    }

    pub fn constant_attribute(&self, name: &str) -> Option<&Constant> {
        if let Attribute::Data(_, constant) = self.attribute(name)? { Some(constant) } else { None }
    }

    pub fn int_attribute(&self, name: &str) -> Option<i64> {
        self.constant_attribute(name)?.stored.as_ints()?.first().copied()
    }

    /// The subgraph that an `If` runs.
    pub fn branch(&self, condition: bool) -> Option<&Body> {
        match self.attribute(if condition { "then_branch" } else { "else_branch" })? {
            Attribute::Graph(branch) => Some(branch).filter(|_| self.op.is("If")),
            Attribute::Data(..) => None,
        }
    }

    /// Whether it draws random numbers. A `Dropout` does so only with its `training_mode`.
    pub fn is_random(&self) -> bool {
        let is_idle = self.op.is("Dropout") && self.given_inputs().len() < 3;
        !is_idle && self.op.schema().is_some_and(|schema| schema.attribute("seed").is_some())
    }

    pub fn bodies(&self) -> impl Iterator<Item = &Body> {
        self.attributes
            .iter()
            .filter_map(|(_, value)| if let Attribute::Graph(body) = value { Some(body) } else { None })
    }

    pub fn bodies_mut(&mut self) -> impl Iterator<Item = &mut Body> {
        self.attributes
            .iter_mut()
            .filter_map(|(_, value)| if let Attribute::Graph(body) = value { Some(body) } else { None })
    }

    /// Checks the arities of the subgraphs of control flow, which no schema states.
    fn check_bodies(&self) -> Result<()> {
        let (inputs, outputs) = (self.inputs.len(), self.outputs.len());
        let (params, results) = match self.op.schema().filter(|schema| schema.domain.is_empty()) {
            Some(schema) if schema.name == "If" => (0, outputs),
            Some(schema) if schema.name == "Loop" => (inputs.max(2), outputs + 1),
            Some(schema) if schema.name == "Scan" && schema.since == 8 => (inputs.saturating_sub(1), outputs),
            Some(schema) if ["Scan", "SequenceMap"].contains(&schema.name) => (inputs, outputs),
            _ => return Ok(()),
        };
        match self.bodies().find(|body| (body.params.len(), body.results.len()) != (params, results)) {
            Some(body) => bail!(
                Model,
                "a subgraph has {} inputs and {} outputs, and the node needs {params} and {results}",
                body.params.len(),
                body.results.len()
            ),
            None => Ok(()),
        }
    }
}

impl Graph {
    pub fn add_value(&mut self, name: Bytes, kind: Option<ValueType>) -> ValueId {
        self.values.push(ValueInfo { name, kind, shape: Shape::ANY })
    }

    /// A table with this item for each value.
    pub fn by_value<T: Clone>(&self, item: T) -> ByValue<T> {
        index_vec::index_vec![item; self.values.len()]
    }

    pub fn type_of(&self, operand: &Operand) -> Option<ValueType> {
        match operand {
            Operand::Value(value) => self.values[*value].kind.clone(),
            Operand::Constant(constant) => Some(ValueType::Tensor(constant.stored.element)),
        }
    }

    /// Whether two axes of the inputs are declared with the same name.
    pub fn has_shared_dimension_name(&self) -> bool {
        let mut names = rustc_hash::FxHashSet::default();
        let mut dims = self.inputs.iter().flat_map(|port| port.shape.dims().unwrap_or_default());
        dims.any(|dim| matches!(dim, crate::Dim::Named(name) if !names.insert(name)))
    }

    /// The weights that are also inputs.
    pub fn overridable(&self) -> Vec<Port> {
        let mut ports = BTreeMap::new();
        self.body.for_each_constant(&mut |Constant { stored, role }| {
            if let Role::Input(shape) = role {
                let (kind, shape) = (Some(ValueType::Tensor(stored.element)), Shape::clone(shape));
                ports.insert(&stored.name, Port { name: stored.name.clone(), kind, shape });
            }
        });
        ports.into_values().collect()
    }

    /// Brings a new node into normal form, checks it, and returns the types of its outputs.
    pub fn settle(&self, node: &mut Node) -> Result<Vec<Option<ValueType>>> {
        if !node.op.may_count_inputs() {
            node.inputs.truncate(node.given_inputs().len());
        }
        node.attributes.sort_by(|a, b| a.0.cmp(&b.0));
        if let Some(pair) = node.attributes.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            bail!(Model, "attribute {} is given twice", quoted(&*pair[0].0));
        }
        let Some(schema) = node.op.schema() else { return Ok(vec![None; node.outputs.len()]) };
        let required = schema.outputs.iter().rposition(|output| output.presence != schema::Presence::Optional);
        while node.outputs.len() > required.map_or(0, |last| last + 1) && node.outputs.last() == Some(&None) {
            node.outputs.pop();
        }
        node.check_bodies()?;
        let types = output_types::output_types(self, node, schema)?;
        check::check_node(node, schema)?;
        Ok(types)
    }
}
