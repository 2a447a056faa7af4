//! The command that finds the module behind a failed verdict.

use std::path::Path;

use crate::{Weights, runner::args::VerifyFlags};

/// Where the hint puts a lift that the user has no file of.
const LIFTED: &str = "lifted.rs";

/// `record` is the folder of the recorded set that has failed, if one has.
pub(super) fn compare_command(model: &Path, weights: &Weights, record: Option<&Path>, flags: &VerifyFlags) -> String {
    let source = flags.source.as_deref().unwrap_or(LIFTED.as_ref());
    let mut words = vec!["compare".to_owned(), text(model), text(source)];
    let mut add = |flag: &str, value: String| words.extend([flag.to_owned(), value]);
    // The overrides come last among the files, and embedded weights have none.
    if weights.files().len() > flags.weights.overrides.len() {
        add("--model", text(&weights.files()[0]));
    }
    flags.weights.overrides.iter().for_each(|file| add("--override", text(file)));
    flags.plan.path.iter().for_each(|file| add("--plan", text(file)));
    record.into_iter().for_each(|folder| add("--inputs", text(folder)));
    flags.named_inputs.iter().for_each(|input| add("-i", input.clone()));
    flags.dims.iter().for_each(|(name, size)| add("--dim", format!("{name}={size}")));
    words.extend(flags.session.arguments());
    if flags.source.is_some() {
        return command(words);
    }
    let lift = [text(model), "-o".into(), LIFTED.into()].into_iter().chain(flags.flat.then(|| "--flat".into()));
    format!("{} && {}", command(lift.collect()), command(words))
}

/// A path that starts with a dash would be read as a flag.
fn text(path: &Path) -> String {
    let text = path.display().to_string();
    if text.starts_with('-') { format!("./{text}") } else { text }
}

fn command(words: Vec<String>) -> String {
    format!("onnx-lift {}", shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default())
}
