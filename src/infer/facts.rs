//! What inference knows about one value.

use std::fmt;

use super::Size;
use crate::{
    Dim, ElementType, Shape,
    graph::{Constant, Role},
    numbers::{self, Number},
};

/// The most elements that are followed. Lists of sizes and pads are shorter, and anything longer is data.
pub(super) const MOST_ELEMENTS: usize = 64;

/// The default knows nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Facts {
    /// The size of each axis of a tensor, if its rank is known.
    pub sizes: Option<Vec<Size>>,
    /// The elements of a small tensor of integers or `bool`s, in row-major order.
    pub elements: Option<Vec<Size>>,
    /// The items of a sequence whose length is known.
    pub items: Option<Vec<Facts>>,
}

impl Facts {
    pub fn tensor(sizes: impl Into<Vec<Size>>) -> Self {
        Self { sizes: Some(sizes.into()), ..Self::default() }
    }

    pub fn of_rank(rank: usize) -> Self {
        Self::tensor(vec![Size::Unknown; rank])
    }

    pub fn list(elements: Vec<Size>) -> Self {
        Self::tensor([elements.len().into()]).with_elements(Some(elements))
    }

    pub fn scalar(element: Size) -> Self {
        Self::tensor([]).with_elements(Some(vec![element]))
    }

    /// The same tensor with these elements, if they are few and as many as its sizes say.
    pub fn with_elements(self, elements: Option<Vec<Size>>) -> Self {
        let count = self.small_shape().map(|shape| shape.iter().product());
        Self { elements: elements.filter(|elements| Some(elements.len()) == count), ..self }
    }

    /// A tensor with data. `bytes` is asked only for a small one of integers.
    pub fn of_data<B: AsRef<[u8]>>(element: ElementType, shape: &[usize], bytes: impl FnOnce() -> Option<B>) -> Self {
        let facts = Self::tensor(shape.iter().map(|&size| size.into()).collect::<Vec<_>>());
        if !has_followed_elements(element) || facts.small_shape().is_none() {
            return facts;
        }
        let read = |bytes: B| {
            let read_one = |index| match numbers::read(element, bytes.as_ref(), index) {
                Number::Int(value) => i64::try_from(value).map_or(Size::Unknown, Size::Number),
                other => Size::Number(other.as_f64() as i64),
            };
            (0..shape.iter().product()).map(read_one).collect()
        };
        facts.with_elements(bytes().map(read))
    }

    /// Only a literal's elements count, so that no inferred size changes when weights do.
    pub fn of_constant(constant: &Constant) -> Self {
        let stored = &constant.stored;
        match &constant.role {
            Role::Input(shape) => Self::declared(&stored.name, shape),
            role => Self::of_data(stored.element, &stored.shape, || {
                (*role == Role::Literal).then(|| stored.bytes().ok())?
            }),
        }
    }

    /// An input as it is declared. A size without a name is called after the input, as in `x.shape[2]`.
    pub fn declared(input: &str, shape: &Shape) -> Self {
        let size = |(axis, dim): (usize, &Dim)| match dim {
            Dim::Fixed(size) => Size::from(*size),
            Dim::Named(name) => Size::named(name),
            Dim::Unknown => Size::named(&format!("{input}.shape[{axis}]")),
        };
        Self { sizes: shape.dims().map(|dims| dims.iter().enumerate().map(size).collect()), ..Self::default() }
    }

    /// The shape as a model would declare it, with each formula as the name of its size.
    pub fn to_shape(&self) -> Shape {
        let dim = |size: &Size| match size.number().map(usize::try_from) {
            Some(Ok(size)) => Dim::Fixed(size),
            _ if !size.is_known() => Dim::Unknown,
            _ => Dim::Named(size.name().map_or_else(|| size.to_string(), str::to_owned)),
        };
        Shape(self.sizes.as_ref().map(|sizes| sizes.iter().map(dim).collect()))
    }

    /// The sizes as numbers, if the tensor is small enough for its elements to be followed.
    pub fn small_shape(&self) -> Option<Vec<usize>> {
        let small = |size: &Size| usize::try_from(size.number()?).ok().filter(|size| *size <= MOST_ELEMENTS);
        let shape: Vec<usize> = self.sizes.as_ref()?.iter().map(small).collect::<Option<_>>()?;
        crate::types::element_count(&shape).filter(|count| *count <= MOST_ELEMENTS).map(|_| shape)
    }

    /// What holds for a value that is one or the other.
    pub fn either(&self, other: &Self) -> Self {
        let common = |a: &Option<Vec<Size>>, b: &Option<Vec<Size>>| {
            let (a, b) = a.as_ref().zip(b.as_ref()).filter(|(a, b)| a.len() == b.len())?;
            Some(a.iter().zip(b).map(|(a, b)| if a == b { a.clone() } else { Size::Unknown }).collect())
        };
        let facts = Self { sizes: common(&self.sizes, &other.sizes), ..Self::default() };
        facts.with_elements(common(&self.elements, &other.elements))
    }
}

/// Sizes are computed in these types, and conditions in `bool`.
pub(super) fn has_followed_elements(element: ElementType) -> bool {
    matches!(element, ElementType::I32 | ElementType::I64 | ElementType::Bool)
}

/// The shape, as in `[batch, 2*n, ?]`, or `[..]` if the rank is not known.
impl fmt::Display for Facts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.sizes {
            Some(sizes) => write!(f, "[{}]", sizes.iter().map(Size::to_string).collect::<Vec<_>>().join(", ")),
            None => f.write_str("[..]"),
        }
    }
}
