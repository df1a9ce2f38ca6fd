//! `match`, `if let` and the patterns that may fail.
//!
//! Each `Option` or `bool` that a pattern asks about is branched on once, and is settled for all later
//! arms. So a view is read only where it is present, and a case that no arm takes shows as such.

use syn::{Expr, Pat, PatIdent, RangeLimits, Result};

use super::branch::{Arm, has_let};
use super::stmt::paired;
use super::types::{Need, Type};
use super::value::{Binding, Optional, Val};
use super::{At, Checker};
use crate::ir::{Prim, Value};
use crate::parse::bail;

#[derive(Clone, Copy)]
struct Case<'a> {
    pattern: &'a Pat,
    guard: Option<&'a Expr>,
    body: Arm<'a>,
}

/// The cases that are still to try, and what runs if none fits.
#[derive(Clone, Copy)]
struct Cases<'a> {
    left: &'a [Case<'a>],
    otherwise: Arm<'a>,
    at: At<'a>,
}

/// The conditions that the enclosing branches have settled.
type Settled<'a> = &'a [(Value, bool)];

/// What a pattern makes of a value.
enum Fit<'a> {
    Never,
    /// That depends on a condition which is not settled.
    Asks(Value),
    /// It fits where the test holds, or always, and binds these names.
    Where(Option<Value>, Vec<(&'a PatIdent, Val)>),
}

impl Fit<'_> {
    const ALWAYS: Self = Self::Where(None, Vec::new());

    /// Runs `then` if the condition is as `wanted`.
    fn given(
        (condition, wanted): (Value, bool),
        settled: Settled,
        then: impl FnOnce() -> Result<Self>,
    ) -> Result<Self> {
        match settled.iter().find(|(own, _)| *own == condition) {
            None => Ok(Self::Asks(condition)),
            Some(&(_, holds)) if holds == wanted => then(),
            Some(_) => Ok(Self::Never),
        }
    }
}

impl Checker {
    pub(super) fn match_expr(&mut self, expr: &syn::ExprMatch) -> Result<Val> {
        for pair in expr.arms.windows(2) {
            if pair[0].guard.is_none() && self.takes_anything(&pair[0].pat) {
                bail!(pair[1].pat, "this arm never runs, since the one before it takes any value");
            }
        }
        let value = self.expr(&expr.expr)?;
        let bodies: Vec<_> =
            expr.arms.iter().map(|arm| |this: &mut Self| this.expr(&arm.body)).collect();
        let cases = expr.arms.iter().zip(&bodies).map(|(arm, body)| Case {
            pattern: &arm.pat,
            guard: arm.guard.as_ref().map(|(_, guard)| &**guard),
            body,
        });
        let at = &expr.match_token;
        let otherwise = |_: &mut Self| bail!(at, "some value fits no arm; end with `_ => ..`");
        let left = &cases.collect::<Vec<_>>();
        self.first_fit(value, &[], Cases { left, otherwise: &otherwise, at })
    }

    pub(super) fn if_let(
        &mut self,
        (pattern, expr): (&Pat, &Expr),
        at: At,
        then: Arm,
        otherwise: Arm,
    ) -> Result<Val> {
        if self.takes_anything(pattern) {
            bail!(pattern, "this pattern takes any value, so a plain `let` will do");
        }
        let value = self.expr(expr)?;
        let left = &[Case { pattern, guard: None, body: then }];
        self.first_fit(value, &[], Cases { left, otherwise, at })
    }

    fn first_fit(&mut self, mut value: Val, settled: Settled, cases: Cases) -> Result<Val> {
        let Some((case, left)) = cases.left.split_first() else { return (cases.otherwise)(self) };
        self.count_steps(value.weight(), cases.at)?;
        let fit = self.fit(case.pattern, &mut value, settled)?;
        let outer = self.scope.clone();
        let later = |this: &mut Self| {
            let cases = Cases { left, ..cases };
            this.in_scope(outer.clone(), |this| this.first_fit(value.clone(), settled, cases))
        };
        match fit {
            Fit::Never => later(self),
            Fit::Asks(condition) => {
                let again = |this: &mut Self, holds| {
                    this.first_fit(value.clone(), &[settled, &[(condition, holds)]].concat(), cases)
                };
                self.branch(condition, cases.at, |this| again(this, true), |it| again(it, false))
            }
            Fit::Where(test, names) => self.in_scope(outer.clone(), |this| {
                for (name, value) in names {
                    this.bind_ident(name, value, cases.at)?;
                }
                this.guarded(test, case, cases.at, &later)
            }),
        }
    }

    fn guarded(&mut self, test: Option<Value>, case: &Case, at: At, later: Arm) -> Result<Val> {
        match (test, case.guard) {
            (None, None) => (case.body)(self),
            (Some(test), None) => self.branch(test, at, case.body, later),
            (None, Some(guard)) => self.conditional(guard, at, case.body, later),
            (Some(test), Some(guard)) if has_let(guard) => {
                self.branch(test, at, |this| this.conditional(guard, at, case.body, later), later)
            }
            // One condition, or each such arm would double the later ones.
            (Some(test), Some(guard)) => {
                let passes = |it: &mut Self| it.typed(guard, Type::BOOL, "a guard").map(Val::from);
                let both = self.branch(test, at, passes, |this| Ok(this.bool(false).into()))?;
                let both = self.as_scalar(both, guard)?.value;
                self.branch(both, at, case.body, later)
            }
        }
    }

    /// Whatever it reads replaces its view in `value`, so that later arms ask the same questions.
    fn fit<'a>(&mut self, pattern: &'a Pat, value: &mut Val, settled: Settled) -> Result<Fit<'a>> {
        match pattern {
            Pat::Wild(_) => Ok(Fit::ALWAYS),
            Pat::Paren(inner) => self.fit(&inner.pat, value, settled),
            Pat::Reference(inner) => self.fit(&inner.pat, value, settled),
            Pat::Ident(it) if it.ident == "None" => match option_of(value, pattern)? {
                Optional::None => Ok(Fit::ALWAYS),
                Optional::Some(_) => Ok(Fit::Never),
                Optional::Maybe(present, _) => {
                    Fit::given((*present, false), settled, || Ok(Fit::ALWAYS))
                }
            },
            Pat::Ident(name) => self.fit_name(name, value, settled),
            Pat::TupleStruct(some) if some.path.is_ident("Some") && some.elems.len() == 1 => {
                let mut open = |inner: &mut Val| {
                    *inner = self.loaded(inner.clone());
                    self.fit(&some.elems[0], inner, settled)
                };
                match option_of(value, pattern)? {
                    Optional::None => Ok(Fit::Never),
                    Optional::Some(inner) => open(inner),
                    Optional::Maybe(present, inner) => {
                        Fit::given((*present, true), settled, || open(inner))
                    }
                }
            }
            Pat::Lit(syn::PatLit { lit: syn::Lit::Bool(wanted), .. }) => {
                let own = self.tested(value, pattern)?;
                self.same_type(self.type_of(own), Type::BOOL, pattern, "this pattern")?;
                Fit::given((own, wanted.value), settled, || Ok(Fit::ALWAYS))
            }
            Pat::Lit(it) => self.fit_bounds(&[(Prim::Eq, &it.clone().into())], value, pattern),
            Pat::Path(it) => self.fit_bounds(&[(Prim::Eq, &it.clone().into())], value, pattern),
            Pat::Range(range) => {
                let is_closed = matches!(range.limits, RangeLimits::Closed(_));
                let below = if is_closed { Prim::Le } else { Prim::Lt };
                let bounds = [(Prim::Ge, &range.start), (below, &range.end)];
                let bounds = bounds.iter().filter_map(|(prim, end)| Some((*prim, end.as_deref()?)));
                self.fit_bounds(&bounds.collect::<Vec<_>>(), value, pattern)
            }
            Pat::Or(either) => self.fit_either(either, value, settled),
            Pat::Tuple(tuple) => match value {
                Val::Tuple(items) => {
                    let pairs = paired(tuple.elems.iter().collect(), items.iter_mut(), pattern)?;
                    self.fit_all(pairs, settled)
                }
                other => {
                    bail!(pattern, "this pattern takes a tuple, but the value is {}", other.noun())
                }
            },
            Pat::Slice(slice) => {
                let mut items = self.as_array(value.clone(), pattern)?;
                let pairs = paired(slice.elems.iter().collect(), items.iter_mut(), pattern)?;
                let fit = self.fit_all(pairs, settled);
                *value = Val::Array(items);
                fit
            }
            _ => bail!(
                pattern,
                "a pattern here is a name, `_`, a constant, a range, `Some(..)`, `None`, a tuple \
                 or an array"
            ),
        }
    }

    fn fit_name<'a>(
        &mut self,
        name: &'a PatIdent,
        value: &mut Val,
        settled: Settled,
    ) -> Result<Fit<'a>> {
        let (ident, text) = (&name.ident, name.ident.to_string());
        if self.is_constant(ident) {
            return self.fit_bounds(&[(Prim::Eq, &syn::parse_quote!(#ident))], value, ident);
        }
        if text.starts_with(char::is_uppercase) {
            bail!(
                ident,
                "`{ident}` is not a `const` of this body, so it would take any value; to compare \
                 with it, write a guard: `value if value == {ident}`"
            );
        }
        let whole = value.clone();
        let mut fit = match &name.subpat {
            Some((_, inner)) => self.fit(inner, value, settled)?,
            None => Fit::ALWAYS,
        };
        if let Fit::Where(_, names) = &mut fit {
            names.push((name, whole));
        }
        Ok(fit)
    }

    fn fit_bounds(
        &mut self,
        bounds: &[(Prim, &Expr)],
        value: &mut Val,
        pattern: At,
    ) -> Result<Fit<'static>> {
        let (own, mut test) = (self.tested(value, pattern)?, None);
        for &(prim, bound) in bounds {
            let bound = self.scalar(bound)?;
            self.same_type(self.type_of(own), self.type_of(bound), pattern, "this pattern")?;
            if prim != Prim::Eq {
                self.need(self.type_of(own), Need::Number, pattern, "a range")?;
            }
            let holds = self.prim(prim, [own, bound]);
            test = self.both(test, Some(holds));
        }
        Ok(Fit::Where(test, Vec::new()))
    }

    fn fit_all<'a>(
        &mut self,
        pairs: Vec<(&'a Pat, &mut Val)>,
        settled: Settled,
    ) -> Result<Fit<'a>> {
        let (mut test, mut names, mut question) = (None, Vec::new(), None);
        for (pattern, item) in pairs {
            match self.fit(pattern, item, settled)? {
                Fit::Never => return Ok(Fit::Never),
                Fit::Asks(condition) => _ = question.get_or_insert(condition),
                Fit::Where(own, bound) => {
                    test = self.both(test, own);
                    names.extend(bound);
                }
            }
        }
        Ok(question.map_or(Fit::Where(test, names), Fit::Asks))
    }

    fn fit_either<'a>(
        &mut self,
        either: &'a syn::PatOr,
        value: &mut Val,
        settled: Settled,
    ) -> Result<Fit<'a>> {
        let mut earlier = None;
        for pattern in &either.cases {
            match (self.fit(pattern, value, settled)?, earlier) {
                (Fit::Never, _) => {}
                (Fit::Where(test, names), _) if !names.is_empty() && test.or(earlier).is_some() => {
                    bail!(
                        either,
                        "alternatives that compare numbers cannot bind `{}`; give each an arm, or \
                         name the whole: `value @ (1 | 2)`",
                        names[0].0.ident
                    )
                }
                (Fit::Where(Some(test), _), _) => {
                    earlier = Some(earlier.map_or(test, |it| self.prim(Prim::Or, [it, test])));
                }
                (fit, _) => return Ok(fit),
            }
        }
        Ok(earlier.map_or(Fit::Never, |test| Fit::Where(Some(test), Vec::new())))
    }

    /// The scalar that a pattern compares.
    fn tested(&mut self, value: &mut Val, pattern: At) -> Result<Value> {
        *value = self.loaded(value.clone());
        match value {
            Val::Scalar(scalar) => Ok(scalar.value),
            other => {
                bail!(pattern, "this pattern takes a scalar, but the value is {}", other.noun())
            }
        }
    }

    fn both(&mut self, first: Option<Value>, second: Option<Value>) -> Option<Value> {
        match (first, second) {
            (Some(first), Some(second)) => Some(self.prim(Prim::And, [first, second])),
            _ => first.or(second),
        }
    }

    fn is_constant(&self, name: &syn::Ident) -> bool {
        matches!(self.scope.get(&name.to_string()), Some(Binding::Constant(_)))
    }

    fn takes_anything(&self, pattern: &Pat) -> bool {
        match pattern {
            Pat::Ident(PatIdent { ident, subpat: None, .. }) => {
                !self.is_constant(ident) && !ident.to_string().starts_with(char::is_uppercase)
            }
            other => matches!(other, Pat::Wild(_)),
        }
    }
}

fn option_of<'a>(value: &'a mut Val, pattern: At) -> Result<&'a mut Optional> {
    match value {
        Val::Option(option) => Ok(option),
        other => {
            bail!(pattern, "this pattern takes an `Option`, but the value is {}", other.noun())
        }
    }
}
