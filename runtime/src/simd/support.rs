//! What generated code needs besides vectors: offsets, sizes, scratch memory and reports.

use std::sync::{Mutex, PoisonError};

use super::{Active, Lane, One, Simd, Task, V};
use crate::Element;

/// One step of a row-major offset. An inactive lane's offset may be anything, so this wraps.
#[inline(always)]
pub fn at(outer: i64, size: i64, position: i64) -> i64 {
    outer.wrapping_mul(size).wrapping_add(position)
}

/// The address `offset` elements on, which need not be valid.
#[inline(always)]
pub fn element<T>(start: *const T, offset: i64) -> *mut T {
    start.wrapping_offset(offset as isize).cast_mut()
}

/// `first`, `first + step` and so on.
#[inline(always)]
pub fn steps<S: Simd>(first: i64, step: i64) -> V<S, i64> {
    super::memory::multiples(step).add(V::int(first))
}

/// A scalar that the host passed: the bits of an `f64` for a float type, else an `i64`.
#[inline(always)]
pub fn from_word<C: Lane>(word: u64) -> V<One, C> {
    if C::DTYPE.is_float() { V::float(f64::from_bits(word)) } else { V::int(word as i64) }
}

/// The inverse of [`from_word`].
#[inline(always)]
pub fn to_word<C: Lane>(value: V<One, C>) -> u64 {
    if C::DTYPE.is_float() {
        value.cast::<f64>().get().to_bits()
    } else {
        value.cast::<i64>().get() as u64
    }
}

macro_rules! on_one_integer {
    ($($name:ident $method:ident;)*) => {$(
        /// The vector method of this name, on plain integers.
        #[inline]
        pub fn $name(a: i64, b: i64) -> i64 {
            V::<One, i64>::new(a).$method(V::new(b)).get()
        }
    )*};
}

on_one_integer! {
    int_div div;
    int_rem rem;
    int_shl shl;
    int_shr shr;
}

macro_rules! size_arithmetic {
    ($($name:ident $checked:expr;)*) => {$(
        /// Arithmetic on sizes, in which `i64::MIN` stands for an overflow and spreads.
        #[inline]
        pub fn $name(a: i64, b: i64) -> i64 {
            if a == i64::MIN || b == i64::MIN { i64::MIN } else { $checked(a, b).unwrap_or(i64::MIN) }
        }
    )*};
}

size_arithmetic! {
    size_add i64::checked_add;
    size_sub i64::checked_sub;
    size_mul i64::checked_mul;
    size_div floor_div;
}

fn floor_div(a: i64, b: i64) -> Option<i64> {
    Some(a.checked_div(b)? - i64::from(a % b != 0 && (a < 0) != (b < 0)))
}

/// A product for estimates, small enough that a few can be added.
#[inline]
pub fn capped_mul(a: i64, b: i64) -> i64 {
    a.saturating_mul(b).min(1 << 56)
}

/// How many parts of `size` it takes to cover `count`.
#[inline]
pub fn part_count(count: i64, size: i64) -> i64 {
    (count.max(0) as u64).div_ceil(size.max(1) as u64) as i64
}

/// The least power of two that is not below `count`.
#[inline]
pub fn power_of_two(count: i64) -> i64 {
    (count.clamp(1, 1 << 62) as u64).next_power_of_two() as i64
}

/// The lanes that are set in a mask's bits, lowest first.
pub struct LanesOf(pub u32);

impl Iterator for LanesOf {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let bits = self.0;
        self.0 &= bits.wrapping_sub(1);
        if bits == 0 { None } else { Some(bits.trailing_zeros() as usize) }
    }
}

/// The positions of a task in a grid of several loops.
pub struct Walk<const N: usize> {
    sizes: [i64; N],
    next: [i64; N],
    remaining: i64,
}

/// Walks a task's part of a grid whose sizes are all positive.
#[inline]
pub fn walk<const N: usize>(sizes: [i64; N], task: &Task) -> Walk<N> {
    let (mut next, mut rest) = ([0; N], task.start);
    for axis in (0..N).rev() {
        let size = sizes[axis].max(1);
        (next[axis], rest) = (rest % size, rest / size);
    }
    Walk { sizes, next, remaining: task.end - task.start }
}

impl<const N: usize> Iterator for Walk<N> {
    type Item = [i64; N];

    #[inline(always)]
    fn next(&mut self) -> Option<[i64; N]> {
        if self.remaining <= 0 {
            return None;
        }
        self.remaining -= 1;
        let (position, mut axis) = (self.next, N);
        while axis > 0 {
            axis -= 1;
            self.next[axis] += 1;
            if self.next[axis] < self.sizes[axis] {
                break;
            }
            self.next[axis] = 0;
        }
        Some(position)
    }
}

/// Hands out a task's scratch memory.
pub struct Scratch(*mut u8);

impl Scratch {
    /// All of the task's.
    #[inline(always)]
    pub fn of(task: &Task) -> Self {
        Self(task.scratch)
    }

    /// Room for `length` elements, from a multiple of 64 bytes.
    #[inline(always)]
    pub fn take<T>(&mut self, length: i64) -> *mut T {
        let start = self.0;
        self.0 = start
            .wrapping_add((length as usize).wrapping_mul(size_of::<T>()).wrapping_add(63) & !63);
        start.cast()
    }
}

impl<S: Simd, C: Lane> V<S, C> {
    /// `stream` if `streams`, and otherwise `store`.
    ///
    /// # Safety
    ///
    /// As for those.
    #[inline(always)]
    pub unsafe fn put<T: Element<Compute = C>>(
        self,
        ptr: *mut T,
        active: impl Active<S>,
        streams: bool,
    ) {
        // SAFETY: the caller's promise.
        unsafe { if streams { self.stream(ptr, active) } else { self.store(ptr, active) } }
    }

    /// A `put` of what was loaded from `source`. A half type is copied, not widened and rounded.
    ///
    /// # Safety
    ///
    /// As for that, and `source` must be readable in the active lanes, and apart from `ptr`.
    #[inline(always)]
    pub unsafe fn put_loaded<T: Element<Compute = C>>(
        self,
        source: *const T,
        ptr: *mut T,
        active: impl Active<S>,
        streams: bool,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            if const { size_of::<T>() == 2 } && !streams && active.is_all() {
                ptr.copy_from_nonoverlapping(source, S::LANES);
            } else {
                self.put(ptr, active, streams);
            }
        }
    }
}

/// How many elements from `ptr` on come before the first whole aligned vector, if `streams`.
#[inline(always)]
pub fn unaligned<S: Simd, T>(ptr: *const T, streams: bool) -> i64 {
    if streams { ((ptr.addr() / size_of::<T>()).wrapping_neg() % S::LANES) as i64 } else { 0 }
}

/// A check that failed in a kernel.
pub(crate) struct Failure {
    /// The first position of the task that it stopped.
    position: i64,
    pub fault: usize,
    pub values: Vec<u64>,
}

/// The earliest failure of a launch. A kernel finds it through its first word.
pub(crate) type FirstFailure = Mutex<Option<Failure>>;

/// Notes a failed check, after which the task returns.
///
/// # Safety
///
/// `args` are the words that the task was started with.
#[cold]
#[inline(never)]
pub unsafe fn report(args: *const u64, task: &Task, fault: usize, values: &[u64]) {
    // SAFETY: the launch put the address there, and outlives its tasks.
    let first = unsafe { &*std::ptr::with_exposed_provenance::<FirstFailure>(*args as usize) };
    let mut first = first.lock().unwrap_or_else(PoisonError::into_inner);
    if first.as_ref().is_none_or(|known| task.start < known.position) {
        *first = Some(Failure { position: task.start, fault, values: values.to_vec() });
    }
}
