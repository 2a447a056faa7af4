//! Prints a program tree as Rust. It makes no choices.

pub(crate) mod checksum;
mod compare;
mod expression;
mod items;
mod lexemes;

use std::{fmt::Write, thread};

pub(crate) use compare::normalized;
pub(crate) use items::function_lines;
use proc_macro2::Literal;

use crate::{
    Result,
    lift::program::{Alias, Expr, Item, Program},
};

/// An alias stays on one line up to this width. The list is data, so it may run wider than the code.
const WIDEST_ALIAS: usize = 140;

/// `syn` and the layout recurse along a chain of calls, with large frames.
pub(crate) fn with_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T> {
    /// Only the pages that are touched cost memory, so the size can be generous.
    const STACK: usize = 64 << 20;
    thread::scope(|scope| {
        let worker = thread::Builder::new().stack_size(STACK).spawn_scoped(scope, work)?;
        Ok(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// It needs a deep stack.
pub(crate) fn print(program: &Program) -> Result<String> {
    let mut source = match &program.imports[..] {
        [only] => format!("\nuse onnx_lift::{only};\n"),
        imports => format!("\nuse onnx_lift::{{{}}};\n", imports.join(", ")),
    };
    source +=
        &checked(&Item::Constant { name: "ORIGIN".into(), kind: "Origin".into(), value: program.origin.clone() })?;
    let mut follows_a_constant = false;
    for item in &program.items {
        let is_constant = matches!(item, Item::Constant { .. });
        let text = checked(item)?;
        // Constants in a row need no blank lines between them.
        source += if is_constant && follows_a_constant { text.trim_start() } else { &text };
        follows_a_constant = is_constant;
    }
    if !program.assumptions.is_empty() {
        let value = Expr::Array(program.assumptions.clone()).after("&");
        source += "\n/// The conditions on input shapes that this source relies on. Each run checks them.";
        source += &checked(&Item::Constant { name: "ASSUMPTIONS".into(), kind: "&[Assumption]".into(), value })?;
    }
    if !program.aliases.is_empty() {
        source += "\n/// The names that weights are loaded by, each with its name in the original model.\n";
        source += "const ALIASES: &[(&str, &str)] = &[\n";
        for Alias { key, original } in &program.aliases {
            let [key, original] = [key, original].map(|text| Literal::string(text).to_string());
            let _ = match key.len() + original.len() + "    (, ),".len() {
                ..=WIDEST_ALIAS => writeln!(source, "    ({key}, {original}),"),
                _ => writeln!(source, "    (\n        {key},\n        {original},\n    ),"),
            };
        }
        source += "];\n";
    }
    Ok(checksum::signed(&source))
}

/// An item after a blank line. It is parsed, so that a slip of the lifter is told here and not by rustc.
fn checked(item: &Item) -> Result<String> {
    let text = items::item(item);
    syn::parse_file(&text).map_err(|error| error!(Model, "the lifter wrote invalid Rust ({error}); this is a bug"))?;
    Ok(format!("\n{text}\n"))
}
