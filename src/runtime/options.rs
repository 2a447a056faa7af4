//! How a session is set up.

use std::{
    collections::BTreeMap,
    fmt,
    hash::Hash,
    panic::{RefUnwindSafe, UnwindSafe},
    path::PathBuf,
    sync::Arc,
};

use ort::{environment::Environment, session::builder::SessionBuilder};

use super::{early::Early, environment, library};
use crate::{Device, Plan};

/// How much ONNX Runtime rewrites a graph. Results can shift in their last bits from one level to another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "runner", derive(clap::ValueEnum))]
pub enum Optimization {
    /// Run the graph as it is.
    None,
    /// Fold constants and drop redundant nodes.
    Basic,
    /// Also fuse operators.
    Extended,
    /// Also change the memory layout.
    #[default]
    All,
}

/// What becomes of the memory that a run has used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Arena {
    /// The session keeps it for later runs, and so stays as large as its largest run has made it.
    #[default]
    Keep,
    /// After each run, the session frees the blocks that no tensor uses, on the host and on a CUDA device.
    Shrink,
    /// There is no arena on the host: each tensor is freed as soon as nothing holds it.
    Off,
}

/// A function of the user's that changes `ort`'s builder.
#[derive(Clone)]
pub(super) struct Hook(pub Arc<dyn Fn(SessionBuilder) -> ort::Result<SessionBuilder> + Send + Sync>);

impl fmt::Debug for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Hook")
    }
}

/// The settings of a [`Session`](crate::Session). A [`Device`] converts into the defaults on that device.
///
/// ```
/// use onnx_lift::{Device, Options};
///
/// let options = Options::new().device(Device::Cpu).threads(4).cache("/var/cache/my-service");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(super) device: Device,
    pub(super) threads: u16,
    pub(super) optimization: Optimization,
    pub(super) cache: Option<PathBuf>,
    pub(super) cache_limit: u64,
    pub(super) snapshot_limit: u64,
    pub(super) profile: bool,
    pub(super) arena: Arena,
    pub(super) max_cuda_graphs: usize,
    pub(super) spinning: Option<bool>,
    pub(super) provider_options: BTreeMap<String, String>,
    pub(super) environment: Option<Environment>,
    pub(super) hooks: Vec<Hook>,
    pub(super) early: Option<Arc<Early>>,
    pub(super) plan: Option<Plan>,
    pub(super) custom_operators: Vec<PathBuf>,
}

impl Options {
    pub(crate) const DEFAULT_MAX_CUDA_GRAPHS: usize = 0;

    /// The CPU, ONNX Runtime's own choice of threads, every optimisation, and no start cache.
    pub fn new() -> Self {
        Self {
            device: Device::Cpu,
            threads: 0,
            optimization: Optimization::All,
            cache: None,
            cache_limit: 8 << 30,
            snapshot_limit: 2 << 30,
            profile: false,
            arena: Arena::Keep,
            max_cuda_graphs: Self::DEFAULT_MAX_CUDA_GRAPHS,
            spinning: None,
            provider_options: BTreeMap::new(),
            environment: None,
            hooks: Vec::new(),
            early: None,
            plan: None,
            custom_operators: Vec::new(),
        }
    }

    /// Where the model runs. A device that cannot be used is an error.
    pub fn device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// Sets an option of the device's execution provider, such as `use_tf32` for CUDA or `device_type` for OpenVINO.
    pub fn provider_option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.provider_options.insert(key.into(), value.into());
        self
    }

    /// The threads that one run uses. With 0 they are those of the environment's pool, or else one for each physical core.
    pub fn threads(self, threads: u16) -> Self {
        Self { threads, ..self }
    }

    /// How much ONNX Runtime rewrites the graph.
    pub fn optimization(self, optimization: Optimization) -> Self {
        Self { optimization, ..self }
    }

    /// Keeps the optimised graph in this folder, so that later starts on the CPU are faster and take less memory.
    pub fn cache(self, folder: impl Into<PathBuf>) -> Self {
        Self { cache: Some(folder.into()), ..self }
    }

    /// The bytes that the start cache may take; the default is 8 GiB. The entries used longest ago go first.
    pub fn cache_limit(self, cache_limit: u64) -> Self {
        Self { cache_limit, ..self }
    }

    /// The maximum number of bytes that a session copies out of its weight files; the default is 2 GiB.
    ///
    /// With a copy, the session is unaffected by later writes to those files. A session that would need more keeps the files
    /// mapped, and its runs fail once a file is modified. A session from the start cache needs no copy.
    pub fn snapshot_limit(self, snapshot_limit: u64) -> Self {
        Self { snapshot_limit, ..self }
    }

    /// Rewrites the model as a plan says, in place of any plan that its source names. [`Plan::default`] rewrites nothing.
    pub fn plan(self, plan: Plan) -> Self {
        Self { plan: Some(plan), ..self }
    }

    /// Times every operator, for [`Session::profile`](crate::Session::profile).
    pub fn profile(self, profile: bool) -> Self {
        Self { profile, ..self }
    }

    /// Registers a shared library of custom operators. Its code runs in this process.
    pub fn custom_operators(mut self, library: impl Into<PathBuf>) -> Self {
        self.custom_operators.push(library.into());
        self
    }

    /// What becomes of the memory that a run has used.
    pub fn arena(self, arena: Arena) -> Self {
        Self { arena, ..self }
    }

    /// The maximum number of input shapes for which a session on CUDA keeps a CUDA graph. The default is 0, which
    /// turns replay off. Each graph has its own copy of the weights in GPU memory.
    pub fn max_cuda_graphs(self, max_cuda_graphs: usize) -> Self {
        Self { max_cuda_graphs, ..self }
    }

    /// Whether the session's own threads spin while they wait for work, which saves latency and burns idle time.
    pub fn spinning(self, spinning: bool) -> Self {
        Self { spinning: Some(spinning), ..self }
    }

    /// Builds the session in your program's `ort` environment, so that it takes that one's execution providers too.
    ///
    /// The environment then lives until the program ends.
    pub fn environment(self, environment: &Environment) -> Self {
        environment::keep(environment);
        Self { environment: Some(environment.clone()), ..self }
    }

    /// Hands you `ort`'s builder once the other options are set on it. The hook may be called more than once.
    ///
    /// Such a session uses no start cache, since nothing tells which settings the hook has made. Without
    /// [`environment`](Self::environment), it is built in [the crate's own](crate::environment).
    ///
    /// ```
    /// let options = onnx_lift::Options::new()
    ///     .configure(|builder| Ok(builder.with_flush_to_zero()?.with_dimension_override("batch", 1)?));
    /// ```
    pub fn configure(
        mut self,
        hook: impl Fn(SessionBuilder) -> ort::Result<SessionBuilder> + Send + Sync + 'static,
    ) -> Self {
        self.hooks.push(Hook(Arc::new(hook)));
        self
    }

    /// Calls `start`, which traces a source and starts it with the options that it gets, while another thread does what
    /// needs no graph. `model` tells this start from the program's others.
    pub(crate) fn while_preparing<T>(mut self, model: impl Hash, start: impl FnOnce(&Self) -> T) -> T {
        self.early = Early::begin(&self, model);
        if self.early.as_ref().is_some_and(|early| early.is_opening()) {
            return start(&self);
        }
        library::while_loading(|| start(&self))
    }

    pub(crate) fn has_provider_option(&self, key: &str) -> bool {
        self.provider_options.contains_key(key)
    }

    /// Adds the provider options of `plan`, except those that are already set.
    pub(crate) fn with_provider_options_of(mut self, plan: &Plan) -> Self {
        if matches!(self.device, Device::Cuda(_)) {
            for (key, value) in &plan.cuda_options {
                self.provider_options.entry(key.clone()).or_insert_with(|| value.clone());
            }
        }
        self
    }

    /// Has CUDA compute in full floats, unless the options ask for TF32.
    pub(crate) fn without_tf32(mut self) -> Self {
        if matches!(self.device, Device::Cuda(_)) {
            self.provider_options.entry("use_tf32".into()).or_insert("0".into());
        }
        self
    }
}

// A start only reads its options.
impl UnwindSafe for Options {}
impl RefUnwindSafe for Options {}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}

impl From<Device> for Options {
    fn from(device: Device) -> Self {
        Self::new().device(device)
    }
}
