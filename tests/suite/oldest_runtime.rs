//! Repeats the tests of version-dependent code on the oldest supported ONNX Runtime.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use std::{env, path::Path, process::Command};

use crate::support::{Finished, Scratch};

#[test]
fn version_dependent_behavior_holds_on_the_oldest_release() {
    let cache = concat!(env!("CARGO_TARGET_TMPDIR"), "/oldest-runtime");
    let library = format!("{cache}/runtime/libonnxruntime.so");
    if !Path::new(&library).exists() {
        Finished::of(Scratch::new().command("runtime install --release 1.24").env("ONNX_LIFT_CACHE", cache)).succeeds();
    }
    let mut tests = Command::new(env::current_exe().unwrap());
    tests.args(["attention_lengths::", "environment::", "modified_files::", "stopping::a_loop"]);
    let output = Finished::of(tests.env("ORT_DYLIB_PATH", library)).succeeds();
    assert!(!output.contains(" 0 passed"), "{output}");
}
