//! The f32 trigonometric functions and their inverses.

use std::f64::consts::{FRAC_1_PI, FRAC_2_PI, FRAC_PI_2, PI};

use super::{F32, ROUNDER, low_part, per_lane, polynomials, sign_bit};
use crate::simd::{Simd, V};

/// Beyond this, three floats of π are too few to reduce an angle.
const REDUCIBLE: f64 = 131_072.0;

/// `a - turns * π`.
#[inline(always)]
fn reduce<S: Simd>(a: F32<S>, turns: F32<S>) -> F32<S> {
    /// What an f64 misses of π.
    const PI_TAIL: f64 = 1.224_646_799_147_353_2e-16;
    let r = turns.mul_add(V::float(-PI), a);
    let r = turns.mul_add(V::float(-low_part(PI)), r);
    turns.mul_add(V::float(-(low_part(low_part(PI)) + PI_TAIL)), r)
}

/// The sign bit, set where `rounded = n + ROUNDER` has an odd `n`.
#[inline(always)]
fn sign_if_odd<S: Simd>(rounded: F32<S>) -> F32<S> {
    rounded.to_bits().shl(V::int(31)).bits_as_float()
}

#[inline(always)]
fn patch_huge<S: Simd>(result: F32<S>, x: F32<S>, function: fn(f64) -> f64) -> F32<S> {
    per_lane::patch(result, x.abs().gt(V::float(REDUCIBLE)), x, function)
}

/// Never beyond ±1, which would make a NaN of `asin` or of `sqrt(1 - sin²)`.
#[inline(always)]
fn reduced_sin<S: Simd>(r: F32<S>) -> F32<S> {
    V::int(-1).greater(V::int(1).lesser(r.mul(polynomials::sin(r.mul(r)))))
}

#[inline(always)]
pub fn sin<S: Simd>(x: F32<S>) -> F32<S> {
    let rounded = x.abs().mul_add(V::float(FRAC_1_PI), V::float(ROUNDER));
    let r = reduce(x.abs(), rounded.sub(V::float(ROUNDER)));
    let sign = sign_if_odd(rounded).xor(sign_bit(x));
    patch_huge(reduced_sin(r).xor(sign), x, f64::sin)
}

#[inline(always)]
pub fn cos<S: Simd>(x: F32<S>) -> F32<S> {
    // cos((n - 1/2) π + r) = (-1)^n sin r.
    let rounded = x.abs().mul_add(V::float(FRAC_1_PI), V::float(0.5)).add(V::float(ROUNDER));
    let r = reduce(x.abs(), rounded.sub(V::float(ROUNDER)).sub(V::float(0.5)));
    patch_huge(reduced_sin(r).xor(sign_if_odd(rounded)), x, f64::cos)
}

#[inline(always)]
pub fn tan<S: Simd>(x: F32<S>) -> F32<S> {
    let rounded = x.abs().mul_add(V::float(FRAC_2_PI), V::float(ROUNDER));
    let r = reduce(x.abs(), rounded.sub(V::float(ROUNDER)).mul(V::float(0.5)));
    let tangent = r.mul(polynomials::tan(r.mul(r)));
    let odd = sign_if_odd(rounded).to_bits().lt(V::int(0));
    patch_huge(odd.select(V::int(-1).div(tangent), tangent).xor(sign_bit(x)), x, f64::tan)
}

/// Where `a` is above 1/2, true and `acos(a) / 2`; elsewhere false and `asin a`.
#[inline(always)]
fn folded_asin<S: Simd>(a: F32<S>) -> (V<S, bool>, F32<S>) {
    let large = a.gt(V::float(0.5));
    let square = large.select(a.mul_add(V::float(-0.5), V::float(0.5)), a.mul(a));
    (large, large.select(square.sqrt(), a).mul(polynomials::asin(square)))
}

#[inline(always)]
pub fn asin<S: Simd>(x: F32<S>) -> F32<S> {
    let (large, angle) = folded_asin(x.abs());
    let unfolded = angle.mul_add(V::int(-2), V::float(FRAC_PI_2));
    large.select(unfolded.add(V::float(low_part(FRAC_PI_2))), angle).or(sign_bit(x))
}

#[inline(always)]
pub fn acos<S: Simd>(x: F32<S>) -> F32<S> {
    let (large, angle) = folded_asin(x.abs());
    let angle = angle.or(sign_bit(x));
    let unfolded = angle.mul_add(V::int(2), x.lt(V::int(0)).or_zero(V::float(PI)));
    large.select(unfolded, V::float(FRAC_PI_2).sub(angle))
}

/// The arctangent of a `ratio` in `0..=1`, or of its reciprocal where `inverted`.
#[inline(always)]
fn quadrant_angle<S: Simd>(ratio: F32<S>, inverted: V<S, bool>) -> F32<S> {
    let signed = ratio.xor(inverted.or_zero(V::float(-0.0)));
    signed.mul_add(polynomials::atan(ratio.mul(ratio)), inverted.or_zero(V::float(FRAC_PI_2)))
}

#[inline(always)]
pub fn atan<S: Simd>(x: F32<S>) -> F32<S> {
    let a = x.abs();
    quadrant_angle(a.recip().lesser(a), a.gt(V::int(1))).or(sign_bit(x))
}

#[inline(always)]
pub fn atan2<S: Simd>(y: F32<S>, x: F32<S>) -> F32<S> {
    let (a, b) = (y.abs(), x.abs());
    // A NaN in either reaches the ratio, through the second operand of one or the other.
    let ratio = a.lesser(b).div(b.greater(a));
    // Two zeros give 0 and two infinities give 1.
    let ratio = a.eq(b).select(a.ne(V::int(0)).cast(), ratio);
    let angle = quadrant_angle(ratio, a.gt(b));
    x.to_bits().lt(V::int(0)).select(V::float(PI).sub(angle), angle).or(sign_bit(y))
}
