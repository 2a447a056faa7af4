//! Converts between tensors and `ndarray`, which brings strided views and slicing.

use ndarray::{Array, ArrayD, ArrayView, ArrayViewD, ArrayViewMutD, Dimension, ShapeError};

use super::{Native, Tensor, buffer::Buffer};
use crate::{Error, Result};

impl<T: Native> Tensor<'_, T> {
    /// The elements as an `ndarray` view, without a copy.
    ///
    /// ```
    /// # use onnx_lift::Tensor;
    /// let tensor = Tensor::new([2, 3], vec![1, 2, 3, 4, 5, 6])?;
    /// assert_eq!(tensor.array_view()?.slice(ndarray::s![.., 1]), ndarray::array![2, 5]);
    /// # Ok::<(), onnx_lift::Error>(())
    /// ```
    pub fn array_view(&self) -> Result<ArrayViewD<'_, T>> {
        ArrayViewD::from_shape(self.shape(), self.as_slice()?).map_err(shape_error)
    }

    /// The elements as an `ndarray` view for writing; see [`as_mut_slice`](Self::as_mut_slice).
    pub fn array_view_mut(&mut self) -> Result<ArrayViewMutD<'_, T>> {
        ArrayViewMutD::from_shape(self.shape.clone(), self.as_mut_slice()?).map_err(shape_error)
    }

    /// An owned array; see [`into_vec`](Self::into_vec).
    pub fn into_array(self) -> Result<ArrayD<T>> {
        ArrayD::from_shape_vec(self.shape.clone(), self.into_vec()?).map_err(shape_error)
    }
}

/// Takes the array's data; only an array that is not in row-major order is rearranged.
impl<T: Native, D: Dimension> From<Array<T, D>> for Tensor<'_, T> {
    fn from(array: Array<T, D>) -> Self {
        let (shape, count) = (array.shape().to_vec(), array.len());
        let data = if array.is_standard_layout() {
            let (mut data, first) = array.into_raw_vec_and_offset();
            data.drain(..first.unwrap_or(0));
            data.truncate(count);
            data
        } else {
            array.into_iter().collect()
        };
        Self::from_parts(T::ELEMENT, shape, Buffer::from_vec(data))
    }
}

/// Borrows a view in row-major order, and copies any other, since ONNX Runtime takes no strides.
impl<'a, T: Native, D: Dimension> From<ArrayView<'a, T, D>> for Tensor<'a, T> {
    fn from(view: ArrayView<'a, T, D>) -> Self {
        let buffer = view.to_slice().map_or_else(|| Buffer::from_vec(view.iter().cloned().collect()), Buffer::borrowed);
        Self::from_parts(T::ELEMENT, view.shape().to_vec(), buffer)
    }
}

fn shape_error(error: ShapeError) -> Error {
    error!(Tensor, "{error}")
}
