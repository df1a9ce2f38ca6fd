//! Radix sorts: one for a single thread, and one that splits a long row among threads first.

use std::mem;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::key::{Item, Key, Row, Sortable, write_indices};
use crate::cpu::memory::OutOfMemory;
use crate::cpu::threads;
use crate::primitives::host::{SharedArray, piece, vectorised};

/// The widest digit, whose counters still fit the first-level cache.
const DIGIT_BITS: u32 = 11;
const BUCKETS: usize = 1 << DIGIT_BITS;
const MAX_PASSES: u32 = 3;
/// Below this, comparing is cheaper than clearing and summing counters.
const FEW: usize = 64;
/// The same, for keys that need all the passes.
const FEW_WIDE: usize = 512;
/// About the most items that one core sorts within its own caches.
pub(super) const CACHED: usize = 1 << 16;

/// Sorts items among which equal keys are already in index order. `spare` is at least as long.
///
/// Only the highest bits in which the keys differ get passes. Those nearly always decide the
/// order, so long keys cost little more than short ones; what is still tied is sorted again.
pub(super) fn sort<I: Item>(items: &mut [I], spare: &mut [I]) {
    if items.len() < FEW {
        return items.sort_unstable();
    }
    let (least, most) = vectorised(
        #[inline(always)]
        || bounds(items.iter().map(|item| item.key())),
    );
    let bits = bit_length(most - least);
    let widest = items.len().ilog2().min(DIGIT_BITS);
    let passes = bits.div_ceil(widest).min(MAX_PASSES);
    if passes == MAX_PASSES && items.len() < FEW_WIDE {
        return items.sort_unstable();
    }
    let width = bits.div_ceil(passes.max(1)).min(widest);
    let unsorted_bits = bits.saturating_sub(passes * width);

    let len = items.len();
    let (mut from, mut to) = (&mut *items, &mut spare[..len]);
    for pass in 0..passes {
        distribute(from, to, least, unsorted_bits + pass * width, width);
        mem::swap(&mut from, &mut to);
    }
    if passes % 2 == 1 {
        to.copy_from_slice(from);
    }
    if unsorted_bits > 0 {
        let prefix = |item: &I| (item.key() - least) >> unsorted_bits;
        let ties = items.chunk_by_mut(|a, b| prefix(a) == prefix(b));
        ties.filter(|tied| tied.len() > 1).for_each(|tied| sort(tied, spare));
    }
}

/// One stable counting pass, on `width` bits of each key's distance from `least`.
fn distribute<I: Item>(from: &[I], to: &mut [I], least: u64, shift: u32, width: u32) {
    let mut next = [0; BUCKETS];
    let next = &mut next[..1 << width];
    let digit = |item: I| ((item.key() - least) >> shift) as usize & ((1 << width) - 1);
    from.iter().for_each(|&item| next[digit(item)] += 1);
    counts_to_starts(0, next.iter_mut());
    for &item in from {
        let place = &mut next[digit(item)];
        to[*place] = item;
        *place += 1;
    }
}

/// Sorts one long row. All workers deal it into buckets by the top digit, which is the only pass
/// through main memory; then each bucket is sorted on its own.
pub(super) fn sort_long<T: Sortable, I: Item>(
    row: Row<'_, T>,
    out: &SharedArray<i64>,
    (out_start, k): (usize, usize),
    workers: usize,
) -> Result<(), OutOfMemory> {
    let n = row.values.len();
    let pieces = workers.min(n.div_ceil(4 * BUCKETS));
    let part = |index| row.part(piece(n, pieces, index));
    let (least, most) = key_bounds(row, pieces);
    let shift = bit_length(most - least).saturating_sub(DIGIT_BITS);
    let bucket_of = move |key: u64| ((key - least) >> shift) as usize % BUCKETS;

    let cursors = SharedArray::<[usize; BUCKETS]>::scratch(pieces)?;
    threads::run(pieces, workers, &|index, _| {
        // SAFETY: each task has counters of its own, and clears them first.
        let (part, counts) = (part(index), unsafe { &mut cursors.part(index, 1)[0] });
        counts.fill(0);
        part.values.iter().for_each(|&value| counts[bucket_of(part.key(value).into())] += 1);
    });
    // SAFETY: all counters are written, and no task is running.
    let starts = lay_out(unsafe { cursors.part(0, pieces) });

    // An item is no larger than its index, unless keys are wide, so a whole order is made in place.
    let is_in_place = k == n && size_of::<I>() == size_of::<i64>();
    let items = match is_in_place {
        // SAFETY: this row of the output is ours, and has the items' size and alignment.
        true => unsafe {
            SharedArray::<I>::at(out.part(out_start, n).as_mut_ptr().expose_provenance() as u64, n)
        },
        false => SharedArray::scratch(n)?,
    };
    threads::run(pieces, workers, &|index, _| {
        // SAFETY: each task has cursors of its own.
        let (part, next) = (part(index), unsafe { &mut cursors.part(index, 1)[0] });
        for (at, &value) in part.values.iter().enumerate() {
            let key = part.key(value).into();
            let place = &mut next[bucket_of(key)];
            // SAFETY: this piece's count reserved the place for it.
            unsafe { items.part(*place, 1)[0] = I::pack(key, part.first + at) };
            *place += 1;
        }
    });

    // Each worker has a spare for the largest bucket, unless one for each bucket is less.
    let largest = starts.windows(2).map(|bucket| bucket[1] - bucket[0]).max().unwrap_or(0);
    let is_by_worker = workers * largest < n;
    let spares = SharedArray::<I>::scratch(n.min(workers * largest))?;
    threads::run(BUCKETS, workers, &|bucket, worker| {
        let (start, len) = (starts[bucket], starts[bucket + 1] - starts[bucket]);
        if len == 0 || start >= k {
            return;
        }
        let spare = if is_by_worker { worker * largest } else { start };
        // SAFETY: buckets are disjoint and filled, and the spare is this worker's or this bucket's.
        unsafe {
            let items = items.part(start, len);
            sort(items, spares.part(spare, len));
            if is_in_place {
                items.iter_mut().for_each(|item| *item = I::pack(0, item.index() as usize));
            } else {
                write_indices(items, out.part(out_start + start, len.min(k - start)));
            }
        }
    });
    Ok(())
}

fn key_bounds<T: Sortable>(row: Row<'_, T>, pieces: usize) -> (u64, u64) {
    let (least, most) = (AtomicU64::new(u64::MAX), AtomicU64::new(0));
    threads::run(pieces, pieces, &|index, _| {
        let part = row.part(piece(row.values.len(), pieces, index));
        let (low, high) = vectorised(
            #[inline(always)]
            || bounds(part.values.iter().map(|&value| part.key(value))),
        );
        least.fetch_min(low.into(), Relaxed);
        most.fetch_max(high.into(), Relaxed);
    });
    (least.into_inner(), most.into_inner())
}

/// Turns each piece's counts into the places where it writes, and returns where each bucket starts.
fn lay_out(counts: &mut [[usize; BUCKETS]]) -> [usize; BUCKETS + 1] {
    let mut starts = [0; BUCKETS + 1];
    for bucket in 0..BUCKETS {
        let pieces = counts.iter_mut().map(|piece| &mut piece[bucket]);
        starts[bucket + 1] = counts_to_starts(starts[bucket], pieces);
    }
    starts
}

/// Replaces each count by `start` plus the counts before it, and returns the end.
fn counts_to_starts<'a>(start: usize, counts: impl Iterator<Item = &'a mut usize>) -> usize {
    counts.fold(start, |start, count| start + mem::replace(count, start))
}

#[inline(always)]
fn bounds<K: Key>(keys: impl Iterator<Item = K>) -> (K, K) {
    let (mut least, mut most) = (K::MAX, K::MIN);
    for key in keys {
        (least, most) = (least.min(key), most.max(key));
    }
    (least, most)
}

fn bit_length(value: u64) -> u32 {
    u64::BITS - value.leading_zeros()
}
