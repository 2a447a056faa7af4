//! Prints tensors on one line, leaving out the middle of large ones.

use std::fmt;

use super::Tensor;
use crate::{Device, numbers};

/// A tensor with up to this many elements is printed whole.
const WHOLE: usize = 32;
/// How many elements of a larger one are printed at each end.
const ENDS: usize = 4;

impl<T> Tensor<'_, T> {
    /// The element at a position in the flattened data, as text.
    pub(crate) fn element_text(&self, position: usize) -> String {
        match (self.strings(), self.bytes()) {
            (Some(strings), _) => format!("{:?}", strings[position]),
            (None, Ok(bytes)) => numbers::read(self.element, bytes, position).to_string(),
            (None, Err(_)) => "?".into(),
        }
    }

    fn nested(&self, shape: &[usize], first: usize) -> String {
        let Some((&size, inner)) = shape.split_first() else { return self.element_text(first) };
        let stride: usize = inner.iter().product();
        let rows: Vec<String> = (0..size).map(|row| self.nested(inner, first + row * stride)).collect();
        format!("[{}]", rows.join(", "))
    }
}

impl<T> fmt::Display for Tensor<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = self.len();
        let run = |first: usize| (first..first + ENDS).map(|at| self.element_text(at)).collect::<Vec<_>>().join(", ");
        write!(f, "{} ", self.describe())?;
        match count {
            _ if self.device() != Device::Cpu => write!(f, "on {}", self.device()),
            0 => f.write_str("[]"),
            1..=WHOLE => f.write_str(&self.nested(&self.shape, 0)),
            _ => write!(f, "[{}, ..., {}]", run(0), run(count - ENDS)),
        }
    }
}

impl<T> fmt::Debug for Tensor<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }
}
