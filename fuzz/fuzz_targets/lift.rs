//! Decodes and lifts any bytes. Refusing them is fine; a panic, a hang or invalid Rust is not.

#![no_main]

use std::{fs, sync::LazyLock};

use onnx_lift::Lift;
use tempfile::TempDir;

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("model.data"), [1; 256]).unwrap();
    folder
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let model = FOLDER.path().join("model.onnx");
    fs::write(&model, bytes).unwrap();
    if let Err(error) = Lift::new(model).flat(bytes.len().is_multiple_of(4)).source() {
        assert!(!error.to_string().contains("the lifter wrote invalid Rust"), "{error}");
    }
});
