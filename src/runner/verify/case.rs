//! Judges one source against one model: by the recorded outputs, and by ONNX Runtime on made-up inputs.

use std::{
    cell::OnceCell,
    path::{Path, PathBuf},
    time::Duration,
};

use rustc_hash::FxHashSet;

use super::{
    Outcome, Verdict,
    branches::EditedBranches,
    compare::{Tolerance, is_empty, says_something},
    deviations, hint, model_of, rounding,
    trials::Trials,
};
use crate::{
    Optimization, Options, Port, Result, Weights,
    error::quoted,
    files::{DataFile, folder_of},
    graph::recording::{Probes, Recording},
    graph::{Graph, decode::decode_file_for, difference::differences},
    runner::{
        Source,
        args::VerifyFlags,
        inputs::Inputs,
        made_up::{DataSet, FIRST_TIME_LIMIT, has_loop, plan::Plan, records, run_within},
    },
    runtime::{Engine, Named},
    tensor::safetensors::is_safetensors,
    tidy::tidy_with_all_constraints,
};

/// Runs an engine on those of the inputs that it has.
pub(super) fn run(engine: &Engine, inputs: &Named<'static>) -> Result<Named<'static>> {
    run_within(None, engine, inputs)
}

/// The original, with a session that starts when it is first needed.
pub(super) struct Original {
    path: PathBuf,
    pub graph: Graph,
    options: Options,
    engine: OnceCell<Result<Engine>>,
}

impl Original {
    fn new(path: PathBuf, graph: Graph, options: Options) -> Self {
        Self { path, graph, options, engine: OnceCell::new() }
    }

    /// The same model, to be run without the optimiser, and a source to hold against it.
    pub fn unoptimised(&self, candidate: &Candidate, recording: Recording) -> (Self, Candidate) {
        let options = self.options.clone().optimization(Optimization::None);
        let candidate = Candidate {
            engine: Engine::start(recording, &options),
            time_limit: candidate.time_limit,
            inputs: candidate.inputs.clone(),
            outputs: candidate.outputs.clone(),
            added: candidate.added.clone(),
            branches: None,
            proven: FxHashSet::default(),
        };
        (Self::new(self.path.clone(), self.graph.clone(), options), candidate)
    }

    pub fn engine(&self) -> Result<&Engine> {
        self.engine.get_or_init(|| self.new_engine()).as_ref().map_err(Clone::clone)
    }

    /// Memory that a kernel leaves unset may hold the same in two runs of one session, and not in a new one.
    pub fn new_engine(&self) -> Result<Engine> {
        Engine::plain(&self.path, &self.graph, &self.options)
    }
}

/// The source in a session, and what its runs have shown so far.
pub(super) struct Candidate {
    engine: Result<Engine>,
    time_limit: Option<Duration>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// The inputs that only the source has.
    added: Named<'static>,
    branches: Option<EditedBranches>,
    /// The outputs that have matched in a set where they were neither empty nor all NaN.
    proven: FxHashSet<String>,
}

impl Candidate {
    /// Whether the source declares shapes that these inputs have.
    pub fn admits(&self, inputs: &Named) -> bool {
        let Ok(engine) = &self.engine else { return true };
        inputs.iter().all(|(name, datum)| engine.input(name).is_none_or(|port| datum.check_against(port).is_ok()))
    }

    /// The error of a run on `inputs`, if they violate one of the source's assumptions.
    pub fn find_violation(&self, inputs: &Named) -> Option<crate::Error> {
        self.engine.as_ref().ok()?.check_constraints(inputs).err()
    }

    pub fn run(&mut self, inputs: &Named<'static>) -> Result<Named<'static>> {
        let inputs = [&self.added[..], inputs].concat();
        let outputs = run_within(self.time_limit, self.engine.as_ref().map_err(Clone::clone)?, &inputs)?;
        if let Some(branches) = &mut self.branches {
            branches.visit(&inputs);
        }
        Ok(outputs)
    }

    /// Notes that the source has given these outputs.
    pub fn has_matched(&mut self, expected: &Named) {
        self.proven.extend(expected.iter().filter(|(_, datum)| says_something(datum)).map(|(name, _)| name.clone()));
    }
}

/// What came of one way to judge the source.
pub(super) enum Finding {
    Match,
    Difference(String),
    /// ONNX Runtime misses the record on the original too, for this reason.
    Excused(String),
}

pub(super) fn judge(source: &Source, path: &Path, flags: &VerifyFlags) -> Result<Verdict> {
    let (model, options) = (model_of(path), flags.plan.added_to(flags.options())?);
    let graph = decode_file_for(&model, source.origin.version())?.graph;
    let original = Original::new(model, graph, options.clone());
    let mut remarks = Vec::new();
    let weights = weights(source, &original.path, flags, &mut remarks)?;
    let recording = (source.record)(&weights, Probes::Taps)?;
    let shared_outputs = shared_outputs(&original.graph, &recording.graph, &mut remarks)?;
    let tidied = source.origin.is_tidied().then(|| tidy_with_all_constraints(&original.graph)).transpose()?.flatten();
    let lifted = tidied.as_ref().unwrap_or(&original.graph);
    let is_same_graph = lifted.listing() == recording.graph.listing();
    // The rules of tidying may have changed since the source was lifted.
    let is_tidied_otherwise = !is_same_graph && source.origin.is_tidied() && !recording.is_edited();
    if !is_same_graph {
        let change = match differences(&recording.graph, lifted).into_iter().next() {
            _ if is_tidied_otherwise => "the source is unedited, and this release tidies the model otherwise".into(),
            Some(first) => format!("the source traces to another graph: {first}"),
            None => "the source traces to another graph".to_owned(),
        };
        if flags.source.is_none() {
            return Ok((Outcome::Failed, change));
        }
        remarks.push(change);
    }

    // An edit may add inputs, and remove those of the original.
    let (mut own, mut shared) = (Inputs::for_graph(&recording.graph), Inputs::for_graph(&original.graph));
    let (for_both, for_source): (Vec<_>, Vec<_>) =
        flags.named_inputs.iter().partition(|argument| shared.named(argument).is_some());
    own.read_named(&for_source)?;
    shared.read_named(&for_both)?;
    own.check_complete_beside(&original.graph.inputs)?;

    let sets = records::read(path, &original.graph)?;
    let uses_records = !sets.is_empty() && shared.given.is_empty() && flags.dims.is_empty();
    if path.is_dir() && !uses_records {
        let cause =
            if sets.is_empty() { "it has no `test_data_set_N` folders" } else { "-i or --dim gave other inputs" };
        remarks.push(format!("no recorded outputs were used, as {cause}"));
    }
    let tolerance = Tolerance { relative: flags.rtol, absolute: flags.atol };
    let plan = Plan::new(&original.graph, &recording.graph, is_same_graph, shared.given, &flags.dims)?;
    let trials =
        (!uses_records || flags.source.is_some()).then_some(Trials { original: &original, plan: &plan, tolerance });
    let branches = match is_same_graph || is_tidied_otherwise {
        true => None,
        false => EditedBranches::of((source.record)(&weights, Probes::None)?.graph, lifted, &options).unwrap_or(None),
    };
    // An edit may have taken away what ends a loop.
    let time_limit = (!is_same_graph && has_loop(&recording.graph)).then_some(5 * FIRST_TIME_LIMIT);
    let mut candidate = Candidate {
        inputs: recording.graph.inputs.clone(),
        outputs: recording.graph.outputs.clone(),
        engine: Engine::start(recording, &options),
        time_limit,
        added: own.given,
        branches,
        proven: FxHashSet::default(),
    };

    let (mut finding, mut failed_record) = (Finding::Match, None);
    if uses_records {
        (finding, failed_record) = against_records(&original, &mut candidate, &sets, tolerance, &mut remarks);
    }
    if let (Some(trials), Finding::Match) = (&trials, &finding) {
        let record = || (source.record)(&weights, Probes::Taps);
        finding = rounding::judge_beyond_fusions(trials, &mut candidate, &record, &sets, &mut remarks)?;
    }
    let with_remarks = |first: String| [vec![first], remarks.clone()].concat().join("; ");
    match finding {
        Finding::Difference(fault) => {
            let record = failed_record.map(|set| path.join(&set.name));
            let command = hint::compare_command(&original.path, &weights, record.as_deref(), flags);
            return Ok((Outcome::Failed, format!("{}; to find the module, run: {command}", with_remarks(fault))));
        }
        Finding::Excused(reason) if flags.source.is_none() => return Ok((Outcome::Skipped, reason)),
        Finding::Excused(reason) => {
            bail!(Runtime, "{}", with_remarks(format!("the source cannot be compared: {reason}")))
        }
        Finding::Match => {}
    }

    // The record of an operator's test may well be empty, and then says that nothing else is right.
    let is_recorded_as_empty = |name: &str| {
        trials.is_none() && sets.iter().flat_map(|set| &set.expected).any(|(own, datum)| own == name && is_empty(datum))
    };
    let unproven: Vec<String> = shared_outputs
        .iter()
        .filter(|name| !candidate.proven.contains(*name) && !is_recorded_as_empty(name))
        .map(quoted)
        .collect();
    if !unproven.is_empty() {
        let fault = format!(
            "these outputs were empty, all NaN or random in every run, which proves nothing: {}",
            unproven.join(", ")
        );
        // An unedited graph is vouched for by the round trip, once any of it has run to some purpose.
        if !is_same_graph || unproven.len() == shared_outputs.len() {
            bail!(Usage, "{}", with_remarks(format!("{fault}; give other inputs with -i NAME=FILE")));
        }
        remarks.push(fault);
    }
    if let Some(branch) = candidate.branches.as_ref().and_then(EditedBranches::first_unreached) {
        bail!(Usage, "{branch} was edited, and no input reached it; give one that does with -i NAME=FILE");
    }
    Ok((Outcome::Passed, remarks.join("; ")))
}

/// The weights that `run` would use, unless the source names a model: then they are those of the model to judge it by.
fn weights(source: &Source, model: &Path, flags: &VerifyFlags, remarks: &mut Vec<String>) -> Result<Weights> {
    let folders = [flags.source.as_deref().map_or(Path::new("."), folder_of), folder_of(model)];
    let is_weights_file = |folder: &&Path| {
        let file = DataFile::open(&folder.join(source.origin.file()));
        file.is_ok_and(|file| file.bytes().is_ok_and(|bytes| is_safetensors(bytes)))
    };
    let has_own = source.origin.embedded.is_some()
        || source.origin.file().ends_with(".safetensors")
        || folders.iter().any(is_weights_file);
    if flags.source.is_none() || !has_own && flags.weights.model.is_none() {
        return flags.weights.overrides.iter().try_fold(source.open(model)?, Weights::with_overrides);
    }
    let weights = source.weights(&folders, &flags.weights)?;
    remarks.push(
        match weights.files().first().filter(|_| source.origin.embedded.is_none() || flags.weights.model.is_some()) {
            Some(path) => format!("with the weights in {}", path.display()),
            None => "with the embedded weights".into(),
        },
    );
    Ok(weights)
}

/// The names of the outputs that both have. The others go into a remark.
fn shared_outputs(original: &Graph, edited: &Graph, remarks: &mut Vec<String>) -> Result<Vec<String>> {
    let split = |one: &Graph, other: &Graph| -> (Vec<String>, Vec<String>) {
        let others: FxHashSet<&String> = other.outputs.iter().map(|port| &port.name).collect();
        one.outputs.iter().map(|port| port.name.clone()).partition(|name| others.contains(name))
    };
    let ((shared, dropped), (_, added)) = (split(original, edited), split(edited, original));
    let list = |names: &[String]| names.iter().map(quoted).collect::<Vec<_>>().join(", ");
    if shared.is_empty() {
        bail!(
            Usage,
            "the source shares no output with the original, which has {}; keep one to compare",
            list(&dropped)
        );
    }
    for (side, names) in [("source", added), ("original", dropped)] {
        if !names.is_empty() {
            remarks.push(format!("only in the {side}, not compared: {}", list(&names)));
        }
    }
    Ok(shared)
}

/// Every set is run, so that one that is excused hides no other. A difference comes with its set.
fn against_records<'s>(
    original: &Original,
    candidate: &mut Candidate,
    sets: &'s [DataSet],
    tolerance: Tolerance,
    remarks: &mut Vec<String>,
) -> (Finding, Option<&'s DataSet>) {
    let mut finding = Finding::Match;
    for set in sets {
        let fits_original =
            original.graph.inputs.iter().zip(&set.inputs).all(|(port, (_, datum))| datum.check_against(port).is_ok());
        if fits_original && !candidate.admits(&set.inputs) {
            remarks.push(format!("{} was not used, as the source does not take its shapes", set.name));
            continue;
        }
        let results = candidate.run(&set.inputs);
        let fault = match &results {
            Ok(results) => tolerance.difference(results, &set.expected),
            Err(error) => Some(error.to_string()),
        };
        let Some(fault) = fault else {
            candidate.has_matched(&set.expected);
            continue;
        };
        match excuse(original, set, results.ok().as_ref(), tolerance) {
            Ok(reason) => finding = Finding::Excused(reason),
            Err(unexcused) => {
                return (Finding::Difference(format!("{}: {}", set.name, unexcused.unwrap_or(fault))), Some(set));
            }
        }
    }
    (finding, None)
}

/// Why ONNX Runtime does not pass this set on the original either. The error is the first difference without an excuse.
fn excuse(
    original: &Original,
    set: &DataSet,
    lifted: Option<&Named<'static>>,
    tolerance: Tolerance,
) -> Result<String, Option<String>> {
    let run_original = || run(original.engine()?, &set.inputs);
    let (first, second, lifted) = match (run_original().and_then(|first| Ok((first, run_original()?))), lifted) {
        (Ok((first, second)), Some(lifted)) => (first, second, lifted),
        (Err(error), None) => return Ok(format!("ONNX Runtime cannot run the original: {error}")),
        _ => return Err(None),
    };
    let mut reason = None;
    for (position, expected) in set.expected.iter().enumerate() {
        let (own, again) = (&first[position..=position], &second[position..=position]);
        let Some(difference) = tolerance.difference(lifted, std::slice::from_ref(expected)) else { continue };
        // Equal outputs on both sides mean a wrong record, unless ONNX Runtime is known to depart from the standard.
        let deviation = deviations::explain(&original.graph, set, position, &own[0].1, tolerance);
        reason = Some(match deviation.filter(|_| tolerance.difference(lifted, own).is_none()) {
            Some(known) => format!("ONNX Runtime differs on the original too, as {known}: {difference}"),
            None if tolerance.difference(again, own).is_some() && tolerance.difference(lifted, own).is_some() => {
                format!("the original gives other outputs on each run: {difference}")
            }
            None => return Err(Some(difference)),
        });
    }
    reason.ok_or(None)
}
