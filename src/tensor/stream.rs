//! Reads tensors out of raw data that does not describe itself.

use std::{fmt, path::Path};

use super::{AnyTensor, Element, Tensor, buffer::Buffer, plain_size};
use crate::{ElementType, Result, files::DataFile};

/// Reads little-endian tensors from a mapped file or from bytes, one after another or at an offset.
///
/// A tensor is a view of the data where that is aligned for its type, and a copy where not.
///
/// ```
/// let bytes = [1, 0, 2, 0, 9];
/// let mut stream = onnx_lift::DataStream::new(&bytes);
/// assert_eq!(stream.read::<i16>([2])?.as_slice()?, [1, 2]);
/// assert_eq!(stream.read::<u8>([])?.as_slice()?, [9]);
/// assert!(stream.read::<u8>([1]).is_err());
/// # Ok::<(), onnx_lift::Error>(())
/// ```
#[derive(Clone)]
pub struct DataStream<'a> {
    data: Buffer<'a>,
    position: u64,
}

impl<'a> DataStream<'a> {
    /// Reads from bytes in memory.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { data: Buffer::borrowed(bytes), position: 0 }
    }

    /// Maps a file. It must not be written to while the stream or a tensor from it lives.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self { data: Buffer::from_shared(DataFile::open(path.as_ref())?.bytes()?.clone()), position: 0 })
    }

    /// The offset of the next read.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The bytes from the position to the end.
    pub fn remaining(&self) -> u64 {
        (self.data.len() as u64).saturating_sub(self.position)
    }

    /// Moves the position.
    pub fn seek(&mut self, offset: u64) {
        self.position = offset;
    }

    /// Reads the next tensor.
    pub fn read<T: Element>(&mut self, shape: impl AsRef<[usize]>) -> Result<Tensor<'a, T>> {
        let element = T::TYPE.ok_or_else(|| error!(Tensor, "an untyped tensor is read with `read_any`"))?;
        self.read_any(element, shape)?.into_typed()
    }

    /// Reads the next tensor, of a type that is known only at run time.
    pub fn read_any(&mut self, element: ElementType, shape: impl AsRef<[usize]>) -> Result<AnyTensor<'a>> {
        let size = plain_size(element, shape.as_ref())?;
        let data = self.data.part(self.position, size)?.aligned_for(element);
        let tensor = AnyTensor::from_raw(element, shape.as_ref().to_vec(), data)?;
        self.position += size as u64;
        Ok(tensor)
    }

    /// Reads a tensor at an offset, and leaves the position as it is.
    pub fn read_at<T: Element>(&self, offset: u64, shape: impl AsRef<[usize]>) -> Result<Tensor<'a, T>> {
        Self { position: offset, ..self.clone() }.read(shape)
    }
}

impl fmt::Debug for DataStream<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DataStream").field("length", &self.data.len()).field("position", &self.position).finish()
    }
}
