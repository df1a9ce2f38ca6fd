//! What the host decides: whether to repack, how wide a tile is, and how the threads share the work.

use super::copies::Copy;
use super::find::FreeAxis;
use crate::ir::{Builder, Extent, Prim, Query, Range, Value};

/// A tile's width is a multiple of this, the lanes of the widest vector.
const LANES: i64 = 16;
/// The width at which positions that take long to compute no longer count.
const WIDE_TILE: i64 = 64;
/// The width for an axis that is contiguous already.
const WIDEST_TILE: i64 = 1024;
/// The elements that a task's copies should stay within, to be found in the last cache.
const CACHED_ELEMENTS: i64 = 2 << 20;
/// Copies of more elements would take too much memory.
const MOST_ELEMENTS: i64 = 3 << 22;
/// Copies of more elements leave the core's own caches, and need this many visits to each.
const NEAR_ELEMENTS: (i64, i64) = (1 << 20, 4);
/// The longest window whose own loop does not fill vectors well.
const LONGEST_WINDOW: i64 = 32;
/// The least work, in scalar instructions, that is worth a copy for another thread.
const TASK_WORK: i64 = 1 << 18;

/// Whether repacking pays. A result must not depend on the threads, so this does not.
pub fn repacking_pays(
    host: &mut Builder,
    axis: &FreeAxis,
    copies: &[Copy],
    outer: &[(Value, Extent)],
    is_tiled: bool,
) -> Value {
    // Without repacking, costly positions are still computed once for many lanes.
    let (fewest_lanes, guessed_length) = if axis.shares_much { (4, 2) } else { (6, 6) };
    let (size, mut visits) = (host.size(axis.extent), host.int(0));
    for loops in &axis.visits {
        let count = host.product(loops.iter().map(|range| match *range {
            Range::Over(extent) => extent,
            Range::Span(..) => Extent::Literal(guessed_length),
        }));
        visits = host.prim(Prim::Add, [visits, count]);
    }
    let (rows, parts) = (whole_rows(host, copies), host.product(outer.iter().map(|it| it.1)));
    let (copied, worth) = (host.saturating_mul(rows, parts), host.with(Prim::Mul, visits, 2));
    let width = if is_tiled { host.with(Prim::Min, size, LANES) } else { size };
    let all_rows = copies.iter().map(|copy| copy.rows);
    let all_rows = host.combine(Prim::Add, all_rows).unwrap_or(rows);
    let held = host.saturating_mul(all_rows, width);
    let needed = host.with(Prim::Mul, copied, NEAR_ELEMENTS.1);
    let is_far_worth_it =
        [host.with(Prim::Le, held, NEAR_ELEMENTS.0), host.prim(Prim::Le, [needed, visits])];
    let mut tests = vec![
        host.prim(Prim::Or, is_far_worth_it),
        host.with(Prim::Ge, size, fewest_lanes),
        host.prim(Prim::Le, [copied, worth]),
        host.with(Prim::Le, held, MOST_ELEMENTS),
    ];
    for &window in &axis.windows {
        let length = host.size(window);
        tests.push(host.with(Prim::Le, length, LONGEST_WINDOW));
    }
    host.combine(Prim::And, tests).unwrap_or_else(|| host.truth(true))
}

/// The rows of the copies that a task holds from its start to its end.
fn whole_rows(host: &mut Builder, copies: &[Copy]) -> Value {
    let rows = copies.iter().filter(|copy| copy.packing.rows.is_none()).map(|copy| copy.rows);
    host.combine(Prim::Add, rows).unwrap_or_else(|| host.int(0))
}

/// The host's values for how a kernel's work is cut up.
pub struct Division {
    pub width: Value,
    pub tiles: Value,
    /// The parts of another loop that the threads need besides.
    pub shares: Value,
}

pub fn divide(
    host: &mut Builder,
    axis: &FreeAxis,
    copies: &[Copy],
    outer: &[(Value, Extent)],
    (is_tiled, work): (bool, Value),
) -> Division {
    let (size, parts) = (host.size(axis.extent), host.product(outer.iter().map(|it| it.1)));
    let (threads, busy) =
        (host.query(Query::Processors), host.with(Prim::PartCount, work, TASK_WORK));
    let threads = host.prim(Prim::Min, [threads, busy]);
    let spare = host.prim(Prim::PartCount, [threads, parts]);
    let spare = host.with(Prim::Max, spare, 1);
    let mut width = size;
    if is_tiled {
        let widest = widest_tile(host, axis, copies);
        // Each thread gets as many tiles as the next.
        let tiles = host.prim(Prim::PartCount, [size, widest]);
        let tiles = next_multiple(host, tiles, spare);
        let (even, lanes) = (host.prim(Prim::PartCount, [size, tiles]), host.int(LANES));
        let even = next_multiple(host, even, lanes);
        width = host.prim(Prim::Min, [even, size]);
    }
    let (width, half) = (host.with(Prim::Max, width, 1), host.int(LANES / 2));
    let width = next_multiple(host, width, half);
    let tiles = host.prim(Prim::PartCount, [size, width]);
    let tiles = host.with(Prim::Max, tiles, 1);
    Division { width, tiles, shares: host.prim(Prim::PartCount, [spare, tiles]) }
}

fn widest_tile(host: &mut Builder, axis: &FreeAxis, copies: &[Copy]) -> Value {
    if axis.is_contiguous {
        return host.int(WIDEST_TILE);
    }
    if copies.is_empty() || !axis.shares_much {
        return host.int(LANES);
    }
    let (budget, rows) = (host.int(CACHED_ELEMENTS), whole_rows(host, copies));
    let cached = host.prim(Prim::PartCount, [budget, rows]);
    let cached = host.with(Prim::And, cached, -LANES);
    let cached = host.with(Prim::Max, cached, LANES);
    host.with(Prim::Min, cached, WIDE_TILE)
}

fn next_multiple(host: &mut Builder, count: Value, of: Value) -> Value {
    let parts = host.prim(Prim::PartCount, [count, of]);
    host.prim(Prim::Mul, [parts, of])
}
