//! Numbers branches and checks, and keeps track of the conditions that they settle.

use super::{Entry, Numbering};
use crate::ir::{Branch, Check, Expr, Literal, Merge, Prim, Stmt, Value};
use crate::simplify::identities::Facts;

impl Numbering<'_> {
    fn truth(&self, condition: Value) -> Option<bool> {
        let mut truths = self.scopes.iter().flat_map(|scope| &scope.truths);
        match self.definition(condition) {
            Some(Expr::Literal(Literal::Bool(truth))) => Some(*truth),
            Some(Expr::Prim(Prim::And, both))
                if both.iter().all(|&part| self.truth(part) == Some(true)) =>
            {
                Some(true)
            }
            _ => truths.find(|(known, _)| *known == condition).map(|&(_, truth)| truth),
        }
    }

    /// What a select gives where its condition is known. The index of an update that may be skipped
    /// is one, and the schedulers must see the loop variable in it to share out the updates.
    pub(super) fn chosen(&mut self, mut value: Value) -> Value {
        while let Some(&[condition, yes, no]) = self.operands_of(value, Prim::Select)
            && let Some(truth) = self.rely_on(condition)
        {
            value = if truth { yes } else { no };
        }
        value
    }

    /// Like [`Self::truth`], for a statement that is dropped on the strength of it: what follows
    /// must then stay inside the scopes that say so.
    fn rely_on(&mut self, condition: Value) -> Option<bool> {
        let truth = self.truth(condition)?;
        if !matches!(self.definition(condition), Some(Expr::Literal(_))) {
            self.pin(0, self.here());
        }
        Some(truth)
    }

    fn learn(&mut self, level: usize, condition: Value, truth: bool) {
        self.scopes[level].truths.push((condition, truth));
        match (self.definition(condition).cloned(), truth) {
            (Some(Expr::Prim(Prim::And, parts)), true)
            | (Some(Expr::Prim(Prim::Or, parts)), false) => {
                parts.into_iter().for_each(|part| self.learn(level, part, truth));
            }
            (Some(Expr::Prim(Prim::Not, parts)), _) => self.learn(level, parts[0], !truth),
            _ => {}
        }
    }

    pub(super) fn branch(&mut self, branch: Branch) {
        let Branch { condition, mut arms, merges: old_merges } = branch;
        if let Some(truth) = self.rely_on(condition) {
            let side = usize::from(!truth);
            self.block(std::mem::take(&mut arms[side]));
            return old_merges
                .iter()
                .for_each(|merge| self.replace(merge.result, self.resolve(merge.from[side])));
        }
        for (side, arm) in arms.iter_mut().enumerate() {
            let old = std::mem::take(arm);
            let scope = self.inside(Entry::Arm { condition, side }, |this| {
                this.learn(this.here(), condition, side == 0);
                this.block(old);
            });
            *arm = scope.block;
        }
        let (here, mut merges, mut selects) = (self.here(), Vec::<Merge>::new(), Vec::new());
        for mut merge in old_merges {
            merge.from = merge.from.map(|from| self.resolve(from));
            match merges.iter().find(|other| other.from == merge.from) {
                Some(same) => self.replace(merge.result, same.result),
                None if merge.from.iter().all(|&from| self.level(from) <= here) => {
                    selects.push(merge)
                }
                None => merges.push(merge),
            }
        }
        if arms.iter().any(|arm| !arm.is_empty()) {
            self.place(Stmt::If(Branch { condition, arms, merges }), here);
        }
        for merge in selects {
            self.define(
                merge.result,
                Expr::Prim(Prim::Select, vec![condition, merge.from[0], merge.from[1]]),
            );
        }
    }

    /// Moves a check out of the loops and branches that it does not depend on. Out there it also
    /// holds when it would not have been reached.
    pub(super) fn check(&mut self, mut check: Check) {
        if self.rely_on(check.holds) == Some(true) {
            return;
        }
        let here = self.here();
        let mut needed = check
            .values
            .iter()
            .fold(self.level(check.holds), |level, &value| level.max(self.level(value)));
        let (original, mut level) = (check.holds, here);
        while level > needed {
            let entry = self.scopes[level].entry;
            let skipped = self.build(|builder| match entry {
                Entry::Loop(range) => {
                    let (start, end) = builder.ends(range);
                    builder.prim(Prim::Le, [end, start])
                }
                Entry::Arm { condition, side: 0 } => builder.prim(Prim::Not, [condition]),
                Entry::Arm { condition, .. } => condition,
                Entry::Top => builder.truth(false),
            });
            check.holds = self.build(|builder| builder.prim(Prim::Or, [check.holds, skipped]));
            needed = needed.max(self.level(check.holds));
            level -= 1;
        }
        if self.truth(check.holds) != Some(true) {
            self.learn(level, check.holds, true);
            self.place(Stmt::Check(check), level);
        }
        self.pin(0, level);
        self.learn(here, original, true);
    }
}
