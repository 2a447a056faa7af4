//! The one error type of the crate.

use std::{
    fmt, io,
    panic::{RefUnwindSafe, UnwindSafe},
    path::Path,
    sync::Arc,
};

/// A `Result` whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What an [`Error`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file could not be read or written.
    Io,
    /// A model is malformed or past a limit.
    Model,
    /// The weights do not belong to the source.
    Weights,
    /// The operator calls in the source do not make a valid graph.
    Source,
    /// A tensor or tensor file has the wrong type, shape or size.
    Tensor,
    /// ONNX Runtime is missing, or failed.
    Runtime,
    /// A command was given arguments that it cannot use.
    Usage,
    /// A run was cancelled.
    Cancelled,
    /// A run was stopped at its deadline.
    TimedOut,
}

/// An error that says what was wrong, where, and what to do.
///
/// Its message is complete, and so repeats that of its [`source`](std::error::Error::source).
///
/// ```
/// use onnx_lift::{Error, ErrorKind, Result};
///
/// fn read_scale(text: &str) -> Result<f32> {
///     text.parse().map_err(|cause| Error::new(ErrorKind::Weights, "the scale is no number").with_source(cause))
/// }
///
/// assert!(std::error::Error::source(&read_scale("x").unwrap_err()).is_some());
/// ```
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// An error of your own, such as one for [`Lifted::load`](crate::Lifted::load) to return.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), source: None }
    }

    /// The same error, caused by another.
    #[must_use]
    pub fn with_source(self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self { source: Some(source.into().into()), ..self }
    }

    /// What the error is about.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The kind of the system's error behind this one, if there is one.
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        self.source.as_ref()?.downcast_ref().map(io::Error::kind)
    }

    /// The same error in other words.
    pub(crate) fn reworded(self, message: impl Into<String>) -> Self {
        Self { message: message.into(), ..self }
    }
}

// Nothing writes to an error, so a panic cannot leave one half changed.
impl UnwindSafe for Error {}
impl RefUnwindSafe for Error {}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// It prints what `Display` does, because `main` and `unwrap` print errors with `Debug`.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::new(ErrorKind::Io, error.to_string()).with_source(error)
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(error.io_kind().unwrap_or(io::ErrorKind::Other), error)
    }
}

/// Says where an error happened.
pub(crate) trait Context<T>: Sized {
    fn context<D: fmt::Display>(self, place: impl FnOnce() -> D) -> Result<T>;

    fn in_file(self, path: &Path) -> Result<T> {
        self.context(|| path.display())
    }
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context<D: fmt::Display>(self, place: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|error| {
            let error: Error = error.into();
            let message = format!("{}: {error}", place());
            error.reworded(message)
        })
    }
}

/// A name from a model as it stands in a message: in backticks, with control characters escaped.
pub(crate) fn quoted(name: impl AsRef<[u8]>) -> String {
    const LONGEST: usize = 200;
    let name = String::from_utf8_lossy(name.as_ref());
    let shown: String = name.chars().take(LONGEST).collect();
    format!("`{}{}`", shown.escape_debug(), if shown.len() < name.len() { "…" } else { "" })
}
