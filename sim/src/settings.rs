//! How the calling thread's launches are scheduled, and when its allocations fail.

use std::cell::Cell;

use crate::error::{Result, Status};
use crate::random::Random;

const SEED_VARIABLE: &str = "OPSMITH_SIM_SEED";

thread_local! {
    static SEED: Cell<Option<u64>> = const { Cell::new(None) };
    static STEP_LIMIT: Cell<u64> = const { Cell::new(1 << 30) };
    static ALLOCATIONS: Cell<u64> = const { Cell::new(u64::MAX) };
}

/// Seeds the order in which blocks, warps and atomics run in the calling thread's later launches.
///
/// The same seed and calls give the same results. A thread starts with the seed in `OPSMITH_SIM_SEED`, or else zero.
pub fn set_seed(seed: u64) {
    SEED.set(Some(seed));
}

/// Sets how many warp instructions one block may execute in the calling thread's launches, before the launch fails as
/// hung. A thread starts with 2^30.
pub fn set_step_limit(steps: u64) {
    STEP_LIMIT.set(steps);
}

/// Lets the calling thread make so many more allocations on the device, after which each fails as out of memory.
/// A thread starts with `u64::MAX`.
pub fn set_allocation_limit(allocations: u64) {
    ALLOCATIONS.set(allocations);
}

pub(crate) fn spend_allocation() -> Result<()> {
    let left = ALLOCATIONS.get().checked_sub(1);
    let refusal =
        || Status::OutOfMemory.because("this thread has reached its limit of allocations");
    left.map(|left| ALLOCATIONS.set(left)).ok_or_else(refusal)
}

pub(crate) fn step_limit() -> u64 {
    STEP_LIMIT.get()
}

/// The generator for one launch. Every launch gets another order.
pub(crate) fn next_schedule() -> Result<Random> {
    let seed = match SEED.get() {
        Some(seed) => seed,
        None => match std::env::var_os(SEED_VARIABLE) {
            Some(text) => text.to_str().and_then(|text| text.parse().ok()).ok_or_else(|| {
                Status::InvalidValue
                    .because(format!("{SEED_VARIABLE} must be a whole number, not {text:?}"))
            })?,
            None => 0,
        },
    };
    let mut random = Random::new(seed);
    SEED.set(Some(random.next()));
    Ok(random)
}
