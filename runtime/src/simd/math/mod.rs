//! Math functions for any vector level, which must have FMA.
//!
//! Many take a short path when every lane is ordinary. The longer path gives ordinary lanes the
//! same bits, so a result does not depend on its neighbours; only `powf`'s shortcuts differ.

pub mod divide;
pub mod double;
pub mod exponential;
pub mod logarithm;
pub mod per_lane;
mod polynomials;
pub mod power;
pub mod scalar;
pub mod trigonometry;

use super::{Lane, Simd, V};

/// A polynomial in `$x`, with its coefficients from the constant term up.
///
/// One of degree 8 goes by pairs of terms, which shortens its chain of steps from 8 to 5.
macro_rules! horner {
    ($x:expr; $c0:expr, $c1:expr, $c2:expr, $c3:expr, $c4:expr, $c5:expr, $c6:expr, $c7:expr, $c8:expr) => {{
        let square = $x.mul($x);
        let high = horner!($x; $c7, $c8).mul_add(square, horner!($x; $c5, $c6));
        let rest = high.mul_add(square, horner!($x; $c3, $c4)).mul_add(square, horner!($x; $c1, $c2));
        rest.mul_add($x, V::float($c0 as f64))
    }};
    ($x:expr; $last:expr) => { V::float($last as f64) };
    ($x:expr; $first:expr, $($rest:expr),+) => {
        horner!($x; $($rest),+).mul_add($x, V::float($first as f64))
    };
}
use horner;

/// The functions that a vector level's float register takes from here, defined with `$define!`.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! vector_math {
    ($define:ident, $S:ty, f32) => {
        $crate::simd::math::vector_math! { $define, $S, f32:
            divide { rem(a, b) }
            exponential {
                exp(a) exp2(a) exp_m1(a) sigmoid(a) softplus(a)
                sinh(a) cosh(a) tanh(a) erf(a) erfc(a)
            }
            logarithm { ln(a) log2(a) log10(a) ln_1p(a) ln_1p_of_fraction(a) }
            power { cbrt(a) hypot(a, b) }
            trigonometry { sin(a) cos(a) tan(a) asin(a) acos(a) atan(a) atan2(a, b) }
        }
        // LLVM would find this too large, as it cannot see that most exponents are constants.
        $crate::simd::register::inlined! {
            fn powf(a: V<$S, f32>, b: V<$S, f32>) -> V<$S, f32> {
                $crate::simd::math::power::powf(a, b)
            }
        }
    };
    ($define:ident, $S:ty, f64) => {
        $crate::simd::math::vector_math! { $define, $S, f64:
            divide { rem(a, b) }
            double { exp(a) ln(a) ln_1p(a) sigmoid(a) softplus(a) powf(a, b) }
        }
    };
    ($define:ident, $S:ty, $C:ty: $($module:ident { $($name:ident($($arg:ident),*))* })*) => {
        $crate::simd::register::float_functions!($define, $S, $C);
        $define! {
            $($(fn $name($($arg: V<$S, $C>),*) -> V<$S, $C> {
                $crate::simd::math::$module::$name($($arg),*)
            })*)*
            fn neg(a: V<$S, $C>) -> V<$S, $C> { a.xor(V::float(-0.0)) }
            fn abs(a: V<$S, $C>) -> V<$S, $C> { a.to_bits().and(V::max_value()).bits_as_float() }
            fn copysign(a: V<$S, $C>, b: V<$S, $C>) -> V<$S, $C> {
                a.abs().or($crate::simd::math::sign_bit(b))
            }
            fn round(a: V<$S, $C>) -> V<$S, $C> {
                // A full half would round the float just below 0.5 up to 1.
                let almost_half = V::<$S, $C>::repeat(<$C>::next_down(0.5));
                a.add(almost_half.copysign(a)).trunc()
            }
        }
    };
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(super) use vector_math;

/// Marks its branch as unlikely.
#[cold]
#[inline(always)]
pub fn rarely() {}

/// Zero with the sign of `x`.
#[inline(always)]
pub fn sign_bit<S: Simd, C: Lane>(x: V<S, C>) -> V<S, C> {
    x.and(V::float(-0.0))
}

type F32<S> = V<S, f32>;

/// Adding this to a float below 2^22 rounds it to a whole number, which is then the sum's low bits.
const ROUNDER: f64 = 12_582_912.0;

/// What an f32 misses of `value`.
#[inline(always)]
const fn low_part(value: f64) -> f64 {
    value - value as f32 as f64
}
