//! Compares steady speed in one process. The two sessions take turns, so that the machine's drift hits both alike.

use std::{
    thread,
    time::{Duration, Instant},
};

use onnx_lift::{AnyTensor, Tensor};
use serde_json::json;

use crate::{Job, Result, median, plain::Plain, timed};

pub const TOKENS: usize = 48;
const TURNS: usize = 21;
const SHORTEST_TURN: Duration = Duration::from_millis(100);
/// A session's threads spin for a while after a run, and would take the other's cores.
const PAUSE: Duration = Duration::from_millis(60);

pub fn race(job: &Job, run: &dyn Fn() -> Result<()>, generate: &dyn Fn() -> Result<Vec<i64>>) -> Result<()> {
    let mut plain = Plain::load(job, true)?;
    let (latency, _) = ratio(&mut || run(), &mut || plain.run())?;
    let mut figures = json!({ "latency_ratio": latency });
    let takes = |prefix: &str| job.inputs.iter().any(|(name, _)| name.starts_with(prefix));
    // Decoding feeds a mask and a cache, and nothing that an encoder would give.
    if takes("past_key_values") && takes("attention_mask") {
        let (time, plain_time) = ratio(&mut || generate().map(drop), &mut || plain.generate(job).map(drop))?;
        figures["plain_tokens_per_second"] = json!(TOKENS as f64 / plain_time);
        figures["token_rate_ratio"] = json!(1.0 / time);
        figures["same_tokens"] = json!(generate()? == plain.generate(job)?);
    }
    println!("{figures}");
    Ok(())
}

/// The median over the turns of the lifted model's time against the plain one's, and the plain one's time.
fn ratio(lifted: &mut dyn FnMut() -> Result<()>, plain: &mut dyn FnMut() -> Result<()>) -> Result<(f64, f64)> {
    let turn = |run: &mut dyn FnMut() -> Result<()>| -> Result<f64> {
        thread::sleep(PAUSE);
        let (mut times, started) = (Vec::new(), Instant::now());
        while started.elapsed() < SHORTEST_TURN {
            times.push(timed(&mut *run)?);
        }
        Ok(median(times))
    };
    let turns = (0..TURNS).map(|_| Ok((turn(lifted)?, turn(plain)?))).collect::<Result<Vec<_>>>()?;
    Ok((
        median(turns.iter().map(|(own, other)| own / other).collect()),
        median(turns.iter().map(|(_, other)| *other).collect()),
    ))
}

pub fn likeliest(logits: &[f32], vocabulary: usize) -> i64 {
    let last = logits[logits.len() - vocabulary..].iter().zip(0..);
    last.max_by(|a, b| a.0.total_cmp(b.0)).map_or(0, |(_, token)| token)
}

pub fn past_name(present: &str) -> String {
    present.replacen("present", "past_key_values", 1)
}

/// The inputs besides the cache for the run after these tokens.
pub fn step_inputs(job: &Job, tokens: &[i64]) -> Result<Vec<(String, AnyTensor<'static>)>> {
    let prompt = job.inputs.iter().find(|(name, _)| name == "input_ids").ok_or("the decoder has no input_ids")?.1.len();
    Ok(vec![
        ("input_ids".into(), Tensor::full([1, 1], tokens[tokens.len() - 1])?.into_any()),
        ("attention_mask".into(), Tensor::full([1, prompt + tokens.len()], 1_i64)?.into_any()),
    ])
}
