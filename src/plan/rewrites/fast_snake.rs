//! `fast-snake`: the `gain · sin²(rate · x)` of a vocoder's snake as a polynomial.
//!
//! It is off by 2e-6 of the gain with four terms, and by 2.2e-4 with three. Rounding adds 1.5e-7 of `|rate · x|`.
//!
//! ONNX Runtime's `Sin` runs on one thread, and takes as long as a dozen products.

use std::f32::consts::PI;

use super::{Kind, Rewrite, Rule, Site, fixed_floats};
use crate::{
    ElementType::F32,
    Result,
    graph::Operand,
    plan::builder::{Builder, WeightForm, bytes_of, float},
};

pub(super) static REWRITE: Rewrite = Rewrite {
    key: "terms",
    values: &[4, 3],
    ..Rewrite::plain(
        "fast-snake",
        Kind::Fold,
        &[Rule::new("Mul(gain, Pow(Sin(Mul(rate, x)), 2))", |site, _| fits(site), replace)],
    )
};

/// The odd polynomials with the least relative error to `sin(π r)` for `r` within ±1/2, from the highest power down.
const THREE_TERMS: [f32; 3] = [2.326_626, -5.145_803, 3.141_252_8];
const FOUR_TERMS: [f32; 4] = [-0.558_394_3, 2.543_604_4, -5.167_368, 3.141_589_6];

fn fits(site: &Site) -> bool {
    let has_scalar_exponent =
        site.found.node("Pow").is_some_and(|pow| pow.constants().all(|own| own.stored.shape.is_empty()));
    has_scalar_exponent && ["gain", "rate"].iter().all(|name| site.found.operand(name).and_then(fixed_floats).is_some())
}

fn replace<'g>(builder: &mut Builder<'_, 'g>, site: &Site<'g>) -> Result<()> {
    let terms = if site.setting == 3 { &THREE_TERMS[..] } else { &FOUR_TERMS };
    let rate = scaled(builder, site.operand("rate")?, 1.0 / PI)?;
    let gain = scaled(builder, site.operand("gain")?, terms[0] * terms[0])?;
    // The square of the sine has the period π, so only the distance to the nearest multiple of that counts.
    let periods = builder.call("Mul", &[site.operand("x")?, &rate])?;
    // Rounding by `(periods + C) - C` is not portable: OpenVINO simplifies that expression to `periods`.
    let whole = builder.call("Round", &[&periods])?;
    let rest = builder.call("Sub", &[&periods, &whole])?;

    // The highest coefficient has gone into the gain.
    let square = builder.call("Mul", &[&rest, &rest])?;
    let mut sum = builder.call("Add", &[&square, &float(terms[1] / terms[0])])?;
    for term in &terms[2..] {
        let raised = builder.call("Mul", &[&sum, &square])?;
        sum = builder.call("Add", &[&raised, &float(term / terms[0])])?;
    }
    let sine = builder.call("Mul", &[&sum, &rest])?;
    let squared = builder.call("Mul", &[&sine, &sine])?;
    builder.call("Mul", &[&squared, &gain])?;
    builder.stands_for(site.root());
    Ok(())
}

fn scaled(builder: &mut Builder, operand: &Operand, factor: f32) -> Result<Operand> {
    let stored = fixed_floats(operand).ok_or_else(|| error!(Source, "a snake's factors must be constants"))?;
    let form = WeightForm::after(stored, "scaled", F32, stored.shape.clone());
    builder.weight(form, factor.to_bits(), &[stored], move |own| bytes_of(own[0].iter().map(|number| number * factor)))
}

#[cfg(all(test, feature = "runtime"))]
mod tests {
    use super::super::testing::*;

    #[test]
    fn it_is_close_to_the_sine_over_many_periods() {
        for_each_case(|case| {
            let nodes = format!(
                "x: [b, 3, n]; v = Mul(x, {}); u = Mul(rate[1, 3, 1], v); s = Sin(u); p = Pow(s, 2.0); y = Mul(p, gain[3, 1])",
                case.one_of(&["1.0", "9.0", "100.0"])
            );
            let shape = [case.size(0..3), 3, case.size(0..90)];
            let (terms, bound) = case.one_of(&[(3, 3e-4), (4, 2e-5)]);
            let error = case.rewritten(&nodes, &format!("fast-snake (model) terms={terms}"), "Sub").error(&shape);
            assert!(error < bound, "{nodes} {shape:?} {error}");
        });
    }
}
