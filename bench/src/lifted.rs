//! The `main` of the workers that the driver builds around lifted sources.

use std::env;

use onnx_lift::{Arena, Datum, Lifted, Options, Session};

use crate::{Job, Result, service, turns};

/// Without a mode it starts without a cache. `cached` uses the folder in `BENCH_CACHE`, and `turns` races plain `ort`.
/// `cancel` times cancelled runs, and the name of an `Arena` gives the memory that is left with it.
pub fn main<M: Lifted>() -> Result<()> {
    let job = Job::from_args()?;
    let mut options = Options::new().threads(job.threads);
    options = match job.mode.as_deref() {
        None | Some("Keep") => options,
        Some("Shrink") => options.arena(Arena::Shrink),
        Some("Off") => options.arena(Arena::Off),
        Some(_) => options.cache(env::var("BENCH_CACHE")?),
    };
    let session = M::open(&job.model, options)?;
    let run = || run_on(&session, &job.inputs);
    match job.mode.as_deref() {
        Some("turns") => turns::race(&job, &run, &|| generate(&session, &job)),
        Some("cancel") => service::cancelling(&job, |inputs, cancel| run_on(&session.with_cancel(cancel), inputs)),
        Some("Keep" | "Shrink" | "Off") => service::memory_left(&job, |inputs| run_on(&session, inputs)),
        _ => job.measure(run),
    }
}

fn run_on<M: Lifted>(session: &Session<M>, inputs: &service::Inputs) -> Result<()> {
    Ok(session.run_named(inputs.iter().cloned()).map(drop)?)
}

fn generate<M: Lifted>(session: &Session<M>, job: &Job) -> Result<Vec<i64>> {
    let named = |(name, tensor): (String, _)| (name, Datum::Tensor(tensor));
    let (mut inputs, mut tokens): (Vec<_>, _) = (job.inputs.iter().cloned().map(named).collect(), Vec::new());
    while tokens.len() < turns::TOKENS {
        for (name, output) in session.run_named(std::mem::take(&mut inputs))? {
            if name == "logits" {
                let logits = output.into_tensor()?.into_typed::<f32>()?;
                tokens.push(turns::likeliest(logits.as_slice()?, logits.shape()[2]));
            } else {
                inputs.push((turns::past_name(&name), output));
            }
        }
        inputs.extend(turns::step_inputs(job, &tokens)?.into_iter().map(named));
    }
    Ok(tokens)
}
