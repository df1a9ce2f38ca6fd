//! `let mut` variables. An assignment changes what the name evaluates to; only a run-time loop gives
//! them [memory](super::states).

use std::collections::BTreeMap;

use syn::{Expr, Result};

use super::value::{Binding, Scalar, Tensor, Val};
use super::{At, Checker};
use crate::ir::{Prim, Write};
use crate::parse::{bail, bare_name, ungrouped};

/// Every name holds a value of its own, so a write through a reference would be lost.
pub const NO_REFERENCES: &str = "the only mutable references in an op are `&mut Tensor` \
    parameters; assign to the variable itself, as in `items[i] = ..`";

#[derive(Default)]
pub struct Variables {
    /// Each value, and how many parallel closures enclose its `let`.
    all: Vec<(Val, usize)>,
    names: BTreeMap<usize, String>,
    /// Each assignment's variable, and the value that it replaced.
    journal: Vec<(usize, Val)>,
}

/// A moment to go back to.
#[derive(Clone, Copy)]
pub struct Mark {
    variables: usize,
    journal: usize,
}

impl Variables {
    pub fn add(&mut self, value: Val, positions: usize) -> usize {
        self.all.push((value, positions));
        self.all.len() - 1
    }

    pub fn add_named(&mut self, name: String, value: Val, positions: usize) -> usize {
        self.names.insert(self.all.len(), name);
        self.add(value, positions)
    }

    pub fn name(&self, variable: usize) -> Option<String> {
        self.names.get(&variable).cloned()
    }

    pub fn get(&self, variable: usize) -> &Val {
        &self.all[variable].0
    }

    pub fn set(&mut self, variable: usize, value: Val) {
        self.journal.push((variable, std::mem::replace(&mut self.all[variable].0, value)));
    }

    pub fn mark(&self) -> Mark {
        Mark { variables: self.all.len(), journal: self.journal.len() }
    }

    /// Undoes the assignments since `mark` to variables that it knew, and returns their last values.
    pub fn rewind(&mut self, mark: Mark) -> BTreeMap<usize, Val> {
        let mut assigned = BTreeMap::new();
        for (variable, earlier) in self.journal.drain(mark.journal..).rev() {
            if variable < mark.variables {
                let later = std::mem::replace(&mut self.all[variable].0, earlier);
                assigned.entry(variable).or_insert(later);
            }
        }
        assigned
    }
}

/// One step from a variable towards the part that is assigned.
enum Step<'a> {
    Item(usize),
    Index(Scalar, &'a Expr),
}

impl Checker {
    pub(super) fn assign_expr(&mut self, assign: &syn::ExprAssign) -> Result<Val> {
        let value = self.expr(&assign.right)?;
        self.assign(&assign.left, value, &assign.right)?;
        Ok(Val::UNIT)
    }

    pub(super) fn assign(&mut self, place: &Expr, value: Val, at: At) -> Result<()> {
        let (places, items) = match (ungrouped(place), value) {
            (Expr::Infer(_), _) => return Ok(()),
            (Expr::Tuple(places), Val::Tuple(items)) => (&places.elems, items),
            (Expr::Tuple(_), other) => {
                bail!(at, "a tuple is needed here, but this is {}", other.noun())
            }
            (Expr::Array(places), value) => (&places.elems, self.as_array(value, at)?),
            (_, value) => {
                let mut steps = Vec::new();
                let (name, variable) = self.locate(place, &mut steps)?;
                let old = self.variables.get(variable).clone();
                let new = self.replace(old, &steps, &value, (place, at))?;
                self.give_name(&new, &name.to_string());
                self.variables.set(variable, new);
                return Ok(());
            }
        };
        if places.len() != items.len() {
            bail!(
                place,
                "this assigns to {} places, but the value has {}",
                places.len(),
                items.len()
            );
        }
        places.iter().zip(items).try_for_each(|(place, item)| self.assign(place, item, at))
    }

    /// The variable that a place is part of. `steps` gets the way from it to the place.
    fn locate<'a>(
        &mut self,
        place: &'a Expr,
        steps: &mut Vec<Step<'a>>,
    ) -> Result<(&'a syn::Ident, usize)> {
        if let Some(name) = bare_name(place) {
            return Ok((name, self.variable(name)?));
        }
        match ungrouped(place) {
            Expr::Unary(syn::ExprUnary { op: syn::UnOp::Deref(_), expr, .. }) => {
                let (name, variable) = self.locate(expr, steps)?;
                if !self.frame.updated.contains(&variable) {
                    bail!(place, "{NO_REFERENCES}");
                }
                Ok((name, variable))
            }
            Expr::Reference(reference) => self.locate(&reference.expr, steps),
            Expr::Field(syn::ExprField {
                base, member: syn::Member::Unnamed(position), ..
            }) => {
                let variable = self.locate(base, steps)?;
                steps.push(Step::Item(position.index as usize));
                Ok(variable)
            }
            Expr::Index(read) => {
                let variable = self.locate(&read.expr, steps)?;
                if has_range(&read.index) {
                    bail!(
                        read.index,
                        "an assignment takes no range; write its elements in a `for`, or use \
                         `scatter`"
                    );
                }
                let index = self.expr(&read.index)?;
                let indices = self.indices(index, &read.index)?;
                steps.extend(indices.into_iter().map(|index| Step::Index(index, &read.index)));
                Ok(variable)
            }
            _ => bail!(place, "only a variable, or a part of one, can be assigned"),
        }
    }

    fn variable(&self, name: &syn::Ident) -> Result<usize> {
        match self.scope.get(&name.to_string()) {
            Some(&Binding::Variable(variable)) => {
                if self.variables.all[variable].1 != self.nesting.positions {
                    bail!(
                        name,
                        "`{name}` cannot be assigned here, since this closure runs for all of its \
                         positions at once; return the value from it, and `sum(..)` or `tensor(..)` \
                         will collect them"
                    );
                }
                Ok(variable)
            }
            Some(Binding::Fixed(_) | Binding::Constant(_)) => bail!(
                name,
                "`{name}` cannot be assigned; declare it with `let mut`, or, to update a caller's \
                 tensor, take it as `&mut Tensor<..>`"
            ),
            None => bail!(name, "cannot find `{name}` in `{}`", self.frame.name),
        }
    }

    /// `old`, with `new` at the end of `steps`. The tokens are the place's and the value's.
    fn replace(&mut self, old: Val, steps: &[Step], new: &Val, tokens: (&Expr, At)) -> Result<Val> {
        let (place, at) = tokens;
        match (steps.split_first(), old) {
            (None, old) => {
                let what = format!("the new value of `{}`", crate::parse::spell_expr(place));
                let new = self.agree(&old, new.clone(), at, &what)?;
                self.overwrite(old, new, at)
            }
            (Some((&Step::Item(position), rest)), Val::Tuple(mut items))
                if position < items.len() =>
            {
                items[position] = self.replace(items[position].clone(), rest, new, tokens)?;
                Ok(Val::Tuple(items))
            }
            (Some((Step::Item(_), _)), old) => bail!(place, "{} has no such field", old.noun()),
            (Some(_), Val::Tensor(tensor))
                if self.is_open(&tensor) || !Self::is_array_like(&tensor) =>
            {
                self.write_part(tensor, steps, new, tokens).map(Val::Tensor)
            }
            (Some((Step::Index(index, index_at), rest)), old) => {
                let mut items = self.as_array(old, place)?;
                let array = match ungrouped(place) {
                    Expr::Index(read) => &read.expr,
                    _ => place,
                };
                let index = self.array_index(items.len(), index, array, index_at)?;
                self.count_steps(items.len(), place)?;
                for (position, item) in (0..).zip(&mut items) {
                    if self.known(index).is_some_and(|known| known != position) {
                        continue;
                    }
                    let replace = |this: &mut Self| this.replace(item.clone(), rest, new, tokens);
                    if self.known(index).is_some() {
                        *item = replace(self)?;
                        continue;
                    }
                    let position = self.i64(position);
                    let is_here = self.prim(Prim::Eq, [index, position]);
                    *item = if self.sees_state(item) {
                        self.branch(is_here, at, replace, |_| Ok(item.clone()))?
                    } else {
                        let replaced = replace(self)?;
                        self.select_val(is_here, replaced, item.clone(), at)?
                    };
                }
                Ok(Val::Array(items))
            }
        }
    }

    /// `whole` with `new` at an index. Outside a loop that carries it, that is a scatter.
    fn write_part(
        &mut self,
        whole: Tensor,
        steps: &[Step],
        new: &Val,
        (place, at): (&Expr, At),
    ) -> Result<Tensor> {
        let (mut index, mut part) = (Vec::new(), Val::Tensor(whole.clone()));
        for step in steps {
            let (Step::Index(position, position_at), Val::Tensor(view)) = (step, &part) else {
                bail!(place, "a tensor has no fields")
            };
            if view.shape.is_empty() {
                bail!(place, "this gives more indices than the tensor has axes");
            }
            part = self.step(&part, 0, position, place, position_at)?;
            index.push(position.value);
        }
        let (target, write) = if self.is_open(&whole) {
            (whole, Write::Once)
        } else {
            self.element_writes += 1;
            (Tensor { carries: None, ..self.copy(&Val::Tensor(whole), place)? }, Write::Last)
        };
        let part = self.select_all(&target, &index);
        self.write(&part, new, write, at).map(|()| target)
    }

    /// `new`, which as `what` must have the type and the axes of `model`.
    pub(super) fn agree(&mut self, model: &Val, new: Val, at: At, what: &str) -> Result<Val> {
        let each = |this: &mut Self, models: &[Val], items: Vec<Val>| -> Result<Vec<Val>> {
            models
                .iter()
                .zip(items)
                .map(|(model, item)| this.agree(model, item, at, what))
                .collect()
        };
        match (model, self.loaded(new)) {
            (Val::Tuple(models), Val::Tuple(items)) if models.len() == items.len() => {
                each(self, models, items).map(Val::Tuple)
            }
            (Val::Array(models), Val::Array(items)) if models.len() == items.len() => {
                each(self, models, items).map(Val::Array)
            }
            (Val::Option(_), new @ Val::Option(_)) => Ok(new),
            (
                Val::Scalar(_) | Val::Array(_) | Val::Tensor(_),
                new @ (Val::Scalar(_) | Val::Array(_) | Val::Tensor(_)),
            ) => {
                let ((shape, ty), (new_shape, new_ty)) =
                    (self.layout(model, at)?, self.layout(&new, at)?);
                self.same_shape(&shape, &new_shape, at, what)?;
                self.expect(ty, new_ty, at, what)?;
                self.relabel(new, shape, at)
            }
            (Val::Range(..) | Val::Closure(_), _) => {
                bail!(at, "{what} cannot be {}; give each its own `let`", model.noun())
            }
            (_, new) => bail!(at, "{what} must be {}, but this is {}", model.noun(), new.noun()),
        }
    }
}

fn has_range(index: &Expr) -> bool {
    match ungrouped(index) {
        Expr::Array(indices) => indices.elems.iter().any(has_range),
        other => matches!(other, Expr::Range(_)),
    }
}
