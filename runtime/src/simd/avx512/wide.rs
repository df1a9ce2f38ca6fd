//! The types of two registers: `f64` and `i64`.

use std::arch::x86_64::*;

use super::{Avx512, F32, F64, I32, I64, Mask};
use crate::simd::math::vector_math;
use crate::simd::register::Register;
use crate::simd::{V, halves};

/// The mask of each register.
#[inline(always)]
pub fn split(mask: Mask) -> [__mmask8; 2] {
    [mask.0 as u8, (mask.0 >> 8) as u8]
}

/// Joins the masks that `$compare` gives for the two registers.
macro_rules! compare {
    ($compare:expr, $a:ident, $b:ident) => {
        V(_mm512_kunpackb($compare($a.0[1], $b.0[1]) as u16, $compare($a.0[0], $b.0[0]) as u16))
    };
}

impl Register<Avx512, f64> for [__m512d; 2] {
    vector_math!(avx512, Avx512, f64);

    avx512! {
        fn splat(value: f64) -> F64 { V([_mm512_set1_pd(value); 2]) }
        fn first(a: F64) -> f64 { _mm512_cvtsd_f64(a.0[0]) }
        fn exchange(a: F64, distance: i32) -> F64 {
            match distance {
                1 => halves!(_mm512_permute_pd::<0b0101_0101>, a),
                2 => halves!(_mm512_shuffle_f64x2::<0b10_11_00_01>, a, a),
                4 => halves!(_mm512_shuffle_f64x2::<0b01_00_11_10>, a, a),
                _ => V([a.0[1], a.0[0]]),
            }
        }
        fn select(mask: Mask, a: F64, b: F64) -> F64 {
            let masks = (split(mask),);
            halves!(_mm512_mask_blend_pd, masks, b, a)
        }

        fn add(a: F64, b: F64) -> F64 { halves!(_mm512_add_pd, a, b) }
        fn sub(a: F64, b: F64) -> F64 { halves!(_mm512_sub_pd, a, b) }
        fn mul(a: F64, b: F64) -> F64 { halves!(_mm512_mul_pd, a, b) }
        fn div(a: F64, b: F64) -> F64 { halves!(_mm512_div_pd, a, b) }
        fn mul_add(a: F64, b: F64, c: F64) -> F64 { halves!(_mm512_fmadd_pd, a, b, c) }
        fn sqrt(a: F64) -> F64 { halves!(_mm512_sqrt_pd, a) }
        fn lesser(a: F64, b: F64) -> F64 { halves!(_mm512_min_pd, a, b) }
        fn greater(a: F64, b: F64) -> F64 { halves!(_mm512_max_pd, a, b) }
        fn min(a: F64, b: F64) -> F64 { b.eq(b).select(b.lesser(a), b) }
        fn max(a: F64, b: F64) -> F64 { b.eq(b).select(b.greater(a), b) }
        fn floor(a: F64) -> F64 { halves!(_mm512_roundscale_pd::<_MM_FROUND_TO_NEG_INF>, a) }
        fn ceil(a: F64) -> F64 { halves!(_mm512_roundscale_pd::<_MM_FROUND_TO_POS_INF>, a) }
        fn trunc(a: F64) -> F64 { halves!(_mm512_roundscale_pd::<_MM_FROUND_TO_ZERO>, a) }
        fn round_ties_even(a: F64) -> F64 {
            halves!(_mm512_roundscale_pd::<_MM_FROUND_TO_NEAREST_INT>, a)
        }

        fn and(a: F64, b: F64) -> F64 { halves!(_mm512_and_pd, a, b) }
        fn or(a: F64, b: F64) -> F64 { halves!(_mm512_or_pd, a, b) }
        fn xor(a: F64, b: F64) -> F64 { halves!(_mm512_xor_pd, a, b) }
        fn eq(a: F64, b: F64) -> Mask { compare!(_mm512_cmp_pd_mask::<_CMP_EQ_OQ>, a, b) }
        fn ne(a: F64, b: F64) -> Mask { compare!(_mm512_cmp_pd_mask::<_CMP_NEQ_UQ>, a, b) }
        fn lt(a: F64, b: F64) -> Mask { compare!(_mm512_cmp_pd_mask::<_CMP_LT_OQ>, a, b) }
        fn le(a: F64, b: F64) -> Mask { compare!(_mm512_cmp_pd_mask::<_CMP_LE_OQ>, a, b) }
        fn is_nan(a: F64) -> Mask { compare!(_mm512_cmp_pd_mask::<_CMP_UNORD_Q>, a, a) }

        fn to_f32(a: F64) -> F32 {
            let low = _mm512_castps256_ps512(_mm512_cvtpd_ps(a.0[0]));
            V(_mm512_insertf32x8::<1>(low, _mm512_cvtpd_ps(a.0[1])))
        }
        fn to_f64(a: F64) -> F64 { a }
        // Below the range, the instructions saturate by themselves.
        fn to_i32(a: F64) -> I32 {
            let V([low, high]) = a.eq(a).or_zero(a.lesser(V::int(i32::MAX as i64)));
            let low = _mm512_castsi256_si512(_mm512_cvttpd_epi32(low));
            V(_mm512_inserti64x4::<1>(low, _mm512_cvttpd_epi32(high)))
        }
        fn to_i64(a: F64) -> I64 {
            let converted = a.eq(a).or_zero(halves!(_mm512_cvttpd_epi64, a));
            a.ge(V::int(i64::MAX)).select(V::max_value(), converted)
        }
    }
}

impl Register<Avx512, i64> for [__m512i; 2] {
    avx512! {
        fn splat(value: i64) -> I64 { V([_mm512_set1_epi64(value); 2]) }
        fn first(a: I64) -> i64 { _mm_cvtsi128_si64(_mm512_castsi512_si128(a.0[0])) }
        fn exchange(a: I64, distance: i32) -> I64 { a.bits_as_float().exchange(distance).to_bits() }
        fn select(mask: Mask, a: I64, b: I64) -> I64 {
            let masks = (split(mask),);
            halves!(_mm512_mask_blend_epi64, masks, b, a)
        }

        fn add(a: I64, b: I64) -> I64 { halves!(_mm512_add_epi64, a, b) }
        fn sub(a: I64, b: I64) -> I64 { halves!(_mm512_sub_epi64, a, b) }
        fn mul(a: I64, b: I64) -> I64 { halves!(_mm512_mullo_epi64, a, b) }
        fn abs(a: I64) -> I64 { halves!(_mm512_abs_epi64, a) }
        fn lesser(a: I64, b: I64) -> I64 { halves!(_mm512_min_epi64, a, b) }
        fn greater(a: I64, b: I64) -> I64 { halves!(_mm512_max_epi64, a, b) }

        fn and(a: I64, b: I64) -> I64 { halves!(_mm512_and_si512, a, b) }
        fn or(a: I64, b: I64) -> I64 { halves!(_mm512_or_si512, a, b) }
        fn xor(a: I64, b: I64) -> I64 { halves!(_mm512_xor_si512, a, b) }
        fn shl(a: I64, b: I64) -> I64 {
            let count = b.and(V::int(63));
            halves!(_mm512_sllv_epi64, a, count)
        }
        fn shr(a: I64, b: I64) -> I64 {
            let count = b.and(V::int(63));
            halves!(_mm512_srav_epi64, a, count)
        }
        fn eq(a: I64, b: I64) -> Mask { compare!(_mm512_cmpeq_epi64_mask, a, b) }
        fn lt(a: I64, b: I64) -> Mask { compare!(_mm512_cmplt_epi64_mask, a, b) }

        fn to_f32(a: I64) -> F32 {
            let low = _mm512_castps256_ps512(_mm512_cvtepi64_ps(a.0[0]));
            V(_mm512_insertf32x8::<1>(low, _mm512_cvtepi64_ps(a.0[1])))
        }
        fn to_f64(a: I64) -> F64 { halves!(_mm512_cvtepi64_pd, a) }
        fn to_i32(a: I64) -> I32 {
            V(_mm512_permutex2var_epi32(a.0[0], I32::lane_numbers().shl(V::int(1)).0, a.0[1]))
        }
        fn to_i64(a: I64) -> I64 { a }
    }
}
