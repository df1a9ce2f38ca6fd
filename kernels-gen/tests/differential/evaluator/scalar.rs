//! Scalars, and what each primitive makes of them.
//!
//! A float may carry a tangent: its derivative along one direction of the inputs. The slope of a
//! smooth primitive is a finite difference, so it owes nothing to the compiler's rules.

use opsmith_gen::ir::{DType, Limit, Literal, Prim};

/// Floats of every width are held in `f64`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    /// The tangent is NaN beyond a point that has no derivative.
    Float(f64, Option<f64>),
    Int(i64),
    Bool(bool),
}

impl Scalar {
    pub fn float(self) -> f64 {
        match self {
            Self::Float(value, _) => value,
            _ => self.int() as f64,
        }
    }

    pub fn int(self) -> i64 {
        match self {
            Self::Float(value, _) => value as i64,
            Self::Int(value) => value,
            Self::Bool(truth) => truth.into(),
        }
    }

    pub fn truth(self) -> bool {
        self.float() != 0.0
    }

    pub fn tangent(self) -> Option<f64> {
        if let Self::Float(_, tangent) = self { tangent } else { None }
    }

    pub fn cast(self, dtype: DType) -> Self {
        match (dtype, self) {
            (DType::Bool, _) => Self::Bool(self.truth()),
            (DType::I64, _) => Self::Int(self.int()),
            (DType::I32, Self::Float(value, _)) => Self::Int((value as i32).into()),
            (DType::U8, Self::Float(value, _)) => Self::Int((value as u8).into()),
            (DType::I32, _) => Self::Int((self.int() as i32).into()),
            (DType::U8, _) => Self::Int((self.int() as u8).into()),
            _ => Self::Float(self.float(), self.tangent()),
        }
    }

    pub fn literal(literal: Literal, dtype: DType) -> Self {
        let float = match literal {
            Literal::Int(value) => return Self::Int(value).cast(dtype),
            Literal::Bool(truth) => return Self::Bool(truth).cast(dtype),
            Literal::Limit(limit) if dtype == DType::Bool => {
                return Self::Bool(matches!(limit, Limit::Infinity | Limit::Max));
            }
            Literal::Float(bits) => f64::from_bits(bits),
            Literal::Limit(Limit::Infinity) => f64::INFINITY,
            Literal::Limit(Limit::NegInfinity) => f64::NEG_INFINITY,
            Literal::Limit(Limit::Nan) => f64::NAN,
            Literal::Limit(Limit::Epsilon) => f64::EPSILON,
            Literal::Limit(Limit::Max) => f64::MAX,
            Literal::Limit(Limit::Min) => f64::MIN,
            Literal::Limit(Limit::MinPositive) => f64::MIN_POSITIVE,
        };
        Self::Float(float, None).cast(dtype)
    }

    /// The order of sorts, in which NaN is greatest.
    pub fn sort_order(self, other: Self) -> std::cmp::Ordering {
        match (self, other) {
            (Self::Float(a, _), Self::Float(b, _)) => {
                a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
            }
            _ => self.int().cmp(&other.int()),
        }
    }

    /// Whether it takes the place of `best`, which came earlier.
    pub fn beats(self, best: Self, greatest: bool) -> bool {
        let is_better = self.sort_order(best).is_gt() == greatest && self.sort_order(best).is_ne();
        !best.float().is_nan() && (is_better || self.float().is_nan())
    }
}

/// The tangent of something that moves with each input by the slope beside it.
pub fn chain(terms: impl IntoIterator<Item = (Scalar, f64)>) -> Option<f64> {
    let term = |(input, slope): (Scalar, f64)| {
        input.tangent().map(|tangent| if slope == 0.0 { 0.0 } else { slope * tangent })
    };
    terms.into_iter().filter_map(term).reduce(|a, b| a + b)
}

pub fn apply(prim: Prim, operands: &[Scalar], dtype: DType) -> Scalar {
    let (a, b) = (operands[0], operands[operands.len().min(2) - 1]);
    let order = match a {
        Scalar::Float(a, _) => a.partial_cmp(&b.float()),
        _ => Some(a.int().cmp(&b.int())),
    };
    Scalar::Bool(match prim {
        Prim::Cast => return a.cast(dtype),
        Prim::Select => return if a.truth() { b } else { operands[2] },
        Prim::Uniform => return Scalar::Float(uniform(a.int() as u64, b.int() as u64), None),
        Prim::Eq => order.is_some_and(|order| order.is_eq()),
        Prim::Ne => !order.is_some_and(|order| order.is_eq()),
        Prim::Lt => order.is_some_and(|order| order.is_lt()),
        Prim::Le => order.is_some_and(|order| order.is_le()),
        Prim::Gt => order.is_some_and(|order| order.is_gt()),
        Prim::Ge => order.is_some_and(|order| order.is_ge()),
        Prim::IsNan => a.float().is_nan(),
        Prim::IsFinite => a.float().is_finite(),
        Prim::Not if dtype == DType::Bool => !a.truth(),
        _ if dtype.is_float() => return with_tangent(prim, operands),
        _ => {
            let c = operands[operands.len() - 1].int();
            let b = match (prim, dtype) {
                (Prim::Shl | Prim::Shr, DType::U8) => b.int() & 7,
                (Prim::Shl | Prim::Shr, DType::I32) => b.int() & 31,
                _ => b.int(),
            };
            return Scalar::Int(integer(prim, a.int(), b, c)).cast(dtype);
        }
    })
}

fn integer(prim: Prim, a: i64, b: i64, c: i64) -> i64 {
    use Prim::*;
    let size = |exact: Option<i64>| exact.filter(|_| a.min(b) != i64::MIN).unwrap_or(i64::MIN);
    match prim {
        Add => a.wrapping_add(b),
        Sub => a.wrapping_sub(b),
        Mul | MulOrZero => a.wrapping_mul(b),
        MulAdd => a.wrapping_mul(b).wrapping_add(c),
        // Any value will do, and this one is no valid index.
        Div | DivOrZero | Rem | DivEuclid | RemEuclid if b == 0 => -77,
        Div | DivOrZero => a.wrapping_div(b),
        Rem => a.wrapping_rem(b),
        DivEuclid => a.wrapping_div_euclid(b),
        RemEuclid => a.wrapping_rem_euclid(b),
        Neg => a.wrapping_neg(),
        Abs => a.wrapping_abs(),
        Signum => a.signum(),
        Min => a.min(b),
        Max => a.max(b),
        And => a & b,
        Or => a | b,
        Xor => a ^ b,
        Not => !a,
        Shl => a.wrapping_shl(b as u32),
        Shr => a.wrapping_shr(b as u32),
        SizeAdd => size(a.checked_add(b)),
        SizeSub => size(a.checked_sub(b)),
        SizeMul => size(a.checked_mul(b)),
        SizeDiv => {
            size(a.checked_div(b).map(|it| it - i64::from(a % b != 0 && (a < 0) != (b < 0))))
        }
        CappedMul => a.saturating_mul(b).min(1 << 56),
        PartCount => (a.max(0) + b.max(1) - 1) / b.max(1),
        PowerOfTwo => (a.clamp(1, 1 << 62) as u64).next_power_of_two() as i64,
        Floor | Ceil | Round | RoundTiesEven | Trunc => a,
        _ => float(prim, [a as f64, b as f64, c as f64]) as i64,
    }
}

fn with_tangent(prim: Prim, operands: &[Scalar]) -> Scalar {
    let point = [0, 1, 2].map(|at| operands.get(at).map_or(0.0, |operand| operand.float()));
    let moving = operands.iter().enumerate().filter(|(_, operand)| operand.tangent().is_some());
    let tangent = chain(moving.map(|(at, &operand)| (operand, slope(prim, point, at))));
    Scalar::Float(float(prim, point), tangent)
}

fn slope(prim: Prim, point: [f64; 3], at: usize) -> f64 {
    use Prim::*;
    let (own, other) = (point[at], point[1 - at.min(1)]);
    match (prim, at) {
        (Add, _) | (Sub, 0) | (MulAdd, 2) => 1.0,
        (Sub | Neg, _) => -1.0,
        (Mul | MulAdd, _) => other,
        (Max | Min, _) if own == other => 0.5,
        (Max, _) => f64::from(own > other),
        (Min, _) => f64::from(own < other),
        (Floor | Ceil | Round | RoundTiesEven | Trunc | Signum | DivEuclid, _) | (Copysign, 1) => {
            0.0
        }
        _ => {
            let [near, far] = [1e-5, 2e-5].map(|step| {
                let step = step * own.abs().clamp(0.1, 1e6);
                let [after, before] = [step, -step].map(|shift| {
                    let mut moved = point;
                    moved[at] += shift;
                    float(prim, moved)
                });
                (after - before) / (2.0 * step)
            });
            let is_smooth = (near - far).abs() <= 1e-7 * (1.0 + near.abs()) && near.abs() < 1e5;
            if is_smooth { near } else { f64::NAN }
        }
    }
}

fn float(prim: Prim, [a, b, c]: [f64; 3]) -> f64 {
    use Prim::*;
    match prim {
        Add => a + b,
        Sub => a - b,
        MulOrZero | DivOrZero if a == 0.0 => 0.0,
        Mul | MulOrZero => a * b,
        Div | DivOrZero => a / b,
        MulAdd => a.mul_add(b, c),
        Rem => a % b,
        DivEuclid => a.div_euclid(b),
        RemEuclid => a.rem_euclid(b),
        Neg => -a,
        Abs => a.abs(),
        Signum => a.signum(),
        Min | Max if a.is_nan() || b.is_nan() => f64::NAN,
        Min => a.min(b),
        Max => a.max(b),
        Copysign => a.copysign(b),
        Sqrt => a.sqrt(),
        Rsqrt => a.sqrt().recip(),
        Recip => a.recip(),
        Floor => a.floor(),
        Ceil => a.ceil(),
        Round => a.round(),
        RoundTiesEven => a.round_ties_even(),
        Trunc => a.trunc(),
        Exp => a.exp(),
        Exp2 => a.exp2(),
        ExpM1 => a.exp_m1(),
        Ln => a.ln(),
        Log2 => a.log2(),
        Log10 => a.log10(),
        Ln1p => a.ln_1p(),
        Powf => a.powf(b),
        Sin => a.sin(),
        Cos => a.cos(),
        Tan => a.tan(),
        Asin => a.asin(),
        Acos => a.acos(),
        Atan => a.atan(),
        Atan2 => a.atan2(b),
        Sinh => a.sinh(),
        Cosh => a.cosh(),
        Tanh => a.tanh(),
        Cbrt => a.cbrt(),
        Hypot => a.hypot(b),
        Erf => libm::erf(a),
        Erfc => libm::erfc(a),
        Sigmoid => 1.0 / (1.0 + (-a).exp()),
        Softplus => a.max(0.0) + (-a.abs()).exp().ln_1p(),
        _ => panic!("{prim:?} does not take floats"),
    }
}

/// Threefry-2x32 with 13 rounds.
fn uniform(seed: u64, counter: u64) -> f64 {
    let (low, high) = (seed as u32, (seed >> 32) as u32);
    let key = [low, high, low ^ high ^ 0x1BD1_1BDA];
    let mut a = (counter as u32).wrapping_add(low);
    let mut b = ((counter >> 32) as u32).wrapping_add(high);
    for round in 1..=13 {
        a = a.wrapping_add(b);
        b = b.rotate_left([13, 15, 26, 6, 17, 29, 16, 24][(round - 1) % 8]) ^ a;
        if round % 4 == 0 {
            a = a.wrapping_add(key[round / 4 % 3]);
            b = b.wrapping_add(key[(round / 4 + 1) % 3]).wrapping_add(round as u32 / 4);
        }
    }
    f64::from(a >> 8) / 16_777_216.0
}
