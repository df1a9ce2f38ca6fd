//! The methods of integers give what Rust's do.

use opsmith::prelude::*;
use opsmith::testing::devices;

macro_rules! against_rust {
    ($test:ident, $op:ident, $ty:ident) => {
        #[op]
        fn $op(a: Tensor<$ty, N>) -> Tensor<i64, N, N, 12> {
            tensor(|n: N, m: N| {
                let (a, b) = (a[n], a[m]);
                let checked =
                    [a.checked_add(b), a.checked_mul(b), a.checked_div(b), a.checked_rem(b)];
                let [sum, product, quotient, rest] =
                    checked.map(|it| it.map_or(77, |it| it as i64));
                [
                    sum,
                    product,
                    quotient,
                    rest,
                    a.saturating_add(b) as i64,
                    a.saturating_mul(b) as i64,
                    a.count_ones(),
                    a.count_zeros(),
                    a.leading_zeros(),
                    a.trailing_zeros(),
                    a.max(1).ilog2(),
                    a.max(0).isqrt() as i64,
                ]
            })
        }

        #[test]
        fn $test() {
            let root = $ty::MAX.isqrt();
            let near = [0, 1, -1_i64 as $ty, 2, 12, root, root + 1, root * root - 1, root * root];
            let values = [&near[..], &[$ty::MIN, $ty::MIN + 1, $ty::MAX]].concat();
            let row = |a: $ty, b: $ty| {
                let checked =
                    [a.checked_add(b), a.checked_mul(b), a.checked_div(b), a.checked_rem(b)];
                let saturated = [a.saturating_add(b), a.saturating_mul(b)].map(i64::from);
                let counts =
                    [a.count_ones(), a.count_zeros(), a.leading_zeros(), a.trailing_zeros()];
                let positive = a.clamp(1, $ty::MAX);
                let roots = [positive.ilog2().into(), if a < 1 { 0 } else { a.isqrt().into() }];
                [
                    &checked.map(|it| it.map_or(77, i64::from))[..],
                    &saturated,
                    &counts.map(i64::from),
                    &roots,
                ]
                .concat()
            };
            let expected: Vec<_> =
                values.iter().flat_map(|&a| values.iter().flat_map(move |&b| row(a, b))).collect();
            for device in devices() {
                let a = Tensor::from_slice(&values, [values.len()], &device).unwrap();
                assert_eq!($op(&a).unwrap().to_vec().unwrap(), expected, "on {device}");
            }
        }
    };
}

against_rust!(bytes, of_u8, u8);
against_rust!(words, of_i32, i32);
against_rust!(long_words, of_i64, i64);

/// The Walsh-Hadamard transform, after padding with zeros.
#[op]
fn hadamard(x: Tensor<f32, N>) -> Tensor<f32, P> {
    dim!(P = N.next_power_of_two());
    require!(P.is_power_of_two(), "{P} is no power of two");
    let mut y = tensor(|p: P| x.get(p).unwrap_or(0.0));
    for stage in 0..P.ilog2() {
        let bit = 1 << stage;
        y = tensor(|p: P| y[p ^ bit] + if p & bit == 0 { y[p] } else { -y[p] });
    }
    y
}

#[test]
fn sizes_have_them_too() {
    for device in devices() {
        let x = Tensor::from_slice(&[1.0_f32, 2.0, 4.0], [3], &device).unwrap().tracked();
        let y = hadamard(&x).unwrap();
        assert_eq!(y.to_vec().unwrap(), [7.0, 3.0, -1.0, -5.0]);
        let gradient = y.sum_all().unwrap().backward().unwrap().of(&x).unwrap();
        assert_eq!(gradient.to_vec().unwrap(), [4.0, 0.0, 0.0]);
    }
}

#[op]
fn powers(bases: Tensor<i32, N>, exponents: Tensor<i64, M>) -> Tensor<i32, N, M> {
    tensor(|n: N, m: M| bases[n].pow(exponents[m]))
}

#[test]
fn a_power_wraps_and_refuses_a_negative_exponent() {
    let (bases, exponents) = ([0, 1, -1, 2, -3, i32::MAX], [0, 1, 2, 5, 31, 32, 1 << 31, u32::MAX]);
    let expected = bases.map(|base| exponents.map(|it| base.wrapping_pow(it))).concat();
    for device in devices() {
        let bases = Tensor::from_slice(&bases, [6], &device).unwrap();
        let exponents = Tensor::from_slice(&exponents.map(i64::from), [8], &device).unwrap();
        assert_eq!(powers(&bases, &exponents).unwrap().to_vec().unwrap(), expected);
        let negative = Tensor::from_slice(&[2_i64, -1], [2], &device).unwrap();
        let error = powers(&bases, &negative).unwrap_err().to_string();
        assert!(error.contains("exponent is in 0..2^32, but this is -1"), "{error}");
    }
}
