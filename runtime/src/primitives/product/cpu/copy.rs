//! Copies a box of elements into a stage, or out of a task's sums, one rectangle at a time.

use std::ops::Range;

use smallvec::SmallVec;

use super::super::gather::inside;
use super::super::{MOST_WINDOWS, Move, Window};
use super::Cycles;
use super::rectangles::{Copiers, Rectangle};

/// A shorter side is not worth a transposition.
const SHORTEST_SIDE: usize = 8;

/// One axis of a box.
#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    pub(super) count: usize,
    pub(super) from: Move,
    pub(super) to: isize,
}

pub(super) type Spans = SmallVec<[Span; 8]>;

/// A box, with its axes in the order of the copy. The first two make the rectangles.
pub(super) struct Route {
    spans: Spans,
    /// Whether the first axis is adjacent in the target, and the second in the source.
    transposes: bool,
}

/// The two ends of a copy, and how elements get from one to the other.
pub(super) struct Transfer<'a> {
    pub(super) from: *const u8,
    pub(super) to: *mut u8,
    pub(super) windows: &'a [Window],
    pub(super) copiers: Copiers,
    pub(super) adds: bool,
}

impl Route {
    /// `spans` rise by their stride in the target.
    pub(super) fn new(mut spans: Spans) -> Self {
        while spans.len() < 2 {
            spans.push(Span { count: 1, to: 1, ..Span::default() });
        }
        let is_side =
            |span: &Span| span.count >= SHORTEST_SIDE && span.from.steps == [0; MOST_WINDOWS];
        let is_across = is_side(&spans[0]) && spans[0].to == 1 && spans[0].from.stride != 1;
        let along =
            spans.iter().position(|span| is_across && is_side(span) && span.from.stride == 1);
        if let Some(along) = along {
            spans[1..=along].rotate_right(1);
        } else if spans[0].from.shares_a_window_with(&spans[1].from) {
            // Each row then has its own margins, and is a rectangle by itself.
            spans.insert(1, Span { count: 1, ..Span::default() });
        }
        Self { spans, transposes: along.is_some() }
    }

    /// About how long the copy takes, at a level with so many lanes.
    pub(super) fn cycles(&self, lanes: usize) -> Cycles {
        let [columns, rows] = [self.spans[0], self.spans[1]];
        let vectors = columns.count.div_ceil(lanes) as Cycles;
        let row = match (columns.from.stride, columns.to) {
            _ if self.transposes => 0.6 * columns.count as Cycles,
            (1, 1) => 5.0 + 1.5 * vectors,
            (2, 1) => 8.0 + 3.0 * vectors,
            _ => 5.0 + 1.2 * columns.count as Cycles,
        };
        let rectangles: Cycles = self.spans[2..].iter().map(|span| span.count as Cycles).product();
        100.0 + rectangles * (50.0 + rows.count as Cycles * row)
    }

    /// Copies the box that begins at `start` in the source. Into a stage, this also overwrites up to
    /// a vector after each row, which is why rows are copied in the order in which they lie there.
    ///
    /// # Safety
    /// The source holds each element that is inside the windows, and the target the whole box.
    pub(super) unsafe fn copy(&self, transfer: &Transfer<'_>, mut start: Move) {
        for (index, window) in start.steps.iter_mut().zip(transfer.windows) {
            *index += window.start;
        }
        // SAFETY: the caller's promise.
        unsafe { self.descend(transfer, self.spans.len(), start, 0) }
    }

    /// Copies the box of the first `rank` axes. `from` holds the indices in the windows.
    unsafe fn descend(&self, transfer: &Transfer<'_>, rank: usize, mut from: Move, mut to: isize) {
        if rank == 2 {
            // SAFETY: the caller's promise.
            return unsafe { self.rectangle(transfer, &from, to) };
        }
        let span = &self.spans[rank - 1];
        for _ in 0..span.count {
            // SAFETY: as above.
            unsafe { self.descend(transfer, rank - 1, from, to) };
            from.advance(&span.from, 1);
            to += span.to;
        }
    }

    #[inline(always)]
    unsafe fn rectangle(&self, transfer: &Transfer<'_>, from: &Move, to: isize) {
        let sides = [&self.spans[0], &self.spans[1]];
        let mut kept = sides.map(|side| 0..side.count);
        for (at, window) in transfer.windows.iter().enumerate() {
            let which = usize::from(sides[0].from.steps[at] == 0);
            let side = sides[which];
            let own = inside(from.steps[at], side.from.steps[at], window.size, side.count as i64);
            kept[which] = overlap(&kept[which], own.start as usize..own.end as usize);
        }
        if kept[0].is_empty() {
            kept[1] = 0..0;
        }
        let [from_bytes, to_bytes] = transfer.copiers.bytes.map(|bytes| bytes as isize);
        let rectangle = Rectangle {
            from: transfer.from.wrapping_offset(from.stride.wrapping_mul(from_bytes)),
            to: transfer.to.wrapping_offset(to * to_bytes),
            counts: sides.map(|side| side.count),
            from_strides: sides.map(|side| side.from.stride),
            to_strides: sides.map(|side| side.to),
            kept,
            adds: transfer.adds,
        };
        // SAFETY: the caller's promise, and only what is inside the windows is kept.
        unsafe {
            if self.transposes {
                transpose(&rectangle, &transfer.copiers)
            } else {
                rectangle.run(transfer.copiers.straight)
            }
        }
    }
}

fn overlap(a: &Range<usize>, b: Range<usize>) -> Range<usize> {
    let start = a.start.max(b.start);
    start..a.end.min(b.end).max(start)
}

/// Copies a rectangle that is kept whole or not at all, and writes nothing beyond it.
///
/// # Safety
/// As for [`Route::copy`].
unsafe fn transpose(whole: &Rectangle, copiers: &Copiers) {
    let ([columns, rows], to_bytes) = (whole.counts, copiers.bytes[1]);
    if whole.kept[1].is_empty() {
        for row in 0..rows as isize {
            let start = whole.to.wrapping_offset(row * whole.to_strides[1] * to_bytes as isize);
            // SAFETY: this is a row of the target.
            unsafe { start.write_bytes(0, columns * to_bytes) };
        }
        return;
    }
    // SAFETY: the caller's promise.
    unsafe { whole.run(if whole.adds { copiers.straight } else { copiers.transposing }) }
}
