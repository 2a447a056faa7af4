//! Chooses the shapes of made-up inputs.

use rustc_hash::FxHashMap;

use crate::{Datum, Dim, Port, Result, error::quoted, runtime::Named};

/// The sizes to try for open dimensions: a few tokens, a small image that halves five times, a clip of audio, and one.
pub(in crate::runner) const FIRST_SIZES: [usize; 4] = [5, 64, 512, 1];

/// A choice for the dimensions that a model leaves open.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::runner) struct Sizes {
    pub batch: usize,
    /// The length of a decoder's cache.
    pub past: usize,
    /// Any other dimension.
    pub open: usize,
    /// The last dimension of an input with several open ones, so that a swap of height and width shows.
    pub width: usize,
}

impl Sizes {
    /// What a model is most likely to accept with this size.
    pub fn plain(open: usize) -> Self {
        Self { batch: 1, past: 0, open, width: open }
    }

    /// These sizes, and others that a model which accepts them may accept too.
    pub fn variants(self) -> [Self; 6] {
        // A model that needs a large size often needs a multiple of it.
        let (longer, longest) = if self.open < 64 { (12, 131) } else { (2 * self.open, 3 * self.open) };
        [
            self,
            Self { batch: 3, ..Self::plain(longer) },
            Self { past: 3, ..self },
            Self { width: longer, ..Self::plain(longest) },
            Self { batch: 2, ..self },
            Self { past: 4, ..Self::plain(1) },
        ]
    }
}

/// The sizes of named dimensions that are not ours to choose.
#[derive(Clone, Default)]
pub(in crate::runner) struct KnownSizes(pub FxHashMap<String, usize>);

impl KnownSizes {
    /// What the given inputs show of the named dimensions holds for the others too.
    pub fn of(ports: &[Port], given: &Named, flags: &[(String, usize)]) -> Result<Self> {
        let has =
            |name: &str| ports.iter().any(|port| port.shape.dims().unwrap_or_default().contains(&Dim::from(name)));
        if let Some((name, _)) = flags.iter().find(|(name, _)| !has(name)) {
            bail!(
                Usage,
                "--dim: no input has a dimension named {}; `onnx-lift inspect` shows their shapes",
                quoted(name)
            );
        }
        let mut known = Self(flags.iter().cloned().collect());
        for (name, datum) in given {
            if let (Datum::Tensor(tensor), Some(port)) = (datum, ports.iter().find(|port| port.name == *name)) {
                known.learn(port, tensor.shape().iter().copied().map(Some));
            }
        }
        Ok(known)
    }

    /// Notes the sizes of a port's named dimensions, as far as they are not known yet.
    pub fn learn(&mut self, port: &Port, sizes: impl Iterator<Item = Option<usize>>) {
        for (dim, size) in port.shape.dims().unwrap_or_default().iter().zip(sizes) {
            if let (Dim::Named(name), Some(size)) = (dim, size) {
                self.0.entry(name.clone()).or_insert(size);
            }
        }
    }

    pub fn shape(&self, port: &Port, sizes: Sizes) -> Vec<usize> {
        let Some(dims) = port.shape.dims() else { return vec![sizes.open] };
        let open_axes = dims.iter().skip(1).filter(|dim| !matches!(dim, Dim::Fixed(_))).count();
        let size = |(axis, dim): (usize, &Dim)| match dim {
            Dim::Fixed(size) => *size,
            Dim::Named(name) if let Some(size) = self.0.get(name) => *size,
            Dim::Named(name) if name.starts_with("total") || name.starts_with("past") && name.contains('+') => {
                sizes.past + sizes.open
            }
            Dim::Named(name) if name.starts_with("past") => sizes.past,
            _ if is_batch(dim, axis, dims.len()) => sizes.batch,
            _ if open_axes > 1 && axis + 1 == dims.len() => sizes.width,
            _ => sizes.open,
        };
        dims.iter().enumerate().map(size).collect()
    }
}

/// Whether a dimension counts samples, by its name or by its place.
pub(in crate::runner) fn is_batch(dim: &Dim, axis: usize, rank: usize) -> bool {
    matches!(dim, Dim::Named(name) if name.to_lowercase().contains("batch")) || axis == 0 && rank > 1
}
