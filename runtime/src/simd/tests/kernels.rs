//! Kernels as they are generated: loops, run through their entry points.

use std::marker::PhantomData;

use crate::__private::simd::*;
use crate::{Element, f16};

/// A softmax over `start..end`, from the first argument to the second.
struct Softmax<T>(PhantomData<T>);

impl<T: Element> Kernel for Softmax<T> {
    #[inline(always)]
    unsafe fn run<S: Simd>(args: *const u64, task: &Task) {
        // SAFETY: both arguments are buffers that cover the task.
        unsafe {
            let (x, y) = (*args as *const T, *args.add(1) as *mut T);
            let (mut max, mut sum) = (Max::<S, T::Compute>::new(), Sum::<S, T::Compute>::new());
            lanes!(S, task.start..task.end, |i, active| {
                max.push(V::load(x.offset(i as isize), active), active);
            });
            let max = max.across().splat::<S>();
            lanes_once!(S, task.start..task.end, |i, active| {
                sum.push(V::load(x.offset(i as isize), active).sub(max).exp(), active);
            });
            let sum = sum.across().splat::<S>();
            lanes!(S, task.start..task.end, |i, active| {
                let power = V::load(x.offset(i as isize), active).sub(max).exp();
                power.div(sum).store(y.offset(i as isize), active);
            });
        }
    }
}

fn check_softmax<T: Element>(encode: fn(f32) -> T, decode: fn(T) -> f32, tolerance: f32) {
    let x: Vec<T> = (0..50).map(|i| encode((i % 7) as f32 - 9.0)).collect();
    for kernel in [CpuKernel::of::<Softmax<T>>(), CpuKernel::portable::<Softmax<T>>()] {
        for (&level, end) in
            SimdLevel::available().iter().flat_map(|l| (0..50).map(move |n| (l, n)))
        {
            let mut y = vec![encode(-1.0); 50];
            let args = [x.as_ptr() as u64, y.as_mut_ptr() as u64];
            let task = Task { start: 2, end: end as i64, scratch: std::ptr::null_mut() };
            // SAFETY: the level is available and the buffers cover the task.
            unsafe { kernel.at(level)(args.as_ptr(), &task) };
            let total: f32 = (2..end).map(|i| decode(x[i]).exp()).sum();
            for i in 0..50 {
                let expected =
                    if (2..end).contains(&i) { decode(x[i]).exp() / total } else { -1.0 };
                assert!((decode(y[i]) - expected).abs() < tolerance, "{level}: {i} of {end}");
            }
        }
    }
}

#[test]
fn a_generic_kernel_runs_at_every_level() {
    check_softmax::<f32>(|x| x, |x| x, 1e-6);
    check_softmax::<f16>(f16::from_f32, f16::to_f32, 1e-3);
}

#[test]
#[cfg(not(opsmith_native_only))]
fn each_level_has_its_own_entry_point() {
    struct CountLanes;
    impl Kernel for CountLanes {
        #[inline(always)]
        unsafe fn run<S: Simd>(_: *const u64, task: &Task) {
            // SAFETY: the scratch has a byte.
            unsafe { *task.scratch = S::LANES as u8 };
        }
    }
    const KERNEL: CpuKernel = CpuKernel::of::<CountLanes>();
    for &level in SimdLevel::available() {
        let mut lanes = 0;
        let task = Task { start: 0, end: 0, scratch: &raw mut lanes };
        // SAFETY: the level is available.
        unsafe { KERNEL.at(level)(std::ptr::null(), &task) };
        assert_eq!(lanes as usize, level.lanes());
    }
}

at_every_level! {
    fn loops_visit_each_position_once<S>() {
        for (start, end) in [(0, 0), (5, 2), (0, i64::MIN), (-3, 1), (0, 32), (7, 60)] {
            let (mut split, mut once) = (Vec::new(), Vec::new());
            let positions = |i, mask: V<S, bool>| i..i + mask.bits().count_ones() as i64;
            lanes!(S, start..end, |i, active| split.extend(positions(i, active.mask())));
            lanes_once!(S, start..end, |i, active| once.extend(positions(i, active.mask())));
            let expected: Vec<i64> = (start..end).collect();
            assert_eq!((&split, &once), (&expected, &expected));
            for head in 0..S::LANES as i64 {
                let (mut split, mut once) = (Vec::new(), Vec::new());
                lanes!(S, start..end, head = head, |i, active| split.extend(positions(i, active.mask())));
                lanes_once!(S, start..end, head = head, |i, active| once.extend(positions(i, active.mask())));
                assert_eq!((&split, &once), (&expected, &expected));
            }
        }
    }

    fn a_transpose_moves_each_element_and_no_other<S>() {
        let sizes = super::all_pairs(&[0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 21, 64, 150, 257]);
        for ((rows, columns), gap) in sizes.into_iter().flat_map(|it| [(it, 0), (it, 3)]) {
            let (from_pitch, to_pitch) = (columns + gap, rows + gap);
            let mut from: Vec<f32> = (0..rows * from_pitch).map(|at| at as f32).collect();
            let mut to = vec![-1.0_f32; columns * to_pitch];
            let rows_of = |data: &mut [f32], pitch| [data.as_mut_ptr(), data.as_mut_ptr().wrapping_add(pitch)];
            let sides = (rows_of(&mut from, from_pitch), rows_of(&mut to, to_pitch));
            // SAFETY: both vectors have that many rows of that pitch.
            unsafe { crate::simd::transpose::<S, _, _>(sides.0, sides.1, rows as i64, columns as i64) };
            for (at, &value) in to.iter().enumerate() {
                let (column, row) = (at / to_pitch, at % to_pitch);
                assert_eq!(value, if row < rows { from[row * from_pitch + column] } else { -1.0 });
            }
        }
    }
}
