//! A scatter, or a fold down columns, that shares its outer loops with other work gets its own.
//!
//! Each then has a grid that reaches down to its own innermost loop. Only the scatter is limited to
//! the loops that own its target, and the lanes can take the columns.

use std::collections::HashSet;

use super::cpu::suits_columns;
use super::peel::peel;
use crate::ir::{Block, Expr, Func, Loop, Renaming, Stmt, Write, for_each_stmt, free_values};
use crate::plan::Nest;

pub fn separate(func: &mut Func) {
    let mut at = 0;
    while at < func.body.len() {
        if let Some([scatter, rest]) = apart(func, &func.body[at]) {
            func.body[at] = rest;
            let scatter = Renaming::default().stmt(func, &scatter);
            func.body.insert(at, scatter);
        }
        at += 1;
    }
    crate::simplify::remove_dead(func);
}

/// The loop with only the first such statement, and the loop without it. They repeat nothing but scalars.
fn apart(func: &Func, stmt: &Stmt) -> Option<[Stmt; 2]> {
    let each = stmt.as_loop().filter(|each| each.folds.is_empty())?;
    let is_work = |stmt: &Stmt| stmt.has_loop() || stmt.has_write();
    let work: Vec<_> = (0..each.body.len()).filter(|&at| is_work(&each.body[at])).collect();
    let with = |body: Block| Stmt::For(Loop { body, folds: Vec::new(), ..*each });
    if let [only] = work[..] {
        return apart(func, &each.body[only]).map(|parts| {
            parts.map(|part| {
                let mut body = each.body.clone();
                body[only] = part;
                with(body)
            })
        });
    }
    let at = *work
        .iter()
        .find(|&&at| is_scatter(&each.body[at]) || folds_columns(func, &each.body[at]))?;
    let (mut rest, mut scatter) = (each.body.clone(), each.body[..=at].to_vec());
    let own = rest.remove(at);
    scatter.pop();
    scatter.retain(|stmt| !is_work(stmt));
    // It will run first, which only additions to the same buffer are indifferent to.
    let is_ordered = |stmt: &Stmt| {
        let Some(buffer) = stmt.written() else { return false };
        let is_addition = |it: &Stmt| matches!(it, Stmt::Store(it) if it.write == Write::Add);
        own.any(|it| it.written() == Some(buffer) && !(is_addition(it) && is_addition(stmt)))
    };
    if each.body[..at].iter().any(|stmt| stmt.any(is_ordered)) {
        return None;
    }
    scatter.push(own);

    let (mut written, mut read, mut has_checks) = (HashSet::new(), HashSet::new(), false);
    for_each_stmt(&each.body, &mut |stmt| {
        written.extend(stmt.written().or(stmt.allocated()));
        read.extend(stmt.read());
        has_checks |= matches!(stmt, Stmt::Check(_));
    });
    let outside = free_values(&each.body);
    let is_whole = |part: &Block| free_values(part).is_subset(&outside);
    let is_independent = written.is_disjoint(&read) && is_whole(&scatter) && is_whole(&rest);
    let has_other_loop = rest.iter().any(Stmt::has_loop);
    (is_independent && has_other_loop && !has_checks).then(|| [with(scatter), with(rest)])
}

fn folds_columns(func: &Func, stmt: &Stmt) -> bool {
    let mut nest = Nest { grid: Vec::new(), body: vec![stmt.clone()] };
    peel(&mut nest);
    !stmt.has_repeat() && nest.body.iter().any(Stmt::has_loop) && suits_columns(func, &nest)
}

/// Whether a loop adds at a position that it computes or loads.
fn is_scatter(stmt: &Stmt) -> bool {
    let (mut computed, mut found) = (HashSet::new(), false);
    stmt.walk(|stmt| match stmt {
        Stmt::Let(_, Expr::Literal(_)) => {}
        Stmt::Store(store) if store.write == Write::Add => {
            found |= store.index.iter().any(|position| computed.contains(position));
        }
        other => other.results(|value| _ = computed.insert(value)),
    });
    found && stmt.as_loop().is_some()
}
