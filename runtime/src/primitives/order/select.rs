//! Top-k of a row much longer than `k`, in two passes that vectorise.
//!
//! The first deals the row into at least `2k` columns and takes the least key of each. The `k`th
//! least of those bounds the `k`th of the row, and closely. The second keeps what is within it.

use super::key::{Item, Key, Row, Sortable};
use super::radix;
use crate::primitives::host::vectorised;

/// Elements that the second pass dismisses with one branch.
const GROUP: usize = 32;

pub(super) fn columns(k: usize) -> usize {
    k.saturating_mul(2).next_multiple_of(GROUP)
}

/// The items that [`select`] needs, and as many again as a spare.
pub(super) fn capacity(k: usize) -> usize {
    columns(k) + GROUP
}

/// Leaves the row's first `k` items, in order, at the start of `items`.
///
/// `minima` has [`columns`] elements, and the row has no fewer.
pub(super) fn select<T: Sortable, I: Item>(
    row: Row<'_, T>,
    k: usize,
    minima: &mut [T::Key],
    items: &mut [I],
    spare: &mut [I],
) {
    let found = vectorised(
        #[inline(always)]
        || {
            column_minima(row, minima);
            let bound = *minima.select_nth_unstable(k - 1).1;
            gather(row, k, bound, items, spare)
        },
    );
    radix::sort(&mut items[..found], spare);
}

#[inline(always)]
fn column_minima<T: Sortable>(row: Row<'_, T>, minima: &mut [T::Key]) {
    minima.fill(Key::MAX);
    let (minima, _) = minima.as_chunks_mut::<GROUP>();
    let (groups, _) = row.values.as_chunks::<GROUP>();
    for line in groups.chunks(minima.len()) {
        for (least, group) in minima.iter_mut().zip(line) {
            let mut lowered = *least;
            for lane in 0..GROUP {
                lowered[lane] = lowered[lane].min(row.key(group[lane]));
            }
            *least = lowered;
        }
    }
}

/// Collects, in index order, at least `k` items that include the first `k`. Returns how many.
#[inline(always)]
fn gather<T: Sortable, I: Item>(
    row: Row<'_, T>,
    k: usize,
    mut bound: T::Key,
    items: &mut [I],
    spare: &mut [I],
) -> usize {
    let (groups, tail) = row.values.as_chunks::<GROUP>();
    let mut found = 0;
    for number in 0..=groups.len() {
        let mut within = match groups.get(number) {
            Some(group) => lanes_within(row, group, bound),
            None => lanes_within(row, tail, bound),
        };
        if within == 0 {
            continue;
        }
        while within != 0 {
            let at = number * GROUP + within.trailing_zeros() as usize;
            items[found] = I::pack(row.key(row.values[at]).into(), row.first + at);
            found += 1;
            within &= within - 1;
        }
        if found + GROUP > items.len() {
            let last = keep_first(k, &mut items[..found], spare);
            found = k;
            // From here on a tie loses, since its index is higher.
            let Some(below) = last.key().checked_sub(1) else { break };
            bound = Key::narrow(below);
        }
    }
    found
}

/// A bit for each value whose key is at most `bound`.
#[inline(always)]
fn lanes_within<T: Sortable>(row: Row<'_, T>, values: &[T], bound: T::Key) -> u32 {
    let mut within = 0;
    for (lane, &value) in values.iter().enumerate() {
        within |= u32::from(row.key(value) <= bound) << lane;
    }
    within
}

/// Moves the first `k` items in sorted order to the front, as they come, and returns the last of them.
fn keep_first<I: Item>(k: usize, items: &mut [I], spare: &mut [I]) -> I {
    let spare = &mut spare[..items.len()];
    spare.copy_from_slice(items);
    let last = *spare.select_nth_unstable(k - 1).1;
    let mut kept = 0;
    for at in 0..items.len() {
        let item = items[at];
        items[kept] = item;
        kept += usize::from(item <= last);
    }
    last
}
