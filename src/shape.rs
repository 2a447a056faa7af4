//! Declared shapes, whose dimensions may be symbolic.

use std::fmt;

/// One dimension of a declared shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Dim {
    /// Always this size.
    Fixed(usize),
    /// Any size; the name says what it stands for.
    Named(String),
    /// Any size. Written `"?"`.
    Unknown,
}

impl From<usize> for Dim {
    fn from(size: usize) -> Self {
        Self::Fixed(size)
    }
}

impl From<&str> for Dim {
    fn from(name: &str) -> Self {
        if matches!(name, "" | "?") { Self::Unknown } else { Self::Named(name.into()) }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => write!(f, "{size}"),
            Self::Named(name) => write!(f, "{}", name.escape_debug()),
            Self::Unknown => f.write_str("?"),
        }
    }
}

/// The declared shape of an input or output.
///
/// Write it as an array, as a tuple where sizes and names mix, or as [`Shape::ANY`]:
///
/// ```
/// use onnx_lift::Shape;
///
/// assert_eq!(Shape::from(("batch", 3, "?")).to_string(), "[batch, 3, ?]");
/// assert_eq!(Shape::from(()).to_string(), "[]");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape(pub(crate) Option<Vec<Dim>>);

impl Shape {
    /// A shape of unknown rank.
    pub const ANY: Self = Self(None);

    /// The dimensions, if the rank is known.
    pub fn dims(&self) -> Option<&[Dim]> {
        self.0.as_deref()
    }

    /// Whether a tensor with these sizes has this shape.
    pub fn admits(&self, sizes: &[usize]) -> bool {
        let fits = |(dim, size): (&Dim, &usize)| !matches!(dim, Dim::Fixed(fixed) if fixed != size);
        self.dims().is_none_or(|dims| dims.len() == sizes.len() && dims.iter().zip(sizes).all(fits))
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.dims() {
            Some(dims) => write!(f, "[{}]", dims.iter().map(Dim::to_string).collect::<Vec<_>>().join(", ")),
            None => f.write_str("[..]"),
        }
    }
}

impl<D: Into<Dim>, const N: usize> From<[D; N]> for Shape {
    fn from(dims: [D; N]) -> Self {
        Self(Some(dims.into_iter().map(Into::into).collect()))
    }
}

impl From<&[usize]> for Shape {
    fn from(sizes: &[usize]) -> Self {
        Self(Some(sizes.iter().copied().map(Dim::Fixed).collect()))
    }
}

macro_rules! shape_from_tuple {
    ($($name:ident $index:tt)*) => {
        impl<$($name: Into<Dim>),*> From<($($name,)*)> for Shape {
            fn from(_dims: ($($name,)*)) -> Self {
                Self(Some(vec![$(_dims.$index.into()),*]))
            }
        }
    };
}

for_each_tuple!(shape_from_tuple);
