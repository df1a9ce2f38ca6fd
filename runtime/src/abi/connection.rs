//! The calling side: a loaded library, and calls of its functions.
//!
//! The library has a runtime of its own, perhaps of another version, so only C crosses over.

use std::ffi::c_void;
use std::mem::transmute;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::environment::Environment;
use super::error::LastError;
use super::layout::Any;
use super::owned::Owned;
use super::value::Value;
use crate::cuda::programs::Program;
use crate::device::Device;
use crate::error::{Error, Result};

/// `TVMFFISafeCallType`
pub(super) type SafeCall =
    unsafe extern "C" fn(*const Environment, *const Any, i32, *mut Any) -> i32;

type FindSymbol = dyn Fn(&str) -> Result<*const c_void> + Send + Sync;

/// A loaded library.
pub struct Connection {
    find: Box<FindSymbol>,
    last_error: unsafe extern "C" fn() -> *const LastError,
    set_num_threads: SafeCall,
    /// The count that it was last given.
    threads: AtomicUsize,
}

pub(super) fn malformed() -> Error {
    Error::internal("the bundle's library gave a result that its manifest does not describe")
}

pub(super) fn items(any: &Any) -> Result<&[Any]> {
    if let Value::Array(items) = any.value() { Ok(items) } else { Err(malformed()) }
}

pub(super) fn text(any: &Any) -> Result<&str> {
    if let Value::Text(text) = any.value() { Ok(text) } else { Err(malformed()) }
}

impl Connection {
    /// `find` gives the address of a symbol.
    ///
    /// # Safety
    /// The symbols are those of a `bundle!`, in a library that is never unloaded.
    ///
    /// # Errors
    /// Those of `find`.
    pub unsafe fn new(
        find: impl Fn(&str) -> Result<*const c_void> + Send + Sync + 'static,
    ) -> Result<Self> {
        let (last_error, threads) =
            (find("opsmith_last_error")?, find("__tvm_ffi_opsmith__set_num_threads")?);
        // SAFETY: the caller vouches that these are such functions.
        unsafe {
            Ok(Self {
                find: Box::new(find),
                last_error: transmute::<*const c_void, unsafe extern "C" fn() -> _>(last_error),
                set_num_threads: transmute::<*const c_void, SafeCall>(threads),
                threads: AtomicUsize::new(0),
            })
        }
    }

    pub(super) fn function(&self, name: &str) -> Result<SafeCall> {
        let address = (self.find)(&format!("__tvm_ffi_{name}"))?;
        // SAFETY: every symbol with this prefix is such a function.
        Ok(unsafe { transmute::<*const c_void, SafeCall>(address) })
    }

    /// `op` is left out of an error's text.
    pub(super) fn call(
        &self,
        function: SafeCall,
        values: &[Owned],
        device: &Device,
        op: &str,
    ) -> Result<Owned> {
        let stream = device.gpu().map_or(std::ptr::null_mut(), |gpu| gpu.stream());
        let (environment, mut result) =
            (Environment::on(stream, device.is_deterministic()), Owned::NONE);
        // SAFETY: the values are valid, tensors among them lie on the environment's device, and
        // this side's streams are never destroyed.
        unsafe {
            match function(&environment, values.as_ptr().cast(), values.len() as i32, &mut result.0)
            {
                0 => Ok(result),
                _ => Err((self.last_error)().as_ref().map_or_else(malformed, |it| it.to_error(op))),
            }
        }
    }

    pub(super) fn control(&self, name: &str, values: &[Owned], op: &str) -> Result<Owned> {
        self.call(self.function(&format!("opsmith__{name}"))?, values, &Device::cpu(), op)
    }

    /// Gives the library this side's thread count, if that has changed.
    pub(super) fn share_thread_count(&self) -> Result<()> {
        let threads = crate::num_threads();
        if self.threads.swap(threads, Ordering::Relaxed) != threads {
            self.call(self.set_num_threads, &[Owned::int(threads as i64)], &Device::cpu(), "")?;
        }
        Ok(())
    }

    /// Its name, its version of opsmith and its ops, in JSON.
    ///
    /// # Errors
    /// If the library refuses.
    pub fn contents(&self) -> Result<String> {
        text(&self.control("contents", &[], "")?.0).map(str::to_owned)
    }

    /// Every CUDA program that its ops can launch.
    ///
    /// # Errors
    /// If the library refuses.
    pub fn programs(&self, all_modes: bool) -> Result<Vec<Program>> {
        let hash = |any: &Any| u128::from_str_radix(text(any)?, 16).map_err(|_| malformed());
        let program = |any: &Any| match items(any)? {
            [name, source, kernels @ ..] => Ok(Program {
                name: text(name)?.to_owned(),
                source: text(source)?.to_owned(),
                kernels: kernels.iter().map(hash).collect::<Result<_>>()?,
            }),
            _ => Err(malformed()),
        };
        let programs = self.control("programs", &[Owned::bool(all_modes)], "")?;
        items(&programs)?.iter().map(program).collect()
    }
}
