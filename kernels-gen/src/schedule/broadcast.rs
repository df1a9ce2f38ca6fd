//! Splits a pointwise loop over a broadcast group into rows and a run.
//!
//! Over the run, each input either advances or stands still, so its coordinates are worked out once
//! a row. The gradient of one that stands still is summed over the run on the spot.
//!
//! On the CPU, short runs would waste the lanes, so there the whole group is one row instead.

use super::on_host;
use crate::ir::{
    AxisId, Branch, BufferId, Builder, Expr, Extent, Fold, Func, Loop, Monoid, Prim, Query, Range,
    Renaming, Role, Stmt, Ty, Value, Write, any_stmt, for_each_stmt, free_values, rewrite_stmts,
    routes,
};
use crate::plan::{Nest, Step};
use crate::signature::{Passing, TensorParam};

/// On the CPU, a gradient is summed over a run only from this length up.
const SUMMED_RUN: i64 = 16;
/// And only from this length up is each run a row.
const LONG_RUN: i64 = 512;

pub struct Variants {
    pub plain: Nest,
    /// What the CPU runs instead of that, in which a row may cross the runs.
    pub on_cpu: Option<Nest>,
    /// The nest for when some gradient is summed over the run, and the host's test for that.
    pub summing: Option<(Value, Nest)>,
}

/// One broadcast parameter, as the host sees it.
struct Stretched {
    param: usize,
    step: Value,
    /// Its gradient, if this nest makes it, and whether that is summed over the run.
    gradient: Option<(BufferId, Value)>,
}

struct Split {
    position: Value,
    row: Value,
    run: Value,
    stretched: Vec<Stretched>,
}

/// A gradient that is summed must not be allocated yet, since it shrinks.
pub fn split_runs(
    func: &mut Func,
    nest: &Nest,
    unallocated: &[Stmt],
    steps: &mut Vec<Step>,
) -> Variants {
    let unchanged = Variants { plain: nest.clone(), on_cpu: None, summing: None };
    let Some(&(position, Extent::Axis(group))) = nest.grid.last() else { return unchanged };
    let params = broadcast_params(func, group);
    let gradient_of = |func: &Func, param: usize| {
        let is_own = |&buffer: &BufferId| {
            func[buffer].role == Role::Gradient(param)
                && func[buffer].shape == [Extent::Axis(group)]
        };
        let buffer = unallocated.iter().filter_map(Stmt::allocated).find(is_own)?;
        (nest.grid.len() == 1 && stores_once_at(nest, buffer, position)).then_some(buffer)
    };
    let stretches = any_stmt(&nest.body, &mut |stmt| match *stmt {
        Stmt::Let(_, Expr::Stretch { position: own, .. }) => own == position,
        _ => false,
    });
    if nest.body.iter().any(Stmt::has_loop)
        || !stretches && params.iter().all(|&param| gradient_of(func, param).is_none())
    {
        return unchanged;
    }

    let may_cross = may_cross_runs(func, nest, position);
    let (split, rows) = on_host(func, steps, |host| {
        let (size, run) = (host.size(Extent::Axis(group)), host.query(Query::BroadcastRun(group)));
        let run = host.with(Prim::Max, run, 1);
        let rows = host.prim(Prim::Div, [size, run]);
        let tests = [host.query(Query::OnCuda), host.with(Prim::Ge, run, SUMMED_RUN)];
        let may_sum = if may_cross { host.prim(Prim::Or, tests) } else { host.truth(true) };
        let stretched = params.iter().map(|&param| {
            let step = host.query(Query::BroadcastStep { param, group });
            let gradient = gradient_of(host.func, param).map(|buffer| {
                let stands_still = host.with(Prim::Eq, step, 0);
                let is_summed = host.prim(Prim::And, [stands_still, may_sum]);
                host.func[buffer].shape = vec![Extent::Value(host.select(is_summed, rows, size))];
                (buffer, is_summed)
            });
            Stretched { param, step, gradient }
        });
        let stretched = stretched.collect();
        (Split { position, row: host.func.new_value(Ty::I64, Some("row")), run, stretched }, rows)
    });
    let mut grid = nest.grid[..nest.grid.len() - 1].to_vec();
    grid.push((split.row, Extent::Value(rows)));
    let mut plain = Nest { grid: grid.clone(), body: split.row_body(func, nest, false) };
    super::peel::peel(&mut plain);
    let condition = on_host(func, steps, |host| {
        let summed =
            split.stretched.iter().filter_map(|input| Some((input.param, input.gradient?.1)));
        let tests: Vec<_> = summed
            .map(|(param, is_summed)| {
                let is_wanted = host.query(Query::Wanted(param));
                host.prim(Prim::And, [is_wanted, is_summed])
            })
            .collect();
        host.combine(Prim::Or, tests)
    });
    Variants {
        plain,
        on_cpu: may_cross.then(|| crossing_runs(func, nest, split.run, steps)),
        summing: condition
            .map(|condition| (condition, Nest { grid, body: split.row_body(func, nest, true) })),
    }
}

/// Whether a buffer is an input that is always there, and is broadcast as a whole.
pub fn is_plain(func: &Func, buffer: BufferId) -> bool {
    let is_own = |(param, tensor): (usize, &TensorParam)| {
        func[buffer].role == Role::Input(param) && tensor.passing == Passing::Plain
    };
    matches!(func[buffer].shape[..], [Extent::Broadcast(_)]) && func.signature.tensors().any(is_own)
}

/// Whether the CPU's schedule can copy a piece of each input that is stretched at `position`.
fn may_cross_runs(func: &Func, nest: &Nest, position: Value) -> bool {
    let mut places = Vec::new();
    !any_stmt(&nest.body, &mut |stmt| match stmt {
        Stmt::Let(place, Expr::Stretch { position: own, .. }) if *own == position => {
            places.push(*place);
            false
        }
        Stmt::Let(_, Expr::Load(buffer, index)) => {
            index.iter().any(|it| places.contains(it)) && !is_plain(func, *buffer)
        }
        Stmt::Store(store) => store.write != Write::Once,
        _ => false,
    })
}

/// The nest over rows that are each one long run, or over one row of all the short ones.
fn crossing_runs(func: &mut Func, nest: &Nest, run: Value, steps: &mut Vec<Step>) -> Nest {
    let mut grid = nest.grid.clone();
    let (position, group) = grid.remove(grid.len() - 1);
    let (rows, length) = on_host(func, steps, |host| {
        let (size, is_long) = (host.size(group), host.with(Prim::Ge, run, LONG_RUN));
        let whole = host.with(Prim::Max, size, 1);
        let length = host.select(is_long, run, whole);
        (host.prim(Prim::Div, [size, length]), length)
    });
    let [row, var] = ["row", "i"].map(|name| func.new_value(Ty::I64, Some(name)));
    grid.extend([(row, Extent::Value(rows)), (var, Extent::Value(length))]);
    let mut builder = Builder::new(func);
    let first = builder.prim(Prim::Mul, [row, length]);
    builder.push(Stmt::Let(position, Expr::Prim(Prim::Add, vec![first, var])));
    builder.block.extend(nest.body.iter().cloned());
    let body = builder.take();
    Nest { grid, body: Renaming::default().block(func, &body) }
}

fn broadcast_params(func: &Func, group: AxisId) -> Vec<usize> {
    let params = func
        .signature
        .tensors()
        .filter(|(_, tensor)| tensor.shape.contains(&Extent::Broadcast(group)));
    params.map(|(param, _)| param).collect()
}

/// Whether the nest has one store to `buffer`, at `position`, under at most a host's condition.
fn stores_once_at(nest: &Nest, buffer: BufferId, position: Value) -> bool {
    let found = routes(&nest.body, |stmt| stmt.written() == Some(buffer));
    let from_host = free_values(&nest.to_block());
    let is_flag = |stmt: &Stmt| match stmt {
        Stmt::If(branch) => from_host.contains(&branch.condition) && branch.arms[1].is_empty(),
        _ => false,
    };
    let [route] = &found[..] else { return false };
    route.depth() <= 1
        && route.enclosing().all(is_flag)
        && route
            .store()
            .is_some_and(|store| store.index == [position] && store.write == Write::Once)
}

impl Split {
    fn row_body(&self, func: &mut Func, nest: &Nest, sums: bool) -> Vec<Stmt> {
        let mut builder = Builder::new(func);
        let first = builder.prim(Prim::Mul, [self.row, self.run]);
        let var = builder.func.new_value(Ty::I64, Some("i"));
        let mut starts = Vec::new();
        for_each_stmt(&nest.body, &mut |stmt| match *stmt {
            Stmt::Let(value, Expr::Stretch { param, group, position })
                if position == self.position =>
            {
                starts.push((
                    value,
                    param,
                    builder.define(Ty::I64, Expr::Stretch { param, group, position: first }),
                ));
            }
            _ => {}
        });

        // The terms to sum, each as it is seen where its store stands.
        let mut terms: Vec<(BufferId, Value, Value, Option<Value>)> = Vec::new();
        let mut rewrite = |builder: &mut Builder, mut stmt: Stmt| {
            match &mut stmt {
                Stmt::Let(value, expr) => {
                    if let Some(&(_, param, start)) = starts.iter().find(|(own, ..)| own == value)
                        && let Some(input) =
                            self.stretched.iter().find(|input| input.param == param)
                    {
                        *expr = Expr::Prim(
                            Prim::Add,
                            vec![start, builder.prim(Prim::Mul, [var, input.step])],
                        );
                    }
                }
                Stmt::Store(store) if sums => {
                    if let Some((buffer, is_summed)) = self
                        .stretched
                        .iter()
                        .filter_map(|input| input.gradient)
                        .find(|&(buffer, _)| buffer == store.buffer)
                    {
                        terms.push((buffer, is_summed, store.value, None));
                        return builder.push(Stmt::If(Branch::one_sided(is_summed, 1, vec![stmt])));
                    }
                }
                Stmt::If(branch) => {
                    for (buffer, _, term, guard) in &mut terms {
                        if let Some(side) = branch.arms.iter().position(|arm| {
                            any_stmt(arm, &mut |stmt| stmt.written() == Some(*buffer))
                        }) {
                            *term = branch.merge_with_zero(builder.func, side, *term);
                            *guard = Some(branch.condition);
                        }
                    }
                }
                _ => {}
            }
            builder.push(stmt);
        };
        let (body, ()) = builder.nested(|builder| {
            builder.push(Stmt::Let(self.position, Expr::Prim(Prim::Add, vec![first, var])));
            rewrite_stmts(builder, nest.body.clone(), &mut rewrite);
        });
        let folds: Vec<_> = terms
            .iter()
            .map(|&(_, _, term, _)| Fold {
                result: builder.func.value_like(term),
                monoid: Monoid::Sum,
                term,
            })
            .collect();
        builder.push(Stmt::For(Loop {
            var,
            range: Range::Over(Extent::Value(self.run)),
            body,
            folds: folds.clone(),
        }));
        for ((buffer, is_summed, _, guard), fold) in terms.into_iter().zip(folds) {
            let is_stored = guard
                .map_or(is_summed, |is_wanted| builder.prim(Prim::And, [is_wanted, is_summed]));
            builder.when(is_stored, |builder| {
                builder.store(buffer, vec![self.row], fold.result, Write::Once)
            });
        }
        let block = builder.take();
        Renaming::default().block(func, &block)
    }
}
