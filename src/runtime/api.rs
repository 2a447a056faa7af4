//! Calls into ONNX Runtime's C API.
//!
//! `ort`'s own wrappers cannot pass absent optionals, empty sequences or every element type, run a session from one thread at
//! a time, and build none without claiming the process's only environment. There `ort` declares the API, and we call it.

use std::{
    ffi::{CStr, CString, c_char},
    path::Path,
};

pub(super) use ort::sys;

use crate::{Error, Result, error::quoted};

/// Calls a function that returns a status.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        $crate::runtime::api::check((ort::api().$function)($($argument),*))
    };
}

/// Calls a function whose last parameter receives a number or a pointer, and returns that.
macro_rules! query {
    ($function:ident($($argument:expr),*)) => {{
        let mut out = std::mem::zeroed();
        call!($function($($argument,)* &raw mut out)).map(|()| out)
    }};
}

/// Calls a function whose last parameter receives an object that the caller must release.
macro_rules! create {
    ($($call:tt)*) => {
        query!($($call)*).map(|pointer| $crate::runtime::api::Owned::new(pointer))
    };
}

/// An object of ONNX Runtime that is released on drop.
pub(super) struct Owned<T: Release>(*mut T);

// SAFETY: ONNX Runtime's objects are not tied to a thread.
unsafe impl<T: Release> Send for Owned<T> {}
// SAFETY: the shared ones are sessions, which allow concurrent runs, and values and memory infos, which are only read.
unsafe impl<T: Release> Sync for Owned<T> {}

impl<T: Release> Owned<T> {
    /// # Safety
    /// `pointer` must be null, or a live object that nothing else releases.
    pub unsafe fn new(pointer: *mut T) -> Self {
        Self(pointer)
    }

    pub fn get(&self) -> *mut T {
        self.0
    }
}

impl<T: Release> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: this is the object's only owner, and releasing null does nothing.
        unsafe { T::release()(self.0) }
    }
}

pub(super) trait Release {
    fn release() -> unsafe extern "system" fn(*mut Self);
}

macro_rules! releases {
    ($($object:ident $function:ident),*) => {$(
        impl Release for sys::$object {
            fn release() -> unsafe extern "system" fn(*mut Self) {
                ort::api().$function
            }
        }
    )*};
}

releases!(
    OrtAllocator ReleaseAllocator,
    OrtEnv ReleaseEnv,
    OrtSession ReleaseSession,
    OrtSessionOptions ReleaseSessionOptions,
    OrtCUDAProviderOptionsV2 ReleaseCUDAProviderOptions,
    OrtTensorRTProviderOptionsV2 ReleaseTensorRTProviderOptions,
    OrtDnnlProviderOptions ReleaseDnnlProviderOptions,
    OrtCANNProviderOptions ReleaseCANNProviderOptions,
    OrtValue ReleaseValue,
    OrtMemoryInfo ReleaseMemoryInfo,
    OrtIoBinding ReleaseIoBinding,
    OrtTensorTypeAndShapeInfo ReleaseTensorTypeAndShapeInfo
);

/// # Safety
/// `status` must come straight from a call into ONNX Runtime.
pub(super) unsafe fn check(status: sys::OrtStatusPtr) -> Result<()> {
    // SAFETY: the caller of a function owns its status.
    Ok(unsafe { ort::Error::result_from_status(status) }?)
}

impl From<ort::Error> for Error {
    fn from(error: ort::Error) -> Self {
        error!(Runtime, "{}", error.message().trim()).with_source(error)
    }
}

/// # Safety
/// `pointer` must be a live C string.
pub(super) unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

pub(super) fn c_string(text: impl AsRef<[u8]>) -> Result<CString> {
    CString::new(text.as_ref())
        .map_err(|_| error!(Runtime, "{} holds a NUL, which ONNX Runtime cannot take", quoted(text)))
}

/// A path as the API takes it, with its terminator.
pub(super) fn c_path(path: &Path) -> Vec<sys::os_char> {
    #[cfg(windows)]
    let units = std::os::windows::ffi::OsStrExt::encode_wide(path.as_os_str());
    #[cfg(not(windows))]
    let units = path.as_os_str().as_encoded_bytes().iter().map(|&byte| byte as sys::os_char);
    units.chain([0]).collect()
}

/// The allocator for host memory, which lives as long as the process.
pub(super) fn allocator() -> Result<*mut sys::OrtAllocator> {
    // SAFETY: the function takes only its out parameter.
    unsafe { query!(GetAllocatorWithDefaultOptions()) }
}

/// # Safety
/// Unless `count` is 0, `start` must point to that many items, which stay as they are for `'a`.
pub(super) unsafe fn list<'a, T>(start: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller vouches for it. An empty list may be null, which no slice can be.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, count) } }
}
