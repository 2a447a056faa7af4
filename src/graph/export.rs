//! Writes a graph as an ONNX model that stands alone.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Body, Data, Graph, NodeSource, Stored, census,
    constraints::guard_nodes::add_guard_nodes,
    encode::{self, encode},
    proto::ModelProto,
};
use crate::{
    Error, Result,
    files::{Staged, contents_to_replace, is_stream, refuse_overwrite},
};

/// Protobuf's limit for one message.
const LARGEST_MODEL: usize = i32::MAX as usize;
/// Room for what is not a weight.
const STRUCTURE_PER_NODE: usize = 1 << 10;

/// Where an export goes.
pub(crate) struct Target<'a> {
    pub path: &'a Path,
    /// Whether it may replace a file that is not an earlier export.
    pub force: bool,
}

/// `header` gives the metadata. `sources` are files that must not be replaced, besides those that hold weights.
pub(crate) fn export(graph: &Graph, header: &ModelProto, sources: &[PathBuf], target: Target) -> Result<()> {
    let Target { path, force } = target;
    let (mut size, mut seen, mut sources) = (header.encoded_len(), FxHashSet::default(), sources.to_vec());
    graph.body.for_each_node(&mut |_| size += STRUCTURE_PER_NODE);
    graph.body.for_each_constant(&mut |constant| {
        if seen.insert(std::sync::Arc::as_ptr(&constant.stored)) {
            size += constant.stored.byte_size();
        }
        match &constant.stored.data {
            Data::File { file, .. } if !sources.contains(&file.path) => sources.push(file.path.clone()),
            _ => {}
        }
    });
    let data_path = path.with_added_extension("data");
    refuse_overwrite(path, sources.iter().map(PathBuf::as_path))?;
    let location = data_path.file_name().unwrap_or_default().to_string_lossy();

    let (mut outside, mut end): (Vec<Stored>, usize) = (Vec::new(), 0);
    let mut encoded = encode(graph, &mut |stored| {
        if size <= LARGEST_MODEL || !encode::can_be_external(stored) {
            return Ok(None);
        }
        let offset = end;
        end += stored.byte_size() + encode::padding(stored.byte_size()).len();
        outside.push(stored.clone());
        Ok(Some((location.to_string(), offset as u64)))
    })?;
    add_guard_nodes(graph, encoded.model.graph.get_or_insert_default())?;
    let model = with_metadata(encoded.model, header);
    if model.encoded_len() > LARGEST_MODEL {
        bail!(Model, "{}: strings and attributes alone pass ONNX's limit of 2 GiB", path.display());
    }
    let bytes = model.encode_to_vec();
    let earlier = contents_to_replace(path)?;
    if !force && earlier.as_ref().is_some_and(|earlier| *earlier != bytes && !is_export(earlier)) {
        return Err(refusal(path));
    }
    let mut staged = Vec::new();
    if !outside.is_empty() {
        if is_stream(path) {
            bail!(
                Usage,
                "{}: past 2 GiB the weights go to a file beside the model; write it to a file",
                path.display()
            );
        }
        refuse_overwrite(&data_path, sources.iter().map(PathBuf::as_path))?;
        if !force && earlier.is_none() && contents_to_replace(&data_path)?.is_some() {
            return Err(refusal(&data_path));
        }
        staged.push(Staged::write(&data_path, |file| write_data(file, &outside))?);
    }
    drop(earlier);
    staged.push(Staged::write(path, |file| Ok(file.write_all(&bytes)?))?);
    Staged::commit_all(staged)
}

fn write_data(file: &mut dyn Write, tensors: &[Stored]) -> Result<()> {
    for stored in tensors {
        file.write_all(&stored.bytes()?)?;
        file.write_all(encode::padding(stored.byte_size()))?;
    }
    Ok(())
}

fn is_export(bytes: &Bytes) -> bool {
    let model = census::check(bytes, census::Part::Model).ok().and_then(|()| ModelProto::decode(bytes.clone()).ok());
    model.and_then(|model| model.graph).is_some_and(|graph| graph.is_encoded_by_us())
}

fn refusal(path: &Path) -> Error {
    let way_out = "write to another path, remove it, or replace it with --force";
    error!(Usage, "{}: this file is not an earlier export, so it stays as it is; {way_out}", path.display())
}

fn with_metadata(model: ModelProto, header: &ModelProto) -> ModelProto {
    let mut graph = model.graph.unwrap_or_default();
    if let Some(original) = &header.graph {
        graph.name = original.name.clone().filter(|name| !name.is_empty()).or(graph.name);
        (graph.doc_string, graph.metadata_props) = (original.doc_string.clone(), original.metadata_props.clone());
        let described = || original.input.iter().chain(&original.output).filter(|info| info.doc_string.is_some());
        for info in graph.input.iter_mut().chain(&mut graph.output) {
            info.doc_string = described().find(|old| old.name == info.name).and_then(|old| old.doc_string.clone());
        }
    }
    // A newer IR version than the original's would shut out servers that ran the original.
    let is_unchanged = header.ir_version() >= 4
        && model.opset_import.iter().all(|import| {
            header.opset_import.iter().any(|old| (old.domain(), old.version()) == (import.domain(), import.version()))
        });
    let ir_version = if is_unchanged { header.ir_version } else { header.ir_version.max(model.ir_version) };
    ModelProto { ir_version, opset_import: model.opset_import, graph: Some(graph), ..header.clone() }
}

/// The graph that a model was exported from: without the nameless `Identity` nodes that encoding puts before results.
pub(crate) fn as_exported(model: &Graph) -> Graph {
    let mut graph = model.clone();
    drop_added_identities(&mut graph.body);
    graph
}

fn drop_added_identities(body: &mut Body) {
    let mut sources = FxHashMap::default();
    for node in &mut body.nodes {
        node.bodies_mut().for_each(drop_added_identities);
        let is_added =
            node.op.is("Identity") && matches!(&node.source, NodeSource::File(label) if label.name.is_empty());
        if let (true, [Some(source)], [Some(copy)]) = (is_added, &node.inputs[..], &node.outputs[..]) {
            sources.insert(*copy, source.clone());
        }
    }
    for result in &mut body.results {
        if let Some(source) = result.value().and_then(|copy| sources.get(&copy)) {
            *result = source.clone();
        }
    }
}
