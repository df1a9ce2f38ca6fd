//! Rewrites a function to do less. Both directions of an op go through the same rules.

mod axes;
mod bounds;
mod channels;
mod dead;
mod decide;
mod destination;
mod distinct;
mod epilogue;
mod factor;
mod fuse;
mod gather;
mod identities;
mod inline;
mod lift;
mod number;
mod rows;
mod sink;
mod spans;

pub(crate) use axes::{HostValues, bind_early};
pub(crate) use dead::remove_dead;
pub(crate) use distinct::store_distinct;
pub(crate) use number::{Stage, number};
pub(crate) use sink::sink;

use crate::ir::{
    BufferId, Expr, Extent, Func, Literal, Loop, Range, Role, Stmt, Table, Value, for_each_stmt,
};

/// A round looks at each statement for each buffer. An op that takes more looks than this
/// stays less fused rather than stall the build.
const MOST_EFFORT: usize = 50_000_000;

/// Fuses what the author built in steps, and keeps all that differentiation needs.
pub fn before_differentiation(func: &mut Func) {
    tidy(func, Stage::Differentiable);
    bind_early(func);
    decide::index_checks(func);
    bounds::prove(func);
    spans::check_ends(func);
    tidy(func, Stage::Differentiable);
    repeat(func, Stage::Differentiable, |func| {
        destination::forward_one(func) || inline::inline_one(func) || channels::separate(func)
    });
}

/// Then joins the steps that work row by row. Scatters and sorts must have been lowered.
pub fn join_rows(func: &mut Func) {
    before_differentiation(func);
    repeat(func, Stage::Differentiable, |func| {
        destination::forward_one(func)
            || inline::inline_one(func)
            || rows::join_steps(func)
            || epilogue::join_one(func)
    });
}

/// Applies every rule.
pub fn finish(func: &mut Func) {
    tidy(func, Stage::Final);
    repeat(func, Stage::Final, |func| {
        lift::accumulations(func)
            || gather::invert_one(func)
            || destination::forward_one(func)
            || inline::inline_one(func)
            || factor::out_of_sums(func)
            || fuse::siblings(func)
    });
}

/// Applies `step` until it changes nothing, or the effort is spent. No step is needed for a right result.
fn repeat(func: &mut Func, stage: Stage, step: fn(&mut Func) -> bool) {
    let mut spent = 0;
    loop {
        let (mut statements, mut buffers) = (0_usize, 1);
        for_each_stmt(&func.body, &mut |stmt| {
            statements += 1;
            buffers += usize::from(stmt.allocated().is_some());
        });
        spent += statements * buffers;
        if spent > MOST_EFFORT || !step(func) {
            return;
        }
        tidy(func, stage);
    }
}

pub(crate) fn tidy(func: &mut Func, stage: Stage) {
    let body = std::mem::take(&mut func.body);
    func.body = number(func, body, stage);
    remove_dead(func);
}

/// The local buffers, in order of allocation, with whether each starts zeroed. Those that a custom
/// backward names, and the states of loops, are left out: they must stay as they are.
fn free_locals(func: &Func) -> Vec<(BufferId, bool)> {
    let (mut locals, mut named) = (Vec::new(), Vec::<BufferId>::new());
    for_each_stmt(&func.body, &mut |stmt| match stmt {
        Stmt::Alloc { buffer, zeroed } if func[*buffer].role == Role::Local => {
            locals.push((*buffer, *zeroed))
        }
        Stmt::Repeat(repeat) => named.extend(&repeat.states),
        Stmt::Custom(custom) => named.extend(custom.inputs.iter().chain(&custom.outputs)),
        _ => {}
    });
    locals.retain(|(buffer, _)| !named.contains(buffer));
    locals
}

/// What each value of a function is defined as.
pub(crate) struct Definitions<'a>(Vec<Option<&'a Expr>>);

impl<'a> Definitions<'a> {
    pub fn of(func: &'a Func) -> Self {
        let mut definitions = vec![None; func.values.len()];
        for_each_stmt(&func.body, &mut |stmt| {
            if let Stmt::Let(value, expr) = stmt {
                definitions[value.index()] = Some(expr);
            }
        });
        Self(definitions)
    }

    pub fn get(&self, value: Value) -> Option<&'a Expr> {
        self.0.get(value.index()).copied().flatten()
    }

    pub fn literal(&self, value: Value) -> Option<i64> {
        match self.get(value)? {
            Expr::Literal(Literal::Int(literal)) => Some(*literal),
            _ => None,
        }
    }

    /// Whether `each` visits exactly the positions of one axis of `buffer`, as `index` uses it.
    fn covers(&self, each: &Loop, buffer: &[Extent], index: &[Value], position: usize) -> bool {
        index[position] == each.var
            && match (each.range, buffer[position]) {
                (Range::Over(extent), own) => extent == own,
                (Range::Span(start, end), Extent::Axis(axis)) => {
                    self.literal(start) == Some(0)
                        && self.get(end) == Some(&Expr::Lookup(Table::ItemSizes(axis), index[0]))
                }
                _ => false,
            }
    }
}
