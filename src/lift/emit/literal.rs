//! Spells literals exactly, to the bit.

use std::f64::consts;

use crate::{
    ElementType,
    graph::Stored,
    lift::{
        module::{Cell, Exception, Literal, ParameterId, Term, Terms, is_uniform},
        name::ROUND,
        program::{Braces, Expr, code, name},
        sizes::Phrase,
    },
    numbers::{self, Number},
};

/// A constant of `std`.
struct Known {
    name: &'static str,
    exact: f64,
    /// The most characters of the constant that Clippy lets a literal share.
    shareable: usize,
}

/// A number further than this from a constant shares too few digits with it to matter.
const NEAR_KNOWN: f64 = 0.01;

const KNOWN: &[Known] = &[
    Known { name: "E", exact: consts::E, shareable: 4 },
    Known { name: "PI", exact: consts::PI, shareable: 3 },
    Known { name: "TAU", exact: consts::TAU, shareable: 3 },
    Known { name: "SQRT_2", exact: consts::SQRT_2, shareable: 5 },
    Known { name: "FRAC_1_SQRT_2", exact: consts::FRAC_1_SQRT_2, shareable: 5 },
    Known { name: "FRAC_1_PI", exact: consts::FRAC_1_PI, shareable: 4 },
    Known { name: "FRAC_2_PI", exact: consts::FRAC_2_PI, shareable: 5 },
    Known { name: "FRAC_2_SQRT_PI", exact: consts::FRAC_2_SQRT_PI, shareable: 5 },
    Known { name: "FRAC_PI_2", exact: consts::FRAC_PI_2, shareable: 5 },
    Known { name: "FRAC_PI_3", exact: consts::FRAC_PI_3, shareable: 5 },
    Known { name: "FRAC_PI_4", exact: consts::FRAC_PI_4, shareable: 5 },
    Known { name: "FRAC_PI_6", exact: consts::FRAC_PI_6, shareable: 5 },
    Known { name: "FRAC_PI_8", exact: consts::FRAC_PI_8, shareable: 5 },
    Known { name: "LN_2", exact: consts::LN_2, shareable: 5 },
    Known { name: "LN_10", exact: consts::LN_10, shareable: 5 },
    Known { name: "LOG2_E", exact: consts::LOG2_E, shareable: 5 },
    Known { name: "LOG2_10", exact: consts::LOG2_10, shareable: 5 },
    Known { name: "LOG10_E", exact: consts::LOG10_E, shareable: 5 },
    Known { name: "LOG10_2", exact: consts::LOG10_2, shareable: 5 },
    Known { name: "GOLDEN_RATIO", exact: consts::GOLDEN_RATIO, shareable: 5 },
    Known { name: "EULER_GAMMA", exact: consts::EULER_GAMMA, shareable: 5 },
];

/// Spells a parameter, which is an argument in one function and a field in another.
pub(super) type SpellParameter<'a> = &'a dyn Fn(ParameterId) -> Expr;

/// One element of a literal.
enum Element {
    /// Bare digits leave their type to the context, and may take a suffix.
    Digits(String),
    /// Any other spelling has a type of its own.
    Typed(Expr),
}

/// The elements of a literal, without its shape.
enum Flat {
    One(Element),
    Array(Vec<Element>),
}

impl Element {
    fn spell(self, suffix: Option<ElementType>) -> Expr {
        match (self, suffix) {
            (Self::Digits(digits), Some(element)) => code(format!("{digits}_{element}")),
            (Self::Digits(digits), None) => Expr::Code(digits),
            (Self::Typed(spelled), _) => spelled,
        }
    }
}

impl Flat {
    fn has_open_type(&self) -> bool {
        match self {
            Self::One(only) => matches!(only, Element::Digits(_)),
            Self::Array(items) => items.iter().all(|item| matches!(item, Element::Digits(_))),
        }
    }

    /// One suffix settles the type of a whole array, so only the first item gets it.
    fn spell(self, mut suffix: Option<ElementType>) -> Expr {
        match self {
            Self::One(only) => only.spell(suffix),
            Self::Array(items) => Expr::Array(items.into_iter().map(|item| item.spell(suffix.take())).collect()),
        }
    }
}

/// With `states_type`, the literal gets a suffix if nothing in it gives its type away.
pub(super) fn spell(literal: &Literal, states_type: bool, parameter: SpellParameter) -> Expr {
    let flat = of_literal(literal, parameter);
    let suffix = (states_type && flat.has_open_type()).then_some(literal.element);
    let elements = flat.spell(suffix);
    if literal.shape.len() < 2 {
        return elements;
    }
    let sizes = match &literal.named_shape {
        Some(sizes) => sizes.iter().map(unsigned).collect(),
        None => literal.shape.iter().map(code).collect(),
    };
    code("constant").call(vec![Expr::Array(sizes), elements])
}

pub(super) fn term(term: &Term, parameter: SpellParameter) -> Expr {
    of_term(term, parameter).spell(None)
}

/// Whether the context has to settle the type of a literal.
pub(super) fn has_open_type(literal: &Literal) -> bool {
    // A parameter has a type, however it is spelled.
    of_literal(literal, &|_| code("")).has_open_type()
}

fn of_literal(literal: &Literal, parameter: SpellParameter) -> Flat {
    let item = |item: &Term| match of_term(item, parameter) {
        Flat::One(element) => element,
        array => Element::Typed(array.spell(None)),
    };
    match &literal.terms {
        Terms::Whole(whole) => of_term(whole, parameter),
        Terms::Items(items) if is_worth_repeating(items) => {
            let parts = vec![term(&items[0], parameter), code(format!("; {}", items.len()))];
            Flat::One(Element::Typed(Expr::Array(vec![Expr::Row(parts)])))
        }
        Terms::Items(items) => Flat::Array(items.iter().map(item).collect()),
    }
}

/// Whether a list reads better as `[pad; 4]`. Two names are as short as that.
fn is_worth_repeating(items: &[Term]) -> bool {
    let is_long = items.len() > 2 || items.len() == 2 && matches!(items[0], Term::Computed(..));
    is_long && is_uniform(items) && items[0].has_parameter()
}

pub(super) fn phrase(spelled: &Phrase) -> Expr {
    match spelled {
        Phrase::Number(number) => code(number),
        Phrase::Named(size) => name(&size.name),
        Phrase::Computed(left, operation, right) => {
            Expr::Binary(Box::new(phrase(left)), operation.sign(), Box::new(phrase(right)))
        }
    }
}

/// The constants are `i64`s, and the shape of a literal is not.
fn unsigned(cell: &Cell) -> Expr {
    match size(cell.clone()) {
        computed @ Expr::Binary(..) => computed.after("(").before(") as usize"),
        named @ Expr::Name(_) => named.before(" as usize"),
        number => number,
    }
}

/// A size outside any module, where there are no parameters.
pub(super) fn size(cell: Cell) -> Expr {
    term(&Term::Fixed(cell), &|_| code(""))
}

fn item_number() -> Expr {
    code("w").method("number", Vec::new())
}

/// Clippy wants no `if` around a `true` or a `false`.
fn exception(Exception { number, special, usual }: &Exception, parameter: SpellParameter) -> Expr {
    let [number, special, usual] = [number, special, usual].map(|part| term(part, parameter));
    let is = |sign: &str| Expr::Row(vec![item_number(), code(sign), number.clone()]);
    let says = |part: &Expr, text: &str| matches!(part, Expr::Code(own) if own == text);
    match () {
        _ if says(&special, "true") && says(&usual, "false") => is(" == "),
        _ if says(&special, "false") && says(&usual, "true") => is(" != "),
        _ if says(&usual, "false") => Expr::Row(vec![is(" == "), code(" && "), special]),
        _ => Expr::If(Box::new(is(" == ")), Braces::of(special), Braces::of(usual)),
    }
}

fn of_term(term: &Term, parameter: SpellParameter) -> Flat {
    match term {
        Term::Parameter(id) => Flat::One(Element::Typed(parameter(*id))),
        Term::Number => Flat::One(Element::Typed(item_number())),
        Term::Round => Flat::One(Element::Typed(code(ROUND))),
        Term::Except(parts) => Flat::One(Element::Typed(exception(parts, parameter))),
        Term::Computed(left, operation, right) => {
            let [left, right] = [left, right].map(|operand| Box::new(self::term(operand, parameter)));
            Flat::One(Element::Typed(Expr::Binary(left, operation.sign(), right)))
        }
        Term::Fixed(Cell::Size(_, size)) => Flat::One(Element::Typed(phrase(size))),
        Term::Fixed(Cell::Int(value)) => Flat::One(number(ElementType::I64, &value.to_le_bytes(), 0)),
        Term::Fixed(Cell::Elements(constant)) => of_stored(&constant.stored),
    }
}

fn of_stored(stored: &Stored) -> Flat {
    let bytes = stored.bytes().unwrap_or_default();
    let element = |index: usize| match stored.as_strings().get(index) {
        Some(text) => Element::Typed(Expr::Text(String::from_utf8_lossy(text).into())),
        None => number(stored.element, &bytes, index),
    };
    match stored.count() {
        _ if stored.shape.is_empty() => Flat::One(element(0)),
        0 => Flat::One(Element::Typed(empty_array(stored.element))),
        count => Flat::Array((0..count).map(element).collect()),
    }
}

/// An empty array gets its type from an item that it repeats no times.
fn empty_array(element: ElementType) -> Expr {
    if element == ElementType::String {
        return code("[\"\"; 0]");
    }
    match number(element, &[0; 8], 0).spell(Some(element)) {
        Expr::Code(zero) => code(format!("[{zero}; 0]")),
        other => other,
    }
}

fn number(element: ElementType, bytes: &[u8], index: usize) -> Element {
    let from_bits =
        || Element::Typed(code(format!("{element}::from_bits({:#x})", numbers::bits(element, bytes, index))));
    match numbers::read(element, bytes, index) {
        Number::Int(value) => integer(element, value),
        Number::Single(value) if element == ElementType::F32 => {
            float(element, value.into(), format!("{value:?}")).unwrap_or_else(from_bits)
        }
        Number::Single(value) => match float(ElementType::F32, value.into(), format!("{value:?}")) {
            Some(Element::Digits(wide) | Element::Typed(Expr::Code(wide))) => {
                Element::Typed(code(format!("{element}::from_f32({wide})")))
            }
            _ => from_bits(),
        },
        Number::Double(value) => float(element, value, format!("{value:?}")).unwrap_or_else(from_bits),
        Number::Bool(value) => Element::Typed(code(value)),
        complex @ Number::Complex(..) => Element::Digits(complex.to_string()),
    }
}

/// The limits of the wide signed types go by name, since exporters use them for "to the end".
fn integer(element: ElementType, value: i128) -> Element {
    let (min, max): (i128, i128) = match element {
        ElementType::I32 => (i32::MIN.into(), i32::MAX.into()),
        ElementType::I64 => (i64::MIN.into(), i64::MAX.into()),
        _ => return Element::Digits(value.to_string()),
    };
    match value {
        _ if value == min => Element::Typed(code(format!("{element}::MIN"))),
        _ if value == max => Element::Typed(code(format!("{element}::MAX"))),
        _ => Element::Digits(value.to_string()),
    }
}

/// `shortest` is the shortest decimal that reads back as `value`. The result is `None` if only the bits will do.
fn float(element: ElementType, value: f64, shortest: String) -> Option<Element> {
    let rounded = |exact: f64| if element == ElementType::F32 { f64::from(exact as f32) } else { exact };
    let largest = if element == ElementType::F32 { f32::MAX.into() } else { f64::MAX };
    let limits =
        [("INFINITY", f64::INFINITY), ("NEG_INFINITY", f64::NEG_INFINITY), ("MAX", largest), ("MIN", -largest)];
    if let Some((name, _)) = limits.iter().find(|(_, limit)| *limit == value) {
        return Some(Element::Typed(code(format!("{element}::{name}"))));
    }
    let (sign, digits) = shortest.strip_prefix('-').map_or(("", &*shortest), |digits| ("-", digits));
    for &Known { name, exact, shareable } in KNOWN.iter().filter(|known| (value.abs() - known.exact).abs() < NEAR_KNOWN)
    {
        if rounded(exact) == value.abs() {
            return Some(Element::Typed(code(format!("{sign}std::{element}::consts::{name}"))));
        }
        // Clippy takes a near miss for a mistake, and the model means exactly this number.
        let decimals = digits.len().saturating_sub(2);
        if digits.len() > shareable
            && (exact.to_string().starts_with(digits) || format!("{exact:.decimals$}") == digits)
        {
            return None;
        }
    }
    (!value.is_nan()).then_some(Element::Digits(shortest))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::Constant;

    #[test]
    fn a_literal_is_exact_and_takes_a_suffix_only_on_bare_digits() {
        let cases = [
            (Stored::floats(vec![], &[0.5]), "0.5_f32"),
            (Stored::floats(vec![], &[f32::NEG_INFINITY]), "f32::NEG_INFINITY"),
            (Stored::floats(vec![], &[-std::f32::consts::PI]), "-std::f32::consts::PI"),
            (Stored::floats(vec![], &[314.0 / 100.0]), "f32::from_bits(0x4048f5c3)"),
            (Stored::ints(vec![], &[-3]), "-3_i64"),
            (Stored::ints(vec![], &[i64::MAX]), "i64::MAX"),
            (Stored::ints(vec![0], &[]), "[0_i64; 0]"),
        ];
        for (stored, expected) in cases {
            let (element, shape) = (stored.element, stored.shape.clone());
            let terms = Terms::Whole(Term::Fixed(Cell::Elements(Constant::literal(stored))));
            let spelled = spell(&Literal { element, shape, named_shape: None, terms }, true, &|_| code("parameter"));
            assert!(matches!(spelled, Expr::Code(text) if text == expected), "{expected}");
        }
    }
}
