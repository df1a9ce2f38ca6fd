//! Turns a nest's statements into a kernel's ops, and picks the loops that threads share.

use super::facts::Facts;
use super::kernel::{Access, Kernel, Layout, Op, Packing, Place, Store, Sweep};
use crate::ir::{
    BufferId, Expr, Extent, Fold, Func, Loop, Monoid, Range, Stmt, Ty, Value, for_each_stmt, states,
};
use crate::plan::Nest;

/// Loops up to this literal length are not worth sharing.
const SHORT_LOOP: i64 = 8;

fn is_short(range: Range) -> bool {
    matches!(range, Range::Over(Extent::Literal(length)) if length <= SHORT_LOOP)
}

/// The most that any long loop of `block` would coalesce, if it has one.
fn best_loop(facts: &Facts, block: &[Stmt]) -> Option<usize> {
    let mut best = None;
    for_each_stmt(block, &mut |stmt| {
        let long = stmt.as_loop().filter(|each| !is_short(each.range));
        best = best.max(long.map(|each| facts.coalescing(each.var)));
    });
    best
}

/// The layout in which neighbouring threads touch neighbouring elements of the largest tensor.
pub fn best_layout(facts: &Facts, nest: &Nest) -> Layout {
    let across = nest.grid.iter().map(|&(var, _)| facts.coalescing(var)).max();
    let mut are_shared = Vec::new();
    for_each_stmt(&nest.body, &mut |stmt| {
        let long = stmt.as_repeat().filter(|repeat| !is_short(repeat.range));
        are_shared.extend(long.map(|repeat| best_loop(facts, repeat.step()).is_some()));
    });
    match best_loop(facts, &nest.body) {
        None => Layout::Solo,
        // Every thread of a team would repeat the scalar steps.
        _ if facts.has_grid() && !are_shared.is_empty() && !are_shared.contains(&true) => {
            Layout::Solo
        }
        along if along > across => Layout::Rows,
        _ => Layout::Columns,
    }
}

/// `unit` is an extent that is known to be 1.
pub fn lower(
    func: &mut Func,
    facts: &Facts,
    nest: &Nest,
    layout: Layout,
    unit: Option<Extent>,
) -> Kernel {
    let mut grid = nest.grid.clone();
    // Neighbouring threads differ in the last axis. With checks, the order also ranks the faults.
    let may_reorder = !nest.body.iter().any(Stmt::has_check);
    if layout != Layout::Rows
        && may_reorder
        && let Some(best) = (0..grid.len()).max_by_key(|&at| facts.coalescing(grid[at].0))
    {
        grid[best..].rotate_left(1);
    }
    let mut lowering = Lowering { func, facts, layout, unit };
    let body = if layout == Layout::Solo {
        let (var, extent) =
            grid.pop().unwrap_or((lowering.func.new_value(Ty::I64, None), Extent::Literal(1)));
        let each = Loop { var, range: Range::Over(extent), body: nest.body.clone(), folds: vec![] };
        let crossing = grid.iter().rposition(|axis| may_reorder && facts.crosses(axis.0, var));
        let across = crossing.map(|at| grid.remove(at));
        let sweep = Sweep { across, ..lowering.sweep(std::mem::take(&mut grid), &each) };
        vec![Op::Sweep(Box::new(sweep))]
    } else {
        lowering.block(&nest.body, Some(grid.len()))
    };
    Kernel {
        layout,
        grid,
        body,
        lockstep: true,
        fault_order: None,
        registers: Vec::new(),
        held: None,
        partials: Vec::new(),
        finishes: false,
        block: None,
        scratch: Default::default(),
        mutable: Default::default(),
        states: states(&nest.body),
    }
}

struct Lowering<'a> {
    func: &'a mut Func,
    facts: &'a Facts,
    layout: Layout,
    unit: Option<Extent>,
}

impl Lowering<'_> {
    /// `team_depth` counts the enclosing loops where the whole team runs the block together.
    fn block(&mut self, block: &[Stmt], team_depth: Option<usize>) -> Vec<Op> {
        let mut ops = Vec::new();
        for stmt in block {
            ops.extend(
                stmt.as_repeat().map_or_else(Vec::new, |it| self.block(it.setup(), team_depth)),
            );
            ops.push(self.stmt(stmt, team_depth));
        }
        ops
    }

    fn stmt(&mut self, stmt: &Stmt, team_depth: Option<usize>) -> Op {
        match stmt {
            Stmt::Let(value, Expr::Load(buffer, index)) => {
                Op::Load { value: *value, place: self.place(*buffer, index), guard: None }
            }
            Stmt::Let(value, expr) => Op::Let(*value, expr.clone()),
            &Stmt::Alloc { buffer, zeroed } => Op::Alloc { buffer, zeroed },
            Stmt::Store(store) => Op::Store(Store {
                place: self.place(store.buffer, &store.index),
                value: store.value,
                write: store.write,
                atomic: false,
                by_leader: team_depth.is_some(),
            }),
            Stmt::Check(check) => Op::Check(check.clone()),
            Stmt::If(branch) => Op::If {
                condition: branch.condition,
                arms: branch.arms.each_ref().map(|arm| self.block(arm, team_depth)),
                merges: branch.merges.clone(),
            },
            Stmt::For(each) => match team_depth.and_then(|depth| self.share(each, depth)) {
                Some(sweep) => Op::Sweep(Box::new(sweep)),
                None => Op::For {
                    var: each.var,
                    range: each.range,
                    body: self.block(&each.body, team_depth.map(|depth| depth + 1)),
                    folds: each.folds.clone(),
                    backwards: false,
                    stop: None,
                },
            },
            Stmt::Repeat(repeat) => Op::For {
                var: repeat.var,
                range: repeat.range,
                body: self.block(repeat.step(), team_depth.map(|depth| depth + 1)),
                folds: Vec::new(),
                backwards: repeat.backwards,
                stop: repeat.stop,
            },
            Stmt::Bind { .. } | Stmt::Intrinsic(_) | Stmt::Custom(_) => {
                unreachable!("a nest holds no host statement")
            }
        }
    }

    /// The same offset by the fewest axes, so that each loop variable stands beside its own extent.
    fn place(&self, buffer: BufferId, index: &[Value]) -> Place {
        let mut index: Vec<_> =
            index.iter().copied().zip(self.func[buffer].shape.iter().copied()).collect();
        let item = self.func.is_list(buffer).then(|| index.remove(0));
        self.join_axes(&mut index);
        // `unit::variant` writes `[.., d, 0]` as `[.., 0, d]`.
        if let [.., before, last] = &mut index[..]
            && Some(last.1) == self.unit
            && self.is_zero(before.0)
        {
            std::mem::swap(&mut before.0, &mut last.0);
        }
        index.retain(|&(position, extent)| Some(extent) != self.unit || !self.is_zero(position));
        self.join_axes(&mut index);
        Place::Memory(Access { buffer, index: item.into_iter().chain(index).collect() })
    }

    fn is_zero(&self, position: Value) -> bool {
        self.facts.literal(position) == Some(0)
    }

    /// Makes one axis of those that a joined loop indexes as `[0, hw]`.
    fn join_axes(&self, index: &mut Vec<(Value, Extent)>) {
        for last in (0..index.len()).rev() {
            if let Some(&(var, _)) = index.get(last)
                && let Some(Range::Over(joined @ Extent::Value(size))) = self.facts.range(var)
                && let Some(axes) = self.func.joined.get(&size)
                && let Some(first) = (last + 1).checked_sub(axes.len())
                && index[first..=last].iter().map(|at| &at.1).eq(axes)
                && index[first..last].iter().all(|at| self.is_zero(at.0))
            {
                index.splice(first..=last, [(var, joined)]);
            }
        }
    }

    /// The loop as a sweep, unless the team does better to share a loop inside it.
    fn share(&mut self, each: &Loop, depth: usize) -> Option<Sweep> {
        if is_short(each.range) {
            return None;
        }
        if self.layout != Layout::Rows {
            return Some(self.sweep(Vec::new(), each));
        }
        let (mut outer, mut each) = (Vec::new(), each.clone());
        while let Some((axis, inner)) = collapse(&each) {
            outer.push(axis);
            each = inner;
        }
        // An access that every enclosing loop moves is read once, so no cache hides its stride.
        let streams =
            |inner| inner > self.facts.coalescing(each.var) && inner >= depth + outer.len() + 2;
        let descends = best_loop(self.facts, &each.body).is_some_and(streams);
        (!descends).then(|| self.sweep(outer, &each))
    }

    fn sweep(&mut self, outer: Vec<(Value, Extent)>, each: &Loop) -> Sweep {
        Sweep {
            outer,
            across: None,
            var: each.var,
            range: each.range,
            first: self.func.new_value(Ty::I64, Some("first")),
            packing: Packing::One,
            before: Vec::new(),
            body: self.block(&each.body, None),
            after: Vec::new(),
            folds: each.folds.clone(),
        }
    }
}

/// If `each` only wraps another loop: its own axis, and that loop with the work of both.
fn collapse(each: &Loop) -> Option<((Value, Extent), Loop)> {
    let (Range::Over(extent), [lets @ .., Stmt::For(inner)]) = (each.range, &each.body[..]) else {
        return None;
    };
    let is_long = matches!(inner.range, Range::Over(_)) && !is_short(inner.range);
    if !is_long || !lets.iter().all(|stmt| matches!(stmt, Stmt::Let(..))) {
        return None;
    }
    let continued = |fold: &Fold| {
        let inner = inner.folds.iter().find(|inner| inner.result == fold.term)?;
        let continues =
            inner.monoid == fold.monoid && !matches!(fold.monoid, Monoid::ArgMax | Monoid::ArgMin);
        continues.then_some(Fold { term: inner.term, ..*fold })
    };
    let folds = each.folds.iter().map(continued).collect::<Option<_>>()?;
    let body = [lets, &inner.body].concat();
    Some(((each.var, extent), Loop { var: inner.var, range: inner.range, body, folds }))
}
