//! The f32 exponential and the functions built on it.

use std::f64::consts::{LN_2, LOG2_E};

use super::{F32, ROUNDER, double, low_part, per_lane, polynomials, rarely, sign_bit};
use crate::simd::{Simd, V};

/// Within this of 0, `e^x` and its reciprocal are normal.
const NORMAL_LIMIT: f64 = 87.0;

/// Splits `x` into `n ln 2 + r`. Returns `n + ROUNDER`, and `r`.
#[inline(always)]
fn reduce<S: Simd>(x: F32<S>) -> (F32<S>, F32<S>) {
    let rounded = x.mul_add(V::float(LOG2_E), V::float(ROUNDER));
    let n = rounded.sub(V::float(ROUNDER));
    (rounded, n.mul_add(V::float(-low_part(LN_2)), n.mul_add(V::float(-LN_2), x)))
}

/// `value * 2^n` for `rounded = n + ROUNDER`, if the result is normal.
#[inline(always)]
pub(super) fn scale<S: Simd>(value: F32<S>, rounded: F32<S>) -> F32<S> {
    value.to_bits().add(rounded.to_bits().shl(V::int(23))).bits_as_float()
}

/// Like `scale`, for a `value` near 1 and an `n` within 250 of 0, whatever the result.
#[inline(always)]
pub(super) fn scale_far<S: Simd>(value: F32<S>, rounded: F32<S>) -> F32<S> {
    let both = rounded.to_bits().add(V::int(2 * 127));
    let first = both.shl(V::int(22)).and(V::int(0x7f80_0000));
    let second = both.shl(V::int(23)).sub(first);
    value.mul(first.bits_as_float()).mul(second.bits_as_float())
}

/// `e^x` for `x` within `NORMAL_LIMIT` of 0.
#[inline(always)]
fn exp_normal<S: Simd>(x: F32<S>) -> F32<S> {
    let (rounded, r) = reduce(x);
    scale(polynomials::exp(r), rounded)
}

#[inline(always)]
fn exp_anywhere<S: Simd>(x: F32<S>) -> F32<S> {
    // Masked logits are common, and underflowing to their 0 would be slow on many CPUs.
    let nonzero = x.lt(V::float(-104.0)).not();
    let (rounded, r) = reduce(nonzero.or_zero(V::float(89.0).lesser(x)));
    nonzero.or_zero(scale_far(polynomials::exp(r), rounded))
}

#[inline(always)]
fn is_moderate<S: Simd>(x: F32<S>) -> bool {
    x.abs().le(V::float(NORMAL_LIMIT)).all()
}

#[inline(always)]
pub fn exp<S: Simd>(x: F32<S>) -> F32<S> {
    if is_moderate(x) {
        return exp_normal(x);
    }
    rarely();
    exp_anywhere(x)
}

#[inline(always)]
pub fn exp2<S: Simd>(x: F32<S>) -> F32<S> {
    let nonzero = x.lt(V::float(-151.0)).not();
    let x = nonzero.or_zero(V::float(129.0).lesser(x));
    let rounded = x.add(V::float(ROUNDER));
    let r = x.sub(rounded.sub(V::float(ROUNDER)));
    nonzero.or_zero(scale_far(polynomials::exp2(r), rounded))
}

#[inline(always)]
pub fn exp_m1<S: Simd>(x: F32<S>) -> F32<S> {
    let (rounded, r) = reduce(V::float(-20.0).greater(V::float(89.0).lesser(x)));
    // Half the result, since 2^n alone may overflow.
    let power = scale(V::float(0.5), rounded);
    let half = power.mul(r).mul_add(polynomials::exp_m1(r), power.sub(V::float(0.5)));
    x.abs().lt(V::float(1e-10)).select(x, half.add(half))
}

#[inline(always)]
pub fn sigmoid<S: Simd>(x: F32<S>) -> F32<S> {
    let one = V::int(1);
    if is_moderate(x) {
        return one.div(one.add(exp_normal(x.neg())));
    }
    rarely();
    // Far to the left the result is `e^x`, while `e^-x` overflows.
    let left = x.lt(V::float(-NORMAL_LIMIT));
    let power = exp_anywhere(left.select(x, V::float(NORMAL_LIMIT).lesser(x).neg()));
    left.select(power, one.div(one.add(power)))
}

#[inline(always)]
pub fn softplus<S: Simd>(x: F32<S>) -> F32<S> {
    let minus_abs = x.or(V::float(-0.0));
    let small = if is_moderate(x) {
        exp_normal(minus_abs)
    } else {
        rarely();
        // Far to the right the term is negligible, and need not be subnormal.
        exp_anywhere(V::float(NORMAL_LIMIT).lesser(x).or(V::float(-0.0)))
    };
    small.mul_add(polynomials::ln_to_two(small), x.greater(V::int(0)))
}

#[inline(always)]
pub fn tanh<S: Simd>(x: F32<S>) -> F32<S> {
    // With g = (e^2a - 1) / 2 = 2^n (e^2r - 1) / 2 + (2^n - 1) / 2, tanh a = g / (g + 1).
    let a = V::float(10.0).lesser(x.abs());
    let rounded = a.mul_add(V::float(2.0 * LOG2_E), V::float(ROUNDER));
    // One step is enough: as its error grows with n, the slope of tanh falls much faster.
    let r = rounded.sub(V::float(ROUNDER)).mul_add(V::float(-LN_2 / 2.0), a);
    let power = scale(V::int(1), rounded);
    let offset = power.mul_add(V::float(0.5), V::float(-0.5));
    let g = power.mul(r).mul_add(polynomials::half_exp_m1(r), offset);
    g.div(g.add(V::int(1))).or(sign_bit(x))
}

#[inline(always)]
pub fn sinh<S: Simd>(x: F32<S>) -> F32<S> {
    let g = x.abs().exp_m1();
    let result = g.add(g.div(g.add(V::int(1)))).mul(V::float(0.5)).or(sign_bit(x));
    per_lane::patch(result, x.abs().gt(V::float(NORMAL_LIMIT)), x, f64::sinh)
}

#[inline(always)]
pub fn cosh<S: Simd>(x: F32<S>) -> F32<S> {
    let (power, half) = (exp_normal(x.abs()), V::float(0.5));
    let result = power.mul_add(half, half.div(power));
    per_lane::patch(result, x.abs().le(V::float(NORMAL_LIMIT)).not(), x, f64::cosh)
}

#[inline(always)]
pub fn erf<S: Simd>(x: F32<S>) -> F32<S> {
    // erfc a = 2^(a p(a)) = 2^(n + r), so -erf a = 2^n (2^r - 1) + (2^n - 1) at any size of a.
    let a = V::float(4.0).lesser(x.abs());
    let slope = polynomials::erf(a);
    let rounded = a.mul_add(slope, V::float(ROUNDER));
    let r = a.mul_add(slope, V::float(ROUNDER).sub(rounded));
    let power = scale(V::int(-1), rounded);
    power.mul(r).mul_add(polynomials::exp2_m1(r), power.add(V::int(1))).copysign(x)
}

#[inline(always)]
pub fn erfc<S: Simd>(x: F32<S>) -> F32<S> {
    let a = V::float(10.5).lesser(x.abs()).cast::<f64>();
    let t = V::int(2).div(a.add(V::int(2)));
    let tail = double::exp(a.mul(a).neg()).mul(t).mul(polynomials::erfc(t)).cast::<f32>();
    x.lt(V::int(0)).select(V::int(2).sub(tail), tail)
}
