//! Turns a tile of short rows on its side, and back.

use super::{All, One, Simd, V, element};
use crate::Element;

/// The side of the squares that are turned in registers.
const SQUARE: i64 = 8;

/// Copies `from[row][column]` to `to[column][row]`. Each side is given as the addresses of its
/// first two rows.
///
/// # Safety
///
/// All those elements must be valid to read and to write, and the two sides must not overlap.
#[inline(always)]
pub unsafe fn transpose<S: Simd, A: Element, B: Element<Compute = A::Compute>>(
    from: [*mut A; 2],
    to: [*mut B; 2],
    rows: i64,
    columns: i64,
) {
    let (from, to) = ((from[0], pitch(from)), (to[0], pitch(to)));
    #[cfg(target_arch = "x86_64")]
    if const { S::LANES > 1 && size_of::<A>() == 4 && size_of::<B>() == 4 }
        && rows.min(columns) >= SQUARE
    {
        // SAFETY: every vector level has AVX, and types of one size and compute type are the same.
        return unsafe { by_squares((from.0.cast(), from.1), (to.0.cast(), to.1), rows, columns) };
    }
    // SAFETY: the caller's promise.
    unsafe { by_elements(from, to, rows, columns) }
}

#[inline(always)]
fn pitch<T>([first, second]: [*mut T; 2]) -> i64 {
    second.addr().wrapping_sub(first.addr()) as i64 / size_of::<T>() as i64
}

#[inline(never)]
unsafe fn by_elements<A: Element, B: Element<Compute = A::Compute>>(
    from: (*mut A, i64),
    to: (*mut B, i64),
    rows: i64,
    columns: i64,
) {
    for column in 0..columns {
        for row in 0..rows {
            let (source, target) = (
                element(from.0, super::at(row, from.1, column)),
                element(to.0, super::at(column, to.1, row)),
            );
            // SAFETY: the caller's promise.
            unsafe { V::<One, A::Compute>::load(source, All).store(target, All) };
        }
    }
}

/// The last square of each direction overlaps the one before, and writes the same values again.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
unsafe fn by_squares(from: (*mut f32, i64), to: (*mut f32, i64), rows: i64, columns: i64) {
    use std::arch::x86_64::*;

    let starts =
        |size: i64| (0..size).step_by(SQUARE as usize).map(move |start| start.min(size - SQUARE));
    // Squares jump about, so the hardware would not fetch the next tile, which follows on each side.
    let mut ahead =
        [element(from.0, rows.wrapping_mul(from.1)), element(to.0, columns.wrapping_mul(to.1))];
    for row in starts(rows) {
        for column in starts(columns) {
            for next in &mut ahead {
                [0, 16, 32, 48].into_iter().for_each(|line| super::prefetch(element(*next, line)));
                *next = element(*next, SQUARE * SQUARE);
            }
            for column in [column, column + 4] {
                let source = |down: i64| element(from.0, super::at(row + down, from.1, column));
                let target = |across: i64| element(to.0, super::at(column + across, to.1, row));
                // SAFETY: these are four columns of eight rows that lie within the tile.
                unsafe {
                    let load = |down| _mm256_loadu2_m128(source(down + 4), source(down));
                    let (a, b, c, d) = (load(0), load(1), load(2), load(3));
                    let (left, right) = (
                        [_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d)],
                        [_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d)],
                    );
                    _mm256_storeu_ps(target(0), _mm256_shuffle_ps::<0x44>(left[0], left[1]));
                    _mm256_storeu_ps(target(1), _mm256_shuffle_ps::<0xee>(left[0], left[1]));
                    _mm256_storeu_ps(target(2), _mm256_shuffle_ps::<0x44>(right[0], right[1]));
                    _mm256_storeu_ps(target(3), _mm256_shuffle_ps::<0xee>(right[0], right[1]));
                }
            }
        }
    }
}
