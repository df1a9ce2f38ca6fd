//! Shares out a nest whose positions add to the same elements, so that each element gets its terms
//! in one order however many threads there are.

use super::clear::Fill;
use super::destinations::{self, SHARED_WORK};
use super::{block_of, estimate, hoist, independent, lanes, launch, launch_with, positions};
use crate::ir::{
    Block, BufferId, Builder, Expr, Extent, Func, Loop, Monoid, Prim, Range, Repeat, Stmt, Ty,
    Value, Write, any_stmt, for_each_stmt, for_each_stmt_mut, free_values, routes,
};
use crate::plan::{Nest, Step};
use crate::schedule::analysis::{Stride, Variation, as_store, owners};
use crate::schedule::peel::peel;
use crate::schedule::{collapse, on_host};

/// The rows of one partial sum: a 64th of them, within these limits.
const ROWS_PER_PART: (i64, i64) = (16, 256);
/// Fewer rows will do if they have this much work, and this much more for each element of the sum.
const PART_WORK: (i64, i64) = (1 << 16, 640);
/// A copy of a scatter's target is worth clearing and summing for this many updates of each element.
const UPDATES_PER_ELEMENT: i64 = 8;
const MOST_COPIES: i64 = 16;
/// In a target of this many elements, with rows this long, the threads do as well with a share each.
const SHAREABLE: (i64, i64) = (1 << 18, 32);

pub fn schedule(func: &mut Func, nest: &Nest) -> Vec<Step> {
    let (owners, shared) = (owners(nest), shared_buffers(nest));
    if shared.iter().all(|&buffer| is_weight_like(nest, buffer)) {
        return in_parts(func, nest, &shared);
    }

    // Threads share the loops that own every element, and each runs the others in order. The last
    // loop stays innermost.
    let nest = &lanes::best_loop_last(func, nest);
    let is_pointwise = !nest.body.iter().any(Stmt::has_loop);
    let is_parallel = |&(var, _): &(Value, Extent)| {
        owners.values().all(|owned| owned.contains(&var))
            && !(is_pointwise && nest.grid.last().is_some_and(|last| last.0 == var))
    };
    let (grid, serial): (Vec<_>, Vec<_>) = nest.grid.iter().partition(|each| is_parallel(each));
    if grid.is_empty()
        && let Some((rows, weights)) = as_rows_with_weights(nest)
    {
        return in_parts(func, &rows, &weights);
    }
    let mut steps = Vec::new();
    let crowded = match shared[..] {
        [buffer] if is_pointwise => in_copies(func, nest, buffer, [&grid, &serial], &mut steps),
        _ => None,
    };
    let innermost = serial.last().map(|&(var, _)| var);
    let body = Nest { grid: serial, body: nest.body.clone() }.to_block();
    let mut kernel = hoist(func, &Nest { grid, body });
    kernel.notes.push("updates in order");
    let mut ordered = Vec::new();
    let share = destinations::share(func, &mut kernel, nest, &mut ordered);
    if let Some(var) = innermost.filter(|&var| share.is_none() && lands_anywhere(func, nest, var))
        && positions::first(func, &mut kernel.body, var, None)
    {
        kernel.notes.push("positions first");
    }
    let fills = Fill::by_owners(func, &kernel, nest, share);
    ordered.extend(launch_with(func, kernel, nest, |launch| launch.fills = fills));
    match crowded {
        Some((condition, copied)) => steps.push(Step::If { condition, arms: [copied, ordered] }),
        None => steps.append(&mut ordered),
    }
    steps
}

/// The buffers whose elements several positions of the grid may add to.
fn shared_buffers(nest: &Nest) -> Vec<BufferId> {
    let shared = owners(nest).into_iter().filter(|(_, owned)| owned.len() < nest.grid.len());
    shared.map(|(buffer, _)| buffer).collect()
}

/// The nest with a shorter grid, if the positions of that share only weight-like buffers, and those.
fn as_rows_with_weights(nest: &Nest) -> Option<(Nest, Vec<BufferId>)> {
    (1..nest.grid.len()).rev().find_map(|depth| {
        let (grid, inner) = nest.grid.split_at(depth);
        let body = Nest { grid: inner.to_vec(), body: nest.body.clone() }.to_block();
        let rows = Nest { grid: grid.to_vec(), body };
        let shared = shared_buffers(&rows);
        shared.iter().all(|&buffer| is_weight_like(&rows, buffer)).then_some((rows, shared))
    })
}

/// Whether the stores of one step of a loop are nowhere near those of the next.
fn lands_anywhere(func: &Func, nest: &Nest, var: Value) -> bool {
    let variation = Variation::new(&nest.body, var);
    any_stmt(&nest.body, &mut |stmt| {
        as_store(stmt).is_some_and(|it| {
            variation.access_stride(func, it.buffer, &it.index) == Stride::Irregular
        })
    })
}

/// The variant for many additions to each element: a few blocks of them each add to a copy of the
/// target. `grid` are the loops that own it. `steps` then define the host's condition for that.
fn in_copies(
    func: &mut Func,
    nest: &Nest,
    buffer: BufferId,
    [grid, serial]: [&[(Value, Extent)]; 2],
    steps: &mut Vec<Step>,
) -> Option<(Value, Vec<Step>)> {
    let is_other = |stmt: &Stmt| {
        as_store(stmt).is_some_and(|it| it.buffer != buffer || it.write != Write::Add)
    };
    let (&(var, extent), inner) = serial.split_first()?;
    if func.is_list(buffer) || nest.body.iter().any(|stmt| stmt.any(is_other)) {
        return None;
    }
    let (condition, parts, size) = on_host(func, steps, |host| {
        let [updates, owned] = [&nest.grid, grid].map(|it| host.product(it.iter().map(|it| it.1)));
        let elements = host.product(host.func[buffer].shape.clone());
        let (least, work) = (
            host.with(Prim::Mul, elements, UPDATES_PER_ELEMENT),
            estimate::work(host, &nest.to_block()),
        );
        let room = host.prim(Prim::Div, [updates, least]);
        let room = host.with(Prim::Min, room, MOST_COPIES);
        // The greatest power of two within that, so that the usual counts of threads share them evenly.
        let above = host.with(Prim::Add, room, 1);
        let above = host.prim(Prim::PowerOfTwo, [above]);
        let parts = host.with(Prim::Div, above, 2);
        let row = host.product(inner.last().map(|it| it.1));
        let is_unshareable =
            [host.with(Prim::Lt, elements, SHAREABLE.0), host.with(Prim::Lt, row, SHAREABLE.1)];
        let tests = [
            host.prim(Prim::Or, is_unshareable),
            host.with(Prim::Gt, parts, 1),
            host.with(Prim::Lt, owned, MOST_COPIES),
            host.with(Prim::Ge, work, SHARED_WORK),
        ];
        // The target of a store that the host passes by may have no memory to add the copies to.
        let reached = host_branches(host, nest);
        (host.combine(Prim::And, tests.into_iter().chain(reached)), parts, host.size(extent))
    });
    let mut copied = Vec::new();
    let (length, copy) = on_host(func, &mut copied, |host| {
        (host.div_ceil(size, parts), copies_of(host, buffer, Extent::Value(parts)))
    });
    let mut builder = Builder::new(func);
    let part = builder.func.new_value(Ty::I64, Some("part"));
    let range = block_of(&mut builder, part, length, size);
    let body =
        Nest { grid: inner.to_vec(), body: into_copies(nest, &[(buffer, copy)], part) }.to_block();
    builder.push(Stmt::For(Loop { var, range, body, folds: Vec::new() }));
    let grid = grid.iter().copied().chain([(part, Extent::Value(parts))]).collect();
    let parted = Nest { grid, body: builder.take() };
    let mut kernel = hoist(func, &parted);
    kernel.notes.push("blocks of updates add to copies of the target");
    let fills = Fill::by_owners(func, &kernel, &parted, None);
    copied.extend(launch_with(func, kernel, nest, |launch| launch.fills = fills));
    add_copies(func, buffer, copy, &mut copied);
    Some((condition?, copied))
}

/// For each of the host's branches around a store, whether it goes that way.
fn host_branches(host: &mut Builder, nest: &Nest) -> Vec<Value> {
    let known = free_values(&nest.to_block());
    let mut taken = Vec::new();
    for route in routes(&nest.body, |stmt| matches!(stmt, Stmt::Store(_))) {
        for (stmt, turn) in route.enclosing().zip(&route.turns) {
            if let Stmt::If(branch) = stmt
                && known.contains(&branch.condition)
            {
                let test = branch.condition;
                taken.push(if turn.side == 0 { test } else { host.prim(Prim::Not, [test]) });
            }
        }
    }
    taken
}

/// Allocates zeroed copies of a buffer, as one with a first axis of `parts`.
fn copies_of(host: &mut Builder, buffer: BufferId, parts: Extent) -> BufferId {
    let whole = host.func[buffer].clone();
    let shape = [parts].into_iter().chain(whole.shape).collect();
    let copy = host.local(&format!("{}_parts", whole.name), whole.ty, shape);
    host.alloc(copy, true);
    copy
}

/// The nest's body, with its stores to each buffer sent to this `part` of its copies.
fn into_copies(nest: &Nest, copies: &[(BufferId, BufferId)], part: Value) -> Block {
    let mut body = nest.body.clone();
    for_each_stmt_mut(&mut body, &mut |stmt| {
        if let Stmt::Store(store) = stmt
            && let Some(&(_, copy)) = copies.iter().find(|(buffer, _)| *buffer == store.buffer)
        {
            store.buffer = copy;
            store.index.insert(0, part);
        }
    });
    body
}

/// Whether every addition to `buffer` is at a literal position or follows an inner loop.
fn is_weight_like(nest: &Nest, buffer: BufferId) -> bool {
    let (mut plain, mut is_like) = (Vec::new(), true);
    for_each_stmt(&nest.body, &mut |stmt| match stmt {
        Stmt::Let(value, Expr::Literal(_))
        | Stmt::For(Loop { var: value, .. })
        | Stmt::Repeat(Repeat { var: value, .. }) => plain.push(*value),
        Stmt::Store(store) if store.buffer == buffer => {
            is_like &= store.write == Write::Add
                && store.index.iter().all(|position| plain.contains(position));
        }
        _ => {}
    });
    is_like
}

/// Each block of rows adds to a copy of its own, and a second kernel sums the copies.
fn in_parts(func: &mut Func, nest: &Nest, buffers: &[BufferId]) -> Vec<Step> {
    let mut steps = Vec::new();
    let (sizes, rows, length, parts, copies) = on_host(func, &mut steps, |host| {
        let sizes: Vec<_> = nest.grid.iter().map(|&(_, extent)| host.size(extent)).collect();
        let rows = host.product(nest.grid.iter().map(|&(_, extent)| extent));
        let length = host.with(Prim::Div, rows, 64);
        let fewest = fewest_rows(host, nest, buffers);
        let length = host.prim(Prim::Max, [length, fewest]);
        let length = host.with(Prim::Min, length, ROWS_PER_PART.1);
        let parts = Extent::Value(host.div_ceil(rows, length));
        let copies: Vec<_> = buffers.iter().map(|&it| (it, copies_of(host, it, parts))).collect();
        (sizes, rows, length, parts, copies)
    });

    let mut builder = Builder::new(func);
    let part = builder.func.new_value(Ty::I64, Some("part"));
    let body = into_copies(nest, &copies, part);
    let range = block_of(&mut builder, part, length, rows);
    builder.each(range, |builder, mut row| {
        for (depth, (&(var, _), &size)) in nest.grid.iter().zip(&sizes).enumerate().rev() {
            builder.push(Stmt::Let(
                var,
                if depth == 0 {
                    Expr::Prim(Prim::Cast, vec![row])
                } else {
                    Expr::Prim(Prim::Rem, vec![row, size])
                },
            ));
            if depth > 0 {
                row = builder.prim(Prim::Div, [row, size]);
            }
        }
        builder.block.extend(body);
    });
    let parted = Nest { grid: vec![(part, parts)], body: builder.take() };
    let mut kernel = hoist(func, &parted);
    kernel.notes.push("partial sums for each block of rows");
    steps.extend(launch(func, kernel, nest, true));

    copies.into_iter().for_each(|(buffer, copy)| add_copies(func, buffer, copy, &mut steps));
    steps
}

/// How many rows repay clearing and summing a copy of `buffers`.
fn fewest_rows(host: &mut Builder, nest: &Nest, buffers: &[BufferId]) -> Value {
    let (mut needed, per_element) = (host.int(PART_WORK.0), host.int(PART_WORK.1));
    for &buffer in buffers {
        let elements = host.product(host.func[buffer].shape.clone());
        let own = host.saturating_mul(elements, per_element);
        needed = host.prim(Prim::Add, [needed, own]);
    }
    let row = estimate::work(host, &nest.body);
    let rows = host.prim(Prim::PartCount, [needed, row]);
    let rows = host.with(Prim::Max, rows, 1);
    host.with(Prim::Min, rows, ROWS_PER_PART.0)
}

/// Adds the sum of a buffer's copies to it, and frees them.
fn add_copies(func: &mut Func, buffer: BufferId, copy: BufferId, steps: &mut Vec<Step>) {
    let parts = func[copy].shape[0];
    let mut builder = Builder::new(func);
    builder.each_element(
        buffer,
        &vec![None; builder.func[buffer].shape.len()],
        &mut |builder, index| {
            let total = builder.fold(Monoid::Sum, Range::Over(parts), |builder, part| {
                builder.load(copy, [part].into_iter().chain(index.clone()).collect())
            });
            builder.store(buffer, index, total, Write::Add);
        },
    );
    let mut totals = Nest { grid: Vec::new(), body: builder.take() };
    peel(&mut totals);
    let totals = on_host(func, steps, |host| collapse::adjacent_loops(host, &totals));
    steps.extend(independent(func, &totals));
    steps.push(Step::Free(copy));
}
