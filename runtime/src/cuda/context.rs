//! One device's primary context, shared by all its streams.

use std::sync::{Mutex, PoisonError};

use cudarc::driver::sys::{self, CUdevice_attribute::*};
use cudarc::driver::{DriverError, result};

use super::driver::{self, Driver};
use super::error::CudaError;
use super::modules::Modules;

/// What the driver says about a device.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Properties {
    /// The product's name.
    pub name: String,
    /// The compute capability as one number: 90 for 9.0.
    pub capability: u32,
    /// The number of streaming multiprocessors.
    pub multiprocessors: u32,
    /// The shared memory of each.
    pub shared_bytes: u32,
}

/// The primary context is the one that other libraries in the process use, so their pointers and
/// streams are valid in it. It is kept until the process ends, and its loaded kernels with it.
pub(super) struct Context {
    pub(super) driver: Driver,
    pub(super) properties: Properties,
    /// Absent where the device has no stream-ordered allocator.
    pub(super) pool: Option<sys::CUmemoryPool>,
    pub(super) modules: Modules,
    handle: sys::CUcontext,
    ordinal: i32,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Context {}
// SAFETY: the driver serialises calls on them itself.
unsafe impl Sync for Context {}

impl Context {
    pub(super) fn get(driver: Driver, index: usize) -> Result<&'static Self, CudaError> {
        static OPEN: Mutex<Vec<&Context>> = Mutex::new(Vec::new());
        let count = device_count(driver)?;
        let ordinal = i32::try_from(index).ok().filter(|_| index < count);
        let ordinal = ordinal.ok_or(CudaError::NoSuchDevice { index, count })?;
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(context) = open.iter().find(|c| (c.driver, c.ordinal) == (driver, ordinal)) {
            return Ok(context);
        }
        let context = Self::retain(driver, ordinal)
            .map_err(|error| CudaError::from_driver(driver, "open the device", error))?;
        let context = Box::leak(Box::new(context));
        open.push(context);
        Ok(context)
    }

    fn retain(driver: Driver, ordinal: i32) -> Result<Self, DriverError> {
        let device = result::device::get(ordinal)?;
        let properties = properties(ordinal)?;
        // SAFETY: the driver has just given us the device, and then the context.
        let handle = unsafe {
            let handle = result::primary_ctx::retain(device)?;
            result::ctx::set_current(handle)?;
            handle
        };
        let pool = retentive_pool(device);
        Ok(Self { driver, properties, pool, modules: Modules::default(), handle, ordinal })
    }

    /// Makes driver calls with this context current on the calling thread.
    pub(super) fn bound<T>(
        &self,
        calls: impl FnOnce() -> Result<T, DriverError>,
    ) -> Result<T, DriverError> {
        // SAFETY: the context is never released.
        unsafe { result::ctx::set_current(self.handle) }?;
        calls()
    }

    /// Like [`Self::bound`], and describes a failure. `action` completes "CUDA could not ...".
    pub(super) fn call<T>(
        &self,
        action: &str,
        calls: impl FnOnce() -> Result<T, DriverError>,
    ) -> Result<T, CudaError> {
        self.bound(calls).map_err(|error| CudaError::from_driver(self.driver, action, error))
    }
}

/// Makes the context that was current on this thread current again when it is dropped. For other
/// libraries, that context says which device is selected.
pub(crate) struct CallersContext(Option<sys::CUcontext>);

impl CallersContext {
    pub(crate) fn save() -> Self {
        // Whoever goes on to use the device learns why the driver is missing.
        let _ = driver::load(Driver::of_process());
        Self::save_if_loaded()
    }

    pub(crate) fn save_if_loaded() -> Self {
        let current = driver::loaded().and_then(|_| result::ctx::get_current().ok());
        Self(current.map(|context| context.unwrap_or(std::ptr::null_mut())))
    }
}

impl Drop for CallersContext {
    fn drop(&mut self) {
        if let Some(context) = self.0 {
            // SAFETY: it is null, or was current a moment ago and its owner is still in that call.
            let _ = unsafe { result::ctx::set_current(context) };
        }
    }
}

/// Loads and starts the driver, and counts its devices.
pub(super) fn device_count(driver: Driver) -> Result<usize, CudaError> {
    driver::load(driver).map_err(CudaError::Unavailable)?;
    match result::init().and_then(|()| result::device::get_count()) {
        Ok(count) => Ok(count.try_into().unwrap_or(0)),
        Err(DriverError(sys::CUresult::CUDA_ERROR_NO_DEVICE)) => Ok(0),
        Err(error) => Err(CudaError::from_driver(driver, "start", error)),
    }
}

/// Asks a started driver about a device, without the cost of making a context on it.
pub(super) fn properties(ordinal: i32) -> Result<Properties, DriverError> {
    let device = result::device::get(ordinal)?;
    Ok(Properties {
        name: result::device::get_name(device)?,
        capability: 10 * attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        multiprocessors: attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        shared_bytes: attribute(device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?,
    })
}

fn attribute(device: sys::CUdevice, which: sys::CUdevice_attribute) -> Result<u32, DriverError> {
    // SAFETY: a device is a plain number, which the driver checks.
    unsafe { result::device::get_attribute(device, which) }.map(i32::cast_unsigned)
}

/// The device's pool, told to keep freed memory: by default it gives all back at each synchronisation.
fn retentive_pool(device: sys::CUdevice) -> Option<sys::CUmemoryPool> {
    // A driver too old to know the attribute lacks the pool's functions too.
    attribute(device, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED).ok().filter(|&has| has != 0)?;
    let which = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
    let mut threshold = u64::MAX;
    // SAFETY: the device supports pools, and this attribute is a 64-bit integer.
    unsafe {
        let pool = result::device::get_default_mem_pool(device).ok()?;
        result::mem_pool::set_attribute(pool, which, (&raw mut threshold).cast()).ok()?;
        Some(pool)
    }
}
