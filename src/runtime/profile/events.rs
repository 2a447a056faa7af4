//! Reads the file that ONNX Runtime's profiler writes.

use std::{collections::BTreeMap, fs::File, io::BufReader, path::Path};

use serde::Deserialize;

use crate::Result;

/// ONNX Runtime drops all further events.
pub(super) const MAX_EVENTS: usize = 1_000_000;

/// The fields that are needed. A recorded event also lists shapes and thread statistics, which would take ten times the memory.
#[derive(Default, Deserialize)]
#[serde(default)]
struct RecordedEvent {
    name: Box<str>,
    tid: u64,
    ts: u64,
    dur: u64,
    args: RecordedArguments,
}

#[derive(Default, Deserialize)]
struct RecordedArguments {
    op_name: Option<Box<str>>,
}

/// One run of one kernel. The times are in microseconds.
pub(super) struct KernelRun {
    pub name: Box<str>,
    pub operator: Box<str>,
    thread: u64,
    start: u64,
    end: u64,
    /// The time outside the kernels of its subgraphs.
    pub own_duration: u64,
}

pub(super) struct Events {
    pub kernel_runs: Vec<KernelRun>,
    /// The number of complete runs of the model.
    pub run_count: usize,
    pub is_truncated: bool,
}

pub(super) fn read_events(path: &Path) -> Result<Events> {
    let recorded = serde_json::from_reader(BufReader::new(File::open(path)?))
        .map_err(|error| error!(Runtime, "ONNX Runtime's profile cannot be read ({error})"))?;
    Ok(collect_events(recorded, MAX_EVENTS))
}

fn collect_events(mut recorded: Vec<RecordedEvent>, max_events: usize) -> Events {
    let is_truncated = recorded.len() >= max_events;
    // An event is recorded when it ends. The kernels of an incomplete run would distort the shares.
    let ends_run = |event: &RecordedEvent| &*event.name == "model_run";
    if let Some(last_run) = recorded.iter().rposition(ends_run).filter(|_| is_truncated) {
        recorded.truncate(last_run + 1);
    }
    let run_count = recorded.iter().filter(|event| ends_run(event)).count();
    let mut kernel_runs: Vec<KernelRun> = recorded.into_iter().filter_map(KernelRun::from_event).collect();
    subtract_nested_durations(&mut kernel_runs);
    Events { kernel_runs, run_count, is_truncated }
}

impl KernelRun {
    fn from_event(event: RecordedEvent) -> Option<Self> {
        let name: Box<str> = event.name.strip_suffix("_kernel_time")?.into();
        let operator = event.args.op_name.unwrap_or_else(|| name.clone());
        Some(Self {
            name,
            operator,
            thread: event.tid,
            start: event.ts,
            end: event.ts + event.dur,
            own_duration: event.dur,
        })
    }
}

/// The time of an `If` or a `Loop` covers that of the kernels inside, which would otherwise count twice.
fn subtract_nested_durations(runs: &mut [KernelRun]) {
    // A kernel is recorded when it ends, so after those inside it.
    let mut outermost: BTreeMap<u64, Vec<(u64, u64)>> = BTreeMap::new();
    for run in runs {
        let earlier = outermost.entry(run.thread).or_default();
        while let Some((start, end)) = earlier.pop_if(|(start, _)| *start >= run.start) {
            run.own_duration = run.own_duration.saturating_sub(end - start);
        }
        earlier.push((run.start, run.end));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_keeps_only_the_time_between_its_kernels() {
        let create_event = |(tid, ts, end)| RecordedEvent {
            name: "_kernel_time".into(),
            tid,
            ts,
            dur: end - ts,
            ..Default::default()
        };
        let recorded = [(1, 0, 5), (1, 12, 14), (2, 13, 19), (1, 11, 15), (1, 16, 18), (1, 10, 20)].map(create_event);
        let events = collect_events(recorded.into(), MAX_EVENTS);
        assert_eq!(events.kernel_runs.iter().map(|run| run.own_duration).collect::<Vec<_>>(), [5, 2, 6, 2, 2, 4]);
    }

    #[test]
    fn a_truncated_profile_covers_only_complete_runs() {
        let names = ["a_kernel_time", "b_kernel_time", "model_run", "a_kernel_time"];
        for (event_count, max_events, expected) in [(4, 4, (2, 1, true)), (3, 4, (2, 1, false)), (1, 1, (1, 0, true))] {
            let create_event = |name: &&str| RecordedEvent { name: (*name).into(), ..Default::default() };
            let events = collect_events(names[..event_count].iter().map(create_event).collect(), max_events);
            assert_eq!((events.kernel_runs.len(), events.run_count, events.is_truncated), expected);
        }
    }
}
