//! Judges a compiled source against its original. The command sends cases on standard input, and reads the verdicts.

mod branches;
mod case;
pub(super) mod compare;
mod deviations;
mod hint;
mod opened;
mod resized;
mod rounding;
mod trials;

use std::{
    io,
    path::{Path, PathBuf},
};

use super::{Source, args::VerifyFlags, console::print};
use crate::Result;

/// Starts each verdict, since custom operators may print too.
pub(crate) const VERDICT_MARK: &str = "onnx-lift verdict: ";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Outcome {
    Passed,
    Failed,
    /// It traces to the same graph, and ONNX Runtime does not give the recorded outputs on the original either.
    Skipped,
    /// The case could not be judged. It counts as failed.
    Error,
}

/// An outcome, with what the reader should know.
pub(crate) type Verdict = (Outcome, String);

impl Outcome {
    pub const ALL: [Self; 4] = [Self::Passed, Self::Failed, Self::Skipped, Self::Error];
}

/// The model of a path, which is that model or a folder of ONNX's backend tests.
pub(crate) fn model_of(path: &Path) -> PathBuf {
    if path.is_dir() { path.join("model.onnx") } else { path.to_owned() }
}

/// Each line of input holds the position of a source and that of a path.
pub(super) fn serve(sources: &[Source], flags: &VerifyFlags) -> Result<()> {
    for line in io::stdin().lines() {
        let numbers: Vec<usize> = line?.split(' ').filter_map(|number| number.parse().ok()).collect();
        let [source, path] = numbers[..] else { bail!(Usage, "this program is for `onnx-lift verify` to run") };
        let judged = case::judge(&sources[source], &flags.paths[path], flags);
        let (outcome, detail) = judged.unwrap_or_else(|error| (Outcome::Error, error.to_string()));
        let detail = detail.split(char::is_control).map(str::trim).collect::<Vec<_>>().join(" ");
        print(format!("\n{VERDICT_MARK}{} {detail}\n", outcome as usize))?;
    }
    Ok(())
}
