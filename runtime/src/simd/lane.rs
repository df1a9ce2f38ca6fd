//! The types that kernels compute in.

use super::bytes::Bytes;
use super::register::Register;
use super::{Simd, V};
use crate::Element;

/// What a lane of a [`V`] holds: `f32`, `f64`, `u8`, `i32`, `i64` or `bool`.
pub trait Lane: Element<Compute = Self> {
    /// The registers that hold a vector of this type.
    type Register<S: Simd>: Register<S, Self>;

    /// The greatest finite value.
    const MAX: Self;
    /// The least finite value.
    const MIN: Self;
    /// The least positive normal value.
    const MIN_POSITIVE: Self;
    /// The distance from 1 to the next value.
    const EPSILON: Self;

    /// `value as Self`.
    fn from_f64(value: f64) -> Self;
    /// `value as Self`.
    fn from_i64(value: i64) -> Self;
    /// `value as Self` in each lane.
    fn convert<S: Simd, C: Lane>(value: V<S, C>) -> V<S, Self>;
}

macro_rules! numbers {
    ($($ty:ident: $register:ty, $convert:ident, $min_positive:expr, $epsilon:expr;)*) => {$(
        impl Lane for $ty {
            type Register<S: Simd> = $register;

            const MAX: Self = $ty::MAX;
            const MIN: Self = $ty::MIN;
            const MIN_POSITIVE: Self = $min_positive;
            const EPSILON: Self = $epsilon;

            #[inline(always)]
            fn from_f64(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn from_i64(value: i64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn convert<S: Simd, C: Lane>(value: V<S, C>) -> V<S, Self> {
                // SAFETY: `S` is only ever a level that this CPU has.
                unsafe { C::Register::<S>::$convert(value) }
            }
        }
    )*};
}

numbers! {
    f32: S::F32, to_f32, f32::MIN_POSITIVE, f32::EPSILON;
    f64: S::F64, to_f64, f64::MIN_POSITIVE, f64::EPSILON;
    u8: Bytes<S>, to_u8, 1, 1;
    i32: S::I32, to_i32, 1, 1;
    i64: S::I64, to_i64, 1, 1;
}

impl Lane for bool {
    type Register<S: Simd> = S::Mask;

    const MAX: Self = true;
    const MIN: Self = false;
    const MIN_POSITIVE: Self = true;
    const EPSILON: Self = true;

    #[inline(always)]
    fn from_f64(value: f64) -> Self {
        value != 0.0
    }

    #[inline(always)]
    fn from_i64(value: i64) -> Self {
        value != 0
    }

    #[inline(always)]
    fn convert<S: Simd, C: Lane>(value: V<S, C>) -> V<S, Self> {
        value.ne(V::int(0))
    }
}
