//! The kernels that copy a rectangle of elements.

use std::marker::PhantomData;
use std::ops::Range;

use super::call;
use crate::simd::{
    All, CpuKernel, First, Kernel, KernelFn, Lane, One, Simd, SimdLevel, Task, V, transpose,
};
use crate::{DType, Element, bf16, f16};

/// Each pair is for the columns, then for the rows. Strides count elements.
#[derive(Clone)]
pub(super) struct Rectangle {
    pub(super) from: *const u8,
    pub(super) to: *mut u8,
    pub(super) counts: [usize; 2],
    pub(super) from_strides: [isize; 2],
    pub(super) to_strides: [isize; 2],
    /// What is read. The rest of a stage gets zeros.
    pub(super) kept: [Range<usize>; 2],
    pub(super) adds: bool,
}

/// The kernels that copy between a stored type and its compute type, in one direction.
#[derive(Clone, Copy)]
pub(super) struct Copiers {
    pub(super) straight: KernelFn,
    pub(super) transposing: KernelFn,
    /// The size of an element of the source, and of the target.
    pub(super) bytes: [usize; 2],
}

impl Copiers {
    /// Into a stage, and out of the sums.
    pub(super) fn of(dtype: DType, level: SimdLevel) -> [Self; 2] {
        const fn kernels<T: Element>() -> [CpuKernel; 4] {
            [
                CpuKernel::of::<Fill<T>>(),
                CpuKernel::of::<Drain<T>>(),
                CpuKernel::of::<Turn<T, T::Compute>>(),
                CpuKernel::of::<Turn<T::Compute, T>>(),
            ]
        }
        let kernels = match dtype {
            DType::F16 => const { kernels::<f16>() },
            DType::BF16 => const { kernels::<bf16>() },
            DType::F64 => const { kernels::<f64>() },
            _ => const { kernels::<f32>() },
        };
        let [fill, drain, turn_in, turn_out] = kernels.map(|kernel| kernel.at(level));
        let (stored, computed) = (dtype.size(), dtype.compute().size());
        [
            Self { straight: fill, transposing: turn_in, bytes: [stored, computed] },
            Self { straight: drain, transposing: turn_out, bytes: [computed, stored] },
        ]
    }
}

impl Rectangle {
    /// # Safety
    /// `kernel` is one of the [`Copiers`] for the elements, which are as that kernel needs them.
    #[inline(always)]
    pub(super) unsafe fn run(&self, kernel: KernelFn) {
        // SAFETY: the caller's promise.
        unsafe { call(kernel, self) }
    }

    #[inline(always)]
    fn row<A, B>(&self, row: usize) -> (*const A, *mut B) {
        let offset = |strides: [isize; 2]| strides[1].wrapping_mul(row as isize);
        (
            self.from.cast::<A>().wrapping_offset(offset(self.from_strides)),
            self.to.cast::<B>().wrapping_offset(offset(self.to_strides)),
        )
    }
}

/// Fills rows of a stage. It stores whole vectors, so it may write less than one beyond a row.
struct Fill<T>(PhantomData<T>);

impl<T: Element> Kernel for Fill<T> {
    #[inline(always)]
    unsafe fn run<S: Simd>(args: *const u64, _: &Task) {
        // SAFETY: the argument is a rectangle, whose kept elements can be read.
        unsafe {
            let it = (*args.cast::<Rectangle>()).clone();
            let ([columns, rows], stride) = (it.counts, it.from_strides[0]);
            let (margin, count) = (it.kept[0].start, it.kept[0].len());
            for row in 0..rows {
                let (from, to) = it.row::<T, T::Compute>(row);
                if !it.kept[1].contains(&row) {
                    zeros::<S, _>(to, 0..columns);
                    continue;
                }
                zeros::<S, _>(to, 0..margin);
                let from = from.wrapping_offset(stride.wrapping_mul(margin as isize));
                let written = match stride {
                    1 => adjacent::<S, T>(from, to.add(margin), count),
                    2 if const { S::LANES > 1 && size_of::<T::Compute>() == 4 } => {
                        alternate::<S, T>(from, to.add(margin), count)
                    }
                    _ => apart::<T>(from, stride, to.add(margin), count),
                };
                zeros::<S, _>(to, margin + written..columns);
            }
        }
    }
}

#[inline(always)]
unsafe fn zeros<S: Simd, C: Lane>(row: *mut C, columns: Range<usize>) {
    let mut at = columns.start;
    while at < columns.end {
        // SAFETY: the vector begins within the row.
        unsafe { V::<S, C>::int(0).store(row.add(at), All) };
        // This keeps the loop from becoming a call to `memset`, which costs more than a short row.
        at = std::hint::black_box(at + S::LANES);
    }
}

/// Copies `count` elements, and returns how many it wrote, with the zeros after them.
#[inline(always)]
unsafe fn adjacent<S: Simd, T: Element>(
    from: *const T,
    to: *mut T::Compute,
    count: usize,
) -> usize {
    let mut at = 0;
    // SAFETY: only those elements are read, and each vector begins within the row.
    unsafe {
        while at + 2 * S::LANES <= count {
            let (low, high) = (from.add(at), from.add(at + S::LANES));
            let (low, high) = (V::<S, _>::load(low, All), V::<S, _>::load(high, All));
            low.store(to.add(at), All);
            high.store(to.add(at + S::LANES), All);
            at += 2 * S::LANES;
        }
        while at < count {
            let active = First(S::LANES.min(count - at));
            V::<S, _>::load(from.add(at), active).store(to.add(at), All);
            at += S::LANES;
        }
    }
    at
}

/// Likewise for every second element, where the compute type is f32.
#[inline(always)]
unsafe fn alternate<S: Simd, T: Element>(
    from: *const T,
    to: *mut T::Compute,
    count: usize,
) -> usize {
    let (mut at, zero) = (0, V::<S, f32>::int(0));
    while at < count {
        let (from, rest) = (from.wrapping_add(2 * at), 2 * (count - at) - 1);
        // SAFETY: nothing after the last element is read, and the vector begins within the row.
        unsafe {
            let low = V::<S, _>::load(from, First(S::LANES.min(rest))).cast();
            let high = match rest.saturating_sub(S::LANES) {
                0 => zero,
                rest => V::<S, _>::load(from.add(S::LANES), First(S::LANES.min(rest))).cast(),
            };
            let even = S::to_columns([low, high, zero, zero], 2)[0];
            even.cast::<T::Compute>().store(to.add(at), All);
        }
        at += S::LANES;
    }
    at
}

/// Likewise for any stride.
#[inline(always)]
unsafe fn apart<T: Element>(
    from: *const T,
    stride: isize,
    to: *mut T::Compute,
    count: usize,
) -> usize {
    for at in 0..count {
        let from = from.wrapping_offset(stride.wrapping_mul(at as isize));
        // SAFETY: the element is kept, and within the row.
        unsafe { V::<One, _>::load(from, All).store(to.add(at), All) };
    }
    count
}

/// Rounds sums into the output, or adds them to it.
struct Drain<T>(PhantomData<T>);

impl<T: Element> Kernel for Drain<T> {
    #[inline(always)]
    unsafe fn run<S: Simd>(args: *const u64, _: &Task) {
        // SAFETY: the argument is a rectangle, all of which can be read and written.
        unsafe {
            let it = (*args.cast::<Rectangle>()).clone();
            let [columns, rows] = it.counts;
            for row in 0..rows {
                let (from, to) = it.row::<T::Compute, T>(row);
                if (it.from_strides[0], it.to_strides[0]) == (1, 1) {
                    let mut at = 0;
                    while at < columns {
                        let active = First(S::LANES.min(columns - at));
                        settle::<S, T>(from.add(at), to.add(at), active, it.adds);
                        at += S::LANES;
                    }
                } else {
                    for at in 0..columns as isize {
                        let from = from.offset(at * it.from_strides[0]);
                        settle::<One, T>(from, to.offset(at * it.to_strides[0]), First(1), it.adds);
                    }
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn settle<S: Simd, T: Element>(
    from: *const T::Compute,
    to: *mut T,
    active: First,
    adds: bool,
) {
    // SAFETY: the caller vouches for the active elements.
    unsafe {
        let sums = V::<S, _>::load(from, active);
        if adds { sums.add(V::load(to, active)) } else { sums }.store(to, active);
    }
}

/// Copies a rectangle whose rows are adjacent in the source, and whose columns are in the target.
struct Turn<A, B>(PhantomData<(A, B)>);

impl<A: Element, B: Element<Compute = A::Compute>> Kernel for Turn<A, B> {
    #[inline(always)]
    unsafe fn run<S: Simd>(args: *const u64, _: &Task) {
        // SAFETY: the argument is such a rectangle, all of which can be read and written.
        unsafe {
            let it = &*args.cast::<Rectangle>();
            let (from, to) = (it.from.cast::<A>().cast_mut(), it.to.cast::<B>());
            transpose::<S, A, B>(
                [from, from.wrapping_offset(it.from_strides[0])],
                [to, to.wrapping_offset(it.to_strides[1])],
                it.counts[0] as i64,
                it.counts[1] as i64,
            );
        }
    }
}
