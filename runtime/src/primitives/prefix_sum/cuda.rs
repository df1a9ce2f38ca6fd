//! Totals each segment of the axis, scans the totals in the same way, then scans each segment.
//! No block waits for another, and the order of the additions depends only on the shape.

use super::PrefixSum;
use crate::cuda::{CudaError, Gpu};
use crate::primitives::device::{Kernels, WARP, scratch};

pub(in crate::primitives) static SOURCE: &str = include_str!("prefix_sum.cu");

/// # Safety
/// As for [`super::prefix_sum`].
pub(super) unsafe fn prefix_sum(gpu: &Gpu, call: PrefixSum) -> Result<(), CudaError> {
    let PrefixSum { values, dtype, outer, n, inner, reverse, out } = call;
    // Neighbouring threads should read neighbouring elements: across the columns if there are
    // enough to fill a sector, else along the axis.
    let (lanes, length, [total, scan]) = match inner < 8 && n > 8 {
        true => (WARP, 1024, ["total_by_warp", "scan_by_warp"]),
        false => (1, 128, ["total_by_thread", "scan_by_thread"]),
    };
    let segments = n.div_ceil(length);
    let teams = outer * segments * inner;
    let launch = |entry, out, carries| {
        let [outer, n, inner, length] = [outer, n, inner, length].map(|size| size as u64);
        let words = [values, out, carries, outer, n, inner, length, reverse.into()];
        // SAFETY: these are the fields of `Scan`, and totals and carries have one element a team.
        unsafe { Kernels { text: SOURCE, dtype }.launch(gpu, entry, teams * lanes, &words) }
    };
    if segments == 1 {
        return launch(scan, out, 0);
    }
    let (totals, carries) =
        (scratch(gpu, teams, dtype.size())?, scratch(gpu, teams, dtype.size())?);
    launch(total, totals.address(), 0)?;
    let (values, carried) = (totals.address(), carries.address());
    // SAFETY: both hold `[outer, segments, inner]` elements.
    unsafe {
        prefix_sum(gpu, PrefixSum { values, out: carried, n: segments, reverse: false, ..call })?;
    }
    launch(scan, out, carried)
}
