//! Finds a source's weights by name.

mod extra_layers;
mod home;
mod mismatch;
mod origin;
mod store;

use std::{
    fmt,
    marker::PhantomData,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;

pub(crate) use self::home::{Home, LoadedModule};
pub use self::origin::Origin;
use self::store::{Opened, Store};
use crate::{
    AnyTensor, Element, Result, Shape, Tensor,
    error::quoted,
    graph::{
        Constant, Role, Site, Stored,
        proto::ModelProto,
        recording::{Probes, Recording},
        shapes::DeclaredShapes,
    },
};

/// Loads a source from weights, and traces it.
pub(crate) type Tracer = fn(&Weights, Probes) -> Result<Recording>;

/// A stored tensor of a model. It points into the mapped file; `&weight` is an operand.
pub struct Weight<T> {
    pub(crate) constant: Constant,
    /// The shapes that its file declares.
    pub(crate) shapes: Arc<DeclaredShapes>,
    pub(crate) home: Option<Arc<Home>>,
    element: PhantomData<fn() -> T>,
}

impl<T: Element> Weight<T> {
    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.constant.stored.shape
    }

    /// A copy of the data.
    pub fn to_tensor(&self) -> Result<Tensor<'static, T>> {
        AnyTensor::from_stored(&self.constant.stored)?.into_typed()
    }

    /// A weight with a copy of this data. An export gives it this name.
    pub fn from_tensor(name: &str, tensor: &Tensor<'_, T>) -> Result<Self> {
        let constant =
            Constant { stored: Arc::new(Stored { name: name.into(), ..tensor.to_stored()? }), role: Role::Weight };
        Ok(Self { constant, shapes: Arc::default(), home: None, element: PhantomData })
    }

    /// The same weight, under its name and in its module, with a copy of other data of its type and shape.
    pub fn with_data(&self, tensor: &Tensor<'_, T>) -> Result<Self> {
        let (old, new) = (&self.constant.stored, tensor.to_stored()?);
        if (old.element, &old.shape) != (new.element, &new.shape) {
            bail!(Weights, "weight {}: expected {}, found {}", quoted(&old.name), old.describe(), new.describe());
        }
        let constant = Constant { stored: Arc::new(Stored { name: old.name.clone(), ..new }), ..self.constant.clone() };
        Ok(Self { constant, shapes: Arc::default(), home: self.home.clone(), element: PhantomData })
    }
}

impl<T> Clone for Weight<T> {
    fn clone(&self) -> Self {
        Self {
            constant: self.constant.clone(),
            shapes: self.shapes.clone(),
            home: self.home.clone(),
            element: PhantomData,
        }
    }
}

impl<T> fmt::Debug for Weight<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "weight {} {}", quoted(&self.constant.stored.name), self.constant.stored.describe())
    }
}

/// The weights in a file, seen from under a prefix of their names.
///
/// A file is mapped and not read. If it is modified in place afterwards, starting a session from these weights is an error.
/// A session that has started keeps its results, or fails if it exceeds its
/// [`snapshot_limit`](crate::Options::snapshot_limit).
///
/// ```no_run
/// # use onnx_lift::prelude::*;
/// # fn example<Model: Lifted>() -> Result<()> {
/// let weights = Model::open_weights("model.onnx")?.with_overrides("tuned.safetensors")?;
/// let session = Model::load(&weights)?.start(Device::Cpu)?;
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
pub struct Weights {
    store: Arc<Store>,
    prefix: String,
    /// What `{}` stands for in a name.
    number: i64,
    module: Arc<LoadedModule>,
}

impl Weights {
    /// Maps an ONNX model, which must have the graph that `origin` describes, or a safetensors file.
    ///
    /// [`Lifted::open_weights`](crate::Lifted::open_weights) does the same, and can also say how another graph differs.
    pub fn open(path: impl AsRef<Path>, origin: &Origin) -> Result<Self> {
        Self::of(Store::open(path.as_ref(), origin)?, None)
    }

    /// Opens the weights for a source that `trace` traces, so that an error can say how a graph differs.
    pub(crate) fn open_for(path: &Path, origin: &Origin, trace: Tracer) -> Result<Self> {
        Self::of(Store::open(path, origin)?, Some(trace))
    }

    /// Reads the same from memory, such as a `Vec<u8>` or `include_bytes!`. A model must have no external data.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + 'static, origin: &Origin) -> Result<Self> {
        Self::of(Store::from_bytes(Bytes::from_owner(bytes), origin)?, None)
    }

    /// The weights that `--embed` put into the program.
    pub fn embedded(origin: &Origin) -> Result<Self> {
        let bytes = origin.embedded.ok_or_else(|| error!(Weights, "no weights are embedded; lift with `--embed`"))?;
        Self::from_bytes(bytes, origin)
    }

    /// Fails if a checkpoint has more layers than an unedited source.
    pub(crate) fn check_layer_count(&self, recording: &Recording) -> Result<()> {
        match self.store.find_extra_layer(&recording.graph) {
            Some(name) if !recording.is_edited() => bail!(
                Weights,
                "{}: weight {} belongs to a layer that the source does not have; lift the deeper model, or remove the extra layers from the file",
                self.store.name(),
                quoted(name)
            ),
            _ => Ok(()),
        }
    }

    /// Replaces the weights that a safetensors file names. A name that no weight has is an error.
    pub fn with_overrides(self, path: impl AsRef<Path>) -> Result<Self> {
        let store = Arc::unwrap_or_clone(self.store).with_overrides(path.as_ref())?;
        Ok(Self { store: Arc::new(store), ..self })
    }

    /// The weights whose names go on with `name` and a dot.
    #[track_caller]
    pub fn at(&self, name: impl fmt::Display) -> Self {
        self.inside(self.whole_name(&name.to_string()) + ".", Site::caller())
    }

    /// The same weights, with this number in place of `{}` in the names that follow.
    pub fn numbered(&self, number: i64) -> Self {
        Self { number, ..self.clone() }
    }

    /// The number that stands for `{}`, which is that of the item in [`list`](Self::list).
    pub fn number(&self) -> i64 {
        self.number
    }

    /// The same weights without a prefix, for one that several modules share.
    pub fn root(&self) -> Self {
        Self { prefix: String::new(), ..self.clone() }
    }

    /// The weight of this name, which must have this type and shape.
    #[inline(never)]
    #[track_caller]
    pub fn load<T: Element, const RANK: usize>(&self, name: &str, shape: [i64; RANK]) -> Result<Weight<T>> {
        let name = self.whole_name(name);
        let stored = self.store.get(&name, T::TYPE, &shape)?;
        let home = Some(Arc::new(Home { module: self.module.clone(), key: name, site: Site::caller() }));
        // The shapes were declared for the values that the file has.
        let shapes =
            if self.store.overridden.contains(&stored.name) { Arc::default() } else { self.store.shapes.clone() };
        Ok(Weight { constant: Constant { stored, role: Role::Weight }, shapes, home, element: PhantomData })
    }

    /// A weight that is the default of an input, so that [`Session::run_named`](crate::Session::run_named) may override
    /// it with a tensor of the shape `admitted`.
    #[track_caller]
    pub fn input<T: Element, const RANK: usize>(
        &self,
        name: &str,
        shape: [i64; RANK],
        admitted: impl Into<Shape>,
    ) -> Result<Weight<T>> {
        let mut weight = self.load(name, shape)?;
        weight.constant.role = Role::Input(Arc::new(admitted.into()));
        Ok(weight)
    }

    /// Loads a module for each number, from the weights under `name` with that number in place of `{}`.
    #[track_caller]
    pub fn list<M>(&self, name: &str, numbers: Range<i64>, load: impl Fn(&Self) -> Result<M>) -> Result<Vec<M>> {
        let mut modules = Vec::new();
        for number in numbers {
            let item = self.numbered(number);
            let prefix = if name.is_empty() { item.prefix.clone() } else { item.whole_name(name) + "." };
            modules.push(load(&item.inside(prefix, Site::caller()))?);
        }
        Ok(modules)
    }

    /// The weights in a safetensors file beside this one, such as those of a new head.
    pub fn beside(&self, file: impl AsRef<Path>) -> Result<Self> {
        Self::open(self.store.folder.join(file), &Origin::new("", "", &[]))
    }

    fn of(opened: Opened, trace: Option<Tracer>) -> Result<Self> {
        match opened {
            Opened::Fitting(store) => Ok(Self::in_store(store)),
            Opened::Other(store, graph) => Err(mismatch::explain(store, graph.as_deref(), trace)),
        }
    }

    fn in_store(store: Store) -> Self {
        Self { store: Arc::new(store), ..Self::default() }
    }

    pub(crate) fn shapes(&self) -> &Arc<DeclaredShapes> {
        &self.store.shapes
    }

    /// The view that the `load` at `site` makes for one of its modules.
    fn inside(&self, prefix: String, site: Site) -> Self {
        let module = LoadedModule::inside(&self.module, prefix.trim_end_matches('.'), site);
        Self { store: self.store.clone(), prefix, number: self.number, module }
    }

    fn whole_name(&self, name: &str) -> String {
        self.prefix.clone() + &name.replace("{}", &self.number.to_string())
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.store.folder
    }

    pub(crate) fn header(&self) -> &ModelProto {
        &self.store.header
    }

    pub(crate) fn files(&self) -> &[PathBuf] {
        &self.store.files
    }
}

impl fmt::Debug for Weights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Weights").field("files", &self.files()).field("prefix", &self.prefix).finish_non_exhaustive()
    }
}
