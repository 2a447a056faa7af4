//! Tensor files. The ending of a path gives the format: `.npy`, `.npz`, `.safetensors`, `.pb` or `.vespa`.
//!
//! ```
//! use onnx_lift::{Tensor, tensor_file};
//!
//! # let folder = tempfile::tempdir()?;
//! let path = folder.path().join("x.npy");
//! tensor_file::write(&path, &Tensor::from(vec![1.0_f32, 2.0]))?;
//! let x: Tensor<f32> = tensor_file::read(&path)?;
//! assert_eq!(x.as_slice()?, [1.0, 2.0]);
//! # Ok::<(), onnx_lift::Error>(())
//! ```

mod npy;
mod npz;
pub(crate) mod pb;
pub mod vespa;

use std::{io::Write, path::Path};

use super::{AnyTensor, Element, Tensor, safetensors};
use crate::{
    Result, Shape,
    error::Context,
    files::{DataFile, Staged},
};

/// A format of tensor files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "runner", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Format {
    /// NumPy's format for one array.
    Npy,
    /// NumPy's archive of named arrays.
    Npz,
    /// Named tensors behind a JSON header.
    Safetensors,
    /// ONNX's own message, as in its backend tests.
    Pb,
    /// Vespa's dense binary format.
    Vespa,
}

impl Format {
    /// The ending of its files, without the dot.
    pub fn ending(self) -> &'static str {
        match self {
            Self::Npy => "npy",
            Self::Npz => "npz",
            Self::Safetensors => "safetensors",
            Self::Pb => "pb",
            Self::Vespa => "vespa",
        }
    }

    /// The format that a path's ending names, in any case.
    pub fn of(path: &Path) -> Result<Self> {
        let all = [Self::Npy, Self::Npz, Self::Safetensors, Self::Pb, Self::Vespa];
        let named = |format: &Self| path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case(format.ending()));
        all.into_iter().find(named).ok_or_else(|| {
            error!(Tensor, "{}: a tensor file must end in .npy, .npz, .safetensors, .pb or .vespa", path.display())
        })
    }

    /// Whether a file holds several tensors by name.
    pub(crate) fn is_archive(self) -> bool {
        matches!(self, Self::Npz | Self::Safetensors)
    }
}

/// Reads a file that holds one tensor. With [`Untyped`](crate::Untyped), it may have any element type.
pub fn read<T: Element>(path: impl AsRef<Path>) -> Result<Tensor<'static, T>> {
    let path = path.as_ref();
    match <[_; 1]>::try_from(read_all(path)?) {
        Ok([(_, tensor)]) => tensor.into_typed().in_file(path),
        Err(all) => bail!(Tensor, "{}: it holds {} tensors and not one; use `read_all`", path.display(), all.len()),
    }
}

/// Reads every tensor of a file, with its name. Formats without names give an empty one.
pub fn read_all(path: impl AsRef<Path>) -> Result<Vec<(String, AnyTensor<'static>)>> {
    read_shaped(path.as_ref(), &Shape::ANY)
}

/// `shape` gives the order of the axes of a Vespa tensor.
pub(crate) fn read_shaped(path: &Path, shape: &Shape) -> Result<Vec<(String, AnyTensor<'static>)>> {
    let (format, file) = (Format::of(path)?, DataFile::open(path)?);
    let bytes = file.bytes()?;
    let nameless = |tensor| vec![(String::new(), tensor)];
    match format {
        Format::Npy => npy::decode(bytes).map(nameless),
        Format::Vespa => vespa::decode(bytes, shape).map(nameless),
        Format::Pb => pb::decode_tensor(bytes.clone()).map(|named| vec![named]),
        Format::Npz => npz::decode(bytes),
        Format::Safetensors => safetensors::read(bytes, None).and_then(|contents| {
            contents.tensors.iter().map(|stored| Ok((stored.name.clone(), AnyTensor::from_stored(stored)?))).collect()
        }),
    }
    .in_file(path)
}

/// Writes one tensor, atomically. In an archive it is named `tensor`.
pub fn write<T>(path: impl AsRef<Path>, tensor: &Tensor<'_, T>) -> Result<()> {
    write_all(path, &[("tensor", tensor.clone().into_any())])
}

/// Writes named tensors, atomically. Only `.npz` and `.safetensors` hold more than one.
pub fn write_all(path: impl AsRef<Path>, tensors: &[(&str, AnyTensor<'_>)]) -> Result<()> {
    stage(path.as_ref(), tensors, &Shape::ANY)?.commit()
}

/// `shape` gives the names of the axes of a Vespa tensor.
pub(crate) fn stage(path: &Path, tensors: &[(&str, AnyTensor<'_>)], shape: &Shape) -> Result<Staged> {
    let format = Format::of(path)?;
    Staged::write(path, |out| match (format, tensors) {
        (Format::Npz, _) => npz::encode(out, tensors),
        (Format::Safetensors, _) => {
            let stored = tensors.iter().map(|(_, tensor)| tensor.to_stored()).collect::<Result<Vec<_>>>()?;
            safetensors::write(out, &tensors.iter().map(|(name, _)| *name).zip(&stored).collect::<Vec<_>>(), None)
        }
        (Format::Npy, [(_, tensor)]) => npy::encode(out, tensor),
        (Format::Pb, [(name, tensor)]) => Ok(out.write_all(&pb::encode(name, &tensor.clone().into(), None)?)?),
        (Format::Vespa, [(_, tensor)]) => Ok(out.write_all(&vespa::encode(tensor, shape)?)?),
        _ => bail!(Tensor, "this format holds one tensor and not {}; use .npz or .safetensors", tensors.len()),
    })
}

/// Row-major data with its axes rearranged: axis `i` of the result is axis `order[i]` of `shape`.
fn transposed(data: &[u8], width: usize, shape: &[usize], order: &[usize]) -> Vec<u8> {
    let strides: Vec<usize> = order.iter().map(|&axis| shape[axis + 1..].iter().product()).collect();
    let mut result = Vec::with_capacity(data.len());
    let (mut index, mut source) = (vec![0; order.len()], 0);
    while result.len() < data.len() {
        result.extend_from_slice(&data[source * width..][..width]);
        for axis in (0..order.len()).rev() {
            index[axis] += 1;
            source += strides[axis];
            if index[axis] < shape[order[axis]] {
                break;
            }
            source -= strides[axis] * std::mem::take(&mut index[axis]);
        }
    }
    result
}

/// Turns big-endian numbers of this width into little-endian ones, or back.
fn swap_bytes(data: &mut [u8], width: usize) {
    data.chunks_exact_mut(width).for_each(<[u8]>::reverse);
}
