//! What an operator call accepts.

use std::sync::Arc;

use bytes::Bytes;

use super::{
    call::Call,
    recorder::{self, Handle},
    value::Value,
};
use crate::{
    Element, Kind, Native, Result, Tensor, Untyped, ValueType, Weight, bf16, f16,
    graph::{Constant, Role, Site, Stored, shapes::DeclaredShapes},
    weights::Home,
};

/// An operand of any type: a [`Value`], a [`Call`], or any [`Setting`].
pub trait AnyOperand {
    /// Its type.
    type Kind: Kind;

    #[doc(hidden)]
    #[track_caller]
    fn handle(self) -> Handle;
}

/// An operand of type `K`. A literal takes its type from `K`, so `x + 1.0` needs no suffix.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an operand of type `{K}`",
    note = "operands must have the same element type; convert one with `cast`"
)]
pub trait Operand<K>: AnyOperand {}

/// An operand that is known at load, and so can be an attribute too: a literal, an array of literals, a `&Weight` or a
/// `&Tensor`.
pub trait Setting: AnyOperand {
    #[doc(hidden)]
    fn constant(self) -> Result<Constant>;
}

/// Leaves out an optional input of a [`raw`](crate::raw) call or in a variadic list.
#[derive(Clone, Copy, Debug)]
pub struct Absent;

impl AnyOperand for Absent {
    type Kind = Untyped;

    fn handle(self) -> Handle {
        Handle::ABSENT
    }
}

impl<K: Kind> AnyOperand for Value<K> {
    type Kind = K;

    fn handle(self) -> Handle {
        self.handle
    }
}

impl<K: Kind, Setters> AnyOperand for Call<K, Setters> {
    type Kind = K;

    fn handle(self) -> Handle {
        self.handle
    }
}

impl<K: Kind> Operand<K> for Value<K> {}
impl<K: Kind, Setters> Operand<K> for Call<K, Setters> {}

#[track_caller]
fn record_constant(constant: Result<Constant>) -> Handle {
    let site = Site::caller();
    recorder::with(|recorder| match constant {
        Ok(constant) => recorder.add_constant(constant),
        Err(error) => {
            recorder.fail(error!(Source, "{site}: {error}"));
            Handle::default()
        }
    })
}

macro_rules! setting {
    ([$($generics:tt)*] $operand:ty => $kind:ty, |$it:ident| $constant:expr) => {
        impl<$($generics)*> Setting for $operand {
            fn constant(self) -> Result<Constant> {
                let $it = self;
                $constant
            }
        }

        impl<$($generics)*> AnyOperand for $operand {
            type Kind = $kind;

            fn handle(self) -> Handle {
                record_constant(self.constant())
            }
        }

        impl<$($generics)*> Operand<$kind> for $operand {}
    };
}

fn use_weight(constant: &Constant, shapes: &Arc<DeclaredShapes>, home: Option<&Arc<Home>>) -> Constant {
    recorder::with(|recorder| {
        recorder.homes.extend(home.map(|home| (Arc::as_ptr(&constant.stored), home.clone())));
        if let Some(file) = recorder.file_of(shapes) {
            file.weights.insert(Arc::as_ptr(&constant.stored));
        }
    });
    constant.clone()
}

/// Elements in a shape; see [`constant`](crate::constant).
#[derive(Debug)]
pub struct Shaped<L>(pub(super) Vec<usize>, pub(super) L);

fn literal<T: Native>(shape: &[usize], values: &[T]) -> Result<Constant> {
    Tensor::borrowed(shape, values)?.to_stored().map(Constant::literal)
}

fn strings(shape: &[usize], values: &[&str]) -> Result<Constant> {
    let values = values.iter().map(|value| Bytes::copy_from_slice(value.as_bytes()));
    Ok(Constant::literal(Stored::strings(shape.to_vec(), values.collect())))
}

fn reshaped(shape: Vec<usize>, list: Constant) -> Result<Constant> {
    crate::tensor::check_count(&shape, list.stored.count())?;
    Ok(Constant::literal(Stored { shape, ..Stored::clone(&list.stored) }))
}

macro_rules! literals {
    ($($scalar:ty),*) => {$(
        setting!([] $scalar => $scalar, |value| literal(&[], &[value]));
        setting!([const N: usize] [$scalar; N] => $scalar, |values| literal(&[N], &values));
        setting!([] &[$scalar] => $scalar, |values| literal(&[values.len()], values));
        setting!([const N: usize] Shaped<[$scalar; N]> => $scalar, |it| reshaped(it.0, it.1.constant()?));
    )*};
}

literals!(bool, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64);
setting!([] &str => String, |value| strings(&[], &[value]));
setting!([const N: usize] [&str; N] => String, |values| strings(&[N], &values));
setting!([const N: usize] Shaped<[&str; N]> => String, |it| reshaped(it.0, it.1.constant()?));
setting!([T: Element] &Weight<T> => T, |weight| Ok(use_weight(&weight.constant, &weight.shapes, weight.home.as_ref())));
// Not a literal, whose values would be hashed and compared at every use.
setting!([T: Element] &Tensor<'_, T> => T, |tensor| Ok(Constant { stored: tensor.to_stored()?.into(), role: Role::Weight }));

/// A list of operands of any types: a tuple of them, an array or `Vec` of values, or a single value.
pub trait AnyOperands {
    #[doc(hidden)]
    #[track_caller]
    fn handles(self) -> Vec<Handle>;
}

/// A list of operands of type `K`: a tuple of them, or an array or `Vec` of values.
pub trait Operands<K>: AnyOperands {}

impl<K: Kind> AnyOperands for Value<K> {
    fn handles(self) -> Vec<Handle> {
        vec![self.handle]
    }
}

impl<K: Kind, Setters> AnyOperands for Call<K, Setters> {
    fn handles(self) -> Vec<Handle> {
        vec![self.handle]
    }
}

impl<K: Kind> AnyOperands for Vec<Value<K>> {
    fn handles(self) -> Vec<Handle> {
        self.iter().map(|value| value.handle).collect()
    }
}

impl<K: Kind, const N: usize> AnyOperands for [Value<K>; N] {
    fn handles(self) -> Vec<Handle> {
        self.to_vec().handles()
    }
}

impl<K: Kind> Operands<K> for Vec<Value<K>> {}
impl<K: Kind, const N: usize> Operands<K> for [Value<K>; N] {}

impl From<Absent> for Value<Untyped> {
    fn from(_: Absent) -> Self {
        Self::from_handle(Handle::ABSENT)
    }
}

/// Makes a value of a type.
type Maker<'a> = &'a mut dyn FnMut(Option<ValueType>) -> Handle;

/// A [`Value`], or a tuple or array of them: the outputs of an operator that has any number.
pub trait Values {
    #[doc(hidden)]
    fn make(next: Maker<'_>) -> Self;
}

impl<K: Kind> Values for Value<K> {
    fn make(next: Maker<'_>) -> Self {
        Self::from_handle(next(K::value_type()))
    }
}

impl<K: Kind, const N: usize> Values for [Value<K>; N] {
    fn make(next: Maker<'_>) -> Self {
        std::array::from_fn(|_| Value::make(next))
    }
}

/// A closure that records a subgraph. It takes [`Values`], returns [`AnyOperands`], and may read outer values.
///
/// ```
/// # use onnx_lift::{opset21::*, prelude::*};
/// fn absolute(x: Value<f32>, negative: Value<bool>) -> Value<f32> {
///     if_(negative).then_branch(|| -x).else_branch(|| x).outputs()
/// }
/// ```
pub trait Subgraph<Params> {
    #[doc(hidden)]
    fn trace(self, param: Maker<'_>) -> Vec<Handle>;
}

macro_rules! tuples {
    ($($name:ident $index:tt)*) => {
        impl<$($name: AnyOperand),*> AnyOperands for ($($name,)*) {
            fn handles(self) -> Vec<Handle> {
                vec![$(self.$index.handle()),*]
            }
        }

        impl<Each, $($name: Operand<Each>),*> Operands<Each> for ($($name,)*) {}

        impl<$($name: Values),*> Values for ($($name,)*) {
            #[allow(clippy::unused_unit)]
            fn make(_next: Maker<'_>) -> Self {
                ($($name::make(_next),)*)
            }
        }

        impl<Closure, Results, $($name: Values),*> Subgraph<($($name,)*)> for Closure
        where
            Closure: FnOnce($($name),*) -> Results,
            Results: AnyOperands,
        {
            fn trace(self, _param: Maker<'_>) -> Vec<Handle> {
                self($($name::make(_param)),*).handles()
            }
        }
    };
}

for_each_tuple!(tuples);
