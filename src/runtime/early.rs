//! Opens the entry of the start cache that a program used last time, while its source is still being traced.
//!
//! The entry's key is known only after tracing, which can take as long as the load. So this is a guess, and its session
//! serves only if the key then names the same entry.

use std::{
    fs::{self, File},
    hash::Hash,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    thread::{self, JoinHandle},
};

use xxhash_rust::xxh3::Xxh3;

use super::{Options, cache, loaded::Loaded, providers};

/// An entry's folder, and its checked session.
type Opened = (PathBuf, Loaded);

#[derive(Debug)]
pub(super) struct Early {
    /// The name of an empty file in each entry that such a start has used.
    mark: String,
    opening: Mutex<Option<JoinHandle<Option<Opened>>>>,
}

impl Early {
    /// `model` tells this start from the program's others, as far as that can be known before tracing.
    pub fn begin(options: &Options, model: impl Hash) -> Option<Arc<Self>> {
        let folder = options.cache.as_deref().filter(|_| !options.profile && providers::is_surely_cpu(options))?;
        let (mut hasher, plan) = (Xxh3::new(), options.plan.as_ref().map(ToString::to_string));
        (model, std::env::current_exe().ok(), plan, options.optimization, options.threads).hash(&mut hasher);
        let mark = format!("used-by-{:016x}", hasher.digest());

        let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let guess = entries.filter(|entry| entry.join(&mark).exists()).min_by_key(|entry| cache::age(entry));
        let opening = guess.and_then(|entry| {
            let options = options.clone();
            let open = move || Some((entry.clone(), cache::open_checked(&entry, &options, None).ok()?));
            thread::Builder::new().spawn(open).ok()
        });
        Some(Arc::new(Self { mark, opening: Mutex::new(opening) }))
    }

    pub fn is_opening(&self) -> bool {
        self.opening.lock().unwrap_or_else(PoisonError::into_inner).is_some()
    }

    pub fn wait(&self) -> Option<Opened> {
        self.opening.lock().unwrap_or_else(PoisonError::into_inner).take()?.join().ok()?
    }

    /// Has the next such start guess this entry.
    pub fn remember(&self, entry: &Path) {
        let mut file = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut file, 0o600);
        let _ = file.write(true).create_new(true).open(entry.join(&self.mark));
    }
}

/// A start that has failed must not leave a thread in ONNX Runtime while the program ends.
impl Drop for Early {
    fn drop(&mut self) {
        self.wait();
    }
}
