//! The first line of a source, whose checksum shows whether anyone has edited the rest.

use xxhash_rust::xxh3::Xxh3Default;

use super::lexemes::significant;

const HEADER: &str = "// Lifted by onnx-lift. This source is the model: what it says is what runs.";
const LABEL: &str = " Checksum: ";

/// What a file is, as far as its text shows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Authorship {
    /// A lift that has at most been formatted.
    Unedited,
    Edited,
    /// A lift from release 0.1.0, which wrote no checksum.
    Unsigned,
    /// No lift at all.
    Foreign,
}

/// The whole source, from what follows its first line.
pub(super) fn signed(body: &str) -> String {
    format!("{HEADER}{LABEL}{}\n{body}", checksum(body))
}

pub(crate) fn authorship(source: &str) -> Authorship {
    let (first, body) = split_header(source);
    match first.strip_prefix(HEADER) {
        Some("") => Authorship::Unsigned,
        Some(rest) if rest.strip_prefix(LABEL) == Some(&checksum(body)) => Authorship::Unedited,
        _ if source.contains(HEADER) => Authorship::Edited,
        _ => Authorship::Foreign,
    }
}

/// Whether `lifted` is the source that `edited` started from.
pub(crate) fn is_edit_of(edited: &str, lifted: &str) -> bool {
    edited.contains(split_header(lifted).0)
}

/// Whether an unsigned source says what `lifted` does, fingerprints aside, so that it cannot hold an edit.
pub(crate) fn says_the_same(unsigned: &str, lifted: &str) -> bool {
    let (old, new) = (significant(split_header(unsigned).1), significant(split_header(lifted).1));
    let is_fingerprint =
        |lexeme: &str| crate::graph::fingerprint::Fingerprint::parse(lexeme.trim_matches('"')).is_some();
    old.len() == new.len() && old.iter().zip(&new).all(|(a, b)| a == b || is_fingerprint(a) && is_fingerprint(b))
}

fn split_header(source: &str) -> (&str, &str) {
    let source = source.trim_start_matches('\u{feff}').trim_start();
    let (first, body) = source.split_once('\n').unwrap_or((source, ""));
    (first.trim_end(), body)
}

/// Users' sources hold these, so a change here makes every one of them look edited.
fn checksum(body: &str) -> String {
    let mut lexemes = significant(body);
    // The order of imports depends on rustfmt's edition.
    let imports_end = lexemes.iter().position(|lexeme| *lexeme == ";").unwrap_or(0);
    lexemes[..imports_end].sort_unstable();
    let mut hasher = Xxh3Default::new();
    for lexeme in lexemes {
        hasher.update(lexeme.as_bytes());
        hasher.update(b"\n");
    }
    format!("{:016x}", hasher.digest())
}

#[cfg(test)]
mod tests {
    use super::*;

    const BODY: &str = "\nuse onnx_lift::{ml3, opset21::*};\n\nfn f() {\n    g(1.0, \"1:0123456789abcdef\")\n}\n";

    #[test]
    fn the_checksum_is_pinned() {
        assert_eq!(checksum(BODY), "7e82100ebf805ab2");
    }

    #[test]
    fn formatting_is_no_edit_and_a_comment_is_one() {
        let source = signed(BODY);
        let cases = [
            (format!("\u{feff}{}", source.replace('\n', "\r\n")), Authorship::Unedited),
            (source.replace("ml3, opset21::*", "opset21::*,\n    ml3,\n"), Authorship::Unedited),
            (source.replace("1.0", "2.0"), Authorship::Edited),
            (format!("{source}// Mine.\n"), Authorship::Edited),
            (format!("// Mine.\n{source}"), Authorship::Edited),
            (source.replacen('\n', " Mine.\n", 1), Authorship::Edited),
            (format!("{HEADER}\n{BODY}"), Authorship::Unsigned),
            ("fn main() {}\n".into(), Authorship::Foreign),
        ];
        for (text, expected) in cases {
            assert_eq!(authorship(&text), expected, "{text}");
        }
    }

    #[test]
    fn an_unsigned_source_may_differ_only_in_its_fingerprint() {
        let (unsigned, lifted) = (format!("{HEADER}\n{BODY}"), signed(&BODY.replace("1:01", "2:ff")));
        assert!(says_the_same(&unsigned, &lifted));
        assert!(!says_the_same(&unsigned.replace("1.0", "2.0"), &lifted));
    }
}
