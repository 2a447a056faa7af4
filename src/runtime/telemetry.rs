//! Turns ONNX Runtime's telemetry off.
//!
//! The library starts its uploader before any call can stop it, unless a variable is set. Setting a variable races
//! with other threads that read the environment, so it is done before `main`, when there are none.

use std::env;

const VARIABLE: &str = "ORT_DISABLE_TELEMETRY";

#[cfg(unix)]
#[used]
// SAFETY: the loader calls each function in these sections once, with arguments that the function may ignore.
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
static BEFORE_MAIN: extern "C" fn() = set_variable;

/// To be called before the library loads.
pub(super) fn turn_off() {
    #[cfg(not(unix))]
    set_variable();
    // Naming the entry keeps any linker from dropping it.
    #[cfg(unix)]
    std::hint::black_box(&BEFORE_MAIN);
}

extern "C" fn set_variable() {
    if env::var_os(VARIABLE).is_none() {
        // SAFETY: on Unix this runs before `main`, and so before the program's threads. Windows locks its environment.
        unsafe { env::set_var(VARIABLE, "1") };
    }
}
