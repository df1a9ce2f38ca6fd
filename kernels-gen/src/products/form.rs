//! Sorts the factors of a term into two sides, and its loops into those of a matrix product.

use std::collections::{BTreeMap, BTreeSet};

use super::facts::Vars;
use super::{Access, Digit, Facts, Place};
use crate::ir::{Func, Range, Value};

/// The most factors of a term that are tried on either side.
pub const MOST_FACTORS: usize = 6;
/// Up to so many literal positions are unrolled, and make no side of a matrix.
pub const SHORT: i64 = 8;
/// The primitive's limit on the axes along which it may leave a tensor.
const MOST_WINDOWS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Batch,
    Rows,
    Columns,
    Depth,
}

/// One side of the product.
#[derive(Clone, Debug)]
pub struct Side {
    pub factors: Vec<Value>,
    /// The loops that it follows, outermost first.
    pub vars: Vec<Value>,
    /// Absent if the side must be computed.
    pub access: Option<Access>,
}

#[derive(Clone, Debug)]
pub struct Form {
    pub sides: [Side; 2],
    /// The primitive's loops, outermost first.
    pub loops: Vec<(Digit, Class)>,
    /// Whether it has rows, columns and depth. One that lacks some is a filter that slides by itself.
    pub is_full: bool,
}

/// A term, and where it goes.
pub struct Term<'a> {
    pub factors: &'a [Value],
    /// The loops around it, outermost first.
    pub levels: &'a [(Value, Range)],
    /// Those of them over which terms are summed for certain.
    pub summed: &'a Vars,
    /// Those whose iterations each have a target of their own.
    pub apart: &'a Vars,
    /// Absent for a fold, which has a result for each position of the other loops.
    pub target: Option<&'a Access>,
}

impl Term<'_> {
    /// Of the ways to make two sides, that whose computed ones are smallest.
    pub fn form(&self, func: &Func, facts: &Facts) -> Option<Form> {
        let last = self.factors.len().checked_sub(1)?;
        let forms = (1..1_usize << last).filter_map(|chosen| {
            let side = |bit: usize| {
                let factors = (0..=last).filter(|at| chosen >> at & 1 == bit);
                self.side(func, facts, factors.map(|at| self.factors[at]).collect())
            };
            self.classify(facts, [side(1), side(0)])
        });
        forms.min_by_key(|form| {
            let computed = form.sides.iter().filter(|side| side.access.is_none());
            computed.map(|side| side.vars.len().pow(2) + 1).sum::<usize>()
        })
    }

    fn side(&self, func: &Func, facts: &Facts, factors: Vec<Value>) -> Side {
        let followed: Vars = factors.iter().flat_map(|&factor| facts.vars(factor)).collect();
        let vars = self.levels.iter().map(|&(var, _)| var).filter(|var| followed.contains(var));
        let elsewhere = self.target.map_or(0, Access::computed_axes);
        let access = match factors[..] {
            [only] => Access::of_factor(func, facts, only),
            _ => None,
        };
        let access = access.filter(|it| it.computed_axes() + elsewhere <= MOST_WINDOWS);
        Side { vars: vars.collect(), factors, access }
    }

    fn classify(&self, facts: &Facts, sides: [Side; 2]) -> Option<Form> {
        let accesses = || sides.iter().filter_map(|side| side.access.as_ref()).chain(self.target);
        let mut divisors = BTreeMap::new();
        for digit in accesses().flat_map(Access::digits) {
            if let Some(divisor) = digit.divisor() {
                (*divisors.entry(digit.var()).or_insert(divisor) == divisor).then_some(())?;
            }
        }
        let is_split = |place: &Place| match place {
            Place::Stretched { var, .. } => divisors.contains_key(var),
            Place::Linear(_) => false,
        };
        if accesses().flat_map(|access| &access.places).any(is_split)
            || self.target.is_some_and(|target| target.computed_axes() > MOST_WINDOWS)
        {
            return None;
        }

        let followed = sides.each_ref().map(Side::digits);
        let in_target = self.target.map(|target| target.digits().collect::<BTreeSet<_>>());
        let has = |digits: &BTreeSet<Digit>, digit: Digit| {
            digits.contains(&digit) || digits.contains(&Digit::Whole(digit.var()))
        };
        let mut loops = Vec::new();
        for &(var, _) in self.levels {
            let parts = match divisors.get(&var) {
                Some(&divisor) => {
                    vec![Digit::Quotient(var, divisor), Digit::Remainder(var, divisor)]
                }
                None => vec![Digit::Whole(var)],
            };
            let is_followed = sides.iter().any(|side| side.vars.contains(&var));
            for digit in parts {
                let is_kept = self.apart.contains(&var)
                    || in_target.as_ref().map_or(!self.summed.contains(&var), |it| has(it, digit));
                let class = match followed.each_ref().map(|digits| has(digits, digit)) {
                    _ if !is_kept => Class::Depth,
                    // A fold does not change with such a loop, and is computed once for all of it.
                    _ if self.target.is_none() && !is_followed => continue,
                    [true, false] => Class::Rows,
                    [false, true] => Class::Columns,
                    _ => Class::Batch,
                };
                loops.push((digit, class));
            }
        }
        // Where the target's windows overlap, their taps are summed over.
        for place in self.target.iter().flat_map(|target| &target.places) {
            let digits = place.digits();
            let mut own = loops.iter_mut().filter(|(digit, _)| digits.contains(digit));
            if let (Some((_, first)), Some((_, second))) = (own.next(), own.next())
                && matches!(
                    [*first, *second],
                    [Class::Rows, Class::Columns] | [Class::Columns, Class::Rows]
                )
            {
                *second = Class::Depth;
            }
        }

        let is_long = |class: Class| {
            let own = loops.iter().filter(|(_, own)| *own == class);
            let mut lengths = own.map(|(digit, _)| facts.literal_length(facts.range(digit.var())?));
            lengths
                .try_fold(1_i64, |all, length| all.checked_mul(length?))
                .is_none_or(|all| all > SHORT)
        };
        // Only a loop that both sides follow makes the depth more than a product of two sums.
        let contracts = loops.iter().any(|&(digit, class)| {
            class == Class::Depth && followed.iter().all(|digits| has(digits, digit))
        });
        let slides = accesses().any(|access| access.places.last().is_some_and(Place::is_window));
        let has_literal_taps = loops.iter().all(|&(digit, class)| {
            class != Class::Depth
                || facts.range(digit.var()).and_then(|it| facts.literal_length(it)).is_some()
        });
        let [rows, columns, depth] = [Class::Rows, Class::Columns, Class::Depth].map(is_long);
        let is_full = rows && columns && depth && (contracts || slides);
        let is_direct = sides.iter().all(|side| side.access.is_some());
        // A filter that changes as it slides, as in a correlation, has no side for the lanes.
        let is_batch = |digit: &Digit| loops.contains(&(*digit, Class::Batch));
        let mut windows = accesses().filter_map(|it| it.places.last()).filter(|it| it.is_window());
        let is_fixed = windows.all(|place| !place.digits().iter().any(is_batch));
        let is_filter = slides && is_fixed && is_direct && (rows || columns) && !has_literal_taps;
        (is_full || is_filter).then_some(Form { sides, loops, is_full })
    }
}

impl Side {
    fn digits(&self) -> BTreeSet<Digit> {
        let Some(access) = &self.access else {
            return self.vars.iter().map(|&var| Digit::Whole(var)).collect();
        };
        // A row's own buffer also follows the loops around its allocation.
        let mut digits: BTreeSet<_> = access.digits().collect();
        let is_outer = |var: &&Value| !access.digits().any(|digit| digit.var() == **var);
        digits.extend(self.vars.iter().filter(is_outer).map(|&var| Digit::Whole(var)));
        digits
    }
}
