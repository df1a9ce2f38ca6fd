//! Turns a tile of short rows on its side, and back.

use super::{All, One, Simd, V, element};
use crate::Element;

/// A tile of up to this many elements is taken to be in the cache, or fetched by its kernel.
const CACHED: i64 = 48 * 64;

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
    if const { S::LANES == 16 && size_of::<A>() == 4 && size_of::<B>() == 4 }
        && rows * columns > CACHED
        // SAFETY: the caller's promise. Types of one size and compute type are the same.
        && unsafe { transpose_lines((from.0.cast(), from.1), (to.0.cast(), to.1), rows, columns) }
    {
        return;
    }
    #[cfg(target_arch = "x86_64")]
    if const { S::LANES > 1 && size_of::<A::Compute>() >= 4 }
        && rows.min(columns) >= 8
        && (const { size_of::<A>() != 4 || size_of::<B>() != 4 } || rows * columns > CACHED)
    {
        // SAFETY: the caller's promise, and every vector level has AVX2.
        return unsafe { super::avx2::by_squares(from, to, rows, columns) };
    }
    // SAFETY: the caller's promise. Types of one size and compute type are the same.
    unsafe {
        if const { S::LANES == 1 || size_of::<A>() != 4 || size_of::<B>() != 4 }
            || !transpose_words((from.0.cast(), from.1), (to.0.cast(), to.1), rows, columns)
        {
            by_elements(from, to, rows, columns);
        }
    }
}

/// The same for elements of four bytes, with each side given as its start and the step between its
/// rows. It returns false, with nothing done, if no vector code suits the shape.
///
/// # Safety
///
/// As for [`transpose`], and the CPU must have a vector level.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub(crate) unsafe fn transpose_words(
    from: (*mut f32, i64),
    to: (*mut f32, i64),
    rows: i64,
    columns: i64,
) -> bool {
    // SAFETY: the caller's promise, and every vector level has AVX2.
    #[cfg(target_arch = "x86_64")]
    return unsafe { super::avx2::transpose(from, to, rows, columns) };
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Like [`transpose_words`], for planes that are not in the cache.
///
/// # Safety
///
/// As for [`transpose`], and on x86-64 the CPU must have AVX-512.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub(crate) unsafe fn transpose_lines(
    from: (*mut f32, i64),
    to: (*mut f32, i64),
    rows: i64,
    columns: i64,
) -> bool {
    // SAFETY: the caller's promise.
    #[cfg(target_arch = "x86_64")]
    return unsafe { super::avx512::by_squares(from, to, rows, columns) };
    #[cfg(not(target_arch = "x86_64"))]
    false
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
