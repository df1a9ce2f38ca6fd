//! Evaluating a function's body: the op's own, or a callee's where it is called.

use syn::Result;

use super::conform::NewNames;
use super::stmt::leading_requirements;
use super::types::{Need, Origin};
use super::value::{Binding, Dim, Scope, Val};
use super::{At, Checker, Frame};
use crate::parse::{AxisForm, Callee, Definition, Form, Kind, TypeForm, bail, counted, ungrouped};

pub struct Outcome {
    pub result: Val,
    /// The last value of each `&mut` parameter.
    pub updated: Vec<Val>,
}

impl Checker {
    pub(super) fn call_callee(
        &mut self,
        callee: &Callee,
        path: &syn::Path,
        call: &syn::ExprCall,
    ) -> Result<Val> {
        let mut arguments = Vec::new();
        for (position, argument) in call.args.iter().enumerate() {
            let form = callee.definition.params.get(position).map(|it| &it.ty.form);
            let value = match (form, ungrouped(argument)) {
                (Some(Form::List(..)), _) => self.list_argument(argument)?,
                (Some(Form::Mutable(_)), syn::Expr::Reference(place)) => self.expr(&place.expr)?,
                _ => self.expr(argument)?,
            };
            arguments.push((value, argument as At));
        }
        let outcome = self.inline(callee, path, arguments)?;
        let places = callee.definition.params.iter().zip(&call.args);
        let places = places.filter(|(param, _)| matches!(param.ty.form, Form::Mutable(_)));
        for ((_, place), value) in places.zip(outcome.updated) {
            self.assign(place, value, place)?;
        }
        Ok(outcome.result)
    }

    /// Evaluates the callee that `path` names.
    pub(super) fn inline(
        &mut self,
        callee: &Callee,
        path: &syn::Path,
        arguments: Vec<(Val, At)>,
    ) -> Result<Outcome> {
        let definition = &callee.definition;
        if arguments.len() != definition.params.len() {
            let taken = counted(definition.params.len(), "argument", "arguments");
            bail!(
                path,
                "`{}` takes {taken}, but this call gives {}; it is `{}`",
                definition.name(),
                arguments.len(),
                definition.text()
            );
        }
        let frame = self.callee_frame(callee, path)?;
        let caller = std::mem::replace(&mut self.frame, frame);
        let in_formula = std::mem::take(&mut self.sizes.in_formula);
        let outcome = self.in_scope(Scope::default(), |this| {
            let arguments = this.pass(definition, arguments)?;
            this.find_optional_axes(definition, &arguments, path)?;
            for param in &definition.type_params {
                let what = format!("the `{}` of `{}`", param.name, definition.name());
                this.need(
                    this.frame.types[&param.name.to_string()],
                    Need::from(param.bound),
                    path,
                    &what,
                )?;
            }
            let first_need = this.deferred_needs();
            let outcome =
                this.within(|nesting| &mut nesting.calls, |this| this.run(definition, arguments));
            this.blame_call(first_need, path);
            let outcome = outcome.map_err(|error| in_callee(&error, definition, path))?;
            let mutable =
                definition.params.iter().filter(|it| matches!(it.ty.form, Form::Mutable(_)));
            Ok::<_, syn::Error>(Outcome {
                result: this.ungroup(outcome.result, &definition.result),
                updated: mutable
                    .zip(outcome.updated)
                    .map(|(it, value)| this.ungroup(value, &it.ty))
                    .collect(),
            })
        });
        self.sizes.in_formula = in_formula;
        self.frame = caller;
        outcome
    }

    /// A frame with the types and ranks that the call's `::<..>` states.
    fn callee_frame(&mut self, callee: &Callee, path: &syn::Path) -> Result<Frame> {
        let definition = &callee.definition;
        let name = definition.name().to_string();
        let mut frame = Frame { name, callees: callee.callees.clone(), ..Frame::default() };
        for param in &definition.type_params {
            frame.types.insert(param.name.to_string(), self.types.fresh(Origin::Parameter));
        }
        let Some(syn::PathArguments::AngleBracketed(stated)) =
            path.segments.last().map(|it| &it.arguments)
        else {
            return Ok(frame);
        };
        let mut types = definition.type_params.iter();
        let mut ranks = definition.ranks().into_iter();
        for argument in &stated.args {
            if let syn::GenericArgument::Type(ty) = argument
                && let Some(param) = types.next()
            {
                frame
                    .types
                    .insert(param.name.to_string(), self.scalar_type(&TypeForm::parse(ty)?)?);
            } else if matches!(argument, syn::GenericArgument::Type(syn::Type::Infer(_))) {
                // A rank, which the arguments settle. Host code spells those of its inputs so.
                ranks.next();
            } else if let Some(rank) = ranks.next() {
                frame
                    .axes
                    .insert(rank.to_string(), self.axis_of_form(&AxisForm::parse(argument)?)?);
            } else {
                bail!(argument, "`{}` has no generic parameter for this", definition.name());
            }
        }
        Ok(frame)
    }

    /// Gives a callee's result the caller's axes in place of the callee's groups.
    fn ungroup(&self, value: Val, ty: &TypeForm) -> Val {
        let each = |items: Vec<Val>, ty: &dyn Fn(usize) -> TypeForm| {
            items.into_iter().enumerate().map(|(at, item)| self.ungroup(item, &ty(at))).collect()
        };
        match (value, &ty.form) {
            (Val::Tuple(items), Form::Tuple(types)) => {
                Val::Tuple(each(items, &|at| types[at].clone()))
            }
            (Val::Array(items), Form::Array(item, _)) => {
                Val::Array(each(items, &|_| (**item).clone()))
            }
            (Val::Option(option), Form::Option(inner)) => {
                Val::Option(option.map(|value| self.ungroup(value, inner)))
            }
            (Val::Tensor(mut tensor), Form::Tensor(form) | Form::Mutable(form)) => {
                let members = |(axis, dim): (&AxisForm, Dim)| {
                    let members =
                        axis.name().and_then(|name| self.frame.members.get(&name.to_string()));
                    members.cloned().unwrap_or_else(|| vec![dim])
                };
                tensor.shape = form.axes.iter().zip(tensor.shape).flat_map(members).collect();
                Val::Tensor(tensor)
            }
            (value, _) => value,
        }
    }

    /// Evaluates a function's body, in a frame whose axes and types are bound.
    pub(super) fn run(&mut self, definition: &Definition, arguments: Vec<Val>) -> Result<Outcome> {
        self.frame.start = self.nesting;
        self.frame.has_self = definition.has_self;
        self.frame.result_axes = definition.result.axis_names();
        let has_backward = definition.kind == Kind::Op && definition.gradient.is_some();
        let mut passed = Vec::new();
        for (param, argument) in definition.params.iter().zip(arguments) {
            let argument = if param.no_grad { self.stop_grad(argument) } else { argument };
            passed.push(argument.clone());
            let is_cut = has_backward && param.ty.tensor().is_some();
            let argument = if is_cut { self.stop_grad(argument) } else { argument };
            if matches!(param.ty.form, Form::Mutable(_)) {
                self.bind_name(&param.name, argument, true);
                if let Some(&Binding::Variable(variable)) = self.scope.get(&param.name.to_string())
                {
                    self.frame.updated.push(variable);
                }
            } else {
                self.bind(&param.pattern, argument, &param.pattern)?;
            }
        }
        self.frame.parameters = self.frozen_scope(definition.name())?;

        let value = self.body(definition)?;
        let at: At = match definition.item.block.stmts.last() {
            Some(syn::Stmt::Expr(syn::Expr::Call(call), _)) => &call.func,
            Some(last) => last,
            None => &definition.result,
        };
        let mut result = self.in_scope(self.frame.parameters.clone(), |this| {
            this.conform_with(value, &definition.result, NewNames::OnlyForUnnamed, at, "the result")
        })?;
        self.compute_formulas(true)?;
        if let Some(path) = &definition.gradient {
            result = self.custom_gradient(definition, path, passed, result)?;
        }
        let updated = self.frame.updated.iter().map(|&it| self.variables.get(it).clone()).collect();
        Ok(Outcome { result, updated })
    }

    /// The statements, with the signature's own checks after the leading `require!`s, whose
    /// messages say more than "division by zero".
    fn body(&mut self, definition: &Definition) -> Result<Val> {
        let stmts = &definition.item.block.stmts;
        let (leading, rest) = stmts.split_at(leading_requirements(stmts));
        self.declare_items(stmts)?;
        self.statements(leading, false)?;

        for tensor in definition.result.items().iter().filter_map(TypeForm::tensor) {
            for axis in &tensor.axes {
                if let AxisForm::Formula(formula) = axis {
                    self.frame.formulas.push(((**formula).clone(), None));
                }
            }
        }
        self.compute_formulas(false)?;
        let (early, late): (Vec<_>, Vec<_>) =
            definition.non_empty.iter().partition(|name| self.defined_axis(name).is_some());
        self.require_non_empty(&early)?;
        let value = self.statements(rest, true)?;
        self.require_non_empty(&late)?;
        Ok(value)
    }

    fn require_non_empty(&mut self, names: &[&syn::Ident]) -> Result<()> {
        names
            .iter()
            .try_for_each(|name| self.axis_named(name).map(|it| self.check_not_empty(&it, None)))
    }
}

/// Moves an error from a callee's tokens, which are not in view, to its call.
fn in_callee(error: &syn::Error, callee: &Definition, call: At) -> syn::Error {
    let message = error.to_string();
    let cause = message.rsplit_once("` is called here: ").map_or(&*message, |(_, cause)| cause);
    syn::Error::new_spanned(call, format!("as `{}` is called here: {cause}", callee.name()))
}
