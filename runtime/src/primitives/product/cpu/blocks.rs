//! Cuts the positions of some loops into blocks that all have one form.

use std::ops::Range;

use super::super::{Loop, Loops, Move, count, greatest_common_divisor};

/// In a block, the loops before `cut` stand still, that one runs over a piece, and the rest run
/// whole. So the positions of a short last piece are the first of a full one's.
#[derive(Clone, Default)]
pub(super) struct Blocks {
    pub(super) loops: Loops,
    cut: usize,
    piece: usize,
}

/// One block.
#[derive(Clone, Copy, Default)]
pub(super) struct Block {
    /// From the first position of the loops to its own, for each operand.
    pub(super) start: [Move; 3],
    piece: usize,
    pub(super) positions: usize,
}

impl Blocks {
    /// Blocks of nearly equal size, about `limit` at most, and a multiple of `unit` where that can be.
    pub(super) fn new(loops: Loops, limit: usize, unit: usize) -> Self {
        let limit = limit.max(1);
        let Some(cut) = (0..loops.len()).find(|&at| count(&loops[at + 1..]) <= limit) else {
            return Self { loops, cut: 0, piece: 1 };
        };
        let (size, inner) = (loops[cut].size, count(&loops[cut + 1..]));
        let longest = limit / inner;
        let even = size.div_ceil(size.div_ceil(longest));
        let step = unit / greatest_common_divisor(unit as i64, inner as i64) as usize;
        let piece = if step <= longest { even.next_multiple_of(step).min(size) } else { even };
        Self { loops, cut, piece }
    }

    /// How many blocks there are.
    pub(super) fn len(&self) -> usize {
        self.loops.get(self.cut).map_or(1, |cut| {
            count(&self.loops[..self.cut]).saturating_mul(cut.size.div_ceil(self.piece))
        })
    }

    /// The positions of a full block.
    pub(super) fn positions(&self) -> usize {
        self.moving().map(|at| self.extent(at)).product()
    }

    /// The positions of all blocks, in units of a full one.
    pub(super) fn fullness(&self) -> f64 {
        count(&self.loops) as f64 / self.positions() as f64
    }

    /// The loops that move within a full block.
    pub(super) fn moving(&self) -> Range<usize> {
        (self.cut + usize::from(self.piece == 1)).min(self.loops.len())..self.loops.len()
    }

    /// How many positions such a loop has in a full block.
    pub(super) fn extent(&self, at: usize) -> usize {
        if at == self.cut { self.piece } else { self.loops[at].size }
    }

    pub(super) fn extent_in(&self, block: &Block, at: usize) -> usize {
        if at == self.cut { block.piece } else { self.loops[at].size }
    }

    /// Whether every block has a multiple of `unit` positions.
    pub(super) fn are_multiples_of(&self, unit: usize) -> bool {
        let cut_and_inner = count(&self.loops[self.cut..]);
        self.positions().is_multiple_of(unit) && cut_and_inner.is_multiple_of(unit)
    }

    /// Whether a block's positions are neighbouring elements of an operand, in order.
    pub(super) fn are_adjacent_in(&self, operand: usize) -> bool {
        let reach = self.moving().rev().try_fold(1, |inner, at| {
            let follows = self.loops[at].moves[operand].stride == inner as isize;
            follows.then(|| inner * self.extent(at))
        });
        reach.is_some()
    }

    pub(super) fn block(&self, index: usize) -> Block {
        let mut block = Block { piece: 1, positions: 1, ..Block::default() };
        let Some(cut) = self.loops.get(self.cut) else { return block };
        let pieces = cut.size.div_ceil(self.piece);
        let (mut outer, first) = (index / pieces, index % pieces * self.piece);
        block.piece = self.piece.min(cut.size - first);
        block.positions = block.piece * count(&self.loops[self.cut + 1..]);
        block.advance(cut, first);
        for each in self.loops[..self.cut].iter().rev() {
            block.advance(each, outer % each.size);
            outer /= each.size;
        }
        block
    }

    /// Fills `table` with the offsets of each position of a full block, given each loop's strides.
    pub(super) fn tabulate<const N: usize>(
        &self,
        table: &mut [[isize; N]],
        strides: impl Fn(usize) -> [isize; N],
    ) {
        table[0] = [0; N];
        let mut inner = 1;
        for at in self.moving().rev() {
            let (strides, filled) = (strides(at), inner * self.extent(at));
            for position in inner..filled {
                let before = table[position - inner];
                table[position] = std::array::from_fn(|n| before[n].wrapping_add(strides[n]));
            }
            inner = filled;
        }
    }
}

impl Block {
    fn advance(&mut self, each: &Loop, position: usize) {
        for (start, step) in self.start.iter_mut().zip(&each.moves) {
            start.advance(step, position as i64);
        }
    }
}
