//! Joins tracing and the runtime: a lifted model, its session, and evaluation on concrete tensors.

mod eager;
mod lifted;
mod session;

pub(crate) use self::lifted::{graph_for_export, load_and_record};
pub use self::{eager::eager, lifted::Lifted, session::Session};
