//! Finds the dimensions that an edit has opened, and joins tensors along them.

use rustc_hash::FxHashMap;

use crate::{AnyTensor, Datum, Dim, Port, Result, error::quoted, runner::made_up::layouts::is_batch, runtime::Named};

/// How many of the original's batches go into one of an opened batch.
const PARTS: usize = 3;

/// A dimension that is fixed in the original, and open or larger in the source.
pub(super) struct Opened {
    /// The source declares it so.
    pub dim: Dim,
    /// Its size in the original.
    pub size: usize,
    pub is_batch: bool,
    /// The axis that it is in each input that has it.
    axes: FxHashMap<String, usize>,
}

pub(super) fn find(original: &[Port], source: &[Port]) -> Vec<Opened> {
    let before: FxHashMap<&str, &[Dim]> =
        original.iter().filter_map(|port| Some((&*port.name, port.shape.dims()?))).collect();
    let mut found: Vec<Opened> = Vec::new();
    for port in source {
        let Some(&old) = before.get(&*port.name) else { continue };
        // Without a shape, every dimension is open.
        let new = port.shape.dims().map_or(vec![Dim::Unknown; old.len()], <[Dim]>::to_vec);
        for (axis, (old_dim, dim)) in old.iter().zip(&new).enumerate().filter(|_| old.len() == new.len()) {
            let (&Dim::Fixed(size @ 1..), true) = (old_dim, old_dim != dim) else { continue };
            let is_batch = is_batch(dim, axis, new.len());
            let is_same = |other: &&mut Opened| (&other.dim, other.size, other.is_batch) == (dim, size, is_batch);
            match found.iter_mut().filter(|other| !other.axes.contains_key(&port.name)).find(is_same) {
                Some(other) => drop(other.axes.insert(port.name.clone(), axis)),
                None => found.push(Opened {
                    dim: dim.clone(),
                    size,
                    is_batch,
                    axes: [(port.name.clone(), axis)].into_iter().collect(),
                }),
            }
        }
    }
    // The original may have left the same dimension open in another input.
    for opened in found.iter_mut().filter(|opened| matches!(opened.dim, Dim::Named(_))) {
        for port in source {
            if let Some(axis) = port.shape.dims().and_then(|dims| dims.iter().position(|dim| *dim == opened.dim)) {
                opened.axes.entry(port.name.clone()).or_insert(axis);
            }
        }
    }
    found
}

impl Opened {
    /// How messages refer to it.
    pub fn name(&self) -> String {
        match (&self.dim, self.axes.iter().min()) {
            (Dim::Named(name), _) => quoted(name),
            (_, Some((input, axis))) => format!("axis {axis} of {}", quoted(input)),
            (_, None) => String::new(),
        }
    }

    pub fn axis_in(&self, input: &str) -> Option<usize> {
        self.axes.get(input).copied()
    }

    /// The number of the original's batches that make one of the source's, if this is a batch that they can make.
    pub fn parts(&self) -> Option<usize> {
        match self.dim {
            _ if !self.is_batch => None,
            Dim::Fixed(size) => (size > 0 && size % self.size == 0).then_some(size / self.size),
            _ => Some(PARTS),
        }
    }

    /// Sizes that only the source allows, of which it must run at one at least.
    pub fn other_sizes(&self) -> Vec<usize> {
        match self.dim {
            Dim::Fixed(size) => vec![size],
            _ => [2 * self.size, self.size / 2].into_iter().filter(|size| *size > 0).collect(),
        }
    }

    /// One set of inputs from several. An input without this dimension must be the same in all.
    pub fn join_inputs(&self, parts: &[Named<'static>]) -> Result<Named<'static>> {
        let mut joined = parts[0].clone();
        for (name, datum) in &mut joined {
            if let Some(axis) = self.axis_in(name) {
                *datum = concatenate(&column(parts, name), axis)?.into();
            }
        }
        Ok(joined)
    }

    /// The outputs that the joined inputs should give. `found` are those that they gave, at the source's `ports`.
    ///
    /// An output that neither declares the batch nor grows with it must be what each part gives.
    /// It is an error if the parts differ in it, since the source then mixes them.
    pub fn join_outputs(&self, parts: &[Named<'static>], found: &Named, ports: &[Port]) -> Result<Named<'static>> {
        let mut joined = Vec::new();
        for ((name, datum), port) in found.iter().zip(ports) {
            let (Datum::Tensor(whole), Some(Datum::Tensor(first))) = (datum, column(parts, name).first().copied())
            else {
                continue;
            };
            let declared =
                port.shape.dims().unwrap_or_default().iter().position(|dim| *dim == self.dim && *dim != Dim::Unknown);
            let grown = || {
                first.shape().iter().zip(whole.shape()).position(|(part, whole)| *part == self.size && part != whole)
            };
            let changed = || (first.shape() != whole.shape()).then_some(0);
            if let Some(axis) = declared.or_else(grown).or_else(changed).filter(|axis| *axis < first.shape().len()) {
                joined.push((name.clone(), concatenate(&column(parts, name), axis)?.into()));
                continue;
            }
            let is_like_first = |part: &&Datum| matches!(part, Datum::Tensor(own) if own.bytes().ok() == first.bytes().ok() && own.strings() == first.strings());
            if !column(parts, name).iter().all(is_like_first) {
                bail!(
                    Tensor,
                    "output {} does not grow with the batch, though the original gives another for each part",
                    quoted(name)
                );
            }
            joined.push((name.clone(), first.clone().into()));
        }
        Ok(joined)
    }
}

fn column<'a>(parts: &'a [Named<'static>], name: &str) -> Vec<&'a Datum<'static>> {
    parts.iter().filter_map(|part| part.iter().find(|(own, _)| own == name)).map(|(_, datum)| datum).collect()
}

fn concatenate(parts: &[&Datum<'static>], axis: usize) -> Result<AnyTensor<'static>> {
    let parts = parts.iter().map(|&part| part.clone().into_tensor()).collect::<Result<Vec<_>>>()?;
    let (element, mut shape) = (parts[0].element_type(), parts[0].shape().to_vec());
    if parts.iter().any(|part| part.shape() != shape) || (1..8).contains(&element.bits()) {
        bail!(Tensor, "batches of {} cannot be joined", parts[0].describe());
    }
    let (rows, row_length): (usize, usize) = (shape[..axis].iter().product(), shape[axis..].iter().product());
    let (mut bytes, mut strings, width) = (Vec::new(), Vec::new(), element.bits() / 8);
    for row in 0..rows {
        for part in &parts {
            match part.strings() {
                Some(own) => strings.extend_from_slice(&own[row * row_length..][..row_length]),
                None => bytes.extend_from_slice(&part.bytes()?[row * row_length * width..][..row_length * width]),
            }
        }
    }
    shape[axis] *= parts.len();
    match parts[0].strings() {
        Some(_) => Ok(crate::Tensor::new(shape, strings)?.into_any()),
        None => Ok(AnyTensor::from_bytes(element, shape, &bytes)?.into_owned()),
    }
}
