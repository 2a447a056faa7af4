//! Shows a maintainer what a pass has made.
//!
//! `ONNX_LIFT_DUMP` holds the names of passes with commas between them, or `all`. The text goes to standard error.

use std::{io::Write, sync::LazyLock};

use super::tree::ClassId;
use crate::graph::ValueId;

static WANTED: LazyLock<String> = LazyLock::new(|| std::env::var("ONNX_LIFT_DUMP").unwrap_or_default());

/// Prints a pass's text if it is asked for. Otherwise the text is never made.
pub(super) fn after(pass: &str, text: impl FnOnce() -> String) {
    if WANTED.split(',').any(|wanted| wanted == pass || wanted == "all") {
        // A closed pipe is no reason to stop lifting.
        let _ = write!(std::io::stderr(), "== {pass}\n{}", text());
    }
}

pub(super) fn list<T>(items: impl IntoIterator<Item = T>, show: impl FnMut(T) -> String) -> String {
    items.into_iter().map(show).collect::<Vec<_>>().join(", ")
}

pub(super) fn indented(text: &str) -> String {
    text.lines().map(|line| format!("  {line}\n")).collect()
}

pub(super) fn value(value: &ValueId) -> String {
    format!("v{}", value.index())
}

pub(super) fn class(class: ClassId) -> String {
    format!("c{}", class.index())
}
