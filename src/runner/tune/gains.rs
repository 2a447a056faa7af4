//! Tells from two profiles what a rewrite gains in each module.

use rustc_hash::FxHashMap;

use super::choices::Choice;
use crate::plan::rewrites::Kind;

/// A choice must save this share of its module's time, and this share of the whole run.
const LEAST_GAIN: f64 = 0.04;
const LEAST_SHARE: f64 = 2e-4;
/// A setting with fewer bits is kept only where it takes at most this share of the time of a more exact one.
const COARSER_MUST_TAKE: f64 = 0.93;

/// The seconds of each module's own operators in one run.
pub(super) type Times = FxHashMap<String, f64>;

pub(super) struct Gains {
    plain: Times,
    total: f64,
    /// For each operator of each module, the least time under the choices so far.
    least: FxHashMap<(String, &'static str), f64>,
}

fn time(times: &Times, choice: &Choice) -> f64 {
    times.get(&choice.module).copied().unwrap_or(0.0)
}

impl Gains {
    pub fn new(plain: Times) -> Self {
        Self { total: plain.values().sum(), plain, least: FxHashMap::default() }
    }

    pub fn matters(&self, choice: &Choice) -> bool {
        time(&self.plain, choice) > 2.0 * LEAST_SHARE * self.total
    }

    /// Keeps the choices that beat all earlier ones, and returns the share of a run that they save. `times` are with all of them.
    pub fn keep_faster(&mut self, choices: &mut Vec<Choice>, times: &Times) -> f64 {
        // One module's time is noisy, so modules with the same operator share their figure.
        let mut sums: FxHashMap<String, (f64, f64)> = FxHashMap::default();
        for choice in choices.iter() {
            let (before, after) = sums.entry(choice.likeness.clone()).or_default();
            (*before, *after) = (*before + time(&self.plain, choice), *after + time(times, choice));
        }
        choices.retain_mut(|choice| {
            let (before, (all_before, all_after)) = (time(&self.plain, choice), sums[&choice.likeness]);
            let (after, least) = (
                before * all_after / all_before,
                self.least.entry((choice.module.clone(), choice.operator)).or_insert(before),
            );
            let needed = if choice.rewrite.kind == Kind::Exact || *least == before { 1.0 } else { COARSER_MUST_TAKE };
            choice.gain = before - after;
            let is_faster =
                choice.gain > (LEAST_GAIN * before).max(LEAST_SHARE * self.total) && after < needed * *least;
            *least = if is_faster { after } else { *least };
            is_faster
        });
        choices.iter().fold(0.0, |sum, choice| sum + choice.gain) / self.total
    }
}
