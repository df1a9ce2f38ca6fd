//! Runs a generated kernel on the CPU's threads.

use super::Frame;
use crate::cpu::memory::Block;
use crate::cpu::threads;
use crate::error::Result;
use crate::simd::{FirstFailure, Task, stream_fence};

/// The least work, in scalar instructions, that is worth handing to another thread.
const TASK_WORK: i64 = 1 << 17;
/// More tasks than threads even out a thread that starts late or runs slowly.
const TASKS_PER_THREAD: i64 = 16;

impl Frame<'_> {
    /// Runs the direction's kernel number `kernel` over `rows` positions. The first of `words` is
    /// the runtime's, and each thread gets `scratch` bytes.
    ///
    /// # Safety
    ///
    /// `words`, `rows` and `scratch` must be what the kernel was generated for.
    pub unsafe fn launch_cpu(
        &mut self,
        kernel: usize,
        rows: i64,
        work: i64,
        scratch: i64,
        words: &mut [u64],
    ) -> Result<()> {
        let entry = self.cpu_kernels[kernel].at(self.device.level());
        let failure = FirstFailure::default();
        words[0] = std::ptr::from_ref(&failure).expose_provenance() as u64;
        let words = &*words;

        let most = (work / TASK_WORK).min(rows).max(1);
        let workers = if most == 1 { 1 } else { threads::count().min(most as usize) };
        let tasks = if workers == 1 { 1 } else { most.min(workers as i64 * TASKS_PER_THREAD) };
        // A size that overflowed is negative, and becomes one that no allocation can meet.
        let share = (scratch as usize).checked_next_multiple_of(64).unwrap_or(usize::MAX);
        let memory = Block::new(share.saturating_mul(workers))?;
        let (length, longer) = (rows / tasks, rows % tasks);
        let start_of = |task: i64| task * length + task.min(longer);
        let run = |task: usize, worker: usize| {
            let task = task as i64;
            let scratch = memory.ptr().wrapping_add(worker * share);
            // SAFETY: the device's level is one that this CPU has, no two tasks share a position,
            // and no two that run at once share a worker. The rest is the caller's promise.
            unsafe {
                entry(
                    words.as_ptr(),
                    &Task { start: start_of(task), end: start_of(task + 1), scratch },
                )
            };
            if work >= TASK_WORK {
                stream_fence();
            }
        };
        if tasks == 1 {
            run(0, 0)
        } else {
            threads::run(tasks as usize, workers, &run)
        }
        match failure.into_inner().unwrap_or_else(std::sync::PoisonError::into_inner) {
            Some(failure) => Err(self.fault(failure.fault, &failure.values)),
            None => Ok(()),
        }
    }
}
