//! `onnx-lift MODEL`: lifts a model.

use std::path::PathBuf;

use super::check;
use crate::{Lift, Plan, Result, files::is_stream, runner::console::print};

#[derive(clap::Args)]
pub(super) struct Flags {
    /// The .onnx file to lift
    #[arg(required = true)]
    model: Option<PathBuf>,
    /// The Rust file to write, or - for standard output [default: -]
    #[arg(short, long, value_name = "FILE.rs")]
    output: Option<PathBuf>,
    /// Write nothing; exit with 1 and a diff unless the output is current
    #[arg(long, requires = "output")]
    check: bool,
    /// Replace a file that is not an unedited lift, or not a weights file of onnx-lift's
    #[arg(long, conflicts_with = "check")]
    force: bool,
    /// One call for each node, without modules, loops or arithmetic
    #[arg(long)]
    flat: bool,
    /// Also write the weights, which the source then needs in place of the model
    #[arg(long, value_name = "FILE.safetensors")]
    weights: Option<PathBuf>,
    /// Put the weights into the program that includes the source
    #[arg(long, requires = "output")]
    embed: bool,
    /// Have the source include this plan from `tune`, and apply it wherever it runs
    #[arg(long, value_name = "FILE.plan")]
    plan: Option<PathBuf>,
}

pub(super) fn run(flags: &Flags) -> Result<bool> {
    let mut lift =
        Lift::new(flags.model.clone().unwrap_or_default()).flat(flags.flat).embed(flags.embed).force(flags.force);
    if let Some(weights) = &flags.weights {
        lift = lift.weights(weights);
    }
    if let Some(plan) = &flags.plan {
        Plan::open(plan)?;
        lift = lift.plan(plan);
    }
    if let Some(output) = flags.output.as_deref().filter(|_| flags.check) {
        return check::run(&lift, output);
    }
    let output = flags.output.as_deref().filter(|output| *output != "-");
    if flags.embed && flags.weights.is_none() && output.is_none_or(is_stream) {
        bail!(
            Usage,
            "--embed writes the weights beside the source, and a stream has no place; name one with --weights"
        );
    }
    let lifting = lift.lifting(output)?;
    lift.save(&lifting, output)?;
    if output.is_none() {
        print(&lifting.source)?;
    }
    Ok(true)
}
