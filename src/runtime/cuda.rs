//! What a session on CUDA adds to ONNX Runtime: pinned host buffers and CUDA graph replay.

mod capture;
mod driver;
mod eligibility;
mod graph_cache;
mod memory;
mod replay;
mod stream_capture;

use std::sync::atomic::{AtomicBool, Ordering};

pub(crate) use self::graph_cache::RUNS_BEFORE_CAPTURE;
use self::replay::Replay;
pub use self::replay::ReplayStats;
pub(super) use self::{
    eligibility::check_before_loading,
    memory::CudaMemory,
    replay::{ReplayModel, Request},
    stream_capture::block_captures,
};
use super::{Arena, Options, interface::Interface, loaded::Loaded};
use crate::{Datum, Device, Result};

pub(super) struct CudaRunner {
    /// `None` if the session uses no pinned memory. It then replays nothing either.
    memory: Option<CudaMemory>,
    replay: Replay,
    device: Device,
    /// Whether the previous ordinary run had an output that is worth a pinned buffer. Output sizes are unknown before a
    /// run, and binding small outputs to the device costs more than it saves.
    had_large_output: AtomicBool,
}

impl CudaRunner {
    /// The error of `replay_model` is the reason why no run will replay.
    pub fn new(session: &Loaded, options: &Options, replay_model: Result<ReplayModel>) -> Self {
        let memory = match options.arena {
            // ONNX Runtime cannot shrink its pinned arena.
            Arena::Shrink => None,
            _ => Some(CudaMemory::open(session, options.device.index().unwrap_or(0))),
        };
        let replay_model = match &memory {
            Some(Err(error)) => Err(error.clone()),
            _ => replay_model,
        };
        Self {
            memory: memory.and_then(Result::ok),
            replay: Replay::new(replay_model),
            device: options.device,
            had_large_output: AtomicBool::new(false),
        }
    }

    pub fn get_replay_stats(&self) -> ReplayStats {
        self.replay.get_stats()
    }

    /// Replaces each large pageable input by a pinned copy.
    pub fn stage_inputs(&self, inputs: &mut [(String, Datum<'_>)]) -> Result<()> {
        self.memory.as_ref().map_or(Ok(()), |memory| memory.stage_inputs(inputs))
    }

    /// Returns the distinct outputs. `run_session` is the ordinary path, and takes the device for new outputs.
    pub fn run(
        &self,
        request: &Request,
        interface: &Interface,
        run_session: impl FnOnce(Device) -> Result<Vec<Datum<'static>>>,
    ) -> Result<Vec<Datum<'static>>> {
        self.replay.run(request, interface, self.memory.as_ref(), || {
            let allocates_host_outputs = request.output_device == Device::Cpu
                && request.buffers.iter().all(|buffer| matches!(buffer, Datum::Absent));
            let Some(memory) = self.memory.as_ref().filter(|_| allocates_host_outputs) else {
                return run_session(request.output_device);
            };
            let outputs = if self.had_large_output.load(Ordering::Relaxed) {
                let mut outputs = run_session(self.device)?;
                memory.download(&mut outputs)?;
                outputs
            } else {
                run_session(Device::Cpu)?
            };
            self.had_large_output.store(outputs.iter().any(CudaMemory::is_worth_pinning), Ordering::Relaxed);
            Ok(outputs)
        })
    }
}
