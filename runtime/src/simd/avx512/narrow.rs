//! The types of one register: `f32`, `i32` and masks.

use std::arch::x86_64::*;

use super::{Avx512, F32, F64, I32, I64, Mask};
use crate::simd::V;
use crate::simd::math::vector_math;
use crate::simd::register::{Register, mask_functions};

impl Register<Avx512, f32> for __m512 {
    vector_math!(avx512, Avx512, f32);

    avx512! {
        fn splat(value: f32) -> F32 { V(_mm512_set1_ps(value)) }
        fn first(a: F32) -> f32 { _mm512_cvtss_f32(a.0) }
        fn exchange(a: F32, distance: i32) -> F32 {
            V(match distance {
                1 => _mm512_permute_ps::<0b10_11_00_01>(a.0),
                2 => _mm512_permute_ps::<0b01_00_11_10>(a.0),
                4 => _mm512_shuffle_f32x4::<0b10_11_00_01>(a.0, a.0),
                _ => _mm512_shuffle_f32x4::<0b01_00_11_10>(a.0, a.0),
            })
        }
        fn select(mask: Mask, a: F32, b: F32) -> F32 { V(_mm512_mask_blend_ps(mask.0, b.0, a.0)) }

        fn add(a: F32, b: F32) -> F32 { V(_mm512_add_ps(a.0, b.0)) }
        fn sub(a: F32, b: F32) -> F32 { V(_mm512_sub_ps(a.0, b.0)) }
        fn mul(a: F32, b: F32) -> F32 { V(_mm512_mul_ps(a.0, b.0)) }
        fn div(a: F32, b: F32) -> F32 { V(_mm512_div_ps(a.0, b.0)) }
        fn mul_add(a: F32, b: F32, c: F32) -> F32 { V(_mm512_fmadd_ps(a.0, b.0, c.0)) }
        fn sqrt(a: F32) -> F32 { V(_mm512_sqrt_ps(a.0)) }
        fn lesser(a: F32, b: F32) -> F32 { V(_mm512_min_ps(a.0, b.0)) }
        fn greater(a: F32, b: F32) -> F32 { V(_mm512_max_ps(a.0, b.0)) }
        fn min(a: F32, b: F32) -> F32 { b.eq(b).select(b.lesser(a), b) }
        fn max(a: F32, b: F32) -> F32 { b.eq(b).select(b.greater(a), b) }
        fn floor(a: F32) -> F32 { V(_mm512_roundscale_ps::<_MM_FROUND_TO_NEG_INF>(a.0)) }
        fn ceil(a: F32) -> F32 { V(_mm512_roundscale_ps::<_MM_FROUND_TO_POS_INF>(a.0)) }
        fn trunc(a: F32) -> F32 { V(_mm512_roundscale_ps::<_MM_FROUND_TO_ZERO>(a.0)) }
        fn round_ties_even(a: F32) -> F32 {
            V(_mm512_roundscale_ps::<_MM_FROUND_TO_NEAREST_INT>(a.0))
        }

        fn and(a: F32, b: F32) -> F32 { V(_mm512_and_ps(a.0, b.0)) }
        fn or(a: F32, b: F32) -> F32 { V(_mm512_or_ps(a.0, b.0)) }
        fn xor(a: F32, b: F32) -> F32 { V(_mm512_xor_ps(a.0, b.0)) }
        fn eq(a: F32, b: F32) -> Mask { V(_mm512_cmp_ps_mask::<_CMP_EQ_OQ>(a.0, b.0)) }
        fn ne(a: F32, b: F32) -> Mask { V(_mm512_cmp_ps_mask::<_CMP_NEQ_UQ>(a.0, b.0)) }
        fn lt(a: F32, b: F32) -> Mask { V(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(a.0, b.0)) }
        fn le(a: F32, b: F32) -> Mask { V(_mm512_cmp_ps_mask::<_CMP_LE_OQ>(a.0, b.0)) }
        fn is_nan(a: F32) -> Mask { V(_mm512_cmp_ps_mask::<_CMP_UNORD_Q>(a.0, a.0)) }

        fn to_f32(a: F32) -> F32 { a }
        fn to_f64(a: F32) -> F64 {
            let (low, high) = (_mm512_castps512_ps256(a.0), _mm512_extractf32x8_ps::<1>(a.0));
            V([_mm512_cvtps_pd(low), _mm512_cvtps_pd(high)])
        }
        // Below the range, the instructions saturate by themselves.
        fn to_i32(a: F32) -> I32 {
            let converted = a.eq(a).or_zero(V(_mm512_cvttps_epi32(a.0)));
            a.ge(V::int(1 << 31)).select(V::max_value(), converted)
        }
        fn to_i64(a: F32) -> I64 {
            let (low, high) = (_mm512_castps512_ps256(a.0), _mm512_extractf32x8_ps::<1>(a.0));
            let converted = V([_mm512_cvttps_epi64(low), _mm512_cvttps_epi64(high)]);
            a.ge(V::int(i64::MAX)).select(V::max_value(), a.eq(a).or_zero(converted))
        }
    }
}

impl Register<Avx512, i32> for __m512i {
    avx512! {
        fn splat(value: i32) -> I32 { V(_mm512_set1_epi32(value)) }
        fn first(a: I32) -> i32 { _mm512_cvtsi512_si32(a.0) }
        fn exchange(a: I32, distance: i32) -> I32 { a.bits_as_float().exchange(distance).to_bits() }
        fn select(mask: Mask, a: I32, b: I32) -> I32 {
            V(_mm512_mask_blend_epi32(mask.0, b.0, a.0))
        }

        fn add(a: I32, b: I32) -> I32 { V(_mm512_add_epi32(a.0, b.0)) }
        fn sub(a: I32, b: I32) -> I32 { V(_mm512_sub_epi32(a.0, b.0)) }
        fn mul(a: I32, b: I32) -> I32 { V(_mm512_mullo_epi32(a.0, b.0)) }
        fn abs(a: I32) -> I32 { V(_mm512_abs_epi32(a.0)) }
        fn lesser(a: I32, b: I32) -> I32 { V(_mm512_min_epi32(a.0, b.0)) }
        fn greater(a: I32, b: I32) -> I32 { V(_mm512_max_epi32(a.0, b.0)) }

        fn and(a: I32, b: I32) -> I32 { V(_mm512_and_si512(a.0, b.0)) }
        fn or(a: I32, b: I32) -> I32 { V(_mm512_or_si512(a.0, b.0)) }
        fn xor(a: I32, b: I32) -> I32 { V(_mm512_xor_si512(a.0, b.0)) }
        fn shl(a: I32, b: I32) -> I32 { V(_mm512_sllv_epi32(a.0, b.and(V::int(31)).0)) }
        fn shr(a: I32, b: I32) -> I32 { V(_mm512_srav_epi32(a.0, b.and(V::int(31)).0)) }
        fn eq(a: I32, b: I32) -> Mask { V(_mm512_cmpeq_epi32_mask(a.0, b.0)) }
        fn lt(a: I32, b: I32) -> Mask { V(_mm512_cmplt_epi32_mask(a.0, b.0)) }

        fn to_f32(a: I32) -> F32 { V(_mm512_cvtepi32_ps(a.0)) }
        fn to_f64(a: I32) -> F64 {
            let (low, high) = (_mm512_castsi512_si256(a.0), _mm512_extracti64x4_epi64::<1>(a.0));
            V([_mm512_cvtepi32_pd(low), _mm512_cvtepi32_pd(high)])
        }
        fn to_i32(a: I32) -> I32 { a }
        fn to_i64(a: I32) -> I64 {
            let (low, high) = (_mm512_castsi512_si256(a.0), _mm512_extracti64x4_epi64::<1>(a.0));
            V([_mm512_cvtepi32_epi64(low), _mm512_cvtepi32_epi64(high)])
        }
    }
}

impl Register<Avx512, bool> for __mmask16 {
    mask_functions!(avx512, Avx512);

    avx512! {
        fn splat(value: bool) -> Mask { V(if value { u16::MAX } else { 0 }) }
        fn first(a: Mask) -> bool { a.0 & 1 != 0 }
        fn exchange(a: Mask, distance: i32) -> Mask { a.cast::<i32>().exchange(distance).cast() }
        fn select(mask: Mask, a: Mask, b: Mask) -> Mask { V(mask.0 & a.0 | !mask.0 & b.0) }
        fn and(a: Mask, b: Mask) -> Mask { V(a.0 & b.0) }
        fn or(a: Mask, b: Mask) -> Mask { V(a.0 | b.0) }
        fn xor(a: Mask, b: Mask) -> Mask { V(a.0 ^ b.0) }
    }
}
