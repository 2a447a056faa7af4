//! The start cache: optimised graphs with their weights already packed for this CPU.
//!
//! An entry is a folder that is named for its key and appears by one rename. The key and the entry both go by
//! their contents, since no time stamp shows a write through a mapping. Any fault here costs only time.

use std::{
    fs::{self, File},
    hash::Hash,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use xxhash_rust::xxh3::Xxh3;

use super::{
    Optimization, Options, environment, library, load::Prepared, loaded::Loaded, profile::optimized_model_beside,
    providers, settings::Settings,
};
use crate::{
    Result,
    files::{Temporary, digest::Digest},
};

const MODEL: &str = "model.onnx";
const DATA: &str = "model.data";
/// Holds the digest of each of the other two. Its modification time is the entry's last use.
const RECORD: &str = "digests";
const ENTRY_PREFIX: &str = "start-";
/// ONNX Runtime packs the weights again to find their packed form. For a smaller entry, more threads only take memory.
const LEAST_PACKED_IN_PARALLEL: u64 = 128 << 20;
/// After this long, a staging folder belongs to a writer that was killed.
const ABANDONED: Duration = Duration::from_secs(3600);

/// What the start cache did for a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CacheUse {
    /// No folder was given, a hook or another provider than the CPU's has a say, or the entry could not be written.
    Unused,
    /// This start wrote the entry.
    Written,
    /// This start read an entry.
    Hit,
}

/// A session from the cache, unless that cannot be had for any reason.
pub(super) fn load(prepared: &Prepared, options: &Options, profile: Option<&Path>) -> Option<(Loaded, CacheUse)> {
    let folder = options.cache.as_deref().filter(|_| providers::is_surely_cpu(options))?;
    // In place of the digests: this graph does not survive saving, or is too large, so later starts need not try.
    let unfit = format!("unfit under {}", options.cache_limit);
    if prepared.weight_bytes > options.cache_limit {
        return None;
    }
    let (weights, early) = prepared.outside.compute_beside(|| options.early.as_ref()?.wait());
    let weights = weights.ok()?;
    // The digest has read the files by path.
    prepared.check_unchanged().ok().filter(|()| prepared.files.iter().all(|file| file.is_at_path()))?;
    let entry =
        folder.join(format!("{ENTRY_PREFIX}{:032x}", key(prepared, weights, library::get_version(), options).ok()?));
    let early = early.filter(|(guess, _)| *guess == entry).map(|(_, session)| session);
    let remember = || options.early.iter().for_each(|early| early.remember(&entry));
    if entry.symlink_metadata().is_ok() {
        if !is_own(&entry) {
            return None;
        }
        let _ =
            File::options().write(true).open(entry.join(RECORD)).and_then(|file| file.set_modified(SystemTime::now()));
        if fs::read_to_string(entry.join(RECORD)).is_ok_and(|recorded| recorded == unfit) {
            return None;
        }
        match early.map_or_else(|| open_checked(&entry, options, profile), Ok) {
            Ok(session) => {
                remember();
                return Some((session, CacheUse::Hit));
            }
            Err(Unopened::Damaged) => fs::remove_dir_all(&entry).ok()?,
            Err(Unopened::Refused) => return None,
        }
    }
    let staging = write(prepared, options, folder).ok()?;
    let fits = size_of_entry(staging.path()) <= options.cache_limit;
    // The weights may have changed while ONNX Runtime read them.
    prepared.outside.compute().ok().filter(|now| *now == weights)?;
    // Windows renames no folder in which a file is mapped, so the entry gets its name before a session reads it.
    if fs::rename(staging.path(), &entry).is_err() {
        // Another writer was first.
        return Some((open_checked(&entry, options, profile).ok()?, CacheUse::Hit));
    }
    let session = fits.then(|| open(&entry, options, profile).ok()).flatten();
    if session.is_none() {
        for name in [MODEL, DATA] {
            let _ = fs::remove_file(entry.join(name));
        }
        let _ = fs::write(entry.join(RECORD), unfit);
    }
    remember();
    trim(folder, options.cache_limit);
    Some((session?, CacheUse::Written))
}

/// Covers all that decides the optimised graph. `weights` is the digest of those that are not in the model itself.
fn key(prepared: &Prepared, weights: u128, runtime_version: Option<&str>, options: &Options) -> Result<u128> {
    let mut libraries = Digest::default();
    for library in &options.custom_operators {
        libraries.add_file(library)?;
    }
    let mut hasher = Xxh3::new();
    (&prepared.model, weights, libraries.compute()?).hash(&mut hasher);
    (runtime_version, library::build_info()?).hash(&mut hasher);
    (cpu_features(), options.optimization, options.threads).hash(&mut hasher);
    Ok(hasher.digest128())
}

/// Why an entry gives no session.
pub(super) enum Unopened {
    Damaged,
    /// The fault lies elsewhere, as in the options.
    Refused,
}

/// The graph is checked before ONNX Runtime reads it, and the weights while it does.
pub(super) fn open_checked(entry: &Path, options: &Options, profile: Option<&Path>) -> Result<Loaded, Unopened> {
    if !is_own(entry) {
        return Err(Unopened::Refused);
    }
    let recorded = fs::read_to_string(entry.join(RECORD)).unwrap_or_default();
    let model = digest_of(entry, MODEL).compute().map_err(|_| Unopened::Damaged)?;
    let expected_data = recorded.strip_prefix(&record_start(entry, model)).ok_or(Unopened::Damaged)?;
    // Until the library has loaded, the other cores have the source to trace and its weights to read.
    environment::shared().map_err(|_| Unopened::Refused)?;
    let (found, session) = digest_of(entry, DATA).compute_beside(|| open(entry, options, profile));
    if !found.is_ok_and(|found| format!("{found:032x}") == expected_data) {
        return Err(Unopened::Damaged);
    }
    session.map_err(|_| Unopened::Refused)
}

fn open(entry: &Path, options: &Options, profile: Option<&Path>) -> Result<Loaded> {
    if let Some(profile) = profile {
        fs::copy(entry.join(MODEL), optimized_model_beside(profile))?;
    }
    let settings = Settings::new(&options.clone().optimization(Optimization::None), profile)?;
    if size_of_entry(entry) > LEAST_PACKED_IN_PARALLEL {
        settings.pack_in_parallel()?;
    }
    // New threads would else spin for tens of milliseconds, on the cores that check the entry.
    settings.set("session.intra_op.spin_duration_us", "2000")?;
    settings.load_file(&entry.join(MODEL))
}

/// The size of the data is recorded too, since reading past the end of a mapped file would end the process.
fn record_start(entry: &Path, model: u128) -> String {
    format!("{model:032x} {} ", fs::metadata(entry.join(DATA)).map_or(0, |file| file.len()))
}

/// A graph with only small weights has no data file, which counts as an empty one.
fn digest_of(entry: &Path, name: &str) -> Digest {
    let mut digest = Digest::default();
    let _ = digest.add_file(&entry.join(name));
    digest
}

/// What ONNX Runtime chooses its kernels and packed layouts by.
fn cpu_features() -> (&'static str, Vec<u32>) {
    #[allow(unused_mut)]
    let mut features = Vec::new();
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::{is_x86_feature_detected, x86_64::__cpuid_count};
        let [vendor, basic, extended, more] =
            [(0, 0), (1, 0), (7, 0), (7, 1)].map(|(leaf, part)| __cpuid_count(leaf, part));
        features.extend([vendor.ebx, basic.eax, basic.ecx, basic.edx, extended.ebx, extended.ecx, extended.edx]);
        // The system may leave wide registers off.
        features.extend([more.eax, is_x86_feature_detected!("avx").into(), is_x86_feature_detected!("avx512f").into()]);
    }
    #[cfg(target_os = "linux")]
    if cfg!(not(target_arch = "x86_64")) {
        let info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let lines = info.lines().filter(|line| ["Features", "CPU part", "isa"].iter().any(|key| line.starts_with(key)));
        features.extend(lines.flat_map(str::bytes).map(u32::from));
    }
    (std::env::consts::ARCH, features)
}

/// It does not wait for the disk, since an entry that a power cut has torn fails its digests.
fn write(prepared: &Prepared, options: &Options, folder: &Path) -> Result<Temporary> {
    fs::create_dir_all(folder)?;
    let staging = Temporary::folder_in(folder)?;
    let settings = Settings::new(options, None)?;
    settings.save_to(&staging.path().join(MODEL))?;
    settings.set("session.optimized_model_external_initializers_file_name", DATA)?;
    settings.set("session.optimized_model_external_initializers_min_size_in_bytes", "1024")?;
    settings.set("session.save_external_prepacked_constant_initializers", "1")?;
    prepared.optimize(settings, options)?;
    let entry = staging.path();
    let (model, data) = (digest_of(entry, MODEL).compute()?, digest_of(entry, DATA).compute()?);
    fs::write(entry.join(RECORD), format!("{}{data:032x}", record_start(entry, model)))?;
    #[cfg(unix)]
    for file in fs::read_dir(entry)? {
        fs::set_permissions(file?.path(), std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    }
    Ok(staging)
}

/// Whether only this user can have written the entry.
fn is_own(entry: &Path) -> bool {
    #[cfg(unix)]
    let is_private = |metadata: &fs::Metadata| {
        use std::os::unix::fs::MetadataExt;
        metadata.uid() == rustix::process::geteuid().as_raw() && metadata.mode() & 0o077 == 0
    };
    #[cfg(not(unix))]
    let is_private = |_: &fs::Metadata| true;
    fs::symlink_metadata(entry).is_ok_and(|metadata| metadata.is_dir() && is_private(&metadata))
}

fn size_of_entry(entry: &Path) -> u64 {
    fs::read_dir(entry)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|file| file.metadata().ok())
        .map(|file| file.len())
        .sum()
}

/// The time since an entry was last used, or since another folder was changed.
pub(super) fn age(folder: &Path) -> Duration {
    let age = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok()?.elapsed().ok();
    age(&folder.join(RECORD)).or_else(|| age(folder)).unwrap_or_default()
}

/// Removes abandoned writes, and the entries used longest ago until the rest fit. Other files are left alone.
fn trim(folder: &Path, limit: u64) {
    let mut entries: Vec<(Duration, PathBuf)> = Vec::new();
    for item in fs::read_dir(folder).into_iter().flatten().flatten() {
        let (name, path) = (item.file_name().to_string_lossy().into_owned(), item.path());
        if name.strip_prefix(ENTRY_PREFIX).is_some_and(|key| key.len() == 32 && u128::from_str_radix(key, 16).is_ok()) {
            entries.push((age(&path), path));
        } else if name.starts_with(Temporary::PREFIX) && age(&path) > ABANDONED {
            let _ = fs::remove_dir_all(path);
        }
    }
    entries.sort();
    let mut total = 0;
    for (_, entry) in entries {
        total += size_of_entry(&entry);
        if total > limit {
            let _ = fs::remove_dir_all(entry);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::sample;

    #[test]
    fn the_key_depends_on_the_runtime_version() -> Result<()> {
        let (prepared, options) = (Prepared::of(&sample::graph("x: [2]; y = Neg(x)"))?, Options::new());
        assert!(library::is_minor_version_at_least(ort::MINOR_VERSION));
        assert_ne!(key(&prepared, 0, library::get_version(), &options)?, key(&prepared, 0, Some("1.0.0"), &options)?);
        Ok(())
    }
}
