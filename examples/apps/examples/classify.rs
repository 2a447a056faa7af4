//! Prints the five likeliest ImageNet classes of a JPEG or PNG image.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use clap::Parser;
use image::imageops::FilterType;
use onnx_lift::prelude::*;
use onnx_lift_apps::{Engine, file};

mod resnet50 {
    include!(concat!(env!("OUT_DIR"), "/resnet50.rs"));
}

/// As in training: the middle 224 pixels of the image at 256, with ImageNet's means and deviations taken out.
const SIDE: u32 = 224;
const RESIZED: u32 = 256;
const MEANS: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATIONS: [f32; 3] = [0.229, 0.224, 0.225];

#[derive(Parser)]
struct Args {
    image: PathBuf,
    #[command(flatten)]
    engine: Engine,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let image = image::open(&args.image).with_context(|| args.image.display().to_string())?;
    let margin = (RESIZED - SIDE) / 2;
    let image = image
        .resize_to_fill(RESIZED, RESIZED, FilterType::CatmullRom)
        .crop_imm(margin, margin, SIDE, SIDE)
        .into_rgb32f();
    let plane =
        |channel: usize| image.pixels().map(move |pixel| (pixel[channel] - MEANS[channel]) / DEVIATIONS[channel]);
    let pixel_values = Tensor::new([1, 3, SIDE as usize, SIDE as usize], (0..3).flat_map(plane).collect())?;

    let logits = args.engine.open::<resnet50::Model>("resnet50")?.run(resnet50::Inputs { pixel_values })?.logits;
    let labels = fs::read_to_string(file("resnet50", "labels.txt")).context("labels.txt")?;
    let mut classes: Vec<(f32, &str)> = logits.as_slice()?.iter().copied().zip(labels.lines()).collect();
    classes.sort_by(|a, b| b.0.total_cmp(&a.0));
    let weight = |logit: f32| (logit - classes[0].0).exp();
    let total: f32 = classes.iter().map(|(logit, _)| weight(*logit)).sum();
    classes.iter().take(5).for_each(|(logit, label)| println!("{:5.1}%  {label}", 100.0 * weight(*logit) / total));
    Ok(())
}
