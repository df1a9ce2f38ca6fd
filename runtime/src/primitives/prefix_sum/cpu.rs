//! Every output is the sum of the earlier blocks' totals, plus the running sum within its block.
//!
//! With few strips, the totals are found in a pass of their own so that blocks can run in parallel.
//! The additions are the same either way, and so are the bits.

use std::ops::Range;

use super::PrefixSum;
use crate::DType;
use crate::cpu::memory::OutOfMemory;
use crate::primitives::host::{self, SharedArray, for_ranges, vectorised};

/// Steps along the axis in one block.
const BLOCK: usize = 1024;
/// The most columns that are summed side by side, as one strip.
const WIDTH: usize = 512;

trait Summand: Copy + Send + Sync {
    /// What sums are kept in.
    type Sum: Copy + Default + Send + Sync;
    fn widen(self) -> Self::Sum;
    fn narrow(sum: Self::Sum) -> Self;
    fn add(a: Self::Sum, b: Self::Sum) -> Self::Sum;
}

macro_rules! summands {
    ($($element:ty: $sum:ty, $add:path;)*) => {$(
        impl Summand for $element {
            type Sum = $sum;
            #[inline(always)]
            fn widen(self) -> $sum {
                self.into()
            }
            #[inline(always)]
            fn narrow(sum: $sum) -> Self {
                sum as Self
            }
            #[inline(always)]
            fn add(a: $sum, b: $sum) -> $sum {
                $add(a, b)
            }
        }
    )*};
}

summands! {
    f32: f64, std::ops::Add::add;
    f64: f64, std::ops::Add::add;
    u8: u8, u8::wrapping_add;
    i32: i32, i32::wrapping_add;
    i64: i64, i64::wrapping_add;
}

/// # Safety
/// As for [`super::prefix_sum`].
pub(super) unsafe fn prefix_sum(call: PrefixSum, workers: usize) -> Result<(), OutOfMemory> {
    // SAFETY: the caller vouches for the buffers, and each type matches its `dtype`.
    unsafe {
        match call.dtype {
            DType::F32 => Job::<f32>::new(call).run(workers),
            DType::F64 => Job::<f64>::new(call).run(workers),
            DType::U8 => Job::<u8>::new(call).run(workers),
            DType::I32 => Job::<i32>::new(call).run(workers),
            DType::I64 => Job::<i64>::new(call).run(workers),
            DType::F16 | DType::BF16 | DType::Bool => unreachable!("`prefix_sum` refuses these"),
        }
    }
}

struct Job<'a, T> {
    call: PrefixSum,
    values: &'a [T],
    out: SharedArray<T>,
    /// Strips side by side in `inner`, and the columns in each but the last.
    across: usize,
    width: usize,
    blocks: usize,
}

/// Some neighbouring columns, along the whole axis.
#[derive(Clone, Copy)]
struct Strip {
    start: usize,
    width: usize,
}

impl<T: Summand> Job<'_, T> {
    /// # Safety
    /// As for [`super::prefix_sum`], and `T` is the values' type.
    unsafe fn new(call: PrefixSum) -> Self {
        let PrefixSum { values, outer, n, inner, out, .. } = call;
        let len = outer * n * inner;
        // SAFETY: the caller vouches for both.
        let (values, out) = unsafe { (host::input(values, len), SharedArray::at(out, len)) };
        let (across, width) = (inner.div_ceil(WIDTH), inner.min(WIDTH));
        Self { call, values, out, across, width, blocks: n.div_ceil(BLOCK) }
    }

    fn run(&self, workers: usize) -> Result<(), OutOfMemory> {
        let strips = self.call.outer * self.across;
        if strips < workers && self.blocks > 2 {
            return self.run_by_block(strips, workers);
        }
        let is_short = self.call.inner == 1 && self.blocks == 1;
        for_ranges(strips, self.call.n * self.width, workers, &|range, _| {
            vectorised(
                #[inline(always)]
                || if is_short { self.scan_short_rows(range) } else { self.scan_strips(range) },
            );
        });
        Ok(())
    }

    /// Rows of one block, which lie one after another.
    #[inline(always)]
    fn scan_short_rows(&self, rows: Range<usize>) {
        let PrefixSum { n, reverse, .. } = self.call;
        let values = &self.values[rows.start * n..rows.end * n];
        // SAFETY: each row belongs to one task.
        let out = unsafe { self.out.part(rows.start * n, values.len()) };
        for (values, out) in values.chunks_exact(n).zip(out.chunks_exact_mut(n)) {
            let mut sum = T::Sum::default();
            let step = |(value, out): (&T, &mut T)| {
                sum = T::add(sum, value.widen());
                *out = T::narrow(sum);
            };
            let steps = values.iter().zip(out);
            if reverse { steps.rev().for_each(step) } else { steps.for_each(step) }
        }
    }

    #[inline(always)]
    fn scan_strips(&self, strips: Range<usize>) {
        let (mut carry, mut total) = ([T::Sum::default(); WIDTH], [T::Sum::default(); WIDTH]);
        for number in strips {
            let strip = self.strip(number);
            let (carry, total) = (&mut carry[..strip.width], &mut total[..strip.width]);
            clear(carry);
            for block in 0..self.blocks {
                // SAFETY: each strip belongs to one task.
                unsafe { self.scan_block(strip, block, Some(carry), total) };
                carry.iter_mut().zip(&*total).for_each(|(sum, &more)| *sum = T::add(*sum, more));
            }
        }
    }

    fn run_by_block(&self, strips: usize, workers: usize) -> Result<(), OutOfMemory> {
        let (blocks, width) = (self.blocks, self.width);
        let sums = SharedArray::<T::Sum>::scratch(strips * blocks * width)?;
        // Without `write`, finds each block's total. With it, `sums` holds each block's carry.
        let pass = |write: bool| {
            for_ranges(strips * blocks, BLOCK * width, workers, &|range, _| {
                let mut total = [T::Sum::default(); WIDTH];
                for item in range {
                    let (strip, block) = (self.strip(item / blocks), item % blocks);
                    // SAFETY: each block, with its part of `sums`, belongs to one task.
                    vectorised(
                        #[inline(always)]
                        || unsafe {
                            let sums = sums.part(item * width, strip.width);
                            match write {
                                true => self.scan_block(strip, block, Some(sums), &mut total),
                                false => self.scan_block(strip, block, None, sums),
                            }
                        },
                    );
                }
            });
        };
        pass(false);
        for number in 0..strips {
            let mut carry = [T::Sum::default(); WIDTH];
            for item in number * blocks..(number + 1) * blocks {
                // SAFETY: no task is running, and the first pass wrote these.
                let totals = unsafe { sums.part(item * width, self.strip(number).width) };
                for (sum, total) in carry.iter_mut().zip(totals) {
                    (*total, *sum) = (*sum, T::add(*sum, *total));
                }
            }
        }
        pass(true);
        Ok(())
    }

    #[inline(always)]
    fn strip(&self, number: usize) -> Strip {
        let PrefixSum { n, inner, .. } = self.call;
        let (slab, column) = match self.across {
            1 => (number, 0),
            across => (number / across, number % across * WIDTH),
        };
        Strip { start: slab * n * inner + column, width: WIDTH.min(inner - column) }
    }

    /// Sums a block into `total`. Given a `carry`, it also writes the block's outputs.
    ///
    /// # Safety
    /// No other thread is writing this block of this strip.
    #[inline(always)]
    unsafe fn scan_block(
        &self,
        strip: Strip,
        block: usize,
        carry: Option<&[T::Sum]>,
        total: &mut [T::Sum],
    ) {
        let PrefixSum { n, inner, reverse, .. } = self.call;
        let steps = block * BLOCK..n.min((block + 1) * BLOCK);
        if inner <= 4 {
            let start = strip.start + inner * if reverse { n - steps.end } else { steps.start };
            let values = &self.values[start..][..steps.len() * inner];
            // SAFETY: the caller has this block to itself, and the strip is all of `inner`.
            let out = unsafe { self.out.part(start, values.len()) };
            return match inner {
                1 => scan_narrow::<T, 1>(values, out, reverse, carry, total),
                2 => scan_narrow::<T, 2>(values, out, reverse, carry, total),
                3 => scan_narrow::<T, 3>(values, out, reverse, carry, total),
                _ => scan_narrow::<T, 4>(values, out, reverse, carry, total),
            };
        }
        let total = &mut total[..strip.width];
        total.fill(T::Sum::default());
        for step in steps {
            let start = strip.start + inner * if reverse { n - 1 - step } else { step };
            let sums = total.iter_mut().zip(&self.values[start..][..strip.width]);
            let Some(carry) = carry else {
                sums.for_each(|(sum, value)| *sum = T::add(*sum, value.widen()));
                continue;
            };
            // SAFETY: the caller has this block to itself.
            let out = unsafe { self.out.part(start, strip.width) };
            for ((sum, value), (out, &carry)) in sums.zip(out.iter_mut().zip(carry)) {
                *sum = T::add(*sum, value.widen());
                *out = T::narrow(T::add(carry, *sum));
            }
        }
    }
}

/// A block with so few columns that their sums stay in registers.
#[inline(always)]
fn scan_narrow<T: Summand, const COLUMNS: usize>(
    values: &[T],
    out: &mut [T],
    reverse: bool,
    carry: Option<&[T::Sum]>,
    total: &mut [T::Sum],
) {
    let carry = carry.and_then(<[_]>::first_chunk::<COLUMNS>).copied();
    let mut sums = [T::Sum::default(); COLUMNS];
    let step = |(values, out): (&[T; COLUMNS], &mut [T; COLUMNS])| {
        for column in 0..COLUMNS {
            sums[column] = T::add(sums[column], values[column].widen());
            if let Some(carry) = carry {
                out[column] = T::narrow(T::add(carry[column], sums[column]));
            }
        }
    };
    let steps = values.as_chunks().0.iter().zip(out.as_chunks_mut().0);
    if reverse {
        steps.rev().for_each(step)
    } else {
        steps.for_each(step)
    }
    total[..COLUMNS].copy_from_slice(&sums);
}

/// One sum is the usual case, and is not worth a call of `memset`.
#[inline(always)]
fn clear<S: Copy + Default>(sums: &mut [S]) {
    match sums {
        [only] => *only = S::default(),
        _ => sums.fill(S::default()),
    }
}
