//! The operations whose results are exact.

use super::{Binary, all_pairs, apply, edge_floats, edge_integers, noise, same, values, vector};
use crate::simd::{Lane, One, Simd, V};

/// Compares on all `pairs`, both among other values and alone, since that takes shorter paths.
/// Where `scalar` gives nothing, any result will do.
fn check<S: Simd, C: Lane, D: Lane>(
    name: &str,
    pairs: &[(C, C)],
    function: Binary<S, C, D>,
    scalar: fn(C, C) -> Option<D>,
) {
    for (&(a, b), mixed) in pairs.iter().zip(apply(pairs, function)) {
        let alone = function(V::repeat(a), V::repeat(b)).first();
        if let Some(expected) = scalar(a, b) {
            let right = same(&mixed, &expected) && same(&alone, &expected);
            assert!(right, "{name} of {a:?}, {b:?} is {mixed:?} and {alone:?}, not {expected:?}");
        }
    }
}

/// Each case is an expression of the vectors `$a` and `$b`, and one of the scalars.
macro_rules! cases {
    ($ty:ty, $pairs:expr, |$a:ident, $b:ident| $($vector:expr => $scalar:expr,)*) => {$(
        #[allow(unused_variables, clippy::unnecessary_cast)]
        check::<S, $ty, _>(
            concat!(stringify!($ty), " ", stringify!($vector)),
            $pairs,
            |$a, $b| $vector,
            |$a, $b| $scalar.into(),
        );
    )*};
}

macro_rules! number_cases {
    ($ty:ty, $pairs:expr) => {
        cases! { $ty, $pairs, |a, b|
            a.eq(b) => a == b,
            a.ne(b) => a != b,
            a.lt(b) => a < b,
            a.le(b) => a <= b,
            a.gt(b) => a > b,
            a.ge(b) => a >= b,
            a.lt(b).select(b, a) => if a < b { b } else { a },
            a.lt(b).or_zero(b) => if a < b { b } else { 0 as $ty },
            a.cast::<f32>() => a as f32,
            a.cast::<f64>() => a as f64,
            a.cast::<u8>() => a as u8,
            a.cast::<i32>() => a as i32,
            a.cast::<i64>() => a as i64,
            a.cast::<bool>() => a != 0 as $ty,
            V::<S, $ty>::float(2.5) => 2.5 as $ty,
            V::<S, $ty>::int(-3) => -3i64 as $ty,
            V::<S, $ty>::truth(true) => 1 as $ty,
            V::<S, $ty>::max_value() => <$ty>::MAX,
            V::<S, $ty>::min_value() => <$ty>::MIN,
            V::<S, $ty>::infinity() => f64::INFINITY as $ty,
            V::<S, $ty>::neg_infinity() => f64::NEG_INFINITY as $ty,
        }
    };
}

macro_rules! float_cases {
    ($ty:ident) => {
        let edges: Vec<$ty> = edge_floats().into_iter().map(|x| x as $ty).collect();
        let pairs = &all_pairs(&edges);
        number_cases!($ty, pairs);
        cases! { $ty, pairs, |a, b|
            a.add(b) => a + b,
            a.sub(b) => a - b,
            a.mul(b) => a * b,
            a.div(b) => a / b,
            a.rem(b) => a % b,
            a.div_euclid(b) => a.div_euclid(b),
            a.rem_euclid(b) => a.rem_euclid(b),
            a.mul_add(V::int(-1), b) => b - a,
            a.mul_or_zero(b) => if a == 0.0 { 0.0 } else { a * b },
            a.div_or_zero(b) => if a == 0.0 { 0.0 } else { a / b },
            a.min(b) => if a.is_nan() || a <= b { a } else { b },
            a.max(b) => if a.is_nan() || a >= b { a } else { b },
            a.copysign(b) => a.copysign(b),
            a.neg() => -a,
            a.abs() => a.abs(),
            a.signum() => a.signum(),
            a.sqrt() => a.sqrt(),
            a.recip() => a.recip(),
            a.floor() => a.floor(),
            a.ceil() => a.ceil(),
            a.trunc() => a.trunc(),
            a.round() => a.round(),
            a.round_ties_even() => a.round_ties_even(),
            a.is_nan() => a.is_nan(),
            a.is_finite() => a.is_finite(),
            V::<S, $ty>::nan() => $ty::NAN,
            V::<S, $ty>::epsilon() => $ty::EPSILON,
            V::<S, $ty>::min_positive() => $ty::MIN_POSITIVE,
        }
    };
}

macro_rules! integer_cases {
    ($ty:ident) => {
        let edges: Vec<$ty> = edge_integers().into_iter().map(|x| x as $ty).collect();
        let pairs = &all_pairs(&edges);
        number_cases!($ty, pairs);
        cases! { $ty, pairs, |a, b|
            a.add(b) => a.wrapping_add(b),
            a.sub(b) => a.wrapping_sub(b),
            a.mul(b) => a.wrapping_mul(b),
            a.div(b) => (b != 0).then(|| a.wrapping_div(b)),
            a.rem(b) => (b != 0).then(|| a.wrapping_rem(b)),
            a.div_euclid(b) => (b != 0).then(|| a.wrapping_div_euclid(b)),
            a.rem_euclid(b) => (b != 0).then(|| a.wrapping_rem_euclid(b)),
            a.mul_add(b, a) => a.wrapping_mul(b).wrapping_add(a),
            a.min(b) => a.min(b),
            a.max(b) => a.max(b),
            a.neg() => a.wrapping_neg(),
            a.abs() => (a as i64).wrapping_abs() as $ty,
            a.signum() => (a as i64).signum() as $ty,
            a.and(b) => a & b,
            a.or(b) => a | b,
            a.xor(b) => a ^ b,
            a.not() => !a,
            a.shl(b) => a.wrapping_shl(b as u32),
            a.shr(b) => a.wrapping_shr(b as u32),
            a.floor() => a,
            a.sqrt() => (a as f64).sqrt() as $ty,
            a.is_nan() => false,
            a.is_finite() => true,
        }
    };
}

/// Threefry-2x32 with 13 rounds, as `V::uniform` documents it.
fn threefry(seed: u64, counter: u64) -> u32 {
    let (low, high) = (seed as u32, (seed >> 32) as u32);
    let key = [low, high, low ^ high ^ 0x1BD1_1BDA];
    let mut a = (counter as u32).wrapping_add(key[0]);
    let mut b = ((counter >> 32) as u32).wrapping_add(key[1]);
    for round in 0..13 {
        a = a.wrapping_add(b);
        b = b.rotate_left([13, 15, 26, 6, 17, 29, 16, 24][round % 8]) ^ a;
        if round % 4 == 3 {
            let n = round / 4 + 1;
            a = a.wrapping_add(key[n % 3]);
            b = b.wrapping_add(key[(n + 1) % 3]).wrapping_add(n as u32);
        }
    }
    a
}

at_every_level! {
    fn floats_match_rust<S>() {
        float_cases!(f32);
        float_cases!(f64);
    }

    fn integers_match_rust<S>() {
        integer_cases!(u8);
        integer_cases!(i32);
        integer_cases!(i64);
    }

    fn divisions_and_casts_are_exact_at_every_size<S>() {
        let sized = |index| noise(index) as i64 >> (noise(!index) % 64);
        let integers: Vec<_> = (0..1000).map(|i| (sized(i), sized(i + 1000))).collect();
        cases! { i64, &integers, |a, b|
            a.div(b) => a.checked_div(b),
            a.cast::<f32>() => a as f32,
            a.cast::<f64>() => a as f64,
            a.cast::<f64>().cast::<i64>() => a as f64 as i64,
        }
        let near_multiple = |&(a, b): &(i64, i64)| ((a >> 36) as f32 * (b as f32), b as f32);
        let floats: Vec<_> = integers.iter().map(near_multiple).collect();
        cases! { f32, &floats, |a, b| a.rem(b) => a % b, }
    }

    fn masks_match_rust<S>() {
        cases! { bool, &all_pairs(&[false, true]).repeat(5), |a, b|
            a.and(b) => a & b,
            a.or(b) => a | b,
            a.xor(b) => a ^ b,
            a.not() => !a,
            a.eq(b) => a == b,
            a.ne(b) => a != b,
            a.lt(b) => !a & b,
            a.ge(b) => a >= b,
            a.min(b) => a & b,
            a.max(b) => a | b,
            a.select(b, b.not()) => a == b,
            a.cast::<f32>() => a as u8 as f32,
            a.cast::<f64>() => a as u8 as f64,
            a.cast::<u8>() => a as u8,
            a.cast::<i32>() => a as i32,
            a.cast::<i64>() => a as i64,
            a.cast::<bool>() => a,
            V::<S, bool>::infinity() => true,
            V::<S, bool>::neg_infinity() => false,
        }
        for lane in 0..S::LANES {
            let one = V::<S, i64>::lanes_equal(5, 5 + lane as i64);
            assert_eq!(one.bits(), 1 << lane);
            assert!(one.any() && !one.not().all() && one.or(one.not()).all());
        }
        for index in [4, 5 + S::LANES as i64, 5 + (1 << 32), i64::MIN] {
            assert!(!V::<S, i64>::lanes_equal(5, index).any());
        }
    }

    fn lanes_are_in_order<S>() {
        let expected: Vec<i64> = (0..S::LANES as i64).map(|lane| (1 << 40) + lane).collect();
        let iota = V::<S, i64>::iota(1 << 40);
        assert_eq!(values(iota), expected);
        for (lane, &value) in expected.iter().enumerate() {
            assert_eq!(iota.lane(lane).get(), value);
            assert_eq!(iota.cast::<u8>().lane(lane).get(), lane as u8);
        }
        assert_eq!(values(V::<One, f32>::new(1.5).splat::<S>()), vec![1.5; S::LANES]);
        assert_eq!(values(vector::<S, i64>(&expected)), expected);
    }

    fn uniform_is_threefry<S>() {
        // The generator's published answer for a zero key and counter.
        assert_eq!(threefry(0, 0), 0x9d1c_5ec6);
        cases! { i64, &all_pairs(&edge_integers()), |seed, counter|
            V::uniform(seed, counter) =>
                (threefry(seed as u64, counter as u64) >> 8) as f32 / 16_777_216.0,
        }
    }
}
