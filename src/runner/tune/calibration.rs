//! Measures the ranges of the values that calibrated rewrites quantise.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::trials::Trials;
use crate::{
    Datum, Result,
    graph::{Graph, Operand, ValueId},
    plan::{
        Range, Ranges,
        apply::sites,
        rewrites::{Context, Rewrite, int8_conv::calibrated_values},
    },
    runner::{distance::Elements, made_up::run_within, part::up_to},
};

/// One session returns this many values, which bounds the memory.
const VALUES_AT_ONCE: usize = 48;
/// A bin holds the floats that agree in their sign, their exponent and the first four bits after it.
const BIN_SHIFT: u32 = 19;

#[derive(Default)]
pub(super) struct Calibration {
    /// The ranges of the sites of each module that has at least one calibrated site.
    pub ranges: FxHashMap<String, Vec<Option<Ranges>>>,
    /// The module of each site without ranges, by the reason.
    pub skipped_sites: BTreeMap<SkipReason, Vec<String>>,
}

/// Why a site has no ranges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SkipReason {
    AllZero,
    NotFinite,
    /// A run cannot return the values of a subgraph.
    InSubgraph,
}

pub(super) fn measure(trials: &Trials, graph: &Graph, rewrite: &'static Rewrite) -> Result<Calibration> {
    let (context, mut is_outer) = (Context::of(graph), graph.by_value(false));
    graph.body.nodes.iter().flat_map(|node| node.outputs.iter().flatten()).for_each(|&value| is_outer[value] = true);
    let mut by_module: BTreeMap<&str, Vec<Option<[ValueId; 2]>>> = BTreeMap::new();
    for site in sites(&context, rewrite, rewrite.values[0]) {
        let values = calibrated_values(&site, &context).filter(|[_, output]| is_outer[*output]);
        by_module.entry(site.root().source.module()).or_default().push(values);
    }
    let mut values: Vec<ValueId> = by_module.values().flatten().flatten().flatten().copied().collect();
    values.sort_unstable();
    values.dedup();

    let mut ranges = FxHashMap::default();
    for some in values.chunks(VALUES_AT_ONCE) {
        let engine = trials.start(up_to(graph, some.iter().copied().map(Operand::Value).collect()), &trials.options)?;
        let mut histograms = vec![Histogram::default(); some.len()];
        for sample in &trials.samples.tuning {
            for (histogram, (_, datum)) in histograms.iter_mut().zip(run_within(None, &engine, &sample.inputs)?) {
                histogram.add(&datum);
            }
        }
        ranges.extend(some.iter().zip(histograms).map(|(&value, histogram)| (value, histogram.best_range())));
    }
    let get_site_ranges = |values: Option<[ValueId; 2]>| {
        let [input, output] = values.ok_or(SkipReason::InSubgraph)?.map(|value| ranges[&value]);
        Ok(Ranges { input: input?, output: output? })
    };
    let mut calibration = Calibration::default();
    for (module, sites) in by_module {
        let mut module_ranges = Vec::new();
        for site_ranges in sites.into_iter().map(get_site_ranges) {
            if let Err(reason) = site_ranges {
                calibration.skipped_sites.entry(reason).or_default().push(module.to_owned());
            }
            module_ranges.push(site_ranges.ok());
        }
        if module_ranges.iter().any(Option::is_some) {
            calibration.ranges.insert(module.to_owned(), module_ranges);
        }
    }
    Ok(calibration)
}

#[derive(Clone)]
struct Histogram {
    counts: Vec<u64>,
    low: f32,
    high: f32,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { counts: vec![0; 1 << (32 - BIN_SHIFT)], low: 0.0, high: 0.0 }
    }
}

impl Histogram {
    fn add(&mut self, datum: &Datum) {
        let Datum::Tensor(tensor) = datum else { return };
        for number in Elements::of(tensor).into_iter().flat_map(Elements::reals).map(|number| number as f32) {
            self.counts[(number.to_bits() >> BIN_SHIFT) as usize] += 1;
            (self.low, self.high) = (self.low.min(number), self.high.max(number));
        }
    }

    /// The range with the least squared error: a narrower one has finer steps, and cuts off more.
    fn best_range(&self) -> Result<Range, SkipReason> {
        /// Other samples have other outliers, and those matter more to a network than their squares tell.
        const WEIGHT_OF_CUTS: f64 = 4.0;
        let middle =
            |bin: usize| f32::from_bits((bin as u32) << BIN_SHIFT | 1 << (BIN_SHIFT - 1)).clamp(self.low, self.high);
        let bins: Vec<(f32, u64)> = self
            .counts
            .iter()
            .enumerate()
            .filter(|(_, count)| **count > 0)
            .map(|(bin, count)| (middle(bin), *count))
            .collect();
        let cost = |Range { low, high }: &Range| {
            let rounding = f64::from((high - low) / 255.0).powi(2) / 12.0;
            let of_bin = |&(number, count): &(f32, u64)| match number - number.clamp(*low, *high) {
                // Zero is exact, and is most of what a `Relu` gives.
                _ if number.abs() < f32::MIN_POSITIVE => 0.0,
                0.0 => rounding * count as f64,
                cut => WEIGHT_OF_CUTS * f64::from(cut).powi(2) * count as f64,
            };
            bins.iter().map(of_bin).sum::<f64>()
        };
        let shares = || (4..=20).map(|twentieths| twentieths as f32 / 20.0);
        let ranges =
            shares().flat_map(|low| shares().map(move |high| Range { low: self.low * low, high: self.high * high }));
        if !(self.high - self.low).is_finite() || bins.iter().any(|(number, _)| !number.is_finite()) {
            return Err(SkipReason::NotFinite);
        }
        let best = ranges.min_by(|a, b| cost(a).total_cmp(&cost(b)));
        let best = best.map(|best| Range { low: shortened(best.low), high: shortened(best.high) });
        best.filter(|best| ((best.high - best.low) / 255.0).is_normal()).ok_or(SkipReason::AllZero)
    }
}

/// Four digits keep a plan readable.
fn shortened(number: f32) -> f32 {
    format!("{number:.3e}").parse().unwrap_or(number)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Tensor;

    fn range(numbers: Vec<f32>) -> Result<(f32, f32), SkipReason> {
        let mut histogram = Histogram::default();
        histogram.add(&Tensor::from(numbers).into());
        histogram.best_range().map(|range| (range.low, range.high))
    }

    #[test]
    fn a_range_holds_zero_and_cuts_off_only_a_rare_outlier() {
        let even: Vec<f32> = (1..=1_000_000).map(|step| step as f32 / 1e6).collect();
        assert_eq!(range(even.clone()), Ok((0.0, 1.0)));
        assert!(range([even, vec![2.0]].concat()).is_ok_and(|(_, high)| (1.0..1.8).contains(&high)));
        assert_eq!(range(vec![0.0]), Err(SkipReason::AllZero));
        assert_eq!([range(vec![1.0, f32::INFINITY]), range(vec![1.0, f32::NAN])], [Err(SkipReason::NotFinite); 2]);
    }
}
