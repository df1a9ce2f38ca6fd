//! Scalar types, constants and operations.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DType {
    F16,
    BF16,
    F32,
    F64,
    U8,
    I32,
    I64,
    Bool,
}

impl DType {
    pub const ALL: [Self; 8] =
        [Self::F16, Self::BF16, Self::F32, Self::F64, Self::U8, Self::I32, Self::I64, Self::Bool];

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// The Rust type's name.
    pub fn name(self) -> &'static str {
        ["f16", "bf16", "f32", "f64", "u8", "i32", "i64", "bool"][self as usize]
    }
}

/// An element type. The IR stays generic, so that only the types in use are compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ty {
    Fixed(DType),
    /// The type parameter at this position.
    Param(usize),
}

impl Ty {
    pub const BOOL: Self = Self::Fixed(DType::Bool);
    pub const F32: Self = Self::Fixed(DType::F32);
    pub const F64: Self = Self::Fixed(DType::F64);
    pub const I64: Self = Self::Fixed(DType::I64);

    /// The type of a value that is loaded from this type.
    pub fn compute(self) -> Self {
        match self {
            Self::Fixed(DType::F16 | DType::BF16) => Self::F32,
            other => other,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Literal {
    /// The bits of a finite `f64`.
    Float(u64),
    Int(i64),
    Bool(bool),
    Limit(Limit),
}

impl Literal {
    pub fn float(value: f64) -> Self {
        match value {
            f64::INFINITY => Self::Limit(Limit::Infinity),
            f64::NEG_INFINITY => Self::Limit(Limit::NegInfinity),
            _ if value.is_nan() => Self::Limit(Limit::Nan),
            _ => Self::Float(value.to_bits()),
        }
    }
}

/// A constant that depends on the compute type. The infinities of an integer type are its ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Limit {
    Infinity,
    NegInfinity,
    Nan,
    Epsilon,
    Max,
    Min,
    MinPositive,
}

/// How a fold combines its terms. On `bool`, `Max` is "any" and `Min` is "all".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Monoid {
    Sum,
    Prod,
    /// Propagates NaN. Of no terms it is the type's negative infinity.
    Max,
    Min,
    /// The loop variable at the first greatest term, or at the first NaN. Of no terms it is 0.
    ArgMax,
    ArgMin,
}

impl Monoid {
    pub fn gives_position(self) -> bool {
        matches!(self, Self::ArgMax | Self::ArgMin)
    }
}

macro_rules! prims {
    ($($(#[$doc:meta])* $variant:ident $name:literal $arity:literal,)*) => {
        /// A total function of scalars. Unless its line says otherwise, its operands and its result
        /// have one type, and it means what Rust's method of that name does, wrapping on integers.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Prim {
            $($(#[$doc])* $variant,)*
        }

        impl Prim {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name of its method in the runtime's SIMD layer.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub fn arity(self) -> usize {
                match self {
                    $(Self::$variant => $arity,)*
                }
            }
        }
    };
}

prims! {
    Add "add" 2,
    Sub "sub" 2,
    Mul "mul" 2,
    /// An integer divisor of 0 gives any value, here and in the next three.
    Div "div" 2,
    Rem "rem" 2,
    DivEuclid "div_euclid" 2,
    RemEuclid "rem_euclid" 2,
    Neg "neg" 1,
    Abs "abs" 1,
    Signum "signum" 1,
    /// Propagates NaN, as does `Max`.
    Min "min" 2,
    Max "max" 2,
    MulAdd "mul_add" 3,
    /// `a * b`, but 0 where `a` is 0.
    MulOrZero "mul_or_zero" 2,
    /// `a / b`, but 0 where `a` is 0.
    DivOrZero "div_or_zero" 2,
    Copysign "copysign" 2,
    And "and" 2,
    Or "or" 2,
    Xor "xor" 2,
    Not "not" 1,
    Shl "shl" 2,
    Shr "shr" 2,
    /// Gives `bool`, as do the next seven.
    Eq "eq" 2,
    Ne "ne" 2,
    Lt "lt" 2,
    Le "le" 2,
    Gt "gt" 2,
    Ge "ge" 2,
    IsNan "is_nan" 1,
    IsFinite "is_finite" 1,
    /// A `bool`, then the values for true and for false.
    Select "select" 3,
    /// Rust's `as`, to the value's type; to `bool` it is `!= 0`.
    Cast "cast" 1,
    /// An `i64` seed and counter give an `f32` in `0..1`.
    Uniform "uniform" 2,
    /// For sizes, on the host: `i64::MIN` on overflow, or if an operand is that. So is `SizeDiv`,
    /// which floors, for a divisor of 0.
    SizeAdd "size_add" 2,
    SizeSub "size_sub" 2,
    SizeMul "size_mul" 2,
    SizeDiv "size_div" 2,
    /// For estimates, on the host: the product, but at most `2^56`.
    CappedMul "capped_mul" 2,
    /// For launch sizes, on the host: how many parts of a size, or of 1 if that is more, cover a count.
    PartCount "part_count" 2,
    /// Likewise: the least power of two that is not below it.
    PowerOfTwo "power_of_two" 1,
    /// For sums in fixed point, on a GPU: an `i32` `e` such that the magnitude is below
    /// `2^(e - EXPONENT_BIAS)` and at least half that. 0 for 0, an infinity, NaN or any integer.
    Exponent "exponent" 1,
    /// Likewise: an `i32` `n` and a value give `2^n` times the value.
    Scale "scale" 2,
    Sqrt "sqrt" 1,
    Rsqrt "rsqrt" 1,
    Recip "recip" 1,
    Floor "floor" 1,
    Ceil "ceil" 1,
    Round "round" 1,
    RoundTiesEven "round_ties_even" 1,
    Trunc "trunc" 1,
    Exp "exp" 1,
    Exp2 "exp2" 1,
    ExpM1 "exp_m1" 1,
    Ln "ln" 1,
    Log2 "log2" 1,
    Log10 "log10" 1,
    Ln1p "ln_1p" 1,
    Powf "powf" 2,
    Sin "sin" 1,
    Cos "cos" 1,
    Tan "tan" 1,
    Asin "asin" 1,
    Acos "acos" 1,
    Atan "atan" 1,
    Atan2 "atan2" 2,
    Sinh "sinh" 1,
    Cosh "cosh" 1,
    Tanh "tanh" 1,
    Cbrt "cbrt" 1,
    Hypot "hypot" 2,
    Erf "erf" 1,
    Erfc "erfc" 1,
    Sigmoid "sigmoid" 1,
    Softplus "softplus" 1,
}

impl Prim {
    /// Makes every [`Self::Exponent`] of a float positive. The prelude has the same.
    pub const EXPONENT_BIAS: i64 = 1100;

    pub fn gives_bool(self) -> bool {
        use Prim::*;
        matches!(self, Eq | Ne | Lt | Le | Gt | Ge | IsNan | IsFinite)
    }

    pub fn is_size_arithmetic(self) -> bool {
        matches!(
            self,
            Self::SizeAdd
                | Self::SizeSub
                | Self::SizeMul
                | Self::SizeDiv
                | Self::CappedMul
                | Self::PartCount
                | Self::PowerOfTwo
        )
    }

    /// About how many simple vector instructions it takes.
    pub fn cost(self) -> usize {
        use Prim::*;
        match self {
            Div | DivOrZero | Recip | Sqrt => 5,
            Rsqrt | Rem | DivEuclid | RemEuclid => 10,
            Exp | Exp2 => 14,
            ExpM1 | Ln | Log2 | Log10 | Ln1p | Sigmoid | Atan | Uniform | Hypot => 20,
            Sin | Cos | Tan | Asin | Acos | Atan2 | Sinh | Cosh | Tanh | Cbrt | Erf | Erfc => 30,
            Softplus | Powf => 40,
            _ => 1,
        }
    }
}
