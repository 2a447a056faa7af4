//! Counts the lines of each emitted function, so that one that is too long can be cut.

use super::{dump, emit::Section, program::Item, tree::ClassId};
use crate::codegen::function_lines;

/// The most lines of a function, which then fits two screens.
const LONGEST_FUNCTION: usize = 100;

/// The classes with a function that is too long.
pub(super) fn overlong(sections: &[Section]) -> Vec<ClassId> {
    let mut classes = Vec::new();
    for section in sections {
        if section.items.iter().flat_map(Item::functions).any(|function| function_lines(function) > LONGEST_FUNCTION) {
            classes.push(section.class);
        }
    }
    classes
}

pub(super) fn text(sections: &[Section]) -> String {
    let mut text = String::new();
    for section in sections {
        let functions = section.items.iter().flat_map(Item::functions);
        let lengths = dump::list(functions, |function| format!("{} {} lines", function.name, function_lines(function)));
        text += &format!("{}: {lengths}\n", dump::class(section.class));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lift::program::{Braces, FnItem, Stmt, code};

    #[test]
    fn a_function_is_overlong_past_the_limit() {
        let is_overlong = |count| {
            let body = Braces { statements: vec![Stmt::Do(code("work()")); count], result: None };
            let function =
                FnItem { doc: None, is_public: true, name: "f".into(), params: Vec::new(), result: None, body };
            !overlong(&[Section { class: ClassId::new(0), items: vec![Item::Function(function)] }]).is_empty()
        };
        assert!(is_overlong(LONGEST_FUNCTION - 1));
        assert!(!is_overlong(LONGEST_FUNCTION - 2));
    }
}
