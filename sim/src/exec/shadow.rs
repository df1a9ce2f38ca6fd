//! The accesses that a launch has made to a piece of memory, against which each new one is checked for a race.

use super::ordering::{Ordering, Stamp};
use crate::program::Strength;

const PAGE_BYTES: usize = 1024;

/// The history of some bytes that have only ever been accessed together.
#[derive(Clone, Copy, Default)]
struct Cell {
    plain_write: Stamp,
    /// The latest atomic or volatile write since then, which must not hide the plain one from later atomics.
    strong_write: Stamp,
    latest_read: Stamp,
    /// Of the reads before the latest, the one that a write is least likely to be ordered after.
    farthest_read: Stamp,
}

/// Cells are as wide as the narrowest access to the page so far, so bytes are exact and vectors are cheap.
#[derive(Default)]
struct Page {
    cell_shift: u32,
    cells: Vec<Cell>,
}

#[derive(Default)]
pub(super) struct Shadow {
    pages: Vec<Page>,
}

/// The earlier of two accesses that race.
pub(super) struct Conflict {
    pub earlier: Stamp,
    pub was_write: bool,
}

impl Page {
    #[cold]
    fn refine(&mut self, cell_shift: u32) {
        let old = |index: usize| {
            self.cells.get(index << cell_shift >> self.cell_shift).copied().unwrap_or_default()
        };
        *self = Page { cell_shift, cells: (0..PAGE_BYTES >> cell_shift).map(old).collect() };
    }
}

impl Shadow {
    pub fn clear(&mut self) {
        self.pages.iter_mut().for_each(|page| page.cells.fill(Cell::default()));
    }

    /// Checks and records an access whose `size` is a power of two that divides `offset`.
    #[inline]
    pub fn record(
        &mut self,
        offset: usize,
        size: usize,
        writes: bool,
        stamp: Stamp,
        ordering: &Ordering,
    ) -> Result<(), Conflict> {
        if offset / PAGE_BYTES >= self.pages.len() {
            self.pages.resize_with(offset / PAGE_BYTES + 1, Page::default);
        }
        let page = &mut self.pages[offset / PAGE_BYTES];
        if page.cells.is_empty() || size.trailing_zeros() < page.cell_shift {
            page.refine(size.trailing_zeros());
        }
        let check = |earlier, was_write| match ordering.allows(earlier, stamp) {
            true => Ok(()),
            false => Err(Conflict { earlier, was_write }),
        };
        // A read-only load conflicts with any write at all, so it is the last to be forgotten.
        let distance = |read: Stamp| match read.strength() {
            Strength::ReadOnly => u8::MAX,
            _ => ordering.distance(read, stamp.thread),
        };
        for cell in
            &mut page.cells[(offset % PAGE_BYTES) >> page.cell_shift..][..size >> page.cell_shift]
        {
            check(cell.plain_write, true)?;
            check(cell.strong_write, true)?;
            if writes {
                check(cell.latest_read, false)?;
                check(cell.farthest_read, false)?;
                (cell.plain_write, cell.strong_write) = match stamp.strength() {
                    Strength::Plain => (stamp, Stamp::default()),
                    _ => (cell.plain_write, stamp),
                };
            } else {
                if distance(cell.latest_read) >= distance(cell.farthest_read) {
                    cell.farthest_read = cell.latest_read;
                }
                cell.latest_read = stamp;
            }
        }
        Ok(())
    }
}
