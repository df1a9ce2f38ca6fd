//! Picks a method for the row length and `k`, and shares the rows among threads.

use std::marker::PhantomData;

use super::key::{Item, Row, Sortable, write_indices};
use super::{Order, radix, select};
use crate::DType;
use crate::cpu::memory::OutOfMemory;
use crate::cpu::threads;
use crate::primitives::host::{self, SharedArray, for_ranges, piece, vectorised};

/// Rows up to this long are sorted by comparing all pairs, which needs no branches.
const TINY: usize = 48;
/// The least of a row that is worth a thread of its own in a top-k.
const SELECT_PIECE: usize = 1 << 15;
/// Unused elements between two workers' scratch, so that they share no cache line.
const GAP: usize = 32;

/// # Safety
/// As for [`super::order`].
pub(super) unsafe fn order(call: Order, workers: usize) -> Result<(), OutOfMemory> {
    let short = u32::try_from(call.n).is_ok();
    // SAFETY: the caller vouches for the buffers, and each type matches its `dtype`.
    unsafe {
        match (call.dtype, short) {
            (DType::F32, true) => Job::<f32, u64>::new(call, workers).run(),
            (DType::F32, false) => Job::<f32, u128>::new(call, workers).run(),
            (DType::I32, true) => Job::<i32, u64>::new(call, workers).run(),
            (DType::I32, false) => Job::<i32, u128>::new(call, workers).run(),
            (DType::U8 | DType::Bool, true) => Job::<u8, u64>::new(call, workers).run(),
            (DType::U8 | DType::Bool, false) => Job::<u8, u128>::new(call, workers).run(),
            (DType::F64, _) => Job::<f64, u128>::new(call, workers).run(),
            (DType::I64, _) => Job::<i64, u128>::new(call, workers).run(),
            (DType::F16 | DType::BF16, _) => unreachable!("`order` refuses the half types"),
        }
    }
}

struct Job<'a, T, I> {
    call: Order,
    keys: &'a [T],
    out: SharedArray<i64>,
    workers: usize,
    item: PhantomData<I>,
}

impl<'a, T: Sortable, I: Item> Job<'a, T, I> {
    /// # Safety
    /// As for [`super::order`], and `T` is the keys' type.
    unsafe fn new(call: Order, workers: usize) -> Self {
        let Order { keys, rows, n, k, out, .. } = call;
        // SAFETY: the caller vouches for both.
        let (keys, out) = unsafe { (host::input(keys, rows * n), SharedArray::at(out, rows * k)) };
        Self { call, keys, out, workers, item: PhantomData }
    }

    fn run(&self) -> Result<(), OutOfMemory> {
        let Order { rows, n, k, .. } = self.call;
        let selects = select::columns(k) <= n / 2;
        let pieces = self.workers.min(n / SELECT_PIECE.max(select::columns(k)));
        let few_rows = rows < self.workers;
        if n <= TINY {
            self.rank_rows();
            Ok(())
        } else if selects && few_rows && pieces > 1 {
            (0..rows).try_for_each(|row| self.select_in_pieces(row, pieces))
        } else if selects {
            self.select_rows()
        } else if n > radix::CACHED || few_rows && n > radix::CACHED / 4 {
            (0..rows).try_for_each(|row| {
                radix::sort_long::<T, I>(self.row(row), &self.out, (row * k, k), self.workers)
            })
        } else {
            self.sort_rows()
        }
    }

    #[inline(always)]
    fn row(&self, row: usize) -> Row<'a, T> {
        Row::new(&self.keys[row * self.call.n..][..self.call.n], self.call.descending)
    }

    fn rank_rows(&self) {
        let Order { rows, n, k, .. } = self.call;
        for_ranges(rows, 4 * n, self.workers, &|range, _| {
            vectorised(
                #[inline(always)]
                || {
                    let mut items = [I::LAST; TINY];
                    for row in range {
                        self.row(row).pack(&mut items);
                        // SAFETY: each row belongs to one task.
                        rank(&items, n, unsafe { self.out.part(row * k, k) });
                    }
                },
            );
        });
    }

    fn sort_rows(&self) -> Result<(), OutOfMemory> {
        let Order { rows, n, k, .. } = self.call;
        let (workers, pitch) = (self.workers.min(rows), 2 * n + GAP);
        let scratch = SharedArray::<I>::scratch(workers * pitch)?;
        for_ranges(rows, 8 * n, workers, &|range, worker| {
            // SAFETY: each worker has scratch of its own.
            let (items, spare) = unsafe { scratch.part(worker * pitch, 2 * n) }.split_at_mut(n);
            for row in range {
                radix::sort(self.row(row).pack(items), spare);
                // SAFETY: each row belongs to one task.
                write_indices(items, unsafe { self.out.part(row * k, k) });
            }
        });
        Ok(())
    }

    fn select_rows(&self) -> Result<(), OutOfMemory> {
        let Order { rows, n, k, .. } = self.call;
        let workers = self.workers.min(rows);
        let selectors = Selectors::<T, I>::new(k, workers)?;
        for_ranges(rows, n / 2, workers, &|range, worker| {
            for row in range {
                // SAFETY: the worker is this thread, and each row belongs to one task.
                unsafe {
                    write_indices(
                        selectors.select(worker, self.row(row)),
                        self.out.part(row * k, k),
                    );
                }
            }
        });
        Ok(())
    }

    /// The first `k` of a row are among the first `k` of its pieces.
    fn select_in_pieces(&self, row: usize, pieces: usize) -> Result<(), OutOfMemory> {
        let Order { n, k, .. } = self.call;
        let selectors = Selectors::<T, I>::new(k, pieces)?;
        let finalists = SharedArray::<I>::scratch(2 * pieces * k)?;
        threads::run(pieces, pieces, &|index, worker| {
            let part = self.row(row).part(piece(n, pieces, index));
            // SAFETY: the worker is this thread, and each piece has places of its own.
            unsafe { finalists.part(index * k, k).copy_from_slice(selectors.select(worker, part)) };
        });
        // SAFETY: no task is running, and they have filled the first half.
        let (all, out) = unsafe { (finalists.part(0, 2 * pieces * k), self.out.part(row * k, k)) };
        let (items, spare) = all.split_at_mut(pieces * k);
        radix::sort(items, spare);
        write_indices(items, out);
        Ok(())
    }
}

/// Each worker's scratch for [`select::select`].
struct Selectors<T: Sortable, I> {
    k: usize,
    minima: SharedArray<T::Key>,
    items: SharedArray<I>,
}

impl<T: Sortable, I: Item> Selectors<T, I> {
    fn new(k: usize, workers: usize) -> Result<Self, OutOfMemory> {
        let minima = SharedArray::scratch(workers * (select::columns(k) + GAP))?;
        let items = SharedArray::scratch(workers * (2 * select::capacity(k) + GAP))?;
        Ok(Self { k, minima, items })
    }

    /// The row's first `k` items.
    ///
    /// # Safety
    /// No other call with this `worker` is made until the result is dropped.
    unsafe fn select(&self, worker: usize, row: Row<'_, T>) -> &[I] {
        let (columns, capacity) = (select::columns(self.k), select::capacity(self.k));
        // SAFETY: the caller has this worker's scratch to itself.
        let (minima, items) = unsafe {
            let items = self.items.part(worker * (2 * capacity + GAP), 2 * capacity);
            (self.minima.part(worker * (columns + GAP), columns), items)
        };
        let (items, spare) = items.split_at_mut(capacity);
        select::select(row, self.k, minima, items, spare);
        &items[..self.k]
    }
}

/// An item's place is the number of items before it, and all `n` items differ.
#[inline(always)]
fn rank<I: Item>(items: &[I; TINY], n: usize, out: &mut [i64]) {
    const LANES: usize = 8;
    let mut sorted = [0_u8; TINY];
    for (number, group) in items.as_chunks::<LANES>().0[..n.div_ceil(LANES)].iter().enumerate() {
        let mut places = [0; LANES];
        for other in &items[..n] {
            for lane in 0..LANES {
                places[lane] += usize::from(*other < group[lane]);
            }
        }
        // Padding comes after all `n` items, where it does no harm.
        for (lane, place) in places.into_iter().enumerate() {
            sorted[place] = (number * LANES + lane) as u8;
        }
    }
    out.iter_mut().zip(sorted).for_each(|(index, at)| *index = at.into());
}
