//! Turns an ONNX model into Rust that a person can read, review and edit, and runs that Rust in ONNX Runtime.
//!
//! An operator call in a lifted source records a node. The source's `main_graph` runs once, at load, and what it
//! records becomes one ONNX Runtime session, so an edit to the source is an edit to the model.
//!
//! | To | Start at | Feature |
//! | --- | --- | --- |
//! | Lift a model from `build.rs` | [`Lift`] | `lift` |
//! | Run a lifted model | [`Lifted`], [`Session`] | `runtime` |
//! | Write or edit a graph | [`Value`], [`opset21`] and its siblings, [`ports!`], [`eager`] | `runtime` |
//! | Run it faster, within an error | [`Plan`] | `runtime` |
//! | Load weights | [`Weights`] | `runtime` |
//! | Hold data | [`Tensor`], [`DataStream`] | |
//! | Read and write tensor files | [`tensor_file`] | `tensor-files` |

// Each feature uses its own part of the shared modules; with all of them on, nothing may be unused.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports, unused_macros))]

#[cfg(target_endian = "big")]
compile_error!("onnx-lift views little-endian data in place, and needs a little-endian target");

#[macro_use]
mod macros;

#[cfg(feature = "lift")]
mod builder;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "lift")]
mod codegen;
mod device;
mod error;
mod files;
mod graph;
mod infer;
mod interrupt;
#[cfg(feature = "lift")]
mod lift;
#[cfg(feature = "runtime-linked")]
mod model;
mod numbers;
#[cfg(feature = "runtime-linked")]
mod ops;
mod pattern;
#[cfg(feature = "runtime-linked")]
mod plan;
#[cfg(feature = "runner")]
pub mod runner;
#[cfg(feature = "runtime-linked")]
mod runtime;
mod schema;
mod shape;
mod tensor;
mod tidy;
#[cfg(feature = "runtime-linked")]
mod trace;
mod types;
#[cfg(feature = "runtime-linked")]
mod weights;

#[cfg(feature = "lift")]
pub use self::builder::Lift;
#[cfg(feature = "tensor-files")]
pub use self::tensor::file as tensor_file;
#[cfg(feature = "runtime-linked")]
#[doc(hidden)]
pub use self::trace::declared as ports_support;
pub use self::{
    device::{Device, Provider},
    error::{Error, ErrorKind, Result},
    graph::{Port, constraints::Assumption},
    shape::{Dim, Shape},
    tensor::{AnyTensor, DataStream, Datum, Entries, Tensor, kind::*},
    types::{ElementType, ValueType},
};
#[cfg(feature = "runtime-linked")]
pub use self::{
    model::{Lifted, Session, eager},
    ops::{opsets::*, signatures},
    plan::Plan,
    runtime::{
        Arena, CacheUse, Cancel, Fallback, Optimization, Options, Profile, ProfileLine, ProfileModule, ReplayStats,
        environment, environment_builder,
    },
    trace::api::*,
    weights::{Origin, Weight, Weights},
};

/// The release of `ort` whose builder and environment [`Options`] takes.
#[cfg(feature = "runtime-linked")]
pub use ort;

/// Runs the examples in the manual.
#[cfg(all(doctest, feature = "runtime", feature = "ndarray"))]
#[doc = include_str!("../docs/editing.md")]
#[doc = include_str!("../docs/serving.md")]
#[doc = include_str!("../docs/weights-and-tensors.md")]
struct Manual;

/// What lifted source imports beside its opsets.
#[cfg(feature = "runtime-linked")]
pub mod prelude {
    #[doc(no_inline)]
    pub use crate::{
        Assumption, Device, Dim, ElementType, Lifted, Origin, Result, Shape, Tensor, Weight, Weights, eager,
        include_weights, microsoft, ml1, ml2, ml3, ml4, ml5, ports, tensor::kind::*, trace::api::*,
    };
}
