//! Computes a row-local tensor again where it is read, for rows too long to keep.
//!
//! Storing it would cost a write and a read of memory; its inputs cost a read at most.

use std::collections::HashSet;

use super::facts::Facts;
use crate::ir::{
    BufferId, Builder, Expr, Func, Renaming, Stmt, Value, Write, any_stmt, for_each_stmt,
    retain_stmts, rewrite_stmts,
};
use crate::plan::Nest;
use crate::schedule::analysis::{access, cost};

/// The most instructions that are worth repeating to save the traffic.
const CHEAP: usize = 64;

/// An element of a local buffer, as a function of its position.
struct Formula {
    var: Value,
    /// The axis that `var` indexes. Every access has 0 for the others.
    axis: usize,
    lets: Vec<Stmt>,
    value: Value,
}

pub fn recompute_locals(func: &mut Func, nest: &Nest) -> Nest {
    let mut body = nest.body.clone();
    let locals: Vec<_> = body.iter().filter_map(Stmt::allocated).collect();
    for buffer in locals {
        let facts = Facts::new(&Nest { grid: nest.grid.clone(), body: body.clone() });
        let Some(formula) = formula(func, &facts, &body, buffer) else { continue };
        retain_stmts(&mut body, &mut |stmt| stmt.written().or(stmt.allocated()) != Some(buffer));
        let mut builder = Builder::new(func);
        rewrite_stmts(&mut builder, body, &mut |builder, stmt| match stmt {
            Stmt::Let(result, Expr::Load(from, index)) if from == buffer => {
                let mut renaming = Renaming::default();
                renaming.values.insert(formula.var, index[formula.axis]);
                let lets = renaming.block(builder.func, &formula.lets);
                builder.block.extend(lets);
                let value = renaming.get(formula.value);
                builder.push(Stmt::Let(result, Expr::Keep { value, save: false }));
            }
            Stmt::For(ref each)
                if each.folds.is_empty() && !stmt.has_write() && !stmt.has_check() => {}
            _ => builder.push(stmt),
        });
        body = builder.take();
    }
    Nest { grid: nest.grid.clone(), body }
}

fn formula(func: &Func, facts: &Facts, body: &[Stmt], buffer: BufferId) -> Option<Formula> {
    let mut stores = 0;
    for_each_stmt(body, &mut |stmt| stores += usize::from(stmt.written() == Some(buffer)));
    let (each, store) = body.iter().filter_map(Stmt::as_loop).find_map(|each| {
        each.body.iter().find_map(|stmt| match stmt {
            Stmt::Store(store) if store.buffer == buffer => Some((each, store)),
            _ => None,
        })
    })?;
    let axis = store.index.iter().position(|&position| position == each.var)?;
    let is_zero = |position: Value| facts.literal(position) == Some(0);
    let is_irregular = any_stmt(body, &mut |stmt| match (stmt, access(stmt)) {
        (&Stmt::Alloc { buffer: own, zeroed }, _) => own == buffer && zeroed,
        (_, Some((own, index))) if own == buffer => {
            index.iter().enumerate().any(|(other, &position)| other != axis && !is_zero(position))
        }
        _ => false,
    });
    if stores != 1 || is_irregular || store.write != Write::Once {
        return None;
    }

    let (mut needed, mut lets) = (HashSet::from([store.value]), Vec::new());
    for stmt in each.body.iter().rev() {
        let mut is_needed = false;
        stmt.results(|value| is_needed |= needed.contains(&value));
        if is_needed {
            stmt.walk(|inner| inner.operands(|value| _ = needed.insert(value)));
            lets.push(stmt.clone());
        }
    }
    lets.reverse();
    // An input that the op updates may have changed by the time of the second read.
    let updates = func.signature.outputs.iter().any(|output| output.updates.is_some());
    let is_pure = !any_stmt(&lets, &mut |stmt| !matches!(stmt, Stmt::Let(..) | Stmt::If(_)));
    let reads_own = each.body.iter().any(|stmt| stmt.any(|stmt| stmt.allocated().is_some()));
    (is_pure && !updates && !reads_own && cost(&lets) <= CHEAP).then_some(Formula {
        var: each.var,
        axis,
        lets,
        value: store.value,
    })
}
