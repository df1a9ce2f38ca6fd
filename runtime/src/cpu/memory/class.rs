//! Size classes: every cache line up to 1 KiB, then eight to each doubling.

use super::ALIGN;

const STEPS: usize = 8;

/// A block size, at most an eighth or one cache line above the size asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Class(u16);

impl Class {
    /// The smallest class that holds `bytes`, unless that is zero or beyond any address space.
    pub(super) const fn of(bytes: usize) -> Option<Self> {
        if bytes == 0 || bytes > isize::MAX as usize {
            return None;
        }
        let last_line = (bytes - 1) / ALIGN;
        let shift = (last_line | STEPS).ilog2() - STEPS.ilog2();
        Some(Self((shift as usize * STEPS + (last_line >> shift)) as u16))
    }

    /// Classes are numbered from zero, without gaps, in order of size.
    pub(super) const fn index(self) -> usize {
        self.0 as usize
    }

    pub(super) const fn bytes(self) -> usize {
        let shift = (self.index() / STEPS).saturating_sub(1);
        ((self.index() - shift * STEPS + 1) << shift) * ALIGN
    }
}
