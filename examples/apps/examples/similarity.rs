//! Ranks sentences by how close their meaning is to a query's.

use anyhow::{Result, anyhow};
use clap::Parser;
use onnx_lift::prelude::*;
use onnx_lift_apps::{Engine, file};
use tokenizers::EncodeOptions;

mod minilm {
    include!(concat!(env!("OUT_DIR"), "/minilm.rs"));
}

/// The model was trained on sentences of up to this many tokens.
const LONGEST: usize = 256;

#[derive(Parser)]
struct Args {
    query: String,
    #[arg(required = true)]
    sentences: Vec<String>,
    #[command(flatten)]
    engine: Engine,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let tokenizer = tokenizers::from_file(file("minilm", "tokenizer.json")).map_err(|error| anyhow!(error))?;
    let session = args.engine.open::<minilm::Model>("minilm")?;
    let embed = |text: &str| -> Result<Vec<f32>> {
        let encoded = tokenizer.encode(text, &EncodeOptions::default()).wait().map_err(|error| anyhow!(error))?;
        // The tokenizer pads with id 0.
        let ids: Vec<i64> =
            encoded[0].ids().iter().map(|id| i64::from(*id)).take_while(|id| *id != 0).take(LONGEST).collect();
        let shape = [1, ids.len()];
        let (attention_mask, token_type_ids) = (Tensor::full(shape, 1)?, Tensor::full(shape, 0)?);
        let outputs =
            session.run(minilm::Inputs { input_ids: Tensor::new(shape, ids)?, attention_mask, token_type_ids })?;
        Ok(unit_mean(outputs.last_hidden_state.as_slice()?, outputs.last_hidden_state.shape()[2]))
    };
    let query = embed(&args.query)?;
    let score = |sentence: &String| Ok(embed(sentence)?.iter().zip(&query).map(|(a, b)| a * b).sum::<f32>());
    let mut ranked: Vec<_> =
        args.sentences.iter().map(score).collect::<Result<Vec<_>>>()?.into_iter().zip(&args.sentences).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    ranked.iter().for_each(|(score, sentence)| println!("{score:6.3}  {sentence}"));
    Ok(())
}

/// The mean of the tokens' vectors, scaled to length 1.
fn unit_mean(hidden: &[f32], width: usize) -> Vec<f32> {
    let sums: Vec<f32> = (0..width).map(|column| hidden[column..].iter().step_by(width).sum()).collect();
    let length = sums.iter().map(|sum| sum * sum).sum::<f32>().sqrt();
    sums.iter().map(|sum| sum / length).collect()
}
