//! Which lanes take part in an access or a reduction.

use super::{Lane, Simd, V};
use crate::Element;

/// A set of lanes: [`All`], [`First`] or a mask.
pub trait Active<S: Simd>: Copy {
    /// True in the active lanes.
    fn mask(self) -> V<S, bool>;

    /// The number of active lanes, where those are known to be the first.
    fn count(self) -> Option<usize>;

    /// Whether every lane is active.
    fn is_all(self) -> bool;

    /// `value` in the active lanes and `other` in the rest.
    #[inline(always)]
    fn keep<C: Lane>(self, value: V<S, C>, other: V<S, C>) -> V<S, C> {
        self.mask().select(value, other)
    }

    /// `value` in the active lanes and 0 in the rest.
    #[inline(always)]
    fn or_zero<C: Lane>(self, value: V<S, C>) -> V<S, C> {
        self.mask().or_zero(value)
    }

    /// See [`V::load`].
    ///
    /// # Safety
    ///
    /// The active lanes' elements must be readable.
    unsafe fn load<T: Element>(self, ptr: *const T) -> V<S, T::Compute>;

    /// See [`V::store`].
    ///
    /// # Safety
    ///
    /// The active lanes' elements must be writable.
    unsafe fn store<T: Element>(self, ptr: *mut T, value: V<S, T::Compute>);
}

/// Every lane.
#[derive(Clone, Copy, Debug)]
pub struct All;

/// The first so many lanes, in `1..=S::LANES`.
#[derive(Clone, Copy, Debug)]
pub struct First(pub usize);

impl<S: Simd> Active<S> for All {
    #[inline(always)]
    fn mask(self) -> V<S, bool> {
        V::repeat(true)
    }

    #[inline(always)]
    fn count(self) -> Option<usize> {
        Some(S::LANES)
    }

    #[inline(always)]
    fn is_all(self) -> bool {
        true
    }

    #[inline(always)]
    fn keep<C: Lane>(self, value: V<S, C>, _: V<S, C>) -> V<S, C> {
        value
    }

    #[inline(always)]
    fn or_zero<C: Lane>(self, value: V<S, C>) -> V<S, C> {
        value
    }

    #[inline(always)]
    unsafe fn load<T: Element>(self, ptr: *const T) -> V<S, T::Compute> {
        // SAFETY: the caller's promise.
        unsafe { S::load(ptr) }
    }

    #[inline(always)]
    unsafe fn store<T: Element>(self, ptr: *mut T, value: V<S, T::Compute>) {
        // SAFETY: the caller's promise.
        unsafe { S::store(ptr, value) }
    }
}

impl<S: Simd> Active<S> for First {
    #[inline(always)]
    fn mask(self) -> V<S, bool> {
        // SAFETY: `S` is only ever a level that this CPU has.
        unsafe { S::first_lanes(if const { S::LANES == 1 } { 1 } else { self.0 }) }
    }

    #[inline(always)]
    fn count(self) -> Option<usize> {
        Some(if const { S::LANES == 1 } { 1 } else { self.0 })
    }

    #[inline(always)]
    fn is_all(self) -> bool {
        S::LANES == 1 || self.0 == S::LANES
    }

    #[inline(always)]
    unsafe fn load<T: Element>(self, ptr: *const T) -> V<S, T::Compute> {
        let whole = !S::FREE_MASKS && Active::<S>::is_all(self);
        // SAFETY: the caller's promise.
        unsafe { if whole { S::load(ptr) } else { S::load_first(ptr, self.0) } }
    }

    #[inline(always)]
    unsafe fn store<T: Element>(self, ptr: *mut T, value: V<S, T::Compute>) {
        let whole = !S::FREE_MASKS && Active::<S>::is_all(self);
        // SAFETY: the caller's promise.
        unsafe { if whole { S::store(ptr, value) } else { S::store_first(ptr, value, self.0) } }
    }
}

impl<S: Simd> Active<S> for V<S, bool> {
    #[inline(always)]
    fn mask(self) -> Self {
        self
    }

    #[inline(always)]
    fn count(self) -> Option<usize> {
        None
    }

    #[inline(always)]
    fn is_all(self) -> bool {
        self.all()
    }

    #[inline(always)]
    unsafe fn load<T: Element>(self, ptr: *const T) -> V<S, T::Compute> {
        // SAFETY: the caller's promise.
        unsafe { S::load_masked(ptr, self) }
    }

    #[inline(always)]
    unsafe fn store<T: Element>(self, ptr: *mut T, value: V<S, T::Compute>) {
        // SAFETY: the caller's promise.
        unsafe { S::store_masked(ptr, value, self) }
    }
}
