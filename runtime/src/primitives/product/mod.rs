//! The matrix product, over windows into tensors.
//!
//! A call is a [`Sum`]: `out[..] += a[..] * b[..]` under any loops, with indices that are linear in
//! them. [`gather`] cuts it into sums in which no two positions of the output meet, and [`normal`]
//! sorts the loops of each into the batch, the rows, the columns and the depth of a [`Product`].
//! Only that reaches a device. So a convolution and both of its gradients read the image where it lies.

mod cpu;
pub(super) mod cuda;
mod gather;
mod normal;
#[cfg(test)]
mod tests;

use smallvec::SmallVec;

use super::PrimitiveError;
use crate::DType;
use crate::device::Device;

/// The most axes of one factor along which a read may fall outside it.
pub(crate) const MOST_WINDOWS: usize = 6;

/// The positions of the two factors and of the output, wherever there is something for each.
const A: usize = 0;
const B: usize = 1;
const OUT: usize = 2;

/// A number for each loop of a [`Sum`].
pub(crate) type PerLoop = SmallVec<[i64; 12]>;

/// At each position of the loops, the product of an element of each factor goes to an element of
/// the output. Outside a factor the element is 0, and outside the output the product is dropped.
#[derive(Clone, Debug)]
pub(crate) struct Sum {
    pub(crate) sizes: PerLoop,
    /// The two factors, then the output.
    pub(crate) views: [View; 3],
}

#[derive(Clone, Debug)]
pub(crate) struct View {
    pub(crate) address: u64,
    pub(crate) dtype: DType,
    pub(crate) axes: SmallVec<[Axis; 6]>,
}

/// An axis of a tensor, and the index on it: `start`, plus each loop's position times its step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Axis {
    pub(crate) size: i64,
    pub(crate) stride: i64,
    pub(crate) start: i64,
    pub(crate) steps: PerLoop,
}

/// What becomes of the output's old elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Each sum replaces its element. No loop is empty, and the output's indices are in range and
    /// tell apart the positions of the loops that they follow.
    Replace,
    /// Each sum is added to its element.
    Add,
    /// As if the whole output were zeroed, and the sums added.
    Fill,
}

/// `out[batch, row, column] = sum over depth of a[batch, row, depth] * b[batch, depth, column]`,
/// where each of the four stands for any number of loops, outermost first. No size is below 2.
///
/// An element's offset and its index in each window are sums of a part for each of the four. No two
/// positions of the batch, the rows and the columns have the same element of the output.
#[derive(Clone, Debug)]
struct Product {
    batch: Loops,
    /// These do not move `b`.
    rows: Loops,
    /// These do not move `a`.
    columns: Loops,
    /// These do not move the output.
    depth: Loops,
    /// The two factors, then the output, which has no windows. All three compute in one type, f32
    /// or f64, but each may be stored as a half type.
    operands: [Operand; 3],
    /// Whether the sums are added to the output.
    adds: bool,
}

type Loops = SmallVec<[Loop; 4]>;

#[derive(Clone, Copy, Debug, Default)]
struct Loop {
    size: usize,
    /// What one step does to each operand.
    moves: [Move; 3],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Move {
    /// In elements, of either sign. An offset wraps, and means nothing while outside a window.
    stride: isize,
    /// Of the index in each window.
    steps: [i64; MOST_WINDOWS],
}

#[derive(Clone, Debug)]
struct Operand {
    address: u64,
    dtype: DType,
    /// Of the element at the first position of every loop.
    offset: isize,
    windows: SmallVec<[Window; MOST_WINDOWS]>,
}

/// Where an index that begins at `start` is not in `0..size`, the element is 0 and must not be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Window {
    start: i64,
    size: i64,
}

/// Computes `sum`. Half types are summed as f32, and rounded once. The CPU uses up to `threads`.
///
/// # Safety
/// On `device`, each view's axes are within its memory, the output's is dense, and no factor shares it.
pub(crate) unsafe fn product(
    device: &Device,
    sum: &Sum,
    outcome: Outcome,
    threads: usize,
) -> Result<(), PrimitiveError> {
    let out = &sum.views[OUT];
    let compute = out.dtype.compute();
    let is_foreign = |dtype: &DType| !dtype.is_float() || dtype.compute() != compute;
    if let Some(dtype) = sum.views.iter().map(|view| view.dtype).find(is_foreign) {
        return Err(PrimitiveError::UnsupportedType { primitive: "a matrix product", dtype });
    }
    let mut adds = outcome == Outcome::Add;
    if outcome == Outcome::Fill {
        let elements = out.axes.iter().fold(1_usize, |all, axis| all.wrapping_mul(axis.size as _));
        let mut reached = 0_usize;
        adds = gather::parts(sum, &mut |part| {
            reached = reached.saturating_add(part.outputs());
            Ok(())
        })?;
        if adds || reached < elements {
            // SAFETY: the output is dense, and has that many elements.
            unsafe { zero(device, out.address, elements * out.dtype.size())? };
        }
    }
    let mut run = |part: &Sum| {
        let product = normal::product(part, adds)?;
        // SAFETY: a part stays within the axes of the whole, for which the caller vouches.
        unsafe {
            match device.gpu() {
                Some(gpu) => Ok(cuda::product(gpu, product)?),
                None => Ok(cpu::product(&product, device.level(), threads)?),
            }
        }
    };
    gather::parts(sum, &mut run).map(drop)
}

/// # Safety
/// The device has `bytes` at `address`, which nothing else uses meanwhile.
unsafe fn zero(device: &Device, address: u64, bytes: usize) -> Result<(), PrimitiveError> {
    const PIECE: usize = 1 << 16;
    if let Some(gpu) = device.gpu() {
        // SAFETY: the caller's promise.
        return Ok(unsafe { gpu.memset(address, 0, bytes) }?);
    }
    let pieces = bytes.div_ceil(PIECE);
    crate::cpu::threads::run(pieces, crate::cpu::threads::count(), &|piece, _| {
        let start = std::ptr::with_exposed_provenance_mut::<u8>(address as usize + piece * PIECE);
        // SAFETY: the caller's promise, and the pieces are disjoint.
        unsafe { start.write_bytes(0, PIECE.min(bytes - piece * PIECE)) };
    });
    Ok(())
}

/// How many positions some loops have together.
fn count(loops: &[Loop]) -> usize {
    loops.iter().fold(1, |count, each| count.saturating_mul(each.size))
}

fn greatest_common_divisor(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

impl Move {
    fn is_still(&self) -> bool {
        *self == Self::default()
    }

    /// Takes `step` so many times.
    #[inline]
    fn advance(&mut self, step: &Self, times: i64) {
        let step = step.times(times);
        self.stride = self.stride.wrapping_add(step.stride);
        self.steps = std::array::from_fn(|at| self.steps[at].wrapping_add(step.steps[at]));
    }

    /// How many of `unit` make this move, if a whole number do.
    fn multiple_of(&self, unit: &Self) -> Option<i64> {
        let strides = (self.stride as i64, unit.stride as i64);
        let mut parts = [strides].into_iter().chain(self.steps.into_iter().zip(unit.steps));
        let (own, other) = parts.find(|&(_, other)| other != 0)?;
        own.checked_div(other).filter(|&times| unit.times(times) == *self)
    }

    fn shares_a_window_with(&self, other: &Self) -> bool {
        self.steps.iter().zip(&other.steps).any(|(&own, &other)| own != 0 && other != 0)
    }

    #[inline]
    fn times(&self, factor: i64) -> Self {
        Self {
            stride: self.stride.wrapping_mul(factor as isize),
            steps: self.steps.map(|step| step.wrapping_mul(factor)),
        }
    }
}
