//! `scan`, and the primitives in the form that they take inside a run-time loop, whose kernel
//! cannot stop for another.

use syn::Result;

use super::reduce::Walk;
use super::types::Type;
use super::value::{Closure, Dim, Tensor, Val};
use super::{At, Checker};
use crate::ir::{Monoid, Prim, Value, Write};
use crate::parse::bail;

/// Gives the next state from the last, at a position.
type Next<'a> = &'a mut dyn FnMut(&mut Checker, Val, Value) -> Result<Val>;

impl Checker {
    /// `scan(start, |state, s: S| next)`
    pub(super) fn scan(&mut self, start: &syn::Expr, closure: &Closure) -> Result<Val> {
        let at = &closure.syntax;
        if at.inputs.len() != 2 {
            bail!(at.inputs, "this closure takes the state and one index, as in `|state, s: S|`");
        }
        let dim = self.in_scope(closure.scope.clone(), |this| this.axis_of_input(&at.inputs[1]))?;
        let first = self.expr(start)?;
        let (dims, mut allocations) = (std::slice::from_ref(&dim), Vec::new());
        let mut states = self.targets_for(dims, &first, &mut allocations, start)?;
        self.block_mut().extend(allocations);
        let result = closure.result_expr();
        self.recurrence(&dim, first.clone(), at, &mut |this, state, position| {
            let arguments = vec![(state, &at.inputs[0] as At), (Val::index(position, &dim), at)];
            let next =
                this.within(|it| &mut it.positions, |it| it.call_closure(closure, arguments, at))?;
            let next = this.agree(&first, next, result, "the next state")?;
            this.fill(&mut states, &[position], next.clone(), false, result)?;
            Ok(next)
        })?;
        Ok(states)
    }

    fn recurrence(&mut self, dim: &Dim, start: Val, at: At, next: Next) -> Result<()> {
        let (zero, size) = (self.i64(0), self.size(dim));
        let (range, steps) = self.counted(zero, size, at)?;
        let variable = self.variables.add(start, self.nesting.positions);
        self.sequential(range, steps, &[variable], at, &mut |this, position| {
            let old = this.variables.get(variable).clone();
            let state = this.detach(old.clone(), at)?;
            let new = next(this, state, position)?;
            let new = this.overwrite(old, new, at)?;
            this.variables.set(variable, new);
            Ok(())
        })
    }

    /// Fills `sums` with the running sums of `terms` along their first axis.
    pub(super) fn running_sums(&mut self, terms: &Tensor, sums: &Tensor, at: At) -> Result<()> {
        self.for_each(&terms.shape[1..], false, &mut |this, rest| {
            let zero = this.integer(terms.ty, 0);
            this.recurrence(&terms.shape[0], zero.into(), at, &mut |this, total, position| {
                let index = [&[position], rest].concat();
                let term = Val::Tensor(this.select_all(terms, &index));
                let parts = [this.as_scalar(total, at)?.value, this.as_scalar(term, at)?.value];
                let (total, place) =
                    (this.prim(Prim::Add, parts).into(), this.select_all(sums, &index));
                this.write_unchecked(&place, &total, Write::Once, at).map(|()| total)
            })
        })
    }

    /// Fills `order` by counting, for each key, those that come before it.
    pub(super) fn ranks(
        &mut self,
        keys: &Tensor,
        order: &Tensor,
        descending: bool,
        at: At,
    ) -> Result<()> {
        let key = |this: &mut Self, position| {
            let key = this.element(&Val::Tensor(keys.clone()), position, at)?;
            this.as_scalar(key, at).map(|key| key.value)
        };
        self.for_each(&keys.shape, false, &mut |this, index| {
            let (own, walks) = (key(this, index[0])?, Walk::over(this, &keys.shape));
            let rank = this.fold(&walks, Monoid::Sum, at, &mut |this, other| {
                let pair = [key(this, other[0])?, own];
                let [a, b] = if descending { [pair[1], pair[0]] } else { pair };
                let (wins, loses) = (this.sorts_below(a, b), this.sorts_below(b, a));
                let tests =
                    [this.prim(Prim::Not, [loses]), this.prim(Prim::Lt, [other[0], index[0]])];
                let is_first = this.prim(Prim::And, tests);
                let precedes = this.prim(Prim::Or, [wins, is_first]);
                Ok(this.cast(precedes, Type::I64).into())
            })?;
            let (rank, length) = (this.as_scalar(rank, at)?.value, this.size(&order.shape[0]));
            let is_kept = this.prim(Prim::Lt, [rank, length]);
            let store = |this: &mut Self| {
                let place = this.select(order, 0, rank);
                this.write_unchecked(&place, &index[0].into(), Write::Once, at).map(|()| Val::UNIT)
            };
            this.branch(is_kept, at, store, |_| Ok(Val::UNIT)).map(drop)
        })
    }

    /// `a < b`, with NaN above every number.
    fn sorts_below(&mut self, a: Value, b: Value) -> Value {
        let tests = [self.prim(Prim::Eq, [a, a]), self.prim(Prim::Ne, [b, b])];
        let tests = [self.prim(Prim::Lt, [a, b]), self.prim(Prim::And, tests)];
        self.prim(Prim::Or, tests)
    }
}
