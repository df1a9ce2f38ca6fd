//! What one access by a warp costs the memory system.

use crate::counters::SECTOR_BYTES;
use crate::limits::WARP_SIZE;
use crate::program::{Mask, lanes};

const BANKS: usize = 32;
const BANK_BYTES: usize = 4;

/// Each lane's offset into the memory that it accesses.
pub(super) type Offsets = [usize; WARP_SIZE];

/// The distinct values of `offset / unit` among the lanes, in order, at the front of `scratch`.
fn distinct<'s>(
    offsets: &Offsets,
    mask: Mask,
    unit: usize,
    scratch: &'s mut Offsets,
) -> impl Iterator<Item = usize> + 's {
    let values = &mut scratch[..mask.count_ones() as usize];
    values.iter_mut().zip(lanes(mask)).for_each(|(value, lane)| *value = offsets[lane] / unit);
    values.sort_unstable();
    values.chunk_by(usize::eq).map(|run| run[0])
}

pub(super) fn sectors(offsets: &Offsets, mask: Mask) -> u64 {
    distinct(offsets, mask, SECTOR_BYTES as usize, &mut [0; WARP_SIZE]).count() as u64
}

/// The extra passes over shared memory. Accesses of 8 and 16 bytes are served by half and quarter warps.
pub(super) fn bank_conflicts(offsets: &Offsets, mask: Mask, size: usize) -> u64 {
    let phase_lanes = WARP_SIZE * BANK_BYTES / size.max(BANK_BYTES);
    let extra_passes = |first_lane: usize| {
        let phase = mask & Mask::MAX >> (WARP_SIZE - phase_lanes) << first_lane;
        let mut depths = [0u64; BANKS];
        distinct(offsets, phase, BANK_BYTES, &mut [0; WARP_SIZE])
            .for_each(|word| depths[word % BANKS] += 1);
        depths.into_iter().max().unwrap_or(0).saturating_sub(1)
    };
    (0..WARP_SIZE).step_by(phase_lanes).map(extra_passes).sum()
}
