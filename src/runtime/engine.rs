//! A session whose inputs and outputs go by name.

use std::{
    io::Write,
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use rustc_hash::FxHashMap;

use super::{
    Arena, CacheUse, Controls, Fallback, Options, Profile, ReplayStats, cache,
    cuda::{self, CudaMemory, CudaRunner, ReplayModel, Request},
    explain,
    fallback::fallbacks,
    guards,
    in_place::{self, Cache},
    interface::{Interface, without_nul},
    library,
    load::Prepared,
    loaded::{Fetch, Loaded},
    profile::{self, Measurements, optimized_model_beside},
    providers,
    relaxed::RelaxedSession,
    run_lock::RunLock,
    settings::Settings,
    shape_checks::check_input_shapes,
    snapshot, trees,
    value::{self, Value},
    zip_map::{self, ZipMap},
};
use crate::{
    Datum, Device, Error, ErrorKind, Plan, Port, Result, Shape,
    files::Temporary,
    graph::{
        Graph,
        constraints::checks::{ShapeCheck, list_checks},
        recording::{Probe, Recording},
    },
    infer::check,
    tensor::summary::with_summary,
};

/// The start of the name of the profiler's file.
const PROFILE: &str = "profile";
/// ONNX Runtime allows runs at the same time, and on these providers we rely on that. On any other, runs take turns.
const CONCURRENT_PROVIDERS: [&str; 3] = [providers::CPU, "CUDAExecutionProvider", "OpenVINOExecutionProvider"];

pub(crate) type Named<'a> = Vec<(String, Datum<'a>)>;

/// Where the outputs of a run go, and when it must stop.
#[derive(Default)]
pub(crate) struct Placing {
    /// Whether they stay on the session's device.
    pub on_device: bool,
    /// Whether the caches among the inputs are updated where they lie.
    pub in_place: bool,
    /// Tensors to write into, one for each of the first outputs.
    pub buffers: Vec<Datum<'static>>,
    pub controls: Controls,
}

pub(crate) struct Engine {
    cuda: Option<CudaRunner>,
    session: Loaded,
    relaxed: Option<RelaxedSession>,
    pub device: Device,
    interface: Interface,
    shape_checks: Vec<ShapeCheck>,
    needs_nonempty_inputs: bool,
    probes: Vec<Probe>,
    caches: Vec<Cache>,
    zip_maps: Vec<ZipMap>,
    /// The traced graph without the data of its weights, for errors and profiles.
    graph: Option<Graph>,
    /// Whether the next run is the first of an edited source.
    is_unchecked: AtomicBool,
    /// Serializes runs on providers that are not thread-safe.
    run_lock: Option<RunLock>,
    arenas_to_shrink: Option<String>,
    pub cache_use: CacheUse,
    pub fallbacks: Vec<Fallback>,
    profile_folder: Option<Temporary>,
}

impl Engine {
    pub fn start(mut recording: Recording, options: &Options) -> Result<Self> {
        let is_edited = recording.is_edited();
        if is_edited {
            check::check_nodes(&mut recording)?;
        }
        let plan = Plan::select(options.plan.as_ref(), recording.plan)?;
        plan.apply(&mut recording.graph)?;
        let options = &options.clone().with_provider_options_of(&plan);
        if options.device.memory() != Device::Cpu {
            providers::check_running(options)?;
        }
        let engine = Self::for_repeated_runs(recording.graph, options)?;
        let engine = Self { probes: recording.probes, is_unchecked: is_edited.into(), ..engine };
        // Without the cache, the first run would only fault that memory in again.
        if engine.cache_use != CacheUse::Unused {
            library::release_free_memory();
        }
        Ok(engine)
    }

    /// A session of a graph whose shapes only ONNX Runtime judges.
    pub fn of_graph(graph: Graph, options: &Options) -> Result<Self> {
        Self::create(graph, options, false)
    }

    /// Like [`of_graph`](Self::of_graph), with pinned buffers and CUDA graph replay on CUDA.
    pub fn for_repeated_runs(graph: Graph, options: &Options) -> Result<Self> {
        Self::create(graph, options, matches!(options.device, Device::Cuda(_)))
    }

    fn create(mut graph: Graph, options: &Options, has_cuda_runner: bool) -> Result<Self> {
        let (inputs, outputs) = (graph.inputs.clone(), graph.outputs.clone());
        let shape_checks = list_checks(&graph);
        let (caches, zip_maps) = (in_place::caches(&graph), zip_map::take_out(&mut graph));
        trees::drop_idle_lists(&mut graph);
        guards::insert_guards(&mut graph, options);
        graph.inputs.iter_mut().chain(&mut graph.outputs).for_each(|port| port.name = without_nul(&port.name));
        // An edit may change an output's shape, and the one that the source states must not steer the optimiser then.
        for (output, result) in graph.outputs.iter_mut().zip(&graph.body.results) {
            output.shape = result.value().map_or(Shape::ANY, |value| graph.values[value].shape.clone());
        }
        let replay_eligibility = has_cuda_runner.then(|| cuda::check_before_loading(&graph, options));
        if let Some(Ok(())) = replay_eligibility {
            snapshot::copy_weights_to_memory(&mut graph)?;
        }
        let prepared = Prepared::of(&graph)?;
        let profile_folder = options.profile.then(|| Temporary::folder_in(&std::env::temp_dir())).transpose()?;
        let profile = profile_folder.as_ref().map(|folder| folder.path().join(PROFILE));
        let (session, cache_use) = match cache::load(&prepared, options, profile.as_deref()) {
            Some(cached) => cached,
            None => (load(&prepared, &graph, options, profile.as_deref())?, CacheUse::Unused),
        };
        let interface = Interface::new(inputs, prepared.overridable.clone(), outputs)?;
        let cuda = replay_eligibility.map(|eligibility| {
            let replay_model =
                eligibility.and_then(|()| ReplayModel::new(prepared, &graph, options, &session, &interface));
            CudaRunner::new(&session, options, replay_model)
        });
        let engine = Self::around(session, interface, &graph, options)?;
        let relaxed = RelaxedSession::prepare(&graph, options);
        explain::forget_weights(&mut graph.body);
        Ok(Self {
            graph: Some(graph),
            cuda,
            relaxed,
            shape_checks,
            caches,
            zip_maps,
            cache_use,
            profile_folder,
            ..engine
        })
    }

    /// A session that ONNX Runtime reads from the model's file itself. `graph` gives only the signature.
    pub fn plain(path: &Path, graph: &Graph, options: &Options) -> Result<Self> {
        let session = Settings::new(options, None)?.load_file(path)?;
        let interface = Interface::new(graph.inputs.clone(), graph.overridable(), graph.outputs.clone())?;
        Self::around(session, interface, &Graph::default(), options)
    }

    fn around(session: Loaded, interface: Interface, graph: &Graph, options: &Options) -> Result<Self> {
        let assignments = if providers::is_surely_cpu(options) { Vec::new() } else { session.assignments()? };
        let is_concurrent = assignments.iter().all(|node| CONCURRENT_PROVIDERS.contains(&&*node.provider));
        let uses_other_provider = assignments.iter().any(|node| node.provider != providers::CPU);
        if !uses_other_provider {
            providers::check_running(options)?;
        }
        let wants_other_provider = uses_other_provider || providers::names_other_than_cpu(options);
        let arenas_to_shrink = if options.arena == Arena::Shrink { arenas(&session, options.device)? } else { None };
        Ok(Self {
            cuda: None,
            session,
            relaxed: None,
            device: options.device,
            interface,
            shape_checks: Vec::new(),
            needs_nonempty_inputs: guards::needs_nonempty_inputs(graph),
            probes: Vec::new(),
            caches: Vec::new(),
            zip_maps: Vec::new(),
            graph: None,
            is_unchecked: false.into(),
            run_lock: (!is_concurrent).then(RunLock::default),
            arenas_to_shrink,
            cache_use: CacheUse::Unused,
            fallbacks: if wants_other_provider { fallbacks(&assignments, graph) } else { Vec::new() },
            profile_folder: None,
        })
    }

    /// The inputs that a caller must give.
    pub fn inputs(&self) -> &[Port] {
        &self.interface.inputs[..self.interface.required]
    }

    /// The input or the default weight of this name.
    pub fn input(&self, name: &str) -> Option<&Port> {
        self.interface.input(name)
    }

    /// The weights that a caller may override.
    pub fn optional_inputs(&self) -> &[Port] {
        &self.interface.inputs[self.interface.required..]
    }

    /// The inputs that a run can update where they lie.
    pub fn in_place_inputs(&self) -> impl Iterator<Item = &Port> {
        self.caches.iter().map(|cache| &self.interface.inputs[cache.input])
    }

    /// The declared outputs, then those from `tap`.
    pub fn outputs(&self) -> impl Iterator<Item = &Port> {
        self.interface
            .outputs
            .iter()
            .enumerate()
            .filter(|(index, _)| self.printing(*index).is_none())
            .map(|(_, port)| port)
    }

    /// The probe that prints this output, if it is of one.
    fn printing(&self, output: usize) -> Option<&Probe> {
        let declared = self.interface.outputs.len() - self.probes.len();
        self.probes.get(output.checked_sub(declared)?).filter(|probe| probe.prints)
    }

    /// Returns an error if `inputs` violate one of the source's assumptions.
    pub fn check_constraints(&self, inputs: &[(String, Datum<'_>)]) -> Result<()> {
        check_input_shapes(&self.shape_checks, &self.interface, inputs)
    }

    pub fn run(&self, mut inputs: Named<'_>, placing: Placing) -> Result<Named<'static>> {
        self.check_constraints(&inputs)?;
        if self.needs_nonempty_inputs {
            guards::check_inputs_nonempty(&inputs)?;
        }
        let (memory, positions) = (self.device.memory(), &self.interface.fetch_positions);
        let mut buffers = self.usable_buffers(placing.buffers);
        if placing.in_place {
            self.share_caches(&mut inputs, &mut buffers)?;
        }
        let device = if placing.on_device { memory } else { Device::Cpu };
        if let Some(cuda) = &self.cuda {
            cuda.stage_inputs(&mut inputs)?;
        }
        let run_session = |device| {
            let outputs = self.run_session(&inputs, &buffers, device, &placing.controls);
            if placing.in_place { outputs.map_err(in_place::explain) } else { outputs }
        };
        let mut fetched = match &self.cuda {
            Some(cuda) => {
                let (is_in_place, controls) = (placing.in_place, &placing.controls);
                let request =
                    Request { inputs: &inputs, buffers: &buffers, output_device: device, is_in_place, controls };
                cuda.run(&request, &self.interface, run_session)?
            }
            None => run_session(device)?,
        };
        for zip_map in &self.zip_maps {
            let output = &mut fetched[positions[zip_map.output]];
            *output = zip_map.maps(std::mem::take(output))?;
        }

        let mut outputs = Vec::with_capacity(positions.len());
        for (index, (port, &position)) in self.interface.outputs.iter().zip(positions).enumerate() {
            let is_shared = fetched.len() < positions.len();
            let datum = if is_shared { fetched[position].clone() } else { std::mem::take(&mut fetched[position]) };
            match self.printing(index) {
                Some(Probe { site, label, .. }) => {
                    drop(writeln!(std::io::stderr(), "{site}: {label} = {}", with_summary(&datum)))
                }
                None => outputs.push((port.name.clone(), datum)),
            }
        }
        Ok(outputs)
    }

    /// Runs the session itself, and returns the distinct outputs.
    fn run_session(
        &self,
        inputs: &[(String, Datum<'_>)],
        buffers: &[Datum<'static>],
        device: Device,
        controls: &Controls,
    ) -> Result<Vec<Datum<'static>>> {
        let values = self.run_values(inputs, buffers, device, controls)?;
        let lent = inputs
            .iter()
            .filter_map(|(_, datum)| if let Datum::Tensor(tensor) = datum { Some(tensor.buffer()) } else { None });
        let lent: Vec<_> = lent.collect();
        let adopt = |(value, buffer): (Value, &Datum<'static>)| match buffer {
            Datum::Absent => value::adopt(value, self.device.memory(), &lent),
            // ONNX Runtime may write any byte into a tensor of `bool`.
            written => written.clone().into_tensor()?.checked().map(Datum::Tensor),
        };
        values.into_iter().zip(buffers).map(adopt).collect()
    }

    /// `None` unless the session is on CUDA.
    pub fn get_replay_stats(&self) -> Option<ReplayStats> {
        self.cuda.as_ref().map(CudaRunner::get_replay_stats)
    }

    pub(super) fn open_cuda_memory(&self) -> Result<CudaMemory> {
        CudaMemory::open(&self.session, self.device.index().unwrap_or(0))
    }

    /// For each distinct output, the given tensor if a run may write into it.
    fn usable_buffers(&self, given: Vec<Datum<'static>>) -> Vec<Datum<'static>> {
        let mut buffers = vec![Datum::Absent; self.interface.fetched.len()];
        for (mut buffer, &position) in given.into_iter().zip(&self.interface.fetch_positions) {
            if let Datum::Tensor(tensor) = &mut buffer
                && !tensor.is_empty()
                && tensor.strings().is_none()
                && [Device::Cpu, self.device.memory()].contains(&tensor.device())
                && tensor.is_exclusive()
                && !self.interface.fetched[position].is_input
            {
                buffers[position] = buffer;
            }
        }
        buffers
    }

    /// Makes each cache among the inputs the buffer of its output.
    fn share_caches(&self, inputs: &mut Named<'_>, buffers: &mut [Datum<'static>]) -> Result<()> {
        if self.caches.is_empty() {
            bail!(
                Usage,
                "no input can be updated in place, as that takes one which only `GroupQueryAttention` or `TensorScatter` reads; \
                 use `run_on_device`, and move its outputs into the next run's inputs"
            );
        }
        let mut by_name: FxHashMap<&str, &mut Datum> =
            inputs.iter_mut().map(|(name, datum)| (&**name, datum)).collect();
        for cache in &self.caches {
            let Some(Datum::Tensor(tensor)) = by_name.remove(&*self.interface.inputs[cache.input].name) else {
                continue;
            };
            if tensor.strings().is_none() {
                let own = std::mem::take(tensor).into_exclusive(self.device.memory())?;
                buffers[self.interface.fetch_positions[cache.output]] = own.clone().into();
                *tensor = own;
            }
        }
        Ok(())
    }

    /// One value for each distinct output. Those for which `buffers` holds a tensor point into it, and new ones lie on `device`.
    pub(super) fn run_values(
        &self,
        inputs: &[(String, Datum<'_>)],
        buffers: &[Datum<'_>],
        device: Device,
        controls: &Controls,
    ) -> Result<Vec<Value>> {
        let feeds = self.interface.feeds(inputs, self.device.memory())?;
        self.check_first_run(inputs)?;
        let run = |session: &Loaded| {
            let mut fetches = Vec::with_capacity(buffers.len());
            for (output, buffer) in self.interface.fetched.iter().zip(buffers) {
                let device = if output.can_lie_on_device { device } else { Device::Cpu };
                fetches.push(Fetch { name: &output.name, target: value::lend(buffer, None)?, device });
            }
            let arenas = self.arenas_to_shrink.as_deref();
            controls.around(arenas, self.run_lock.as_ref(), |options| session.run(&feeds, fetches, options))
        };
        let outputs = match self.relaxed.as_ref().map(|relaxed| (relaxed, relaxed.get())) {
            Some((_, Some(session))) if self.interface.find_disagreement(inputs).is_some() => run(session),
            Some((relaxed, None)) => run(&self.session).or_else(|error| match self.is_name_conflict(&error, inputs) {
                true => run(relaxed.get_or_create()?),
                false => Err(error),
            }),
            _ => run(&self.session),
        };
        outputs.map_err(|error| match &self.graph {
            _ if matches!(error.kind(), ErrorKind::Cancelled | ErrorKind::TimedOut | ErrorKind::Io) => error,
            Some(graph) => self.interface.with_disagreement(explain::run_error(error, graph, inputs), inputs),
            None => self.interface.with_disagreement(error, inputs),
        })
    }

    /// Whether a run may have failed only because its inputs disagree on a dimension's name.
    fn is_name_conflict(&self, error: &Error, inputs: &[(String, Datum<'_>)]) -> bool {
        error.kind() == ErrorKind::Runtime
            && self.interface.find_disagreement(inputs).is_some()
            && self.graph.as_ref().is_some_and(|graph| explain::infer_run(graph, inputs).certain_conflict().is_none())
    }

    pub(super) fn has_relaxed_session(&self) -> bool {
        self.relaxed.as_ref().is_some_and(|relaxed| relaxed.get().is_some())
    }

    /// The optimiser may fuse a formula whose shapes do not fit into a kernel that runs, and so undo a wrong edit.
    fn check_first_run(&self, inputs: &[(String, Datum<'_>)]) -> Result<()> {
        let Some(graph) = self.graph.as_ref().filter(|_| self.is_unchecked.load(Ordering::Relaxed)) else {
            return Ok(());
        };
        if let Some(conflict) = explain::infer_run(graph, inputs).certain_conflict() {
            return Err(self.interface.with_disagreement(error!(Runtime, "{conflict}"), inputs));
        }
        self.is_unchecked.store(false, Ordering::Relaxed);
        Ok(())
    }

    /// Stops the profiler, and sums its events.
    pub fn profile(&mut self) -> Result<Profile> {
        self.read_profile(Profile::of)
    }

    /// Stops the profiler after some rounds of the same runs, and gives each module's own time in a round.
    pub fn best_module_times(&mut self, rounds: usize) -> Result<FxHashMap<String, Duration>> {
        self.read_profile(|measurements| profile::best_module_times(measurements, rounds))?
    }

    fn read_profile<T>(&mut self, sum: impl FnOnce(&Measurements) -> T) -> Result<T> {
        if self.profile_folder.is_some() && self.has_relaxed_session() {
            bail!(
                Usage,
                "runs whose inputs differ in a dimension of one name needed a second session, which has no profile; \
                 profile inputs that agree, or give the dimensions distinct names in `ports!`"
            );
        }
        let Some((folder, graph)) = self.profile_folder.take().zip(self.graph.as_ref()) else {
            bail!(Usage, "there is no profile; start the session with `Options::profile(true)`, and ask once");
        };
        Ok(sum(&profile::read(&self.session.end_profiling()?, &folder.path().join(PROFILE), graph)?))
    }
}

/// ONNX Runtime's names of the arenas that a session has. A hook or the environment may have turned one off.
fn arenas(session: &Loaded, device: Device) -> Result<Option<String>> {
    let mut names = Vec::new();
    if session.open_arena(Device::Cpu)? {
        names.push("cpu:0".to_owned());
    }
    if let gpu @ Device::Cuda(index) = device.memory()
        && session.open_arena(gpu)?
    {
        names.push(format!("gpu:{index}"));
    }
    Ok((!names.is_empty()).then(|| names.join(";")))
}

/// A session without the start cache.
fn load(prepared: &Prepared, graph: &Graph, options: &Options, profile: Option<&Path>) -> Result<Loaded> {
    let settings = || -> Result<Settings> {
        let settings = Settings::new(options, profile)?;
        settings.pack_in_parallel().map(|()| settings)
    };
    // Not every optimised graph can be saved, and a profile then only lacks the places of some kernels.
    if let Some(profile) = profile.filter(|_| !matches!(options.device, Device::Provider(_))) {
        let saving = settings()?;
        saving.save_to(&optimized_model_beside(profile))?;
        if let Ok(session) = prepared.load(saving, options) {
            return Ok(session);
        }
    }
    prepared.load(settings()?, options).or_else(|error| {
        prepared.check_unchanged()?;
        providers::check_running(options)?;
        Err(explain::load_error(error, graph, options))
    })
}
