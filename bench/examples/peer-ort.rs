//! The worker for plain `ort`. With the mode `arena-on` or `arena-off`, it gives the memory that a large batch leaves.

use onnx_lift_bench::{Job, Result, plain::Plain, service};

fn main() -> Result<()> {
    let job = Job::from_args()?;
    let mut plain = Plain::load(&job, job.mode.as_deref() != Some("arena-off"))?;
    match job.mode {
        Some(_) => service::memory_left(&job, |inputs| plain.run_with(inputs, &ort::session::RunOptions::new()?)),
        None => job.measure(|| plain.run()),
    }
}
