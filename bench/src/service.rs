//! What a service needs of a session: that a cancelled run ends, and that a large batch gives its memory back.

use std::{
    thread,
    time::{Duration, Instant},
};

use onnx_lift::AnyTensor;
use serde_json::json;

use crate::{Job, Result, median, memory, plain::Plain};

pub type Inputs = Vec<(String, AnyTensor<'static>)>;

const LARGE_BATCH: usize = 128;
const SMALL_RUNS: usize = 10;
/// The runs are cancelled after each multiple of this, so that they are in different operators.
const DELAY: Duration = Duration::from_millis(4);
const CANCELLED_RUNS: u32 = 101;

/// The job's inputs, repeated along their first axis.
pub fn large_batch(job: &Job) -> Result<Inputs> {
    let mut inputs = Vec::new();
    for (name, tensor) in &job.inputs {
        let (mut shape, bytes) = (tensor.shape().to_vec(), tensor.bytes()?.repeat(LARGE_BATCH));
        shape[0] *= LARGE_BATCH;
        inputs.push((name.clone(), AnyTensor::from_bytes(tensor.element_type(), shape, &bytes)?.into_owned()));
    }
    Ok(inputs)
}

/// Prints the memory after one large batch and some small ones.
pub fn memory_left(job: &Job, mut run: impl FnMut(&Inputs) -> Result<()>) -> Result<()> {
    run(&large_batch(job)?)?;
    (0..SMALL_RUNS).try_for_each(|_| run(&job.inputs))?;
    println!("{}", json!({ "private": memory("RssAnon:")?, "resident": memory("VmRSS:")? }));
    Ok(())
}

/// Prints the median time from cancelling a run to its end. `lifted` runs a batch until it is cancelled.
pub fn cancelling(job: &Job, lifted: impl Fn(&Inputs, &onnx_lift::Cancel) -> Result<()>) -> Result<()> {
    let (mut plain, inputs) = (Plain::load(job, true)?, large_batch(job)?);
    let (mut own, mut other) = (Vec::new(), Vec::new());
    for delay in (1..=CANCELLED_RUNS).map(|turn| turn * DELAY) {
        let cancel = onnx_lift::Cancel::new();
        own.push(time_to_stop(delay, || cancel.cancel(), || lifted(&inputs, &cancel))?);
        let options = ort::session::RunOptions::new()?;
        other.push(time_to_stop(delay, || drop(options.terminate()), || plain.run_with(&inputs, &options))?);
    }
    println!("{}", json!({ "lifted": median(own), "ort": median(other) }));
    Ok(())
}

fn time_to_stop(delay: Duration, cancel: impl FnOnce() + Send, run: impl FnOnce() -> Result<()>) -> Result<f64> {
    thread::scope(|scope| {
        let cancelled = scope.spawn(move || {
            thread::sleep(delay);
            let now = Instant::now();
            cancel();
            now
        });
        let (result, ended) = (run(), Instant::now());
        result.err().ok_or("the run has ended before it was cancelled; take a larger model")?;
        Ok((ended - cancelled.join().map_err(|_| "cancelling has panicked")?).as_secs_f64())
    })
}
