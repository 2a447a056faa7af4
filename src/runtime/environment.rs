//! The environment that sessions are built in.
//!
//! ONNX Runtime has one for the whole process, and counts its users. `ort` lets only its first caller have a handle, so
//! a session that needs no handle leaves that to the host program.

use std::{
    ptr,
    sync::{Mutex, OnceLock, PoisonError},
};

use ort::environment::{Environment, EnvironmentBuilder};

use super::{
    api::{Owned, sys},
    library,
    load::Prepared,
    log,
    transfer::single_node,
};
use crate::{ElementType, Result};

static SHARED: OnceLock<Result<Shared>> = OnceLock::new();

/// ONNX Runtime's environment, whoever has made it.
pub(super) struct Shared {
    pub environment: Owned<sys::OrtEnv>,
    pub has_thread_pool: bool,
}

pub(super) fn is_open() -> bool {
    SHARED.get().is_some()
}

pub(super) fn shared() -> Result<&'static Shared> {
    SHARED.get_or_init(open).as_ref().map_err(Clone::clone)
}

fn open() -> Result<Shared> {
    library::load()?;
    retain_host_environment();
    let level = sys::OrtLoggingLevel::ORT_LOGGING_LEVEL_ERROR;
    // SAFETY: the arguments are valid. If the host program owns the environment, this is a counted reference to it.
    let environment = unsafe {
        let environment = create!(CreateEnvWithCustomLogger(log::receive, ptr::null_mut(), level, log::NAME.as_ptr()))?;
        call!(DisableTelemetryEvents(environment.get()))?;
        environment
    };
    Ok(Shared { has_thread_pool: has_thread_pool(&environment)?, environment })
}

/// Keeps the environment that the host program has built, if any, until the process ends. Our reference keeps ONNX Runtime's
/// environment alive, which would otherwise call the logger and the thread manager after `ort` has freed them.
///
/// `ort` has no accessor for its environment. But a tensor copy creates a session in it, which `ort` keeps in a static.
/// Without an environment the copy fails and has no effect.
fn retain_host_environment() {
    let tensor = ort::value::Tensor::from_array(([1], vec![0.0_f32]));
    drop(tensor.and_then(|tensor| tensor.to(ort::memory::AllocationDevice::CPU, 0)));
}

/// No call asks for this. But a session without threads of its own is refused at once where there is no pool.
fn has_thread_pool(environment: &Owned<sys::OrtEnv>) -> Result<bool> {
    let model = Prepared::of(&single_node("Identity", Some(ElementType::F32), None))?.model;
    // SAFETY: the pointers are live, and the model has the stated length.
    let session = unsafe {
        let options = create!(CreateSessionOptions())?;
        call!(DisablePerSessionThreads(options.get()))?;
        call!(SetSessionLogSeverityLevel(options.get(), sys::OrtLoggingLevel::ORT_LOGGING_LEVEL_FATAL as i32))?;
        create!(CreateSessionFromArray(environment.get(), model.as_ptr().cast(), model.len(), options.get()))
    };
    Ok(session.is_ok())
}

/// Keeps the host's environment for good. ONNX Runtime's outlives it through ours, and would call its freed logger.
pub(super) fn keep(environment: &Environment) {
    static KEPT: OnceLock<Environment> = OnceLock::new();
    KEPT.get_or_init(|| environment.clone());
}

/// Does what `ort::init` does, on the ONNX Runtime that this crate finds. Call it before the first session.
///
/// ```no_run
/// let environment = onnx_lift::environment_builder()?.with_name("my-service").build()?;
/// let options = onnx_lift::Options::new().environment(&environment);
/// # Ok::<(), onnx_lift::Error>(())
/// ```
pub fn environment_builder() -> Result<EnvironmentBuilder> {
    library::load().map(|()| ort::init().with_telemetry(false))
}

/// `ort`'s environment for this process, on the ONNX Runtime that this crate finds. The first call builds it.
///
/// `ort` allows only one. If your program builds its own, give that to [`Options::environment`](crate::Options::environment)
/// and do not call this.
pub fn environment() -> Result<Environment> {
    static OWN: Mutex<Option<Environment>> = Mutex::new(None);
    let mut own = OWN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(environment) = &*own {
        return Ok(environment.clone());
    }
    shared()?;
    let environment = environment_builder()?.build().map_err(|cause| {
        error!(Usage, "`ort` builds no environment ({cause}); give your program's to `Options::environment`")
            .with_source(cause)
    })?;
    Ok(own.insert(environment).clone())
}
