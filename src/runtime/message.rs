//! Reads ONNX Runtime's error messages.

/// The operator whose kernel failed in a run. The optimiser may have made it, as it makes `FusedConv`.
pub(super) fn kernel(message: &str) -> Option<&str> {
    // The nodes around a subgraph come first.
    message.rsplit_once("while running ")?.1.split(' ').next()
}

/// What went wrong, without the names of nodes and the places in C++ that lead up to it.
pub(super) fn cause(message: &str) -> String {
    const LEAD_INS: [&str; 5] =
        ["Status Message: ", "Exception during initialization: ", "InferenceError] ", ", Error ", "invalid model. "];
    let mut rest = message;
    for lead_in in LEAD_INS {
        rest = rest.rsplit_once(lead_in).map_or(rest, |(_, after)| after);
    }
    while let Some(after) = after_cpp_place(rest) {
        rest = after_cpp_function(after);
        // An exception may hold a whole status, as in `[ONNXRuntimeError] : 1 : FAIL : …`.
        if rest.starts_with("[ONNXRuntimeError]") {
            rest = rest.splitn(4, " : ").last().unwrap_or(rest);
        }
    }
    let rest = rest.split_whitespace().collect::<Vec<_>>().join(" ");
    match rest.split_once(" was false.") {
        Some((condition, explanation)) if explanation.trim().is_empty() => format!("`{condition}` must hold"),
        Some((_, explanation)) => explanation.trim().into(),
        None => rest,
    }
}

/// What follows a leading `/path/file.cc:12 `.
fn after_cpp_place(text: &str) -> Option<&str> {
    let (place, after) = text.trim_start().split_once(' ')?;
    let (file, line) = place.rsplit_once(':')?;
    let is_cpp = [".h", ".cc", ".cpp", ".hpp", ".cu", ".cuh"].iter().any(|ending| file.ends_with(ending));
    (is_cpp && line.parse::<u32>().is_ok()).then_some(after)
}

/// What follows a function, which is one word or a signature with its template arguments.
fn after_cpp_function(text: &str) -> &str {
    let (mut depth, mut has_parameters) = (0, false);
    let is_signature =
        text.split_once('(').is_some_and(|(name, _)| name.rsplit(' ').next().is_some_and(|last| last.contains("::")));
    for (position, character) in text.char_indices() {
        match character {
            '(' | '[' => depth += 1,
            ')' | ']' => (depth, has_parameters) = (depth - 1, true),
            ' ' if depth == 0 && (has_parameters || !is_signature) => {
                let rest = &text[position + 1..];
                if !rest.starts_with("const ") && !rest.starts_with("const::") && !rest.starts_with("[with ") {
                    return rest;
                }
            }
            _ => {}
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_cause_is_left() {
        let running = "Non-zero status code returned while running If node. Name:'op@1' Status Message: \
            Non-zero status code returned while running Add node. Name:'op@4' Status Message: ";
        let cases = [
            ("/src/a.h:5 void ort::It::Append(ptrdiff_t, ptrdiff_t) axis == 1 was false. It is 2 by 3", "It is 2 by 3"),
            ("/src/a.cc:9 ort::Status ort::Conv<T>::Compute(Context*) const [with T = float] No (1) way", "No (1) way"),
            ("/src/a.h:3 ort::A::A() [ONNXRuntimeError] : 1 : FAIL : a.h:5 Check Too small", "Too small"),
            ("matmul_helper.h:59 Compute MatMul dimension mismatch", "MatMul dimension mismatch"),
            ("/src/a.h:5 ort::Base::Base(const Info&) pads.size() == 4 was false. ", "`pads.size() == 4` must hold"),
            ("indices element out of data bounds, idx=9", "indices element out of data bounds, idx=9"),
        ];
        for (tail, expected) in cases {
            let message = format!("{running}{tail}");
            assert_eq!((kernel(&message), &*cause(&message)), (Some("Add"), expected));
        }
        assert_eq!(
            cause("Node (op@4) Op (Sub) [ShapeInferenceError] Incompatible dimensions"),
            "Incompatible dimensions"
        );
    }
}
