//! What this machine has for running CUDA, and how to get what it lacks.

use std::path::PathBuf;

pub use super::context::Properties;
use super::disk_cache::{self, DiskCache};
use super::driver::Driver;
use super::error::CudaError;
use super::{context, nvrtc};

/// Each part as it was found, or a sentence on what is wrong and what to do about it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Report {
    /// The GPUs that NVIDIA's driver offers; never empty.
    pub devices: Result<Vec<Properties>, String>,
    /// The compiler.
    pub nvrtc: Result<&'static nvrtc::Nvrtc, String>,
    /// The folder for compiled kernels, which exists and is writable.
    pub cache: Result<PathBuf, String>,
}

/// Looks for the driver, NVRTC and the cache. It creates the cache's folder, but no context.
pub fn report() -> Report {
    Report {
        devices: devices().map_err(|error| error.to_string()),
        nvrtc: nvrtc::find().map_err(|error| error.to_string()),
        cache: cache(),
    }
}

fn devices() -> Result<Vec<Properties>, CudaError> {
    let count = context::device_count(Driver::Real)?;
    if count == 0 {
        let advice = "the CUDA driver finds no GPU: check `nvidia-smi` and CUDA_VISIBLE_DEVICES";
        return Err(CudaError::Unavailable(advice.to_owned()));
    }
    let devices: Result<_, _> = (0..).take(count).map(context::properties).collect();
    devices.map_err(|error| CudaError::from_driver(Driver::Real, "describe a device", error))
}

fn cache() -> Result<PathBuf, String> {
    const REMEDY: &str = "so kernels are compiled anew in every run: set OPSMITH_CACHE_DIR";
    let cache = DiskCache::from_environment()
        .ok_or_else(|| format!("this user has no cache folder, {REMEDY}"))?;
    disk_cache::limit()?;
    match cache.check_writable() {
        Ok(()) => Ok(cache.folder().to_owned()),
        Err(cause) => {
            Err(format!("{} is not writable ({cause}), {REMEDY}", cache.folder().display()))
        }
    }
}
