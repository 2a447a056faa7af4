//! What lifted source calls: operator calls record nodes, and a finished recording becomes a graph.

mod arithmetic;
mod branch;
mod build;
mod call;
mod draft;
mod modules;
mod operand;
mod ports;
mod probe;
mod record;
mod recorder;
mod shorthand;
mod upgrade;
mod value;

pub use self::ports::declared;
pub(crate) use self::{
    draft::Draft,
    ports::{fill, take},
    probe::lead_out,
    record::{capture_values, record_model, record_value},
};

/// The public items, which the crate root and the prelude both export.
pub(crate) mod api {
    pub use super::{
        branch::branch,
        call::{Call, Raw, raw},
        operand::{Absent, AnyOperand, AnyOperands, Operand, Operands, Setting, Subgraph, Values},
        ports::{Ports, Signature, Stage, Tensors, Traced},
        shorthand::{Size, Sizes, constant, dim, dims},
        value::Value,
    };
}

pub(crate) use self::upgrade::{raise_opset, upgrade};
