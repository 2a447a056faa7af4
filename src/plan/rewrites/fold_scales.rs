//! `fold-scales`: constant factors and terms beside a convolution go into its weights.
//!
//! Those that cannot become a `BatchNormalization`, which stays in the blocked layout of the convolutions around it.

use std::sync::Arc;

use super::{Context, Kind, Rewrite, Rule, Site, convolution::Convolution, fixed_floats};
use crate::{
    ElementType::F32,
    Result,
    graph::{Node, Operand, Stored},
    plan::builder::{Builder, WeightForm, bytes_of, float, literal},
};

pub(super) static REWRITE: Rewrite = Rewrite::plain("fold-scales", Kind::Fold, RULES);

const RULES: &[Rule] = &[
    Rule::new(
        "c = Conv(x, w) | ConvTranspose(x, w); Add(Mul(c, factor), term) | Mul(c, factor) | Add(c, term)",
        |site, _| Fold::behind(site).is_some(),
        |builder, site| Fold::behind(site).map_or(Ok(()), |fold| fold.replace(builder, site)),
    ),
    Rule::new(
        "Conv(Add(Mul(x, factor), term) | Mul(x, factor) | Add(x, term), w)",
        |site, context| Fold::before(site, context).is_some(),
        |builder, site| Fold::before(site, builder.context).map_or(Ok(()), |fold| fold.replace(builder, site)),
    ),
    Rule::new("Add(Mul(x, factor), term)", |site, context| channels_between(site, context).is_some(), as_norm),
];

/// A factor and a term, each one number or one for each channel.
#[derive(Clone, Copy)]
struct Affine<'g> {
    factor: Option<&'g Arc<Stored>>,
    term: Option<&'g Arc<Stored>>,
}

impl<'g> Affine<'g> {
    fn of(site: &Site<'g>, rank: usize, channels: usize) -> Option<Self> {
        let by_channel = |name: &str| {
            let Some(operand) = site.found.operand(name) else { return Some(None) };
            let stored = fixed_floats(operand).filter(|stored| stored.shape.len() <= rank)?;
            let is_by_channel =
                stored.shape.iter().rev().nth(rank - 2) == Some(&channels) && stored.count() == channels;
            (stored.count() == 1 || is_by_channel).then_some(Some(stored))
        };
        Some(Self { factor: by_channel("factor")?, term: by_channel("term")? })
    }
}

struct Fold<'g> {
    convolution: Convolution<'g>,
    affine: Affine<'g>,
    is_before: bool,
}

/// What the weights of a fold are computed from.
#[derive(Clone, Copy, Hash)]
struct Layout {
    /// The first two sizes of the kernel, and the elements of its window.
    rows: usize,
    columns: usize,
    window: usize,
    groups: usize,
    is_transposed: bool,
    is_before: bool,
}

impl<'g> Fold<'g> {
    fn behind(site: &Site<'g>) -> Option<Self> {
        let convolution = Convolution::of(site.found.node("Conv").or(site.found.node("ConvTranspose"))?)?;
        let affine = Affine::of(site, convolution.kernel.shape.len(), convolution.out_channels())?;
        Some(Self { convolution, affine, is_before: false })
    }

    /// Padding adds zeros that the term has not reached. A constant may also give `x` its channels by broadcasting.
    fn before(site: &Site<'g>, context: &Context) -> Option<Self> {
        let convolution = Convolution::of(site.root())?;
        let (rank, channels) = (convolution.kernel.shape.len(), convolution.kernel.shape[1] * convolution.groups());
        let affine =
            Affine::of(site, rank, channels).filter(|affine| affine.term.is_none() || !convolution.is_padded())?;
        let sizes = context.sizes(site.found.operand("x")?)?;
        (sizes.len() == rank && sizes[1] == Some(channels)).then_some(Self { convolution, affine, is_before: true })
    }

    fn replace(&self, builder: &mut Builder, site: &Site) -> Result<()> {
        let Convolution { node, kernel, bias, .. } = self.convolution;
        let layout = Layout {
            rows: kernel.shape[0],
            columns: kernel.shape[1],
            window: kernel.shape[2..].iter().product(),
            groups: self.convolution.groups(),
            is_transposed: node.op.is("ConvTranspose"),
            is_before: self.is_before,
        };
        let [zero, one] = [0.0, 1.0].map(|number| Arc::new(Stored::floats(Vec::new(), &[number])));
        let sources =
            [kernel, bias.unwrap_or(&zero), self.affine.factor.unwrap_or(&one), self.affine.term.unwrap_or(&zero)];
        let channels = self.convolution.out_channels();
        let bias =
            builder.weight(WeightForm::after(kernel, "bias", F32, [channels]), layout, &sources, move |own| {
                layout.bias(own, channels)
            })?;
        let form = WeightForm::after(kernel, "scaled", F32, kernel.shape.clone());
        let kernel = match self.affine.factor {
            Some(factor) => {
                builder.weight(form, layout, &[kernel, factor], move |own| layout.kernel(&own[0], &own[1]))?
            }
            None => site.operand("w")?.clone(),
        };
        builder.source = node.source.clone();
        builder.call_like(node, &[site.operand("x")?, &kernel, &bias])?;
        builder.stands_for(site.root());
        Ok(())
    }
}

fn of_channel(numbers: &[f32], channel: usize) -> f32 {
    numbers[channel % numbers.len()]
}

impl Layout {
    /// For a window of the kernel, the channel on the side of the factor.
    fn channel(self, window: usize) -> usize {
        let (row, column) = (window / self.columns, window % self.columns);
        match self.is_before != self.is_transposed {
            true => row / (self.rows / self.groups) * self.columns + column,
            false => row,
        }
    }

    fn kernel(self, kernel: &[f32], factor: &[f32]) -> Vec<u8> {
        let windows = kernel.chunks(self.window).enumerate();
        bytes_of(
            windows.flat_map(|(place, taps)| taps.iter().map(move |tap| tap * of_channel(factor, self.channel(place)))),
        )
    }

    /// The sources are the kernel, the bias, the factor and the term.
    fn bias(self, sources: &[Vec<f32>], channels: usize) -> Vec<u8> {
        let [kernel, bias, factor, term] = [0, 1, 2, 3].map(|place| &sources[place]);
        if !self.is_before {
            return bytes_of(
                (0..channels).map(|own| of_channel(bias, own) * of_channel(factor, own) + of_channel(term, own)),
            );
        }
        let mut sums: Vec<f64> = (0..channels).map(|own| of_channel(bias, own).into()).collect();
        for (place, taps) in kernel.chunks(self.window).enumerate() {
            sums[place / self.columns] +=
                taps.iter().copied().map(f64::from).sum::<f64>() * f64::from(of_channel(term, self.channel(place)));
        }
        bytes_of(sums.into_iter().map(|sum| sum as f32))
    }
}

/// The channels of an image that is scaled and shifted, unless a convolution beside it can take that over.
fn channels_between(site: &Site, context: &Context) -> Option<usize> {
    let x = site.found.operand("x").filter(|x| x.value().is_some())?;
    let channels = context.sizes(x).filter(|sizes| sizes.len() == 4)?[1]?;
    let is_scaled = |maker: &Node| (maker.op.is("Add") || maker.op.is("Mul")) && maker.constants().next().is_some();
    if context.edges.producers[x.value()?].is_some_and(is_scaled) {
        return None;
    }
    let takes_it = |reader: &Node| reader.op.is("Conv") && Convolution::of(reader).is_some_and(|own| !own.is_padded());
    Affine::of(site, 4, channels)
        .filter(|_| channels > 0 && !context.only_reader(site.root()).is_some_and(takes_it))
        .map(|_| channels)
}

fn as_norm<'g>(builder: &mut Builder<'_, 'g>, site: &Site<'g>) -> Result<()> {
    let Some(channels) = channels_between(site, builder.context) else { return Ok(()) };
    let mut spread = |name: &str| -> Result<Operand> {
        let stored = fixed_floats(site.operand(name)?).ok_or_else(|| error!(Source, "the {name} is no constant"))?;
        let form = WeightForm::after(stored, "by_channel", F32, [channels]);
        builder
            .weight(form, (), &[stored], move |own| bytes_of((0..channels).map(|channel| of_channel(&own[0], channel))))
    };
    let (factor, term) = (spread("factor")?, spread("term")?);
    let [mean, variance] = [0.0, 1.0].map(|number| literal(Stored::floats(vec![channels], &vec![number; channels])));
    builder.call_with(
        "BatchNormalization",
        &[site.operand("x")?, &factor, &term, &mean, &variance],
        [("epsilon", float(0.0))],
    )?;
    builder.stands_for(site.root());
    Ok(())
}

#[cfg(all(test, feature = "runtime"))]
mod tests {
    use super::super::testing::*;

    #[test]
    fn it_keeps_the_values_wherever_the_constants_stand() {
        for_each_case(|case| {
            let (groups, pad) = (case.size(1..3), case.size(0..2));
            let operator = case.one_of(&["Conv", "ConvTranspose"]);
            let kernel = if operator == "Conv" { format!("6, {}", 4 / groups) } else { format!("4, {}", 6 / groups) };
            let mut affine = |x: &str, y: &str, channels: usize| {
                let shapes =
                    ["1".to_owned(), format!("{channels}, 1, 1"), format!("1, {channels}, 1, 1"), "1, 1, 1".into()];
                let [factor, term] = [0, 1].map(|_| shapes[case.size(0..4)].clone());
                match case.size(0..3) {
                    0 => format!("{y} = Mul(f{y}[{factor}], {x})"),
                    1 => format!("{y} = Add({x}, t{y}[{term}])"),
                    _ => format!("m{y} = Mul({x}, f{y}[{factor}]); {y} = Add(t{y}[{term}], m{y})"),
                }
            };
            let (before, behind, again) = (affine("x", "a", 4), affine("c", "d", 6), affine("d", "y", 6));
            let nodes = format!(
                "x: [b, 4, h, w]; {before}; c = {operator}(a, w[{kernel}, 3, 2]{}, group={groups}, pads=[{pad}, 0, 0, {pad}]); {behind}; {again}",
                case.one_of(&["", ", b[6]"])
            );
            let shape = [case.size(0..3), 4, case.size(3..9), case.size(2..9)];
            let model = case.rewritten(&nodes, "fold-scales (model)", operator);
            assert!(model.operators.last().is_some_and(|last| last == operator), "{nodes} {:?}", model.operators);
            let error = model.error(&shape);
            assert!(error < 1e-5, "{nodes} {shape:?} {error}");
        });
    }

    #[test]
    fn a_constant_along_another_axis_stays() {
        for_each_case(|case| {
            let model = case.rewritten(
                "x: [b, 3, 3, 3]; c = Conv(x, w[3, 3, 1, 1]); y = Mul(c, f[3])",
                "fold-scales (model)",
                "Mul",
            );
            assert_eq!(model.error(&[2, 3, 3, 3]), 0.0);
        });
    }
}
