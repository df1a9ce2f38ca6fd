//! The variant for a reduction with too few results to keep the threads or the lanes busy.

use super::{columns, estimate, hoist, lanes, launch};
use crate::ir::{Builder, Func, Prim, Stmt, Value};
use crate::plan::{Nest, Step};
use crate::schedule::{on_host, split};

/// Fewer rows than this are cut into chunks, if each chunk gets `CHUNK_WORK`.
const FEW_ROWS: i64 = 16;
const CHUNK_WORK: i64 = 1 << 18;
const MOST_CHUNKS: i64 = 128;
/// Fewer columns than this leave most lanes idle. They take turns on a chunk while it is cached.
const FEW_COLUMNS: i64 = 12;
const MOST_CHUNKS_OF_COLUMNS: i64 = 4096;

/// The host's test for the variant, and its steps. The body has one loop.
pub fn variant(func: &mut Func, nest: &Nest, steps: &mut Vec<Step>) -> Option<(Value, Vec<Step>)> {
    let is_across = columns::suit(func, nest);
    let count = if is_across { for_columns } else { for_rows };
    let (chunks, condition) = on_host(func, steps, |host| count(host, nest));
    let (partials, mut nests) = split::across(func, nest, chunks)?;
    if is_across {
        let grid = &mut nests[0].grid;
        grid[nest.grid.len() - 1..].reverse();
    }

    let alloc = |&buffer| Step::Host(Stmt::Alloc { buffer, zeroed: false });
    let mut chunked: Vec<_> = partials.iter().map(alloc).collect();
    for (phase, own) in nests.iter().enumerate() {
        let mut kernel = hoist(func, own);
        kernel.notes.push(match (phase, is_across) {
            (0, false) => "rows cut into chunks",
            (0, true) => "columns cut into chunks",
            _ => "totals of the chunks",
        });
        // The totals of a few rows are not worth vector code.
        chunked.extend(launch(func, kernel, if phase == 0 { nest } else { own }, phase == 0));
        if let Some(Step::Cpu(launch)) = chunked.last_mut().filter(|_| is_across && phase == 0) {
            lanes::give_to_strided_folds(func, launch);
        }
    }
    chunked.extend(partials.into_iter().map(Step::Free));
    Some((condition, chunked))
}

/// The number of chunks, and whether to use them.
fn for_rows(host: &mut Builder, nest: &Nest) -> (Value, Value) {
    let rows = host.product(nest.grid.iter().map(|&(_, extent)| extent));
    let work = estimate::work(host, &nest.body);
    let chunks = host.with(Prim::Div, work, CHUNK_WORK);
    let tests = [host.with(Prim::Lt, rows, FEW_ROWS), host.with(Prim::Gt, chunks, 1)];
    (host.with(Prim::Min, chunks, MOST_CHUNKS), host.prim(Prim::And, tests))
}

fn for_columns(host: &mut Builder, nest: &Nest) -> (Value, Value) {
    let columns = host.product(nest.grid.last().map(|&(_, extent)| extent));
    let work = estimate::work(host, &nest.body);
    let work = host.saturating_mul(work, columns);
    let chunks = host.with(Prim::Div, work, CHUNK_WORK / 4);
    let chunks = host.with(Prim::Max, chunks, 1);
    let chunks = host.with(Prim::Min, chunks, MOST_CHUNKS_OF_COLUMNS);
    (chunks, host.with(Prim::Lt, columns, FEW_COLUMNS))
}
