//! Losses for classification and regression. None is reduced.

use opsmith::op;

/// The negative log-probability of each row's `target` class, which must be in `0..C`.
///
/// A row whose target is `ignore_index` has loss 0, and zero gradients.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let logits = Tensor::from_slice(&[0.0_f32, 1.0, 3.0, 4.0], [2, 2], &cpu)?;
/// let target = Tensor::from_slice(&[1_i64, -100], [2], &cpu)?;
/// assert_close(&ops::cross_entropy(&logits, &target, -100)?, &[0.3133, 0.0], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn cross_entropy<T: Float>(
    logits: Tensor<T, N, C>,
    target: Tensor<i64, N>,
    ignore_index: i64,
) -> Tensor<T, N> {
    tensor(|n: N| {
        if target[n] == ignore_index {
            0.0
        } else {
            let peak = stop_grad(max(|c: C| logits[[n, c]]));
            sum(|c: C| (logits[[n, c]] - peak).exp()).ln() - (logits[[n, target[n]]] - peak)
        }
    })
}

/// The cross entropy between `sigmoid(logits)` and the probabilities in `target`.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let logits = Tensor::from_slice(&[1.0_f32, -200.0], [2], &cpu)?;
/// let target = Tensor::from_slice(&[1.0_f32, 1.0], [2], &cpu)?;
/// assert_close(&ops::bce_with_logits(&logits, &target)?, &[0.3133, 200.0], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn bce_with_logits<T: Float>(logits: Tensor<T, [G]>, target: Tensor<T, [G]>) -> Tensor<T, [G]> {
    tensor(|g: G| binary_entropy(logits[g], target[g]))
}

/// [`bce_with_logits()`], times the probability of a miss to the power of `gamma`.
///
/// Positives are weighted by `alpha` and negatives by `1 - alpha`, unless `alpha` is negative.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let logits = Tensor::from_slice(&[0.0_f32, 2.0], [2], &cpu)?;
/// let target = Tensor::from_slice(&[1.0_f32, 0.0], [2], &cpu)?;
/// assert_close(&ops::sigmoid_focal_loss(&logits, &target, 0.25, 2.0)?, &[0.0433, 1.2376], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn sigmoid_focal_loss<T: Float>(
    logits: Tensor<T, [G]>,
    #[no_grad] target: Tensor<T, [G]>,
    alpha: T,
    gamma: T,
) -> Tensor<T, [G]> {
    require!(alpha <= 1.0, "`alpha` is {alpha}, but must not be above 1");
    let (positive, negative) = if alpha < 0.0 { (1.0, 1.0) } else { (alpha, 1.0 - alpha) };
    tensor(|g: G| {
        let weight = positive * target[g] + negative * (1.0 - target[g]);
        weight * focal(logits[g], target[g], gamma)
    })
}

/// The absolute error, rounded off to a parabola where it is below `beta`.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let pred = Tensor::from_slice(&[0.5_f32, 3.0], [2], &cpu)?;
/// let target = Tensor::from_slice(&[0.0_f32, 0.0], [2], &cpu)?;
/// assert_eq!(ops::smooth_l1(&pred, &target, 1.0)?.to_vec()?, [0.125, 2.5]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn smooth_l1<T: Float>(
    pred: Tensor<T, [G]>,
    target: Tensor<T, [G]>,
    beta: T,
) -> Tensor<T, [G]> {
    require!(beta >= 0.0, "`beta` is {beta}, but must not be negative");
    tensor(|g: G| {
        let error = pred[g] - target[g];
        // NaN takes the parabola, since `abs` would give it a gradient of 0.
        if error.abs() >= beta { error.abs() - 0.5 * beta } else { 0.5 * error * error / beta }
    })
}

/// `sigmoid(logit)` and its complement, of which the smaller is never found by subtraction.
#[op::helper]
pub(crate) fn probabilities<T: Float>(logit: T) -> (T, T) {
    let odds = (-logit.abs()).exp();
    let likely = (1.0 + odds).recip();
    if logit >= 0.0 { (likely, odds * likely) } else { (odds * likely, likely) }
}

/// The terms have kinks at 0 that cancel, so the slope is given.
#[op::helper(derivative = binary_entropy_slopes)]
pub(crate) fn binary_entropy<T: Float>(logit: T, target: T) -> T {
    logit.max(0.0) - logit * target + (-logit.abs()).exp().ln_1p()
}

#[op::helper]
fn binary_entropy_slopes<T: Float>(logit: T, target: T) -> (T, T) {
    let (yes, no) = probabilities(logit);
    (yes * (1.0 - target) - no * target, -logit)
}

/// The derived slope has `miss` to the power of `gamma - 1`, which overflows for a `gamma` below 1.
#[op::helper(derivative = focal_slope)]
fn focal<T: Float>(logit: T, #[no_grad] target: T, #[no_grad] gamma: T) -> T {
    let (yes, no) = probabilities(logit);
    power(no * target + yes * (1.0 - target), gamma) * binary_entropy(logit, target)
}

#[op::helper]
fn focal_slope<T: Float>(logit: T, target: T, gamma: T) -> T {
    let (yes, no) = probabilities(logit);
    let miss = no * target + yes * (1.0 - target);
    let log_miss_slope = if miss == 0.0 { 0.0 } else { yes * no * (1.0 - 2.0 * target) / miss };
    let (entropy_slope, _) = binary_entropy_slopes(logit, target);
    power(miss, gamma) * (entropy_slope + gamma * log_miss_slope * binary_entropy(logit, target))
}

/// Nearly every caller's exponent is 2.
#[op::helper]
fn power<T: Float>(base: T, exponent: T) -> T {
    if exponent == 2.0 { base * base } else { base.powf(exponent) }
}
