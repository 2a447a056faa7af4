//! The operators that ONNX and ONNX Runtime define, and how Rust spells them.

pub(crate) mod by_operator;
#[cfg(feature = "lift")]
pub(crate) mod spelling;
pub(crate) mod table;

pub(crate) use table::{Form, Presence, Schema};
