//! Decodes attributes. All but subgraphs become constants, so that later stages treat them like operands.

use std::sync::Arc;

use prost::Message;

use super::{Decoder, body::Scope, role, tensor::TensorReader, value_type};
use crate::{
    ElementType, Result,
    graph::{
        Attribute, Constant, Op, Role, Stored,
        proto::{AttributeProto, attribute_proto::AttributeType},
    },
    schema::Form,
};

impl<'a> Decoder<'a> {
    pub(super) fn attribute(
        &mut self,
        op: &Op,
        name: &str,
        value: &'a AttributeProto,
        scope: &Scope<'a, '_>,
    ) -> Result<Attribute> {
        if let Some(graph) = &value.g {
            return Ok(Attribute::Graph(self.nested(|decoder| decoder.body(graph, scope, false))?));
        }
        let (form, stored) = self.tensors.attribute(value)?;
        // A string takes as much memory as four numbers.
        self.count(0, (stored.count() * usize::from(form != Form::Tensor) + 3 * stored.as_strings().len()) / 64)?;
        let constant = if role::attribute_is_literal(op, name, form, &stored) {
            role::as_literal(Arc::new(stored))?
        } else {
            Constant {
                stored: self.name_tensor(stored, format!("{}.{name}", op.name()).as_bytes()),
                role: Role::Weight,
            }
        };
        Ok(Attribute::Data(form, constant))
    }
}

impl TensorReader {
    /// The tensor that a `Constant` node holds in this attribute.
    pub(super) fn constant(&mut self, value: &AttributeProto) -> Result<Stored> {
        if let Some(sparse) = &value.sparse_tensor {
            return self.sparse(sparse);
        }
        match self.attribute(value)? {
            (Form::Type | Form::Encoded, _) => bail!(Model, "the attribute of the Constant holds no tensor"),
            (_, stored) => Ok(stored),
        }
    }

    fn attribute(&mut self, value: &AttributeProto) -> Result<(Form, Stored)> {
        let list = |length: usize| vec![length];
        Ok(match (declared_type(value), &value.t, &value.tp) {
            (AttributeType::Int, ..) => (Form::Int, Stored::ints(Vec::new(), &[value.i()])),
            (AttributeType::Float, ..) => (Form::Float, Stored::floats(Vec::new(), &[value.f()])),
            (AttributeType::String, ..) => {
                (Form::String, Stored::strings(Vec::new(), vec![value.s.clone().unwrap_or_default()]))
            }
            (AttributeType::Ints, ..) => (Form::Ints, Stored::ints(list(value.ints.len()), &value.ints)),
            (AttributeType::Floats, ..) => (Form::Floats, Stored::floats(list(value.floats.len()), &value.floats)),
            (AttributeType::Strings, ..) => {
                (Form::Strings, Stored::strings(list(value.strings.len()), value.strings.clone()))
            }
            (AttributeType::Tensor, Some(tensor), _) => (Form::Tensor, self.dense(tensor)?),
            (AttributeType::TypeProto, _, Some(declared)) => {
                let Some(kind) = value_type::decode(declared)?.0 else { bail!(Model, "the type is incomplete") };
                (Form::Type, Stored::strings(Vec::new(), vec![kind.to_string().into()]))
            }
            (AttributeType::Graphs, ..) => {
                bail!(Model, "a list of graphs is not supported; no known operator takes one")
            }
            (
                AttributeType::Undefined | AttributeType::Tensor | AttributeType::Graph | AttributeType::TypeProto,
                ..,
            ) => {
                bail!(Model, "the attribute holds no value")
            }
            _ => {
                let sparse = value.sparse_tensors.iter().chain(value.sparse_tensor.as_deref());
                let parts = sparse.flat_map(|sparse| sparse.values.iter().chain(&sparse.indices));
                // These pass through unread, so a location in them would escape the checks.
                if value.tensors.iter().chain(parts).any(|tensor| tensor.fields.data_location == Some(1)) {
                    bail!(Model, "a tensor in this attribute has external data; store it in the model");
                }
                let bytes = value.encode_to_vec();
                (Form::Encoded, Stored::new(ElementType::U8, list(bytes.len()), bytes))
            }
        })
    }
}

/// The attribute's type, which old exporters leave to be told from the field that is set.
fn declared_type(value: &AttributeProto) -> AttributeType {
    let by_field = [
        (value.r#type() != AttributeType::Undefined, value.r#type()),
        (value.i.is_some(), AttributeType::Int),
        (value.f.is_some(), AttributeType::Float),
        (value.s.is_some(), AttributeType::String),
        (value.t.is_some(), AttributeType::Tensor),
        (!value.ints.is_empty(), AttributeType::Ints),
        (!value.floats.is_empty(), AttributeType::Floats),
        (!value.strings.is_empty(), AttributeType::Strings),
    ];
    by_field.into_iter().find(|(is_set, _)| *is_set).map_or(AttributeType::Undefined, |(_, found)| found)
}
