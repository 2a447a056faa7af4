//! Sizes up a message before it is decoded, because two bytes on the wire can become hundreds in memory.

use prost::encoding::{WireType, decode_key, decode_varint};

use super::proto::*;
use crate::Result;

/// The most memory that the decoded structure of a file may take, weights aside.
const LARGEST_STRUCTURE: usize = 768 << 20;
/// Protobuf's own limit. Each subgraph takes three levels.
const DEEPEST_MESSAGE: usize = 100;

#[derive(Clone, Copy)]
pub(crate) enum Part {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    Tensor,
    SparseTensor,
    Info,
    Type,
    /// A tensor type, or a sequence or optional type.
    TypeHolder,
    MapType,
    Shape,
    Sequence,
    Map,
    /// Packed integers, which take up to eight times their bytes.
    Integers,
    /// Text, or a message without repeated fields.
    Leaf,
}

impl Part {
    /// What a length-delimited field of this message holds.
    fn field(self, number: u32) -> Self {
        match (self, number) {
            (Self::Model, 7) | (Self::Attribute, 6) => Self::Graph,
            (Self::Model, 25) => Self::Function,
            (Self::Graph, 1) | (Self::Function, 7) => Self::Node,
            (Self::Node, 5) | (Self::Function, 11) => Self::Attribute,
            (Self::Graph, 5) | (Self::Attribute, 5 | 10) | (Self::SparseTensor, 1 | 2) => Self::Tensor,
            (Self::Graph, 15) | (Self::Attribute, 22 | 23) => Self::SparseTensor,
            (Self::Graph, 11..=13) | (Self::Function, 12) => Self::Info,
            (Self::Info | Self::MapType, 2) | (Self::Attribute, 14 | 15) | (Self::TypeHolder, 1) => Self::Type,
            (Self::Type, 5) => Self::MapType,
            (Self::Type, 1 | 4 | 8 | 9) => Self::TypeHolder,
            (Self::TypeHolder, 2) => Self::Shape,
            (Self::Sequence, 3) => Self::Tensor,
            (Self::Sequence | Self::Map, 5) => Self::Sequence,
            (Self::Sequence, 6) => Self::Map,
            (Self::Attribute, 8) | (Self::Tensor, 1) | (Self::SparseTensor, 3) => Self::Integers,
            _ => Self::Leaf,
        }
    }

    fn size(self, length: usize) -> usize {
        match self {
            Self::Function | Self::Graph => size_of::<FunctionProto>(),
            Self::Node => size_of::<NodeProto>(),
            Self::Attribute => size_of::<AttributeProto>(),
            Self::Tensor => size_of::<TensorProto>(),
            Self::SparseTensor => size_of::<SparseTensorProto>(),
            Self::Info | Self::Sequence | Self::Map => size_of::<MapProto>(),
            Self::Integers => length * 8,
            _ => size_of::<StringStringEntryProto>(),
        }
    }
}

/// Refuses a message that nests too deep or would take too much memory. Other faults are left to the decoder.
pub(crate) fn check(bytes: &[u8], root: Part) -> Result<()> {
    let mut total = 0;
    let mut open = vec![(root, bytes)];
    while let Some((part, rest)) = open.last_mut() {
        let Some((number, payload)) = next_field(rest) else {
            open.pop();
            continue;
        };
        let inner = part.field(number);
        total += payload.map_or(size_of::<i64>(), |payload| inner.size(payload.len()));
        if let Some(payload) = payload.filter(|_| !matches!(inner, Part::Leaf | Part::Integers)) {
            open.push((inner, payload));
        }
        if open.len() > DEEPEST_MESSAGE {
            bail!(Model, "subgraphs or types nest deeper than protobuf allows (about 30 subgraphs); flatten them");
        }
        if total > LARGEST_STRUCTURE {
            bail!(Model, "its structure, without weights, would take over {} MiB; split it", LARGEST_STRUCTURE >> 20);
        }
    }
    Ok(())
}

/// The next field's number and, if it has a length, its bytes.
fn next_field<'a>(rest: &mut &'a [u8]) -> Option<(u32, Option<&'a [u8]>)> {
    // Checked first, since a decode error allocates.
    rest.first()?;
    let (number, wire) = decode_key(rest).ok()?;
    let length = match wire {
        WireType::Varint => decode_varint(rest).ok().map(|_| 0)?,
        WireType::ThirtyTwoBit => 4,
        WireType::SixtyFourBit => 8,
        WireType::LengthDelimited => usize::try_from(decode_varint(rest).ok()?).ok()?,
        WireType::StartGroup | WireType::EndGroup => 0,
    };
    let payload = rest.split_off(..length)?;
    Some((number, (wire == WireType::LengthDelimited).then_some(payload)))
}
