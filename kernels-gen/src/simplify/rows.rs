//! Joins the kernels of an op that was written in steps, when each step works row by row.
//!
//! A tensor that one step hands to the next becomes a buffer of the row's own. This happens before
//! differentiation, so the backward works row by row too, and that tensor is not saved.

use std::collections::BTreeMap;

use super::fuse::{Dependants, grid, stands_alone};
use crate::ir::{
    Block, Buffer, BufferId, Builder, Expr, Func, Loop, Range, Role, Stmt, Store, Value, Write,
    any_stmt, for_each_stmt, for_each_stmt_mut, rewrite_stmts,
};
use crate::schedule::analysis::access;

/// The row's own copy of a buffer, and the axes that the row fixes.
type Twins = BTreeMap<BufferId, (BufferId, Vec<usize>)>;

pub fn join_steps(func: &mut Func) -> bool {
    // A custom backward needs its tensors whole.
    if any_stmt(&func.body, &mut |stmt| matches!(stmt, Stmt::Custom(_))) {
        return false;
    }
    let (mut changed, mut first) = (false, 0);
    while first < func.body.len() {
        let mut twins = Twins::new();
        while let Some(at) = join_next(func, first, &mut twins) {
            (changed, first) = (true, at);
        }
        first += 1;
    }
    changed
}

/// Joins the statement at `first` with the next that it can, and returns where they now stand.
fn join_next(func: &mut Func, first: usize, twins: &mut Twins) -> Option<usize> {
    func.body[first].as_loop()?;
    let mut after = Dependants::default();
    after.add(&func.body[first]);
    let (mut early, mut late) = (Vec::new(), Vec::new());
    for second in first + 1..func.body.len() {
        let stmt = &func.body[second];
        if let Some(pair) = Pair::of(func, &func.body[first], stmt)
            && !after.includes(stmt, |stmt| {
                stmt.read().is_some_and(|buffer| pair.handed.contains_key(&buffer))
            })
        {
            let at = first + early.len();
            early.push(pair.join(func, twins));
            func.body.splice(first..=second, early.into_iter().chain(late));
            return Some(at);
        }
        if after.follow(stmt) { &mut late } else { &mut early }.push(stmt.clone());
    }
    None
}

struct Pair {
    /// The loops over the rows, with the first statement's variables.
    rows: Vec<(Value, Range)>,
    /// What each statement does for one row.
    bodies: [Block; 2],
    /// The buffers that the second reads only within the row, with the axis of each row variable.
    handed: BTreeMap<BufferId, Vec<usize>>,
}

impl Pair {
    fn of(func: &Func, first: &Stmt, second: &Stmt) -> Option<Self> {
        let grids = [grid(first), grid(second)];
        let depth = grids[0].len().min(grids[1].len());
        if depth == 0
            || grids[0][..depth] != grids[1][..depth]
            || stands_alone(first)
            || stands_alone(second)
        {
            return None;
        }
        let (vars, own) = row_of(first, depth)?;
        let (other_vars, mut other) = row_of(second, depth)?;
        // One of them must already run the loops in a row that the other would give up as parallel ones.
        let has_loops = |body: &Block, ranges: &[Range]| {
            let has = |range: &Range| {
                any_stmt(body, &mut |stmt| stmt.as_loop().is_some_and(|each| each.range == *range))
            };
            body.iter().any(Stmt::has_loop) && ranges.iter().all(has)
        };
        if !(grids[0].len() == depth && has_loops(&own, &grids[1][depth..])
            || grids[1].len() == depth && has_loops(&other, &grids[0][depth..]))
        {
            return None;
        }
        for_each_stmt_mut(&mut other, &mut |stmt| {
            stmt.operands_mut(|value| {
                *value =
                    other_vars.iter().position(|var| var == value).map_or(*value, |at| vars[at])
            });
        });
        let mut read = Vec::new();
        for_each_stmt(&other, &mut |stmt| read.extend(stmt.read()));
        let bodies = [own, other];
        let handed = read
            .into_iter()
            .filter_map(|buffer| Some((buffer, row_axes(func, buffer, &bodies, &vars)?)))
            .collect();
        Some(Self {
            rows: vars.into_iter().zip(grids[0].iter().copied()).collect(),
            bodies,
            handed,
        })
    }

    fn join(self, func: &mut Func, twins: &mut Twins) -> Stmt {
        let [producer, mut consumer] = self.bodies;
        let mut builder = Builder::new(func);
        // The twins of a deeper row are out of reach once it is part of a longer one.
        twins.retain(|_, (twin, _)| producer.iter().any(|stmt| stmt.allocated() == Some(*twin)));
        let mut fresh = Twins::new();
        for (&buffer, axes) in self.handed.iter().filter(|(buffer, _)| !twins.contains_key(buffer))
        {
            let whole = builder.func[buffer].clone();
            let twin =
                builder.func.new_buffer(Buffer { shape: without(&whole.shape, axes), ..whole });
            builder.alloc(twin, false);
            fresh.insert(buffer, (twin, axes.clone()));
        }
        rewrite_stmts(&mut builder, producer, &mut |builder, stmt| {
            if let Stmt::Store(store) = &stmt
                && let Some((twin, axes)) = fresh.get(&store.buffer)
            {
                builder.store(*twin, without(&store.index, axes), store.value, Write::Once);
            }
            builder.push(stmt);
        });
        twins.extend(fresh);
        for_each_stmt_mut(&mut consumer, &mut |stmt| {
            if let Stmt::Let(_, Expr::Load(buffer, index)) = stmt
                && let Some((twin, axes)) =
                    twins.get(buffer).filter(|_| self.handed.contains_key(buffer))
            {
                (*buffer, *index) = (*twin, without(index, axes));
            }
        });
        builder.block.append(&mut consumer);
        let nest = |body: Block, &(var, range): &(Value, Range)| {
            vec![Stmt::For(Loop { var, range, body, folds: Vec::new() })]
        };
        self.rows.iter().rev().fold(builder.take(), nest).remove(0)
    }
}

/// The variables of the outer `depth` loops, and all that stands in and between them.
fn row_of(stmt: &Stmt, depth: usize) -> Option<(Vec<Value>, Block)> {
    let each = stmt.as_loop()?;
    if depth == 1 {
        return Some((vec![each.var], each.body.clone()));
    }
    let (inner, before) = each
        .body
        .split_last()
        .filter(|(_, before)| !before.iter().any(|stmt| stmt.has_check() || stmt.has_loop()))?;
    let (vars, body) = row_of(inner, depth - 1)?;
    Some((
        [each.var].into_iter().chain(vars).collect(),
        before.iter().cloned().chain(body).collect(),
    ))
}

/// The axis that each row variable indexes, if the first body alone fills `buffer` and both keep to the row.
fn row_axes(
    func: &Func,
    buffer: BufferId,
    bodies: &[Block; 2],
    vars: &[Value],
) -> Option<Vec<usize>> {
    let writes = |block: &[Stmt], is_counted: fn(&Stmt) -> bool| {
        let mut count = 0;
        for_each_stmt(block, &mut |stmt| {
            count +=
                usize::from(stmt.written().or(stmt.allocated()) == Some(buffer) && is_counted(stmt))
        });
        count
    };
    let own =
        writes(&bodies[0], |stmt| matches!(stmt, Stmt::Store(Store { write: Write::Once, .. })));
    if func[buffer].role != Role::Local
        || own == 0
        || own != writes(&func.body, |stmt| !matches!(stmt, Stmt::Alloc { zeroed: false, .. }))
    {
        return None;
    }
    let mut indices = Vec::new();
    for body in bodies {
        for_each_stmt(body, &mut |stmt| {
            indices.extend(access(stmt).filter(|&(own, _)| own == buffer).map(|(_, index)| index))
        });
    }
    vars.iter()
        .map(|var| {
            (0..func[buffer].shape.len())
                .find(|&axis| indices.iter().all(|index| index[axis] == *var))
        })
        .collect()
}

fn without<T: Copy>(items: &[T], axes: &[usize]) -> Vec<T> {
    items
        .iter()
        .enumerate()
        .filter(|(axis, _)| !axes.contains(axis))
        .map(|(_, &item)| item)
        .collect()
}
