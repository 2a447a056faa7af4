//! Checks a tensor's message and finds its data: raw, in typed fields, sparse or external.

use std::sync::Arc;

use bytes::Bytes;

use super::{external::DataFolder, value_type};
use crate::{
    ElementType::{self, Complex64, Complex128, F32, F64, I64, U32, U64},
    Result,
    files::DataFile,
    graph::{
        Data, Stored,
        proto::{SparseTensorProto, TensorProto, tensor_fields::DataLocation},
    },
    numbers,
    types::element_count,
};

/// The most dimensions of a stored tensor.
const HIGHEST_RANK: usize = 64;
/// The most bytes that a sparse tensor may take when dense, which is protobuf's limit for one message.
const LARGEST_SPARSE: usize = i32::MAX as usize;

/// Reads the tensors of one file. By default it has no folder, and refuses external data.
#[derive(Default)]
pub(crate) struct TensorReader {
    /// The file whose mapping the messages point into.
    pub(super) model: Option<Arc<DataFile>>,
    pub(super) folder: Option<DataFolder>,
}

impl TensorReader {
    pub fn dense(&mut self, tensor: &TensorProto) -> Result<Stored> {
        let fields = &tensor.fields;
        let Some(element) = value_type::element(fields.data_type())? else { bail!(Model, "it has no element type") };
        let (shape, size) = checked_shape(element, &fields.dims)?;
        let count = element_count(&shape).unwrap_or(0);
        let data = if element == ElementType::String {
            if fields.string_data.len() != count {
                bail!(Model, "its shape {shape:?} needs {count} strings, and it holds {}", fields.string_data.len());
            }
            Data::Strings(fields.string_data.clone())
        } else if fields.data_location() == DataLocation::External {
            let Some(folder) = &mut self.folder else {
                bail!(Model, "its data is in another file, which only a model that is opened by path can have");
            };
            folder.locate(&fields.external_data, size)?
        } else {
            let bytes = match &fields.raw_data {
                Some(raw) if !raw.is_empty() => raw.clone(),
                _ => typed_field(tensor, element),
            };
            if bytes.len() != size {
                bail!(Model, "{element}{shape:?} needs {size} bytes, and it holds {}", bytes.len());
            }
            match &self.model {
                Some(file) => Data::within(file, bytes)?,
                None => Data::Memory(bytes),
            }
        };
        Ok(Stored { name: String::new(), element, shape, data })
    }

    pub(super) fn sparse(&mut self, sparse: &SparseTensorProto) -> Result<Stored> {
        let (Some(values), Some(indices)) = (&sparse.values, &sparse.indices) else {
            bail!(Model, "a sparse tensor needs values and indices");
        };
        let (values, indices) = (self.dense(values)?, self.dense(indices)?);
        let (shape, size) = checked_shape(values.element, &sparse.dims)?;
        if size > LARGEST_SPARSE || values.element.bits() < 8 {
            bail!(Model, "a sparse tensor must have elements of whole bytes and take under 2 GiB when dense");
        }
        // An index is a position in the flattened tensor, or a row of coordinates.
        let bounds = if indices.shape.len() == 2 { shape.clone() } else { vec![element_count(&shape).unwrap_or(0)] };
        if indices.element.bits() < 8 || indices.element.is_float() || indices.count() != values.count() * bounds.len()
        {
            bail!(Model, "its indices, {}, do not fit its {} values", indices.describe(), values.count());
        }
        let index_bytes = indices.bytes()?;
        let position = |row: usize| {
            bounds.iter().enumerate().try_fold(0, |position, (axis, &bound)| {
                match numbers::read(indices.element, &index_bytes, row * bounds.len() + axis) {
                    numbers::Number::Int(index) if (0..bound as i128).contains(&index) => {
                        Ok(position * bound + index as usize)
                    }
                    index => bail!(Model, "the sparse index {index} is outside its shape {shape:?}"),
                }
            })
        };
        let positions = (0..values.count()).map(position).collect::<Result<_>>()?;
        Ok(Stored {
            name: String::new(),
            element: values.element,
            shape,
            data: Data::Sparse(Box::new(values), positions),
        })
    }
}

/// The shape and its size in bytes.
fn checked_shape(element: ElementType, dims: &[i64]) -> Result<(Vec<usize>, usize)> {
    if dims.len() > HIGHEST_RANK {
        bail!(Model, "it has {} dimensions, and the limit is {HIGHEST_RANK}", dims.len());
    }
    let Ok(shape) = dims.iter().map(|&dim| usize::try_from(dim)).collect::<Result<Vec<_>, _>>() else {
        bail!(Model, "its shape {dims:?} has a negative dimension");
    };
    let size = element.byte_size(&shape).ok_or_else(|| error!(Model, "the size of its shape {dims:?} overflows"))?;
    Ok((shape, size))
}

/// The raw form of data that sits in the field for its type.
fn typed_field(tensor: &TensorProto, element: ElementType) -> Bytes {
    let fields = &tensor.fields;
    let narrowed = |values: &mut dyn Iterator<Item = u64>| -> Bytes {
        let width = element.bits().div_ceil(8);
        values.flat_map(|value| value.to_le_bytes().into_iter().take(width)).collect()
    };
    let small = &mut fields.int32_data.iter().map(|&value| value as u64);
    match element {
        F32 | Complex64 => tensor.floats(false),
        F64 | Complex128 => tensor.floats(true),
        I64 => narrowed(&mut fields.int64_data.iter().map(|&value| value as u64)),
        U32 | U64 => narrowed(&mut fields.uint64_data.iter().copied()),
        // Six-bit floats come one to an entry. Narrower types come already packed, a byte to an entry.
        _ if element.bits() == 6 => numbers::pack(6, small).into(),
        _ => narrowed(small),
    }
}
