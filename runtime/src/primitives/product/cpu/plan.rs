//! Chooses how a product runs: what the lanes take, what is staged, and how large the blocks are.
//!
//! Whatever decides the order of a sum follows from the sizes alone. The number of threads only
//! makes blocks of the output smaller.

use super::super::{A, B, Loop, Move, OUT, Product, count};
use super::blocks::{Block, Blocks};
use super::copy::{Route, Span, Spans};
use super::stage::{Stage, pitch_for};
use super::tiles::{self, TALLEST, widest};
use super::{Class, Cycles, LINE, Lanes, WIDEST};
use crate::simd::SimdLevel;

/// What the second factor may take of the first-level cache, and each factor of the second-level.
const NEAR_BYTES: usize = 16 << 10;
const FAR_BYTES: usize = 192 << 10;
/// The terms that a tile sums before it goes back to memory.
const TILE_DEPTH: usize = 256;
/// How many rows of a factor the hardware fetches ahead at once.
const STREAMS: usize = 32;
/// The least time that is worth handing to another thread.
const TASK_CYCLES: Cycles = 12_000.0;
/// About what it takes to weigh the other plans.
const PLAN_CYCLES: Cycles = 5_000.0;

/// The machine, and the size of the compute type.
#[derive(Clone, Copy)]
struct Target {
    lanes: usize,
    bytes: usize,
}

pub(super) struct Plan {
    pub(super) lanes: Lanes,
    /// Whether the factors, and the rows and the columns, have changed places.
    pub(super) is_swapped: bool,
    pub(super) cuts: [Blocks; 4],
    /// For each factor, unless it is read where it lies.
    pub(super) stages: [Option<Stage>; 2],
    /// The pitch of a task's own sums, unless they are kept in the output.
    pub(super) sums: Option<usize>,
    /// Into how many shares the depth is cut, each with sums of its own.
    pub(super) shares: usize,
    pub(super) sweep: usize,
    pub(super) cycles: Cycles,
}

impl Plan {
    pub(super) fn choose(product: &Product, level: SimdLevel, threads: usize) -> Self {
        let bytes = product.operands[OUT].dtype.compute().size();
        let target = Target { lanes: level.lanes(), bytes };
        let sides = [&product.columns, &product.rows];
        let [wide, tall] = sides.map(|loops| count(loops));
        let terms = [count(&product.batch), tall, wide, count(&product.depth)];
        let terms: Cycles = terms.into_iter().map(|count| count as Cycles).product();
        // No other plan can gain what it takes to make, over one that is this near the peak.
        let good = PLAN_CYCLES + 1.12 * terms * bytes as Cycles / (8 * target.lanes) as Cycles;

        // First the side that is adjacent in the output takes the lanes.
        let is_across = product.rows.last().is_some_and(|each| each.moves[OUT].stride == 1);
        let mut best = Self::new(product, target, Lanes::Columns, is_across, 0);
        // Outer loops of the columns may do better as a batch, whose parts need not be adjacent.
        let others = [is_across, !is_across].into_iter().flat_map(|is_swapped| {
            let columns = sides[usize::from(is_swapped)];
            let batched =
                (0..columns.len()).filter(move |&at| at == 0 || count(&columns[at..]) >= 4);
            batched.map(move |batched| (Lanes::Columns, is_swapped, batched))
        });
        let others = others.filter(|&other| other != (Lanes::Columns, is_across, 0));
        for (lanes, is_swapped, batched) in others.chain([(Lanes::Depth, tall > wide, 0)]) {
            if best.cycles <= good {
                break;
            }
            let other = Self::new(product, target, lanes, is_swapped, batched);
            if other.cycles < best.cycles {
                best = other;
            }
        }
        best.share_out(product, target, threads);
        best
    }

    fn new(
        product: &Product,
        target: Target,
        lanes: Lanes,
        is_swapped: bool,
        batched: usize,
    ) -> Self {
        let Product { batch, rows, columns, depth, .. } = product;
        let (rows, columns) = if is_swapped { (columns, rows) } else { (rows, columns) };
        let mut loops = [batch.clone(), rows.clone(), columns[batched..].into(), depth.clone()];
        loops[Class::Batch as usize].extend(columns[..batched].iter().copied());
        loops.iter_mut().flatten().filter(|_| is_swapped).for_each(|each| each.moves.swap(A, B));
        let [batch, rows, columns, depth] = loops;

        let far = FAR_BYTES / target.bytes;
        let is_deep = |each: &Loop| each.moves[B].stride.unsigned_abs() * target.bytes > 4 * LINE;
        let is_streamed = count(&rows) <= TALLEST && depth.last().is_some_and(is_deep);
        let depth = match lanes {
            Lanes::Columns if is_streamed => Blocks::new(depth, STREAMS / 2, 1),
            Lanes::Columns => Blocks::new(depth, TILE_DEPTH, 1),
            Lanes::Depth => Blocks::new(depth, (far / count(&rows).min(96)).min(2048), WIDEST),
        };
        let across = far / depth.positions();
        let rows = Blocks::new(rows, across.min(64 * TALLEST), TALLEST);
        let most_columns = (across * 4 / 3).min(far / rows.positions()).min(2048);
        let columns = Blocks::new(columns, most_columns, target.column_unit(lanes));
        let [tall, wide, deep] = [&rows, &columns, &depth].map(Blocks::positions);
        let moves = |factor: usize| batch.iter().any(|each| !each.moves[factor].is_still());
        let footprint = tall * wide + deep * (tall * moves(A) as usize + wide * moves(B) as usize);
        let batch = Blocks::new(batch, (far / 2 / footprint).min(1024), 1);

        let (cuts, stages) = ([batch, rows, columns, depth], [None, None]);
        let mut plan =
            Self { lanes, is_swapped, cuts, stages, sums: None, shares: 1, sweep: 0, cycles: 0.0 };
        plan.lay_out(product, target);
        plan
    }

    pub(super) fn blocks(&self, class: Class) -> &Blocks {
        &self.cuts[class as usize]
    }

    /// How many blocks the output has.
    pub(super) fn outputs(&self) -> usize {
        self.cuts[..Class::Depth as usize].iter().map(Blocks::len).product()
    }

    /// The position in the product of the plan's operand.
    pub(super) fn original(&self, operand: usize) -> usize {
        if self.is_swapped && operand != OUT { 1 - operand } else { operand }
    }

    pub(super) fn workers(&self, threads: usize) -> usize {
        threads.min((self.cycles / TASK_CYCLES) as usize).min(self.outputs() * self.shares).max(1)
    }

    /// Decides where the operands lie while they are multiplied, and estimates the time.
    fn lay_out(&mut self, product: &Product, target: Target) {
        let [matrices, tall, wide, deep] = self.cuts.each_ref().map(Blocks::positions);
        self.stages = [A, B].map(|factor| {
            let operand = &product.operands[self.original(factor)];
            let is_plain = operand.windows.is_empty();
            let (lanes, can_stay) = self.needs(factor, is_plain, target);
            let stays = can_stay && is_plain && operand.dtype.size() == target.bytes;
            (!stays).then(|| Stage::new(&self.cuts, factor, lanes, target.bytes))
        });
        // Old elements are added last, so that the bits are the same with sums of the task's own.
        let is_direct = product.operands[OUT].dtype.size() == target.bytes
            && self.blocks(Class::Columns).are_adjacent_in(OUT)
            && self.shares == 1
            && !(product.adds && self.blocks(Class::Depth).len() > 1);
        let unit = target.column_unit(self.lanes);
        self.sums = (!is_direct).then(|| pitch_for(wide.next_multiple_of(unit), target.bytes));
        let panels = NEAR_BYTES / (target.bytes * deep * target.panel());
        // Where no panel fits the first-level cache, a strip of rows stays there instead.
        self.sweep = if tall <= 2 || panels == 0 { usize::MAX } else { panels * target.panel() };

        let copies = self.stages.iter().flatten().map(|stage| Route::new(stage.spans()));
        let multiplying = tiles::cycles(self.lanes, [tall, wide, deep], target.lanes, target.bytes);
        let step = copies.map(|route| route.cycles(target.lanes)).sum::<Cycles>()
            + matrices as Cycles * (20.0 + multiplying)
            + 100.0;
        let draining = self.sums.map_or(0.0, |pitch| self.drain(pitch, None).cycles(target.lanes));
        let [batch, rows, columns, depth] = self.cuts.each_ref().map(Blocks::fullness);
        self.cycles = batch * rows * columns * (200.0 + depth * step + draining);
    }

    /// The class that a stage of `factor` makes adjacent, and whether it does as well without one.
    fn needs(&self, factor: usize, is_plain: bool, target: Target) -> (Option<Class>, bool) {
        let [_, rows, columns, depth] = &self.cuts;
        let stride = |blocks: &Blocks| {
            blocks.loops.last().map_or(0, |each| each.moves[factor].stride.unsigned_abs())
        };
        let reach = stride(depth).saturating_mul(depth.positions() * target.bytes);
        match (self.lanes, factor) {
            (Lanes::Depth, _) => (Some(Class::Depth), depth.are_adjacent_in(factor)),
            (Lanes::Columns, A) => {
                // Rows that are read often should not meet in the cache, nor take a line a term.
                let collide =
                    rows.positions() > 1 && (stride(rows) * target.bytes).is_multiple_of(4096);
                let is_sparse = stride(depth) * target.bytes >= LINE && reach > 2 * NEAR_BYTES;
                let is_reused = columns.positions() > 4 * target.panel();
                let lanes = (is_plain && is_sparse && is_reused).then_some(Class::Depth);
                (lanes, !(is_reused && (collide || is_sparse)))
            }
            (Lanes::Columns, _) => {
                let is_readable = columns.are_adjacent_in(B) && columns.are_multiples_of(WIDEST);
                let is_quick = depth.positions() <= STREAMS || reach <= 2 * NEAR_BYTES;
                (Some(Class::Columns), is_readable && is_quick)
            }
        }
    }

    /// Makes tasks enough for the threads.
    fn share_out(&mut self, product: &Product, target: Target, threads: usize) {
        let (depth, outputs) = (self.blocks(Class::Depth), self.outputs());
        let worthwhile = (self.cycles / TASK_CYCLES) as usize;
        // Each share costs a pass over the sums, so many shares need many terms each.
        let shares =
            |tasks: usize, terms: usize| (tasks / outputs).min(count(&depth.loops) / terms);
        let shares =
            shares(32, 1024).max(shares(8, 512)).min(depth.len()).min(worthwhile / outputs);
        self.shares = 1 << shares.max(1).ilog2();

        let mut is_changed = self.shares > 1;
        loop {
            let tasks = self.outputs() * self.shares;
            let [matrices, tall, wide, _] = self.cuts.each_ref().map(Blocks::positions);
            let is_even = tasks >= 4 * threads || tasks.is_multiple_of(threads);
            let (class, positions, unit) = match () {
                _ if is_even || 2 * tasks > worthwhile => break,
                _ if matrices > 1 => (Class::Batch, matrices, 1),
                _ if wide >= tall.max(2 * target.panel()) => {
                    (Class::Columns, wide, target.column_unit(self.lanes))
                }
                _ if tall >= 2 * TALLEST => (Class::Rows, tall, TALLEST),
                _ => break,
            };
            let blocks = &mut self.cuts[class as usize];
            *blocks = Blocks::new(blocks.loops.clone(), positions.div_ceil(2), unit);
            is_changed = true;
            if blocks.positions() == positions {
                break;
            }
        }
        if is_changed {
            self.lay_out(product, target);
        }
    }

    /// The stride of a loop in a task's own sums, which are `[matrix][row][pitch]`.
    pub(super) fn stride_in_sums(&self, pitch: usize, class: Class, at: usize) -> isize {
        let unit = match class {
            Class::Batch => pitch * self.blocks(Class::Rows).positions(),
            Class::Rows => pitch,
            Class::Columns => 1,
            Class::Depth => 0,
        };
        (unit * count(&self.blocks(class).loops[at + 1..])) as isize
    }

    /// The copy of a task's own sums to the output, for some blocks or else for full ones.
    pub(super) fn drain(&self, pitch: usize, blocks: Option<&[Block; 4]>) -> Route {
        let mut spans = Spans::new();
        for class in [Class::Batch, Class::Rows, Class::Columns] {
            let cut = self.blocks(class);
            spans.extend(cut.moving().map(|at| Span {
                count: blocks.map_or(cut.extent(at), |it| cut.extent_in(&it[class as usize], at)),
                from: Move { stride: self.stride_in_sums(pitch, class, at), ..Move::default() },
                to: cut.loops[at].moves[OUT].stride,
            }));
        }
        spans.sort_by_key(|span| span.to.unsigned_abs());
        spans.dedup_by(|outer, inner| {
            let count = inner.count as isize;
            let follows =
                (outer.from.stride, outer.to) == (inner.from.stride * count, inner.to * count);
            inner.count *= if follows { outer.count } else { 1 };
            follows
        });
        Route::new(spans)
    }
}

impl Target {
    /// The columns of the widest full-height tile.
    fn panel(self) -> usize {
        (widest(TALLEST, self.lanes, self.bytes) * self.lanes).max(LINE / self.bytes)
    }

    /// What a block's columns should be a multiple of.
    fn column_unit(self, lanes: Lanes) -> usize {
        if lanes == Lanes::Columns { WIDEST } else { 1 }
    }
}
