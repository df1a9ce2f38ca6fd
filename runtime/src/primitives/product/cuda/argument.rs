//! A product as the words of the kernels' `Product`, in `common.cuh`.

use smallvec::SmallVec;

use super::windows::Packing;
use crate::DType;
use crate::primitives::product::{A, B, Loop, Loops, OUT, Product, count};

/// The loops that the argument has room for.
pub(super) const MOST_LOOPS: usize = 12;
const WORDS: usize = 32 + 7 * MOST_LOOPS;
const ACCESS_BYTES: usize = 16;

/// How the sums are cut along the depth.
#[derive(Clone, Copy)]
pub(super) struct Split {
    pub(super) parts: usize,
    pub(super) terms: usize,
    /// Where the parts' sums are, for the kernel that adds them up.
    pub(super) sums: u64,
}

/// A product whose counts, loops and windows all fit the argument.
pub(super) struct Fitted<'a> {
    pub(super) product: &'a Product,
    pub(super) windows: &'a [Packing; 2],
}

impl Fitted<'_> {
    /// The loops that run across a factor's tile, and those along the depth.
    fn sides(&self, factor: usize) -> [&Loops; 2] {
        [if factor == A { &self.product.rows } else { &self.product.columns }, &self.product.depth]
    }

    /// Whether the elements of an operand come in aligned runs of `length` along `loops`, with no
    /// window's edge inside a run.
    fn has_runs(&self, operand: usize, loops: &Loops, length: usize) -> bool {
        let (mut run, mut outer) = (1, &loops[..]);
        while let [rest @ .., inner] = outer
            && inner.moves[operand].stride == run as isize
            && self.windows.get(operand).is_none_or(|windows| !windows.feels(&inner.moves[operand]))
        {
            (run, outer) = (run * inner.size, rest);
        }
        let others = self.product.groups().into_iter().filter(|group| !std::ptr::eq(*group, loops));
        let mut strides = others.flatten().chain(outer).map(|each| each.moves[operand].stride);
        let bytes = length * self.product.operands[operand].dtype.size();
        run.is_multiple_of(length)
            && strides.all(|stride| stride.unsigned_abs().is_multiple_of(length))
            && self.address(operand).is_multiple_of(bytes as u64)
    }

    /// Whether a factor can be read 16 bytes at a time, as `dtype`.
    fn is_packed(&self, factor: usize, dtype: DType, along_depth: bool) -> bool {
        let loops = self.sides(factor)[usize::from(along_depth)];
        self.product.operands[factor].dtype == dtype
            && self.has_runs(factor, loops, ACCESS_BYTES / dtype.size())
    }

    /// Whether threads that are neighbours along the depth share more sectors than those across.
    pub(super) fn reads_along_depth(&self, factor: usize, dtype: DType) -> bool {
        let sector = 32 / self.product.operands[factor].dtype.size();
        let merit = |along_depth: bool| {
            let sharing = self.sides(factor)[usize::from(along_depth)].last().map(|inner| {
                inner.size.min(sector / inner.moves[factor].stride.unsigned_abs().max(1))
            });
            (self.is_packed(factor, dtype, along_depth), sharing)
        };
        merit(true) > merit(false)
    }

    /// Of the element at the first position of every loop.
    fn address(&self, operand: usize) -> u64 {
        let operand = &self.product.operands[operand];
        operand.address.wrapping_add(bytes(operand.offset, operand.dtype))
    }

    /// For a kernel that multiplies as `dtype`, and reads each factor as `along_depth` says.
    pub(super) fn words(
        &self,
        dtype: DType,
        along_depth: [bool; 2],
        split: Split,
        stages: usize,
    ) -> SmallVec<[u64; WORDS]> {
        let Product { batch, rows, columns, depth, operands, adds } = self.product;
        let mut words = SmallVec::new();
        for factor in [A, B] {
            let Packing { start, signs, limits, .. } = self.windows[factor];
            let is_packed = self.is_packed(factor, dtype, along_depth[factor]);
            let format = format(operands[factor].dtype, dtype);
            words.extend([self.address(factor), start, signs, limits, format, is_packed.into()]);
        }
        let total = dtype.compute();
        let is_packed = self.has_runs(OUT, columns, ACCESS_BYTES / total.size());
        let format = format(operands[OUT].dtype, total);
        words.extend([self.address(OUT), format, is_packed.into(), (*adds).into()]);
        words.extend([split.parts as u64, split.terms as u64, split.sums, stages as u64]);

        let groups = [batch, rows, columns, depth];
        let mut first = 0;
        for loops in groups {
            words.extend([first, first + loops.len(), count(loops)].map(|word| word as u64));
            first += loops.len();
        }
        for each in groups.into_iter().flat_map(|loops| loops.iter().rev()) {
            words.extend(self.loop_words(each));
        }
        words.resize(WORDS, 0);
        words
    }

    fn loop_words(&self, each: &Loop) -> [u64; 7] {
        let [(a, a_windows), (b, b_windows)] = [A, B].map(|factor| {
            let by = &each.moves[factor];
            (bytes(by.stride, self.product.operands[factor].dtype), self.windows[factor].step(by))
        });
        let (size, (reciprocal, shift)) = (each.size as u64, reciprocal(each.size as u64));
        [size | reciprocal << 32, shift, a, a_windows, b, b_windows, each.moves[OUT].stride as u64]
    }
}

fn bytes(elements: isize, dtype: DType) -> u64 {
    (elements as u64).wrapping_mul(dtype.size() as u64)
}

/// The kernels' `Format`.
fn format(dtype: DType, own: DType) -> u64 {
    match dtype {
        _ if dtype == own => 0,
        DType::F16 => 1,
        _ => 2,
    }
}

/// `(m, s)` such that `n / size` is `n * m >> (32 + s)` for every `n` below 2^31. `size` is at least 2.
pub(super) fn reciprocal(size: u64) -> (u64, u64) {
    let shift = u64::from((size - 1).ilog2());
    ((1_u64 << (32 + shift)).div_ceil(size), shift)
}
