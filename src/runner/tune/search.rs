//! The steps of tuning.

mod cuda;

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use rustc_hash::FxHashMap;

pub(super) use self::cuda::MIN_TOLERANCE_FOR_F16;
use super::{
    calibration::{self, SkipReason},
    choices::{Catalogue, Choice},
    gains::Gains,
    sensitivity,
    trials::{Error, On, Trials},
};
use crate::{
    Device, ErrorKind, Plan, Result,
    graph::Graph,
    plan::{
        apply::prepare,
        rewrites::{ALL, Kind, Rewrite},
    },
    runner::{console::note, distance::shown},
};

/// A plan must take at most this share of the time. A smaller gain is within the noise of timing.
pub(super) const SLOWEST_PLAN: f64 = 0.97;
/// Below this tolerance, integer quantization is not tried.
pub(super) const LEAST_ERROR_OF_INTEGERS: f64 = 4e-3;
/// How long the search for each module's error may take in all.
const SENSITIVITY: Duration = Duration::from_secs(110);
/// However alike the samples are, their error stays this far below the bound.
const MARGIN: f64 = 1.05;
/// These are shares of the bound: for a fold in one module, for all folds, and for modules that are not worth telling apart.
const MOST_ERROR_OF_FOLD: f64 = 0.15;
const MOST_ERROR_OF_FOLDS: f64 = 0.8;
const NEGLIGIBLE: f64 = 0.125;
const MOST_TRIES_OF_FOLD: usize = 3;
const MOST_PICKS: usize = 7;
/// The shares of the bound that the first pick and the later ones aim at. The first knows only estimated errors.
const FIRST_AIM: f64 = 0.85;
const LATER_AIM: f64 = 0.98;

#[derive(Default)]
pub(super) struct Outcome {
    pub found: Option<Found>,
    /// The seconds of a run without a plan.
    pub plain_time: f64,
    /// The choices that would have gained time, and were left out for their error.
    pub too_coarse: Vec<Choice>,
    /// The module of each convolution that could not be calibrated, by the reason.
    pub skipped_sites: BTreeMap<SkipReason, Vec<String>>,
}

pub(super) struct Found {
    pub plan: Plan,
    pub choices: Vec<Choice>,
    pub time: f64,
    pub error: Error,
    pub held_back: Error,
}

/// The plans within the tolerance, and the choices that they were picked from.
struct Candidates {
    plans: Vec<Found>,
    choices: Vec<Choice>,
}

pub(super) struct Search<'a> {
    trials: &'a Trials,
    bound: f64,
    device: Device,
    catalogue: Catalogue,
    /// The folds that have been kept. Every later trial has them.
    folds: Vec<Choice>,
    /// The folds that have been left for their error.
    coarse_folds: Vec<Choice>,
    /// The square of the kept folds' error, which is no part of any other choice's cost.
    cost_of_folds: f64,
    started: Instant,
}

impl<'a> Search<'a> {
    pub fn new(trials: &'a Trials, bound: f64, device: Device) -> Self {
        Self {
            trials,
            bound,
            device,
            catalogue: Catalogue::default(),
            folds: Vec::new(),
            coarse_folds: Vec::new(),
            cost_of_folds: 0.0,
            started: Instant::now(),
        }
    }

    pub fn run(mut self) -> Result<Outcome> {
        for fold in ALL.into_iter().filter(|rewrite| rewrite.kind == Kind::Fold) {
            // The cheapest setting comes first, and a more exact one gets the modules that are left.
            for &setting in fold.values.iter().rev() {
                self.add_fold(fold, setting)?;
            }
        }
        self.drop_slow_folds()?;
        let Candidates { plans, choices } =
            if matches!(self.device, Device::Cuda(_)) { self.search_on_cuda()? } else { self.search_by_profile()? };
        let mut outcome = self.fastest(plans)?;

        let taken = outcome.found.as_ref().map_or(&[][..], |found| &found.choices);
        let best = sensitivity::pick(&choices, f64::INFINITY);
        let is_taken = |choice: &Choice| {
            taken.iter().any(|own| {
                (&own.module, own.operator) == (&choice.module, choice.operator)
                    && !own.rewrite.kind.replaces_formulas()
            })
        };
        outcome.too_coarse =
            best.into_iter().filter(|choice| !is_taken(choice)).chain(&self.coarse_folds).cloned().collect();
        outcome.skipped_sites = self.catalogue.calibration.skipped_sites;
        Ok(outcome)
    }

    fn search_by_profile(&mut self) -> Result<Candidates> {
        let mut groups = self.gains()?;
        let started = Instant::now();
        for place in 0..groups.len() {
            let time = SENSITIVITY.saturating_sub(started.elapsed()) / (groups.len() - place) as u32;
            self.progress(format!(
                "Measuring the error of {} in {} modules",
                names(&groups[place]),
                groups[place].len()
            ));
            self.measure_costs(&mut groups[place], time)?;
        }
        let choices = groups.concat();
        let exact: Vec<Choice> = choices.iter().filter(|choice| choice.rewrite.kind == Kind::Exact).cloned().collect();
        let mut candidates = vec![self.within_bound(&choices)?];
        if exact.len() < choices.len() && !exact.is_empty() {
            candidates.push(self.within_bound(&exact)?);
        }
        if !choices.is_empty() {
            candidates.push(self.within_bound(&[])?);
        }
        Ok(Candidates { plans: candidates.into_iter().flatten().collect(), choices })
    }

    fn progress(&self, text: String) {
        note(format!("[{:>3} s] {text}", self.started.elapsed().as_secs()));
    }

    fn plan<'c>(&'c self, choices: impl IntoIterator<Item = &'c Choice>) -> Plan {
        self.catalogue.plan(self.folds.iter().chain(choices))
    }

    fn prepared_graph(&self) -> Result<Graph> {
        let mut graph = self.trials.rewritten(&self.plan([]))?;
        prepare(&mut graph).map(|()| graph)
    }

    /// A rewrite that ONNX Runtime cannot load on this device costs without end.
    fn measure_costs(&self, choices: &mut [Choice], time: Duration) -> Result<()> {
        let is_exact = choices.iter().all(|choice| matches!(choice.rewrite.kind, Kind::Fold | Kind::Exact));
        let negligible = (NEGLIGIBLE * self.bound).powi(2);
        let mut cost_of = |group: &[Choice]| {
            let error = if_it_runs(self.trials.error(&self.plan(group), On::Few))?;
            Ok(error.map_or(f64::INFINITY, |error| (error.mean.powi(2) - self.cost_of_folds).max(0.0)))
        };
        let harmless = if is_exact { 0.0 } else { (self.bound / 2.0).powi(2) };
        sensitivity::measure(choices, negligible, harmless, self.trials.adjust_timeout(time), &mut cost_of)
    }

    /// Adds a fold in the modules where it changes the result little.
    fn add_fold(&mut self, fold: &'static Rewrite, setting: u32) -> Result<()> {
        let mut choices = self.catalogue.choices(&self.prepared_graph()?, fold, setting);
        self.coarse_folds.retain(|choice| choice.rewrite.name != fold.name);
        let count = choices.len();
        self.measure_costs(&mut choices, SENSITIVITY / 6)?;
        self.coarse_folds
            .extend(choices.extract_if(.., |choice| choice.cost > (MOST_ERROR_OF_FOLD * self.bound).powi(2)));
        let is_within = |error: Error| error.mean + error.doubt <= MOST_ERROR_OF_FOLDS * self.bound;
        // Small errors may add up to too much, and a few modules then tend to make most of it.
        choices.sort_by(|a, b| a.cost.total_cmp(&b.cost));
        for _ in 0..MOST_TRIES_OF_FOLD {
            if choices.is_empty() {
                break;
            }
            if if_it_runs(self.trials.error(&self.plan(&choices), On::Tuning))?.is_some_and(is_within) {
                self.progress(format!(
                    "{} is exact enough in {} of {count} modules",
                    name(fold, setting),
                    choices.len()
                ));
                return self.keep_folds([self.folds.clone(), choices].concat());
            }
            self.coarse_folds.extend(choices.split_off(choices.len() * 3 / 4));
        }
        self.coarse_folds.extend(choices);
        Ok(())
    }

    fn keep_folds(&mut self, folds: Vec<Choice>) -> Result<()> {
        self.folds = folds;
        self.cost_of_folds = self.trials.error(&self.plan([]), On::Few)?.mean.powi(2);
        Ok(())
    }

    /// One fold may gain only beside another, so each is timed by leaving it out.
    fn drop_slow_folds(&mut self) -> Result<()> {
        let mut names: Vec<&str> = self.folds.iter().map(|choice| choice.rewrite.name).collect();
        names.dedup();
        for name in names {
            let others: Vec<Choice> = self.folds.iter().filter(|choice| choice.rewrite.name != name).cloned().collect();
            let times = self.trials.times(&[&self.catalogue.plan(&others), &self.plan([])])?;
            self.progress(format!("With {name} it is {:.2} times as fast as without", times[0] / times[1]));
            if times[0] < SLOWEST_PLAN * times[1] {
                self.keep_folds(others)?;
            }
        }
        Ok(())
    }

    fn has_enough_labels(&self) -> bool {
        self.trials.find_undersampled_output(self.bound).is_none()
    }

    fn is_worth_trying(&self, rewrite: &Rewrite) -> bool {
        match (rewrite.kind, self.device) {
            (Kind::Exact, Device::Cpu) => true,
            (Kind::Quantized, Device::Cpu) => self.bound >= LEAST_ERROR_OF_INTEGERS && self.has_enough_labels(),
            _ => false,
        }
    }

    /// The choices that gain time: the exact ones in one group, and the others by rewrite and setting.
    fn gains(&mut self) -> Result<Vec<Vec<Choice>>> {
        let (graph, mut gains) = (self.prepared_graph()?, Gains::new(self.trials.module_times(&self.plan([]))?));
        let (mut exact, mut groups): (Vec<Choice>, Vec<Vec<Choice>>) = Default::default();
        let mut rewrites: Vec<_> = ALL.into_iter().filter(|rewrite| self.is_worth_trying(rewrite)).collect();
        rewrites.sort_by_key(|rewrite| rewrite.kind != Kind::Exact);
        for rewrite in rewrites {
            if rewrite.is_calibrated {
                self.catalogue.calibration = calibration::measure(self.trials, &graph, rewrite)?;
            }
            for &setting in rewrite.values {
                let mut choices = self.catalogue.choices(&graph, rewrite, setting);
                // A calibrated choice also keeps the values between its neighbours in 8 bits.
                choices.retain(|choice| rewrite.is_calibrated || gains.matters(choice));
                let count = choices.len();
                if count == 0 {
                    continue;
                }
                let Some(times) = if_it_runs(self.trials.module_times(&self.plan(&choices)))? else { continue };
                let share = 100.0 * gains.keep_faster(&mut choices, &times);
                let (name, kept) = (name(rewrite, setting), choices.len());
                self.progress(format!(
                    "{name} is fastest so far in {kept} of {count} modules, where it saves {share:.0}% of a run"
                ));
                if rewrite.kind == Kind::Exact {
                    exact.retain(|earlier| choices.iter().all(|choice| choice.module != earlier.module));
                    exact.extend(choices);
                } else {
                    groups.push(choices);
                }
            }
        }
        // Neighbours in a run tend to matter alike, which lets halving end early.
        let mut order = FxHashMap::default();
        graph.body.for_each_node(&mut |node| {
            let next = order.len();
            order.entry(node.source.module()).or_insert(next);
        });
        exact.sort_by_key(|choice| order.get(&*choice.module).copied());
        groups.insert(0, exact);
        groups.retain(|group| !group.is_empty());
        Ok(groups)
    }

    /// The pick with the most gain that is within the bound, on the samples to tune on with their doubt, and on the others.
    fn within_bound(&self, choices: &[Choice]) -> Result<Option<Found>> {
        let (mut best, mut tried): (Option<Found>, Vec<(usize, f64)>) = (None, Vec::new());
        let (mut budget, mut passing, mut failing) = ((FIRST_AIM * self.bound).powi(2), 0.0, f64::INFINITY);
        for _ in 0..MOST_PICKS {
            let picked = sensitivity::pick(choices, budget);
            let (spent, gain) =
                picked.iter().fold((0.0, 0.0), |(spent, gain), own| (spent + own.cost, gain + own.gain));
            let plan = self.plan(picked.iter().copied());
            if plan.lines.is_empty() && plan.cuda_options.is_empty() || tried.contains(&(picked.len(), gain)) {
                break;
            }
            tried.push((picked.len(), gain));
            let error = self.trials.error(&plan, On::Tuning)?;
            let mut reach = (error.mean + error.doubt).max(MARGIN * error.mean);
            let held_back = if reach <= self.bound { self.trials.error(&plan, On::HeldBack)? } else { error };
            reach = reach.max(held_back.mean + held_back.doubt / 2.0);
            self.progress(format!(
                "The error is {} with {} of the rewrites",
                shown(error.mean),
                self.folds.len() + picked.len()
            ));
            if reach <= self.bound {
                let choices = self.folds.iter().chain(picked).cloned().collect();
                (best, passing) = (Some(Found { plan, choices, time: 0.0, error, held_back }), budget.min(spent));
            } else {
                failing = spent;
            }
            // The next budget lies between the one that has passed and the one that has failed.
            let guess = spent * (LATER_AIM * self.bound / reach).powi(2).clamp(1e-3, 1e3);
            budget =
                if passing < guess && guess < failing { guess } else { f64::midpoint(passing, failing.min(f64::MAX)) };
        }
        Ok(best)
    }

    fn fastest(&self, candidates: Vec<Found>) -> Result<Outcome> {
        self.progress("Timing".into());
        let plain = Plan::default();
        let plans: Vec<&Plan> = [&plain].into_iter().chain(candidates.iter().map(|found| &found.plan)).collect();
        let times = self.trials.times(&plans)?;
        let timed = candidates.into_iter().zip(&times[1..]).map(|(found, &time)| Found { time, ..found });
        let Some(mut found) =
            timed.min_by(|a, b| a.time.total_cmp(&b.time)).filter(|found| found.time < SLOWEST_PLAN * times[0])
        else {
            return Ok(Outcome { found: None, plain_time: times[0], ..Outcome::default() });
        };
        // The best of several has had luck on its side, so the figures come from a timing of their own.
        let times = self.trials.times(&[&plain, &found.plan])?;
        found.time = times[1];
        Ok(Outcome {
            found: Some(found).filter(|found| found.time < SLOWEST_PLAN * times[0]),
            plain_time: times[0],
            ..Outcome::default()
        })
    }
}

/// ONNX Runtime may lack a rewrite's kernel for this device. A full disk says nothing about the rewrite, and ends the search.
fn if_it_runs<T>(trial: Result<T>) -> Result<Option<T>> {
    match trial {
        Err(error) if error.kind() == ErrorKind::Io => Err(error),
        trial => Ok(trial.ok()),
    }
}

pub(super) fn name(rewrite: &Rewrite, setting: u32) -> String {
    if rewrite.key.is_empty() { rewrite.name.into() } else { format!("{} {}={setting}", rewrite.name, rewrite.key) }
}

fn names(group: &[Choice]) -> String {
    if group[0].rewrite.kind == Kind::Exact {
        "the exact rewrites".into()
    } else {
        name(group[0].rewrite, group[0].setting)
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::if_it_runs;

    #[test]
    fn a_missing_kernel_skips_a_rewrite_and_a_full_disk_is_an_error() {
        assert!(matches!(if_it_runs::<()>(Err(error!(Runtime, "no kernel"))), Ok(None)));
        assert!(if_it_runs::<()>(Err(io::Error::from(io::ErrorKind::StorageFull).into())).is_err());
    }
}
