//! Short spellings of shape arithmetic and of constants. They work at every opset.

use super::{
    Draft,
    call::Call,
    operand::{AnyOperand, Setting, Shaped},
    recorder::Handle,
    value::Value,
};
use crate::{Element, schema::Form};

/// The size of one axis of a tensor, as a scalar: `Gather(Shape(x), axis)`.
#[track_caller]
pub fn dim(x: impl AnyOperand<Kind: Element>, axis: i64) -> Value<i64> {
    let shape: Value<i64> = Draft::floating("Shape").input(0, x.handle()).record();
    Draft::floating("Gather").input(0, shape.handle).input(1, axis.handle()).record()
}

/// A shape from its sizes, which are numbers or scalar values: `Concat` of the `Unsqueeze` of each.
///
/// ```
/// # use onnx_lift::{opset21::*, prelude::*};
/// fn split_heads(x: Value<f32>) -> Value<f32> {
///     reshape(x, dims((dim(x, 0), dim(x, 1), 12, 32))).into()
/// }
/// ```
#[track_caller]
pub fn dims(sizes: impl Sizes) -> Value<i64> {
    Draft::floating("Concat").inputs(0, sizes.lists()).int("axis", 0).record()
}

/// A literal of any shape, with its elements in row-major order: `constant([2, 2], [1, 0, 0, 1])`.
pub fn constant<const RANK: usize, Elements>(shape: [usize; RANK], elements: Elements) -> Shaped<Elements> {
    Shaped(shape.to_vec(), elements)
}

/// An entry of [`dims`]: an `i64`, or a scalar value of that type.
pub trait Size {
    #[doc(hidden)]
    #[track_caller]
    fn list(self) -> Handle;
}

impl Size for i64 {
    fn list(self) -> Handle {
        [self].handle()
    }
}

impl Size for Value<i64> {
    fn list(self) -> Handle {
        let unsqueeze = Draft::floating("Unsqueeze").input(0, self.handle);
        unsqueeze.attribute("axes", Form::Ints, [0_i64].constant()).record::<i64>().handle
    }
}

impl<Setters> Size for Call<i64, Setters> {
    fn list(self) -> Handle {
        Value::from(self).list()
    }
}

/// A tuple of [`Size`]s.
pub trait Sizes {
    #[doc(hidden)]
    #[track_caller]
    fn lists(self) -> Vec<Handle>;
}

macro_rules! sizes {
    ($($name:ident $index:tt)*) => {
        impl<$($name: Size),*> Sizes for ($($name,)*) {
            fn lists(self) -> Vec<Handle> {
                vec![$(self.$index.list()),*]
            }
        }
    };
}

for_each_tuple!(sizes);
