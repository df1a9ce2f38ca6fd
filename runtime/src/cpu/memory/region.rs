//! Memory straight from the system.

use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::ALIGN;
use super::class::Class;

/// Regions from this size up get pages of their own.
const LARGE: usize = 128 << 10;
/// Page-aligned buffers that a kernel walks in step compete for the same cache sets, and their
/// loads wait on unrelated stores whose low 12 address bits match. So successive large regions
/// start this much further into their pages: a page and seven sixteenths.
const STAGGER: usize = 4096 + 7 * 256;
const STAGGER_STEPS: usize = 16;

/// An allocation of one size class, returned to the system when dropped.
#[derive(Debug)]
pub(super) struct Region {
    start: NonNull<u8>,
    /// The unused bytes before `start`.
    lead: u32,
    class: Class,
}

// SAFETY: a region owns its bytes, and the system takes them back from any thread.
unsafe impl Send for Region {}
// SAFETY: a shared region only hands out a raw pointer.
unsafe impl Sync for Region {}

impl Region {
    pub(super) fn new(class: Class) -> Option<Self> {
        static LARGE_REGIONS: AtomicUsize = AtomicUsize::new(0);
        let bytes = class.bytes();
        // A system that overcommits would grant this, and kill the process once it is touched.
        if bytes > system_memory() {
            return None;
        }
        let (base, lead) = if bytes < LARGE {
            (heap_alloc(bytes)?, 0)
        } else {
            let lead = LARGE_REGIONS.fetch_add(1, Relaxed) % STAGGER_STEPS * STAGGER;
            (pages::map(lead + bytes)?, lead)
        };
        // SAFETY: the allocation is `lead + bytes` long.
        Some(Self { start: unsafe { base.add(lead) }, lead: lead as u32, class })
    }

    pub(super) fn ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub(super) fn class(&self) -> Class {
        self.class
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        let (bytes, lead) = (self.class.bytes(), self.lead as usize);
        // SAFETY: this undoes `new` with the same base and length.
        unsafe {
            if bytes < LARGE {
                heap_free(self.start, bytes);
            } else {
                pages::unmap(self.start.sub(lead), lead + bytes);
            }
        }
    }
}

fn heap_alloc(bytes: usize) -> Option<NonNull<u8>> {
    let layout = Layout::from_size_align(bytes, ALIGN).ok()?;
    // SAFETY: no class is empty.
    NonNull::new(unsafe { alloc::alloc(layout) })
}

/// # Safety
/// `base` came from `heap_alloc(bytes)`.
unsafe fn heap_free(base: NonNull<u8>, bytes: usize) {
    // SAFETY: `heap_alloc` accepted this layout.
    unsafe { alloc::dealloc(base.as_ptr(), Layout::from_size_align_unchecked(bytes, ALIGN)) }
}

/// The machine's memory and swap in bytes, or the largest possible size where that is unknown.
pub(super) fn system_memory() -> usize {
    static BYTES: AtomicUsize = AtomicUsize::new(0);
    if BYTES.load(Relaxed) == 0 {
        BYTES.store(pages::total().unwrap_or(usize::MAX).min(isize::MAX as usize), Relaxed);
    }
    BYTES.load(Relaxed)
}

#[cfg(target_os = "linux")]
mod pages {
    use std::ptr::{self, NonNull};

    const HUGE_PAGE: usize = 2 << 20;

    pub(super) fn map(bytes: usize) -> Option<NonNull<u8>> {
        // SAFETY: `sysconf` has no preconditions.
        let page = usize::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).ok()?;
        let bytes = bytes.checked_next_multiple_of(page)?;
        let slack = if bytes < HUGE_PAGE { 0 } else { HUGE_PAGE };
        let length = bytes.checked_add(slack)?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping disturbs nothing.
        let mut base = unsafe { libc::mmap(ptr::null_mut(), length, access, flags, -1, 0) };
        if base == libc::MAP_FAILED {
            return None;
        }
        if slack > 0 {
            let before = base.addr().next_multiple_of(HUGE_PAGE) - base.addr();
            // SAFETY: all three ranges lie in the new mapping. Trimming the slack leaves `bytes`
            // that start on a huge page; should a call fail, only address space or speed is lost.
            unsafe {
                libc::munmap(base, before);
                base = base.byte_add(before);
                libc::munmap(base.byte_add(bytes), slack - before);
                libc::madvise(base, bytes, libc::MADV_HUGEPAGE);
            }
        }
        NonNull::new(base.cast())
    }

    /// # Safety
    /// `base` came from `map(bytes)`.
    pub(super) unsafe fn unmap(base: NonNull<u8>, bytes: usize) {
        // SAFETY: the caller owns the mapping.
        unsafe { libc::munmap(base.as_ptr().cast(), bytes) };
    }

    pub(super) fn total() -> Option<usize> {
        // SAFETY: the structure is plain integers, which the call fills in.
        let info = unsafe {
            let mut info: libc::sysinfo = std::mem::zeroed();
            (libc::sysinfo(&mut info) == 0).then_some(info)?
        };
        let units = usize::try_from(info.totalram.checked_add(info.totalswap)?).ok()?;
        units.checked_mul(info.mem_unit as usize).filter(|&bytes| bytes > 0)
    }
}

#[cfg(not(target_os = "linux"))]
mod pages {
    use std::ptr::NonNull;

    pub(super) fn map(bytes: usize) -> Option<NonNull<u8>> {
        super::heap_alloc(bytes)
    }

    /// # Safety
    /// `base` came from `map(bytes)`.
    pub(super) unsafe fn unmap(base: NonNull<u8>, bytes: usize) {
        // SAFETY: `map` is `heap_alloc`.
        unsafe { super::heap_free(base, bytes) }
    }

    pub(super) fn total() -> Option<usize> {
        None
    }
}
