//! Runs a grid: its blocks one after another, and each block's warps from barrier to barrier, in shuffled orders.

mod access;
mod collective;
mod copies;
mod ordering;
mod shadow;
mod traffic;
mod warp;

use self::access::Buffer;
use self::ordering::Ordering;
use self::shadow::Shadow;
use self::warp::Warp;
use crate::counters::{self, Counters};
use crate::error::{Error, Result, Status};
use crate::limits::WARP_SIZE;
use crate::memory::Bytes;
use crate::program::{Kernel, Mask, Op, Preset, Row, lanes, packed_size, select};
use crate::random::Random;
use crate::settings;

/// The widest access, and so the strictest alignment.
const MAX_ACCESS_BYTES: usize = 16;
/// Keeps the table of the shuffled order small, and the threads' numbers within 32 bits.
const MAX_BLOCKS: u64 = 1 << 24;

/// A launch's shape, already checked against the device's limits.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: usize,
}

pub(crate) fn volume(extent: [u32; 3]) -> u64 {
    extent.iter().fold(1, |all, &size| all.saturating_mul(size.into()))
}

fn coordinates(linear: u32, [x, y, _]: [u32; 3]) -> [u32; 3] {
    [linear % x, linear / x % y, linear / x / y]
}

/// What a warp keeps while it lives. A finished warp hands it on, which keeps it in the host's cache.
#[derive(Default)]
struct Storage {
    rows: Vec<Row>,
    local: Bytes,
}

/// The state of one launch.
///
/// A thread's number is its block's place in the run order times `threads_per_block`, plus its place in the block.
struct Launch<'a> {
    kernel: &'a Kernel,
    shape: Shape,
    /// Rounded up to whole warps.
    threads_per_block: u32,
    block_order: Vec<u32>,
    random: Random,
    step_limit: u64,
    /// Warp instructions that the current block has executed.
    steps: u64,
    params: Bytes,
    shared: Bytes,
    shared_shadow: Shadow,
    buffers: Vec<Buffer>,
    ordering: Ordering,
    spare_storage: Vec<Storage>,
    counters: Counters,
}

/// Runs `kernel` to its end or its first fault. `params` is laid out as `kernel.params` says.
pub(crate) fn launch(kernel: &Kernel, shape: Shape, params: Bytes) -> Result<()> {
    let blocks = volume(shape.grid);
    let threads_per_block = volume(shape.block).next_multiple_of(WARP_SIZE as u64);
    if blocks > MAX_BLOCKS || blocks * threads_per_block > u32::MAX.into() {
        let text = format!(
            "kernel `{}`: a grid of {blocks} blocks is legal, but too large to simulate",
            kernel.name
        );
        return Err(Status::NotSupported.because(text));
    }
    let mut random = settings::next_schedule()?;
    let mut block_order: Vec<u32> = (0..blocks as u32).collect();
    random.shuffle(&mut block_order);
    let mut launch = Launch {
        kernel,
        shape,
        threads_per_block: threads_per_block as u32,
        block_order,
        random,
        step_limit: settings::step_limit(),
        steps: 0,
        params,
        shared: Bytes::new(dynamic_shared_start(kernel) + shape.dynamic_shared)?,
        shared_shadow: Shadow::default(),
        buffers: Vec::new(),
        ordering: Ordering::new(threads_per_block as u32),
        spare_storage: Vec::new(),
        counters: Counters::default(),
    };
    let outcome = (0..blocks as u32).try_for_each(|position| launch.run_block(position));
    launch.counters.buffers = launch.buffers.into_iter().map(|buffer| buffer.counters).collect();
    counters::count_launch(launch.counters);
    outcome
}

fn dynamic_shared_start(kernel: &Kernel) -> usize {
    packed_size(&kernel.shared).next_multiple_of(MAX_ACCESS_BYTES)
}

fn local_frame_size(kernel: &Kernel) -> usize {
    packed_size(&kernel.locals).next_multiple_of(MAX_ACCESS_BYTES)
}

impl Launch<'_> {
    fn run_block(&mut self, position: u32) -> Result<()> {
        let first_thread = position * self.threads_per_block;
        let threads = volume(self.shape.block) as u32;
        self.steps = 0;
        self.shared.forget();
        self.shared_shadow.clear();
        self.ordering.begin_block(first_thread);
        let new_warp = |start: u32| {
            Warp::new(
                first_thread + start,
                select(Mask::MAX, |lane| start + (lane as u32) < threads),
            )
        };
        let mut warps: Vec<Warp> = (0..threads).step_by(WARP_SIZE).map(new_warp).collect();
        loop {
            self.random.shuffle(&mut warps);
            for warp in warps.iter_mut().filter(|warp| warp.can_run()) {
                if warp.storage.rows.is_empty() {
                    warp.storage = self.storage_for(warp.first_thread)?;
                }
                self.run_warp(warp)?;
                if warp.live == 0 {
                    self.spare_storage.push(std::mem::take(&mut warp.storage));
                }
            }
            if warps.iter().all(|warp| warp.live == 0) {
                return Ok(());
            }
            if !warps.iter().any(Warp::can_run) {
                self.release_barrier(&mut warps, threads)?;
            }
        }
    }

    fn storage_for(&mut self, first_thread: u32) -> Result<Storage> {
        let kernel = self.kernel;
        let spare = self.spare_storage.pop();
        let is_new = spare.is_none();
        let mut storage = match spare {
            Some(storage) => storage,
            None => Storage {
                rows: vec![[0; WARP_SIZE]; kernel.register_count],
                local: Bytes::new(WARP_SIZE * local_frame_size(kernel))?,
            },
        };
        storage.local.forget();
        let (block_index, in_block) =
            (self.block_index(first_thread), first_thread % self.threads_per_block);
        for &(register, preset) in &kernel.presets {
            let each_lane =
                |value: &dyn Fn(u32) -> u32| std::array::from_fn(|lane| value(lane as u32).into());
            storage.rows[register] = match preset {
                Preset::ThreadIndex(axis) => {
                    each_lane(&|lane| coordinates(in_block + lane, self.shape.block)[axis])
                }
                Preset::BlockIndex(axis) => [block_index[axis].into(); WARP_SIZE],
                Preset::Warp => [u64::from(in_block) / WARP_SIZE as u64; WARP_SIZE],
                _ if !is_new => continue,
                Preset::Lane => each_lane(&|lane| lane),
                Preset::Constant(value) => [value; WARP_SIZE],
                Preset::BlockSize(axis) => [self.shape.block[axis].into(); WARP_SIZE],
                Preset::GridSize(axis) => [self.shape.grid[axis].into(); WARP_SIZE],
                Preset::DynamicSharedSize => [self.shape.dynamic_shared as u64; WARP_SIZE],
                Preset::Param { index, offset, size } => {
                    [self.params.load(kernel.params[index].offset + offset, size).0; WARP_SIZE]
                }
            };
        }
        Ok(storage)
    }

    /// With nothing left that can run, every thread must be waiting at one and the same barrier.
    fn release_barrier(&mut self, warps: &mut [Warp], threads: u32) -> Result<()> {
        warps.sort_by_key(|warp| warp.first_thread);
        for warp in warps.iter() {
            self.check_no_lane_is_stranded(warp)?;
        }
        let mut waiting = warps
            .iter()
            .flat_map(|warp| warp.at_barrier.iter().map(|path| (warp.thread(path.mask), path.pc)));
        let Some((thread, pc)) = waiting.next() else { return Ok(()) };
        let exited = warps.iter().find(|warp| warp.live != warp.present);
        let absent = match (exited, waiting.find(|(_, other_pc)| *other_pc != pc)) {
            (Some(warp), _) => {
                Some((warp.thread(warp.present & !warp.live), "has exited".to_string()))
            }
            (_, Some((other, pc))) => {
                Some((other, format!("waits at another, on line {}", self.kernel.code[pc].line)))
            }
            _ => None,
        };
        if let Some((other, whereabouts)) = absent {
            let text = format!("divergent barrier: {} {whereabouts}", self.name_thread(other));
            return Err(self.fault(Status::LaunchFailed, thread, pc, &text));
        }

        if let Op::Barrier(Some(reduction)) = &self.kernel.code[pc].op {
            let count = warps
                .iter()
                .map(|warp| warp.where_true(reduction.predicate, warp.live).count_ones())
                .sum();
            let value = (reduction.reduce)(count, threads);
            for warp in warps.iter_mut() {
                lanes(warp.live).for_each(|lane| warp.storage.rows[reduction.result][lane] = value);
            }
        }
        self.ordering.block_barrier();
        for warp in warps {
            warp.at_barrier.clear();
            warp.resume(pc + 1, warp.live);
        }
        Ok(())
    }

    fn block_index(&self, thread: u32) -> [u32; 3] {
        coordinates(self.block_order[(thread / self.threads_per_block) as usize], self.shape.grid)
    }

    fn name_thread(&self, thread: u32) -> String {
        let [x, y, z] = coordinates(thread % self.threads_per_block, self.shape.block);
        let [block_x, block_y, block_z] = self.block_index(thread);
        format!("thread ({x}, {y}, {z}) of block ({block_x}, {block_y}, {block_z})")
    }

    #[cold]
    fn fault(&self, status: Status, thread: u32, pc: usize, text: &str) -> Error {
        let line = self.kernel.code[pc].line;
        let quoted = self.kernel.source.lines().nth(line as usize - 1).unwrap_or_default();
        let quoted = quoted.split_whitespace().collect::<Vec<_>>().join(" ");
        let (kernel, thread) = (&self.kernel.name, self.name_thread(thread));
        status.because(format!("kernel `{kernel}`, {thread}: {text} (PTX line {line}: `{quoted}`)"))
    }
}
