//! Receives ONNX Runtime's log, which is the only place where some providers say why they do not load.

use std::{
    cell::RefCell,
    ffi::{c_char, c_void},
    io::{self, Write},
};

use super::api::{self, sys};
use crate::Result;

/// The name of the environment's own logger.
pub(super) const NAME: &std::ffi::CStr = c"onnx-lift";

thread_local! {
    /// The messages so far, while this thread listens.
    static HEARD: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

/// Adds to an error of `work` what was logged on this thread meanwhile.
pub(super) fn explaining<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let outer = HEARD.replace(Some(Vec::new()));
    let result = work();
    let heard = HEARD.replace(outer).unwrap_or_default();
    result.map_err(|error| {
        let mut message = error.to_string();
        for line in heard.iter().map(|line| super::message::cause(line)) {
            if !message.contains(&line) {
                message = format!("{}; {line}", message.trim_end_matches('.'));
            }
        }
        error.reworded(message)
    })
}

/// # Safety
/// `logger` and `message` must be live C strings.
pub(super) unsafe extern "system" fn receive(
    _: *mut c_void,
    severity: sys::OrtLoggingLevel,
    _category: *const c_char,
    logger: *const c_char,
    _place: *const c_char,
    message: *const c_char,
) {
    // SAFETY: the caller vouches for them.
    let (logger, message) = unsafe { (api::text(logger), api::text(message)) };
    let keep =
        |heard: &RefCell<Option<Vec<String>>>| heard.borrow_mut().as_mut().map(|heard| heard.push(message.clone()));
    let is_kept = HEARD.try_with(keep).is_ok_and(|kept| kept.is_some());
    // Our errors come back as a status. The host program's sessions log through this too, under other names.
    let is_wanted = logger.as_bytes() != NAME.to_bytes() || severity == sys::OrtLoggingLevel::ORT_LOGGING_LEVEL_FATAL;
    if is_wanted && !is_kept {
        let _ = writeln!(io::stderr(), "onnxruntime: {message}");
    }
}
