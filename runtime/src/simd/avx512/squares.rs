//! Transposes planes of 4-byte elements, sixteen by sixteen.
//!
//! Each cache line is visited once, so rows that lie a power of two apart may evict each other.

use std::arch::x86_64::*;

use crate::simd::blocks::{BLOCK, blocks};
use crate::simd::{at, element, prefetch_far};

/// The first element of a matrix, and the elements from one row to the next.
type Matrix = (*mut f32, i64);

/// Rows that are no further apart than this are one stream to the hardware.
const NEAR_PITCH: u64 = 64;
/// Along this many elements, one square more counts for little.
const LONG_SIDE: i64 = 4 * BLOCK;

/// An array of sixteen items. This is not a loop, so they stay in registers.
macro_rules! sixteen {
    (|$at:ident| $item:expr) => {
        sixteen!(|$at| $item, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
    };
    (|$at:ident| $item:expr, $($value:literal)*) => {
        [$({ let $at: usize = $value; $item }),*]
    };
}

/// Copies `from[row][column]` to `to[column][row]`, or returns false if the squares would overlap
/// much, as the last of each direction does the one before, or their stores would straddle lines.
///
/// # Safety
///
/// The CPU must have AVX-512. All those elements must be valid, and the two sides must not overlap.
pub unsafe fn by_squares(from: Matrix, to: Matrix, rows: i64, columns: i64) -> bool {
    let short = rows.min(columns);
    if short < LONG_SIDE && (short < BLOCK || short % BLOCK != 0) || to.1 % BLOCK != 0 {
        return false;
    }
    let source = |row: i64, column: i64| (element(from.0, at(row, from.1, column)), from.1);
    let target = |row: i64, column: i64| (element(to.0, at(column, to.1, row)), to.1);
    let fetch = |(row, column): (i64, i64)| {
        fetch_rows(source(row, column));
        fetch_rows(target(row, column));
    };
    for (top, left) in blocks(rows, columns, fetch) {
        let (row, column) = (top.min(rows - BLOCK), left.min(columns - BLOCK));
        // SAFETY: the square lies within both sides.
        unsafe { square(source(row, column), target(row, column)) };
    }
    true
}

// These two stay out of the loop, which would keep each row's address on the stack.

#[inline(never)]
fn fetch_rows((start, pitch): Matrix) {
    if pitch.unsigned_abs() > NEAR_PITCH {
        (0..BLOCK).for_each(|row| prefetch_far(element(start, at(row, pitch, 0))));
    }
}

#[inline(never)]
#[target_feature(enable = "avx512f")]
unsafe fn square(from: Matrix, to: Matrix) {
    let place = |(start, pitch): Matrix, row: usize| element(start, at(row as i64, pitch, 0));
    // SAFETY: the caller vouches for a square on this side.
    let rows = unsafe { sixteen!(|row| _mm512_loadu_ps(place(from, row))) };
    // Two steps turn each four rows within the quarters of a register, and two move the quarters.
    let pairs = sixteen!(|k| match k % 2 {
        0 => _mm512_unpacklo_ps(rows[k], rows[k | 1]),
        _ => _mm512_unpackhi_ps(rows[k & !1], rows[k]),
    });
    let fours = sixteen!(|k| {
        let first = k / 4 * 4 + k / 2 % 2;
        match k % 2 {
            0 => _mm512_shuffle_ps::<0x44>(pairs[first], pairs[first + 2]),
            _ => _mm512_shuffle_ps::<0xee>(pairs[first], pairs[first + 2]),
        }
    });
    let columns = deal_quarters::<8>(deal_quarters::<4>(fours));
    // SAFETY: and for one on this side.
    let _ = unsafe { sixteen!(|column| _mm512_storeu_ps(place(to, column), columns[column])) };
}

/// Of two registers that are `APART`, the first gets the even quarters and the second the odd ones.
#[inline]
#[target_feature(enable = "avx512f")]
fn deal_quarters<const APART: usize>(lines: [__m512; 16]) -> [__m512; 16] {
    sixteen!(|k| match k & APART {
        0 => _mm512_shuffle_f32x4::<0x88>(lines[k], lines[k | APART]),
        _ => _mm512_shuffle_f32x4::<0xdd>(lines[k & !APART], lines[k]),
    })
}
