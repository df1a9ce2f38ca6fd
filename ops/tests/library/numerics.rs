//! Known values where a naive formula fails: large means, masked rows, far from zero, NaN, ties.

use opsmith::prelude::*;
use opsmith::testing::{assert_close, devices};
use opsmith::{Result, ops};

use crate::vector;

type Vector = Tensor<f32, Rank1>;
type Unary = fn(&Vector) -> Result<Vector>;

const INF: f32 = f32::INFINITY;

/// Asserts an op's values at `x`, and the gradient of their sum, on every device.
#[track_caller]
fn assert_graph<Out: Rank>(
    op: impl Fn(&Vector) -> Result<Tensor<f32, Out>>,
    x: &[f32],
    values: &[f64],
    slopes: &[f64],
) -> Result<()> {
    for device in devices() {
        let x = vector(x, &device).tracked();
        let y = op(&x)?;
        assert_close(&y, values, 1e-5);
        assert_close(&y.backward_with(&y.ones_like()?)?.of(&x)?, slopes, 1e-5);
    }
    Ok(())
}

#[test]
fn activations_are_finite_far_from_zero() -> Result<()> {
    let ramps: [Unary; 5] = [ops::relu, ops::silu, ops::gelu, ops::softplus, ops::mish];
    for ramp in ramps {
        assert_graph(
            ramp,
            &[-1e30, -200.0, 200.0, 1e30],
            &[0.0, 0.0, 200.0, 1e30],
            &[0.0, 0.0, 1.0, 1.0],
        )?;
    }
    assert_graph(ops::sigmoid, &[-1e30, 1e30], &[0.0, 1.0], &[0.0, 0.0])?;
    assert_graph(ops::tanh, &[-1e30, 1e30], &[-1.0, 1.0], &[0.0, 0.0])
}

#[test]
fn a_large_gradient_does_not_overflow_in_a_gate() -> Result<()> {
    let gates: [Unary; 3] = [ops::silu, ops::gelu, ops::mish];
    for gate in gates {
        for device in devices() {
            let x = vector(&[-1e30, 1e30], &device).tracked();
            let grads = gate(&x)?.backward_with(&vector(&[1e10; 2], &device))?;
            assert_close(&grads.of(&x)?, &[0.0, 1e10], 1e-5);
        }
    }
    Ok(())
}

#[test]
fn the_angle_of_a_very_short_vector_has_finite_slopes() -> Result<()> {
    let angle = |x: &Vector| ops::atan2(&x.slice(s![..1])?, &x.slice(s![1..])?);
    assert_graph(angle, &[1e-25; 2], &[1.0_f64.atan()], &[0.5e25, -0.5e25])?;
    assert_graph(angle, &[0.0; 2], &[0.0], &[0.0; 2])
}

#[test]
fn kinks_have_slope_zero() -> Result<()> {
    assert_graph(ops::relu, &[0.0], &[0.0], &[0.0])?;
    assert_graph(ops::abs, &[0.0], &[0.0], &[0.0])?;
    assert_graph(
        |x| ops::clamp(x, 0.0, 1.0),
        &[0.0, 0.5, 1.0],
        &[0.0, 0.5, 1.0],
        &[0.0, 1.0, 0.0],
    )?;
    assert_graph(|x| ops::norm(x, 0), &[0.0, 0.0], &[0.0], &[0.0, 0.0])
}

#[test]
fn a_masked_row_has_zero_gradients() -> Result<()> {
    let (row, nothing) = ([-INF; 2], f64::NEG_INFINITY);
    assert_graph(|x| ops::softmax(x, 0), &row, &[0.0; 2], &[0.0; 2])?;
    assert_graph(|x| ops::log_softmax(x, 0), &row, &[nothing; 2], &[0.0; 2])?;
    assert_graph(|x| ops::logsumexp(x, 0), &row, &[nothing], &[0.0; 2])?;
    assert_graph(|x| ops::logsumexp(x, 0), &[], &[nothing], &[])?;
    assert_graph(|x| ops::logsumexp(x, 0), &[3.0, -INF], &[3.0], &[1.0, 0.0])
}

#[test]
fn a_large_mean_costs_no_accuracy() -> Result<()> {
    // The mean, 1e7 + 1/3, is no f32.
    let row = [1e7, 1e7, 1e7 + 1.0];
    assert_graph(|x| ops::var(x, 0, 1), &row, &[1.0 / 3.0], &[-1.0 / 3.0, -1.0 / 3.0, 2.0 / 3.0])?;

    let normalised = [-(0.5_f64.sqrt()), -(0.5_f64.sqrt()), 2.0_f64.sqrt()];
    let layer = |x: &Vector| ops::layer_norm(x, &x.ones_like()?, &x.zeros_like()?, 0.0);
    assert_graph(layer, &row, &normalised, &[0.0; 3])?;
    let batch = |x: &Vector| {
        let (weight, bias) = (vector(&[1.0], x.device()), vector(&[0.0], x.device()));
        Ok(ops::batch_norm(&x.reshape([3, 1, 1, 1])?, &weight, &bias, 0.0)?.0)
    };
    assert_graph(batch, &row, &normalised, &[0.0; 3])?;

    let log_half = 0.5_f64.ln();
    assert_graph(|x| ops::log_softmax(x, 0), &[1e7, 1e7], &[log_half; 2], &[0.0; 2])
}

#[test]
fn a_product_has_gradients_at_zeros() -> Result<()> {
    assert_graph(|x| ops::prod(x, 0), &[2.0, 0.0, 3.0], &[0.0], &[0.0, 6.0, 0.0])?;
    assert_graph(|x| ops::prod(x, 0), &[0.0, 0.0, 3.0], &[0.0], &[0.0; 3])
}

#[test]
fn the_first_winner_or_nan_takes_the_gradient() -> Result<()> {
    let max = |x: &Vector| Ok(ops::max(x, 0)?.0);
    assert_graph(max, &[1.0, 4.0, 4.0], &[4.0], &[0.0, 1.0, 0.0])?;
    assert_graph(max, &[1.0, f32::NAN, 4.0], &[f64::NAN], &[0.0, 1.0, 0.0])?;
    assert_graph(|x| ops::maximum(x, &x.ones_like()?), &[1.0], &[1.0], &[0.5])
}

#[test]
fn binary_losses_are_smooth_at_zero_and_finite_far_from_it() -> Result<()> {
    let bce = |x: &Vector| ops::bce_with_logits(x, &x.ones_like()?);
    assert_graph(bce, &[-200.0, 0.0, 200.0], &[200.0, 2.0_f64.ln(), 0.0], &[-1.0, -0.5, 0.0])?;
    let focal = |x: &Vector| ops::sigmoid_focal_loss(x, &x.ones_like()?, -1.0, 0.5);
    assert_graph(focal, &[-200.0, 95.0, 200.0], &[200.0, 0.0, 0.0], &[-1.0, 0.0, 0.0])
}

#[test]
fn smooth_l1_hands_nan_to_its_gradient() -> Result<()> {
    let loss = |beta| move |x: &Vector| ops::smooth_l1(x, &x.zeros_like()?, beta);
    let (x, nan) = ([f32::NAN, 0.0, -0.5, 3.0], f64::NAN);
    assert_graph(loss(1.0), &x, &[nan, 0.0, 0.125, 2.5], &[nan, 0.0, -0.5, 1.0])?;
    assert_graph(loss(0.0), &x[1..], &[0.0, 0.5, 3.0], &[0.0, -1.0, 1.0])
}

#[test]
fn boxes_with_no_union_have_no_overlap() -> Result<()> {
    let with_itself = |x: &Vector| ops::box_iou(&x.reshape([1, 4])?, &x.reshape([1, 4])?);
    assert_graph(with_itself, &[1.0; 4], &[0.0], &[0.0; 4])
}

#[test]
fn ciou_holds_the_weight_of_its_aspect_term_constant() -> Result<()> {
    let aspect_term = |x: &Vector| {
        let target = Tensor::from_slice(&[0.0, 0.0, 2.0, 1.0], [1, 4], x.device())?;
        let pred = x.reshape([1, 4])?;
        ops::ciou_loss(&pred, &target)? - ops::diou_loss(&pred, &target)?
    };
    // The unit square has IoU 1/2 with the target, and its angle has slope 1/2 in its width.
    let (scale, turn) = (4.0 / std::f64::consts::PI.powi(2), 2.0_f64.atan() - 1.0_f64.atan());
    let skew = scale * turn * turn;
    let weight = skew / (0.5 + skew);
    let slope = weight * scale * turn;
    assert_graph(
        aspect_term,
        &[0.0, 0.0, 1.0, 1.0],
        &[weight * skew],
        &[slope, -slope, -slope, slope],
    )
}

#[test]
fn half_types_sum_in_f32() -> Result<()> {
    for device in devices() {
        assert_close(&ops::sum(&vector(&[bf16::ONE; 1024], &device), 0)?, &[1024.0], 0.0);
        let hundreds = vector(&[f16::from_f32(100.0); 1000], &device);
        assert_close(&ops::mean(&hundreds, 0)?, &[100.0], 0.0);
    }
    Ok(())
}

#[test]
fn dropout_keeps_its_share_and_its_mask() -> Result<()> {
    for device in devices() {
        let x = Tensor::<f32, _>::ones([10_000], &device)?.tracked();
        let y = ops::dropout(&x, 0.25, 3)?;
        assert_close(&ops::mean(&y, 0)?, &[1.0], 0.01);
        assert_eq!(y.sum_all()?.backward()?.of(&x)?.to_vec()?, y.to_vec()?);
        assert_ne!(ops::dropout(&x, 0.25, 4)?.to_vec()?, y.to_vec()?);
    }
    assert_graph(|x| ops::dropout(x, 0.0, 3), &[2.0], &[2.0], &[1.0])?;
    assert_graph(|x| ops::dropout(x, 1.0, 3), &[2.0], &[0.0], &[0.0])
}

#[test]
fn optimisers_carry_their_state_from_step_to_step() -> Result<()> {
    for device in devices() {
        let scalar = |value: f64| vector(&[value], &device);
        let (mut param, mut velocity) = (scalar(1.0), scalar(0.0));
        for _ in 0..2 {
            ops::sgd_step(&mut param, &scalar(2.0), &mut velocity, 0.1, 0.5, 0.1, true)?;
        }
        // The slopes are 2.1 and 2.0685, and the velocities 2.1 and 3.1185.
        assert_close(&param, &[1.0 - 0.315 - 0.362_775], 1e-12);

        let (mut param, mut avg, mut avg_sq) = (scalar(1.0), scalar(0.0), scalar(0.0));
        for (step, grad) in [(1, scalar(2.0)), (2, scalar(-4.0))] {
            ops::adamw_step(
                &mut param,
                &grad,
                &mut avg,
                &mut avg_sq,
                0.1,
                [0.5; 2],
                0.0,
                1.0,
                step,
            )?;
        }
        // Unbiased, the moments are 2 and 4, and then -2 and 12.
        assert_close(&param, &[0.9 * 0.8 + 0.2 / 12.0_f64.sqrt()], 1e-12);
    }
    Ok(())
}
