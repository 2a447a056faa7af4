//! What `tune` prints at its end, and the file that it writes.

use std::path::PathBuf;

use xxhash_rust::xxh3::xxh3_64;

use super::{
    calibration::SkipReason,
    labels::count_required_labels,
    samples::MAX_SAMPLES,
    search::{LEAST_ERROR_OF_INTEGERS, MIN_TOLERANCE_FOR_F16, Outcome, SLOWEST_PLAN, name},
    trials::Trials,
};
use crate::{
    Device, Plan, Result,
    error::quoted,
    graph::{Graph, Stored, modules},
    runner::{args::TuneFlags, distance::shown},
};

/// Starts the last line, which tells an edited plan from one that may be replaced.
const CHECKSUM: &str = "# Checksum: ";
const MOST_NAMED: usize = 4;

pub(super) struct Summary {
    lines: Vec<String>,
}

impl Summary {
    pub fn text(&self, written: Option<&PathBuf>) -> String {
        let last = written.map_or("No plan was written.".into(), |path| format!("Wrote {}", path.display()));
        self.lines.iter().chain([&last]).map(|line| format!("{line}\n")).collect()
    }
}

pub(super) fn summary(outcome: &Outcome, trials: &Trials, flags: &TuneFlags) -> Result<Summary> {
    let (plain, mut lines) = (outcome.plain_time, Vec::new());
    let session =
        [flags.session.describe_threads()].into_iter().chain(flags.session.arguments()).collect::<Vec<_>>().join(" ");
    let Some(found) = &outcome.found else {
        let least = 100.0 * (1.0 - SLOWEST_PLAN);
        lines.push(format!(
            "Nothing that was tried saves {least:.0}% of a run ({:.3} ms, {session}) within an error of {:e}.",
            plain * 1e3,
            flags.max_error
        ));
        lines.extend(
            too_coarse(outcome).into_iter().chain(describe_skipped_sites(outcome)).chain(untried(trials, flags)),
        );
        return Ok(Summary { lines });
    };
    let (tuning, held_back) = (trials.samples.tuning.len(), trials.samples.held_back.len());
    let megabytes = |graph: &Graph| graph.body.weights().into_iter().map(Stored::byte_size).sum::<usize>() as f64 / 1e6;
    lines.extend([
        format!(
            "Speed: {:.2} times as fast, {:.3} ms instead of {:.3} ms ({session})",
            plain / found.time,
            found.time * 1e3,
            plain * 1e3
        ),
        format!(
            "Error: {} on {tuning} samples, and {} on {held_back} that were held back; the bound is {:e}",
            shown(found.error.mean),
            shown(found.held_back.mean),
            flags.max_error
        ),
        format!(
            "Weights: {:.1} MB instead of {:.1} MB",
            megabytes(&trials.rewritten(&found.plan)?),
            megabytes(&trials.graph)
        ),
    ]);
    if found.plan.reduces_precision() && !trials.label_outputs.is_empty() {
        lines
            .push(format!("With 95% confidence, the error is at most {}", shown(found.error.mean + found.error.doubt)));
    }
    let mut counts: Vec<(String, usize)> = Vec::new();
    for choice in &found.choices {
        let name = name(choice.rewrite, choice.setting);
        match counts.iter_mut().find(|(own, _)| *own == name) {
            Some((_, count)) => *count += 1,
            None => counts.push((name, 1)),
        }
    }
    let rewritten: Vec<String> = counts.iter().map(|(name, count)| format!("{name} in {count}")).collect();
    lines.extend((!rewritten.is_empty()).then(|| format!("Rewritten modules: {}", rewritten.join(", "))));
    let options: Vec<String> = found.plan.cuda_options.iter().map(|(key, value)| format!("{key}={value}")).collect();
    lines.extend((!options.is_empty()).then(|| format!("CUDA options: {}", options.join(", "))));
    lines.extend(too_coarse(outcome).into_iter().chain(describe_skipped_sites(outcome)).chain(untried(trials, flags)));
    lines.push("All else stays as it was: no rewrite that was tried fits it, or none made it faster.".into());
    Ok(Summary { lines })
}

fn untried(trials: &Trials, flags: &TuneFlags) -> Option<String> {
    let (numbers, least) = match flags.session.device {
        Device::Cpu => ("Integers", LEAST_ERROR_OF_INTEGERS),
        _ => ("16-bit floats", MIN_TOLERANCE_FOR_F16),
    };
    if flags.max_error < least {
        return Some(format!("{numbers} were not tried, as they are only from a bound of {least:e}."));
    }
    let output = trials.find_undersampled_output(flags.max_error)?;
    let sample_count = trials.samples.tuning.len() + trials.samples.held_back.len();
    let required_samples = (count_required_labels(flags.max_error) * sample_count).div_ceil(output.label_count);
    let remedy = if required_samples > MAX_SAMPLES {
        format!("; at most {MAX_SAMPLES} are used, so put several rows into each")
    } else {
        String::new()
    };
    Some(format!(
        "{numbers} were not tried: output {} has too few elements to show an error within {:e}. That requires at least \
         {required_samples} samples of this size{remedy}.",
        quoted(&output.name),
        flags.max_error
    ))
}

fn too_coarse(outcome: &Outcome) -> Option<String> {
    let mut choices: Vec<_> = outcome.too_coarse.iter().collect();
    choices.sort_by(|a, b| b.gain.total_cmp(&a.gain));
    let paths: Vec<&str> = choices.iter().map(|choice| &*choice.module).collect();
    (!paths.is_empty())
        .then(|| format!("Left for their error, or since the whole was faster without them: {}", list_modules(&paths)))
}

fn describe_skipped_sites(outcome: &Outcome) -> Vec<String> {
    let mut lines = Vec::new();
    for (reason, site_modules) in &outcome.skipped_sites {
        let reason = match reason {
            SkipReason::AllZero => "with an input or result that is zero on all tuning samples",
            SkipReason::NotFinite => "with a NaN or an infinity in the input or result",
            SkipReason::InSubgraph => "inside a branch or loop",
        };
        let mut paths: Vec<&str> = site_modules.iter().map(String::as_str).collect();
        paths.dedup();
        let (count, plural) = (site_modules.len(), if site_modules.len() == 1 { "" } else { "s" });
        lines.push(format!(
            "Not calibrated for int8-conv: {count} convolution{plural} {reason}, in {}",
            list_modules(&paths)
        ));
    }
    lines
}

fn list_modules(paths: &[&str]) -> String {
    let names: Vec<String> = paths.iter().take(MOST_NAMED).map(|path| modules::in_sentence(path)).collect();
    let more = if paths.len() > MOST_NAMED { format!(" and {} more", paths.len() - MOST_NAMED) } else { String::new() };
    format!("{}{more}", names.join(", "))
}

/// The plan, with the first lines of the summary as comments.
pub(super) fn file(plan: &Plan, summary: &Summary) -> String {
    let text = plan.to_string();
    let (first, rest) = text.split_once('\n').unwrap_or_default();
    let comments: String =
        summary.lines.iter().take(3).map(|line| format!("# {}\n", line.replace(char::is_control, " "))).collect();
    let text = format!("{first}\n# As `onnx-lift tune` measured it:\n{comments}{rest}");
    format!("{text}{CHECKSUM}{:016x}\n", checksum(&text))
}

/// Line endings and indentation are no edit.
fn checksum(text: &str) -> u64 {
    xxh3_64(text.split_whitespace().collect::<Vec<_>>().join(" ").as_bytes())
}

pub(super) fn is_unedited(contents: &[u8]) -> bool {
    let text = String::from_utf8_lossy(contents);
    text.rsplit_once(CHECKSUM).is_some_and(|(text, stored)| stored.trim() == format!("{:016x}", checksum(text)))
}
