//! A strict PTX interpreter behind the CUDA driver's ABI, for tests without a GPU.
//!
//! After opsmith's `Device::sim()`, driver calls made through cudarc reach the simulator. A launch runs to its end on
//! the calling thread, and fails if the kernel accesses memory out of bounds, misaligned, uninitialised or freed,
//! races, or diverges at a barrier. [`last_error`] then names the kernel, the thread and the instruction.
//!
//! The counters, the seed and the last error belong to the calling thread, so tests may run in parallel.
//!
//! ```
//! opsmith_sim::set_seed(7);
//! opsmith_sim::reset_counters();
//! // Launch kernels here.
//! let counters = opsmith_sim::counters();
//! assert_eq!(counters.host_syncs, 0);
//! for buffer in &counters.buffers {
//!     assert!(buffer.sectors() <= 2 * buffer.least_sectors());
//! }
//! ```

// Where the simulator cannot be installed, nothing reaches it.
#![cfg_attr(not(has_shim), allow(dead_code))]

mod counters;
mod driver;
mod error;
mod exec;
mod float;
mod install;
mod limits;
mod lower;
mod memory;
mod program;
mod ptx;
mod random;
mod settings;

pub use counters::{BufferCounters, Counters, SECTOR_BYTES, counters, reset_counters};
#[doc(hidden)]
pub use driver::DEVICE_NAME;
pub use driver::last_error;
pub use install::install;
pub use settings::{set_allocation_limit, set_seed, set_step_limit};
