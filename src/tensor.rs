//! Tensors with data: what goes into a model and what comes out.

#[cfg(feature = "ndarray")]
mod array;
pub(crate) mod buffer;
mod datum;
mod display;
#[cfg(feature = "tensor-files")]
pub mod file;
pub(crate) mod kind;
pub(crate) mod safetensors;
mod stream;
pub(crate) mod summary;

use std::marker::PhantomData;

use bytes::Bytes;

use self::{buffer::Buffer, kind::*};
pub use self::{
    datum::{Datum, Entries},
    stream::DataStream,
};
use crate::{
    Device, ElementType, Result,
    graph::{Data, Stored},
    types::element_count,
};

/// A dense tensor in row-major order, on the host or on a device.
///
/// It either shares its data, and is then a `Tensor<'static, T>`, or borrows it for `'a`. A clone shares the data, and
/// writing copies it first if anything else can see it.
///
/// ```
/// use onnx_lift::Tensor;
///
/// let mut owned = Tensor::new([2, 2], vec![1.0_f32, 2.0, 3.0, 4.0])?;
/// *owned.get_mut([1, 0])? = 7.0;
/// assert_eq!(owned.as_slice()?, [1.0, 2.0, 7.0, 4.0]);
///
/// let ids = [101_i64, 7592, 102];
/// let borrowed = Tensor::borrowed([1, 3], &ids)?;
/// assert_eq!(borrowed.to_string(), "i64[1, 3] [[101, 7592, 102]]");
/// # Ok::<(), onnx_lift::Error>(())
/// ```
pub struct Tensor<'a, T> {
    element: ElementType,
    shape: Vec<usize>,
    /// Aligned for `element`, as long as `shape` needs, and on the host made of valid values.
    buffer: Buffer<'a>,
    kind: PhantomData<fn() -> T>,
}

/// A tensor whose element type is known only at run time.
pub type AnyTensor<'a> = Tensor<'a, Untyped>;

impl<'a, T: Native> Tensor<'a, T> {
    /// Takes `data`, which must have as many elements as `shape`.
    pub fn new(shape: impl AsRef<[usize]>, data: Vec<T>) -> Result<Self> {
        check_count(shape.as_ref(), data.len())?;
        Ok(Self::from_parts(T::ELEMENT, shape.as_ref().to_vec(), Buffer::from_vec(data)))
    }

    /// Borrows `data`, which must have as many elements as `shape`.
    pub fn borrowed(shape: impl AsRef<[usize]>, data: &'a [T]) -> Result<Self> {
        Self::from(data).reshape(shape)
    }

    /// A tensor of rank 0.
    pub fn scalar(value: T) -> Self {
        Self::from_parts(T::ELEMENT, Vec::new(), Buffer::from_vec(vec![value]))
    }

    /// A tensor with `value` in every element.
    pub fn full(shape: impl AsRef<[usize]>, value: T) -> Result<Self> {
        let mut data = Vec::new();
        let count = element_count(shape.as_ref()).filter(|&count| data.try_reserve_exact(count).is_ok());
        data.resize(count.ok_or_else(|| error!(Tensor, "the shape {:?} is too large", shape.as_ref()))?, value);
        Self::new(shape, data)
    }

    /// The elements, in place. Fails for a tensor on a device.
    pub fn as_slice(&self) -> Result<&[T]> {
        self.check_on_host()?;
        // SAFETY: the buffer is on the host and holds valid, aligned values of `T`.
        Ok(unsafe { self.buffer.as_slice() })
    }

    /// The elements for writing. They are copied first if they are borrowed, mapped or shared.
    pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
        self.check_on_host()?;
        if !self.buffer.is_exclusive() {
            self.buffer = Buffer::from_vec(self.as_slice()?.to_vec());
        }
        // SAFETY: as in `as_slice`, and nothing else can see the buffer.
        Ok(unsafe { self.buffer.as_mut_slice() })
    }

    /// The element at an index, with one entry for each axis.
    pub fn get(&self, index: impl AsRef<[usize]>) -> Result<&T> {
        Ok(&self.as_slice()?[self.position(index.as_ref())?])
    }

    /// The element at an index, for writing.
    pub fn get_mut(&mut self, index: impl AsRef<[usize]>) -> Result<&mut T> {
        let position = self.position(index.as_ref())?;
        Ok(&mut self.as_mut_slice()?[position])
    }

    /// The elements as a `Vec`, without a copy if the tensor is the only owner of one.
    pub fn into_vec(mut self) -> Result<Vec<T>> {
        match self.buffer.take_vec() {
            Some(data) => Ok(data),
            None => Ok(self.as_slice()?.to_vec()),
        }
    }
}

impl<'a> AnyTensor<'a> {
    /// Reads little-endian `bytes`, with elements under 8 bits packed. They are borrowed if aligned, else copied.
    pub fn from_bytes(element: ElementType, shape: impl AsRef<[usize]>, bytes: &'a [u8]) -> Result<Self> {
        Self::from_raw(element, shape.as_ref().to_vec(), Buffer::borrowed(bytes).aligned_for(element))
    }

    /// Checks that a buffer of plain bytes can be read as this type and shape.
    pub(crate) fn from_raw(element: ElementType, shape: Vec<usize>, buffer: Buffer<'a>) -> Result<Self> {
        let size = plain_size(element, &shape)?;
        if size != buffer.len() {
            bail!(Tensor, "{element}{shape:?} needs {size} bytes, and {} were given", buffer.len());
        }
        let buffer = if size == 0 { buffer.aligned_for(element) } else { buffer };
        if !buffer.is_aligned_for(element) {
            bail!(Tensor, "the data is not aligned for {element}; choose another offset, or copy it with `from_bytes`");
        }
        Self::from_parts(element, shape, buffer).checked()
    }

    /// Fails if foreign code has left bytes that are not valid elements.
    pub(crate) fn checked(self) -> Result<Self> {
        if self.element == ElementType::Bool && self.bytes().is_ok_and(|bytes| bytes.iter().any(|byte| *byte > 1)) {
            bail!(Tensor, "a bool must be the byte 0 or 1");
        }
        Ok(self)
    }

    /// A copy of a stored tensor, so that the file that it came from may change.
    pub(crate) fn from_stored(stored: &Stored) -> Result<Self> {
        let Data::Strings(strings) = &stored.data else {
            return Self::from_raw(stored.element, stored.shape.clone(), Buffer::copy_of(&stored.bytes()?));
        };
        let texts = strings.iter().map(|bytes| utf8(bytes.to_vec())).collect::<Result<_>>()?;
        Ok(Tensor::new(&stored.shape, texts)?.into_any())
    }

    /// The same tensor with its element type known at compile time.
    pub fn into_typed<T: Element>(self) -> Result<Tensor<'a, T>> {
        match T::TYPE {
            Some(wanted) if wanted != self.element => bail!(Tensor, "expected {wanted}, found {}", self.describe()),
            _ => Ok(self.retype()),
        }
    }
}

impl<'a, T> Tensor<'a, T> {
    fn from_parts(element: ElementType, shape: Vec<usize>, buffer: Buffer<'a>) -> Self {
        Self { element, shape, buffer, kind: PhantomData }
    }

    pub(crate) fn retype<U>(self) -> Tensor<'a, U> {
        Tensor::from_parts(self.element, self.shape, self.buffer)
    }

    /// The type of the elements.
    pub fn element_type(&self) -> ElementType {
        self.element
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        element_count(&self.shape).unwrap_or(0)
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// Where the data lies.
    pub fn device(&self) -> Device {
        self.buffer.device()
    }

    /// The data as little-endian bytes. Fails for strings, and for a tensor on a device.
    pub fn bytes(&self) -> Result<&[u8]> {
        self.check_on_host()?;
        plain_size(self.element, &self.shape)?;
        // SAFETY: the buffer is on the host, and every element type but strings is plain bytes without padding.
        Ok(unsafe { self.buffer.as_slice() })
    }

    /// The same elements under another shape.
    pub fn reshape(self, shape: impl AsRef<[usize]>) -> Result<Self> {
        check_count(shape.as_ref(), self.len())?;
        Ok(Self { shape: shape.as_ref().to_vec(), ..self })
    }

    /// The same tensor with its element type known only at run time.
    pub fn into_any(self) -> AnyTensor<'a> {
        self.retype()
    }

    /// A typed view at a byte offset into this tensor's data, on the host or a device. Nothing is copied.
    ///
    /// ```
    /// # use onnx_lift::Tensor;
    /// let buffer = Tensor::from(vec![1.0_f32, 2.0, 3.0, 4.0]);
    /// assert_eq!(buffer.view_at::<f32>(8, [1, 2])?.as_slice()?, [3.0, 4.0]);
    /// # Ok::<(), onnx_lift::Error>(())
    /// ```
    pub fn view_at<U: Element>(&self, offset: usize, shape: impl AsRef<[usize]>) -> Result<Tensor<'a, U>> {
        plain_size(self.element, &self.shape)?;
        let element = U::TYPE.unwrap_or(self.element);
        let part = self.buffer.part(offset as u64, plain_size(element, shape.as_ref())?)?;
        AnyTensor::from_raw(element, shape.as_ref().to_vec(), part)?.into_typed()
    }

    /// The same tensor with nothing borrowed; only borrowed data is copied.
    pub fn into_owned(self) -> Tensor<'static, T> {
        let buffer = self.buffer.clone().into_shared().unwrap_or_else(|| self.copied_buffer());
        Tensor::from_parts(self.element, self.shape, buffer)
    }

    /// A copy of a tensor on the host.
    pub(crate) fn copied(&self) -> Tensor<'static, T> {
        Tensor::from_parts(self.element, self.shape.clone(), self.copied_buffer())
    }

    /// A copy of a buffer on the host.
    fn copied_buffer(&self) -> Buffer<'static> {
        match self.strings() {
            Some(strings) => Buffer::from_vec(strings.to_vec()),
            None => Buffer::copy_of(self.bytes().unwrap_or_default()),
        }
    }

    pub(crate) fn strings(&self) -> Option<&[String]> {
        // SAFETY: a buffer of this element type is made only from `String`s on the host.
        (self.element == ElementType::String).then(|| unsafe { self.buffer.as_slice() })
    }

    pub(crate) fn buffer(&self) -> &Buffer<'a> {
        &self.buffer
    }

    /// Whether nothing else can see the data, so that a run may write to it.
    pub(crate) fn is_exclusive(&mut self) -> bool {
        self.buffer.is_exclusive()
    }

    pub(crate) fn to_stored(&self) -> Result<Stored> {
        Ok(match self.strings() {
            Some(strings) => Stored::strings(self.shape.clone(), strings.iter().cloned().map(Bytes::from).collect()),
            None => Stored::new(self.element, self.shape.clone(), self.bytes()?.to_vec()),
        })
    }

    /// The type and shape, as in `f32[2, 3]`.
    pub(crate) fn describe(&self) -> String {
        format!("{}{:?}", self.element, self.shape)
    }

    fn check_on_host(&self) -> Result<()> {
        if self.device() != Device::Cpu {
            bail!(Tensor, "the tensor is on {}; copy it with `to_device(Device::Cpu)` to read it", self.device());
        }
        Ok(())
    }

    fn position(&self, index: &[usize]) -> Result<usize> {
        if index.len() != self.shape.len() || index.iter().zip(&self.shape).any(|(at, size)| at >= size) {
            bail!(Tensor, "the index {index:?} is outside the shape {:?}", self.shape);
        }
        Ok(index.iter().zip(&self.shape).fold(0, |position, (at, size)| position * size + at))
    }
}

impl<T> Clone for Tensor<'_, T> {
    fn clone(&self) -> Self {
        Self::from_parts(self.element, self.shape.clone(), self.buffer.clone())
    }
}

/// A tensor of shape `[0]`.
impl<T: Kind> Default for Tensor<'_, T> {
    fn default() -> Self {
        let element = T::value_type().and_then(|kind| kind.tensor_element()).unwrap_or(ElementType::F32);
        Self::from_parts(element, vec![0], Buffer::copy_of(&[]))
    }
}

/// Takes a `Vec` as a tensor of rank 1.
impl<T: Native> From<Vec<T>> for Tensor<'_, T> {
    fn from(data: Vec<T>) -> Self {
        Self::from_parts(T::ELEMENT, vec![data.len()], Buffer::from_vec(data))
    }
}

/// Borrows a slice as a tensor of rank 1.
impl<'a, T: Native> From<&'a [T]> for Tensor<'a, T> {
    fn from(data: &'a [T]) -> Self {
        Self::from_parts(T::ELEMENT, vec![data.len()], Buffer::borrowed(data))
    }
}

pub(crate) fn check_count(shape: &[usize], count: usize) -> Result<()> {
    match element_count(shape) {
        Some(needed) if needed == count => Ok(()),
        Some(needed) => bail!(Tensor, "the shape {shape:?} needs {needed} elements, and {count} were given"),
        None => bail!(Tensor, "the size of the shape {shape:?} overflows"),
    }
}

/// The bytes of a tensor that is not made of strings.
pub(crate) fn plain_size(element: ElementType, shape: &[usize]) -> Result<usize> {
    if element == ElementType::String {
        bail!(Tensor, "a tensor of strings has no raw bytes");
    }
    element.byte_size(shape).ok_or_else(|| error!(Tensor, "the size of the shape {shape:?} overflows"))
}

pub(crate) fn utf8(bytes: Vec<u8>) -> Result<String> {
    String::from_utf8(bytes).map_err(|error| error!(Tensor, "a string in the tensor is not UTF-8 ({error})"))
}
