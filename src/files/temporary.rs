//! Files and folders that are removed when they are dropped, or when a command is interrupted.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use crate::{Result, error::Context, interrupt};

pub(crate) struct Temporary(PathBuf);

impl Temporary {
    /// Starts every name, so that what a killed process has left can be told from a user's files.
    pub const PREFIX: &str = ".staging-";

    /// A new folder that only this user can enter.
    pub fn folder_in(parent: &Path) -> Result<Self> {
        let create = |path: &Path| {
            let mut builder = fs::DirBuilder::new();
            #[cfg(unix)]
            std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
            builder.recursive(false).create(path)
        };
        Ok(Self::make_in(parent, create).in_file(parent)?.1)
    }

    /// `create` gets a new name, and must fail if that exists.
    pub(super) fn make_in<T>(parent: &Path, create: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(T, Self)> {
        let mut leftovers = interrupt::leftovers();
        let (made, path) = tempfile::Builder::new().prefix(Self::PREFIX).make_in(parent, create)?.keep()?;
        leftovers.paths.insert(path.clone());
        Ok((made, Self(path)))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        interrupt::remove(&self.0);
        interrupt::leftovers().paths.remove(&self.0);
    }
}
