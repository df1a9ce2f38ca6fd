//! Transposes a tile of 4-byte elements in registers.
//!
//! The last group of rows or columns overlaps the one before, and writes the same values again.

use std::arch::x86_64::*;

use super::F32;
use super::shuffle::transpose_halves;
use crate::simd::{All, at, element};

/// The first element of a matrix, and the elements from one row to the next.
type Matrix = (*mut f32, i64);

#[inline(always)]
fn place((start, pitch): Matrix, row: i64, column: i64) -> *mut f32 {
    element(start, at(row, pitch, column))
}

/// Runs `$body` with the start of each group of `$size` among `$count`, which is no less.
macro_rules! groups {
    ($count:expr, $size:literal, |$start:ident| $body:expr) => {{
        let mut next = 0;
        while next < $count {
            let $start = next.min($count - $size);
            $body;
            next += $size;
        }
    }};
}

/// Copies `from[row][column]` to `to[column][row]`, or returns false for a shape that it has no way for.
///
/// # Safety
///
/// The CPU must have AVX2. All those elements must be valid, and the two sides must not overlap.
#[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2")]
pub unsafe fn transpose(from: Matrix, to: Matrix, rows: i64, columns: i64) -> bool {
    // SAFETY: the caller's promise, and each arm has the sizes that its function needs.
    unsafe {
        match (rows, columns) {
            (8.., 4..) => by_eight_rows(from, to, rows, columns),
            (4.., 8..) => by_four_rows(from, to, rows, columns),
            (8.., 2) if from.1 == 2 => split::<2>(from, to, rows),
            (8.., 3) if from.1 == 3 => split::<3>(from, to, rows),
            (2, 8..) if to.1 == 2 => interleave::<2>(from, to, columns),
            (3, 8..) if to.1 == 3 => interleave::<3>(from, to, columns),
            _ => return false,
        }
    }
    true
}

avx2! {
    fn by_eight_rows(from: Matrix, to: Matrix, rows: i64, columns: i64) {
        groups!(rows, 8, |row| groups!(columns, 4, |column| {
            // SAFETY: these are four columns of eight rows that lie within the tile.
            unsafe {
                let source = |down| place(from, row + down, column);
                let load = |down| _mm256_loadu2_m128(source(down + 4), source(down));
                let [a, b, c, d] = transpose_halves(load(0), load(1), load(2), load(3));
                let first = (place(to, column, row), to.1);
                let store = |across, line| _mm256_storeu_ps(place(first, across, 0), line);
                _ = (store(0, a), store(1, b), store(2, c), store(3, d));
            }
        }));
    }

    fn by_four_rows(from: Matrix, to: Matrix, rows: i64, columns: i64) {
        groups!(rows, 4, |row| groups!(columns, 8, |column| {
            // SAFETY: these are eight columns of four rows that lie within the tile.
            unsafe {
                let load = |down| _mm256_loadu_ps(place(from, row + down, column));
                let [a, b, c, d] = transpose_halves(load(0), load(1), load(2), load(3));
                let target = |across| place(to, column + across, row);
                let store = |across, line| _mm256_storeu2_m128(target(across + 4), target(across), line);
                _ = (store(0, a), store(1, b), store(2, c), store(3, d));
            }
        }));
    }
}

/// For rows of `K` with no gaps.
#[inline(always)]
unsafe fn split<const K: usize>(from: Matrix, to: Matrix, rows: i64) {
    // SAFETY: these are eight whole rows of the tile.
    groups!(rows, 8, |row| unsafe {
        let lines = F32::load_rows::<K>(place(from, row, 0), All);
        for (column, line) in (0..).zip(lines) {
            line.store(place(to, column, row), All);
        }
    });
}

/// The inverse of `split`.
#[inline(always)]
unsafe fn interleave<const K: usize>(from: Matrix, to: Matrix, columns: i64) {
    // SAFETY: these are eight whole columns of the tile.
    groups!(columns, 8, |column| unsafe {
        let mut lines = [F32::int(0); K];
        for (row, line) in (0..).zip(&mut lines) {
            *line = F32::load(place(from, row, column), All);
        }
        F32::store_rows::<K>(lines, place(to, column, 0), All);
    });
}
