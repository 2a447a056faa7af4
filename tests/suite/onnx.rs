//! Builds small ONNX models in a few lines. Lists of names are separated by spaces, and `-` is a gap.

use std::{
    fs,
    path::{Path, PathBuf},
};

use bytes::Bytes;
pub use onnx_lift::ElementType::{self, Bool, F32, I64};
use prost::Message;

pub use crate::graph::proto::*;
use crate::graph::proto::{attribute_proto::AttributeType, tensor_shape_proto::dimension};

pub fn text(text: &str) -> Option<Bytes> {
    Some(Bytes::copy_from_slice(text.as_bytes()))
}

pub fn names(list: &str) -> Vec<Bytes> {
    list.split(' ')
        .filter(|name| !name.is_empty())
        .filter_map(|name| text(if name == "-" { "" } else { name }))
        .collect()
}

pub fn entry(key: &str, value: &str) -> StringStringEntryProto {
    StringStringEntryProto { key: text(key), value: text(value) }
}

/// Floats between -1 and 1 that depend only on the seed.
pub fn noise(seed: &str, count: usize) -> Vec<f32> {
    let mut random =
        fastrand::Rng::with_seed(seed.bytes().fold(7, |hash, byte| hash.wrapping_mul(131) ^ u64::from(byte)));
    (0..count).map(|_| 2.0 * random.f32() - 1.0).collect()
}

pub fn tensor(name: &str, element: ElementType, dims: &[i64], data: Vec<u8>) -> TensorProto {
    TensorProto {
        name: text(name),
        dims: dims.into(),
        data_type: Some(element.id()),
        raw_data: Some(data.into()),
        ..Default::default()
    }
}

pub fn floats(name: &str, dims: &[i64], values: &[f32]) -> TensorProto {
    tensor(name, F32, dims, values.iter().flat_map(|value| value.to_le_bytes()).collect())
}

pub fn ints(name: &str, dims: &[i64], values: &[i64]) -> TensorProto {
    tensor(name, I64, dims, values.iter().flat_map(|value| value.to_le_bytes()).collect())
}

/// Floats in another file.
pub fn external(name: &str, dims: &[i64], location: &str, offset: u64) -> TensorProto {
    let external_data = vec![entry("location", location), entry("offset", &offset.to_string())];
    TensorProto { raw_data: None, data_location: Some(1), external_data, ..floats(name, dims, &[]) }
}

/// `shape` lists sizes and names.
pub fn info(name: &str, element: ElementType, shape: &str) -> ValueInfoProto {
    let dim = |dim: Bytes| tensor_shape_proto::Dimension {
        value: Some(
            String::from_utf8_lossy(&dim)
                .parse()
                .map_or(dimension::Value::DimParam(dim.clone()), dimension::Value::DimValue),
        ),
    };
    let shape = Some(TensorShapeProto { dim: names(shape).into_iter().map(dim).collect() });
    let value = Some(type_proto::Value::TensorType(type_proto::Tensor { elem_type: Some(element.id()), shape }));
    ValueInfoProto { name: text(name), r#type: Some(TypeProto { value }), ..Default::default() }
}

impl ValueInfoProto {
    pub fn sequence(self) -> Self {
        let value =
            type_proto::Value::SequenceType(Box::new(type_proto::Sequence { elem_type: self.r#type.map(Box::new) }));
        Self { r#type: Some(TypeProto { value: Some(value) }), ..self }
    }

    pub fn optional(self) -> Self {
        let value =
            type_proto::Value::OptionalType(Box::new(type_proto::Optional { elem_type: self.r#type.map(Box::new) }));
        Self { r#type: Some(TypeProto { value: Some(value) }), ..self }
    }
}

impl GraphProto {
    pub fn new() -> Self {
        Self { name: text("graph"), ..Self::default() }
    }

    /// A graph from `x` to `y`, both floats of this shape.
    pub fn x_to_y(shape: &str) -> Self {
        Self::new().input("x", F32, shape).output("y", F32, shape)
    }

    pub fn input(mut self, name: &str, element: ElementType, shape: &str) -> Self {
        self.input.push(info(name, element, shape));
        self
    }

    pub fn output(mut self, name: &str, element: ElementType, shape: &str) -> Self {
        self.output.push(info(name, element, shape));
        self
    }

    pub fn constant(mut self, tensor: TensorProto) -> Self {
        self.initializer.push(tensor);
        self
    }

    pub fn weight(self, name: &str, dims: &[i64]) -> Self {
        self.constant(floats(name, dims, &noise(name, dims.iter().product::<i64>() as usize)))
    }

    pub fn scalar(self, name: &str, value: f32) -> Self {
        self.constant(floats(name, &[], &[value]))
    }

    /// `operator` may be `domain::Name`, and may follow a scope, as in `/layer.0/Add`.
    pub fn node(mut self, operator: &str, inputs: &str, outputs: &str) -> Self {
        let own = operator.rsplit('/').next().unwrap();
        let (domain, op_type) = own.rsplit_once("::").unwrap_or(("", own));
        let name = text(&format!("{operator}_{}", self.node.len())).filter(|_| own != operator);
        let (input, output) = (names(inputs), names(outputs));
        self.node.push(NodeProto {
            name,
            input,
            output,
            domain: text(domain),
            op_type: text(op_type),
            ..Default::default()
        });
        self
    }

    /// Sets an attribute of the last node.
    pub fn with(mut self, name: &str, value: impl Into<AttributeProto>) -> Self {
        self.node.last_mut().unwrap().attribute.push(AttributeProto { name: text(name), ..value.into() });
        self
    }

    pub fn model(self, opset: i64) -> ModelProto {
        ModelProto { ir_version: Some(10), graph: Some(self), ..Default::default() }.import("", opset)
    }
}

impl ModelProto {
    pub fn import(mut self, domain: &str, version: i64) -> Self {
        self.opset_import.push(OperatorSetIdProto { domain: text(domain), version: Some(version) });
        self
    }

    /// Adds a function of the domain `local` with the nodes of `body`.
    pub fn function(mut self, name: &str, inputs: &str, outputs: &str, body: GraphProto) -> Self {
        if self.functions.is_empty() {
            self = self.import("local", 1);
        }
        let references =
            body.node.iter().flat_map(|node| &node.attribute).filter_map(|attribute| attribute.ref_attr_name.clone());
        let (attribute, opset_import) = (references.collect(), self.opset_import.clone());
        let (name, domain, input, output) = (text(name), text("local"), names(inputs), names(outputs));
        self.functions.push(FunctionProto {
            name,
            domain,
            input,
            output,
            attribute,
            opset_import,
            node: body.node,
            ..Default::default()
        });
        self
    }

    /// Changes the floats of one weight.
    pub fn changed(mut self, name: &str, change: impl FnOnce(&mut [f32])) -> Self {
        let weight = self.main().initializer.iter_mut().find(|weight| weight.name() == name.as_bytes()).unwrap();
        let mut values: Vec<f32> = weight.raw_data().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
        change(&mut values);
        *weight = floats(name, &weight.dims, &values);
        self
    }

    pub fn main(&mut self) -> &mut GraphProto {
        self.graph.as_mut().unwrap()
    }

    pub fn save(&self, path: impl AsRef<Path>) -> PathBuf {
        fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
        fs::write(&path, self.encode_to_vec()).unwrap();
        path.as_ref().to_owned()
    }
}

/// A float attribute that takes its value from the enclosing function's.
pub fn reference(name: &str) -> AttributeProto {
    AttributeProto { r#type: Some(AttributeType::Float.into()), ref_attr_name: text(name), ..Default::default() }
}

macro_rules! attributes {
    ($($rust:ty => $kind:ident $field:ident |$value:ident| $stored:expr;)*) => {$(
        impl From<$rust> for AttributeProto {
            fn from($value: $rust) -> Self {
                Self { r#type: Some(AttributeType::$kind.into()), $field: $stored, ..Self::default() }
            }
        }
    )*};
}

attributes! {
    i64 => Int i |value| Some(value);
    f32 => Float f |value| Some(value);
    &str => String s |value| text(value);
    Vec<i64> => Ints ints |value| value;
    Vec<f32> => Floats floats |value| value;
    Vec<Bytes> => Strings strings |value| value;
    TensorProto => Tensor t |value| Some(Box::new(value));
    GraphProto => Graph g |value| Some(Box::new(value));
}
