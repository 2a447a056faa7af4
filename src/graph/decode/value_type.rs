//! Decodes declared types and shapes.

use crate::{
    Dim, ElementType, Result, Shape, ValueType,
    error::{Context, quoted},
    graph::proto::{TensorShapeProto, TypeProto, ValueInfoProto, tensor_shape_proto::dimension, type_proto::Value},
};

/// The type and shape that a graph declares for a value.
pub(super) fn declared(info: &ValueInfoProto) -> Result<(Option<ValueType>, Shape)> {
    info.r#type.as_ref().map_or(Ok((None, Shape::ANY)), decode).context(|| format!("value {}", quoted(info.name())))
}

pub(super) fn decode(declared: &TypeProto) -> Result<(Option<ValueType>, Shape)> {
    let inner = |item: &Option<Box<TypeProto>>| item.as_deref().map_or(Ok((None, Shape::ANY)), decode);
    Ok(match &declared.value {
        None => (None, Shape::ANY),
        Some(Value::TensorType(tensor)) => (element(tensor.elem_type())?.map(ValueType::Tensor), shape(&tensor.shape)),
        Some(Value::SparseTensorType(sparse)) => {
            (element(sparse.elem_type())?.map(ValueType::Sparse), shape(&sparse.shape))
        }
        Some(Value::SequenceType(sequence)) => {
            let (item, shape) = inner(&sequence.elem_type)?;
            (item.map(Box::new).map(ValueType::Sequence), shape)
        }
        Some(Value::OptionalType(optional)) => {
            let (item, shape) = inner(&optional.elem_type)?;
            (item.map(Box::new).map(ValueType::Optional), shape)
        }
        Some(Value::MapType(map)) => {
            let (value, shape) = inner(&map.value_type)?;
            (element(map.key_type())?.zip(value).map(|(key, value)| ValueType::Map(key, Box::new(value))), shape)
        }
    })
}

/// The element type with this id, where 0 means none.
pub(super) fn element(id: i32) -> Result<Option<ElementType>> {
    match ElementType::from_id(id.into()) {
        None if id != 0 => bail!(Model, "{id} is not the id of an ONNX element type"),
        element => Ok(element),
    }
}

fn shape(declared: &Option<TensorShapeProto>) -> Shape {
    let dim = |value: &Option<dimension::Value>| match value {
        // Some exporters write -1 for a dynamic dimension.
        Some(dimension::Value::DimValue(size)) => usize::try_from(*size).map_or(Dim::Unknown, Dim::Fixed),
        Some(dimension::Value::DimParam(name)) => Dim::from(&*String::from_utf8_lossy(name)),
        None => Dim::Unknown,
    };
    Shape(declared.as_ref().map(|shape| shape.dim.iter().map(|entry| dim(&entry.value)).collect()))
}
