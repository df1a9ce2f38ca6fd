//! An addition to zeros is a plain store where no two of them can meet.
//!
//! That is so in the backward of a read through the indices of a sort or a filter, which never
//! repeat within a row. Such stores need no order on the CPU, and no atomics on a GPU.

use super::Definitions;
use crate::ir::{
    BufferId, Expr, Func, IntrinsicKind, Range, Role, Route, Stmt, Value, Write, any_stmt,
    for_each_stmt_mut, routes,
};

pub fn store_distinct(forward: &Func, backward: &mut Func) {
    let is_distinct = |buffer: BufferId| match backward[buffer].role {
        Role::Saved(_) => has_distinct_rows(forward, buffer),
        _ => has_distinct_rows(backward, buffer),
    };
    let definitions = Definitions::of(backward);
    let zeroed = backward.body.iter().filter_map(|stmt| match *stmt {
        Stmt::Alloc { buffer, zeroed: true } => Some(buffer),
        _ => None,
    });
    let plain: Vec<_> = zeroed
        .filter(|&buffer| {
            let writers = routes(&backward.body, |stmt| stmt.written() == Some(buffer));
            matches!(&writers[..], [only] if never_meets(&definitions, only, is_distinct))
        })
        .collect();
    for_each_stmt_mut(&mut backward.body, &mut |stmt| match stmt {
        Stmt::Store(store) if plain.contains(&store.buffer) => store.write = Write::Once,
        _ => {}
    });
}

/// Whether it is an addition whose index tells each loop's position, some through distinct rows.
fn never_meets(
    definitions: &Definitions,
    route: &Route,
    is_distinct: impl Fn(BufferId) -> bool,
) -> bool {
    let Some(store) = route.store().filter(|store| store.write == Write::Add) else { return false };
    let is_direct =
        |var: &Value| store.index.contains(var) && route.loops().any(|it| it.var == *var);
    let is_read_through = |var: Value| {
        store.index.iter().any(|&position| match definitions.get(position) {
            Some(Expr::Load(buffer, index)) => index.split_last().is_some_and(|(&last, row)| {
                last == var && row.iter().all(is_direct) && is_distinct(*buffer)
            }),
            _ => false,
        })
    };
    let mut indirect = route.loops().map(|each| each.var).filter(|var| !is_direct(var)).peekable();
    route.repeats().next().is_none() && indirect.peek().is_some() && indirect.all(is_read_through)
}

/// Whether only orders, filters and copies of their whole rows fill the buffer.
fn has_distinct_rows(func: &Func, buffer: BufferId) -> bool {
    let definitions = Definitions::of(func);
    let keeps_distinct = |route: &Route| match route.end() {
        Stmt::Intrinsic(intrinsic) => {
            matches!(intrinsic.kind, IntrinsicKind::Order { .. } | IntrinsicKind::Compact { .. })
        }
        Stmt::Store(store) if store.write == Write::Once => {
            let Some(Expr::Load(from, index)) = definitions.get(store.value) else { return false };
            let along = route.enclosing().last().and_then(Stmt::as_loop);
            let is_whole_row = along.is_some_and(|each| {
                index.last() == Some(&each.var)
                    && func[buffer].shape.last().map(|&row| Range::Over(row)) == Some(each.range)
            });
            is_whole_row
                && *index == store.index
                && *from != buffer
                && has_distinct_rows(func, *from)
        }
        _ => false,
    };
    // Zeros stand where a branch passed a row by.
    let has_zeros = &mut |stmt: &Stmt| {
        matches!(stmt, Stmt::Alloc { zeroed: true, .. }) && stmt.allocated() == Some(buffer)
    };
    let writers = routes(&func.body, |stmt| stmt.written() == Some(buffer));
    !writers.is_empty() && writers.iter().all(keeps_distinct) && !any_stmt(&func.body, has_zeros)
}
