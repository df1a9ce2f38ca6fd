//! Matching a call's arguments to a callee's parameters, which binds the callee's axes.

use std::collections::HashMap;

use syn::{Ident, Result};

use super::interface::position_of;
use super::lists::ItemAxes;
use super::value::{Dim, Optional, Slot, Tensor, Val};
use super::{At, Checker};
use crate::parse::{AxisForm, Definition, Form, Parameter, TensorForm, bail, spell_type};

/// A tensor argument, while its axes are matched.
struct Argument<'a> {
    position: usize,
    /// Its place in a list that the caller wrote out.
    item: Option<usize>,
    param: &'a Parameter,
    form: &'a TensorForm,
    at: At<'a>,
    /// Without a list's own axis.
    axes: Vec<Dim>,
    /// The axes that each of the form's takes, once that is known.
    runs: Option<Vec<Vec<Dim>>>,
}

/// Some axes of a callee's, and how many of the caller's they take together.
type Run<'a> = (&'a [AxisForm], usize);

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
            let written = if let Val::Array(items) = &values[position] { items.len() } else { 0 };
            let is_written = written > 0;
            for item in (0..written.max(1)).map(|item| is_written.then_some(item)) {
                let Some(tensor) = view_mut(&mut values[position], item) else { continue };
                let (axes, ty) = (tensor.shape.clone(), tensor.ty);
                let expected = self.scalar_type(&form.element)?;
                let what = format!("each element of {}", self.param_name(param));
                self.expect(expected, ty, at, &what)?;
                let mut argument = Argument { position, item, param, form, at, axes, runs: None };
                if let Form::List(_, length) = &param.ty.form {
                    let found = match item {
                        Some(_) => Dim::Literal(written as i64),
                        None => argument.axes.remove(0),
                    };
                    self.bind_axis(length, &found, &argument)?;
                }
                tensors.push(argument);
            }
        }

        let mut chosen = Vec::new();
        for ((param, value), &at) in callee.params.iter().zip(&values).zip(&tokens) {
            if let Form::Axis(name) = &param.ty.form {
                chosen.extend(self.chosen_runs(callee, name, value, &tensors, at)?);
            }
        }
        self.split_all(&mut tensors, &chosen)?;
        self.bind_broadcast_groups(&tensors);
        for argument in &tensors {
            if let Some(view) = view_mut(&mut values[argument.position], argument.item) {
                self.regroup(view, argument)?;
            }
        }

        for ((param, value), at) in callee.params.iter().zip(&mut values).zip(tokens) {
            *value = match &param.ty.form {
                Form::Axis(name) => self.choice(callee, name)?,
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
            (Form::List(..), Val::Array(items)) => {
                let views = items.into_iter().map(|it| self.as_tensor(it, at).map(Val::Tensor));
                views.collect::<Result<_>>().map(Val::Array)
            }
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

    /// The callee's axes that stand before `name`, and how many of the caller's `value` gives them.
    fn chosen_runs<'a>(
        &mut self,
        callee: &'a Definition,
        name: &Ident,
        value: &Val,
        tensors: &[Argument<'a>],
        at: At,
    ) -> Result<Vec<Run<'a>>> {
        let before = |form: &'a TensorForm| Some(&form.axes[..position_of(&form.axes, name)?]);
        if let Some(tensor) = tensors.iter().find(|it| before(it.form).is_some()) {
            let position = self.chosen_position(&tensor.axes, false, value, at)?;
            return Ok(tensors
                .iter()
                .filter_map(|it| Some((before(it.form)?, position)))
                .collect());
        }
        // Only a result has the axis, which goes between those of an argument.
        for result in callee.result.items().iter().filter_map(|it| it.tensor()) {
            let others = result.axes.iter().map(AxisForm::name).filter(|it| *it != Some(name));
            let others: Vec<_> = others.collect();
            let is_rest = |it: &&Argument<'a>| {
                it.form.axes.iter().map(AxisForm::name).eq(others.iter().copied())
            };
            if let (Some(before), Some(tensor)) = (before(result), tensors.iter().find(is_rest)) {
                return Ok(vec![(before, self.chosen_position(&tensor.axes, true, value, at)?)]);
            }
        }
        bail!(
            at,
            "no argument shows where this axis goes, so `{}` cannot be inlined",
            callee.name()
        )
    }

    /// How many of `axes` stand before the one that `value` picks, or before the new one that it places.
    fn chosen_position(&self, axes: &[Dim], is_new: bool, value: &Val, at: At) -> Result<usize> {
        let (shape, rank) = (self.describe_shape(axes), axes.len() + usize::from(is_new));
        match value {
            Val::Choice(dim, _) if is_new && axes.contains(dim) => bail!(
                at,
                "this picks the axis `{}`, but `{}` needs the place of a new one",
                self.dim_name(dim),
                self.frame.name
            ),
            Val::Choice(_, before) if axes.starts_with(before) && rank > before.len() => {
                Ok(before.len())
            }
            Val::Choice(dim, _) => match axes.iter().position(|axis| axis == dim) {
                Some(position) => Ok(position),
                None => bail!(at, "this picks no single axis of a tensor with {shape}"),
            },
            Val::Scalar(scalar) if self.known(scalar.value).is_some() => {
                let given = self.known(scalar.value).unwrap_or_default();
                let from_start = if given < 0 { given + rank as i64 } else { given };
                let Some(position) = usize::try_from(from_start).ok().filter(|it| *it < rank)
                else {
                    bail!(
                        at,
                        "axis {given} is outside a tensor with {shape}; the first is 0, and the last -1"
                    );
                };
                let passed = match given {
                    ..0 => &axes[position..],
                    _ => &axes[..position + usize::from(!is_new)],
                };
                if passed.iter().any(|axis| self.is_group(axis)) {
                    bail!(at, "this picks no single axis of a tensor with {shape}");
                }
                Ok(position)
            }
            _ => bail!(
                at,
                "inside an op, an axis is picked by a literal or by an `Axis<..>` parameter"
            ),
        }
    }

    fn choice(&self, callee: &Definition, name: &Ident) -> Result<Val> {
        let listed = || Some(self.frame.item_axes.get(&name.to_string())?.axes[0].clone());
        let dim =
            self.defined_axis(name).or_else(listed).ok_or_else(|| self.undefined_axis(name))?;
        Ok(Val::Choice(dim, self.axes_before(callee, name)))
    }

    /// Cuts each argument's axes into runs. One argument may settle the length of another's group.
    fn split_all(&mut self, tensors: &mut [Argument], chosen: &[Run]) -> Result<()> {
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
                    let broadcasts = matches!(tensor.form.axes[..], [AxisForm::Broadcast(_)]);
                    let reason = "; broadcasting stretches axes of size 1, but adds none";
                    return Err(self.shape_mismatch(tensor, if broadcasts { reason } else { "" }));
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
        chosen: &[Run],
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
        for (run, total) in chosen.iter().copied().chain([(&forms[..], tensor.axes.len())]) {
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
                AxisForm::Each(name) if is_single => {
                    self.bind_item_axis(name, &run[0], argument)?
                }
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

    fn bind_item_axis(&mut self, name: &Ident, found: &Dim, argument: &Argument) -> Result<()> {
        let Form::List(_, length) = &argument.param.ty.form else {
            return Err(self.shape_mismatch(argument, ""));
        };
        let new = ItemAxes { length: self.axis_named(length)?, axes: Vec::new() };
        let axes = &mut self.frame.item_axes.entry(name.to_string()).or_insert(new).axes;
        match axes.get(argument.item.unwrap_or(0)).cloned() {
            None => axes.push(found.clone()),
            Some(bound) if self.match_axes(&bound, found, argument.at)? => {}
            Some(bound) => return Err(self.conflict(argument, name, &[bound])),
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
            Form::List(_, length) if argument.item.is_none() => vec![self.axis_named(length)?],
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
fn view_mut(value: &mut Val, item: Option<usize>) -> Option<&mut Tensor> {
    match value {
        Val::Array(items) => view_mut(&mut items[item?], None),
        Val::Tensor(view) | Val::List(view) => Some(view),
        Val::Option(Optional::Some(inner) | Optional::Maybe(_, inner)) => view_mut(inner, None),
        _ => None,
    }
}
