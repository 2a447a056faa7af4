//! Execution providers by name.

mod rewrites;

use crate::cli::dense_case;

/// Installs ONNX Runtime with OpenVINO once, and returns the path of its library.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn install_openvino() -> &'static str {
    use crate::support::{Finished, Scratch};

    const CACHE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/openvino");
    const LIBRARY: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/openvino/runtime/libonnxruntime.so");
    static INSTALLATION: std::sync::Once = std::sync::Once::new();
    INSTALLATION.call_once(|| {
        if !std::path::Path::new(LIBRARY).exists() {
            let scratch = Scratch::new();
            Finished::of(scratch.command("runtime install --provider openvino").env("ONNX_LIFT_CACHE", CACHE))
                .succeeds();
        }
    });
    LIBRARY
}

#[test]
fn a_provider_that_the_library_lacks_is_an_error_with_the_way_out() {
    let (scratch, _) = dense_case();
    let run = |flags: &str| scratch.run(&format!("run model.rs -i x=x.npy {flags}"));
    run("--device openvino").refuses(&["provider OpenVINO", "runtime install --provider openvino"]);
    run("--device qnn").refuses(&["provider QNN", "ORT_DYLIB_PATH"]);
    run("--device tpu").refuses(&["tpu", "coreml"]);
    run("--provider-option use_tf32=0").refuses(&["use_tf32", "name the device"]);
    scratch.run("runtime install --provider coreml").refuses(&["coreml", "ORT_DYLIB_PATH"]);
}

/// Its wheel is only for these systems.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[test]
fn openvino_runs_a_model_and_names_the_modules_that_it_leaves_to_the_cpu() {
    use crate::{
        onnx::{F32, GraphProto, ints},
        support::{Finished, Scratch, assert_close, assert_mentions},
    };

    let (scratch, expected) = dense_case();
    let library = install_openvino();
    let run = |scratch: &Scratch, command: &str| Finished::of(scratch.command(command).env("ORT_DYLIB_PATH", library));

    let on_openvino = "run model.rs -i x=x.npy --device openvino";
    let printed = run(&scratch, &format!("{on_openvino} --provider-option device_type=CPU --outputs out --profile"));
    assert_mentions(&printed.succeeds(), &["no operator fell back"]);
    assert_close(scratch.get::<f32>("out/y.npy").as_slice().unwrap(), &expected);
    run(&scratch, "verify model.onnx --device openvino").succeeds();
    for command in [on_openvino, "verify model.onnx --device openvino"] {
        run(&scratch, &format!("{command} --provider-option device_type=ABACUS")).refuses(&["openvino cannot be used"]);
    }

    // OpenVINO has no kernel for a determinant.
    let graph = GraphProto::new().input("x", F32, "1 16").output("y", F32, "").weight("dense.weight", &[16, 16]);
    let graph = graph.constant(ints("shape", &[2], &[4, 4])).node("MatMul", "x dense.weight", "a");
    let mixed = Scratch::lifted(&graph.node("Reshape", "a shape", "b").node("Det", "b", "y").model(17));
    mixed.put("x.npy", &scratch.get::<f32>("x.npy"));
    let report = run(&mixed, &format!("{on_openvino} --json")).json(0);
    assert_eq!(report["fallbacks"], serde_json::json!([{ "module": "", "operators": ["Det"] }]));
}
