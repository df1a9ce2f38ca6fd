//! Stable sorting and top-k, as indices.

mod cpu;
pub(super) mod cuda;
mod key;
mod radix;
mod select;
#[cfg(test)]
mod tests;

use super::PrimitiveError;
use crate::DType;
use crate::cpu::threads;
use crate::cuda::Gpu;

/// The arguments of one call, with `rows > 0` and `0 < k <= n`.
#[derive(Clone, Copy)]
struct Order {
    keys: u64,
    dtype: DType,
    rows: usize,
    n: usize,
    descending: bool,
    k: usize,
    out: u64,
}

/// Writes the first `k` indices of each row's stable order: an argsort if `k == n`, else a top-k.
///
/// Ties keep the lowest index first in both directions, -0.0 equals 0.0, and any NaN is greatest.
///
/// # Safety
/// On the device named, `keys` holds `[rows, n]` elements of `dtype`, and `out` is separate
/// memory for `[rows, k]` of i64.
pub(crate) unsafe fn order(
    gpu: Option<&Gpu>,
    keys: u64,
    dtype: DType,
    [rows, n]: [usize; 2],
    descending: bool,
    k: usize,
    out: u64,
) -> Result<(), PrimitiveError> {
    if matches!(dtype, DType::F16 | DType::BF16) {
        return Err(PrimitiveError::UnsupportedType { primitive: "sorting", dtype });
    }
    if k > n {
        return Err(PrimitiveError::TooFewElements { k, n });
    }
    if rows == 0 || k == 0 {
        return Ok(());
    }
    let call = Order { keys, dtype, rows, n, descending, k, out };
    // SAFETY: the caller vouches for the buffers.
    unsafe {
        match gpu {
            Some(gpu) => cuda::order(gpu, call),
            None => Ok(cpu::order(call, threads::count())?),
        }
    }
}
