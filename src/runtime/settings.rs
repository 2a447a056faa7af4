//! ONNX Runtime's form of [`Options`], from which a session is built.

use std::path::Path;

use ort::{AsPointer, session::builder::SessionBuilder};

use super::{
    Arena, Optimization, Options,
    api::{Owned, c_path, c_string, sys},
    cuda::block_captures,
    environment,
    loaded::{Loaded, SessionHandle},
    providers,
};
use crate::{Device, Result, error::Context};

pub(super) struct Settings {
    handle: Handle,
    /// Whether the session can be on a GPU, where creating or releasing it must not overlap a CUDA graph capture.
    can_use_gpu: bool,
}

enum Handle {
    /// For a session with the user's environment or hook.
    Ort(SessionBuilder),
    /// For any other, since a builder would take `ort`'s only environment from the host program.
    Bare(Owned<sys::OrtSessionOptions>),
}

impl Settings {
    /// `profile` is the start of the path of the profiler's file.
    pub fn new(options: &Options, profile: Option<&Path>) -> Result<Self> {
        check_provider_options(options)?;
        let settings = Self { handle: Self::empty(options)?, can_use_gpu: !providers::is_surely_cpu(options) };
        settings.apply(options, profile)?;
        providers::append(&settings, options)?;
        let Handle::Ort(mut builder) = settings.handle else { return Ok(settings) };
        for hook in &options.hooks {
            builder = (hook.0)(builder).context(|| "the hook of `Options::configure`")?;
        }
        Ok(Self { handle: Handle::Ort(builder), ..settings })
    }

    /// A device or a count of threads that the options name wins over the environment's.
    fn empty(options: &Options) -> Result<Handle> {
        let environment = match &options.environment {
            Some(environment) => environment.clone(),
            None if options.hooks.is_empty() => return Self::bare(options),
            None => environment::environment()?,
        };
        let mut builder = SessionBuilder::new(&environment)?;
        if options.threads > 0 {
            builder = builder.with_independent_thread_pool().map_err(ort::Error::<()>::from)?;
        }
        if options.device != Device::Cpu {
            builder = builder.with_no_environment_execution_providers().map_err(ort::Error::<()>::from)?;
        }
        Ok(Handle::Ort(builder))
    }

    fn bare(options: &Options) -> Result<Handle> {
        let shares_threads = environment::shared()?.has_thread_pool && options.threads == 0;
        // SAFETY: the second call gets the live options.
        unsafe {
            let settings = create!(CreateSessionOptions())?;
            if shares_threads {
                call!(DisablePerSessionThreads(settings.get()))?;
            }
            Ok(Handle::Bare(settings))
        }
    }

    pub fn try_clone(&self) -> Result<Self> {
        let handle = match &self.handle {
            Handle::Ort(builder) => Handle::Ort(builder.clone()),
            // SAFETY: the options are live.
            Handle::Bare(options) => Handle::Bare(unsafe { create!(CloneSessionOptions(options.get())) }?),
        };
        Ok(Self { handle, can_use_gpu: self.can_use_gpu })
    }

    pub fn get(&self) -> *mut sys::OrtSessionOptions {
        match &self.handle {
            Handle::Ort(builder) => builder.ptr().cast_mut(),
            Handle::Bare(options) => options.get(),
        }
    }

    fn apply(&self, options: &Options, profile: Option<&Path>) -> Result<()> {
        use sys::GraphOptimizationLevel::*;
        let level = match options.optimization {
            Optimization::None => ORT_DISABLE_ALL,
            Optimization::Basic => ORT_ENABLE_BASIC,
            Optimization::Extended => ORT_ENABLE_EXTENDED,
            Optimization::All => ORT_ENABLE_ALL,
        };
        // SAFETY: each call gets the live options, and strings that outlive it.
        unsafe {
            call!(SetSessionGraphOptimizationLevel(self.get(), level))?;
            call!(SetIntraOpNumThreads(self.get(), options.threads.into()))?;
            // Errors come back as a status, and would otherwise be logged as well. The user's environment has its own level.
            if options.environment.is_none() {
                call!(SetSessionLogSeverityLevel(self.get(), sys::OrtLoggingLevel::ORT_LOGGING_LEVEL_FATAL as i32))?;
            }
            if options.arena == Arena::Off {
                call!(DisableCpuMemArena(self.get()))?;
            }
            // A pattern is one block for all tensors of a run, which any one output would keep alive.
            if options.arena != Arena::Keep {
                call!(DisableMemPattern(self.get()))?;
            }
            if let Some(prefix) = profile {
                call!(EnableProfiling(self.get(), c_path(prefix).as_ptr()))?;
            }
            for library in &options.custom_operators {
                let path = c_path(&std::path::absolute(library)?);
                call!(RegisterCustomOpsLibrary_V2(self.get(), path.as_ptr())).in_file(library)?;
            }
        }
        if let Some(spinning) = options.spinning {
            self.set("session.intra_op.allow_spinning", if spinning { "1" } else { "0" })?;
        }
        if !providers::is_surely_cpu(options) {
            self.set("session.record_ep_graph_assignment_info", "1")?;
        }
        Ok(())
    }

    pub fn set(&self, key: &str, value: &str) -> Result<()> {
        let (key, value) = (c_string(key)?, c_string(value)?);
        // SAFETY: the options are live, and the strings are copied.
        unsafe { call!(AddSessionConfigEntry(self.get(), key.as_ptr(), value.as_ptr())) }
    }

    /// Fixes a symbolic dimension of the inputs.
    pub fn override_dimension(&self, name: &str, size: usize) -> Result<()> {
        let name = c_string(name)?;
        // SAFETY: the options are live, and the name is copied.
        unsafe { call!(AddFreeDimensionOverrideByName(self.get(), name.as_ptr(), size as i64)) }
    }

    /// Releases that do not know this key ignore it.
    pub fn pack_in_parallel(&self) -> Result<()> {
        self.set("session.prepack.enable_parallel", "1")
    }

    /// Has the optimised graph written to this path.
    pub fn save_to(&self, path: &Path) -> Result<()> {
        // SAFETY: the options are live, and the path is copied.
        unsafe { call!(SetOptimizedModelFilePath(self.get(), c_path(path).as_ptr())) }
    }

    pub fn load_file(self, path: &Path) -> Result<Loaded> {
        let _guard = self.can_use_gpu.then(block_captures);
        let session = match self.handle {
            Handle::Ort(mut builder) => SessionHandle::Ort(builder.commit_from_file(path)?),
            Handle::Bare(options) => {
                let environment = environment::shared()?.environment.get();
                // SAFETY: the pointers are live for the call.
                SessionHandle::Bare(unsafe {
                    create!(CreateSession(environment, c_path(path).as_ptr(), options.get()))
                }?)
            }
        };
        Ok(Loaded::new(session, self.can_use_gpu))
    }

    pub fn load_bytes(self, model: &[u8]) -> Result<Loaded> {
        let _guard = self.can_use_gpu.then(block_captures);
        let session = match self.handle {
            Handle::Ort(mut builder) => SessionHandle::Ort(builder.commit_from_memory(model)?),
            Handle::Bare(options) => {
                let (environment, start) = (environment::shared()?.environment.get(), model.as_ptr().cast());
                // SAFETY: the pointers are live, and ONNX Runtime copies the bytes.
                SessionHandle::Bare(unsafe {
                    create!(CreateSessionFromArray(environment, start, model.len(), options.get()))
                }?)
            }
        };
        Ok(Loaded::new(session, self.can_use_gpu))
    }
}

/// ONNX Runtime's own CUDA graphs read the buffers of the first run, whatever inputs a later run is given.
fn check_provider_options(options: &Options) -> Result<()> {
    for key in ["enable_cuda_graph", "trt_cuda_graph_enable"] {
        if options.provider_options.get(key).is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false")) {
            bail!(
                Usage,
                "the provider option `{key}` makes runs ignore new inputs; use `Options::max_cuda_graphs` or --max-cuda-graphs instead"
            );
        }
    }
    Ok(())
}
