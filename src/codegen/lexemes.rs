//! Splits a source into the pieces that layout cannot change: its tokens and its comments.

/// The tokens and comments of a source, without the commas and braces that a formatter may add or remove.
///
/// It takes any text, and knows only the kinds of token that a lift holds.
pub(super) fn significant(source: &str) -> Vec<&str> {
    let mut kept: Vec<&str> = Vec::new();
    let mut open: Vec<Bracket> = Vec::new();
    for lexeme in lexemes(source) {
        let before = kept.last().copied().unwrap_or_default();
        match lexeme {
            // A closure with one expression may or may not have braces around it.
            "{" if before == "|" => open.push(Bracket::ClosureBody),
            "(" if starts_a_tuple(&kept) => {
                open.push(Bracket::Tuple { commas: 0, angles: 0 });
                kept.push(lexeme);
            }
            "(" | "[" | "{" => {
                open.push(Bracket::Other);
                kept.push(lexeme);
            }
            ")" | "]" | "}" => {
                let closed = open.pop();
                // The comma makes a tuple of one item what it is.
                if before == "," && !matches!(closed, Some(Bracket::Tuple { commas: 1, .. })) {
                    kept.pop();
                }
                if closed != Some(Bracket::ClosureBody) {
                    kept.push(lexeme);
                }
            }
            _ => {
                if let Some(Bracket::Tuple { commas, angles }) = open.last_mut() {
                    match lexeme {
                        "<" => *angles += 1,
                        ">" => *angles = angles.saturating_sub(1),
                        "," if *angles == 0 => *commas += 1,
                        _ => {}
                    }
                }
                if before == "," && [">", "|"].contains(&lexeme) && ends_a_list(&kept, lexeme) {
                    kept.pop();
                }
                kept.push(lexeme);
            }
        }
    }
    kept
}

#[derive(PartialEq)]
enum Bracket {
    /// Parentheses that are not a call's. `angles` are the lists of generics that are open inside them.
    Tuple {
        commas: usize,
        angles: usize,
    },
    ClosureBody,
    Other,
}

/// Whether a parenthesis after these tokens opens a tuple, and not the arguments of a call.
fn starts_a_tuple(before: &[&str]) -> bool {
    match before {
        [.., "-", ">"] | [.., "let" | "mut" | "for" | "in"] | [] => true,
        [.., ">" | "!" | ")" | "]"] => false,
        [.., last] => !last.ends_with(is_word_part),
    }
}

/// Whether `closer` ends a list of generics or of a closure's parameters. A `|` that opens a closure does not.
fn ends_a_list(before: &[&str], closer: &str) -> bool {
    /// No closure has a longer list of parameters on lines of their own, and the bound keeps the search short.
    const LONGEST_LIST: usize = 256;
    closer == ">"
        || before.iter().rev().take(LONGEST_LIST).find(|lexeme| ["|", ";", "="].contains(lexeme)) == Some(&"|")
}

fn is_word_part(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Words, strings, comments and single other characters.
fn lexemes(source: &str) -> impl Iterator<Item = &str> {
    let mut rest = source.trim_start_matches('\u{feff}');
    std::iter::from_fn(move || {
        rest = rest.trim_start();
        let first = rest.chars().next()?;
        let length = if rest.starts_with("//") {
            rest.find('\n')
        } else if first == '"' {
            string_length(rest)
        } else if is_word_part(first) {
            rest.find(|character| !is_word_part(character))
        } else {
            Some(first.len_utf8())
        };
        let (lexeme, after) = rest.split_at(length.unwrap_or(rest.len()));
        rest = after;
        Some(lexeme.trim_end())
    })
}

/// The length of the string literal that `text` starts with.
fn string_length(text: &str) -> Option<usize> {
    let mut bytes = text.bytes().enumerate().skip(1);
    loop {
        match bytes.next()? {
            (at, b'"') => return Some(at + 1),
            (_, b'\\') => drop(bytes.next()),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::significant;

    #[test]
    fn layout_makes_no_difference() {
        let cases = [
            ("f(a, b)", "\u{feff}f(\r\n    a,\r\n    b,\r\n)"),
            ("f(a)", "f(\n    a,\n)"),
            ("f((a, b))", "f((\n    a,\n    b,\n))"),
            ("f(|| a + b).g()", "f(|| {\n    a + b\n})\n.g()"),
            ("cast::<f32>(x)", "cast::<\n    f32,\n>(\n    x,\n)"),
            ("f(|a: A, b: B| a)", "f(|\n    a: A,\n    b: B,\n| a)"),
            ("/// Text.\nS { a }", "/// Text.  \r\nS {\n    a,\n}"),
        ];
        for (one, other) in cases {
            assert_eq!(significant(one), significant(other));
        }
    }

    #[test]
    fn every_other_change_does() {
        let cases = [
            ("f((a,))", "f((a))"),
            ("f((g::<A, B>(a),))", "f((g::<A, B>(a)))"),
            ("let (a,) = b;", "let (a) = b;"),
            ("[1, -2]", "[1 -2]"),
            ("for a in b { c; } d;", "for a in b { c; d; }"),
            ("a", "a // A note."),
            ("a", "a /* A note. */"),
            ("\"a \\\" b\"", "\"a \\\"  b\""),
            ("let mut a", "let muta"),
        ];
        for (one, other) in cases {
            assert_ne!(significant(one), significant(other));
        }
    }
}
