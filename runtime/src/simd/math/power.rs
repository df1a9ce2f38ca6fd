//! f32 powers and roots.

use std::f64::consts::LOG2_E;

use super::exponential::scale_far;
use super::logarithm::{is_ordinary, split};
use super::{F32, ROUNDER, low_part, per_lane, polynomials, rarely, sign_bit};
use crate::simd::{Lane, Simd, V};

#[inline(always)]
pub fn powf<S: Simd>(x: F32<S>, y: F32<S>) -> F32<S> {
    // Comparing bits lets LLVM settle this when the exponent is a constant.
    let exponent = y.first();
    if y.to_bits().eq(V::repeat(exponent.to_bits() as i32)).all() {
        if exponent == 2.0 {
            return x.mul(x);
        } else if exponent == 1.0 {
            return x;
        } else if exponent == 3.0 {
            return x.mul(x).mul(x);
        } else if exponent == 0.5 {
            return half_power(x);
        } else if exponent.abs() <= 64.0 && exponent == exponent.trunc() {
            return whole_power(x.cast(), exponent as i32).cast();
        }
    }
    any_power(x, y)
}

/// The square root, but as `pow` has it: positive for -0 and for -∞.
#[inline(always)]
pub(super) fn half_power<S: Simd, C: Lane>(x: V<S, C>) -> V<S, C> {
    x.eq(V::neg_infinity()).select(V::infinity(), x.sqrt().abs())
}

#[inline(always)]
fn whole_power<S: Simd>(mut base: V<S, f64>, exponent: i32) -> V<S, f64> {
    let (mut result, mut bits) = (V::int(1), exponent.unsigned_abs());
    while bits != 0 {
        if bits & 1 != 0 {
            result = result.mul(base);
        }
        base = base.mul(base);
        bits >>= 1;
    }
    if exponent < 0 { result.recip() } else { result }
}

/// `log2 x` as a sum of two floats, for an ordinary `x`. The exponent multiplies its error.
#[inline(always)]
fn precise_log2<S: Simd>(x: F32<S>) -> (F32<S>, F32<S>) {
    const SLOPE: f64 = 2.0 * LOG2_E;
    let (k, f) = split(x);
    // 1 + f = (1 + s) / (1 - s), with s held as s + s_low.
    let inverse = f.add(V::int(2)).recip();
    let s = f.mul(inverse);
    let s_low = s.neg().mul_add(f, s.mul_add(V::int(-2), f)).mul(inverse);
    let (square, slope) = (s.mul(s), V::float(SLOPE));

    let high = s.mul_add(slope, k);
    let low = s.mul_add(slope, k.sub(high));
    let low = s.mul_add(V::float(low_part(SLOPE)), low);
    let low = s_low.mul_add(square.mul_add(slope, slope), low);
    (high, s.mul(square).mul_add(polynomials::log2_tail(square), low))
}

#[inline(always)]
fn any_power<S: Simd>(x: F32<S>, y: F32<S>) -> F32<S> {
    let (high, low) = precise_log2(x);
    let estimate = y.mul(high.add(low));
    let rounded = estimate.add(V::float(ROUNDER));
    let r = y.mul_add(low, y.mul_add(high, V::float(ROUNDER).sub(rounded)));

    let in_range = is_ordinary(x).and(estimate.abs().lt(V::int(200)));
    let result = scale_far(polynomials::exp2(r), in_range.select(rounded, V::float(ROUNDER)));
    if in_range.all() {
        return result;
    }
    rarely();
    // Zeros are too common to leave to the scalar function.
    let vanishes = x.to_bits().eq(V::int(0)).and(y.gt(V::int(0)));
    per_lane::patch_zip(in_range.or_zero(result), in_range.or(vanishes).not(), (x, y), f64::powf)
}

#[inline(always)]
pub fn cbrt<S: Simd>(x: F32<S>) -> F32<S> {
    let (a, third) = (x.abs(), V::float(1.0 / 3.0));
    let estimate = a.log2().mul(third).exp2();
    // One step of Newton's method.
    let root = a.div(estimate.mul(estimate)).sub(estimate).mul_add(third, estimate);
    a.gt(V::int(0)).and(a.is_finite()).select(root.or(sign_bit(x)), x)
}

#[inline(always)]
pub fn hypot<S: Simd>(x: F32<S>, y: F32<S>) -> F32<S> {
    let (a, b) = (x.cast::<f64>(), y.cast::<f64>());
    let infinite = x.abs().eq(V::infinity()).or(y.abs().eq(V::infinity()));
    infinite.select(V::infinity(), a.mul_add(a, b.mul(b)).sqrt().cast())
}
