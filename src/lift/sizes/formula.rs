//! A size in terms of named constants, in a normal form, so that equal formulas compare as equal.

use std::{collections::BTreeMap, fmt, rc::Rc};

use crate::lift::function::Arithmetic;

/// A longer sum reads no better than its number.
const MOST_SUMMANDS: usize = 3;

/// A constant at the top of the source.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::lift) struct NamedSize {
    /// The constant's place among the others.
    pub order: usize,
    pub name: String,
    pub value: i64,
    /// The dividend and the divisor, if the constant is defined as their quotient.
    pub quotient: Option<[Rc<NamedSize>; 2]>,
}

/// Each constant of a product with its power, which is negative for a divisor.
type Powers = BTreeMap<Rc<NamedSize>, i32>;

/// A sum of products, each of which is a whole number. No constant in it is defined as a quotient.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::lift) struct Formula {
    pub value: i64,
    /// Each product with its value, from which its coefficient follows.
    summands: BTreeMap<Powers, i64>,
}

/// A formula as the source says it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::lift) enum Phrase {
    Number(i64),
    Named(Rc<NamedSize>),
    Computed(Box<Phrase>, Arithmetic, Box<Phrase>),
}

impl NamedSize {
    pub fn definition(&self) -> Phrase {
        match self.quotient.clone() {
            Some([dividend, divisor]) => Phrase::Named(dividend).with(Arithmetic::Div, Phrase::Named(divisor)),
            None => Phrase::Number(self.value),
        }
    }
}

impl Formula {
    pub fn number(value: i64) -> Self {
        Self { value, summands: [(Powers::new(), value)].into() }
    }

    pub fn named(size: &Rc<NamedSize>) -> Self {
        let powers = match size.quotient.clone() {
            Some([dividend, divisor]) => [(dividend, 1), (divisor, -1)].into(),
            None => [(size.clone(), 1)].into(),
        };
        Self { value: size.value, summands: [(powers, size.value)].into() }
    }

    pub fn has_names(&self) -> bool {
        self.summands.keys().any(|powers| !powers.is_empty())
    }

    /// `sign` is 1 for the sum, and -1 for the difference.
    pub fn plus(&self, sign: i64, other: &Self) -> Option<Self> {
        let signed = other.summands.iter().map(|(powers, value)| Some((powers.clone(), value.checked_mul(sign)?)));
        Self::of(self.summands.clone().into_iter().map(Some).chain(signed))
    }

    pub fn times(&self, other: &Self) -> Option<Self> {
        let pairs = self.summands.iter().flat_map(|own| other.summands.iter().map(move |other| (own, other)));
        Self::of(pairs.map(|((a, x), (b, y))| Some((combined(a, b, 1), x.checked_mul(*y)?))))
    }

    /// The quotient, if the divisor is one product that divides each summand.
    pub fn over(&self, divisor: &Self) -> Option<Self> {
        let (powers, by) = divisor.summands.first_key_value().filter(|_| divisor.summands.len() == 1)?;
        let divide = |value: i64| (value.checked_rem(*by)? == 0).then(|| value / by);
        Self::of(self.summands.iter().map(|(own, value)| Some((combined(own, powers, -1), divide(*value)?))))
    }

    fn of(parts: impl Iterator<Item = Option<(Powers, i64)>>) -> Option<Self> {
        let mut formula = Self { value: 0, summands: BTreeMap::new() };
        for part in parts {
            let (powers, value) = part?;
            formula.value = formula.value.checked_add(value)?;
            let total = formula.summands.entry(powers).or_insert(0);
            *total = total.checked_add(value)?;
        }
        formula.summands.retain(|_, value| *value != 0);
        (formula.summands.len() <= MOST_SUMMANDS).then_some(formula)
    }

    /// Words the formula, with each of the `quotients` in place of its dividend over its divisor.
    pub fn phrase(&self, quotients: &[Rc<NamedSize>]) -> Option<Phrase> {
        let mut summands = Vec::new();
        for (powers, value) in &self.summands {
            summands.push((*value < 0, powers.is_empty(), product(folded(powers, quotients), value.checked_abs()?)?));
        }
        // What is added comes before what is taken away, and a plain number comes last.
        summands.sort_by_key(|(is_negative, is_number, _)| (*is_negative, *is_number));
        let mut summands = summands.into_iter();
        let (false, _, mut sum) = summands.next()? else { return None };
        for (is_negative, _, summand) in summands {
            sum = sum.with(if is_negative { Arithmetic::Sub } else { Arithmetic::Add }, summand);
        }
        Some(sum)
    }
}

fn combined(a: &Powers, b: &Powers, sign: i32) -> Powers {
    let mut powers = a.clone();
    for (size, power) in b {
        let own = powers.entry(size.clone()).or_insert(0);
        *own = own.saturating_add(power.saturating_mul(sign));
    }
    powers.retain(|_, power| *power != 0);
    powers
}

fn folded(powers: &Powers, quotients: &[Rc<NamedSize>]) -> Powers {
    let mut powers = powers.clone();
    for size in quotients {
        let Some([dividend, divisor]) = size.quotient.clone() else { continue };
        if powers.get(&dividend) > Some(&0) && powers.get(&divisor).is_some_and(|power| *power < 0) {
            powers = combined(&powers, &[(size.clone(), 1), (dividend, -1), (divisor, 1)].into(), 1);
        }
    }
    powers
}

/// All factors come before all divisors, so no division leaves a remainder.
fn product(powers: Powers, value: i64) -> Option<Phrase> {
    const MOST_FACTORS: u32 = 4;
    if powers.values().fold(0_u32, |count, power| count.saturating_add(power.unsigned_abs())) > MOST_FACTORS {
        return None;
    }
    let with_sign = |sign: i32| -> Vec<&Rc<NamedSize>> {
        powers.iter().flat_map(|(size, power)| vec![size; (power * sign).max(0) as usize]).collect()
    };
    let total = |sizes: &[&Rc<NamedSize>]| sizes.iter().try_fold(1_i64, |total, size| total.checked_mul(size.value));
    let (factors, divisors) = (with_sign(1), with_sign(-1));
    let (above, below) = (value.checked_mul(total(&divisors)?)?, total(&factors)?);
    let common = greatest_common_divisor(above, below);
    let (numerator, denominator) = (above / common, below / common);
    above.checked_mul(denominator)?;

    let named = |size: &Rc<NamedSize>| Phrase::Named(size.clone());
    let number = (numerator != 1 || factors.is_empty()).then_some(Phrase::Number(numerator));
    let all = number.into_iter().chain(factors.into_iter().map(named));
    let product = all.reduce(|product, factor| product.with(Arithmetic::Mul, factor))?;
    let divisors = divisors.into_iter().map(named).chain((denominator != 1).then_some(Phrase::Number(denominator)));
    Some(divisors.fold(product, |quotient, divisor| quotient.with(Arithmetic::Div, divisor)))
}

fn greatest_common_divisor(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

impl Phrase {
    pub fn with(self, operation: Arithmetic, other: Self) -> Self {
        Self::Computed(Box::new(self), operation, Box::new(other))
    }

    /// The constants in the phrase, as often as they stand there.
    pub fn names(&self) -> Vec<&Rc<NamedSize>> {
        match self {
            Self::Number(_) => Vec::new(),
            Self::Named(size) => vec![size],
            Self::Computed(left, _, right) => [left.names(), right.names()].concat(),
        }
    }
}

/// A formula's phrase is a sum of products that each run from left to right, so it needs no parentheses.
impl fmt::Display for Phrase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number}"),
            Self::Named(size) => f.write_str(&size.name),
            Self::Computed(left, operation, right) => write!(f, "{left} {} {right}", operation.sign()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_formula_is_worded_in_its_shortest_form() {
        let size =
            |order, name: &str, value, quotient| Rc::new(NamedSize { order, name: name.into(), value, quotient });
        let (hidden, heads) = (size(0, "HIDDEN", 96, None), size(1, "HEADS", 6, None));
        let quotients = [size(3, "HEAD_SIZE", 16, Some([hidden.clone(), heads.clone()]))];
        let [hidden, heads, shared, head_size] =
            [&hidden, &heads, &size(2, "KV_HEADS", 2, None), &quotients[0]].map(Formula::named);
        let (two, keys) = (Formula::number(2), shared.times(&head_size).unwrap());
        let cases = [
            (heads.times(&head_size), Some("HIDDEN")),
            (hidden.plus(1, &hidden), Some("2 * HIDDEN")),
            (hidden.over(&head_size), Some("HEADS")),
            (head_size.over(&two), Some("HEAD_SIZE / 2")),
            (heads.over(&shared), Some("HEADS / KV_HEADS")),
            (hidden.plus(1, &keys.times(&two).unwrap()), Some("HIDDEN + 2 * KV_HEADS * HEAD_SIZE")),
            (hidden.plus(-1, &two), Some("HIDDEN - 2")),
            (hidden.over(&Formula::number(5)), None),
        ];
        for (formula, expected) in cases {
            let phrase = formula.and_then(|formula| formula.phrase(&quotients));
            assert_eq!(phrase.map(|phrase| phrase.to_string()).as_deref(), expected);
        }
    }
}
