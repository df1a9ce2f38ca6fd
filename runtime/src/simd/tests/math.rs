//! Sweeps of the math functions against scalar f64.
//!
//! `OPSMITH_SWEEP` sets the number of points, and `--nocapture` shows the worst errors.

use std::f64::consts::FRAC_PI_2;

use super::{Binary, all_pairs, apply, between, edge_floats, noise};
use crate::simd::{Lane, One, Simd, V};

fn points() -> u64 {
    std::env::var("OPSMITH_SWEEP").map_or(4000, |count| count.parse().expect("a number of points"))
}

fn to_f64<C: Lane>(value: C) -> f64 {
    V::<One, C>::new(value).cast::<f64>().get()
}

/// The distance from `exact` in units of the last place of `C`. Zeros must have the right sign.
fn ulps<C: Lane>(result: C, exact: f64) -> f64 {
    let (result, rounded) = (to_f64(result), to_f64(C::from_f64(exact)));
    if !rounded.is_finite() || !result.is_finite() || exact == 0.0 {
        let same = result.to_bits() == rounded.to_bits() || result.is_nan() && exact.is_nan();
        return if same { 0.0 } else { f64::INFINITY };
    }
    let binade = f64::from_bits(exact.to_bits() & 0x7ff << 52).max(to_f64(C::MIN_POSITIVE));
    (result - exact).abs() / (binade * to_f64(C::EPSILON))
}

/// Any bits at all, then the ranges that functions change most in, then multiples of π/2.
fn arguments<C: Lane>(salt: u64) -> impl Iterator<Item = f64> {
    let indices = move || (0..points()).map(move |index| index + (salt << 40));
    let any_bits = indices().map(|index| match size_of::<C>() {
        4 => f32::from_bits(noise(index) as u32) as f64,
        _ => f64::from_bits(noise(index)),
    });
    let limits = [0.1, 1.0, 2.0, 11.0, 160.0, 750.0].into_iter();
    let ranges = limits.flat_map(move |limit| indices().map(move |i| between(-limit, limit, i)));
    any_bits.chain(ranges).chain((0..points().min(90_000)).map(|turns| turns as f64 * FRAC_PI_2))
}

fn typed<C: Lane>(pairs: impl Iterator<Item = (f64, f64)>) -> Vec<(C, C)> {
    pairs.map(|(a, b)| (C::from_f64(a), C::from_f64(b))).collect()
}

/// Returns the results.
fn sweep<S: Simd, C: Lane>(
    name: &str,
    inputs: &[(C, C)],
    function: Binary<S, C, C>,
    exact: fn(f64, f64) -> f64,
) -> Vec<C> {
    let results = apply(inputs, function);
    let error = |index: usize| {
        let (a, b) = inputs[index];
        (ulps(results[index], exact(to_f64(a), to_f64(b))), inputs[index], results[index])
    };
    let (error, at, result) =
        (0..inputs.len()).map(error).max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
    println!("{} {name}: {error:.2} ulp at {at:?}", C::DTYPE);
    assert!(error <= 4.0, "{} {name} of {at:?} is {result:?}, off by {error} ulp", C::DTYPE);
    results
}

fn sweep_unary<S: Simd, C: Lane>(
    name: &str,
    inputs: &[(C, C)],
    function: Binary<S, C, C>,
    exact: fn(f64, f64) -> f64,
) {
    let results = sweep(name, inputs, function, exact);
    // A NaN beside an argument sends it down the longer path, which must give the same bits.
    let beside_nan: Vec<_> =
        inputs.iter().flat_map(|&x| [x, (C::from_f64(f64::NAN), x.1)]).collect();
    for ((x, a), b) in inputs.iter().zip(results).zip(apply(&beside_nan, function).chunks(2)) {
        assert!(a == b[0] || to_f64(a).is_nan() && to_f64(b[0]).is_nan(), "{name} of {x:?} varies");
    }
}

fn unary_functions<S: Simd, C: Lane>() {
    let all = || edge_floats().into_iter().chain(arguments::<C>(0));
    let inputs = &typed::<C>(all().map(|x| (x, 0.0)));
    let positive = &typed::<C>(all().map(|x| (x.abs(), 0.0)));
    macro_rules! functions {
        ($inputs:expr, |$x:ident| $($name:ident $(=> $exact:expr)?,)*) => {$(
            sweep_unary::<S, C>(stringify!($name), $inputs, |x, _| x.$name(), |$x, _| {
                functions!(@exact $x.$name() $(, $exact)?)
            });
        )*};
        (@exact $default:expr) => { $default };
        (@exact $default:expr, $exact:expr) => { $exact };
    }
    let fractions = &typed::<C>(all().map(|x| (x.abs().min(x.abs().recip()), 0.0)));
    functions! { fractions, |x| ln_1p_of_fraction => x.ln_1p(), }
    functions! { inputs, |x|
        exp, exp2, exp_m1, ln, log2, log10, ln_1p, cbrt,
        sin, cos, tan, asin, acos, atan, sinh, cosh, tanh,
        rsqrt => 1.0 / x.sqrt(),
        erf => libm::erf(x),
        erfc => libm::erfc(x),
        sigmoid => if x < -40.0 { x.exp() } else { 1.0 / (1.0 + (-x).exp()) },
        softplus => if x > 40.0 { x } else { x.exp().ln_1p() },
    }
    functions! { positive, |x| ln, log2, log10, ln_1p, }
}

fn binary_functions<S: Simd, C: Lane>() {
    let random = arguments::<C>(1).zip(arguments::<C>(2));
    let inputs = &typed::<C>(all_pairs(&edge_floats()).into_iter().chain(random));
    sweep::<S, C>("atan2", inputs, V::atan2, f64::atan2);
    sweep::<S, C>("hypot", inputs, V::hypot, f64::hypot);
    sweep::<S, C>("powf", inputs, V::powf, f64::powf);

    // Large results magnify the error of the logarithm, most of all for bases near 1.
    let bases =
        (0..points()).flat_map(|i| [between(0.5, 2.0, i), between(-140.0, 127.0, i).exp2()]);
    let powers = bases.zip(1 << 50..).map(|(x, i)| (x, between(-152.0, 127.9, i) / x.log2()));
    sweep::<S, C>("powf", &typed(powers), V::powf, f64::powf);

    for exponent in [0.0, 0.5, 1.0, 2.0, 3.0, 4.0, -1.0, -2.0, -7.0, 64.0, 65.0, 1.5] {
        let bases = edge_floats().into_iter().chain(arguments::<C>(3).step_by(8));
        sweep::<S, C>("powf", &typed(bases.map(|x| (x, exponent))), V::powf, f64::powf);
    }
}

at_every_level! {
    fn f32_unary_functions_are_within_4_ulp<S>() { unary_functions::<S, f32>() }
    fn f32_binary_functions_are_within_4_ulp<S>() { binary_functions::<S, f32>() }
    fn f64_unary_functions_are_within_4_ulp<S>() { unary_functions::<S, f64>() }
    fn f64_binary_functions_are_within_4_ulp<S>() { binary_functions::<S, f64>() }

    fn saturating_functions_reach_their_limits_exactly<S>() {
        for x in [20.0, 100.0, 1e30, f64::INFINITY] {
            let x = V::<S, f32>::float(x);
            assert_eq!([x.tanh(), x.erf(), x.sigmoid()].map(V::first), [1.0; 3]);
            assert_eq!(x.neg().exp_m1().first(), -1.0);
            assert_eq!(x.softplus().first(), x.first());
        }
        for step in 0..2000 {
            let near_zero = V::<S, f32>::float(step as f64 * 1e-6);
            assert!(near_zero.cos().first() <= 1.0);
            assert!(near_zero.sub(V::float(FRAC_PI_2)).sin().first() >= -1.0);
        }
        let (zero, one) = (V::<S, f32>::int(0), V::<S, f32>::int(1));
        let ones = [zero.exp(), zero.cos(), zero.cosh(), one.powf(V::float(0.3))];
        assert_eq!(ones.map(V::first), [1.0; 4]);
        assert_eq!(V::<S, f32>::int(1024).log2().first(), 10.0);
        assert_eq!(V::<S, f32>::neg_infinity().exp().first(), 0.0);
    }
}
