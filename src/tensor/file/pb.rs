//! ONNX's messages for tensors, sequences, maps and optionals.

use bytes::Bytes;
use prost::Message;

use crate::{
    AnyTensor, Datum, ElementType, Entries, Result, Tensor, ValueType,
    graph::{
        Stored,
        census::{self, Part},
        decode::tensor::TensorReader,
        proto::{MapProto, SequenceProto, TensorFields, TensorProto, field, text},
    },
};

/// The values of `elem_type` in sequences and optionals.
const TENSOR: i32 = 1;
const SEQUENCE: i32 = 3;
const MAP: i32 = 4;

pub(super) fn decode_tensor(bytes: Bytes) -> Result<(String, AnyTensor<'static>)> {
    let message: TensorProto = message(bytes, Part::Tensor)?;
    Ok((text(message.fields.name()), tensor(&message)?))
}

/// The name in a tensor's message, or in that of any other value.
pub(crate) fn name(bytes: Bytes) -> Option<String> {
    let of_tensor = message::<TensorProto>(bytes.clone(), Part::Tensor).ok().and_then(|tensor| tensor.fields.name);
    of_tensor.or_else(|| message::<SequenceProto>(bytes, Part::Sequence).ok()?.name).map(|name| text(&name))
}

/// A file does not say which message it holds, so the declared type must. A value of another kind is returned as it
/// is where that can be told, for the caller to refuse.
pub(crate) fn decode(bytes: Bytes, kind: Option<&ValueType>) -> Result<Datum<'static>> {
    let Some(kind @ (ValueType::Sequence(_) | ValueType::Map(..) | ValueType::Optional(_))) = kind else {
        return Ok(decode_tensor(bytes)?.1.into());
    };
    // Protobuf skips fields that it does not know, so a tensor would pass for an empty value of any other kind.
    if let Ok(found) = message::<TensorProto>(bytes.clone(), Part::Tensor) {
        match tensor(&found) {
            Ok(tensor) => return Ok(tensor.into()),
            Err(error) if found.fields.name.is_some() || found.fields.raw_data.is_some() => return Err(error),
            Err(_) => {}
        }
    }
    let ValueType::Optional(inner) = kind else {
        return match kind {
            ValueType::Map(..) => map(&message(bytes, Part::Map)?),
            _ => sequence(&message(bytes, Part::Sequence)?).map(Datum::Sequence),
        };
    };
    // An optional has its fields at the numbers of a sequence's. A sequence of tensors itself will do for one, too.
    let found: SequenceProto = message(bytes, Part::Sequence)?;
    let mut items = sequence(&found)?;
    if items.len() > 1 || matches!(**inner, ValueType::Sequence(_)) && found.elem_type() == TENSOR {
        return Ok(Datum::Sequence(items));
    }
    Ok(items.pop().unwrap_or_default())
}

fn message<M: Message + Default>(bytes: Bytes, part: Part) -> Result<M> {
    census::check(&bytes, part)?;
    M::decode(bytes).map_err(|error| error!(Tensor, "not an ONNX value of the expected kind, or cut short ({error})"))
}

fn tensor(message: &TensorProto) -> Result<AnyTensor<'static>> {
    AnyTensor::from_stored(&TensorReader::default().dense(message)?)
}

fn sequence(message: &SequenceProto) -> Result<Vec<Datum<'static>>> {
    let tensors = message.tensor_values.iter().map(|item| tensor(item).map(Datum::from));
    let sequences = message.sequence_values.iter().map(|item| sequence(item).map(Datum::Sequence));
    tensors.chain(sequences).chain(message.map_values.iter().map(map)).collect()
}

fn map(message: &MapProto) -> Result<Datum<'static>> {
    let keys = if message.key_type() == ElementType::String.id() {
        AnyTensor::from_stored(&Stored::strings(vec![message.string_keys.len()], message.string_keys.clone()))?
    } else {
        Tensor::from(message.keys.clone()).into_any()
    };
    let items = message.values.iter().flat_map(|values| &values.tensor_values);
    let items = items.map(|item| TensorReader::default().dense(item)).collect::<Result<Vec<_>>>()?;
    let element = items.first().map_or(ElementType::F32, |first| first.element);
    if items.len() != keys.len() || items.iter().any(|item| item.element != element || item.count() != 1) {
        bail!(Tensor, "a map needs one scalar for each key, all of one type");
    }
    let values = if element == ElementType::String {
        Stored::strings(vec![items.len()], items.iter().flat_map(Stored::as_strings).cloned().collect())
    } else {
        Stored::new(element, vec![items.len()], items.iter().map(Stored::bytes).collect::<Result<Vec<_>>>()?.concat())
    };
    Ok(Datum::Map(Entries { keys, values: AnyTensor::from_stored(&values)? }))
}

pub(crate) fn encode(name: &str, datum: &Datum<'_>, kind: Option<&ValueType>) -> Result<Vec<u8>> {
    let name = field(name);
    Ok(match datum {
        _ if matches!(kind, Some(ValueType::Optional(_))) && !matches!(datum, Datum::Absent) => {
            SequenceProto { name, ..sequence_message(std::slice::from_ref(datum))? }.encode_to_vec()
        }
        Datum::Absent => SequenceProto { name, elem_type: Some(0), ..SequenceProto::default() }.encode_to_vec(),
        Datum::Tensor(tensor) => TensorFields { name, ..tensor.to_stored()?.to_proto()? }.encode_to_vec(),
        Datum::Sequence(items) => SequenceProto { name, ..sequence_message(items)? }.encode_to_vec(),
        Datum::Map(map) => {
            MapProto { name, ..map_message(&map.keys.to_stored()?, &map.values.to_stored()?)? }.encode_to_vec()
        }
    })
}

fn sequence_message(items: &[Datum<'_>]) -> Result<SequenceProto> {
    let mut message = SequenceProto { elem_type: Some(TENSOR), ..SequenceProto::default() };
    for item in items {
        match item {
            Datum::Tensor(tensor) => message.tensor_values.push(tensor.to_stored()?.to_proto()?.into()),
            Datum::Sequence(inner) => {
                message.elem_type = Some(SEQUENCE);
                message.sequence_values.push(sequence_message(inner)?);
            }
            Datum::Map(map) => {
                message.elem_type = Some(MAP);
                message.map_values.push(map_message(&map.keys.to_stored()?, &map.values.to_stored()?)?);
            }
            Datum::Absent => bail!(Tensor, "a sequence cannot hold an absent value"),
        }
    }
    Ok(message)
}

fn map_message(keys: &Stored, values: &Stored) -> Result<MapProto> {
    let (bytes, width) = (values.bytes()?, values.element.bits() / 8);
    let scalar = |index: usize| {
        let stored = match values.as_strings().get(index) {
            Some(string) => Stored::strings(Vec::new(), vec![string.clone()]),
            None => Stored::new(values.element, Vec::new(), bytes.slice(index * width..(index + 1) * width)),
        };
        stored.to_proto().map(TensorProto::from)
    };
    let tensor_values = (0..values.count()).map(scalar).collect::<Result<_>>()?;
    Ok(MapProto {
        name: None,
        key_type: Some(keys.element.id()),
        keys: keys.as_ints().unwrap_or_default(),
        string_keys: keys.as_strings().to_vec(),
        values: Some(SequenceProto { elem_type: Some(TENSOR), tensor_values, ..SequenceProto::default() }),
    })
}
