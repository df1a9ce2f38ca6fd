//! Holding a value to a written type.

use syn::Result;

use super::types::Type;
use super::value::{Dim, Optional, Scalar, Tensor, Val};
use super::{At, Checker};
use crate::parse::{AxisForm, Form, TensorForm, TypeForm, bail, spell_type};

/// What an axis's name may do if nothing has defined it.
#[derive(Clone, Copy, PartialEq)]
pub enum NewNames {
    /// It names the axis that the value has there.
    Alias,
    /// Likewise, but only one that a construct made and that has no name yet.
    OnlyForUnnamed,
}

impl Checker {
    /// `value` as the type that a `let`, a `const` or a parameter gives `what`.
    pub(super) fn conform(&mut self, value: Val, ty: &TypeForm, at: At, what: &str) -> Result<Val> {
        self.conform_with(value, ty, NewNames::Alias, at, what)
    }

    pub(super) fn conform_with(
        &mut self,
        value: Val,
        ty: &TypeForm,
        names: NewNames,
        at: At,
        what: &str,
    ) -> Result<Val> {
        let inner =
            |this: &mut Self, value, ty: &TypeForm| this.conform_with(value, ty, names, at, what);
        Ok(match (&ty.form, value) {
            (Form::Inferred, value) => value,
            (Form::Named(_), value) => Val::Scalar(self.conform_scalar(value, ty, at, what)?),
            (Form::Tuple(types), Val::Tuple(items)) if types.len() == items.len() => {
                let items = items.into_iter().zip(types).map(|(item, ty)| inner(self, item, ty));
                Val::Tuple(items.collect::<Result<_>>()?)
            }
            (Form::Array(item_type, length), value @ (Val::Array(_) | Val::Tensor(_))) => {
                let length = self.constant(length, "an array's length")?;
                let items = self.as_array(value, at)?;
                if items.len() as i64 != length {
                    bail!(at, "{what} must have {length} items, but this has {}", items.len());
                }
                let items = items.into_iter().map(|item| inner(self, item, item_type));
                Val::Array(items.collect::<Result<_>>()?)
            }
            (
                Form::Tensor(form) | Form::Mutable(form),
                value @ (Val::Scalar(_) | Val::Array(_) | Val::Tensor(_)),
            ) => self.conform_tensor(value, form, names, at, what)?,
            (Form::Option(ty), Val::Option(option)) => Val::Option(match option {
                Optional::None => Optional::None,
                Optional::Some(value) => Optional::Some(Box::new(inner(self, *value, ty)?)),
                maybe => {
                    let some = |this: &mut Self, it| inner(this, it, ty).map(super::methods::some);
                    return self.open_option(maybe, at, some, |_| Ok(Val::Option(Optional::None)));
                }
            }),
            (Form::Tuple(types), value) if types.is_empty() => bail!(
                at,
                "this gives {}, but the signature has no result; add one, such as `-> Tensor<T, N>`",
                value.noun()
            ),
            (_, value) if value.is_unit() => {
                bail!(at, "{what} must be `{}`, but this gives no value", spell_type(ty))
            }
            (_, value) => {
                bail!(at, "{what} must be `{}`, but this is {}", spell_type(ty), value.noun())
            }
        })
    }

    /// A scalar of an element type, or an index on an axis.
    fn conform_scalar(&mut self, value: Val, ty: &TypeForm, at: At, what: &str) -> Result<Scalar> {
        let Scalar { value, carries } = self.as_scalar(value, at)?;
        let dim = match &ty.form {
            Form::Named(name) if self.element_type(name).is_none() => match self.axis_named(name) {
                Err(error) if self.defined_axis(name).is_some() => return Err(error),
                axis => axis.ok(),
            },
            _ => None,
        };
        let expected = if dim.is_some() { Type::I64 } else { self.scalar_type(ty)? };
        self.expect(expected, self.type_of(value), at, what)?;
        if let Some(dim) = &dim {
            let at = syn::Expr::Verbatim(at.to_token_stream());
            self.checked_index(&Scalar { value, carries }, dim, self.place_of(dim), &at)?;
        }
        Ok(Scalar { value, carries: dim })
    }

    fn conform_tensor(
        &mut self,
        value: Val,
        form: &TensorForm,
        names: NewNames,
        at: At,
        what: &str,
    ) -> Result<Val> {
        let (found, found_type) = self.layout(&value, at)?;
        let mismatch = |this: &Self| {
            let (declared, found) = (spell_type(form), this.describe_shape(&found));
            format!("{what} must be `{declared}`, but this has {found}")
        };
        if found.len() != form.axes.len() {
            bail!(at, "{}", mismatch(self));
        }
        let mut shape = Vec::new();
        for (axis, found) in form.axes.iter().zip(&found) {
            let is_free =
                matches!(found, Dim::Axis(_)) && self.is_computed(found) && !self.is_named(found);
            let declared = match axis {
                AxisForm::Named(name) if name == "_" => {
                    // The typed function takes its rank from the signature alone.
                    if names == NewNames::OnlyForUnnamed {
                        self.refuse_group(name, found)?;
                    }
                    found.clone()
                }
                _ if names == NewNames::Alias
                    || self.is_inlined()
                    || self.is_unnamed(found)
                    || is_free =>
                {
                    self.axis_or_new_name(axis, found)?
                }
                _ => self.axis_of_form(axis)?,
            };
            if !self.match_axes(&declared, found, at)? {
                bail!(at, "{}", mismatch(self));
            }
            shape.push(declared);
        }
        let ty = self.scalar_type(&form.element)?;
        self.expect(ty, found_type, at, &format!("each element of {what}"))?;
        self.relabel(value, shape, at)
    }

    /// The axis that `form` means. A name that is new comes to mean `found`.
    pub(super) fn axis_or_new_name(&mut self, form: &AxisForm, found: &Dim) -> Result<Dim> {
        if let AxisForm::Named(name) = form
            && self.defined_axis(name).is_none()
            && self.scope.get(&name.to_string()).is_none()
        {
            self.refuse_group(name, found)?;
            self.name_axis(name, found.clone())?;
            self.compute_formulas(false)?;
        }
        self.axis_of_form(form)
    }

    fn refuse_group(&self, name: &syn::Ident, found: &Dim) -> Result<()> {
        if self.is_group(found) {
            let group = self.dim_name(found);
            bail!(name, "`{name}` is one axis, but the value has the group `[{group}]` here");
        }
        Ok(())
    }

    /// `value` under axes that are known to have the sizes of its own.
    pub(super) fn relabel(&mut self, value: Val, shape: Vec<Dim>, at: At) -> Result<Val> {
        if self.layout(&value, at)?.0 == shape {
            return Ok(value);
        }
        Ok(Val::Tensor(Tensor { shape, ..self.as_tensor(value, at)? }))
    }
}
