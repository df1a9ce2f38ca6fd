//! Drops the index checks that no call can fail, such as that of `5 + c` on `P` when `C = P - 5`.
//!
//! An index is a sum of multiples of unknowns. Each unknown in turn gives way to a bound of it: the
//! end of its loop, the formula of its axis, or what a `require!` on sizes has established. The
//! sums are exact. The op's own arithmetic wraps, and so agrees with any sum that fits an `i64`.

use std::collections::BTreeMap;

use super::Definitions;
use crate::ir::{
    AxisId, Expr, Extent, Fault, Func, Prim, Query, Range, Repeat, Stmt, Ty, Value, retain_stmts,
};
use crate::signature::AxisKind;

/// The steps that reading one value, or one proof, may take.
const EFFORT: usize = 64;

pub fn index_checks(func: &mut Func) {
    let original = func.clone();
    let mut prover =
        Prover { func: &original, definitions: Definitions::of(&original), bounds: Vec::new() };
    let mut verdicts = Vec::new();
    prover.block(&original.body, true, &mut verdicts);
    retain_stmts(&mut func.body, &mut |stmt| {
        let Stmt::Check(check) = stmt else { return true };
        let key = (check.fault.index(), check.holds);
        verdicts.contains(&(key, false)) || !verdicts.contains(&(key, true))
    });
}

/// Later unknowns are mostly bounded by earlier ones, so the greatest is replaced first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Unknown {
    Size(AxisId),
    Value(Value),
}

#[derive(Clone, Default)]
struct Sum {
    constant: i128,
    factors: BTreeMap<Unknown, i128>,
}

impl Sum {
    fn constant(constant: i64) -> Self {
        Self { constant: constant.into(), ..Self::default() }
    }

    fn of(unknown: Unknown) -> Self {
        Self { constant: 0, factors: BTreeMap::from([(unknown, 1)]) }
    }

    /// `self + factor * other`
    fn plus(mut self, factor: i128, other: &Self) -> Option<Self> {
        self.constant = self.constant.checked_add(other.constant.checked_mul(factor)?)?;
        for (&unknown, times) in &other.factors {
            let own = self.factors.entry(unknown).or_default();
            *own = own.checked_add(times.checked_mul(factor)?)?;
        }
        self.factors.retain(|_, times| *times != 0);
        Some(self)
    }

    fn shifted(mut self, by: i128) -> Self {
        self.constant += by;
        self
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    AtLeast,
    AtMost,
}

/// A check by its fault and its condition, and whether it always holds.
type Verdict = ((usize, Value), bool);

struct Prover<'a> {
    func: &'a Func,
    definitions: Definitions<'a>,
    /// What holds at the current statement.
    bounds: Vec<(Unknown, Side, Sum)>,
}

impl Prover<'_> {
    fn block(&mut self, block: &[Stmt], is_top: bool, verdicts: &mut Vec<Verdict>) {
        for stmt in block {
            match stmt {
                Stmt::Check(check) => match self.func.faults[check.fault.index()] {
                    Fault::Index(_) => verdicts.push((
                        (check.fault.index(), check.holds),
                        self.is_in_range(check.values[0], check.values[1]).is_some(),
                    )),
                    Fault::Require { .. } if is_top => self.learn(check.holds),
                    _ => {}
                },
                &Stmt::Bind { axis, size } => {
                    let formula = self.read(size, [Prim::SizeAdd, Prim::SizeSub, Prim::SizeMul]);
                    for side in [Side::AtLeast, Side::AtMost] {
                        self.bounds
                            .extend(formula.clone().map(|it| (Unknown::Size(axis), side, it)));
                    }
                }
                _ => {
                    for (side, inner) in stmt.blocks().iter().enumerate() {
                        let outside = self.bounds.len();
                        // A sequential loop's setup runs even if its range is empty.
                        let is_setup = stmt.as_repeat().is_some() && side == Repeat::SETUP;
                        if let Some((var, range)) = stmt.counter().filter(|_| !is_setup) {
                            self.enter(var, range);
                        }
                        self.block(inner, false, verdicts);
                        self.bounds.truncate(outside);
                    }
                }
            }
        }
    }

    fn enter(&mut self, var: Value, range: Range) {
        let (start, end) = match range {
            Range::Span(start, end) => (self.whole(start), self.whole(end)),
            Range::Over(Extent::Literal(size)) => (Sum::default(), Sum::constant(size)),
            Range::Over(Extent::Axis(axis)) => {
                self.bounds.push((Unknown::Size(axis), Side::AtLeast, Sum::constant(1)));
                (Sum::default(), Sum::of(Unknown::Size(axis)))
            }
            Range::Over(_) => return,
        };
        self.bounds.push((Unknown::Value(var), Side::AtLeast, start));
        self.bounds.push((Unknown::Value(var), Side::AtMost, end.shifted(-1)));
    }

    /// Notes what a condition says of sizes that are known before any work.
    fn learn(&mut self, holds: Value) {
        let Some(Expr::Prim(prim, operands)) = self.definitions.get(holds) else { return };
        let (low, high, gap) = match (prim, &operands[..]) {
            (Prim::And, both) => return both.iter().for_each(|&part| self.learn(part)),
            (Prim::Le, &[low, high]) | (Prim::Ge, &[high, low]) => (low, high, 0),
            (Prim::Lt, &[low, high]) | (Prim::Gt, &[high, low]) => (low, high, 1),
            _ => return,
        };
        let (low, high) = (self.whole(low), self.whole(high));
        let is_early = |unknown: &Unknown| match *unknown {
            Unknown::Size(axis) => self.func.signature.axis(axis).kind != AxisKind::DataDependent,
            Unknown::Value(_) => false,
        };
        if !low.factors.keys().chain(high.factors.keys()).all(is_early) {
            return;
        }
        for (own, side, other, gap) in
            [(&high, Side::AtLeast, &low, gap), (&low, Side::AtMost, &high, -gap)]
        {
            let bound = |&unknown| (unknown, side, other.clone().shifted(gap - own.constant));
            self.bounds.extend(own.factors.keys().map(bound));
        }
    }

    /// A value as it stands, with no arithmetic that might have wrapped.
    fn whole(&self, value: Value) -> Sum {
        let size = |value| match self.definitions.get(value) {
            Some(&Expr::Query(Query::Size(axis))) => Some(Sum::of(Unknown::Size(axis))),
            _ => None,
        };
        let shortened = || match self.definitions.get(value)? {
            Expr::Prim(Prim::Sub | Prim::SizeSub, operands) => {
                let by = self.definitions.literal(operands[1]).filter(|&by| by >= 0)?;
                Some(size(operands[0])?.shifted(-i128::from(by)))
            }
            _ => None,
        };
        let literal = self.definitions.literal(value).filter(|_| self.func[value].ty == Ty::I64);
        let known = literal.map(Sum::constant).or_else(|| size(value)).or_else(shortened);
        known.unwrap_or_else(|| Sum::of(Unknown::Value(value)))
    }

    /// A value as a sum, through one kind of addition, subtraction and multiplication.
    fn read(&self, value: Value, [add, sub, mul]: [Prim; 3]) -> Option<Sum> {
        let (mut sum, mut waiting) = (Sum::default(), vec![(value, 1_i128)]);
        for _ in 0..EFFORT {
            let Some((value, factor)) = waiting.pop() else { return Some(sum) };
            let scaled =
                |term, by| Some((term, factor.checked_mul(self.definitions.literal(by)?.into())?));
            let parts = match self.definitions.get(value) {
                Some(Expr::Prim(prim, operands)) => match operands[..] {
                    [a, b] if *prim == add => Some(vec![(a, factor), (b, factor)]),
                    [a, b] if *prim == sub => Some(vec![(a, factor), (b, factor.checked_neg()?)]),
                    [a, b] if *prim == mul => scaled(a, b).or(scaled(b, a)).map(|term| vec![term]),
                    _ => None,
                },
                _ => None,
            };
            match parts {
                Some(parts) => waiting.extend(parts),
                None => sum = sum.plus(factor, &self.whole(value))?,
            }
        }
        None
    }

    fn is_in_range(&self, index: Value, size: Value) -> Option<()> {
        let index = self.read(index, [Prim::Add, Prim::Sub, Prim::Mul])?;
        let room = self.whole(size).shifted(-1).plus(-1, &index)?;
        [index, room].iter().all(|sum| self.is_natural(sum, &mut { EFFORT })).then_some(())
    }

    /// Whether a sum is never negative.
    fn is_natural(&self, sum: &Sum, effort: &mut usize) -> bool {
        let grows =
            |(unknown, &times): (&Unknown, &i128)| matches!(unknown, Unknown::Size(_)) && times > 0;
        if sum.constant >= 0 && sum.factors.iter().all(grows) {
            return true;
        }
        sum.factors.iter().rev().any(|(&unknown, &times)| {
            let mut rest = sum.clone();
            rest.factors.remove(&unknown);
            let holds_at = |bound: &Sum| {
                *effort = effort.saturating_sub(1);
                *effort > 0
                    && rest
                        .clone()
                        .plus(times, bound)
                        .is_some_and(|it| self.is_natural(&it, effort))
            };
            self.at_worst(unknown, if times > 0 { Side::AtLeast } else { Side::AtMost }, holds_at)
        })
    }

    /// Whether something that holds at a bound on this side of `unknown` holds for it.
    fn at_worst(
        &self,
        unknown: Unknown,
        side: Side,
        mut holds_at: impl FnMut(&Sum) -> bool,
    ) -> bool {
        if let Unknown::Value(value) = unknown
            && let Some(Expr::Prim(prim @ (Prim::Min | Prim::Max), operands)) =
                self.definitions.get(value)
        {
            let mut verdicts = operands.iter().map(|&operand| holds_at(&self.whole(operand)));
            let each_is_a_bound = (*prim == Prim::Max) == (side == Side::AtLeast);
            return if each_is_a_bound { verdicts.any(|it| it) } else { verdicts.all(|it| it) };
        }
        let mut known = self.bounds.iter().filter(|bound| (bound.0, bound.1) == (unknown, side));
        known.any(|(.., bound)| holds_at(bound))
    }
}
