//! `fold-activations`: formulas of several operators for which ONNX Runtime has one kernel, and that it does not find.

use super::{Context, Kind, Rewrite, Rule, Site};
use crate::{
    Result,
    plan::builder::{Builder, float},
};

pub(super) static REWRITE: Rewrite = Rewrite::plain("fold-activations", Kind::Fold, RULES);

const RULES: &[Rule] = &[
    Rule::new(
        "c = Clip(Add(x, 3), 0, 6); Div(Mul(x, c), 6) | Mul(x, Div(c, 6)) | Mul(x, c, ~0.16666667)",
        keeps_shape_of_floats,
        hard_swish,
    ),
    Rule::new(
        "cube = Mul(~0.044715, Pow(x, 3) | Mul(x, x, x)) | Mul(x, x, Mul(~0.044715, x)); \
         Mul(x, 0.5, Add(1, Tanh(Mul(~0.7978846, Add(x, cube)))))",
        keeps_shape_of_floats,
        gelu,
    ),
];

/// A literal of one element may still have more axes than `x`.
fn keeps_shape_of_floats(site: &Site, context: &Context) -> bool {
    let Some(x) = site.found.operand("x").filter(|x| context.is_f32(x)) else { return false };
    let rank = context.sizes(x).map_or(0, |sizes| sizes.len());
    site.found.nodes.iter().flat_map(|node| node.constants()).all(|constant| constant.stored.shape.len() <= rank)
}

/// In this form it is fused into a convolution before it.
fn hard_swish<'g>(builder: &mut Builder<'_, 'g>, site: &Site<'g>) -> Result<()> {
    let x = site.operand("x")?;
    let gate = builder.call_with("HardSigmoid", &[x], [("alpha", float(1.0 / 6.0))])?;
    builder.call("Mul", &[x, &gate])?;
    builder.stands_for(site.root());
    Ok(())
}

fn gelu<'g>(builder: &mut Builder<'_, 'g>, site: &Site<'g>) -> Result<()> {
    builder.call("ms.FastGelu", &[site.operand("x")?])?;
    builder.stands_for(site.root());
    Ok(())
}

#[cfg(all(test, feature = "runtime"))]
mod tests {
    use super::super::testing::*;

    #[test]
    fn each_formula_keeps_its_values() {
        let formulas = [
            ("a = Add(v, 3.0); c = Clip(a, 0.0, 6.0); m = Mul(v, c); y = Div(m, 6.0)", "HardSigmoid"),
            ("a = Add(3.0, v); c = Clip(a, 0.0, 6.0); d = Div(c, 6.0); y = Mul(d, v)", "HardSigmoid"),
            (
                "a = Mul(0.044715, v); b = Mul(v, a); c = Mul(v, b); s = Add(v, c); m = Mul(0.7978846, s); t = Tanh(m); \
                 o = Add(1.0, t); h = Mul(0.5, o); y = Mul(v, h)",
                "FastGelu",
            ),
        ];
        for_each_case(|case| {
            let (nodes, operator) = case.one_of(&formulas);
            let shape = [case.size(0..4), case.size(0..70)];
            let error = case
                .rewritten(&format!("x: [n, m]; v = Mul(x, 5.0); {nodes}"), "fold-activations (model)", operator)
                .error(&shape);
            assert!(error < 1e-4, "{nodes} {shape:?} {error}");
        });
    }
}
