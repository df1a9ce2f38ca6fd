//! A scatter that shares its outer loops with other work gets loops of its own.
//!
//! Each then has a grid that reaches down to its own innermost loop, and only the scatter is
//! limited to the loops that own its target.

use std::collections::HashSet;

use crate::ir::{Block, Expr, Func, Loop, Renaming, Stmt, Write, for_each_stmt, free_values};

pub fn scatters(func: &mut Func) {
    let mut at = 0;
    while at < func.body.len() {
        if let Some([scatter, rest]) = apart(&func.body[at]) {
            func.body[at] = rest;
            let scatter = Renaming::default().stmt(func, &scatter);
            func.body.insert(at, scatter);
        }
        at += 1;
    }
    crate::simplify::remove_dead(func);
}

/// The loop with only its first scatter, and the loop without it. They repeat nothing but scalars.
fn apart(stmt: &Stmt) -> Option<[Stmt; 2]> {
    let each = stmt.as_loop().filter(|each| each.folds.is_empty())?;
    let is_work = |stmt: &Stmt| stmt.has_loop() || stmt.has_write();
    let work: Vec<_> = (0..each.body.len()).filter(|&at| is_work(&each.body[at])).collect();
    let with = |body: Block| Stmt::For(Loop { body, folds: Vec::new(), ..*each });
    if let [only] = work[..] {
        return apart(&each.body[only]).map(|parts| {
            parts.map(|part| {
                let mut body = each.body.clone();
                body[only] = part;
                with(body)
            })
        });
    }
    let at = *work.iter().find(|&&at| is_scatter(&each.body[at]))?;
    let (mut rest, mut scatter) = (each.body.clone(), each.body[..=at].to_vec());
    let own = rest.remove(at);
    scatter.pop();
    scatter.retain(|stmt| !is_work(stmt));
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
