//! What the library refuses, and in which words.

use std::fmt::Debug;

use opsmith::prelude::*;
use opsmith::testing::devices;
use opsmith::{Result, ops};

use crate::vector;

#[track_caller]
pub fn assert_refused<T: Debug>(result: Result<T>, words: &[&str]) {
    let message = result.unwrap_err().to_string();
    for word in words {
        assert!(message.contains(word), "`{word}` is not in: {message}");
    }
}

#[test]
fn a_senseless_attribute_is_named() {
    let x = vector(&[1.0_f32, 2.0, 3.0], &Device::cpu());
    assert_refused(ops::var(&x, 0, 3), &["var", "`correction`", "3"]);
    assert_refused(ops::topk(&x, 41, 0, true), &["topk", "`k`", "41", "3"]);
    assert_refused(ops::softmax(&x, 7), &["softmax", "axis", "7"]);
    assert_refused(ops::dropout(&x, 1.5, 0), &["dropout", "`p`", "1.5"]);
    assert_refused(ops::dropout(&x, f64::NAN, 0), &["dropout", "`p`", "NaN"]);
    assert_refused(ops::smooth_l1(&x, &x, -1.0), &["smooth_l1", "`beta`"]);
    assert_refused(ops::sigmoid_focal_loss(&x, &x, 2.0, 2.0), &["`alpha`"]);
    assert_refused(ops::slice_assign(&x, &x, 0, 0, 0), &["slice_assign", "`step`"]);
    assert_refused(ops::slice_assign(&x, &x, 0, 1, 1), &["slice_assign", "`start` 1"]);
    assert_refused(ops::slice_assign(&x, &x, 0, 0, 1 << 62), &["slice_assign", "`step`"]);
    let [mut param, mut avg, mut avg_sq] = [(); 3].map(|()| x.clone());
    let mut adamw = |eps, decay, step| {
        ops::adamw_step(&mut param, &x, &mut avg, &mut avg_sq, 0.1, [0.9; 2], eps, decay, step)
    };
    assert_refused(adamw(1e-8, 0.0, 0), &["adamw_step", "`step`"]);
    assert_refused(adamw(-1e-8, 0.0, 1), &["`eps`"]);
    assert_refused(adamw(1e-8, -0.5, 1), &["`weight_decay`", "-0.5"]);
    let step = ops::sgd_step(&mut param, &x, &mut avg, 0.1, 0.9, -0.5, false);
    assert_refused(step, &["sgd_step", "`weight_decay`"]);
}

#[test]
fn a_negative_radius_is_not_taken_for_its_square() -> Result<()> {
    let cpu = Device::cpu();
    let cloud = Tensor::<f32, _>::zeros([1, 1, 3], &cpu)?;
    assert_refused(ops::ball_query(&cloud, &cloud, -2.0, 1), &["ball_query", "`radius`", "-2"]);
    let point = cloud.reshape([1, 3])?;
    let (coords, grid) = (Tensor::zeros([1, 4], &cpu)?, Tensor::zeros([1; 4], &cpu)?);
    let query = ops::voxel_query(&point, &point, &coords, &grid, -2.0, 1, [1; 3]);
    assert_refused(query, &["voxel_query", "`radius`"]);
    Ok(())
}

#[test]
fn a_shape_that_does_not_fit_is_quoted() -> Result<()> {
    let cpu = Device::cpu();
    let zeros = |shape: [usize; 2]| Tensor::<f32, _>::zeros(shape, &cpu);
    assert_refused(ops::add(&zeros([20, 3])?, &zeros([42, 3])?), &["add", "20", "42"]);
    assert_refused(ops::box_iou(&zeros([7, 4])?, &zeros([9, 5])?), &["box_iou", "[9, 5]", "4"]);
    assert_refused(ops::max(&zeros([0, 3])?, 0), &["max", "empty", "[0, 3]"]);
    assert_refused(ops::mean(&zeros([0, 3])?, 0), &["mean", "empty", "[0, 3]"]);
    assert_refused(ops::concat::<f32, Rank1>(&[], 0), &["concat", "xs"]);
    let (odd, angles) = (Tensor::zeros([1, 2, 1, 7], &cpu)?, zeros([2, 3])?);
    assert_refused(ops::rope(&odd, &angles, &angles), &["rope", "7", "6"]);
    assert_refused(ops::one_hot(&vector(&[0; 8], &cpu), 1 << 62), &["one_hot"]);
    Ok(())
}

#[test]
fn bad_data_is_quoted_on_every_device() -> Result<()> {
    for device in devices() {
        let x = Tensor::<f32, _>::zeros([2, 23], &device)?;
        let index = |values: &[i64]| vector(values, &device);
        assert_refused(
            ops::index_select(&x, &index(&[0, -24, 99]), 1),
            &["index_select", "-24", "23"],
        );
        assert_refused(ops::index_select(&x, &index(&[(1 << 32) + 1]), 1), &["4294967297"]);
        assert_refused(
            ops::cross_entropy(&x, &index(&[0, -1]), -100),
            &["cross_entropy", "-1", "23"],
        );
        assert_refused(ops::one_hot(&index(&[5]), 5), &["one_hot", "5"]);
        assert_refused(ops::segment_sum(&x, &index(&[0, 2, 1])), &["`offsets`", "from 2 to 1"]);
        assert_refused(ops::segment_sum(&x, &index(&[0, i64::MAX])), &["`offsets`", "2 rows"]);
        let mask = vector(&[true, false], &device);
        assert_refused(ops::mask_assign(&x, &mask, &x), &["mask_assign", "1", "2"]);
    }
    Ok(())
}
