//! Compares outputs with those that are expected.

use rustc_hash::FxHashMap;

use crate::{
    AnyTensor, Datum, ElementType,
    error::quoted,
    numbers::{self, Number},
    runner::distance::index_of,
};

/// A float may be off by `absolute + relative * |expected|`. Everything else must be equal.
#[derive(Clone, Copy)]
pub(super) struct Tolerance {
    pub relative: f64,
    pub absolute: f64,
}

impl Tolerance {
    /// The bounds for inputs that are this much larger than 1, whose rounding errors are larger too.
    pub fn scaled(self, scale: f64) -> Self {
        Self { absolute: self.absolute * scale, ..self }
    }

    /// What differs in the first output that both have and that is not close.
    pub fn difference(self, found: &[(String, Datum)], expected: &[(String, Datum)]) -> Option<String> {
        let found: FxHashMap<&String, &Datum> = found.iter().map(|(name, datum)| (name, datum)).collect();
        expected.iter().find_map(|(name, expected)| {
            Some(format!("output {}: {}", quoted(name), self.of_data(found.get(name)?, expected)?))
        })
    }

    fn of_data(self, found: &Datum, expected: &Datum) -> Option<String> {
        match (found, expected) {
            (Datum::Absent, Datum::Absent) => None,
            (Datum::Tensor(a), Datum::Tensor(b)) if (a.element_type(), a.shape()) == (b.element_type(), b.shape()) => {
                self.of_elements(a, b, (0..a.len()).map(|position| (position, position)))
            }
            (Datum::Sequence(a), Datum::Sequence(b)) if a.len() == b.len() => a
                .iter()
                .zip(b)
                .enumerate()
                .find_map(|(item, (a, b))| Some(format!("item {item}: {}", self.of_data(a, b)?))),
            // Python has one float, so a map that it recorded holds `f64`.
            (Datum::Map(a), Datum::Map(b)) if a.values.strings().is_some() == b.values.strings().is_some() => {
                let sorted = |keys: &AnyTensor| {
                    let mut keys: Vec<(String, usize)> =
                        (0..keys.len()).map(|position| (keys.element_text(position), position)).collect();
                    keys.sort();
                    keys.into_iter().unzip::<_, _, Vec<_>, Vec<_>>()
                };
                let ((keys, positions), (expected_keys, expected_positions)) = (sorted(&a.keys), sorted(&b.keys));
                if keys != expected_keys {
                    return Some(format!("expected the keys {}, found {}", b.keys, a.keys));
                }
                self.of_elements(&a.values, &b.values, positions.into_iter().zip(expected_positions))
            }
            _ => Some(format!("expected {}, found {}", expected.describe(), found.describe())),
        }
    }

    /// `pairs` are positions in `found` and in `expected`.
    fn of_elements(
        self,
        found: &AnyTensor,
        expected: &AnyTensor,
        pairs: impl Iterator<Item = (usize, usize)>,
    ) -> Option<String> {
        let (element, a, b) =
            (found.element_type(), found.bytes().unwrap_or_default(), expected.bytes().unwrap_or_default());
        let error = |(i, j): (usize, usize)| match found.strings().zip(expected.strings()) {
            Some((a, b)) => (a[i] != b[j]).then_some(f64::INFINITY),
            None => self.excess(numbers::read(element, a, i), numbers::read(expected.element_type(), b, j)),
        };
        let (mut count, mut worst) = (0, None);
        for (error, pair) in pairs.filter_map(|pair| Some((error(pair)?, pair))) {
            count += 1;
            worst = worst.filter(|(most, _)| *most >= error).or(Some((error, pair)));
        }
        let (error, (i, j)) = worst?;
        let index = index_of(j, expected.shape());
        let error = if element == ElementType::String { String::new() } else { format!(", an error of {error:.3e}") };
        let (found, wanted) = (found.element_text(i), expected.element_text(j));
        Some(format!(
            "{count} of {} elements differ; the worst, at {index:?}, is {found} and not {wanted}{error}",
            expected.len()
        ))
    }

    /// The error, if it is out of bounds. A NaN or an infinity on one side only is an infinite error.
    pub fn excess(self, found: Number, expected: Number) -> Option<f64> {
        let of_floats = |a: f64, b: f64| {
            let error = if a.is_finite() && b.is_finite() { (a - b).abs() } else { f64::INFINITY };
            let is_close = a == b
                || a.is_nan() && b.is_nan()
                || error.is_finite() && error <= self.absolute + self.relative * b.abs();
            (!is_close).then_some(error)
        };
        match (found, expected) {
            (Number::Int(a), Number::Int(b)) => (a != b).then(|| a.abs_diff(b) as f64),
            (Number::Bool(a), Number::Bool(b)) => (a != b).then_some(1.0),
            (Number::Complex(a, i), Number::Complex(b, j)) => of_floats(a, b).or(of_floats(i, j)),
            (a, b) => of_floats(a.as_f64(), b.as_f64()),
        }
    }
}

/// Whether a value holds anything but NaN. Two graphs that have nothing in common can agree on one that does not.
pub(in crate::runner) fn says_something(datum: &Datum) -> bool {
    match datum {
        Datum::Tensor(tensor) if tensor.element_type().is_float() => {
            let bytes = tensor.bytes().unwrap_or_default();
            (0..tensor.len()).any(|index| !numbers::read(tensor.element_type(), bytes, index).as_f64().is_nan())
        }
        Datum::Sequence(items) => items.iter().any(says_something),
        Datum::Map(map) => says_something(&map.values.clone().into()),
        _ => !is_empty(datum),
    }
}

pub(super) fn is_empty(datum: &Datum) -> bool {
    match datum {
        Datum::Tensor(tensor) => tensor.is_empty(),
        Datum::Sequence(items) => items.iter().all(is_empty),
        Datum::Map(map) => map.keys.is_empty(),
        Datum::Absent => true,
    }
}
