//! Inclusive running sums along one axis.

mod cpu;
pub(super) mod cuda;
#[cfg(test)]
mod tests;

use super::PrimitiveError;
use crate::DType;
use crate::cpu::threads;
use crate::cuda::Gpu;

/// The arguments of one call, with no size zero.
#[derive(Clone, Copy)]
struct PrefixSum {
    values: u64,
    dtype: DType,
    outer: usize,
    n: usize,
    inner: usize,
    reverse: bool,
    out: u64,
}

/// Writes the running sums along `n`, from its end if `reverse`. Integers wrap.
///
/// Sums are taken in blocks, so that rounding error grows far more slowly than `n`.
///
/// # Safety
/// On the device named, `values` holds `[outer, n, inner]` elements of `dtype`, and `out` is
/// separate memory for as many.
pub(crate) unsafe fn prefix_sum(
    gpu: Option<&Gpu>,
    values: u64,
    dtype: DType,
    [outer, n, inner]: [usize; 3],
    reverse: bool,
    out: u64,
) -> Result<(), PrimitiveError> {
    if matches!(dtype, DType::F16 | DType::BF16 | DType::Bool) {
        return Err(PrimitiveError::UnsupportedType { primitive: "a running sum", dtype });
    }
    if [outer, n, inner].contains(&0) {
        return Ok(());
    }
    let call = PrefixSum { values, dtype, outer, n, inner, reverse, out };
    // SAFETY: the caller vouches for the buffers.
    unsafe {
        match gpu {
            Some(gpu) => Ok(cuda::prefix_sum(gpu, call)?),
            None => Ok(cpu::prefix_sum(call, threads::count())?),
        }
    }
}
