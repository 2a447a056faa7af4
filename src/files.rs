//! Mapping files for reading, and replacing them atomically.

mod data_file;
#[cfg(feature = "runtime-linked")]
pub(crate) mod digest;
#[cfg(feature = "runtime-linked")]
pub(crate) mod parallel;
mod staged;
mod temporary;

use std::{
    fs,
    path::{Component, Path, PathBuf},
};

use bytes::Bytes;

pub(crate) use self::{
    data_file::DataFile,
    staged::{Staged, is_stream, write_atomically},
    temporary::Temporary,
};
use crate::Result;

/// The folder that holds `path`, which is `.` for a bare name.
pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Fails if writing to `output` would replace one of `inputs`.
pub(crate) fn refuse_overwrite<'a>(output: &Path, inputs: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    let target = resolved(output)?;
    if inputs.into_iter().any(|input| fs::canonicalize(input).is_ok_and(|input| input == target)) {
        bail!(Usage, "{}: this is the model or another input; choose another output path", output.display());
    }
    Ok(())
}
/// The absolute path without links and `..`, of which the last parts need not exist yet.
pub(crate) fn resolved(path: &Path) -> Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for part in std::path::absolute(path)?.components() {
        if part == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(part);
            resolved = fs::canonicalize(&resolved).unwrap_or(resolved);
        }
    }
    Ok(resolved)
}

/// What writing to `path` would erase, if anything.
pub(crate) fn contents_to_replace(path: &Path) -> Result<Option<Bytes>> {
    // Writing makes the missing folders, after which `new/../file` is `file`.
    let existing = resolved(path)?;
    if is_stream(path) || !fs::metadata(&existing).is_ok_and(|file| file.is_file() && file.len() > 0) {
        return Ok(None);
    }
    Ok(Some(DataFile::open(&existing)?.bytes()?.clone()))
}
