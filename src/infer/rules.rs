//! The shape rules. Each file holds a family of them, and opens with the table that names their operators.

mod attention;
mod elementwise;
mod generating;
mod indexing;
mod layout;
mod products;
mod reducing;
mod sequences;
mod windows;

use std::sync::LazyLock;

use super::{
    Facts,
    query::{Answer, Query},
};
use crate::schema::{
    Schema,
    by_operator::{ByOperator, Rules},
};

/// Gives the facts about a node's first outputs. Nothing is known of those that it leaves out.
pub(super) type Rule = fn(&Query) -> Answer<Vec<Facts>>;

type Table = Rules<Rule>;

const FAMILIES: [Table; 9] = [
    attention::RULES,
    elementwise::RULES,
    generating::RULES,
    indexing::RULES,
    layout::RULES,
    products::RULES,
    reducing::RULES,
    sequences::RULES,
    windows::RULES,
];

static BY_OPERATOR: LazyLock<ByOperator<Rule>> = LazyLock::new(|| ByOperator::of(&FAMILIES));

pub(super) fn find(schema: &'static Schema) -> Option<Rule> {
    BY_OPERATOR.find(schema)
}

/// The answer of a rule for one tensor.
fn one(sizes: impl Into<Vec<super::Size>>) -> Answer<Vec<Facts>> {
    Ok(vec![Facts::tensor(sizes)])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::by_operator::assert_each_name_is_an_operator_and_has_one_rule;

    #[test]
    fn each_name_is_an_operator_and_has_one_rule() {
        assert_each_name_is_an_operator_and_has_one_rule(&FAMILIES);
    }
}
