//! Transposes planes of any size and of any type of at least two bytes, a square at a time.

use std::arch::x86_64::*;

use super::Avx2;
use crate::Element;
use crate::simd::blocks::{BLOCK, blocks};
use crate::simd::register::reinterpret;
use crate::simd::{All, V, at, element, prefetch};

const SQUARE: i64 = 8;

/// An array of eight items. This is not a loop, so they stay in registers.
macro_rules! eight {
    (|$at:ident| $item:expr) => {
        eight!(|$at| $item, 0 1 2 3 4 5 6 7)
    };
    (|$at:ident| $item:expr, $($value:literal)*) => {
        [$({ let $at: usize = $value; $item }),*]
    };
}

/// Copies `from[row][column]` to `to[column][row]`. Each side is its start and the step between its
/// rows. The last square of each direction overlaps the one before, and writes the same values again.
///
/// # Safety
///
/// The CPU must have AVX2, and there must be at least 8 rows and 8 columns, all valid, of a compute
/// type of 4 or 8 bytes. The two sides must not overlap.
#[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2")]
pub unsafe fn by_squares<A: Element, B: Element<Compute = A::Compute>>(
    from: (*mut A, i64),
    to: (*mut B, i64),
    rows: i64,
    columns: i64,
) {
    let source = |row: i64, column: i64| (element(from.0, at(row, from.1, column)), from.1);
    let target = |row: i64, column: i64| (element(to.0, at(column, to.1, row)), to.1);
    let fetch = |(row, column): (i64, i64)| {
        fetch_rows(source(row, column));
        fetch_rows(target(row, column));
    };
    for (top, left) in blocks(rows, columns, fetch) {
        for column in [left, left + SQUARE].into_iter().filter(|&column| column < columns) {
            let column = column.min(columns - SQUARE);
            for row in [top, top + SQUARE].into_iter().filter(|&row| row < rows) {
                let row = row.min(rows - SQUARE);
                // SAFETY: the square lies within both sides.
                unsafe { store_one(source(row, column), target(row, column)) };
            }
        }
    }
}

// These two stay out of the loops, which would keep each row's address on the stack. A load would
// then wait for every store before it to get its address back.

#[inline(never)]
fn fetch_rows<T>((start, pitch): (*mut T, i64)) {
    (0..BLOCK).for_each(|row| prefetch(element(start, at(row, pitch, 0))));
}

#[inline(never)]
#[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2")]
unsafe fn store_one<A: Element, B: Element<Compute = A::Compute>>(
    from: (*mut A, i64),
    to: (*mut B, i64),
) {
    // SAFETY: the caller vouches for a square on each side.
    unsafe {
        let turned = square(from);
        let _ = eight!(|row| turned[row].store(element(to.0, at(row as i64, to.1, 0)), All));
    }
}

/// The columns of a square.
#[inline(always)]
unsafe fn square<A: Element>(from: (*mut A, i64)) -> [V<Avx2, A::Compute>; 8] {
    // SAFETY: the caller vouches for the elements. A vector of a 4-byte type is one register, and
    // one of an 8-byte type is two.
    unsafe {
        let rows: [V<Avx2, A::Compute>; 8] =
            eight!(|row| V::load(element(from.0, at(row as i64, from.1, 0)), All));
        if const { size_of::<A::Compute>() == 4 } {
            reinterpret(of_words(reinterpret(rows)))
        } else {
            let rows: [[__m256d; 2]; 8] = reinterpret(rows);
            let quarter = |top: usize, half: usize| {
                of_doubles([
                    rows[top][half],
                    rows[top + 1][half],
                    rows[top + 2][half],
                    rows[top + 3][half],
                ])
            };
            let quarters = [[quarter(0, 0), quarter(4, 0)], [quarter(0, 1), quarter(4, 1)]];
            reinterpret(eight!(|at| [quarters[at / 4][0][at % 4], quarters[at / 4][1][at % 4]]))
        }
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn of_words([a, b, c, d, e, f, g, h]: [__m256; 8]) -> [__m256; 8] {
    let within_halves = |a, b, c, d| {
        let (left, right) = (
            [_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d)],
            [_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d)],
        );
        [
            _mm256_shuffle_ps::<0x44>(left[0], left[1]),
            _mm256_shuffle_ps::<0xee>(left[0], left[1]),
            _mm256_shuffle_ps::<0x44>(right[0], right[1]),
            _mm256_shuffle_ps::<0xee>(right[0], right[1]),
        ]
    };
    let (top, bottom) = (within_halves(a, b, c, d), within_halves(e, f, g, h));
    let low = |at: usize| _mm256_permute2f128_ps::<0x20>(top[at], bottom[at]);
    let high = |at: usize| _mm256_permute2f128_ps::<0x31>(top[at], bottom[at]);
    [low(0), low(1), low(2), low(3), high(0), high(1), high(2), high(3)]
}

#[inline]
#[target_feature(enable = "avx2")]
fn of_doubles([a, b, c, d]: [__m256d; 4]) -> [__m256d; 4] {
    let (even, odd) = (
        [_mm256_unpacklo_pd(a, b), _mm256_unpacklo_pd(c, d)],
        [_mm256_unpackhi_pd(a, b), _mm256_unpackhi_pd(c, d)],
    );
    [
        _mm256_permute2f128_pd::<0x20>(even[0], even[1]),
        _mm256_permute2f128_pd::<0x20>(odd[0], odd[1]),
        _mm256_permute2f128_pd::<0x31>(even[0], even[1]),
        _mm256_permute2f128_pd::<0x31>(odd[0], odd[1]),
    ]
}
