//! Waits with a timeout, so that a hang fails its test. No passing test depends on the timeout's value.

use std::{
    panic,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

pub const TIMEOUT: Duration = Duration::from_secs(300);

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline, "the condition is still false after {TIMEOUT:?}");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Runs `test` on a thread of its own, which is abandoned at the timeout.
#[track_caller]
pub fn run_with_timeout<T: Send + 'static>(test: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, receiver) = mpsc::channel::<()>();
    let thread = thread::spawn(move || {
        let _disconnects_on_exit = sender;
        test()
    });
    assert_ne!(receiver.recv_timeout(TIMEOUT), Err(RecvTimeoutError::Timeout), "the test did not finish");
    thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
}
