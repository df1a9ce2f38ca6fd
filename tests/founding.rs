//! Failures that stopped people from training detectors in other frameworks, and cannot happen here.

use opsmith::prelude::*;
use opsmith::testing::{assert_close, devices};
use opsmith::{Error, Result, ops};

/// A loss that weighs every element differently, so that a misplaced gradient shows.
fn weighted_sum<R: Rank>(x: &Tensor<f32, R>) -> Result<Tensor<f32, Rank0>> {
    let weights = (Tensor::arange(x.len(), x.device())? + 1.0)?;
    (x.flatten()? * weights)?.sum_all()
}

#[test]
fn two_slice_assignments_in_a_row_keep_the_gradient() -> Result<()> {
    for device in devices() {
        let raw = Tensor::<f32, _>::randn([2, 6, 7], 1, &device)?.tracked();
        let grid = Tensor::arange(12, &device)?.reshape([1, 6, 2])?;
        let stride = 8.0;

        let mut out = raw.clone();
        out.assign(s![.., .., 0..2], &((out.slice(s![.., .., 0..2])? + &grid)? * stride)?)?;
        out.assign(s![.., .., 2..4], &(ops::exp(&out.slice(s![.., .., 2..4])?)? * stride)?)?;

        let centres = ((raw.slice(s![.., .., 0..2])? + &grid)? * stride)?;
        let sizes = (ops::exp(&raw.slice(s![.., .., 2..4])?)? * stride)?;
        let joined = ops::concat(&[centres, sizes, raw.slice(s![.., .., 4..])?], -1)?;

        assert_eq!(out.to_vec()?, joined.to_vec()?);
        let gradient = weighted_sum(&out)?.backward()?.of(&raw)?.to_vec()?;
        assert_eq!(gradient, weighted_sum(&joined)?.backward()?.of(&raw)?.to_vec()?);
        assert!(gradient.iter().all(|&slope| slope > 0.0), "{gradient:?} on {device:?}");
    }
    Ok(())
}

#[test]
fn an_indexed_assignment_through_a_slice_stays_in_the_backward() -> Result<()> {
    for device in devices() {
        let x = Tensor::from_slice(&[1.0_f32, 2.0, 3.0, 4.0, 5.0], [5], &device)?.tracked();
        let v = Tensor::from_slice(&[40.0, 20.0], [2], &device)?.tracked();
        let index = Tensor::from_slice(&[2, 0], [2], &device)?;

        let mut y = x.clone();
        y.assign_indexed(s![1..], &index, &v)?;
        assert_eq!(y.to_vec()?, [1.0, 20.0, 3.0, 40.0, 5.0]);

        let grads = weighted_sum(&y)?.backward()?;
        assert_eq!(grads.of(&x)?.to_vec()?, [1.0, 0.0, 3.0, 0.0, 5.0]);
        assert_eq!(grads.of(&v)?.to_vec()?, [4.0, 2.0]);
    }
    Ok(())
}

#[test]
fn a_single_selected_row_keeps_its_rank() -> Result<()> {
    for device in devices() {
        let boxes = Tensor::<f32, _>::arange(12, &device)?.reshape([3, 4])?;
        let mask = Tensor::from_slice(&[false, true, false], [3], &device)?;
        let chosen = ops::mask_select(&boxes, &mask)?;
        assert_eq!(chosen.shape(), [1, 4]);

        let all = ops::concat(&[boxes, chosen], 0)?;
        assert_eq!(all.shape(), [4, 4]);
        assert_eq!(all.slice(s![-1])?.to_vec()?, [4.0, 5.0, 6.0, 7.0]);
    }
    Ok(())
}

#[test]
fn concat_of_two_ranks_does_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/rejected/concat_of_two_ranks.rs");
}

#[test]
fn concat_of_two_run_time_ranks_names_the_item() -> Result<()> {
    for device in devices() {
        let mut boxes = vec![Tensor::<f32, _>::zeros([171, 4], &device)?.into_dyn(); 10];
        boxes.push(Tensor::zeros([4], &device)?.into_dyn());

        let (error, line) = (ops::concat(&boxes, 0).unwrap_err(), line!());
        let cause = "xs[10] has rank 1, shape [4], but xs[0] has rank 2, shape [171, 4]";
        assert_eq!(error.to_string(), format!("concat: {cause} ({}:{line})", file!()));
    }
    Ok(())
}

#[test]
fn a_cast_after_an_empty_gather_is_empty() -> Result<()> {
    for device in devices() {
        let classes = Tensor::from_slice(&[3_i64, 1, 4], [3], &device)?;
        let matched = ops::mask_select(&classes, &Tensor::full(false, [3], &device)?)?;
        let labels: Tensor<f32, Rank1> = ops::cast(&matched)?;
        assert_eq!(labels.shape(), [0]);
        assert!(labels.to_vec()?.is_empty());
    }
    Ok(())
}

#[test]
fn gathering_no_rows_keeps_the_other_axes_and_gives_zero_gradients() -> Result<()> {
    for device in devices() {
        let features = Tensor::<f32, _>::ones([4, 256, 7, 7], &device)?.tracked();
        let pooled = ops::index_select(&features, &Tensor::zeros([0], &device)?, 0)?;
        assert_eq!(pooled.shape(), [0, 256, 7, 7]);

        let gradient = pooled.sum_all()?.backward()?.of(&features)?;
        assert_eq!(gradient.shape(), [4, 256, 7, 7]);
        assert!(gradient.to_vec()?.iter().all(|&slope| slope == 0.0));
    }
    Ok(())
}

#[test]
fn a_bad_scatter_index_is_an_error_that_quotes_it() -> Result<()> {
    for device in devices() {
        let x = Tensor::<f32, _>::zeros([21], &device)?;
        let src = Tensor::from_slice(&[1.0, 2.0, 3.0, 4.0], [4], &device)?;
        let bad = Tensor::from_slice(&[0, 4, 37, 99], [4], &device)?;

        let error = ops::scatter(&x, &bad, &src, 0).unwrap_err();
        assert!(matches!(error, Error::Index { index: 37, size: 21, .. }), "{error}");
        let cause = "scatter: index 37 is outside axis 0 of `x`, whose size is 21";
        assert!(error.to_string().starts_with(cause), "{error}");
        assert_eq!(x.to_vec()?, [0.0; 21]);
        assert_eq!(src.to_vec()?, [1.0, 2.0, 3.0, 4.0]);

        let good = Tensor::from_slice(&[3, 2, 1, 0], [4], &device)?;
        let y = ops::scatter(&x, &good, &src, 0)?;
        assert_close(&y.slice(s![..5])?, &[4.0, 3.0, 2.0, 1.0, 0.0], 0.0);
    }
    Ok(())
}

#[test]
fn a_detour_through_the_host_is_an_error_and_not_a_zero_gradient() -> Result<()> {
    for device in devices() {
        let x = Tensor::from_slice(&[1.0_f32, 2.0], [2], &device)?.tracked();
        let weight = Tensor::from_slice(&[3.0, 4.0], [2], &device)?.tracked();
        let detour = Tensor::from_vec(ops::exp(&x)?.to_vec()?, [2], &device)?;

        let grads = (&detour * &weight)?.sum_all()?.backward()?;
        assert_eq!(grads.of(&weight)?.to_vec()?, detour.to_vec()?);
        let error = grads.of(&x).unwrap_err();
        assert!(error.to_string().contains("never reached the loss"), "{error}");
    }
    Ok(())
}
