//! Pools, samplers and RoI pooling.

use opsmith::prelude::*;
use opsmith::testing::{Input, Sample, assert_close, devices};
use opsmith::{Arguments, Result, ops};

use crate::refusals::assert_refused;
use crate::vector;

type Given = Arguments<Input>;

pub fn images(s: &mut Sample) -> Given {
    let [c, h, w] = s.sizes();
    Given::new().input("x", s.uniform([2, c, h, w], 0.0..99.0))
}

pub fn windows(s: &mut Sample) -> Given {
    images(s).attribute("kernel", "3,2").attribute("stride", "2,1").attribute("padding", "1,1")
}

/// Points that half types hold exactly, none of them on a pixel's centre, and some outside.
pub fn grids(s: &mut Sample) -> Given {
    let [c, q] = s.sizes();
    let grid = Input::from_fn([2, 3, q, 2], |_| (s.number(-40.0..40.0).floor() + 0.5) / 32.0);
    let given = Given::new().input("x", s.normal([2, c, 4, 8])).input("grid", grid);
    given.attribute("align_corners", false)
}

pub fn groups(s: &mut Sample) -> Given {
    let [c, n, m] = s.sizes();
    let given = Given::new().input("features", s.uniform([2, c, n], 0.0..99.0));
    given.input("index", s.indices([2, m, 3], n))
}

/// Boxes of two images, with whole corners and a width and height of up to `longest`.
fn boxes(s: &mut Sample, count: usize, longest: f64) -> Given {
    let mut corners = Vec::new();
    for _ in 0..count {
        let [x, y, width, height] =
            [-3.0, -3.0, 0.0, 0.0].map(|low| s.number(low..longest).floor());
        corners.extend([x, y, x + width, y + height]);
    }
    let given = Given::new().input("boxes", Input::from_fn([count, 4], |at| corners[at]));
    given.input("batch", s.indices([count], 2)).attribute("output_size", "2,4")
}

pub fn regions(s: &mut Sample) -> Given {
    let [c, k] = s.sizes();
    let given = boxes(s, k, 14.0).input("x", s.normal([2, c, 5, 7]));
    given.attribute("spatial_scale", 0.5).attribute("sampling_ratio", 0).attribute("aligned", true)
}

pub fn pyramid(s: &mut Sample) -> Given {
    let [c, k] = s.sizes();
    let given = boxes(s, k, 125.0).list("features", [9, 5, 2].map(|h| s.normal([2, c, h, h + 1])));
    given.attribute("first_level", 1).attribute("sampling_ratio", 2).attribute("aligned", false)
}

fn wavy(shape: [usize; 4], device: &Device) -> Result<Tensor<f32, Rank4>> {
    let values: Vec<_> =
        (0..shape.iter().product()).map(|at: usize| (at as f32 * 0.7).sin()).collect();
    Tensor::from_slice(&values, shape, device)
}

#[test]
fn a_senseless_window_is_named() -> Result<()> {
    let x = wavy([1, 1, 4, 4], &Device::cpu())?;
    let pool = |kernel, stride, padding| ops::max_pool2d(&x, kernel, stride, padding);
    assert_refused(pool([0, 2], [1, 1], [0, 0]), &["max_pool2d", "`kernel` is 0"]);
    assert_refused(pool([2, 2], [1, 0], [0, 0]), &["`stride` is 0"]);
    assert_refused(pool([3, 3], [1, 1], [1, 2]), &["`padding` 2", "`kernel` 3"]);
    assert_refused(pool([7, 3], [1, 1], [1, 1]), &["`kernel` 7", "size 4"]);
    assert_refused(ops::upsample_nearest2d(&x, [2, 0]), &["upsample_nearest2d", "`scale`"]);
    assert_refused(ops::upsample_nearest2d(&x, [1 << 62, 1]), &["upsample_nearest2d", "scale"]);
    Ok(())
}

/// One plane takes the lanes across windows, and nine take them across the planes.
#[test]
fn the_first_of_equals_wins_a_window_and_padding_never_does() -> Result<()> {
    for (device, planes) in devices().iter().flat_map(|device| [(device, 1), (device, 9)]) {
        let mut row = [f32::NEG_INFINITY; 24];
        (row[10], row[11], row[20]) = (2.0, 2.0, f32::NAN);
        let x = Tensor::from_slice(&row.repeat(planes), [1, planes, 1, 24], device)?.tracked();
        let y = ops::max_pool2d(&x, [1, 3], [1, 1], [0, 1])?;
        let mut values = [f64::NEG_INFINITY; 24];
        values[9..13].fill(2.0);
        values[19..22].fill(f64::NAN);
        assert_close(&y, &values.repeat(planes), 0.0);
        let wins = [2, 1, 1, 1, 1, 1, 1, 1, 0, 0, 3, 1, 1, 1, 1, 1, 1, 1, 0, 0, 3, 1, 1, 0];
        let gradient = y.backward_with(&y.ones_like()?)?.of(&x)?;
        assert_close(&gradient, &wins.map(f64::from).repeat(planes), 0.0);
    }
    Ok(())
}

#[test]
fn a_point_that_is_nan_gives_nan_and_a_far_one_gives_zero() -> Result<()> {
    for device in devices() {
        let x = Tensor::from_slice(&[1.0_f32; 8 * 4], [1, 8, 2, 2], &device)?;
        let points = [f32::NAN, 0.0, 0.0, f32::NAN, 1e30, 0.0, 0.0, -1e30, 0.0, 0.0];
        let grid = Tensor::from_slice(&points, [1, 1, 5, 2], &device)?;
        let expected = [f64::NAN, f64::NAN, 0.0, 0.0, 1.0].repeat(8);
        assert_close(&ops::grid_sample(&x, &grid, false)?, &expected, 1e-6);
    }
    Ok(())
}

/// Each of these would have over 10^17 samples.
#[test]
fn a_huge_box_costs_no_more_than_the_image() -> Result<()> {
    for device in devices() {
        let x = Tensor::from_slice(&[1.0_f32; 16], [1, 1, 4, 4], &device)?.tracked();
        let corners = [[0.0, 0.0, 1e9, 1e9], [-1e9, -1e9, 1e9, 1e9], [-1e30, -1e9, 3.0, 1e30_f32]];
        let boxes = Tensor::from_slice(corners.as_flattened(), [3, 4], &device)?;
        let y = ops::roi_align(&x, &boxes, &vector(&[0; 3], &device), [2, 2], 1.0, 0, true)?;
        assert_close(&y, &[0.0; 12], 1e-9);
        assert_close(&y.sum_all()?.backward()?.of(&x)?, &[0.0; 16], 1e-9);
    }
    Ok(())
}

#[test]
fn the_first_bad_box_is_quoted() -> Result<()> {
    for device in devices() {
        let x = wavy([2, 40, 3, 3], &device)?;
        let pool = |corners: [[f32; 4]; 3], batch: [i64; 3], scale| {
            let boxes = Tensor::from_slice(corners.as_flattened(), [3, 4], &device)?;
            ops::roi_align(&x, &boxes, &vector(&batch, &device), [2, 2], scale, 2, true)
        };
        let (good, nan, wide) = ([0.0, 0.0, 2.0, 2.0], [f32::NAN; 4], [-3e38, 0.0, 3e38, 1.0]);
        assert_refused(pool([good, nan, nan], [0; 3], 1.0), &["roi_align", "box 1 is not finite"]);
        assert_refused(pool([good, good, wide], [0; 3], 1.0), &["box 2 is not finite"]);
        assert_refused(pool([good; 3], [0, 17, 29], 1.0), &["`x`", "17"]);
        assert_refused(pool([good; 3], [0; 3], 0.0), &["`spatial_scale`"]);
    }
    Ok(())
}

#[test]
fn an_inverted_box_goes_to_the_first_level() -> Result<()> {
    let cpu = Device::cpu();
    let level = |value: f32, side: usize| {
        Tensor::from_slice(&vec![value; side * side], [1, 1, side, side], &cpu)
    };
    let corners = [500.0_f32, 500.0, 0.0, 0.0, 500.0, 0.0, 0.0, 500.0, 0.0, 0.0, 500.0, 500.0];
    let (boxes, batch) = (Tensor::from_slice(&corners, [3, 4], &cpu)?, vector(&[0; 3], &cpu));
    let features = [level(1.0, 32)?, level(2.0, 16)?];
    let y = ops::multiscale_roi_align(&features, &boxes, &batch, [1, 1], 4, 2, true)?;
    assert_close(&y, &[1.0, 1.0, 2.0], 1e-6);
    Ok(())
}

/// The threads change the width of a tile, and how the boxes are shared.
#[test]
fn a_scattered_gradient_has_the_same_bits_on_any_number_of_threads() -> Result<()> {
    let cpu = Device::cpu();
    let x = wavy([2, 70, 24, 24], &cpu)?.tracked();
    let corners: Vec<_> = (0..240).map(|at| (at * 7 % 11 + at % 4 / 2 * 12) as f32).collect();
    let boxes = Tensor::from_slice(&corners, [60, 4], &cpu)?;
    let batch = vector(&[0, 1].repeat(30), &cpu);
    let mut results = Vec::new();
    for threads in [1, 3, 16, 0] {
        opsmith::set_num_threads(threads);
        let y = ops::roi_align(&x, &boxes, &batch, [7, 7], 1.0, 0, true)?;
        let gradient = y.backward_with(&wavy([60, 70, 7, 7], &cpu)?)?.of(&x)?;
        results.push((y.to_vec()?, gradient.to_vec()?));
    }
    assert!(results.iter().all(|result| *result == results[0]));
    Ok(())
}
