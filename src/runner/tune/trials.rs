//! Runs a model under trial plans, and measures their error and their time.

use std::{
    cell::RefCell,
    thread,
    time::{Duration, Instant},
};

use rustc_hash::FxHashMap;

use super::{
    labels::{LabelOutput, find_label_outputs},
    samples::{Sample, Samples},
};
use crate::{
    Device, Options, Plan, Result,
    error::Context,
    graph::Graph,
    runner::{distance, made_up::run_within, verify::compare::says_something},
    runtime::{Engine, Named, RUNS_BEFORE_CAPTURE, Spool},
};

/// The samples that are timed, and those on which one group of modules is tried, take about this long together.
const SHORT_RUN: Duration = Duration::from_millis(200);
const MOST_SHORT_SAMPLES: usize = 6;
/// Timing goes on for this long for each contender, and for this many rounds at least.
const TIMING: Duration = Duration::from_millis(700);
const FEWEST_TURNS: usize = 7;
/// A session's threads go on spinning for about this long after a run, and would slow the next contender.
const SPINNING: Duration = Duration::from_millis(50);

pub(super) struct Trials {
    pub graph: Graph,
    pub samples: Samples,
    pub options: Options,
    pub label_outputs: Vec<LabelOutput>,
    /// What the model gives without a plan, for the samples to tune on and for the others.
    expected: Vec<Named<'static>>,
    expected_held_back: Vec<Named<'static>>,
    /// How many of the first samples make a short run.
    short: usize,
    /// It keeps the rewritten weights from one trial to the next.
    spool: RefCell<Spool>,
    /// Replaces every measurement of time, which makes the search deterministic. Only tests set it.
    cost_model: Option<CostModel>,
}

/// Returns the seconds that each module of a rewritten graph takes in one run.
pub(super) type CostModel = fn(&Graph) -> FxHashMap<String, f64>;

/// The error of the worst output.
#[derive(Clone, Copy, Default)]
pub(super) struct Error {
    pub mean: f64,
    /// How far the mean of other samples may well lie from this one: twice its standard error.
    pub doubt: f64,
}

#[derive(Clone, Copy)]
pub(super) enum On {
    Few,
    Tuning,
    HeldBack,
}

fn run(engine: &Engine, sample: &Sample) -> Result<Named<'static>> {
    run_within(None, engine, &sample.inputs).in_file(&sample.path)
}

impl Trials {
    pub fn new(graph: Graph, samples: Samples, options: Options) -> Result<Self> {
        // Each list has a session of its own, as in the trials, so that random operators draw the same numbers.
        let run_all = |samples: &[Sample]| -> Result<_> {
            let (engine, started) = (Engine::of_graph(graph.clone(), &options)?, Instant::now());
            let outputs = samples.iter().map(|sample| run(&engine, sample)).collect::<Result<Vec<_>>>()?;
            Ok((outputs, started.elapsed() / samples.len() as u32))
        };
        let ((expected, each), (expected_held_back, _)) = (run_all(&samples.tuning)?, run_all(&samples.held_back)?);
        if !expected.iter().flatten().any(|(_, datum)| says_something(datum)) {
            bail!(
                Usage,
                "the outputs are empty or all NaN for every sample, so no error can be measured; give other samples"
            );
        }
        let short = (SHORT_RUN.div_duration_f64(each) as usize).clamp(1, MOST_SHORT_SAMPLES.min(expected.len()));
        let spool = RefCell::new(Spool::new(&options)?);
        let label_outputs = find_label_outputs(&graph, &expected);
        Ok(Self {
            graph,
            samples,
            options,
            label_outputs,
            expected,
            expected_held_back,
            short,
            spool,
            cost_model: None,
        })
    }

    #[cfg(test)]
    pub fn with_cost_model(self, cost_model: CostModel) -> Self {
        Self { cost_model: Some(cost_model), short: MOST_SHORT_SAMPLES.min(self.expected.len()), ..self }
    }

    /// The timeout of a search step. With a cost model there is none.
    pub fn adjust_timeout(&self, timeout: Duration) -> Duration {
        if self.cost_model.is_some() { Duration::MAX } else { timeout }
    }

    pub fn rewritten(&self, plan: &Plan) -> Result<Graph> {
        let mut graph = self.graph.clone();
        plan.rewrite(&mut graph, &[]).map(|_| graph)
    }

    pub fn start(&self, mut graph: Graph, options: &Options) -> Result<Engine> {
        self.spool.borrow_mut().fill(&mut graph)?;
        Engine::of_graph(graph, options)
    }

    fn get_plan_options(&self, plan: &Plan) -> Options {
        self.options.clone().with_provider_options_of(plan)
    }

    /// A session as a program would run it, which on CUDA has captured its graphs.
    fn start_for_timing(&self, plan: &Plan) -> Result<Engine> {
        let mut graph = self.rewritten(plan)?;
        self.spool.borrow_mut().fill(&mut graph)?;
        let engine = Engine::for_repeated_runs(graph, &self.get_plan_options(plan))?;
        if engine.get_replay_stats().is_some() {
            (0..RUNS_BEFORE_CAPTURE).try_for_each(|_| self.run_short(&engine))?;
        }
        Ok(engine)
    }

    /// It is infinite if a run fails, or gives other shapes.
    pub fn error(&self, plan: &Plan, on: On) -> Result<Error> {
        let (samples, expected) = match on {
            On::Few => (&self.samples.tuning[..self.short], &self.expected),
            On::Tuning => (&self.samples.tuning[..], &self.expected),
            On::HeldBack => (&self.samples.held_back[..], &self.expected_held_back),
        };
        let engine = self.start(self.rewritten(plan)?, &self.get_plan_options(plan))?;
        let mut by_output = vec![Vec::new(); self.graph.outputs.len()];
        for (sample, expected) in samples.iter().zip(expected) {
            let found = run(&engine, sample).unwrap_or_default();
            for (place, errors) in by_output.iter_mut().enumerate() {
                let error =
                    found.get(place).and_then(|(_, found)| distance::compute_output_error(&expected[place].1, found));
                errors.push(error.filter(|error| !error.is_nan()).unwrap_or(f64::INFINITY));
            }
        }
        let mut errors: Vec<Error> = by_output.iter().map(|errors| Error::of(errors)).collect();
        if matches!(on, On::Tuning) && plan.reduces_precision() {
            for output in &self.label_outputs {
                let Error { mean, doubt } = &mut errors[output.index];
                *doubt = doubt.max(output.compute_upper_bound(*mean) - *mean);
            }
        }
        Ok(errors.into_iter().fold(Error::default(), Error::worst))
    }

    /// An output with too few labels for any plan that reduces precision to be within `tolerance`.
    pub fn find_undersampled_output(&self, tolerance: f64) -> Option<&LabelOutput> {
        self.label_outputs
            .iter()
            .filter(|output| !output.has_enough_labels(tolerance))
            .min_by_key(|output| output.label_count)
    }

    /// The time of one run under each plan. They take turns, so that a busy moment slows them alike.
    pub fn times(&self, plans: &[&Plan]) -> Result<Vec<f64>> {
        if self.cost_model.is_some() {
            return plans.iter().map(|plan| Ok(self.module_times(plan)?.values().sum())).collect();
        }
        let engines = plans.iter().map(|plan| self.start_for_timing(plan)).collect::<Result<Vec<_>>>()?;
        let (mut rounds, started) = (Vec::new(), Instant::now());
        while rounds.len() < FEWEST_TURNS || started.elapsed() < TIMING * plans.len() as u32 {
            rounds.push(engines.iter().map(|engine| self.time_of_turn(engine)).collect::<Result<Vec<_>>>()?);
        }
        Ok(typical_times(&rounds))
    }

    fn time_of_turn(&self, engine: &Engine) -> Result<f64> {
        if engine.device.memory() == Device::Cpu {
            thread::sleep(SPINNING);
        }
        let (mut passes, turn) = (Vec::new(), Instant::now());
        while turn.elapsed() < SHORT_RUN / 4 {
            let pass = Instant::now();
            self.run_short(engine)?;
            passes.push(pass.elapsed().as_secs_f64() / self.short as f64);
        }
        Ok(median(passes))
    }

    fn run_short(&self, engine: &Engine) -> Result<()> {
        self.samples.tuning[..self.short].iter().try_for_each(|sample| run(engine, sample).map(drop))
    }

    /// The time that each module's own operators take in one run.
    pub fn module_times(&self, plan: &Plan) -> Result<FxHashMap<String, f64>> {
        const FEWEST_ROUNDS: usize = 3;
        /// The profiler keeps every event in memory.
        const MOST_ROUNDS: usize = 8;
        if let Some(cost_model) = self.cost_model {
            return Ok(cost_model(&self.rewritten(plan)?));
        }
        let mut engine = self.start(self.rewritten(plan)?, &self.options.clone().profile(true))?;
        let (mut rounds, started) = (0, Instant::now());
        while rounds < FEWEST_ROUNDS || rounds < MOST_ROUNDS && started.elapsed() < TIMING {
            self.run_short(&engine)?;
            rounds += 1;
        }
        let times = engine.best_module_times(rounds)?;
        Ok(times.into_iter().map(|(module, time)| (module, time.as_secs_f64() / self.short as f64)).collect())
    }
}

fn median(mut numbers: Vec<f64>) -> f64 {
    numbers.sort_by(f64::total_cmp);
    numbers[numbers.len() / 2]
}

/// Each contender is compared with the first within a round, since the machine's speed changes from one round to another.
fn typical_times(rounds: &[Vec<f64>]) -> Vec<f64> {
    let first = median(rounds.iter().map(|round| round[0]).collect());
    let ratio = |contender: usize| median(rounds.iter().map(|round| round[contender] / round[0]).collect());
    (0..rounds[0].len()).map(|contender| first * ratio(contender)).collect()
}

impl Error {
    /// The larger mean, with a doubt that covers both: the smaller mean may have the wider spread.
    fn worst(self, other: Self) -> Self {
        let (mean, reach) = (self.mean.max(other.mean), (self.mean + self.doubt).max(other.mean + other.doubt));
        Self { mean, doubt: if mean.is_finite() { reach - mean } else { 0.0 } }
    }

    fn of(errors: &[f64]) -> Self {
        let count = errors.len() as f64;
        let mean = errors.iter().sum::<f64>() / count;
        let variance = errors.iter().map(|error| (error - mean).powi(2)).sum::<f64>() / (count - 1.0).max(1.0);
        Self { mean, doubt: if mean.is_finite() { 2.0 * (variance / count).sqrt() } else { 0.0 } }
    }
}

#[cfg(test)]
mod tests {
    use super::{Error, typical_times};

    #[test]
    fn a_machine_that_slows_down_within_a_round_changes_no_ratio() {
        assert_eq!(typical_times(&[vec![4.0, 3.0], vec![4.0, 6.0], vec![8.0, 6.0]]), [4.0, 3.0]);
    }

    #[test]
    fn the_doubt_covers_an_output_with_a_smaller_mean_and_a_wider_spread() {
        let worst = Error::of(&[3.0, 3.0]).worst(Error::of(&[0.0, 4.0]));
        assert_eq!((worst.mean, worst.mean + worst.doubt), (3.0, 6.0));
    }
}
