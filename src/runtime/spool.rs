//! Writes derived weights to a temporary file, one at a time, so that ONNX Runtime can map them.

use std::{env, fs::File, io::Write, sync::Arc};

use rustc_hash::FxHashMap;

use super::Options;
use crate::{
    Result,
    error::Context,
    files::{DataFile, Temporary},
    graph::{
        Data, Graph, Stored,
        encode::{can_be_external, padding},
    },
};

pub(crate) struct Spool {
    folder: Temporary,
    /// Where each weight lies that has been written, by its id.
    written: FxHashMap<u128, Data>,
    files: usize,
}

impl Spool {
    /// It lies in the start cache's folder if there is one, since the system's temporary folder may be in memory.
    pub fn new(options: &Options) -> Result<Self> {
        let in_cache = options.cache.as_deref().and_then(|cache| Temporary::folder_in(cache).ok());
        let folder = in_cache.map_or_else(|| Temporary::folder_in(&env::temp_dir()), Ok)?;
        Ok(Self { folder, written: FxHashMap::default(), files: 0 })
    }

    /// Gives each derived weight of the graph its data, and computes those that it has not seen before.
    pub fn fill(&mut self, graph: &mut Graph) -> Result<()> {
        let mut missing: FxHashMap<u128, &Stored> = FxHashMap::default();
        graph.body.for_each_constant(&mut |constant| match &constant.stored.data {
            Data::Derived(derived) if !self.written.contains_key(&derived.id()) => {
                missing.extend([(derived.id(), &*constant.stored)])
            }
            _ => {}
        });
        self.write(missing)?;
        let mut filled: FxHashMap<u128, Arc<Stored>> = FxHashMap::default();
        graph.body.for_each_constant_mut(&mut |constant| {
            if let Data::Derived(derived) = &constant.stored.data {
                let with_data = || {
                    Arc::new(Stored { data: self.written[&derived.id()].clone(), ..Stored::clone(&constant.stored) })
                };
                constant.stored = filled.entry(derived.id()).or_insert_with(with_data).clone();
            }
        });
        Ok(())
    }

    fn write(&mut self, weights: FxHashMap<u128, &Stored>) -> Result<()> {
        self.files += 1;
        let path = self.folder.path().join(format!("weights-{}", self.files));
        let (mut file, mut places, mut end) = (File::create(&path).in_file(&path)?, Vec::new(), 0);
        for (id, stored) in weights {
            let bytes = stored.bytes()?;
            if !can_be_external(stored) {
                self.written.insert(id, Data::Memory(bytes));
                continue;
            }
            let padding = padding(bytes.len());
            file.write_all(&bytes).and_then(|()| file.write_all(padding)).in_file(&path)?;
            places.push((id, end, bytes.len()));
            end += (bytes.len() + padding.len()) as u64;
        }
        drop(file);
        let file = Arc::new(DataFile::open_private(&path)?);
        self.written.extend(
            places.into_iter().map(|(id, offset, length)| (id, Data::File { file: file.clone(), offset, length })),
        );
        Ok(())
    }
}
