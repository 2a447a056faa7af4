//! Runs the model in `src/model.rs`. It takes the flags of `onnx-lift run`; see `--help`.

use std::process::ExitCode;

fn main() -> ExitCode {
    onnx_lift::runner::main::<model::Model>(env!("CARGO_MANIFEST_DIR"))
}
