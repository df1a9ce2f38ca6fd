//! The methods of integers that count bits or watch for overflow. They compute in `i64`.

use syn::Result;

use super::types::Type;
use super::value::{Optional, Val};
use super::{At, Checker};
use crate::ir::{DType, Fault, Prim, Ty, Value};

/// Each name, with the number of its operands. `saturating_sub` and `checked_sub` are left out: on
/// a size, which is an `i64` here, they would not stop at 0 as they do in Rust.
pub const METHODS: &[(&str, usize)] = &[
    ("checked_add", 2),
    ("checked_mul", 2),
    ("checked_div", 2),
    ("checked_rem", 2),
    ("saturating_add", 2),
    ("saturating_mul", 2),
    ("count_ones", 1),
    ("count_zeros", 1),
    ("leading_zeros", 1),
    ("trailing_zeros", 1),
    ("ilog2", 1),
    ("isqrt", 1),
    ("is_power_of_two", 1),
    ("next_power_of_two", 1),
];

impl Checker {
    /// One of the [`METHODS`], on operands of one type.
    pub(super) fn integer_method(&mut self, name: &str, operands: &[Value], at: At) -> Result<Val> {
        let ty = self.type_of(operands[0]);
        let settled = self.settled(ty);
        self.expect(Type::Known(settled), ty, at, "this")?;
        let (bits, least, most) = match settled {
            Ty::Fixed(DType::U8) => (8, 0, u8::MAX.into()),
            Ty::Fixed(DType::I32) => (32, i32::MIN.into(), i32::MAX.into()),
            _ => (64, i64::MIN, i64::MAX),
        };
        let wide: Vec<_> = operands.iter().map(|&it| self.cast(it, Type::I64)).collect();
        if let (Some((kind, operation)), &[a, b]) = (name.split_once('_'), &wide[..]) {
            let (result, fits) = self.watched(operation, [a, b], least..=most);
            if kind == "checked" {
                return Ok(Val::Option(Optional::Maybe(
                    fits,
                    Box::new(self.cast(result, ty).into()),
                )));
            }
            let sign = if operation == "mul" { self.prim(Prim::Xor, [a, b]) } else { b };
            let ends = [self.by(Prim::Lt, sign, 0), self.i64(least), self.i64(most)];
            let end = self.prim(Prim::Select, ends);
            let result = self.prim(Prim::Select, [fits, result, end]);
            return Ok(self.cast(result, ty).into());
        }
        let x = wide[0];
        let unsigned = if bits < 64 { self.by(Prim::And, x, (1 << bits) - 1) } else { x };
        let short_of_all = |this: &mut Self, count| {
            let all = this.i64(bits);
            this.prim(Prim::Sub, [all, count])
        };
        Ok(Val::from(match name {
            "count_ones" => self.ones(unsigned),
            "count_zeros" => {
                let ones = self.ones(unsigned);
                short_of_all(self, ones)
            }
            "leading_zeros" => {
                let length = self.bit_length(unsigned);
                short_of_all(self, length)
            }
            "trailing_zeros" => {
                let below = [self.prim(Prim::Not, [x]), self.by(Prim::Sub, x, 1)];
                let below = self.prim(Prim::And, below);
                let count = self.ones(below);
                self.by(Prim::Min, count, bits)
            }
            "ilog2" => {
                self.require_at_least(name, x, 1);
                let length = self.bit_length(x);
                self.by(Prim::Sub, length, 1)
            }
            "is_power_of_two" => {
                let ones = self.ones(x);
                let tests = [self.by(Prim::Gt, x, 0), self.by(Prim::Eq, ones, 1)];
                self.prim(Prim::And, tests)
            }
            "next_power_of_two" => {
                let below = self.by(Prim::Sub, x, 1);
                let below = self.by(Prim::Max, below, 0);
                let ones = self.smeared(below);
                let power = self.by(Prim::Add, ones, 1);
                self.cast(power, ty)
            }
            _ => {
                self.require_at_least(name, x, 0);
                let root = self.root(x);
                self.cast(root, ty)
            }
        }))
    }

    /// Squares and multiplies, for an exponent that Rust would hold in a `u32`.
    pub(super) fn integer_power(&mut self, base: Value, exponent: Value) -> Value {
        let mut exponent = self.cast(exponent, Type::I64);
        let tests = [self.by(Prim::Ge, exponent, 0), self.by(Prim::Le, exponent, u32::MAX.into())];
        let holds = self.prim(Prim::And, tests);
        let parts = ["an integer's exponent is in 0..2^32, but this is ", ""].map(str::to_owned);
        self.check(holds, Fault::Require { parts: parts.into() }, vec![exponent]);
        let (mut power, mut square) = (self.integer(self.type_of(base), 1), base);
        for _ in 0..u32::BITS {
            let own = self.by(Prim::And, exponent, 1);
            let choice = [self.by(Prim::Ne, own, 0), self.prim(Prim::Mul, [power, square]), power];
            power = self.prim(Prim::Select, choice);
            square = self.prim(Prim::Mul, [square, square]);
            exponent = self.by(Prim::Shr, exponent, 1);
        }
        power
    }

    fn by(&mut self, prim: Prim, x: Value, literal: i64) -> Value {
        let literal = self.i64(literal);
        self.prim(prim, [x, literal])
    }

    fn require_at_least(&mut self, name: &str, x: Value, least: i64) {
        let holds = self.by(Prim::Ge, x, least);
        let parts = vec![format!("`{name}` takes at least {least}, but gets "), String::new()];
        self.check(holds, Fault::Require { parts }, vec![x]);
    }

    /// The result of an operation, and whether that is exact and in `range`.
    fn watched(
        &mut self,
        operation: &str,
        [a, b]: [Value; 2],
        range: std::ops::RangeInclusive<i64>,
    ) -> (Value, Value) {
        let is_least_by_minus_one = |this: &mut Self| {
            let tests = [this.by(Prim::Eq, a, *range.start()), this.by(Prim::Eq, b, -1)];
            this.prim(Prim::And, tests)
        };
        let (result, fails) = match operation {
            "add" => {
                let sum = self.prim(Prim::Add, [a, b]);
                let flips = [a, b].map(|it| self.prim(Prim::Xor, [it, sum]));
                let both = self.prim(Prim::And, flips);
                (sum, self.by(Prim::Lt, both, 0))
            }
            "mul" => {
                let product = self.prim(Prim::Mul, [a, b]);
                let back = self.prim(Prim::Div, [product, b]);
                let differs = [self.prim(Prim::Ne, [back, a]), is_least_by_minus_one(self)];
                let tests = [self.by(Prim::Ne, b, 0), self.prim(Prim::Or, differs)];
                (product, self.prim(Prim::And, tests))
            }
            _ => {
                let tests = [self.by(Prim::Eq, b, 0), is_least_by_minus_one(self)];
                let prim = if operation == "div" { Prim::Div } else { Prim::Rem };
                (self.prim(prim, [a, b]), self.prim(Prim::Or, tests))
            }
        };
        let ends =
            [self.by(Prim::Ge, result, *range.start()), self.by(Prim::Le, result, *range.end())];
        let tests = [self.prim(Prim::And, ends), self.prim(Prim::Not, [fails])];
        (result, self.prim(Prim::And, tests))
    }

    /// Adds neighbouring fields of 1, 2, 4 and so on bits.
    fn ones(&mut self, mut x: Value) -> Value {
        for width in [1, 2, 4, 8, 16, 32] {
            let low_fields = (u64::MAX / ((1 << width) + 1)) as i64;
            let high = self.by(Prim::Shr, x, width);
            let halves = [x, high].map(|it| self.by(Prim::And, it, low_fields));
            x = self.prim(Prim::Add, halves);
        }
        x
    }

    /// `x` with every bit below its highest set.
    fn smeared(&mut self, x: Value) -> Value {
        [1, 2, 4, 8, 16, 32].into_iter().fold(x, |x, distance| {
            let lower = self.by(Prim::Shr, x, distance);
            self.prim(Prim::Or, [x, lower])
        })
    }

    fn bit_length(&mut self, x: Value) -> Value {
        let smeared = self.smeared(x);
        self.ones(smeared)
    }

    /// The root in `f64` is the whole root, or one above it.
    fn root(&mut self, x: Value) -> Value {
        let near = self.cast(x, Type::Known(Ty::F64));
        let near = self.prim(Prim::Sqrt, [near]);
        let near = self.cast(near, Type::I64);
        let square = self.prim(Prim::Mul, [near, near]);
        let is_above = self.prim(Prim::Gt, [square, x]);
        let excess = self.cast(is_above, Type::I64);
        self.prim(Prim::Sub, [near, excess])
    }
}
