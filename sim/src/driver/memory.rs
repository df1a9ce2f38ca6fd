//! Allocating, copying and filling memory from the host.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::{context, device, null_pointer, stream};
use crate::counters::count_blocking_copy;
use crate::error::{Result, Status};
use crate::memory::{Allocation, Bytes, Origin, lock, used_bytes, zeroed};
use crate::settings;

const PINNED_ALIGNMENT: usize = 256;

/// Page-locked host memory, by the address that was handed out.
static PINNED: Mutex<BTreeMap<usize, (usize, Vec<u8>)>> = Mutex::new(BTreeMap::new());

pub(super) fn free_bytes() -> Result<usize> {
    context::require()?;
    Ok(device::total_memory(0)? - used_bytes() as usize)
}

fn check_size(size: usize) -> Result<()> {
    if size == 0 {
        Err(Status::InvalidValue.because("an allocation cannot have zero bytes"))
    } else {
        Ok(())
    }
}

pub(super) fn allocate(size: usize, on: usize) -> Result<u64> {
    stream::check(on)?;
    check_size(size)?;
    settings::spend_allocation()?;
    Ok(Allocation::new(size, Origin::Allocated)?.address)
}

pub(super) fn free(address: u64, on: usize) -> Result<()> {
    stream::check(on)?;
    if address == 0 {
        return Ok(());
    }
    let (allocation, range) = resolve(address, 1)?;
    if range.start != 0 || !matches!(allocation.origin, Origin::Allocated) {
        return Err(Status::InvalidValue
            .because(format!("offset {} of {allocation} cannot be freed", range.start)));
    }
    allocation.retire();
    Ok(())
}

pub(super) fn allocate_pinned(size: usize) -> Result<usize> {
    context::require()?;
    check_size(size)?;
    let mut memory = zeroed(size.saturating_add(PINNED_ALIGNMENT))?;
    let address = memory.as_mut_ptr().expose_provenance().next_multiple_of(PINNED_ALIGNMENT);
    lock(&PINNED).insert(address, (size, memory));
    Ok(address)
}

pub(super) fn free_pinned(address: usize) -> Result<()> {
    context::require()?;
    let freed = lock(&PINNED).remove(&address);
    freed.map(drop).ok_or_else(|| {
        Status::InvalidValue.because(format!("{address:#x} is not page-locked memory"))
    })
}

fn is_pinned(address: usize) -> bool {
    lock(&PINNED)
        .range(..=address)
        .next_back()
        .is_some_and(|(start, (size, _))| address - start < *size)
}

/// The allocation that holds all `size` bytes at `address`, and their place in it.
fn resolve(address: u64, size: usize) -> Result<(Arc<Allocation>, Range<usize>)> {
    let refuse =
        |place: String| Status::InvalidValue.because(format!("the device memory is {place}"));
    let allocation = Allocation::containing(address).map_err(refuse)?;
    let start = (address - allocation.address) as usize;
    if size > allocation.size - start {
        return Err(refuse(format!(
            "out of bounds: {size} bytes at offset {start} of {allocation}"
        )));
    }
    Ok((allocation, start..start + size))
}

/// `from` must be null or valid for reads of `size` bytes.
pub(super) unsafe fn upload(to: u64, from: *const u8, size: usize, on: usize) -> Result<()> {
    stream::check(on)?;
    if size == 0 {
        return Ok(());
    }
    let (allocation, range) = resolve(to, size)?;
    if from.is_null() {
        return Err(null_pointer());
    }
    let mut bytes = allocation.bytes();
    // SAFETY: the caller's promise; the range has `size` bytes, which the caller cannot point into.
    unsafe { from.copy_to_nonoverlapping(bytes.data[range.clone()].as_mut_ptr(), size) };
    bytes.set_written(range, true);
    Ok(())
}

/// `to` must be null or valid for writes of `size` bytes. Without a stream the copy is synchronous.
pub(super) unsafe fn download(
    to: *mut u8,
    from: u64,
    size: usize,
    on: Option<usize>,
) -> Result<()> {
    stream::check(on.unwrap_or(0))?;
    if size == 0 {
        return Ok(());
    }
    let (allocation, range) = resolve(from, size)?;
    if to.is_null() {
        return Err(null_pointer());
    }
    // Even an asynchronous copy blocks, if it goes to pageable memory.
    if on.is_none() || !is_pinned(to.addr()) {
        count_blocking_copy();
    }
    let bytes = allocation.bytes();
    if let Some(offset) = bytes.first_unwritten(range.clone()) {
        let text = format!(
            "the copy to the host reads uninitialised memory: offset {offset} of {allocation}"
        );
        return Err(Status::InvalidValue.because(text));
    }
    // SAFETY: the caller's promise; the range has `size` bytes, which the caller cannot point into.
    unsafe { to.copy_from_nonoverlapping(bytes.data[range].as_ptr(), size) };
    Ok(())
}

/// Uninitialised bytes may be copied, and stay so.
pub(super) fn copy(to: u64, from: u64, size: usize, on: usize) -> Result<()> {
    stream::check(on)?;
    if size == 0 {
        return Ok(());
    }
    let ((target, target_range), (source, source_range)) =
        (resolve(to, size)?, resolve(from, size)?);
    if to.abs_diff(from) < size as u64 {
        return Err(
            Status::InvalidValue.because(format!("the two sides of the copy overlap in {source}"))
        );
    }
    if Arc::ptr_eq(&target, &source) {
        target.bytes().copy_within(source_range, target_range.start);
        return Ok(());
    }
    // Locking in order of address keeps opposite copies on two threads from deadlocking.
    let (mut target, source) = if to < from {
        (target.bytes(), source.bytes())
    } else {
        let source = source.bytes();
        (target.bytes(), source)
    };
    target.copy_from(&source, source_range, target_range.start);
    Ok(())
}

pub(super) fn fill<const N: usize>(
    to: u64,
    pattern: [u8; N],
    count: usize,
    on: usize,
) -> Result<()> {
    stream::check(on)?;
    if count == 0 {
        return Ok(());
    }
    let (allocation, range) = resolve(to, count.saturating_mul(N))?;
    if range.start % N != 0 {
        return Err(Status::InvalidValue
            .because(format!("offset {} of {allocation} is misaligned", range.start)));
    }
    let mut bytes = allocation.bytes();
    if pattern == [0; N] && range.len() == allocation.size {
        // Fresh pages cost nothing until they are touched, so a test can afford gigabytes of zeros.
        *bytes = Bytes::zeros(allocation.size)?;
        return Ok(());
    }
    bytes.data[range.clone()].as_chunks_mut().0.fill(pattern);
    bytes.set_written(range, true);
    Ok(())
}
