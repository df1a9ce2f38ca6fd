//! The CUDA driver's C ABI. All work is done at once, on the calling thread, which is one legal order for streams.

mod context;
mod device;
mod handles;
mod memory;
mod module;
mod pool;
mod stream;

use std::cell::RefCell;
use std::ffi::{CStr, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

pub use self::device::DEVICE_NAME;
use crate::counters::count_blocking_copy;
use crate::error::{Error, Result, Status};
use crate::exec::Shape;

thread_local! {
    static LAST_ERROR: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// The full account of the calling thread's last failed driver call.
///
/// Unlike a GPU's, a kernel's fault is returned by its launch and does not spoil later calls.
pub fn last_error() -> Option<String> {
    LAST_ERROR.try_with(|text| text.borrow().clone()).ok().flatten()
}

/// Runs a call's body and gives its `CUresult`. A panic must not unwind into C, where it would abort.
fn answer(call: &str, body: impl FnOnce() -> Result<()>) -> u32 {
    let outcome = catch_unwind(AssertUnwindSafe(body));
    match outcome.unwrap_or_else(|_| {
        Err(Status::Unknown.because("the simulator panicked, which is a bug in it"))
    }) {
        Ok(()) => 0,
        Err(Error { status, text }) => {
            let _ = LAST_ERROR.try_with(|last| last.replace(Some(format!("{call}: {text}"))));
            status as u32
        }
    }
}

fn null_pointer() -> Error {
    Status::InvalidValue.because("a pointer is null")
}

/// Returns `value` through `out`, which must be null or valid for writes.
unsafe fn put<T>(out: *mut T, value: T) -> Result<()> {
    if out.is_null() {
        return Err(null_pointer());
    }
    // SAFETY: the caller's promise.
    unsafe { out.write_unaligned(value) };
    Ok(())
}

/// Like [`put`], for a result that may be declined with a null.
unsafe fn put_optional<T>(out: *mut T, value: T) -> Result<()> {
    // SAFETY: the caller's promise.
    if out.is_null() { Ok(()) } else { unsafe { put(out, value) } }
}

/// The bytes at `pointer`, which must be null or a C string that outlives the call.
unsafe fn text<'a>(pointer: *const c_char) -> Result<&'a [u8]> {
    if pointer.is_null() {
        return Err(null_pointer());
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { CStr::from_ptr(pointer) }.to_bytes())
}

macro_rules! calls {
    ($($name:ident($($argument:ident: $type:ty),*) => $body:expr;)*) => {
        /// What the forwarding library jumps through.
        #[repr(C)]
        #[allow(non_snake_case)]
        pub(crate) struct Table {
            $($name: unsafe extern "C" fn($($type),*) -> u32,)*
        }

        pub(crate) static TABLE: Table = Table {
            $($name: {
                #[allow(unused_unsafe)]
                unsafe extern "C" fn call($($argument: $type),*) -> u32 {
                    // SAFETY: the caller passes the pointers that the driver's documentation asks for.
                    answer(stringify!($name), || unsafe { $body })
                }
                call
            },)*
        };
    };
}

include!("calls.rs");
