//! The methods of scalars.

use std::f64::consts::PI;

use syn::{Expr, Ident, Result};

use super::types::{Need, Type};
use super::value::Val;
use super::{Checker, integers};
use crate::ir::{Prim, Value};
use crate::parse::{bail, counted, suggestion};

/// The methods that are spelled with several primitives: name, operands and need.
const DERIVED: &[(&str, usize, Need)] = &[
    ("powi", 2, Need::Number),
    ("pow", 2, Need::Number),
    ("clamp", 3, Need::Number),
    ("midpoint", 2, Need::Float),
    ("fract", 1, Need::Float),
    ("log", 2, Need::Float),
    ("sin_cos", 1, Need::Float),
    ("asinh", 1, Need::Float),
    ("acosh", 1, Need::Float),
    ("atanh", 1, Need::Float),
    ("to_degrees", 1, Need::Float),
    ("to_radians", 1, Need::Float),
    ("is_infinite", 1, Need::Float),
    ("is_sign_negative", 1, Need::Float),
    ("is_sign_positive", 1, Need::Float),
    ("is_negative", 1, Need::Integer),
    ("is_positive", 1, Need::Integer),
    ("abs_diff", 2, Need::Integer),
    ("div_ceil", 2, Need::Integer),
    ("next_multiple_of", 2, Need::Integer),
];

/// The methods that are one primitive.
fn direct() -> impl Iterator<Item = (&'static str, Prim, Need)> {
    use Prim::*;
    let numbers = [Abs, Signum, DivEuclid, RemEuclid].map(|prim| (prim, Need::Number));
    let any = [Min, Max].map(|prim| (prim, Need::Anything));
    let floats = [
        MulAdd,
        Copysign,
        IsNan,
        IsFinite,
        Sqrt,
        Rsqrt,
        Recip,
        Floor,
        Ceil,
        Round,
        RoundTiesEven,
        Trunc,
        Exp,
        Exp2,
        ExpM1,
        Ln,
        Log2,
        Log10,
        Ln1p,
        Powf,
        Sin,
        Cos,
        Tan,
        Asin,
        Acos,
        Atan,
        Atan2,
        Sinh,
        Cosh,
        Tanh,
        Cbrt,
        Hypot,
        Erf,
        Erfc,
        Sigmoid,
        Softplus,
    ]
    .map(|prim| (prim, Need::Float));
    let wrapping = [
        ("wrapping_add", Add),
        ("wrapping_sub", Sub),
        ("wrapping_mul", Mul),
        ("wrapping_neg", Neg),
        ("wrapping_abs", Abs),
        ("wrapping_div", Div),
        ("wrapping_rem", Rem),
    ];
    let named =
        numbers.into_iter().chain(any).chain(floats).map(|(it, need)| (it.name(), it, need));
    named.chain(wrapping.map(|(name, prim)| (name, prim, Need::Integer)))
}

fn derived() -> impl Iterator<Item = (&'static str, usize, Need)> {
    let of_integers = integers::METHODS.iter().map(|&(name, arity)| (name, arity, Need::Integer));
    DERIVED.iter().copied().chain(of_integers)
}

pub fn is_scalar_method(name: &str) -> bool {
    direct().any(|it| it.0 == name) || derived().any(|it| it.0 == name)
}

fn unknown_method(name: &Ident) -> syn::Error {
    let text = name.to_string();
    let known = direct().map(|it| it.0).chain(derived().map(|it| it.0));
    // C and NumPy spell these differently.
    let text = text.replace("log1p", "ln_1p").replace("expm1", "exp_m1").replace("arc", "a");
    let hint = match &*text {
        "into" | "to_f32" | "to_f64" => Some("; convert with `as`".to_owned()),
        "saturating_sub" => Some("; sizes are `i64`s, so write `(a - b).max(0)`".to_owned()),
        "checked_sub" => {
            Some("; sizes are `i64`s, so write `(a >= b).then_some(a - b)`".to_owned())
        }
        _ => suggestion(&text, known),
    };
    let hint = hint.unwrap_or_else(|| {
        "; write it with other methods, in a closure or an `#[op::helper]`".to_owned()
    });
    syn::Error::new_spanned(name, format!("scalars have no method `{name}` in an op{hint}"))
}

impl Checker {
    /// `receiver.name(arguments)`
    pub(super) fn scalar_method(
        &mut self,
        (receiver, receiver_at): (Val, &Expr),
        name: &Ident,
        arguments: &[&Expr],
    ) -> Result<Val> {
        let text = name.to_string();
        let prim = direct().find(|it| it.0 == text);
        let derived = derived().find(|it| it.0 == text);
        let Some((_, arity, need)) = prim.map(|it| (it.0, it.1.arity(), it.2)).or(derived) else {
            return Err(unknown_method(name));
        };
        let what = format!("`{name}`");
        let x = self.scalar_operand(receiver, receiver_at, &what)?;
        if text == "log" && arguments.is_empty() {
            bail!(name, "`log` takes a base; the natural logarithm is `ln`");
        }
        if arguments.len() + 1 != arity {
            let expected = counted(arity - 1, "argument", "arguments");
            bail!(name, "{what} takes {expected}, but has {}", arguments.len());
        }
        let ty = self.type_of(x);
        if text == "is_nan" && !self.surely(ty, Need::Float) {
            return Ok(self.prim(Prim::Ne, [x, x]).into());
        }
        self.need(ty, need, receiver_at, &what)?;
        if let ("powi" | "pow", [exponent]) = (text.as_str(), arguments) {
            return self.power(x, name, exponent).map(Val::from);
        }
        let mut operands = vec![x];
        for argument in arguments {
            let operand = self.scalar(argument)?;
            self.same_type(ty, self.type_of(operand), argument, &what)?;
            operands.push(operand);
        }
        match (prim.map(|it| it.1), text.as_str(), &operands[..]) {
            (Some(prim), _, &[a]) => Ok(self.prim(prim, [a]).into()),
            (Some(prim), _, &[a, b]) => self.arithmetic(prim, a, b, arguments[0]).map(Val::from),
            (Some(prim), _, &[a, b, c]) => Ok(self.prim(prim, [a, b, c]).into()),
            _ if integers::METHODS.iter().any(|it| it.0 == text) => {
                self.integer_method(&text, &operands, receiver_at)
            }
            (_, "sin_cos", _) => {
                Ok(Val::Tuple([Prim::Sin, Prim::Cos].map(|it| self.prim(it, [x]).into()).into()))
            }
            (_, "div_ceil", &[a, b]) => self.div_ceil(a, b, arguments[0]).map(Val::from),
            (_, "next_multiple_of", &[a, b]) => {
                let count = self.div_ceil(a, b, arguments[0])?;
                self.arithmetic(Prim::Mul, count, b, arguments[0]).map(Val::from)
            }
            _ => self.derived(&text, &operands).map(Val::from).ok_or_else(|| unknown_method(name)),
        }
    }

    fn derived(&mut self, name: &str, operands: &[Value]) -> Option<Value> {
        let (x, ty) = (operands[0], self.type_of(operands[0]));
        let with = |this: &mut Self, prim, left, right: f64| {
            let right = this.float(ty, right);
            this.prim(prim, [left, right])
        };
        Some(match (name, operands) {
            ("clamp", &[_, low, high]) => {
                let raised = self.bounded(x, Prim::Le, low);
                self.bounded(raised, Prim::Ge, high)
            }
            ("midpoint", &[_, other]) => {
                let halves = [with(self, Prim::Mul, x, 0.5), with(self, Prim::Mul, other, 0.5)];
                self.prim(Prim::Add, halves)
            }
            ("log", &[_, base]) => {
                let logs = [self.prim(Prim::Ln, [x]), self.prim(Prim::Ln, [base])];
                self.prim(Prim::Div, logs)
            }
            ("abs_diff", &[_, other]) => {
                let ends = [self.prim(Prim::Max, [x, other]), self.prim(Prim::Min, [x, other])];
                self.prim(Prim::Sub, ends)
            }
            ("fract", _) => {
                let whole = self.prim(Prim::Trunc, [x]);
                self.prim(Prim::Sub, [x, whole])
            }
            ("to_degrees", _) => with(self, Prim::Mul, x, 180.0 / PI),
            ("to_radians", _) => with(self, Prim::Mul, x, PI / 180.0),
            ("is_negative", _) => with(self, Prim::Lt, x, 0.0),
            ("is_positive", _) => with(self, Prim::Gt, x, 0.0),
            ("is_infinite", _) => {
                let size = self.prim(Prim::Abs, [x]);
                with(self, Prim::Eq, size, f64::INFINITY)
            }
            ("is_sign_negative" | "is_sign_positive", _) => {
                let sign = self.sign_bit(x);
                with(self, if name == "is_sign_negative" { Prim::Lt } else { Prim::Gt }, sign, 0.0)
            }
            ("asinh" | "acosh" | "atanh", _) => self.inverse_hyperbolic(name, x),
            _ => return None,
        })
    }

    /// 1 or -1, with no gradient.
    fn sign_bit(&mut self, x: Value) -> Value {
        let (one, x) = (self.float(self.type_of(x), 1.0), self.without_gradient(x));
        self.prim(Prim::Copysign, [one, x])
    }

    /// Each is `ln_1p` of something that does not cancel. Its slope is given, since that of the
    /// formula is lost to rounding or overflow where the true one is not.
    fn inverse_hyperbolic(&mut self, name: &str, x: Value) -> Value {
        let ty = self.type_of(x);
        let one = self.float(ty, 1.0);
        let sign = self.sign_bit(x);
        let size = self.prim(Prim::Abs, [x]);
        let (above_one, scale, run) = match name {
            "asinh" => {
                // |x| + |x| / (hypot(1, 1 / |x|) + 1 / |x|)
                let inverse = self.prim(Prim::Recip, [size]);
                let root = self.prim(Prim::Hypot, [one, inverse]);
                let divisor = self.prim(Prim::Add, [root, inverse]);
                let excess = self.prim(Prim::Div, [size, divisor]);
                (self.prim(Prim::Add, [size, excess]), sign, self.prim(Prim::Hypot, [one, x]))
            }
            "acosh" => {
                // (x - 1) + sqrt(x - 1) sqrt(x + 1)
                let ends = [self.prim(Prim::Sub, [x, one]), self.prim(Prim::Add, [x, one])];
                let roots = ends.map(|end| self.prim(Prim::Sqrt, [end]));
                let root = self.prim(Prim::Mul, roots);
                (self.prim(Prim::Add, [ends[0], root]), one, root)
            }
            _ => {
                // 2 |x| / (1 - |x|), and half the logarithm
                let ends = [self.prim(Prim::Sub, [one, size]), self.prim(Prim::Add, [one, size])];
                let (twice, half) = (self.prim(Prim::Add, [size, size]), self.float(ty, 0.5));
                let ratio = self.prim(Prim::Div, [twice, ends[0]]);
                (ratio, self.prim(Prim::Mul, [sign, half]), self.prim(Prim::Mul, ends))
            }
        };
        let log = self.prim(Prim::Ln1p, [above_one]);
        let value = self.prim(Prim::Mul, [log, scale]);
        let slopes = vec![(x, self.prim(Prim::Recip, [run]))];
        self.emit(ty, crate::ir::Expr::Derivative { value, slopes })
    }

    /// `bound` where `x` reaches it or it is NaN, and `x` elsewhere.
    fn bounded(&mut self, x: Value, reaches: Prim, bound: Value) -> Value {
        let mut is_bound = self.prim(reaches, [x, bound]);
        let is_nan = self.prim(Prim::Ne, [bound, bound]);
        is_bound = self.prim(Prim::Or, [is_bound, is_nan]);
        self.prim(Prim::Select, [is_bound, bound, x])
    }

    fn div_ceil(&mut self, a: Value, b: Value, divisor: &Expr) -> Result<Value> {
        let ty = self.type_of(a);
        let zero = self.integer(ty, 0);
        if self.is_size(a) {
            let negated = self.prim(Prim::SizeSub, [zero, a]);
            let floor = self.prim(Prim::SizeDiv, [negated, b]);
            return Ok(self.prim(Prim::SizeSub, [zero, floor]));
        }
        // The Euclidean quotient is the ceiling already if the divisor is negative.
        let quotient = self.arithmetic(Prim::DivEuclid, a, b, divisor)?;
        let rest = self.prim(Prim::RemEuclid, [a, b]);
        let tests = [self.prim(Prim::Ne, [rest, zero]), self.prim(Prim::Gt, [b, zero])];
        let is_short = self.prim(Prim::And, tests);
        let step = self.cast(is_short, ty);
        Ok(self.prim(Prim::Add, [quotient, step]))
    }

    /// `x.powi(n)` and `x.pow(n)`: multiplications if `n` is a literal.
    fn power(&mut self, x: Value, name: &Ident, exponent_at: &Expr) -> Result<Value> {
        let (ty, exponent) = (self.type_of(x), self.scalar(exponent_at)?);
        if !self.unify(self.type_of(exponent), Type::I64)
            && !self.surely(self.type_of(exponent), Need::Integer)
        {
            bail!(exponent_at, "`{name}` takes an integer exponent; for a float, use `powf`");
        }
        let Some(power) = self.known(exponent) else {
            if self.surely(ty, Need::Integer) && !self.sizes.in_formula {
                return Ok(self.integer_power(x, exponent));
            }
            self.need(ty, Need::Float, name, "a run-time exponent")?;
            let exponent = self.cast(exponent, ty);
            return Ok(self.prim(Prim::Powf, [x, exponent]));
        };
        if power == 0 {
            return Ok(self.integer(ty, 1));
        }
        let bits = power.unsigned_abs();
        let mut product = x;
        for bit in (0..bits.ilog2()).rev() {
            product = self.arithmetic(Prim::Mul, product, product, name)?;
            if bits >> bit & 1 == 1 {
                product = self.arithmetic(Prim::Mul, product, x, name)?;
            }
        }
        if power < 0 {
            self.need(ty, Need::Float, name, "a negative exponent")?;
            product = self.prim(Prim::Recip, [product]);
        }
        Ok(product)
    }
}
