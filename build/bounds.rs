//! Names a set of element types after its members, so that a name never depends on which other sets there are.

use crate::types::ElementType::{self, *};

/// Each word stands for all of its types. A larger group comes before its parts.
const GROUPS: [(&str, &[ElementType]); 10] = [
    ("Number", &[F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64]),
    ("Float", &[F16, F32, F64]),
    ("Int", &[I8, I16, I32, I64, U8, U16, U32, U64]),
    ("Signed", &[I8, I16, I32, I64]),
    ("Unsigned", &[U8, U16, U32, U64]),
    ("Complex", &[Complex64, Complex128]),
    ("Float8", &[F8E4M3Fn, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz]),
    ("Float6", &[F6E2M3, F6E3M2]),
    ("Int4", &[I4, U4]),
    ("Int2", &[I2, U2]),
];

/// As in `FloatOrBf16` and `I32OrI64`.
pub fn name(elements: &[ElementType]) -> std::string::String {
    let (mut rest, mut words) = (elements.to_vec(), Vec::new());
    for (word, members) in GROUPS {
        if members.iter().all(|member| rest.contains(member)) {
            rest.retain(|element| !members.contains(element));
            words.push(word.to_owned());
        }
    }
    words.extend(rest.iter().map(|element| format!("{element:?}")));
    words.join("Or")
}
