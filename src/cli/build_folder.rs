//! The folder in the user's cache where Cargo builds the library. It holds one version, and is rebuilt when damaged.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use serde_json::{Value as Json, json};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    child::{output_of, tool},
    library,
};
use crate::{
    Result,
    error::Context,
    files::{digest::Digest, write_atomically},
    interrupt,
    runner::console::note,
    runtime::library::user_cache,
};

const SOURCE: &str = "library";
const TARGET: &str = "target";
const RECORD: &str = "built.json";
/// The larger dependencies that no loop over data calls.
const SELDOM_CALLED: [&str; 6] = ["clap_builder", "ort", "safetensors", "tempfile", "typed-path", "zip"];

pub(super) fn path() -> Result<PathBuf> {
    let folder = user_cache()?.join("build");
    fs::create_dir_all(&folder)
        .context(|| format!("{} (set ONNX_LIFT_CACHE to use another folder)", folder.display()))?;
    Ok(folder)
}

/// The library, ready to link. No other process rebuilds it while this lives.
pub(super) struct BuiltLibrary {
    /// It lies among those of its dependencies.
    pub rlib: PathBuf,
    _shared_lock: File,
}

/// What a build was made from.
#[derive(Clone, Copy, PartialEq)]
struct Version {
    /// A hash of the compiler's version and of the dependencies.
    dependencies: u64,
    library: u64,
}

/// What the last build has left, with paths from the build folder.
struct Record {
    version: Version,
    rlib: PathBuf,
    /// Every file that a program is linked from, and their digest.
    files: Vec<PathBuf>,
    digest: String,
}

/// Builds the library unless the folder has it intact. Concurrent calls wait for the first.
pub(super) fn built_library(folder: &Path) -> Result<BuiltLibrary> {
    let compiler = output_of(tool("RUSTC", "rustc", folder).arg("-vV"))?.stdout;
    let dependencies = xxh3_64(&[&compiler, library::file("Cargo.lock"), library::file("Cargo.toml")].concat());
    let wanted = Version { dependencies, library: library::content_hash() };
    let lock = File::create(folder.join("lock")).in_file(folder)?;
    remove_builds_of_first_release(folder);
    loop {
        if lock.try_lock_shared().is_err() {
            note("Waiting for another onnx-lift to build the library");
            lock.lock_shared().in_file(folder)?;
        }
        if let Some(record) = Record::intact(folder).filter(|record| record.version == wanted) {
            return Ok(BuiltLibrary { rlib: folder.join(record.rlib), _shared_lock: lock });
        }
        lock.unlock().and_then(|()| lock.lock()).in_file(folder)?;
        match Record::intact(folder) {
            Some(record) if record.version == wanted => {}
            earlier => {
                let keeps_dependencies = earlier.is_some_and(|record| record.version.dependencies == dependencies);
                rebuild(folder, wanted, keeps_dependencies)?;
            }
        }
        lock.unlock().in_file(folder)?;
    }
}

/// Release 0.1.0 kept a folder for each version.
fn remove_builds_of_first_release(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let hash = name.to_str().and_then(|name| name.strip_prefix("library-"));
        if hash.is_some_and(|hash| hash.len() == 16 && u64::from_str_radix(hash, 16).is_ok()) {
            interrupt::remove(&entry.path());
        }
    }
}

fn rebuild(folder: &Path, version: Version, keeps_dependencies: bool) -> Result<()> {
    note(format!("Building the onnx-lift library in {}; later calls reuse it", folder.display()));
    for name in [RECORD, SOURCE] {
        interrupt::remove(&folder.join(name));
    }
    let source = folder.join(SOURCE);
    for (path, contents) in library::files_in(&source) {
        // Its own workspace, whatever lies above the cache.
        let is_manifest = path == source.join("Cargo.toml");
        write_atomically(&path, &[contents, if is_manifest { b"\n[workspace]\n" } else { b"" }].concat())?;
    }
    // Cargo takes a damaged file for a fresh one, so after any doubt it starts from nothing.
    let artifacts = match keeps_dependencies.then(|| run_cargo(folder)) {
        Some(Ok(artifacts)) => artifacts,
        _ => {
            interrupt::remove(&folder.join(TARGET));
            run_cargo(folder)?
        }
    };
    let digest = digest(folder, &artifacts.files).in_file(folder)?;
    Record { version, rlib: artifacts.rlib, files: artifacts.files, digest }.write(folder)
}

struct Artifacts {
    rlib: PathBuf,
    files: Vec<PathBuf>,
}

fn run_cargo(folder: &Path) -> Result<Artifacts> {
    let mut command = tool("CARGO", "cargo", &folder.join(SOURCE));
    command.args(["build", "--release", "--locked", "--lib", "--no-default-features", "--features=runner"]);
    command.arg("--message-format=json-render-diagnostics").arg("--target-dir").arg(folder.join(TARGET));
    // What the user has set for other projects would give a library that plain rustc cannot link.
    command
        .env("CARGO_ENCODED_RUSTFLAGS", "")
        .env_remove("CARGO_BUILD_TARGET")
        .env("CARGO_BUILD_BUILD_DIR", folder.join(TARGET));
    for setting in ["profile.release.lto=false", "profile.release.panic='unwind'", "profile.release.debug=false"] {
        command.arg(format!("--config={setting}"));
    }
    // Optimising is most of a first build, and the time of a run is ONNX Runtime's.
    command.arg("--config=profile.release.package.onnx-lift.opt-level='s'");
    for package in SELDOM_CALLED {
        command.arg(format!("--config=profile.release.package.{package}.opt-level=0"));
    }
    let output = output_of(command.stderr(io::stderr()))?;

    let (mut rlib, mut files) = (None, Vec::new());
    for line in output.stdout.split(|byte| *byte == b'\n') {
        let message: Json = serde_json::from_slice(line).unwrap_or_default();
        let is_ours = message["target"]["name"] == "onnx_lift";
        for file in message["filenames"].as_array().into_iter().flatten().filter_map(Json::as_str) {
            let file = Path::new(file).strip_prefix(folder).unwrap_or(file.as_ref());
            match file.extension().and_then(|ending| ending.to_str()) {
                // Our own rlib is listed by a plain name, and only its metadata by the one that is unique to the build.
                Some("rmeta") if is_ours => rlib = Some(file.with_extension("rlib")),
                Some("rlib" | "rmeta" | std::env::consts::DLL_EXTENSION) if !is_ours => files.push(file.to_owned()),
                _ => {}
            }
        }
    }
    let Some(rlib) = rlib.filter(|_| output.status.success()) else {
        bail!(Usage, "Cargo could not build the library in {}; its messages are above", folder.join(SOURCE).display());
    };
    files.push(rlib.clone());
    Ok(Artifacts { rlib, files })
}

fn digest(folder: &Path, files: &[PathBuf]) -> io::Result<String> {
    let mut digest = Digest::default();
    for file in files {
        digest.add_file(&folder.join(file))?;
    }
    Ok(format!("{:032x}", digest.compute()?))
}

impl Record {
    /// The record, unless it or any of its files is missing or damaged.
    fn intact(folder: &Path) -> Option<Self> {
        let stored: Json = serde_json::from_slice(&fs::read(folder.join(RECORD)).ok()?).ok()?;
        let record = Self {
            version: Version { dependencies: stored["dependencies"].as_u64()?, library: stored["library"].as_u64()? },
            rlib: stored["rlib"].as_str()?.into(),
            files: serde_json::from_value(stored["files"].clone()).ok()?,
            digest: stored["digest"].as_str()?.into(),
        };
        (record.files.contains(&record.rlib) && digest(folder, &record.files).ok()? == record.digest).then_some(record)
    }

    fn write(&self, folder: &Path) -> Result<()> {
        let Self { version: Version { dependencies, library }, rlib, files, digest } = self;
        let stored =
            json!({ "dependencies": dependencies, "library": library, "rlib": rlib, "files": files, "digest": digest });
        write_atomically(&folder.join(RECORD), stored.to_string().as_bytes())
    }
}
