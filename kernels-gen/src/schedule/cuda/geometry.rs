//! The host's arithmetic that fits a kernel to its sizes: pack width, team size, blocks and memory.

use std::collections::{BTreeMap, BTreeSet};

use super::arguments::arguments;
use super::facts::Facts;
use super::kernel::{
    Arena, Geometry, Kernel, Launch, Layout, Length, MOST_THREADS, Op, Owner, PATCH, Packing,
    RegisterId, Sweep, for_each_op, has_loop,
};
use crate::ir::{BufferId, Builder, DType, Extent, Prim, Query, Range, Ty, Value};

/// The threads of a block, unless a team needs more.
const THREADS: i64 = 256;
const WARP: i64 = 32;
/// The threads that keep one multiprocessor busy.
const RESIDENT_THREADS: i64 = 2048;
/// The elements of a row that a thread takes before its team grows.
const THREAD_ELEMENTS: i64 = 32;
/// Blocks for each multiprocessor: enough to even out the last wave.
const BLOCKS: i64 = 32;
/// Fewer chunks than this gain less than their launches cost.
const LEAST_CHUNKS: i64 = 4;
/// The team that a loop may get whose length only the data settles.
const UNKNOWN_LENGTH: i64 = 128;
/// A window of up to this length is best left to one thread, whose neighbours read the next elements.
const SHORT_WINDOW: i64 = 16;
/// The bytes of shared memory that leave room for reductions below the limit of 48 KiB.
const SHARED_BYTES: i64 = 24 << 10;
/// The bytes that a launch may allocate for all of its blocks, unless one block needs more.
const SCRATCH_BYTES: i64 = 256 << 20;
/// Counts below 2 to this power leave a 32-bit loop counter room for its last step.
const NARROW_BITS: i64 = 30;

/// Writes the host's statements for one kernel.
pub struct Fitting<'a, 'f> {
    pub host: &'a mut Builder<'f>,
    pub facts: &'a Facts,
    pub kernel: &'a Kernel,
    /// The length of the loops whose bounds the host does not have, where the caller knows it.
    pub span_length: Option<Value>,
}

/// How to cut each row for several teams.
pub struct Chunks {
    pub count: Value,
    pub length: Value,
    /// Whether that is worth the further launches.
    pub pays: Value,
}

/// How a block's threads form teams.
struct Teams {
    size: Value,
    threads: Value,
}

impl<'a> Fitting<'a, '_> {
    fn sweeps(&self) -> Vec<&'a Sweep> {
        let mut sweeps = Vec::new();
        for_each_op(&self.kernel.body, &mut |op| {
            if let Op::Sweep(sweep) = op {
                sweeps.push(&**sweep);
            }
        });
        sweeps
    }

    fn rows(&mut self) -> Value {
        self.host.product(self.kernel.grid.iter().map(|&(_, extent)| extent))
    }

    /// The iterations of the longest sweep, and whether that is only a guess.
    fn length(&mut self) -> (Value, bool) {
        let (mut shapes, mut is_guess) = (BTreeSet::new(), false);
        for sweep in self.sweeps() {
            let last = match (sweep.range, self.span_length) {
                (Range::Over(extent), _) => extent,
                (Range::Span(..), Some(length)) => Extent::Value(length),
                (Range::Span(start, end), None) => {
                    match [start, end].map(|end| self.on_host(end)) {
                        [Some(start), Some(end)] => {
                            Extent::Value(self.host.prim(Prim::Sub, [end, start]))
                        }
                        _ => {
                            is_guess = true;
                            let window = self.window_length(sweep);
                            window.map_or(Extent::Literal(UNKNOWN_LENGTH), Extent::Value)
                        }
                    }
                }
            };
            shapes.insert(sweep.outer.iter().map(|axis| axis.1).chain([last]).collect::<Vec<_>>());
        }
        let mut longest = self.host.int(1);
        for shape in shapes {
            let length = self.host.product(shape);
            longest = self.host.prim(Prim::Max, [longest, length]);
        }
        (longest, is_guess)
    }

    fn window_length(&mut self, sweep: &Sweep) -> Option<Value> {
        let length = self.on_host(self.facts.window_length(sweep.range)?)?;
        Some(self.host.with(Prim::Max, length, 0))
    }

    fn on_host(&mut self, value: Value) -> Option<Value> {
        let literal = self.facts.literal(value).map(|literal| self.host.int(literal));
        literal.or(self.facts.is_host(value).then_some(value))
    }

    /// `None` for rows that are surely short, or whose length the host does not know.
    pub fn chunks(&mut self) -> Option<Chunks> {
        let is_short = |sweep: &&Sweep| {
            sweep.outer.is_empty() && matches!(sweep.range, Range::Over(Extent::Literal(..=1024)))
        };
        let (length, is_guess) = self.length();
        if is_guess || self.sweeps().iter().all(is_short) {
            return None;
        }
        let (rows, team) = (self.rows(), self.largest_team());
        let host = &mut *self.host;
        let processors = host.query(Query::Processors);
        let threads = host.with(Prim::Mul, processors, RESIDENT_THREADS);
        let teams = host.prim(Prim::Div, [threads, team]);
        let rows = host.with(Prim::Max, rows, 1);
        let useful = host.prim(Prim::Div, [teams, rows]);
        let shortest = host.with(Prim::Mul, team, THREAD_ELEMENTS / 2);
        let possible = host.prim(Prim::Div, [length, shortest]);
        let count = host.prim(Prim::Min, [useful, possible]);
        let count = host.with(Prim::Max, count, 1);
        let pays = host.with(Prim::Ge, count, LEAST_CHUNKS);
        Some(Chunks { count, length: host.prim(Prim::PartCount, [length, count]), pays })
    }

    /// The largest team that the layout allows.
    fn largest_team(&mut self) -> Value {
        let most = self.host.int(MOST_THREADS);
        if self.kernel.layout != Layout::Columns {
            return most;
        }
        let columns = self.least_columns();
        self.host.prim(Prim::Div, [most, columns])
    }

    /// How many neighbouring columns a block takes at least, so that its accesses fill sectors.
    fn least_columns(&mut self) -> Value {
        let run = self.kernel.grid.last().map_or(Extent::Literal(1), |&(_, extent)| extent);
        let run = self.host.size(run);
        let most = self.host.int(if self.kernel.held.is_some() { WARP / 2 } else { WARP });
        power_of_two(self.host, run, most)
    }

    /// The bytes of the widest element that the kernel packs.
    fn widest_element(&mut self) -> Option<Value> {
        let types = self.kernel.packed_types(self.host.func).into_iter();
        let bytes: Vec<_> =
            types.map(|(ty, computed)| element_bytes(self.host, ty, computed)).collect();
        self.host.combine(Prim::Max, bytes)
    }

    /// The elements of a row that one thread takes. The prelude's `slots` must agree.
    fn thread_elements(&mut self, width: Value) -> Value {
        let (Some((_, elements)), Some(bytes)) = (self.kernel.held, self.widest_element()) else {
            return self.host.int(THREAD_ELEMENTS);
        };
        let is_scalar = self.host.with(Prim::Eq, width, 1);
        let [half, whole] = [2, 4].map(|bytes| self.host.int(elements * bytes));
        let budget = self.host.select(is_scalar, half, whole);
        let bytes = self.host.with(Prim::Max, bytes, 4);
        self.host.prim(Prim::Div, [budget, bytes])
    }

    /// Whether the largest team has registers for a row of `extent`.
    pub fn holds(&mut self, extent: Extent) -> Value {
        let width = self.width();
        let (team, elements) = (self.largest_team(), self.thread_elements(width));
        let (length, room) = (self.host.size(extent), self.host.prim(Prim::Mul, [team, elements]));
        self.host.prim(Prim::Le, [length, room])
    }

    /// The elements of a pack: 1 unless sizes and addresses allow the prelude's `width`.
    fn width(&mut self) -> Value {
        let one = self.host.int(1);
        let Some(bytes) = self.kernel.has_packs().then(|| self.widest_element()).flatten() else {
            return one;
        };
        let access = self.host.int(16);
        let width = self.host.prim(Prim::Div, [access, bytes]);
        let width = self.host.with(Prim::Min, width, self.kernel.widest_pack());

        // Each line of elements, as the extents around it and its own, should start a pack.
        let (mut buffers, mut whole, mut lines) =
            (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for sweep in self.sweeps() {
            let transfers = sweep.before.iter().chain(&sweep.after).filter_map(|op| match op {
                Op::Transfer(transfer) => Some(transfer),
                _ => None,
            });
            let is_packed =
                |id: RegisterId| !matches!(self.kernel.registers[id.0].length, Length::Fixed(_));
            let accesses: Vec<_> =
                transfers.filter(|at| is_packed(at.register)).map(|at| &at.access).collect();
            buffers.extend(accesses.iter().map(|access| access.buffer));
            let extents =
                |axes: &[(Value, Extent)]| axes.iter().map(|axis| axis.1).collect::<Vec<_>>();
            match (sweep.packing, sweep.range) {
                (Packing::One, _) => {}
                (Packing::Ragged, Range::Over(last)) => {
                    lines.insert([extents(&sweep.around()), vec![last]].concat());
                }
                (_, Range::Over(last)) => _ = whole.insert(last),
                (_, Range::Span(..)) => lines.extend(accesses.iter().map(|at| extents(&at.index))),
            }
        }
        let mut tests = Vec::new();
        for buffer in buffers {
            let is_own = self.kernel.scratch.contains_key(&buffer)
                || self.kernel.partials.iter().any(|partial| partial.parts == buffer);
            if !is_own && !self.host.func.is_list(buffer) {
                tests.push(self.host.query(Query::Aligned(buffer)));
            }
        }
        tests.extend(whole.into_iter().map(|extent| divides(self.host, width, extent)));
        for line in lines {
            let Some((&last, around)) = line.split_last() else { continue };
            if !around.is_empty() && !line.iter().any(|&extent| self.host.func.is_ragged(extent)) {
                let count = self.host.product(around.iter().copied());
                let is_alone = self.host.with(Prim::Eq, count, 1);
                let is_even = divides(self.host, width, last);
                tests.push(self.host.prim(Prim::Or, [is_alone, is_even]));
            }
        }
        // Kernels that were compiled ahead of time may lack the rarest mode.
        let (is_wide, has_mode) = (self.is_wide(), self.host.query(Query::WidePacks));
        let is_narrow = self.host.prim(Prim::Not, [is_wide]);
        tests.push(self.host.prim(Prim::Or, [is_narrow, has_mode]));
        match self.host.combine(Prim::And, tests) {
            Some(allowed) => self.host.select(allowed, width, one),
            None => width,
        }
    }

    /// Whether a count or an offset needs more than 32 bits.
    fn is_wide(&mut self) -> Value {
        let extents = |axes: &[(Value, Extent)]| axes.iter().map(|axis| axis.1).collect::<Vec<_>>();
        let mut shapes = BTreeSet::from([extents(&self.kernel.grid)]);
        for_each_op(&self.kernel.body, &mut |op| match op {
            Op::For { range: Range::Over(extent), .. } => _ = shapes.insert(vec![*extent]),
            Op::Sweep(sweep) => {
                if let Range::Over(last) = sweep.range {
                    let padding = Vec::from_iter(sweep.across.map(|_| Extent::Literal(PATCH)));
                    shapes.insert([extents(&sweep.around()), vec![last], padding].concat());
                }
            }
            // The items of lists always have 64-bit offsets.
            _ => {
                let access = op.access().filter(|(at, _)| !self.host.func.is_list(at.buffer));
                shapes.extend(access.map(|(access, _)| extents(&access.index)));
            }
        });
        shapes.remove(&Vec::new());
        let counts: Vec<_> = shapes.into_iter().map(|shape| self.host.product(shape)).collect();
        let largest = self.host.combine(Prim::Max, counts).unwrap_or_else(|| self.host.int(0));
        self.host.with(Prim::Ge, largest, 1 << NARROW_BITS)
    }

    fn teams(&mut self, rows: Value, width: Value) -> Teams {
        let kernel = self.kernel;
        let (length, is_guess) = self.length();
        let (largest, elements) = (self.largest_team(), self.thread_elements(width));
        let columns = (kernel.layout == Layout::Columns).then(|| self.least_columns());
        let slides = self.sweeps().iter().all(|it| self.facts.window_length(it.range).is_some());
        let host = &mut *self.host;

        let processors = host.query(Query::Processors);
        let busy = host.with(Prim::Mul, processors, RESIDENT_THREADS / 2);
        let rows = host.with(Prim::Max, rows, 1);
        let mut wishes = vec![host.prim(Prim::Div, [busy, rows])];
        if kernel.held.is_some() || (kernel.layout == Layout::Rows && !is_guess) {
            wishes.push(host.prim(Prim::PartCount, [length, elements]));
        }
        // A warp's access should cover whole lines of the cache.
        let warp = host.int(WARP);
        match columns {
            Some(columns) => wishes.push(host.prim(Prim::Div, [warp, columns])),
            None if kernel.layout == Layout::Rows => {
                let lanes = host.prim(Prim::Div, [warp, width]);
                let mut lanes = host.with(Prim::Max, lanes, WARP / 4);
                if slides {
                    let (is_short, one) = (host.with(Prim::Le, length, SHORT_WINDOW), host.int(1));
                    lanes = host.select(is_short, one, lanes);
                }
                wishes.push(lanes);
            }
            None => {}
        }
        let wish = host.combine(Prim::Max, wishes).unwrap_or(warp);
        let packs = host.prim(Prim::PartCount, [length, width]);
        let wish = host.prim(Prim::Min, [wish, packs]);
        let size = power_of_two(host, wish, largest);

        if kernel.sums_in_memory() {
            let size = host.with(Prim::Max, size, WARP);
            return Teams { size, threads: size };
        }
        let least = if kernel.partials.is_empty() { THREADS } else { MOST_THREADS };
        let needed = columns.map_or(size, |columns| host.prim(Prim::Mul, [size, columns]));
        let mut threads = host.with(Prim::Max, needed, least);
        if !kernel.lockstep {
            // A team beyond a warp meets at the block's barrier, so it must be the whole block.
            let is_large = host.with(Prim::Gt, size, WARP);
            threads = host.select(is_large, size, threads);
        }
        Teams { size, threads }
    }

    /// The work of the one sweep of a kernel without teams, in packs.
    fn packs(&mut self, width: Value) -> Value {
        let mut packs = self.host.int(1);
        for sweep in self.sweeps() {
            let (_, mut last) = self.host.ends(sweep.range);
            if sweep.packing != Packing::One {
                last = self.host.prim(Prim::PartCount, [last, width]);
            }
            if let Some((_, across)) = sweep.across {
                let across = self.host.size(across);
                let padded = self.host.with(Prim::Add, across, PATCH - 1);
                let padded = self.host.with(Prim::And, padded, -PATCH);
                last = self.host.saturating_mul(last, padded);
            }
            packs = self
                .host
                .product(sweep.outer.iter().map(|axis| axis.1).chain([Extent::Value(last)]));
        }
        packs
    }

    /// Lays out a block's local buffers. Also returns the bytes that they take.
    fn slices(
        &mut self,
        threads: Value,
        teams: Value,
    ) -> (BTreeMap<BufferId, (Value, Value)>, Value) {
        let host = &mut *self.host;
        let (mut slices, mut end) = (BTreeMap::new(), host.int(0));
        for (&buffer, &owner) in &self.kernel.scratch {
            let element = Extent::Value(element_bytes(host, host.func[buffer].ty, true));
            let bytes = host.product([host.func[buffer].shape.clone(), vec![element]].concat());
            let bytes = host.with(Prim::Add, bytes, 15);
            let bytes = host.with(Prim::And, bytes, !15);
            slices.insert(buffer, (end, bytes));
            let all =
                host.saturating_mul(bytes, if owner == Owner::Team { teams } else { threads });
            end = host.prim(Prim::Add, [end, all]);
            end = host.with(Prim::Min, end, 1 << 60);
        }
        (slices, end)
    }

    /// Fewer blocks if each needs so many bytes that together they would take too much.
    fn afford(&mut self, blocks: Value, bytes: Value, budget: i64) -> Value {
        let budget = self.host.int(budget);
        let most = self.host.prim(Prim::PartCount, [budget, bytes]);
        self.host.prim(Prim::Min, [blocks, most])
    }

    pub fn launch(mut self) -> Launch {
        let kernel = self.kernel;
        let (width, is_wide) = (self.width(), self.is_wide());
        let is_scalar = self.host.with(Prim::Eq, width, 1);
        let [zero, one, two] = [0, 1, 2].map(|word| self.host.int(word));
        let bits = [self.host.select(is_scalar, one, zero), self.host.select(is_wide, two, zero)];
        let mode = self.host.prim(Prim::Or, bits);

        let (work, team_size, threads, per_block) = if kernel.has_teams() {
            let rows = self.rows();
            let Teams { size, threads } = self.teams(rows, width);
            (rows, Some(size), threads, self.host.prim(Prim::Div, [threads, size]))
        } else {
            let (packs, mut threads) = (self.packs(width), self.host.int(THREADS));
            if has_loop(&kernel.body) {
                // Few threads with much to do each should still reach every multiprocessor.
                let processors = self.host.query(Query::Processors);
                let share = self.host.prim(Prim::Div, [packs, processors]);
                let share = self.host.with(Prim::Max, share, WARP);
                threads = power_of_two(self.host, share, threads);
            }
            (packs, None, threads, threads)
        };
        let per_processor = if kernel.partials.is_empty() {
            self.host.int(BLOCKS)
        } else {
            // Each block costs a row of every partial sum, so all of them run at once.
            let resident = self.host.int(RESIDENT_THREADS / 2);
            self.host.prim(Prim::Div, [resident, threads])
        };
        let processors = self.host.query(Query::Processors);
        let most = self.host.prim(Prim::Mul, [processors, per_processor]);
        let needed = self.host.prim(Prim::PartCount, [work, per_block]);
        let mut blocks = self.host.prim(Prim::Min, [needed, most]);
        for partial in kernel.partials.iter().filter(|partial| partial.register.is_none()) {
            let elements = self.host.product(partial.shape.iter().copied());
            blocks = self.afford(blocks, elements, SCRATCH_BYTES / 8);
        }

        let (mut shared_bytes, mut arena) = (zero, None);
        if !kernel.scratch.is_empty() {
            let (slices, bytes) = self.slices(threads, per_block);
            let fits = self.host.with(Prim::Le, bytes, SHARED_BYTES);
            let stride = self.host.select(fits, shared_bytes, bytes);
            shared_bytes = self.host.select(fits, bytes, shared_bytes);
            blocks = self.afford(blocks, stride, SCRATCH_BYTES);
            let shape = vec![Extent::Value(blocks), Extent::Value(stride)];
            let overflow = self.host.local("overflow", Ty::Fixed(DType::U8), shape);
            self.host.alloc(overflow, false);
            arena = Some(Arena { overflow, stride, slices });
        }
        let geometry = Geometry { mode, team_size, arena };
        Launch {
            name: String::new(),
            arguments: arguments(self.host.func, kernel, &geometry),
            blocks,
            threads,
            shared_bytes,
            kernel: kernel.clone(),
            geometry,
        }
    }
}

/// The bytes of an element as it is stored, or as it is computed with.
pub fn element_bytes(host: &mut Builder, ty: Ty, computed: bool) -> Value {
    let stored = host.query(Query::ElementBytes(ty));
    if !computed {
        return stored;
    }
    let (is_half, single) = (host.with(Prim::Eq, stored, 2), host.int(4));
    host.select(is_half, single, stored)
}

fn divides(host: &mut Builder, width: Value, extent: Extent) -> Value {
    let size = host.size(extent);
    let rest = host.prim(Prim::Rem, [size, width]);
    host.with(Prim::Eq, rest, 0)
}

/// The least power of two from `wish` up, but no more than `most`, which is one too.
fn power_of_two(host: &mut Builder, wish: Value, most: Value) -> Value {
    let wish = host.prim(Prim::Min, [wish, most]);
    host.prim(Prim::PowerOfTwo, [wish])
}
