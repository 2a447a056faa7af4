//! Lays out the items of a source.

use super::expression::{Page, flat, flat_list};
use crate::lift::program::{Expr, FnItem, Item, Line, StructField, StructItem};

/// An item without a line break at its end.
pub(super) fn item(item: &Item) -> String {
    let mut page = Page::default();
    match item {
        Item::Constant { name, kind, value } => {
            page.put(&format!("pub const {name}: {kind} = "));
            page.expression(value, ";".len());
            page.put(";");
        }
        Item::Function(function) => function_item(&mut page, function),
        Item::Impl { header, constants, functions } => impl_item(&mut page, header, constants, functions),
        Item::Struct(declared) => struct_item(&mut page, declared),
        Item::Newtype { name, kind } => page.put(&format!("pub struct {name}(pub {kind});")),
        Item::Macro(call) => macro_line(&mut page, call),
    }
    page.text
}

/// The lines that a function takes inside an `impl`.
pub(crate) fn function_lines(function: &FnItem) -> usize {
    let mut page = Page::default();
    page.deeper(|page| {
        page.new_line();
        function_item(page, function);
    });
    page.text.matches('\n').count()
}

fn impl_item(page: &mut Page, header: &Expr, constants: &[&str], functions: &[FnItem]) {
    page.put("impl ");
    page.expression(header, 0);
    page.put(" {");
    page.indented(|page| {
        for constant in constants {
            page.new_line();
            page.put(constant);
        }
        for (position, function) in functions.iter().enumerate() {
            if position + constants.len() > 0 {
                page.blank_line();
            }
            page.new_line();
            function_item(page, function);
        }
    });
    page.put("}");
}

fn struct_item(page: &mut Page, StructItem { name, is_copy, fields }: &StructItem) {
    if *is_copy {
        page.put("#[derive(Clone, Copy)]");
        page.new_line();
    }
    page.put(&format!("pub struct {name} {{"));
    if !fields.is_empty() {
        page.indented(|page| {
            for StructField { name, kind } in fields {
                page.new_line();
                page.put(&format!("pub {name}: "));
                page.expression(kind, ",".len());
                page.put(",");
            }
        });
    }
    page.put("}");
}

fn function_item(page: &mut Page, function: &FnItem) {
    for line in function.doc.iter().flat_map(|doc| doc.lines()) {
        page.put(&format!("/// {line}"));
        page.new_line();
    }
    page.put(&format!("{}fn {}(", if function.is_public { "pub " } else { "" }, function.name));
    let result = function.result.as_ref().and_then(flat).map_or(String::new(), |result| format!(" -> {result}"));
    match flat_list(&function.params).filter(|list| page.has_room(list.len() + result.len() + ") {".len())) {
        Some(list) => page.put(&list),
        None => page.lines(&function.params),
    }
    page.put(&format!("){result} "));
    page.braces(&function.body);
}

fn macro_line(page: &mut Page, line: &Line) {
    match line {
        Line::Blank => {}
        Line::Entry(entry) => {
            page.expression(entry, ",".len());
            page.put(",");
        }
        Line::Block(head, lines) => {
            page.expression(head, " {".len());
            page.put(" {");
            page.indented(|page| {
                for line in lines {
                    if let Line::Blank = line {
                        page.blank_line()
                    } else {
                        page.new_line()
                    }
                    macro_line(page, line);
                }
            });
            page.put("}");
        }
    }
}
