//! What an author says about gradients: `stop_grad`, `op::save`, and custom derivatives.

use syn::Result;

use super::types::Need;
use super::value::{Optional, Scalar, Source, Tensor, Val};
use super::{At, Checker};
use crate::ir::{BufferId, Custom, Expr, Extent, Role, Stmt, Value, Write};
use crate::parse::{Callee, Definition, Form, Kind, Parameter, bail, counted, path_key};

impl Checker {
    /// Rewrites each scalar of a value, and marks each view.
    fn map_leaves(
        &mut self,
        value: Val,
        scalar: &dyn Fn(&mut Self, Value) -> Value,
        view: &dyn Fn(&mut Tensor),
    ) -> Val {
        let mut each = |items: Vec<Val>| {
            items.into_iter().map(|it| self.map_leaves(it, scalar, view)).collect()
        };
        let marked = |mut tensor: Tensor| {
            view(&mut tensor);
            tensor
        };
        match value {
            Val::Array(items) => Val::Array(each(items)),
            Val::Tuple(items) => Val::Tuple(each(items)),
            Val::Tensor(tensor) => Val::Tensor(marked(tensor)),
            Val::List(list) => Val::List(marked(list)),
            Val::Scalar(it) => Val::Scalar(Scalar { value: scalar(self, it.value), ..it }),
            Val::Option(option) => Val::Option(option.map(|it| self.map_leaves(it, scalar, view))),
            other => other,
        }
    }

    pub(super) fn stop_grad(&mut self, value: Val) -> Val {
        self.map_leaves(value, &Self::without_gradient, &|view| view.no_grad = true)
    }

    pub(super) fn without_gradient(&mut self, value: Value) -> Value {
        let ty = self.type_of(value);
        if self.surely(ty, Need::IntegerOrBool) {
            return value;
        }
        self.emit(ty, Expr::Derivative { value, slopes: Vec::new() })
    }

    /// `op::save` or `op::recompute`
    pub(super) fn keep(&mut self, value: Val, save: bool) -> Val {
        let scalar =
            |this: &mut Self, value| this.emit(this.type_of(value), Expr::Keep { value, save });
        self.map_leaves(value, &scalar, &|view| view.save = Some(save))
    }

    /// `result`, with the gradient that the function at `path` computes from `arguments`.
    pub(super) fn custom_gradient(
        &mut self,
        definition: &Definition,
        path: &syn::Path,
        arguments: Vec<Val>,
        result: Val,
    ) -> Result<Val> {
        let Some(other) = self.frame.callees.get(path).cloned() else {
            bail!(
                path,
                "`{}` must be another op or helper than `{}`",
                path_key(path),
                definition.name()
            );
        };
        match definition.kind {
            Kind::Helper => {
                self.custom_derivative(definition, &other, path, arguments, result).map(Val::from)
            }
            Kind::Op => self.custom_backward(definition, &other, path, arguments, result),
        }
    }

    fn custom_derivative(
        &mut self,
        helper: &Definition,
        slope: &Callee,
        path: &syn::Path,
        arguments: Vec<Val>,
        result: Val,
    ) -> Result<Value> {
        let Val::Scalar(Scalar { value, .. }) = result else {
            bail!(helper.result, "a helper with a `derivative` returns one scalar");
        };
        let mut inputs = Vec::new();
        for (param, argument) in helper.params.iter().zip(&arguments) {
            if param.ty.tensor().is_some() {
                bail!(
                    param.ty,
                    "a helper with a `derivative` takes scalars; an op can have a `backward`"
                );
            }
            if helper.may_be_float(&param.ty) && !param.no_grad {
                if let Form::Option(_) = param.ty.form {
                    bail!(
                        param.ty,
                        "a `derivative` gives no slope for an `Option`; pass its value, or mark it \
                         `#[no_grad]`"
                    );
                }
                inputs.extend(self.scalars(argument.clone(), &param.ty)?);
            }
        }
        let arguments = arguments.into_iter().map(|argument| (argument, path as At)).collect();
        let partials = self.inline(slope, path, arguments)?.result;
        let partials = self.scalars(partials, path)?;
        if partials.len() != inputs.len() {
            bail!(
                path,
                "`{}` gives {}, but must give one for each float that `{}` takes, which is {}",
                path_key(path),
                counted(partials.len(), "partial derivative", "partial derivatives"),
                helper.name(),
                inputs.len()
            );
        }
        let ty = self.type_of(value);
        let slopes = inputs
            .into_iter()
            .zip(partials)
            .map(|(input, it)| (input, self.cast(it, ty)))
            .collect();
        Ok(self.emit(ty, Expr::Derivative { value, slopes }))
    }

    fn custom_backward(
        &mut self,
        op: &Definition,
        backward: &Callee,
        path: &syn::Path,
        arguments: Vec<Val>,
        result: Val,
    ) -> Result<Val> {
        let mut inputs = Vec::new();
        for (param, argument) in op.params.iter().zip(&arguments) {
            if matches!(param.ty.form, Form::Mutable(_) | Form::List(..)) {
                bail!(
                    param.ty,
                    "an op with a `backward` of its own takes no list and no `&mut` tensor"
                );
            }
            if param.ty.tensor().is_some() && op.may_be_float(&param.ty) && !param.no_grad {
                inputs.push((param, self.in_own_buffer(argument.clone(), path)?));
            }
        }
        let is_tuple = matches!(result, Val::Tuple(_));
        let outputs: Vec<_> =
            result.into_items().iter().map(|it| self.copy(it, path)).collect::<Result<_>>()?;
        let floats = outputs.iter().zip(op.result.items()).filter(|(_, ty)| op.may_be_float(ty));
        let floats: Vec<_> = floats.map(|(output, _)| output.clone()).collect();

        let (block, ()) = self.nested(|this| {
            let seeds: Vec<_> = floats.iter().map(|output| this.gradient_of(output)).collect();
            let later = outputs.iter().cloned().chain(seeds).map(Val::Tensor).collect();
            let arguments = backward_arguments(op, &backward.definition, arguments, later, path)?;
            let arguments = arguments.into_iter().map(|argument| (argument, path as At)).collect();
            let gradients = this.inline(backward, path, arguments)?.result.into_items();
            this.add_gradients(&inputs, gradients, path)
        })?;
        let mut input_buffers: Vec<_> =
            inputs.iter().filter_map(|(_, it)| it.as_ref()?.buffer()).collect();
        input_buffers.sort();
        input_buffers.dedup();
        let output_buffers = floats.iter().filter_map(Tensor::buffer).collect();
        self.push(Stmt::Custom(Custom {
            inputs: input_buffers,
            outputs: output_buffers,
            backward: block,
        }));

        let mut outputs: Vec<_> = outputs.into_iter().map(Val::Tensor).collect();
        Ok(if is_tuple { Val::Tuple(outputs) } else { outputs.remove(0) })
    }

    fn add_gradients(
        &mut self,
        inputs: &[(&Parameter, Option<Tensor>)],
        gradients: Vec<Val>,
        path: &syn::Path,
    ) -> Result<()> {
        if gradients.len() != inputs.len() {
            let names: Vec<_> =
                inputs.iter().map(|(param, _)| format!("`{}`", param.name)).collect();
            let given = counted(gradients.len(), "gradient", "gradients");
            bail!(
                path,
                "`{}` returns {given}, but must return one for each of: {}",
                path_key(path),
                names.join(", ")
            );
        }
        for ((param, input), gradient) in inputs.iter().zip(gradients) {
            let Some(input) = input else { continue };
            let what = format!("the gradient of `{}`", param.name);
            let gradient = self.agree(&Val::Tensor(input.clone()), gradient, path, &what)?;
            let target = self.gradient_of(input);
            self.write_unchecked(&target, &gradient, Write::Add, path)?;
        }
        Ok(())
    }

    /// An argument as all of one buffer, which is a copy if need be. `None` stays that.
    fn in_own_buffer(&mut self, argument: Val, at: At) -> Result<Option<Tensor>> {
        let value = match argument {
            Val::Option(Optional::None) => return Ok(None),
            Val::Option(option) => self.readable(option, at)?.unwrap_or(Val::UNIT),
            value => value,
        };
        let is_dense =
            |it: BufferId| !self.func[it].shape.iter().any(|it| matches!(it, Extent::Broadcast(_)));
        match value {
            Val::Tensor(tensor) if tensor.whole().is_some_and(is_dense) => Ok(Some(tensor)),
            value => self.copy(&value, at).map(Some),
        }
    }

    /// A view like `primal`, which is all of a buffer, of that buffer's gradient.
    fn gradient_of(&mut self, primal: &Tensor) -> Tensor {
        let Some(buffer) = primal.buffer() else { return primal.clone() };
        let role = Role::GradientOf(buffer);
        let gradient =
            self.func.buffer_ids().find(|&it| self.func[it].role == role).unwrap_or_else(|| {
                let name = format!("d_{}", self.func[buffer].name);
                self.new_buffer(&name, primal.ty, self.func[buffer].shape.clone(), role)
            });
        Tensor::new(Source::Buffer(gradient), primal.shape.clone(), primal.ty)
    }
}

/// A backward takes the op's tensors and then the `later` ones in order, and its scalars by name.
fn backward_arguments(
    op: &Definition,
    backward: &Definition,
    arguments: Vec<Val>,
    later: Vec<Val>,
    path: &syn::Path,
) -> Result<Vec<Val>> {
    let (tensors, scalars): (Vec<_>, Vec<_>) =
        op.params.iter().zip(arguments).partition(|(param, _)| param.ty.tensor().is_some());
    let taken = backward.params.iter().filter(|param| param.ty.tensor().is_some()).count();
    if taken != tensors.len() + later.len() {
        bail!(
            path,
            "`{}` takes {}, but must take {}: the inputs of `{}`, its outputs, and then the \
             gradient of each float output",
            path_key(path),
            counted(taken, "tensor", "tensors"),
            tensors.len() + later.len(),
            op.name()
        );
    }
    let mut tensors = tensors.into_iter().map(|(_, value)| value).chain(later);
    let argument = |param: &Parameter| {
        let named =
            || scalars.iter().find(|(own, _)| own.name == param.name).map(|it| it.1.clone());
        (if param.ty.tensor().is_some() { tensors.next() } else { named() }).ok_or_else(|| {
            let (backward, op) = (path_key(path), op.name());
            let message = format!(
                "`{backward}` takes `{}`, but `{op}` has no scalar of that name",
                param.name
            );
            syn::Error::new_spanned(path, message)
        })
    };
    backward.params.iter().map(argument).collect()
}
