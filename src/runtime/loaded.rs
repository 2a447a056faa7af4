//! A session of ONNX Runtime, and the calls that run it.

use std::{
    any::Any,
    ffi::{CString, c_char},
    mem::ManuallyDrop,
    path::PathBuf,
    ptr,
};

use ort::AsPointer;

use super::{
    api::{self, Owned, sys},
    cuda::block_captures,
    snapshot::FileMonitor,
    value::{self, Value},
};
use crate::{Device, Result};

pub(super) struct Loaded {
    session: ManuallyDrop<SessionHandle>,
    /// What the session points into. It comes second, so that it is dropped after the session.
    kept: Vec<Box<dyn Any + Send + Sync>>,
    can_use_gpu: bool,
    /// Set if the session maps files that others can modify.
    pub file_monitor: Option<FileMonitor>,
}

pub(super) enum SessionHandle {
    Ort(ort::session::Session),
    Bare(Owned<sys::OrtSession>),
}

/// An input's name, and its value.
pub(super) type Feed = (*const c_char, Value);

/// An output that a run is asked for.
pub(super) struct Fetch<'a> {
    pub name: &'a CString,
    /// The tensor to write into.
    pub target: Option<Value>,
    /// Where a new one is to lie.
    pub device: Device,
}

/// A node, and the provider that runs it.
pub(super) struct Assignment {
    pub provider: String,
    pub node: String,
    pub operator: String,
}

impl Drop for Loaded {
    fn drop(&mut self) {
        let _guard = self.can_use_gpu.then(block_captures);
        // The monitor refers to the addresses of the session's mappings.
        self.file_monitor = None;
        // SAFETY: the field is not used again.
        unsafe { ManuallyDrop::drop(&mut self.session) }
    }
}

impl Loaded {
    pub fn new(session: SessionHandle, can_use_gpu: bool) -> Self {
        Self { session: ManuallyDrop::new(session), kept: Vec::new(), can_use_gpu, file_monitor: None }
    }

    pub fn keep(&mut self, memory: impl Any + Send + Sync) {
        self.kept.push(Box::new(memory));
    }

    fn get(&self) -> *mut sys::OrtSession {
        match &*self.session {
            SessionHandle::Ort(session) => session.ptr().cast_mut(),
            SessionHandle::Bare(session) => session.get(),
        }
    }

    /// Gives one value for each fetch. `options` may be null.
    pub fn run(&self, feeds: &[Feed], fetches: Vec<Fetch>, options: *const sys::OrtRunOptions) -> Result<Vec<Value>> {
        let check_files = || self.file_monitor.as_ref().map_or(Ok(()), FileMonitor::check_unchanged);
        check_files()?;
        let needs_binding = fetches.iter().any(|fetch| fetch.target.is_none() && fetch.device != Device::Cpu);
        let outputs = if needs_binding {
            self.run_bound(feeds, &fetches, options)
        } else {
            self.run_unbound(feeds, fetches, options)
        };
        check_files().and(outputs)
    }

    fn run_unbound(
        &self,
        feeds: &[Feed],
        fetches: Vec<Fetch>,
        options: *const sys::OrtRunOptions,
    ) -> Result<Vec<Value>> {
        let (names, values): (Vec<_>, Vec<_>) =
            feeds.iter().map(|(name, value)| (*name, value.get().cast_const())).unzip();
        let wanted: Vec<_> = fetches.iter().map(|fetch| fetch.name.as_ptr()).collect();
        let mut outputs: Vec<_> =
            fetches.iter().map(|fetch| fetch.target.as_ref().map_or(ptr::null_mut(), Owned::get)).collect();
        // SAFETY: the arrays have the stated lengths and hold live objects. ONNX Runtime allows concurrent runs, and gives
        // the caller the values that it puts in place of nulls.
        unsafe {
            call!(Run(
                self.get(),
                options,
                names.as_ptr(),
                values.as_ptr(),
                names.len(),
                wanted.as_ptr(),
                wanted.len(),
                outputs.as_mut_ptr()
            ))?;
            let owned = |(fetch, made): (Fetch, _)| fetch.target.unwrap_or_else(|| Owned::new(made));
            Ok(fetches.into_iter().zip(outputs).map(owned).collect())
        }
    }

    /// Only a binding leaves new outputs on a device.
    ///
    /// Binding an input copies it before it returns, and a run waits for its own stream at its end. So nothing has to wait
    /// for the whole device.
    fn run_bound(&self, feeds: &[Feed], fetches: &[Fetch], options: *const sys::OrtRunOptions) -> Result<Vec<Value>> {
        let allocator = api::allocator()?;
        // SAFETY: the binding is this call's own, and what it is given outlives it or is copied. The caller owns the values
        // in the list that ONNX Runtime returns, and frees the list with the allocator that made it.
        unsafe {
            let binding = create!(CreateIoBinding(self.get()))?;
            feeds.iter().try_for_each(|(name, value)| call!(BindInput(binding.get(), *name, value.get())))?;
            for Fetch { name, target, device } in fetches {
                match target {
                    Some(target) => call!(BindOutput(binding.get(), name.as_ptr(), target.get()))?,
                    None => {
                        call!(BindOutputToDevice(binding.get(), name.as_ptr(), value::memory_info(*device)?.get()))?
                    }
                }
            }
            call!(RunWithBinding(self.get(), options, binding.get()))?;
            let mut list = ptr::null_mut();
            let count = query!(GetBoundOutputValues(binding.get(), allocator, &raw mut list))?;
            let values = api::list(list, count).iter().map(|value| Owned::new(*value)).collect();
            call!(AllocatorFree(allocator, list.cast()))?;
            Ok(values)
        }
    }

    /// A handle to the session's allocator for this kind of memory.
    pub fn create_allocator(&self, memory_info: &Owned<sys::OrtMemoryInfo>) -> Result<Owned<sys::OrtAllocator>> {
        // SAFETY: both arguments are live, and the handle shares ownership of the allocator.
        unsafe { create!(CreateAllocator(self.get(), memory_info.get())) }
    }

    /// For each required input, whether the session expects it on the host.
    pub fn find_host_inputs(&self) -> Result<Vec<bool>> {
        // SAFETY: the array has one element per input, and the session owns the descriptions.
        unsafe {
            let mut infos = vec![ptr::null(); query!(SessionGetInputCount(self.get()))?];
            call!(SessionGetMemoryInfoForInputs(self.get(), infos.as_mut_ptr(), infos.len()))?;
            Ok(infos.into_iter().map(|info| info.is_null() || value::is_host_memory(info)).collect())
        }
    }

    /// Whether the session has an arena on this device. An arena never frees its first block, so this makes that a small one.
    pub fn open_arena(&self, device: Device) -> Result<bool> {
        let allocator = self.create_allocator(&value::memory_info(device)?)?;
        // SAFETY: the allocator is the session's, owns its description, and gets back what it has given.
        unsafe {
            call!(AllocatorFree(allocator.get(), query!(AllocatorAlloc(allocator.get(), 1))?))?;
            let kind = query!(MemoryInfoGetType(query!(AllocatorGetInfo(allocator.get()))?))?;
            Ok(matches!(kind, sys::OrtAllocatorType::OrtArenaAllocator))
        }
    }

    /// The session must have been told to record them.
    pub fn assignments(&self) -> Result<Vec<Assignment>> {
        let mut assignments = Vec::new();
        // SAFETY: the lists have the stated lengths, and they and their strings live as long as the session.
        unsafe {
            let mut parts = ptr::null();
            let count = query!(Session_GetEpGraphAssignmentInfo(self.get(), &raw mut parts))?;
            for &part in api::list(parts, count) {
                let (provider, mut nodes) = (api::text(query!(EpAssignedSubgraph_GetEpName(part))?), ptr::null());
                let count = query!(EpAssignedSubgraph_GetNodes(part, &raw mut nodes))?;
                for &node in api::list(nodes, count) {
                    assignments.push(Assignment {
                        provider: provider.clone(),
                        node: api::text(query!(EpAssignedNode_GetName(node))?),
                        operator: api::text(query!(EpAssignedNode_GetOperatorType(node))?),
                    });
                }
            }
        }
        Ok(assignments)
    }

    /// Stops the profiler, and gives the path of its file.
    pub fn end_profiling(&mut self) -> Result<PathBuf> {
        let allocator = api::allocator()?;
        // SAFETY: no run is under way, and the path is freed with the allocator that made it.
        unsafe {
            let path = query!(SessionEndProfiling(self.get(), allocator))?;
            let text = api::text(path);
            call!(AllocatorFree(allocator, path.cast()))?;
            Ok(text.into())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::{Options, load::Prepared, settings::Settings},
        *,
    };
    use crate::{Tensor, graph::sample};

    #[test]
    fn a_binding_gives_new_outputs_and_fills_given_ones() -> Result<()> {
        let (graph, options) = (sample::graph("x: [2]; y = Neg(x)"), Options::new());
        let loaded = Prepared::of(&graph)?.load(Settings::new(&options, None)?, &options)?;
        let [input, output] = [&graph.inputs[0], &graph.outputs[0]].map(|port| CString::new(&*port.name).unwrap());
        let (x, given) = (Tensor::from(vec![1.0_f32, -2.0]).into_any(), Tensor::from(vec![0.0_f32; 2]));
        for target in [None, Some(value::lend_tensor(&given.clone().into_any())?)] {
            let fetches = [Fetch { name: &output, target, device: Device::Cpu }];
            let y = loaded.run_bound(&[(input.as_ptr(), value::lend_tensor(&x)?)], &fetches, ptr::null())?.remove(0);
            assert_eq!(value::adopt(y, Device::Cpu, &[])?.into_tensor()?.into_typed::<f32>()?.as_slice()?, [-1.0, 2.0]);
        }
        assert_eq!(given.as_slice()?, [-1.0, 2.0]);
        Ok(())
    }
}
