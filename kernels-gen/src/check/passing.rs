//! Matching a call's arguments to a callee's parameters, which binds the callee's axes.

use std::collections::HashMap;

use syn::{Ident, Result};

use super::interface::position_of;
use super::value::{Dim, Optional, Slot, Tensor, Val};
use super::{At, Checker};
use crate::parse::{AxisForm, Definition, Form, Parameter, TensorForm, bail, spell_type};

/// A tensor argument, while its axes are matched.
struct Argument<'a> {
    position: usize,
    param: &'a Parameter,
    form: &'a TensorForm,
    at: At<'a>,
    /// Without a list's own axis.
    axes: Vec<Dim>,
    /// The axes that each of the form's takes, once that is known.
    runs: Option<Vec<Vec<Dim>>>,
}

impl Checker {
    /// The arguments as the callee, whose frame is the current one, sees them.
    pub(super) fn pass(
        &mut self,
        callee: &Definition,
        arguments: Vec<(Val, At)>,
    ) -> Result<Vec<Val>> {
        let (mut values, tokens): (Vec<Val>, Vec<At>) = arguments.into_iter().unzip();
        let mut tensors = Vec::new();
        for (position, (param, &at)) in callee.params.iter().zip(&tokens).enumerate() {
            let Some(form) = param.ty.tensor() else { continue };
            values[position] = self.tensor_argument(values[position].clone(), param, at)?;
            if let Some(tensor) = view_mut(&mut values[position]) {
                let (mut axes, ty) = (tensor.shape.clone(), tensor.ty);
                let expected = self.scalar_type(&form.element)?;
                self.expect(
                    expected,
                    ty,
                    at,
                    &format!("each element of {}", self.param_name(param)),
                )?;
                let argument = |axes| Argument { position, param, form, at, axes, runs: None };
                if let Form::List(_, length) = &param.ty.form {
                    let found = axes.remove(0);
                    self.bind_axis(length, &found, &argument(axes.clone()))?;
                }
                tensors.push(argument(axes));
            }
        }

        let mut chosen = Vec::new();
        for ((param, value), &at) in callee.params.iter().zip(&values).zip(&tokens) {
            if let Form::Axis(name) = &param.ty.form {
                let position = self.chosen_position(name, value, &tensors, at)?;
                chosen.push((name, position));
            }
        }
        self.split_all(&mut tensors, &chosen)?;
        self.bind_broadcast_groups(&tensors);
        for argument in &tensors {
            if let Some(view) = view_mut(&mut values[argument.position]) {
                self.regroup(view, argument)?;
            }
        }

        for ((param, value), at) in callee.params.iter().zip(&mut values).zip(tokens) {
            *value = match &param.ty.form {
                Form::Axis(name) => self.choice(name, &tensors)?,
                _ if param.ty.tensor().is_some() => continue,
                _ => self.conform(value.clone(), &param.ty, at, &self.param_name(param))?,
            };
        }
        Ok(values)
    }

    fn param_name(&self, param: &Parameter) -> String {
        let name = match &param.pattern {
            syn::Pat::Ident(_) => param.name.to_string(),
            pattern => spell_type(pattern),
        };
        format!("`{}` of `{}`", name, self.frame.name)
    }

    fn tensor_argument(&mut self, value: Val, param: &Parameter, at: At) -> Result<Val> {
        match (&param.ty.form, value) {
            (
                Form::Tensor(_) | Form::Mutable(_),
                value @ (Val::Scalar(_) | Val::Array(_) | Val::Tensor(_)),
            ) => self.as_tensor(value, at).map(Val::Tensor),
            (Form::List(..), list @ Val::List(_)) => Ok(list),
            (Form::List(..), Val::Array(_)) => bail!(
                at,
                "a list can only come from a parameter; to lay tensors end to end, use `op::join((a, b))`"
            ),
            (Form::Option(_), Val::Option(Optional::Some(value))) => {
                self.as_tensor(*value, at).map(|tensor| super::methods::some(Val::Tensor(tensor)))
            }
            (Form::Option(_), Val::Option(Optional::Maybe(present, value))) => {
                let tensor = Val::Tensor(self.as_tensor(*value, at)?);
                Ok(Val::Option(Optional::Maybe(present, Box::new(tensor))))
            }
            (Form::Option(_), none @ Val::Option(_)) => Ok(none),
            (_, value) => bail!(
                at,
                "{} must be `{}`, but this is {}",
                self.param_name(param),
                spell_type(&param.ty),
                value.noun()
            ),
        }
    }

    /// Where the argument of an `Axis<name>` parameter puts that axis.
    fn chosen_position(
        &mut self,
        name: &Ident,
        value: &Val,
        tensors: &[Argument],
        at: At,
    ) -> Result<usize> {
        let Some(tensor) = tensors.iter().find(|it| position_of(&it.form.axes, name).is_some())
        else {
            bail!(
                at,
                "this axis is not in any argument, so `{}` cannot be inlined",
                self.frame.name
            );
        };
        let axes = &tensor.axes;
        let position = match value {
            Val::Choice(_, before) if axes.starts_with(before) && axes.len() > before.len() => {
                Some(before.len())
            }
            Val::Choice(dim, _) => axes.iter().position(|axis| axis == dim),
            Val::Scalar(scalar) if self.known(scalar.value).is_some() => {
                let given = self.known(scalar.value).unwrap_or_default();
                let from_start = if given < 0 { given + axes.len() as i64 } else { given };
                usize::try_from(from_start).ok().filter(|&position| position < axes.len()).filter(
                    |&position| {
                        let passed = if given < 0 { &axes[position..] } else { &axes[..=position] };
                        !passed.iter().any(|axis| self.is_group(axis))
                    },
                )
            }
            _ => bail!(
                at,
                "inside an op, an axis is picked by a literal or by an `Axis<..>` parameter"
            ),
        };
        position.ok_or_else(|| {
            let message =
                format!("this picks no single axis of a tensor with {}", self.describe_shape(axes));
            syn::Error::new_spanned(at, message)
        })
    }

    fn choice(&self, name: &Ident, tensors: &[Argument]) -> Result<Val> {
        let dim = self.defined_axis(name).ok_or_else(|| self.undefined_axis(name))?;
        let before = tensors.iter().find_map(|tensor| {
            let runs = &tensor.runs.as_ref()?[..position_of(&tensor.form.axes, name)?];
            Some(runs.iter().map(|run| Dim::group(run)).collect())
        });
        Ok(Val::Choice(dim, before.unwrap_or_default()))
    }

    /// Cuts each argument's axes into runs. One argument may settle the length of another's group.
    fn split_all(&mut self, tensors: &mut [Argument], chosen: &[(&Ident, usize)]) -> Result<()> {
        let mut lengths = HashMap::new();
        while let Some(stuck) = tensors.iter().position(|tensor| tensor.runs.is_none()) {
            let mut has_advanced = false;
            for tensor in tensors.iter_mut().filter(|tensor| tensor.runs.is_none()) {
                self.learn_lengths(tensor, chosen, &mut lengths);
                let length = |axis: &AxisForm| {
                    axis.group().map_or(Some(1), |it| lengths.get(&it.to_string()).copied())
                };
                let Some(counts) =
                    tensor.form.axes.iter().map(length).collect::<Option<Vec<usize>>>()
                else {
                    continue;
                };
                if counts.iter().sum::<usize>() != tensor.axes.len() {
                    return Err(self.shape_mismatch(tensor, ""));
                }
                let mut axes = tensor.axes.iter().cloned();
                tensor.runs =
                    Some(counts.into_iter().map(|it| axes.by_ref().take(it).collect()).collect());
                self.bind_runs(tensor)?;
                has_advanced = true;
            }
            if !has_advanced {
                return Err(
                    self.shape_mismatch(&tensors[stuck], ", and nothing says where its groups end")
                );
            }
        }
        Ok(())
    }

    fn learn_lengths(
        &self,
        tensor: &Argument,
        chosen: &[(&Ident, usize)],
        lengths: &mut HashMap<String, usize>,
    ) {
        let forms = &tensor.form.axes;
        for form in forms {
            if let AxisForm::Group { name, rank: Some(rank) } = form {
                // A rank that is not a literal is that of one of the caller's groups.
                let length = self.defined_axis(rank).map(|rank| match rank {
                    Dim::Literal(length) => length as usize,
                    _ => 1,
                });
                lengths.extend(
                    length
                        .filter(|_| !lengths.contains_key(&name.to_string()))
                        .map(|it| (name.to_string(), it)),
                );
            }
        }
        let before_chosen =
            chosen.iter().filter_map(|(name, at)| Some((&forms[..position_of(forms, name)?], *at)));
        for (run, total) in before_chosen.chain([(&forms[..], tensor.axes.len())]) {
            let length = |axis: &AxisForm| {
                axis.group().map_or(Some(1), |it| lengths.get(&it.to_string()).copied())
            };
            let known: usize = run.iter().filter_map(length).sum();
            let unknown: Vec<_> =
                run.iter().filter(|it| length(it).is_none()).filter_map(AxisForm::group).collect();
            if let Some(first) =
                unknown.first().filter(|first| unknown.iter().all(|it| it == *first))
            {
                lengths.insert(first.to_string(), total.saturating_sub(known) / unknown.len());
            }
        }
    }

    fn shape_mismatch(&self, argument: &Argument, reason: &str) -> syn::Error {
        let message = format!(
            "{} must be `{}`, but this has {}{reason}",
            self.param_name(argument.param),
            spell_type(argument.form),
            self.describe_shape(&argument.axes)
        );
        syn::Error::new_spanned(argument.at, message)
    }

    /// The mismatch of an axis that another argument has bound.
    fn conflict(&self, argument: &Argument, name: &Ident, bound: &[Dim]) -> syn::Error {
        self.shape_mismatch(
            argument,
            &format!(", and `{name}` is `{}` in this call", self.shape_name(bound)),
        )
    }

    fn bind_axis(&mut self, name: &Ident, found: &Dim, argument: &Argument) -> Result<()> {
        match self.defined_axis(name) {
            Some(bound) if self.match_axes(&bound, found, argument.at)? => {}
            Some(bound) => return Err(self.conflict(argument, name, &[bound])),
            None => drop(self.frame.axes.insert(name.to_string(), found.clone())),
        }
        Ok(())
    }

    fn bind_runs(&mut self, argument: &Argument) -> Result<()> {
        for (form, run) in argument.form.axes.iter().zip(argument.runs.iter().flatten()) {
            let is_each = run.iter().any(|dim| matches!(dim, Dim::Each(_)));
            let is_single = !is_each && !run.iter().any(|dim| self.is_group(dim));
            match form {
                AxisForm::Broadcast(_) => {}
                AxisForm::Named(name) if is_single => self.bind_axis(name, &run[0], argument)?,
                AxisForm::Each(name) if is_each => self.bind_axis(name, &run[0], argument)?,
                AxisForm::Literal(size, _)
                    if self.match_axes(&Dim::Literal(*size), &run[0], argument.at)? => {}
                AxisForm::Formula(formula) if is_single => {
                    self.frame.formulas.push(((**formula).clone(), Some(run[0].clone())));
                }
                AxisForm::Group { name, rank } if !is_each => {
                    self.bind_group(name, run, argument)?;
                    if let Some(rank) = rank {
                        let found = self.rank_axis(&Dim::group(run), argument.at)?;
                        self.bind_axis(rank, &found, argument)?;
                    }
                }
                _ => return Err(self.shape_mismatch(argument, "")),
            }
        }
        Ok(())
    }

    fn bind_group(&mut self, name: &Ident, run: &[Dim], argument: &Argument) -> Result<()> {
        let Some(members) = self.frame.members.get(&name.to_string()).cloned() else {
            self.define_group(name, run.to_vec());
            return Ok(());
        };
        for (member, found) in members.iter().zip(run) {
            if !self.match_axes(member, found, argument.at)? {
                return Err(self.conflict(argument, name, &members));
            }
        }
        Ok(())
    }

    fn define_group(&mut self, name: &Ident, members: Vec<Dim>) {
        self.frame.axes.insert(name.to_string(), Dim::group(&members));
        self.frame.members.insert(name.to_string(), members);
    }

    /// Defines the groups that only broadcast arguments have: by their first axes that are not 1.
    fn bind_broadcast_groups(&mut self, tensors: &[Argument]) {
        let mut groups: Vec<(&Ident, Vec<Dim>)> = Vec::new();
        for (form, run) in
            tensors.iter().flat_map(|it| it.form.axes.iter().zip(it.runs.iter().flatten()))
        {
            let AxisForm::Broadcast(name) = form else { continue };
            match groups.iter_mut().find(|(known, _)| *known == name) {
                Some((_, members)) => {
                    let ones =
                        members.iter_mut().zip(run).filter(|(it, _)| **it == Dim::Literal(1));
                    ones.for_each(|(member, found)| *member = found.clone());
                }
                None if self.defined_axis(name).is_none() => groups.push((name, run.clone())),
                None => {}
            }
        }
        groups.into_iter().for_each(|(name, members)| self.define_group(name, members));
    }

    /// Gives a view the callee's axes, and stretches it where it broadcasts.
    fn regroup(&mut self, view: &mut Tensor, argument: &Argument) -> Result<()> {
        let mut position = view.shape.len() - argument.axes.len();
        let mut shape = match &argument.param.ty.form {
            Form::List(_, length) => vec![self.axis_named(length)?],
            _ => Vec::new(),
        };
        for (form, run) in argument.form.axes.iter().zip(argument.runs.iter().flatten()) {
            if let AxisForm::Broadcast(name) = form {
                let members =
                    self.frame.members.get(&name.to_string()).cloned().unwrap_or_default();
                for (offset, (member, found)) in members.iter().zip(run).enumerate() {
                    if *found == Dim::Literal(1) && !self.is_group(member) {
                        for slot in view.slots_of(position + offset) {
                            view.slots[slot] = Slot::Stretched;
                        }
                    } else if !self.match_axes(member, found, argument.at)? {
                        return Err(self.conflict(argument, name, &members));
                    }
                }
            }
            position += run.len();
            shape.push(match form {
                AxisForm::Literal(size, _) => Dim::Literal(*size),
                _ => form
                    .name()
                    .and_then(|name| self.defined_axis(name))
                    .unwrap_or_else(|| Dim::group(run)),
            });
        }
        view.shape = shape;
        Ok(())
    }
}

/// The view that an argument is or holds.
fn view_mut(value: &mut Val) -> Option<&mut Tensor> {
    match value {
        Val::Tensor(view) | Val::List(view) => Some(view),
        Val::Option(Optional::Some(inner) | Optional::Maybe(_, inner)) => view_mut(inner),
        _ => None,
    }
}
