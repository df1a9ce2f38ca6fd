//! `match` and the patterns that may fail choose what Rust's do.

use opsmith::prelude::*;
use opsmith::testing::{Failure, OpCheck, devices};
use opsmith::{Arguments, DType};

/// Each body runs as an op and as Rust, on every pair of some small numbers.
macro_rules! against_rust {
    ($($name:ident: |$a:ident, $b:ident| $body:expr;)*) => {$(
        mod $name {
            use super::*;

            #[op]
            fn table(values: Tensor<i64, N>) -> Tensor<i64, N, N> {
                tensor(|n: N, m: N| {
                    let ($a, $b) = (values[n], values[m]);
                    $body
                })
            }

            #[test]
            fn agrees() {
                let values: Vec<i64> = (-3..8).chain([i64::MAX]).collect();
                let rust = |$a: i64, $b: i64| -> i64 { $body };
                let pairs = values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b)));
                let expected: Vec<_> = pairs.map(|(a, b)| rust(a, b)).collect();
                for device in devices() {
                    let values = Tensor::from_slice(&values, [values.len()], &device).unwrap();
                    assert_eq!(table(&values).unwrap().to_vec().unwrap(), expected, "on {device}");
                }
            }
        }
    )*};
}

against_rust! {
    numbers: |a, b| {
        const THREE: i64 = 3;
        match a {
            ..=-3 => 1,
            -2 | 0 | THREE => 2,
            small @ 1..3 if small > b => 10 * small,
            other if other == b => 3,
            i64::MAX => 4,
            6.. => 5,
            other => 100 + other,
        }
    };
    tuples_and_arrays: |a, b| match (a > 0, [a % 3, b % 2, b]) {
        (true, [0, ..]) => 1,
        (_, [.., last @ (2 | 5)]) => 10 * last,
        (false, [_, 0, _] | [-1, ..]) => 2,
        (true, _) => 3,
        (false, [first, ..]) => 100 + first,
    };
    options: |a, b| match ((a % 2 == 0).then_some(a), (b > 1).then_some(b > 4)) {
        (Some(0), _) => 1,
        (Some(even), Some(true)) => 10 * even,
        (None, Some(false)) | (Some(_), None) => 2,
        (_, Some(is_large)) => 3 + is_large as i64,
        (None, None) => 5,
    };
    bound_in_alternatives: |a, b| {
        match ((a > 2).then_some(a), (b > 2).then_some(b)) {
            (Some(only), None) | (None, Some(only)) => only,
            _ => -1,
        }
    };
    guards_do_not_run_early: |a, b| match b {
        0 => 0,
        _ if a % b == 0 => 1,
        1..=4 if 100 / b > 30 => 2,
        _ => 3,
    };
    exits_and_assignments: |a, b| {
        let mut total = 0;
        for step in 0..a.min(9) {
            let weight = match (step + b % 5) % 4 {
                0 => continue,
                3 if step > 2 => break,
                1 => {
                    total += 100;
                    1
                }
                rest => rest,
            };
            total += weight * step;
        }
        total
    };
    conditions: |a, b| {
        if let (1..=3, Some(half @ 2..)) = (a, (b % 2 == 0).then_some(b / 2)) {
            half
        } else {
            let pick = |value: i64| {
                let (-1 | 5) = value else { return 7 };
                8
            };
            pick(a)
        }
    };
}

#[op]
fn padded<T: Float>(x: Tensor<T, N>, bias: Option<Tensor<T, N>>, mode: i64) -> Tensor<T, N> {
    tensor(|n: N| {
        let next = match (x.get([n + 2]), mode) {
            (Some(inside), _) => inside * x[n],
            (None, 0) => 0.0,
            (None, _) => x[N - 1],
        };
        match bias {
            None => next,
            Some(bias) => next + bias[n].powi(2),
        }
    })
}

#[test]
fn an_arm_reads_only_what_is_present() {
    for device in devices() {
        let x = Tensor::from_slice(&[1.0_f32, 2.0, 3.0, 4.0], [4], &device).unwrap();
        assert_eq!(padded(&x, None, 0).unwrap().to_vec().unwrap(), [3.0, 8.0, 0.0, 0.0]);
        assert_eq!(padded(&x, Some(&x), 1).unwrap().to_vec().unwrap(), [4.0, 12.0, 13.0, 20.0]);
    }
}

#[test]
fn gradients_follow_the_arm() -> Result<(), Failure> {
    OpCheck::new(padded::dynamic()).dtypes(&[DType::F64]).run(|sample| {
        let shape = sample.sizes::<1>();
        Arguments::new()
            .input("x", sample.uniform(shape, -1.0..1.0))
            .input("bias", sample.uniform(shape, -1.0..1.0))
            .attribute("mode", 1)
    })
}
