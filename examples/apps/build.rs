//! Lifts the model of each enabled feature, from `models/` or from the folder in `MODELS`.

use std::{env, path};

fn main() -> onnx_lift::Result<()> {
    let folder = path::absolute(env::var_os("MODELS").unwrap_or("models".into()))?;
    println!("cargo::rerun-if-env-changed=MODELS\ncargo::rustc-env=MODELS={}", folder.display());
    for name in env::var("CARGO_CFG_FEATURE").unwrap_or_default().split_terminator(',') {
        onnx_lift::Lift::new(folder.join(name).join("model.onnx")).build(format!("{name}.rs"))?;
    }
    Ok(())
}
