//! A stream on a device: memory, copies and launches, all in the order of the calls.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use cudarc::driver::{DriverError, result, sys};

use super::context::Context;
use super::driver::Driver;
use super::error::CudaError;
use super::modules::{Function, SourceKey};

/// The most dynamic shared memory that a kernel gets without asking for more.
const DEFAULT_SHARED_LIMIT: u32 = 48 << 10;

/// A device and a stream on it. Every call binds the context, so any thread may make it.
pub(crate) struct Gpu {
    stream: Arc<Stream>,
}

struct Stream {
    context: &'static Context,
    handle: sys::CUstream,
}

// SAFETY: a stream may be used from any thread on which its context is current.
unsafe impl Send for Stream {}
// SAFETY: the driver serialises calls on one stream.
unsafe impl Sync for Stream {}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: this is the last owner, and the driver lets queued work finish first.
        let _ = self.context.bound(|| unsafe { result::stream::destroy(self.handle) });
    }
}

/// Uninitialised device memory. Dropping it frees it after the work queued so far on its stream.
pub(crate) struct GpuBlock {
    address: u64,
    stream: Arc<Stream>,
}

impl GpuBlock {
    /// The first byte's address: aligned to 256, and zero for an empty block.
    pub(crate) fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for GpuBlock {
    fn drop(&mut self) {
        if self.address == 0 {
            return;
        }
        let Stream { context, handle } = *self.stream;
        // A failure here means that the context is broken, which the next call reports.
        // SAFETY: the block owns the allocation, and is freed the way it was made.
        let _ = context.bound(|| unsafe {
            if context.pool.is_some() {
                return result::free_async(self.address, handle);
            }
            result::stream::synchronize(handle)?;
            result::free_sync(self.address)
        });
    }
}

impl Gpu {
    /// Opens a new stream on a device.
    pub(crate) fn open(driver: Driver, index: usize) -> Result<Arc<Self>, CudaError> {
        let context = Context::get(driver, index)?;
        let create = || result::stream::create(result::stream::StreamKind::NonBlocking);
        let handle = context.call("create a stream", create)?;
        Ok(Arc::new(Self { stream: Arc::new(Stream { context, handle }) }))
    }

    /// Works on a stream that another library owns, and never destroys it. Null is the default one.
    ///
    /// # Safety
    /// The stream is in the device's primary context, and lives for as long as this is used.
    pub(crate) unsafe fn borrow(
        driver: Driver,
        index: usize,
        handle: *mut c_void,
    ) -> Result<Arc<Self>, CudaError> {
        let stream =
            Arc::new(Stream { context: Context::get(driver, index)?, handle: handle.cast() });
        // Its last owner would destroy it.
        std::mem::forget(Arc::clone(&stream));
        Ok(Arc::new(Self { stream }))
    }

    pub(crate) fn stream(&self) -> *mut c_void {
        self.stream.handle.cast()
    }

    pub(crate) fn name(&self) -> &str {
        &self.stream.context.properties.name
    }

    /// The compute capability as one number: 90 for 9.0.
    pub(crate) fn capability(&self) -> u32 {
        self.stream.context.properties.capability
    }

    pub(crate) fn multiprocessors(&self) -> u32 {
        self.stream.context.properties.multiprocessors
    }

    /// The shared memory of one multiprocessor.
    pub(crate) fn shared_bytes(&self) -> usize {
        self.stream.context.properties.shared_bytes as usize
    }

    /// Allocates from the device's pool. Running out of memory leaves the device usable.
    pub(crate) fn alloc(&self, bytes: usize) -> Result<GpuBlock, CudaError> {
        let address = match bytes {
            0 => 0,
            _ if bytes > isize::MAX as usize => return Err(CudaError::OutOfMemory { bytes }),
            _ => match self.try_alloc(bytes) {
                Err(CudaError::OutOfMemory { .. }) => {
                    self.empty_cache()?;
                    self.try_alloc(bytes)?
                }
                outcome => outcome?,
            },
        };
        Ok(GpuBlock { address, stream: Arc::clone(&self.stream) })
    }

    fn try_alloc(&self, bytes: usize) -> Result<u64, CudaError> {
        let Stream { context, handle } = *self.stream;
        // SAFETY: the stream is live, and `GpuBlock` says that the memory is uninitialised.
        let outcome = context.bound(|| unsafe {
            match context.pool {
                // By name, as another library may have made its own pool the device's current one.
                Some(pool) => result::mem_pool::alloc_async(pool, bytes, handle),
                None => result::malloc_sync(bytes),
            }
        });
        outcome.map_err(|error| match error.0 {
            sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY => CudaError::OutOfMemory { bytes },
            _ => CudaError::from_driver(context.driver, &format!("allocate {bytes} bytes"), error),
        })
    }

    /// Waits for the stream, then returns the pool's unused memory to the system.
    pub(crate) fn empty_cache(&self) -> Result<(), CudaError> {
        self.synchronize()?;
        let Some(pool) = self.stream.context.pool else { return Ok(()) };
        // SAFETY: the default pool lives as long as the device.
        self.call("release cached memory", |_| unsafe { result::mem_pool::trim_to(pool, 0) })
    }

    /// Waits for all queued work, and reports any fault in it.
    pub(crate) fn synchronize(&self) -> Result<(), CudaError> {
        // SAFETY: the stream is live.
        self.call("finish the queued work", |stream| unsafe { result::stream::synchronize(stream) })
    }

    /// Queues the filling of `bytes` bytes with `value`.
    ///
    /// # Safety
    /// The range is writable memory of this device.
    pub(crate) unsafe fn memset(&self, to: u64, value: u8, bytes: usize) -> Result<(), CudaError> {
        // SAFETY: the caller vouches for the range.
        self.transfer("fill memory", bytes, |stream| unsafe {
            result::memset_d8_async(to, value, bytes, stream)
        })
    }

    /// Queues a copy from the host. `from` is free again on return.
    ///
    /// # Safety
    /// `to` has room for `from`.
    pub(crate) unsafe fn upload(&self, to: u64, from: &[u8]) -> Result<(), CudaError> {
        // The simulator has neither graphs nor page-locked memory.
        let is_real = self.stream.context.driver == Driver::Real;
        // SAFETY: the stream is live, and the caller vouches for `to`.
        self.transfer("copy to the device", from.len(), |stream| unsafe {
            // A graph would keep the address of `from`, and read what lies there at each replay.
            if is_real && is_capturing(stream)? {
                return Err(DriverError(sys::CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
            }
            result::memcpy_htod_async(to, from, stream)?;
            if is_real && !is_pageable(from) { result::stream::synchronize(stream) } else { Ok(()) }
        })
    }

    /// Copies to the host, after all queued work, and waits. `to` may be uninitialised.
    ///
    /// # Safety
    /// `to` is writable on the host and `from` readable on this device, for `bytes` bytes.
    pub(crate) unsafe fn download(
        &self,
        to: *mut u8,
        from: u64,
        bytes: usize,
    ) -> Result<(), CudaError> {
        // SAFETY: the caller vouches for both sides, and the copy is over before this returns.
        self.transfer("copy from the device", bytes, |stream| unsafe {
            sys::cuMemcpyDtoHAsync_v2(to.cast(), from, bytes, stream).result()?;
            result::stream::synchronize(stream)
        })
    }

    /// Queues a copy within the device.
    ///
    /// # Safety
    /// Both ranges are memory of this device, and they do not overlap.
    pub(crate) unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<(), CudaError> {
        // SAFETY: the caller vouches for both ranges.
        self.transfer("copy within the device", bytes, |stream| unsafe {
            result::memcpy_dtod_async(to, from, bytes, stream)
        })
    }

    /// The kernel named `entry` in the source that `key` stands for.
    ///
    /// `make_source` runs only the first time that this device meets `key`. The code then comes
    /// from precompiled images, else from the disk cache, else from NVRTC.
    pub(crate) fn function(
        &self,
        key: SourceKey,
        make_source: impl FnOnce() -> String,
        entry: &str,
    ) -> Result<Function, CudaError> {
        let context = self.stream.context;
        context.modules.function(context, key, make_source, entry)
    }

    /// Queues a kernel whose one parameter is a struct of 8-byte `words`. An empty grid does nothing.
    ///
    /// # Safety
    /// `function` belongs to this device and takes exactly these words, and all the memory that it
    /// touches stays allocated until it has run.
    pub(crate) unsafe fn launch(
        &self,
        function: Function,
        grid: [u32; 3],
        block: [u32; 3],
        shared_bytes: u32,
        words: &[u64],
    ) -> Result<(), CudaError> {
        use sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as LIMIT;
        if grid.contains(&0) {
            return Ok(());
        }
        let Stream { context, handle: stream } = *self.stream;
        let (kernel, mut parameters) = (function.handle(), [words.as_ptr() as *mut c_void]);
        // SAFETY: the caller vouches for the kernel, and the driver copies the words at once.
        let outcome = context.bound(|| unsafe {
            if shared_bytes > DEFAULT_SHARED_LIMIT {
                let bytes = shared_bytes.try_into().unwrap_or(i32::MAX);
                function.raise_shared_limit(bytes, || {
                    result::function::set_function_attribute(kernel, LIMIT, bytes)
                })?;
            }
            let (grid, block) = (grid.into(), block.into());
            result::launch_kernel(kernel, grid, block, shared_bytes, stream, &mut parameters)
        });
        outcome.map_err(|error| {
            let action = format!("launch `{}` on {grid:?} blocks of {block:?}", function.name());
            CudaError::from_driver(context.driver, &action, error)
        })
    }

    fn call(
        &self,
        action: &str,
        calls: impl FnOnce(sys::CUstream) -> Result<(), DriverError>,
    ) -> Result<(), CudaError> {
        self.stream.context.call(action, || calls(self.stream.handle))
    }

    /// An empty block has no address, so moving no bytes must not reach the driver.
    fn transfer(
        &self,
        action: &str,
        bytes: usize,
        calls: impl FnOnce(sys::CUstream) -> Result<(), DriverError>,
    ) -> Result<(), CudaError> {
        if bytes == 0 { Ok(()) } else { self.call(action, calls) }
    }
}

/// # Safety
/// The stream is live.
unsafe fn is_capturing(stream: sys::CUstream) -> Result<bool, DriverError> {
    use sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE as NONE;

    let mut status = NONE;
    // SAFETY: the caller vouches for the stream, and the status is writable.
    unsafe { sys::cuStreamIsCapturing(stream, &mut status) }.result()?;
    Ok(status != NONE)
}

/// The driver stages ordinary memory before an asynchronous copy returns. Page-locked and managed
/// memory, which a caller's slice may be too, it reads only when the stream gets there.
fn is_pageable(bytes: &[u8]) -> bool {
    let (mut which, mut kind) = (sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 0_u32);
    let mut answer = (&raw mut kind).cast();
    // SAFETY: the attribute is a 32-bit integer. It stays 0 for memory that the driver does not know.
    let _ =
        unsafe { sys::cuPointerGetAttributes(1, &mut which, &mut answer, bytes.as_ptr() as u64) };
    kind == 0
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gpu({}, sm_{})", self.name(), self.capability())
    }
}

impl fmt::Debug for GpuBlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GpuBlock({:#x})", self.address)
    }
}
