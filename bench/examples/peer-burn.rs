//! Lifts a model with `burn-onnx`: `peer-burn MODEL FOLDER`.

fn main() {
    let args: Vec<String> = std::env::args().collect();
    burn_onnx::ModelGen::new().input(&args[1]).out_dir(&args[2]).run_from_cli();
}
