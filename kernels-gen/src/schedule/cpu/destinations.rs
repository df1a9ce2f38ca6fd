//! If whole rows go to computed places, each thread takes those that land in its share of the target.
//!
//! It lists its own among a few hundred steps first. That takes no branch, which would be as good as
//! random, and lets it fetch both rows of a later step while it adds one.

use super::{Fetch, Kernel, block_of, each_block, estimate};
use crate::ir::{
    Block, Builder, Expr, Extent, Func, Loop, Needs, Prim, Query, Range, Renaming, Repeat, Steps,
    Stmt, Ty, Value, Write, block_at, retain_stmts, routes,
};
use crate::plan::{Nest, Step};
use crate::schedule::analysis::{access, is_group};
use crate::schedule::on_host;

/// Less work than this is not worth having every thread read every index.
pub const SHARED_WORK: i64 = 1 << 20;
/// The steps of one list.
const STEPS: i64 = 512;
/// How many of a thread's own steps ahead it fetches.
const DISTANCE: i64 = 16;

/// A thread's part of a scatter's target.
pub struct Share {
    pub axis: usize,
    /// Computes the range from the last loop of the grid.
    pub bounds: Block,
    pub range: Range,
}

pub fn share(
    func: &mut Func,
    kernel: &mut Kernel,
    nest: &Nest,
    steps: &mut Vec<Step>,
) -> Option<Share> {
    let [route] = &routes(&kernel.body, |stmt| matches!(stmt, Stmt::Store(_)))[..] else {
        return None;
    };
    let store = route.store()?;
    let depth = (0..route.depth()).rfind(|&depth| route.at(depth).as_loop().is_some())?;
    let mut computed = Vec::new();
    (0..=depth)
        .flat_map(|outer| &route.blocks[outer][..route.turns[outer].at])
        .filter(|stmt| !matches!(stmt, Stmt::Let(_, Expr::Literal(_))))
        .for_each(|stmt| stmt.results(|value| computed.push(value)));
    let axis = store.index.iter().position(|position| computed.contains(position))?;
    // In the variant for a trailing group of one element, the last position belongs to the axis before.
    let may_be_swapped =
        axis + 1 == store.index.len() && is_group(func, func[store.buffer].shape[axis]);
    if may_be_swapped
        || route.at(depth).has_check()
        || route.loops().any(|each| !each.folds.is_empty())
        || func.is_ragged(func[store.buffer].shape[axis])
    {
        return None;
    }
    let (place, extent, turns) =
        (store.index[axis], func[store.buffer].shape[axis], route.turns[..=depth].to_vec());
    let stepping =
        depth.checked_sub(1).and_then(|outer| route.at(outer).as_loop()).filter(|each| {
            let (before, after) = each.body.split_at(turns[depth].at);
            after.len() == 1 && !before.iter().any(|stmt| stmt.has_loop() || stmt.has_write())
        });
    let stepping = stepping.cloned();

    let (shares, size, length) = on_host(func, steps, |host| {
        let (rows, threads) = (
            host.product(kernel.grid.iter().map(|&(_, extent)| extent)),
            host.query(Query::Processors),
        );
        let work = estimate::work(host, &nest.to_block());
        let (is_large, spare, one) =
            (host.with(Prim::Ge, work, SHARED_WORK), host.div_ceil(threads, rows), host.int(1));
        let (shares, size) = (host.select(is_large, spare, one), host.size(extent));
        (shares, size, host.div_ceil(size, shares))
    });
    let mut builder = Builder::new(func);
    let share = builder.func.new_value(Ty::I64, Some("share"));
    let range = block_of(&mut builder, share, length, size);
    let (start, end) = builder.ends(range);
    let bounds = builder.take();
    let is_own = |builder: &mut Builder, place: Value| {
        let tests = [builder.prim(Prim::Ge, [place, start]), builder.prim(Prim::Lt, [place, end])];
        builder.prim(Prim::And, tests)
    };
    let replaced = if let Some(each) = stepping {
        kernel.fetches = by_lists(&mut builder, each, |it, names| is_own(it, names.get(place)));
        depth - 1
    } else {
        let row = block_at(&mut kernel.body, &turns[..depth])[turns[depth].at].clone();
        let is_own = is_own(&mut builder, place);
        builder.when(is_own, |builder| builder.push(row));
        depth
    };
    let at = turns[replaced].at;
    block_at(&mut kernel.body, &turns[..replaced]).splice(at..=at, builder.take());
    kernel.body.splice(0..0, bounds.clone());
    kernel.grid.push((share, Extent::Value(shares)));
    kernel.notes.push("threads share the destination");
    Some(Share { axis, bounds, range })
}

/// Runs the steps that pass `is_own`. Each ends with the loop along a row, and all make their checks.
fn by_lists(
    builder: &mut Builder,
    mut each: Loop,
    is_own: impl Fn(&mut Builder, &Renaming) -> Value,
) -> Vec<Fetch> {
    let (Some(row), mut fetches) = (each.body.pop(), Vec::new()) else { return Vec::new() };
    let (steps, zero) = (builder.int(STEPS), builder.int(0));
    each_block(builder, each.range, steps, |builder, range| {
        let list = builder.local("own", Ty::I64, vec![Extent::Literal(STEPS)]);
        let count = builder.local("count", Ty::I64, Vec::new());
        builder.alloc(list, false);
        builder.alloc(count, false);

        let (setup, ()) = builder.nested(|it| it.store(count, Vec::new(), zero, Write::Once));
        let var = builder.func.value_like(each.var);
        let (step, ()) = builder.nested(|builder| {
            let names = at_step(builder, &each, &each.body, var);
            let (is_own, so_far) = (is_own(builder, &names), builder.load(count, Vec::new()));
            builder.store(list, vec![so_far], var, Write::Once);
            let more = builder.cast(is_own, Ty::I64);
            let so_far = builder.prim(Prim::Add, [so_far, more]);
            builder.store(count, Vec::new(), so_far, Write::Once);
        });
        builder.push(Stmt::Repeat(Repeat {
            var,
            range,
            backwards: false,
            steps: Steps::AtMost(Extent::Literal(STEPS)),
            states: vec![list, count],
            blocks: [setup, step],
            stop: None,
        }));

        retain_stmts(&mut each.body, &mut |stmt| !matches!(stmt, Stmt::Check(_)));
        let total = builder.load(count, Vec::new());
        let last = builder.with(Prim::Sub, total, 1);
        builder.each(Range::Span(zero, total), |builder, turn| {
            let later = builder.with(Prim::Add, turn, DISTANCE);
            let later = builder.prim(Prim::Min, [later, last]);
            let later = builder.load(list, vec![later]);
            fetches = rows_of_step(builder, &each, &row, later);
            builder.push(Stmt::Let(each.var, Expr::Load(list, vec![turn])));
            builder.block.extend(each.body.iter().cloned().chain([row.clone()]));
        });
    });
    fetches
}

/// Builds a copy of part of a step, for the step `var`.
fn at_step(builder: &mut Builder, each: &Loop, part: &[Stmt], var: Value) -> Renaming {
    let mut names = Renaming::default();
    names.values.insert(each.var, var);
    let copy = names.block(builder.func, part);
    builder.block.extend(copy);
    names
}

/// The rows that the step `later` will visit, among those that change from step to step.
fn rows_of_step(builder: &mut Builder, each: &Loop, row: &Stmt, later: Value) -> Vec<Fetch> {
    let Some(row) = row.as_loop() else { return Vec::new() };
    let mut own = vec![row.var];
    row.body.iter().for_each(|stmt| stmt.results(|value| own.push(value)));
    let rows = row.body.iter().filter_map(access).filter(|&(buffer, index)| {
        let leading = index.split_last().filter(|(last, _)| **last == row.var).map(|it| it.1);
        !builder.func.is_list(buffer)
            && leading.is_some_and(|it| !it.iter().any(|it| own.contains(it)))
    });
    let rows: Vec<_> = rows.collect();
    let picking = Needs::of(rows.iter().flat_map(|it| it.1).copied()).slice(&each.body);
    let (names, ahead) = (at_step(builder, each, &picking, later), Some(builder.int(0)));
    let fetch = |(buffer, index): (_, &[Value])| {
        let moved: Vec<_> = index.iter().map(|&position| names.get(position)).collect();
        (moved != index).then_some(Fetch { during: row.var, buffer, index: moved, ahead })
    };
    rows.into_iter().filter_map(fetch).collect()
}
