//! The types of two registers: `f64` and `i64`.

use std::arch::x86_64::*;

use super::{Avx2, F32, F64, I32, I64, Mask};
use crate::simd::math::{rarely, vector_math};
use crate::simd::register::Register;
use crate::simd::{V, halves};

/// A mask with 64 bits a lane.
#[inline(always)]
pub fn widen(mask: Mask) -> I64 {
    V::<Avx2, f32>(mask.0).to_bits().cast()
}

/// The inverse of `widen`.
#[inline(always)]
fn narrow(mask: I64) -> Mask {
    V(mask.cast::<i32>().bits_as_float().0)
}

/// The comparison `$predicate` with 64 bits a lane.
macro_rules! compare {
    ($predicate:ident, $a:ident, $b:ident) => {
        F64::to_bits(halves!(_mm256_cmp_pd::<$predicate>, $a, $b))
    };
}

#[inline]
#[target_feature(enable = "avx2")]
fn nan_to_zero(a: F64) -> F64 {
    a.and(compare!(_CMP_ORD_Q, a, a).bits_as_float())
}

const TWO_32: f64 = (1u64 << 32) as f64;
const TWO_52: f64 = (1u64 << 52) as f64;
const TWO_63: f64 = (1u64 << 63) as f64;

impl Register<Avx2, f64> for [__m256d; 2] {
    vector_math!(avx2, Avx2, f64);

    avx2! {
        fn splat(value: f64) -> F64 { V([_mm256_set1_pd(value); 2]) }
        fn first(a: F64) -> f64 { _mm256_cvtsd_f64(a.0[0]) }
        fn exchange(a: F64, distance: i32) -> F64 {
            match distance {
                1 => halves!(_mm256_permute_pd::<0b0101>, a),
                2 => halves!(_mm256_permute2f128_pd::<1>, a, a),
                _ => V([a.0[1], a.0[0]]),
            }
        }
        fn select(mask: Mask, a: F64, b: F64) -> F64 {
            let mask = widen(mask).bits_as_float();
            halves!(_mm256_blendv_pd, b, a, mask)
        }
        fn or_zero(mask: Mask, a: F64) -> F64 { a.and(widen(mask).bits_as_float()) }

        fn add(a: F64, b: F64) -> F64 { halves!(_mm256_add_pd, a, b) }
        fn sub(a: F64, b: F64) -> F64 { halves!(_mm256_sub_pd, a, b) }
        fn mul(a: F64, b: F64) -> F64 { halves!(_mm256_mul_pd, a, b) }
        fn div(a: F64, b: F64) -> F64 { halves!(_mm256_div_pd, a, b) }
        fn mul_add(a: F64, b: F64, c: F64) -> F64 { halves!(_mm256_fmadd_pd, a, b, c) }
        fn sqrt(a: F64) -> F64 { halves!(_mm256_sqrt_pd, a) }
        fn lesser(a: F64, b: F64) -> F64 { halves!(_mm256_min_pd, a, b) }
        fn greater(a: F64, b: F64) -> F64 { halves!(_mm256_max_pd, a, b) }
        // A true lane of a comparison is itself a NaN.
        fn min(a: F64, b: F64) -> F64 {
            b.lesser(a).or(compare!(_CMP_UNORD_Q, b, b).bits_as_float())
        }
        fn max(a: F64, b: F64) -> F64 {
            b.greater(a).or(compare!(_CMP_UNORD_Q, b, b).bits_as_float())
        }
        fn floor(a: F64) -> F64 { halves!(_mm256_floor_pd, a) }
        fn ceil(a: F64) -> F64 { halves!(_mm256_ceil_pd, a) }
        fn trunc(a: F64) -> F64 { halves!(_mm256_round_pd::<_MM_FROUND_TO_ZERO>, a) }
        fn round_ties_even(a: F64) -> F64 {
            halves!(_mm256_round_pd::<_MM_FROUND_TO_NEAREST_INT>, a)
        }

        fn and(a: F64, b: F64) -> F64 { halves!(_mm256_and_pd, a, b) }
        fn or(a: F64, b: F64) -> F64 { halves!(_mm256_or_pd, a, b) }
        fn xor(a: F64, b: F64) -> F64 { halves!(_mm256_xor_pd, a, b) }
        fn eq(a: F64, b: F64) -> Mask { narrow(compare!(_CMP_EQ_OQ, a, b)) }
        fn ne(a: F64, b: F64) -> Mask { narrow(compare!(_CMP_NEQ_UQ, a, b)) }
        fn lt(a: F64, b: F64) -> Mask { narrow(compare!(_CMP_LT_OQ, a, b)) }
        fn le(a: F64, b: F64) -> Mask { narrow(compare!(_CMP_LE_OQ, a, b)) }
        fn is_nan(a: F64) -> Mask { narrow(compare!(_CMP_UNORD_Q, a, a)) }

        fn to_f32(a: F64) -> F32 {
            V(_mm256_setr_m128(_mm256_cvtpd_ps(a.0[0]), _mm256_cvtpd_ps(a.0[1])))
        }
        fn to_f64(a: F64) -> F64 { a }
        fn to_i32(a: F64) -> I32 {
            // Below the range, the instruction saturates by itself.
            let a = nan_to_zero(a).lesser(V::int(i32::MAX as i64));
            V(_mm256_setr_m128i(_mm256_cvttpd_epi32(a.0[0]), _mm256_cvttpd_epi32(a.0[1])))
        }
        fn to_i64(a: F64) -> I64 {
            let (limit, a) = (F64::float(TWO_63), nan_to_zero(a));
            let whole = a.greater(limit.neg()).lesser(limit).trunc();
            let high = whole.mul(V::float(1.0 / TWO_32)).floor();
            let low = high.mul_add(V::float(-TWO_32), whole);
            // Each sum has its word in its low bits.
            let high = high.add(V::float(1.5 * TWO_52)).to_bits().shl(V::int(32));
            let low = low.add(V::float(TWO_52)).to_bits().and(V::int(0xffff_ffff));
            // 2^63 came out as the least value, whose complement is the greatest.
            high.or(low).xor(compare!(_CMP_GE_OQ, a, limit))
        }
    }
}

impl Register<Avx2, i64> for [__m256i; 2] {
    avx2! {
        fn splat(value: i64) -> I64 { V([_mm256_set1_epi64x(value); 2]) }
        fn first(a: I64) -> i64 { _mm256_extract_epi64::<0>(a.0[0]) }
        fn exchange(a: I64, distance: i32) -> I64 { a.bits_as_float().exchange(distance).to_bits() }
        fn select(mask: Mask, a: I64, b: I64) -> I64 {
            mask.select(a.bits_as_float(), b.bits_as_float()).to_bits()
        }
        fn or_zero(mask: Mask, a: I64) -> I64 { a.and(widen(mask)) }

        fn add(a: I64, b: I64) -> I64 { halves!(_mm256_add_epi64, a, b) }
        fn sub(a: I64, b: I64) -> I64 { halves!(_mm256_sub_epi64, a, b) }
        fn mul(a: I64, b: I64) -> I64 {
            let a_high: I64 = halves!(_mm256_srli_epi64::<32>, a);
            let b_high: I64 = halves!(_mm256_srli_epi64::<32>, b);
            let cross: I64 = halves!(_mm256_mul_epu32, a_high, b);
            let cross = cross.add(halves!(_mm256_mul_epu32, a, b_high));
            cross.shl(V::int(32)).add(halves!(_mm256_mul_epu32, a, b))
        }
        fn lesser(a: I64, b: I64) -> I64 {
            let swap: I64 = halves!(_mm256_cmpgt_epi64, a, b);
            halves!(_mm256_blendv_epi8, a, b, swap)
        }
        fn greater(a: I64, b: I64) -> I64 {
            let swap: I64 = halves!(_mm256_cmpgt_epi64, b, a);
            halves!(_mm256_blendv_epi8, a, b, swap)
        }

        fn and(a: I64, b: I64) -> I64 { halves!(_mm256_and_si256, a, b) }
        fn or(a: I64, b: I64) -> I64 { halves!(_mm256_or_si256, a, b) }
        fn xor(a: I64, b: I64) -> I64 { halves!(_mm256_xor_si256, a, b) }
        fn shl(a: I64, b: I64) -> I64 {
            let count = b.and(V::int(63));
            halves!(_mm256_sllv_epi64, a, count)
        }
        fn shr(a: I64, b: I64) -> I64 {
            // There is only a shift that brings in zeros: extend the sign from where it lands.
            let (count, top) = (b.and(V::int(63)), I64::min_value());
            let sign: I64 = halves!(_mm256_srlv_epi64, top, count);
            sign.xor(halves!(_mm256_srlv_epi64, a, count)).sub(sign)
        }
        fn eq(a: I64, b: I64) -> Mask { narrow(halves!(_mm256_cmpeq_epi64, a, b)) }
        fn lt(a: I64, b: I64) -> Mask { narrow(halves!(_mm256_cmpgt_epi64, b, a)) }

        fn to_f32(a: I64) -> F32 {
            let words = a.cast::<i32>();
            if words.cast::<i64>().eq(a).all() {
                return words.cast();
            }
            rarely();
            // Rounding twice would be wrong, so the bits that an f64 loses are folded into one.
            let lost = V::int(0x7ff);
            let folded = a.or(a.and(lost).add(lost)).and(lost.not());
            a.abs().lt(V::int(1 << 53)).select(a, folded).cast::<f64>().cast()
        }
        fn to_f64(a: I64) -> F64 {
            // Each word goes into the low bits of a large power of two, which is then taken away.
            const TWO_84: f64 = TWO_52 * TWO_32;
            let low = a.and(V::int(0xffff_ffff)).bits_as_float().or(V::float(TWO_52));
            let high: I64 = halves!(_mm256_srli_epi64::<32>, a);
            let high = high.bits_as_float().xor(V::float(TWO_84 + TWO_63));
            high.sub(V::float(TWO_84 + TWO_63 + TWO_52)).add(low)
        }
        fn to_i32(a: I64) -> I32 {
            let (low, high) = (_mm256_castsi256_ps(a.0[0]), _mm256_castsi256_ps(a.0[1]));
            let words = _mm256_castps_si256(_mm256_shuffle_ps::<0b10_00_10_00>(low, high));
            V(_mm256_permute4x64_epi64::<0b11_01_10_00>(words))
        }
        fn to_i64(a: I64) -> I64 { a }
    }
}
