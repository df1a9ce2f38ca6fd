//! What lies under tensors on a GPU: contexts, streams, memory, and kernels from source to launch.

mod context;
mod disk_cache;
pub mod doctor;
mod driver;
mod error;
mod gpu;
pub mod images;
mod kernel;
mod modules;
pub mod nvrtc;
pub mod precompiled;
pub mod programs;
#[cfg(test)]
mod tests;

pub(crate) use context::CallersContext;
pub(crate) use driver::Driver;
pub(crate) use error::CudaError;
pub(crate) use gpu::{Gpu, GpuBlock};
pub use kernel::{CudaKernel, CudaMode};
pub(crate) use modules::{Function, SourceKey};
