//! Method calls on ranges, arrays, tensors, options and indices.

use syn::{Expr, ExprMethodCall, Result};

use super::Checker;
use super::math::is_scalar_method;
use super::reduce::{Domain, Reduction};
use super::types::Type;
use super::value::{Dim, Optional, Val};
use crate::ir::Prim;
use crate::parse::{bail, spell_expr};

impl Checker {
    pub(super) fn method(&mut self, call: &ExprMethodCall) -> Result<Val> {
        let name = call.method.to_string();
        let receiver = match name.as_str() {
            "get" | "len" => self.view(&call.receiver)?,
            _ => self.expr(&call.receiver)?,
        };
        if let Some(types) = &call.turbofish {
            bail!(types, "a method takes no `::<..>` in an op; convert its operands with `as`");
        }
        let arguments: Vec<_> = call.args.iter().collect();
        match (self.loaded(receiver), name.as_str(), &arguments[..]) {
            (receiver, "clone", []) => Ok(receiver),
            (Val::Option(option), ..) => self.option_method(option, call, &arguments),
            (_, "unwrap", []) | (_, "expect", [_]) => bail!(
                call.method,
                "remove `{name}`: inside an op, a call gives its result directly"
            ),
            (Val::Range(start, end), "map", _)
                if self.known(start).and(self.known(end)).is_none() =>
            {
                bail!(
                    call.method,
                    "only a literal range has `map`; give the closure to a reduction, as in \
                 `(low..high).sum(|i| ..)`, or to `tensor(|n: N| ..)`"
                )
            }
            (Val::Tensor(tensor), "map", _) if !matches!(tensor.shape[0], Dim::Literal(_)) => {
                bail!(
                    call.method,
                    "a tensor has no `map`; build the result with `tensor(|n: N| {}[n] ..)`",
                    spell_expr(&call.receiver)
                )
            }
            (Val::Range(start, end), "contains", [value]) => {
                let value = self.typed(value, Type::I64, "a value in a range")?;
                let tests =
                    [self.prim(Prim::Ge, [value, start]), self.prim(Prim::Lt, [value, end])];
                Ok(self.prim(Prim::And, tests).into())
            }
            (Val::Range(start, end), _, [closure]) if Reduction::named(&name).is_some() => {
                self.reduction(&name, Some(Domain::Span(start, end)), closure)
            }
            (base @ (Val::Tensor(_) | Val::List(_) | Val::Array(_)), "get", [index]) => {
                let base = if let Val::List(list) = base { Val::Tensor(list) } else { base };
                self.get(base, &call.receiver, index)
            }
            (Val::Tensor(tensor) | Val::List(tensor), "len", []) => {
                Ok(self.size(&tensor.shape[0]).into())
            }
            (Val::Array(items), "len", []) => {
                Ok(self.size(&Dim::Literal(items.len() as i64)).into())
            }
            (
                items @ (Val::Range(..) | Val::Array(_) | Val::Tensor(_)),
                "map" | "rev" | "step_by",
                _,
            ) => {
                let items = self.sequence(items, &call.receiver)?;
                self.sequence_method(items, call, &arguments)
            }
            (Val::Scalar(position), "coords", []) => match &position.carries {
                Some(group) => self.group_coords(group, position.value, call),
                None => bail!(
                    call.receiver,
                    "only an index on a group has `coords`; this is a plain `i64`"
                ),
            },
            (Val::Scalar(test), "then" | "then_some", [argument]) => {
                self.expect(Type::BOOL, self.type_of(test.value), &call.receiver, "a condition")?;
                if name == "then_some" {
                    let value = self.expr(argument)?;
                    return Ok(Val::Option(Optional::Maybe(test.value, Box::new(value))));
                }
                let some = |this: &mut Self| this.apply(argument, &name, Vec::new()).map(some);
                self.branch(test.value, call, some, |_| Ok(Val::Option(Optional::None)))
            }
            (Val::Tensor(_) | Val::Array(_), _, []) if Reduction::named(&name).is_some() => bail!(
                call.method,
                "`{name}` is not a method here; it reduces a closure over its axes: `{name}(|n: N| {}[n])`",
                spell_expr(&call.receiver)
            ),
            (Val::Tensor(_) | Val::Array(_) | Val::List(_), "iter" | "into_iter" | "to_vec", _) => {
                bail!(
                    call.method,
                    "the op language has no iterators; loop over an axis with `tensor(..)` or `sum(..)`"
                )
            }
            (Val::Tensor(_), "shape" | "dims" | "dim" | "size", _) => {
                bail!(call.method, "tensors have no `{name}` in an op; an axis's name is its size")
            }
            (receiver @ Val::Tensor(_), ..) if !is_scalar_method(&name) => {
                bail!(call.method, "{} has no method `{name}` in an op", receiver.noun())
            }
            (receiver @ (Val::Scalar(_) | Val::Tensor(_)), ..) => {
                self.scalar_method((receiver, &call.receiver), &call.method, &arguments)
            }
            (Val::Range(..), ..) => bail!(
                call.method,
                "a range has no such method in an op; it has the reductions, as in \
                 `(low..high).sum(|i| ..)`"
            ),
            (other, ..) => bail!(call.method, "{} has no method `{name}` in an op", other.noun()),
        }
    }

    /// Calls the closure that is an argument of the method `name`.
    fn apply(&mut self, closure: &Expr, name: &str, arguments: Vec<Val>) -> Result<Val> {
        let closure = self.closure_argument(closure, name)?;
        let arguments = arguments.into_iter().map(|it| (it, &closure.syntax.inputs as super::At));
        self.call_closure(&closure, arguments.collect(), &closure.syntax)
    }

    pub(super) fn sequence_method(
        &mut self,
        mut items: Vec<Val>,
        call: &ExprMethodCall,
        arguments: &[&Expr],
    ) -> Result<Val> {
        match (call.method.to_string().as_str(), arguments) {
            ("rev", []) => items.reverse(),
            ("step_by", [step]) => match usize::try_from(self.constant(step, "a step")?) {
                Ok(step @ 1..) => items = items.into_iter().step_by(step).collect(),
                _ => bail!(step, "a step is at least 1"),
            },
            ("map", [closure]) => {
                let mapped = items.into_iter().map(|item| self.apply(closure, "map", vec![item]));
                items = mapped.collect::<Result<_>>()?;
            }
            (name, _) => bail!(call.method, "`{name}` has the wrong number of arguments"),
        }
        self.array(items.into_iter().map(|item| (item, call as super::At)).collect(), call)
    }

    fn option_method(
        &mut self,
        option: Optional,
        call: &ExprMethodCall,
        arguments: &[&Expr],
    ) -> Result<Val> {
        let name = call.method.to_string();
        let name = name.as_str();
        let itself = |_: &mut Self, value| Ok(value);
        let none = |_: &mut Self| Ok(Val::Option(Optional::None));
        match (name, arguments) {
            ("as_ref" | "copied" | "cloned", []) => Ok(Val::Option(option)),
            ("is_some", []) => Ok(self.is_present(&option).into()),
            ("is_none", []) => {
                let present = self.is_present(&option);
                Ok(self.prim(Prim::Not, [present]).into())
            }
            ("unwrap_or", [default]) => {
                let default = self.expr(default)?;
                self.open_option(option, call, itself, |_| Ok(default))
            }
            ("unwrap_or_else", [default]) => {
                self.open_option(option, call, itself, |this| this.apply(default, name, Vec::new()))
            }
            ("map_or", [default, map]) => {
                let default = self.expr(default)?;
                self.open_option(
                    option,
                    call,
                    |this, it| this.apply(map, name, vec![it]),
                    |_| Ok(default),
                )
            }
            ("is_some_and", [test]) => {
                let absent = |this: &mut Self| Ok(this.bool(false).into());
                self.open_option(option, call, |this, it| this.apply(test, name, vec![it]), absent)
            }
            ("map", [map]) => self.open_option(
                option,
                call,
                |this, it| this.apply(map, name, vec![it]).map(some),
                none,
            ),
            ("and_then", [map]) => {
                self.open_option(option, call, |this, it| this.apply(map, name, vec![it]), none)
            }
            ("filter", [test]) => {
                let tested = |this: &mut Self, value: Val| {
                    let passes = this.apply(test, name, vec![value.clone()])?;
                    let passes = this.as_scalar(passes, test)?.value;
                    this.expect(Type::BOOL, this.type_of(passes), test, "the test of `filter`")?;
                    Ok(Val::Option(Optional::Maybe(passes, Box::new(value))))
                };
                self.open_option(option, call, tested, none)
            }
            ("or" | "zip", [other_expr]) => {
                let other = match self.expr(other_expr)? {
                    Val::Option(other) => other,
                    it => {
                        bail!(other_expr, "`{name}` takes an `Option`, but this is {}", it.noun())
                    }
                };
                if name == "or" {
                    let kept = |_: &mut Self, value| Ok(some(value));
                    return self.open_option(option, call, kept, |_| Ok(Val::Option(other)));
                }
                let paired = |_: &mut Self, first| {
                    Ok(Val::Option(other.map(|second| Val::Tuple(vec![first, second]))))
                };
                self.open_option(option, call, paired, none)
            }
            _ => bail!(
                call.method,
                "an `Option` has no such method in an op; open it with `if let Some(..)`, \
                 `unwrap_or(..)` or `map_or(..)`"
            ),
        }
    }
}

pub fn some(value: Val) -> Val {
    Val::Option(Optional::Some(Box::new(value)))
}
