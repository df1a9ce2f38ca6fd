//! The layout copy: from any strides to any strides, for any element type.

mod cpu;
mod cuda;
#[cfg(test)]
mod tests;

pub(crate) use cuda::sources as cuda_sources;
use smallvec::SmallVec;

use super::layout::Layout;
use crate::call::checks;
use crate::device::Device;
use crate::error::Result;
use crate::rank::MAX_RANK;

/// One axis of a copy, with its stride on each side in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Axis {
    size: usize,
    to: isize,
    from: isize,
}

impl Axis {
    const ONE: Self = Self { size: 1, to: 1, from: 1 };
}

/// A copy reduced to its fewest axes, ordered so that the innermost, the last, writes densest.
struct Plan {
    to: u64,
    from: u64,
    element_bytes: usize,
    axes: SmallVec<[Axis; MAX_RANK]>,
}

impl Plan {
    fn new(to: (u64, &Layout), from: (u64, &Layout), element_bytes: usize) -> Self {
        let mut axes: SmallVec<[Axis; MAX_RANK]> = (to.1.axes().zip(from.1.strides()))
            .map(|((size, to), &from)| Axis { size, to, from })
            .filter(|axis| axis.size != 1)
            .collect();
        axes.sort_unstable_by_key(|axis| std::cmp::Reverse(axis.to));
        axes.dedup_by(|inner, outer| {
            let size = inner.size as isize;
            let continues = outer.to == inner.to * size && outer.from == inner.from * size;
            if continues {
                *outer = Axis { size: outer.size * inner.size, ..*inner };
            }
            continues
        });
        if axes.is_empty() {
            axes.push(Axis::ONE);
        }
        Self { to: to.0, from: from.0, element_bytes, axes }
    }

    fn count(&self) -> usize {
        self.axes.iter().map(|axis| axis.size).product()
    }

    fn inner(&self) -> Axis {
        self.axes[self.axes.len() - 1]
    }

    /// Makes the last two axes a matrix to transpose, if reads are dense along another axis than writes.
    fn arrange_transpose(&mut self) -> bool {
        let (inner, last) = (self.inner(), self.axes.len() - 1);
        let dense_read = self.axes[..last].iter().position(|axis| axis.from == 1);
        let Some(axis) = dense_read.filter(|_| inner.to == 1 && inner.from > 1) else {
            return false;
        };
        self.axes[axis..last].rotate_left(1);
        true
    }
}

/// Copies between two layouts of one shape. Each address is that of its layout's first element.
///
/// # Safety
/// Both lie in memory of `device`. `from` is initialised; `to` repeats no element, shares none with
/// `from`, and is not in use elsewhere.
pub(crate) unsafe fn copy(
    device: &Device,
    to: (u64, &Layout),
    from: (u64, &Layout),
    element_bytes: usize,
) -> Result<()> {
    if to.1.count() == 0 {
        return Ok(());
    }
    let plan = Plan::new(to, from, element_bytes);
    // SAFETY: the plan covers exactly the elements that the caller vouches for.
    unsafe {
        match device.gpu() {
            Some(gpu) => cuda::copy(gpu, plan, checks::NO_RECORD)?,
            None => cpu::copy(plan),
        }
    }
    Ok(())
}

/// A [`copy`] over values that must stay if a deferred check has failed.
///
/// # Safety
/// As for that.
pub(super) unsafe fn replace(
    device: &Device,
    to: (u64, &Layout),
    from: (u64, &Layout),
    element_bytes: usize,
) -> Result<()> {
    let Some(gpu) = device.gpu().filter(|_| to.1.count() > 0) else {
        // SAFETY: the caller's promise.
        return unsafe { copy(device, to, from, element_bytes) };
    };
    let plan = Plan::new(to, from, element_bytes);
    // SAFETY: the plan covers exactly the elements that the caller vouches for.
    checks::enlist(device, None, |record| Ok(unsafe { cuda::copy(gpu, plan, record) }?))
}

/// # Safety
/// The bytes are memory of `device` that is not in use elsewhere.
pub(crate) unsafe fn zero(device: &Device, to: u64, bytes: usize) -> Result<()> {
    // SAFETY: the caller vouches for the range.
    unsafe {
        match device.gpu() {
            Some(gpu) => gpu.memset(to, 0, bytes)?,
            None => cpu::zero(to, bytes),
        }
    }
    Ok(())
}
