//! Stops runs from another thread.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use ort::session::RunOptions;

use crate::Error;

/// Cancels the runs of every session handle that has it, from any thread. Clones share their state.
///
/// See [`Session::with_cancel`](crate::Session::with_cancel).
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    is_cancelled: bool,
    runs: Vec<Weak<Stoppable>>,
}

/// One run that is under way.
pub(super) struct Stoppable {
    pub options: RunOptions,
    /// The first reason for which it was stopped.
    pub stopped: OnceLock<Error>,
}

impl Stoppable {
    /// ONNX Runtime looks at the flag before each operator.
    pub fn stop(&self, reason: Error) {
        let _ = self.stopped.set(reason);
        let _ = self.options.terminate();
    }
}

impl Cancel {
    /// One that is not cancelled yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Stops the runs that are under way, and refuses all later ones. It does not wait for them.
    pub fn cancel(&self) {
        let mut state = self.state();
        state.is_cancelled = true;
        state.runs.drain(..).filter_map(|run| run.upgrade()).for_each(|run| run.stop(cancelled()));
    }

    /// Whether [`cancel`](Self::cancel) was called.
    pub fn is_cancelled(&self) -> bool {
        self.state().is_cancelled
    }

    pub(super) fn watch(&self, run: &Arc<Stoppable>) {
        let mut state = self.state();
        if state.is_cancelled {
            return run.stop(cancelled());
        }
        state.runs.retain(|earlier| earlier.strong_count() > 0);
        state.runs.push(Arc::downgrade(run));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn cancelled() -> Error {
    error!(Cancelled, "the run was cancelled")
}
