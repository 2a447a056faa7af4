//! Reads and writes safetensors, for weights and for tensor files.
//!
//! The metadata key `onnx_lift` holds JSON, which `docs/weights-and-tensors.md` describes. A tensor whose type
//! safetensors lacks is stored as `U8`; each of its strings is preceded by its length as a little-endian `u32`.

use std::{collections::HashMap, io::Write, sync::Arc};

use bytes::{Buf, Bytes};
use prost::Message;
use safetensors::{
    Dtype, SafeTensors,
    tensor::{Metadata, TensorInfo},
};
use serde_json::{Value as Json, json};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{
    Dim, ElementType, Result, Shape,
    error::{Context, quoted},
    files::DataFile,
    graph::{Data, Stored, census, proto::ModelProto, shapes::DeclaredShapes},
    types::element_count,
};

const METADATA_KEY: &str = "onnx_lift";
const FORMAT: u64 = 1;
const LARGEST_HEADER: usize = 100_000_000 - 64;

const DTYPES: [(ElementType, Dtype); 19] = [
    (ElementType::Bool, Dtype::BOOL),
    (ElementType::U8, Dtype::U8),
    (ElementType::I8, Dtype::I8),
    (ElementType::U16, Dtype::U16),
    (ElementType::I16, Dtype::I16),
    (ElementType::U32, Dtype::U32),
    (ElementType::I32, Dtype::I32),
    (ElementType::U64, Dtype::U64),
    (ElementType::I64, Dtype::I64),
    (ElementType::F16, Dtype::F16),
    (ElementType::Bf16, Dtype::BF16),
    (ElementType::F32, Dtype::F32),
    (ElementType::F64, Dtype::F64),
    (ElementType::Complex64, Dtype::C64),
    (ElementType::F8E4M3Fn, Dtype::F8_E4M3),
    (ElementType::F8E5M2, Dtype::F8_E5M2),
    (ElementType::F8E4M3Fnuz, Dtype::F8_E4M3FNUZ),
    (ElementType::F8E5M2Fnuz, Dtype::F8_E5M2FNUZ),
    (ElementType::F8E8M0, Dtype::F8_E8M0),
];

pub(crate) struct Contents {
    pub tensors: Vec<Stored>,
    pub model: Option<ModelNotes>,
    /// With these, the file also serves a source that a later release has given other names.
    pub aliases: HashMap<String, String>,
}

/// What a file of weights keeps of the model that they came from.
pub(crate) struct ModelNotes {
    pub fingerprint: String,
    pub header: ModelProto,
    pub shapes: DeclaredShapes,
    pub for_version_1: Option<ForVersion1>,
}

/// What a source with a fingerprint of version 1 needs besides, where the roles of the model's constants differ.
#[derive(Clone)]
pub(crate) struct ForVersion1 {
    pub fingerprint: String,
    /// The floats of one element that it loads, and that a newer source holds as literals.
    pub weights: Vec<Stored>,
}

impl ForVersion1 {
    fn read(notes: &Json) -> Option<Self> {
        let weight = |(name, weight): (&String, &Json)| {
            let element = ElementType::from_name(weight["type"].as_str()?)?;
            let shape: Vec<usize> = serde_json::from_value(weight["shape"].clone()).ok()?;
            let bytes: Vec<u8> = serde_json::from_value(weight["bytes"].clone()).ok()?;
            let fits = element.is_float() && element.byte_size(&shape) == Some(bytes.len());
            fits.then(|| Stored { name: name.clone(), ..Stored::new(element, shape, bytes) })
        };
        let weights = notes["weights"].as_object()?.iter().map(weight).collect::<Option<_>>()?;
        Some(Self { fingerprint: notes["fingerprint"].as_str()?.into(), weights })
    }

    fn to_json(&self) -> Json {
        let weight = |weight: &Stored| {
            let bytes = weight.bytes().unwrap_or_default().to_vec();
            (weight.name.clone(), json!({ "type": weight.element.name(), "shape": weight.shape, "bytes": bytes }))
        };
        json!({ "fingerprint": self.fingerprint, "weights": self.weights.iter().map(weight).collect::<Json>() })
    }
}

impl ModelNotes {
    fn read(own: &Json) -> Option<Self> {
        let dim = |dim: &Json| {
            dim.as_u64().map_or_else(|| Dim::from(dim.as_str().unwrap_or_default()), |size| Dim::Fixed(size as usize))
        };
        let shape = |(hash, dims): (&String, &Json)| {
            Some((u64::from_str_radix(hash, 16).ok()?, Shape(Some(dims.as_array()?.iter().map(dim).collect()))))
        };
        let header: Vec<u8> = serde_json::from_value(own["header"].clone()).unwrap_or_default();
        let header =
            census::check(&header, census::Part::Model).ok().and_then(|()| ModelProto::decode(&header[..]).ok());
        Some(Self {
            fingerprint: own["fingerprint"].as_str()?.into(),
            header: header.unwrap_or_default(),
            shapes: DeclaredShapes(own["shapes"].as_object().into_iter().flatten().filter_map(shape).collect()),
            for_version_1: ForVersion1::read(&own["for_version_1"]),
        })
    }

    fn write(&self, own: &mut Json) {
        let dim = |dim: &Dim| match dim {
            Dim::Fixed(size) => json!(size),
            Dim::Named(name) => json!(name),
            Dim::Unknown => Json::Null,
        };
        let shape = |(hash, shape): (&u64, &Shape)| {
            Some((format!("{hash:x}"), shape.dims()?.iter().map(dim).collect::<Json>()))
        };
        own["fingerprint"] = json!(self.fingerprint);
        own["header"] = json!(self.header.encode_to_vec());
        own["shapes"] = self.shapes.0.iter().filter_map(shape).collect();
        if let Some(notes) = &self.for_version_1 {
            own["for_version_1"] = notes.to_json();
        }
    }
}

/// Whether the bytes open with a length and a JSON object, which no ONNX model does.
pub(crate) fn is_safetensors(bytes: &[u8]) -> bool {
    matches!(bytes, [_, _, _, _, 0, 0, 0, 0, b'{', ..])
}

/// Where the bytes of a file come from, as far as replacing it goes.
#[derive(PartialEq)]
pub(crate) enum Writer {
    Lift,
    /// A lift wrote the file, and its tensors have other values now.
    LiftAndUser,
    /// Tensor files have our metadata too, but no fingerprint.
    Other,
}

pub(crate) fn writer_of(bytes: &[u8]) -> Writer {
    let own = SafeTensors::read_metadata(bytes).ok().and_then(|(_, header)| own_metadata(&header).ok());
    let Some((own, file)) = own.filter(|own| own["fingerprint"].is_string()).zip(SafeTensors::deserialize(bytes).ok())
    else {
        return Writer::Other;
    };
    let digest = file.iter().fold(0, |sum: u64, (name, tensor)| sum.wrapping_add(digest_of(name, tensor.data())));
    if own["digest"].as_str().is_none_or(|recorded| recorded == format!("{digest:x}")) {
        Writer::Lift
    } else {
        Writer::LiftAndUser
    }
}

/// A file's digest is the sum of these, so that it does not depend on the order of the tensors.
fn digest_of(name: &str, data: &[u8]) -> u64 {
    xxh3_64_with_seed(data, xxh3_64(name.as_bytes()))
}

/// A tensor as the file holds it. Each string follows its length.
fn data_of(stored: &Stored) -> Result<Bytes> {
    if stored.element != ElementType::String {
        return stored.bytes();
    }
    let mut data = Vec::new();
    for string in stored.as_strings() {
        data.extend((string.len() as u32).to_le_bytes());
        data.extend_from_slice(string);
    }
    Ok(data.into())
}

fn own_metadata(header: &Metadata) -> Result<Json> {
    match header.metadata().as_ref().and_then(|metadata| metadata.get(METADATA_KEY)) {
        Some(text) => serde_json::from_str(text).map_err(|error| error!(Tensor, "its metadata is damaged ({error})")),
        None => Ok(json!({ "format": FORMAT })),
    }
}

/// `file` is the file whose mapping `bytes` is, if there is one.
pub(crate) fn read(bytes: &Bytes, file: Option<&Arc<DataFile>>) -> Result<Contents> {
    let (header_size, header) = SafeTensors::read_metadata(bytes)
        .map_err(|error| error!(Tensor, "not a safetensors file, or cut short ({error})"))?;
    let own = own_metadata(&header)?;
    if own["format"] != FORMAT {
        bail!(Tensor, "it has weight format {}; upgrade onnx-lift to read it", own["format"]);
    }
    let mut infos: Vec<_> = header.tensors().into_iter().collect();
    infos.sort_by(|a, b| a.0.cmp(&b.0));
    let tensor = |(name, info): (String, &TensorInfo)| {
        let data = bytes.slice(8 + header_size..).slice(info.data_offsets.0..info.data_offsets.1);
        let (element, shape) = declared(info, &own["wrapped"][&name]).context(|| quoted(&name))?;
        let data = match file {
            _ if element == ElementType::String => {
                Data::Strings(split_strings(data, &shape).context(|| quoted(&name))?)
            }
            _ if element.byte_size(&shape) != Some(data.len()) => bail!(Tensor, "{} has the wrong size", quoted(&name)),
            Some(file) => Data::within(file, data)?,
            None => Data::Memory(data),
        };
        Ok(Stored { name, element, shape, data })
    };
    let tensors = infos.into_iter().map(tensor).collect::<Result<_>>()?;
    let aliases = serde_json::from_value(own["aliases"].clone()).unwrap_or_default();
    Ok(Contents { tensors, model: ModelNotes::read(&own), aliases })
}

fn declared(info: &TensorInfo, wrapped: &Json) -> Result<(ElementType, Vec<usize>)> {
    let declared = if wrapped.is_null() {
        // Weight format 1 wraps this type, so it is only read. Both formats put the first element in the low half.
        let mut known = DTYPES.iter().chain(&[(ElementType::F4E2M1, Dtype::F4)]);
        known.find(|(_, dtype)| *dtype == info.dtype).map(|(element, _)| (*element, info.shape.clone()))
    } else {
        wrapped["type"]
            .as_str()
            .and_then(ElementType::from_name)
            .zip(serde_json::from_value(wrapped["shape"].clone()).ok())
    };
    declared.ok_or_else(|| error!(Tensor, "its type {} cannot be read; convert it", info.dtype))
}

fn split_strings(mut data: Bytes, shape: &[usize]) -> Result<Vec<Bytes>> {
    let mut strings = Vec::new();
    while let Some(length) = data.try_get_u32_le().ok().filter(|&length| length as usize <= data.len()) {
        strings.push(data.split_to(length as usize));
    }
    if !data.is_empty() || element_count(shape) != Some(strings.len()) {
        bail!(Tensor, "its strings do not fit its shape {shape:?}");
    }
    Ok(strings)
}

/// Writes tensors under the given names, each aligned for its type.
pub(crate) fn write(out: &mut dyn Write, tensors: &[(&str, &Stored)], model: Option<&ModelNotes>) -> Result<()> {
    let dtype = |stored: &Stored| DTYPES.iter().find(|(element, _)| *element == stored.element).map(|pair| pair.1);
    let mut tensors = tensors.to_vec();
    // The format allows no gaps, so the widest types go first.
    tensors.sort_by_key(|(name, stored)| (std::cmp::Reverse(stored.element.bits()), *name));
    let (mut infos, mut wrapped, mut end) = (Vec::new(), serde_json::Map::new(), 0);
    for &(name, stored) in &tensors {
        if name == "__metadata__" {
            bail!(Tensor, "safetensors cannot hold a tensor named `__metadata__`");
        }
        let size = stored.byte_size() + 4 * stored.as_strings().len();
        let (dtype, shape) = dtype(stored).map(|dtype| (dtype, stored.shape.clone())).unwrap_or_else(|| {
            wrapped.insert(name.into(), json!({ "type": stored.element.name(), "shape": stored.shape }));
            (Dtype::U8, vec![size])
        });
        infos.push((name.to_owned(), TensorInfo { dtype, shape, data_offsets: (end, end + size) }));
        end += size;
    }
    let renamed = tensors.iter().filter(|(name, stored)| model.is_some() && *name != stored.name);
    let aliases: serde_json::Map<_, _> = renamed.map(|(name, stored)| (name.to_string(), json!(stored.name))).collect();
    // One key, because the order of several would differ from run to run.
    let mut own = json!({ "format": FORMAT, "aliases": aliases, "wrapped": wrapped });
    if let Some(model) = model {
        model.write(&mut own);
        let mut digest = 0_u64;
        for (name, stored) in &tensors {
            digest = digest.wrapping_add(digest_of(name, &data_of(stored)?));
        }
        own["digest"] = json!(format!("{digest:x}"));
    }
    let header = Metadata::new(Some(HashMap::from([(METADATA_KEY.into(), own.to_string())])), infos)
        .map_err(|error| error!(Tensor, "{error}"))?;
    let mut header = serde_json::to_vec(&header).map_err(|error| error!(Tensor, "{error}"))?;
    if header.len() > LARGEST_HEADER {
        bail!(Tensor, "the names and metadata take over 100 MB, which readers of safetensors refuse");
    }
    header.resize((header.len() + 8).next_multiple_of(64) - 8, b' ');
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(&header)?;
    for (_, stored) in tensors {
        out.write_all(&data_of(stored)?)?;
    }
    Ok(())
}
