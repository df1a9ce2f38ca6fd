use super::*;
use crate::primitives::device::Kernels;
use crate::primitives::testing::{Array, assert_fits_registers, devices, random};

fn model<T: Copy>(
    values: &[T],
    [_, n, inner]: [usize; 3],
    reverse: bool,
    add: fn(T, T) -> T,
) -> Vec<T> {
    let mut sums = values.to_vec();
    for slab in sums.chunks_mut(n * inner) {
        for step in 1..n {
            let (to, from) = if reverse { (n - 1 - step, n - step) } else { (step, step - 1) };
            for column in 0..inner {
                slab[to * inner + column] =
                    add(slab[from * inner + column], slab[to * inner + column]);
            }
        }
    }
    sums
}

fn run<T: Copy + Default>(
    gpu: Option<&Gpu>,
    dtype: DType,
    values: &[T],
    shape: [usize; 3],
    reverse: bool,
) -> Vec<T> {
    let (mut input, mut out) = (Array::input(gpu, values), Array::output(gpu, values.len()));
    // SAFETY: the arrays have this shape.
    unsafe { prefix_sum(gpu, input.address(), dtype, shape, reverse, out.address()) }.unwrap();
    out.into_vec()
}

fn check<T: Copy + Default + PartialEq>(
    dtype: DType,
    shape: [usize; 3],
    make: fn(u64) -> T,
    add: fn(T, T) -> T,
) {
    let values = random(shape.iter().product(), make);
    for gpu in devices() {
        for reverse in [false, true] {
            let sums = run(gpu.as_deref(), dtype, &values, shape, reverse);
            assert!(
                sums == model(&values, shape, reverse, add),
                "{dtype} {shape:?} {reverse} {gpu:?}"
            );
        }
    }
}

#[test]
fn every_type_sums_and_integers_wrap() {
    for shape in [[3, 20, 1], [1, 3500, 1], [2, 300, 9]] {
        // Small whole numbers sum exactly in any order.
        check(DType::F32, shape, |word| f32::from(word as i8), |a, b| a + b);
        check(DType::F64, shape, |word| f64::from(word as i32), |a, b| a + b);
        check(DType::U8, shape, |word| word as u8, u8::wrapping_add);
        check(DType::I32, shape, |word| word as i32, i32::wrapping_add);
        check(DType::I64, shape, |word| word as i64, i64::wrapping_add);
    }
}

#[test]
fn shapes_around_every_boundary_sum() {
    let narrow = [[1, 1, 1], [2, 1024, 1], [2, 1025, 3], [70_000, 2, 1], [1, 100_000, 1]];
    for shape in narrow.into_iter().chain([
        [1, 2100, 4],
        [3, 9, 2],
        [2, 3, 513],
        [1, 128, 8],
        [1, 16_500, 8],
    ]) {
        check(DType::I32, shape, |word| word as i32, i32::wrapping_add);
    }
}

#[test]
fn the_bits_do_not_depend_on_the_thread_count() {
    for (shape, reverse) in [([1, 50_000, 1], false), ([3, 5000, 1], true), ([1, 2100, 515], true)]
    {
        let [outer, n, inner] = shape;
        let mut input =
            Array::input(None, &random(outer * n * inner, |word| word as i64 as f64 / 7.0));
        let mut with = |workers| {
            let mut result = Array::<u64>::output(None, outer * n * inner);
            let (values, out) = (input.address(), result.address());
            let call = PrefixSum { values, dtype: DType::F64, outer, n, inner, reverse, out };
            // SAFETY: the arrays have this shape.
            unsafe { cpu::prefix_sum(call, workers) }.unwrap();
            result.into_vec()
        };
        assert!(with(1) == with(2) && with(1) == with(7), "{shape:?}");
    }
}

#[test]
fn error_grows_slowly() {
    // One f32 accumulator is off by a part in a thousand here.
    let n = 200_000;
    for gpu in devices() {
        let sums = run(gpu.as_deref(), DType::F32, &vec![0.1_f32; n], [1, n, 1], false);
        for (at, sum) in sums.into_iter().enumerate() {
            let exact = f64::from(0.1_f32) * (at + 1) as f64;
            assert!((f64::from(sum) / exact - 1.0).abs() < 2e-6, "{sum} at {at} on {gpu:?}");
        }
    }
}

#[test]
fn an_infinity_affects_only_what_follows_it() {
    let mut values = vec![1.0_f32; 3000];
    values[1500] = f32::INFINITY;
    for gpu in devices() {
        let sums = run(gpu.as_deref(), DType::F32, &values, [1, 3000, 1], false);
        assert!(sums == model(&values, [1, 3000, 1], false, |a, b| a + b));
    }
}

#[test]
fn nothing_to_do_touches_nothing_and_other_types_are_refused() {
    for gpu in devices() {
        // SAFETY: none of these calls has an element to read or write.
        let call = |dtype, shape| unsafe { prefix_sum(gpu.as_deref(), 0, dtype, shape, false, 0) };
        for shape in [[0, 2, 2], [2, 0, 2], [2, 2, 0]] {
            assert_eq!(call(DType::F32, shape), Ok(()));
        }
        assert!(call(DType::Bool, [0; 3]).unwrap_err().to_string().contains("bool"));
    }
}

#[test]
fn the_kernels_fit_in_registers() {
    for dtype in [DType::F32, DType::F64, DType::U8, DType::I32, DType::I64] {
        assert_fits_registers(Kernels { text: cuda::SOURCE, dtype }, 4);
    }
}
