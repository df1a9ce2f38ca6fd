//! How a kernel treats the cache: which results bypass it, and what is fetched ahead.

use std::collections::BTreeMap;

use super::Kernel;
use super::lanes::innermost;
use crate::ir::{
    BufferId, Builder, Expr, Func, Loop, Prim, Query, Range, Stmt, Value, Write, for_each_stmt,
    routes,
};
use crate::plan::Nest;
use crate::schedule::analysis::cost;

/// A result of this many bytes would only push other data out of the cache.
const STREAM_BYTES: i64 = 6 << 20;
/// In a shorter run, too many cache lines are shared with the next unless it fills whole lines.
const STREAM_RUN_BYTES: i64 = 2048;
const LINE_BYTES: i64 = 64;

/// The host's test for the results of `nest` to bypass the cache, if it has any that may.
pub fn streams(host: &mut Builder, nest: &Nest) -> Option<Value> {
    let block = nest.to_block();
    let is_result = |stmt: &Stmt| matches!(stmt, Stmt::Store(store) if store.write == Write::Once && host.func.may_stream(store.buffer));
    let mut runs = BTreeMap::new();
    for route in routes(&block, is_result) {
        let Some(store) = route.store() else { continue };
        let run = route
            .loops()
            .last()
            .filter(|each| store.index.len() > 1 || store.index.contains(&each.var))
            .map(|each| each.range);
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

/// While a later pass over a row computes, it asks for what the first pass over the next will read.
#[derive(Clone, Debug)]
pub struct Lookahead {
    /// The variable of that later loop.
    pub during: Value,
    /// Each buffer, with this row's index in that loop. The next row follows it in memory.
    pub rows: Vec<(BufferId, Vec<Value>)>,
}

pub fn lookahead(func: &Func, kernel: &Kernel) -> Option<Lookahead> {
    let loops = innermost(&kernel.body);
    let (first, later) = loops.split_first()?;
    let is_alike =
        |each: &&&Loop| each.range == first.range && matches!(each.range, Range::Over(_));
    let busiest = later.iter().filter(is_alike).max_by_key(|each| cost(&each.body))?;
    // What both loops can see: the row's own variables, and literals.
    let mut shared: Vec<_> = kernel.grid.iter().map(|&(var, _)| var).collect();
    for route in
        routes(&kernel.body, |stmt| stmt.as_loop().is_some_and(|each| each.var == busiest.var))
    {
        shared.extend(route.loops().map(|each| each.var));
        for (block, turn) in route.blocks.iter().zip(&route.turns) {
            block[..turn.at].iter().for_each(|stmt| stmt.results(|value| shared.push(value)));
        }
    }
    let mut literals = Vec::new();
    for_each_stmt(&kernel.prologue, &mut |stmt| stmt.results(|value| literals.push(value)));

    let mut rows = Vec::new();
    for stmt in &first.body {
        if let Stmt::Let(_, Expr::Load(buffer, index)) = stmt
            && let Some((&last, row)) = index.split_last()
            && last == first.var
            && func[*buffer].role.is_external()
            && !func.is_list(*buffer)
            && row.iter().all(|position| shared.contains(position) || literals.contains(position))
            && row.iter().any(|position| shared.contains(position))
        {
            rows.push((*buffer, row.iter().copied().chain([busiest.var]).collect()));
        }
    }
    (!rows.is_empty()).then_some(Lookahead { during: busiest.var, rows })
}
