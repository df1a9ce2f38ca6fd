use std::cmp::Ordering;

use super::*;
use crate::primitives::device::Kernels;
use crate::primitives::testing::{Array, assert_fits_registers, devices, random};

/// The standard library's stable sort. Only a NaN is unordered with itself.
fn model<T: PartialOrd>(keys: &[T], n: usize, descending: bool, k: usize) -> Vec<i64> {
    let is_nan = |key: &T| key.partial_cmp(key).is_none();
    let compare = |a: &T, b: &T| a.partial_cmp(b).unwrap_or_else(|| is_nan(a).cmp(&is_nan(b)));
    let direct = |order: Ordering| if descending { order.reverse() } else { order };
    let first_of_row = |row: &[T]| {
        let mut indices: Vec<_> = (0..n).collect();
        indices.sort_by(|&a, &b| direct(compare(&row[a], &row[b])));
        indices.into_iter().take(k).map(|index| index as i64)
    };
    keys.chunks(n.max(1)).flat_map(first_of_row).collect()
}

fn check<T: PartialOrd + Copy + Default>(
    gpu: Option<&Gpu>,
    dtype: DType,
    keys: &[T],
    n: usize,
    k: usize,
) {
    let rows = keys.len() / n;
    for descending in [false, true] {
        let expected = model(keys, n, descending, k);
        let case = format!("{dtype} [{rows}, {n}], k {k}, descending {descending}, on {gpu:?}");
        let (mut input, mut out) = (Array::input(gpu, keys), Array::<i64>::output(gpu, rows * k));
        // SAFETY: the arrays have these shapes.
        unsafe { order(gpu, input.address(), dtype, [rows, n], descending, k, out.address()) }
            .unwrap();
        assert!(out.into_vec() == expected, "{case}");

        // Only far longer rows take this way by themselves.
        if let Some(gpu) = gpu.filter(|_| rows < 10 && k > n / 2) {
            let mut result = Array::<i64>::output(Some(gpu), rows * k);
            let (keys, out) = (input.address(), result.address());
            // SAFETY: the arrays have these shapes.
            unsafe { cuda::by_digits(gpu, Order { keys, dtype, rows, n, descending, k, out }) }
                .unwrap();
            assert!(result.into_vec() == expected, "{case}, by digits");
        }
        for workers in [1, 5].into_iter().filter(|_| gpu.is_none()) {
            let mut result = Array::<i64>::output(None, rows * k);
            let (keys, out) = (input.address(), result.address());
            // SAFETY: the arrays have these shapes.
            unsafe { cpu::order(Order { keys, dtype, rows, n, descending, k, out }, workers) }
                .unwrap();
            assert!(result.into_vec() == expected, "{case}, {workers} workers");
        }
    }
}

/// Mostly ordinary numbers, with ties and every special value among them.
fn float(word: u64) -> f64 {
    let special = [0.0, -0.0, f64::NAN, -f64::NAN, f64::INFINITY, -f64::INFINITY, 1e-42, 1.0];
    let ordinary = (word >> 8) as i32 as f64 / 1e9;
    special.get(word as usize % 64).copied().unwrap_or(ordinary)
}

fn check_every_type(gpu: Option<&Gpu>, rows: usize, n: usize, k: usize) {
    let len = rows * n;
    let extreme =
        |word: u64| [i64::MIN, i64::MAX, word as i64, word as i8 as i64][word as usize >> 9 & 3];
    check(gpu, DType::F32, &random(len, |word| float(word) as f32), n, k);
    check(gpu, DType::F64, &random(len, float), n, k);
    check(gpu, DType::I32, &random(len, |word| (extreme(word) >> 32) as i32), n, k);
    check(gpu, DType::I64, &random(len, extreme), n, k);
    check(gpu, DType::U8, &random(len, |word| word as u8), n, k);
    check(gpu, DType::Bool, &random(len, |word| word % 2 == 0), n, k);
}

#[test]
fn every_type_sorts_stably() {
    for gpu in devices() {
        for (rows, n, k) in [(7, 20, 20), (2, 300, 300), (2, 300, 7), (1, 2100, 2100)] {
            check_every_type(gpu.as_deref(), rows, n, k);
        }
    }
}

#[test]
fn sizes_around_every_boundary_sort() {
    for gpu in devices() {
        for n in [1, 2, 3, 8, 47, 48, 49, 63, 64, 511, 512, 2048, 2049, 6200] {
            let keys = random(2 * n, |word| (word % 1000) as f32);
            for k in [1, 2, 17, n / 4, n / 2 + 1, n].into_iter().filter(|k| (1..=n).contains(k)) {
                check(gpu.as_deref(), DType::F32, &keys, n, k);
            }
        }
    }
}

#[test]
fn ordered_and_constant_rows_sort() {
    let patterns: [fn(i32) -> i32; 5] = [|at| at, |at| -at, |_| 7, |_| i32::MIN, |at| at % 32];
    for gpu in devices() {
        for (pattern, k) in
            patterns.into_iter().flat_map(|pattern| [(pattern, 10), (pattern, 4500)])
        {
            check(gpu.as_deref(), DType::I32, &(0..4500).map(pattern).collect::<Vec<_>>(), 4500, k);
        }
    }
}

#[test]
fn a_row_of_many_tiles_sorts() {
    for gpu in devices() {
        check(gpu.as_deref(), DType::F32, &random(17_001, |word| float(word) as f32), 17_001, 8400);
    }
}

#[test]
fn more_rows_than_a_grid_axis_holds_sort() {
    for gpu in devices() {
        check(gpu.as_deref(), DType::U8, &random(70_000 * 3, |word| word as u8), 3, 3);
    }
}

#[test]
fn long_rows_sort_on_any_number_of_threads() {
    for (rows, n, k) in [(1, 140_001, 140_001), (2, 70_000, 40_000), (2, 100_003, 300)] {
        check_every_type(None, rows, n, k);
    }
}

#[test]
fn nothing_to_do_touches_nothing_and_bad_calls_are_refused() {
    for gpu in devices() {
        // SAFETY: none of these calls has an element to read or write.
        let call = |dtype, shape, k| unsafe { order(gpu.as_deref(), 0, dtype, shape, false, k, 0) };
        for (shape, k) in [([0, 5], 5), ([5, 0], 0), ([5, 5], 0)] {
            assert_eq!(call(DType::F32, shape, k), Ok(()));
        }
        assert_eq!(call(DType::F32, [0, 3], 4), Err(PrimitiveError::TooFewElements { k: 4, n: 3 }));
        assert!(call(DType::F16, [0, 0], 0).unwrap_err().to_string().contains("f16"));
    }
}

#[test]
fn the_kernels_fit_in_registers() {
    for dtype in [DType::F32, DType::F64, DType::U8, DType::I32, DType::I64] {
        assert_fits_registers(Kernels { text: cuda::SOURCE, dtype }, 4);
    }
}
