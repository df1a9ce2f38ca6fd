//! The pool that tensors on the CPU take their memory from.
//!
//! Touching fresh pages costs more than most kernels, so freed blocks are kept for reuse.
//! [`Device::empty_cache`](crate::Device::empty_cache) returns them to the system.

pub use crate::cpu::memory::{Usage, reset_peak, set_cache_limit, usage};
