//! Gives the lanes to the last loop of the grid when the inner loops run across the memory.
//!
//! The loops over a [tile](super::tiles) go inside the inner loops, and a fold keeps a column of states.

use std::collections::HashSet;

use super::lanes::{innermost, scattered};
use super::tiles::{self, Tiler};
use super::{Kernel, cache, estimate, recurrences};
use crate::ir::{
    Block, Branch, BufferId, Builder, Expr, Fold, Func, Limit, Literal, Loop, Monoid, Prim, Query,
    Range, Stmt, Store, Value, Write, any_stmt,
};
use crate::plan::{Nest, Step};
use crate::schedule::analysis::Variation;
use crate::schedule::on_host;

const WIDEST_TILE: i64 = 2048;
/// With several passes over a tile, its work should stay within this, so that its data stays cached.
const TILE_WORK: i64 = 1 << 21;
/// The terms that a column sums before it carries into its total.
const SUM_BLOCK: i64 = 128;

/// Whether lanes across the last grid loop meet fewer strided accesses than lanes along the inner loops.
pub fn suit(func: &Func, nest: &Nest) -> bool {
    let Some(&(var, _)) = nest.grid.last() else { return false };
    let across = Variation::new(&nest.body, var);
    let has_recurrence = recurrences::gain(func, &across, &nest.body);
    let (mut along_cost, mut across_cost) = (0, 0);
    // Beside a recurrence, the loops that only fill its states and copy them out count for little.
    for each in
        innermost(&nest.body).into_iter().filter(|it| !has_recurrence || !it.folds.is_empty())
    {
        along_cost += scattered(func, &Variation::new(&nest.body, each.var), &each.body);
        across_cost += scattered(func, &across, &each.body);
    }
    across_cost < along_cost + usize::from(has_recurrence) && go_alike(nest)
}

/// Whether all positions of the last grid loop go the same way round the inner loops.
pub fn go_alike(nest: &Nest) -> bool {
    let Some(&(var, _)) = nest.grid.last() else { return false };
    let across = Variation::new(&nest.body, var);
    let mut tainted = HashSet::new();
    let mut private = HashSet::new();
    let is_divergent = any_stmt(&nest.body, &mut |stmt| {
        private.extend(stmt.allocated());
        let (mut diverges, mut is_tainted) =
            (false, stmt.has_loop() || stmt.read().is_some_and(|buffer| private.contains(&buffer)));
        let differs = |value| across.varies(value) || tainted.contains(&value);
        stmt.head_operands(|value| diverges |= differs(value));
        if let Some(repeat) = stmt.as_repeat() {
            diverges = match repeat.range {
                _ if !recurrences::may_part(repeat) => diverges || repeat.stop.is_some(),
                Range::Span(start, _) => differs(start),
                Range::Over(_) => false,
            };
        }
        stmt.operands(|value| is_tainted |= tainted.contains(&value));
        stmt.results(|value| {
            tainted.extend((is_tainted || matches!(stmt, Stmt::If(_))).then_some(value))
        });
        stmt.has_loop()
            && (diverges || matches!(stmt, Stmt::If(branch) if !branch.merges.is_empty()))
    });
    !is_divergent
}

pub fn tile(func: &mut Func, mut kernel: Kernel, steps: &mut Vec<Step>) -> Kernel {
    let Some((&(var, extent), outer)) = kernel.grid.split_last() else { return kernel };
    let is_narrow =
        recurrences::need_narrow_tiles(func, &Variation::new(&kernel.body, var), &kernel.body);
    let width = on_host(func, steps, |host| {
        let (size, threads) = (host.size(extent), host.query(Query::Processors));
        let rows = host.product(outer.iter().map(|&(_, extent)| extent));
        let spare = host.div_ceil(threads, rows);
        let mut width = host.div_ceil(size, spare);
        if kernel.body.iter().filter(|stmt| stmt.has_loop()).count() > 1 {
            let (budget, work) = (host.int(TILE_WORK), estimate::work(host, &kernel.body));
            let cached = host.div_ceil(budget, work);
            width = host.prim(Prim::Min, [width, cached]);
        }
        let width = host.with(
            Prim::Min,
            width,
            if is_narrow { recurrences::NARROW_TILE } else { WIDEST_TILE },
        );
        let width = host.with(Prim::Add, width, 15);
        let width = host.with(Prim::And, width, !15);
        host.with(Prim::Max, width, 16)
    });
    // The width is a multiple of every level's lanes.
    kernel.padded = tiles::split(func, &mut kernel, width, steps);
    cache::fetch_later_rows(func, &mut kernel, width);
    kernel.notes.push("lanes across a tile of columns");
    kernel
}

impl Tiler {
    pub(super) fn block(&mut self, builder: &mut Builder, block: Block) {
        self.block_into(builder, block, None);
    }

    /// `total` names a sum of the block that goes straight to the column of the loop around it.
    fn block_into(
        &mut self,
        builder: &mut Builder,
        block: Block,
        total: Option<(Value, BufferId)>,
    ) {
        let mut stretch = Vec::new();
        for stmt in block {
            if !stmt.has_loop() || !self.varies(&stmt) {
                self.sort(builder, stmt, &mut stretch);
                continue;
            }
            self.stretch(builder, std::mem::take(&mut stretch));
            match stmt {
                Stmt::For(each) => self.each(builder, each, total),
                Stmt::Repeat(repeat) => self.repeat(builder, repeat),
                Stmt::If(branch) => self.branch(builder, branch),
                other => self.sort(builder, other, &mut stretch),
            }
        }
        self.stretch(builder, stretch);
    }

    /// Runs what `fill` builds for each position of the tile. Its indices leave the slot out.
    fn across(&mut self, builder: &mut Builder, fill: impl FnOnce(&mut Builder)) {
        let (stretch, ()) = builder.nested(fill);
        self.stretch(builder, stretch);
    }

    fn branch(&mut self, builder: &mut Builder, branch: Branch) {
        let Branch { condition, mut arms, merges } = branch;
        for merge in merges {
            let buffer = self.column(builder, merge.result);
            for (arm, value) in arms.iter_mut().zip(merge.from) {
                arm.push(Stmt::Store(Store {
                    buffer,
                    index: Vec::new(),
                    value,
                    write: Write::Once,
                }));
            }
            self.keep(merge.result, buffer);
        }
        let arms = arms.map(|arm| builder.nested(|builder| self.block(builder, arm)).0);
        builder.push(Stmt::If(Branch { condition, arms, merges: Vec::new() }));
    }

    fn each(&mut self, builder: &mut Builder, each: Loop, total: Option<(Value, BufferId)>) {
        let inner =
            window_sum(&each).filter(|_| each.body.last().is_some_and(|it| self.varies(it)));
        let Loop { var, range, mut body, folds } = each;
        let (start, end) = builder.ends(range);
        let given = |fold: &Fold| total.filter(|total| total.0 == fold.result).map(|total| total.1);
        // For each fold its result, and beside it a sum's finished blocks or the best term so far.
        let states: Vec<_> = folds
            .iter()
            .map(|fold| {
                let result = given(fold).unwrap_or_else(|| self.column(builder, fold.result));
                (*fold, result, self.column(builder, fold.term))
            })
            .collect();
        self.across(builder, |builder| {
            for &(fold, result, best) in states.iter().filter(|state| given(&state.0).is_none()) {
                let mut first = builder
                    .define(builder.func[fold.term].ty, Expr::Literal(identity(fold.monoid)));
                if fold.monoid.gives_position() {
                    builder.store(best, Vec::new(), first, Write::Once);
                    first = start;
                }
                builder.store(result, Vec::new(), first, Write::Once);
            }
        });
        let pushed = states.iter().filter(|_| inner.is_none());
        body.extend(
            builder.nested(|builder| pushed.for_each(|&state| push(builder, state, var))).0,
        );

        let sums: Vec<_> = states.iter().filter(|(fold, ..)| fold.monoid == Monoid::Sum).collect();
        let for_sums =
            |this: &mut Self, builder: &mut Builder, test, step: fn(&mut Builder, _, _)| {
                builder.when(test, |builder| {
                    this.across(builder, |builder| {
                        sums.iter().for_each(|sum| step(builder, sum.2, sum.1))
                    });
                });
            };
        let length = builder.prim(Prim::Sub, [end, start]);
        let is_long = builder.with(Prim::Gt, length, SUM_BLOCK);
        for_sums(self, builder, is_long, |builder, total, _| {
            let zero = builder.define(builder.func[total].ty, Expr::Literal(Literal::Int(0)));
            builder.store(total, Vec::new(), zero, Write::Once);
        });
        let (body, ()) = builder.nested(|builder| {
            let done = builder.prim(Prim::Sub, [var, start]);
            let in_block = builder.with(Prim::Rem, done, SUM_BLOCK);
            let is_new_block = builder.with(Prim::Eq, in_block, 0);
            let carries = builder.prim(Prim::And, [is_long, is_new_block]);
            for_sums(self, builder, carries, carry);
            self.block_into(builder, body, inner.map(|sum| (sum, states[0].1)));
        });
        builder.push(Stmt::For(Loop { var, range, body, folds: Vec::new() }));
        for_sums(self, builder, is_long, |builder, total, open| {
            let parts = [total, open].map(|column| builder.load(column, Vec::new()));
            let sum = builder.prim(Prim::Add, parts);
            builder.store(open, Vec::new(), sum, Write::Once);
        });
        for (fold, result, _) in states {
            self.keep(fold.result, result);
        }
    }
}

/// The inner sum, if a loop only sums what an inner loop sums over a window.
fn window_sum(each: &Loop) -> Option<Value> {
    let (inner, _) = each.body.split_last()?;
    let inner = inner.as_loop().filter(|inner| matches!(inner.range, Range::Span(..)))?;
    let (&[outer], &[inner]) = (&each.folds[..], &inner.folds[..]) else { return None };
    ([outer.monoid, inner.monoid] == [Monoid::Sum; 2] && outer.term == inner.result)
        .then_some(inner.result)
}

pub fn identity(monoid: Monoid) -> Literal {
    match monoid {
        Monoid::Sum => Literal::Int(0),
        Monoid::Prod => Literal::Int(1),
        Monoid::Max | Monoid::ArgMax => Literal::Limit(Limit::NegInfinity),
        Monoid::Min | Monoid::ArgMin => Literal::Limit(Limit::Infinity),
    }
}

fn push(builder: &mut Builder, (fold, result, best): (Fold, BufferId, BufferId), position: Value) {
    let running = if fold.monoid.gives_position() { best } else { result };
    let so_far = builder.load(running, Vec::new());
    let found =
        if fold.monoid.gives_position() { builder.load(result, Vec::new()) } else { position };
    let (value, found) = builder.fold_step(fold.monoid, (so_far, found), (fold.term, position));
    builder.store(running, Vec::new(), value, Write::Once);
    if fold.monoid.gives_position() {
        builder.store(result, Vec::new(), found, Write::Once);
    }
}

/// Adds a block to its total. The next block starts from what rounding lost.
fn carry(builder: &mut Builder, total: BufferId, open: BufferId) {
    let (before, block) = (builder.load(total, Vec::new()), builder.load(open, Vec::new()));
    let after = builder.prim(Prim::Add, [before, block]);
    let added = builder.prim(Prim::Sub, [after, before]);
    let lost = builder.prim(Prim::Sub, [block, added]);
    let (is_finite, zero) =
        (builder.prim(Prim::IsFinite, [lost]), builder.number(builder.func[lost].ty, 0.0));
    let lost = builder.select(is_finite, lost, zero);
    builder.store(total, Vec::new(), after, Write::Once);
    builder.store(open, Vec::new(), lost, Write::Once);
}
