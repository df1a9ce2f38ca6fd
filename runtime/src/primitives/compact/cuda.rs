//! A warp takes each segment of the mask: once to count it, and once to write its indices.

use crate::DType;
use crate::cuda::{CudaError, Gpu, GpuBlock};
use crate::primitives::device::{Kernels, WARP, scratch};
use crate::primitives::{PrimitiveError, prefix_sum};

pub(in crate::primitives) static KERNELS: Kernels =
    Kernels { text: include_str!("compact.cu"), dtype: DType::Bool };
/// Flags in one segment, as in the source.
const SEGMENT: usize = 1024;

/// The total, and an i64 for each segment: how many flags are true up to its end.
///
/// # Safety
/// As for [`super::count`], with `n > 0`.
pub(super) unsafe fn count(
    gpu: &Gpu,
    mask: u64,
    n: usize,
) -> Result<(usize, GpuBlock), PrimitiveError> {
    let (segments, size) = (n.div_ceil(SEGMENT), size_of::<i64>());
    let counts = scratch(gpu, segments, size)?;
    let mut total = 0_u64;
    // SAFETY: these are the fields of `Compact`, and both blocks hold an i64 for each segment.
    unsafe {
        let words = [mask, n as u64, 0, counts.address()];
        KERNELS.launch(gpu, "count_flags", segments * WARP, &words)?;
        let mut ends = counts;
        if segments > 1 {
            let sums = scratch(gpu, segments, size)?;
            let shape = [1, segments, 1];
            prefix_sum(Some(gpu), ends.address(), DType::I64, shape, false, sums.address())?;
            ends = sums;
        }
        let last = ends.address() + ((segments - 1) * size) as u64;
        gpu.download((&raw mut total).cast(), last, size)?;
        Ok((total as usize, ends))
    }
}

/// # Safety
/// As for [`super::Counted::write`], and `ends` is what [`count`] gave for this mask.
pub(super) unsafe fn write(
    gpu: &Gpu,
    mask: u64,
    n: usize,
    ends: &GpuBlock,
    out: u64,
) -> Result<(), CudaError> {
    let words = [mask, n as u64, ends.address(), out];
    // SAFETY: these are the fields of `Compact`, and the caller vouches for the buffers.
    unsafe { KERNELS.launch(gpu, "write_indices", n.div_ceil(SEGMENT) * WARP, &words) }
}
