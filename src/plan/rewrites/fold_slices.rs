//! `fold-slices`: a slice of a product's rows is taken before the product, so that the other rows are never computed.
//!
//! A decoder's logits for the last position are such a slice.

use super::{Context, Kind, Rewrite, Rule, Site, list};
use crate::{Result, graph::Operand, plan::builder::Builder};

pub(super) static REWRITE: Rewrite =
    Rewrite::plain("fold-slices", Kind::Fold, &[Rule::new("Slice(product)", fits, replace)]);

/// The product's first input has the rows, and the other inputs are a matrix of weights in some form.
fn fits(site: &Site, context: &Context) -> bool {
    let Some(product) = site.found.operand("product").and_then(Operand::value) else { return false };
    let Some(node) = context.edges.producers[product].filter(|_| context.edges.uses[product] == 1) else {
        return false;
    };
    let [Some(x), Some(Operand::Constant(weight)), ..] = &node.inputs[..] else { return false };
    let has_matrix = match (node.op.domain(), node.op.name()) {
        ("", "MatMul") => weight.stored.shape.len() == 2,
        (domain, name) => (domain, name) == ("com.microsoft", "MatMulNBits"),
    };
    let rank = context.sizes(x).map(|sizes| sizes.len() as i64);
    let is_of_rows = |axis: &i64| *axis < -1 || *axis >= 0 && rank.is_some_and(|rank| *axis < rank - 1);
    has_matrix && list(site.root(), "axes", 3).is_some_and(|axes| axes.iter().all(is_of_rows))
}

fn replace<'g>(builder: &mut Builder<'_, 'g>, site: &Site<'g>) -> Result<()> {
    let product = site.operand("product")?.value().and_then(|product| builder.context.edges.producers[product]);
    let product = product.ok_or_else(|| error!(Source, "the slice is of no product"))?;
    let x = product.inputs[0].as_ref().ok_or_else(|| error!(Source, "the product has no rows"))?;
    let rows = builder.call_on(site.root(), x)?;
    // Later rewrites and the profile must find the product in its own module.
    builder.source = product.source.clone();
    builder.call_on(product, &rows)?;
    builder.stands_for(site.root());
    Ok(())
}

#[cfg(all(test, feature = "runtime"))]
mod tests {
    use super::super::testing::*;

    #[test]
    fn only_a_slice_of_rows_moves_before_the_product() {
        for_each_case(|case| {
            let (start, axis) = (case.one_of(&[-3, -1, 0, 2]), case.one_of(&[-3, -2, -1, 0, 1, 2]));
            let nodes = format!("x: [b, n, 5]; p = MatMul(x, w[5, 7]); y = Slice(p, [{start}], [99], [{axis}])");
            let models = case.rewritten(&nodes, "fold-slices (model)", "Slice");
            assert_eq!(models.operators[0] == "Slice", ![-1, 2].contains(&axis), "{nodes}");
            assert!(models.error(&[case.size(0..4), case.size(0..6), 5]) < 1e-6, "{nodes}");
        });
    }
}
