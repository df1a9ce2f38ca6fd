//! Sorts tiles in shared memory, then merges them pairwise. Every run is cut to `k` as it is made.

use super::Order;
use crate::cuda::{CudaError, Gpu};
use crate::primitives::device::{Kernels, THREADS, scratch};

pub(super) static SOURCE: &str = include_str!("order.cu");
/// These two match the source.
const TILE: usize = 2048;
const MERGE_STEPS: usize = 8;

/// # Safety
/// As for [`super::order`].
pub(super) unsafe fn order(gpu: &Gpu, call: Order) -> Result<(), CudaError> {
    let Order { keys, dtype, rows, n, descending, k, out } = call;
    let kernels = Kernels { text: SOURCE, dtype };
    // What a row's runs hold together, when each stands for `span` elements.
    let pitch = |span: usize| n / span * span.min(k) + (n % span).min(k);
    // The keys and indices of those runs. The last run's indices are the result.
    let runs = |span: usize| -> Result<_, CudaError> {
        if span >= n {
            return Ok(([0, out], None));
        }
        let keys = scratch(gpu, rows * pitch(span), dtype.size().max(4))?;
        let indices = scratch(gpu, rows * pitch(span), size_of::<i64>())?;
        Ok(([keys.address(), indices.address()], Some((keys, indices))))
    };
    let sizes = |span: usize| [rows, n, k, span, pitch(span)].map(|size| size as u64);

    let mut span = n.next_power_of_two().min(TILE);
    let mut sorted = runs(span)?;
    let tiles = (rows * n.div_ceil(span)).div_ceil(TILE / span);
    let words = [&sorted.0[..], &sizes(span), &[keys, descending.into()]].concat();
    // SAFETY: these are the fields of `Tiles`, and `runs` sized the output.
    unsafe { kernels.launch(gpu, "sort_tiles", tiles * THREADS, &words) }?;

    while span < n {
        let from = [sorted.0[0], sorted.0[1], pitch(span) as u64];
        span *= 2;
        let merged = runs(span)?;
        let threads = rows * n.div_ceil(span) * span.min(k).div_ceil(MERGE_STEPS);
        let words = [&merged.0[..], &sizes(span), &from].concat();
        // SAFETY: these are the fields of `Merge`, and `runs` sized both sides.
        unsafe { kernels.launch(gpu, "merge_runs", threads, &words) }?;
        sorted = merged;
    }
    Ok(())
}
