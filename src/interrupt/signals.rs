//! Handles Ctrl-C, SIGTERM and a closed terminal. Only our own `main`s do: a library leaves signals to its program.

use std::{
    ffi::c_int,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use rustix::process::{self, Pid, Signal, WaitOptions};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM},
    iterator::Signals,
};

use super::{Process, leftovers, remove};

/// How long a child has to clear its own files away before it is killed.
const GRACE: Duration = Duration::from_secs(5);

static IS_INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// From now on a signal stops the children and removes the temporary files, and then ends the process as it would have.
pub(crate) fn clean_up_on_signals() {
    // `nohup` has a program ignore SIGHUP, and a shell has a job in the background ignore SIGINT.
    let handled: Vec<c_int> = [SIGINT, SIGTERM, SIGHUP].into_iter().filter(|signal| !is_ignored(*signal)).collect();
    let Ok(mut signals) = Signals::new(&handled) else { return };
    for signal in handled {
        let _ = signal_hook::flag::register(signal, IS_INTERRUPTED.clone());
    }
    thread::spawn(move || {
        let Some(signal) = signals.forever().next() else { return };
        // The lock is never given back, so the other threads can leave nothing new.
        let leftovers = leftovers();
        for child in &leftovers.children {
            send(*child, Signal::TERM);
        }
        for child in &leftovers.children {
            await_end(*child);
        }
        for path in &leftovers.paths {
            remove(path);
        }
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    });
}

/// Never returns once a signal has come. The errors that the clean-up causes are then neither printed nor acted on.
pub(crate) fn stand_back() {
    while IS_INTERRUPTED.load(Ordering::SeqCst) {
        thread::park();
    }
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and without a new action the call only reads the current one.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}

fn send(child: Process, signal: Signal) {
    let Some(pid) = Pid::from_raw(child.id.cast_signed()) else { return };
    let _ =
        if child.leads_group { process::kill_process_group(pid, signal) } else { process::kill_process(pid, signal) };
}

fn await_end(child: Process) {
    let (pid, started) = (Pid::from_raw(child.id.cast_signed()), Instant::now());
    // An error means that the thread which started the child has seen it end.
    while let Ok(None) = process::waitpid(pid, WaitOptions::NOHANG) {
        if started.elapsed() > GRACE {
            return send(child, Signal::KILL);
        }
        thread::sleep(Duration::from_millis(5));
    }
    if child.leads_group {
        send(child, Signal::KILL);
    }
}
