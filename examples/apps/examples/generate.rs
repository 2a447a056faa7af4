//! Answers a prompt with SmolLM2, and prints each token as it comes.

use std::{
    io::{self, Write},
    time::Instant,
};

use anyhow::{Result, anyhow, bail};
use clap::Parser;
use onnx_lift::{opset21::slice, prelude::*};
use onnx_lift_apps::{Engine, file};
use tokenizers::{DecodeOptions, EncodeOptions};

mod llama {
    include!(concat!(env!("OUT_DIR"), "/llama_int4.rs"));
}

const LAYERS: usize = 30;
const KV_HEADS: usize = 3;
const HEAD_SIZE: usize = 64;
const MOST_POSITIONS: usize = 8192;
/// The id of `<|im_end|>`.
const END: u32 = 2;

#[derive(Parser)]
struct Args {
    prompt: String,
    /// Continue the text as it is, and do not treat it as a message in a chat
    #[arg(long)]
    raw: bool,
    #[arg(long, default_value = "200")]
    max_tokens: usize,
    /// 0 always takes the likeliest token
    #[arg(long, default_value = "0")]
    temperature: f32,
    /// Sample from the likeliest tokens whose probabilities add up to this
    #[arg(long, default_value = "0.9")]
    top_p: f32,
    #[arg(long)]
    seed: Option<u64>,
    #[command(flatten)]
    engine: Engine,
}

/// The model with the logits of its last position only. Its plan moves that slice before the product that makes them.
struct LastLogits(llama::Model);

impl Lifted for LastLogits {
    const ORIGIN: Origin = llama::ORIGIN.plan("onnx-lift plan 1\nfold-slices (model)");
    type Inputs<S: Stage> = llama::Inputs<S>;
    type Outputs<S: Stage> = llama::Outputs<S>;

    fn load(weights: &Weights) -> onnx_lift::Result<Self> {
        llama::Model::load(weights).map(Self)
    }

    fn main_graph(&self, inputs: llama::Inputs) -> llama::Outputs {
        let outputs = self.0.main_graph(inputs);
        llama::Outputs { logits: slice(outputs.logits, [-1], [i64::MAX]).axes([-2]).into(), ..outputs }
    }
}

fn main() -> Result<()> {
    let args = Args::parse();
    let tokenizer = tokenizers::from_file(file("llama_int4", "tokenizer.json")).map_err(|error| anyhow!(error))?;
    let session = args.engine.open::<LastLogits>("llama_int4")?;
    let chat = format!("<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n", args.prompt);
    let prompt = tokenizer
        .encode(if args.raw { &*args.prompt } else { &*chat }, &EncodeOptions::default())
        .wait()
        .map_err(|error| anyhow!(error))?;

    let mut fresh: Vec<i64> = prompt[0].ids().iter().map(|id| i64::from(*id)).collect();
    if !(1..MOST_POSITIONS).contains(&fresh.len()) {
        bail!("the prompt has {} tokens, and the model takes 1 to {}", fresh.len(), MOST_POSITIONS - 1);
    }
    // The caches have room for all tokens from the start. The mask's length says how many of them there are.
    let (mut length, room) = (0, fresh.len().saturating_add(args.max_tokens).min(MOST_POSITIONS));
    let empty = vec![Tensor::full([1, KV_HEADS, room, HEAD_SIZE], 0.0)?; LAYERS];
    let (mut keys, mut values) = (empty.clone(), empty);
    let mut random = args.seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed);
    let (mut unprinted, mut times, started) = (Vec::new(), Vec::new(), Instant::now());
    while length + fresh.len() < room {
        length += fresh.len();
        // Each run writes its keys and values into the caches, which never leave the device.
        let outputs = session.run_in_place(llama::Inputs {
            input_ids: Tensor::borrowed([1, fresh.len()], &fresh)?,
            attention_mask: Tensor::full([1, length], 1)?,
            past_key_values_key: keys,
            past_key_values_value: values,
        })?;
        (keys, values) = (outputs.present_key, outputs.present_value);
        let token =
            choose(outputs.logits.to_device(Device::Cpu)?.as_slice()?, args.temperature, args.top_p, random.f32());
        if token == END {
            break;
        }
        fresh = vec![token.into()];
        times.push(started.elapsed().as_secs_f64());

        // A token may end in the middle of a character.
        unprinted.push(token);
        let text = tokenizer.decode(&unprinted, &DecodeOptions::default()).map_err(|error| anyhow!(error))?;
        if !text.ends_with(char::REPLACEMENT_CHARACTER) {
            unprinted.clear();
            write!(io::stdout(), "{text}").and_then(|()| io::stdout().flush())?;
        }
    }
    if let [first, .., last] = times[..] {
        let rate = (times.len() - 1) as f64 / (last - first);
        eprintln!("\n{} tokens: the first after {first:.3} s, and then {rate:.1} a second", times.len());
    }
    Ok(())
}

/// `draw` is uniform between 0 and 1.
fn choose(logits: &[f32], temperature: f32, top_p: f32, draw: f32) -> u32 {
    let (best, likeliest) =
        logits.iter().copied().zip(0..).fold((f32::MIN, 0), |best, next| if next.0 > best.0 { next } else { best });
    if temperature <= 0.0 {
        return likeliest;
    }
    let mut weights: Vec<(f32, u32)> =
        logits.iter().map(|logit| ((logit - best) / temperature).exp()).zip(0..).collect();
    weights.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
    let mut total = 0.0;
    for (weight, _) in &mut weights {
        total += *weight;
        *weight = total;
    }
    let reaching = |sum: f32| weights[weights.partition_point(|(running, _)| *running < sum).min(weights.len() - 1)];
    reaching(draw * reaching(top_p * total).0).1
}

#[test]
fn sampling_follows_the_probabilities_within_the_nucleus() {
    let logits = [0.1_f32, 0.6, 0.3].map(f32::ln);
    assert_eq!(choose(&logits, 0.0, 1.0, 0.99), 1);
    assert_eq!([0.5, 0.8, 0.95].map(|draw| choose(&logits, 1.0, 1.0, draw)), [1, 2, 0]);
    assert_eq!([0.5, 0.99].map(|draw| choose(&logits, 1.0, 0.8, draw)), [1, 2]);
}
