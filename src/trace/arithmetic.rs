//! `+`, `-`, `*` and `/` on values. Each records the ONNX operator of that name, with its broadcasting.

use std::ops::{Add, Div, Mul, Neg, Sub};

use super::{
    Draft,
    call::Call,
    operand::{AnyOperand, Operand},
    recorder::Handle,
    value::Value,
};
use crate::{Element, Weight};

#[track_caller]
fn binary(name: &'static str, left: Handle, right: Handle) -> Draft {
    Draft::floating(name).input(0, left).input(1, right)
}

macro_rules! binary {
    ($operator:ident $method:ident [$($generics:tt)*] $left:ty, $right:ty => $kind:ty) => {
        impl<$($generics)*> $operator<$right> for $left {
            type Output = Value<$kind>;

            #[inline(never)]
            #[track_caller]
            fn $method(self, right: $right) -> Value<$kind> {
                binary(stringify!($operator), self.handle(), right.handle()).record()
            }
        }
    };
}

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        binary!($operator $method [T: Element, R: Operand<T>] Value<T>, R => T);
        binary!($operator $method [T: Element, R: Operand<T>, S] Call<T, S>, R => T);
        binary!($operator $method [T: Element, R: Operand<T>] &Weight<T>, R => T);
        operators!(@literal $operator $method f32 f64 i32 i64);
    )*};
    (@literal $operator:ident $method:ident $($scalar:ty)*) => {$(
        binary!($operator $method [] $scalar, Value<$scalar> => $scalar);
        binary!($operator $method [S] $scalar, Call<$scalar, S> => $scalar);
        binary!($operator $method [] $scalar, &Weight<$scalar> => $scalar);
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

macro_rules! negation {
    ([$($generics:tt)*] $operand:ty) => {
        impl<T: Element, $($generics)*> Neg for $operand {
            type Output = Value<T>;

            #[inline(never)]
            #[track_caller]
            fn neg(self) -> Value<T> {
                Draft::floating("Neg").input(0, self.handle()).record()
            }
        }
    };
}

negation!([] Value<T>);
negation!([S] Call<T, S>);
negation!([] &Weight<T>);
