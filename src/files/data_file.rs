//! Maps a file for reading, and detects when the file is modified in place.

use std::{
    fs::{self, File, Metadata},
    path::{Path, PathBuf},
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    time::SystemTime,
};

use bytes::Bytes;

use crate::error::{Context, Error, Result};

/// A model may have one file per tensor, and so more files than a process may open. The others are accessed by path.
const MAX_OPEN_HANDLES: usize = 128;

static OPEN_HANDLE_COUNT: AtomicUsize = AtomicUsize::new(0);

/// The metadata that distinguishes one version of a file from the next.
#[derive(Debug, Default)]
pub(crate) struct Stamp {
    pub length: u64,
    modified: Option<SystemTime>,
    /// Device and inode.
    identity: (u64, u64),
    /// The `ctime`, which shows a write even if the writer restores the modification time.
    status_changed: (i64, i64),
    /// Link count, mode, user and group. A change to these also updates the `ctime`.
    attributes: [u64; 4],
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        let stamp = Self { length: metadata.len(), modified: metadata.modified().ok(), ..Self::default() };
        #[cfg(unix)]
        let stamp = {
            use std::os::unix::fs::MetadataExt;
            Self {
                identity: (metadata.dev(), metadata.ino()),
                status_changed: (metadata.ctime(), metadata.ctime_nsec()),
                attributes: [metadata.nlink(), metadata.mode().into(), metadata.uid().into(), metadata.gid().into()],
                ..stamp
            }
        };
        stamp
    }

    fn is_same_version(&self, other: &Self) -> bool {
        (self.identity, self.length, self.modified) == (other.identity, other.length, other.modified)
    }
}

/// An open file that counts against [`MAX_OPEN_HANDLES`].
#[derive(Debug)]
struct Handle(File);

impl Handle {
    fn open(path: &Path) -> Option<Self> {
        let file = File::open(path).ok()?;
        let is_within_limit = OPEN_HANDLE_COUNT.fetch_add(1, Ordering::Relaxed) < MAX_OPEN_HANDLES;
        Some(Self(file)).filter(|_| is_within_limit)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        OPEN_HANDLE_COUNT.fetch_sub(1, Ordering::Relaxed);
    }
}

/// A regular file that is mapped when its bytes are first needed.
#[derive(Debug)]
pub(crate) struct DataFile {
    /// Absolute, and without links.
    pub path: PathBuf,
    pub stamp: Stamp,
    /// Whether this process created the file for itself, so that nothing else writes to it.
    pub is_private: bool,
    /// Keeps the file accessible after it is renamed, replaced or deleted.
    handle: Option<Handle>,
    mapping: OnceLock<Bytes>,
}

impl DataFile {
    pub fn open(path: &Path) -> Result<Self> {
        let metadata = fs::metadata(path).in_file(path)?;
        // Opening a pipe would hang, and a device has no length to check against.
        if !metadata.is_file() {
            bail!(Io, "{}: not a regular file", path.display());
        }
        let path = fs::canonicalize(path).in_file(path)?;
        let (stamp, handle) = (Stamp::of(&metadata), Handle::open(&path));
        Ok(Self { path, stamp, is_private: false, handle, mapping: OnceLock::new() })
    }

    /// Opens a file that this process has written in a private directory.
    pub fn open_private(path: &Path) -> Result<Self> {
        Ok(Self { is_private: true, handle: None, ..Self::open(path)? })
    }

    /// Returns the mapping, or an error if the file was modified. A slice that the caller keeps is not checked again.
    pub fn bytes(&self) -> Result<&Bytes> {
        if let Some(bytes) = self.mapping.get() {
            return self.check_unchanged().map(|()| bytes);
        }
        let file = match &self.handle {
            Some(handle) => handle.0.try_clone(),
            None => File::open(&self.path),
        };
        // SAFETY: a mapping is sound while nothing writes to the file. Each call detects earlier writes, and the caller must
        // not read during a write. A session does not read this mapping after its creation: see `runtime::snapshot`.
        let mapping = unsafe { memmap2::Mmap::map(&file.in_file(&self.path)?) }.in_file(&self.path)?;
        self.check_unchanged()?;
        Ok(self.mapping.get_or_init(|| Bytes::from_owner(mapping)))
    }

    /// `None` until [`bytes`](Self::bytes) has mapped the file.
    pub fn get_mapping_address(&self) -> Option<usize> {
        self.mapping.get().map(|bytes| bytes.as_ptr().addr())
    }

    /// Fills `buffer` from `offset`, if possible without making pages of the mapping resident.
    pub fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        #[cfg(unix)]
        if let Some(handle) = &self.handle {
            let result = std::os::unix::fs::FileExt::read_exact_at(&handle.0, buffer, offset);
            return self.check_unchanged().and(result.in_file(&self.path));
        }
        buffer.copy_from_slice(&self.bytes()?[offset as usize..][..buffer.len()]);
        self.check_unchanged()
    }

    /// Fails if the file was modified since `open`. Renaming, replacing or deleting an open or mapped file is no modification.
    pub fn check_unchanged(&self) -> Result<()> {
        let metadata = self.handle.as_ref().map_or_else(|| fs::metadata(&self.path), |handle| handle.0.metadata());
        let current = metadata.map(|metadata| Stamp::of(&metadata));
        let is_replaced = !current.as_ref().is_ok_and(|current| current.identity == self.stamp.identity);
        if is_replaced && self.handle.is_none() && self.mapping.get().is_some() {
            return Ok(());
        }
        let current = current.in_file(&self.path)?;
        // A rename updates the `ctime` too.
        let is_rewritten = current.status_changed != self.stamp.status_changed
            && current.attributes == self.stamp.attributes
            && self.is_at_path();
        if is_rewritten || !current.is_same_version(&self.stamp) {
            return Err(self.create_change_error());
        }
        Ok(())
    }

    /// Whether `path` still names the file that was opened.
    pub fn is_at_path(&self) -> bool {
        fs::metadata(&self.path).is_ok_and(|metadata| Stamp::of(&metadata).is_same_version(&self.stamp))
    }

    pub fn create_change_error(&self) -> Error {
        error!(Io, "{}: the file changed while it was in use; open it again", self.path.display())
    }
}
