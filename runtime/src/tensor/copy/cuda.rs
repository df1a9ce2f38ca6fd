//! The layout copy on a GPU.

use super::{Axis, Plan};
use crate::call::checks::NO_RECORD;
use crate::cuda::{CudaError, Gpu, SourceKey};
use crate::rank::MAX_RANK;

static TEMPLATE: &str = include_str!("copy.cu");

const BLOCK: u32 = 256;
/// As in the kernel: the side of a tile, and how many of its rows a block moves at once.
const TILE: usize = 32;
const TILE_ROWS: u32 = 8;
/// With a shorter side, most of a tile's threads would idle.
const LEAST_TILED_SIDE: usize = 8;
/// The most bytes that one thread loads at once.
const WIDEST: usize = 16;
/// Enough to fill the device many times over; each block then strides over the rest.
const BLOCKS_PER_MULTIPROCESSOR: usize = 64;

pub(crate) fn sources() -> Vec<String> {
    [1, 2, 4, 8, WIDEST].map(source).into()
}

pub(super) fn source(element_bytes: usize) -> String {
    let word = match element_bytes {
        1 => "unsigned char",
        2 => "unsigned short",
        4 => "unsigned int",
        8 => "unsigned long long",
        _ => "uint4",
    };
    format!("#define WORD {word}\n{TEMPLATE}")
}

/// It does nothing if `record` comes to hold a failed check.
///
/// # Safety
/// As for [`super::copy`].
pub(super) unsafe fn copy(gpu: &Gpu, mut plan: Plan, record: [u64; 2]) -> Result<(), CudaError> {
    if let (&[Axis { size, to: 1, from: 1 }], NO_RECORD) = (&plan.axes[..], record) {
        // SAFETY: both sides are one run of that many elements.
        return unsafe { gpu.copy(plan.to, plan.from, size * plan.element_bytes) };
    }
    widen(&mut plan);
    let is_wide = |axis: &Axis| axis.size >= LEAST_TILED_SIDE;
    let tiled = plan.arrange_transpose() && plan.axes.iter().rev().take(2).all(is_wide);
    let (entry, count, blocks, block) = if tiled {
        let sides = [TILE, TILE].into_iter().chain(std::iter::repeat(1));
        let tiles = plan.axes.iter().rev().zip(sides).map(|(axis, side)| axis.size.div_ceil(side));
        let tiles: usize = tiles.product();
        ("copy_transposed", tiles, tiles, [TILE as u32, TILE_ROWS, 1])
    } else {
        ("copy_strided", plan.count(), plan.count().div_ceil(BLOCK as usize), [BLOCK, 1, 1])
    };

    let mut words = [0; 6 + 3 * MAX_RANK];
    words[..2].copy_from_slice(&record);
    words[2..6].copy_from_slice(&[plan.to, plan.from, count as u64, plan.axes.len() as u64]);
    for (words, axis) in words[6..].chunks_mut(3).zip(plan.axes.iter().rev()) {
        words.copy_from_slice(&[axis.size as u64, axis.to as u64, axis.from as u64]);
    }
    let key = SourceKey::new(TEMPLATE, plan.element_bytes as u64);
    let function = gpu.function(key, || source(plan.element_bytes), entry)?;
    let blocks = blocks.min(gpu.multiprocessors() as usize * BLOCKS_PER_MULTIPROCESSOR) as u32;
    // SAFETY: the words are the kernel's `Copy`, and the caller vouches for the memory.
    unsafe { gpu.launch(function, [blocks, 1, 1], block, 0, &words) }
}

/// Joins neighbours in dense runs into wider elements, as far as every run's alignment allows.
fn widen(plan: &mut Plan) {
    while plan.element_bytes < WIDEST {
        let Some((inner, outer)) = plan.axes.split_last_mut() else { return };
        let fits = (inner.to, inner.from, inner.size % 2) == (1, 1, 0)
            && outer.iter().all(|axis| (axis.to | axis.from) % 2 == 0)
            && (plan.to | plan.from).is_multiple_of(2 * plan.element_bytes as u64);
        if !fits {
            return;
        }
        inner.size /= 2;
        outer.iter_mut().for_each(|axis| (axis.to, axis.from) = (axis.to / 2, axis.from / 2));
        plan.element_bytes *= 2;
    }
}
