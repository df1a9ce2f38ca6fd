//! What the host of a call decides: its stream, its allocator and its settings.

use std::ffi::{c_char, c_void};
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Once, OnceLock};

use super::layout::{Allocator, DlDevice};
use crate::cuda::{CallersContext, precompiled};
use crate::device::Device;
use crate::error::{Error, Report, Result};
use crate::tensor::foreign;

pub(super) static DETERMINISTIC: AtomicBool = AtomicBool::new(false);

/// `OpsmithEnvironment`
#[repr(C)]
pub struct Environment {
    /// The struct's own, so that it can grow.
    pub(super) size: usize,
    pub(super) stream: *mut c_void,
    pub(super) allocator: Option<Allocator>,
    pub(super) deterministic: i32,
}

impl Environment {
    pub(super) fn on(stream: *mut c_void, deterministic: bool) -> Self {
        Self {
            size: size_of::<Self>(),
            stream,
            allocator: None,
            deterministic: deterministic.into(),
        }
    }
}

/// The functions of TVM-FFI's library, in a process that has it.
pub(super) struct Tvm {
    stream: unsafe extern "C" fn(i32, i32) -> *mut c_void,
    allocator: unsafe extern "C" fn() -> Option<Allocator>,
    pub(super) raise: unsafe extern "C" fn(*const c_char, *const c_char),
}

impl Tvm {
    /// As the first call with a null handle found it, since the search costs more than a small op.
    fn get() -> Option<&'static Self> {
        static FOUND: OnceLock<Option<Tvm>> = OnceLock::new();
        FOUND.get_or_init(Self::find).as_ref()
    }

    pub(super) fn find() -> Option<Self> {
        #[cfg(unix)]
        let library = {
            use libloading::os::unix::{Library, RTLD_LAZY};
            // The process's own symbols leave out a library that was loaded with `RTLD_LOCAL`.
            let name = libloading::library_filename("tvm_ffi");
            // SAFETY: this finds only a library that is loaded, so no initialiser runs.
            let loaded = unsafe { Library::open(Some(&name), RTLD_LAZY | libc::RTLD_NOLOAD) };
            loaded.unwrap_or_else(|_| Library::this())
        };
        #[cfg(windows)]
        let library = libloading::os::windows::Library::open_already_loaded("tvm_ffi.dll").ok()?;
        let library = ManuallyDrop::new(library);
        // SAFETY: the fields' types follow c_api.h and c_env_api.h, and the library is never closed.
        unsafe {
            Some(Self {
                stream: *library.get("TVMFFIEnvGetStream").ok()?,
                allocator: *library.get("TVMFFIEnvGetDLPackManagedTensorAllocator").ok()?,
                raise: *library.get("TVMFFIErrorSetRaisedFromCStr").ok()?,
            })
        }
    }
}

/// The host's side of one call.
pub(super) struct Host<'a> {
    environment: Option<&'a Environment>,
    /// The GPU that the call has met last.
    gpu: Option<(i32, Device)>,
    context: Option<CallersContext>,
}

impl<'a> Host<'a> {
    /// # Safety
    /// The environment's stream and allocator serve the device of the call's tensors.
    pub(super) unsafe fn new(environment: Option<&'a Environment>) -> Result<Self> {
        if environment.is_some_and(|given| given.size < size_of::<Environment>()) {
            let message = "the handle must be null, or an `OpsmithEnvironment` with its `size` set";
            return Err(Error::Argument(Report::new(message)));
        }
        Ok(Self { environment, gpu: None, context: None })
    }

    pub(super) fn allocator(&self) -> Option<Allocator> {
        match self.environment {
            Some(given) => given.allocator,
            // SAFETY: it only reads a setting.
            None => Tvm::get().and_then(|tvm| unsafe { (tvm.allocator)() }),
        }
    }

    pub(super) fn device(&mut self, place: DlDevice) -> Result<Device> {
        let index = match (place.kind, usize::try_from(place.index)) {
            (kind, _) if kind == DlDevice::CPU.kind || kind == DlDevice::CUDA_HOST => {
                return Ok(Device::cpu());
            }
            (DlDevice::CUDA | DlDevice::CUDA_MANAGED, Ok(index)) => index,
            (kind, _) => {
                return Err(Error::Device(Report::new(format!(
                    "it is on device {} of DLPack's kind {kind}, but ops run on the CPU or on CUDA",
                    place.index
                ))));
            }
        };
        if let Some((_, device)) = self.gpu.as_ref().filter(|(known, _)| *known == place.index) {
            return Ok(device.clone());
        }
        static KERNELS: Once = Once::new();
        KERNELS.call_once(precompiled::use_those_beside_library);
        let stream = match self.environment {
            Some(given) => given.stream,
            // SAFETY: it only reads a setting.
            None => Tvm::get().map_or(std::ptr::null_mut(), |tvm| unsafe {
                (tvm.stream)(DlDevice::CUDA, place.index)
            }),
        };
        self.context.get_or_insert_with(CallersContext::save);
        // SAFETY: the stream is the host's for this device.
        let mut device = unsafe { foreign::device(index, stream) }?;
        if DETERMINISTIC.load(Ordering::Relaxed)
            || self.environment.is_some_and(|given| given.deterministic != 0)
        {
            device = device.deterministic();
        }
        Ok(self.gpu.insert((place.index, device)).1.clone())
    }
}
