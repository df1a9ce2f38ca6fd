//! How a kernel treats the cache: which results bypass it, and what is fetched ahead.

use std::collections::BTreeMap;

use super::Kernel;
use crate::ir::{
    BufferId, Builder, Expr, Func, Loop, Needs, Prim, Query, Range, Route, Stmt, Value, routes,
};
use crate::plan::Nest;
use crate::schedule::analysis::{Stride, Variation, access, cost, is_streamable};

/// A result of this many bytes would only push other data out of the cache.
const STREAM_BYTES: i64 = 12 << 20;
/// In a shorter run, too many cache lines are shared with the next unless it fills whole lines.
const STREAM_RUN_BYTES: i64 = 2048;
const LINE_BYTES: i64 = 64;
/// How many of its own elements ahead a tile of columns fetches.
const TILE_ELEMENTS_AHEAD: i64 = 512;
/// The last rows fetch past the end, so a tensor of few rows fetches nothing.
const ROWS_PER_WASTED_FETCH: i64 = 16;

/// The host's test for the results of `nest` to bypass the cache, if it has any that may.
pub fn streams(host: &mut Builder, nest: &Nest) -> Option<Value> {
    let block = nest.to_block();
    let is_result = |stmt: &Stmt| is_streamable(host.func, stmt);
    let mut runs = BTreeMap::new();
    for route in routes(&block, is_result) {
        let Some(store) = route.store() else { continue };
        let advances = |each: &Loop| {
            let variation = Variation::new(&each.body, each.var);
            variation.access_stride(host.func, store.buffer, &store.index) == Stride::Literal(1)
        };
        let run = route.loops().last().filter(|each| store.index.len() > 1 || advances(each));
        let run = run.map(|each| each.range);
        let own =
            route.loops().find(|each| store.index.last() == Some(&each.var)).map(|each| each.range);
        if let Some(Range::Over(run)) = own.or(run) {
            runs.insert(store.buffer, run);
        }
    }
    let tests: Vec<_> = runs
        .into_iter()
        .map(|(buffer, run)| {
            let width = host.query(Query::ElementBytes(host.func[buffer].ty));
            let sizes = [host.product(host.func[buffer].shape.clone()), host.size(run)];
            let [whole, run] = sizes.map(|elements| host.saturating_mul(elements, width));
            let spill = host.with(Prim::And, run, LINE_BYTES - 1);
            let shapes =
                [host.with(Prim::Ge, run, STREAM_RUN_BYTES), host.with(Prim::Eq, spill, 0)];
            let tests = [host.with(Prim::Ge, whole, STREAM_BYTES), host.prim(Prim::Or, shapes)];
            host.prim(Prim::And, tests)
        })
        .collect();
    host.combine(Prim::Or, tests)
}

/// Each turn of a vector loop asks for memory that the kernel will soon need.
#[derive(Clone, Debug)]
pub struct Fetch {
    /// The variable of that loop. The other values are visible at the end of its body.
    pub during: Value,
    pub buffer: BufferId,
    pub index: Vec<Value>,
    /// How many elements past the index, if not as many as the loop has positions.
    pub ahead: Option<Value>,
}

/// While a later pass over a row computes, it asks for what the first pass over the next will read.
pub fn next_row(func: &Func, kernel: &Kernel) -> Option<Vec<Fetch>> {
    let is_pass = |stmt: &Stmt| {
        stmt.as_loop().is_some_and(|each| {
            matches!(each.range, Range::Over(_)) && !each.body.iter().any(Stmt::has_loop)
        })
    };
    let routes = routes(&kernel.body, is_pass);
    let mut passes = routes.iter().filter_map(|route| Some((route, route.end().as_loop()?)));
    let (first_route, first) = passes.next()?;
    let is_alike = |(route, each): &(&Route, &Loop)| {
        each.range == first.range
            && route.loops().map(|each| each.range).eq(first_route.loops().map(|each| each.range))
    };
    let (route, busiest) = passes.filter(is_alike).max_by_key(|(_, each)| cost(&each.body))?;

    // Each position of the first pass that the later one has too, by its name there.
    let mut rows: BTreeMap<_, _> =
        first_route.loops().zip(route.loops()).map(|(own, later)| (own.var, later.var)).collect();
    rows.extend(kernel.grid.iter().map(|&(var, _)| (var, var)));
    let mut positions = rows.clone();
    kernel
        .prologue
        .iter()
        .for_each(|stmt| stmt.results(|value| _ = positions.insert(value, value)));
    let ahead = first.body.iter().filter_map(|stmt| {
        let Stmt::Let(_, Expr::Load(buffer, index)) = stmt else { return None };
        let (_, row) = index.split_last().filter(|(last, _)| **last == first.var)?;
        let is_input_row = func[*buffer].role.is_external()
            && !func.is_list(*buffer)
            && row.iter().any(|position| rows.contains_key(position));
        let later =
            row.iter().map(|position| positions.get(position).copied()).chain([Some(busiest.var)]);
        let index = later.collect::<Option<_>>().filter(|_| is_input_row)?;
        Some(Fetch { during: busiest.var, buffer: *buffer, index, ahead: None })
    });
    Some(ahead.collect())
}

/// While a tile of columns works on one row of a tensor, it asks for its part of a later row. The
/// hardware does not follow such short runs, least of all backwards.
pub fn fetch_later_rows(func: &mut Func, kernel: &mut Kernel, width: Value) {
    let mut builder = Builder::new(func);
    let elements = builder.int(TILE_ELEMENTS_AHEAD);
    let rows = builder.div_ceil(elements, width);
    let least_height = builder.with(Prim::Mul, rows, ROWS_PER_WASTED_FETCH);
    for route in routes(&kernel.body, |stmt| access(stmt).is_some()) {
        let Some((buffer, index)) = access(route.end()) else { continue };
        let counters: Vec<_> = route.enclosing().filter_map(counter).collect();
        let [.., (row, direction), (column, _)] = counters[..] else { continue };
        let is_counter = |position: &Value| {
            counters.iter().any(|it| it.0 == *position)
                || kernel.grid.iter().any(|it| it.0 == *position)
        };
        let is_new_run = builder.func[buffer].role.is_external()
            && !builder.func.is_list(buffer)
            && index.last() == Some(&column)
            && index.iter().all(is_counter)
            && !kernel.fetches.iter().any(|it| (it.during, it.buffer) == (column, buffer));
        let Some(axis) = index.iter().position(|&it| it == row).filter(|_| is_new_run) else {
            continue;
        };
        let pitch = builder.product(builder.func[buffer].shape[axis + 1..].to_vec());
        let height = builder.size(builder.func[buffer].shape[axis]);
        let is_tall = builder.prim(Prim::Ge, [height, least_height]);
        let (distance, none) = (builder.saturating_mul(rows, pitch), builder.int(0));
        let distance = builder.select(is_tall, distance, none);
        let ahead = Some(builder.with(Prim::Mul, distance, direction));
        kernel.fetches.push(Fetch { during: column, buffer, index: index.to_vec(), ahead });
    }
    let wanted = kernel.fetches.iter().filter_map(|fetch| fetch.ahead);
    kernel.prologue.extend(Needs::of(wanted).slice(&builder.take()));
}

/// A loop's variable, and what each turn adds to it.
fn counter(stmt: &Stmt) -> Option<(Value, i64)> {
    match stmt {
        Stmt::For(each) => Some((each.var, 1)),
        Stmt::Repeat(repeat) => Some((repeat.var, if repeat.backwards { -1 } else { 1 })),
        _ => None,
    }
}
