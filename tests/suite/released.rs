//! What earlier releases wrote keeps working. The files in `tests/fixtures` are never rewritten.
//!
//! `fingerprint-2` contains a model from PyTorch with two convolutions and three attention layers, ONNX Runtime's output
//! `y.npy` for `x.npy`, and the source, weight file and plan (format 1) that commit b9122f1 wrote for the model.

use std::path::{Path, PathBuf};

use onnx_lift::{Options, Plan, prelude::*, tensor_file};

use crate::{
    onnx::*,
    roles::scaled,
    support::{Scratch, assert_close, assert_fails},
    tuning::relative_error,
};

/// Lifted from `scaled(1.0, -7.0)`. Its scale is a literal and its fill value a weight, the reverse of today's.
mod source {
    include!("../fixtures/release-0.1.0/scaled.rs");
}

mod canonicalized {
    include!("../fixtures/fingerprint-2/model.rs");
}

/// The `--max-error` that the plan in `fingerprint-2` was tuned with.
const PLAN_TOLERANCE: f32 = 0.05;
const X: [f32; 2] = [3.0, -1.0];

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/release-0.1.0").join(name)
}

fn expected(fill: f32) -> [f32; 2] {
    [3.0 * std::f32::consts::E + noise("bias", 2)[0], fill]
}

#[test]
fn a_released_source_loads_its_model_its_weights_and_those_written_now() -> Result<()> {
    let scratch = Scratch::lifted(&scaled(1.0, -9.0));
    scratch.run("model.onnx --weights new.safetensors").succeeds();
    let files = [
        (fixture("scaled.safetensors"), -7.0),
        (scratch.path("model.onnx"), -9.0),
        (scratch.path("new.safetensors"), -9.0),
    ];
    for (file, fill) in files {
        let outputs = source::Model::open(file, Device::Cpu)?.run(source::Inputs { x: Tensor::from(&X[..]) })?;
        assert_close(outputs.y.as_slice()?, &expected(fill));
    }
    let retrained = scaled(2.0, -7.0).save(scratch.path("retrained.onnx"));
    assert_fails(source::Model::open(retrained, Device::Cpu), &["`Exp`", "literal 1.0", "literal 2.0"]);
    Ok(())
}

#[test]
fn released_weights_serve_a_source_that_is_lifted_now() {
    let mut masked = scaled(1.0, -7.0);
    (masked.main().initializer[0].name, masked.main().node[1].input[0]) = (text("val_1"), "val_1".into());
    let scratch = Scratch::lifted(&masked);
    scratch.put("x.npy", &Tensor::from(&X[..]));
    scratch.write("old.safetensors", std::fs::read(fixture("masked.safetensors")).unwrap());
    scratch.run("run model.rs --model old.safetensors -i x=x.npy --outputs out").succeeds();
    assert_close(scratch.get::<f32>("out/y.npy").as_slice().unwrap(), &expected(-7.0));
}

#[test]
fn a_released_source_is_replaced_only_where_it_cannot_hold_an_edit() {
    let scratch = Scratch::lifted(&crate::models::dense());
    let lifted = scratch.read("model.rs");
    let (header, body) = lifted.split_once('\n').unwrap();
    let released = format!("{}\n{}", header.split(" Checksum").next().unwrap(), body.replace("\"2:", "\"1:"));
    scratch.write("model.rs", &released);
    scratch.run("model.onnx -o model.rs").succeeds();
    scratch.write("model.rs", released.replace("* 2.0", "* 3.0"));
    scratch.run("model.onnx -o model.rs").refuses(&["no checksum", "--force"]);
}

fn get_fingerprint_2_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/fingerprint-2").join(name)
}

fn read_fingerprint_2_output() -> Result<Vec<f32>> {
    tensor_file::read::<f32>(get_fingerprint_2_path("y.npy"))?.into_vec()
}

#[test]
fn a_canonicalized_source_runs_with_its_model_its_weights_new_weights_and_its_plan() -> Result<()> {
    let scratch = Scratch::new();
    scratch.write("model.onnx", std::fs::read(get_fingerprint_2_path("model.onnx"))?);
    scratch.run("model.onnx --weights new.safetensors").succeeds();
    let (plan, expected) = (Plan::open(get_fingerprint_2_path("model.plan"))?, read_fingerprint_2_output()?);
    for file in
        [get_fingerprint_2_path("model.safetensors"), scratch.path("model.onnx"), scratch.path("new.safetensors")]
    {
        let run_with_plan = |plan: &Plan| {
            let session = canonicalized::Model::open(&file, Options::new().plan(plan.clone()))?;
            session.run(canonicalized::Inputs { x: tensor_file::read(get_fingerprint_2_path("x.npy"))? })?.y.into_vec()
        };
        assert_close(&run_with_plan(&Plan::default())?, &expected);
        let error = relative_error(&run_with_plan(&plan)?, &expected);
        assert!((1e-4..PLAN_TOLERANCE).contains(&error), "{}: {error}", file.display());
    }
    Ok(())
}

#[test]
fn a_new_lift_runs_with_the_released_weights_and_the_released_plan() -> Result<()> {
    let scratch = Scratch::new();
    for name in ["model.onnx", "model.safetensors", "model.plan", "x.npy"] {
        scratch.write(name, std::fs::read(get_fingerprint_2_path(name))?);
    }
    scratch.run("model.onnx -o model.rs").succeeds();
    let expected = read_fingerprint_2_output()?;
    assert_close(&scratch.output_of("model.rs --model model.safetensors -i x=x.npy", "y"), &expected);
    let error = relative_error(&scratch.output_of("model.rs --plan model.plan -i x=x.npy", "y"), &expected);
    assert!((1e-4..PLAN_TOLERANCE).contains(&error), "{error}");
    Ok(())
}
