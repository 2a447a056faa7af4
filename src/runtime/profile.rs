//! Sums the events of ONNX Runtime's profiler by module and by source line.

mod events;
mod kernels;

use std::{cmp::Reverse, collections::BTreeMap, fmt, path::Path, time::Duration};

use rustc_hash::FxHashMap;

pub(super) use self::kernels::optimized_model_beside;
use self::{
    events::{Events, MAX_EVENTS},
    kernels::Kernels,
};
use crate::{
    Result,
    graph::{
        Graph, Node, Site,
        modules::{self, LayerSums},
    },
};

/// Where the time of the runs went. `Display` gives a tree of modules and a table of lines.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// The model itself comes first, and each module is followed by those inside it, the slowest first.
    pub modules: Vec<ProfileModule>,
    /// The slowest first.
    pub lines: Vec<ProfileLine>,
    /// The number of complete runs that the times cover.
    pub run_count: usize,
    /// Whether ONNX Runtime stopped recording at its limit of a million events, so that later runs are missing. If `run_count`
    /// is 0, the times cover the start of the first run.
    pub is_truncated: bool,
}

/// The time of a module and of all inside it, summed over the layers that repeat it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProfileModule {
    /// A `*` stands for the number of a layer, as in `encoder.layer.*.attention`. The model's own path is empty.
    pub path: String,
    /// How many modules lie around it.
    pub depth: usize,
    /// How many modules the path stands for.
    pub instances: usize,
    /// The sum of their times.
    pub time: Duration,
}

/// The time of one operator on one line of the source.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProfileLine {
    /// `file:line`. A fused operator has the line of one of its parts, or none if ONNX Runtime kept no trace of them.
    pub place: Option<String>,
    /// The operator that ran.
    pub operator: String,
    /// How often it ran.
    pub calls: u64,
    /// The sum of its times. That of a branch or a loop leaves out the operators inside.
    pub time: Duration,
}

/// A kernel, with the time of each of its runs.
struct Timed<'g> {
    node: Option<&'g Node>,
    operator: String,
    times: Vec<Duration>,
}

/// What the profiler has recorded.
pub(super) struct Measurements<'g> {
    kernels: Vec<Timed<'g>>,
    run_count: usize,
    is_truncated: bool,
}

/// `prefix` is the start of the path that the profiler was given.
pub(super) fn read<'g>(path: &Path, prefix: &Path, graph: &'g Graph) -> Result<Measurements<'g>> {
    let Events { kernel_runs, run_count, is_truncated } = events::read_events(path)?;
    let mut by_kernel: BTreeMap<(&str, &str), Vec<Duration>> = BTreeMap::new();
    for run in &kernel_runs {
        by_kernel.entry((&run.name, &run.operator)).or_default().push(Duration::from_micros(run.own_duration));
    }
    let kernels = Kernels::of(graph, &optimized_model_beside(prefix));
    let timed = |((name, operator), times): ((&str, &str), _)| Timed {
        node: kernels.node_of(name, operator),
        operator: operator.into(),
        times,
    };
    Ok(Measurements { kernels: by_kernel.into_iter().map(timed).collect(), run_count, is_truncated })
}

/// Of each kernel its best round counts, since other work on the machine only ever adds time.
///
/// It returns an error if the profiler stopped early, since the rounds are then incomplete.
pub(super) fn best_module_times(measurements: &Measurements, rounds: usize) -> Result<FxHashMap<String, Duration>> {
    if measurements.is_truncated {
        bail!(
            Usage,
            "the samples run more than {MAX_EVENTS} kernels, which is the profiler's limit; use smaller samples"
        );
    }
    let kernels = &measurements.kernels;
    let mut sums: FxHashMap<String, Duration> = FxHashMap::default();
    for Timed { node, times, .. } in kernels {
        let best = times.chunks_exact((times.len() / rounds).max(1)).map(|round| round.iter().sum::<Duration>()).min();
        *sums.entry(node.map_or("", |node| node.source.module()).into()).or_default() += best.unwrap_or_default();
    }
    Ok(sums)
}

impl Profile {
    pub(super) fn of(measurements: &Measurements) -> Self {
        let Measurements { ref kernels, run_count, is_truncated } = *measurements;
        let (mut by_line, mut by_module) = (BTreeMap::new(), Vec::new());
        for Timed { node, operator, times } in kernels {
            let (calls, time): (_, Duration) = (times.len() as u64, times.iter().sum());
            let place = node.and_then(|node| node.source.site()).map(Site::file_and_line);
            let empty = ProfileLine { place: place.clone(), operator: operator.into(), calls: 0, time: Duration::ZERO };
            let line = by_line.entry((place, operator)).or_insert(empty);
            (line.calls, line.time) = (line.calls + calls, line.time + time);
            by_module.push((node.map_or("", |node| node.source.module()), time));
        }
        let mut lines: Vec<ProfileLine> = by_line.into_values().collect();
        lines.sort_by_key(|line| Reverse(line.time));

        let mut sums = LayerSums::of(&by_module, |sum, time| *sum += *time);
        sums.sort_by_key(|time| Reverse(*time));
        let module = |row: modules::LayerSum<Duration>| ProfileModule {
            path: row.path,
            depth: row.depth,
            instances: row.instances,
            time: row.sum,
        };
        Self { modules: sums.rows().into_iter().map(module).collect(), lines, run_count, is_truncated }
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total: Duration = self.lines.iter().map(|line| line.time).sum();
        let share_and_time = |time: &Duration| {
            let share = 100.0 * time.div_duration_f64(total.max(Duration::from_nanos(1)));
            format!("{share:>5.1}% {:>10.3}", time.as_secs_f64() * 1e3)
        };
        if self.is_truncated {
            let covered = match self.run_count {
                0 => "a part of the first run".to_owned(),
                1 => "the first run".to_owned(),
                count => format!("the first {count} runs"),
            };
            writeln!(f, "This profile covers only {covered}: ONNX Runtime records at most {MAX_EVENTS} events.")?;
        }
        writeln!(f, "{:>6} {:>10}  module", "share", "ms")?;
        for ProfileModule { path, depth, instances, time } in &self.modules {
            writeln!(f, "{}  {}", share_and_time(time), modules::shown_in_tree(path, *depth, *instances))?;
        }
        writeln!(f, "\n{:>6} {:>10} {:>7}  {:<28} line", "share", "ms", "calls", "operator")?;
        self.lines.iter().try_for_each(|ProfileLine { place, operator, calls, time }| {
            let place = place.as_deref().unwrap_or("(made by the optimiser)");
            writeln!(f, "{} {calls:>7}  {operator:<28} {place}", share_and_time(time))
        })
    }
}
