//! Says how the sizes around each operator belong together. Each file holds a family of rules, and opens with its table.

mod attention;
mod elementwise;
mod layers;
mod layout;
mod reshape;

use std::sync::LazyLock;

use super::survey::Site;
use crate::schema::by_operator::{ByOperator, Rules};

/// A rule stops with `None` where it lacks a rank or a number.
type Rule = fn(&mut Site) -> Option<()>;

type Table = Rules<Rule>;

const FAMILIES: [Table; 5] = [attention::RULES, elementwise::RULES, layers::RULES, layout::RULES, reshape::RULES];

static BY_OPERATOR: LazyLock<ByOperator<Rule>> = LazyLock::new(|| ByOperator::of(&FAMILIES));

pub(super) fn apply(site: &mut Site) {
    let Some(schema) = site.node.op.schema() else { return };
    match BY_OPERATOR.find(schema) {
        Some(rule) => rule(site),
        None if site.node.bodies().next().is_some() => None,
        None => like_first_input(site),
    };
}

/// Most operators keep the axes of their first input in place. An axis is tied only if its size stays too.
fn like_first_input(site: &mut Site) -> Option<()> {
    let input = site.axes(0);
    for output in site.outputs.clone() {
        if output.axes.len() == input.len() {
            site.tie_pairs(&input, &output.axes);
        }
    }
    Some(())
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
