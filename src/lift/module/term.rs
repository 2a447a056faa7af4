//! Computes with cells and terms.

use super::{Cell, ParameterId, Term};
use crate::lift::function::Arithmetic;

impl Cell {
    pub fn number(&self) -> Option<i64> {
        match self {
            Self::Int(number) | Self::Size(number, _) => Some(*number),
            Self::Elements(_) => None,
        }
    }
}

impl From<i64> for Term {
    fn from(number: i64) -> Self {
        Self::Fixed(Cell::Int(number))
    }
}

impl Term {
    /// The result of an operation on two integers, without what Clippy would call an operation with no effect.
    pub fn with(self, operation: Arithmetic, other: Self) -> Self {
        use Arithmetic::{Add, Div, Mul, Sub};
        let plain = |term: &Self| if let Self::Fixed(Cell::Int(number)) = term { Some(*number) } else { None };
        match (plain(&self), operation, plain(&other)) {
            (Some(left), _, Some(right)) if let Some(result) = operation.apply(left, right) => result.into(),
            (_, Add | Sub, Some(0)) | (_, Mul | Div, Some(1)) => self,
            (Some(0), Add, _) | (Some(1), Mul, _) => other,
            _ => Self::Computed(Box::new(self), operation, Box::new(other)),
        }
    }

    /// The integer that the term is, given those of the parameters.
    pub fn evaluate(&self, parameter: &dyn Fn(ParameterId) -> Option<i64>) -> Option<i64> {
        match self {
            Self::Fixed(cell) => cell.number(),
            Self::Parameter(id) => parameter(*id),
            Self::Number | Self::Round | Self::Except(_) => None,
            Self::Computed(left, operation, right) => {
                operation.apply(left.evaluate(parameter)?, right.evaluate(parameter)?)
            }
        }
    }

    /// The fixed values and the parameters in the term.
    pub fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::Computed(left, _, right) => [left.leaves(), right.leaves()].concat(),
            Self::Except(parts) => [parts.number.leaves(), parts.special.leaves(), parts.usual.leaves()].concat(),
            leaf => vec![leaf],
        }
    }

    pub fn parameters(&self) -> Vec<ParameterId> {
        self.leaves()
            .into_iter()
            .filter_map(|leaf| if let Self::Parameter(id) = leaf { Some(*id) } else { None })
            .collect()
    }

    pub fn has_parameter(&self) -> bool {
        !self.parameters().is_empty()
    }

    pub fn renumbered(self, new_id: &dyn Fn(ParameterId) -> ParameterId) -> Self {
        match self {
            // A plan's formulas hold none of the others.
            Self::Fixed(_) | Self::Number | Self::Round | Self::Except(_) => self,
            Self::Parameter(id) => Self::Parameter(new_id(id)),
            Self::Computed(left, operation, right) => left.renumbered(new_id).with(operation, right.renumbered(new_id)),
        }
    }
}
