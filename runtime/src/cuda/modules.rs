//! The kernels that are loaded into one context.

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cudarc::driver::{DriverError, result, sys};

use super::context::Context;
use super::driver::Driver;
use super::error::CudaError;
use super::images;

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
pub(super) struct Modules(Mutex<HashMap<SourceKey, &'static Mutex<Module>>>);

impl Modules {
    pub(super) fn function(
        &self,
        context: &Context,
        key: SourceKey,
        make_source: impl FnOnce() -> String,
        entry: &str,
    ) -> Result<Function, CudaError> {
        let module = *lock(&self.0).entry(key).or_insert_with(|| Box::leak(Box::default()));
        let mut module = lock(module);
        if let Some(function) = module.functions.iter().find(|function| function.name() == entry) {
            return Ok(*function);
        }
        let handle = match module.handle {
            Some(handle) => handle,
            None => *module.handle.insert(load(context, &make_source(), entry)?),
        };
        let function = find(context, handle, entry)?;
        module.functions.push(function);
        Ok(function)
    }
}

fn load(context: &Context, source: &str, entry: &str) -> Result<sys::CUmodule, CudaError> {
    let runs_cubins = context.driver == Driver::Real;
    let mut image = images::obtain(source, context.properties.capability, runs_cubins)?;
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
