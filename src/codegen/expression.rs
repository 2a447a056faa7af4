//! Lays out expressions and statements: on one line where they fit, and otherwise broken from the outside in.

use proc_macro2::Literal;

use crate::lift::program::{Braces, Expr, Stmt, code};

/// The longest line, unless one token is longer. A module's `load` call with its settings fits in it.
const MARGIN: usize = 136;
const INDENT: &str = "    ";
/// A struct with more calls among its fields lists one field on each line.
const MOST_CALLS_IN_A_LINE: usize = 2;

/// Text that grows line by line.
#[derive(Default)]
pub(super) struct Page {
    pub text: String,
    /// Where the last line starts in the text.
    line_start: usize,
    depth: usize,
}

impl Page {
    pub fn put(&mut self, text: &str) {
        self.text.push_str(text);
    }

    pub fn blank_line(&mut self) {
        self.text.push('\n');
    }

    pub fn new_line(&mut self) {
        self.text.push('\n');
        self.line_start = self.text.len();
        self.text.push_str(&INDENT.repeat(self.depth));
    }

    /// Puts what `inside` writes one level deeper, and starts the line that closes it.
    pub fn indented(&mut self, inside: impl FnOnce(&mut Self)) {
        self.deeper(inside);
        self.new_line();
    }

    pub fn deeper(&mut self, inside: impl FnOnce(&mut Self)) {
        self.depth += 1;
        inside(self);
        self.depth -= 1;
    }

    pub fn has_room(&self, characters: usize) -> bool {
        self.text.len() - self.line_start + characters <= MARGIN
    }

    /// `after` is the number of characters that must still follow on the expression's last line.
    pub fn expression(&mut self, expr: &Expr, after: usize) {
        match flat(expr) {
            Some(text) if self.has_room(text.len() + after) => self.put(&text),
            _ => self.broken(expr, after),
        }
    }

    pub fn braces(&mut self, block: &Braces) {
        self.put("{");
        self.indented(|page| {
            for statement in &block.statements {
                page.new_line();
                page.statement(statement);
            }
            if let Some(result) = &block.result {
                page.new_line();
                page.expression(result, 0);
            }
        });
        self.put("}");
    }

    /// The items between a pair of brackets, each on a line of its own. Words and numbers fill their lines.
    pub fn lines(&mut self, items: &[Expr]) {
        let word = |item: &Expr| flat(item).filter(|_| matches!(item, Expr::Name(_) | Expr::Code(_)));
        let words: Option<Vec<String>> = items.iter().map(word).collect();
        self.indented(|page| {
            for (position, item) in items.iter().enumerate() {
                match &words {
                    Some(words) if position > 0 && page.has_room(words[position].len() + " ,".len()) => page.put(" "),
                    _ => page.new_line(),
                }
                page.expression(item, ",".len());
                page.put(",");
            }
        });
    }

    fn statement(&mut self, statement: &Stmt) {
        match statement {
            Stmt::Let(pattern, value) | Stmt::Assign(pattern, value) => {
                self.put(if matches!(statement, Stmt::Let(..)) { "let " } else { "" });
                self.expression(pattern, " = ".len());
                self.put(" = ");
                self.expression(value, ";".len());
                self.put(";");
            }
            Stmt::Do(action) => {
                self.expression(action, ";".len());
                self.put(";");
            }
            Stmt::For(pattern, items, body) => {
                self.put("for ");
                self.expression(pattern, 0);
                self.put(" in ");
                self.expression(items, " {".len());
                self.put(" ");
                self.braces(body);
            }
        }
    }

    fn broken(&mut self, expr: &Expr, after: usize) {
        match expr {
            Expr::Name(_) | Expr::Code(_) | Expr::Text(_) => self.put(&flat(expr).unwrap_or_default()),
            Expr::Row(parts) => {
                // Only the widest part is worth breaking, so the others ask for no room.
                let widest = (0..parts.len()).max_by_key(|&position| parts[position].width());
                for (position, part) in parts.iter().enumerate() {
                    let rest: usize = parts[position + 1..].iter().map(Expr::width).sum();
                    match flat(part) {
                        Some(text) if Some(position) != widest => self.put(&text),
                        _ => self.expression(part, rest + after),
                    }
                }
            }
            Expr::Binary(left, sign, right) => {
                self.operand(left, precedence(expr), 0);
                self.deeper(|page| {
                    page.new_line();
                    page.put(&format!("{sign} "));
                    page.operand(right, precedence(expr) + 1, after);
                });
            }
            Expr::Negated(operand) => {
                self.put("-");
                self.operand(operand, precedence(expr) + 1, after);
            }
            Expr::Call(..) | Expr::Member(..) => self.chain(expr, after),
            Expr::Tuple(items) => self.bracketed("(", items, ")"),
            Expr::Array(items) => self.bracketed("[", items, "]"),
            Expr::Struct(name, fields) => {
                self.put(&format!("{name} {{"));
                self.indented(|page| {
                    // Plain settings fill their lines, as the numbers of a list do.
                    let is_plain = !fields.iter().any(|(_, value)| holds_a_call(value));
                    for (position, (name, value)) in fields.iter().enumerate() {
                        let width = flat(value).map(|value| field_label(name, &code("")).len() + value.len());
                        match width.filter(|_| is_plain && position > 0) {
                            Some(width) if page.has_room(width + " ,".len()) => page.put(" "),
                            _ => page.new_line(),
                        }
                        page.put(&field_label(name, value));
                        page.expression(value, ",".len());
                        // Rust allows no comma after `..rest`.
                        page.put(if name.is_empty() { "" } else { "," });
                    }
                });
                self.put("}");
            }
            Expr::Closure(params, body) => {
                match flat_list(params).filter(|list| self.has_room(list.len() + "|| {".len())) {
                    Some(list) => self.put(&format!("|{list}|")),
                    None => self.bracketed("|", params, "|"),
                }
                self.put(" ");
                self.braces(body);
            }
            Expr::If(condition, then, otherwise) => {
                self.put("if ");
                self.expression(condition, " {".len());
                self.put(" ");
                self.braces(then);
                self.put(" else ");
                self.braces(otherwise);
            }
        }
    }

    fn bracketed(&mut self, open: &str, items: &[Expr], close: &str) {
        self.put(open);
        if !items.is_empty() {
            self.lines(items);
        }
        self.put(close);
    }

    /// Puts an expression in parentheses unless it binds at least this tightly.
    fn operand(&mut self, expr: &Expr, tightness: u8, after: usize) {
        if precedence(expr) < tightness {
            self.put("(");
            self.expression(expr, after + ")".len());
            self.put(")");
        } else {
            self.expression(expr, after);
        }
    }

    /// A lone call breaks its arguments. Of several calls in a row, each after the first starts a line.
    fn chain(&mut self, expr: &Expr, after: usize) {
        let (mut head, mut links) = (expr, Vec::new());
        loop {
            let (callee, arguments) = match head {
                Expr::Call(callee, arguments) => (&**callee, Some(&arguments[..])),
                other => (other, None),
            };
            match callee {
                Expr::Member(owner, name) if !is_path(owner) => {
                    links.push((name, arguments));
                    head = owner;
                }
                _ => break,
            }
        }
        match head {
            Expr::Call(callee, arguments) if links.is_empty() => {
                self.put(&flat(callee).unwrap_or_default());
                return self.arguments(arguments, after);
            }
            _ if links.is_empty() => return self.put(&flat(head).unwrap_or_default()),
            _ => self.operand(head, precedence(expr), 0),
        }
        self.deeper(|page| {
            for (position, (name, arguments)) in links.into_iter().enumerate().rev() {
                page.new_line();
                page.put(".");
                page.expression(name, 0);
                if let Some(arguments) = arguments {
                    page.arguments(arguments, if position == 0 { after } else { 0 });
                }
            }
        });
    }

    /// A last argument with brackets of its own opens on the line of the call.
    fn arguments(&mut self, arguments: &[Expr], after: usize) {
        if let Some(list) = flat_list(arguments).filter(|list| self.has_room(list.len() + "()".len() + after)) {
            return self.put(&format!("({list})"));
        }
        if let [others @ .., last] = arguments
            && let Some(opening) = opening_width(last)
            && let Some(list) = flat_list(others).filter(|list| self.has_room(list.len() + "(, ".len() + opening))
        {
            self.put(&format!("({list}{}", if others.is_empty() { "" } else { ", " }));
            self.broken(last, after);
            return self.put(")");
        }
        self.bracketed("(", arguments, ")");
    }
}

/// The characters up to the bracket that opens an expression, if it starts with one.
fn opening_width(expr: &Expr) -> Option<usize> {
    match expr {
        Expr::Tuple(_) | Expr::Array(_) => Some(1),
        Expr::Struct(name, _) => Some(name.len() + " {".len()),
        Expr::Closure(params, _) => Some(flat_list(params)?.len() + "|| {".len()),
        _ => None,
    }
}

/// Whether an expression is a name or a field of one, such as `self.layers`.
fn is_path(expr: &Expr) -> bool {
    match expr {
        Expr::Member(owner, _) => is_path(owner),
        _ => matches!(expr, Expr::Name(_) | Expr::Code(_)),
    }
}

/// How tightly an expression binds.
fn precedence(expr: &Expr) -> u8 {
    match expr {
        Expr::If(..) => 0,
        Expr::Binary(_, '+' | '-', _) => 1,
        Expr::Binary(..) => 2,
        Expr::Negated(_) => 3,
        _ => 4,
    }
}

fn field_label(name: &str, value: &Expr) -> String {
    let is_shorthand = matches!(value, Expr::Name(variable) if variable == name);
    if is_shorthand || name.is_empty() { String::new() } else { format!("{name}: ") }
}

fn holds_a_call(expr: &Expr) -> bool {
    match expr {
        Expr::Row(parts) => parts.iter().any(holds_a_call),
        _ => matches!(expr, Expr::Call(..)),
    }
}

/// The expression on one line, unless it always takes several.
pub(super) fn flat(expr: &Expr) -> Option<String> {
    let operand = |inner: &Expr, tightness: u8| {
        let text = flat(inner)?;
        Some(if precedence(inner) < tightness { format!("({text})") } else { text })
    };
    let only = |block: &Braces| flat(block.result.as_deref().filter(|_| block.statements.is_empty())?);
    Some(match expr {
        Expr::Name(text) | Expr::Code(text) => text.clone(),
        Expr::Text(text) => Literal::string(text).to_string(),
        Expr::Row(parts) => parts.iter().map(flat).collect::<Option<String>>()?,
        // The right side keeps its parentheses even for `+`, since floats do not associate.
        Expr::Binary(left, sign, right) => {
            format!("{} {sign} {}", operand(left, precedence(expr))?, operand(right, precedence(expr) + 1)?)
        }
        Expr::Negated(inner) => format!("-{}", operand(inner, precedence(expr) + 1)?),
        Expr::Call(callee, arguments) => format!("{}({})", flat(callee)?, flat_list(arguments)?),
        Expr::Member(owner, name) => format!("{}.{}", operand(owner, precedence(expr))?, flat(name)?),
        Expr::Tuple(items) => format!("({}{})", flat_list(items)?, if items.len() == 1 { "," } else { "" }),
        Expr::Array(items) => format!("[{}]", flat_list(items)?),
        Expr::Struct(name, fields) if fields.is_empty() => format!("{name} {{}}"),
        Expr::Struct(_, fields)
            if fields.iter().filter(|(_, value)| holds_a_call(value)).count() > MOST_CALLS_IN_A_LINE =>
        {
            return None;
        }
        Expr::Struct(name, fields) => {
            let field = |(name, value): &(String, Expr)| Some(field_label(name, value) + &flat(value)?);
            format!("{name} {{ {} }}", fields.iter().map(field).collect::<Option<Vec<_>>>()?.join(", "))
        }
        Expr::Closure(params, body) => format!("|{}| {}", flat_list(params)?, only(body)?),
        Expr::If(condition, then, otherwise) => {
            format!("if {} {{ {} }} else {{ {} }}", flat(condition)?, only(then)?, only(otherwise)?)
        }
    })
}

pub(super) fn flat_list(items: &[Expr]) -> Option<String> {
    Some(items.iter().map(flat).collect::<Option<Vec<_>>>()?.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lift::program::{code, name};

    fn printed(expr: &Expr) -> String {
        let mut page = Page::default();
        page.expression(expr, 0);
        page.text.replace(&"w".repeat(MARGIN / 2), "W")
    }

    #[test]
    fn only_what_does_not_fit_is_broken() {
        let (wide, x) = (name(&"w".repeat(MARGIN / 2)), name("x"));
        let sum = |left: &Expr, right: &Expr| Expr::Binary(Box::new(left.clone()), '+', Box::new(right.clone()));
        let fields =
            |last: &Expr| vec![("a".into(), wide.clone()), ("x".into(), x.clone()), ("b".into(), last.clone())];
        let cases = [
            (code("f").call(vec![Expr::Tuple(vec![wide.clone()])]), "f((W,))"),
            (sum(&x, &sum(&x, &x)).method("abs", Vec::new()), "(x + (x + x)).abs()"),
            (code("f").call(vec![wide.clone()]).method("b", vec![wide.clone()]), "f(W)\n    .b(W)"),
            (code("self.a").method("f", vec![sum(&wide, &x), wide.clone()]), "self.a.f(\n    W + x,\n    W,\n)"),
            (code("Ok").call(vec![Expr::Struct("S".into(), fields(&wide))]), "Ok(S {\n    a: W, x,\n    b: W,\n})"),
            (
                Expr::Struct("S".into(), fields(&wide.clone().call(Vec::new()))),
                "S {\n    a: W,\n    x,\n    b: W(),\n}",
            ),
            (Expr::Array(vec![x.clone(), wide.clone(), wide.clone(), x.clone()]), "[\n    x, W,\n    W, x,\n]"),
        ];
        for (expr, expected) in cases {
            assert_eq!(printed(&expr), expected);
        }
    }
}
