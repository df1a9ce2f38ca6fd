//! The vector type and its arithmetic.

// Inherent methods cost rustc less than operator traits, and kernels are generated.
#![allow(clippy::should_implement_trait)]

use super::register::{Register, reinterpret};
use super::{Lane, MAX_LANES, One, Simd};

/// `S::LANES` values of type `C`; a mask if `C` is `bool`.
///
/// Methods work lane by lane and mean what Rust's scalar methods mean, except that integers wrap
/// and nothing panics. Every method exists for every `C`, so that generic kernels need no bounds:
/// float functions of an integer go through `f64`, and on masks `add` is `or` and `mul` is `and`.
///
/// Math functions are within 4 ulp for `f32`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct V<S: Simd, C: Lane>(pub(super) C::Register<S>);

/// Defines methods that call the `Register` function of the same name.
macro_rules! forward {
    ($($(#[$doc:meta])* $vis:vis fn $name:ident($($arg:ident),*) -> $result:ty;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        $vis fn $name(self $(, $arg: Self)*) -> $result {
            // SAFETY: `S` is only ever a level that this CPU has.
            unsafe { C::Register::<S>::$name(self $(, $arg)*) }
        }
    )*};
}

/// Defines methods in terms of the others.
macro_rules! derived {
    ($($(#[$doc:meta])* $vis:vis fn $name:ident($($params:tt)*) -> $result:ty $body:block)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        $vis fn $name($($params)*) -> $result $body
    )*};
}

#[allow(missing_docs)]
impl<S: Simd, C: Lane> V<S, C> {
    #[inline(always)]
    pub(super) fn repeat(value: C) -> Self {
        // SAFETY: `S` is only ever a level that this CPU has.
        unsafe { C::Register::<S>::splat(value) }
    }

    derived! {
        /// `value as C` in every lane.
        pub fn float(value: f64) -> Self { Self::repeat(C::from_f64(value)) }
        /// `value as C` in every lane.
        pub fn int(value: i64) -> Self { Self::repeat(C::from_i64(value)) }
        /// 0 or 1 in every lane.
        pub fn truth(value: bool) -> Self { Self::repeat(C::from_i64(value as i64)) }
        /// The greatest value of any type.
        pub fn infinity() -> Self { Self::float(f64::INFINITY) }
        /// The least value of any type.
        pub fn neg_infinity() -> Self {
            if const { C::DTYPE.is_float() } {
                Self::float(f64::NEG_INFINITY)
            } else {
                Self::repeat(C::MIN)
            }
        }
        pub fn nan() -> Self { Self::float(f64::NAN) }
        pub fn epsilon() -> Self { Self::repeat(C::EPSILON) }
        pub fn max_value() -> Self { Self::repeat(C::MAX) }
        pub fn min_value() -> Self { Self::repeat(C::MIN) }
        pub fn min_positive() -> Self { Self::repeat(C::MIN_POSITIVE) }
    }

    forward! {
        pub fn add(b) -> Self;
        pub fn sub(b) -> Self;
        pub fn mul(b) -> Self;
        /// An integer division by zero gives an unspecified value.
        pub fn div(b) -> Self;
        pub fn rem(b) -> Self;
        /// `self * b + c`, rounded once where the level has FMA.
        pub fn mul_add(b, c) -> Self;
        pub fn neg() -> Self;
        pub fn abs() -> Self;
        pub fn signum() -> Self;
        pub fn copysign(sign) -> Self;
        /// NaN if either is. A constant is cheaper as `b` than as `self`.
        pub fn min(b) -> Self;
        /// NaN if either is. A constant is cheaper as `b` than as `self`.
        pub fn max(b) -> Self;
        pub(super) fn lesser(b) -> Self;
        pub(super) fn greater(b) -> Self;

        pub fn and(b) -> Self;
        pub fn or(b) -> Self;
        pub fn xor(b) -> Self;
        pub fn not() -> Self;
        /// The count is taken modulo the type's bits.
        pub fn shl(count) -> Self;
        /// The count is taken modulo the type's bits.
        pub fn shr(count) -> Self;

        pub fn eq(b) -> V<S, bool>;
        pub fn ne(b) -> V<S, bool>;
        pub fn lt(b) -> V<S, bool>;
        pub fn le(b) -> V<S, bool>;
        pub fn is_nan() -> V<S, bool>;
        pub fn is_finite() -> V<S, bool>;

        pub fn floor() -> Self;
        pub fn ceil() -> Self;
        pub fn trunc() -> Self;
        /// Rounds halves away from zero.
        pub fn round() -> Self;
        pub fn round_ties_even() -> Self;
        pub fn sqrt() -> Self;
        pub fn cbrt() -> Self;
        pub fn hypot(b) -> Self;
        /// Quickest when all lanes share an exponent that is 0.5 or a small whole number.
        pub fn powf(exponent) -> Self;
        pub fn exp() -> Self;
        pub fn exp2() -> Self;
        pub fn exp_m1() -> Self;
        pub fn ln() -> Self;
        pub fn log2() -> Self;
        pub fn log10() -> Self;
        pub fn ln_1p() -> Self;
        /// Quicker, for lanes in `0..=1`.
        pub fn ln_1p_of_fraction() -> Self;
        pub fn sin() -> Self;
        pub fn cos() -> Self;
        pub fn tan() -> Self;
        pub fn asin() -> Self;
        pub fn acos() -> Self;
        pub fn atan() -> Self;
        pub fn atan2(x) -> Self;
        pub fn sinh() -> Self;
        pub fn cosh() -> Self;
        pub fn tanh() -> Self;
        pub fn erf() -> Self;
        pub fn erfc() -> Self;
        /// `1 / (1 + e^-self)`.
        pub fn sigmoid() -> Self;
        /// `ln(1 + e^self)`.
        pub fn softplus() -> Self;

        pub(super) fn first() -> C;
    }

    derived! {
        pub fn gt(self, b: Self) -> V<S, bool> { b.lt(self) }
        pub fn ge(self, b: Self) -> V<S, bool> { b.le(self) }
        pub fn recip(self) -> Self { Self::int(1).div(self) }
        pub fn rsqrt(self) -> Self { self.sqrt().recip() }
        /// `self * b`, but 0 where `self` is 0, whatever `b` is.
        pub fn mul_or_zero(self, b: Self) -> Self { self.ne(Self::int(0)).or_zero(self.mul(b)) }
        /// `self / b`, but 0 where `self` is 0, whatever `b` is.
        pub fn div_or_zero(self, b: Self) -> Self { self.ne(Self::int(0)).or_zero(self.div(b)) }

        pub fn div_euclid(self, b: Self) -> Self {
            let (zero, one) = (Self::int(0), Self::int(1));
            let quotient = self.div(b).trunc();
            let stepped = b.gt(zero).select(quotient.sub(one), quotient.add(one));
            self.rem(b).lt(zero).select(stepped, quotient)
        }

        pub fn rem_euclid(self, b: Self) -> Self {
            let remainder = self.rem(b);
            remainder.lt(Self::int(0)).select(remainder.add(b.abs()), remainder)
        }

        /// The lane `index`, modulo `S::LANES`.
        pub fn lane(self, index: usize) -> V<One, C> {
            V::new(self.to_array()[index & (S::LANES - 1)])
        }
    }

    /// Rust's `as`: floats saturate into integers and NaN gives 0. To `bool` it is `!= 0`.
    #[inline(always)]
    pub fn cast<D: Lane>(self) -> V<S, D> {
        D::convert(self)
    }

    #[inline(always)]
    pub(super) fn exchange(self, distance: i32) -> Self {
        // SAFETY: `S` is only ever a level that this CPU has.
        unsafe { C::Register::<S>::exchange(self, distance) }
    }

    /// The lanes, then zeros.
    #[inline(always)]
    pub(super) fn to_array(self) -> [C; MAX_LANES] {
        let mut lanes = [C::from_i64(0); MAX_LANES];
        // SAFETY: the array has room for any level's lanes.
        unsafe { S::store::<C>((&raw mut lanes).cast(), self) };
        lanes
    }

    #[inline(always)]
    pub(super) fn from_array(lanes: &[C; MAX_LANES]) -> Self {
        // SAFETY: the array covers any level's lanes.
        unsafe { S::load::<C>(lanes.as_ptr()) }
    }
}

impl<C: Lane> V<One, C> {
    /// Wraps a scalar.
    #[inline(always)]
    pub fn new(value: C) -> Self {
        Self::repeat(value)
    }

    /// The scalar.
    #[inline(always)]
    pub fn get(self) -> C {
        self.first()
    }

    /// This value in every lane.
    #[inline(always)]
    pub fn splat<S: Simd>(self) -> V<S, C> {
        V::repeat(self.first())
    }
}

impl<S: Simd> V<S, bool> {
    /// `a` where this is true, else `b`.
    #[inline(always)]
    pub fn select<C: Lane>(self, a: V<S, C>, b: V<S, C>) -> V<S, C> {
        // SAFETY: `S` is only ever a level that this CPU has.
        unsafe { C::Register::<S>::select(self, a, b) }
    }

    /// `a` where this is true, else 0.
    #[inline(always)]
    pub fn or_zero<C: Lane>(self, a: V<S, C>) -> V<S, C> {
        // SAFETY: `S` is only ever a level that this CPU has.
        unsafe { C::Register::<S>::or_zero(self, a) }
    }

    /// Bit `i` is lane `i`.
    #[inline(always)]
    pub fn bits(self) -> u32 {
        // SAFETY: `S` is only ever a level that this CPU has.
        unsafe { S::mask_bits(self) }
    }

    /// Whether some lane is true.
    #[inline(always)]
    pub fn any(self) -> bool {
        self.bits() != 0
    }

    /// Whether every lane is true.
    #[inline(always)]
    pub fn all(self) -> bool {
        // SAFETY: `S` is only ever a level that this CPU has.
        unsafe { S::all_lanes(self) }
    }
}

impl<S: Simd> V<S, i64> {
    /// `start`, `start + 1` and so on.
    #[inline(always)]
    pub fn iota(start: i64) -> Self {
        Self::repeat(start).add(V::lane_numbers().cast())
    }

    /// `iota(start).eq(int(index))`, with one 32-bit comparison.
    #[inline(always)]
    pub fn lanes_equal(start: i64, index: i64) -> V<S, bool> {
        let lane = index.wrapping_sub(start) as u64;
        let lane = if lane < S::LANES as u64 { lane as i32 } else { -1 };
        V::lane_numbers().eq(V::repeat(lane))
    }
}

impl<S: Simd> V<S, i32> {
    #[inline(always)]
    pub(super) fn lane_numbers() -> Self {
        // SAFETY: `S` is only ever a level that this CPU has.
        unsafe { S::lane_numbers() }
    }

    #[inline(always)]
    pub(super) fn shr_unsigned(self, count: i32) -> Self {
        // SAFETY: `S` is only ever a level that this CPU has.
        unsafe { S::shr_unsigned(self, Self::repeat(count)) }
    }
}

macro_rules! bit_casts {
    ($($float:ty, $integer:ty;)*) => {$(
        impl<S: Simd> V<S, $float> {
            #[inline(always)]
            pub(super) fn to_bits(self) -> V<S, $integer> {
                // SAFETY: every level lays the two out alike, and all bit patterns are valid.
                unsafe { reinterpret(self) }
            }
        }

        impl<S: Simd> V<S, $integer> {
            #[inline(always)]
            pub(super) fn bits_as_float(self) -> V<S, $float> {
                // SAFETY: as in `to_bits`.
                unsafe { reinterpret(self) }
            }
        }
    )*};
}

bit_casts! {
    f32, i32;
    f64, i64;
}
