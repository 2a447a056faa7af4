//! How far the elements of one tensor lie from those of another.

mod float_error;

use serde_json::{Value as Json, json};

pub(super) use self::float_error::compute_weight_error;
use crate::{AnyTensor, Datum, ElementType, numbers};

/// Masks fill with an infinity or with the lowest float. From this size on, numbers of one sign all mean "masked".
pub(super) fn least_fill(element: ElementType) -> f64 {
    if element == ElementType::F16 { 60_000.0 } else { 1e30 }
}

/// Like [`error`], for a model's outputs, whose shapes must be equal.
pub(super) fn compute_output_error(a: &Datum, b: &Datum) -> Option<f64> {
    fn have_equal_shapes(a: &Datum, b: &Datum) -> bool {
        match (a, b) {
            (Datum::Tensor(a), Datum::Tensor(b)) => a.shape() == b.shape(),
            (Datum::Sequence(a), Datum::Sequence(b)) => a.iter().zip(b).all(|(a, b)| have_equal_shapes(a, b)),
            _ => true,
        }
    }
    error(a, b).filter(|_| have_equal_shapes(a, b))
}

/// The [relative error](float_error) for floats, and the fraction of unequal elements for other types. It is never NaN,
/// and is `None` unless one shape is a reshape of the other.
pub(super) fn error(a: &Datum, b: &Datum) -> Option<f64> {
    match (a, b) {
        (Datum::Tensor(a), Datum::Tensor(b)) => between_tensors(a, b),
        (Datum::Sequence(a), Datum::Sequence(b)) if a.len() == b.len() => {
            a.iter().zip(b).try_fold(0.0, |worst: f64, (a, b)| Some(worst.max(error(a, b)?)))
        }
        (Datum::Map(a), Datum::Map(b)) => {
            Some(between_tensors(&a.keys, &b.keys)?.max(between_tensors(&a.values, &b.values)?))
        }
        (Datum::Absent, Datum::Absent) => Some(0.0),
        _ => None,
    }
}

fn between_tensors(a: &AnyTensor, b: &AnyTensor) -> Option<f64> {
    if !have_one_layout(a.shape(), b.shape()) {
        return None;
    }
    let share = |unequal: usize| unequal as f64 / a.len().max(1) as f64;
    if let (Some(a), Some(b)) = (a.strings(), b.strings()) {
        return Some(share(a.iter().zip(b).filter(|(a, b)| a != b).count()));
    }
    let (a, b) = (Elements::of(a)?, Elements::of(b)?);
    match (a.element.is_float(), b.element.is_float()) {
        _ if a.element == b.element && a.data == b.data => Some(0.0),
        (true, true) => Some(float_error::compute_output_error(a, b)),
        (false, false) => Some(share((0..a.count).filter(|&position| a.read(position) != b.read(position)).count())),
        _ => None,
    }
}

/// Whether one shape becomes the other by joining neighbouring axes, so that the elements stand in the same order.
pub(super) fn have_one_layout(a: &[usize], b: &[usize]) -> bool {
    if a.contains(&0) || b.contains(&0) {
        return a == b;
    }
    let cuts = |shape: &[usize]| -> Vec<usize> {
        let products = shape.iter().scan(1_usize, |product, &size| {
            *product = product.saturating_mul(size);
            Some(*product)
        });
        std::iter::once(1).chain(products).collect()
    };
    let (a, b) = (cuts(a), cuts(b));
    a.last() == b.last() && (a.iter().all(|cut| b.contains(cut)) || b.iter().all(|cut| a.contains(cut)))
}

/// The numbers of a tensor or of a weight.
#[derive(Clone, Copy)]
pub(super) struct Elements<'a> {
    pub element: ElementType,
    pub data: &'a [u8],
    pub count: usize,
}

impl<'a> Elements<'a> {
    pub fn of(tensor: &'a AnyTensor) -> Option<Self> {
        Some(Self { element: tensor.element_type(), data: tensor.bytes().ok()?, count: tensor.len() })
    }

    pub fn reals(self) -> impl Iterator<Item = f64> {
        numbers::reals(self.element, self.data, self.count)
    }

    pub fn read(self, position: usize) -> numbers::Number {
        numbers::read(self.element, self.data, position)
    }
}

/// An error with two digits.
pub(super) fn shown(error: f64) -> String {
    if error == 0.0 { "0".into() } else { format!("{error:.1e}") }
}

/// JSON has no numbers that are not finite, so those are strings.
pub(super) fn number_as_json(number: f64) -> Json {
    if number.is_finite() { json!(number) } else { json!(number.to_string()) }
}

/// The index of the element at a position in the flattened data.
pub(super) fn index_of(mut position: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for (at, &size) in index.iter_mut().zip(shape).rev() {
        (*at, position) = (position % size.max(1), position / size.max(1));
    }
    index
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Native, Tensor};

    fn between<A: Native, B: Native>(a: Vec<A>, b: Vec<B>) -> Option<f64> {
        error(&Tensor::from(a).into(), &Tensor::from(b).into())
    }

    #[test]
    fn floats_go_by_their_norm_and_other_types_by_their_count() {
        assert_eq!(between(vec![3.0_f32, 4.0], vec![3.0_f64, 5.0]), Some(0.2));
        assert_eq!(between(vec![1_i64, 2, 3, 4], vec![1_i32, 2, 3, 9]), Some(0.25));
        assert_eq!(between(vec![0.0_f32], vec![1.0_f32]), Some(f64::INFINITY));
        assert_eq!(between(vec![1.0_f32], vec![1_i64]), None);
        assert_eq!(between(vec![1.0_f32], vec![1.0_f32, 1.0]), None);
    }

    #[test]
    fn masked_elements_hide_no_error_and_make_none() {
        assert_eq!(between(vec![f32::MIN, f32::NAN, 2.0], vec![f32::NEG_INFINITY, f32::NAN, 3.0]), Some(0.5));
        assert_eq!(between(vec![1.0_f32, 2.0], vec![f32::NAN, 2.0]), Some(f64::INFINITY));
        assert_eq!(between(vec![f32::MIN], vec![f32::MAX]), Some(2.0));
    }

    #[test]
    fn a_finite_mask_value_hides_no_error() {
        for fill in [-1e4_f32, -65_504.0, -1e9, -1e30] {
            let (reference, negated) = (vec![fill, 2.0 * fill, 300.0, -400.0], vec![fill, 2.0 * fill, -300.0, 400.0]);
            assert_eq!(between(reference, negated), Some(2.0), "{fill}");
        }
        for fill in [-100.0_f32, -4000.0] {
            assert_eq!(between(vec![fill, -1500.0, 3.0], vec![fill, -1500.0, -3.0]), Some(2.0), "{fill}");
        }
        assert_eq!(between(vec![f32::MAX], vec![f32::INFINITY]), Some(f64::INFINITY));
        // Large values that are no mask still count, and share a group with their neighbors.
        assert_eq!(between(vec![1.0_f32, -5e4], vec![1.0_f32, -1e5]), Some(1.0));
        assert_eq!(between(vec![3e3_f32, 4e3, 12e3], vec![3e3_f32, 4e3, 13.3e3]), Some(0.1));
    }

    #[test]
    fn extreme_doubles_have_a_finite_error() {
        for magnitude in [2_f64.powi(-900), 2_f64.powi(140), 2_f64.powi(1000)] {
            assert_eq!(between(vec![magnitude, 0.0], vec![3.0 * magnitude, 0.0]), Some(2.0), "{magnitude}");
        }
    }

    #[test]
    fn outputs_of_different_shapes_have_no_error_value() {
        let [a, b] = [[2, 6], [1, 12]].map(|shape| Datum::from(Tensor::full(shape, 1.0_f32).unwrap()));
        assert_eq!((error(&a, &b), compute_output_error(&a, &b)), (Some(0.0), None));
    }

    #[test]
    fn a_reshaped_tensor_has_the_same_layout_and_a_transposed_one_has_not() {
        assert!(have_one_layout(&[2, 5, 8], &[10, 8]) && have_one_layout(&[], &[1, 1]));
        assert!(!have_one_layout(&[1, 3, 8], &[1, 8, 3]) && !have_one_layout(&[0, 8], &[0, 3]));
    }
}
