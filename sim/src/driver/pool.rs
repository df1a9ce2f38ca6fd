//! The default memory pool. It keeps its settings, but never recycles an address.

use std::sync::atomic::{AtomicU64, Ordering};

use super::handles::DEFAULT_POOL;
use super::{device, null_pointer, put};
use crate::error::{Error, Result, Status};
use crate::memory::used_bytes;

// `CUmemPool_attribute`: three `int` switches for reuse come before these.
const RELEASE_THRESHOLD: u32 = 4;
const RESERVED_BYTES: u32 = 5;
const USED_BYTES: u32 = 7;

static SETTINGS: [AtomicU64; 4] =
    [AtomicU64::new(1), AtomicU64::new(1), AtomicU64::new(1), AtomicU64::new(0)];

pub(super) fn of_device(device: i32) -> Result<usize> {
    device::check(device).map(|()| DEFAULT_POOL)
}

pub(super) fn check(pool: usize) -> Result<()> {
    match pool == of_device(0)? {
        true => Ok(()),
        false => Err(Status::InvalidValue.because(format!("{pool:#x} is not a memory pool"))),
    }
}

/// `value` must be null or point to a value of the attribute's type.
pub(super) unsafe fn set(pool: usize, attribute: u32, value: *const u8) -> Result<()> {
    check(pool)?;
    // SAFETY: the caller's promise.
    let value = unsafe {
        match attribute {
            _ if value.is_null() => return Err(null_pointer()),
            1..RELEASE_THRESHOLD => value.cast::<u32>().read_unaligned().into(),
            RELEASE_THRESHOLD => value.cast::<u64>().read_unaligned(),
            _ => return Err(unsupported(attribute)),
        }
    };
    SETTINGS[attribute as usize - 1].store(value, Ordering::Relaxed);
    Ok(())
}

/// `out` must be null or have room for a value of the attribute's type.
pub(super) unsafe fn get(pool: usize, attribute: u32, out: *mut u8) -> Result<()> {
    check(pool)?;
    let setting = || SETTINGS[attribute as usize - 1].load(Ordering::Relaxed);
    // SAFETY: the caller's promise.
    unsafe {
        match attribute {
            1..RELEASE_THRESHOLD => put(out.cast(), setting() as u32),
            RELEASE_THRESHOLD => put(out.cast(), setting()),
            RESERVED_BYTES | USED_BYTES => put(out.cast(), used_bytes()),
            _ => Err(unsupported(attribute)),
        }
    }
}

fn unsupported(attribute: u32) -> Error {
    Status::InvalidValue
        .because(format!("the simulator does not support this use of pool attribute {attribute}"))
}
