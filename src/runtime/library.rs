//! Finds and loads ONNX Runtime.

#[cfg(feature = "runtime")]
pub(crate) mod nvidia;

#[cfg(feature = "runtime")]
use std::path::Path;
use std::{env, path::PathBuf, sync::OnceLock, thread};

use super::{api, environment};
use crate::Result;

/// The folder for what onnx-lift keeps between runs.
pub(crate) fn user_cache() -> Result<PathBuf> {
    let chosen =
        env::var_os("ONNX_LIFT_CACHE").filter(|folder| !folder.is_empty()).map(std::path::absolute).transpose()?;
    let folder = chosen.or_else(|| Some(dirs::cache_dir()?.join("onnx-lift")));
    folder.ok_or_else(|| error!(Io, "there is no home folder for a cache; set ONNX_LIFT_CACHE"))
}

/// The name of the library's file on this system.
pub(crate) fn file_name() -> String {
    format!("{}onnxruntime{}", env::consts::DLL_PREFIX, env::consts::DLL_SUFFIX)
}

/// Where `onnx-lift runtime install` puts the library.
pub(crate) fn install_folder() -> Result<PathBuf> {
    Ok(user_cache()?.join("runtime"))
}

/// The library that is used, and why that one.
#[cfg(feature = "runtime")]
pub(crate) fn locate() -> (PathBuf, &'static str) {
    if let Some(path) = env::var_os("ORT_DYLIB_PATH").filter(|path| !path.is_empty()) {
        return (path.into(), "named by ORT_DYLIB_PATH");
    }
    let beside = env::current_exe().ok().map(|program| (program.with_file_name(file_name()), "beside the program"));
    let installed = install_folder().ok().map(|folder| (folder.join(file_name()), "in the user's cache"));
    let found = beside.into_iter().chain(installed).find(|(path, _)| path.exists());
    found.unwrap_or_else(|| (file_name().into(), "on the system's library path"))
}

/// Loads the library if need be. Every other call into ONNX Runtime comes after this one.
pub(super) fn load() -> Result<()> {
    static LOADED: OnceLock<Result<()>> = OnceLock::new();
    LOADED.get_or_init(open).clone()
}

/// Returns the absolute path of the directory from which ONNX Runtime was loaded, and where it searches for providers.
#[cfg(feature = "runtime")]
pub(crate) fn get_directory() -> Result<PathBuf> {
    load()?;
    let mut path = std::path::absolute(query_loaded_path().unwrap_or_else(|| locate().0))?;
    path.pop();
    Ok(path)
}

/// Asks the dynamic loader, because the system's search path or the host program may have selected the library.
#[cfg(all(feature = "runtime", unix))]
fn query_loaded_path() -> Option<PathBuf> {
    use std::{
        ffi::{CStr, OsStr},
        os::unix::ffi::OsStrExt,
    };
    // SAFETY: zeros are a valid `Dl_info`, and `dladdr` does not dereference the address. A non-null `dli_fname` is a C
    // string that is valid while the library is loaded, and the library is never unloaded.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let is_found = libc::dladdr(ort::api().CreateEnv as *const _, &raw mut info) != 0 && !info.dli_fname.is_null();
        is_found.then(|| OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into())
    }
}

#[cfg(all(feature = "runtime", not(unix)))]
fn query_loaded_path() -> Option<PathBuf> {
    None
}

/// Returns an error unless `path` is an ONNX Runtime library that loads on this system and has a supported version.
#[cfg(feature = "cli")]
pub(crate) fn check_compatible(path: &Path) -> Result<()> {
    super::telemetry::turn_off();
    let Some(minor_version) = ort::util::probe(path) else {
        // `probe` does not report why it failed.
        let reason = load_permanently(path).err().unwrap_or_else(|| "not ONNX Runtime 1.x".into());
        bail!(Runtime, "{} cannot be loaded ({reason}); choose another `--release`", file_name());
    };
    if minor_version < ort::MINOR_VERSION {
        bail!(
            Runtime,
            "ONNX Runtime 1.{minor_version} is too old; choose `--release 1.{}` or later",
            ort::MINOR_VERSION
        );
    }
    Ok(())
}

/// Loads a shared library for the rest of the process. The error is the dynamic loader's message.
#[cfg(feature = "runtime")]
fn load_permanently(path: &Path) -> Result<(), String> {
    ort::util::preload_dylib(path)
        .map_err(|error| std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string))
}

/// The library's version, such as `1.32.0`. It is `None` if the library cannot be loaded or located.
pub(super) fn get_version() -> Option<&'static str> {
    static VERSION: OnceLock<Option<String>> = OnceLock::new();
    VERSION.get_or_init(|| load().ok().and_then(|()| query_version())).as_deref()
}

/// False if the version is unknown.
pub(super) fn is_minor_version_at_least(minimum: u32) -> bool {
    get_version()
        .and_then(|version| version.split('.').nth(1)?.parse::<u32>().ok())
        .is_some_and(|minor| minor >= minimum)
}

/// `ort` does not expose the version, and the build information has none.
fn query_version() -> Option<String> {
    // SAFETY: the file is ONNX Runtime, whose entry point has this signature and returns static tables and a static string.
    unsafe {
        #[cfg(feature = "runtime")]
        let library = libloading::Library::new(query_loaded_path().unwrap_or_else(|| locate().0)).ok()?;
        #[cfg(feature = "runtime")]
        let base = library.get::<unsafe extern "system" fn() -> *const api::sys::OrtApiBase>(b"OrtGetApiBase").ok()?();
        #[cfg(not(feature = "runtime"))]
        let base = api::sys::OrtGetApiBase();
        // The host program may have loaded another library than the one that `locate` finds.
        let functions = ((*base).GetApi)(api::sys::ORT_API_VERSION).as_ref()?;
        std::ptr::fn_addr_eq(functions.CreateEnv, ort::api().CreateEnv).then(|| api::text(((*base).GetVersionString)()))
    }
}

/// The release and build of the library.
pub(crate) fn build_info() -> Result<&'static str> {
    load().map(|()| ort::info())
}

/// ONNX Runtime's names of the providers that the library was built with.
pub(super) fn providers() -> Result<Vec<String>> {
    load()?;
    // SAFETY: the list holds `count` C strings, and is released by the function that is made for it.
    unsafe {
        let mut list = std::ptr::null_mut();
        let count = query!(GetAvailableProviders(&raw mut list))?;
        let names = api::list(list, count as usize).iter().map(|name| api::text(*name)).collect();
        call!(ReleaseAvailableProviders(list, count))?;
        Ok(names)
    }
}

/// The library's build, and the providers that it has.
pub(crate) fn describe() -> Result<String> {
    Ok(format!("{}\nProviders: {}", build_info()?, providers()?.join(", ")))
}

/// Runs `work` while another thread loads the library, which takes about as long as reading a model's graph and
/// hashing its weights.
pub(crate) fn while_loading<T>(work: impl FnOnce() -> T) -> T {
    thread::scope(|scope| {
        // If no thread can be had, the first call that needs the library loads it.
        if !environment::is_open() {
            let _ = thread::Builder::new().spawn_scoped(scope, || drop(environment::shared()));
        }
        work()
    })
}

/// Gives back the heap that decoding and optimising a graph have left free, which glibc would keep.
pub(super) fn release_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        // SAFETY: this is glibc's signature, and the function is sound to call at any time.
        unsafe extern "C" {
            safe fn malloc_trim(padding: usize) -> std::ffi::c_int;
        }
        malloc_trim(0);
    }
}

/// glibc grows the heap of any thread but the first by a system call for each page, unless it has been that large before.
fn widen_heap() {
    /// A larger block would get a mapping of its own.
    const BLOCK: usize = 120 << 10;
    const HEAP: usize = 30 << 20;
    if cfg!(all(target_os = "linux", target_env = "gnu")) {
        let blocks: Vec<Vec<u8>> = (0..HEAP / BLOCK).map(|_| Vec::with_capacity(BLOCK)).collect();
        std::hint::black_box(blocks);
    }
}

fn open() -> Result<()> {
    widen_heap();
    super::telemetry::turn_off();
    #[cfg(feature = "runtime")]
    {
        // If the host program has loaded a library through `ort`, this keeps that one.
        let (path, reason) = locate();
        ort::init_from(path).map(drop).map_err(|error| {
            error!(
                Runtime,
                "ONNX Runtime ({reason}) cannot be used: {error}. Install it with `onnx-lift runtime install`"
            )
        })?;
    }
    Ok(())
}
