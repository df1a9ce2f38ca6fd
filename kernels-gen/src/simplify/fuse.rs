//! Joins loops over the same range, and branches on the same condition, that are independent.

use std::collections::HashSet;

use crate::ir::{Block, BufferId, Func, Range, Stmt, Value, Write, for_each_stmt_mut};

pub fn siblings(func: &mut Func) -> bool {
    fuse(&mut func.body, true)
}

/// Joins the branches of a block and of those inside it, and leaves the loops.
pub fn branches(block: &mut Block) {
    while fuse_first(
        block,
        |a, b| matches!((a, b), (Stmt::If(a), Stmt::If(b)) if a.condition == b.condition),
    ) {}
    block.iter_mut().flat_map(Stmt::blocks_mut).for_each(branches);
}

fn fuse(block: &mut Block, is_top: bool) -> bool {
    let mut changed = false;
    while fuse_first(block, |a, b| are_alike(a, b, is_top)) {
        changed = true;
    }
    for stmt in block {
        let is_top = is_top && matches!(stmt, Stmt::If(_));
        for inner in stmt.blocks_mut() {
            changed |= fuse(inner, is_top);
        }
    }
    changed
}

fn are_alike(a: &Stmt, b: &Stmt, is_top: bool) -> bool {
    match (a, b) {
        (Stmt::If(a), Stmt::If(b)) => a.condition == b.condition,
        // Kernels are joined only where neither loses any of its parallelism.
        (Stmt::For(first), Stmt::For(second)) => {
            first.range == second.range
                && (!is_top || grid(a) == grid(b) && !accumulates(a) && !accumulates(b))
        }
        _ => false,
    }
}

/// The ranges of the outer loops that only repeat one inner loop, or hold the innermost work.
fn grid(stmt: &Stmt) -> Vec<Range> {
    let Some(each) = stmt.as_loop().filter(|each| each.folds.is_empty()) else { return Vec::new() };
    let mut inner = each.body.iter().filter(|stmt| stmt.has_loop() || stmt.has_write());
    let rest =
        if let (Some(only), None) = (inner.next(), inner.next()) { grid(only) } else { Vec::new() };
    [each.range].into_iter().chain(rest).collect()
}

fn accumulates(stmt: &Stmt) -> bool {
    stmt.any(|stmt| matches!(stmt, Stmt::Store(store) if store.write != Write::Once))
}

/// Joins the first pair that can be. What lies between goes before or after them.
fn fuse_first(block: &mut Block, alike: impl Fn(&Stmt, &Stmt) -> bool) -> bool {
    for first in 0..block.len() {
        let is_partner = |stmt: &Stmt| alike(&block[first], stmt);
        if block[first].blocks().is_empty() || !block[first + 1..].iter().any(is_partner) {
            continue;
        }
        let mut after = Dependants::default();
        after.add(&block[first]);
        let mut must_follow = Vec::new();
        for second in first + 1..block.len() {
            let depends = after.includes(&block[second]);
            if !depends && is_partner(&block[second]) {
                let mut span: Block = block.drain(first..=second).collect();
                let joined = join(span.remove(0), span.remove(span.len() - 1));
                let (late, early): (Vec<_>, Vec<_>) =
                    span.into_iter().zip(must_follow).partition(|(_, follows)| *follows);
                let ordered = early.into_iter().chain([(joined, false)]).chain(late);
                block.splice(first..first, ordered.map(|(stmt, _)| stmt));
                return true;
            }
            if depends {
                after.add(&block[second]);
                after.has_check |= block[second].has_check();
            }
            must_follow.push(depends);
        }
    }
    false
}

/// What a set of statements makes.
#[derive(Default)]
struct Dependants {
    values: HashSet<Value>,
    /// With whether all writes to it are additions, which may come in any order.
    buffers: Vec<(BufferId, bool)>,
    /// Whether there is a check or a size among them on which anything later may rely.
    has_check: bool,
}

fn is_addition(stmt: &Stmt) -> bool {
    matches!(stmt, Stmt::Store(store) if store.write == Write::Add)
}

impl Dependants {
    fn add(&mut self, stmt: &Stmt) {
        stmt.results(|value| _ = self.values.insert(value));
        self.has_check |= matches!(stmt, Stmt::Bind { .. } | Stmt::Intrinsic(_));
        stmt.walk(|stmt| {
            self.buffers.extend(
                stmt.written().or(stmt.allocated()).map(|buffer| (buffer, is_addition(stmt))),
            )
        });
    }

    fn includes(&self, stmt: &Stmt) -> bool {
        self.has_check
            || stmt.any(|stmt| {
                let mut depends = self.buffers.iter().any(|&(buffer, only_added)| {
                    stmt.read() == Some(buffer)
                        || stmt.written() == Some(buffer) && !(only_added && is_addition(stmt))
                });
                stmt.operands(|value| depends |= self.values.contains(&value));
                depends
            })
    }
}

fn join(mut first: Stmt, mut second: Stmt) -> Stmt {
    if let (Some(kept), Some(dropped)) =
        (first.as_loop().map(|each| each.var), second.as_loop().map(|each| each.var))
    {
        for_each_stmt_mut(std::slice::from_mut(&mut second), &mut |stmt| {
            stmt.operands_mut(|value| *value = if *value == dropped { kept } else { *value });
        });
    }
    first
        .blocks_mut()
        .iter_mut()
        .zip(second.blocks_mut())
        .for_each(|(kept, added)| kept.append(added));
    match (&mut first, second) {
        (Stmt::For(kept), Stmt::For(added)) => kept.folds.extend(added.folds),
        (Stmt::If(kept), Stmt::If(added)) => kept.merges.extend(added.merges),
        _ => {}
    }
    first
}
