//! How a source states a [`Constraint`].

use super::{Constraint, ConstraintKind};

/// A condition on the shapes of a model's inputs, which the lifter relied on to simplify the source.
///
/// Each run checks the assumptions in [`Origin::assumes`](crate::Origin::assumes), and so does an export. `dimension` is a
/// name from the source's `ports!`. In an input's name, `{}` stands for the first number. An input that does not exist, or
/// does not have the dimension, is ignored.
///
/// ```
/// use onnx_lift::Assumption;
///
/// const ASSUMPTIONS: &[Assumption] = &[
///     Assumption::equal("batch", &["input_ids", "past.{}.key"]).or_one(&["position_ids"]),
///     Assumption::at_least("samples", &["audio"], 400),
/// ];
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Assumption {
    dimension: &'static str,
    inputs: &'static [&'static str],
    or_one: &'static [&'static str],
    minimum: Option<usize>,
}

impl Assumption {
    /// `dimension` has the same value in all `inputs`.
    pub const fn equal(dimension: &'static str, inputs: &'static [&'static str]) -> Self {
        Self { dimension, inputs, or_one: &[], minimum: None }
    }

    /// Extends [`equal`](Self::equal) to `inputs` that are broadcast: in those, the dimension may also be 1.
    pub const fn or_one(self, inputs: &'static [&'static str]) -> Self {
        assert!(self.minimum.is_none(), "`or_one` must follow `Assumption::equal`");
        Self { or_one: inputs, ..self }
    }

    /// `dimension` is `minimum` or more in all `inputs`.
    pub const fn at_least(dimension: &'static str, inputs: &'static [&'static str], minimum: usize) -> Self {
        Self { dimension, inputs, or_one: &[], minimum: Some(minimum) }
    }

    pub(crate) fn to_constraint(self) -> Constraint {
        let to_strings = |names: &[&str]| names.iter().map(|name| name.to_string()).collect();
        let kind = match self.minimum {
            Some(minimum) => ConstraintKind::AtLeast(minimum),
            None => ConstraintKind::Equal { or_one: to_strings(self.or_one) },
        };
        Constraint { dimension: self.dimension.into(), inputs: to_strings(self.inputs), kind }
    }
}
