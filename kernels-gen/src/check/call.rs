//! Calls: of the built-in constructs, of closures, and of other ops and helpers.

use std::rc::Rc;

use syn::{Expr, ExprCall, Pat, Result};

use super::methods::some;
use super::reduce::{Domain, Reduction};
use super::types::{Need, Type, widened};
use super::value::{Closure, Dim, Val};
use super::{At, Callees, Checker};
use crate::ir::{self, Prim, Ty, Value};
use crate::parse::{Form, TypeForm, bail, counted, path_key, suggestion, ungrouped};

/// What the `op` module offers a body.
const IN_OP_MODULE: [&str; 4] = ["join", "uniform", "save", "recompute"];

impl Closure {
    /// The expression that gives its value, for errors about that value.
    pub fn result_expr(&self) -> &Expr {
        match &*self.syntax.body {
            Expr::Block(block) => match block.block.stmts.last() {
                Some(syn::Stmt::Expr(last, _)) => last,
                _ => &self.syntax.body,
            },
            body => body,
        }
    }
}

impl Checker {
    pub(super) fn call(&mut self, call: &ExprCall) -> Result<Val> {
        let path = match ungrouped(&call.func) {
            Expr::Path(path) if path.qself.is_none() => &path.path,
            _ => return self.call_value(call),
        };
        let key = path_key(path);
        let names: Vec<_> = path.segments.iter().map(|segment| &segment.ident).collect();
        let arguments: Vec<_> = call.args.iter().collect();
        match (&names[..], &arguments[..]) {
            ([_], _) if Callees::is_built_in(&key) => self.built_in(&key, path, &arguments),
            ([_], _) if self.scope.get(&key).is_some() => self.call_value(call),
            ([module, _], _) if *module == "op" => self.built_in(&key, path, &arguments),
            ([group, name], [coordinates])
                if *name == "at"
                    && self.element_type(group).is_none()
                    && self.frame.callees.get(path).is_none() =>
            {
                self.group_position(&self.axis_named(group)?, coordinates)
            }
            ([owner, name], []) if self.element_type(owner).is_some() => bail!(
                path,
                "`{owner}` has no function `{name}` in an op; write a literal, or a constant such \
                 as `{owner}::ZERO` or `{owner}::INFINITY`"
            ),
            ([owner, name], [_])
                if self.element_type(owner).is_some() && name.to_string().starts_with("from_") =>
            {
                bail!(path, "convert with `as {owner}`; a literal takes the type that it meets")
            }
            ([owner, name], [receiver, rest @ ..]) if self.element_type(owner).is_some() => {
                let ty = self.element_type(owner).map_or(Type::I64, widened);
                if *name == "from" && rest.is_empty() {
                    let value = self.scalar(receiver)?;
                    return Ok(self.cast(value, ty).into());
                }
                let value = self.typed(receiver, ty, "the first argument")?;
                self.scalar_method((value.into(), receiver), name, rest)
            }
            _ => match self.frame.callees.get(path).cloned() {
                Some(callee) => self.call_callee(&callee, path, call),
                None if key == self.frame.name => {
                    bail!(
                        path,
                        "`{key}` calls itself, but calls are inlined, so there is no recursion"
                    )
                }
                None if key == "Ok" => {
                    bail!(path, "leave `Ok` out: the generated function adds it")
                }
                None if key == "Err" => {
                    bail!(path, "an op refuses its call with `require!(test, \"why\")`")
                }
                None if key.starts_with("Tensor::") => {
                    bail!(
                        path,
                        "`{key}` is host code; an op builds a tensor with `tensor(|n: N| value)`"
                    )
                }
                None => bail!(
                    path,
                    "`{key}` is host code, which cannot run in an op; a body can call other ops, \
                     and functions under `#[op::helper]`"
                ),
            },
        }
    }

    fn call_value(&mut self, call: &ExprCall) -> Result<Val> {
        match self.expr(&call.func)? {
            Val::Closure(closure) => {
                let arguments = call.args.iter().map(|it| Ok((self.expr(it)?, it as At)));
                let arguments = arguments.collect::<Result<_>>()?;
                self.call_closure(&closure, arguments, call)
            }
            Val::Tensor(_) => bail!(call, "a tensor is read with brackets: `x[n]`, `x[[n, c]]`"),
            other => bail!(call.func, "this is {}, which cannot be called", other.noun()),
        }
    }

    fn built_in(&mut self, name: &str, path: &syn::Path, arguments: &[&Expr]) -> Result<Val> {
        let axis = Self::axis_argument(path)?;
        if axis.is_some() && !matches!(name, "top_k" | "bottom_k" | "op::join") {
            bail!(path, "`{name}` takes no `::<..>`; its closure's parameters name its axes");
        }
        match (name, arguments) {
            ("Some", [value]) => self.expr(value).map(some),
            ("wrap", [index, size]) => self.wrap(index, size),
            ("stop_grad", [argument]) => match self.expr(argument)? {
                Val::Closure(_) => {
                    bail!(argument, "`stop_grad` takes a value; put it inside the closure")
                }
                value => Ok(self.stop_grad(value)),
            },
            ("op::save" | "op::recompute", [value]) => {
                self.expr(value).map(|value| self.keep(value, name == "op::save"))
            }
            ("op::uniform", [seed, counter]) => self.uniform(seed, counter, path).map(Val::from),
            ("scan", [start, next]) => {
                let closure = self.closure_argument(next, name)?;
                self.scan(start, &closure)
            }
            ("op::join", [pieces]) => self.join(axis.as_ref(), pieces),
            ("scatter" | "scatter_add" | "scatter_max" | "scatter_min", [base, updates]) => {
                self.scatter(name, base, updates)
            }
            (_, [closure]) if Reduction::named(name).is_some() => {
                self.reduction(name, None, closure)
            }
            ("top_k" | "bottom_k", _) if axis.is_none() => Err(misuse(name, path)),
            (
                "tensor" | "filter" | "cumsum" | "argsort" | "argsort_desc" | "top_k" | "bottom_k",
                [closure],
            ) => {
                let closure = self.closure_argument(closure, name)?;
                match name {
                    "tensor" => self.tensor(&closure),
                    "filter" => self.filter(&closure, None, path),
                    "cumsum" => self.cumsum(&closure),
                    _ => self.order(name, axis.as_ref(), &closure),
                }
            }
            _ => Err(misuse(name, path)),
        }
    }

    /// A reduction over `domain`, or else over the axes of its closure.
    pub(super) fn reduction(
        &mut self,
        name: &str,
        domain: Option<Domain>,
        closure: &Expr,
    ) -> Result<Val> {
        let Some(reduction) = Reduction::named(name) else { bail!(closure, "not a reduction") };
        let closure = self.closure_argument(closure, name)?;
        let domain = match domain {
            Some(domain) => domain,
            None => Domain::Axes(self.closure_axes(&closure)?),
        };
        self.reduce(reduction, &domain, &closure)
    }

    /// The draw has whichever float type it meets, as a literal would.
    fn uniform(&mut self, seed: &Expr, counter: &Expr, at: At) -> Result<Value> {
        let seed = self.typed(seed, Type::I64, "a seed")?;
        let counter = self.typed(counter, Type::I64, "a counter")?;
        let draw =
            self.emit(Type::Known(Ty::F32), ir::Expr::Prim(Prim::Uniform, vec![seed, counter]));
        let ty = self.literal_type(true);
        self.need(ty, Need::Float, at, "`op::uniform`")?;
        Ok(self.cast(draw, ty))
    }

    pub(super) fn closure_argument(&mut self, argument: &Expr, name: &str) -> Result<Rc<Closure>> {
        match self.expr(argument)? {
            Val::Closure(closure) => Ok(closure),
            other if Callees::is_built_in(name) => {
                bail!(
                    argument,
                    "`{name}` takes a closure, as in `{}`, but this is {}",
                    usage(name),
                    other.noun()
                )
            }
            other => bail!(argument, "`{name}` takes a closure, but this is {}", other.noun()),
        }
    }

    /// The axes that the parameters of a closure name.
    pub(super) fn closure_axes(&mut self, closure: &Closure) -> Result<Vec<Dim>> {
        self.in_scope(closure.scope.clone(), |this| {
            closure.syntax.inputs.iter().map(|input| this.axis_of_input(input)).collect()
        })
    }

    pub(super) fn axis_of_input(&self, input: &Pat) -> Result<Dim> {
        if let Pat::Type(typed) = input
            && let Form::Named(name) = TypeForm::parse(&typed.ty)?.form
            && self.element_type(&name).is_none()
        {
            return self.axis_named(&name);
        }
        bail!(input, "say which axis this index runs over, as in `|n: N|`")
    }

    /// The value of a closure at one position of its axes.
    pub(super) fn at_indices(
        &mut self,
        closure: &Closure,
        dims: &[Dim],
        index: &[Value],
    ) -> Result<Val> {
        self.at_position(
            closure,
            index.iter().zip(dims).map(|(&it, dim)| Val::index(it, dim)).collect(),
        )
    }

    /// The value of a closure at one of many positions that run in parallel.
    pub(super) fn at_position(&mut self, closure: &Closure, index: Vec<Val>) -> Result<Val> {
        for (input, index) in closure.syntax.inputs.iter().zip(&index) {
            let pattern = if let Pat::Type(typed) = input { &typed.pat } else { input };
            if let (Pat::Ident(name), Val::Scalar(index)) = (pattern, index)
                && self.facts[index.value.index()].formula.is_none()
            {
                self.func.values[index.value.index()].name = None;
                self.give_name(&Val::Scalar(index.clone()), &name.ident.to_string());
            }
        }
        let arguments = index.into_iter().map(|it| (it, &closure.syntax.inputs as At)).collect();
        self.within(
            |it| &mut it.positions,
            |this| this.call_closure(closure, arguments, &closure.syntax),
        )
    }

    pub(super) fn call_closure(
        &mut self,
        closure: &Closure,
        arguments: Vec<(Val, At)>,
        at: At,
    ) -> Result<Val> {
        let syntax = &closure.syntax;
        if syntax.inputs.len() != arguments.len() {
            let taken = counted(syntax.inputs.len(), "argument", "arguments");
            bail!(at, "the closure takes {taken}, but gets {}", arguments.len());
        }
        let in_formula = std::mem::replace(&mut self.sizes.in_formula, closure.in_formula);
        let exits = self.exits.take();
        self.nesting.expressions += 1;
        let result = self.in_scope(closure.scope.clone(), |this| {
            for (pattern, (value, at)) in syntax.inputs.iter().zip(arguments) {
                this.bind(pattern, value, at)?;
            }
            let value = match &*syntax.body {
                Expr::Block(body) => this.block(&body.block, true)?,
                body => this.expr(body)?,
            };
            match &syntax.output {
                syn::ReturnType::Default => Ok(value),
                syn::ReturnType::Type(_, ty) => {
                    this.conform(value, &TypeForm::parse(ty)?, closure.result_expr(), "the result")
                }
            }
        });
        self.nesting.expressions -= 1;
        (self.sizes.in_formula, self.exits) = (in_formula, exits);
        result
    }
}

/// An example of a call.
fn usage(name: &str) -> String {
    match name {
        "Some" | "stop_grad" | "op::save" | "op::recompute" => format!("{name}(value)"),
        "wrap" => "wrap(index, N)".to_owned(),
        "scan" => "scan(start, |state, s: S| next)".to_owned(),
        "op::uniform" => "op::uniform(seed, counter)".to_owned(),
        "op::join" => "op::join((low, high))".to_owned(),
        "top_k" | "bottom_k" => format!("{name}::<K>(|n: N| x[n])"),
        _ if name.starts_with("scatter") => format!("{name}(base, |m: M| ([index[m]], value))"),
        _ => format!("{name}(|n: N| x[n])"),
    }
}

fn misuse(name: &str, at: At) -> syn::Error {
    let message = match name.strip_prefix("op::") {
        Some(member) if !IN_OP_MODULE.contains(&member) => {
            let hint = suggestion(member, IN_OP_MODULE)
                .unwrap_or_else(|| format!("; `op` has {}", IN_OP_MODULE.join(", ")));
            format!("there is no `{name}`{hint}")
        }
        _ if matches!(name, "max" | "min") => format!(
            "`{name}` reduces over axes, as in `{}`; for two scalars, write `a.{name}(b)`",
            usage(name)
        ),
        _ => format!("`{name}` is called as `{}`", usage(name)),
    };
    syn::Error::new_spanned(at, message)
}
