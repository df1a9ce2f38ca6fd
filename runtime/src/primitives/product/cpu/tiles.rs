//! The kernels that multiply, with a tile of sums in registers.
//!
//! They find their elements through tables of offsets, so a factor can have any layout along all but
//! the lanes. Each sum takes its terms in the order of the depth, whatever tile it falls in.

use std::marker::PhantomData;

use super::super::{A, B, OUT};
use super::{Cycles, Lanes};
use crate::DType;
use crate::simd::{
    All, CpuKernel, First, Kernel, KernelFn, Lane, One, Simd, SimdLevel, Task, V, prefetch,
};

/// The most rows of a tile whose lanes run along the columns.
pub(super) const TALLEST: usize = 6;
/// The rows and the columns of a tile whose lanes run along the depth.
const DOTS: [usize; 2] = [3, 4];
/// How many terms ahead the second factor is fetched. For a 3 x 3 window, that is the next channel.
const AHEAD: usize = 9;

/// One block of each class. Tables have an offset for each operand, in elements.
pub(super) struct Tiles<'a> {
    /// The first elements of the two factors and of the sums, all of the compute type.
    pub(super) operands: [*mut u8; 3],
    pub(super) batch: &'a [[isize; 3]],
    pub(super) rows: &'a [[isize; 3]],
    /// Columns are always adjacent in the sums. Only lanes along the depth need their table.
    pub(super) columns: (usize, &'a [[isize; 3]]),
    /// Only lanes along the columns need its table.
    pub(super) depth: (usize, &'a [[isize; 2]]),
    /// How many columns meet all the rows before the next do, so that they stay in the cache.
    pub(super) sweep: usize,
    pub(super) adds: bool,
}

pub(super) fn kernel(lanes: Lanes, dtype: DType, level: SimdLevel) -> KernelFn {
    let kernel = match (lanes, dtype) {
        (Lanes::Columns, DType::F64) => const { CpuKernel::of::<AlongColumns<f64>>() },
        (Lanes::Columns, _) => const { CpuKernel::of::<AlongColumns<f32>>() },
        (Lanes::Depth, DType::F64) => const { CpuKernel::of::<AlongDepth<f64>>() },
        (Lanes::Depth, _) => const { CpuKernel::of::<AlongDepth<f32>>() },
    };
    kernel.at(level)
}

/// The most vectors across a tile of `rows` rows. A vector of f64 takes two registers.
pub(super) const fn widest(rows: usize, lanes: usize, bytes: usize) -> usize {
    let registers = match rows {
        1 => 8,
        2 => 4,
        _ if lanes >= 16 => 4,
        _ => 2,
    };
    registers * 4 / bytes
}

/// The height of the next tile, with `left` rows to go. Two of 4 are better than one of 2.
const fn height(left: usize) -> usize {
    match left {
        ..=2 => left,
        3 | 4 | 8 => 4,
        _ => TALLEST,
    }
}

/// About how long one matrix of a block takes.
pub(super) fn cycles(along: Lanes, sizes: [usize; 3], lanes: usize, bytes: usize) -> Cycles {
    // Two multiplications and two loads can start in a cycle, and a sum waits four for its last term.
    let step = |products: usize, loads: usize| (products.max(loads).max(8)) as Cycles / 2.0;
    let ([rows, columns, depth], registers) = (sizes, bytes / 4);
    if along == Lanes::Depth {
        let [tall, wide] = [if rows > 1 && bytes == 4 { DOTS[0] } else { 1 }, DOTS[1]];
        let step = step(tall * wide * registers, (tall + wide) * registers + 3);
        let tile = depth.div_ceil(lanes) as Cycles * step * 1.1 + (20 + 5 * tall * wide) as Cycles;
        return (rows.div_ceil(tall) * columns.div_ceil(wide)) as Cycles * tile;
    }
    let strip = |tall: usize| {
        let tile = |wide: usize| {
            let products = tall * wide * registers;
            depth as Cycles * step(products, tall + wide * registers + 2)
                + (12 + products) as Cycles
        };
        let (vectors, wide) = (columns.div_ceil(lanes), widest(tall, lanes, bytes));
        (vectors / wide) as Cycles * tile(wide) + (vectors % wide).count_ones() as Cycles * tile(1)
    };
    let rest = rows % TALLEST;
    (rows / TALLEST) as Cycles * strip(TALLEST) + if rest > 0 { strip(height(rest)) } else { 0.0 }
}

/// Runs `$body` for each index below `$count`, at most 8. This is not a loop, so arrays of vectors
/// stay in registers at any optimisation level.
macro_rules! unrolled {
    ($count:ident, |$index:ident| $body:expr) => {
        unrolled!($count, |$index| $body, 0 1 2 3 4 5 6 7)
    };
    ($count:ident, |$index:ident| $body:expr, $($value:literal)*) => {{$(
        if const { $count > $value } {
            let $index: usize = $value;
            $body;
        }
    )*}};
}

impl Tiles<'_> {
    #[inline(always)]
    fn matrices<C>(&self, offsets: &[isize; 3]) -> [*mut C; 3] {
        let at = |which: usize| self.operands[which].cast::<C>().wrapping_offset(offsets[which]);
        [at(A), at(B), at(OUT)]
    }
}

/// Multiplies vectors of columns by one element of each row at a time. The columns are adjacent in
/// the second factor, which must be readable to the end of the vector that holds the last.
struct AlongColumns<C>(PhantomData<C>);

impl<C: Lane> Kernel for AlongColumns<C> {
    #[inline(always)]
    unsafe fn run<S: Simd>(args: *const u64, _: &Task) {
        // SAFETY: the argument is `Tiles`, whose tables lead to elements that are there.
        unsafe {
            let tiles = &*args.cast::<Tiles<'_>>();
            for offsets in tiles.batch {
                let [a, b, out] = tiles.matrices::<C>(offsets);
                let mut first = 0;
                while first < tiles.columns.0 {
                    let columns = tiles.sweep.min(tiles.columns.0 - first);
                    let (operands, mut rows) = ([a, b.add(first), out.add(first)], tiles.rows);
                    while !rows.is_empty() {
                        let tall = height(rows.len());
                        let (own, rest) = rows.split_at(tall.min(rows.len()));
                        match tall {
                            1 => strip::<S, C, 1>(tiles, operands, own, columns),
                            2 => strip::<S, C, 2>(tiles, operands, own, columns),
                            4 => strip::<S, C, 4>(tiles, operands, own, columns),
                            _ => strip::<S, C, TALLEST>(tiles, operands, own, columns),
                        }
                        rows = rest;
                    }
                    first += columns;
                }
            }
        }
    }
}

/// The tiles of `rows`, of which there are `ROWS` or one fewer, from the widest down.
#[inline(always)]
unsafe fn strip<S: Simd, C: Lane, const ROWS: usize>(
    tiles: &Tiles<'_>,
    [a, b, out]: [*mut C; 3],
    rows: &[[isize; 3]],
    columns: usize,
) {
    let mut at = 0;
    macro_rules! widths {
        ($($wide:literal)*) => {$(
            if const { $wide <= widest(ROWS, S::LANES, size_of::<C>()) } {
                while at + $wide * S::LANES <= columns || $wide == 1 && at < columns {
                    let last = First(if $wide == 1 { S::LANES.min(columns - at) } else { S::LANES });
                    // SAFETY: the caller's promise, for these columns.
                    unsafe { tile::<S, C, ROWS, $wide>(tiles, [a, b.add(at), out.add(at)], rows, last) };
                    at += $wide * S::LANES;
                }
            }
        )*};
    }
    widths!(8 4 2 1);
}

#[inline(always)]
// An index past a size is only ever in a branch that the size rules out.
#[allow(unconditional_panic)]
unsafe fn tile<S: Simd, C: Lane, const ROWS: usize, const WIDE: usize>(
    tiles: &Tiles<'_>,
    [a, b, out]: [*mut C; 3],
    rows: &[[isize; 3]],
    active: First,
) {
    let zero = V::<S, C>::int(0);
    let (mut starts, mut sums, mut vectors) = ([a; ROWS], [[zero; WIDE]; ROWS], [zero; WIDE]);
    // SAFETY: the caller vouches for the elements. A missing last row repeats the one before.
    unsafe {
        unrolled!(ROWS, |row| {
            let offsets = rows.get_unchecked(row.min(rows.len() - 1));
            starts[row] = a.offset(offsets[A]);
            let sums = out.wrapping_offset(offsets[OUT]);
            unrolled!(WIDE, |at| prefetch(sums.wrapping_add((at + 1) * S::LANES - 1)));
        });
        let later = b.wrapping_offset(tiles.depth.1.get(AHEAD).map_or(0, |offsets| offsets[B]));
        for &[in_a, in_b] in tiles.depth.1 {
            // A panel of vectors this wide does not stay in the first-level cache.
            if const { S::LANES >= 16 && ROWS > 2 } {
                let later = later.wrapping_offset(in_b);
                unrolled!(WIDE, |at| prefetch(later.wrapping_add(at * S::LANES)));
            }
            unrolled!(WIDE, |at| vectors[at] = V::load(b.offset(in_b).add(at * S::LANES), All));
            unrolled!(ROWS, |row| {
                let factor = V::<One, C>::load(starts[row].offset(in_a), All).splat::<S>();
                unrolled!(WIDE, |at| sums[row][at] = factor.mul_add(vectors[at], sums[row][at]));
            });
        }
        unrolled!(ROWS, |row| if row + 1 < ROWS || rows.len() == ROWS {
            let start = out.offset(rows.get_unchecked(row)[OUT]);
            unrolled!(WIDE, |at| {
                let (place, sum) = (start.add(at * S::LANES), sums[row][at]);
                if tiles.adds { sum.add(V::load(place, active)) } else { sum }.store(place, active);
            });
        });
    }
}

/// Multiplies vectors of the depth, which is adjacent in both factors, and then sums their lanes.
struct AlongDepth<C>(PhantomData<C>);

impl<C: Lane> Kernel for AlongDepth<C> {
    #[inline(always)]
    unsafe fn run<S: Simd>(args: *const u64, _: &Task) {
        // SAFETY: the argument is `Tiles`, whose tables lead to elements that are there.
        unsafe {
            let tiles = &*args.cast::<Tiles<'_>>();
            for offsets in tiles.batch {
                let [a, b, mut out] = tiles.matrices::<C>(offsets);
                for columns in tiles.columns.1.chunks(DOTS[1]) {
                    let mut rows = tiles.rows;
                    while !rows.is_empty() {
                        let is_tall = const { size_of::<C>() == 4 } && rows.len() > 1;
                        let tall = if is_tall { DOTS[0].min(rows.len()) } else { 1 };
                        let (own, rest) = rows.split_at(tall);
                        if is_tall {
                            dots::<S, C, { DOTS[0] }>(tiles, [a, b, out], own, columns);
                        } else {
                            dots::<S, C, 1>(tiles, [a, b, out], own, columns);
                        }
                        rows = rest;
                    }
                    out = out.wrapping_add(DOTS[1]);
                }
            }
        }
    }
}

#[inline(always)]
#[allow(unconditional_panic)]
unsafe fn dots<S: Simd, C: Lane, const ROWS: usize>(
    tiles: &Tiles<'_>,
    [a, b, out]: [*mut C; 3],
    rows: &[[isize; 3]],
    columns: &[[isize; 3]],
) {
    const WIDE: usize = DOTS[1];
    let (zero, depth) = (V::<S, C>::int(0), tiles.depth.0);
    let (mut row_starts, mut column_starts) = ([a; ROWS], [b; WIDE]);
    let (mut sums, mut vectors, mut at) = ([[zero; WIDE]; ROWS], [zero; ROWS], 0);
    // SAFETY: the caller vouches for the elements. Missing rows and columns repeat the last.
    unsafe {
        unrolled!(ROWS, |row| row_starts[row] = a.offset(rows[row.min(rows.len() - 1)][A]));
        unrolled!(WIDE, |column| {
            column_starts[column] = b.offset(columns[column.min(columns.len() - 1)][B]);
        }, 0 1 2 3);
        macro_rules! step {
            ($active:expr) => {
                unrolled!(ROWS, |row| vectors[row] = V::load(row_starts[row].add(at), $active), 0 1 2);
                unrolled!(WIDE, |column| {
                    let other = V::load(column_starts[column].add(at), $active);
                    unrolled!(ROWS, |row| {
                        sums[row][column] = vectors[row].mul_add(other, sums[row][column]);
                    }, 0 1 2);
                }, 0 1 2 3);
            };
        }
        while at + S::LANES <= depth {
            step!(All);
            at += S::LANES;
        }
        if at < depth {
            step!(First(depth - at));
        }
        unrolled!(ROWS, |row| unrolled!(WIDE, |column| if row < rows.len() && column < columns.len() {
            let (place, sum) = (out.offset(rows[row][OUT]).add(column), sums[row][column].total());
            if tiles.adds { sum.add(V::load(place, All)) } else { sum }.store(place, All);
        }, 0 1 2 3), 0 1 2);
    }
}
