//! Values of any ONNX type: tensors, sequences, maps and absent optionals.

use std::fmt;

use super::{AnyTensor, Kind, Native, Tensor, Untyped};
use crate::{Port, Result, Shape, ValueType, error::quoted};

/// An input or output whose type is known only at run time.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Datum<'a> {
    /// A tensor.
    Tensor(AnyTensor<'a>),
    /// A sequence.
    Sequence(Vec<Datum<'a>>),
    /// A map.
    Map(Entries<'a, Untyped, Untyped>),
    /// An optional without a value. One with a value is that value.
    #[default]
    Absent,
}

/// A map, as a list of keys and a list of values.
pub struct Entries<'a, K, V> {
    /// The keys, of rank 1.
    pub keys: Tensor<'a, K>,
    /// The value of each key, of rank 1.
    pub values: Tensor<'a, V>,
}

impl<'a> Datum<'a> {
    /// The tensor, or an error if it is anything else.
    pub fn into_tensor(self) -> Result<AnyTensor<'a>> {
        match self {
            Self::Tensor(tensor) => Ok(tensor),
            other => bail!(Tensor, "expected a tensor, found {}", other.describe()),
        }
    }

    pub(crate) fn describe(&self) -> String {
        match self {
            Self::Tensor(tensor) => tensor.describe(),
            Self::Sequence(items) => match items.first() {
                Some(first) => format!("a sequence of {} starting with {}", items.len(), first.describe()),
                None => "an empty sequence".into(),
            },
            Self::Map(map) => format!("a map from {} to {}", map.keys.describe(), map.values.describe()),
            Self::Absent => "no value".into(),
        }
    }

    /// Fails unless this can be fed to the input.
    pub(crate) fn check_against(&self, port: &Port) -> Result<()> {
        if port.kind.as_ref().is_some_and(|kind| !self.fits(kind, &port.shape)) {
            bail!(Tensor, "input {}: expected {port}, found {}", quoted(&port.name), self.describe());
        }
        Ok(())
    }

    fn fits(&self, kind: &ValueType, shape: &Shape) -> bool {
        match (self, kind) {
            (Self::Absent, ValueType::Optional(_)) => true,
            (_, ValueType::Optional(item)) => self.fits(item, shape),
            // Like ONNX Runtime, this does not hold a declared scalar against a tensor's shape.
            (Self::Tensor(tensor), ValueType::Tensor(element)) => {
                tensor.element == *element
                    && (shape.admits(&tensor.shape) || shape.dims() == Some(&[]) && tensor.len() == 1)
            }
            (Self::Sequence(items), ValueType::Sequence(item)) => items.iter().all(|each| each.fits(item, &Shape::ANY)),
            (Self::Map(map), ValueType::Map(key, value)) => {
                let types = (map.keys.element, Some(map.values.element));
                types == (*key, value.tensor_element()) && map.keys.len() == map.values.len()
            }
            _ => false,
        }
    }
}

impl<'a, T> From<Tensor<'a, T>> for Datum<'a> {
    fn from(tensor: Tensor<'a, T>) -> Self {
        Self::Tensor(tensor.into_any())
    }
}

impl fmt::Display for Datum<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 3;
        match self {
            Self::Tensor(tensor) => write!(f, "{tensor}"),
            Self::Sequence(items) => {
                write!(f, "sequence of {}", items.len())?;
                items.iter().take(SHOWN).try_for_each(|item| write!(f, "\n  {item}"))?;
                f.write_str(if items.len() > SHOWN { "\n  ..." } else { "" })
            }
            Self::Map(map) => write!(f, "{map:?}"),
            Self::Absent => f.write_str("absent"),
        }
    }
}

impl<K: Native, V: Native> Entries<'_, K, V> {
    /// Each key with its value.
    pub fn iter(&self) -> Result<impl Iterator<Item = (&K, &V)>> {
        Ok(self.keys.as_slice()?.iter().zip(self.values.as_slice()?))
    }
}

impl<K: Native, V: Native> FromIterator<(K, V)> for Entries<'_, K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let (keys, values): (Vec<K>, Vec<V>) = entries.into_iter().unzip();
        Self { keys: keys.into(), values: values.into() }
    }
}

impl<K: Kind, V: Kind> Default for Entries<'_, K, V> {
    fn default() -> Self {
        Self { keys: Tensor::default(), values: Tensor::default() }
    }
}

impl<K, V> Clone for Entries<'_, K, V> {
    fn clone(&self) -> Self {
        Self { keys: self.keys.clone(), values: self.values.clone() }
    }
}

impl<K, V> fmt::Debug for Entries<'_, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "map from {} to {}", self.keys, self.values)
    }
}
