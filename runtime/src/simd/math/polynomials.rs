//! Minimax polynomials with f32 coefficients, written by `scripts/fit_polynomials.py`.

// Some coefficients are close to well-known constants, but are fitted.
#![allow(clippy::approx_constant)]

use super::horner;
use crate::simd::{Lane, Simd, V};

/// `e^x` on `-0.3467..=0.3467`, within 9.2e-08.
#[inline(always)]
pub fn exp<S: Simd, C: Lane>(x: V<S, C>) -> V<S, C> {
    horner!(x; 1.0f32, 0.9999997f32, 0.49999148f32, 0.1666765f32, 0.041898157f32, 0.008289484f32)
}

/// `2^x` on `-0.5001..=0.5001`, within 3.0e-09.
#[inline(always)]
pub fn exp2<S: Simd, C: Lane>(x: V<S, C>) -> V<S, C> {
    horner!(x; 1.0f32, 0.6931472f32, 0.24022648f32, 0.0555036f32, 0.009618506f32, 0.0013390812f32,
        0.00015326493f32)
}

/// `(e^x - 1) / x` on `-0.3467..=0.3467`, within 1.4e-08.
#[inline(always)]
pub fn exp_m1<S: Simd, C: Lane>(x: V<S, C>) -> V<S, C> {
    horner!(x; 1.0f32, 0.49999997f32, 0.16666546f32, 0.041667435f32, 0.008366259f32,
        0.0013870646f32)
}

/// `(e^2x - 1) / 2x` on `-0.1734..=0.1734`, within 1.4e-08.
#[inline(always)]
pub fn half_exp_m1<S: Simd, C: Lane>(x: V<S, C>) -> V<S, C> {
    horner!(x; 1.0f32, 0.99999994f32, 0.66666186f32, 0.33333948f32, 0.13386025f32, 0.04438616f32)
}

/// `(2^x - 1) / x` on `-0.5001..=0.5001`, within 1.3e-08.
#[inline(always)]
pub fn exp2_m1<S: Simd, C: Lane>(x: V<S, C>) -> V<S, C> {
    horner!(x; 0.6931472f32, 0.24022649f32, 0.055503674f32, 0.009618309f32, 0.0013387393f32,
        0.00015382897f32)
}

/// `ln(1 + x) / x` on `-0.2929..=0.4142`, within 3.0e-08.
#[inline(always)]
pub fn ln<S: Simd, C: Lane>(x: V<S, C>) -> V<S, C> {
    horner!(x; 1.0f32, -0.4999999f32, 0.33333948f32, -0.25001782f32, 0.19962151f32, -0.16570109f32,
        0.14916925f32, -0.1430936f32, 0.087394305f32)
}

/// `ln(1 + x) / x` on `0..=1`, within 3.3e-08.
#[inline(always)]
pub fn ln_to_two<S: Simd, C: Lane>(x: V<S, C>) -> V<S, C> {
    horner!(x; 1.0f32, -0.49999648f32, 0.3332133f32, -0.24857217f32, 0.19153848f32, -0.13754188f32,
        0.07920883f32, -0.0300683f32, 0.0053654225f32)
}

/// `log2(1 + x) / x` on `-0.2929..=0.4142`, within 2.8e-08.
#[inline(always)]
pub fn log2<S: Simd, C: Lane>(x: V<S, C>) -> V<S, C> {
    horner!(x; 1.442695f32, -0.7213474f32, 0.48090896f32, -0.36070058f32, 0.2879535f32,
        -0.23901485f32, 0.21548076f32, -0.2067875f32, 0.1258435f32)
}

/// `log10(1 + x) / x` on `-0.2929..=0.4142`, within 4.5e-08.
#[inline(always)]
pub fn log10<S: Simd, C: Lane>(x: V<S, C>) -> V<S, C> {
    horner!(x; 0.43429446f32, -0.21714723f32, 0.14477059f32, -0.10857976f32, 0.08659602f32,
        -0.07195484f32, 0.065742925f32, -0.06253728f32, 0.035801522f32)
}

/// `(log2((1 + s) / (1 - s)) - 2s / ln 2) / s³ of x = s²` on `0..=0.0295`, within 7.3e-09.
#[inline(always)]
pub fn log2_tail<S: Simd, C: Lane>(x: V<S, C>) -> V<S, C> {
    horner!(x; 0.9617967f32, 0.5770753f32, 0.41227916f32, 0.32837358f32)
}

/// `log2(erfc x) / x` on `0..=4`, within 8.2e-09.
#[inline(always)]
pub fn erf<S: Simd, C: Lane>(x: V<S, C>) -> V<S, C> {
    horner!(x; -1.627907f32, -0.9184472f32, -0.14828333f32, 0.027663272f32, 0.00015957191f32,
        -0.0023195166f32, 0.0008588551f32, -0.0001525023f32, 1.12009875e-05f32)
}

/// `erfc(a) e^(a²) / x of x = 2 / (2 + a)` on `0.16..=1`, within 4.7e-09.
#[inline(always)]
pub fn erfc<S: Simd, C: Lane>(x: V<S, C>) -> V<S, C> {
    horner!(x; 0.28208917f32, 0.28223714f32, 0.24533242f32, 0.18472166f32, 0.058010414f32,
        0.027996054f32, -0.010222775f32, -0.30191877f32, 0.38965496f32, -0.19420153f32,
        0.03630125f32)
}

/// `sin(r) / r of x = r²` on `0..=2.56`, within 7.5e-09.
#[inline(always)]
pub fn sin<S: Simd, C: Lane>(x: V<S, C>) -> V<S, C> {
    horner!(x; 1.0f32, -0.16666658f32, 0.00833303f32, -0.00019806842f32, 2.5994661e-06f32)
}

/// `tan(r) / r of x = r²` on `0..=0.64`, within 1.8e-09.
#[inline(always)]
pub fn tan<S: Simd, C: Lane>(x: V<S, C>) -> V<S, C> {
    horner!(x; 1.0f32, 0.33333355f32, 0.13332468f32, 0.05408268f32, 0.021161972f32, 0.011153055f32,
        -0.0003185465f32, 0.0045800116f32)
}

/// `asin(r) / r of x = r²` on `0..=0.25`, within 4.9e-09.
#[inline(always)]
pub fn asin<S: Simd, C: Lane>(x: V<S, C>) -> V<S, C> {
    horner!(x; 1.0f32, 0.16666752f32, 0.074953094f32, 0.04546915f32, 0.024184778f32, 0.042158306f32)
}

/// `atan(r) / r of x = r²` on `0..=1`, within 1.7e-08.
#[inline(always)]
pub fn atan<S: Simd, C: Lane>(x: V<S, C>) -> V<S, C> {
    horner!(x; 1.0f32, -0.33333153f32, 0.19993769f32, -0.14211024f32, 0.10665893f32,
        -0.075519934f32, 0.043209426f32, -0.01636652f32, 0.0029203598f32)
}
