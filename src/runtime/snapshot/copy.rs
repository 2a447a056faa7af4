//! Copies weights from their files into memory.

use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use memmap2::MmapMut;
use rustc_hash::FxHashMap;

use crate::{
    Result,
    error::Context,
    files::{
        DataFile,
        parallel::{CHUNK_SIZE, run_workers},
    },
    graph::{Data, Graph, Stored},
    runtime::load::list_files,
};

/// The alignment of ONNX Runtime's own tensors.
const ALIGNMENT: usize = 64;

/// A part of a file, and the memory that receives it.
struct Chunk<'a> {
    file: &'a DataFile,
    offset: u64,
    buffer: &'a mut [u8],
}

/// Returns the data of each weight, independent of any file. The copies are aligned, and share one allocation.
pub(in crate::runtime) fn copy_to_memory(weights: &[&Stored]) -> Result<Vec<Bytes>> {
    let get_padded_size = |weight: &Stored| match weight.data {
        Data::File { length, .. } => length.next_multiple_of(ALIGNMENT),
        _ => 0,
    };
    let byte_count: usize = weights.iter().map(|weight| get_padded_size(weight)).sum();
    let mut memory = MmapMut::map_anon(byte_count).context(|| format!("allocating {byte_count} bytes for weights"))?;
    // Page faults would otherwise take longer than the copy.
    #[cfg(target_os = "linux")]
    let _ = memory.advise(memmap2::Advice::HugePage);

    let (mut chunks, mut unassigned) = (Vec::new(), &mut memory[..]);
    for weight in weights {
        let Data::File { file, offset, length } = &weight.data else { continue };
        let (target, rest) = unassigned.split_at_mut(get_padded_size(weight));
        unassigned = rest;
        for (index, buffer) in target[..*length].chunks_mut(CHUNK_SIZE as usize).enumerate() {
            chunks.push(Chunk { file, offset: offset + index as u64 * CHUNK_SIZE, buffer });
        }
    }
    read_chunks(chunks, byte_count as u64)?;

    let (memory, mut start, mut copies) = (Bytes::from_owner(memory), 0, Vec::new());
    for weight in weights {
        copies.push(match weight.data {
            Data::File { length, .. } => memory.slice(start..start + length),
            _ => weight.bytes()?,
        });
        start += get_padded_size(weight);
    }
    Ok(copies)
}

fn read_chunks(chunks: Vec<Chunk>, byte_count: u64) -> Result<()> {
    let queue = Mutex::new(chunks.into_iter());
    let take_chunk = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    let worker = || -> Result<()> {
        while let Some(Chunk { file, offset, buffer }) = take_chunk() {
            file.read_exact_at(buffer, offset)?;
        }
        Ok(())
    };
    run_workers(byte_count, worker, || ()).0.into_iter().collect()
}

/// Copies all mapped weights into memory and computes the derived ones, so that `graph` can be loaded at any later time.
pub(in crate::runtime) fn copy_weights_to_memory(graph: &mut Graph) -> Result<()> {
    let mut originals = FxHashMap::default();
    graph.body.for_each_constant(&mut |constant| {
        if matches!(constant.stored.data, Data::File { .. } | Data::Derived(_) | Data::Sparse(..)) {
            originals.insert(Arc::as_ptr(&constant.stored), constant.stored.clone());
        }
    });
    let weights: Vec<&Stored> = originals.values().map(Arc::as_ref).collect();
    let mut copies = FxHashMap::default();
    for (&weight, bytes) in weights.iter().zip(copy_to_memory(&weights)?) {
        copies.insert(std::ptr::from_ref(weight), Arc::new(Stored { data: Data::Memory(bytes), ..weight.clone() }));
    }
    // A derived weight is computed from a mapping, which may have changed in the meantime.
    list_files(graph).iter().try_for_each(|file| file.check_unchanged())?;
    graph.body.for_each_constant_mut(&mut |constant| {
        if let Some(copy) = copies.get(&Arc::as_ptr(&constant.stored)) {
            constant.stored = copy.clone();
        }
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::sample;

    #[test]
    fn copied_weights_are_still_shared_and_survive_their_file() -> Result<()> {
        let directory = tempfile::tempdir()?;
        let path = directory.path().join("weights");
        std::fs::write(&path, [7; 8])?;
        let data = Data::File { file: Arc::new(DataFile::open(&path)?), offset: 0, length: 8 };
        let weight = Arc::new(Stored { data, ..Stored::floats(vec![2], &[0.0; 2]) });
        let mut graph = sample::graph("x: [2]; a = Add(x, w[2]); y = Mul(a, w[2])");
        graph.body.for_each_constant_mut(&mut |constant| constant.stored = weight.clone());
        drop(weight);

        copy_weights_to_memory(&mut graph)?;
        std::fs::write(&path, [0; 8])?;
        let [weight] = graph.body.weights()[..] else { panic!("the weight was duplicated") };
        assert_eq!(weight.bytes()?, [7; 8][..]);
        Ok(())
    }
}
