//! Scalar f64 functions applied lane by lane, out of line.

use super::rarely;
use crate::simd::{Lane, MAX_LANES, One, Simd, V, each_bit};

type Unary = fn(f64) -> f64;
type Binary = fn(f64, f64) -> f64;

#[inline(always)]
pub fn map<S: Simd, C: Lane>(a: V<S, C>, function: Unary) -> V<S, C> {
    if const { S::LANES == 1 } {
        return V::float(function(to_f64(a.first())));
    }
    V::from_array(&map_lanes(&a.to_array(), const { (1 << S::LANES) - 1 }, function))
}

#[inline(always)]
pub fn zip<S: Simd, C: Lane>(a: V<S, C>, b: V<S, C>, function: Binary) -> V<S, C> {
    if const { S::LANES == 1 } {
        return V::float(function(to_f64(a.first()), to_f64(b.first())));
    }
    V::from_array(&zip_lanes(&a.to_array(), &b.to_array(), const { (1 << S::LANES) - 1 }, function))
}

/// `result`, but `function(a)` in the `rare` lanes.
#[inline(always)]
pub fn patch<S: Simd, C: Lane>(
    result: V<S, C>,
    rare: V<S, bool>,
    a: V<S, C>,
    function: Unary,
) -> V<S, C> {
    if !rare.any() {
        return result;
    }
    rarely();
    V::from_array(&map_lanes(&rare.select(a, result).to_array(), rare.bits(), function))
}

/// `result`, but `function(a, b)` in the `rare` lanes.
#[inline(always)]
pub fn patch_zip<S: Simd, C: Lane>(
    result: V<S, C>,
    rare: V<S, bool>,
    (a, b): (V<S, C>, V<S, C>),
    function: Binary,
) -> V<S, C> {
    if !rare.any() {
        return result;
    }
    rarely();
    V::from_array(&zip_lanes(
        &rare.select(a, result).to_array(),
        &b.to_array(),
        rare.bits(),
        function,
    ))
}

#[inline(always)]
fn to_f64<C: Lane>(value: C) -> f64 {
    V::<One, C>::new(value).cast().get()
}

/// Lanes outside `mask` keep their value.
#[inline(never)]
fn map_lanes<C: Lane>(a: &[C; MAX_LANES], mask: u32, function: Unary) -> [C; MAX_LANES] {
    let mut results = *a;
    each_bit!(mask, |lane| results[lane] = C::from_f64(function(to_f64(a[lane]))));
    results
}

/// Lanes outside `mask` keep their value in `a`.
#[inline(never)]
fn zip_lanes<C: Lane>(
    a: &[C; MAX_LANES],
    b: &[C; MAX_LANES],
    mask: u32,
    function: Binary,
) -> [C; MAX_LANES] {
    let mut results = *a;
    each_bit!(mask, |lane| results[lane] = C::from_f64(function(to_f64(a[lane]), to_f64(b[lane]))));
    results
}
