//! The types of one register: `f32`, `i32` and masks.

use std::arch::aarch64::*;

use super::{F32, F64, I32, I64, Mask, Neon};
use crate::simd::V;
use crate::simd::math::vector_math;
use crate::simd::register::{Register, mask_functions};

impl Register<Neon, f32> for float32x4_t {
    vector_math!(neon, Neon, f32);

    neon! {
        fn splat(value: f32) -> F32 { V(vdupq_n_f32(value)) }
        fn first(a: F32) -> f32 { vgetq_lane_f32::<0>(a.0) }
        fn exchange(a: F32, distance: i32) -> F32 { a.to_bits().exchange(distance).bits_as_float() }
        fn select(mask: Mask, a: F32, b: F32) -> F32 { V(vbslq_f32(mask.0, a.0, b.0)) }

        fn add(a: F32, b: F32) -> F32 { V(vaddq_f32(a.0, b.0)) }
        fn sub(a: F32, b: F32) -> F32 { V(vsubq_f32(a.0, b.0)) }
        fn mul(a: F32, b: F32) -> F32 { V(vmulq_f32(a.0, b.0)) }
        fn div(a: F32, b: F32) -> F32 { V(vdivq_f32(a.0, b.0)) }
        fn mul_add(a: F32, b: F32, c: F32) -> F32 { V(vfmaq_f32(c.0, a.0, b.0)) }
        fn sqrt(a: F32) -> F32 { V(vsqrtq_f32(a.0)) }
        // The instructions would tell the zeros apart, which no other level does.
        fn min(a: F32, b: F32) -> F32 { b.eq(b).select(b.lesser(a), b) }
        fn max(a: F32, b: F32) -> F32 { b.eq(b).select(b.greater(a), b) }
        fn floor(a: F32) -> F32 { V(vrndmq_f32(a.0)) }
        fn ceil(a: F32) -> F32 { V(vrndpq_f32(a.0)) }
        fn trunc(a: F32) -> F32 { V(vrndq_f32(a.0)) }
        fn round_ties_even(a: F32) -> F32 { V(vrndnq_f32(a.0)) }

        fn and(a: F32, b: F32) -> F32 { a.to_bits().and(b.to_bits()).bits_as_float() }
        fn or(a: F32, b: F32) -> F32 { a.to_bits().or(b.to_bits()).bits_as_float() }
        fn xor(a: F32, b: F32) -> F32 { a.to_bits().xor(b.to_bits()).bits_as_float() }
        fn eq(a: F32, b: F32) -> Mask { V(vceqq_f32(a.0, b.0)) }
        fn lt(a: F32, b: F32) -> Mask { V(vcltq_f32(a.0, b.0)) }
        fn le(a: F32, b: F32) -> Mask { V(vcleq_f32(a.0, b.0)) }
        fn is_nan(a: F32) -> Mask { a.ne(a) }

        // The conversions saturate and take NaN to 0, as Rust's do.
        fn to_f32(a: F32) -> F32 { a }
        fn to_f64(a: F32) -> F64 { V([vcvt_f64_f32(vget_low_f32(a.0)), vcvt_high_f64_f32(a.0)]) }
        fn to_i32(a: F32) -> I32 { V(vcvtq_s32_f32(a.0)) }
        fn to_i64(a: F32) -> I64 { a.cast::<f64>().cast() }
    }
}

impl Register<Neon, i32> for int32x4_t {
    neon! {
        fn splat(value: i32) -> I32 { V(vdupq_n_s32(value)) }
        fn first(a: I32) -> i32 { vgetq_lane_s32::<0>(a.0) }
        fn exchange(a: I32, distance: i32) -> I32 {
            V(if distance == 1 { vrev64q_s32(a.0) } else { vextq_s32::<2>(a.0, a.0) })
        }
        fn select(mask: Mask, a: I32, b: I32) -> I32 { V(vbslq_s32(mask.0, a.0, b.0)) }

        fn add(a: I32, b: I32) -> I32 { V(vaddq_s32(a.0, b.0)) }
        fn sub(a: I32, b: I32) -> I32 { V(vsubq_s32(a.0, b.0)) }
        fn mul(a: I32, b: I32) -> I32 { V(vmulq_s32(a.0, b.0)) }
        fn abs(a: I32) -> I32 { V(vabsq_s32(a.0)) }
        fn lesser(a: I32, b: I32) -> I32 { V(vminq_s32(a.0, b.0)) }
        fn greater(a: I32, b: I32) -> I32 { V(vmaxq_s32(a.0, b.0)) }

        fn and(a: I32, b: I32) -> I32 { V(vandq_s32(a.0, b.0)) }
        fn or(a: I32, b: I32) -> I32 { V(vorrq_s32(a.0, b.0)) }
        fn xor(a: I32, b: I32) -> I32 { V(veorq_s32(a.0, b.0)) }
        fn shl(a: I32, b: I32) -> I32 { V(vshlq_s32(a.0, b.and(V::int(31)).0)) }
        fn shr(a: I32, b: I32) -> I32 { V(vshlq_s32(a.0, b.and(V::int(31)).neg().0)) }
        fn eq(a: I32, b: I32) -> Mask { V(vceqq_s32(a.0, b.0)) }
        fn lt(a: I32, b: I32) -> Mask { V(vcltq_s32(a.0, b.0)) }

        fn to_f32(a: I32) -> F32 { V(vcvtq_f32_s32(a.0)) }
        fn to_f64(a: I32) -> F64 { a.cast::<i64>().cast() }
        fn to_i32(a: I32) -> I32 { a }
        fn to_i64(a: I32) -> I64 { V([vmovl_s32(vget_low_s32(a.0)), vmovl_high_s32(a.0)]) }
    }
}

impl Register<Neon, bool> for uint32x4_t {
    mask_functions!(neon, Neon);

    neon! {
        fn splat(value: bool) -> Mask { V(vdupq_n_u32(if value { u32::MAX } else { 0 })) }
        fn first(a: Mask) -> bool { vgetq_lane_u32::<0>(a.0) != 0 }
        fn exchange(a: Mask, distance: i32) -> Mask {
            V(if distance == 1 { vrev64q_u32(a.0) } else { vextq_u32::<2>(a.0, a.0) })
        }
        fn select(mask: Mask, a: Mask, b: Mask) -> Mask { V(vbslq_u32(mask.0, a.0, b.0)) }
        fn and(a: Mask, b: Mask) -> Mask { V(vandq_u32(a.0, b.0)) }
        fn or(a: Mask, b: Mask) -> Mask { V(vorrq_u32(a.0, b.0)) }
        fn xor(a: Mask, b: Mask) -> Mask { V(veorq_u32(a.0, b.0)) }
    }
}
