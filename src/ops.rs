//! The typed operator API, which `build/operators.rs` generates from the operator table.

/// What the generated code names.
mod support {
    pub(super) use std::marker::PhantomData;

    pub(super) use crate::{
        ElementType,
        schema::Form,
        tensor::kind::*,
        trace::{Draft, api::*},
    };
}

// The signatures follow the schemas, however many operands those have.
#[allow(clippy::too_many_arguments, clippy::type_complexity, clippy::should_implement_trait, unused_parens)]
mod generated {
    use super::support;

    include!(concat!(env!("OUT_DIR"), "/operators.rs"));
}

pub(crate) use generated::opsets;
pub use generated::signatures;
