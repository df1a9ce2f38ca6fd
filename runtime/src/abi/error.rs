//! How a refusal crosses the interface, in both directions.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::environment::Tvm;
use crate::error::{Error, Report, Result};

/// `OpsmithError`
#[repr(C)]
pub struct LastError {
    kind: *const c_char,
    message: *const c_char,
    /// Empty if no one argument is at fault.
    argument: *const c_char,
    /// For a bad index: it, and the size of its axis.
    index: i64,
    size: i64,
}

thread_local! {
    /// With the strings that it points into.
    static LAST: RefCell<Option<(LastError, [CString; 2])>> = const { RefCell::new(None) };
}

/// The name of each kind of error, and of the exception that it becomes.
fn names(error: &Error) -> [&'static CStr; 2] {
    match error {
        Error::Shape(_) => [c"shape", c"ValueError"],
        Error::Index { .. } => [c"index", c"IndexError"],
        Error::Empty(_) => [c"empty", c"ValueError"],
        Error::Argument(_) => [c"argument", c"ValueError"],
        Error::Arithmetic(_) => [c"arithmetic", c"ValueError"],
        Error::Type(_) => [c"type", c"TypeError"],
        Error::Device(_) => [c"device", c"RuntimeError"],
        Error::OutOfMemory(_) => [c"memory", c"MemoryError"],
        Error::Gradient(_) => [c"gradient", c"RuntimeError"],
        Error::File(_) => [c"file", c"RuntimeError"],
        _ => [c"internal", c"RuntimeError"],
    }
}

pub(super) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// Turns a panic, which must not unwind into C, into an error.
pub(super) fn without_panics<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let cause = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no cause is known");
        Err(Error::internal(format_args!("the library panicked: {cause}")))
    })
}

/// Makes it this thread's last error, and raises it in TVM-FFI if the call came from there.
#[cold]
pub(super) fn publish(error: &Error, through_tvm: bool) {
    let [kind, exception] = names(error);
    let texts = [&error.to_string(), error.report().argument().unwrap_or("")].map(c_string);
    if let Some(tvm) = through_tvm.then(Tvm::find).flatten() {
        // SAFETY: both are C strings, which it copies.
        unsafe { (tvm.raise)(exception.as_ptr(), texts[0].as_ptr()) };
    }
    let (index, size) = match *error {
        Error::Index { index, size, .. } => (index, size as i64),
        _ => (0, 0),
    };
    let [message, argument] = texts.each_ref().map(|text| text.as_ptr());
    let last = LastError { kind: kind.as_ptr(), message, argument, index, size };
    // A thread that is ending has nobody to tell.
    let _ = LAST.try_with(|slot| slot.replace(Some((last, texts))));
}

/// This thread's last error, which lives until its next. Null if it has had none.
pub fn last_error() -> *const LastError {
    let address = |slot: &RefCell<Option<(LastError, _)>>| {
        slot.borrow().as_ref().map(|(last, _)| std::ptr::from_ref(last))
    };
    LAST.try_with(address).ok().flatten().unwrap_or(std::ptr::null())
}

impl LastError {
    /// The error again, without the name of `op` in its text.
    ///
    /// # Safety
    /// A library's `opsmith_last_error` has just given this.
    pub(super) unsafe fn to_error(&self, op: &str) -> Error {
        // SAFETY: all three are C strings.
        let [kind, message, argument] =
            [self.kind, self.message, self.argument].map(|text| unsafe { CStr::from_ptr(text) });
        let message = message.to_string_lossy();
        let mut report = Report::new(message.strip_prefix(&format!("{op}: ")).unwrap_or(&message));
        if !argument.is_empty() {
            report = report.about(argument.to_string_lossy());
        }
        match kind.to_bytes() {
            b"shape" => Error::Shape(report),
            b"index" => Error::Index { index: self.index, size: self.size as usize, report },
            b"empty" => Error::Empty(report),
            b"argument" => Error::Argument(report),
            b"arithmetic" => Error::Arithmetic(report),
            b"type" => Error::Type(report),
            b"device" => Error::Device(report),
            b"memory" => Error::OutOfMemory(report),
            b"gradient" => Error::Gradient(report),
            b"file" => Error::File(report),
            _ => Error::Internal(report),
        }
    }
}
