//! Shared ownership out of the memory pool, so that a warm call never reaches the system allocator.

use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering, fence};

use crate::cpu::memory::{ALIGN, Block, OutOfMemory};

/// An `Arc` without weak references, whose allocation is a pooled block and may fail.
pub(crate) struct Pooled<T>(NonNull<Inner<T>>);

struct Inner<T> {
    owners: AtomicUsize,
    /// The block that this very struct lies in.
    home: Block,
    value: T,
}

// SAFETY: as for `Arc`, any owner may read the value or be the one to drop it.
unsafe impl<T: Send + Sync> Send for Pooled<T> {}
// SAFETY: as above, since a shared reference can be cloned into an owner.
unsafe impl<T: Send + Sync> Sync for Pooled<T> {}

impl<T> Pooled<T> {
    #[inline]
    pub(crate) fn new(value: T) -> Result<Self, OutOfMemory> {
        const { assert!(align_of::<Inner<T>>() <= ALIGN) };
        let home = Block::new(size_of::<Inner<T>>())?;
        let inner = home.ptr().cast::<Inner<T>>();
        // SAFETY: the block is large and aligned enough, and its address is never null.
        unsafe {
            inner.write(Inner { owners: AtomicUsize::new(1), home, value });
            Ok(Self(NonNull::new_unchecked(inner)))
        }
    }

    #[inline]
    fn owners(&self) -> &AtomicUsize {
        // SAFETY: the allocation lives as long as any owner.
        unsafe { &self.0.as_ref().owners }
    }

    /// Whether this is the only owner. What former owners did is then visible.
    #[inline]
    pub(crate) fn is_unique(&self) -> bool {
        self.owners().load(Ordering::Acquire) == 1
    }

    /// The value, if this is the only owner.
    #[inline]
    pub(crate) fn get_mut(&mut self) -> Option<&mut T> {
        // SAFETY: the only owner is borrowed, so nothing else can reach the value.
        self.is_unique().then(|| unsafe { &mut (*self.0.as_ptr()).value })
    }

    /// Gives up ownership, and returns the value to exactly one of the owners: the last.
    pub(crate) fn into_inner(self) -> Option<T> {
        let this = std::mem::ManuallyDrop::new(self);
        // SAFETY: `self` is forgotten, so it is released once. The last owner moves the value out
        // before its block is freed.
        unsafe { this.release().then(|| this.0.read().value) }
    }

    /// Says whether this was the last owner.
    ///
    /// # Safety
    /// It is called once for each owner.
    #[inline]
    unsafe fn release(&self) -> bool {
        // The only owner has nobody to race with, and saves the locked instruction.
        if !self.is_unique() {
            if self.owners().fetch_sub(1, Ordering::Release) != 1 {
                return false;
            }
            fence(Ordering::Acquire);
        }
        true
    }
}

impl<T> Clone for Pooled<T> {
    #[inline]
    fn clone(&self) -> Self {
        // Only leaking more clones than memory could hold gets here.
        if self.owners().fetch_add(1, Ordering::Relaxed) > isize::MAX as usize {
            std::process::abort();
        }
        Self(self.0)
    }
}

impl<T> Deref for Pooled<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the allocation lives as long as any owner.
        unsafe { &self.0.as_ref().value }
    }
}

impl<T> Drop for Pooled<T> {
    fn drop(&mut self) {
        // SAFETY: this is the last use of `self`. The last owner drops the value where it lies,
        // which spares a large one a move, and only then frees its block.
        unsafe {
            if self.release() {
                let inner = self.0.as_ptr();
                let _home = (&raw const (*inner).home).read();
                (&raw mut (*inner).value).drop_in_place();
            }
        }
    }
}
