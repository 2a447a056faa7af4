//! Makes seeded inputs that reach far into what a model accepts.

use std::ops::RangeInclusive;

use fastrand::Rng;
use half::{bf16, f16};
use rustc_hash::FxHashMap;

use super::domains::Domain;
use crate::{
    AnyTensor, Datum, Dim, ElementType, Entries, Port, Result, Tensor, ValueType, error::quoted, graph::Stored,
    numbers, runtime::Named, types::element_count,
};

const MOST_ELEMENTS: usize = 1 << 27;
/// It hides a position from a softmax, and every float type of 16 bits or more holds it.
const ADDED_TO_MASKED: f64 = -1e4;
/// How large an input that decides a size gets when a threshold asks for it.
pub(in crate::runner) const LARGEST_AIMED_SIZE: i64 = 256;

/// How to fill the inputs of one set.
#[derive(Clone)]
pub(in crate::runner) struct Recipe {
    /// How messages refer to the set.
    pub name: String,
    pub floats: RangeInclusive<f64>,
    pub integers: Integers,
    pub mask: Mask,
    /// Each bit is the value of one input that is a single `bool`.
    pub flags: u64,
    /// An input that holds this value throughout or, if it has several integers, here and there.
    pub aim: Option<(String, f64)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::runner) enum Integers {
    /// 0 and 1, which nearly every model accepts.
    Bits,
    /// Any row of the input's table. Without a known table, any value from the first number to the second.
    Spread(i64, i64),
    /// The last rows of the table, or numbers around this one.
    High(i64),
}

#[derive(Clone, Copy)]
pub(in crate::runner) enum Mask {
    Full,
    PaddedRight,
    PaddedLeft,
    Scattered,
}

impl Recipe {
    /// What a model is most likely to accept.
    pub fn tame() -> Self {
        Self {
            name: "tame values".into(),
            floats: 0.0..=1.0,
            integers: Integers::Bits,
            mask: Mask::Full,
            flags: !0,
            aim: None,
        }
    }

    /// Together these reach both signs, small and large values, every row of a table, padding, and each flag both ways.
    pub fn all() -> Vec<Self> {
        use {Integers::*, Mask::*};
        let recipe =
            |name: &str, floats, integers, mask| Self { name: name.into(), floats, integers, mask, ..Self::tame() };
        let mut all = vec![
            recipe("values of both signs, with padding", -2.0..=2.0, Spread(0, 9), PaddedRight),
            recipe("positive values", 0.0..=1.0, Spread(0, 255), Full),
            recipe("negative values", -1.0..=0.0, Spread(-100, 100), PaddedLeft),
            recipe("large values of both signs", -30.0..=30.0, High(50_000), Scattered),
            recipe("small values", -1e-3..=1e-3, Bits, PaddedRight),
            recipe("large positive values", 0.0..=255.0, High(255), Full),
            recipe("large negative values", -255.0..=0.0, Spread(-50_000, 0), PaddedRight),
            recipe("zeros", 0.0..=0.0, Spread(0, 0), Full),
        ];
        for (position, recipe) in (0..).zip(&mut all) {
            // The first three flags go through all their combinations, and the others are drawn.
            recipe.flags = Rng::with_seed(position).u64(..) << 3 | position;
        }
        all
    }

    /// The largest float that it makes, or 1. Rounding errors grow with it.
    pub fn scale(&self) -> f64 {
        self.floats.start().abs().max(*self.floats.end()).max(1.0)
    }
}

/// Fills in the inputs that are not given.
pub(super) struct Maker {
    pub domains: FxHashMap<String, Domain>,
}

impl Maker {
    /// `shapes` are those of the ports. `kept` are inputs that stay as they are.
    pub fn inputs(
        &self,
        ports: &[Port],
        shapes: &[Vec<usize>],
        kept: &Named<'static>,
        recipe: &Recipe,
    ) -> Result<Named<'static>> {
        let seed = xxhash_rust::xxh3::xxh3_64(recipe.name.as_bytes());
        let mut filler = Filler { recipe, random: Rng::with_seed(seed), flags_made: 0 };
        let mut inputs = kept.clone();
        for (port, shape) in ports.iter().zip(shapes) {
            if kept.iter().all(|(name, _)| *name != port.name) {
                let domain = self.domains.get(&port.name).cloned().unwrap_or_default();
                inputs.push((port.name.clone(), filler.datum(&Input { port, shape, domain }, port.kind.as_ref())?));
            }
        }
        Ok(inputs)
    }
}

struct Input<'a> {
    port: &'a Port,
    shape: &'a [usize],
    domain: Domain,
}

struct Filler<'a> {
    recipe: &'a Recipe,
    random: Rng,
    flags_made: u32,
}

impl Filler<'_> {
    fn datum(&mut self, input: &Input, kind: Option<&ValueType>) -> Result<Datum<'static>> {
        Ok(match kind {
            Some(ValueType::Tensor(element)) => self.tensor(input, *element)?.into(),
            Some(ValueType::Optional(item)) if self.flag() => self.datum(input, Some(item))?,
            Some(ValueType::Optional(_)) => Datum::Absent,
            Some(ValueType::Sequence(item)) => {
                Datum::Sequence(vec![self.datum(input, Some(item))?, self.datum(input, Some(item))?])
            }
            Some(ValueType::Map(key, item)) if let Some(value) = item.tensor_element() => {
                let entry = Input { port: input.port, shape: &[1], domain: Domain::default() };
                Datum::Map(Entries { keys: self.tensor(&entry, *key)?, values: self.tensor(&entry, value)? })
            }
            _ => bail!(
                Usage,
                "input {} ({}) cannot be made up; give it with -i NAME=FILE",
                quoted(&input.port.name),
                input.port
            ),
        })
    }

    fn tensor(&mut self, input: &Input, element: ElementType) -> Result<AnyTensor<'static>> {
        let Input { port, shape, .. } = *input;
        let Some(count) = element_count(shape).filter(|count| *count <= MOST_ELEMENTS) else {
            bail!(
                Usage,
                "input {} would have the shape {shape:?}, which is too large to make up; use --dim or -i",
                quoted(&port.name)
            );
        };
        if element == ElementType::String {
            return Ok(Tensor::new(shape, (0..count).map(|_| self.string(input)).collect())?.into_any());
        }
        // A single `bool` is a flag, unless its size is only 1 in this set.
        let has_positions = count > 1
            || shape.len() > 1
            || port.shape.dims().unwrap_or_default().iter().any(|dim| !matches!(dim, Dim::Fixed(_)));
        let is_mask = has_positions && (element == ElementType::Bool || port.name.to_lowercase().contains("mask"));
        let is_additive = is_mask && element.is_float() && input.domain.is_added && *self.recipe.floats.start() < 0.0;
        let (mut bytes, size) = (Vec::new(), element.byte_size(shape).unwrap_or(0));
        for position in 0.. {
            if bytes.len() >= size {
                break;
            }
            let value = match element {
                _ if is_additive => {
                    if self.is_unmasked(position, shape) {
                        0.0
                    } else {
                        ADDED_TO_MASKED
                    }
                }
                _ if is_mask => self.is_unmasked(position, shape).into(),
                ElementType::Bool => self.flag().into(),
                _ if let Some(key) = self.numeric_key(input) => key,
                ElementType::Complex64 | ElementType::Complex128 => self.float(input, count),
                _ if element.is_float() => self.float(input, count),
                _ => self.integer(input, element, count),
            };
            match element {
                ElementType::F32 | ElementType::Complex64 => bytes.extend((value as f32).to_le_bytes()),
                ElementType::F64 | ElementType::Complex128 => bytes.extend(value.to_le_bytes()),
                ElementType::F16 => bytes.extend(f16::from_f64(value).to_le_bytes()),
                ElementType::Bf16 => bytes.extend(bf16::from_f64(value).to_le_bytes()),
                // These bits are a finite number in each of the small types, and the highest is the sign.
                _ if element.is_float() || element.bits() < 8 => {
                    bytes.push(self.random.u8(1..64) | u8::from(value < 0.0) << 7)
                }
                _ => bytes.extend(&(value as i64).to_le_bytes()[..element.bits() / 8]),
            }
        }
        Ok(AnyTensor::from_bytes(element, shape, &bytes)?.into_owned())
    }

    /// Most of the time, a place in a list that the input is looked up among.
    fn key<'d>(&mut self, domain: &'d Domain, is_string: bool) -> Option<(&'d Stored, usize)> {
        let lists = domain.keys.iter().filter(|keys| is_string == (keys.element == ElementType::String));
        let keys = self.random.choice(lists.collect::<Vec<_>>()).filter(|_| self.random.u8(..8) > 0)?;
        Some((keys, self.random.usize(..keys.count())))
    }

    fn numeric_key(&mut self, input: &Input) -> Option<f64> {
        let (keys, position) = self.key(&input.domain, false)?;
        Some(numbers::read(keys.element, &keys.bytes().ok()?, position).as_f64())
    }

    fn string(&mut self, input: &Input) -> String {
        match self.key(&input.domain, true) {
            Some((keys, position)) => String::from_utf8_lossy(&keys.as_strings()[position]).into_owned(),
            None => self.random.lowercase().to_string(),
        }
    }

    fn flag(&mut self) -> bool {
        self.flags_made += 1;
        self.recipe.flags.rotate_right(self.flags_made - 1) & 1 == 1
    }

    /// Each row keeps at least one position, and the rows differ in how many.
    fn is_unmasked(&mut self, position: usize, shape: &[usize]) -> bool {
        let length = shape.last().copied().unwrap_or(1);
        let (row, column) = (position / length, position % length);
        let kept = (length * (3 - row % 3) / 4).max(1);
        match self.recipe.mask {
            Mask::Full => true,
            Mask::PaddedRight => column < kept,
            Mask::PaddedLeft => column >= length - kept,
            Mask::Scattered => column == 0 || self.random.bool(),
        }
    }

    fn aim(&self, input: &Input) -> Option<f64> {
        self.recipe.aim.as_ref().filter(|(name, _)| *name == input.port.name).map(|(_, value)| *value)
    }

    fn float(&mut self, input: &Input, count: usize) -> f64 {
        let (low, high) = self.recipe.floats.clone().into_inner();
        let drawn = low + (high - low) * self.random.f64();
        match (self.aim(input), input.domain.sets_sizes) {
            (Some(value), false) => value,
            // A speed or a scale near 0 would give a tensor without end.
            (_, true) if count <= 16 => 0.5 + self.random.f64(),
            (_, true) => drawn / self.recipe.scale(),
            (None, false) => drawn,
        }
    }

    fn integer(&mut self, input: &Input, element: ElementType, count: usize) -> f64 {
        /// More turns or a larger size could take too long.
        const LARGEST_SIZE: i64 = 5;
        let is_signed = !element.name().starts_with('u');
        let highest = i64::MAX >> (64 - element.bits().clamp(2, 63) - usize::from(!is_signed));
        let (least, most) = match (input.domain.rows, input.domain.sets_sizes) {
            (Some(rows), _) => (0, (rows.max(1) as i64 - 1).min(highest)),
            (None, true) if self.aim(input).is_some() && count == 1 => (0, LARGEST_AIMED_SIZE.min(highest)),
            (None, true) => (0, LARGEST_SIZE),
            (None, false) => (if is_signed { -highest - 1 } else { 0 }, highest),
        };
        let has_own_range = input.domain.rows.is_some() || input.domain.sets_sizes || element.bits() == 8;
        let (low, high) = match self.recipe.integers {
            _ if let Some(value) = self.aim(input).filter(|_| count == 1 || self.random.u8(..3) == 0) => {
                (value as i64, value as i64)
            }
            Integers::Bits if count == 1 => (1, 1),
            Integers::Bits => (0, 1),
            Integers::Spread(0, 0) => (0, 0),
            Integers::Spread(..) if has_own_range => (least, most),
            Integers::Spread(low, high) => (low, high),
            // Half of them are the very last row.
            Integers::High(_) if has_own_range => (if self.random.bool() { most } else { most - most / 8 }, most),
            Integers::High(high) => (high / 2, high),
        };
        self.random.i64(low.clamp(least, most)..=high.clamp(least, most)) as f64
    }
}
