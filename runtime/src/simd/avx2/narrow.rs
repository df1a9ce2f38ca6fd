//! The types of one register: `f32`, `i32` and masks.

use std::arch::x86_64::*;

use super::{Avx2, F32, F64, I32, I64, Mask};
use crate::simd::V;
use crate::simd::math::{rarely, vector_math};
use crate::simd::register::{Register, mask_functions};

impl Register<Avx2, f32> for __m256 {
    vector_math!(avx2, Avx2, f32);

    avx2! {
        fn splat(value: f32) -> F32 { V(_mm256_set1_ps(value)) }
        fn first(a: F32) -> f32 { _mm256_cvtss_f32(a.0) }
        fn exchange(a: F32, distance: i32) -> F32 {
            V(match distance {
                1 => _mm256_permute_ps::<0b10_11_00_01>(a.0),
                2 => _mm256_permute_ps::<0b01_00_11_10>(a.0),
                _ => _mm256_permute2f128_ps::<1>(a.0, a.0),
            })
        }
        fn select(mask: Mask, a: F32, b: F32) -> F32 { V(_mm256_blendv_ps(b.0, a.0, mask.0)) }
        fn or_zero(mask: Mask, a: F32) -> F32 { V(_mm256_and_ps(mask.0, a.0)) }

        fn add(a: F32, b: F32) -> F32 { V(_mm256_add_ps(a.0, b.0)) }
        fn sub(a: F32, b: F32) -> F32 { V(_mm256_sub_ps(a.0, b.0)) }
        fn mul(a: F32, b: F32) -> F32 { V(_mm256_mul_ps(a.0, b.0)) }
        fn div(a: F32, b: F32) -> F32 { V(_mm256_div_ps(a.0, b.0)) }
        fn mul_add(a: F32, b: F32, c: F32) -> F32 { V(_mm256_fmadd_ps(a.0, b.0, c.0)) }
        fn sqrt(a: F32) -> F32 { V(_mm256_sqrt_ps(a.0)) }
        fn lesser(a: F32, b: F32) -> F32 { V(_mm256_min_ps(a.0, b.0)) }
        fn greater(a: F32, b: F32) -> F32 { V(_mm256_max_ps(a.0, b.0)) }
        // A true lane of a mask is itself a NaN.
        fn min(a: F32, b: F32) -> F32 { b.lesser(a).or(V(b.is_nan().0)) }
        fn max(a: F32, b: F32) -> F32 { b.greater(a).or(V(b.is_nan().0)) }
        fn floor(a: F32) -> F32 { V(_mm256_floor_ps(a.0)) }
        fn ceil(a: F32) -> F32 { V(_mm256_ceil_ps(a.0)) }
        fn trunc(a: F32) -> F32 { V(_mm256_round_ps::<_MM_FROUND_TO_ZERO>(a.0)) }
        fn round_ties_even(a: F32) -> F32 { V(_mm256_round_ps::<_MM_FROUND_TO_NEAREST_INT>(a.0)) }

        fn and(a: F32, b: F32) -> F32 { V(_mm256_and_ps(a.0, b.0)) }
        fn or(a: F32, b: F32) -> F32 { V(_mm256_or_ps(a.0, b.0)) }
        fn xor(a: F32, b: F32) -> F32 { V(_mm256_xor_ps(a.0, b.0)) }
        fn eq(a: F32, b: F32) -> Mask { V(_mm256_cmp_ps::<_CMP_EQ_OQ>(a.0, b.0)) }
        fn ne(a: F32, b: F32) -> Mask { V(_mm256_cmp_ps::<_CMP_NEQ_UQ>(a.0, b.0)) }
        fn lt(a: F32, b: F32) -> Mask { V(_mm256_cmp_ps::<_CMP_LT_OQ>(a.0, b.0)) }
        fn le(a: F32, b: F32) -> Mask { V(_mm256_cmp_ps::<_CMP_LE_OQ>(a.0, b.0)) }
        fn is_nan(a: F32) -> Mask { V(_mm256_cmp_ps::<_CMP_UNORD_Q>(a.0, a.0)) }

        fn to_f32(a: F32) -> F32 { a }
        fn to_f64(a: F32) -> F64 {
            let (low, high) = (_mm256_castps256_ps128(a.0), _mm256_extractf128_ps::<1>(a.0));
            V([_mm256_cvtps_pd(low), _mm256_cvtps_pd(high)])
        }
        fn to_i32(a: F32) -> I32 {
            // Out of range the instruction gives the least value, whose complement is the greatest.
            let too_large = _mm256_castps_si256(a.ge(V::int(1 << 31)).0);
            a.eq(a).or_zero(V(_mm256_xor_si256(_mm256_cvttps_epi32(a.0), too_large)))
        }
        fn to_i64(a: F32) -> I64 {
            if a.abs().lt(V::int(1 << 31)).all() {
                V::<Avx2, i32>(_mm256_cvttps_epi32(a.0)).cast()
            } else {
                rarely();
                a.cast::<f64>().cast()
            }
        }
    }
}

impl Register<Avx2, i32> for __m256i {
    avx2! {
        fn splat(value: i32) -> I32 { V(_mm256_set1_epi32(value)) }
        fn first(a: I32) -> i32 { _mm256_cvtsi256_si32(a.0) }
        fn exchange(a: I32, distance: i32) -> I32 { a.bits_as_float().exchange(distance).to_bits() }
        fn select(mask: Mask, a: I32, b: I32) -> I32 {
            mask.select(a.bits_as_float(), b.bits_as_float()).to_bits()
        }
        fn or_zero(mask: Mask, a: I32) -> I32 { a.and(V(_mm256_castps_si256(mask.0))) }

        fn add(a: I32, b: I32) -> I32 { V(_mm256_add_epi32(a.0, b.0)) }
        fn sub(a: I32, b: I32) -> I32 { V(_mm256_sub_epi32(a.0, b.0)) }
        fn mul(a: I32, b: I32) -> I32 { V(_mm256_mullo_epi32(a.0, b.0)) }
        fn abs(a: I32) -> I32 { V(_mm256_abs_epi32(a.0)) }
        fn lesser(a: I32, b: I32) -> I32 { V(_mm256_min_epi32(a.0, b.0)) }
        fn greater(a: I32, b: I32) -> I32 { V(_mm256_max_epi32(a.0, b.0)) }

        fn and(a: I32, b: I32) -> I32 { V(_mm256_and_si256(a.0, b.0)) }
        fn or(a: I32, b: I32) -> I32 { V(_mm256_or_si256(a.0, b.0)) }
        fn xor(a: I32, b: I32) -> I32 { V(_mm256_xor_si256(a.0, b.0)) }
        fn shl(a: I32, b: I32) -> I32 { V(_mm256_sllv_epi32(a.0, b.and(V::int(31)).0)) }
        fn shr(a: I32, b: I32) -> I32 { V(_mm256_srav_epi32(a.0, b.and(V::int(31)).0)) }
        fn eq(a: I32, b: I32) -> Mask { V(_mm256_castsi256_ps(_mm256_cmpeq_epi32(a.0, b.0))) }
        fn lt(a: I32, b: I32) -> Mask { V(_mm256_castsi256_ps(_mm256_cmpgt_epi32(b.0, a.0))) }

        fn to_f32(a: I32) -> F32 { V(_mm256_cvtepi32_ps(a.0)) }
        fn to_f64(a: I32) -> F64 {
            let (low, high) = (_mm256_castsi256_si128(a.0), _mm256_extracti128_si256::<1>(a.0));
            V([_mm256_cvtepi32_pd(low), _mm256_cvtepi32_pd(high)])
        }
        fn to_i32(a: I32) -> I32 { a }
        fn to_i64(a: I32) -> I64 {
            let (low, high) = (_mm256_castsi256_si128(a.0), _mm256_extracti128_si256::<1>(a.0));
            V([_mm256_cvtepi32_epi64(low), _mm256_cvtepi32_epi64(high)])
        }
    }
}

impl Register<Avx2, bool> for __m256 {
    mask_functions!(avx2, Avx2);

    avx2! {
        fn splat(value: bool) -> Mask { V(_mm256_castsi256_ps(_mm256_set1_epi32(-(value as i32)))) }
        fn first(a: Mask) -> bool { a.bits() & 1 != 0 }
        fn exchange(a: Mask, distance: i32) -> Mask { V(V::<Avx2, f32>(a.0).exchange(distance).0) }
        fn select(mask: Mask, a: Mask, b: Mask) -> Mask { V(_mm256_blendv_ps(b.0, a.0, mask.0)) }
        fn or_zero(mask: Mask, a: Mask) -> Mask { mask.and(a) }
        fn and(a: Mask, b: Mask) -> Mask { V(_mm256_and_ps(a.0, b.0)) }
        fn or(a: Mask, b: Mask) -> Mask { V(_mm256_or_ps(a.0, b.0)) }
        fn xor(a: Mask, b: Mask) -> Mask { V(_mm256_xor_ps(a.0, b.0)) }
    }
}
