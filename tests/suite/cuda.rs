//! CUDA. `scripts/test-cuda` runs the ignored tests, which must not need a Rust toolchain.

use std::time::Duration;

use onnx_lift::{Arena, ErrorKind, Options, prelude::*};

use crate::{
    cli::dense_case,
    golden::{containers, control_flow, dense},
    in_place, models,
    session::{decode, open},
    support::{Scratch, assert_close, assert_fails},
};

#[test]
fn a_gpu_that_cannot_be_used_is_an_error_and_no_run_on_the_cpu() {
    let (scratch, _) = dense_case();
    for command in ["run model.rs -i x=x.npy", "verify model.onnx"] {
        scratch.run(&format!("{command} --device cuda:999")).refuses(&["cuda:999", "runtime install --cuda"]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn run_gives_the_outputs_of_the_cpu() {
    let (scratch, _) = dense_case();
    scratch
        .run("compare model.onnx -i x=x.npy --device cpu,cuda --provider-option use_tf32=0 --max-error 1e-5")
        .succeeds();
}

#[test]
#[ignore = "needs a GPU"]
fn strings_sequences_and_maps_come_to_the_host() -> Result<()> {
    let session = open::<containers::Model>(&models::containers(), Device::Cuda(0))?;
    let (x, words) = (Tensor::new([1, 2], vec![1.0, 2.0])?, Tensor::from(vec!["a".to_owned()]));
    let outputs = session.run_on_device(containers::Inputs { x, words, items: Vec::new(), maybe: None })?;
    assert_eq!((outputs.y.device(), outputs.echo.as_slice()?), (Device::Cuda(0), &["a".to_owned()][..]));
    assert_eq!([outputs.longer[0].as_slice()?, outputs.scores[0].values.as_slice()?], [[10.0, 200.0]; 2]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_cache_is_updated_on_the_device() -> Result<()> {
    assert_close(&in_place::attend(Device::Cuda(0), true)?, &in_place::attend(Device::Cpu, false)?);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn state_stays_on_the_device() -> Result<()> {
    assert_close(&decode(Device::Cuda(0), true)?, &decode(Device::Cpu, false)?);
    assert_close(&decode(Device::Cuda(0), false)?, &decode(Device::Cpu, false)?);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_view_of_a_device_buffer_is_read_only_after_a_copy() -> Result<()> {
    let view = Tensor::from(vec![1.0_f32, 2.0, 3.0]).to_device(Device::Cuda(0))?.view_at::<f32>(4, [2])?;
    assert!(view.as_slice().is_err());
    assert_eq!(view.to_device(Device::Cpu)?.as_slice()?, [2.0, 3.0]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn an_unknown_provider_option_or_device_index_is_an_error() {
    let scratch = Scratch::new();
    let path = models::dense().save(scratch.path("model.onnx"));
    let options = Options::new().device(Device::Cuda(0)).provider_option("no_such_option", "1");
    assert_fails(dense::Model::open(&path, options), &["no_such_option"]);
    assert_fails(dense::Model::open(&path, Device::Cuda(999)), &["cuda:999"]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_timeout_stops_a_loop_on_the_gpu() -> Result<()> {
    let session = open::<control_flow::Model>(&models::control_flow(), Device::Cuda(0))?;
    let create_inputs = |count: i64| control_flow::Inputs {
        x: Tensor::from(vec![0.0; 3]),
        count: Tensor::scalar(count),
        flag: Tensor::scalar(true),
    };
    let stopped = session.with_timeout(Duration::from_millis(30)).run(create_inputs(i64::MAX));
    assert_eq!(stopped.err().map(|error| error.kind()), Some(ErrorKind::TimedOut));
    assert_close(session.run(create_inputs(0))?.y.as_slice()?, &[1.0_f32.tanh(); 3]);
    Ok(())
}

/// The memory in use on all GPUs. Nothing else may use them meanwhile.
fn query_used_gpu_mebibytes() -> usize {
    let mut command = std::process::Command::new("nvidia-smi");
    let output =
        crate::support::run_with_timeout(command.args(["--query-gpu=memory.used", "--format=csv,noheader,nounits"]));
    String::from_utf8(output.stdout).unwrap().lines().map(|line| line.trim().parse::<usize>().unwrap()).sum()
}

#[test]
#[ignore = "needs a GPU"]
fn shrinking_releases_gpu_memory_that_keeping_retains() -> Result<()> {
    const INPUT_MEBIBYTES: usize = 256;
    let scratch = Scratch::new();
    let path = models::dense().save(scratch.path("model.onnx"));
    let measure_growth = |arena: Arena| -> Result<usize> {
        let session = dense::Model::open(&path, Options::new().device(Device::Cuda(0)).arena(arena))?;
        let run = |rows: usize| session.run(dense::Inputs { x: Tensor::full([rows, 16], 1.0)? }).map(drop);
        run(1)?;
        let before = query_used_gpu_mebibytes();
        run((INPUT_MEBIBYTES << 20) / 64)?;
        run(1)?;
        Ok(query_used_gpu_mebibytes().saturating_sub(before))
    };
    let (kept, shrunk) = (measure_growth(Arena::Keep)?, measure_growth(Arena::Shrink)?);
    assert!(kept >= 2 * INPUT_MEBIBYTES && shrunk < INPUT_MEBIBYTES, "{kept} MiB and {shrunk} MiB");
    Ok(())
}
