//! Creates sessions whose results do not depend on later writes to their weight files.
//!
//! ONNX Runtime maps external data, and releases the mapping of each weight that it prepacks. Such transient weights stay in
//! their files, and all others are copied. Which weights are transient is a prediction, which the process's mappings confirm
//! after the load. A session that would need copies beyond `Options::snapshot_limit` monitors its files instead.

mod copy;
mod mappings;
mod monitor;
mod transient;
#[cfg(target_os = "linux")]
mod truncation;

use self::mappings::Mappings;
pub(super) use self::{
    copy::{copy_to_memory, copy_weights_to_memory},
    monitor::FileMonitor,
    transient::find_prepacked_weights,
};
use super::{
    Options,
    load::{Copier, ExternalWeight, Prepared},
    loaded::Loaded,
    providers,
    settings::Settings,
};
use crate::Result;

pub(super) fn load(prepared: &Prepared, settings: Settings, options: &Options) -> Result<Loaded> {
    let is_mutable = |weight: &&ExternalWeight| weight.get_file().is_some_and(|file| !file.is_private);
    let mutable: Vec<_> = prepared.external.iter().filter(is_mutable).collect();
    // `Mappings` identifies a file by this mapping, which costs nothing while it is not read.
    for file in prepared.files.iter().filter(|file| !file.is_private) {
        file.bytes()?;
    }
    let (transient, retained): (Vec<_>, Vec<_>) =
        mutable.iter().partition(|weight| transient::is_transient(weight, options));
    let is_within_limit = |weights: &[&ExternalWeight]| {
        weights.iter().map(|weight| weight.stored.byte_size() as u64).sum::<u64>() <= options.snapshot_limit
    };

    // Our copy is faster, but it lives as long as the session even if ONNX Runtime has prepacked the weight.
    let is_predicted = cfg!(target_os = "linux") && providers::is_surely_cpu(options);
    let is_accessible = mutable.iter().all(|weight| weight.is_at_path());
    let copier = if is_predicted && is_accessible { Copier::Library } else { Copier::Runtime };

    if !is_within_limit(&mutable) {
        let earlier_mappings = Mappings::read();
        let copied = if is_within_limit(&retained) { &retained[..] } else { &[] };
        let mut session = prepared.load_with_copies(settings, copied, copier)?;
        if copied.len() < retained.len() || is_any_mapped(&transient) {
            session.file_monitor = Some(FileMonitor::new(&mutable, earlier_mappings.as_ref())?);
        }
        return Ok(session);
    }
    if transient.is_empty() {
        return prepared.load_with_copies(settings, &mutable, copier);
    }
    let retry_settings = settings.try_clone()?;
    let session = prepared.load_with_copies(settings, &retained, copier)?;
    if !is_any_mapped(&transient) {
        return Ok(session);
    }
    drop(session);
    prepared.load_with_copies(retry_settings, &mutable, Copier::Runtime)
}

/// Also true if the mappings cannot be read, or if another session maps one of `weights`.
fn is_any_mapped(weights: &[&ExternalWeight]) -> bool {
    Mappings::read().is_none_or(|mappings| weights.iter().any(|weight| mappings.may_contain(&weight.stored)))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::{ffi::CString, fs, ptr, sync::Arc};

    use super::*;
    use crate::{
        Device,
        files::DataFile,
        graph::{Data, Stored, sample},
        runtime::{Optimization, loaded::Fetch, value},
    };

    const LENGTH: usize = 1 << 14;

    /// A graph that reads a weight of ones from `path` in every run, and the name of its output.
    fn prepare_graph(path: &std::path::Path) -> Result<(Prepared, CString)> {
        fs::write(path, 1.0_f32.to_le_bytes().repeat(LENGTH))?;
        let data = Data::File { file: Arc::new(DataFile::open(path)?), offset: 0, length: 4 * LENGTH };
        let mut graph = sample::graph(&format!("y = Neg(w[{LENGTH}])"));
        graph.body.for_each_constant_mut(&mut |constant| {
            constant.stored = Arc::new(Stored { data: data.clone(), ..Stored::clone(&constant.stored) });
        });
        Ok((Prepared::of(&graph)?, CString::new(&*graph.outputs[0].name).unwrap()))
    }

    fn compute_last_element(session: &Loaded, name: &CString) -> Result<f32> {
        let output = session.run(&[], vec![Fetch { name, target: None, device: Device::Cpu }], ptr::null())?.remove(0);
        Ok(value::adopt(output, Device::Cpu, &[])?.into_tensor()?.into_typed::<f32>()?.as_slice()?[LENGTH - 1])
    }

    #[test]
    fn a_wrong_prediction_is_detected() -> Result<()> {
        for (limit, expected) in [(u64::MAX, Some(-1.0)), (0, None)] {
            let file = tempfile::NamedTempFile::new()?;
            let options = Options::new().optimization(Optimization::None).snapshot_limit(limit);
            let (mut prepared, name) = prepare_graph(file.path())?;
            prepared.external[0].prepacked_at = Some(Optimization::None);
            let session = prepared.load(Settings::new(&options, None)?, &options)?;
            fs::write(file.path(), "")?;
            assert_eq!(compute_last_element(&session, &name).ok(), expected);
        }
        Ok(())
    }

    #[test]
    fn truncation_during_a_run_does_not_end_the_process() -> Result<()> {
        let file = tempfile::NamedTempFile::new()?;
        let options = Options::new().optimization(Optimization::None).snapshot_limit(0);
        let (prepared, name) = prepare_graph(file.path())?;
        let mut session = prepared.load(Settings::new(&options, None)?, &options)?;
        // Without its monitor, the session skips the check before the run.
        let monitor = session.file_monitor.take().unwrap();
        fs::write(file.path(), "")?;
        compute_last_element(&session, &name)?;
        assert!(monitor.check_unchanged().is_err());
        Ok(())
    }

    #[test]
    fn a_weight_in_memory_is_combined_with_a_copy_of_a_mapped_one() -> Result<()> {
        let file = tempfile::NamedTempFile::new()?;
        let options = Options::new().optimization(Optimization::None);
        fs::write(file.path(), 1.0_f32.to_le_bytes().repeat(LENGTH))?;
        let data = Data::File { file: Arc::new(DataFile::open(file.path())?), offset: 0, length: 4 * LENGTH };
        let mut graph = sample::graph(&format!("y = Add(w[{LENGTH}], w[64, {LENGTH}])"));
        graph.body.for_each_constant_mut(&mut |constant| {
            let twos = || Data::Memory(2.0_f32.to_le_bytes().repeat(64 * LENGTH).into());
            let data = if constant.stored.shape.len() == 1 { data.clone() } else { twos() };
            constant.stored = Arc::new(Stored { data, ..Stored::clone(&constant.stored) });
        });
        let session = Prepared::of(&graph)?.load(Settings::new(&options, None)?, &options)?;
        let name = CString::new(&*graph.outputs[0].name).unwrap();
        drop(graph);
        fs::write(file.path(), "")?;
        assert_eq!(compute_last_element(&session, &name)?, 3.0);
        Ok(())
    }
}
