//! Moves index checks that depend only on sizes and scalars out of the kernels.
//!
//! The host evaluates the index at the ends of its loops. Only if that fails does it run the loops,
//! to find the first bad position.

use super::{Definitions, HostValues};
use crate::ir::{
    Block, Branch, Builder, Expr, Func, Loop, Needs, Prim, Range, Renaming, Repeat, Route, Stmt,
    Value, block_at, routes,
};
use crate::schedule::analysis::is_index_check;

pub fn prove(func: &mut Func) {
    let original = func.clone();
    let definitions = Definitions::of(&original);
    let mut host = HostValues::default();
    original.body.iter().for_each(|stmt| _ = host.admit(&original, stmt));

    let is_index = |stmt: &Stmt| is_index_check(&original, stmt);
    let mut early = Vec::new();
    for route in routes(&original.body, is_index).iter().rev().filter(|route| route.depth() > 0) {
        let mut prover =
            Prover { builder: Builder::new(func), definitions: &definitions, host: &host, route };
        if let Some(block) = prover.host_check() {
            block_at(&mut func.body, route.way_in()).remove(route.turns[route.depth()].at);
            early.push((route.turns[0].at, block));
        }
    }
    for (at, block) in early {
        func.body.splice(at..at, block);
    }
}

struct Prover<'a> {
    builder: Builder<'a>,
    definitions: &'a Definitions<'a>,
    host: &'a HostValues,
    route: &'a Route<'a>,
}

impl Prover<'_> {
    fn host_check(&mut self) -> Option<Block> {
        let Stmt::Check(check) = self.route.end() else { return None };
        let mut proved = self.always(check.holds)?;
        let mut needs = Needs::of(check.values.iter().copied().chain([check.holds]));
        let mut slices = self.route.slice(&mut needs);

        let mut search = vec![self.route.end().clone()];
        for depth in (0..self.route.depth()).rev() {
            slices[depth + 1].append(&mut search);
            let body = std::mem::take(&mut slices[depth + 1]);
            search = match self.route.at(depth) {
                Stmt::Repeat(Repeat { stop: Some(_), .. }) => return None,
                Stmt::Repeat(_) if self.route.turns[depth].side == Repeat::SETUP => body,
                &Stmt::For(Loop { var, range, .. }) | &Stmt::Repeat(Repeat { var, range, .. }) => {
                    let (start, end) = self.builder.ends(range);
                    self.all_host(
                        [start, end].into_iter().filter(|_| matches!(range, Range::Span(..))),
                    )?;
                    let is_empty = self.builder.prim(Prim::Le, [end, start]);
                    proved = self.builder.prim(Prim::Or, [proved, is_empty]);
                    match needs.values.contains(&var) {
                        true => vec![Stmt::For(Loop { var, range, body, folds: Vec::new() })],
                        false => body,
                    }
                }
                Stmt::If(branch) => {
                    self.all_host([branch.condition])?;
                    vec![Stmt::If(Branch::one_sided(
                        branch.condition,
                        self.route.turns[depth].side,
                        body,
                    ))]
                }
                _ => return None,
            };
        }
        let search = Renaming::default().block(self.builder.func, &search);
        self.builder.push(Stmt::If(Branch::one_sided(proved, 1, search)));
        let (block, mut host) = (self.builder.take(), self.host.clone());
        block.iter().all(|stmt| host.admit(self.builder.func, stmt)).then_some(block)
    }

    fn all_host(&self, values: impl IntoIterator<Item = Value>) -> Option<()> {
        values.into_iter().all(|value| self.host.contains(value)).then_some(())
    }

    /// A host value that is true only if `condition` holds at every position.
    fn always(&mut self, condition: Value) -> Option<Value> {
        if self.host.contains(condition) {
            return Some(condition);
        }
        let Expr::Prim(prim, operands) = self.definitions.get(condition)? else { return None };
        let &[a, b] = &operands[..] else { return None };
        if matches!(prim, Prim::And | Prim::Or) {
            let (a, b) = (self.always(a)?, self.always(b)?);
            return Some(self.builder.prim(*prim, [a, b]));
        }
        self.all_host([b])?;
        let (least, most) = self.interval(a)?;
        let holds = match prim {
            Prim::Ge => self.builder.prim(Prim::Ge, [least, b]),
            Prim::Lt => self.builder.prim(Prim::Lt, [most, b]),
            _ => return None,
        };
        let overflow = self.builder.prim(Prim::Min, [least, most]);
        let is_exact = self.builder.with(Prim::Ne, overflow, i64::MIN);
        Some(self.builder.prim(Prim::And, [holds, is_exact]))
    }

    /// The least and the greatest value of an integer. One of them is `i64::MIN` if it overflows.
    fn interval(&mut self, value: Value) -> Option<(Value, Value)> {
        if self.host.contains(value) {
            return Some((value, value));
        }
        if let Some((_, range)) =
            self.route.enclosing().filter_map(Stmt::counter).find(|it| it.0 == value)
        {
            let (start, end) = self.builder.ends(range);
            return Some((start, self.builder.with(Prim::SizeSub, end, 1)));
        }
        let Expr::Prim(prim, operands) = self.definitions.get(value)? else { return None };
        let &[a, b] = &operands[..] else { return None };
        let is_linear = self.host.contains(a) || self.host.contains(b);
        let checked = match prim {
            Prim::Add => Prim::SizeAdd,
            Prim::Sub => Prim::SizeSub,
            Prim::Mul if is_linear => Prim::SizeMul,
            Prim::Div | Prim::DivEuclid | Prim::Rem | Prim::RemEuclid if self.host.contains(b) => {
                let dividend = self.interval(a)?;
                return Some(self.division(*prim, dividend, b));
            }
            _ => return None,
        };
        let ((a_least, a_most), (b_least, b_most)) = (self.interval(a)?, self.interval(b)?);
        let (b_first, b_last) =
            if *prim == Prim::Sub { (b_most, b_least) } else { (b_least, b_most) };
        let builder = &mut self.builder;
        let [first, last] =
            [[a_least, b_first], [a_most, b_last]].map(|it| builder.prim(checked, it));
        // A factor may be negative. An overflow stays in the least, and from there reaches one end
        // of whatever is computed from it.
        Some((builder.prim(Prim::Min, [first, last]), builder.prim(Prim::Max, [first, last])))
    }

    /// Only a dividend that is never negative and a positive divisor count as proved.
    fn division(
        &mut self,
        prim: Prim,
        (least, most): (Value, Value),
        divisor: Value,
    ) -> (Value, Value) {
        let builder = &mut self.builder;
        let last = builder.with(Prim::Sub, divisor, 1);
        let (low, high) = match prim {
            Prim::Div | Prim::DivEuclid => (
                builder.prim(Prim::Div, [least, divisor]),
                builder.prim(Prim::Div, [most, divisor]),
            ),
            _ => (builder.int(0), builder.prim(Prim::Min, [most, last])),
        };
        let signs = [builder.with(Prim::Ge, least, 0), builder.with(Prim::Gt, divisor, 0)];
        let (is_plain, unknown) = (builder.prim(Prim::And, signs), builder.int(i64::MIN));
        (builder.select(is_plain, low, unknown), high)
    }
}
