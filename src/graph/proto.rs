//! The protobuf messages of ONNX.

use bytes::{Buf, BufMut, Bytes};
use prost::{
    DecodeError, Message,
    encoding::{self, DecodeContext, WireType},
};

// The variants keep the names of the format's fields.
#[allow(clippy::enum_variant_names, dead_code)]
mod generated {
    include!("proto/generated.rs");
}

pub(crate) use generated::*;

/// Starts the names that we give to nodes and their outputs, so that they can be found in ONNX Runtime's messages.
pub(crate) const NODE_MARK: &str = "op@";
/// Starts the names that we give to literals.
pub(crate) const LITERAL_MARK: &str = "constant@";

impl GraphProto {
    /// Whether every node has one of our names, but for the nameless copies that rename an output.
    pub fn is_encoded_by_us(&self) -> bool {
        let is_marked = |node: &NodeProto| node.name().starts_with(NODE_MARK.as_bytes());
        let is_copy = |node: &NodeProto| node.name().is_empty() && node.op_type() == b"Identity";
        self.node.iter().any(is_marked) && self.node.iter().all(|node| is_marked(node) || is_copy(node))
    }
}

const FLOAT_DATA: u32 = 4;
const DOUBLE_DATA: u32 = 10;

/// A tensor whose packed `float_data` or `double_data` is left in place, since those bytes are the raw data.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct TensorProto {
    pub fields: TensorFields,
    /// The field number and bytes of the first run of floats. Writers hardly ever make a second.
    packed: Option<(u32, Bytes)>,
}

impl TensorProto {
    /// The bytes of `float_data`, or of `double_data` if `wide`.
    pub fn floats(&self, wide: bool) -> Bytes {
        let field = if wide { DOUBLE_DATA } else { FLOAT_DATA };
        let unpacked = if wide {
            self.fields.double_data.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>()
        } else {
            self.fields.float_data.iter().flat_map(|value| value.to_le_bytes()).collect()
        };
        match &self.packed {
            Some((number, packed)) if *number == field && unpacked.is_empty() => packed.clone(),
            Some((number, packed)) if *number == field => [packed, &unpacked[..]].concat().into(),
            _ => unpacked.into(),
        }
    }
}

impl From<TensorFields> for TensorProto {
    fn from(fields: TensorFields) -> Self {
        Self { fields, packed: None }
    }
}

impl Message for TensorProto {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        if let Some((number, bytes)) = &self.packed {
            encoding::bytes::encode(*number, bytes, buffer);
        }
        self.fields.encode_raw(buffer);
    }

    fn merge_field(
        &mut self,
        number: u32,
        wire: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        let is_first_run =
            self.packed.is_none() && self.fields.float_data.is_empty() && self.fields.double_data.is_empty();
        if is_first_run && matches!(number, FLOAT_DATA | DOUBLE_DATA) && wire == WireType::LengthDelimited {
            return encoding::bytes::merge(wire, &mut self.packed.insert((number, Bytes::new())).1, buffer, context);
        }
        self.fields.merge_field(number, wire, buffer, context)
    }

    fn encoded_len(&self) -> usize {
        let packed = self.packed.as_ref().map_or(0, |(number, bytes)| encoding::bytes::encoded_len(*number, bytes));
        packed + self.fields.encoded_len()
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

/// A text field as a string.
pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// A string as a text field.
pub(crate) fn field(text: impl Into<String>) -> Option<Bytes> {
    Some(text.into().into())
}
