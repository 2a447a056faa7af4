//! Reads a WAV stream 32 ms at a time, and prints where speech starts and ends as it goes.

use std::{fs::File, io, path::PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use onnx_lift::prelude::*;
use onnx_lift_apps::Engine;

mod silero_vad {
    include!(concat!(env!("OUT_DIR"), "/silero_vad.rs"));
}

/// Speech starts above the first probability and ends below the second, so that it does not flicker.
const STARTS: f32 = 0.5;
const ENDS: f32 = 0.35;

#[derive(Parser)]
struct Args {
    /// 16-bit mono at 8 or 16 kHz [default: standard input]
    wav: Option<PathBuf>,
    #[command(flatten)]
    engine: Engine,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let stream: Box<dyn io::Read> = match &args.wav {
        Some(path) => Box::new(File::open(path).with_context(|| path.display().to_string())?),
        None => Box::new(io::stdin()),
    };
    let mut wav = hound::WavReader::new(io::BufReader::new(stream))?;
    let hound::WavSpec { sample_rate: rate, channels, bits_per_sample, .. } = wav.spec();
    ensure!(
        [8000, 16000].contains(&rate) && (channels, bits_per_sample) == (1, 16),
        "the audio must be 16-bit mono at 8 or 16 kHz"
    );
    let session = args.engine.open::<silero_vad::Model>("silero_vad")?;

    // The model hears each chunk after the end of the one before.
    let (chunk, context) = (rate as usize * 32 / 1000, rate as usize * 4 / 1000);
    let (mut window, mut state) = (vec![0.0; context], Tensor::full([2, 1, 128], 0.0)?);
    let (mut is_speech, mut seconds) = (false, 0.0);
    for sample in wav.samples::<i16>() {
        window.push(f32::from(sample?) / 32768.0);
        if window.len() < context + chunk {
            continue;
        }
        let input = Tensor::borrowed([1, window.len()], &window)?;
        let outputs = session.run_on_device(silero_vad::Inputs { input, state, sr: Tensor::scalar(rate.into()) })?;
        state = outputs.state_n;
        let probability = *outputs.output.to_device(Device::Cpu)?.get([0, 0])?;
        if is_speech != (probability > if is_speech { ENDS } else { STARTS }) {
            is_speech = !is_speech;
            println!("{seconds:7.2} s  speech {}", if is_speech { "starts" } else { "ends" });
        }
        window.drain(..chunk);
        seconds += 0.032;
    }
    if is_speech {
        println!("{seconds:7.2} s  speech ends");
    }
    Ok(())
}
