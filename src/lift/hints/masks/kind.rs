//! The kinds of mask and of count that are told apart, with the words for each.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// Truth values, or ones and zeros.
    Mask,
    /// One where a mask has zero, and zero where it has one.
    Inverted,
    /// True where a key does not come after its query.
    Causal,
    /// True up to the length of each row.
    Length,
    /// True where a number lies between two bounds.
    Inside,
    Outside,
    /// Where such a mask is true.
    InsideIndices,
    OutsideIndices,
    /// Between which two of some sorted edges each number lies.
    BinIndices,
    /// True at the one place along a new axis that an integer names.
    OneHot,
    /// Nothing but a very low number.
    Floor,
    /// Zero or a very low number, to be added to scores.
    MaskBias,
    /// Counts along a sequence.
    Positions,
    /// How far each position lies after each other one.
    RelativePositions,
    Distances,
    /// Counts along the batch.
    BatchIndices,
    /// Counts along anything else.
    Indices,
}

impl Kind {
    pub fn words(self) -> &'static [&'static str] {
        match self {
            Self::Mask => &["mask"],
            Self::Inverted => &["inverted_mask", "mask"],
            Self::Causal => &["causal_mask", "mask"],
            Self::Length => &["mask", "length_mask"],
            Self::Inside => &["is_inside", "mask"],
            Self::Outside => &["is_outside", "mask"],
            Self::InsideIndices => &["inside_indices", "indices"],
            Self::OutsideIndices => &["outside_indices", "indices"],
            Self::BinIndices => &["bin_indices", "indices"],
            Self::OneHot => &["one_hot"],
            Self::Floor => &[],
            Self::MaskBias => &["mask_bias"],
            Self::Positions => &["positions", "indices"],
            Self::RelativePositions => &["relative_positions"],
            Self::Distances => &["distances"],
            Self::BatchIndices => &["batch_indices", "indices"],
            Self::Indices => &["indices"],
        }
    }

    pub fn is_mask(self) -> bool {
        matches!(self, Self::Mask | Self::Inverted | Self::Causal | Self::Length | Self::Inside | Self::Outside)
    }

    pub fn is_low(self) -> bool {
        matches!(self, Self::Floor | Self::MaskBias)
    }

    pub fn is_count(self) -> bool {
        matches!(self, Self::Positions | Self::Indices)
    }
}

/// What holds of a value that is one of two.
pub(super) fn either(one: Option<Kind>, other: Option<Kind>) -> Option<Kind> {
    match (one?, other?) {
        (one, other) if one == other => Some(one),
        (one, other) if one.is_count() && other.is_count() => Some(Kind::Indices),
        (one, other) => (one.is_mask() && other.is_mask()).then_some(Kind::Mask),
    }
}

pub(super) fn invert(kind: Option<Kind>) -> Kind {
    if kind == Some(Kind::Inverted) { Kind::Mask } else { Kind::Inverted }
}
