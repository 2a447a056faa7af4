//! Reads one element of any numeric type out of raw data.

use std::fmt;

use half::{bf16, f16};

use crate::ElementType::{self, *};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Number {
    Bool(bool),
    Int(i128),
    /// Any float of up to 32 bits, so that it prints with the digits that it has.
    Single(f32),
    Double(f64),
    Complex(f64, f64),
}

impl Number {
    /// The value, or its real part.
    pub fn as_f64(self) -> f64 {
        match self {
            Self::Bool(value) => u8::from(value).into(),
            Self::Int(value) => value as f64,
            Self::Single(value) => value.into(),
            Self::Double(value) | Self::Complex(value, _) => value,
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => write!(f, "{value}"),
            Self::Int(value) => write!(f, "{value}"),
            Self::Single(value) => write!(f, "{value:?}"),
            Self::Double(value) => write!(f, "{value:?}"),
            Self::Complex(real, imaginary) => write!(f, "{real:?}{imaginary:+?}i"),
        }
    }
}

/// The bits of the element at `index`. Elements under 8 bits are packed from the lowest bit up.
pub(crate) fn bits(element: ElementType, data: &[u8], index: usize) -> u128 {
    let (first, width) = (index * element.bits(), element.bits());
    let covering = &data[first / 8..(first + width).div_ceil(8)];
    let word = covering.iter().rev().fold(0, |word, &byte| word << 8 | u128::from(byte));
    word >> (first % 8) & u128::MAX >> (128 - width)
}

/// Packs values of `width` bits.
pub(crate) fn pack(width: usize, values: impl Iterator<Item = u64>) -> Vec<u8> {
    let mut packed = Vec::new();
    for (position, bit) in values.flat_map(|value| (0..width).map(move |bit| (value >> bit & 1) as u8)).enumerate() {
        packed.resize(position / 8 + 1, 0);
        packed[position / 8] |= bit << (position % 8);
    }
    packed
}

pub(crate) fn read(element: ElementType, data: &[u8], index: usize) -> Number {
    let (raw, unused) = (bits(element, data, index), 128 - element.bits());
    let single = |raw: u128| f32::from_bits(raw as u32);
    let double = |raw: u128| f64::from_bits(raw as u64);
    match element {
        Bool => Number::Bool(raw != 0),
        I2 | I4 | I8 | I16 | I32 | I64 => Number::Int((raw << unused) as i128 >> unused),
        U2 | U4 | U8 | U16 | U32 | U64 | String => Number::Int(raw as i128),
        F64 => Number::Double(double(raw)),
        Complex64 => Number::Complex(single(raw).into(), single(raw >> 32).into()),
        Complex128 => Number::Complex(double(raw), double(raw >> 64)),
        F32 => Number::Single(single(raw)),
        F16 => Number::Single(f16::from_bits(raw as u16).into()),
        Bf16 => Number::Single(bf16::from_bits(raw as u16).into()),
        // The upper half of an `f16`.
        F8E5M2 => Number::Single(f16::from_bits((raw as u16) << 8).into()),
        F8E4M3Fn if raw & 0x7F == 0x7F => Number::Single(f32::NAN),
        F8E4M3Fnuz | F8E5M2Fnuz if raw == 0x80 => Number::Single(f32::NAN),
        F8E8M0 if raw == 0xFF => Number::Single(f32::NAN),
        F8E8M0 => Number::Single(2_f64.powi(raw as i32 - 127) as f32),
        F8E4M3Fn => small_float(raw, 4, 3, 7),
        F8E4M3Fnuz => small_float(raw, 4, 3, 8),
        F8E5M2Fnuz => small_float(raw, 5, 2, 16),
        F6E2M3 => small_float(raw, 2, 3, 1),
        F6E3M2 => small_float(raw, 3, 2, 3),
        F4E2M1 => small_float(raw, 2, 1, 1),
    }
}

/// The first `count` elements as doubles. Of a complex number it gives the real part.
pub(crate) fn reals(element: ElementType, data: &[u8], count: usize) -> impl Iterator<Item = f64> {
    let singles = if element == F32 { data.as_chunks().0 } else { &[] };
    // Most tensors hold `f32`, which needs none of the shifts in `read`.
    (0..count).map(move |index| match singles.get(index) {
        Some(bytes) => f32::from_le_bytes(*bytes).into(),
        None => read(element, data, index).as_f64(),
    })
}

/// A finite float with a sign bit, and an exponent and a mantissa of these widths.
fn small_float(raw: u128, exponent_bits: i32, mantissa_bits: i32, bias: i32) -> Number {
    let raw = raw as i32;
    let (exponent, mantissa) = (raw >> mantissa_bits & ((1 << exponent_bits) - 1), raw & ((1 << mantissa_bits) - 1));
    let digits = mantissa + (i32::from(exponent > 0) << mantissa_bits);
    let magnitude = digits as f32 * 2_f32.powi(exponent.max(1) - bias - mantissa_bits);
    Number::Single(if raw >> (exponent_bits + mantissa_bits) == 0 { magnitude } else { -magnitude })
}
