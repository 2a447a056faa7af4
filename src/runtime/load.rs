//! Encodes a graph for ONNX Runtime, with its large weights as external data.

use std::{
    ffi::CString,
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use prost::Message;
use rustc_hash::FxHashSet;

use super::{
    Optimization, Options, api::c_string, library, loaded::Loaded, settings::Settings, snapshot, spool::Spool, value,
};
use crate::{
    Port, Result,
    files::{DataFile, digest::Digest, folder_of},
    graph::{
        Data, Graph, Stored,
        encode::{self, encode},
    },
};

/// Fewer bytes of weights in memory are copied into the model.
const MIN_EXTERNAL_MEMORY_BYTES: usize = 4 << 20;
/// Earlier releases copy every weight that they receive from memory.
const FIRST_MINOR_VERSION_THAT_BORROWS: u32 = 32;
/// The location of a weight in memory. ONNX Runtime replaces such an initializer by name, and never opens its location.
const MEMORY_LOCATION: &str = "memory";

/// A graph in the form that ONNX Runtime reads.
pub(super) struct Prepared {
    pub model: Vec<u8>,
    pub weight_bytes: u64,
    /// The weights that `model` only points at.
    pub outside: Digest,
    /// The files that hold its weights.
    pub files: Vec<Arc<DataFile>>,
    /// The directory that their locations start from.
    directory: Option<PathBuf>,
    pub external: Vec<ExternalWeight>,
    /// Whether the weights in memory are aligned, so that a session can borrow them.
    is_aligned: bool,
    pub overridable: Vec<Port>,
    /// The graph, if it has derived weights. `model` then only names them, and they are computed if it is loaded.
    unfilled: Option<Graph>,
}

/// An initializer whose data is in a file or in memory, and not in the model.
pub(super) struct ExternalWeight {
    name: CString,
    pub stored: Stored,
    /// The optimization level from which the CPU provider is expected to prepack it.
    pub prepacked_at: Option<Optimization>,
}

impl ExternalWeight {
    pub fn get_file(&self) -> Option<&Arc<DataFile>> {
        if let Data::File { file, .. } = &self.stored.data { Some(file) } else { None }
    }

    /// Whether ONNX Runtime would find the data at the location in the model.
    pub fn is_at_path(&self) -> bool {
        self.get_file().is_some_and(|file| file.is_at_path())
    }
}

/// Which side should copy weights out of their files.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Copier {
    /// This crate copies them on several threads, and the session borrows the copies.
    Library,
    /// ONNX Runtime copies them on one thread, and frees those that it prepacks.
    Runtime,
}

impl Prepared {
    pub fn of(graph: &Graph) -> Result<Self> {
        let files = list_files(graph);
        // ONNX Runtime refuses links, `..` and absolute locations, so they start from a directory above every file.
        // OpenVINO drops the dot at the start of a location such as `.cache/weights`.
        let is_location = |path: &Path| !path.as_os_str().as_encoded_bytes().starts_with(b".");
        let contains_all =
            |directory: &&Path| files.iter().all(|file| file.path.strip_prefix(directory).is_ok_and(is_location));
        let directory = files.first().and_then(|first| folder_of(&first.path).ancestors().find(contains_all));
        let directory = directory.filter(|directory| directory.to_str().is_some());
        let (mut weight_bytes, mut outside) = (0, Digest::default());
        let (mut origins, mut has_derived) = (FxHashSet::default(), false);
        let (memory, prepacked) = (InMemory::of(graph), snapshot::find_prepacked_weights(graph));
        let (mut external, mut initializer_count) = (Vec::new(), 0);
        let encoded = encode(graph, &mut |stored| {
            initializer_count += 1;
            weight_bytes += stored.byte_size() as u64;
            if let Data::Derived(derived) = &stored.data {
                derived.for_each_origin(&mut |origin| {
                    if let Data::File { file, offset, length } = &origin.data
                        && origins.insert(std::ptr::from_ref(origin))
                    {
                        outside.add(&file.path, *offset, *length as u64);
                    }
                });
                has_derived = true;
                return Ok(Some((format!("{:x}", derived.id_within(directory.unwrap_or(Path::new("")))), 0)));
            }
            // The C API takes an initializer's name as a C string, and its data as a tensor.
            if !encode::can_be_external(stored) || stored.name.contains('\0') || !value::has_tensors(stored.element) {
                return Ok(None);
            }
            let (data, placement) = match &stored.data {
                Data::File { file, offset, length } => {
                    let location = directory.and_then(|directory| file.path.strip_prefix(directory).ok()?.to_str());
                    let Some(location) = location else { return Ok(None) };
                    outside.add(&file.path, *offset, *length as u64);
                    (stored.data.clone(), (location.into(), *offset))
                }
                _ if memory.bytes >= MIN_EXTERNAL_MEMORY_BYTES => {
                    let bytes = stored.bytes()?;
                    outside.add_bytes(&bytes);
                    (Data::Memory(bytes), (MEMORY_LOCATION.into(), 0))
                }
                _ => return Ok(None),
            };
            let prepacked_at = prepacked.get(&std::ptr::from_ref(stored)).copied();
            let weight =
                ExternalWeight { name: CString::default(), stored: Stored { data, ..stored.clone() }, prepacked_at };
            external.push((initializer_count - 1, weight));
            Ok(Some(placement))
        })?;
        if encoded.model.encoded_len() > i32::MAX as usize {
            bail!(Weights, "a graph with its attributes, strings and small constants is limited to 2 GiB");
        }
        let initializers = encoded.model.graph.as_ref().map_or(&[][..], |graph| &graph.initializer);
        for (index, weight) in &mut external {
            weight.name = c_string(initializers[*index].fields.name())?;
        }
        Ok(Self {
            model: encoded.model.encode_to_vec(),
            weight_bytes,
            outside,
            directory: directory.map(Path::to_owned),
            files,
            external: external.into_iter().map(|(_, weight)| weight).collect(),
            is_aligned: memory.is_aligned,
            overridable: encoded.overridable,
            unfilled: has_derived.then(|| graph.clone()),
        })
    }

    /// Creates a session that a later write to a weight file cannot corrupt.
    pub fn load(&self, settings: Settings, options: &Options) -> Result<Loaded> {
        self.with_derived_weights(options, |filled| snapshot::load(filled, settings, options))
    }

    /// Creates and drops a session, for the optimized model that `settings` save. No weight is copied.
    pub fn optimize(&self, settings: Settings, options: &Options) -> Result<()> {
        self.with_derived_weights(options, |filled| filled.load_with_copies(settings, &[], Copier::Runtime)).map(drop)
    }

    fn with_derived_weights(&self, options: &Options, load: impl FnOnce(&Self) -> Result<Loaded>) -> Result<Loaded> {
        let Some(mut graph) = self.unfilled.clone() else { return load(self) };
        let mut spool = Spool::new(options)?;
        spool.fill(&mut graph)?;
        self.check_unchanged()?;
        let mut session = load(&Self::of(&graph)?)?;
        // Elsewhere the session keeps its mapping when the file is gone.
        if cfg!(windows) {
            session.keep(spool);
        }
        Ok(session)
    }

    /// Creates a session that has its own copy of the weights in `copied`, and maps the other weights that are in files.
    pub fn load_with_copies(&self, settings: Settings, copied: &[&ExternalWeight], copier: Copier) -> Result<Loaded> {
        let mut supplied: Vec<_> = self.external.iter().filter(|weight| weight.get_file().is_none()).collect();
        // One setting decides for all supplied weights, and those in memory should not be copied.
        let should_borrow = if supplied.is_empty() { copier == Copier::Library } else { self.is_aligned };
        let borrows = should_borrow && library::is_minor_version_at_least(FIRST_MINOR_VERSION_THAT_BORROWS);
        supplied.extend(copied);
        let tensors: Vec<&Stored> = supplied.iter().map(|weight| &weight.stored).collect();
        let data = if borrows {
            settings.set("session.use_external_initializer_file_buffers_directly", "1")?;
            snapshot::copy_to_memory(&tensors)?
        } else {
            tensors.iter().map(|tensor| tensor.bytes()).collect::<Result<_>>()?
        };
        add_initializers(&settings, &supplied, &data)?;
        if let Some(directory) = &self.directory {
            settings.set("session.model_external_initializers_file_folder_path", &directory.to_string_lossy())?;
        }
        let mut session = settings.load_bytes(&self.model)?;
        if borrows {
            session.keep(data);
        }

        // ONNX Runtime has opened the other weights' files by path, and the offsets hold only for the decoded files.
        let supplied: FxHashSet<_> = supplied.into_iter().map(std::ptr::from_ref).collect();
        let mapped = self.external.iter().filter(|weight| !supplied.contains(&std::ptr::from_ref(*weight)));
        if let Some(file) = mapped.filter_map(ExternalWeight::get_file).find(|file| !file.is_at_path()) {
            return Err(file.create_change_error());
        }
        self.check_unchanged().map(|()| session)
    }

    /// Fails if a weight file was modified in place.
    pub fn check_unchanged(&self) -> Result<()> {
        self.files.iter().try_for_each(|file| file.check_unchanged())
    }
}

/// `ort`'s own call for this takes only tensors that it owns. `data` must outlive the load, and a session that borrows it.
fn add_initializers(settings: &Settings, weights: &[&ExternalWeight], data: &[Bytes]) -> Result<()> {
    let mut values = Vec::new();
    for (weight, bytes) in weights.iter().zip(data) {
        values.push(value::borrow_bytes(weight.stored.element, &weight.stored.shape, bytes)?);
    }
    let names: Vec<_> = weights.iter().map(|weight| weight.name.as_ptr()).collect();
    let pointers: Vec<_> = values.iter().map(|value| value.get().cast_const()).collect();
    // SAFETY: both arrays have the stated length. ONNX Runtime copies the names, shares the values, and only reads their data.
    unsafe { call!(AddExternalInitializers(settings.get(), names.as_ptr(), pointers.as_ptr(), names.len())) }
}

/// The files that contain the weights of `graph`, or the sources of its derived weights.
pub(super) fn list_files(graph: &Graph) -> Vec<Arc<DataFile>> {
    let (mut files, mut seen) = (Vec::new(), FxHashSet::default());
    let mut add_file = |stored: &Stored| match &stored.data {
        Data::File { file, .. } if seen.insert(Arc::as_ptr(file)) => files.push(file.clone()),
        _ => {}
    };
    graph.body.for_each_constant(&mut |constant| match &constant.stored.data {
        Data::Derived(derived) => derived.for_each_origin(&mut add_file),
        _ => add_file(&constant.stored),
    });
    files
}

/// The large constants of a graph that lie in no file.
struct InMemory {
    bytes: usize,
    /// ONNX Runtime copies a weight that is not aligned, and the others would then keep the whole of a second copy alive.
    is_aligned: bool,
}

impl InMemory {
    fn of(graph: &Graph) -> Self {
        let mut found = Self { bytes: 0, is_aligned: true };
        graph.body.for_each_node(&mut |node| {
            for stored in node.inputs.iter().flatten().filter_map(|input| Some(&input.constant()?.stored)) {
                match &stored.data {
                    _ if !encode::can_be_external(stored) => {}
                    Data::Memory(bytes) => {
                        found.bytes += bytes.len();
                        found.is_aligned &= bytes.as_ptr().addr().is_multiple_of(stored.element.bits().div_ceil(8));
                    }
                    Data::Sparse(..) => found.bytes += stored.byte_size(),
                    Data::File { .. } | Data::Strings(_) | Data::Derived(_) => {}
                }
            }
        });
        found
    }
}
