//! How many steps a run-time loop takes at most. Its backward needs room for each.

use syn::Result;

use super::value::Dim;
use super::{At, Checker};
use crate::ir::{Expr, Extent, Prim, Range, Steps, Value};

/// A longer literal range is a limit that is not meant to be reached.
const MOST_LOGGED: i64 = 1 << 16;
const MOST_LOOKS: usize = 256;

impl Checker {
    pub(super) fn counted(&mut self, start: Value, end: Value, at: At) -> Result<(Range, Steps)> {
        let range = match (self.known(start), self.known(end), &self.facts[end.index()].size_of) {
            (Some(0), Some(size @ 0..), _) => Range::Over(Extent::Literal(size)),
            (Some(0), _, Some(Dim::Axis(axis))) => Range::Over(Extent::Axis(*axis)),
            _ => Range::Span(start, end),
        };
        // Only the formulas are kept: their operands may be in the arms of earlier branches.
        let bounds = self.append_to(&mut Vec::new(), |this| {
            let mut looks = MOST_LOOKS;
            let (least, most) =
                (this.bound(start, false, &mut looks)?, this.bound(end, true, &mut looks)?);
            let (length, zero) = (this.prim(Prim::Sub, [most, least]), this.i64(0));
            Some((least, most, this.prim(Prim::Max, [length, zero])))
        });
        let Some((least, most, length)) = bounds else { return Ok((range, Steps::Unknown)) };
        if let (Some(0..), Some(Dim::Axis(axis))) =
            (self.known(least), &self.facts[most.index()].size_of)
        {
            return Ok((range, Steps::AtMost(Extent::Axis(*axis))));
        }
        let extent = match (self.known(length), self.known(least).and(self.known(most))) {
            (Some(length @ ..=MOST_LOGGED), _) => Extent::Literal(length),
            (Some(_), _) | (_, Some(_)) => return Ok((range, Steps::Unknown)),
            _ => {
                let dim = self.sized_axis(length, "the steps of a loop".to_owned(), at)?;
                self.extents(&[dim], at)?[0]
            }
        };
        Ok((range, Steps::AtMost(extent)))
    }

    /// Whether a scalar parameter bounds the loop. With a `break`, that may be far above its steps.
    pub(super) fn is_only_a_limit(&self, range: Range, steps: Steps) -> bool {
        match (range, steps) {
            (Range::Span(..), Steps::AtMost(Extent::Axis(axis))) => {
                self.is_unnamed(&Dim::Axis(axis))
            }
            _ => false,
        }
    }

    /// A value of sizes and scalars alone that `value` is never above, or never below.
    fn bound(&mut self, value: Value, is_upper: bool, looks: &mut usize) -> Option<Value> {
        if self.is_fixed(value, &mut { MOST_LOOKS }) {
            return Some(value);
        }
        *looks = looks.checked_sub(1)?;
        let (start, end) = match self.facts[value.index()].range {
            Some(Range::Span(start, end)) => (start, end),
            Some(Range::Over(Extent::Literal(size))) => (self.i64(0), self.i64(size)),
            Some(Range::Over(Extent::Axis(axis))) => (self.i64(0), self.size(&Dim::Axis(axis))),
            _ => return self.bound_of_formula(value, is_upper, looks),
        };
        if !is_upper {
            return self.bound(start, false, looks);
        }
        let (end, one) = (self.bound(end, true, looks)?, self.i64(1));
        Some(self.prim(Prim::Sub, [end, one]))
    }

    fn bound_of_formula(
        &mut self,
        value: Value,
        is_upper: bool,
        looks: &mut usize,
    ) -> Option<Value> {
        let Some(Expr::Prim(prim, operands)) = self.facts[value.index()].formula.clone() else {
            return None;
        };
        let &[.., a, b] = &operands[..] else { return None };
        let (looser, tighter) =
            if is_upper { (Prim::Max, Prim::Min) } else { (Prim::Min, Prim::Max) };
        let combine = match prim {
            Prim::Add | Prim::Sub | Prim::Min | Prim::Max => prim,
            Prim::Select => looser,
            _ => return None,
        };
        match (
            self.bound(a, is_upper, looks),
            self.bound(b, is_upper != (prim == Prim::Sub), looks),
        ) {
            (Some(a), Some(b)) => Some(self.prim(combine, [a, b])),
            (a, b) => a.or(b).filter(|_| prim == tighter),
        }
    }

    fn is_fixed(&self, value: Value, looks: &mut usize) -> bool {
        *looks = looks.saturating_sub(1);
        match &self.facts[value.index()].formula {
            Some(Expr::Literal(_) | Expr::Query(_)) => true,
            Some(Expr::Prim(_, operands)) => {
                *looks > 0 && operands.iter().all(|&operand| self.is_fixed(operand, looks))
            }
            _ => false,
        }
    }
}
