//! What the expansion of `ports!` says of each field. It is a constant table, since that compiles faster than calls do.

// Only that expansion names these types.
#![allow(missing_debug_implementations)]

use std::{
    collections::VecDeque,
    ops::{Deref, RangeFull},
    panic::Location,
};

use crate::{Dim, Kind, Result, Shape, Stage, graph::Site};

/// An entry of the table. A field comes first, and what follows belongs to it.
#[derive(Clone, Copy)]
pub enum Word {
    /// The name of a field.
    Field(&'static str),
    /// A size that is a name, or `"?"`.
    Named(&'static str),
    /// A size that is a literal, or an `i64`.
    Signed(i64),
    /// A size that is a `usize`.
    Unsigned(usize),
    /// The `..` of any shape.
    Dots,
    /// The name after `as`.
    As(&'static str),
}

/// One field of `ports!`.
pub struct Declared {
    pub(super) field: &'static str,
    name: Option<&'static str>,
    pub(super) shape: Shape,
    pub(super) site: Site,
}

impl Declared {
    /// Reads the table. There is a line for each field.
    pub(super) fn all(words: &[Word], lines: Vec<Line>) -> Result<VecDeque<Self>> {
        let fields = words.chunk_by(|_, next| !matches!(next, Word::Field(_)));
        fields.zip(lines).map(|(words, line)| Self::read(words, Site::at(line))).collect()
    }

    fn read(words: &[Word], site: Site) -> Result<Self> {
        let (mut field, mut name, mut dims, mut has_dots) = ("", None, Vec::new(), false);
        for &word in words {
            match word {
                Word::Field(text) => field = text.trim_start_matches("r#"),
                Word::Named(text) => dims.push(Dim::from(text)),
                Word::Signed(size) => match usize::try_from(size) {
                    Ok(size) => dims.push(Dim::Fixed(size)),
                    Err(_) => bail!(Source, "{site}: `{field}` has a size of {size}; write \"?\" for any size"),
                },
                Word::Unsigned(size) => dims.push(Dim::Fixed(size)),
                Word::Dots => has_dots = true,
                Word::As(text) => name = Some(text),
            }
        }
        if has_dots && !dims.is_empty() {
            bail!(
                Source,
                "{site}: `{field}` has `..` beside sizes; write `[..]` for any shape, and \"?\" for any size"
            );
        }
        Ok(Self { field, name, shape: Shape((!has_dots).then_some(dims)), site })
    }

    /// The name of a single port in the model.
    pub(super) fn port_name(&self) -> &'static str {
        self.name.unwrap_or(self.field)
    }

    /// The name of a group's port in the model, with `{}` in place of the index.
    pub(super) fn template(&self) -> String {
        self.name.map_or_else(|| format!("{}.{{}}", self.field), String::from)
    }
}

/// The default of a field. A C function cannot unwind, so a struct's `default` needs no code to drop the fields before it.
#[allow(improper_ctypes_definitions)]
pub extern "C" fn empty<S: Stage, K: Kind>() -> S::Of<K> {
    Default::default()
}

/// Where a field stands in the source.
pub type Line = &'static Location<'static>;

/// Dereferences to the place where that is done.
pub struct Here;

/// A reference, so that it is dereferenced wherever a [`Line`] is wanted.
pub const HERE: &Here = &Here;

impl Deref for Here {
    type Target = Location<'static>;

    #[track_caller]
    fn deref(&self) -> &Self::Target {
        Location::caller()
    }
}

/// A type that a shape may hold.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a size of a port",
    note = "a size is a name in quotes, \"?\", an `i64` or a `usize`; `[..]` is any shape"
)]
pub trait Writable {}

impl Writable for i64 {}
impl Writable for usize {}
impl Writable for &'static str {}
impl Writable for RangeFull {}

/// A size or count as the user wrote it.
///
/// Only the methods for `i64` take `self` by value. The compiler tries those first, and so a literal is an `i64`.
pub struct Written<T: Writable>(pub T);

impl Written<i64> {
    /// The size as an entry of the table.
    pub const fn word(self) -> Word {
        Word::Signed(self.0)
    }

    /// The length of a group, which is empty where the range would be.
    pub fn count(self) -> usize {
        self.0.try_into().unwrap_or(0)
    }
}

impl Written<usize> {
    /// The size as an entry of the table.
    pub const fn word(&self) -> Word {
        Word::Unsigned(self.0)
    }

    /// The length of a group.
    pub fn count(&self) -> usize {
        self.0
    }
}

impl Written<&'static str> {
    /// The size as an entry of the table.
    pub const fn word(&self) -> Word {
        Word::Named(self.0)
    }
}

impl Written<RangeFull> {
    /// The size as an entry of the table.
    pub const fn word(&self) -> Word {
        Word::Dots
    }
}
