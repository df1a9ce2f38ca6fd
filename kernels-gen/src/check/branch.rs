//! `if` and `Option`: evaluating two arms, and merging what they give and assign.

use syn::{Expr, Result};

use super::types::Type;
use super::value::{Optional, Scalar, Tensor, Val};
use super::{At, Checker};
use crate::ir::{self, Block, Branch, Merge, Prim, Stmt, Value, Write};
use crate::parse::{bail, ungrouped};

/// The code of an arm, which a chain of conditions may need more than once.
pub type Arm<'a> = &'a dyn Fn(&mut Checker) -> Result<Val>;

/// A branch whose arms are evaluated, while their values are merged.
struct Merging {
    /// Allocates the tensors that both arms fill.
    before: Block,
    branch: Branch,
}

impl Checker {
    pub(super) fn if_expr(&mut self, expr: &syn::ExprIf) -> Result<Val> {
        let then = |this: &mut Self| {
            let value = this.block(&expr.then_branch, false)?;
            if expr.else_branch.is_none() && !value.is_unit() && !matches!(value, Val::Never) {
                bail!(expr.if_token, "this `if` gives {}, so it needs an `else`", value.noun());
            }
            Ok(value)
        };
        let otherwise = |this: &mut Self| match &expr.else_branch {
            Some((_, otherwise)) => this.expr(otherwise),
            None => Ok(Val::UNIT),
        };
        self.conditional(&expr.cond, expr, &then, &otherwise)
    }

    /// Runs one arm or the other. The condition may have `let`s, joined by `&&`.
    pub(super) fn conditional(
        &mut self,
        condition: &Expr,
        at: At,
        then: Arm,
        otherwise: Arm,
    ) -> Result<Val> {
        let outer = self.scope.clone();
        let otherwise = |this: &mut Self| this.in_scope(outer.clone(), otherwise);
        match condition {
            Expr::Let(opening) => self.if_let((&opening.pat, &opening.expr), at, then, &otherwise),
            Expr::Binary(both) if matches!(both.op, syn::BinOp::And(_)) && has_let(condition) => {
                let rest = |this: &mut Self| this.conditional(&both.right, at, then, &otherwise);
                self.conditional(&both.left, at, &rest, &otherwise)
            }
            _ => {
                let condition = self.typed(condition, Type::BOOL, "a condition")?;
                self.branch(condition, at, then, otherwise)
            }
        }
    }

    /// Runs `some` on the value of an option if it has one, and `none` if not.
    pub(super) fn open_option(
        &mut self,
        option: Optional,
        at: At,
        some: impl FnOnce(&mut Self, Val) -> Result<Val>,
        none: impl FnOnce(&mut Self) -> Result<Val>,
    ) -> Result<Val> {
        let some = |this: &mut Self, value: Box<Val>| {
            let value = this.loaded(*value);
            some(this, value)
        };
        match option {
            Optional::None => none(self),
            Optional::Some(value) => some(self, value),
            Optional::Maybe(present, value) => {
                self.branch(present, at, |this| some(this, value), none)
            }
        }
    }

    pub(super) fn is_present(&mut self, option: &Optional) -> Value {
        match option {
            Optional::Maybe(present, _) => *present,
            _ => self.bool(matches!(option, Optional::Some(_))),
        }
    }

    pub(super) fn branch(
        &mut self,
        condition: Value,
        at: At,
        then: impl FnOnce(&mut Self) -> Result<Val>,
        otherwise: impl FnOnce(&mut Self) -> Result<Val>,
    ) -> Result<Val> {
        let mark = self.variables.mark();
        self.nesting.branches += 1;
        self.nesting.expressions += 1;
        self.conditions.push(condition);
        let first = self.nested(then);
        self.conditions.pop();
        let (first, first_value) = first?;
        let mut first_assigned = self.variables.rewind(mark);
        let (second, second_value) = self.nested(otherwise)?;
        let mut second_assigned = self.variables.rewind(mark);

        let branch = Branch { condition, arms: [first, second], merges: Vec::new() };
        let mut merging = Merging { before: Block::new(), branch };
        let value = self.merge(&mut merging, [first_value, second_value], at)?;
        let assigned: std::collections::BTreeSet<_> =
            first_assigned.keys().chain(second_assigned.keys()).copied().collect();
        for variable in assigned {
            let values = [&mut first_assigned, &mut second_assigned].map(|assigned| {
                assigned.remove(&variable).unwrap_or_else(|| self.variables.get(variable).clone())
            });
            let merged = self.merge(&mut merging, values, at)?;
            self.variables.set(variable, merged);
        }
        self.nesting.branches -= 1;
        self.nesting.expressions -= 1;
        self.block_mut().extend(merging.before);
        self.push(Stmt::If(merging.branch));
        Ok(value)
    }

    /// One scalar or another of the same type, each computed only if it is chosen.
    pub(super) fn choose(
        &mut self,
        condition: Value,
        then: impl FnOnce(&mut Self) -> Value,
        otherwise: impl FnOnce(&mut Self) -> Value,
    ) -> Value {
        let mut branch = Branch { condition, arms: Default::default(), merges: Vec::new() };
        let from = [
            self.append_to(&mut branch.arms[0], then),
            self.append_to(&mut branch.arms[1], otherwise),
        ];
        let result = self.merge_scalars(&mut branch, from);
        self.push(Stmt::If(branch));
        result
    }

    /// One value or another of the same type, both of which are computed already.
    pub(super) fn select_val(
        &mut self,
        condition: Value,
        then: Val,
        otherwise: Val,
        at: At,
    ) -> Result<Val> {
        let each = |this: &mut Self, then: Vec<Val>, otherwise: Vec<Val>| -> Result<Vec<Val>> {
            then.into_iter()
                .zip(otherwise)
                .map(|(a, b)| this.select_val(condition, a, b, at))
                .collect()
        };
        match (then, otherwise) {
            (Val::Scalar(then), Val::Scalar(otherwise)) => {
                let value = self.prim(Prim::Select, [condition, then.value, otherwise.value]);
                let carries = then.carries.filter(|dim| otherwise.carries.as_ref() == Some(dim));
                Ok(Val::Scalar(Scalar { value, carries }))
            }
            (Val::Array(then), Val::Array(otherwise)) => {
                each(self, then, otherwise).map(Val::Array)
            }
            (Val::Tuple(then), Val::Tuple(otherwise)) => {
                each(self, then, otherwise).map(Val::Tuple)
            }
            (then, otherwise) => self.branch(condition, at, |_| Ok(then), |_| Ok(otherwise)),
        }
    }

    fn merge_scalars(&mut self, branch: &mut Branch, from: [Value; 2]) -> Value {
        if from[0] == from[1] {
            return from[0];
        }
        let result = self.new_value(self.type_of(from[0]));
        let choice = ir::Expr::Prim(Prim::Select, vec![branch.condition, from[0], from[1]]);
        self.facts[result.index()].formula = Some(choice);
        branch.merges.push(Merge { result, from });
        result
    }

    /// Runs `step` at the end of each arm, on that arm's value.
    fn in_arms<V, R>(
        &mut self,
        merging: &mut Merging,
        [first, second]: [V; 2],
        mut step: impl FnMut(&mut Self, V) -> Result<R>,
    ) -> Result<[R; 2]> {
        let arms = &mut merging.branch.arms;
        let first = self.append_to(&mut arms[0], |this| step(this, first))?;
        Ok([first, self.append_to(&mut arms[1], |this| step(this, second))?])
    }

    fn merge(&mut self, merging: &mut Merging, values: [Val; 2], at: At) -> Result<Val> {
        let each = |this: &mut Self, merging: &mut Merging, [first, second]: [Vec<Val>; 2]| {
            if first.len() != second.len() {
                bail!(
                    at,
                    "one arm gives {} items, but the other gives {}",
                    first.len(),
                    second.len()
                );
            }
            first.into_iter().zip(second).map(|pair| this.merge(merging, pair.into(), at)).collect()
        };
        match self.in_arms(merging, values, |this, value| Ok(this.loaded(value)))? {
            [Val::Never, Val::Never] => Ok(Val::Never),
            values @ ([Val::Never, _] | [_, Val::Never]) => {
                let model = values[usize::from(matches!(values[0], Val::Never))].clone();
                let values = self.in_arms(merging, values, |this, value| match value {
                    Val::Never => this.blank(&model, at),
                    value => Ok(value),
                })?;
                self.merge(merging, values, at)
            }
            [Val::Scalar(first), Val::Scalar(second)] => {
                let from = [first.value, second.value];
                self.same_type(self.type_of(from[0]), self.type_of(from[1]), at, "this choice")?;
                let carries = first.carries.filter(|dim| second.carries.as_ref() == Some(dim));
                Ok(Val::Scalar(Scalar {
                    value: self.merge_scalars(&mut merging.branch, from),
                    carries,
                }))
            }
            [Val::Tuple(first), Val::Tuple(second)] => {
                each(self, merging, [first, second]).map(Val::Tuple)
            }
            [Val::Tensor(first), Val::Tensor(second)] if first == second => Ok(Val::Tensor(first)),
            [Val::Tensor(first), Val::Tensor(second)]
                if !(Self::is_array_like(&first) && first.shape == second.shape) =>
            {
                self.merge_tensors(merging, [first, second], at)
            }
            values @ [Val::Array(_) | Val::Tensor(_), Val::Array(_) | Val::Tensor(_)] => {
                let items =
                    self.in_arms(merging, values, |this, value| this.as_array(value, at))?;
                each(self, merging, items).map(Val::Array)
            }
            [Val::Option(first), Val::Option(second)] => {
                self.merge_options(merging, [first, second], at).map(Val::Option)
            }
            [first @ (Val::Closure(_) | Val::List(_) | Val::Range(..) | Val::Choice(..)), _] => {
                bail!(
                    at,
                    "{} cannot be chosen at run time; put the `if` where it is used",
                    first.noun()
                )
            }
            [first, second] => {
                bail!(at, "one arm gives {}, but the other gives {}", first.noun(), second.noun())
            }
        }
    }

    fn merge_tensors(
        &mut self,
        merging: &mut Merging,
        [first, second]: [Tensor; 2],
        at: At,
    ) -> Result<Val> {
        self.same_type(first.ty, second.ty, at, "this choice")?;
        self.append_to(&mut merging.branch.arms[1], |this| {
            this.same_shape(&first.shape, &second.shape, at, "like the first arm, the second")
        })?;
        let shape = first.shape.clone();
        let target =
            self.append_to(&mut merging.before, |it| it.allocate(shape, first.ty, false, at))?;
        let sources = [Val::Tensor(first), Val::Tensor(second)];
        let carries = sources[0].carries().filter(|dim| sources[1].carries().as_ref() == Some(dim));
        self.in_arms(merging, sources, |this, it| {
            this.write_unchecked(&target, &it, Write::Once, at)
        })?;
        Ok(Val::Tensor(Tensor { carries, ..target }))
    }

    fn merge_options(
        &mut self,
        merging: &mut Merging,
        options: [Optional; 2],
        at: At,
    ) -> Result<Optional> {
        let [(first_present, first), (second_present, second)] =
            self.in_arms(merging, options, |this, option| {
                Ok((this.is_present(&option), this.readable(option, at)?))
            })?;
        let Some(model) = first.clone().or_else(|| second.clone()) else {
            return Ok(Optional::None);
        };
        let values = self.in_arms(merging, [first, second], |this, value| match value {
            Some(value) => Ok(value),
            None => this.blank(&model, at),
        })?;
        let value = self.merge(merging, values, at)?;
        let present = self.merge_scalars(&mut merging.branch, [first_present, second_present]);
        Ok(Optional::Maybe(present, Box::new(value)))
    }

    /// The value of an option, in a form that is safe to read even where it is absent.
    pub(super) fn readable(&mut self, option: Optional, at: At) -> Result<Option<Val>> {
        match option {
            Optional::None => Ok(None),
            Optional::Maybe(present, value) if value.has_view() => {
                let blank = |this: &mut Self| this.blank(&value, at);
                self.branch(present, at, |_| Ok((*value).clone()), blank).map(Some)
            }
            Optional::Some(value) | Optional::Maybe(_, value) => Ok(Some(*value)),
        }
    }

    /// A stand-in for a value that is absent. It is never used, so it may claim any axis.
    pub(super) fn blank(&mut self, model: &Val, at: At) -> Result<Val> {
        let mut each =
            |items: &[Val]| items.iter().map(|it| self.blank(it, at)).collect::<Result<_>>();
        let carries = model.carries();
        Ok(match model {
            Val::Array(items) => Val::Array(each(items)?),
            Val::Tuple(items) => Val::Tuple(each(items)?),
            Val::Option(_) => Val::Option(Optional::None),
            _ => match self.layout(model, at)? {
                (shape, ty) if shape.is_empty() => {
                    Val::Scalar(Scalar { value: self.integer(ty, 0), carries })
                }
                (shape, ty) => {
                    Val::Tensor(Tensor { carries, ..self.allocate(shape, ty, true, at)? })
                }
            },
        })
    }
}

pub fn has_let(condition: &Expr) -> bool {
    match ungrouped(condition) {
        Expr::Binary(both) => matches!(*both.right, Expr::Let(_)) || has_let(&both.left),
        other => matches!(other, Expr::Let(_)),
    }
}
