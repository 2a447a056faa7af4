//! Compiles a source, unless that is cached, and hands it the command's arguments.

use std::{
    env, fs,
    io::{self, IsTerminal, Write, stderr},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, SystemTime},
};

use serde_json::Value as Json;
use xxhash_rust::xxh3::Xxh3;

use super::{build_folder, child::Child, compile::Compiler, library};
use crate::{
    Result,
    error::Context,
    files::{DataFile, Temporary, digest::Digest, write_atomically},
    interrupt,
    runner::console::note,
};

/// Older programs than this many are removed, once they have not been built for a while.
const KEPT_PROGRAMS: usize = 16;
const SHORTEST_LIFE: Duration = Duration::from_secs(600);

/// Runs the program of one source or two. It gets `message` on its standard input.
pub(super) fn run(sources: &[&Path], message: Option<Json>) -> Result<bool> {
    let (program, scratch) = program(sources)?;
    let mut command = Command::new(&program);
    command.args(env::args_os().skip(1)).stdin(if message.is_some() { Stdio::piped() } else { Stdio::inherit() });
    let mut child = Child::spawn(&mut command).in_file(&program)?;
    if let Some((mut input, message)) = child.process.stdin.take().zip(message) {
        // A program that has stopped reading says why.
        let _ = input.write_all(message.to_string().as_bytes());
    }
    let status = child.wait()?;
    drop(scratch);
    match status.code() {
        Some(code @ (0 | 1)) => Ok(code == 0),
        // The program has printed its error.
        Some(2) => std::process::exit(2),
        _ => bail!(Runtime, "{}: the program stopped ({status})", listed(sources)),
    }
}

fn listed(sources: &[&Path]) -> String {
    sources.iter().map(|source| source.display().to_string()).collect::<Vec<_>>().join(" and ")
}

/// The program for some sources, and the folder that holds it if it could not be cached.
pub(super) fn program(sources: &[&Path]) -> Result<(PathBuf, Option<Temporary>)> {
    let mut paths = Vec::new();
    for source in sources {
        if source.extension().is_some_and(|ending| ending == "onnx") {
            bail!(
                Usage,
                "{0}: this is a model; lift it with `onnx-lift {0} -o model.rs`, and name that file",
                source.display()
            );
        }
        DataFile::open(source)?;
        paths.push(std::path::absolute(source)?);
    }
    let folder = build_folder::path()?.join("programs");
    fs::create_dir_all(&folder).in_file(&folder)?;
    let mut hasher = Xxh3::new();
    std::hash::Hash::hash(&(library::content_hash(), paths, env::current_dir()?), &mut hasher);
    // Holds the digest of the last program, and lists the files that it was made of: the source, and what it includes.
    let list = folder.join(format!("{:016x}.files", hasher.digest()));
    let cached = |files: &str| {
        let mut hasher = hasher.clone();
        files.lines().try_for_each(|file| {
            DataFile::open(file.as_ref())?.bytes().map(|bytes| std::hash::Hash::hash(bytes, &mut hasher))
        })?;
        Ok::<_, crate::Error>(folder.join(format!("{:032x}{}", hasher.digest128(), env::consts::EXE_SUFFIX)))
    };
    if let Some((digest, files)) = fs::read_to_string(&list).unwrap_or_default().split_once('\n')
        && let Ok(program) = cached(files)
        && digest_of_program(&program).is_ok_and(|found| found == digest)
    {
        return Ok((program, None));
    }

    let compiler = Compiler::ready()?;
    note(format!("Compiling {}", listed(sources)));
    let (scratch, started) = (Temporary::folder_in(&folder)?, SystemTime::now());
    let (built, dependencies) =
        (scratch.path().join(format!("model{}", env::consts::EXE_SUFFIX)), scratch.path().join("files"));
    let color = if stderr().is_terminal() { "--color=always" } else { "--color=never" };
    // rustc splits this flag at commas, and the cache's path may hold one.
    let inside = dependencies.strip_prefix(&compiler.folder).unwrap_or(&dependencies);
    let emit = format!("--emit=link,dep-info={}", inside.display());
    if let Err(messages) = compiler.compile(sources, &built, &[color, &emit])? {
        note(messages.trim_end());
        bail!(Source, "{}: the source does not compile", listed(sources));
    }
    // Each file has a line of its own in the form of a Makefile's empty rule.
    let rules = fs::read_to_string(&dependencies)?;
    let files = rules.lines().filter_map(|line| line.strip_suffix(':')).map(|file| file.replace("\\ ", " "));
    let files: Vec<String> = files.filter(|file| !Path::new(file).starts_with(scratch.path())).collect();
    let program = cached(&files.join("\n"));
    // A file that changed during the compilation may not be the one that was compiled.
    let is_older =
        |file: &String| fs::metadata(file).and_then(|file| file.modified()).is_ok_and(|modified| modified < started);
    let Some(program) = program.ok().filter(|_| !files.is_empty() && files.iter().all(is_older)) else {
        return Ok((built, Some(scratch)));
    };
    fs::rename(&built, &program).in_file(&program)?;
    write_atomically(&list, format!("{}\n{}", digest_of_program(&program)?, files.join("\n")).as_bytes())?;
    remove_old(&folder);
    Ok((program, None))
}

/// It is an error if the program may not be run, as after a cache has been restored from an archive without modes.
fn digest_of_program(program: &Path) -> io::Result<String> {
    #[cfg(unix)]
    rustix::fs::access(program, rustix::fs::Access::EXEC_OK)?;
    let mut digest = Digest::default();
    digest.add_file(program)?;
    Ok(format!("{:032x}", digest.compute()?))
}

fn remove_old(folder: &Path) {
    let age = |entry: fs::DirEntry| Some((entry.metadata().ok()?.modified().ok()?.elapsed().ok()?, entry.path()));
    let mut entries: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().filter_map(age).collect();
    entries.sort();
    // Each program has a list beside it.
    for (_, path) in entries.into_iter().skip(2 * KEPT_PROGRAMS).filter(|(age, _)| *age > SHORTEST_LIFE) {
        interrupt::remove(&path);
    }
}
