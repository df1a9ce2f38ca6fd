//! How many steps a run-time loop takes at most. Its backward needs room for each.

use syn::Result;

use super::value::Dim;
use super::{At, Checker};
use crate::ir::{Expr, Extent, Fault, Prim, Range, Steps, Value};
use crate::parse::spell_expr;

/// A longer literal range is a limit that is not meant to be reached.
const MOST_LOGGED: i64 = 1 << 16;
const MOST_LOOKS: usize = 256;

/// The search for the bounds of a range.
#[derive(Default)]
struct Search {
    looks: usize,
    /// How many additions and subtractions enclose the value in hand.
    sums: usize,
    /// Whether one of those takes data that is bounded on one side only, as in `n.min(S) - 1`.
    may_wrap: bool,
}

impl Checker {
    pub(super) fn counted(&mut self, start: Value, end: Value, at: At) -> Result<(Range, Steps)> {
        let range = match (self.known(start), self.known(end), &self.facts[end.index()].size_of) {
            (Some(0), Some(size @ 0..), _) => Range::Over(Extent::Literal(size)),
            (Some(0), _, Some(Dim::Axis(axis))) => Range::Over(Extent::Axis(*axis)),
            _ => Range::Span(start, end),
        };
        // Only the formulas are kept: their operands may be in the arms of earlier branches.
        let mut search = Search::default();
        let bounds = self.append_to(&mut Vec::new(), |this| {
            let (least, most) =
                (this.bound(start, false, &mut search)?, this.bound(end, true, &mut search)?);
            let (length, zero) = (this.prim(Prim::Sub, [most, least]), this.i64(0));
            Some((least, most, this.prim(Prim::Max, [length, zero])))
        });
        let Some((least, most, length)) = bounds else { return Ok((range, Steps::Unknown)) };
        if search.may_wrap {
            self.check_within([start, end], [least, most], at)?;
        }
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

    /// Refuses the call if an end has wrapped past its bound, since the backward would leave its log.
    fn check_within(&mut self, [start, end]: [Value; 2], bounds: [Value; 2], at: At) -> Result<()> {
        let (least, most) = (self.hoist(bounds[0], at)?.value, self.hoist(bounds[1], at)?.value);
        let ends = [self.prim(Prim::Ge, [start, least]), self.prim(Prim::Le, [end, most])];
        let tests = [self.prim(Prim::And, ends), self.prim(Prim::Le, [end, start])];
        let (holds, overflow) = (self.prim(Prim::Or, tests), self.i64(i64::MIN));
        self.check(holds, Fault::Size { formula: spell_expr(at) }, vec![overflow]);
        Ok(())
    }

    /// How many steps a range has.
    pub(super) fn range_length(&mut self, start: Value, end: Value) -> Value {
        let zero = self.i64(0);
        if self.known(start) == Some(0) {
            return self.prim(Prim::Max, [end, zero]);
        }
        let difference = self.prim(Prim::Sub, [end, start]);
        let length = self.prim(Prim::Max, [difference, zero]);
        let floor = self.append_to(&mut Vec::new(), |this| {
            let search = &mut Search::default();
            this.bound(end, false, search).and(this.bound(start, true, search))
        });
        if floor.is_some() {
            return length;
        }
        // Data may put the end so far below the start that their difference wraps.
        let runs = self.prim(Prim::Gt, [end, start]);
        self.prim(Prim::Select, [runs, length, zero])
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
    fn bound(&mut self, value: Value, is_upper: bool, search: &mut Search) -> Option<Value> {
        if self.is_fixed(value, &mut { MOST_LOOKS }) {
            return Some(value);
        }
        search.looks += 1;
        if search.looks > MOST_LOOKS {
            return None;
        }
        let (start, end) = match self.facts[value.index()].range {
            Some(Range::Span(start, end)) => (start, end),
            Some(Range::Over(Extent::Literal(size))) => (self.i64(0), self.i64(size)),
            Some(Range::Over(Extent::Axis(axis))) => (self.i64(0), self.size(&Dim::Axis(axis))),
            _ => return self.bound_of_formula(value, is_upper, search),
        };
        if !is_upper {
            return self.bound(start, false, search);
        }
        let (end, one) = (self.bound(end, true, search)?, self.i64(1));
        Some(self.prim(Prim::Sub, [end, one]))
    }

    fn bound_of_formula(
        &mut self,
        value: Value,
        is_upper: bool,
        search: &mut Search,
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
        let is_sum = usize::from(matches!(prim, Prim::Add | Prim::Sub));
        search.sums += is_sum;
        let first = self.bound(a, is_upper, search);
        let second = self.bound(b, is_upper != (prim == Prim::Sub), search);
        search.sums -= is_sum;
        if let (Some(first), Some(second)) = (first, second) {
            return Some(self.prim(combine, [first, second]));
        }
        let only = first.or(second).filter(|_| prim == tighter)?;
        search.may_wrap |= search.sums > 0;
        Some(only)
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
