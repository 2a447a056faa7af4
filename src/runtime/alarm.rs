//! Stops runs at their deadlines. One thread serves them all, since starting one for each would outlast a small run.

use std::{
    collections::BTreeMap,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    time::Instant,
};

use super::cancel::Stoppable;
use crate::Result;

static CLOCK: Mutex<Clock> = Mutex::new(Clock { runs: BTreeMap::new(), wakes_at: None, has_thread: false });
static EARLIER_DEADLINE: Condvar = Condvar::new();

struct Clock {
    runs: BTreeMap<Key, Arc<Stoppable>>,
    /// When the thread wakes by itself.
    wakes_at: Option<Instant>,
    has_thread: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    deadline: Instant,
    /// The run's address tells equal deadlines apart.
    run: usize,
}

/// It is taken back on drop.
pub(super) struct Alarm(Key);

impl Alarm {
    pub fn set(deadline: Instant, run: &Arc<Stoppable>) -> Result<Self> {
        let (mut clock, key) = (clock(), Key { deadline, run: Arc::as_ptr(run).addr() });
        if deadline <= Instant::now() {
            ring(run);
            return Ok(Self(key));
        }
        if !clock.has_thread {
            thread::Builder::new().name("onnx-lift-alarm".into()).spawn(keep_time)?;
            clock.has_thread = true;
        }
        clock.runs.insert(key, run.clone());
        if clock.wakes_at.is_none_or(|wakes_at| deadline < wakes_at) {
            clock.wakes_at = Some(deadline);
            EARLIER_DEADLINE.notify_one();
        }
        Ok(Self(key))
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        clock().runs.remove(&self.0);
    }
}

fn clock() -> MutexGuard<'static, Clock> {
    CLOCK.lock().unwrap_or_else(PoisonError::into_inner)
}

fn ring(run: &Stoppable) {
    run.stop(error!(TimedOut, "the run was stopped at its deadline"));
}

fn keep_time() {
    let mut clock = clock();
    loop {
        let now = Instant::now();
        while let Some(due) = clock.runs.first_entry().filter(|first| first.key().deadline <= now) {
            ring(&due.remove());
        }
        // A run that has ended still sets the time to wake, so that those after it need not wake this thread.
        let next = clock.runs.keys().next().map(|key| key.deadline);
        clock.wakes_at = clock.wakes_at.filter(|wakes_at| *wakes_at > now).or(next);
        clock = match clock.wakes_at {
            Some(wakes_at) => {
                EARLIER_DEADLINE.wait_timeout(clock, wakes_at - now).unwrap_or_else(PoisonError::into_inner).0
            }
            None => EARLIER_DEADLINE.wait(clock).unwrap_or_else(PoisonError::into_inner),
        };
    }
}
