//! Indices that are linear in the loops, with coefficients that the host knows.

use super::Facts;
use crate::ir::{Builder, Expr, Literal, Prim, Range, Ty, Value};

/// More terms than this, or factors in one, are no index that anyone wrote.
const MOST_TERMS: usize = 16;

/// A loop's variable, or one of the two parts into which a host's divisor splits it. An index that
/// divides a variable, as one finds a channel's group, is linear in those parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Digit {
    Whole(Value),
    Quotient(Value, Value),
    Remainder(Value, Value),
}

impl Digit {
    pub fn var(self) -> Value {
        let (Self::Whole(var) | Self::Quotient(var, _) | Self::Remainder(var, _)) = self;
        var
    }

    pub fn divisor(self) -> Option<Value> {
        match self {
            Self::Whole(_) => None,
            Self::Quotient(_, divisor) | Self::Remainder(_, divisor) => Some(divisor),
        }
    }
}

#[derive(Clone, Debug)]
struct Term {
    scale: i64,
    /// The host's.
    factors: Vec<Value>,
    digit: Option<Digit>,
}

#[derive(Clone, Debug)]
pub struct Linear(Vec<Term>);

impl Linear {
    pub fn var(var: Value) -> Self {
        Self::digit(Digit::Whole(var))
    }

    fn digit(digit: Digit) -> Self {
        Self(vec![Term { scale: 1, factors: Vec::new(), digit: Some(digit) }])
    }

    pub fn of(facts: &Facts, value: Value) -> Option<Self> {
        let constant = |scale, factors| Some(Self(vec![Term { scale, factors, digit: None }]));
        if let Some(integer) = facts.integer(value) {
            return constant(integer, Vec::new());
        } else if facts.is_host(value) {
            return constant(1, vec![value]);
        } else if facts.range(value).is_some() {
            return Some(Self::var(value));
        }
        let of = |value| Self::of(facts, value);
        let is_split = |var: Value, divisor: Value| {
            matches!(facts.range(var), Some(Range::Over(_))) && facts.is_host(divisor)
        };
        let terms = match facts.operation(value)? {
            (Prim::Add, &[a, b]) => [of(a)?.0, of(b)?.0].concat(),
            (Prim::Sub, &[a, b]) => [of(a)?.0, of(b)?.negated().0].concat(),
            (Prim::Neg, &[a]) => of(a)?.negated().0,
            (Prim::Mul, &[a, b]) => {
                let (a, b) = (of(a)?.0, of(b)?.0);
                let pairs = a.iter().flat_map(|a| b.iter().map(move |b| a.times(b)));
                pairs.collect::<Option<_>>()?
            }
            (Prim::Div | Prim::DivEuclid, &[a, b]) if is_split(a, b) => {
                Self::digit(Digit::Quotient(a, b)).0
            }
            (Prim::Rem | Prim::RemEuclid, &[a, b]) if is_split(a, b) => {
                Self::digit(Digit::Remainder(a, b)).0
            }
            _ => return None,
        };
        (terms.len() <= MOST_TERMS).then_some(Self(terms))
    }

    fn negated(mut self) -> Self {
        self.0.iter_mut().for_each(|term| term.scale = term.scale.wrapping_neg());
        self
    }

    pub fn digits(&self) -> impl Iterator<Item = Digit> + use<'_> {
        self.0.iter().filter_map(|term| term.digit)
    }

    /// The variable, if that is all there is to it.
    pub fn as_var(&self) -> Option<Value> {
        match &self.0[..] {
            [Term { scale: 1, factors, digit: Some(Digit::Whole(var)) }] if factors.is_empty() => {
                Some(*var)
            }
            _ => None,
        }
    }

    /// Whether it is at most one variable, plus what the host knows.
    pub fn is_shifted_var(&self) -> bool {
        let moving = Self(self.0.iter().filter(|term| term.digit.is_some()).cloned().collect());
        moving.0.is_empty() || moving.as_var().is_some()
    }

    /// Builds the coefficient of `digit` or, for `None`, the constant.
    pub fn coefficient(&self, host: &mut Builder, digit: Option<Digit>) -> Value {
        let mut parts = Vec::new();
        for term in &self.0 {
            let whole = digit.map(|digit| Digit::Whole(digit.var()));
            let weight = match digit {
                _ if term.digit == digit => None,
                Some(Digit::Quotient(_, divisor)) if term.digit == whole => Some(divisor),
                Some(Digit::Remainder(..)) if term.digit == whole => None,
                _ => continue,
            };
            let mut factors: Vec<_> = term.factors.iter().copied().chain(weight).collect();
            if term.scale != 1 || factors.is_empty() {
                factors.push(host.int(term.scale));
            }
            parts.extend(host.combine(Prim::Mul, factors));
        }
        let zero = Expr::Literal(Literal::Int(0));
        host.combine(Prim::Add, parts).unwrap_or_else(|| host.define(Ty::I64, zero))
    }
}

impl Term {
    fn times(&self, other: &Self) -> Option<Self> {
        let factors = [&self.factors[..], &other.factors].concat();
        let is_linear = self.digit.is_none() || other.digit.is_none();
        (is_linear && factors.len() <= MOST_TERMS).then(|| Self {
            scale: self.scale.wrapping_mul(other.scale),
            factors,
            digit: self.digit.or(other.digit),
        })
    }
}
