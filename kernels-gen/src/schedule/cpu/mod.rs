//! Schedules a nest for the CPU: which loops the threads share, and which take the SIMD lanes.
//!
//! No choice that changes the order of a sum depends on the number of threads.

mod accumulate;
mod ahead;
mod cache;
mod chunks;
mod clear;
mod columns;
mod destinations;
mod estimate;
mod free_axis;
mod lanes;
mod pairs;
mod pointwise;
mod positions;
mod recurrences;
mod short_rows;
mod stages;
mod stretched;
mod tiles;
mod windows;

use std::collections::BTreeSet;

pub use cache::Fetch;
pub use clear::leave_zeros_to_kernels;
pub use columns::suit as suits_columns;
pub use lanes::LONGEST_ROW;

use super::analysis::owners;
use super::blocks::{block_of, each_block};
use super::{on_host, reuse, unit};
use crate::ir::{Block, BufferId, Extent, Func, Prim, Stmt, Value};
use crate::plan::{Argument, Nest, Step};
use crate::simplify::{Stage, number, sink};

/// A kernel and how it is called.
#[derive(Clone, Debug)]
pub struct Launch {
    pub name: String,
    pub arguments: Vec<Argument>,
    pub kernel: Kernel,
    /// The variables of the loops that run a vector at a time.
    pub lanes: BTreeSet<Value>,
    pub has_long_chains: bool,
    /// The host's values for the positions of the grid, the instructions that they take in all,
    /// and the bytes that each thread needs for the kernel's own buffers.
    pub rows: Value,
    pub work: Value,
    pub scratch: Value,
    /// Whether the results are too large to be of use in the cache.
    pub streams: Option<Value>,
    /// The buffers that it could clear itself.
    fills: Vec<clear::Fill>,
}

#[derive(Clone, Debug, Default)]
pub struct Kernel {
    /// Runs once in each task.
    pub prologue: Block,
    /// The threads share these loops, as one.
    pub grid: Vec<(Value, Extent)>,
    pub body: Block,
    pub fetches: Vec<Fetch>,
    /// Its own buffers that stand for a piece of a broadcast input.
    pub runs: Vec<BufferId>,
    /// Its own buffers whose rows have room for whole vectors, past the end of any loop along them.
    pub padded: Vec<BufferId>,
    /// What the choices were, in words.
    pub notes: Vec<&'static str>,
}

impl Launch {
    pub fn describe(&self) -> String {
        let threads = if self.kernel.grid.is_empty() { "one thread" } else { "threaded" };
        let lanes = match self.lanes.len() {
            0 => "scalar".to_owned(),
            1 => "1 vector loop".to_owned(),
            count => format!("{count} vector loops"),
        };
        [threads, &lanes]
            .into_iter()
            .chain(self.kernel.notes.iter().copied())
            .collect::<Vec<_>>()
            .join(", ")
    }
}

pub fn schedule(func: &mut Func, nest: &Nest) -> Vec<Step> {
    let Some((group, unit)) = unit::variant(func, nest) else { return share(func, nest) };
    let mut steps = Vec::new();
    let condition = on_host(func, &mut steps, |host| {
        let size = host.size(group);
        host.with(Prim::Eq, size, 1)
    });
    steps.push(Step::If { condition, arms: [share(func, &unit), share(func, nest)] });
    steps
}

/// Finds the loop that should take the lanes, where that is not the innermost.
fn share(func: &mut Func, nest: &Nest) -> Vec<Step> {
    let in_place = |func: &mut Func, nest: &Nest| {
        let with_taps = windows::taps_inside(nest);
        let sliding = with_taps.and_then(|nest| windows::schedule(func, &nest));
        (sliding.or_else(|| windows::schedule(func, nest)))
            .unwrap_or_else(|| share_as_written(func, nest))
    };
    free_axis::schedule(func, nest, in_place).unwrap_or_else(|| in_place(func, nest))
}

/// Finds work that threads can share.
fn share_as_written(func: &mut Func, nest: &Nest) -> Vec<Step> {
    if owners(nest).values().any(|owned| owned.len() < nest.grid.len()) {
        return accumulate::schedule(func, nest);
    }
    let phases = nest.body.iter().filter(|stmt| stmt.has_loop()).count();
    let mut steps = Vec::new();
    match (phases == 1).then(|| chunks::variant(func, nest, &mut steps)).flatten() {
        Some((condition, chunked)) => {
            steps.push(Step::If { condition, arms: [chunked, independent(func, nest)] });
            steps
        }
        None => independent(func, nest),
    }
}

/// Schedules a nest whose positions can run in any order.
fn independent(func: &mut Func, nest: &Nest) -> Vec<Step> {
    let mut steps = Vec::new();
    if columns::suit(func, nest) && nest.body.iter().any(Stmt::has_loop) {
        let kernel = hoist(func, nest);
        let kernel = columns::tile(func, kernel, &mut steps);
        steps.extend(launch(func, kernel, nest, true));
    } else if let Some((condition, short)) = short_rows::variant(func, nest, &mut steps) {
        steps.push(Step::If { condition, arms: [short, plainly(func, nest)] });
    } else {
        steps = plainly(func, nest);
    }
    steps
}

/// Likewise, with the lanes along the innermost loops.
fn plainly(func: &mut Func, nest: &Nest) -> Vec<Step> {
    if !nest.grid.is_empty() && !nest.body.iter().any(Stmt::has_loop) {
        return pointwise::schedule(func, &lanes::best_loop_last(func, nest));
    }
    let kernel = hoist(func, nest);
    launch(func, kernel, nest, true)
}

/// Moves each scalar out of the loops that do not change it.
fn hoist(func: &mut Func, nest: &Nest) -> Kernel {
    let mut block = number(func, nest.to_block(), Stage::Scheduled);
    sink(&mut block, &[]);
    // An input that is updated in place is gone after the store, so its loads may not sink past that.
    if reuse::reads_after_update(func, &block) {
        block = number(func, nest.to_block(), Stage::Scheduled);
    }
    let mut kernel = Kernel { grid: nest.grid.clone(), ..Kernel::default() };
    for (depth, &(var, _)) in nest.grid.iter().enumerate() {
        let Some(Stmt::For(each)) =
            block.pop_if(|last| last.as_loop().is_some_and(|each| each.var == var))
        else {
            // The loop did nothing that depends on it, and may as well be repeated.
            return Kernel { prologue: Vec::new(), body: nest.body.clone(), ..kernel };
        };
        if depth == 0 { &mut kernel.prologue } else { &mut kernel.body }.append(&mut block);
        block = each.body;
    }
    kernel.body.append(&mut block);
    kernel
}

/// The work is estimated from `source`, the nest that the kernel was made from.
fn launch(func: &mut Func, mut kernel: Kernel, source: &Nest, vectorise: bool) -> Vec<Step> {
    kernel.fetches.extend(cache::next_row(func, &kernel).unwrap_or_default());
    ahead::fetch_picked_rows(func, &mut kernel);
    let mut block = kernel.prologue.clone();
    block.extend(Nest { grid: kernel.grid.clone(), body: kernel.body.clone() }.to_block());
    let lanes = if vectorise { lanes::choose(func, &block, &kernel.grid) } else { BTreeSet::new() };
    let mut steps = Vec::new();
    let launch = on_host(func, &mut steps, |host| {
        let rows = host.product(kernel.grid.iter().map(|&(_, extent)| extent));
        let work = estimate::work(host, &source.to_block());
        let streams = cache::streams(host, source).filter(|_| !lanes.is_empty());
        let mut arguments = crate::plan::arguments(host.func, &block);
        arguments.extend(streams.map(Argument::Value));
        Launch {
            name: String::new(),
            arguments,
            scratch: estimate::scratch(host, &block),
            has_long_chains: lanes::has_long_chains(&block, &lanes),
            kernel,
            lanes,
            rows,
            work,
            streams,
            fills: Vec::new(),
        }
    });
    steps.push(Step::Cpu(Box::new(launch)));
    steps
}

/// A launch with vector loops, which `adjust` then has its say on.
fn launch_with(
    func: &mut Func,
    kernel: Kernel,
    source: &Nest,
    adjust: impl FnOnce(&mut Launch),
) -> Vec<Step> {
    let mut steps = launch(func, kernel, source, true);
    if let Some(Step::Cpu(launch)) = steps.last_mut() {
        adjust(launch);
    }
    steps
}
