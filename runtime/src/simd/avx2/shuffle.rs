//! Transposing short rows.

use std::arch::x86_64::*;

use super::F32;
use crate::simd::V;

/// Swaps the middle two of a register's four pairs of lanes.
#[inline]
#[target_feature(enable = "avx2")]
fn swap_middle(a: __m256) -> __m256 {
    _mm256_castpd_ps(_mm256_permute4x64_pd::<0b11_01_10_00>(_mm256_castps_pd(a)))
}

/// Lane `i` comes from the argument number `i % 3`.
#[inline]
#[target_feature(enable = "avx2")]
fn every_third(a: __m256, b: __m256, c: __m256) -> __m256 {
    _mm256_blend_ps::<0b0010_0100>(_mm256_blend_ps::<0b1001_0010>(a, b), c)
}

/// Lane `i` becomes lane `(3i + start) % 8`.
#[inline]
#[target_feature(enable = "avx2")]
fn by_threes(a: __m256, start: i32) -> __m256 {
    let steps = _mm256_setr_epi32(0, 3, 6, 9, 12, 15, 18, 21);
    _mm256_permutevar8x32_ps(a, _mm256_add_epi32(steps, _mm256_set1_epi32(start)))
}

/// Transposes the 4 x 4 matrix in the low halves, and that in the high halves.
#[inline]
#[target_feature(enable = "avx2")]
pub fn transpose_halves(a: __m256, b: __m256, c: __m256, d: __m256) -> [__m256; 4] {
    let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
    let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
    [
        _mm256_shuffle_ps::<0b01_00_01_00>(ab_low, cd_low),
        _mm256_shuffle_ps::<0b11_10_11_10>(ab_low, cd_low),
        _mm256_shuffle_ps::<0b01_00_01_00>(ab_high, cd_high),
        _mm256_shuffle_ps::<0b11_10_11_10>(ab_high, cd_high),
    ]
}

/// The low halves of `a` and `b`, and their high halves.
#[inline]
#[target_feature(enable = "avx2")]
fn pair_halves(a: __m256, b: __m256) -> (__m256, __m256) {
    (_mm256_permute2f128_ps::<0x20>(a, b), _mm256_permute2f128_ps::<0x31>(a, b))
}

#[inline]
#[target_feature(enable = "avx2")]
pub fn to_columns([V(a), V(b), V(c), V(d)]: [F32; 4], width: usize) -> [F32; 4] {
    let [a, b, c, d] = match width {
        1 => [a, b, c, d],
        2 => {
            let even = _mm256_shuffle_ps::<0b10_00_10_00>(a, b);
            let odd = _mm256_shuffle_ps::<0b11_01_11_01>(a, b);
            [swap_middle(even), swap_middle(odd), c, d]
        }
        3 => [
            by_threes(every_third(a, b, c), 0),
            by_threes(every_third(c, a, b), 1),
            by_threes(every_third(b, c, a), 2),
            d,
        ],
        _ => {
            let ((first, second), (third, fourth)) = (pair_halves(a, c), pair_halves(b, d));
            transpose_halves(first, second, third, fourth)
        }
    };
    [V(a), V(b), V(c), V(d)]
}

#[inline]
#[target_feature(enable = "avx2")]
pub fn to_rows([V(a), V(b), V(c), V(d)]: [F32; 4], width: usize) -> [F32; 4] {
    let [a, b, c, d] = match width {
        1 => [a, b, c, d],
        2 => {
            let (low, high) = pair_halves(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
            [low, high, c, d]
        }
        3 => {
            // 3 is its own inverse modulo 8, so column k goes back by threes from -3k.
            let (a, b, c) = (by_threes(a, 0), by_threes(b, 5), by_threes(c, 2));
            [every_third(a, b, c), every_third(c, a, b), every_third(b, c, a), d]
        }
        _ => {
            let [a, b, c, d] = transpose_halves(a, b, c, d);
            let ((first, third), (second, fourth)) = (pair_halves(a, b), pair_halves(c, d));
            [first, second, third, fourth]
        }
    };
    [V(a), V(b), V(c), V(d)]
}
