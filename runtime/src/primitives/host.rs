//! What the CPU forms of the primitives share.

use std::ops::Range;
use std::{ptr, slice};

use crate::cpu::memory::{Block, OutOfMemory};
use crate::cpu::threads;

/// Roughly how many simple steps make a task worth handing to another thread.
const TASK_COST: usize = 1 << 14;

/// An array of which several threads may each write a part of their own.
pub(super) struct SharedArray<T> {
    start: *mut T,
    len: usize,
    /// Scratch owns its memory.
    _block: Option<Block>,
}

// SAFETY: all access is through unsafe methods whose callers keep their parts disjoint.
unsafe impl<T: Send + Sync> Sync for SharedArray<T> {}

impl<T: Copy> SharedArray<T> {
    /// # Safety
    /// `address` is aligned and holds `len` elements that nothing else uses while the result lives.
    pub(super) unsafe fn at(address: u64, len: usize) -> Self {
        Self { start: ptr::with_exposed_provenance_mut(address as usize), len, _block: None }
    }

    /// Uninitialised elements from the pool.
    pub(super) fn scratch(len: usize) -> Result<Self, OutOfMemory> {
        let block = Block::new(len.saturating_mul(size_of::<T>()))?;
        Ok(Self { start: block.ptr().cast(), len, _block: Some(block) })
    }

    /// # Safety
    /// Nothing else uses these elements while the slice lives, and none is read before it is written.
    #[allow(clippy::mut_from_ref)]
    #[inline(always)]
    pub(super) unsafe fn part(&self, start: usize, len: usize) -> &mut [T] {
        assert!(start <= self.len && len <= self.len - start);
        // SAFETY: the range is in bounds, and the caller vouches that it is theirs.
        unsafe { slice::from_raw_parts_mut(self.start.add(start), len) }
    }

    /// # Safety
    /// Every element has been written, and none is while the slice lives.
    pub(super) unsafe fn whole(&self) -> &[T] {
        // SAFETY: the caller's promise.
        unsafe { slice::from_raw_parts(self.start, self.len) }
    }
}

/// # Safety
/// `address` is aligned, not null, and holds `len` elements that stay unchanged during `'a`.
pub(super) unsafe fn input<'a, T>(address: u64, len: usize) -> &'a [T] {
    // SAFETY: the caller vouches for the range.
    unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(address as usize), len) }
}

/// Covers `0..items` with calls of `job(range, worker)`, in parallel where `cost` steps an item repay it.
pub(super) fn for_ranges(
    items: usize,
    cost: usize,
    workers: usize,
    job: &(dyn Fn(Range<usize>, usize) + Sync),
) {
    let batch = TASK_COST.div_ceil(cost.max(1));
    let task = |task, worker| job(task * batch..items.min((task + 1) * batch), worker);
    threads::run(items.div_ceil(batch), workers, &task);
}

/// The `index`th of `pieces` nearly equal parts of `0..len`.
pub(super) fn piece(len: usize, pieces: usize, index: usize) -> Range<usize> {
    let start = |index: usize| len / pieces * index + index.min(len % pieces);
    start(index)..start(index + 1)
}

/// Runs `body`, compiled for AVX2 if the SIMD level allows. That reaches only code inlined into
/// it, so the closure and its hot callees must be `#[inline(always)]`.
#[inline(always)]
pub(super) fn vectorised<R>(body: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,bmi1,popcnt")]
        fn with_avx2<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        use crate::simd::SimdLevel;
        if SimdLevel::best() != SimdLevel::Portable && is_x86_feature_detected!("popcnt") {
            // SAFETY: every vector level has AVX2 and BMI1.
            return unsafe { with_avx2(body) };
        }
    }
    body()
}
