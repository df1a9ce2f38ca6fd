//! What can go wrong between the runtime and a GPU.

use cudarc::driver::DriverError;

use super::driver::{self, Driver};
use super::nvrtc::NvrtcError;

/// A failure to reach or use a CUDA device.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum CudaError {
    /// No usable driver; the text says what is missing.
    #[error("{0}")]
    Unavailable(String),
    #[error("there is no CUDA device {index}: the driver reports {count}")]
    NoSuchDevice { index: usize, count: usize },
    #[error("out of memory: could not allocate {bytes} bytes on the GPU")]
    OutOfMemory { bytes: usize },
    /// Precompiled kernels are damaged, or none fits.
    #[error("{0}")]
    Precompiled(String),
    #[error(transparent)]
    Nvrtc(#[from] NvrtcError),
    #[error("CUDA could not {action}: {cause}")]
    Driver { action: String, cause: String },
}

impl CudaError {
    /// Describes a failed driver call. `action` completes "CUDA could not ...".
    #[cold]
    pub(super) fn from_driver(driver: Driver, action: &str, error: DriverError) -> Self {
        let mut cause = format!("{:?}", error.0);
        if let Ok(meaning) = error.error_string() {
            cause = format!("{} ({cause})", meaning.to_string_lossy());
        }
        if matches!(driver, Driver::Sim)
            && let Some(fault) = driver::fault_text()
        {
            cause = format!("{cause}: {fault}");
        }
        Self::Driver { action: action.to_owned(), cause }
    }
}
