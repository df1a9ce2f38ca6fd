//! Pooled host memory. Touching fresh pages costs more than most kernels, so blocks are reused.
//!
//! A freed block goes to its thread's own cache if it is small and there is room, else to the
//! cache that all threads share, which returns its oldest blocks to the system when over its limit.

mod cache;
mod class;
mod region;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::fork::PerProcess;
use cache::{LocalCache, SharedCache};
use class::Class;
use region::Region;

/// Every block starts at a multiple of this: a cache line, and the widest vector.
pub(crate) const ALIGN: usize = 64;

static IN_USE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);
/// `usize::MAX` stands for the default.
static CACHE_LIMIT: AtomicUsize = AtomicUsize::new(usize::MAX);
static SHARED: PerProcess<Mutex<SharedCache>> = PerProcess::new();

thread_local! {
    static LOCAL: RefCell<LocalCache> = const { RefCell::new(LocalCache::new()) };
}

/// The system could not provide a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("out of memory: could not allocate {bytes} bytes on the CPU")]
pub(crate) struct OutOfMemory {
    pub(crate) bytes: usize,
}

/// Uninitialised bytes that return to the pool when dropped, on any thread.
#[derive(Debug)]
pub(crate) struct Block(Option<Region>);

impl Block {
    /// At least `bytes` bytes. Zero bytes allocate nothing.
    pub(crate) fn new(bytes: usize) -> Result<Self, OutOfMemory> {
        if bytes == 0 {
            return Ok(Self(None));
        }
        let region = Class::of(bytes).and_then(obtain).ok_or(OutOfMemory { bytes })?;
        let size = region.class().bytes();
        let in_use = IN_USE.fetch_add(size, Relaxed) + size;
        if in_use > PEAK.load(Relaxed) {
            PEAK.fetch_max(in_use, Relaxed);
        }
        Ok(Self(Some(region)))
    }

    /// The first byte: aligned to [`ALIGN`] and never null, even for an empty block.
    #[inline]
    pub(crate) fn ptr(&self) -> *mut u8 {
        self.0.as_ref().map_or(ptr::without_provenance_mut(ALIGN), Region::ptr)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let Some(region) = &self.0 else { return };
        IN_USE.fetch_sub(region.class().bytes(), Relaxed);
        // The local cache is gone once its thread has begun to exit.
        let _ = LOCAL.try_with(|local| local.borrow_mut().offer(&mut self.0));
        if let Some(region) = self.0.take() {
            shared().put(region);
            trim_to(cache_limit());
        }
    }
}

fn obtain(class: Class) -> Option<Region> {
    let local = LOCAL.try_with(|local| local.borrow_mut().take(class)).ok().flatten();
    local.or_else(|| shared().take(class)).or_else(|| Region::new(class)).or_else(|| {
        empty_cache();
        Region::new(class)
    })
}

fn shared() -> MutexGuard<'static, SharedCache> {
    SHARED.get(Mutex::default).lock().unwrap_or_else(PoisonError::into_inner)
}

fn trim_to(limit: usize) {
    // Unmapping is slow, so each region is dropped after the lock is released.
    std::iter::from_fn(|| shared().evict_above(limit)).for_each(drop);
}

fn cache_limit() -> usize {
    match CACHE_LIMIT.load(Relaxed) {
        usize::MAX => (region::system_memory() / 8).min(2 << 30),
        limit => limit,
    }
}

/// Limits the bytes kept for reuse. The default is an eighth of the machine's memory, up to 2 GiB.
pub fn set_cache_limit(bytes: usize) {
    CACHE_LIMIT.store(bytes.min(usize::MAX - 1), Relaxed);
    trim_to(bytes);
}

/// Returns cached blocks to the system. Other threads keep their own small ones, 1 MiB at most each.
pub(crate) fn empty_cache() {
    let _ = LOCAL.try_with(|local| local.replace(LocalCache::new()));
    trim_to(0);
}

/// Byte counts for the whole process, with each block rounded up to its size class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Held by live blocks.
    pub in_use: usize,
    /// The most that `in_use` has been since the start or the last [`reset_peak`].
    pub peak: usize,
    /// Waiting in the shared cache.
    pub cached: usize,
}

/// How much memory tensors on the CPU hold.
pub fn usage() -> Usage {
    Usage { in_use: IN_USE.load(Relaxed), peak: PEAK.load(Relaxed), cached: shared().bytes() }
}

/// Starts [`Usage::peak`] again from what is in use now.
pub fn reset_peak() {
    PEAK.store(IN_USE.load(Relaxed), Relaxed);
}
