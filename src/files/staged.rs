//! Writes a file beside its place, and then puts it there in one step.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use super::{Temporary, folder_of};
use crate::{Result, error::Context, interrupt};

/// A file that is written in full and not yet in its place.
pub(crate) struct Staged {
    /// The file is closed, since a run may have more outputs than a process may have open files. A stream has none.
    file: Option<Temporary>,
    target: PathBuf,
}

impl Staged {
    /// A stream cannot be replaced, so it gets its bytes at once.
    pub fn write(path: &Path, fill: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<Self> {
        let write_to = |file: &File| {
            let mut writer = BufWriter::new(file);
            fill(&mut writer).and_then(|()| Ok(writer.flush()?)).in_file(path)
        };
        if is_stream(path) {
            write_to(&open_stream(path).in_file(path)?)?;
            return Ok(Self { file: None, target: path.to_owned() });
        }
        // Through a link, the file that it leads to is replaced and the link stays.
        let target = links_from(path).last().unwrap_or_default();
        let existing = fs::metadata(&target).ok();
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            bail!(Io, "{}: not a regular file; choose another output path", path.display());
        }
        let folder = folder_of(&target);
        fs::create_dir_all(folder).in_file(path)?;
        let write_with_mode = |file: &File| {
            if let Some(existing) = existing {
                file.set_permissions(existing.permissions()).in_file(path)?;
            }
            write_to(file)
        };
        #[cfg(target_os = "linux")]
        if let Some(file) = nameless::create_in(folder) {
            write_with_mode(&file)?;
            let ((), named) = Temporary::make_in(folder, |name| nameless::link(&file, name)).in_file(path)?;
            return Ok(Self { file: Some(named), target });
        }
        let (file, named) = Temporary::make_in(folder, |name| File::create_new(name)).in_file(path)?;
        write_with_mode(&file)?;
        Ok(Self { file: Some(named), target })
    }

    pub fn commit(self) -> Result<()> {
        Self::commit_all(vec![self])
    }

    /// No interruption comes between the files.
    pub fn commit_all(all: Vec<Self>) -> Result<()> {
        let _uninterrupted = interrupt::leftovers();
        for Self { file, target } in &all {
            if let Some(file) = file {
                fs::rename(file.path(), target).in_file(target)?;
            }
        }
        Ok(())
    }
}

/// Replaces a file in one step, so that a failure leaves the old one intact.
pub(crate) fn write_atomically(path: &Path, contents: &[u8]) -> Result<()> {
    Staged::write(path, |file| Ok(file.write_all(contents)?))?.commit()
}

/// Whether the path is `-`, a pipe, a character device or an open descriptor, such as `/dev/stdout`.
pub(crate) fn is_stream(path: &Path) -> bool {
    #[cfg(unix)]
    let is_device = fs::metadata(path).is_ok_and(|file| {
        use std::os::unix::fs::FileTypeExt;
        file.file_type().is_char_device() || file.file_type().is_fifo()
    });
    #[cfg(not(unix))]
    let is_device = false;
    // A descriptor may lead to a regular file, which the shell has opened and may be appending to.
    let is_descriptor = |link: PathBuf| link.starts_with("/dev/fd") || link.starts_with("/proc/self/fd");
    path == "-" || is_device || links_from(path).any(is_descriptor)
}

fn open_stream(path: &Path) -> io::Result<File> {
    if path != "-" && path != "/dev/stdout" {
        return File::options().append(true).open(path);
    }
    #[cfg(not(windows))]
    let output = std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned();
    #[cfg(windows)]
    let output = std::os::windows::io::AsHandle::as_handle(&io::stdout()).try_clone_to_owned();
    output.map(File::from)
}

/// The path, and each one that it leads to as a link.
fn links_from(path: &Path) -> impl Iterator<Item = PathBuf> {
    /// Linux follows no more.
    const MOST_LINKS: usize = 40;
    let follow = |link: &PathBuf| Some(folder_of(link).join(fs::read_link(link).ok()?));
    std::iter::successors(Some(path.to_owned()), follow).take(MOST_LINKS)
}

/// A file without a name vanishes with its process, so even a killed build script leaves no half of a weights file.
#[cfg(target_os = "linux")]
mod nameless {
    use std::{fs::File, io, os::fd::AsRawFd, path::Path};

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    const DESCRIPTORS: &str = "/proc/self/fd";

    /// Not every file system has such files, and giving one a name takes `/proc`.
    pub fn create_in(folder: &Path) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = rustix::fs::open(folder, flags, Mode::from_raw_mode(0o666)).ok()?;
        Path::new(DESCRIPTORS).exists().then(|| file.into())
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        let descriptor = format!("{DESCRIPTORS}/{}", file.as_raw_fd());
        Ok(rustix::fs::linkat(CWD, descriptor, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }
}
