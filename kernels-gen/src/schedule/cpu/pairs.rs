//! Schedules a pointwise nest over pairs, such as of two sets of boxes.
//!
//! What depends on the column alone is computed once for a piece of columns and a block of rows.

use std::collections::BTreeSet;

use super::lanes::is_function;
use super::{Kernel, block_of, hoist, plainly};
use crate::ir::{
    Block, Builder, Expr, Extent, Func, Loop, Needs, Prim, Query, Renaming, Stmt, Ty, Value, Write,
    any_stmt, for_each_stmt, free_values, retain_stmts,
};
use crate::plan::{Nest, Step};
use crate::schedule::analysis::{Stride, Variation, cost};
use crate::schedule::on_host;

/// The columns of a piece, whose values stay in the first cache.
const PIECE: i64 = 1024;
const ROWS_PER_BLOCK: (i64, i64) = (8, 64);
const BLOCKS_PER_THREAD: i64 = 4;
/// The instructions that each pair must save.
const LEAST_GAIN: usize = 8;
/// Shuffling a column out of short rows costs about this much more than a plain load.
const STRIDED_COST: usize = 2;

pub fn kernel(func: &mut Func, nest: &Nest, steps: &mut Vec<Step>) -> Option<Kernel> {
    let [outer @ .., (row, rows), (column, columns)] = &nest.grid[..] else { return None };
    let mut body = nest.body.clone();
    retain_stmts(&mut body, &mut |stmt| !matches!(stmt, Stmt::Check(_)));
    let (shared, rest) = divide(func, &body, *row, *column)?;
    if nest.body.iter().any(Stmt::has_check) {
        let checks = checks_alone(func, nest)?;
        steps.extend(plainly(func, &checks));
    }
    let (sizes, width, height, counts) = on_host(func, steps, |host| {
        let (sizes, width) = ([host.size(*rows), host.size(*columns)], host.int(PIECE));
        let threads = host.query(Query::Processors);
        let blocks = host.with(Prim::Mul, threads, BLOCKS_PER_THREAD);
        let height = host.prim(Prim::PartCount, [sizes[0], blocks]);
        let height = host.with(Prim::Max, height, ROWS_PER_BLOCK.0);
        let height = host.with(Prim::Min, height, ROWS_PER_BLOCK.1);
        (sizes, width, height, [host.div_ceil(sizes[0], height), host.div_ceil(sizes[1], width)])
    });

    let mut builder = Builder::new(func);
    let [block, piece] = ["block", "piece"].map(|name| builder.func.new_value(Ty::I64, Some(name)));
    let down = block_of(&mut builder, block, height, sizes[0]);
    let across = block_of(&mut builder, piece, width, sizes[1]);
    let (start, _) = builder.ends(across);
    let kept: Vec<_> = (shared.into_iter())
        .map(|value| {
            let info = builder.func[value].clone();
            let name = info.name.as_deref().unwrap_or("column");
            let buffer = builder.local(name, info.ty, vec![Extent::Value(width)]);
            builder.alloc(buffer, false);
            (value, buffer)
        })
        .collect();
    let along = |body| Stmt::For(Loop { var: *column, range: across, body, folds: Vec::new() });

    let mut first = Needs::of(kept.iter().map(|it| it.0)).slice(&body);
    builder.append_to(&mut first, |builder| {
        let slot = builder.prim(Prim::Sub, [*column, start]);
        kept.iter().for_each(|&(value, it)| builder.store(it, vec![slot], value, Write::Once));
    });
    let first = Renaming::default().stmt(builder.func, &along(first));
    builder.push(first);
    let (mut second, slot) = builder.nested(|builder| builder.prim(Prim::Sub, [*column, start]));
    second.extend(kept.iter().map(|&(value, it)| Stmt::Let(value, Expr::Load(it, vec![slot]))));
    second.extend(rest);
    builder.push(Stmt::For(Loop {
        var: *row,
        range: down,
        body: vec![along(second)],
        folds: Vec::new(),
    }));

    let own = [block, piece].into_iter().zip(counts.map(Extent::Value));
    let tiled = Nest { grid: outer.iter().copied().chain(own).collect(), body: builder.take() };
    Some(Kernel { notes: vec!["columns prepared for a block of rows"], ..hoist(func, &tiled) })
}

/// A nest that makes the checks in their order, if each concerns only the row or only the column.
fn checks_alone(func: &mut Func, nest: &Nest) -> Option<Nest> {
    let (&(column, columns), grid) = nest.grid.split_last()?;
    let row = grid.last()?.0;
    let [of_row, of_column] = [column, row].map(|other| {
        let variation = Variation::new(&nest.body, other);
        let mut own = nest.body.clone();
        own.retain(|stmt| {
            let operands = free_values(std::slice::from_ref(stmt));
            !stmt.has_check() || !operands.into_iter().any(|value| variation.varies(value))
        });
        Needs::default().with_checks().slice(&own)
    });
    let count = |block: &[Stmt]| block.iter().filter(|stmt| stmt.has_check()).count();
    let is_fixed = |stmt: &&Stmt| {
        let operands = free_values(std::slice::from_ref(stmt));
        let varies = |var| operands.iter().any(|&it| Variation::new(&nest.body, var).varies(it));
        stmt.has_check() && !varies(row) && !varies(column)
    };
    let in_both = nest.body.iter().filter(is_fixed).count();
    if count(&of_row) + count(&of_column) != count(&nest.body) + in_both {
        return None;
    }
    let mut builder = Builder::new(func);
    builder.block = Renaming::default().block(builder.func, &of_row);
    let is_first = builder.with(Prim::Eq, row, 0);
    let along = Nest { grid: vec![(column, columns)], body: of_column }.to_block();
    let along = Renaming::default().block(builder.func, &along);
    builder.when(is_first, |builder| builder.block.extend(along));
    Some(Nest { grid: grid.to_vec(), body: builder.take() })
}

/// The values that all rows share, and the body without what computes them, if that saves enough.
fn divide(func: &Func, body: &[Stmt], row: Value, column: Value) -> Option<(Vec<Value>, Block)> {
    // A broadcast input has its own way with pieces.
    let is_unfit =
        |stmt: &Stmt| matches!(stmt, Stmt::Alloc { .. } | Stmt::Let(_, Expr::Stretch { .. }));
    if any_stmt(body, &mut |stmt| is_unfit(stmt)) {
        return None;
    }
    let (by_row, by_column) = (Variation::new(body, row), Variation::new(body, column));
    let is_strided = |stmt: &Stmt| {
        matches!(stmt, Stmt::Let(_, Expr::Load(buffer, index))
            if !matches!(by_column.access_stride(func, *buffer, index), Stride::Literal(0 | 1)))
    };
    // Plain loads stay, and so do positions, where their even steps must show.
    let is_shared = |stmt: &Stmt| match stmt {
        Stmt::Let(value, _) if by_row.varies(*value) || !by_column.varies(*value) => false,
        Stmt::Let(_, Expr::Load(..)) => is_strided(stmt),
        Stmt::Let(value, _) => {
            func[*value].ty != Ty::BOOL && by_column.stride(*value) == Stride::Irregular
        }
        _ => false,
    };
    let (shared, others): (Block, Block) = body.iter().cloned().partition(is_shared);
    let mut needs = Needs::default();
    for_each_stmt(&others, &mut |stmt| needs.buffers.extend(stmt.written()));
    let rest = needs.slice(&others);
    let mut defined = BTreeSet::new();
    shared.iter().for_each(|stmt| stmt.results(|value| _ = defined.insert(value)));
    let handed: Vec<_> = free_values(&rest).intersection(&defined).copied().collect();

    let saved = cost(&shared) + STRIDED_COST * shared.iter().filter(|it| is_strided(it)).count();
    // A formula that still has functions gains more from running in stages.
    let pays = saved >= LEAST_GAIN + handed.len() && !any_stmt(&rest, &mut is_function);
    pays.then_some((handed, rest))
}
