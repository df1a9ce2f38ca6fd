//! Two nested loops that only ever index neighbouring axes become one long loop.
//!
//! The index `[h, w]` becomes `[0, hw]`. That is outside the axis, but it is the same offset.

use std::collections::{BTreeMap, BTreeSet};

use super::analysis::access;
use super::peel::peel;
use crate::ir::{
    Builder, Expr, Extent, Fold, Func, Literal, Loop, Prim, Range, Stmt, Ty, Value, Write,
    any_stmt, for_each_stmt, for_each_stmt_mut, free_values,
};
use crate::plan::Nest;

/// The sizes of the new loops are appended to `host`.
pub fn adjacent_loops(host: &mut Builder, nest: &Nest) -> Nest {
    let mut body = nest.to_block();
    let from_host = free_values(&body);
    body.iter_mut().for_each(|stmt| _ = collapse(host, &from_host, stmt));
    let mut grid = Vec::new();
    while let [Stmt::For(Loop { var, range: Range::Over(extent), body: inner, .. })] = &mut body[..]
        && nest.grid.iter().any(|(own, _)| own == var)
    {
        grid.push((*var, *extent));
        body = std::mem::take(inner);
    }
    let mut joined = Nest { grid, body };
    peel(&mut joined);
    joined
}

/// Returns the axes that the statement's own loop now runs over.
fn collapse(host: &mut Builder, from_host: &BTreeSet<Value>, stmt: &mut Stmt) -> Vec<Extent> {
    let mut columns = Vec::new();
    stmt.blocks_mut()
        .iter_mut()
        .flatten()
        .for_each(|inner| columns = collapse(host, from_host, inner));
    let Stmt::For(outer) = stmt else { return Vec::new() };
    let Range::Over(rows) = outer.range else { return Vec::new() };
    let axes: Vec<_> = [rows].into_iter().chain(columns).collect();
    match join(host, from_host, outer, &axes) {
        Some(joined) => {
            *outer = joined;
            axes
        }
        None => vec![rows],
    }
}

fn join(
    host: &mut Builder,
    from_host: &BTreeSet<Value>,
    outer: &Loop,
    axes: &[Extent],
) -> Option<Loop> {
    let [Stmt::For(inner @ Loop { range: Range::Over(_), .. })] = &outer.body[..] else {
        return None;
    };
    let continued = |fold: &Fold| {
        let own =
            inner.folds.iter().find(|own| own.result == fold.term && own.monoid == fold.monoid)?;
        (!fold.monoid.gives_position()).then_some(Fold { term: own.term, ..*fold })
    };
    let folds = outer.folds.iter().map(continued).collect::<Option<_>>()?;
    // The row may be shifted: `[start + h, w]` becomes `[start, hw]`.
    let mut defined = vec![outer.var, inner.var];
    for_each_stmt(&inner.body, &mut |stmt| stmt.results(|value| defined.push(value)));
    let shifted: BTreeMap<_, _> = inner
        .body
        .iter()
        .filter_map(|stmt| match stmt {
            Stmt::Let(value, Expr::Prim(Prim::Add, terms)) if terms.contains(&outer.var) => {
                Some((*value, *terms.iter().find(|term| !defined.contains(term))?))
            }
            _ => None,
        })
        .collect();
    if !always_together(host.func, outer.var, &shifted, inner, axes)
        || may_overlap(outer.var, &shifted, inner, from_host)
    {
        return None;
    }
    let (size, zero) = (host.product(axes.iter().copied()), host.func.new_value(Ty::I64, None));
    host.func.joined.insert(size, axes.to_vec());
    let mut body = vec![Stmt::Let(zero, Expr::Literal(Literal::Int(0)))];
    body.extend(inner.body.iter().cloned());
    for_each_stmt_mut(&mut body, &mut |stmt| {
        stmt.operands_mut(|value| *value = if *value == outer.var { zero } else { *value })
    });
    Some(Loop { var: inner.var, range: Range::Over(Extent::Value(size)), body, folds })
}

/// Whether the row, shifted or not, and the column are used, and only at the two ends of `axes` in
/// an index. The row's own axis may be longer than its loop.
fn always_together(
    func: &Func,
    row: Value,
    shifted: &BTreeMap<Value, Value>,
    inner: &Loop,
    axes: &[Extent],
) -> bool {
    let is_row = |value: Value| value == row || shifted.contains_key(&value);
    let is_either = |value: Value| is_row(value) || value == inner.var;
    let (mut uses, mut pairs) = (inner.folds.iter().filter(|fold| is_either(fold.term)).count(), 0);
    for_each_stmt(&inner.body, &mut |stmt| {
        stmt.operands(|value| uses += usize::from(is_either(value)));
        if let Some((buffer, index)) = access(stmt) {
            let windows = index.windows(axes.len()).zip(func[buffer].shape.windows(axes.len()));
            let is_pair = |(index, shape): &(&[Value], &[Extent])| {
                shape[1..] == axes[1..] && is_row(index[0]) && index[axes.len() - 1] == inner.var
            };
            pairs += windows.skip(usize::from(func.is_list(buffer))).filter(is_pair).count();
        }
    });
    pairs > 0 && uses == 2 * pairs + shifted.len()
}

/// Whether two positions of the joined loop could update one element. The schedulers take a loop that
/// indexes a target to own it, which `[start, hw]` does only if the target has one `start` throughout.
fn may_overlap(
    row: Value,
    shifted: &BTreeMap<Value, Value>,
    inner: &Loop,
    from_host: &BTreeSet<Value>,
) -> bool {
    let mut starts = BTreeMap::new();
    any_stmt(&inner.body, &mut |stmt| {
        let Stmt::Store(store) = stmt else { return false };
        let rows = store.index.iter().filter(|&it| *it == row || shifted.contains_key(it));
        store.write != Write::Once
            && rows.map(|it| shifted.get(it)).any(|start| {
                start.is_some_and(|it| !from_host.contains(it))
                    || *starts.entry(store.buffer).or_insert(start) != start
            })
    })
}
