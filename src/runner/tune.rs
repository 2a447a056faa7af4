//! `onnx-lift tune`: finds the fastest plan whose error on the user's samples is within a bound.
//!
//! 1. Each fold is added where it is exact enough, and dropped if the model is clearly faster without it.
//! 2. Each other rewrite is profiled with each of its settings, which tells what it gains in each module.
//! 3. The error that each of those adds is measured, by halving the modules for as long as it matters.
//! 4. The gains are chosen that cost least error, up to the bound, and the result is timed and held against new samples.
//!
//! On CUDA, `search::cuda` replaces steps 2 and 3.

mod calibration;
mod choices;
mod gains;
mod labels;
mod report;
mod samples;
mod search;
mod sensitivity;
#[cfg(test)]
mod tests;
mod trials;

use std::path::{Path, PathBuf};

use self::{samples::Samples, search::Search, trials::Trials};
use super::{
    Source,
    args::TuneFlags,
    compare::noise,
    console::{note, print},
};
use crate::{
    Plan, Result,
    files::{contents_to_replace, folder_of, is_stream, refuse_overwrite, write_atomically},
    graph::{fingerprint::Fingerprint, recording::Probes},
    infer::check::check_nodes,
};

/// Returns whether it has found a plan.
pub(super) fn run(source: &Source, flags: &TuneFlags) -> Result<bool> {
    let weights = source.weights(&[folder_of(&flags.source)], &flags.weights)?;
    let mut recording = (source.record)(&weights, Probes::None)?;
    let is_edited = recording.is_edited();
    if is_edited {
        check_nodes(&mut recording)?;
    }
    let original = recording.plan.original.filter(|_| !is_edited);
    let (mut graph, options) = (recording.graph, flags.session.options());
    noise::seed(&mut graph.body);
    let samples = Samples::read(&flags.samples, &graph)?;
    check_output(
        &flags.output,
        [weights.files(), &samples.files, std::slice::from_ref(&flags.source)].concat(),
        flags.force,
    )?;

    let trials = Trials::new(graph, samples, options)?;
    let TuneResult { has_plan, text } = search_and_write_plan(&trials, original, flags)?;
    // A stream may be standard output, where the summary would become a part of the plan.
    if is_stream(&flags.output) {
        note(text.trim_end());
    } else {
        print(text)?;
    }
    Ok(has_plan)
}

struct TuneResult {
    has_plan: bool,
    /// The summary to print.
    text: String,
}

/// `original` is the fingerprint of the model, if its source is unedited.
fn search_and_write_plan(trials: &Trials, original: Option<Fingerprint>, flags: &TuneFlags) -> Result<TuneResult> {
    let mut outcome = Search::new(trials, flags.max_error, flags.session.device).run()?;
    let summary = report::summary(&outcome, trials, flags)?;
    if let Some(found) = &mut outcome.found {
        found.plan.record_hashes(&trials.graph, original)?;
        write_atomically(&flags.output, report::file(&found.plan, &summary).as_bytes())?;
    }
    let has_plan = outcome.found.is_some();
    Ok(TuneResult { has_plan, text: summary.text(has_plan.then_some(&flags.output)) })
}

fn check_output(output: &Path, inputs: Vec<PathBuf>, force: bool) -> Result<()> {
    refuse_overwrite(output, inputs.iter().map(PathBuf::as_path))?;
    if !force
        && contents_to_replace(output)?
            .is_some_and(|contents| !Plan::starts(&contents) || !report::is_unedited(&contents))
    {
        bail!(
            Usage,
            "{}: this file is not an unedited plan, so it stays; write to another path, or replace it with --force",
            output.display()
        );
    }
    Ok(())
}
