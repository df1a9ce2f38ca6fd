//! The f32 logarithms.

use std::f64::consts::{LN_2, LOG10_2};

use super::{F32, polynomials, rarely, sign_bit};
use crate::simd::{Lane, Simd, V};

/// Whether `x` is positive, normal and finite.
#[inline(always)]
pub(super) fn is_ordinary<S: Simd>(x: F32<S>) -> V<S, bool> {
    // The addition wraps infinity and NaN below zero, and negative floats below the bound.
    x.to_bits().add(V::int(0x80_0000)).gt(V::int(0xff_ffff))
}

/// The `k` for which `x / 2^k` lies between √½ and √2, in the exponent's place.
#[inline(always)]
fn exponent_bits<S: Simd>(x: F32<S>) -> V<S, i32> {
    x.to_bits().sub(V::int(0x3f35_04f3)).and(V::int(-0x80_0000))
}

/// Splits an ordinary `x` into `2^k (1 + f)`. Returns `k` and `f`.
#[inline(always)]
pub(super) fn split<S: Simd>(x: F32<S>) -> (F32<S>, F32<S>) {
    let exponent = exponent_bits(x);
    (exponent.shr(V::int(23)).cast(), x.to_bits().sub(exponent).bits_as_float().sub(V::int(1)))
}

/// `result` where `x` is positive and finite, and otherwise any logarithm of `x`.
#[inline(always)]
pub(super) fn with_edges<S: Simd, C: Lane>(x: V<S, C>, result: V<S, C>) -> V<S, C> {
    let below = x.eq(V::int(0)).select(V::neg_infinity(), V::nan());
    x.gt(V::int(0)).select(x.lt(V::infinity()).select(result, x), below)
}

macro_rules! logarithms {
    ($($name:ident: $of_two:expr;)*) => {$(
        #[inline(always)]
        pub fn $name<S: Simd>(x: F32<S>) -> F32<S> {
            if is_ordinary(x).all() {
                let (k, f) = split(x);
                return f.mul_add(polynomials::$name(f), k.mul(V::float($of_two)));
            }
            rarely();
            let subnormal = x.lt(V::min_positive());
            // A subnormal's bits count units of 2^-149.
            let (k, f) = split(subnormal.select(x.to_bits().cast(), x));
            let k = k.sub(subnormal.or_zero(V::int(149)));
            with_edges(x, f.mul_add(polynomials::$name(f), k.mul(V::float($of_two))))
        }
    )*};
}

logarithms! {
    ln: LN_2;
    log2: 1.0;
    log10: LOG10_2;
}

#[inline(always)]
pub fn ln_1p<S: Simd>(x: F32<S>) -> F32<S> {
    // The rounded sum only chooses k: f = x / 2^k + (1 / 2^k - 1) keeps the low bits of x.
    let sum = x.add(V::int(1));
    let exponent = exponent_bits(sum);
    // 1 / 2^k would be subnormal for the greatest k.
    let four_over_power = V::<S, f32>::int(4).to_bits().sub(exponent).bits_as_float();
    let offset = four_over_power.mul_add(V::float(0.25), V::int(-1));
    let f = x.to_bits().sub(exponent).bits_as_float().add(offset);
    let whole = exponent.cast::<f32>().mul(V::float(LN_2 / 8_388_608.0));
    let result = f.mul_add(polynomials::ln(f), whole).or(sign_bit(x));
    if is_ordinary(sum).all() {
        return result;
    }
    rarely();
    with_edges(sum, result)
}

#[inline(always)]
pub fn ln_1p_of_fraction<S: Simd>(x: F32<S>) -> F32<S> {
    x.mul(polynomials::ln_to_two(x))
}
