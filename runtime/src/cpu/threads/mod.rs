//! The threads that CPU kernels run on.

mod pool;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicUsize, Ordering};

use super::fork::PerProcess;
use pool::Pool;

/// The most threads that ever share one call.
const MAX_THREADS: usize = 256;

/// Zero until the default has been looked up.
static THREADS: AtomicUsize = AtomicUsize::new(0);
static POOL: PerProcess<Pool> = PerProcess::new();

/// Sets how many threads an op may use on the CPU, the calling thread included.
///
/// Zero restores the default, and counts above 256 are treated as 256. Results do not depend on it.
pub fn set_num_threads(threads: usize) {
    THREADS.store(threads.min(MAX_THREADS), Ordering::Relaxed);
}

/// How many threads an op may use on the CPU, the calling thread included.
///
/// The default is `OPSMITH_NUM_THREADS` if that is a positive number, else the available cores.
pub fn num_threads() -> usize {
    count()
}

/// The current thread count: the `workers` to size scratch by and to pass to [`run`].
#[inline]
pub(crate) fn count() -> usize {
    match THREADS.load(Ordering::Relaxed) {
        0 => adopt_default(),
        threads => threads,
    }
}

#[cold]
fn adopt_default() -> usize {
    let default = default_count(std::env::var("OPSMITH_NUM_THREADS").ok().as_deref());
    let race = THREADS.compare_exchange(0, default, Ordering::Relaxed, Ordering::Relaxed);
    race.err().unwrap_or(default)
}

fn default_count(variable: Option<&str>) -> usize {
    let asked = variable.and_then(|text| text.trim().parse().ok());
    let threads = asked.or_else(|| std::thread::available_parallelism().ok());
    threads.map_or(1, |threads| threads.get().min(MAX_THREADS))
}

/// Calls `job(task, worker)` once for each task in `0..tasks`, and returns when all are done.
///
/// `worker` is below `workers`, and no two tasks of one call run at once with the same `worker`,
/// so it can index scratch memory. The caller is worker 0, and does everything itself when the
/// pool is busy with another call. A panic in `job` resumes here.
pub(crate) fn run(tasks: usize, workers: usize, job: &(dyn Fn(usize, usize) + Sync)) {
    let workers = workers.min(tasks).min(MAX_THREADS);
    if workers < 2 || !POOL.get(Pool::new).try_run(tasks, workers, job) {
        (0..tasks).for_each(|task| job(task, 0));
    }
}
