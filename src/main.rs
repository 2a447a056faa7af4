//! The `onnx-lift` command.

fn main() -> std::process::ExitCode {
    onnx_lift::cli::main()
}
