//! The range and the mean of a tensor's numbers, and how many are not finite.

use std::fmt;

use crate::{AnyTensor, Datum, ElementType, numbers};

/// The first three are about the finite elements, and are NaN if there are none.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Summary {
    pub minimum: f64,
    pub maximum: f64,
    pub mean: f64,
    pub nans: usize,
    pub positive_infinities: usize,
    pub negative_infinities: usize,
    /// The position of the first element that is not finite.
    pub first_not_finite: Option<usize>,
    element: ElementType,
}

impl Summary {
    /// Only real numbers on the host have one, and an empty tensor has none.
    pub fn of(tensor: &AnyTensor) -> Option<Self> {
        Self::of_data(tensor.element_type(), tensor.bytes().ok()?, tensor.len())
    }

    pub fn of_data(element: ElementType, data: &[u8], count: usize) -> Option<Self> {
        use ElementType::{Bool, Complex64, Complex128, String};
        if count == 0 || [Bool, String, Complex64, Complex128].contains(&element) {
            return None;
        }
        let (mut minimum, mut maximum, mut sum, mut finite) = (f64::INFINITY, f64::NEG_INFINITY, 0.0, 0_usize);
        let (mut nans, mut positive_infinities, mut negative_infinities, mut first_not_finite) = (0, 0, 0, None);
        // Each element is divided first, so that the sum of large ones cannot overflow.
        let share = 1.0 / count as f64;
        for (position, number) in numbers::reals(element, data, count).enumerate() {
            if number.is_finite() {
                minimum = if number < minimum { number } else { minimum };
                maximum = if number > maximum { number } else { maximum };
                sum += number * share;
                finite += 1;
                continue;
            }
            first_not_finite.get_or_insert(position);
            match number {
                f64::INFINITY => positive_infinities += 1,
                f64::NEG_INFINITY => negative_infinities += 1,
                _ => nans += 1,
            }
        }
        let mean = sum * (count as f64 / finite as f64);
        let [minimum, maximum, mean] = if finite == 0 { [f64::NAN; 3] } else { [minimum, maximum, mean] };
        Some(Self { minimum, maximum, mean, nans, positive_infinities, negative_infinities, first_not_finite, element })
    }

    pub fn not_finite(&self) -> usize {
        self.nans + self.positive_infinities + self.negative_infinities
    }

    /// The elements that are not finite by their kinds, as in `2 NaN, 1 -inf`.
    pub fn kinds_not_finite(&self) -> String {
        let kinds = [(self.nans, "NaN"), (self.positive_infinities, "inf"), (self.negative_infinities, "-inf")];
        let found = kinds.iter().filter(|(count, _)| *count > 0).map(|(count, kind)| format!("{count} {kind}"));
        found.collect::<Vec<_>>().join(", ")
    }

    fn text(&self, number: f64) -> String {
        match self.element {
            ElementType::F64 => format!("{number:?}"),
            element if element.is_float() => format!("{:?}", number as f32),
            _ => number.to_string(),
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.mean.is_nan() {
            let mean = if self.element.is_float() { self.text(self.mean) } else { format!("{:?}", self.mean as f32) };
            write!(f, "min {}, max {}, mean {mean}, ", self.text(self.minimum), self.text(self.maximum))?;
        }
        match self.not_finite() {
            0 => f.write_str("0 not finite"),
            count => write!(f, "{count} not finite: {}", self.kinds_not_finite()),
        }
    }
}

/// A value in short, with its summary if it has several numbers.
pub(crate) fn with_summary(datum: &Datum) -> String {
    match datum {
        Datum::Tensor(tensor)
            if tensor.len() > 1
                && let Some(summary) = Summary::of(tensor) =>
        {
            format!("{datum} ({summary})")
        }
        _ => datum.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::Summary;
    use crate::{Native, Tensor};

    fn text<T: Native>(elements: Vec<T>) -> Option<String> {
        Summary::of(&Tensor::from(elements).into_any()).map(|summary| summary.to_string())
    }

    #[test]
    fn the_range_and_the_mean_leave_out_what_is_not_finite() {
        let mixed = text(vec![1.0, f32::NAN, -4.0, f32::NEG_INFINITY]);
        assert_eq!(mixed.unwrap(), "min -4.0, max 1.0, mean -1.5, 2 not finite: 1 NaN, 1 -inf");
        assert_eq!(text(vec![f32::INFINITY]).unwrap(), "1 not finite: 1 inf");
        assert_eq!(text(vec![3_i64, 4]).unwrap(), "min 3, max 4, mean 3.5, 0 not finite");
        assert!(text(vec![f64::MAX; 2]).unwrap().contains("mean 1.7976931348623157e308"));
        assert_eq!((text(Vec::<f32>::new()), text(vec![true])), (None, None));
    }
}
