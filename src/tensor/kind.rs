//! The Rust types that stand for ONNX's types at compile time.

use std::{fmt::Debug, marker::PhantomData};

pub use half::{bf16, f16};

use super::{Datum, Entries, Tensor};
use crate::{ElementType, Result, ValueType};

/// A type of ONNX value. An [`Element`] stands for a tensor of it; [`Seq`], [`Opt`] and [`Map`] build the others.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a type of ONNX value",
    note = "write a tensor as its element type, such as `f32` or `i64`; the others are `Seq`, `Opt` and `Map`"
)]
pub trait Kind: sealed::Sealed + Sized + 'static {
    /// What holds such a value when a model runs.
    type Data<'a>: Clone + Debug + Default;

    /// The type at run time; `None` if it is or holds [`Untyped`].
    fn value_type() -> Option<ValueType>;

    /// Erases the type.
    fn to_datum(data: Self::Data<'_>) -> Datum<'_>;

    /// Checks the type.
    fn from_datum(datum: Datum<'_>) -> Result<Self::Data<'_>>;
}

/// The element type of a tensor.
pub trait Element: Kind {
    /// The type at run time; `None` for [`Untyped`].
    const TYPE: Option<ElementType>;
}

/// An element type of which a tensor is a Rust slice: all but those under 8 bits.
pub trait Native: Element + Clone + Send + Sync {
    /// The type at run time.
    const ELEMENT: ElementType;
}

// Tensors read their memory as the `Native` type that `ELEMENT` names, so no other crate may add one.
mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($rust:ident $variant:ident),*) => {$(
        impl sealed::Sealed for $rust {}

        impl Element for $rust {
            const TYPE: Option<ElementType> = Some(ElementType::$variant);
        }

        impl Kind for $rust {
            type Data<'a> = Tensor<'a, Self>;

            fn value_type() -> Option<ValueType> {
                Self::TYPE.map(ValueType::Tensor)
            }

            fn to_datum(data: Self::Data<'_>) -> Datum<'_> {
                data.into()
            }

            fn from_datum(datum: Datum<'_>) -> Result<Self::Data<'_>> {
                datum.into_tensor()?.into_typed()
            }
        }
    )*};
}

macro_rules! native_elements {
    ($($rust:ident $variant:ident),*) => {
        elements!($($rust $variant),*);
        $(impl Native for $rust {
            const ELEMENT: ElementType = ElementType::$variant;
        })*
    };
}

macro_rules! byte_floats {
    ($($name:ident),*) => {
        $(
            /// An 8-bit float, held as its bits.
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
            #[repr(transparent)]
            pub struct $name(pub u8);
        )*
        native_elements!($($name $name),*);
    };
}

macro_rules! complex_numbers {
    ($($name:ident $part:ty),*) => {
        $(
            /// A complex number: its real and its imaginary part.
            #[derive(Clone, Copy, Debug, Default, PartialEq)]
            #[repr(C)]
            pub struct $name(pub $part, pub $part);
        )*
        native_elements!($($name $name),*);
    };
}

macro_rules! packed_elements {
    ($($name:ident),*) => {
        $(
            /// An element type of under 8 bits. Its tensors are packed, and are read with [`Tensor::bytes`].
            #[derive(Clone, Copy, Debug)]
            pub enum $name {}
        )*
        elements!($($name $name),*);
    };
}

native_elements!(f32 F32, f64 F64, f16 F16, bf16 Bf16, bool Bool, String String);
native_elements!(i8 I8, i16 I16, i32 I32, i64 I64, u8 U8, u16 U16, u32 U32, u64 U64);
byte_floats!(F8E4M3Fn, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, F8E8M0);
complex_numbers!(Complex64 f32, Complex128 f64);
packed_elements!(U4, I4, F4E2M1, U2, I2, F6E2M3, F6E3M2);

/// A type that is not known at compile time.
#[derive(Clone, Copy, Debug)]
pub enum Untyped {}

/// A sequence. Its data is a `Vec`.
#[derive(Clone, Copy, Debug)]
pub struct Seq<K>(PhantomData<K>);

/// A value that may be absent. Its data is an `Option`.
#[derive(Clone, Copy, Debug)]
pub struct Opt<K>(PhantomData<K>);

/// A map from scalars to scalars. Its data is [`Entries`].
#[derive(Clone, Copy, Debug)]
pub struct Map<K, V>(PhantomData<(K, V)>);

/// A sparse tensor. Graphs can compute with one, but it cannot be passed in or out of a run.
#[derive(Clone, Copy, Debug)]
pub struct Sparse<T>(PhantomData<T>);

impl sealed::Sealed for Untyped {}
impl<K> sealed::Sealed for Seq<K> {}
impl<K> sealed::Sealed for Opt<K> {}
impl<K, V> sealed::Sealed for Map<K, V> {}
impl<T> sealed::Sealed for Sparse<T> {}

impl Element for Untyped {
    const TYPE: Option<ElementType> = None;
}

macro_rules! data_is_datum {
    () => {
        type Data<'a> = Datum<'a>;

        fn to_datum(data: Self::Data<'_>) -> Datum<'_> {
            data
        }

        fn from_datum(datum: Datum<'_>) -> Result<Self::Data<'_>> {
            Ok(datum)
        }
    };
}

impl Kind for Untyped {
    data_is_datum!();

    fn value_type() -> Option<ValueType> {
        None
    }
}

impl<T: Element> Kind for Sparse<T> {
    data_is_datum!();

    fn value_type() -> Option<ValueType> {
        T::TYPE.map(ValueType::Sparse)
    }
}

impl<K: Kind> Kind for Seq<K> {
    type Data<'a> = Vec<K::Data<'a>>;

    fn value_type() -> Option<ValueType> {
        K::value_type().map(Box::new).map(ValueType::Sequence)
    }

    fn to_datum(data: Self::Data<'_>) -> Datum<'_> {
        Datum::Sequence(data.into_iter().map(K::to_datum).collect())
    }

    fn from_datum(datum: Datum<'_>) -> Result<Self::Data<'_>> {
        match datum {
            Datum::Sequence(items) => items.into_iter().map(K::from_datum).collect(),
            other => bail!(Tensor, "expected a sequence, found {}", other.describe()),
        }
    }
}

impl<K: Kind> Kind for Opt<K> {
    type Data<'a> = Option<K::Data<'a>>;

    fn value_type() -> Option<ValueType> {
        K::value_type().map(Box::new).map(ValueType::Optional)
    }

    fn to_datum(data: Self::Data<'_>) -> Datum<'_> {
        data.map_or(Datum::Absent, K::to_datum)
    }

    fn from_datum(datum: Datum<'_>) -> Result<Self::Data<'_>> {
        if let Datum::Absent = datum { Ok(None) } else { K::from_datum(datum).map(Some) }
    }
}

impl<K: Element, V: Kind> Kind for Map<K, V> {
    type Data<'a> = Entries<'a, K, V>;

    fn value_type() -> Option<ValueType> {
        Some(ValueType::Map(K::TYPE?, Box::new(V::value_type()?)))
    }

    fn to_datum(data: Self::Data<'_>) -> Datum<'_> {
        Datum::Map(Entries { keys: data.keys.into_any(), values: data.values.into_any() })
    }

    fn from_datum(datum: Datum<'_>) -> Result<Self::Data<'_>> {
        match datum {
            Datum::Map(map) if V::value_type().is_none_or(|kind| kind.tensor_element() == Some(map.values.element)) => {
                Ok(Entries { keys: map.keys.into_typed()?, values: map.values.retype() })
            }
            other => bail!(Tensor, "expected a map of another type, found {}", other.describe()),
        }
    }
}
