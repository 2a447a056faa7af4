//! The relative error between two float tensors.
//!
//! A mask value such as -10,000 or -1e9 would dominate the norm and hide the error of all other elements. So elements
//! that are far above the rest form a group of their own, and the error is that of the worst group.

use super::Elements;
use crate::ElementType;

/// The number of biased `f64` exponents.
const EXPONENT_COUNT: usize = 2048;
const EXPONENT_BIAS: usize = 1023;
/// A group other than the lowest starts at a magnitude of 2^12 or more.
const MIN_GROUP_EXPONENT: usize = EXPONENT_BIAS + 12;
/// The number of powers of two below such a group that contain no element.
const MIN_GROUP_GAP: usize = 3;
/// An element up to this value that is identical on both sides counts as the fill value of a mask.
const MAX_FILL_VALUE: f64 = -50.0;

#[derive(Clone, Copy, Default)]
struct Group {
    /// Normalizes the elements, so that their squares cannot overflow.
    scale: f64,
    squared_difference: f64,
    squared_norm: f64,
}

impl Group {
    fn get_error(self) -> f64 {
        if self.squared_difference == 0.0 { 0.0 } else { (self.squared_difference / self.squared_norm).sqrt() }
    }
}

fn get_exponent(value: f64) -> usize {
    (value.abs().to_bits() >> 52) as usize
}

/// Whether a value is negative, and infinite or near the limit of its type. Frameworks use these interchangeably for masks.
fn is_saturated(value: f64, element: ElementType) -> bool {
    let limit = match element {
        ElementType::F16 => 60_000.0,
        ElementType::F64 => f64::MAX / 2.0,
        _ => f64::from(f32::MAX) / 2.0,
    };
    value <= -limit
}

/// The largest ‖b − a‖ / ‖a‖ among the groups of `a`. Elements that are a fill value on both sides are ignored.
pub(super) fn compute_output_error(a: Elements, b: Elements) -> f64 {
    let is_same_mask = |x: f64, y: f64| {
        x == y && (x <= MAX_FILL_VALUE || x.is_infinite()) || is_saturated(x, a.element) && is_saturated(y, b.element)
    };
    compute_error(a, b, true, is_same_mask)
}

/// ‖b − a‖ / ‖a‖ over all elements.
pub(in crate::runner) fn compute_weight_error(a: Elements, b: Elements) -> f64 {
    compute_error(a, b, false, |x, y| x.is_infinite() && x == y)
}

/// Elements that are NaN on both sides are ignored too. Any other that is not finite makes the error infinite.
fn compute_error(a: Elements, b: Elements, splits_groups: bool, is_ignored: impl Fn(f64, f64) -> bool) -> f64 {
    let mut is_present = [false; EXPONENT_COUNT];
    for value in a.reals().filter(|value| value.is_finite()) {
        is_present[get_exponent(value)] = true;
    }
    let (mut groups, mut group_indices) = (vec![Group::default()], [0; EXPONENT_COUNT]);
    let mut previous_exponent = None;
    for exponent in (0..EXPONENT_COUNT).filter(|&exponent| is_present[exponent]) {
        let follows_gap = previous_exponent.is_some_and(|previous| exponent - previous > MIN_GROUP_GAP);
        if splits_groups && follows_gap && exponent >= MIN_GROUP_EXPONENT {
            groups.push(Group::default());
        }
        let index = groups.len() - 1;
        group_indices[exponent] = index;
        groups[index].scale = 2_f64.powi((EXPONENT_BIAS as i32 - exponent as i32).max(-1022));
        previous_exponent = Some(exponent);
    }

    for (x, y) in a.reals().zip(b.reals()) {
        if x.is_nan() && y.is_nan() || is_ignored(x, y) {
            continue;
        }
        if !x.is_finite() || !y.is_finite() {
            return f64::INFINITY;
        }
        let group = &mut groups[group_indices[get_exponent(x)]];
        let (x, y) = (x * group.scale, y * group.scale);
        group.squared_difference += (y - x) * (y - x);
        group.squared_norm += x * x;
    }
    groups.into_iter().map(Group::get_error).fold(0.0, f64::max)
}
