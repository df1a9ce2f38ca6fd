//! What a level implements.
//!
//! # Safety
//!
//! Every function here requires that the CPU has the level's instructions. Those that take a
//! pointer also require that the elements of the active lanes are valid to read or write.

use super::math::{divide, per_lane, scalar};
use super::{Lane, V, memory};
use crate::Element;

/// An instruction set, and with it a number of lanes.
#[allow(missing_docs, clippy::missing_safety_doc)]
pub trait Simd: Copy + 'static {
    /// The lanes of every vector, whatever its type.
    const LANES: usize;
    /// Whether an access to part of a vector is as quick as one to all of it.
    const FREE_MASKS: bool;

    type F32: Register<Self, f32>;
    type F64: Register<Self, f64>;
    type I32: Register<Self, i32>;
    type I64: Register<Self, i64>;
    type Mask: Register<Self, bool>;

    /// 0, 1, 2 and so on.
    unsafe fn lane_numbers() -> V<Self, i32>;
    /// True in the first `count` lanes, at most `LANES`.
    unsafe fn first_lanes(count: usize) -> V<Self, bool>;
    /// Bit `i` is lane `i`.
    unsafe fn mask_bits(mask: V<Self, bool>) -> u32;
    /// Whether every lane is true.
    #[inline(always)]
    unsafe fn all_lanes(mask: V<Self, bool>) -> bool {
        mask.bits() == const { (1 << Self::LANES) - 1 }
    }
    /// Shifts zeros in from the left. `count` is in `0..32`.
    unsafe fn shr_unsigned(a: V<Self, i32>, count: V<Self, i32>) -> V<Self, i32>;

    unsafe fn load<T: Element>(ptr: *const T) -> V<Self, T::Compute>;
    /// `count` is in `1..=LANES`, and is `LANES` only with `FREE_MASKS`.
    unsafe fn load_first<T: Element>(ptr: *const T, count: usize) -> V<Self, T::Compute>;
    unsafe fn load_masked<T: Element>(ptr: *const T, mask: V<Self, bool>) -> V<Self, T::Compute>;
    unsafe fn store<T: Element>(ptr: *mut T, value: V<Self, T::Compute>);
    /// `count` is as in `load_first`.
    unsafe fn store_first<T: Element>(ptr: *mut T, value: V<Self, T::Compute>, count: usize);
    unsafe fn store_masked<T: Element>(
        ptr: *mut T,
        value: V<Self, T::Compute>,
        mask: V<Self, bool>,
    );
    /// Stores past the cache if `ptr` is aligned for that.
    unsafe fn stream<T: Element>(ptr: *mut T, value: V<Self, T::Compute>);
    unsafe fn gather<T: Element>(
        ptr: *const T,
        offsets: V<Self, i64>,
        mask: V<Self, bool>,
    ) -> V<Self, T::Compute>;

    #[inline(always)]
    unsafe fn load_strided<T: Element>(ptr: *const T, stride: i64) -> V<Self, T::Compute> {
        // SAFETY: the caller vouches for every lane.
        unsafe { Self::gather(ptr, memory::multiples(stride), V::truth(true)) }
    }

    /// Splits consecutive vectors of rows, each `width` (1 to 4) wide, into their columns.
    /// Entries from `width` on are ignored and unspecified.
    unsafe fn to_columns(rows: [V<Self, f32>; 4], width: usize) -> [V<Self, f32>; 4];
    /// The inverse of `to_columns`.
    unsafe fn to_rows(columns: [V<Self, f32>; 4], width: usize) -> [V<Self, f32>; 4];
}

/// Defines `#[inline(always)] unsafe fn`s.
macro_rules! inlined {
    ($(
        $(#[$attribute:meta])*
        fn $name:ident $(<$T:ident: $bound:path>)? ($($params:tt)*) $(-> $result:ty)? $body:block
    )*) => {$(
        $(#[$attribute])*
        #[inline(always)]
        unsafe fn $name $(<$T: $bound>)? ($($params)*) $(-> $result)? $body
    )*};
}
pub(super) use inlined;

/// Defines math functions as a scalar f64 function of each lane.
macro_rules! by_lane {
    ($($name:ident: $function:expr,)*) => {
        inlined! { $(fn $name(a: V<S, C>) -> V<S, C> { per_lane::map(a, $function) })* }
    };
}

/// The operations on vectors of `C` at the level `S`; see [`V`] for their meaning.
///
/// The defaults are right for every type unless they say otherwise.
pub trait Register<S: Simd, C: Lane>: Copy {
    unsafe fn splat(value: C) -> V<S, C>;
    unsafe fn first(a: V<S, C>) -> C;
    /// Lane `i` becomes lane `i ^ distance`, for a power of two below `LANES`.
    unsafe fn exchange(a: V<S, C>, distance: i32) -> V<S, C>;
    unsafe fn select(mask: V<S, bool>, a: V<S, C>, b: V<S, C>) -> V<S, C>;

    unsafe fn add(a: V<S, C>, b: V<S, C>) -> V<S, C>;
    unsafe fn sub(a: V<S, C>, b: V<S, C>) -> V<S, C>;
    unsafe fn mul(a: V<S, C>, b: V<S, C>) -> V<S, C>;
    unsafe fn and(a: V<S, C>, b: V<S, C>) -> V<S, C>;
    unsafe fn or(a: V<S, C>, b: V<S, C>) -> V<S, C>;
    unsafe fn xor(a: V<S, C>, b: V<S, C>) -> V<S, C>;
    unsafe fn eq(a: V<S, C>, b: V<S, C>) -> V<S, bool>;
    unsafe fn lt(a: V<S, C>, b: V<S, C>) -> V<S, bool>;

    unsafe fn to_f32(a: V<S, C>) -> V<S, f32>;
    unsafe fn to_f64(a: V<S, C>) -> V<S, f64>;
    unsafe fn to_i32(a: V<S, C>) -> V<S, i32>;
    unsafe fn to_i64(a: V<S, C>) -> V<S, i64>;

    // These suit integers and masks; floats replace them.
    inlined! {
        fn le(a: V<S, C>, b: V<S, C>) -> V<S, bool> { b.lt(a).not() }
        fn is_nan(_: V<S, C>) -> V<S, bool> { V::truth(false) }
        fn is_finite(_: V<S, C>) -> V<S, bool> { V::truth(true) }
        fn neg(a: V<S, C>) -> V<S, C> { V::int(0).sub(a) }
        fn abs(a: V<S, C>) -> V<S, C> { a.greater(a.neg()) }
        fn signum(a: V<S, C>) -> V<S, C> { a.lesser(V::int(1)).greater(V::int(-1)) }
        fn copysign(a: V<S, C>, b: V<S, C>) -> V<S, C> {
            b.lt(V::int(0)).select(a.abs().neg(), a.abs())
        }
        fn min(a: V<S, C>, b: V<S, C>) -> V<S, C> { a.lesser(b) }
        fn max(a: V<S, C>, b: V<S, C>) -> V<S, C> { a.greater(b) }
        fn div(a: V<S, C>, b: V<S, C>) -> V<S, C> { divide::integer_quotient(a, b) }
        fn rem(a: V<S, C>, b: V<S, C>) -> V<S, C> { a.sub(a.div(b).mul(b)) }
        fn floor(a: V<S, C>) -> V<S, C> { a }
        fn ceil(a: V<S, C>) -> V<S, C> { a }
        fn trunc(a: V<S, C>) -> V<S, C> { a }
        fn round(a: V<S, C>) -> V<S, C> { a }
        fn round_ties_even(a: V<S, C>) -> V<S, C> { a }
        fn to_u8(a: V<S, C>) -> V<S, u8> { V::low_bytes(a.cast()) }
    }

    // These suit floats and masks; integers replace them.
    inlined! {
        fn shl(a: V<S, C>, _: V<S, C>) -> V<S, C> { a }
        fn shr(a: V<S, C>, _: V<S, C>) -> V<S, C> { a }
    }

    inlined! {
        fn ne(a: V<S, C>, b: V<S, C>) -> V<S, bool> { a.eq(b).not() }
        fn not(a: V<S, C>) -> V<S, C> { a.xor(V::int(-1)) }
        /// `a` if it is less than `b`, else `b`: so `b` if either is NaN.
        fn lesser(a: V<S, C>, b: V<S, C>) -> V<S, C> { a.lt(b).select(a, b) }
        /// `a` if it is greater than `b`, else `b`: so `b` if either is NaN.
        fn greater(a: V<S, C>, b: V<S, C>) -> V<S, C> { b.lt(a).select(a, b) }
        /// `a` where `mask` is true, else 0.
        fn or_zero(mask: V<S, bool>, a: V<S, C>) -> V<S, C> { mask.select(a, V::int(0)) }
        fn mul_add(a: V<S, C>, b: V<S, C>, c: V<S, C>) -> V<S, C> { a.mul(b).add(c) }
        fn ln_1p_of_fraction(a: V<S, C>) -> V<S, C> { a.ln_1p() }
        fn powf(a: V<S, C>, b: V<S, C>) -> V<S, C> { per_lane::zip(a, b, f64::powf) }
        fn atan2(a: V<S, C>, b: V<S, C>) -> V<S, C> { per_lane::zip(a, b, f64::atan2) }
        fn hypot(a: V<S, C>, b: V<S, C>) -> V<S, C> { per_lane::zip(a, b, f64::hypot) }
    }

    by_lane! {
        sqrt: f64::sqrt,
        cbrt: f64::cbrt,
        exp: f64::exp,
        exp2: f64::exp2,
        exp_m1: f64::exp_m1,
        ln: f64::ln,
        log2: f64::log2,
        log10: f64::log10,
        ln_1p: f64::ln_1p,
        sin: f64::sin,
        cos: f64::cos,
        tan: f64::tan,
        asin: f64::asin,
        acos: f64::acos,
        atan: f64::atan,
        sinh: f64::sinh,
        cosh: f64::cosh,
        tanh: f64::tanh,
        erf: libm::erf,
        erfc: libm::erfc,
        sigmoid: scalar::sigmoid,
        softplus: scalar::softplus,
    }
}

/// The functions that every float register builds from its others, defined with `$define!`.
macro_rules! float_functions {
    ($define:ident, $S:ty, $C:ty) => {
        $define! {
            fn is_finite(a: V<$S, $C>) -> V<$S, bool> { a.abs().lt(V::infinity()) }
            fn signum(a: V<$S, $C>) -> V<$S, $C> { a.is_nan().select(a, V::int(1).copysign(a)) }
            fn to_u8(a: V<$S, $C>) -> V<$S, u8> {
                V::low_bytes(a.cast::<i32>().greater(V::int(0)).lesser(V::int(255)))
            }
        }
    };
}
pub(super) use float_functions;

/// The functions of a mask register that follow from its logic, defined with `$define!`.
macro_rules! mask_functions {
    ($define:ident, $S:ty) => {
        $define! {
            fn add(a: V<$S, bool>, b: V<$S, bool>) -> V<$S, bool> { a.or(b) }
            fn sub(a: V<$S, bool>, b: V<$S, bool>) -> V<$S, bool> { a.xor(b) }
            fn mul(a: V<$S, bool>, b: V<$S, bool>) -> V<$S, bool> { a.and(b) }
            fn eq(a: V<$S, bool>, b: V<$S, bool>) -> V<$S, bool> { a.xor(b).not() }
            fn ne(a: V<$S, bool>, b: V<$S, bool>) -> V<$S, bool> { a.xor(b) }
            fn lt(a: V<$S, bool>, b: V<$S, bool>) -> V<$S, bool> { a.not().and(b) }
            fn lesser(a: V<$S, bool>, b: V<$S, bool>) -> V<$S, bool> { a.and(b) }
            fn greater(a: V<$S, bool>, b: V<$S, bool>) -> V<$S, bool> { a.or(b) }
            fn signum(a: V<$S, bool>) -> V<$S, bool> { a }
            fn to_f32(a: V<$S, bool>) -> V<$S, f32> { a.or_zero(V::int(1)) }
            fn to_f64(a: V<$S, bool>) -> V<$S, f64> { a.or_zero(V::int(1)) }
            fn to_i32(a: V<$S, bool>) -> V<$S, i32> { a.or_zero(V::int(1)) }
            fn to_i64(a: V<$S, bool>) -> V<$S, i64> { a.or_zero(V::int(1)) }
        }
    };
}
pub(super) use mask_functions;

/// The same bits as another type of the same size.
///
/// # Safety
///
/// The bits must be a valid `B`.
#[inline(always)]
pub(super) unsafe fn reinterpret<A: Copy, B: Copy>(a: A) -> B {
    // `transmute` refuses generic types, even in a branch that their instance never takes.
    union Either<A: Copy, B: Copy> {
        a: A,
        b: B,
    }
    // SAFETY: the caller's promise.
    unsafe { Either { a }.b }
}
