//! The matrix product on the CPU.
//!
//! A task owns a block of the output and goes down the depth, a block at a time. It reads a factor
//! where it lies if it can, and otherwise copies what it needs to a [`stage`]. So scratch memory is a
//! few hundred kilobytes a thread, whatever the sizes.

mod blocks;
mod copy;
mod plan;
mod rectangles;
mod stage;
mod tiles;

use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};

use smallvec::SmallVec;

use super::{A, B, Move, OUT, Product};
use crate::cpu::memory::OutOfMemory;
use crate::cpu::threads;
use crate::primitives::host::{SharedArray, piece};
use crate::simd::{KernelFn, SimdLevel, Task};
use blocks::Block;
use copy::{Route, Span, Transfer};
use plan::Plan;
use rectangles::Copiers;
use tiles::Tiles;

/// The most lanes of any level. Memory is laid out for these, so that safety never rests on a level.
const WIDEST: usize = 16;
/// The bytes of a cache line.
const LINE: usize = 64;

/// An estimate of time.
type Cycles = f64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Batch,
    Rows,
    Columns,
    Depth,
}

impl Class {
    const ALL: [Self; 4] = [Self::Batch, Self::Rows, Self::Columns, Self::Depth];
}

/// What the lanes of a vector run along.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lanes {
    Columns,
    Depth,
}

/// # Safety
/// Every element that the product names, inside its windows, is there, and the output's are its own.
pub(super) unsafe fn product(
    product: &Product,
    level: SimdLevel,
    threads: usize,
) -> Result<(), OutOfMemory> {
    let plan = Plan::choose(product, level, threads);
    let (outputs, workers) = (plan.outputs(), plan.workers(threads));
    let run = Run::new(product, &plan, level, workers)?;
    threads::run(outputs * plan.shares, workers, &|task, worker| {
        // SAFETY: the caller's promise. Tasks share no sums, and those that run at once no worker.
        unsafe { run.task(task % outputs, task / outputs, worker) }
    });
    if plan.shares > 1 {
        // SAFETY: as above, and all shares are done.
        threads::run(outputs, workers, &|output, _| unsafe { run.gather_shares(output) });
    }
    Ok(())
}

/// Calls one of this module's kernels with its argument.
///
/// # Safety
/// The CPU has the kernel's level, and `argument` is what the kernel takes.
#[inline(always)]
unsafe fn call<T>(kernel: KernelFn, argument: &T) {
    let unused = Task { start: 0, end: 0, scratch: ptr::null_mut() };
    // SAFETY: the caller's promise.
    unsafe { kernel(ptr::from_ref(argument).cast(), &unused) }
}

/// What the tasks of one product share.
struct Run<'a> {
    product: &'a Product,
    plan: &'a Plan,
    level: SimdLevel,
    /// The size of the compute type.
    bytes: usize,
    /// The offsets within a block, for the batch, the rows and the columns in turn.
    offsets: SharedArray<[isize; 3]>,
    depth_offsets: SharedArray<[isize; 2]>,
    /// The bytes of each factor's stage, and of a task's own sums.
    sizes: [usize; 3],
    /// Both stages of each worker.
    stages: SharedArray<u8>,
    /// Whether a worker's stages hold numbers throughout, as lanes past the last column need.
    is_cleared: SmallVec<[AtomicBool; 32]>,
    /// Those of each worker or, if the depth is shared out, of each task.
    sums: SharedArray<u8>,
}

impl<'a> Run<'a> {
    fn new(
        product: &'a Product,
        plan: &'a Plan,
        level: SimdLevel,
        workers: usize,
    ) -> Result<Self, OutOfMemory> {
        let bytes = product.operands[OUT].dtype.compute().size();
        let [matrices, tall, wide, deep] = plan.cuts.each_ref().map(|cut| cut.positions());
        let staged = |factor: usize| plan.stages[factor].as_ref().map_or(0, |stage| stage.len);
        let sums = (plan.sums.unwrap_or(0) * tall * matrices).next_multiple_of(WIDEST);
        let sizes = [staged(A), staged(B), sums].map(|elements| elements * bytes);
        let holders = if plan.shares > 1 { plan.shares * plan.outputs() } else { workers };
        let along_columns = plan.lanes == Lanes::Columns;
        let overreads = along_columns && !plan.blocks(Class::Columns).are_multiples_of(WIDEST);
        let [wide, deep] = if along_columns { [0, deep] } else { [wide, 0] };
        let run = Self {
            product,
            plan,
            level,
            bytes,
            offsets: SharedArray::scratch(matrices + tall + wide)?,
            depth_offsets: SharedArray::scratch(deep)?,
            sizes,
            stages: SharedArray::scratch(workers * (sizes[A] + sizes[B]))?,
            is_cleared: (0..workers).map(|_| AtomicBool::new(!overreads)).collect(),
            sums: SharedArray::scratch(holders * sizes[OUT])?,
        };
        let mut start = 0;
        for (class, len) in Class::ALL.into_iter().zip([matrices, tall, wide]) {
            if len > 0 {
                // SAFETY: nothing else has the tables yet.
                let table = unsafe { run.offsets.part(start, len) };
                let strides = |at| [A, B, OUT].map(|operand| run.stride(operand, class, at));
                plan.blocks(class).tabulate(table, strides);
            }
            start += len;
        }
        if deep > 0 {
            let strides = |at| [A, B].map(|factor| run.stride(factor, Class::Depth, at));
            // SAFETY: as above.
            plan.blocks(Class::Depth).tabulate(unsafe { run.depth_offsets.part(0, deep) }, strides);
        }
        Ok(run)
    }

    /// The stride of a loop in an operand, where that lies while it is multiplied.
    fn stride(&self, operand: usize, class: Class, at: usize) -> isize {
        let plan = self.plan;
        let moved = match operand {
            OUT => plan.sums.map(|pitch| plan.stride_in_sums(pitch, class, at)),
            factor => plan.stages[factor].as_ref().map(|stage| stage.stride(class, at)),
        };
        moved.unwrap_or(plan.blocks(class).loops[at].moves[operand].stride)
    }

    /// The blocks of the output's block of this number. Rows change fastest.
    fn blocks(&self, output: usize) -> [Block; 4] {
        let [batch, rows, columns, _] = &self.plan.cuts;
        let (outer, row) = (output / rows.len(), output % rows.len());
        let (matrix, column) = (outer / columns.len(), outer % columns.len());
        [batch.block(matrix), rows.block(row), columns.block(column), Block::default()]
    }

    /// An operand's memory, and the way from there to the first position of some blocks.
    fn start(&self, operand: usize, blocks: &[Block; 4]) -> (*mut u8, Move) {
        let whole = &self.product.operands[self.plan.original(operand)];
        let mut start = Move { stride: whole.offset, ..Move::default() };
        blocks.iter().for_each(|block| start.advance(&block.start[operand], 1));
        (ptr::with_exposed_provenance_mut(whole.address as usize), start)
    }

    /// The first element of some blocks, in an operand that has the compute type and no windows.
    fn in_place(&self, operand: usize, blocks: &[Block; 4]) -> *mut u8 {
        let (memory, start) = self.start(operand, blocks);
        memory.wrapping_offset(start.stride * self.bytes as isize)
    }

    /// # Safety
    /// No other task uses the sums of this holder meanwhile.
    unsafe fn sums_of(&self, holder: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { self.sums.part(holder * self.sizes[OUT], self.sizes[OUT]) }.as_mut_ptr()
    }

    /// Sums one share of the depth, for one block of the output.
    unsafe fn task(&self, output: usize, share: usize, worker: usize) {
        let (plan, mut blocks) = (self.plan, self.blocks(output));
        let both = self.sizes[A] + self.sizes[B];
        let holder = if plan.shares > 1 { output * plan.shares + share } else { worker };
        // SAFETY: this task alone has the worker, and the holder.
        let (stages, sums) =
            unsafe { (self.stages.part(worker * both, both), self.sums_of(holder)) };
        if !self.is_cleared[worker].swap(true, Ordering::Relaxed) {
            stages.fill(0);
        }
        let stages = [0, self.sizes[A]].map(|start| stages.as_mut_ptr().wrapping_add(start));
        let out = if plan.sums.is_some() { sums } else { self.in_place(OUT, &blocks) };

        let [matrices, tall, wide, _] = blocks.map(|block| block.positions);
        let [most_matrices, tallest, ..] = plan.cuts.each_ref().map(|cut| cut.positions());
        // SAFETY: the tables were filled before any task began.
        let (offsets, depth_offsets) =
            unsafe { (self.offsets.whole(), self.depth_offsets.whole()) };
        let along_columns = plan.lanes == Lanes::Columns;
        let columns = match plan.sums {
            // Whole vectors are quicker, and the pitch has room for them.
            Some(_) if along_columns => (wide.next_multiple_of(self.level.lanes()), &[][..]),
            None if along_columns => (wide, &[][..]),
            _ => (wide, &offsets[most_matrices + tallest..][..wide]),
        };
        let kernel =
            tiles::kernel(plan.lanes, self.product.operands[OUT].dtype.compute(), self.level);
        let depth = plan.blocks(Class::Depth);
        for (turn, index) in piece(depth.len(), plan.shares, share).enumerate() {
            blocks[Class::Depth as usize] = depth.block(index);
            let deep = blocks[Class::Depth as usize].positions;
            // SAFETY: the stages are this worker's, and have the size that the plan gave them.
            let [b, a] =
                [B, A].map(|factor| unsafe { self.stage(factor, &blocks, stages[factor]) });
            let tiles = Tiles {
                operands: [a, b, out],
                batch: &offsets[..matrices],
                rows: &offsets[most_matrices..][..tall],
                columns,
                depth: (deep, &depth_offsets[..if along_columns { deep } else { 0 }]),
                sweep: plan.sweep,
                adds: turn > 0 || plan.sums.is_none() && self.product.adds,
            };
            // SAFETY: the tables were made for where the operands now lie.
            unsafe { call(kernel, &tiles) };
        }
        if plan.shares == 1 {
            // SAFETY: the sums are complete, and this task alone has this block of the output.
            unsafe { self.drain(sums, self.blocks(output)) };
        }
    }

    /// Where a factor's first element of some blocks lies, once it is ready to be multiplied.
    unsafe fn stage(&self, factor: usize, blocks: &[Block; 4], memory: *mut u8) -> *mut u8 {
        let Some(stage) = &self.plan.stages[factor] else { return self.in_place(factor, blocks) };
        let operand = &self.product.operands[self.plan.original(factor)];
        let (from, mut start) = self.start(factor, blocks);
        let (spans, first) = stage.spans_for(&self.plan.cuts, blocks, &mut start);
        let transfer = Transfer {
            from,
            to: memory.wrapping_add(first * self.bytes),
            windows: &operand.windows,
            copiers: Copiers::of(operand.dtype, self.level)[0],
            adds: false,
        };
        // SAFETY: the box lies between elements that the product names, and the stage has room.
        unsafe { Route::new(spans).copy(&transfer, start) };
        memory.wrapping_add(stage.origin * self.bytes)
    }

    /// Hands a task's own sums, if it has any, to the output.
    unsafe fn drain(&self, sums: *const u8, blocks: [Block; 4]) {
        let Some(pitch) = self.plan.sums else { return };
        let (dtype, (memory, start)) = (self.product.operands[OUT].dtype, self.start(OUT, &blocks));
        let transfer = Transfer {
            from: sums,
            to: memory.wrapping_offset(start.stride * dtype.size() as isize),
            windows: &[],
            copiers: Copiers::of(dtype, self.level)[1],
            adds: self.product.adds,
        };
        // SAFETY: the caller vouches for both ends.
        unsafe { self.plan.drain(pitch, Some(&blocks)).copy(&transfer, Move::default()) };
    }

    /// Adds up the shares of one block of the output, in their order.
    unsafe fn gather_shares(&self, output: usize) {
        let (plan, blocks) = (self.plan, self.blocks(output));
        let [matrices, tall, wide, _] = blocks.map(|block| block.positions);
        let pitch = plan.sums.unwrap_or(0);
        let span = |count: usize, stride: usize| {
            let from = Move { stride: stride as isize, ..Move::default() };
            Span { count, from, to: from.stride }
        };
        let matrix = pitch * plan.blocks(Class::Rows).positions();
        let spans = [span(wide, 1), span(tall, pitch), span(matrices, matrix)];
        let route = Route::new(spans.into_iter().collect());
        let copiers = Copiers::of(self.product.operands[OUT].dtype.compute(), self.level)[1];
        // SAFETY: this task alone has these sums, which all have one layout, and their output.
        unsafe {
            let total = self.sums_of(output * plan.shares);
            for share in 1..plan.shares {
                let from = self.sums_of(output * plan.shares + share);
                let transfer = Transfer { from, to: total, windows: &[], copiers, adds: true };
                route.copy(&transfer, Move::default());
            }
            self.drain(total, blocks);
        }
    }
}
