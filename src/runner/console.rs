//! Standard output and error, which may be pipes that a reader has closed.

use std::{
    fmt::Display,
    io::{self, ErrorKind, Write},
    process::ExitCode,
};

use crate::{Result, error::Context, interrupt};

/// Writes to standard output, and says whether anyone still reads it.
pub(crate) fn print(text: impl Display) -> Result<bool> {
    interrupt::stand_back();
    let mut out = io::stdout().lock();
    match out.write_all(text.to_string().as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context(|| "standard output"),
    }
}

/// Writes a line to standard error.
pub(crate) fn note(text: impl Display) {
    interrupt::stand_back();
    let _ = writeln!(io::stderr(), "{text}");
}

/// 0 for success, 1 for a difference, and 2 for an error, which is printed.
pub(crate) fn exit_code(is_same: Result<bool>) -> ExitCode {
    interrupt::stand_back();
    ExitCode::from(is_same.map(|is_same| u8::from(!is_same)).unwrap_or_else(|error| {
        note(format!("error: {error}"));
        2
    }))
}
