//! The kernels that are loaded into one context.

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cudarc::driver::{DriverError, result, sys};

use super::context::Context;
use super::driver::Driver;
use super::error::CudaError;
use super::images;
use super::precompiled::{self, Fingerprint};

/// Stands for a source text without building or hashing it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SourceKey {
    address: usize,
    length: usize,
    variant: u64,
}

impl SourceKey {
    /// `variant` must tell apart all the sources made from `template`, such as by their type codes.
    pub(crate) fn new(template: &'static str, variant: u64) -> Self {
        Self { address: template.as_ptr().addr(), length: template.len(), variant }
    }
}

/// A loaded kernel, valid on its device until the process ends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Function(&'static Entry);

#[derive(Debug)]
struct Entry {
    name: String,
    handle: sys::CUfunction,
    /// The most dynamic shared memory that has been asked for.
    shared_limit: Mutex<i32>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Sync for Entry {}

impl Function {
    pub(super) fn handle(self) -> sys::CUfunction {
        self.0.handle
    }

    pub(super) fn name(self) -> &'static str {
        &self.0.name
    }

    /// Calls `raise` if `bytes` is a new high: lowering the limit could fail another thread's launch.
    pub(super) fn raise_shared_limit(
        self,
        bytes: i32,
        raise: impl FnOnce() -> Result<(), DriverError>,
    ) -> Result<(), DriverError> {
        let mut limit = lock(&self.0.shared_limit);
        if bytes > *limit {
            raise()?;
            *limit = bytes;
        }
        Ok(())
    }
}

#[derive(Default)]
struct Module {
    handle: Option<sys::CUmodule>,
    functions: Vec<Function>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Module {}

/// Each module has a lock of its own, so a source is compiled once and holds up no other.
#[derive(Default)]
pub(super) struct Modules {
    by_source: Mutex<HashMap<SourceKey, &'static Mutex<Module>>>,
    /// A precompiled image holds the kernels of many sources.
    by_image: Mutex<HashMap<Fingerprint, &'static Mutex<Module>>>,
}

impl Modules {
    pub(super) fn function(
        &self,
        context: &Context,
        key: SourceKey,
        make_source: impl FnOnce() -> String,
        entry: &str,
    ) -> Result<Function, CudaError> {
        let module = *lock(&self.by_source).entry(key).or_insert_with(|| Box::leak(Box::default()));
        let mut module = lock(module);
        if let Some(function) = module.functions.iter().find(|function| function.name() == entry) {
            return Ok(*function);
        }
        let handle = match module.handle {
            Some(handle) => handle,
            None => *module.handle.insert(self.obtain(context, &make_source(), entry)?),
        };
        let function = find(context, handle, entry)?;
        module.functions.push(function);
        Ok(function)
    }

    fn obtain(
        &self,
        context: &Context,
        source: &str,
        entry: &str,
    ) -> Result<sys::CUmodule, CudaError> {
        let (capability, cubins) = (context.properties.capability, context.driver == Driver::Real);
        let found = precompiled::find(source, capability, cubins);
        let Some(image) = found.map_err(CudaError::Precompiled)? else {
            return load(context, images::obtain(source, capability, cubins)?, entry);
        };
        let mut by_image = lock(&self.by_image);
        let module =
            *by_image.entry(image.fingerprint()).or_insert_with(|| Box::leak(Box::default()));
        drop(by_image);
        let mut module = lock(module);
        if let Some(handle) = module.handle {
            return Ok(handle);
        }
        let bytes = image.read().map_err(CudaError::Precompiled)?;
        Ok(*module.handle.insert(load(context, bytes.into_owned(), entry)?))
    }
}

fn load(context: &Context, mut image: Vec<u8>, entry: &str) -> Result<sys::CUmodule, CudaError> {
    // The driver reads PTX as a C string, and a cubin does not mind.
    image.push(0);
    // SAFETY: the image is whole, and outlives the call.
    let outcome = context.bound(|| unsafe { result::module::load_data(image.as_ptr().cast()) });
    outcome.map_err(|error| {
        use sys::CUresult::{CUDA_ERROR_INVALID_IMAGE, CUDA_ERROR_UNSUPPORTED_PTX_VERSION};
        let hint = match error.0 {
            CUDA_ERROR_INVALID_IMAGE | CUDA_ERROR_UNSUPPORTED_PTX_VERSION => {
                " (is the driver older than the NVRTC that compiled it?)"
            }
            _ => "",
        };
        CudaError::from_driver(context.driver, &format!("load `{entry}`{hint}"), error)
    })
}

fn find(context: &Context, module: sys::CUmodule, entry: &str) -> Result<Function, CudaError> {
    let handle = context.call(&format!("find the kernel `{entry}`"), || {
        let not_found = DriverError(sys::CUresult::CUDA_ERROR_NOT_FOUND);
        let name = CString::new(entry).map_err(|_| not_found)?;
        // SAFETY: modules are never unloaded.
        unsafe { result::module::get_function(module, name) }
    })?;
    let entry = Entry { name: entry.to_owned(), handle, shared_limit: Mutex::new(0) };
    Ok(Function(Box::leak(Box::new(entry))))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
