//! The tensors of a weights file, by their names in the original model.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Origin;
use crate::{
    ElementType, Result,
    error::{Context, quoted},
    files::{DataFile, folder_of},
    graph::{
        Data, Graph, Stored,
        decode::{Decoded, decode_bytes, decode_file_for},
        export::as_exported,
        fingerprint::{Fingerprint, Version},
        proto::ModelProto,
        shapes::{DeclaredShapes, declares_inner_shapes},
    },
    tensor::safetensors::{self, Contents},
    tidy::tidy_with_all_constraints,
};

#[derive(Clone, Default)]
pub(super) struct Store {
    tensors: FxHashMap<String, Arc<Stored>>,
    /// The names of the tensors that an override has changed.
    pub overridden: FxHashSet<String>,
    aliases: FxHashMap<&'static str, &'static str>,
    /// A source without one was written by hand, and takes any weights that fit.
    fingerprint: Option<Fingerprint>,
    /// The fingerprint of what the source traces to until it is edited.
    unedited: Option<Fingerprint>,
    is_tidied: bool,
    /// Whether the file is a safetensors file without a fingerprint, so that only its names and shapes can be checked.
    is_checkpoint: bool,
    /// Whether it has zeros for every name, so that a source can be traced without its weights.
    makes_up_weights: bool,
    /// The original's metadata, for an export.
    pub header: ModelProto,
    pub shapes: Arc<DeclaredShapes>,
    pub folder: PathBuf,
    /// The file that was opened comes first.
    pub files: Vec<PathBuf>,
}

/// What came of reading a sound file.
pub(super) enum Opened {
    Fitting(Store),
    /// It belongs to another graph. Only a model holds that graph.
    Other(Store, Option<Box<Graph>>),
}

impl Store {
    pub fn open(path: &Path, origin: &Origin) -> Result<Opened> {
        let file = Arc::new(DataFile::open(path)?);
        let store = Self { folder: folder_of(path).to_owned(), files: vec![path.to_owned()], ..Self::empty(origin)? };
        let mut opened = if safetensors::is_safetensors(file.bytes()?) {
            store.with_safetensors(file.bytes()?, Some(&file)).in_file(path)?
        } else {
            let mut model = decode_file_for(path, store.version())?;
            model.graph.body.for_each_constant_mut(&mut |constant| {
                if constant.is_literal() && store.fingerprint.is_none() {
                    copy_unchecked_data(&mut constant.stored);
                }
            });
            // The decoded fields are slices of the mapping.
            model.header = ModelProto::decode(&*model.header.encode_to_vec())
                .map_err(|error| error!(Model, "{}: invalid metadata ({error})", path.display()))?;
            store.with_model(model)?
        };
        if let Opened::Fitting(store) = &mut opened {
            store
                .tensors
                .values_mut()
                .filter(|tensor| tensor.element == ElementType::String)
                .for_each(copy_unchecked_data);
        }
        Ok(opened)
    }

    pub fn from_bytes(bytes: Bytes, origin: &Origin) -> Result<Opened> {
        let store = Self::empty(origin)?;
        if safetensors::is_safetensors(&bytes) {
            return store.with_safetensors(&bytes, None);
        }
        let model = decode_bytes(bytes, store.version())?;
        store.with_model(model)
    }

    pub fn with_overrides(mut self, path: &Path) -> Result<Self> {
        let file = Arc::new(DataFile::open(path)?);
        let (contents, fits) = self.read_safetensors(file.bytes()?, Some(&file)).in_file(path)?;
        if !fits {
            bail!(Weights, "{}: these are the weights of another graph than the source's", path.display());
        }
        for new in contents.tensors {
            let (path, name) = (path.display(), quoted(&new.name));
            let Some(old) = self.tensors.get_mut(&new.name) else {
                bail!(Weights, "{path}: {name} names no weight of the model; `onnx-lift inspect` lists them");
            };
            if (old.element, &old.shape) != (new.element, &new.shape) {
                bail!(Weights, "{path}: weight {name}: expected {}, found {}", old.describe(), new.describe());
            }
            if old.bytes()? != new.bytes()? || old.as_strings() != new.as_strings() {
                self.overridden.insert(new.name.clone());
            }
            *old = Arc::new(new);
            copy_unchecked_data(old);
        }
        self.files.push(path.to_owned());
        Ok(self)
    }

    /// The same store, which gives zeros of the shape that is asked for in place of an error.
    pub fn making_up_weights(self) -> Self {
        Self { makes_up_weights: true, ..self }
    }

    /// How messages refer to it.
    pub fn name(&self) -> String {
        self.files.first().map_or("the weights in memory".into(), |path| path.display().to_string())
    }

    pub fn version(&self) -> Version {
        self.fingerprint.map_or(Version::CURRENT, |fingerprint| fingerprint.version)
    }

    /// Whether a graph that was traced from the source is still the one that was lifted.
    pub fn is_original(&self, graph: &Graph) -> bool {
        self.unedited.is_none_or(|unedited| unedited.matches(Fingerprint::of(graph, self.version())))
    }

    /// A weight of a checkpoint that is in a layer beyond those that `graph` uses.
    pub fn find_extra_layer<'a>(&'a self, graph: &'a Graph) -> Option<&'a str> {
        let used = self.is_checkpoint.then(|| graph.body.weights())?.into_iter().map(|weight| &*weight.name);
        super::extra_layers::find_extra_layer(used, self.tensors.keys().map(String::as_str))
    }

    pub fn get(&self, name: &str, element: Option<ElementType>, shape: &[i64]) -> Result<Arc<Stored>> {
        let found = self.find(name, element, shape);
        let (Err(_), true, Some(element)) = (&found, self.makes_up_weights, element) else { return found };
        let data = Data::Sparse(Box::new(Stored::new(element, vec![0], Bytes::new())), Vec::new());
        let shape = shape.iter().map(|&size| size.unsigned_abs() as usize).collect();
        Ok(Arc::new(Stored { name: self.original_name(name).into(), element, shape, data }))
    }

    fn find(&self, name: &str, element: Option<ElementType>, shape: &[i64]) -> Result<Arc<Stored>> {
        let Some(stored) = self.tensors.get(self.original_name(name)) else {
            bail!(
                Weights,
                "{}: there is no weight {}; `onnx-lift inspect` lists a model's weights",
                self.name(),
                quoted(name)
            );
        };
        let element = element.unwrap_or(stored.element);
        if stored.element != element || !stored.shape.iter().map(|&size| size as i64).eq(shape.iter().copied()) {
            bail!(
                Weights,
                "{}: weight {}: expected {element}{shape:?}, found {}",
                self.name(),
                quoted(name),
                stored.describe()
            );
        }
        Ok(stored.clone())
    }

    fn empty(origin: &Origin) -> Result<Self> {
        if origin.is_damaged() {
            bail!(
                Source,
                "the fingerprint in `ORIGIN` is damaged, or from a later release; restore it, or upgrade onnx-lift"
            );
        }
        let (aliases, is_tidied) = (origin.aliases.iter().copied().collect(), origin.is_tidied());
        Ok(Self { aliases, fingerprint: origin.original(), unedited: origin.unedited(), is_tidied, ..Self::default() })
    }

    fn original_name<'a>(&self, name: &'a str) -> &'a str {
        self.aliases.get(name).copied().unwrap_or(name)
    }

    fn with_model(mut self, model: Decoded) -> Result<Opened> {
        let is_lifted_from = self.accepts(Some(model.fingerprint()));
        // A source without a fingerprint may load what a newer or older lift would hold as a literal.
        let takes_literals = self.fingerprint.is_none();
        model.graph.body.for_each_constant(&mut |constant| {
            if !constant.is_literal() || takes_literals && !constant.stored.name.is_empty() {
                self.tensors.insert(constant.stored.name.clone(), constant.stored.clone());
            }
        });
        self.files = model.files;
        let export = (!is_lifted_from).then(|| as_exported(&model.graph)).filter(|graph| self.is_original(graph));
        let fits = is_lifted_from || export.is_some();
        // Tidying takes time, and serves here only to carry over declared shapes or to explain a mismatch.
        let needs_tidying = self.is_tidied && (!fits || declares_inner_shapes(&model.graph));
        let graph = match export {
            Some(graph) => graph,
            None if needs_tidying => tidy_with_all_constraints(&model.graph)?.unwrap_or(model.graph),
            None => model.graph,
        };
        let store = Self { header: model.header, shapes: DeclaredShapes::of(&graph).into(), ..self };
        Ok(if fits { Opened::Fitting(store) } else { Opened::Other(store, Some(Box::new(graph))) })
    }

    fn with_safetensors(mut self, bytes: &Bytes, file: Option<&Arc<DataFile>>) -> Result<Opened> {
        let (Contents { tensors, model, .. }, fits) = self.read_safetensors(bytes, file)?;
        self.is_checkpoint = model.is_none();
        if let Some(model) = model {
            (self.header, self.shapes) = (model.header, model.shapes.into());
        }
        self.tensors = tensors.into_iter().map(|stored| (stored.name.clone(), Arc::new(stored))).collect();
        Ok(if fits { Opened::Fitting(self) } else { Opened::Other(self, None) })
    }

    /// The tensors under their names in the original model, and whether they may be those of the source's graph.
    fn read_safetensors(&self, bytes: &Bytes, file: Option<&Arc<DataFile>>) -> Result<(Contents, bool)> {
        let mut contents = safetensors::read(bytes, file)?;
        let mut given: FxHashMap<String, String> = FxHashMap::default();
        for stored in &mut contents.tensors {
            let original =
                contents.aliases.get(&stored.name).map_or_else(|| self.original_name(&stored.name), String::as_str);
            let original = original.to_owned();
            if let Some(other) = given.insert(original.clone(), stored.name.clone()) {
                bail!(Weights, "{} and {} name the same weight; remove one", quoted(other), quoted(&stored.name));
            }
            stored.name = original;
        }
        let Some(notes) = &mut contents.model else { return Ok((contents, true)) };
        let written = Fingerprint::parse(&notes.fingerprint);
        let for_version_1 =
            notes.for_version_1.take().filter(|earlier| self.accepts(Fingerprint::parse(&earlier.fingerprint)));
        let fits = self.accepts(written)
            || written.zip(self.unedited).is_some_and(|(written, own)| written.matches(own))
            || for_version_1.is_some()
            || self.may_differ_only_in_roles(written, &contents);
        contents.tensors.extend(for_version_1.into_iter().flat_map(|earlier| earlier.weights));
        Ok((contents, fits))
    }

    fn accepts(&self, found: Option<Fingerprint>) -> bool {
        self.fingerprint.is_none_or(|own| found.is_some_and(|found| found.matches(own)))
    }

    /// A file of version 1 that holds a mask's fill value as a weight cannot have the fingerprint of a newer source.
    /// It is then checked like a file from elsewhere, and must also give each made-up name to the same layer.
    fn may_differ_only_in_roles(&self, written: Option<Fingerprint>, contents: &Contents) -> bool {
        let is_now_literal =
            |stored: &Stored| stored.element.is_float() && stored.count() == 1 && !stored.shape.is_empty();
        let agrees =
            |(key, original): (&String, &String)| self.aliases.get(key.as_str()).is_none_or(|own| own == original);
        self.version() != Version::One
            && written.is_some_and(|written| written.version == Version::One)
            && contents.tensors.iter().any(is_now_literal)
            && contents.aliases.iter().all(agrees)
    }
}

/// Copies strings and literals, which are slices of the mapping that are read without a check for a modified file.
fn copy_unchecked_data(tensor: &mut Arc<Stored>) {
    let data = match &tensor.data {
        Data::Strings(strings) => Data::Strings(strings.iter().map(|string| Bytes::copy_from_slice(string)).collect()),
        Data::Memory(bytes) => Data::Memory(Bytes::copy_from_slice(bytes)),
        _ => return,
    };
    let Stored { name, element, shape, .. } = &**tensor;
    *tensor = Arc::new(Stored { name: name.clone(), element: *element, shape: shape.clone(), data });
}
