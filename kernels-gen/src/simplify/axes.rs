//! Puts what needs no data first, and gives axes that are bound to be equal one name.

use std::collections::{HashMap, HashSet};

use crate::ir::{
    AxisId, Expr, Extent, Func, Limit, Literal, Loop, Query, Range, Repeat, Stmt, Ty, Value,
    for_each_stmt_mut, free_values,
};
use crate::signature::AxisKind;

/// The values that the host computes, found by walking the top level in order.
#[derive(Clone, Default)]
pub struct HostValues(HashSet<Value>);

impl HostValues {
    pub fn contains(&self, value: Value) -> bool {
        self.0.contains(&value)
    }

    pub fn insert(&mut self, value: Value) {
        self.0.insert(value);
    }

    /// Whether `stmt` touches no buffer and uses only host values. If so, its results are noted.
    pub fn admit(&mut self, func: &Func, stmt: &Stmt) -> bool {
        let touches_buffer = |stmt: &Stmt| {
            stmt.read().or(stmt.written()).or(stmt.allocated()).is_some()
                || matches!(stmt, Stmt::Custom(_) | Stmt::Let(_, Expr::Stretch { .. }))
        };
        let on_host = !stmt.any(|stmt| touches_buffer(stmt) || needs_its_type(func, stmt))
            && free_values(std::slice::from_ref(stmt)).iter().all(|&value| self.contains(value));
        if on_host {
            stmt.results(|value| self.insert(value));
        }
        on_host
    }
}

/// Host code is not generic. It can round a float as the call's type would, but knows no more of it.
fn needs_its_type(func: &Func, stmt: &Stmt) -> bool {
    let is_generic = |value: Value| matches!(func[value].ty, Ty::Param(_));
    let mut is_unknown = false;
    let mut note =
        |value: Value| is_unknown |= is_generic(value) && !func.signature.is_float(func[value].ty);
    match stmt {
        Stmt::Let(_, Expr::Query(_)) => return false,
        Stmt::Let(
            value,
            Expr::Literal(Literal::Limit(
                Limit::Epsilon | Limit::Max | Limit::Min | Limit::MinPositive,
            )),
        ) => {
            return is_generic(*value);
        }
        _ => {}
    }
    stmt.results(&mut note);
    stmt.operands(&mut note);
    is_unknown
}

/// Moves the statements that need neither data nor a data-dependent size to the front, in their
/// order, and returns how many they are.
pub fn bind_early(func: &mut Func) -> usize {
    merge_equal_axes(func);
    let is_late = |stmt: &Stmt| match *stmt {
        Stmt::Let(_, Expr::Query(Query::Size(axis)))
        | Stmt::Bind { axis, .. }
        | Stmt::For(Loop { range: Range::Over(Extent::Axis(axis)), .. })
        | Stmt::Repeat(Repeat { range: Range::Over(Extent::Axis(axis)), .. }) => {
            func.signature.axis(axis).kind == AxisKind::DataDependent
        }
        _ => false,
    };
    let mut host = HostValues::default();
    let (mut early, late): (Vec<_>, Vec<_>) =
        func.body.iter().cloned().partition(|stmt| !stmt.any(is_late) && host.admit(func, stmt));
    let count = early.len();
    early.extend(late);
    func.body = early;
    count
}

fn merge_equal_axes(func: &mut Func) {
    let mut by_size: HashMap<Value, AxisId> = HashMap::new();
    let mut equal: Vec<(AxisId, AxisId)> = Vec::new();
    for stmt in &func.body {
        match *stmt {
            Stmt::Let(size, Expr::Query(Query::Size(axis))) => {
                _ = by_size.entry(size).or_insert(axis)
            }
            Stmt::Bind { axis, size } => equal.push((axis, *by_size.entry(size).or_insert(axis))),
            _ => {}
        }
    }
    // Other kinds are bound late or stand for more than a size.
    equal.retain(|&(a, b)| {
        a != b && [a, b].iter().all(|&axis| func.signature.axis(axis).kind == AxisKind::Single)
    });
    while let Some((a, b)) = equal.pop() {
        let (kept, dropped) = (a.min(b), a.max(b));
        let rename = |axis: &mut AxisId| *axis = if *axis == dropped { kept } else { *axis };
        let rename_extent = |extent: &mut Extent| {
            if let Extent::Axis(axis) = extent {
                rename(axis);
            }
        };
        equal.iter_mut().flat_map(|(a, b)| [a, b]).for_each(rename);
        func.buffers.iter_mut().flat_map(|buffer| &mut buffer.shape).for_each(rename_extent);
        for_each_stmt_mut(&mut func.body, &mut |stmt| {
            // A loop that computes a size runs before the axes are known to be equal, and keeps its own.
            if stmt.any(|inner| inner.read().or(inner.written()).is_some())
                && let Stmt::For(Loop { range, .. }) | Stmt::Repeat(Repeat { range, .. }) = stmt
                && let Range::Over(extent) = range
            {
                rename_extent(extent);
            }
        });
    }
}
