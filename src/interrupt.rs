//! Keeps track of temporary files and child processes, so that a command can clear them away when it is interrupted.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

/// What an interruption must not leave behind.
pub(crate) struct Leftovers {
    pub paths: BTreeSet<PathBuf>,
    pub children: BTreeSet<Process>,
}

/// A child process.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Process {
    pub id: u32,
    /// Whether it leads a process group, which then holds its own children too.
    pub leads_group: bool,
}

/// An interruption waits while this is held, so a leftover can be made and listed in one step.
pub(crate) fn leftovers() -> MutexGuard<'static, Leftovers> {
    static LEFTOVERS: Mutex<Leftovers> = Mutex::new(Leftovers { paths: BTreeSet::new(), children: BTreeSet::new() });
    LEFTOVERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Removes a file or folder, if it is still there.
pub(crate) fn remove(path: &Path) {
    // Another thread may add a file to a folder while it is being emptied.
    const TRIES: usize = 3;
    for _ in 0..TRIES {
        match fs::remove_file(path).or_else(|_| fs::remove_dir_all(path)) {
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {}
            _ => return,
        }
    }
}

#[cfg(all(unix, feature = "runner"))]
mod signals;

#[cfg(all(unix, feature = "runner"))]
pub(crate) use signals::{clean_up_on_signals, stand_back};

/// Only Unix has the signals.
#[cfg(not(unix))]
pub(crate) fn clean_up_on_signals() {}

/// Only Unix has the signals.
#[cfg(not(unix))]
pub(crate) fn stand_back() {}
