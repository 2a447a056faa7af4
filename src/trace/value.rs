//! The handle that operator calls take and return.

use std::{fmt, marker::PhantomData};

use super::{
    operand::Operand,
    recorder::{self, Handle, RecordedProbe},
};
use crate::{Kind, ValueType, graph::Site};

/// A value in the graph that is being recorded: a tensor of `K`, or a [`Seq`](crate::Seq), [`Opt`](crate::Opt) or
/// [`Map`](crate::Map). It holds no data.
///
/// ```
/// use onnx_lift::{opset21::*, prelude::*};
///
/// fn rms_norm(x: Value<f32>) -> Value<f32> {
///     x / sqrt(reduce_mean(x * x).axes([-1]) + 1e-6)
/// }
/// ```
///
/// Element types must agree at compile time:
///
/// ```compile_fail,E0277
/// # use onnx_lift::prelude::*;
/// fn masked(x: Value<f32>, mask: Value<i64>) -> Value<f32> {
///     x * mask
/// }
/// ```
///
/// ```compile_fail,E0277
/// # use onnx_lift::{opset21::*, prelude::*};
/// fn root(ids: Value<i64>) -> Value<i64> {
///     sqrt(ids)
/// }
/// ```
pub struct Value<K> {
    pub(super) handle: Handle,
    kind: PhantomData<fn() -> K>,
}

impl<K> Value<K> {
    pub(super) fn from_handle(handle: Handle) -> Self {
        Self { handle, kind: PhantomData }
    }
}

impl<K: Kind> Value<K> {
    /// The value of any operand: a literal, a weight, a tensor or a call.
    #[track_caller]
    pub fn of(operand: impl Operand<K>) -> Self {
        Self::from_handle(operand.handle())
    }

    /// States the type of an [`Untyped`](crate::Untyped) value. It converts nothing; a wrong type is an error at load.
    #[track_caller]
    pub fn assume<L: Kind>(self) -> Value<L> {
        claim(self.handle, L::value_type());
        Value::from_handle(self.handle)
    }

    /// Has every run print this value's shape and elements to standard error.
    #[track_caller]
    pub fn print(self, label: &str) -> Self {
        probe(self.handle, label, true);
        self
    }

    /// Returns this value as an extra output, which `onnx-lift run` and [`Session::run_named`](crate::Session::run_named)
    /// give. If the name is taken, as in a loop, it gets `.1`, `.2` and so on.
    #[track_caller]
    pub fn tap(self, name: &str) -> Self {
        probe(self.handle, name, false);
        self
    }
}

#[track_caller]
fn claim(handle: Handle, kind: Option<ValueType>) {
    let site = Site::caller();
    recorder::with(|recorder| {
        let (slot, kind) = (recorder.slot(handle, site)?, kind?);
        let known = recorder.slots[slot].claim.get_or_insert_with(|| kind.clone()).clone();
        (known != kind)
            .then(|| recorder.fail(error!(Source, "{site}: the value is {known} and not {kind}; use `cast`")))
    });
}

#[track_caller]
fn probe(handle: Handle, name: &str, prints: bool) {
    let site = Site::caller();
    recorder::with(|recorder| {
        let (slot, scope) = (recorder.slot(handle, site)?, recorder.scope());
        recorder.probes.push(RecordedProbe { slot, scope, name: name.into(), prints, site });
        Some(())
    });
}

impl<K> Clone for Value<K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K> Copy for Value<K> {}

/// A value that is not set yet. Using it is an error.
impl<K> Default for Value<K> {
    fn default() -> Self {
        Self::from_handle(Handle::default())
    }
}

impl<K> fmt::Debug for Value<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Value<{}>", std::any::type_name::<K>())
    }
}
