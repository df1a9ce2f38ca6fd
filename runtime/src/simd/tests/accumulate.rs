//! Reductions.

use super::{noise, same, values, vector};
use crate::simd::{All, ArgMax, ArgMin, Lane, Max, Min, One, Prod, Simd, Sum, V};

/// The position of the first NaN, or else of the first item that no other beats.
fn winner<C: PartialOrd + Copy>(items: &[(usize, C)], beats: fn(&C, &C) -> bool) -> (usize, C) {
    let nan = items.iter().find(|(_, value)| value.partial_cmp(value).is_none());
    let best = items.iter().reduce(|best, item| if beats(&item.1, &best.1) { item } else { best });
    *nan.or(best).unwrap()
}

/// Reduces `data`, whose sums and products are exact in any order, skipping what `active` rejects.
fn check<S: Simd, C: Lane + PartialOrd>(data: &[C], active: fn(usize) -> bool) {
    const START: i64 = 1 << 40;
    let (mut sum, mut prod) = (Sum::<S, C>::new(), Prod::new());
    let (mut max, mut min) = (Max::<S, C>::new(), Min::<S, C>::new());
    let (mut arg_max, mut arg_min) = (ArgMax::<S, C>::new(), ArgMin::<S, C>::new());
    for start in (0..data.len()).step_by(S::LANES) {
        let lanes: Vec<_> =
            (start..start + S::LANES).map(|i| i < data.len() && active(i)).collect();
        let (value, mask) = (vector(&data[start..]), vector::<S, bool>(&lanes));
        sum.push(value, mask);
        prod.push(value, mask);
        max.push(value, mask);
        min.push(value, mask);
        arg_max.push(value, START + start as i64, mask);
        arg_min.push(value, START + start as i64, mask);
    }

    // `None` stands for all lanes together.
    for lane in (0..S::LANES).map(Some).chain([None]) {
        let wanted = |i: usize| active(i) && lane.is_none_or(|lane| i % S::LANES == lane);
        let items: Vec<_> =
            data.iter().copied().enumerate().filter(|item| wanted(item.0)).collect();
        macro_rules! expect {
            ($accumulator:ident, $expected:expr) => {
                let result = match lane {
                    Some(lane) => values($accumulator.lanes())[lane],
                    None => $accumulator.across().get(),
                };
                let name = stringify!($accumulator);
                assert!(same(&result, &$expected), "{name} in {lane:?} of {items:?} is {result:?}");
            };
        }
        let scalars = || items.iter().map(|item| V::<One, C>::new(item.1));
        expect!(sum, scalars().fold(V::int(0), V::add).get());
        expect!(prod, scalars().fold(V::int(1), V::mul).get());
        if items.is_empty() {
            expect!(max, V::<One, C>::neg_infinity().get());
            expect!(arg_min, 0);
            continue;
        }
        let (greatest, least) = (winner(&items, C::gt), winner(&items, C::lt));
        expect!(max, greatest.1);
        expect!(min, least.1);
        expect!(arg_max, START + (greatest.0 - lane.unwrap_or(0)) as i64);
        expect!(arg_min, START + (least.0 - lane.unwrap_or(0)) as i64);
    }
}

fn check_type<S: Simd, C: Lane + PartialOrd>() {
    let choices = if C::DTYPE == crate::DType::Bool { [0, 1, 1, 0] } else { [-2, -1, 1, 2] };
    let (least, greatest) = (V::<One, C>::neg_infinity().get(), V::<One, C>::infinity().get());
    for length in [0, 1, 5, 16, 21, 70] {
        let mixed: Vec<C> = (0..length)
            .map(|i| C::from_i64(choices[noise((i + length) as u64) as usize % 4]))
            .collect();
        let mut cases = vec![vec![least; length], vec![greatest; length], mixed.clone()];
        for special in [C::from_f64(f64::NAN), least, greatest] {
            for first in [0, 3, 11, 20] {
                let planted =
                    |(i, &x)| if i >= first && (i - first) % 13 == 0 { special } else { x };
                cases.push(mixed.iter().enumerate().map(planted).collect());
            }
        }
        for data in &cases {
            check::<S, C>(data, |_| true);
            check::<S, C>(data, |i| i % 3 != 0);
        }
    }
}

fn long_sum<S: Simd>(pushes: usize, term: impl Fn(usize) -> f32) -> f32 {
    let mut sum = Sum::<S, f32>::new();
    for index in 0..pushes {
        sum.push(V::repeat(term(index)), All);
    }
    sum.across().get()
}

at_every_level! {
    fn reductions_match_scalar_loops<S>() {
        check_type::<S, f32>();
        check_type::<S, f64>();
        check_type::<S, u8>();
        check_type::<S, i32>();
        check_type::<S, i64>();
        check_type::<S, bool>();
    }

    fn long_sums_stay_accurate<S>() {
        // Equal terms round the same way each time: a plain sum of these is off by 1%.
        let exact = 0.1f32 as f64 * 1e6 * S::LANES as f64;
        let sum = long_sum::<S>(1_000_000, |_| 0.1);
        assert!((sum as f64 / exact - 1.0).abs() < 1e-6, "{sum} is not {exact}");
    }

    fn long_sums_keep_infinities<S>() {
        let planted = |a, b| long_sum::<S>(2000, move |i| match i { 7 => a, 900 => b, _ => 1.0 });
        assert_eq!(planted(f32::INFINITY, 1.0), f32::INFINITY);
        assert_eq!(planted(-3e38, -3e38), f32::NEG_INFINITY);
        assert!(planted(f32::INFINITY, f32::NEG_INFINITY).is_nan());
        assert!(planted(f32::NAN, 1.0).is_nan());
    }
}
