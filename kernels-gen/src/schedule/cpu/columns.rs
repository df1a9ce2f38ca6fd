//! Gives the lanes to the last loop of the grid when the inner loops run across the memory.
//!
//! The loops over a [tile](super::tiles) go inside the inner loops, and a fold keeps a column of states.

use std::collections::HashSet;

use super::lanes::{innermost, outweighs_accesses, scattered};
use super::tiles::{self, Tiler};
use super::{Kernel, estimate};
use crate::ir::{
    Block, Branch, BufferId, Builder, Expr, Fold, Func, Limit, Literal, Loop, Monoid, Prim, Query,
    Range, Repeat, Stmt, Value, Write, any_stmt,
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
    let (mut along_cost, mut across_cost) = (0, 0);
    for each in innermost(&nest.body) {
        along_cost += scattered(func, &Variation::new(&nest.body, each.var), &each.body);
        across_cost += scattered(func, &across, &each.body);
    }
    let pays = across_cost < along_cost
        || across_cost == along_cost && has_recurrence(func, nest, &across);
    pays && go_alike(nest)
}

/// Whether a sequential loop has scalar steps that would gain from the lanes of `across`.
fn has_recurrence(func: &Func, nest: &Nest, across: &Variation) -> bool {
    any_stmt(&nest.body, &mut |stmt| {
        stmt.as_repeat()
            .is_some_and(|it| it.is_scalar() && outweighs_accesses(func, across, it.step()))
    })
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
        stmt.head_operands(|value| diverges |= across.varies(value) || tainted.contains(&value));
        stmt.operands(|value| is_tainted |= tainted.contains(&value));
        stmt.results(|value| {
            tainted.extend((is_tainted || matches!(stmt, Stmt::If(_))).then_some(value))
        });
        diverges |= stmt.as_repeat().is_some_and(|repeat| repeat.stop.is_some());
        stmt.has_loop()
            && (diverges || matches!(stmt, Stmt::If(branch) if !branch.merges.is_empty()))
    });
    !is_divergent
}

pub fn tile(func: &mut Func, mut kernel: Kernel, steps: &mut Vec<Step>) -> Kernel {
    let Some((&(_, extent), outer)) = kernel.grid.split_last() else { return kernel };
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
        let width = host.with(Prim::Min, width, WIDEST_TILE);
        let width = host.with(Prim::Add, width, 15);
        let width = host.with(Prim::And, width, !15);
        host.with(Prim::Max, width, 16)
    });
    tiles::split(func, &mut kernel, width, steps);
    kernel.notes.push("lanes across a tile of columns");
    kernel
}

impl Tiler {
    pub(super) fn block(&mut self, builder: &mut Builder, block: Block) {
        let mut stretch = Vec::new();
        for mut stmt in block {
            if stmt.has_loop() {
                self.stretch(builder, std::mem::take(&mut stretch));
            }
            match stmt {
                Stmt::For(each) => self.each(builder, each),
                Stmt::Repeat(repeat) => {
                    let blocks = repeat
                        .blocks
                        .map(|inner| builder.nested(|builder| self.block(builder, inner)).0);
                    builder.push(Stmt::Repeat(Repeat { blocks, ..repeat }));
                }
                Stmt::If(ref mut branch) if branch.arms.iter().flatten().any(Stmt::has_loop) => {
                    let arms = std::mem::take(&mut branch.arms)
                        .map(|arm| builder.nested(|builder| self.block(builder, arm)).0);
                    builder.push(Stmt::If(Branch {
                        condition: branch.condition,
                        arms,
                        merges: Vec::new(),
                    }));
                }
                _ => self.sort(builder, stmt, &mut stretch),
            }
        }
        self.stretch(builder, stretch);
    }

    /// Runs what `fill` builds for each position of the tile. Its indices leave the slot out.
    fn across(&mut self, builder: &mut Builder, fill: impl FnOnce(&mut Builder)) {
        let (stretch, ()) = builder.nested(fill);
        self.stretch(builder, stretch);
    }

    fn each(&mut self, builder: &mut Builder, each: Loop) {
        let Loop { var, range, mut body, folds } = each;
        let (start, end) = builder.ends(range);
        // For each fold its result, and beside it a sum's open block or the best term so far.
        let states: Vec<_> = folds
            .iter()
            .map(|&fold| (fold, self.column(builder, fold.result), self.column(builder, fold.term)))
            .collect();
        self.across(builder, |builder| {
            for &(fold, result, open) in &states {
                let first = builder
                    .define(builder.func[fold.term].ty, Expr::Literal(identity(fold.monoid)));
                builder.store(open, Vec::new(), first, Write::Once);
                builder.store(
                    result,
                    Vec::new(),
                    if fold.monoid.gives_position() { start } else { first },
                    Write::Once,
                );
            }
        });
        body.extend(
            builder.nested(|builder| states.iter().for_each(|&state| push(builder, state, var))).0,
        );

        let sums: Vec<_> = states.iter().filter(|(fold, ..)| fold.monoid == Monoid::Sum).collect();
        let run = |this: &mut Self, builder: &mut Builder, range| {
            let (body, ()) = builder.nested(|builder| this.block(builder, body));
            builder.push(Stmt::For(Loop { var, range, body, folds: Vec::new() }));
        };
        if sums.is_empty() {
            run(self, builder, range);
        } else {
            let (length, block, zero) =
                (builder.prim(Prim::Sub, [end, start]), builder.int(SUM_BLOCK), builder.int(0));
            let blocks = builder.div_ceil(length, block);
            builder.each(Range::Span(zero, blocks), |builder, at| {
                let first = builder.scale_add(at, block, start);
                let after = builder.prim(Prim::Add, [first, block]);
                let range = Range::Span(first, builder.prim(Prim::Min, [after, end]));
                run(self, builder, range);
                self.across(builder, |builder| {
                    sums.iter().for_each(|&&(_, total, open)| carry(builder, total, open))
                });
            });
        }
        for (fold, result, _) in states {
            self.keep(fold.result, result);
        }
    }
}

fn identity(monoid: Monoid) -> Literal {
    match monoid {
        Monoid::Sum => Literal::Int(0),
        Monoid::Prod => Literal::Int(1),
        Monoid::Max | Monoid::ArgMax => Literal::Limit(Limit::NegInfinity),
        Monoid::Min | Monoid::ArgMin => Literal::Limit(Limit::Infinity),
    }
}

fn push(builder: &mut Builder, (fold, result, open): (Fold, BufferId, BufferId), position: Value) {
    let running =
        if fold.monoid == Monoid::Sum || fold.monoid.gives_position() { open } else { result };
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
