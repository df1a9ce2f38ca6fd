//! What kernels ask of the device: launches, waits, atomics and sectors.

use opsmith::{Float, Rank, Result, Tensor, bf16, ops};
use opsmith_sim::Counters;

use crate::compare::sim;
use crate::samples::*;

fn random<T: Float, S: opsmith::Shape>(shape: S) -> Tensor<T, S::Rank> {
    Tensor::randn(shape, 1, &sim()).unwrap().tracked()
}

fn counted<T>(work: impl FnOnce() -> Result<T>) -> (T, Counters) {
    opsmith_sim::reset_counters();
    (work().unwrap(), opsmith_sim::counters())
}

/// Each direction touches `large` tensors of `bytes` or more, each about once.
#[track_caller]
fn assert_lean<T: Float, R: Rank>(
    large: [usize; 2],
    most_backward_launches: u64,
    forward: impl FnOnce() -> Result<Tensor<T, R>>,
) {
    let (out, there) = counted(forward);
    let seed = out.ones_like().unwrap();
    let (_, back) = counted(|| out.backward_with(&seed));
    assert_eq!(there.launches, 1);
    assert!((1..=most_backward_launches).contains(&back.launches), "{} launches", back.launches);

    let bytes = (out.len() * size_of::<T>()) as u64;
    for (counters, large) in [there, back].iter().zip(large) {
        assert_eq!((counters.host_syncs, counters.atomics, counters.bank_conflicts), (0, 0, 0));
        let buffers = counters.buffers.iter().filter(|buffer| buffer.size >= bytes / 2);
        let sectors: u64 = buffers.map(|buffer| buffer.sectors()).sum();
        let ratio = sectors as f64 / (large as u64 * bytes / opsmith_sim::SECTOR_BYTES) as f64;
        assert!((1.0..=1.15).contains(&ratio), "{ratio} times the least: {counters:?}");
    }
}

#[track_caller]
fn assert_one_pass(counters: &Counters) {
    let largest = counters.buffers.iter().map(|buffer| buffer.size).max().unwrap();
    for buffer in counters.buffers.iter().filter(|buffer| buffer.size == largest) {
        assert_eq!(buffer.sectors(), buffer.least_sectors(), "{counters:?}");
    }
}

#[test]
fn swiglu_is_lean() {
    let (gate, up) = (random::<f32, _>([64, 1000]), random([64, 1000]));
    assert_lean([3, 5], 1, || ops::swiglu(&gate, &up));
    let (gate, up) = (random::<bf16, _>([64, 1001]), random([64, 1001]));
    assert_lean([3, 5], 1, || ops::swiglu(&gate, &up));
}

#[test]
fn softmax_is_lean_along_rows_and_columns() {
    for (shape, axis) in [([512, 64], 1), ([128, 1000], 1), ([16, 8192], 1), ([200, 512], 0)] {
        let x = random::<f32, _>(shape);
        assert_lean([2, 3], 1, || ops::softmax(&x, axis));
    }
}

#[test]
fn layer_norm_is_lean() {
    for shape in [[1024, 64], [256, 768], [128, 4096]] {
        let (x, weight, bias) = (random::<f32, _>(shape), random([shape[1]]), random([shape[1]]));
        assert_lean([2, 3], 2, || ops::layer_norm(&x, &weight, &bias, 1e-5));
    }
}

#[test]
fn boxes_move_in_whole_sectors() {
    let boxes = random::<f32, _>([4096, 4]);
    assert_lean([2, 2], 1, || to_corners(&boxes));

    let out = box_distance(&boxes, &random([4096, 4])).unwrap();
    let seed = out.ones_like().unwrap();
    assert_one_pass(&counted(|| out.backward_with(&seed)).1);
}

#[test]
fn the_backward_of_a_reduction_is_coalesced_along_any_axis() {
    for axis in [0, 1] {
        let out = greatest(&random::<f32, _>([128, 256]), axis).unwrap().0;
        let seed = out.ones_like().unwrap();
        assert_one_pass(&counted(|| out.backward_with(&seed)).1);
    }
}

#[test]
fn a_transposition_fills_sectors_on_both_sides() {
    let x = random::<f32, _>([2, 64, 200]);
    assert_one_pass(&counted(|| channels_last(&x)).1);
}

#[test]
fn few_long_rows_are_split_and_still_read_once() {
    for shape in [[1, 1 << 18, 1], [1, 1 << 13, 32]] {
        let x = random::<f32, _>(shape).detach();
        let (_, counters) = counted(|| total(&x, 1));
        assert_eq!((counters.launches, counters.atomics), (2, 0));
        assert!(counters.sectors() as f64 <= 1.05 * f64::from(1 << 15), "{counters:?}");
    }
}

#[test]
fn a_deterministic_scatter_of_single_elements_keeps_all_threads_busy() {
    let device = sim().deterministic();
    let terms = Tensor::<f32, _>::randn([8192, 1], 1, &device).unwrap();
    let index = Tensor::from_vec((0..8192).map(|at| at * at % 100).collect(), [8192], &device);
    let (x, index) = (Tensor::zeros([100, 1], &device).unwrap(), index.unwrap());
    // A block that took all the terms would have one instruction for each.
    opsmith_sim::set_step_limit(8192);
    let (_, counters) = counted(|| add_rows(&x, &index, &terms));
    assert!(counters.launches <= 4 && counters.atomics <= 3 * 8192, "{counters:?}");
}

#[test]
fn half_weight_gradients_are_rounded_where_they_are_summed() {
    let (x, weight, bias) = (random::<bf16, _>([512, 256]), random([256]), random([256]));
    assert_lean([2, 3], 2, || layer_norm(&x, &weight, &bias, 1e-5));
}

#[test]
fn the_gradient_of_a_stretched_operand_is_summed_along_its_runs() {
    for shape in [[4, 64, 256], [1, 2, 40_000]] {
        let out = product(&random::<f32, _>(shape), &random([1, shape[1], 1])).unwrap();
        let seed = out.ones_like().unwrap();
        assert_one_pass(&counted(|| out.backward_with(&seed)).1);
    }
}

#[test]
fn neighbouring_threads_take_neighbouring_windows() {
    let x = random::<f32, _>([4, 4100]).detach();
    let (_, counters) = counted(|| window_peaks(&x, 5));
    // Each of the five reads and the write goes along the rows, and may straddle a sector.
    let pass = (x.len() * 4) as u64 / opsmith_sim::SECTOR_BYTES;
    assert!(counters.sectors() <= 8 * pass, "{} passes", counters.sectors() / pass);
}

#[test]
fn a_threads_own_tensor_is_interleaved_with_its_neighbours() {
    let x = Tensor::from_fn([40, 512], &sim(), |at| (at / 512 % 3) as i64).unwrap();
    // The first fits in shared memory.
    for bins in [32, 1000] {
        let (most, counters) = counted(|| commonest_count(&x, bins));
        assert_eq!((most.to_vec().unwrap(), counters.bank_conflicts), (vec![14; 512], 0));
        assert!(counters.sectors() <= 512 * (bins as u64 + 8 * 40) / 8, "{counters:?}");
    }
}
