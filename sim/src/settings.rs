//! How the calling thread's launches are scheduled.

use std::cell::Cell;

use crate::error::{Result, Status};
use crate::random::Random;

const SEED_VARIABLE: &str = "OPSMITH_SIM_SEED";

thread_local! {
    static SEED: Cell<Option<u64>> = const { Cell::new(None) };
    static STEP_LIMIT: Cell<u64> = const { Cell::new(1 << 30) };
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
