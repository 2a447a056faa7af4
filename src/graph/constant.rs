//! Tensors that a model or a source holds: literals and weights.

use std::{fmt, sync::Arc};

use bytes::Bytes;

use super::{derived::Derived, proto::TensorFields};
use crate::{ElementType, Result, Shape, error::quoted, files::DataFile, numbers, types::element_count};

/// A stored tensor in one of its uses.
#[derive(Clone)]
pub struct Constant {
    pub(crate) stored: Arc<Stored>,
    pub(crate) role: Role,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    /// Its values stand in the source.
    Literal,
    /// It is loaded by name.
    Weight,
    /// A weight that is also an input of this shape, so that a caller may override it.
    Input(Arc<Shape>),
}

/// A tensor whose length has been checked against its shape. Its data may be unaligned and not yet read.
#[derive(Clone)]
pub(crate) struct Stored {
    /// The name is unique among a model's weights, and empty for a literal from source.
    pub name: String,
    pub element: ElementType,
    pub shape: Vec<usize>,
    pub data: Data,
}

#[derive(Clone)]
pub(crate) enum Data {
    Memory(Bytes),
    File {
        file: Arc<DataFile>,
        offset: u64,
        length: usize,
    },
    Strings(Vec<Bytes>),
    /// Values, and their positions in the flattened tensor.
    Sparse(Box<Stored>, Vec<usize>),
    /// What a plan makes of other weights.
    Derived(Arc<Derived>),
}

impl Data {
    /// Refers to `bytes` by offset if they lie in the file's mapping, so that ONNX Runtime can map them too.
    pub fn within(file: &Arc<DataFile>, bytes: Bytes) -> Result<Self> {
        let whole = file.bytes()?.as_ptr_range();
        if bytes.is_empty() || !whole.contains(&bytes.as_ptr()) {
            return Ok(Self::Memory(bytes));
        }
        let offset = (bytes.as_ptr().addr() - whole.start.addr()) as u64;
        Ok(Self::File { file: file.clone(), offset, length: bytes.len() })
    }
}

impl Constant {
    pub(crate) fn literal(stored: Stored) -> Self {
        Self { stored: Arc::new(stored), role: Role::Literal }
    }

    pub fn is_literal(&self) -> bool {
        self.role == Role::Literal
    }
}

/// Two literals are equal when their bits are, and two weights when they are the same one.
impl PartialEq for Constant {
    fn eq(&self, other: &Self) -> bool {
        let (a, b) = (&self.stored, &other.stored);
        let same_values = || match (&a.data, &b.data) {
            (Data::Memory(a), Data::Memory(b)) => a == b,
            (Data::Strings(a), Data::Strings(b)) => a == b,
            _ => false,
        };
        self.role == other.role
            && (Arc::ptr_eq(a, b) || self.is_literal() && a.element == b.element && a.shape == b.shape && same_values())
    }
}

impl Eq for Constant {}

impl std::hash::Hash for Constant {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        match &self.stored.data {
            Data::Memory(bytes) if self.is_literal() => bytes.hash(state),
            Data::Strings(strings) if self.is_literal() => strings.hash(state),
            _ => self.stored.name.hash(state),
        }
    }
}

impl Stored {
    pub fn new(element: ElementType, shape: Vec<usize>, bytes: impl Into<Bytes>) -> Self {
        Self { name: String::new(), element, shape, data: Data::Memory(bytes.into()) }
    }

    pub fn ints(shape: Vec<usize>, values: &[i64]) -> Self {
        Self::new(
            ElementType::I64,
            shape,
            values.iter().map(|value| value.to_le_bytes()).collect::<Vec<_>>().into_flattened(),
        )
    }

    pub fn floats(shape: Vec<usize>, values: &[f32]) -> Self {
        Self::new(
            ElementType::F32,
            shape,
            values.iter().map(|value| value.to_le_bytes()).collect::<Vec<_>>().into_flattened(),
        )
    }

    pub fn strings(shape: Vec<usize>, values: Vec<Bytes>) -> Self {
        Self { name: String::new(), element: ElementType::String, shape, data: Data::Strings(values) }
    }

    pub fn count(&self) -> usize {
        element_count(&self.shape).unwrap_or(0)
    }

    /// The size of the dense data.
    pub fn byte_size(&self) -> usize {
        match &self.data {
            Data::Strings(strings) => strings.iter().map(Bytes::len).sum(),
            _ => self.element.byte_size(&self.shape).unwrap_or(0),
        }
    }

    /// The dense little-endian data; empty for strings.
    pub fn bytes(&self) -> Result<Bytes> {
        Ok(match &self.data {
            Data::Memory(bytes) => bytes.clone(),
            Data::File { file, offset, length } => file.bytes()?.slice(*offset as usize..*offset as usize + length),
            Data::Strings(_) => Bytes::new(),
            Data::Derived(derived) => derived.bytes()?,
            Data::Sparse(values, positions) => {
                let mut dense = Vec::new();
                dense.try_reserve_exact(self.byte_size()).map_err(|_| {
                    error!(Weights, "there is no memory for the dense form of tensor {}", quoted(&self.name))
                })?;
                dense.resize(self.byte_size(), 0);
                let width = self.element.bits() / 8;
                for (value, position) in values.bytes()?.chunks(width).zip(positions) {
                    dense[position * width..][..width].copy_from_slice(value);
                }
                dense.into()
            }
        })
    }

    /// The values of an `i64` tensor.
    pub fn as_ints(&self) -> Option<Vec<i64>> {
        let bytes = (self.element == ElementType::I64).then(|| self.bytes().ok())??;
        Some(bytes.as_chunks().0.iter().copied().map(i64::from_le_bytes).collect())
    }

    pub fn as_strings(&self) -> &[Bytes] {
        if let Data::Strings(strings) = &self.data { strings } else { &[] }
    }

    /// Each element as text. A NaN shows its bits, so that different elements never read alike.
    pub fn element_texts(&self) -> Vec<String> {
        if self.element == ElementType::String {
            return self.as_strings().iter().map(quoted).collect();
        }
        let Ok(bytes) = self.bytes() else { return Vec::new() };
        let text = |index: usize| match numbers::read(self.element, &bytes, index) {
            number if number.as_f64().is_nan() => format!("NaN:{:x}", numbers::bits(self.element, &bytes, index)),
            number => number.to_string(),
        };
        (0..self.count()).map(text).collect()
    }

    /// The text of a string scalar.
    pub fn text(&self) -> Option<&str> {
        self.as_strings().first().filter(|_| self.shape.is_empty()).and_then(|bytes| str::from_utf8(bytes).ok())
    }

    /// A nameless message that holds the data itself.
    pub fn to_proto(&self) -> Result<TensorFields> {
        Ok(TensorFields {
            dims: self.shape.iter().map(|&dim| dim as i64).collect(),
            data_type: Some(self.element.id()),
            raw_data: Some(self.bytes()?).filter(|_| self.element != ElementType::String),
            string_data: self.as_strings().to_vec(),
            ..TensorFields::default()
        })
    }

    /// The type and shape, as in `f32[2, 3]`.
    pub fn describe(&self) -> String {
        format!("{}{:?}", self.element, self.shape)
    }
}

impl fmt::Debug for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "constant {}", self.stored.describe())
    }
}
