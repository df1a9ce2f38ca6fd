//! Loads and stores.

use std::mem::MaybeUninit;

use super::register::reinterpret;
use super::{Active, First, Lane, MAX_LANES, One, Simd, V, each_bit};
use crate::{DType, Element};

/// Runs `$body` for each index below both `$count` and 4. This is not a loop, so arrays of vectors
/// stay in registers at any optimisation level.
macro_rules! up_to_four {
    ($count:ident, |$index:ident| $body:expr) => {
        up_to_four!($count, |$index| $body, 0 1 2 3)
    };
    ($count:ident, |$index:ident| $body:expr, $($value:literal)*) => {{$(
        if const { $count > $value } {
            let $index: usize = $value;
            $body;
        }
    )*}};
}

/// Runs `$body` for each index below `$count`.
macro_rules! each_column {
    ($count:ident, |$index:ident| $body:expr) => {{
        up_to_four!($count, |$index| $body);
        if const { $count > 4 } {
            let mut $index = 4;
            while $index < $count {
                $body;
                $index += 1;
            }
        }
    }};
}

/// Accesses convert between the stored type `T` and its compute type. Inactive lanes are never
/// touched in memory and load as 0. Strides and offsets count elements.
///
/// # Safety
///
/// The element of every active lane must be aligned, and valid to read or to write. The pointer
/// itself may be anything if no active lane is there.
#[allow(clippy::missing_safety_doc)]
// An index past `K` is only ever in a branch that `K` rules out.
#[allow(unconditional_panic)]
impl<S: Simd, C: Lane> V<S, C> {
    /// Lane `i` is `ptr[i]`.
    #[inline(always)]
    pub unsafe fn load<T: Element<Compute = C>>(ptr: *const T, active: impl Active<S>) -> Self {
        // SAFETY: the caller's promise.
        unsafe { active.load(ptr) }
    }

    /// Lane `i` goes to `ptr[i]`.
    #[inline(always)]
    pub unsafe fn store<T: Element<Compute = C>>(self, ptr: *mut T, active: impl Active<S>) {
        // SAFETY: the caller's promise.
        unsafe { active.store(ptr, self) }
    }

    /// A `store` that bypasses the cache if all lanes are active and `ptr` is aligned to the
    /// vector. Call [`stream_fence`] before anything else accesses the memory.
    #[inline(always)]
    pub unsafe fn stream<T: Element<Compute = C>>(self, ptr: *mut T, active: impl Active<S>) {
        // SAFETY: the caller's promise.
        unsafe { if active.is_all() { S::stream(ptr, self) } else { active.store(ptr, self) } }
    }

    /// Lane `i` is `ptr[i * step]`, for a `step` of 0 or 1.
    #[inline(always)]
    pub unsafe fn load_or_splat<T: Element<Compute = C>>(
        ptr: *const T,
        step: i64,
        active: impl Active<S>,
    ) -> Self {
        if S::LANES == 1 || step != 0 {
            // SAFETY: the caller's promise.
            unsafe { active.load(ptr) }
        } else if active.count().is_some() || active.mask().any() {
            // SAFETY: some lane is active, and all are at `ptr`.
            active.or_zero(unsafe { One::load(ptr) }.splat())
        } else {
            Self::int(0)
        }
    }

    /// Lane `i` is `ptr[i * stride]`. What lies between two active lanes must be readable too.
    #[inline(always)]
    pub unsafe fn load_strided<T: Element<Compute = C>>(
        ptr: *const T,
        stride: i64,
        active: impl Active<S>,
    ) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            if stride == 1 {
                active.load(ptr)
            } else if const { Self::shuffles(2) } && stride == 2 && active.is_all() {
                // The element after the last lane's may not be there.
                let rest = Self::load(part::<S, _>(ptr, 1), First(S::LANES - 1));
                let (first, zero) = (S::load(ptr).to_words(), V::int(0));
                Self::from_words(S::to_columns([first, rest.to_words(), zero, zero], 2)[0])
            } else if active.is_all() {
                S::load_strided(ptr, stride)
            } else {
                S::gather(ptr, multiples(stride), active.mask())
            }
        }
    }

    /// Lane `i` goes to `ptr[i * stride]`, in lane order.
    #[inline(always)]
    pub unsafe fn store_strided<T: Element<Compute = C>>(
        self,
        ptr: *mut T,
        stride: i64,
        active: impl Active<S>,
    ) {
        let elements = Spilled::<T>::of(self);
        each_bit!(active.mask().bits(), |lane| {
            let offset = stride.wrapping_mul(lane as i64);
            // SAFETY: the lane is active.
            unsafe { ptr.wrapping_offset(offset as isize).write(elements.get(lane)) };
        });
    }

    /// Lane `i` is `ptr[offsets[i]]`.
    #[inline(always)]
    pub unsafe fn gather<T: Element<Compute = C>>(
        ptr: *const T,
        offsets: V<S, i64>,
        active: impl Active<S>,
    ) -> Self {
        // SAFETY: the caller's promise.
        unsafe { S::gather(ptr, offsets, active.mask()) }
    }

    /// Lane `i` goes to `ptr[offsets[i]]`, in lane order.
    #[inline(always)]
    pub unsafe fn scatter<T: Element<Compute = C>>(
        self,
        ptr: *mut T,
        offsets: V<S, i64>,
        active: impl Active<S>,
    ) {
        let (elements, offsets) = (Spilled::<T>::of(self), Spilled::<i64>::of(offsets));
        each_bit!(active.mask().bits(), |lane| {
            // SAFETY: the lane is active.
            unsafe { ptr.wrapping_offset(offsets.get(lane) as isize).write(elements.get(lane)) };
        });
    }

    /// Lane `i` of result `k` is `ptr[i * K + k]`.
    #[inline(always)]
    pub unsafe fn load_rows<const K: usize>(
        ptr: *const impl Element<Compute = C>,
        active: impl Active<S>,
    ) -> [Self; K] {
        let mut columns = [Self::int(0); K];
        if const { Self::shuffles(K) }
            && let Some(count) = active.count()
        {
            let mut rows = [V::<S, f32>::int(0); 4];
            let whole = !S::FREE_MASKS && active.is_all();
            if whole {
                // SAFETY: the rows of all lanes fill `K` vectors.
                up_to_four!(K, |k| rows[k] = unsafe { S::load(part::<S, _>(ptr, k)) }.to_words());
            } else {
                up_to_four!(K, |k| if let Some(active) = share::<S>(count.wrapping_mul(K), k) {
                    // SAFETY: these elements are among the active rows'.
                    rows[k] = unsafe { Self::load(part::<S, _>(ptr, k), active) }.to_words();
                });
            }
            // SAFETY: `S` is only ever a level that this CPU has.
            let words = unsafe { S::to_columns(rows, K) };
            up_to_four!(K, |k| columns[k] = Self::from_words(words[k]));
        } else {
            each_column!(K, |k| {
                // SAFETY: this is one element of each active row.
                columns[k] = unsafe { Self::load_strided(ptr.wrapping_add(k), K as i64, active) };
            });
        }
        columns
    }

    /// Lane `i` of `columns[k]` goes to `ptr[i * K + k]`.
    #[inline(always)]
    pub unsafe fn store_rows<const K: usize>(
        columns: [Self; K],
        ptr: *mut impl Element<Compute = C>,
        active: impl Active<S>,
    ) {
        if const { Self::shuffles(K) }
            && let Some(count) = active.count()
        {
            let mut words = [V::<S, f32>::int(0); 4];
            up_to_four!(K, |k| words[k] = columns[k].to_words());
            // SAFETY: `S` is only ever a level that this CPU has.
            let rows = unsafe { S::to_rows(words, K) };
            let whole = !S::FREE_MASKS && active.is_all();
            up_to_four!(K, |k| {
                let (ptr, value) = (part::<S, _>(ptr, k).cast_mut(), Self::from_words(rows[k]));
                if whole {
                    // SAFETY: the rows of all lanes fill `K` vectors.
                    unsafe { S::store(ptr, value) };
                } else if let Some(active) = share::<S>(count.wrapping_mul(K), k) {
                    // SAFETY: these elements are among the active rows'.
                    unsafe { value.store(ptr, active) };
                }
            });
        } else {
            each_column!(K, |k| {
                // SAFETY: this is one element of each active row.
                unsafe { columns[k].store_strided(ptr.wrapping_add(k), K as i64, active) };
            });
        }
    }

    /// Whether rows of `width` are moved as whole vectors and shuffled as 32-bit words.
    const fn shuffles(width: usize) -> bool {
        S::LANES > 1 && size_of::<C>() <= 4 && width >= 1 && width <= 4
    }

    #[inline(always)]
    fn to_words(self) -> V<S, f32> {
        match C::DTYPE {
            DType::F32 => self.cast(),
            _ => self.cast::<i32>().bits_as_float(),
        }
    }

    #[inline(always)]
    fn from_words(words: V<S, f32>) -> Self {
        match C::DTYPE {
            DType::F32 => words.cast(),
            _ => words.to_bits().cast(),
        }
    }
}

/// The start of the vector number `index` from `ptr`.
#[inline(always)]
fn part<S: Simd, T>(ptr: *const T, index: usize) -> *const T {
    ptr.wrapping_add(index * S::LANES)
}

/// The lanes that the vector number `index` has of `total` consecutive elements.
#[inline(always)]
fn share<S: Simd>(total: usize, index: usize) -> Option<First> {
    match total.saturating_sub(index * S::LANES) {
        0 => None,
        rest => Some(First(if rest < S::LANES { rest } else { S::LANES })),
    }
}

/// `0, stride, 2 * stride` and so on.
#[inline(always)]
pub(super) fn multiples<S: Simd>(stride: i64) -> V<S, i64> {
    V::iota(0).mul(V::repeat(stride))
}

/// A vector's elements in their stored type, on the stack.
pub(super) struct Spilled<T>([MaybeUninit<T>; MAX_LANES]);

impl<T: Element> Spilled<T> {
    #[inline(always)]
    pub(super) fn of<S: Simd>(value: V<S, T::Compute>) -> Self {
        let mut elements = [MaybeUninit::uninit(); MAX_LANES];
        // SAFETY: the array has room for any level's lanes.
        unsafe { S::store::<T>((&raw mut elements).cast(), value) };
        Self(elements)
    }

    /// # Safety
    ///
    /// `lane` must be one of the vector's.
    #[inline(always)]
    pub(super) unsafe fn get(&self, lane: usize) -> T {
        // SAFETY: the caller's promise.
        unsafe { self.0[lane % MAX_LANES].assume_init() }
    }
}

/// A gather by scalar loads, for the element sizes that have no instruction.
///
/// # Safety
///
/// As for [`V::gather`].
#[inline(always)]
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), allow(dead_code))]
pub(super) unsafe fn gather_by_lane<S: Simd, T: Element>(
    ptr: *const T,
    offsets: V<S, i64>,
    mask: V<S, bool>,
) -> V<S, T::Compute> {
    let offsets = Spilled::<i64>::of(offsets);
    let mut elements = [MaybeUninit::<T>::zeroed(); MAX_LANES];
    each_bit!(mask.bits(), |lane| {
        // SAFETY: the lane is active.
        let element = unsafe { ptr.wrapping_offset(offsets.get(lane) as isize).read() };
        elements[lane % MAX_LANES] = MaybeUninit::new(element);
    });
    // SAFETY: zero bits are a value of every element type.
    unsafe { S::load::<T>((&raw const elements).cast()) }
}

/// Widens an element's bits, which `words` holds without their sign, to its compute type.
/// Does not handle `f16` or 64-bit types.
#[inline(always)]
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), allow(dead_code))]
pub(super) fn decode_words<S: Simd, T: Element>(words: V<S, i32>) -> V<S, T::Compute> {
    match T::DTYPE {
        DType::BF16 => words.shl(V::int(16)).bits_as_float().cast(),
        DType::F32 => words.bits_as_float().cast(),
        // SAFETY: the compute type is `u8`.
        DType::U8 => unsafe { reinterpret(super::bytes::narrow(words)) },
        _ => words.cast(),
    }
}

/// The inverse of [`decode_words`].
#[inline(always)]
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), allow(dead_code))]
pub(super) fn encode_words<S: Simd, T: Element>(value: V<S, T::Compute>) -> V<S, i32> {
    match T::DTYPE {
        DType::BF16 => {
            let bits = value.cast::<f32>().to_bits();
            let odd = bits.shr_unsigned(16).and(V::int(1));
            let rounded = bits.add(V::int(0x7fff)).add(odd);
            // Rounding could carry a NaN into infinity or zero, so it is made quiet instead.
            value.is_nan().select(bits.or(V::int(0x40_0000)), rounded).shr_unsigned(16)
        }
        _ => value.to_words().to_bits(),
    }
}

/// Unaligned accesses at byte offsets. Unlike `read_unaligned` or a dereference, these bring no
/// checks into the kernels of a debug build.
#[cfg(target_arch = "x86_64")]
pub(super) mod unaligned {
    #[repr(C, packed)]
    struct Packed<B>(B);

    #[inline(always)]
    pub unsafe fn get<B>(ptr: *const impl Sized, offset: usize) -> B {
        // SAFETY: the caller vouches for the bytes.
        unsafe { ptr.cast::<Packed<B>>().wrapping_byte_add(offset).read() }.0
    }

    #[inline(always)]
    pub unsafe fn put<B>(ptr: *mut impl Sized, offset: usize, value: B) {
        // SAFETY: the caller vouches for the bytes.
        unsafe { ptr.cast::<Packed<B>>().wrapping_byte_add(offset).write(Packed(value)) }
    }
}

/// Asks for the cache line at `ptr`, which may be any address.
#[inline(always)]
pub fn prefetch<T>(ptr: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE, and a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(ptr.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = ptr;
}

/// The same, into the second-level cache. More of these can be under way, and they evict nothing
/// that a loop is working on.
#[inline(always)]
pub fn prefetch_far<T>(ptr: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as for `prefetch`.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(ptr.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = ptr;
}

/// Orders this thread's [`V::stream`] stores before its later accesses.
#[inline(always)]
pub fn stream_fence() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}
