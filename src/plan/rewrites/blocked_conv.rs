//! `blocked-conv`: a convolution of one axis written with two, which gives it ONNX Runtime's blocked kernels.

use super::{Kind, Rewrite, Rule, Site, convolution::Convolution};
use crate::{
    ElementType::F32,
    Result,
    graph::Operand,
    plan::builder::{Builder, WeightForm, bytes_of, int, ints},
};

pub(super) static REWRITE: Rewrite =
    Rewrite::plain("blocked-conv", Kind::Exact, &[Rule::new("Conv(x, w)", |site, _| lists(site).is_some(), replace)]);

/// The attributes of the window with an axis of one element before its own.
fn lists(site: &Site) -> Option<[(&'static str, Operand); 3]> {
    let convolution =
        Convolution::of(site.root()).filter(|own| own.kernel.shape.len() == 3 && own.auto_pad().is_none())?;
    let (pads, strides) = (convolution.list("pads", 2, 0)?, convolution.list("strides", 1, 1)?);
    let dilations = convolution.list("dilations", 1, 1)?;
    Some([
        ("pads", ints(&[0, pads[0], 0, pads[1]])),
        ("strides", ints(&[1, strides[0]])),
        ("dilations", ints(&[1, dilations[0]])),
    ])
}

fn replace<'g>(builder: &mut Builder<'_, 'g>, site: &Site<'g>) -> Result<()> {
    let convolution = Convolution::at(site.root())?;
    let (kernel, axes) = (convolution.kernel, [("axes", ints(&[2]))]);
    let form = WeightForm::after(kernel, "plane", F32, [kernel.shape[0], kernel.shape[1], 1, kernel.shape[2]]);
    let kernel = builder.weight(form, (), &[kernel], |own| bytes_of(own[0].iter().copied()))?;
    let x = builder.call_with("Unsqueeze", &[convolution.x], axes.clone())?;
    let inputs: Vec<&Operand> = [&x, &kernel].into_iter().chain(site.root().inputs.iter().skip(2).flatten()).collect();
    let attributes = lists(site).into_iter().flatten().chain([("group", int(convolution.groups() as i64))]);
    let y = builder.call_with("Conv", &inputs, attributes)?;
    builder.call_with("Squeeze", &[&y], axes)?;
    builder.stands_for(site.root());
    Ok(())
}

#[cfg(all(test, feature = "runtime"))]
mod tests {
    use super::super::testing::*;

    #[test]
    fn it_gives_the_convolution_at_any_length() {
        for_each_case(|case| {
            let (groups, channels) = (case.size(1..3), case.one_of(&[1, 3, 16]));
            let [taps, stride, dilation] = [0; 3].map(|_| case.size(1..5));
            let nodes = format!(
                "x: [b, {}, n]; y = Conv(x, w[16, {channels}, {taps}], b[16], group={groups}, strides=[{stride}], dilations=[{dilation}], pads=[{}, {}])",
                groups * channels,
                case.size(0..4),
                case.size(0..4)
            );
            let shape = [case.size(0..3), groups * channels, case.size(1..40)];
            let error = case.rewritten(&nodes, "blocked-conv (model)", "Unsqueeze").error(&shape);
            assert!(error < 1e-5, "{nodes} {shape:?} {error}");
        });
    }
}
