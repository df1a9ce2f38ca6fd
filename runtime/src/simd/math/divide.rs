//! Integer quotients and float remainders, which have no vector instructions.

use super::{per_lane, rarely, scalar, sign_bit};
use crate::simd::{Lane, MAX_LANES, Simd, V};

/// Below 2^53, an f64 quotient never rounds across a whole number.
const EXACT_BELOW: f64 = (1u64 << 53) as f64;

#[inline(always)]
pub fn integer_quotient<S: Simd, C: Lane>(a: V<S, C>, b: V<S, C>) -> V<S, C> {
    let dividend = a.cast::<f64>();
    if const { size_of::<C>() < 8 } || dividend.abs().lt(V::float(EXACT_BELOW)).all() {
        let quotient = dividend.div(b.cast()).cast();
        // The cast saturates, but `i32::MIN / -1` wraps.
        return if const { size_of::<C>() == 4 } {
            b.eq(V::int(-1)).select(a.neg(), quotient)
        } else {
            quotient
        };
    }
    rarely();
    let mut lanes = a.cast::<i64>().to_array();
    divide_lanes(&mut lanes, &b.cast::<i64>().to_array());
    V::<S, i64>::from_array(&lanes).cast()
}

#[inline(never)]
fn divide_lanes(dividends: &mut [i64; MAX_LANES], divisors: &[i64; MAX_LANES]) {
    for (a, &b) in dividends.iter_mut().zip(divisors) {
        *a = if b == 0 { 0 } else { a.wrapping_div(b) };
    }
}

/// The exact remainder, with the sign of `a`.
#[inline(always)]
pub fn rem<S: Simd, C: Lane>(a: V<S, C>, b: V<S, C>) -> V<S, C> {
    let (dividend, divisor) = (a.abs(), b.abs());
    let quotient = dividend.div(divisor).floor();
    let remainder = quotient.neg().mul_add(divisor, dividend);
    // The division may have rounded up to a whole number.
    let remainder = remainder.add(remainder.lt(V::int(0)).or_zero(divisor));
    let exact = quotient.lt(V::epsilon().recip()).and(divisor.is_finite());
    per_lane::patch_zip(remainder.or(sign_bit(a)), exact.not(), (a, b), scalar::remainder)
}
