//! The layout copy on the CPU. The last two axes are cut into tiles, which threads share.

use std::mem::MaybeUninit;

use smallvec::SmallVec;

use super::{Axis, Plan};
use crate::cpu::threads;
use crate::rank::MAX_RANK;
use crate::simd::{SimdLevel, transpose_lines, transpose_words};

/// Less than this is not worth handing to another thread.
const TASK_BYTES: usize = 128 << 10;
/// The side of a transposed tile, whose cache lines on both sides stay in L1.
const TILE: usize = 64;
/// Rows at multiples of this many bytes from each other compete for the same few places in L1.
const CONFLICT_BYTES: usize = 1024;
/// The side of a square that is transposed in registers.
const SQUARE: usize = 4;
/// A shorter run is copied faster by a loop than by a call to `memcpy`.
const SHORT_RUN: usize = 8;

/// # Safety
/// As for [`super::copy`].
pub(super) unsafe fn copy(plan: Plan) {
    // SAFETY: any element is valid as the unsigned integer of its size, and aligned as one.
    unsafe {
        match plan.element_bytes {
            1 => copy_as::<u8>(plan),
            2 => copy_as::<u16>(plan),
            4 => copy_as::<u32>(plan),
            _ => copy_as::<u64>(plan),
        }
    }
}

/// # Safety
/// As for [`super::zero`].
pub(super) unsafe fn zero(to: u64, bytes: usize) {
    threads::run(bytes.div_ceil(TASK_BYTES), threads::count(), &|task, _| {
        let start = task * TASK_BYTES;
        // SAFETY: the tasks divide the range between them.
        unsafe { (to as *mut u8).add(start).write_bytes(0, TASK_BYTES.min(bytes - start)) };
    });
}

unsafe fn copy_as<T: Copy>(mut plan: Plan) {
    let count = plan.count();
    let transposes = plan.arrange_transpose();
    let columns = plan.axes.pop().unwrap_or(Axis::ONE);
    let rows = plan.axes.pop().unwrap_or(Axis::ONE);

    let task_elements = TASK_BYTES / size_of::<T>();
    let (height, width) = if transposes {
        // A matrix that is narrow one way gets tiles that are long the other way.
        (
            TILE * TILE / columns.size.min(TILE) / SQUARE * SQUARE,
            TILE * TILE / rows.size.min(TILE) / SQUARE * SQUARE,
        )
    } else {
        let width = columns.size.min(task_elements);
        (task_elements / width, width)
    };
    let tiles_of = |axis: Axis, side: usize| {
        let step = side.min(axis.size) as isize;
        Axis { size: axis.size.div_ceil(side), to: axis.to * step, from: axis.from * step }
    };
    let mut grid = plan.axes;
    grid.extend([tiles_of(rows, height), tiles_of(columns, width)]);

    let tiles: usize = grid.iter().map(|axis| axis.size).product();
    let tiles_per_task = tiles.div_ceil((count / task_elements).max(1));
    let (to, from) = (plan.to, plan.from);
    threads::run(tiles.div_ceil(tiles_per_task), threads::count(), &|task, _| {
        let first = task * tiles_per_task;
        let mut cursor = Cursor::at(&grid, first);
        for _ in first..tiles.min(first + tiles_per_task) {
            let (row, column) = (cursor.index[grid.len() - 2], cursor.index[grid.len() - 1]);
            let rows = Axis { size: height.min(rows.size - row * height), ..rows };
            let columns = Axis { size: width.min(columns.size - column * width), ..columns };
            // SAFETY: the tile lies inside both layouts, and belongs to this task alone.
            unsafe {
                let to = (to as *mut T).offset(cursor.to);
                let from = (from as *const T).offset(cursor.from);
                if transposes {
                    transpose(to, from, rows, columns);
                } else {
                    copy_tile(to, from, rows, columns);
                }
            }
            cursor.advance(&grid);
        }
    });
}

/// A position in a grid of tiles, with its offset on each side.
struct Cursor {
    index: SmallVec<[usize; MAX_RANK]>,
    to: isize,
    from: isize,
}

impl Cursor {
    fn at(grid: &[Axis], mut position: usize) -> Self {
        let mut cursor = Self { index: SmallVec::from_elem(0, grid.len()), to: 0, from: 0 };
        for (index, axis) in cursor.index.iter_mut().zip(grid).rev() {
            (*index, position) = (position % axis.size, position / axis.size);
            cursor.to += *index as isize * axis.to;
            cursor.from += *index as isize * axis.from;
        }
        cursor
    }

    #[inline]
    fn advance(&mut self, grid: &[Axis]) {
        for (index, axis) in self.index.iter_mut().zip(grid).rev() {
            if *index + 1 < axis.size {
                *index += 1;
                self.to += axis.to;
                self.from += axis.from;
                return;
            }
            self.to -= *index as isize * axis.to;
            self.from -= *index as isize * axis.from;
            *index = 0;
        }
    }
}

/// # Safety
/// `rows` by `columns` elements are writable at `to`, readable at `from`, and apart.
#[inline]
unsafe fn copy_tile<T: Copy>(to: *mut T, from: *const T, rows: Axis, columns: Axis) {
    // SAFETY: every offset is within the tile.
    unsafe {
        let starts = (0..rows.size as isize)
            .map(|row| (to.offset(row * rows.to), from.offset(row * rows.from)));
        match (columns.to, columns.from) {
            (1, 1) if columns.size >= SHORT_RUN => {
                starts.for_each(|(to, from)| to.copy_from_nonoverlapping(from, columns.size));
            }
            (1, 0) => starts.for_each(|(to, from)| {
                let value = from.read();
                (0..columns.size).for_each(|column| to.add(column).write(value));
            }),
            _ => starts.for_each(|(to, from)| {
                for column in 0..columns.size as isize {
                    to.offset(column * columns.to).write(from.offset(column * columns.from).read());
                }
            }),
        }
    }
}

/// Picks the way that suits the CPU and the cache.
///
/// # Safety
/// As for [`transpose_through_cache`].
#[inline]
unsafe fn transpose<T: Copy>(to: *mut T, from: *const T, rows: Axis, columns: Axis) {
    let sides = ((from.cast_mut().cast(), columns.from as i64), (to.cast(), rows.to as i64));
    // SAFETY: the caller's promise, and the level is tested.
    unsafe {
        if size_of::<T>() == 4
            && SimdLevel::best() == SimdLevel::Avx512
            && transpose_lines(sides.0, sides.1, columns.size as i64, rows.size as i64)
        {
            return;
        }
        if (rows.to.unsigned_abs() * size_of::<T>()).is_multiple_of(CONFLICT_BYTES) {
            transpose_through_cache(to, from, rows, columns);
        } else {
            transpose_tile(to, from, rows, columns);
        }
    }
}

/// Writes each row of the tile in one go.
///
/// # Safety
/// As for [`transpose_tile`], and the tile has at most `TILE * TILE` elements.
#[inline(never)]
unsafe fn transpose_through_cache<T: Copy>(to: *mut T, from: *const T, rows: Axis, columns: Axis) {
    let mut tile = [MaybeUninit::<T>::uninit(); TILE * TILE];
    let (tile, pitch) = (tile.as_mut_ptr().cast(), columns.size as isize);
    // SAFETY: the caller's promise. The first copy writes all that the second reads.
    unsafe {
        transpose_tile(tile, from, Axis { to: pitch, ..rows }, columns);
        copy_tile(to, tile, Axis { from: pitch, ..rows }, Axis { from: 1, ..columns });
    }
}

/// # Safety
/// As for [`copy_tile`]. Reads are dense along `rows`, and writes along `columns`.
#[inline]
unsafe fn transpose_tile<T: Copy>(to: *mut T, from: *const T, rows: Axis, columns: Axis) {
    if size_of::<T>() == 4 && SimdLevel::best() != SimdLevel::Portable {
        let (from, to) =
            ((from.cast_mut().cast(), columns.from as i64), (to.cast(), rows.to as i64));
        // SAFETY: the caller's promise.
        if unsafe { transpose_words(from, to, columns.size as i64, rows.size as i64) } {
            return;
        }
    }
    let (height, width) = (rows.size / SQUARE * SQUARE, columns.size / SQUARE * SQUARE);
    // The edges may be empty, and then start outside the tile.
    let to_at =
        |row: usize, column| to.wrapping_offset(row as isize * rows.to).wrapping_add(column);
    let from_at =
        |row, column: usize| from.wrapping_offset(column as isize * columns.from).wrapping_add(row);
    // SAFETY: the squares and the two edges divide the tile between them.
    unsafe {
        for row in (0..height).step_by(SQUARE) {
            for column in (0..width).step_by(SQUARE) {
                let square: [[T; SQUARE]; SQUARE] =
                    std::array::from_fn(|k| from_at(row, column + k).cast::<[T; SQUARE]>().read());
                for k in 0..SQUARE {
                    to_at(row + k, column).cast::<[T; SQUARE]>().write(square.map(|line| line[k]));
                }
            }
        }
        // Each edge is walked along its long side.
        let right = Axis { size: columns.size - width, ..columns };
        copy_tile(to_at(0, width), from_at(0, width), right, rows);
        if width > 0 {
            let bottom = Axis { size: rows.size - height, ..rows };
            copy_tile(
                to_at(height, 0),
                from_at(height, 0),
                bottom,
                Axis { size: width, ..columns },
            );
        }
    }
}
