//! Sorts tiles in shared memory, then merges them pairwise. Every run is cut to `k` as it is made.
//! Where that would take many passes over a row, a radix sort takes one for each byte of the key.

use super::Order;
use crate::DType;
use crate::cuda::{CudaError, Gpu};
use crate::primitives::device::{Kernels, THREADS, scratch};
use crate::primitives::{PrimitiveError, prefix_sum};

pub(in crate::primitives) static SOURCE: &str =
    concat!(include_str!("order.cu"), include_str!("radix.cu"));
/// These two match the source.
const TILE: usize = 2048;
const MERGE_STEPS: usize = 8;

/// # Safety
/// As for [`super::order`].
pub(super) unsafe fn order(gpu: &Gpu, call: Order) -> Result<(), PrimitiveError> {
    // Once runs are cut to `k`, all further merges together move no more than one did.
    let merges = call.n.div_ceil(TILE).min(call.k.div_ceil(TILE) * 2).next_power_of_two().ilog2();
    // SAFETY: the caller's promise.
    unsafe {
        match merges as usize >= call.dtype.size().max(2) && i32::try_from(call.n).is_ok() {
            true => by_digits(gpu, call),
            false => Ok(by_merging(gpu, call)?),
        }
    }
}

/// # Safety
/// As for [`order`], and `n` is below 2^31.
pub(super) unsafe fn by_digits(gpu: &Gpu, call: Order) -> Result<(), PrimitiveError> {
    let Order { keys: values, dtype, rows, n, descending, k, out } = call;
    let (kernels, tiles) = (Kernels { text: SOURCE, dtype }, n.div_ceil(TILE));
    // A block has a thread for each digit.
    let (threads, shape) = (rows * tiles * THREADS, [rows, tiles, THREADS]);
    let (counts, running) = (scratch(gpu, threads, 4)?, scratch(gpu, threads, 4)?);
    let mut sorted = ([0, 0], None);
    for byte in 0..dtype.size() {
        let mut next = ([0, 0], None);
        if byte + 1 < dtype.size() {
            let (keys, indices) =
                (scratch(gpu, rows * n, dtype.size())?, scratch(gpu, rows * n, 4)?);
            next = ([keys.address(), indices.address()], Some((keys, indices)));
        }
        let first = [if byte == 0 { values } else { 0 }];
        let sizes = [rows, n, k, 8 * byte, descending.into()].map(|size| size as u64);
        let words = |counts| [&first[..], &sorted.0, &next.0, &[out, counts], &sizes].concat();
        // SAFETY: these are the fields of `Pass`, and each block above has the size that it says.
        unsafe {
            kernels.launch(gpu, "count_digits", threads, &words(counts.address()))?;
            prefix_sum(Some(gpu), counts.address(), DType::I32, shape, false, running.address())?;
            kernels.launch(gpu, "move_digits", threads, &words(running.address()))?;
        }
        sorted = next;
    }
    Ok(())
}

/// # Safety
/// As for [`order`].
unsafe fn by_merging(gpu: &Gpu, call: Order) -> Result<(), CudaError> {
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
