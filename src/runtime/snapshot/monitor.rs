//! Fails the runs of a session once a file that the session maps is modified.

use std::sync::{Arc, OnceLock};

use super::mappings::Mappings;
#[cfg(target_os = "linux")]
use super::truncation::TruncationGuard;
use crate::{Error, Result, files::DataFile, runtime::load::ExternalWeight};

pub(in crate::runtime) struct FileMonitor {
    files: Vec<Arc<DataFile>>,
    #[cfg(target_os = "linux")]
    guards: Vec<(Arc<DataFile>, TruncationGuard)>,
    /// The first error is permanent, because a later rename could hide the modification.
    error: OnceLock<Error>,
}

impl FileMonitor {
    /// `earlier_mappings` were read before the session was created, and so belong to others.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub(super) fn new(weights: &[&ExternalWeight], earlier_mappings: Option<&Mappings>) -> Result<Self> {
        let mut files: Vec<_> = weights.iter().filter_map(|weight| weight.get_file().cloned()).collect();
        files.sort_by_key(Arc::as_ptr);
        files.dedup_by_key(|file| Arc::as_ptr(file));
        Ok(Self {
            #[cfg(target_os = "linux")]
            guards: guard_new_mappings(&files, earlier_mappings)?,
            files,
            error: OnceLock::new(),
        })
    }

    pub fn check_unchanged(&self) -> Result<()> {
        if let Some(error) = self.error.get() {
            return Err(error.clone());
        }
        self.check_files().map_err(|error| self.error.get_or_init(|| error).clone())
    }

    fn check_files(&self) -> Result<()> {
        #[cfg(target_os = "linux")]
        if let Some((file, _)) = self.guards.iter().find(|(_, guard)| guard.has_faulted()) {
            return Err(file.create_change_error());
        }
        self.files.iter().try_for_each(|file| file.check_unchanged())
    }
}

#[cfg(target_os = "linux")]
fn guard_new_mappings(
    files: &[Arc<DataFile>],
    earlier_mappings: Option<&Mappings>,
) -> Result<Vec<(Arc<DataFile>, TruncationGuard)>> {
    let mut guards = Vec::new();
    let Some((earlier_mappings, mappings)) = earlier_mappings.zip(Mappings::read()) else { return Ok(guards) };
    for file in files {
        let new_mappings =
            mappings.find_private(file).into_iter().flatten().filter(|new| !earlier_mappings.contains(new));
        let ranges = new_mappings.map(|mapping| mapping.addresses.clone()).collect();
        guards.push((file.clone(), TruncationGuard::new(ranges)?));
    }
    Ok(guards)
}
