//! Integers that may depend on a model's open sizes, in a normal form, so that equal formulas compare as equal.

use std::{
    collections::BTreeMap,
    fmt,
    ops::{Add, Mul, Neg, Sub},
    sync::Arc,
};

/// A formula with more symbols and operations becomes unknown. Nobody could read it, and it would slow each step.
const LARGEST_FORMULA: usize = 24;
/// No tensor has a larger size, so `min(size, i64::MAX)`, which every open-ended `Slice` computes, is `size`.
const LARGEST_SIZE: i128 = 1 << 48;

/// The size of an axis, or an element of a small tensor of integers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Size {
    Number(i64),
    Formula(Arc<Sum>),
    /// Anything computed from it is unknown too. Compare with [`is_same`](Size::is_same), for which it equals nothing.
    Unknown,
}

/// Each product of factors, with its coefficient. The empty product is the constant.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Sum(BTreeMap<Vec<Factor>, i64>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Factor {
    /// An open size of an input.
    Named(Arc<str>),
    /// A size that only a run tells. It still equals itself wherever it goes.
    Nameless(u32),
    /// Rounded down, with a positive divisor.
    Quotient(Size, Size),
    Max(Size, Size),
    Min(Size, Size),
    /// Whichever of two sizes is not 1.
    Broadcast(Size, Size),
    /// Either 1 or the second operand. The first operand is a symbol that tells this dimension from others of its kind.
    OneOr(Size, Size),
}

/// Returns the minimum of a symbol, given its name if it has one.
type SymbolMinimum<'a> = &'a dyn Fn(Option<&str>) -> i64;

/// The least and the most that a size can be.
#[derive(Clone, Copy)]
struct Bounds {
    least: i128,
    most: i128,
}

impl Size {
    pub const ONE: Self = Self::Number(1);
    pub const ZERO: Self = Self::Number(0);

    pub fn named(name: &str) -> Self {
        Self::of(Factor::Named(name.into()))
    }

    pub fn nameless(number: u32) -> Self {
        Self::of(Factor::Nameless(number))
    }

    /// The dimension `name`, which is either 1 or `other`.
    pub fn one_or(name: &str, other: Self) -> Self {
        Self::of(Factor::OneOr(Self::named(name), other))
    }

    pub fn number(&self) -> Option<i64> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }

    /// Whether both are known to be equal.
    pub fn is_same(&self, other: &Self) -> bool {
        *self != Self::Unknown && self == other
    }

    /// Whether it is known to be either 1 or `other`.
    pub fn is_one_or(&self, other: &Self) -> bool {
        *self == Self::ONE
            || self.is_same(other)
            || matches!(self.only_factor(), Some(Factor::OneOr(_, own)) if own == other)
    }

    /// Whether it is a number or a formula of named sizes alone.
    pub fn is_known(&self) -> bool {
        *self != Self::Unknown && !self.has_nameless()
    }

    /// Whether it is at most `other` for any open sizes.
    pub fn is_at_most(&self, other: &Self) -> bool {
        if self.is_same(other)
            || self.bounds(&|_| 0).most <= other.bounds(&|_| 0).least
            || (other - self).bounds(&|_| 0).least >= 0
        {
            return true;
        }
        match (self.only_factor(), other.only_factor()) {
            (Some(Factor::Min(a, b)), _) if a.is_at_most(other) || b.is_at_most(other) => true,
            (Some(Factor::Max(a, b)), _) if a.is_at_most(other) && b.is_at_most(other) => true,
            (_, Some(Factor::Max(a, b))) => self.is_at_most(a) || self.is_at_most(b),
            _ => false,
        }
    }

    pub fn is_below(&self, other: &Self) -> bool {
        self.bounds(&|_| 0).most < other.bounds(&|_| 0).least || (self + &Self::ONE).is_at_most(other)
    }

    /// Whether it is 0 or more as long as no open size is 0.
    pub fn is_size_of_nonempty(&self) -> bool {
        self.bounds(&|_| 1).least >= 0
    }

    /// Whether it is 0 or more when each named dimension is at least `get_minimum` of its name.
    pub fn is_nonnegative_given(&self, get_minimum: &dyn Fn(&str) -> i64) -> bool {
        let least = |name: Option<&str>| name.map_or(0, get_minimum);
        self.bounds(&least).least >= 0 || self.shift_to_minimums(&least).bounds(&|_| 0).least >= 0
    }

    /// Replaces each factor by its minimum plus a new symbol. For `n` from 1, `n*n - n` becomes `m*m + m`, whose sign is clear.
    fn shift_to_minimums(&self, least: SymbolMinimum) -> Self {
        let Self::Formula(sum) = self else { return self.clone() };
        let (factors, mut shifted): (Vec<&Factor>, _) = (self.factors().collect(), Self::ZERO);
        for (term_factors, coefficient) in &sum.0 {
            let mut term = Self::Number(*coefficient);
            for factor in term_factors {
                let symbol = Self::nameless(factors.iter().take_while(|other| **other != factor).count() as u32);
                term =
                    &term * &(&symbol + &i64::try_from(factor.bounds(least).least).map_or(Self::Unknown, Self::Number));
            }
            shifted = &shifted + &term;
        }
        shifted
    }

    /// The quotient, if `divisor` is a factor of the formula.
    pub fn divide_without_remainder(&self, divisor: &Self) -> Option<Self> {
        Some(self.divide(divisor)).filter(|quotient| (quotient * divisor).is_same(self))
    }

    /// Whether it is 0 whenever `other` is.
    pub fn is_zero_with(&self, other: &Self) -> bool {
        *self == Self::ZERO
            || *other != Self::Unknown && (self.has_broadcast(other) || self.divide_without_remainder(other).is_some())
    }

    /// The named dimensions in the formula, with repetitions.
    pub fn list_names(&self) -> Vec<&str> {
        let mut names = Vec::new();
        for factor in self.factors() {
            match factor {
                Factor::Named(name) => names.push(&**name),
                _ => names.extend(factor.operands().flat_map(Self::list_names)),
            }
        }
        names
    }

    pub fn larger(&self, other: &Self) -> Self {
        match (other.is_at_most(self), self.is_at_most(other)) {
            (true, _) => self.clone(),
            (_, true) => other.clone(),
            _ => Self::of_pair(Factor::Max, self, other),
        }
    }

    pub fn smaller(&self, other: &Self) -> Self {
        match (self.is_at_most(other), other.is_at_most(self)) {
            (true, _) => self.clone(),
            (_, true) => other.clone(),
            _ => Self::of_pair(Factor::Min, self, other),
        }
    }

    /// The size after broadcasting. It is `None` for two numbers that do not broadcast.
    pub fn broadcast(&self, other: &Self) -> Option<Self> {
        // Where `part` is 1 and `whole` is not, or where they are equal, the result is `whole`.
        let absorbs = |whole: &Self, part: &Self| match (whole.only_factor(), part.only_factor()) {
            (_, Some(Factor::Min(a, b))) if Self::ZERO.is_below(a) && whole.has_broadcast(b) => true,
            _ => whole.has_broadcast(part),
        };
        Some(match (self, other) {
            (Self::Number(1), size) | (size, Self::Number(1)) => size.clone(),
            (Self::Number(a), Self::Number(b)) if a != b => return None,
            (size @ Self::Number(_), _) | (_, size @ Self::Number(_)) => size.clone(),
            _ if self == other || absorbs(self, other) => self.clone(),
            _ if absorbs(other, self) => other.clone(),
            _ => Self::of_pair(Factor::Broadcast, self, other),
        })
    }

    /// Whether `part` is this size, or all of it has gone into this size by broadcasting.
    fn has_broadcast(&self, part: &Self) -> bool {
        match (self.only_factor(), part.only_factor()) {
            _ if self == part => true,
            (_, Some(Factor::OneOr(_, other))) if self.has_broadcast(other) => true,
            (_, Some(Factor::Broadcast(a, b))) => self.has_broadcast(a) && self.has_broadcast(b),
            (Some(Factor::Broadcast(a, b)), _) => a.has_broadcast(part) || b.has_broadcast(part),
            _ => false,
        }
    }

    /// The quotient, rounded down. The divisor must be a size.
    pub fn divide(&self, divisor: &Self) -> Self {
        let (Some(sum), Some(by)) = (self.sum(), divisor.sum()) else { return Self::Unknown };
        match divisor {
            Self::Number(..=0) => Self::Unknown,
            Self::Number(number) => sum.divide_by_number(*number),
            _ if self == divisor => Self::ONE,
            _ => sum.divide_exactly(&by).unwrap_or_else(|| Self::of(Factor::Quotient(self.clone(), divisor.clone()))),
        }
    }

    /// The quotient, rounded up.
    pub fn divide_up(&self, divisor: &Self) -> Self {
        (self + &(divisor - &Self::ONE)).divide(divisor)
    }

    pub fn product<'a>(sizes: impl IntoIterator<Item = &'a Self>) -> Self {
        sizes.into_iter().fold(Self::ONE, |product, size| &product * size)
    }

    /// The first term of a sum, and the rest.
    pub fn addends(&self) -> Option<[Self; 2]> {
        let mut rest = self.sum().filter(|sum| sum.0.len() > 1)?;
        let first = Sum(BTreeMap::from([rest.0.pop_last()?]));
        Some([first.into_size(), rest.into_size()])
    }

    /// An open size's own name, if it is just that.
    pub fn name(&self) -> Option<&str> {
        if let Factor::Named(name) = self.only_factor()? { Some(name) } else { None }
    }

    /// Its value, given those of the named sizes.
    pub fn evaluate(&self, named: &dyn Fn(&str) -> Option<i64>) -> Option<i64> {
        let mut total: i64 = 0;
        for (factors, coefficient) in &self.sum()?.0 {
            let mut term = *coefficient;
            for factor in factors {
                term = term.checked_mul(factor.evaluate(named)?)?;
            }
            total = total.checked_add(term)?;
        }
        Some(total)
    }

    fn of(factor: Factor) -> Self {
        Sum(BTreeMap::from([(vec![factor], 1)])).into_size()
    }

    /// A factor of two operands whose order does not matter.
    fn of_pair(make: fn(Self, Self) -> Factor, a: &Self, b: &Self) -> Self {
        if [a, b].contains(&&Self::Unknown) {
            Self::Unknown
        } else {
            Self::of(make(a.min(b).clone(), a.max(b).clone()))
        }
    }

    fn sum(&self) -> Option<Sum> {
        match self {
            Self::Number(number) => Some(Sum(BTreeMap::from([(Vec::new(), *number)]))),
            Self::Formula(sum) => Some(Sum::clone(sum)),
            Self::Unknown => None,
        }
    }

    fn factors(&self) -> impl Iterator<Item = &Factor> {
        let sum = if let Self::Formula(sum) = self { Some(sum) } else { None };
        sum.into_iter().flat_map(|sum| sum.0.keys().flatten())
    }

    fn only_factor(&self) -> Option<&Factor> {
        let Self::Formula(sum) = self else { return None };
        let (factors, coefficient) = sum.0.first_key_value()?;
        factors.first().filter(|_| sum.0.len() == 1 && factors.len() == 1 && *coefficient == 1)
    }

    fn has_nameless(&self) -> bool {
        self.factors().any(|factor| matches!(factor, Factor::Nameless(_)) || factor.operands().any(Self::has_nameless))
    }

    fn length(&self) -> usize {
        self.factors().map(Factor::length).sum()
    }

    fn bounds(&self, least: SymbolMinimum) -> Bounds {
        let sum = match self {
            Self::Number(number) => return Bounds::exactly((*number).into()),
            Self::Unknown => return Bounds { least: i128::MIN, most: i128::MAX },
            Self::Formula(sum) => sum,
        };
        let mut total = Bounds::exactly(0);
        for (factors, coefficient) in &sum.0 {
            let term = factors
                .iter()
                .fold(Bounds::exactly((*coefficient).into()), |term, factor| term.times(factor.bounds(least)));
            total =
                Bounds { least: total.least.saturating_add(term.least), most: total.most.saturating_add(term.most) };
        }
        total
    }
}

impl Sum {
    /// It is `None` on overflow.
    fn add_term(&mut self, factors: Vec<Factor>, coefficient: i64) -> Option<()> {
        let total = self.0.entry(factors).or_insert(0);
        *total = total.checked_add(coefficient)?;
        Some(())
    }

    fn into_size(mut self) -> Size {
        self.0.retain(|_, coefficient| *coefficient != 0);
        match self.0.keys().flatten().map(Factor::length).sum() {
            0 => Size::Number(self.0.into_values().next().unwrap_or(0)),
            1..=LARGEST_FORMULA => Size::Formula(Arc::new(self)),
            _ => Size::Unknown,
        }
    }

    fn divide_by_number(self, divisor: i64) -> Size {
        let (mut whole, mut rest) = (Self::default(), Self::default());
        for (factors, coefficient) in self.0 {
            if factors.is_empty() {
                whole.0.insert(Vec::new(), coefficient.div_euclid(divisor));
                rest.0.insert(factors, coefficient.rem_euclid(divisor));
            } else if coefficient % divisor == 0 {
                whole.0.insert(factors, coefficient / divisor);
            } else {
                rest.0.insert(factors, coefficient);
            }
        }
        let constant = Size::Number(rest.0.get(&[][..]).copied().unwrap_or(0));
        let (rest, divisor) = (rest.into_size(), Size::Number(divisor));
        let quotient = match (&rest - &constant).only_factor() {
            // A stack of strided layers would otherwise nest one quotient for each.
            Some(Factor::Quotient(inner, by @ Size::Number(_))) => (inner + &(&constant * by)).divide(&(by * &divisor)),
            _ if rest.number().is_some() => Size::ZERO,
            _ => Size::of(Factor::Quotient(rest, divisor)),
        };
        &whole.into_size() + &quotient
    }

    /// The quotient by a single product, if every term has all of its factors.
    fn divide_exactly(self, divisor: &Self) -> Option<Size> {
        let (shared, &by) = divisor.0.first_key_value().filter(|_| divisor.0.len() == 1)?;
        let mut quotient = Self::default();
        for (mut factors, coefficient) in self.0 {
            for factor in shared {
                factors.remove(factors.iter().position(|own| own == factor)?);
            }
            quotient.add_term(factors, coefficient)?;
        }
        Some(quotient.into_size().divide(&Size::Number(by)))
    }
}

impl Factor {
    fn operands(&self) -> impl Iterator<Item = &Size> {
        let pair = match self {
            Self::Named(_) | Self::Nameless(_) => None,
            Self::Quotient(a, b) | Self::Max(a, b) | Self::Min(a, b) | Self::Broadcast(a, b) | Self::OneOr(a, b) => {
                Some([a, b])
            }
        };
        pair.into_iter().flatten()
    }

    fn length(&self) -> usize {
        1 + self.operands().map(Size::length).sum::<usize>()
    }

    fn evaluate(&self, named: &dyn Fn(&str) -> Option<i64>) -> Option<i64> {
        match self {
            Self::Named(name) => named(name),
            Self::Nameless(_) => None,
            Self::OneOr(own, _) => own.evaluate(named),
            Self::Quotient(a, b) => a.evaluate(named)?.checked_div_euclid(b.evaluate(named)?),
            Self::Max(a, b) => Some(a.evaluate(named)?.max(b.evaluate(named)?)),
            Self::Min(a, b) => Some(a.evaluate(named)?.min(b.evaluate(named)?)),
            Self::Broadcast(a, b) => {
                Size::Number(a.evaluate(named)?).broadcast(&Size::Number(b.evaluate(named)?))?.number()
            }
        }
    }

    fn bounds(&self, least: SymbolMinimum) -> Bounds {
        let mut operands = self.operands().map(|operand| operand.bounds(least));
        let (Some(a), Some(b)) = (operands.next(), operands.next()) else {
            let name = if let Self::Named(name) = self { Some(&**name) } else { None };
            return Bounds { least: least(name).into(), most: LARGEST_SIZE };
        };
        match self {
            Self::Quotient(..) if b.least == b.most && b.least > 0 => {
                Bounds { least: a.least.div_euclid(b.least), most: a.most.div_euclid(b.least) }
            }
            Self::Quotient(..) => Bounds { least: a.least.min(0), most: a.most.max(0) },
            Self::Max(..) => Bounds { least: a.least.max(b.least), most: a.most.max(b.most) },
            Self::Min(..) => Bounds { least: a.least.min(b.least), most: a.most.min(b.most) },
            Self::OneOr(..) => Bounds { least: b.least.min(1), most: b.most.max(1) },
            _ => Bounds { least: a.least.min(b.least).max(0), most: a.most.max(b.most) },
        }
    }
}

impl Bounds {
    fn exactly(value: i128) -> Self {
        Self { least: value, most: value }
    }

    fn times(self, other: Self) -> Self {
        let mut corners =
            [(self.least, other.least), (self.least, other.most), (self.most, other.least), (self.most, other.most)]
                .map(|(a, b)| a.saturating_mul(b));
        corners.sort_unstable();
        Self { least: corners[0], most: corners[3] }
    }
}

impl From<i64> for Size {
    fn from(number: i64) -> Self {
        Self::Number(number)
    }
}

impl From<usize> for Size {
    fn from(number: usize) -> Self {
        i64::try_from(number).map_or(Self::Unknown, Self::Number)
    }
}

impl Add for &Size {
    type Output = Size;

    fn add(self, other: Self) -> Size {
        if let (Size::Number(a), Size::Number(b)) = (self, other) {
            return a.checked_add(*b).map_or(Size::Unknown, Size::Number);
        }
        let add = || {
            let mut sum = self.sum()?;
            for (factors, coefficient) in other.sum()?.0 {
                sum.add_term(factors, coefficient)?;
            }
            Some(sum.into_size())
        };
        add().unwrap_or(Size::Unknown)
    }
}

impl Mul for &Size {
    type Output = Size;

    fn mul(self, other: Self) -> Size {
        let multiply = || {
            let (mut product, right) = (Sum::default(), other.sum()?);
            for (left_factors, a) in self.sum()?.0 {
                for (right_factors, b) in &right.0 {
                    let mut factors = [&left_factors[..], right_factors].concat();
                    factors.sort();
                    product.add_term(factors, a.checked_mul(*b)?)?;
                }
            }
            Some(product.into_size())
        };
        match (self, other) {
            (Size::Number(a), Size::Number(b)) => a.checked_mul(*b).map_or(Size::Unknown, Size::Number),
            (Size::Number(1), size) | (size, Size::Number(1)) => size.clone(),
            _ => multiply().unwrap_or(Size::Unknown),
        }
    }
}

impl Neg for &Size {
    type Output = Size;

    fn neg(self) -> Size {
        self * &Size::Number(-1)
    }
}

impl Sub for &Size {
    type Output = Size;

    fn sub(self, other: Self) -> Size {
        self.add(&-other)
    }
}

/// Python's notation, in which `//` rounds down. What is not known is `?`.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sum = match self {
            Self::Number(number) => return write!(f, "{number}"),
            Self::Formula(sum) if !self.has_nameless() => sum,
            _ => return f.write_str("?"),
        };
        if let Some(factor) = self.only_factor() {
            return write!(f, "{factor}");
        }
        // What is added comes before what is taken away, and the constant comes last.
        let mut terms: Vec<_> = sum.0.iter().collect();
        terms.sort_by_key(|(factors, coefficient)| (**coefficient < 0, factors.is_empty()));
        for (position, (factors, coefficient)) in terms.into_iter().enumerate() {
            let sign = match (position, *coefficient < 0) {
                (0, false) => "",
                (0, true) => "-",
                (_, false) => " + ",
                (_, true) => " - ",
            };
            let magnitude = Some(coefficient.unsigned_abs()).filter(|magnitude| *magnitude != 1 || factors.is_empty());
            let mut parts: Vec<String> = magnitude.iter().map(u64::to_string).collect();
            parts.extend(factors.iter().map(|factor| enclosed(factor.to_string())));
            write!(f, "{sign}{}", parts.join("*"))?;
        }
        Ok(())
    }
}

impl fmt::Display for Factor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => write!(f, "{}", name.escape_debug()),
            Self::Nameless(_) => f.write_str("?"),
            Self::Quotient(a, b) => write!(f, "{}//{}", enclosed(a.to_string()), enclosed(b.to_string())),
            Self::Max(a, b) => write!(f, "max({b}, {a})"),
            Self::Min(a, b) => write!(f, "min({b}, {a})"),
            Self::OneOr(own, _) => write!(f, "{own}"),
            Self::Broadcast(a, b) => write!(f, "broadcast({a}, {b})"),
        }
    }
}

/// Puts parentheses around text with an operator outside all of its own. A model's name for a size may hold one too.
fn enclosed(text: String) -> String {
    let mut depth = 0;
    for character in text.chars() {
        match character {
            '(' => depth += 1,
            ')' => depth -= 1,
            '+' | '-' | '*' | '/' | ' ' if depth == 0 => return format!("({text})"),
            _ => {}
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::Size;

    fn number(value: i64) -> Size {
        value.into()
    }

    #[test]
    fn formulas_come_out_short() {
        let (n, batch) = (Size::named("n"), Size::named("batch"));
        let halve = |size: &Size| (size + &number(1)).divide(&number(2));
        let cases = [
            (&(&n + &n) - &n, "n"),
            ((&(&batch * &n) * &number(384)).divide(&(&batch * &number(12))), "32*n"),
            (halve(&halve(&n)), "(n + 3)//4"),
            (n.smaller(&number(i64::MAX)), "n"),
            ((&n - &number(1)).larger(&number(0)), "max(n - 1, 0)"),
            (n.broadcast(&n.smaller(&number(512))).unwrap(), "n"),
            (n.broadcast(&Size::one_or("m", n.clone())).unwrap(), "n"),
            (&Size::named("past + 1") * &number(2), "2*(past + 1)"),
            (&number(i64::MAX) + &number(1), "?"),
            (&Size::nameless(0) + &n, "?"),
        ];
        for (size, text) in cases {
            assert_eq!(size.to_string(), text);
        }
    }

    #[test]
    fn a_minimum_decides_the_sign_of_a_polynomial() {
        let n = Size::named("n");
        let polynomial = &(&(&n * &n) - &n) - &number(2);
        assert!(polynomial.is_nonnegative_given(&|_| 2));
        assert!(!polynomial.is_nonnegative_given(&|_| 1));
    }

    #[test]
    fn a_formula_evaluates_to_what_its_steps_give() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (a, b) = (random.i64(0..9), random.i64(0..9));
            let mut known = vec![(Size::named("a"), a), (Size::named("b"), b)];
            known.extend([0, 1, 2, 3, -4].map(|value| (number(value), value)));
            for _ in 0..8 {
                let [(x, i), (y, j)] = [(); 2].map(|()| known[random.usize(..known.len())].clone());
                assert!(!x.is_at_most(&y) || i <= j, "{x} <= {y}");
                let (size, value) = match random.u8(..6) {
                    0 => (&x + &y, i + j),
                    1 => (&x - &y, i - j),
                    2 if (i * j).abs() < 1 << 20 => (&x * &y, i * j),
                    3 if j > 0 && Size::ZERO.is_at_most(&y) => (x.divide(&y), i.div_euclid(j)),
                    4 => (x.larger(&y), i.max(j)),
                    _ => (x.smaller(&y), i.min(j)),
                };
                let found = size.evaluate(&|name| Some(if name == "a" { a } else { b }));
                assert!(size == Size::Unknown || found == Some(value), "{size} at {a}, {b} from {x} and {y}");
                known.push((size, value));
            }
        }
    }
}
