//! Hashes large parts of files and of memory on several threads.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    sync::atomic::{AtomicUsize, Ordering},
};

use bytes::Bytes;
use twox_hash::XxHash3_128;

use super::parallel::{CHUNK_SIZE, run_workers};

/// This much stays in the processor's cache between being read and being hashed.
const BUFFER: usize = 128 << 10;

/// The bytes that a digest covers.
#[derive(Default)]
pub(crate) struct Digest {
    pieces: Vec<Piece>,
}

enum Piece {
    File { path: PathBuf, offset: u64, length: u64 },
    Memory(Bytes),
}

impl Digest {
    pub fn add(&mut self, file: &Path, offset: u64, length: u64) {
        for start in (0..length).step_by(CHUNK_SIZE as usize) {
            let length = CHUNK_SIZE.min(length - start);
            self.pieces.push(Piece::File { path: file.to_owned(), offset: offset + start, length });
        }
    }

    pub fn add_bytes(&mut self, bytes: &Bytes) {
        self.pieces.extend(bytes.chunks(CHUNK_SIZE as usize).map(|piece| Piece::Memory(bytes.slice_ref(piece))));
    }

    pub fn add_file(&mut self, file: &Path) -> io::Result<()> {
        self.add(file, 0, file.metadata()?.len());
        Ok(())
    }

    /// A hash of the contents and their order, and not of where they lie.
    pub fn compute(&self) -> io::Result<u128> {
        self.compute_beside(|| ()).0
    }

    /// Starts on other threads, and has this one join in once `work` is done.
    pub fn compute_beside<T>(&self, work: impl FnOnce() -> T) -> (io::Result<u128>, T) {
        let next = AtomicUsize::new(0);
        let hash_pieces = || -> io::Result<u128> {
            let (mut sum, mut buffer) = (0_u128, vec![0; BUFFER]);
            loop {
                let position = next.fetch_add(1, Ordering::Relaxed);
                let Some(piece) = self.pieces.get(position) else { return Ok(sum) };
                // The position is hashed too, so the sum does not depend on which thread took which piece.
                sum = sum.wrapping_add(piece.hash(position, &mut buffer)?);
            }
        };
        let (sums, result) = run_workers(self.pieces.iter().map(Piece::length).sum(), hash_pieces, work);
        (sums.into_iter().try_fold(0_u128, |total, sum| Ok(total.wrapping_add(sum?))), result)
    }
}

impl Piece {
    fn length(&self) -> u64 {
        match self {
            Self::File { length, .. } => *length,
            Self::Memory(bytes) => bytes.len() as u64,
        }
    }

    fn hash(&self, position: usize, buffer: &mut [u8]) -> io::Result<u128> {
        let mut hash = position as u128;
        // The streaming hasher is generic, and so would stay slow in a build that optimises only its crate.
        let mut add = |part: &[u8]| {
            hash = XxHash3_128::oneshot([hash, XxHash3_128::oneshot(part)].map(u128::to_le_bytes).as_flattened());
        };
        match self {
            Self::Memory(bytes) => bytes.chunks(BUFFER).for_each(add),
            // It reads and does not map, so that the pages do not count as this process's memory.
            Self::File { path, offset, length } => {
                let mut file = File::open(path)?;
                file.seek(SeekFrom::Start(*offset))?;
                for start in (0..*length).step_by(BUFFER) {
                    let part = &mut buffer[..BUFFER.min((length - start) as usize)];
                    file.read_exact(part)?;
                    add(part);
                }
            }
        }
        Ok(hash)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_byte_and_the_order_count_and_the_path_does_not() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        let digest_of = |name: &str, marked: u64| {
            let (path, mut bytes) = (folder.path().join(name), vec![0; 2 * CHUNK_SIZE as usize + 5]);
            bytes[marked as usize] = 1;
            std::fs::write(&path, bytes)?;
            let mut digest = Digest::default();
            digest.add_file(&path)?;
            digest.compute()
        };
        assert_eq!(digest_of("a", 0)?, digest_of("b", 0)?);
        for marked in [1, CHUNK_SIZE, 2 * CHUNK_SIZE + 4] {
            assert_ne!(digest_of("a", 0)?, digest_of("a", marked)?);
        }
        Ok(())
    }
}
