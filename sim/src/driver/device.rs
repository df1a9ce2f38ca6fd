//! Initialisation, and the properties of the one device.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering};

use super::null_pointer;
use crate::error::{self, Result, Status};
use crate::limits::*;

pub(super) const DRIVER_VERSION: i32 = 13000;
/// What `cuDeviceGetName` gives, by which a program can tell the simulator from a GPU.
pub const DEVICE_NAME: &str = "opsmith simulator";

static INITIALISED: AtomicBool = AtomicBool::new(false);

pub(super) fn init(flags: u32) -> Result<()> {
    if flags != 0 {
        return Err(Status::InvalidValue.because("the flags must be zero"));
    }
    INITIALISED.store(true, Ordering::Release);
    Ok(())
}

pub(super) fn describe(code: u32) -> Result<(&'static CStr, &'static CStr)> {
    error::describe(code)
        .ok_or_else(|| Status::InvalidValue.because(format!("the simulator never returns {code}")))
}

pub(super) fn check(device: i32) -> Result<()> {
    if !INITIALISED.load(Ordering::Acquire) {
        Err(Status::NotInitialized.because("cuInit has not been called"))
    } else if device != 0 {
        Err(Status::InvalidDevice
            .because(format!("there is no device {device}: the simulator has one, device 0")))
    } else {
        Ok(())
    }
}

/// `out` must be null or have room for `length` bytes.
pub(super) unsafe fn name(out: *mut u8, length: i32, device: i32) -> Result<()> {
    check(device)?;
    if out.is_null() {
        return Err(null_pointer());
    }
    if length <= 0 {
        return Err(Status::InvalidValue.because("there is no room for the name"));
    }
    let kept = DEVICE_NAME.len().min(length as usize - 1);
    // SAFETY: `kept + 1` is at most `length`.
    unsafe {
        out.copy_from_nonoverlapping(DEVICE_NAME.as_ptr(), kept);
        out.add(kept).write(0);
    }
    Ok(())
}

pub(super) fn total_memory(device: i32) -> Result<usize> {
    check(device).map(|()| usize::try_from(MEMORY_BYTES).unwrap_or(usize::MAX))
}

/// The numbers are those of `CUdevice_attribute`.
pub(super) fn attribute(attribute: u32, device: i32) -> Result<i32> {
    const REGISTERS_PER_BLOCK: u32 = 12;
    const L2_CACHE_SIZE: u32 = 38;
    const UNIFIED_ADDRESSING: u32 = 41;
    const REGISTERS_PER_MULTIPROCESSOR: u32 = 82;
    const MEMORY_POOLS_SUPPORTED: u32 = 115;
    const LAST_KNOWN: u32 = 147;
    check(device)?;
    let model = model()?;
    Ok(match attribute {
        1 => MAX_BLOCK_THREADS as i32,
        2..=4 => MAX_BLOCK[attribute as usize - 2] as i32,
        5..=7 => MAX_GRID[attribute as usize - 5] as i32,
        8 => DEFAULT_SHARED_BYTES as i32,
        9 => MAX_CONST_BYTES as i32,
        10 => WARP_SIZE as i32,
        16 => MULTIPROCESSORS,
        39 => model.multiprocessor_threads,
        75 => model.capability / 10,
        76 => model.capability % 10,
        81 => model.multiprocessor_shared_bytes as i32,
        97 => model.block_shared_bytes as i32,
        106 => model.multiprocessor_blocks,
        REGISTERS_PER_BLOCK | REGISTERS_PER_MULTIPROCESSOR => 1 << 16,
        L2_CACHE_SIZE => 4 << 20,
        UNIFIED_ADDRESSING | MEMORY_POOLS_SUPPORTED => 1,
        // The rest are features that it lacks, and clocks and buses that it does not have.
        _ if (1..=LAST_KNOWN).contains(&attribute) => 0,
        _ => {
            return Err(
                Status::InvalidValue.because(format!("{attribute} is not a device attribute"))
            );
        }
    })
}
