//! Numbers a loop: moves it out of the loops that it ignores, or unrolls it.

use super::{Entry, Known, Numbering, Stage};
use crate::ir::{
    Builder, Extent, Fold, Literal, Loop, Monoid, Range, Renaming, Repeat, Stmt, Value,
    for_each_stmt,
};
use crate::simplify::identities::Facts;

/// Loops over at most this many literal positions are unrolled, within the budget of statements.
const UNROLL_POSITIONS: i64 = 8;
const UNROLL_STATEMENTS: usize = 4096;

impl Numbering<'_> {
    pub(super) fn each(&mut self, each: Loop) {
        if let Some(positions) = self.unrolled_positions(&each) {
            return self.unroll(&each, positions);
        }
        let Loop { var, range, body, folds: old_folds } = each;
        let level = self.here() + 1;
        *self.entry(var) = Known { level, range: Some(range), ..Known::default() };
        let scope = self.inside(Entry::Loop(range), |this| this.block(body));
        let mut folds: Vec<Fold> = Vec::new();
        for fold in old_folds {
            let term = self.resolve(fold.term);
            match folds.iter().find(|other| (other.monoid, other.term) == (fold.monoid, term)) {
                Some(same) => self.replace(fold.result, same.result),
                None if fold.monoid == Monoid::Sum && self.is_number(term, 0.0) => {
                    self.replace(fold.result, term)
                }
                None => folds.push(Fold { term, ..fold }),
            }
        }
        let mut target = scope.reach;
        let stmt = Stmt::For(Loop { var, range, body: scope.block, folds });
        stmt.operands(|value| {
            target = target.max(Some(self.level(value)).filter(|&at| at < level).unwrap_or(0))
        });
        if self.stage == Stage::Differentiable {
            target = target.max(self.innermost_arm());
        }
        // It leaves a branch only on its way out of a loop.
        while self
            .scopes
            .get(target + 1)
            .is_some_and(|scope| matches!(scope.entry, Entry::Arm { .. }))
        {
            target += 1;
        }
        if target < self.here() {
            let mut mark = |var: Value| self.func.values[var.index()].is_hoisted = true;
            stmt.walk(|stmt| stmt.as_loop().into_iter().for_each(|each| mark(each.var)));
        }
        self.place(stmt, target);
    }

    pub(super) fn repeat(&mut self, mut repeat: Repeat) {
        let [setup, step] = std::mem::take(&mut repeat.blocks);
        if step.is_empty() {
            return self.block(setup);
        }
        let once = Range::Over(Extent::Literal(1));
        let setup = self.inside(Entry::Loop(once), |this| this.block(setup)).block;
        let (here, outer) = (self.here(), self.open_states.len());
        *self.entry(repeat.var) =
            Known { level: here + 1, range: Some(repeat.range), ..Known::default() };
        self.open_states.extend(&repeat.states);
        let step = self.inside(Entry::Loop(repeat.range), |this| this.block(step)).block;
        self.open_states.truncate(outer);
        let stop = repeat.stop.map(|stop| self.resolve(stop));
        let stop = stop.filter(|&stop| self.literal(stop) != Some(Literal::Bool(false)));
        self.place(Stmt::Repeat(Repeat { blocks: [setup, step], stop, ..repeat }), here);
    }

    fn unrolled_positions(&self, each: &Loop) -> Option<std::ops::Range<i64>> {
        let positions = match each.range {
            Range::Over(Extent::Literal(size)) => 0..size,
            Range::Span(start, end) => self.integer(start)?..self.integer(end)?,
            Range::Over(_) => return None,
        };
        let count = positions
            .end
            .checked_sub(positions.start)
            .filter(|count| (1..=UNROLL_POSITIONS).contains(count))?;
        let mut statements = 0;
        for_each_stmt(&each.body, &mut |_| statements += 1);
        let may_unroll = self.stage == Stage::Final && !self.func[each.var].stays_rolled;
        (may_unroll && statements * count as usize <= UNROLL_STATEMENTS).then_some(positions)
    }

    fn unroll(&mut self, each: &Loop, positions: std::ops::Range<i64>) {
        let mut builder = Builder::new(self.func);
        // For each fold, the best or the total so far, and where it was found.
        let mut states: Vec<Option<(Value, Value)>> = vec![None; each.folds.len()];
        for position in positions {
            let at = builder.int(position);
            let mut renaming = Renaming::default();
            renaming.values.insert(each.var, at);
            let body = renaming.block(builder.func, &each.body);
            builder.block.extend(body);
            for (state, fold) in states.iter_mut().zip(&each.folds) {
                let next = (renaming.get(fold.term), at);
                *state =
                    Some(state.map_or(next, |so_far| builder.fold_step(fold.monoid, so_far, next)));
            }
        }
        let block = builder.take();
        self.block(block);
        for ((total, at), fold) in states.into_iter().flatten().zip(&each.folds) {
            self.replace(
                fold.result,
                self.resolve(if fold.monoid.gives_position() { at } else { total }),
            );
        }
    }
}
