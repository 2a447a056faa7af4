//! `onnx-lift MODEL --check`: says whether the lifted files are current, and what to do if they are not.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use crate::{
    Lift, Result,
    builder::guard,
    codegen::{checksum, normalized},
    error::Context,
    files::{is_stream, refuse_overwrite},
    runner::console::{note, print},
};

pub(super) fn run(lift: &Lift, output: &Path) -> Result<bool> {
    if is_stream(output) {
        bail!(Usage, "{}: --check compares with a file; name it with -o", output.display());
    }
    let lifting = lift.lifting(Some(output))?;
    refuse_overwrite(output, lifting.decoded.files.iter().map(PathBuf::as_path))?;
    let found = match fs::read(output) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        read => read.in_file(output)?,
    };
    let found = String::from_utf8_lossy(&found);
    let source_is_ours = guard::check_source(output, &lifting.source).is_ok();
    let mut is_current = true;
    if let Some(diff) = difference(output, &found, &lifting.source)? {
        print(diff)?;
        let advice = if source_is_ours { STALE.into() } else { advice_on_edit(output, &found, &lifting.source) };
        note(format!("{} {advice}", output.display()));
        is_current = false;
    }
    if let Some(path) = lift.weights_path(Some(output)).filter(|path| !lifting.weights_are_current(path)) {
        let advice = match (guard::check_weights(&path), source_is_ours) {
            (Err(_), _) => "is not a weights file as onnx-lift wrote it; keep it, and name another file with --weights",
            (Ok(()), true) => STALE,
            (Ok(()), false) => {
                "is stale; write it alone with --weights and without -o, which leaves the source as it is"
            }
        };
        note(format!("{} {advice}", path.display()));
        is_current = false;
    }
    Ok(is_current)
}

const STALE: &str = "is stale; run the same command without --check";

/// What to say of a file that lifting would not replace.
fn advice_on_edit(path: &Path, found: &str, lifted: &str) -> String {
    let verify = format!("`onnx-lift verify MODEL --source {}`", path.display());
    match checksum::authorship(found) {
        checksum::Authorship::Foreign => "is not a lifted source; name the right file with -o".into(),
        checksum::Authorship::Unsigned => format!(
            "differs, and has no checksum to show whether it was edited. If the diff holds no work of yours, lift with \
             --force; otherwise guard it with {verify}"
        ),
        _ if checksum::is_edit_of(found, lifted) => format!(
            "has been edited, and the model still lifts as it did. Keep the edits and guard them with {verify}, or \
             discard them by lifting with --force"
        ),
        _ => {
            "has been edited, and the model no longer lifts to the source that the edits were made to. Lift to another \
              file and merge the edits into it"
                .into()
        }
    }
}

/// A unified diff from a file to what it should hold, unless they differ only in layout and plain comments.
fn difference(path: &Path, found: &str, expected: &str) -> Result<Option<String>> {
    if found == expected {
        return Ok(None);
    }
    let diff = |old: &str, new: &str| {
        let (name, lines) =
            (path.display(), similar::TextDiff::configure().timeout(Duration::from_secs(5)).diff_lines(old, new));
        lines.unified_diff().header(&name.to_string(), &format!("{name} (lifted now)")).to_string()
    };
    let as_written = || diff(&found.trim_start_matches('\u{feff}').replace("\r\n", "\n"), expected);
    Ok(match (normalized(found)?, normalized(expected)?) {
        (Some(old), Some(new)) if old == new => None,
        // After a formatter, only the reprinted files show the real difference without the noise.
        (Some(old), Some(new)) => {
            Some(std::cmp::min_by_key(as_written(), diff(&old, &new), |diff| diff.lines().count() / 16))
        }
        _ => Some(as_written()),
    })
}
