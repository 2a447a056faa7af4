//! NumPy's `.npz` format: a zip archive of `.npy` files.

use std::io::{Cursor, Read, Seek, Write};

use zip::{CompressionMethod, ZipArchive, ZipWriter, result::ZipError, write::SimpleFileOptions};

use super::npy;
use crate::{
    AnyTensor, Error, Result,
    error::{Context, quoted},
};

pub(super) fn decode(bytes: &[u8]) -> Result<Vec<(String, AnyTensor<'static>)>> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(zip_error)?;
    let count = archive.len();
    let member = |index| {
        let mut member = archive.by_index(index).map_err(zip_error)?;
        let name = String::from_utf8_lossy(member.name_raw()).into_owned();
        let size = member.size();
        let tensor = read_member(&mut member, size).context(|| quoted(&name))?;
        Ok((name.strip_suffix(".npy").unwrap_or(&name).to_owned(), tensor))
    };
    (0..count).map(member).collect()
}

/// Unpacks no more than the header promises, and allocates only for bytes that have arrived.
fn read_member(member: &mut dyn Read, claimed: u64) -> Result<AnyTensor<'static>> {
    let mut bytes = Vec::new();
    member.take(npy::LONGEST_HEADER as u64).read_to_end(&mut bytes)?;
    let promised = npy::layout(&bytes)?.file_size as u64;
    if promised != claimed {
        bail!(Tensor, "its header promises {promised} bytes, and the archive holds {claimed}");
    }
    // One byte more than promised, so that the checksum at the end is reached.
    member.take(promised.saturating_sub(bytes.len() as u64).saturating_add(1)).read_to_end(&mut bytes)?;
    npy::decode(&bytes)
}

pub(super) fn encode(out: &mut (impl Write + Seek), tensors: &[(&str, AnyTensor<'_>)]) -> Result<()> {
    let mut archive = ZipWriter::new(out);
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    for (name, tensor) in tensors {
        archive.start_file(format!("{name}.npy"), options).map_err(zip_error)?;
        npy::encode(&mut archive, tensor).context(|| quoted(name))?;
    }
    archive.finish().map(drop).map_err(zip_error)
}

fn zip_error(error: ZipError) -> Error {
    error!(Tensor, "not a valid .npz archive ({error})")
}
