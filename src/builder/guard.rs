//! Keeps a lift from replacing a user's work.

use std::{env, path::Path};

use crate::{
    Result,
    codegen::checksum::{self, Authorship},
    files::{contents_to_replace, resolved},
    tensor::safetensors::{self, Writer},
};

/// Fails unless the file at `path` is missing, empty or an unedited lift. `lifted` is what would replace it.
pub(crate) fn check_source(path: &Path, lifted: &str) -> Result<()> {
    let Some(contents) = contents_to_replace(path)?.filter(|_| !is_in_out_dir(path)) else { return Ok(()) };
    let text = str::from_utf8(&contents).unwrap_or("not text");
    let fault = match checksum::authorship(text) {
        _ if text.trim_start_matches('\u{feff}').trim().is_empty() => return Ok(()),
        Authorship::Unedited => return Ok(()),
        Authorship::Unsigned if checksum::says_the_same(text, lifted) => return Ok(()),
        Authorship::Unsigned => "this source has no checksum to show that it is unedited",
        Authorship::Edited => "this source has been edited since it was lifted",
        Authorship::Foreign => "this file is not a lifted source",
    };
    Err(refusal(path, fault))
}

/// Fails unless the file at `path` is missing, empty or a weights file as a lift wrote it.
pub(crate) fn check_weights(path: &Path) -> Result<()> {
    let Some(contents) = contents_to_replace(path)?.filter(|_| !is_in_out_dir(path)) else { return Ok(()) };
    match safetensors::writer_of(&contents) {
        Writer::Lift => Ok(()),
        Writer::LiftAndUser => Err(refusal(path, "these weights have been changed since they were written")),
        Writer::Other => Err(refusal(path, "this is not a weights file that onnx-lift wrote")),
    }
}

fn refusal(path: &Path, fault: &str) -> crate::Error {
    let way_out = "write to another path, or replace it with --force (`Lift::force`)";
    error!(Usage, "{}: {fault}, so it stays as it is; {way_out}", path.display())
}

/// Cargo gives a build script this folder for what it generates.
fn is_in_out_dir(path: &Path) -> bool {
    let Some(out) = env::var_os("OUT_DIR").filter(|out| !out.is_empty()) else { return false };
    // Other build systems use the name too, for folders that may hold anything.
    env::var_os("CARGO_MANIFEST_DIR").is_some()
        && resolved(path).is_ok_and(|path| resolved(out.as_ref()).is_ok_and(|out| path.starts_with(out)))
}
