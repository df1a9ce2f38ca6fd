//! Chooses what the forward keeps for the backward.
//!
//! Buffers of the top level are kept. So is the result of a reduction, unless it is nested in
//! another or there are more of it than any tensor of the op has elements. The rest is recomputed.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use crate::ir::{
    Buffer, BufferId, Expr, Extent, Func, Needs, Range, Role, Stmt, Value, Write, for_each_stmt,
    routes,
};

/// The values that the backward loads, each with its buffer and its index there.
pub struct Saves(pub BTreeMap<Value, (BufferId, Vec<Value>)>);

impl Saves {
    pub fn choose(func: &mut Func) -> Self {
        let mut recomputed = Needs::default();
        for_each_stmt(&func.body, &mut |stmt| {
            if let Stmt::Let(_, Expr::Keep { value, save: false }) = stmt {
                recomputed.values.insert(*value);
            }
        });
        recomputed.slice(&func.body);

        let mut chosen = Vec::new();
        for route in routes(&func.body, |stmt| {
            matches!(stmt, Stmt::For(_) | Stmt::Let(_, Expr::Keep { save: true, .. }))
        }) {
            if route.enclosing().any(|stmt| stmt.as_repeat().is_some()) {
                continue;
            }
            let extents = route
                .loops()
                .map(|each| if let Range::Over(extent) = each.range { Some(extent) } else { None });
            let Some(shape) = extents.collect::<Option<Vec<_>>>() else { continue };
            let is_worth_it =
                route.loops().all(|each| each.folds.is_empty()) && fits_a_tensor(func, &shape);
            let is_asked_for = matches!(route.end(), Stmt::Let(..));
            let index: Vec<_> = route.loops().map(|each| each.var).collect();
            route.end().results(|value| {
                let is_wanted = is_asked_for
                    || is_worth_it && !recomputed.values.contains(&value) && !is_short(route.end());
                if is_wanted && !route.enclosing().any(|stmt| matches!(stmt, Stmt::Custom(_))) {
                    chosen.push((value, shape.clone(), index.clone()));
                }
            });
        }
        let saves = chosen.into_iter().map(|(value, shape, index)| {
            let name = format!("saved_{}", func[value].name.as_deref().unwrap_or("reduction"));
            let buffer = Buffer { name, ty: func[value].ty, shape, role: Role::Saved(0) };
            (value, (func.new_buffer(buffer), index))
        });
        Self(saves.collect())
    }

    /// Makes the forward keep what `backward` reads, and numbers those buffers in both.
    pub fn keep_what_is_read(&self, forward: &mut Func, backward: &mut Func) {
        let mut read = BTreeSet::new();
        for_each_stmt(&backward.body, &mut |stmt| {
            read.extend(
                stmt.read().filter(|&buffer| matches!(backward[buffer].role, Role::Saved(_))),
            )
        });
        for buffer in forward.buffer_ids() {
            if let Some(number) = read.iter().position(|&other| other == buffer) {
                forward[buffer].role = Role::Saved(number);
                backward[buffer].role = Role::Saved(number);
            }
        }
        let kept = |value: Value| self.0.get(&value).filter(|(buffer, _)| read.contains(buffer));
        forward.rewrite(|builder, stmt| {
            let mut results = Vec::new();
            stmt.results(|value| results.push(value));
            builder.push(stmt);
            for value in results {
                if let Some((buffer, index)) = kept(value) {
                    builder.store(*buffer, index.clone(), value, Write::Once);
                }
            }
        });
        // Each is allocated just before its first store, when its axes are known.
        let mut unallocated: HashSet<_> = self.0.values().map(|(buffer, _)| *buffer).collect();
        for stmt in std::mem::take(&mut forward.body) {
            for route in routes(std::slice::from_ref(&stmt), |inner| inner.written().is_some()) {
                if let Some(buffer) = route.end().written().filter(|it| unallocated.remove(it)) {
                    // Neighbours are loaded together, also those that a branch left out.
                    forward.body.push(Stmt::Alloc { buffer, zeroed: route.is_conditional() });
                }
            }
            forward.body.push(stmt);
        }
    }
}

/// Whether some input or output has all of these axes.
fn fits_a_tensor(func: &Func, shape: &[Extent]) -> bool {
    let count = |shape: &[Extent], extent: Extent| {
        shape.iter().filter(|other| other.unstretched() == extent).count()
    };
    func.buffers.iter().filter(|buffer| buffer.role.is_external()).any(|buffer| {
        shape.iter().all(|&extent| count(shape, extent) <= count(&buffer.shape, extent))
    })
}

/// A fold over a few literal positions costs less than a load.
fn is_short(stmt: &Stmt) -> bool {
    stmt.as_loop().is_some_and(|each| {
        matches!(each.range, Range::Over(Extent::Literal(..=8)))
            && !each.body.iter().any(Stmt::has_loop)
    })
}
