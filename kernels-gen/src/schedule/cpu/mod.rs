//! Schedules a nest for the CPU: which loops the threads share, and which take the SIMD lanes.
//!
//! No choice that changes the order of a sum depends on the number of threads.

mod accumulate;
mod cache;
mod columns;
mod estimate;
mod lanes;
mod short_rows;
mod tiles;

use std::collections::BTreeSet;

pub use cache::Lookahead;
pub use lanes::LONGEST_ROW;

use super::analysis::owners;
use super::{on_host, split, unit};
use crate::ir::{Block, Builder, Extent, Func, Loop, Prim, Range, Stmt, Ty, Value};
use crate::plan::{Argument, Nest, Step};
use crate::simplify::{Stage, number, sink};

/// Positions of a pointwise loop that one thread takes at least.
const PIECE: i64 = 2048;
/// Fewer rows than this are cut into chunks, if each chunk gets `CHUNK_WORK`.
const FEW_ROWS: i64 = 16;
const CHUNK_WORK: i64 = 1 << 18;
const MOST_CHUNKS: i64 = 128;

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
    pub lookahead: Option<Lookahead>,
}

#[derive(Clone, Debug)]
pub struct Kernel {
    /// Runs once in each task.
    pub prologue: Block,
    /// The threads share these loops, as one.
    pub grid: Vec<(Value, Extent)>,
    pub body: Block,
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

/// Finds work that threads can share.
fn share(func: &mut Func, nest: &Nest) -> Vec<Step> {
    if owners(nest).values().any(|owned| owned.len() < nest.grid.len()) {
        return accumulate::schedule(func, nest);
    }
    let phases = nest.body.iter().filter(|stmt| stmt.has_loop()).count();
    let mut steps = Vec::new();
    if phases == 1 && !columns::suit(func, nest) {
        let (chunks, condition) = on_host(func, &mut steps, |host| {
            let (rows, work) = (
                host.product(nest.grid.iter().map(|&(_, extent)| extent)),
                estimate::work(host, &nest.body),
            );
            let chunks = host.with(Prim::Div, work, CHUNK_WORK);
            let tests = [host.with(Prim::Lt, rows, FEW_ROWS), host.with(Prim::Gt, chunks, 1)];
            (host.with(Prim::Min, chunks, MOST_CHUNKS), host.prim(Prim::And, tests))
        });
        if let Some((partials, nests)) = split::across(func, nest, chunks) {
            let mut chunked: Vec<_> = partials
                .iter()
                .map(|&buffer| Step::Host(Stmt::Alloc { buffer, zeroed: false }))
                .collect();
            let original = nest;
            for (phase, nest) in nests.iter().enumerate() {
                let mut kernel = hoist(func, nest);
                kernel.notes.push(if phase == 0 {
                    "rows cut into chunks"
                } else {
                    "totals of the chunks"
                });
                // The totals of a few rows are not worth vector code.
                chunked.extend(launch(
                    func,
                    kernel,
                    if phase == 0 { original } else { nest },
                    phase == 0,
                ));
            }
            chunked.extend(partials.into_iter().map(Step::Free));
            steps.push(Step::If { condition, arms: [chunked, independent(func, nest)] });
            return steps;
        }
    }
    independent(func, nest)
}

/// Schedules a nest whose positions can run in any order.
fn independent(func: &mut Func, nest: &Nest) -> Vec<Step> {
    let mut steps = Vec::new();
    let kernel = match nest.grid.split_last() {
        Some((&(var, extent), outer)) if !nest.body.iter().any(Stmt::has_loop) => {
            let (size, pieces) = on_host(func, &mut steps, |host| {
                let (size, piece) = (host.size(extent), host.int(PIECE));
                (size, host.div_ceil(size, piece))
            });
            let mut builder = Builder::new(func);
            let piece = builder.func.new_value(Ty::I64, Some("piece"));
            let length = builder.int(PIECE);
            let range = block_of(&mut builder, piece, length, size);
            builder.push(Stmt::For(Loop {
                var,
                range,
                body: nest.body.clone(),
                folds: Vec::new(),
            }));
            let pieces = Nest {
                grid: outer.iter().copied().chain([(piece, Extent::Value(pieces))]).collect(),
                body: builder.take(),
            };
            hoist(func, &pieces)
        }
        _ if columns::suit(func, nest) => {
            let kernel = hoist(func, nest);
            columns::tile(func, kernel, &mut steps)
        }
        _ => {
            let kernel = hoist(func, nest);
            if let Some((condition, short)) = short_rows::variant(func, nest, &mut steps) {
                let arms = [short, kernel].map(|kernel| launch(func, kernel, nest, true));
                steps.push(Step::If { condition, arms });
                return steps;
            }
            kernel
        }
    };
    steps.extend(launch(func, kernel, nest, true));
    steps
}

/// The block number `at` of `0..size`.
fn block_of(builder: &mut Builder, at: Value, length: Value, size: Value) -> Range {
    let start = builder.prim(Prim::Mul, [at, length]);
    let end = builder.prim(Prim::Add, [start, length]);
    Range::Span(start, builder.prim(Prim::Min, [end, size]))
}

/// Moves each scalar out of the loops that do not change it.
fn hoist(func: &mut Func, nest: &Nest) -> Kernel {
    let mut block = number(func, nest.to_block(), Stage::Scheduled);
    sink(&mut block, &[]);
    let mut kernel = Kernel {
        prologue: Vec::new(),
        grid: nest.grid.clone(),
        body: Vec::new(),
        notes: Vec::new(),
    };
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
fn launch(func: &mut Func, kernel: Kernel, source: &Nest, vectorise: bool) -> Vec<Step> {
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
            lookahead: cache::lookahead(host.func, &kernel)
                .filter(|ahead| lanes.contains(&ahead.during)),
            has_long_chains: lanes::has_long_chains(source),
            kernel,
            lanes,
            rows,
            work,
            streams,
        }
    });
    steps.push(Step::Cpu(Box::new(launch)));
    steps
}
