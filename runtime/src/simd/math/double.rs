//! The f64 functions that are worth vectorising.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use super::logarithm::with_edges;
use super::power::half_power;
use super::{horner, per_lane, sign_bit};
use crate::simd::{Simd, V};

type F64<S> = V<S, f64>;

/// What an f64 misses of ln 2.
const LN_2_TAIL: f64 = 2.319_046_813_846_299_6e-17;

/// Adding this rounds to a whole number, and leaves that with the exponent's bias in the low bits.
const BIASED_ROUNDER: f64 = 6_755_399_441_055_744.0 + 1023.0;

#[inline(always)]
fn power_of_two<S: Simd>(n: F64<S>) -> F64<S> {
    n.add(V::float(BIASED_ROUNDER)).to_bits().shl(V::int(52)).bits_as_float()
}

#[inline(always)]
pub fn exp<S: Simd>(x: F64<S>) -> F64<S> {
    let nonzero = x.lt(V::int(-746)).not();
    let x = nonzero.or_zero(V::int(710).lesser(x));
    let n = x.mul(V::float(LOG2_E)).round_ties_even();
    let r = n.mul_add(V::float(-LN_2_TAIL), n.mul_add(V::float(-LN_2), x));
    let taylor = horner!(r; 1, 1, 0.5, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0,
        1.0 / 5_040.0, 1.0 / 40_320.0, 1.0 / 362_880.0, 1.0 / 3_628_800.0, 1.0 / 39_916_800.0,
        1.0 / 479_001_600.0, 1.0 / 6_227_020_800.0);
    // Two factors reach both infinity and the subnormals.
    let half = n.mul(V::float(0.5)).floor();
    nonzero.or_zero(taylor.mul(power_of_two(half)).mul(power_of_two(n.sub(half))))
}

#[inline(always)]
pub fn ln<S: Simd>(x: F64<S>) -> F64<S> {
    let subnormal = x.lt(V::min_positive());
    let bits = subnormal.select(x.mul(V::int(1 << 54)), x).to_bits();
    let exponent = bits.sub(V::int(FRAC_1_SQRT_2.to_bits() as i64)).and(V::int(-1 << 52));
    let k = exponent.shr(V::int(52)).cast::<i32>().sub(subnormal.or_zero(V::int(54)));

    // ln(1 + f) = 2 atanh s, where 2s = f - sf.
    let f = bits.sub(exponent).bits_as_float().sub(V::int(1));
    let s = f.div(f.add(V::int(2)));
    let square = s.mul(s);
    let series = horner!(square; 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0, 2.0 / 11.0,
        2.0 / 13.0, 2.0 / 15.0, 2.0 / 17.0, 2.0 / 19.0, 2.0 / 21.0);
    let fraction = s.mul_add(square.mul_add(series, f.neg()), f);
    with_edges(x, k.cast::<f64>().mul_add(V::float(LN_2), fraction))
}

#[inline(always)]
pub fn ln_1p<S: Simd>(x: F64<S>) -> F64<S> {
    let sum = x.add(V::int(1));
    // What the sum lost, times the slope of ln there.
    let correction = x.sub(sum.sub(V::int(1))).div(sum);
    sum.ln().add(correction.is_finite().or_zero(correction)).or(sign_bit(x))
}

#[inline(always)]
pub fn sigmoid<S: Simd>(x: F64<S>) -> F64<S> {
    let small = x.abs().neg().exp();
    x.lt(V::int(0)).select(small, V::int(1)).div(small.add(V::int(1)))
}

#[inline(always)]
pub fn softplus<S: Simd>(x: F64<S>) -> F64<S> {
    x.greater(V::int(0)).add(x.abs().neg().exp().ln_1p())
}

#[inline(always)]
pub fn powf<S: Simd>(x: F64<S>, y: F64<S>) -> F64<S> {
    if y.eq(V::int(2)).all() {
        x.mul(x)
    } else if y.eq(V::int(1)).all() {
        x
    } else if y.eq(V::float(0.5)).all() {
        half_power(x)
    } else {
        per_lane::zip(x, y, f64::powf)
    }
}
