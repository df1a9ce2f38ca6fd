//! Gives the lanes to neighbouring windows of a stencil or a pool.
//!
//! The last loop of the grid is cut into two borders, which run as written, and an interior, in which
//! no window meets an edge. There every test of the edges is settled, all windows have one length,
//! and each lane folds its own.

mod edges;

use self::edges::Edges;
use super::clear::Fill;
use super::free_axis::Survey;
use super::{block_of, hoist, lanes, launch_with, tiles};
use crate::ir::{
    Block, Builder, Expr, Extent, Func, Loop, Prim, Range, Renaming, Stmt, Ty, Value, any_stmt,
    for_each_stmt, rewrite_stmts,
};
use crate::plan::{Nest, Step};
use crate::schedule::analysis::{Stride, Variation, owners};
use crate::schedule::on_host;
use crate::simplify::{Stage, number};

/// The positions that a task takes at least.
const PIECE: i64 = 1024;

pub fn schedule(func: &mut Func, nest: &Nest) -> Option<Vec<Step>> {
    let (&(var, extent), outer) = nest.grid.split_last()?;
    let edges = Edges::of(func, nest, var);
    let positions = sliding_positions(func, nest, &edges)?;
    let mut builder = Builder::new(func);
    let body = edges.in_interior(&mut builder, nest.body.clone());
    let whole = Nest { grid: vec![(var, extent)], body }.to_block();
    let whole = Renaming::default().block(func, &whole);
    let interior = number(func, whole.clone(), Stage::Scheduled);
    let interior = suits_lanes(func, &interior).then(|| whole[0].as_loop().cloned())??;

    let (mut steps, owners) = (Vec::new(), owners(nest));
    let (size, ends, length, pieces) = on_host(func, &mut steps, |host| {
        let (size, length) = (host.size(extent), host.int(PIECE));
        (size, edges.interior(host, size, &positions), length, host.div_ceil(size, length))
    });
    let mut builder = Builder::new(func);
    let (piece, inner) = (builder.func.new_value(Ty::I64, Some("piece")), interior.var);
    let range = block_of(&mut builder, piece, length, size);
    let border = Loop { var, range, body: nest.body.clone(), folds: Vec::new() };
    in_three_parts(&mut builder, border, interior, ends);

    let is_parallel = |&(own, _): &(Value, Extent)| {
        owners.values().all(|owned| owned.contains(if own == piece { &var } else { &own }))
    };
    let loops = outer.iter().copied().chain([(piece, Extent::Value(pieces))]);
    let (grid, serial) = loops.partition(is_parallel);
    let body = Nest { grid: serial, body: builder.take() }.to_block();
    let mut kernel = hoist(func, &Nest { grid, body });
    let range = tap_by_tap(func, &mut kernel.body, inner, length)?;
    kernel.notes.push("lanes across windows");
    let fills = Fill::by_owners(func, &kernel, nest, None);
    steps.extend(launch_with(func, kernel, nest, |launch| {
        lanes::give_to(launch, range);
        launch.fills = fills;
    }));
    Some(steps)
}

/// In the backward of a stencil, the loops over the taps have joined the grid. This is the nest with
/// them inside again, behind the loop that runs along the largest tensor that is read.
pub fn taps_inside(nest: &Nest) -> Option<Nest> {
    let is_scatter = owners(nest).values().any(|owned| owned.len() < nest.grid.len());
    if !is_scatter || nest.body.iter().any(|stmt| stmt.has_loop() || stmt.has_check()) {
        return None;
    }
    let depth_of = |position: &Value| nest.grid.iter().position(|(var, _)| var == position);
    let mut loads = Vec::new();
    for_each_stmt(&nest.body, &mut |stmt| {
        if let Stmt::Let(_, Expr::Load(_, index)) = stmt {
            let rank = index.iter().filter_map(depth_of).count();
            loads.extend(index.last().and_then(depth_of).map(|depth| (rank, depth)));
        }
    });
    let (grid, taps) = nest.grid.split_at(loads.into_iter().max()?.1 + 1);
    let body = Nest { grid: taps.to_vec(), body: nest.body.clone() }.to_block();
    (!taps.is_empty()).then(|| Nest { grid: grid.to_vec(), body })
}

/// The positions that slide along a buffer's last axis, if some of them are a window's.
fn sliding_positions(func: &Func, nest: &Nest, edges: &Edges) -> Option<Vec<Value>> {
    let block = nest.to_block();
    let survey = Survey::new(func, &block);
    let lasts = survey.sites.iter().filter_map(|site| site.index.last().copied());
    let positions: Vec<_> = lasts.filter(|&position| edges.is_window(position)).collect();
    // A sum that all windows add to has a schedule of its own.
    let mut stores = survey.sites.iter().filter(|site| site.route.store().is_some());
    let is_plain = stores.all(|site| site.index.iter().any(|&position| edges.slides(position)))
        && !any_stmt(&nest.body, &mut |stmt| stmt.allocated().is_some() || stmt.has_repeat());
    (is_plain && !positions.is_empty()).then_some(positions)
}

/// Whether the lanes of the block's last loop would run the same inner loops, on nearby elements.
fn suits_lanes(func: &Func, block: &[Stmt]) -> bool {
    let Some(each) = block.last().and_then(Stmt::as_loop) else { return false };
    let variation = Variation::new(block, each.var);
    let is_near = |buffer, index: &[Value]| match variation.access_stride(func, buffer, index) {
        Stride::Literal(_) => true,
        Stride::Irregular => false,
        _ => !index.iter().rev().skip(1).any(|&position| variation.varies(position)),
    };
    !any_stmt(&each.body, &mut |stmt| {
        let mut diverges = false;
        stmt.head_operands(|value| diverges |= stmt.has_loop() && variation.varies(value));
        match stmt {
            Stmt::Let(value, Expr::Lookup(..) | Expr::Stretch { .. }) => variation.varies(*value),
            Stmt::Let(_, Expr::Load(buffer, index)) => !is_near(*buffer, index),
            Stmt::Store(store) => !is_near(store.buffer, &store.index),
            _ => diverges,
        }
    })
}

/// Runs `border`'s range in order: before the interior, in it, and after it. One loop is both borders.
fn in_three_parts(builder: &mut Builder, border: Loop, interior: Loop, ends: [Value; 2]) {
    let (first, after) = builder.ends(border.range);
    let [start, end] = ends.map(|end| {
        let end = builder.prim(Prim::Max, [end, first]);
        builder.prim(Prim::Min, [end, after])
    });
    builder.each(Range::Over(Extent::Literal(2)), |builder, side| {
        let is_first = builder.with(Prim::Eq, side, 0);
        let range = Range::Span(
            builder.select(is_first, first, end),
            builder.select(is_first, start, after),
        );
        builder.push(Stmt::For(Loop { range, ..border }));
        let tests = [is_first, builder.prim(Prim::Lt, [start, end])];
        let has_interior = builder.prim(Prim::And, tests);
        builder.when(has_interior, |builder| {
            builder.push(Stmt::For(Loop { range: Range::Span(start, end), ..interior }));
        });
    });
}

/// If the interior's loop, which has the variable `var`, adds to windows, moves it inside their
/// loops: a vector would otherwise wait for the one that overlaps it. Gives that loop's range.
fn tap_by_tap(func: &mut Func, body: &mut Block, var: Value, width: Value) -> Option<Range> {
    let (mut builder, mut range) = (Builder::new(func), None);
    rewrite_stmts(&mut builder, std::mem::take(body), &mut |builder, stmt| match stmt {
        Stmt::For(each) if each.var == var => {
            range = Some(each.range);
            let scatters = each.body.iter().any(|stmt| stmt.has_loop() && stmt.has_write());
            if scatters && tiles::can_cross(&each) {
                tiles::cross(builder, each, width);
            } else {
                builder.push(Stmt::For(each));
            }
        }
        other => builder.push(other),
    });
    *body = builder.take();
    range
}
