//! The matrix product on a GPU.
//!
//! A block takes a square of the result and steps along the depth, through panels in shared memory.
//! It finds each element from two small tables of offsets, so a window into an image is read where it
//! lies. Where squares are few, several blocks share each, and one more launch adds up their parts
//! in order. There are no atomics: the bits depend only on the sizes and the model of GPU.

mod argument;
mod program;
#[cfg(test)]
mod tests;
mod windows;

use self::argument::{Fitted, MOST_LOOPS, Split};
use self::program::{LARGE_TILE, Program, SMALL_TILE, Tiling};
use self::windows::Packing;
use super::{A, B, Loop, Loops, OUT, Operand, Product, count};
use crate::DType;
use crate::cuda::{CudaError, Gpu};
use crate::primitives::device::{THREADS, scratch};

/// Kernels count in 32 bits.
const MOST_POSITIONS: usize = 1 << 30;
/// The threads of these kernels that fill a multiprocessor.
const RESIDENT_THREADS: usize = 512;
/// The steps that pay for a part's start and end.
const LEAST_PART_STEPS: usize = 8;
/// Rounding errors grow with the terms that are added in order, so longer sums are split as far as
/// the scratch memory allows.
const MOST_PART_TERMS: usize = 1 << 14;
const SCRATCH_BYTES: usize = 64 << 20;
/// What the driver keeps of the shared memory for each block.
const RESERVED_BYTES: usize = 1 << 10;

/// Every program that a product may compile, if its factors and its result have these types.
pub(crate) fn sources(dtypes: &[DType]) -> Vec<String> {
    let mut programs = Vec::new();
    for dtype in dtypes.iter().filter(|dtype| dtype.is_float()) {
        for program in Program::all(*dtype).chain(Program::all(dtype.compute())) {
            if !programs.contains(&program) {
                programs.push(program);
            }
        }
    }
    programs.into_iter().map(Program::source).collect()
}

/// # Safety
/// As for [`super::product`].
pub(super) unsafe fn product(gpu: &Gpu, mut product: Product) -> Result<(), CudaError> {
    // Neighbouring threads store neighbouring columns.
    let pitch =
        |loops: &Loops| loops.last().map_or(usize::MAX, |it| it.moves[OUT].stride.unsigned_abs());
    if pitch(&product.rows) < pitch(&product.columns) {
        product.swap_factors();
    }
    let [batch, rows, columns, depth] = product.groups().map(|loops| count(loops));
    let tiles = rows.div_ceil(SMALL_TILE).saturating_mul(columns.div_ceil(SMALL_TILE));
    let largest = batch.saturating_mul(tiles).max(rows).max(columns).max(depth);

    let far = |each: &Loop| {
        let windows = [A, B].into_iter().flat_map(|factor| {
            (0..product.operands[factor].windows.len()).map(move |window| (factor, window))
        });
        windows.map(|(factor, window)| windows::reach(each, factor, window).abs()).sum::<i128>()
    };
    let halves = match [A, B].map(|factor| Packing::new(&product, factor)) {
        _ if product.loops().count() > MOST_LOOPS => product.halves(|each| -(each.size as i128)),
        _ if largest >= MOST_POSITIONS => product.halves(|each| each.size as i128),
        // SAFETY: the caller's promise.
        [Some(a), Some(b)] => return unsafe { launch(gpu, &product, &[a, b]) },
        _ => product.halves(far),
    };
    // SAFETY: the halves make up the whole.
    halves.into_iter().try_for_each(|half| unsafe { self::product(gpu, half) })
}

/// # Safety
/// As for [`product`], whose tests `product` has passed.
unsafe fn launch(gpu: &Gpu, product: &Product, windows: &[Packing; 2]) -> Result<(), CudaError> {
    let whole = Fitted { product, windows };
    let [a, b, _] = product.operands.each_ref().map(|operand| operand.dtype);
    let (dtype, total) = (if a == b { a } else { a.compute() }, a.compute());
    let [batch, rows, columns, depth] = product.groups().map(|loops| count(loops));
    let tiles = |side: usize| batch * rows.div_ceil(side) * columns.div_ceil(side);

    // A large tile reads half as much for each term, unless it is mostly empty or leaves the device idle.
    let processors = gpu.multiprocessors().max(1) as usize;
    let is_large = dtype != DType::F64
        && 3 * tiles(LARGE_TILE) <= tiles(SMALL_TILE)
        && tiles(LARGE_TILE) * (depth / MOST_PART_TERMS + 1) >= processors;
    let side = if is_large { LARGE_TILE } else { SMALL_TILE };
    let along_depth = [A, B].map(|factor| whole.reads_along_depth(factor, dtype));
    let tiling = Tiling { dtype, side, along_depth };

    let resident = RESIDENT_THREADS / tiling.threads();
    let has_room = resident * (tiling.shared_bytes(3) + RESERVED_BYTES) <= gpu.shared_bytes();
    let stages = if has_room { 3 } else { 2 };
    let outputs = batch * rows * columns;
    let parts = (processors * resident / tiles(side))
        .min(depth / (LEAST_PART_STEPS * tiling.step()))
        .max(depth.div_ceil(MOST_PART_TERMS))
        .min(SCRATCH_BYTES / total.size() / outputs)
        .max(1);
    let terms = depth.div_ceil(parts).next_multiple_of(tiling.step());
    let parts = depth.div_ceil(terms);

    let sums = scratch(gpu, if parts > 1 { parts * outputs } else { 0 }, total.size())?;
    let split = Split { parts, terms, sums: sums.address() };
    let run = |program: Program, product: &Product, [blocks, threads, shared]: [usize; 3]| {
        let words = Fitted { product, windows }.words(dtype, along_depth, split, stages);
        let (grid, block) = ([blocks as u32, 1, 1], [threads as u32, 1, 1]);
        // SAFETY: the words are the kernels' `Product`, `sums` has room for every part, and the
        // caller vouches for the operands.
        unsafe { gpu.launch(program.load(gpu)?, grid, block, shared as u32, &words) }
    };
    let geometry = [parts * tiles(side), tiling.threads(), tiling.shared_bytes(stages)];
    if parts == 1 {
        return run(Program::Tiled(tiling), product, geometry);
    }
    run(Program::Tiled(tiling), &product.with_dense_output(split.sums, total), geometry)?;
    run(Program::Parts(total), product, [outputs.div_ceil(THREADS), THREADS, 0])
}

impl Product {
    fn groups(&self) -> [&Loops; 4] {
        [&self.batch, &self.rows, &self.columns, &self.depth]
    }

    fn groups_mut(&mut self) -> [&mut Loops; 4] {
        [&mut self.batch, &mut self.rows, &mut self.columns, &mut self.depth]
    }

    fn loops(&self) -> impl Iterator<Item = &Loop> {
        self.groups().into_iter().flatten()
    }

    fn swap_factors(&mut self) {
        std::mem::swap(&mut self.rows, &mut self.columns);
        self.operands.swap(A, B);
        self.groups_mut().into_iter().flatten().for_each(|each| each.moves.swap(A, B));
    }

    /// The same sums, stored as `[batch, rows, columns]` at `address`.
    fn with_dense_output(&self, address: u64, dtype: DType) -> Self {
        let mut dense = Self { adds: false, ..self.clone() };
        dense.operands[OUT] = Operand { address, dtype, offset: 0, windows: Default::default() };
        let mut stride = 1;
        for each in dense.groups_mut().into_iter().take(3).flatten().rev() {
            each.moves[OUT].stride = stride;
            stride *= each.size as isize;
        }
        dense
    }

    /// Cuts the loop of the highest `merit` in two, for a product too large for one launch.
    fn halves(&self, merit: impl Fn(&Loop) -> i128) -> [Self; 2] {
        let places = self.groups().into_iter().enumerate().flat_map(|(group, loops)| {
            loops.iter().enumerate().map(move |(index, each)| (group, index, *each))
        });
        let (group, index, whole) =
            places.max_by_key(|(.., each)| merit(each)).expect("a product with no loop fits");
        let middle = whole.size / 2;
        [(0, middle), (middle, whole.size - middle)].map(|(first, size)| {
            let mut half = self.clone();
            match size {
                1 => _ = half.groups_mut()[group].remove(index),
                _ => half.groups_mut()[group][index].size = size,
            }
            for (operand, by) in half.operands.iter_mut().zip(whole.moves) {
                let by = by.times(first as i64);
                operand.offset = operand.offset.wrapping_add(by.stride);
                for (window, step) in operand.windows.iter_mut().zip(by.steps) {
                    window.start = window.start.wrapping_add(step);
                }
            }
            // The last group is the depth.
            half.adds |= first > 0 && group == 3;
            half
        })
    }
}
