//! Reductions over axes and ranges.

use syn::Result;

use super::tensors::Body;
use super::types::{Need, Type};
use super::value::{Closure, Dim, Scalar, Val};
use super::{At, Checker};
use crate::ir::{Extent, Fault, Fold, Loop, Monoid, Prim, Range, Stmt, Value, index_name};
use crate::parse::bail;

/// The longest literal axis that is unrolled.
const MAX_UNROLLED: i64 = 8;
/// The most copies of a body that one nest unrolls into.
const MAX_COPIES: i64 = 64;

/// One loop of a nest.
pub struct Walk {
    pub range: Range,
    /// Its positions, if the body is to be repeated for each.
    pub unrolled: Option<std::ops::Range<i64>>,
    name: Option<String>,
}

impl Walk {
    /// A loop for each leaf of `dims`.
    pub fn over(checker: &mut Checker, dims: &[Dim]) -> Vec<Self> {
        let mut walks: Vec<_> =
            Dim::leaves(dims).iter().map(|dim| Self::flat(checker, dim)).collect();
        let mut copies = 1;
        for walk in walks.iter_mut().rev() {
            if let Range::Over(Extent::Literal(size @ 1..=MAX_UNROLLED)) = walk.range
                && copies * size <= MAX_COPIES
            {
                copies *= size;
                walk.unrolled = Some(0..size);
            }
        }
        walks
    }

    /// One loop over the positions of `dim`, even if that is a product.
    fn flat(checker: &mut Checker, dim: &Dim) -> Self {
        let range = match dim {
            Dim::Literal(size) => Range::Over(Extent::Literal(*size)),
            Dim::Axis(axis) => Range::Over(Extent::Axis(*axis)),
            _ => Range::Span(checker.i64(0), checker.size(dim)),
        };
        Self { range, unrolled: None, name: index_name(&checker.dim_name(dim)) }
    }

    fn span(checker: &Checker, start: Value, end: Value) -> Self {
        let is_short = |range: &std::ops::Range<i64>| {
            (1..=MAX_UNROLLED).contains(&range.end.saturating_sub(range.start))
        };
        let literal = checker.known(start).zip(checker.known(end)).map(|(start, end)| start..end);
        Self { range: Range::Span(start, end), unrolled: literal.filter(is_short), name: None }
    }
}

/// What a reduction runs over.
pub enum Domain {
    Axes(Vec<Dim>),
    Span(Value, Value),
}

#[derive(Clone, Copy)]
pub struct Reduction {
    name: &'static str,
    monoid: Monoid,
    /// What an empty axis lacks, if that is an error.
    lacks: Option<&'static str>,
}

impl Reduction {
    pub fn named(name: &str) -> Option<Self> {
        let all = [
            ("sum", Monoid::Sum, None),
            ("prod", Monoid::Prod, None),
            ("mean", Monoid::Sum, Some("mean")),
            ("max", Monoid::Max, Some("maximum")),
            ("min", Monoid::Min, Some("minimum")),
            ("argmax", Monoid::ArgMax, Some("maximum")),
            ("argmin", Monoid::ArgMin, Some("minimum")),
            ("any", Monoid::Max, None),
            ("all", Monoid::Min, None),
            ("count", Monoid::Sum, None),
        ];
        let (name, monoid, lacks) = all.into_iter().find(|entry| entry.0 == name)?;
        Some(Self { name, monoid, lacks })
    }

    fn takes_tests(self) -> bool {
        matches!(self.name, "any" | "all" | "count")
    }

    /// Whether unrolling would change which of equal terms wins.
    fn has_winner(self) -> bool {
        !matches!(self.monoid, Monoid::Sum | Monoid::Prod) && !self.takes_tests()
    }
}

impl Checker {
    pub(super) fn reduce(
        &mut self,
        reduction: Reduction,
        domain: &Domain,
        closure: &Closure,
    ) -> Result<Val> {
        let at = &closure.syntax;
        let is_flat = reduction.monoid.gives_position();
        let mut walks = match domain {
            Domain::Span(start, end) => vec![Walk::span(self, *start, *end)],
            Domain::Axes(dims) if !is_flat => Walk::over(self, dims),
            Domain::Axes(dims) if dims.len() == 1 => vec![Walk::flat(self, &dims[0])],
            Domain::Axes(_) => bail!(
                at.inputs,
                "`{}` gives one index, so it takes one axis; name the product with `dim!`",
                reduction.name
            ),
        };
        let is_inner_sum = reduction.name == "sum" && self.nesting.positions > 0;
        self.has_short_sums |= is_inner_sum && walks.iter().any(|walk| walk.unrolled.is_some());
        if reduction.has_winner() || is_inner_sum && self.rolls_sums {
            walks.iter_mut().for_each(|walk| walk.unrolled = None);
        }
        if let Some(lacks) = reduction.lacks {
            self.check_domain(domain, lacks);
        }
        let result = self.fold(&walks, reduction.monoid, at, &mut |this, index| {
            let term = match domain {
                Domain::Span(..) => this.at_position(closure, vec![index[0].into()])?,
                Domain::Axes(dims) if is_flat => this.at_indices(closure, dims, index)?,
                Domain::Axes(dims) => {
                    let index = this.assemble(dims, index);
                    this.at_indices(closure, dims, &index)?
                }
            };
            this.term(reduction, term, closure.result_expr())
        })?;
        match (result, domain) {
            (Val::Scalar(best), Domain::Axes(dims)) if is_flat => {
                Ok(Val::index(best.value, &dims[0]))
            }
            (sums, _) if reduction.name == "mean" => {
                let count = match domain {
                    Domain::Span(start, end) => self.prim(Prim::Sub, [*end, *start]),
                    Domain::Axes(dims) => self.size(&Dim::group(dims)),
                };
                self.map_scalars(sums, at, &mut |this, sum| {
                    let count = this.cast(count, this.type_of(sum));
                    Ok(this.prim(Prim::Div, [sum, count]))
                })
            }
            (result, _) => Ok(result),
        }
    }

    fn check_domain(&mut self, domain: &Domain, lacks: &str) {
        match *domain {
            Domain::Axes(ref dims) => {
                dims.iter().for_each(|dim| self.check_not_empty(dim, Some(lacks)));
            }
            Domain::Span(start, end) => {
                let holds = self.prim(Prim::Gt, [end, start]);
                let fault = Fault::Empty { place: None, lacks: Some(lacks.to_owned()) };
                self.check(holds, fault, Vec::new());
            }
        }
    }

    /// Checks what a closure gave, and makes it the term of a fold.
    fn term(&mut self, reduction: Reduction, term: Val, at: At) -> Result<Val> {
        let what = format!("`{}`", reduction.name);
        if reduction.takes_tests() {
            let test = self.as_scalar(term, at)?.value;
            self.expect(Type::BOOL, self.type_of(test), at, &format!("the test of {what}"))?;
            let is_count = reduction.monoid == Monoid::Sum;
            return Ok(if is_count { self.cast(test, Type::I64) } else { test }.into());
        }
        let term = match reduction.monoid {
            Monoid::Sum => term,
            _ => Val::Scalar(self.as_scalar(term, at)?),
        };
        let need = match reduction.name {
            "mean" => Need::Float,
            _ if reduction.has_winner() => Need::Anything,
            _ => Need::Number,
        };
        self.map_scalars(term, at, &mut |this, value| {
            this.need(this.type_of(value), need, at, &what)?;
            Ok(value)
        })
    }

    /// Replaces each scalar of a tuple or an array. A tensor of literal shape counts as an array.
    pub(super) fn map_scalars(
        &mut self,
        value: Val,
        at: At,
        map: &mut dyn FnMut(&mut Self, Value) -> Result<Value>,
    ) -> Result<Val> {
        let mut each = |this: &mut Self, items: Vec<Val>| -> Result<Vec<Val>> {
            items.into_iter().map(|item| this.map_scalars(item, at, map)).collect()
        };
        Ok(match self.loaded(value) {
            Val::Tuple(items) if !items.is_empty() => Val::Tuple(each(self, items)?),
            Val::Array(items) => Val::Array(each(self, items)?),
            Val::Tensor(tensor) if Self::is_array_like(&tensor) => {
                let items = self.as_array(Val::Tensor(tensor), at)?;
                Val::Array(each(self, items)?)
            }
            other => {
                let Scalar { value, .. } = self.as_scalar(other, at)?;
                map(self, value)?.into()
            }
        })
    }

    /// The scalars of a tuple or an array, in order.
    pub(super) fn scalars(&mut self, value: Val, at: At) -> Result<Vec<Value>> {
        let mut scalars = Vec::new();
        self.map_scalars(value, at, &mut |_, value| {
            scalars.push(value);
            Ok(value)
        })?;
        Ok(scalars)
    }

    pub(super) fn loop_variable(&mut self, walk: &Walk) -> Value {
        let var = self.new_value(Type::I64);
        self.func.values[var.index()].name.clone_from(&walk.name);
        self.facts[var.index()].range = Some(walk.range);
        var
    }

    /// Combines the terms that `body` gives: a scalar, or a tuple or an array of scalars.
    pub(super) fn fold(
        &mut self,
        walks: &[Walk],
        monoid: Monoid,
        at: At,
        body: Body<Val>,
    ) -> Result<Val> {
        let Some((walk, inner)) = walks.split_first() else { return body(self, &[]) };
        let mut term_at = |this: &mut Self, position: Value| {
            this.fold(inner, monoid, at, &mut |this, rest| {
                body(this, &[&[position], rest].concat())
            })
        };
        if let Some(positions) = walk.unrolled.clone() {
            let mut total = None;
            for position in positions {
                let position = self.i64(position);
                let term = term_at(self, position)?;
                total = Some(match total {
                    Some(total) => self.combine(monoid, total, term, at)?,
                    None => term,
                });
            }
            return Ok(total.unwrap_or(Val::UNIT));
        }
        let var = self.loop_variable(walk);
        let (body, terms) = self.nested(|this| term_at(this, var))?;
        let mut folds = Vec::new();
        let results = self.map_scalars(terms, at, &mut |this, term| {
            let result = this.new_value(if monoid.gives_position() {
                Type::I64
            } else {
                this.type_of(term)
            });
            folds.push(Fold { result, monoid, term });
            Ok(result)
        })?;
        self.push(Stmt::For(Loop { var, range: walk.range, body, folds }));
        Ok(results)
    }

    /// One step of an unrolled fold, in which `Max` and `Min` are those of `bool`.
    fn combine(&mut self, monoid: Monoid, total: Val, term: Val, at: At) -> Result<Val> {
        let prim = match monoid {
            Monoid::Sum => Prim::Add,
            Monoid::Prod => Prim::Mul,
            Monoid::Max | Monoid::ArgMax => Prim::Or,
            Monoid::Min | Monoid::ArgMin => Prim::And,
        };
        let term = self.agree(&total, term, at, "the reduction")?;
        let mut terms = self.scalars(term, at)?.into_iter();
        self.map_scalars(total, at, &mut |this, total| {
            Ok(terms.next().map_or(total, |term| this.prim(prim, [total, term])))
        })
    }
}
