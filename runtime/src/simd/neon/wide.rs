//! The types of two registers: `f64` and `i64`.

use std::arch::aarch64::*;

use super::{F32, F64, I32, I64, Mask, Neon};
use crate::simd::math::vector_math;
use crate::simd::register::{Register, reinterpret};
use crate::simd::{V, halves};

/// Joins the masks that `$compare` gives for the two registers.
macro_rules! compare {
    ($compare:expr, $a:ident, $b:ident) => {
        V(vmovn_high_u64(vmovn_u64($compare($a.0[0], $b.0[0])), $compare($a.0[1], $b.0[1])))
    };
}

impl Register<Neon, f64> for [float64x2_t; 2] {
    vector_math!(neon, Neon, f64);

    neon! {
        fn splat(value: f64) -> F64 { V([vdupq_n_f64(value); 2]) }
        fn first(a: F64) -> f64 { vgetq_lane_f64::<0>(a.0[0]) }
        fn exchange(a: F64, distance: i32) -> F64 { a.to_bits().exchange(distance).bits_as_float() }
        fn select(mask: Mask, a: F64, b: F64) -> F64 {
            mask.select(a.to_bits(), b.to_bits()).bits_as_float()
        }

        fn add(a: F64, b: F64) -> F64 { halves!(vaddq_f64, a, b) }
        fn sub(a: F64, b: F64) -> F64 { halves!(vsubq_f64, a, b) }
        fn mul(a: F64, b: F64) -> F64 { halves!(vmulq_f64, a, b) }
        fn div(a: F64, b: F64) -> F64 { halves!(vdivq_f64, a, b) }
        fn mul_add(a: F64, b: F64, c: F64) -> F64 { halves!(vfmaq_f64, c, a, b) }
        fn sqrt(a: F64) -> F64 { halves!(vsqrtq_f64, a) }
        fn min(a: F64, b: F64) -> F64 { b.eq(b).select(b.lesser(a), b) }
        fn max(a: F64, b: F64) -> F64 { b.eq(b).select(b.greater(a), b) }
        fn floor(a: F64) -> F64 { halves!(vrndmq_f64, a) }
        fn ceil(a: F64) -> F64 { halves!(vrndpq_f64, a) }
        fn trunc(a: F64) -> F64 { halves!(vrndq_f64, a) }
        fn round_ties_even(a: F64) -> F64 { halves!(vrndnq_f64, a) }

        fn and(a: F64, b: F64) -> F64 { a.to_bits().and(b.to_bits()).bits_as_float() }
        fn or(a: F64, b: F64) -> F64 { a.to_bits().or(b.to_bits()).bits_as_float() }
        fn xor(a: F64, b: F64) -> F64 { a.to_bits().xor(b.to_bits()).bits_as_float() }
        fn eq(a: F64, b: F64) -> Mask { compare!(vceqq_f64, a, b) }
        fn lt(a: F64, b: F64) -> Mask { compare!(vcltq_f64, a, b) }
        fn le(a: F64, b: F64) -> Mask { compare!(vcleq_f64, a, b) }
        fn is_nan(a: F64) -> Mask { a.ne(a) }

        fn to_f32(a: F64) -> F32 { V(vcvt_high_f32_f64(vcvt_f32_f64(a.0[0]), a.0[1])) }
        fn to_f64(a: F64) -> F64 { a }
        fn to_i32(a: F64) -> I32 {
            let V([low, high]) = a.cast::<i64>();
            V(vqmovn_high_s64(vqmovn_s64(low), high))
        }
        fn to_i64(a: F64) -> I64 { halves!(vcvtq_s64_f64, a) }
    }
}

#[inline(always)]
fn lanes(vector: I64) -> [i64; 4] {
    // SAFETY: the two registers are four such lanes.
    unsafe { reinterpret(vector) }
}

impl Register<Neon, i64> for [int64x2_t; 2] {
    neon! {
        fn splat(value: i64) -> I64 { V([vdupq_n_s64(value); 2]) }
        fn first(a: I64) -> i64 { vgetq_lane_s64::<0>(a.0[0]) }
        fn exchange(a: I64, distance: i32) -> I64 {
            if distance == 1 { halves!(vextq_s64::<1>, a, a) } else { V([a.0[1], a.0[0]]) }
        }
        fn select(mask: Mask, a: I64, b: I64) -> I64 {
            let wide = [vzip1q_u32(mask.0, mask.0), vzip2q_u32(mask.0, mask.0)];
            let masks = ([vreinterpretq_u64_u32(wide[0]), vreinterpretq_u64_u32(wide[1])],);
            halves!(vbslq_s64, masks, a, b)
        }

        fn add(a: I64, b: I64) -> I64 { halves!(vaddq_s64, a, b) }
        fn sub(a: I64, b: I64) -> I64 { halves!(vsubq_s64, a, b) }
        /// There is no instruction for it.
        fn mul(a: I64, b: I64) -> I64 {
            let (a, b) = (lanes(a), lanes(b));
            // SAFETY: as in `lanes`.
            unsafe { reinterpret([0, 1, 2, 3].map(|lane| a[lane].wrapping_mul(b[lane]))) }
        }
        fn abs(a: I64) -> I64 { halves!(vabsq_s64, a) }

        fn and(a: I64, b: I64) -> I64 { halves!(vandq_s64, a, b) }
        fn or(a: I64, b: I64) -> I64 { halves!(vorrq_s64, a, b) }
        fn xor(a: I64, b: I64) -> I64 { halves!(veorq_s64, a, b) }
        fn shl(a: I64, b: I64) -> I64 {
            let count = b.and(V::int(63));
            halves!(vshlq_s64, a, count)
        }
        fn shr(a: I64, b: I64) -> I64 {
            let count = b.and(V::int(63)).neg();
            halves!(vshlq_s64, a, count)
        }
        fn eq(a: I64, b: I64) -> Mask { compare!(vceqq_s64, a, b) }
        fn lt(a: I64, b: I64) -> Mask { compare!(vcltq_s64, a, b) }

        /// By way of `f64` it would round twice.
        fn to_f32(a: I64) -> F32 {
            // SAFETY: the register is four such lanes.
            unsafe { reinterpret(lanes(a).map(|lane| lane as f32)) }
        }
        fn to_f64(a: I64) -> F64 { halves!(vcvtq_f64_s64, a) }
        fn to_i32(a: I64) -> I32 { V(vmovn_high_s64(vmovn_s64(a.0[0]), a.0[1])) }
        fn to_i64(a: I64) -> I64 { a }
    }
}
