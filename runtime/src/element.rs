//! Element types.

use std::fmt;

pub use half::{bf16, f16};

/// A type that a tensor can hold: `f16`, `bf16`, `f32`, `f64`, `u8`, `i32`, `i64` or `bool`.
///
/// This trait is sealed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tensor element type",
    note = "the element types are f16, bf16, f32, f64, u8, i32, i64 and bool"
)]
pub trait Element: sealed::Sealed + Copy + Send + Sync + fmt::Debug + PartialEq + 'static {
    /// This type, as a run-time value.
    const DTYPE: DType;

    /// The type that kernels compute in: `f32` for the half types, otherwise the type itself.
    #[doc(hidden)]
    type Compute: crate::simd::Lane;

    /// What a scalar parameter of this type is at a call: `f64` for floats, `i64` for integers
    /// and `bool` for `bool`.
    type Scalar: Element;
}

/// An element type with arithmetic: all but `bool`. This trait is sealed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a numeric element type",
    note = "the numeric element types are f16, bf16, f32, f64, u8, i32 and i64"
)]
pub trait Num: Element {}

/// A floating-point element type: `f16`, `bf16`, `f32` or `f64`. This trait is sealed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a floating-point element type",
    note = "the floating-point element types are f16, bf16, f32 and f64"
)]
pub trait Float: Num<Scalar = f64> {}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($ty:ty: $dtype:ident, $compute:ty, $scalar:ty $(, $class:ident)*;)*) => {$(
        impl sealed::Sealed for $ty {}
        impl Element for $ty {
            const DTYPE: DType = DType::$dtype;
            type Compute = $compute;
            type Scalar = $scalar;
        }
        $(impl $class for $ty {})*
    )*};
}

elements! {
    f16: F16, f32, f64, Num, Float;
    bf16: BF16, f32, f64, Num, Float;
    f32: F32, f32, f64, Num, Float;
    f64: F64, f64, f64, Num, Float;
    u8: U8, u8, i64, Num;
    i32: I32, i32, i64, Num;
    i64: I64, i64, i64, Num;
    bool: Bool, bool, bool;
}

/// An element type, as a run-time value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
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
    /// Every element type.
    pub const ALL: &[Self] =
        &[Self::F16, Self::BF16, Self::F32, Self::F64, Self::U8, Self::I32, Self::I64, Self::Bool];

    /// The bytes of one element.
    pub const fn size(self) -> usize {
        match self {
            Self::U8 | Self::Bool => 1,
            Self::F16 | Self::BF16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::F64 | Self::I64 => 8,
        }
    }

    /// Whether this is f16, bf16, f32 or f64.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// The Rust type's name.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::U8 => "u8",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::Bool => "bool",
        }
    }

    /// The type that has this [`name`](Self::name).
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }

    /// The type that kernels compute in: f32 for the half types, otherwise the type itself.
    pub(crate) const fn compute(self) -> Self {
        match self {
            Self::F16 | Self::BF16 => Self::F32,
            other => other,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
