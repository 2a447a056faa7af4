//! The copy of this crate that the command carries, since it is in no registry.

use std::path::{Path, PathBuf};

/// Each file's path in the crate, with its contents.
const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/library.rs"));

pub(super) fn file(name: &str) -> &'static [u8] {
    FILES.iter().find(|(path, _)| *path == name).map_or(&[], |(_, contents)| contents)
}

/// The files as they should lie in a folder.
pub(super) fn files_in(folder: &Path) -> impl Iterator<Item = (PathBuf, &'static [u8])> {
    FILES.iter().map(|(path, contents)| (folder.join(path), *contents))
}

pub(super) fn content_hash() -> u64 {
    let mut hasher = xxhash_rust::xxh3::Xxh3::new();
    std::hash::Hash::hash(FILES, &mut hasher);
    hasher.digest()
}
