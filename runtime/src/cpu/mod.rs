//! What lies under tensors on the CPU: pooled memory and a thread pool.

mod fork;
pub(crate) mod memory;
pub(crate) mod threads;
