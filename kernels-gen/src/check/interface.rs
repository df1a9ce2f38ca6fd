//! The signature of the op being compiled: its inputs as values, and its outputs as stores.

use std::collections::HashSet;

use syn::{Ident, Result};

use super::Checker;
use super::types::{Type, widened};
use super::value::{Dim, Optional, Source, Tensor, Val};
use crate::ir::{AxisId, DType, Expr, Extent, Query, Role, Stmt, Ty, Write};
use crate::parse::{
    AxisForm, Definition, Form, Kind, Parameter, TensorForm, TypeForm, bail, spell_expr, spell_type,
};
use crate::signature::{AxisKind, Output, Param, ParamKind, Passing, ScalarType, TensorParam};

impl Checker {
    pub(super) fn function(&mut self, definition: &Definition) -> Result<()> {
        let arguments = self.declare_inputs(definition)?;
        if definition.kind == Kind::Helper {
            return self.run(definition, arguments).map(drop);
        }
        let forms = output_forms(definition)?;
        for (form, _) in &forms {
            self.element_of(form)?;
        }
        let outcome = self.run(definition, arguments)?;
        let values = outcome.result.into_items().into_iter().chain(outcome.updated);
        for (value, (form, updates)) in values.zip(forms) {
            let (shape, _) = self.layout(&value, form)?;
            self.refuse_optional_axes(&shape, form)?;
            let extents = self.extents(&shape, form)?;
            let ty = self.element_of(form)?;
            let position = self.func.signature.outputs.len();
            let name = match updates {
                Some(param) => format!("new_{}", definition.params[param].name),
                None if self.func.signature.returns_tuple => format!("out{position}"),
                None => "out".to_owned(),
            };
            let buffer =
                self.new_buffer(&name, Type::Known(ty), extents.clone(), Role::Output(position));
            self.func.signature.outputs.push(Output { ty, shape: extents, updates });
            self.push(Stmt::Alloc { buffer, zeroed: false });
            let target = Tensor::new(Source::Buffer(buffer), shape, Type::Known(ty.compute()));
            self.write_unchecked(&target, &value, Write::Once, form)?;
        }
        Ok(())
    }

    /// The outputs as the signature alone gives them.
    pub(super) fn declare_outputs(&mut self, definition: &Definition) -> Result<()> {
        for (form, updates) in output_forms(definition)? {
            let mut shape = Vec::new();
            for axis in form.tensor().iter().flat_map(|tensor| &tensor.axes) {
                shape.push(match (axis, axis.name().and_then(|name| self.defined_axis(name))) {
                    (AxisForm::Named(_) | AxisForm::Group { .. }, Some(Dim::Axis(axis))) => {
                        Extent::Axis(axis)
                    }
                    (AxisForm::Literal(size, _), _) => Extent::Literal(*size),
                    _ if axis.group().is_some() => bail!(axis, "an input must have this group"),
                    _ => Extent::Axis(self.new_axis(spell_expr(axis), AxisKind::DataDependent)),
                });
            }
            let ty = self.element_of(form)?;
            self.func.signature.outputs.push(Output { ty, shape, updates });
        }
        Ok(())
    }

    /// An absent input gives its axes no size.
    fn refuse_optional_axes(&self, shape: &[Dim], at: &TypeForm) -> Result<()> {
        for dim in shape {
            let Dim::Axis(axis) = *dim else { continue };
            let tensors = self.func.signature.tensors().map(|(_, tensor)| tensor);
            let owners: Vec<_> = tensors
                .filter(|it| {
                    it.shape.contains(&Extent::Axis(axis))
                        || it.shape.contains(&Extent::Broadcast(axis))
                        || it.passing == Passing::List(axis)
                })
                .collect();
            if !owners.is_empty()
                && !self.is_computed(dim)
                && owners.iter().all(|it| it.passing == Passing::Optional)
            {
                bail!(
                    at,
                    "only an optional input has the axis `{}`, so it may have no size",
                    self.dim_name(dim)
                );
            }
        }
        Ok(())
    }

    /// The stored type of a scalar, or of a tensor's elements.
    fn element_of(&mut self, ty: &TypeForm) -> Result<Ty> {
        let element = ty.tensor().map_or(ty, |tensor| &tensor.element);
        if let Form::Named(name) = &element.form
            && (name == "isize" || name == "usize" && ty.tensor().is_some())
        {
            bail!(name, "use `i64` here");
        }
        match self.stored_type(element)? {
            Type::Known(ty) => Ok(ty),
            Type::Open(_) => bail!(element, "a signature spells its types out"),
        }
    }

    /// Fills in the signature's parameters, and returns their values.
    pub(super) fn declare_inputs(&mut self, definition: &Definition) -> Result<Vec<Val>> {
        for (position, param) in definition.type_params.iter().enumerate() {
            self.frame.types.insert(param.name.to_string(), Type::Known(Ty::Param(position)));
        }
        self.func.signature.returns_tuple =
            matches!(&definition.result.form, Form::Tuple(items) if !items.is_empty());
        self.declare_axes(definition)?;
        let mut arguments = Vec::new();
        for (position, param) in definition.params.iter().enumerate() {
            let (kind, value) = self.declare_param(definition, position, param)?;
            self.func.signature.params.push(Param { name: param.name.clone(), kind });
            arguments.push(value);
        }
        if definition.kind == Kind::Op {
            refuse_ambiguous_groups(definition)?;
        }
        Ok(arguments)
    }

    /// Defines each name that an input's shape has.
    fn declare_axes(&mut self, definition: &Definition) -> Result<()> {
        let ranks: Vec<_> = definition.ranked_groups().collect();
        for rank in definition.ranks() {
            if ranks.iter().all(|(_, used)| *used != rank) {
                bail!(
                    rank,
                    "a const parameter is the rank of a group, as in `[G; {rank}]`; pass a size as a `usize`"
                );
            }
            self.declare_axis(definition, rank, AxisKind::Rank)?;
        }
        for (position, param) in definition.params.iter().enumerate() {
            if let Form::List(_, length) = &param.ty.form {
                self.declare_axis(definition, length, AxisKind::Single)?;
            }
            for axis in param.ty.tensor().iter().flat_map(|tensor| &tensor.axes) {
                let kind = match axis {
                    AxisForm::Each(_) => AxisKind::Each { list: position },
                    AxisForm::Group { name, .. } | AxisForm::Broadcast(name) => {
                        let mut own =
                            ranks.iter().filter(|(group, _)| *group == name).map(|it| it.1);
                        let rank = own.next();
                        if let Some(other) = own.find(|other| Some(*other) != rank) {
                            bail!(other, "the group `{name}` has a rank of another name already");
                        }
                        let rank = rank.map(|it| self.declare_axis(definition, it, AxisKind::Rank));
                        AxisKind::Group { rank: rank.transpose()? }
                    }
                    _ => AxisKind::Single,
                };
                if let Some(name) = axis.name() {
                    self.declare_axis(definition, name, kind)?;
                }
            }
        }
        Ok(())
    }

    fn declare_axis(
        &mut self,
        definition: &Definition,
        name: &Ident,
        kind: AxisKind,
    ) -> Result<AxisId> {
        if let Some(Dim::Axis(axis) | Dim::Each(axis)) = self.defined_axis(name) {
            let earlier = match (self.axis_kind(axis), kind) {
                (earlier, kind) if earlier == kind => return Ok(axis),
                (AxisKind::Rank, AxisKind::Single) => return Ok(axis),
                (AxisKind::Group { .. }, _) => format!("a group, `[{name}]`"),
                (AxisKind::Each { .. }, _) => format!("`Each<{name}>`, which belongs to one list"),
                _ => "a single axis".to_owned(),
            };
            bail!(name, "elsewhere in the signature, `{name}` is {earlier}");
        }
        if definition.params.iter().any(|param| param.name == *name) {
            bail!(name, "`{name}` is a parameter; for an axis of that size, write `{{ {name} }}`");
        }
        if name == "_" {
            bail!(name, "an input's axis needs a name");
        }
        let axis = self.new_axis(name.to_string(), kind);
        let is_each = matches!(kind, AxisKind::Each { .. });
        self.name_axis(name, if is_each { Dim::Each(axis) } else { Dim::Axis(axis) })?;
        Ok(axis)
    }

    fn declare_param(
        &mut self,
        definition: &Definition,
        position: usize,
        param: &Parameter,
    ) -> Result<(ParamKind, Val)> {
        let (form, passing) = match &param.ty.form {
            Form::Tensor(form) => (form, Passing::Plain),
            Form::Mutable(form) => (form, Passing::Mutable),
            Form::List(form, length) => {
                (form, Passing::List(self.declare_axis(definition, length, AxisKind::Single)?))
            }
            Form::Option(inner) if matches!(inner.form, Form::Tensor(_)) => match inner.tensor() {
                Some(form) => (form, Passing::Optional),
                None => bail!(inner, "only a tensor can be optional"),
            },
            Form::Axis(name) => return self.declare_choice(definition, name),
            _ => {
                let kind = match definition.kind {
                    Kind::Op => self.scalar_kind(&param.ty)?,
                    Kind::Helper => ParamKind::Scalar { ty: ScalarType::Usize, length: None },
                };
                return Ok((kind, self.unknown_value(&param.ty, position, &mut 0)?));
            }
        };
        let ty = self.element_of(&param.ty)?;
        let (mut dims, shape) = self.input_shape(form, passing)?;
        let mut extents = shape.clone();
        if let Passing::List(length) = passing {
            dims.insert(0, Dim::Axis(length));
            extents.insert(0, Extent::Axis(length));
        }
        let name = param.name.to_string();
        let buffer = self.new_buffer(
            name.trim_start_matches("r#"),
            Type::Known(ty),
            extents,
            Role::Input(position),
        );
        let view = Tensor::new(Source::Buffer(buffer), dims, Type::Known(ty.compute()));
        let value = match passing {
            Passing::List(_) => Val::List(view),
            Passing::Optional => {
                let present = self.emit(Type::BOOL, Expr::Query(Query::Present(position)));
                Val::Option(Optional::Maybe(present, Box::new(Val::Tensor(view))))
            }
            Passing::Plain | Passing::Mutable => Val::Tensor(view),
        };
        Ok((ParamKind::Tensor(TensorParam { ty, shape, passing, no_grad: param.no_grad }), value))
    }

    fn input_shape(
        &mut self,
        form: &TensorForm,
        passing: Passing,
    ) -> Result<(Vec<Dim>, Vec<Extent>)> {
        let mut dims = Vec::new();
        for axis in &form.axes {
            dims.push(match (axis, passing) {
                (AxisForm::Formula(formula), _) => self.input_formula(formula),
                (AxisForm::Each(name), Passing::List(_))
                | (AxisForm::Broadcast(name), Passing::Plain | Passing::Optional) => {
                    self.defined_axis(name).ok_or_else(|| self.undefined_axis(name))?
                }
                (AxisForm::Broadcast(_), _) => {
                    bail!(axis, "a list or a `&mut` tensor cannot be `Broadcast`")
                }
                _ => self.axis_of_form(axis)?,
            });
        }
        let mut extents = self.extents(&dims, form)?;
        for (extent, axis) in extents.iter_mut().zip(&form.axes) {
            if let (Extent::Axis(group), AxisForm::Broadcast(_)) = (*extent, axis) {
                *extent = Extent::Broadcast(group);
            }
        }
        Ok((dims, extents))
    }

    /// The axis of an input's `{ formula }`. The input sizes it, and the formula checks it later.
    fn input_formula(&mut self, formula: &syn::Expr) -> Dim {
        let text = spell_expr(formula);
        if let Some(dim) = crate::parse::bare_name(formula).and_then(|name| self.defined_axis(name))
            && matches!(dim, Dim::Axis(_))
            && !self.is_group(&dim)
        {
            return dim;
        }
        if let Some((_, Some(dim))) =
            self.frame.formulas.iter().find(|(it, _)| spell_expr(it) == text)
        {
            return dim.clone();
        }
        let axis = self.new_axis(text, AxisKind::Single);
        self.sizes.computed.insert(axis);
        self.frame.formulas.push((formula.clone(), Some(Dim::Axis(axis))));
        Dim::Axis(axis)
    }

    /// `Axis<name>`
    fn declare_choice(
        &mut self,
        definition: &Definition,
        name: &Ident,
    ) -> Result<(ParamKind, Val)> {
        let dim = self.defined_axis(name);
        let Some(dim @ (Dim::Axis(axis) | Dim::Each(axis))) = dim.filter(|it| !self.is_group(it))
        else {
            bail!(
                name,
                "`Axis<{name}>` picks where `{name}` is in an input such as `Tensor<T, [A], {name}, [B]>`"
            );
        };
        Ok((ParamKind::Axis(axis), Val::Choice(dim, self.axes_before(definition, name))))
    }

    /// The axes that stand before `name` in the first input or result that has it.
    pub(super) fn axes_before(&self, definition: &Definition, name: &Ident) -> Vec<Dim> {
        let types = definition.params.iter().map(|it| &it.ty).chain(definition.result.items());
        let before = types
            .filter_map(TypeForm::tensor)
            .find_map(|it| Some(&it.axes[..position_of(&it.axes, name)?]))
            .unwrap_or_default();
        let before = before.iter().map(|axis| match axis {
            AxisForm::Literal(size, _) => Some(Dim::Literal(*size)),
            _ => self.defined_axis(axis.name()?),
        });
        before.flatten().collect()
    }

    fn scalar_kind(&mut self, ty: &TypeForm) -> Result<ParamKind> {
        let (element, length) = match &ty.form {
            Form::Array(element, _) if element.tensor().is_some() => {
                bail!(ty, "a list of tensors is written `&[{}; L]`", spell_type(element))
            }
            Form::Array(element, length) => {
                let value = self.constant(length, "an array's length")?;
                (&**element, Some(Self::array_length(value, length)?))
            }
            _ => (ty, None),
        };
        let Form::Named(name) = &element.form else {
            bail!(
                ty,
                "an op takes tensors, scalars and arrays of scalars, but not `{}`",
                spell_type(ty)
            );
        };
        let ty = match self.element_of(element)? {
            _ if name == "usize" => ScalarType::Usize,
            Ty::Fixed(DType::F16 | DType::BF16) => {
                bail!(name, "a scalar is never rounded to a half type; use `f32`")
            }
            ty => ScalarType::Element(ty),
        };
        Ok(ParamKind::Scalar { ty, length })
    }

    /// A value of type `ty` that the caller gives. `element` counts the scalars of the parameter.
    fn unknown_value(&mut self, ty: &TypeForm, param: usize, element: &mut usize) -> Result<Val> {
        self.count_steps(1, ty)?;
        let mut scalar = |this: &mut Self, ty| {
            *element += 1;
            this.emit(ty, Expr::Query(Query::Scalar { param, element: *element - 1 }))
        };
        Ok(match &ty.form {
            Form::Named(name) if self.defined_axis(name).is_some() => {
                Val::index(scalar(self, Type::I64), &self.axis_named(name)?)
            }
            Form::Named(_) => {
                let ty = widened(self.stored_type(ty)?);
                scalar(self, ty).into()
            }
            Form::Array(item, length) => {
                let count =
                    Self::array_length(self.constant(length, "an array's length")?, length)?;
                let items = (0..count).map(|_| self.unknown_value(item, param, element));
                Val::Array(items.collect::<Result<_>>()?)
            }
            Form::Tuple(types) => {
                let items = types.iter().map(|item| self.unknown_value(item, param, element));
                Val::Tuple(items.collect::<Result<_>>()?)
            }
            Form::Option(inner) if inner.tensor().is_none() => {
                let present = scalar(self, Type::BOOL);
                Val::Option(Optional::Maybe(
                    present,
                    Box::new(self.unknown_value(inner, param, element)?),
                ))
            }
            Form::Inferred => bail!(ty, "a signature spells its types out"),
            _ => bail!(ty, "this must be a parameter of its own, not a part of one"),
        })
    }
}

/// The type of each output, and the `&mut` parameter that it updates.
fn output_forms(definition: &Definition) -> Result<Vec<(&TypeForm, Option<usize>)>> {
    let mut forms = Vec::new();
    for form in definition.result.items() {
        if !matches!(form.form, Form::Tensor(_) | Form::Named(_)) {
            bail!(
                form,
                "an op returns a tensor or a tuple of tensors; `#[op::helper]` can return this"
            );
        }
        forms.push((form, None));
    }
    let params = definition.params.iter().enumerate();
    let mutable = params.filter(|(_, param)| matches!(param.ty.form, Form::Mutable(_)));
    forms.extend(mutable.map(|(position, param)| (&param.ty, Some(position))));
    if forms.is_empty() {
        bail!(
            definition.name(),
            "this op has no result; return a tensor, or update a `&mut Tensor<..>`"
        );
    }
    Ok(forms)
}

pub fn position_of(axes: &[AxisForm], name: &Ident) -> Option<usize> {
    axes.iter().position(|axis| axis.name() == Some(name))
}

/// Refuses a signature from which a call could not tell how many axes each group has.
fn refuse_ambiguous_groups(definition: &Definition) -> Result<()> {
    let inputs: Vec<_> = definition.params.iter().filter_map(|param| param.ty.tensor()).collect();
    let outputs = definition.result.items().iter().filter_map(TypeForm::tensor);
    // The runs of axes whose length a call knows: each input's, and those before a chosen axis.
    let mut runs: Vec<&[AxisForm]> = inputs.iter().map(|tensor| &tensor.axes[..]).collect();
    for tensor in inputs.iter().copied().chain(outputs) {
        for param in &definition.params {
            if let Form::Axis(name) = &param.ty.form {
                runs.extend(position_of(&tensor.axes, name).map(|chosen| &tensor.axes[..chosen]));
            }
        }
    }
    let all = || inputs.iter().flat_map(|tensor| &tensor.axes);
    let stated = all().filter(|axis| matches!(axis, AxisForm::Group { rank: Some(_), .. }));
    let mut known: HashSet<&Ident> = stated.filter_map(AxisForm::group).collect();
    while let Some(group) = runs.iter().find_map(|run| {
        let mut unknown = run.iter().filter_map(AxisForm::group).filter(|it| !known.contains(it));
        unknown.next().filter(|first| unknown.all(|other| other == *first))
    }) {
        known.insert(group);
    }
    match all().filter_map(AxisForm::group).find(|group| !known.contains(group)) {
        Some(group) => bail!(
            group,
            "a call cannot tell how many axes `[{group}]` has; let the caller pick the axis beside \
             it, with `axis: Axis<D>`, or state its rank, with `[{group}; R]`"
        ),
        None => Ok(()),
    }
}
