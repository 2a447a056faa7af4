//! The conditions on input shapes under which a canonicalized graph equals its original.

mod assumption;
pub(crate) mod checks;
#[cfg(feature = "runtime-linked")]
pub(crate) mod guard_nodes;

pub use self::assumption::Assumption;

/// A condition on one symbolic dimension. An input is given by its name, or by its [pattern](to_family_pattern).
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Constraint {
    pub dimension: String,
    pub inputs: Vec<String>,
    pub kind: ConstraintKind,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ConstraintKind {
    /// The inputs agree in the dimension. In each input of `or_one` it has that value or 1.
    Equal {
        or_one: Vec<String>,
    },
    AtLeast(usize),
}

/// Replaces the first number in an input's name by `{}`, as in `past.{}.key`.
pub(crate) fn to_family_pattern(name: &str) -> String {
    let Some(start) = name.find(|character: char| character.is_ascii_digit()) else { return name.to_owned() };
    let suffix = name[start..].trim_start_matches(|character: char| character.is_ascii_digit());
    format!("{}{{}}{suffix}", &name[..start])
}
