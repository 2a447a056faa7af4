//! Distributes a pass over a large amount of data across threads.

use std::thread;

/// The number of bytes that a worker processes at a time.
pub(crate) const CHUNK_SIZE: u64 = 4 << 20;
/// Additional threads only compete for memory bandwidth.
const MAX_THREADS: usize = 8;

/// Calls `worker` once on each of several threads, and returns all results. The calling thread runs `other_work` first.
///
/// `worker` must take chunks from a shared queue until the queue is empty. `byte_count` is the total size of the chunks.
pub(crate) fn run_workers<R: Send, T>(
    byte_count: u64,
    worker: impl Fn() -> R + Sync,
    other_work: impl FnOnce() -> T,
) -> (Vec<R>, T) {
    let core_count = if byte_count < CHUNK_SIZE { 1 } else { thread::available_parallelism().map_or(1, usize::from) };
    thread::scope(|scope| {
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, &worker).ok();
        let threads: Vec<_> = (1..core_count.min(MAX_THREADS)).filter_map(spawn).collect();
        let other_result = other_work();
        let mut results = vec![worker()];
        for thread in threads {
            results.push(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        (results, other_result)
    })
}
