//! Weights that are computed from others, and only when their data is needed.

use std::{hash::Hash, path::Path, sync::Arc};

use bytes::Bytes;
use xxhash_rust::xxh3::Xxh3Default;

use super::{Data, Stored};
use crate::Result;

type Compute = dyn Fn(&[Arc<Stored>]) -> Result<Vec<u8>> + Send + Sync;

pub(crate) struct Derived {
    /// A hash of the recipe and of the sources. Of those in files it has only the offset.
    recipe: u128,
    sources: Vec<Arc<Stored>>,
    compute: Box<Compute>,
}

impl Derived {
    /// `recipe` must hold all that `compute` depends on besides the sources.
    pub fn new(
        recipe: impl Hash,
        sources: Vec<Arc<Stored>>,
        compute: impl Fn(&[Arc<Stored>]) -> Result<Vec<u8>> + Send + Sync + 'static,
    ) -> Result<Self> {
        let mut hasher = Xxh3Default::new();
        recipe.hash(&mut hasher);
        for source in &sources {
            (source.element, &source.shape).hash(&mut hasher);
            match &source.data {
                Data::File { offset, .. } => offset.hash(&mut hasher),
                Data::Derived(derived) => derived.recipe.hash(&mut hasher),
                _ => source.bytes()?.hash(&mut hasher),
            }
        }
        Ok(Self { recipe: hasher.digest128(), sources, compute: Box::new(compute) })
    }

    /// Two weights with the same id have the same data.
    pub fn id(&self) -> u128 {
        self.id_within(Path::new(""))
    }

    /// An id that stays the same when a folder with all the sources' files is moved.
    pub fn id_within(&self, folder: &Path) -> u128 {
        let mut hasher = Xxh3Default::new();
        self.recipe.hash(&mut hasher);
        self.for_each_origin(&mut |origin| {
            if let Data::File { file, .. } = &origin.data {
                file.path.strip_prefix(folder).unwrap_or(&file.path).hash(&mut hasher);
            }
        });
        hasher.digest128()
    }

    pub fn bytes(&self) -> Result<Bytes> {
        (self.compute)(&self.sources).map(Bytes::from)
    }

    /// Visits the stored tensors that it is computed from in the end.
    pub fn for_each_origin(&self, visit: &mut dyn FnMut(&Stored)) {
        for source in &self.sources {
            match &source.data {
                Data::Derived(derived) => derived.for_each_origin(visit),
                _ => visit(source),
            }
        }
    }
}
