//! Operator calls that can take more: optional inputs, attributes, subgraphs and further outputs.

use std::{fmt, marker::PhantomData, ops::Deref};

use super::{
    Draft,
    operand::{AnyOperands, Setting, Subgraph, Values},
    recorder::Handle,
    value::Value,
};
use crate::{ElementType, Kind, Shape, Untyped, graph::Op, schema::Form};

/// The first output of an operator, with setters for the operator's optional inputs and attributes.
///
/// It is an operand like a [`Value`], and has the methods of one. Where a `Value` itself is needed, add `.into()`.
pub struct Call<K, Setters> {
    first: Value<K>,
    setters: PhantomData<fn() -> Setters>,
}

/// The outputs of a call, by position.
pub(crate) struct Slots(Vec<Handle>);

impl Slots {
    pub fn get<K>(&self, position: usize) -> Value<K> {
        Value::from_handle(self.0.get(position).copied().unwrap_or(Handle::NOT_ASKED_FOR))
    }
}

impl<K: Kind, Setters> Call<K, Setters> {
    pub(crate) fn new(first: Value<K>) -> Self {
        Self { first, setters: PhantomData }
    }

    #[track_caller]
    pub(crate) fn draft(self) -> Draft {
        Draft::copy_of(self.first.handle)
    }

    pub(crate) fn with(self, draft: Draft) -> Self {
        Self::new(draft.record())
    }

    #[track_caller]
    pub(crate) fn slots(self, positions: &[usize]) -> Slots {
        // More than any operator has, so that a wild position is an error and not an allocation.
        const MOST_OUTPUTS: usize = 64;
        let count = positions.iter().max().map_or(0, |last| last.min(&MOST_OUTPUTS) + 1);
        let claim =
            |slot| (positions.contains(&slot) || slot == MOST_OUTPUTS).then(|| K::value_type().filter(|_| slot == 0));
        Slots(self.draft().record_outputs((0..count).map(claim).collect()))
    }

    #[track_caller]
    pub(crate) fn many<V: Values>(self) -> V {
        self.many_without(&[])
    }

    #[track_caller]
    fn many_without<V: Values>(self, gaps: &[usize]) -> V {
        let mut claims = Vec::new();
        V::make(&mut |claim| {
            while gaps.contains(&claims.len()) {
                claims.push(None);
            }
            claims.push(Some(claim));
            Handle::default()
        });
        while gaps.contains(&claims.len()) {
            claims.push(None);
        }
        let mut handles = self.draft().record_outputs(claims).into_iter().filter(|h| *h != Handle::NOT_ASKED_FOR);
        V::make(&mut |_| handles.next().unwrap_or_default())
    }

    /// Declares the shape of a parameter of the subgraph that was set last.
    #[track_caller]
    pub fn param_shape(self, position: usize, shape: impl Into<Shape>) -> Self {
        self.with(self.draft().declare(|declared| drop(declared.params.insert(position, shape.into()))))
    }

    /// Declares the shape of a result of the subgraph that was set last. `Scan` needs it to allocate its outputs, and
    /// `Loop` for the outputs of a loop that never runs.
    #[track_caller]
    pub fn result_shape(self, position: usize, shape: impl Into<Shape>) -> Self {
        self.with(self.draft().declare(|declared| drop(declared.results.insert(position, shape.into()))))
    }

    /// Names the parameters of the subgraph that was set last, for an operator such as `BeamSearch` that looks them up.
    #[track_caller]
    pub fn param_names<const N: usize>(self, names: [&str; N]) -> Self {
        self.with(self.draft().declare(|declared| declared.param_names = names.map(String::from).into()))
    }

    /// Names the results of the subgraph that was set last.
    #[track_caller]
    pub fn result_names<const N: usize>(self, names: [&str; N]) -> Self {
        self.with(self.draft().declare(|declared| declared.result_names = names.map(String::from).into()))
    }

    /// Lists this many inputs, with blanks for the optional ones that are not set. Some kernels count their inputs.
    #[track_caller]
    pub fn input_count(self, count: usize) -> Self {
        self.with(self.draft().input_count(count))
    }
}

impl<K, Setters> Clone for Call<K, Setters> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K, Setters> Copy for Call<K, Setters> {}

impl<K, Setters> Deref for Call<K, Setters> {
    type Target = Value<K>;

    fn deref(&self) -> &Value<K> {
        &self.first
    }
}

impl<K, Setters> From<Call<K, Setters>> for Value<K> {
    fn from(call: Call<K, Setters>) -> Self {
        call.first
    }
}

/// Marks a [`Call`] of an operator without a schema.
#[derive(Debug)]
pub enum Raw {}

/// Calls any operator by name. Nothing is checked until ONNX Runtime loads the graph.
///
/// The version of the domain is the one in the source's [`Origin`](crate::Origin), or else 1.
///
/// ```
/// # use onnx_lift::prelude::*;
/// fn custom(x: Value<f32>) -> Value<f32> {
///     raw("com.example", "Blur", (x, Absent, 2.0_f32)).attribute("axes", [2_i64, 3]).outputs()
/// }
/// ```
#[track_caller]
pub fn raw(domain: &str, operator: &str, inputs: impl AnyOperands) -> Call<Untyped, Raw> {
    let op = Op::Raw { domain: domain.into(), name: operator.into() };
    Call::new(Draft::of(op, false).inputs(0, inputs.handles()).record())
}

impl Call<Untyped, Raw> {
    /// Sets an attribute to an `i64`, an `f32` or a string, or to a list of them.
    #[track_caller]
    pub fn attribute(self, name: &str, value: impl Setting) -> Self {
        let constant = value.constant();
        let form = match constant.as_ref().map(|constant| (constant.stored.element, constant.stored.shape.len())) {
            Ok((ElementType::I64, rank)) => [Form::Int, Form::Ints][rank.min(1)],
            Ok((ElementType::F32, rank)) => [Form::Float, Form::Floats][rank.min(1)],
            Ok((ElementType::String, rank)) => [Form::String, Form::Strings][rank.min(1)],
            _ => {
                return self
                    .with(self.draft().fail(error!(Source, "attribute `{name}` must hold i64, f32 or strings")));
            }
        };
        self.with(self.draft().attribute(name.to_owned(), form, constant))
    }

    /// Sets an attribute to a tensor.
    #[track_caller]
    pub fn tensor_attribute(self, name: &str, value: impl Setting) -> Self {
        self.with(self.draft().attribute(name.to_owned(), Form::Tensor, value.constant()))
    }

    /// Sets an attribute to a type, such as `"f32"` or `"seq(i64)"`.
    #[track_caller]
    pub fn type_attribute(self, name: &str, value: &str) -> Self {
        self.with(self.draft().attribute(name.to_owned(), Form::Type, value.constant()))
    }

    /// Sets an attribute of any other form from the bytes of its `AttributeProto`.
    #[track_caller]
    pub fn encoded_attribute(self, name: &str, value: impl Setting<Kind = u8>) -> Self {
        self.with(self.draft().attribute(name.to_owned(), Form::Encoded, value.constant()))
    }

    /// Sets an attribute to a subgraph.
    #[track_caller]
    pub fn graph_attribute<Params>(self, name: &str, closure: impl Subgraph<Params>) -> Self {
        self.with(self.draft().graph(name.to_owned(), closure))
    }

    /// The outputs: a [`Value`], or a tuple or array of them.
    #[track_caller]
    pub fn outputs<V: Values>(self) -> V {
        self.many()
    }

    /// The outputs, with those at these positions left out.
    #[track_caller]
    pub fn outputs_without<V: Values>(self, gaps: &[usize]) -> V {
        self.many_without(gaps)
    }
}

impl<K, Setters> fmt::Debug for Call<K, Setters> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.first.fmt(f)
    }
}
