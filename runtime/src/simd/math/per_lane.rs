//! Scalar f64 functions applied lane by lane, out of line.

use super::rarely;
use crate::simd::{Lane, MAX_LANES, Simd, V};

type Lanes = [f64; MAX_LANES];

#[inline(always)]
pub fn map<S: Simd, C: Lane>(a: V<S, C>, function: fn(f64) -> f64) -> V<S, C> {
    if const { S::LANES == 1 } {
        return V::float(function(a.cast::<f64>().first()));
    }
    let mut lanes = a.cast::<f64>().to_array();
    map_lanes(&mut lanes, (1 << S::LANES) - 1, function);
    V::<S, f64>::from_array(&lanes).cast()
}

#[inline(always)]
pub fn zip<S: Simd, C: Lane>(a: V<S, C>, b: V<S, C>, function: fn(f64, f64) -> f64) -> V<S, C> {
    if const { S::LANES == 1 } {
        return V::float(function(a.cast::<f64>().first(), b.cast::<f64>().first()));
    }
    let mut lanes = a.cast::<f64>().to_array();
    zip_lanes(&mut lanes, &b.cast::<f64>().to_array(), (1 << S::LANES) - 1, function);
    V::<S, f64>::from_array(&lanes).cast()
}

/// `result`, but `function(a)` in the `rare` lanes.
#[inline(always)]
pub fn patch<S: Simd, C: Lane>(
    result: V<S, C>,
    rare: V<S, bool>,
    a: V<S, C>,
    function: fn(f64) -> f64,
) -> V<S, C> {
    if !rare.any() {
        return result;
    }
    rarely();
    let mut lanes = rare.select(a, result).cast::<f64>().to_array();
    map_lanes(&mut lanes, rare.bits(), function);
    V::<S, f64>::from_array(&lanes).cast()
}

/// `result`, but `function(a, b)` in the `rare` lanes.
#[inline(always)]
pub fn patch_zip<S: Simd, C: Lane>(
    result: V<S, C>,
    rare: V<S, bool>,
    (a, b): (V<S, C>, V<S, C>),
    function: fn(f64, f64) -> f64,
) -> V<S, C> {
    if !rare.any() {
        return result;
    }
    rarely();
    let mut lanes = rare.select(a, result).cast::<f64>().to_array();
    zip_lanes(&mut lanes, &b.cast::<f64>().to_array(), rare.bits(), function);
    V::<S, f64>::from_array(&lanes).cast()
}

#[inline(never)]
fn map_lanes(lanes: &mut Lanes, mask: u32, function: fn(f64) -> f64) {
    for (lane, a) in lanes.iter_mut().enumerate() {
        if mask >> lane & 1 != 0 {
            *a = function(*a);
        }
    }
}

#[inline(never)]
fn zip_lanes(lanes: &mut Lanes, others: &Lanes, mask: u32, function: fn(f64, f64) -> f64) {
    for (lane, (a, b)) in lanes.iter_mut().zip(others).enumerate() {
        if mask >> lane & 1 != 0 {
            *a = function(*a, *b);
        }
    }
}
