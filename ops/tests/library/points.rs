//! Suppression, rotated boxes and point clouds.

use std::f32::consts::{FRAC_PI_2, FRAC_PI_4};

use opsmith::prelude::*;
use opsmith::testing::{Input, Sample, assert_close, devices};
use opsmith::{Arguments, ops};

use crate::vector;

type Given = Arguments<Input>;

/// Whole numbers, which every type holds and compares alike.
fn whole(s: &mut Sample, shape: impl AsRef<[usize]>, below: f64) -> Input {
    Input::from_fn(shape, |_| s.number(0.0..below).floor())
}

pub fn scored_boxes(s: &mut Sample) -> Given {
    let [n] = s.sizes();
    let boxes = Input::from_fn([n, 4], |at| s.number(0.0..6.0).floor() + (at % 4 / 2 * 6) as f64);
    let given = Given::new().input("boxes", boxes).input("scores", whole(s, [n], 20.0));
    given.attribute("iou_threshold", 0.4321)
}

pub fn classified_boxes(s: &mut Sample) -> Given {
    let [n] = s.sizes();
    let boxes = Input::from_fn([n, 4], |at| s.number(0.0..3.0).floor() + (at % 4 / 2 * 6) as f64);
    let given = Given::new().input("boxes", boxes).input("scores", whole(s, [n], 20.0));
    given.input("classes", s.indices([n], 3)).attribute("iou_threshold", 0.4321)
}

fn rotated(s: &mut Sample, count: usize) -> Input {
    let ranges = [-2.0..2.0, -2.0..2.0, 1.0..4.0, 1.0..4.0, -4.0..4.0];
    Input::from_fn([count, 5], |at| s.number(ranges[at % 5].clone()))
}

pub fn scored_rotated_boxes(s: &mut Sample) -> Given {
    let [n] = s.sizes();
    let given = Given::new().input("boxes", rotated(s, n)).input("scores", whole(s, [n], 20.0));
    given.attribute("iou_threshold", 0.3)
}

pub fn rotated_sets(s: &mut Sample) -> Given {
    let [n, m] = s.sizes();
    Given::new().input("a", rotated(s, n)).input("b", rotated(s, m))
}

pub fn rotated_pairs(s: &mut Sample) -> Given {
    let [n] = s.sizes();
    Given::new().input("pred", rotated(s, n)).input("target", rotated(s, n))
}

pub fn scan(s: &mut Sample) -> Given {
    let [n, most] = s.sizes();
    let given = Given::new().input("points", s.uniform([n, 4], -1.0..3.0));
    let given = given.attribute("voxel_size", "1,1,2").attribute("range", "-1,0,-1,3,2,3");
    given.attribute("max_points", most).attribute("max_voxels", 11)
}

pub fn occupied_grid(s: &mut Sample) -> Given {
    let [m, samples] = s.sizes();
    let grid = Input::from_fn([2, 3, 4, 5], |_| s.number(-9.0..9.0).floor().max(-1.0));
    let coords = Input::from_fn([m, 4], |at| s.number(0.0..[2.0, 5.0, 5.0, 5.0][at % 4]).floor());
    let given = Given::new().input("centres", whole(s, [m, 3], 4.0)).input("coords", coords);
    let given = given.input("points", whole(s, [9, 3], 4.0)).input("grid", grid);
    given.attribute("radius", 2.5).attribute("samples", samples).attribute("reach", "1,2,1")
}

pub fn balls(s: &mut Sample) -> Given {
    let [m, n, samples] = s.sizes();
    let given = Given::new().input("centres", whole(s, [2, m, 3], 5.0));
    let given = given.input("points", whole(s, [2, n, 3], 5.0));
    given.attribute("radius", 2.5).attribute("samples", samples)
}

pub fn clouds(s: &mut Sample) -> Given {
    let [b, n] = s.sizes();
    Given::new().input("points", whole(s, [b, n, 3], 9.0)).attribute("samples", n.min(12))
}

fn iou_of(a: [f32; 5], b: [f32; 5], device: &Device) -> f32 {
    let [a, b] = [a, b].map(|it| Tensor::from_slice(&it, [1, 5], device).unwrap());
    let [one, other] = [(&a, &b), (&b, &a)].map(|(a, b)| ops::rotated_iou(a, b).unwrap());
    let [one, other] = [one, other].map(|it| it.to_vec().unwrap()[0]);
    assert!((one - other).abs() < 1e-6, "{one} one way round, and {other} the other");
    one
}

#[test]
fn rotated_boxes_in_awkward_places() {
    for device in devices() {
        for same in
            [[3.0, -7.0, 4.0, 1.5, 0.7], [1e6, -1e6, 2.0, 0.5, 2.0], [0.0, 0.0, 900.0, 1e-5, 1.1]]
        {
            assert!((iou_of(same, same, &device) - 1.0).abs() < 1e-6, "{same:?}");
        }
        let square = [0.0, 0.0, 2.0, 2.0, 0.0];
        let exact = [
            ([2.0, 0.0, 2.0, 2.0, 0.0], 0.0),
            ([2.0, 2.0, 2.0, 2.0, 0.0], 0.0),
            ([1.9, 1.9, 2.0, 2.0, FRAC_PI_4], 0.0),
            ([0.5, 0.0, 1.0, 2.0, 0.0], 0.5),
            ([0.0, 0.0, 0.0, 2.0, 0.3], 0.0),
        ];
        for (other, expected) in exact {
            assert_eq!(iou_of(square, other, &device), expected, "{other:?}");
        }
        assert!((iou_of(square, [0.0, 0.0, 2.0, 2.0, FRAC_PI_2], &device) - 1.0).abs() < 1e-6);
        let far = iou_of([1e6, 1e6, 2.0, 2.0, 0.0], [1e6 + 1.0, 1e6, 2.0, 2.0, 0.0], &device);
        assert!((far - 1.0 / 3.0).abs() < 1e-6);
        // The sliver crosses the square along a diagonal.
        let sliver = iou_of(square, [0.0, 0.0, 100.0, 1e-6, FRAC_PI_4], &device);
        assert!((sliver / (8.0_f32.sqrt() * 1e-6 / 4.0) - 1.0).abs() < 1e-3, "{sliver}");
    }
}

#[test]
fn parallel_boxes_have_a_gradient_for_their_angle() {
    let cpu = Device::cpu();
    let loss = |pred: &Tensor<f64, Rank2>| {
        let target = Tensor::from_slice(&[0.7, 0.4, 3.0, 2.5, 0.0], [1, 5], &cpu).unwrap();
        ops::rotated_iou_loss(pred, &target).unwrap()
    };
    let at = |shift: f64, c: usize| {
        let mut pred = [0.0, 0.0, 4.0, 2.0, 0.0];
        pred[c] += shift;
        Tensor::from_slice(&pred, [1, 5], &cpu).unwrap()
    };
    let value = |shift, c| loss(&at(shift, c)).to_vec().unwrap()[0];
    let slopes: Vec<_> = (0..5).map(|c| (value(1e-6, c) - value(-1e-6, c)) / 2e-6).collect();
    assert!(slopes[4].abs() > 0.01);
    let pred = at(0.0, 0).tracked();
    let gradients = loss(&pred).sum_all().unwrap().backward().unwrap();
    assert_close(&gradients.of(&pred).unwrap(), &slopes, 1e-6);
}

#[test]
fn suppression_takes_400_000_boxes() {
    const PLACES: usize = 50;
    let (cpu, count) = (Device::cpu(), 400_000);
    let corners = (0..count).flat_map(|n| {
        let x = (n % PLACES * 20) as f32;
        [x, 0.0, x + 10.0, 10.0]
    });
    let boxes = Tensor::from_vec(corners.collect(), [count, 4], &cpu).unwrap();
    let scores = Tensor::from_vec((0..count).map(|n| n as f32).collect(), [count], &cpu).unwrap();
    let best: Vec<_> = (count - PLACES..count).rev().map(|n| n as i64).collect();
    assert_eq!(ops::nms(&boxes, &scores, 0.5).unwrap().to_vec().unwrap(), best);
}

#[test]
fn a_suppressed_box_suppresses_no_other() {
    for device in devices() {
        let chain = [0.0_f32, 3.0, 6.0].map(|x| [x, 0.0, x + 10.0, 10.0]).concat();
        let boxes = Tensor::from_slice(&chain, [3, 4], &device).unwrap();
        let kept = ops::nms(&boxes, &vector(&[3.0, 2.0, 1.0], &device), 0.5).unwrap();
        assert_eq!(kept.to_vec().unwrap(), [0, 2]);
    }
}

#[test]
fn sampling_repeats_nothing_and_takes_nan_last() {
    for device in devices() {
        let xs = [f32::NAN, 1.0, f32::NAN, 1.0, 7.0, f32::INFINITY];
        let points = Tensor::from_slice(&xs.map(|x| [x, 0.0, 0.0]).concat(), [1, 6, 3], &device);
        let picks = ops::farthest_point_sample(&points.unwrap(), 6).unwrap();
        assert_eq!(picks.to_vec().unwrap(), [0, 1, 5, 4, 3, 2]);
    }
}

#[test]
fn a_huge_grid_costs_no_memory() {
    let xyz = [900.0_f32, 2.0, 3.0, 1.0, 2.0, 3.0, 900.0, 2.0, 3.0];
    let points = Tensor::from_slice(&xyz, [3, 3], &Device::cpu()).unwrap();
    let range = [0.0, 0.0, 0.0, 1024.0, 1024.0, 1024.0];
    let (_, cells, counts) =
        ops::voxelize(&points, [1.0 / 1024.0; 3], range, 4, usize::MAX >> 1).unwrap();
    assert_eq!(cells.to_vec().unwrap(), [3072, 2048, 921_600, 3072, 2048, 1024]);
    assert_eq!(counts.to_vec().unwrap(), [2, 1]);
}

#[test]
fn senseless_grids_are_refused() {
    let cpu = Device::cpu();
    let refusal = |columns, size: f32, end: f32| {
        let points = Tensor::<f32, _>::zeros([2, columns], &cpu).unwrap();
        let result = ops::voxelize(&points, [size; 3], [0.0, 0.0, 0.0, end, end, end], 1, 1);
        result.unwrap_err().to_string()
    };
    assert!(refusal(2, 1.0, 4.0).contains("has 2 columns"));
    assert!(refusal(3, 0.0, 4.0).contains("`voxel_size` must be positive"));
    assert!(refusal(3, 1.0, -4.0).contains("ends before it starts"));
    assert!(refusal(3, 1e-9, 4.0).contains("too many"));
}

#[test]
fn a_grid_that_names_no_point_is_refused() {
    for device in devices() {
        let xyz = Tensor::<f32, _>::zeros([1, 3], &device).unwrap();
        let query = |image: i64, point: i64| {
            let coords = Tensor::from_slice(&[image, 0, 0, 0], [1, 4], &device).unwrap();
            let grid = Tensor::from_slice(&[point], [1, 1, 1, 1], &device).unwrap();
            ops::voxel_query(&xyz, &xyz, &coords, &grid, 1.0, 2, [1; 3]).unwrap_err().to_string()
        };
        assert!(query(0, 7).contains("index 7 is outside axis 0 of `points`"));
        assert!(query(3, 0).contains("index 3 is outside axis 0 of `grid`"));
    }
}
