//! Expressions: the dispatch on their kind, names, literals and constants.

use std::f64::consts;
use std::rc::Rc;

use syn::{Expr, Ident, Result};

use super::assign::NO_REFERENCES;
use super::index::MAX_ARRAY;
use super::types::{Need, Type, widened};
use super::value::{Binding, Closure, Optional, Scope, Val};
use super::{At, Checker};
use crate::ir::{self, DType, Limit, Literal, Ty, Value};
use crate::parse::{bail, bare_name, builtin_type, spell_expr, suggestion, ungrouped};

const MAX_DEPTH: usize = 128;
const MAX_STEPS: usize = 200_000;

impl Checker {
    pub(super) fn expr(&mut self, expr: &Expr) -> Result<Val> {
        let value = self.view(expr)?;
        self.detach(value, expr)
    }

    /// An expression that is read at once, and so may be a view of a loop's state.
    pub(super) fn view(&mut self, expr: &Expr) -> Result<Val> {
        if self.nesting.expressions >= MAX_DEPTH {
            bail!(
                expr,
                "expressions and calls nest over {MAX_DEPTH} deep here; name parts with `let`"
            );
        }
        self.count_steps(1, expr)?;
        self.within(|nesting| &mut nesting.expressions, |this| this.dispatch(expr))
    }

    /// Counts work, so that unrolling and inlining cannot run away.
    pub(super) fn count_steps(&mut self, steps: usize, at: At) -> Result<()> {
        self.steps += steps;
        if self.steps.max(self.facts.len()) > MAX_STEPS {
            bail!(
                at,
                "this op has over {MAX_STEPS} operations once its calls are inlined and its literal \
                 loops unrolled; use axes in place of long arrays and loops, or split it"
            );
        }
        Ok(())
    }

    fn dispatch(&mut self, expr: &Expr) -> Result<Val> {
        match ungrouped(expr) {
            Expr::Lit(literal) => self.literal(&literal.lit, false).map(Val::from),
            Expr::Path(path) if path.qself.is_none() => self.path(&path.path),
            Expr::Unary(unary) => self.unary(unary),
            Expr::Binary(binary) => self.binary(binary),
            Expr::Cast(cast) => self.cast_expr(cast).map(Val::from),
            Expr::Call(call) => self.call(call),
            Expr::MethodCall(call) => self.method(call),
            Expr::Index(index) => self.index_expr(index),
            Expr::Field(field) => self.field(field),
            Expr::If(branch) => self.if_expr(branch),
            Expr::Match(it) => self.match_expr(it),
            Expr::Block(block) if block.label.is_none() => self.block(&block.block, false),
            Expr::Assign(assign) => self.assign_expr(assign),
            Expr::ForLoop(each) => self.for_loop(each),
            Expr::While(it) => self.endless_loop(
                (it.while_token.span, it.label.as_ref()),
                Some(&it.cond),
                &it.body,
            ),
            Expr::Loop(it) => {
                self.endless_loop((it.loop_token.span, it.label.as_ref()), None, &it.body)
            }
            Expr::Break(_) => self.exit(true, expr),
            Expr::Continue(_) => self.exit(false, expr),
            Expr::Macro(call) => self.macro_call(&call.mac),
            Expr::Reference(reference) if reference.mutability.is_some() => {
                bail!(reference, "{NO_REFERENCES}")
            }
            Expr::Reference(reference) => self.expr(&reference.expr),
            Expr::Range(range) => self.range(range),
            Expr::Array(array) => self.array_expr(array),
            Expr::Repeat(repeat) => self.repeat(repeat),
            Expr::Tuple(tuple) => {
                tuple.elems.iter().map(|it| self.expr(it)).collect::<Result<_>>().map(Val::Tuple)
            }
            Expr::Closure(closure) => self.closure(closure),
            Expr::Try(it) if matches!(self.expr(&it.expr), Ok(Val::Option(_))) => bail!(
                it.question_token,
                "the op language has no `?`; write `let Some(value) = .. else {{ return None }};`"
            ),
            other => Err(missing_construct(other)),
        }
    }

    fn closure(&mut self, syntax: &syn::ExprClosure) -> Result<Val> {
        let is_move = syntax.capture.is_some();
        let scope = if is_move { self.frozen_scope(syntax)? } else { self.scope.clone() };
        let in_formula = self.sizes.in_formula;
        Ok(Val::Closure(Rc::new(Closure { syntax: syntax.clone(), scope, in_formula })))
    }

    /// The names in view, with the values that their variables have now.
    pub(super) fn frozen_scope(&mut self, at: At) -> Result<Scope> {
        let mut scope = self.scope.clone();
        for name in self.scope.clone().names() {
            if let Some(&Binding::Variable(variable)) = scope.get(name) {
                let value = self.detach(self.variables.get(variable).clone(), at)?;
                scope.add(name.clone(), Binding::Fixed(value));
            }
        }
        Ok(scope)
    }

    pub(super) fn scalar(&mut self, expr: &Expr) -> Result<Value> {
        let value = self.expr(expr)?;
        Ok(self.as_scalar(value, expr)?.value)
    }

    /// A scalar of a given type.
    pub(super) fn typed(&mut self, expr: &Expr, ty: Type, what: &str) -> Result<Value> {
        let value = self.scalar(expr)?;
        self.expect(ty, self.type_of(value), expr, what)?;
        Ok(value)
    }

    /// An `i64` that literals and constants settle.
    pub(super) fn constant(&mut self, expr: &Expr, what: &str) -> Result<i64> {
        let value = self.typed(expr, Type::I64, what)?;
        match self.known(value) {
            Some(constant) => Ok(constant),
            None => bail!(expr, "{what} must be a literal or a `const`"),
        }
    }

    /// Whether an expression is made of literals alone.
    pub(super) fn is_literal_expr(expr: &Expr) -> bool {
        match ungrouped(expr) {
            Expr::Lit(_) => true,
            Expr::Unary(unary) => Self::is_literal_expr(&unary.expr),
            Expr::Binary(it) => Self::is_literal_expr(&it.left) && Self::is_literal_expr(&it.right),
            _ => false,
        }
    }

    pub(super) fn literal(&mut self, literal: &syn::Lit, negated: bool) -> Result<Value> {
        let (digits, suffix, has_point) = match literal {
            syn::Lit::Bool(value) if !negated => return Ok(self.bool(value.value)),
            syn::Lit::Int(value) => (value.base10_digits(), value.suffix(), false),
            syn::Lit::Float(value) => (value.base10_digits(), value.suffix(), true),
            _ => bail!(literal, "the op language has no such literal, only numbers and `bool`s"),
        };
        let digits = format!("{}{digits}", if negated { "-" } else { "" }).replace("--", "");
        let (ty, is_float) = match syn::parse_str(suffix).ok().and_then(|it| builtin_type(&it)) {
            _ if suffix.is_empty() => (self.literal_type(has_point), has_point),
            Some(dtype) if dtype.is_float() || !(has_point || dtype == DType::Bool) => {
                (Type::Known(Ty::Fixed(dtype).compute()), dtype.is_float())
            }
            _ => bail!(literal, "the op language has no `{suffix}` literals; leave the suffix out"),
        };
        if is_float {
            return match digits.parse::<f64>() {
                Ok(value) if value.is_finite() => Ok(self.float(ty, value)),
                _ => bail!(literal, "this does not fit in `f64`; infinity is `T::INFINITY`"),
            };
        }
        let Ok(value) = digits.parse() else { bail!(literal, "{digits} does not fit in `i64`") };
        self.need(ty, Need::Holds(value), literal, "a literal")?;
        Ok(self.integer(ty, value))
    }

    fn path(&mut self, path: &syn::Path) -> Result<Val> {
        let names: Vec<_> = path.segments.iter().map(|segment| &segment.ident).collect();
        match names[..] {
            [name] if path.get_ident().is_some() => self.name(name),
            [name] if name == "None" => Ok(Val::Option(Optional::None)),
            [owner, name] if self.element_type(owner).is_some() => {
                self.type_constant(owner, name).map(Val::from)
            }
            [group, name] if self.defined_axis(group).is_some() => {
                let dim = self.axis_named(group)?;
                match name.to_string().as_str() {
                    "RANK" => Ok(self.rank(&dim).into()),
                    "SIZES" => self.group_sizes(&dim, path),
                    _ => bail!(
                        name,
                        "a group has `{group}::RANK`, `{group}::SIZES` and `{group}::at(..)`"
                    ),
                }
            }
            [.., name] if constant_named(&name.to_string()).is_some() => {
                bail!(
                    path,
                    "an op cannot see outside names; write `T::{name}`, with your type for `T`"
                )
            }
            _ => bail!(
                path,
                "an op cannot see `{}`; pass it as a parameter, or declare a `const` in the body",
                spell_expr(path)
            ),
        }
    }

    fn name(&mut self, name: &Ident) -> Result<Val> {
        let text = name.to_string();
        match self.scope.get(&text) {
            Some(Binding::Fixed(value) | Binding::Constant(value)) => return Ok(value.clone()),
            Some(Binding::Variable(variable)) => return Ok(self.variables.get(*variable).clone()),
            None if text == "None" => return Ok(Val::Option(Optional::None)),
            None => {}
        }
        let is_axis =
            self.defined_axis(name).is_some() || self.frame.optional_axes.contains_key(&text);
        if text.len() > 1 && !is_axis && constant_named(&text).is_some() {
            bail!(
                name,
                "an op sees nothing outside itself; declare `const {name}` in the body, or write \
                 `T::{name}` for that of the type `T`"
            );
        }
        let looks_like_axis = text.starts_with(char::is_uppercase) && text.len() <= 2;
        if is_axis || looks_like_axis && self.element_type(name).is_none() {
            let dim = self.axis_named(name)?;
            return Ok(self.size(&dim).into());
        }
        let known = self.scope.names().chain(self.frame.axes.keys());
        let hint = suggestion(&text, known).unwrap_or_else(|| {
            "; an op sees nothing outside itself, so pass it as a parameter, or declare a `const` \
             in the body"
                .to_owned()
        });
        bail!(name, "cannot find `{name}` in `{}`{hint}", self.frame.name)
    }

    fn type_constant(&mut self, owner: &Ident, name: &Ident) -> Result<Value> {
        let Some(ty) = self.element_type(owner).map(widened) else { bail!(owner, "not a type") };
        let Some((literal, need)) = constant_named(&name.to_string()) else {
            if name.to_string().starts_with(char::is_lowercase) {
                bail!(name, "a function is no value in an op; write a closure: `|x| x.{name}()`");
            }
            let known = LIMITS.iter().map(|it| it.0).chain(NUMBERS.iter().map(|it| it.0));
            let hint = suggestion(&name.to_string(), known).unwrap_or_default();
            bail!(name, "`{owner}` has no constant `{name}`{hint}");
        };
        self.need(ty, need, owner, &format!("`{name}`"))?;
        let literal = own_limit(owner, literal).unwrap_or(literal);
        Ok(self.emit(ty, ir::Expr::Literal(literal)))
    }

    fn field(&mut self, field: &syn::ExprField) -> Result<Val> {
        if let syn::Member::Named(name) = &field.member
            && self.frame.has_self
            && bare_name(&field.base).is_some_and(|base| base == "self")
        {
            return self.in_scope(self.frame.parameters.clone(), |this| this.name(name));
        }
        match (self.view(&field.base)?, &field.member) {
            (Val::Tuple(items), syn::Member::Unnamed(position)) => {
                match items.get(position.index as usize) {
                    Some(item) => Ok(item.clone()),
                    None => bail!(position, "this tuple has only {} items", items.len()),
                }
            }
            (base, member) => bail!(member, "{} has no such field", base.noun()),
        }
    }

    fn range(&mut self, range: &syn::ExprRange) -> Result<Val> {
        let (Some(start), Some(end)) = (&range.start, &range.end) else {
            bail!(range, "this range needs both of its ends");
        };
        let start = self.typed(start, Type::I64, "the start of a range")?;
        let mut end = self.typed(end, Type::I64, "the end of a range")?;
        if matches!(range.limits, syn::RangeLimits::Closed(_)) {
            let one = self.i64(1);
            end = self.prim(ir::Prim::Add, [end, one]);
        }
        Ok(Val::Range(start, end))
    }

    fn array_expr(&mut self, array: &syn::ExprArray) -> Result<Val> {
        let items = array.elems.iter().map(|item| Ok((self.expr(item)?, item as At)));
        let items = items.collect::<Result<_>>()?;
        self.array(items, array)
    }

    /// An array of items that must have one type.
    pub(super) fn array(&mut self, items: Vec<(Val, At)>, at: At) -> Result<Val> {
        Self::array_length(items.len() as i64, at)?;
        let mut agreed: Vec<Val> = Vec::new();
        for (item, at) in items {
            let item = self.loaded(item);
            agreed.push(match agreed.first() {
                Some(first) => self.agree(first, item, at, "each item of this array")?,
                None => item,
            });
        }
        Ok(Val::Array(agreed))
    }

    pub(super) fn array_length(length: i64, at: At) -> Result<usize> {
        if !(1..=MAX_ARRAY).contains(&length) {
            bail!(at, "an array has 1 to {MAX_ARRAY} items, but this has {length}");
        }
        Ok(length as usize)
    }

    fn repeat(&mut self, repeat: &syn::ExprRepeat) -> Result<Val> {
        let item = self.expr(&repeat.expr)?;
        let item = self.loaded(item);
        let length = self.constant(&repeat.len, "an array's length")?;
        let length = Self::array_length(length, &repeat.len)?;
        self.count_steps(length * item.weight(), repeat)?;
        Ok(Val::Array(vec![item; length]))
    }
}

const LIMITS: &[(&str, Literal, Need)] = &[
    ("INFINITY", Literal::Limit(Limit::Infinity), Need::Number),
    ("NEG_INFINITY", Literal::Limit(Limit::NegInfinity), Need::Number),
    ("NAN", Literal::Limit(Limit::Nan), Need::Float),
    ("EPSILON", Literal::Limit(Limit::Epsilon), Need::Float),
    ("MAX", Literal::Limit(Limit::Max), Need::Number),
    ("MIN", Literal::Limit(Limit::Min), Need::Number),
    ("MIN_POSITIVE", Literal::Limit(Limit::MinPositive), Need::Float),
    ("ZERO", Literal::Int(0), Need::Anything),
    ("ONE", Literal::Int(1), Need::Anything),
];

macro_rules! numbers {
    ($($name:ident)*) => { &[$((stringify!($name), consts::$name)),*] };
}

const NUMBERS: &[(&str, f64)] = numbers! {
    PI TAU E SQRT_2 LN_2 LN_10 LOG2_E LOG10_E LOG2_10 LOG10_2 FRAC_1_PI FRAC_2_PI FRAC_1_SQRT_2
    FRAC_2_SQRT_PI FRAC_PI_2 FRAC_PI_3 FRAC_PI_4 FRAC_PI_6 FRAC_PI_8
};

fn constant_named(name: &str) -> Option<(Literal, Need)> {
    let limit = LIMITS.iter().find(|it| it.0 == name).map(|it| (it.1, it.2));
    limit.or_else(|| Some((Literal::float(NUMBERS.iter().find(|it| it.0 == name)?.1), Need::Float)))
}

/// A limit of a type that is named outright, and whose values are held in one with other limits.
fn own_limit(owner: &Ident, limit: Literal) -> Option<Literal> {
    let (fraction_bits, top_exponent) = match owner.to_string().as_str() {
        "usize" if limit == Literal::Limit(Limit::Min) => return Some(Literal::Int(0)),
        "f16" => (10, 15),
        "bf16" => (7, 127),
        _ => return None,
    };
    let epsilon = 2_f64.powi(-fraction_bits);
    let max = (2.0 - epsilon) * 2_f64.powi(top_exponent);
    Some(Literal::float(match limit {
        Literal::Limit(Limit::Epsilon) => epsilon,
        Literal::Limit(Limit::Max) => max,
        Literal::Limit(Limit::Min) => -max,
        Literal::Limit(Limit::MinPositive) => 2_f64.powi(1 - top_exponent),
        _ => return None,
    }))
}

/// The error for Rust that the language lacks.
fn missing_construct(expr: &Expr) -> syn::Error {
    let (at, message): (At, _) = match expr {
        Expr::Return(it) => (
            &it.return_token,
            "`return` can only end the body, or every arm of an `if` that stands directly in it; \
             in a loop, keep the value in a variable and `break`",
        ),
        Expr::Try(it) => {
            (&it.question_token, "remove the `?`: inside an op, a call gives its result directly")
        }
        Expr::Unsafe(it) => (&it.unsafe_token, "the op language has no `unsafe`"),
        Expr::Struct(it) => (&it.path, "the op language has no structs; use a tuple or an array"),
        Expr::Let(it) => (&it.let_token, "`let` in a condition can only be joined with `&&`"),
        _ => (expr, "the op language lacks this kind of Rust expression"),
    };
    syn::Error::new_spanned(at, message)
}
