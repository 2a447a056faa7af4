//! Decodes a model file into a validated graph, without reading its weights.

mod attribute;
mod body;
mod external;
mod node;
mod order;
mod provenance;
mod role;
pub(crate) mod tensor;
mod value_type;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use prost::Message;
use rustc_hash::FxHashMap;

use self::{body::Scope, external::DataFolder, provenance::Exporter, role::Roles, tensor::TensorReader};
use super::{
    Graph, Operand, Port, Stored, ValueInfo, census,
    fingerprint::{Fingerprint, Version},
    proto::{FunctionProto, GraphProto, ModelProto, OperatorSetIdProto, ValueInfoProto, text},
};
use crate::{
    Result, ValueType,
    error::{Context, quoted},
    files::DataFile,
    schema::table,
};

/// The most nodes that a model may have once its local functions are inlined.
const MOST_NODES: usize = 1_000_000;
/// The most inputs, outputs and attributes of those nodes, with 64 items of a list counted as one.
const MOST_ARGUMENTS: usize = 8_000_000;
/// The most attributes of one node, with the shapes that its subgraphs declare. Each is a link in one chain of calls.
const MOST_SETTERS: usize = 1024;
/// The deepest nesting of subgraphs and calls of local functions, taken together.
const DEEPEST_NESTING: usize = 64;

/// A model with everything that was read along with it.
pub(crate) struct Decoded {
    pub graph: Graph,
    /// The model without its nodes and weights: producer, doc strings and metadata.
    pub header: ModelProto,
    /// The model's path and those of its external data, as they were named.
    pub files: Vec<PathBuf>,
    /// What each name in the file stands for. It is empty unless [`decode_every_value`] was asked.
    pub names: Vec<(String, Operand)>,
    version: Version,
}

impl Decoded {
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(&self.graph, self.version)
    }
}

pub(crate) fn decode_file(path: &Path) -> Result<Decoded> {
    decode_file_for(path, Version::CURRENT)
}

/// Decodes a model as the sources with fingerprints of this version see it.
pub(crate) fn decode_file_for(path: &Path, version: Version) -> Result<Decoded> {
    decode_path(path, version, Extent::Live)
}

/// Keeps the names of the values, and the nodes that no output needs.
pub(crate) fn decode_every_value(path: &Path) -> Result<Decoded> {
    decode_path(path, Version::CURRENT, Extent::Whole)
}

/// How much of a model is kept.
#[derive(Clone, Copy, PartialEq)]
enum Extent {
    Live,
    Whole,
}

fn decode_path(path: &Path, version: Version, extent: Extent) -> Result<Decoded> {
    let file = Arc::new(DataFile::open(path)?);
    let bytes = file.bytes()?.clone();
    let folder = DataFolder::around(path, &file)?;
    let mut decoded =
        decode(bytes, TensorReader { model: Some(file), folder: Some(folder) }, version, extent).in_file(path)?;
    decoded.files.insert(0, path.to_owned());
    Ok(decoded)
}

pub(crate) fn decode_bytes(bytes: Bytes, version: Version) -> Result<Decoded> {
    decode(bytes, TensorReader::default(), version, Extent::Live)
}

fn decode(bytes: Bytes, tensors: TensorReader, version: Version, extent: Extent) -> Result<Decoded> {
    if bytes.starts_with(b"version https://git-lfs") {
        bail!(Model, "this is a Git LFS pointer and not the model; fetch the file with `git lfs pull`");
    }
    if bytes.get(4..8) == Some(b"ORTM") {
        bail!(
            Model,
            "this is an .ort file, in ONNX Runtime's own format; use the .onnx model that it was converted from"
        );
    }
    census::check(&bytes, census::Part::Model)?;
    let mut model =
        ModelProto::decode(bytes).map_err(|error| error!(Model, "not an ONNX model, or cut short ({error})"))?;
    let Some(main) = &model.graph else { bail!(Model, "not an ONNX model: it holds no graph") };

    let mut decoder = Decoder {
        graph: Graph { opsets: opsets(&model)?, ..Graph::default() },
        functions: FxHashMap::default(),
        tensors,
        decoded_tensors: FxHashMap::default(),
        tensor_names: FxHashMap::default(),
        // Before IR 4 every weight had to be listed as an input, and ONNX Runtime treats those as constants.
        weights_are_overridable: model.ir_version() >= 4,
        exporter: Exporter::of(&model, main),
        roles: Roles::new(version),
        version,
        names: (extent == Extent::Whole).then(Vec::new),
        calls: Vec::new(),
        depth: 0,
        has_named_node: false,
        nodes: 0,
        arguments: 0,
    };
    for function in &model.functions {
        decoder.functions.insert([canonical_domain(function.domain()), function.name(), function.overload()], function);
    }
    decoder.main_graph(main)?;
    let Decoder { mut graph, tensors, names, .. } = decoder;
    if extent == Extent::Live {
        graph.body.prune(&mut graph.by_value(false));
        for (domain, version) in graph.used_opsets() {
            check_opset(domain, version)?;
        }
    }

    model.functions.clear();
    if let Some(main) = &mut model.graph {
        (main.node, main.initializer, main.sparse_initializer, main.value_info) = Default::default();
    }
    let files = tensors.folder.map(DataFolder::into_paths).unwrap_or_default();
    Ok(Decoded { graph, header: model, files, names: names.unwrap_or_default(), version })
}

struct Decoder<'a> {
    graph: Graph,
    /// The local functions are filed by domain, name and overload.
    functions: FxHashMap<[&'a [u8]; 3], &'a FunctionProto>,
    tensors: TensorReader,
    /// Tensors are filed by the address of their message, so that all calls of a function share its constants.
    decoded_tensors: FxHashMap<usize, Arc<Stored>>,
    /// How often each name was wanted.
    tensor_names: FxHashMap<String, usize>,
    weights_are_overridable: bool,
    exporter: Exporter<'a>,
    roles: Roles,
    version: Version,
    names: Option<Vec<(String, Operand)>>,
    /// The local functions that are being inlined.
    calls: Vec<&'a FunctionProto>,
    depth: usize,
    /// Whether the error on its way out names a node already.
    has_named_node: bool,
    nodes: usize,
    arguments: usize,
}

impl<'a> Decoder<'a> {
    fn main_graph(&mut self, main: &'a GraphProto) -> Result<()> {
        if main.output.is_empty() {
            bail!(Model, "the graph has no outputs");
        }
        self.graph.body = self.body(main, &Scope::default(), true)?;
        for &param in &self.graph.body.params {
            let ValueInfo { name, kind, shape } = &self.graph.values[param];
            if kind.is_none() {
                bail!(Model, "input {} has no type that can be fed; declare one", quoted(name));
            }
            self.graph.inputs.push(Port { name: text(name), kind: kind.clone(), shape: shape.clone() });
        }
        for (info, result) in main.output.iter().zip(&self.graph.body.results) {
            let (declared, found) = (port(info)?, self.graph.type_of(result));
            // ONNX Runtime gives a constant as it is stored, whatever the output declares.
            if let Operand::Value(_) = result {
                check_declared(info.name(), declared.kind.as_ref(), found.as_ref())?;
            }
            self.graph.outputs.push(Port { kind: found, ..declared });
        }
        Ok(())
    }

    /// Gives a tensor a name that no other has. Subgraphs and functions may each have a `w` of their own.
    fn name_tensor(&mut self, mut stored: Stored, name: &[u8]) -> Arc<Stored> {
        let wanted = text(name);
        stored.name = wanted.clone();
        while self.tensor_names.contains_key(&stored.name) {
            let uses = self.tensor_names.entry(wanted.clone()).or_default();
            *uses += 1;
            stored.name = format!("{wanted}#{uses}");
        }
        self.tensor_names.insert(stored.name.clone(), 1);
        Arc::new(stored)
    }

    /// Runs `inner` one level deeper.
    fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == DEEPEST_NESTING {
            bail!(Model, "subgraphs and local functions nest more than {DEEPEST_NESTING} deep; flatten them");
        }
        self.depth += 1;
        let result = inner(self);
        self.depth -= 1;
        result
    }

    fn count(&mut self, nodes: usize, arguments: usize) -> Result<()> {
        self.nodes += nodes;
        self.arguments += arguments;
        if self.nodes > MOST_NODES || self.arguments > MOST_ARGUMENTS {
            bail!(
                Model,
                "with its local functions inlined, the model has more than {MOST_NODES} nodes or {MOST_ARGUMENTS} \
                 arguments; split it"
            );
        }
        Ok(())
    }
}

/// Whether the header of a model declares another shape for one of the graph's ports.
pub(crate) fn declares_other_shapes(header: &ModelProto, graph: &Graph) -> bool {
    let Some(main) = &header.graph else { return false };
    let differ = |infos: &[ValueInfoProto], ports: &[Port]| {
        let shapes: FxHashMap<&[u8], _> = ports.iter().map(|port| (port.name.as_bytes(), &port.shape)).collect();
        let differs = |info: &ValueInfoProto| {
            shapes.get(info.name()).is_some_and(|own| value_type::declared(info).is_ok_and(|(_, shape)| shape != **own))
        };
        infos.iter().any(differs)
    };
    differ(&main.input, &graph.inputs) || differ(&main.output, &graph.outputs)
}

fn port(info: &ValueInfoProto) -> Result<Port> {
    let (kind, shape) = value_type::declared(info)?;
    Ok(Port { name: text(info.name()), kind, shape })
}

fn check_declared(name: &[u8], declared: Option<&ValueType>, found: Option<&ValueType>) -> Result<()> {
    match (declared, found) {
        (Some(declared), Some(found)) if declared != found => {
            bail!(Model, "output {} is declared as {declared}, and the graph makes it {found}", quoted(name))
        }
        _ => Ok(()),
    }
}

fn canonical_domain(domain: &[u8]) -> &[u8] {
    if domain == b"ai.onnx" { b"" } else { domain }
}

fn opsets(model: &ModelProto) -> Result<BTreeMap<String, i64>> {
    if model.opset_import.is_empty() {
        bail!(Model, "the model imports no opset, so its operators have no meaning; the file may be cut short");
    }
    let entry = |import: &OperatorSetIdProto| (text(canonical_domain(import.domain())), import.version());
    // Later entries win: the model's own imports over those of its functions.
    let imports = model.functions.iter().flat_map(|function| &function.opset_import).chain(&model.opset_import);
    let mut opsets: BTreeMap<String, i64> = imports.map(entry).collect();
    for domain in table::DOMAINS {
        let newest = table::newest_version(domain).unwrap_or(1);
        // ONNX Runtime supplies the domains that it knows. A model without the default one gets an opset that it runs.
        opsets.entry(domain.into()).or_insert(if domain.is_empty() { table::PLAIN_OPSET } else { newest });
    }
    check_opset("", opsets[""])?;
    Ok(opsets)
}

/// Fails for a version that the operator table lacks, in a domain that it covers.
fn check_opset(domain: &str, version: i64) -> Result<()> {
    match table::newest_version(domain) {
        Some(newest) if !(1..=newest).contains(&version) => {
            let domain = if domain.is_empty() { "ai.onnx" } else { domain };
            bail!(Model, "opset {version} of `{domain}` is unknown; export the model at opset 1 to {newest}")
        }
        _ => Ok(()),
    }
}
