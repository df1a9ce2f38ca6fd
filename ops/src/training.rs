//! Dropout and the optimisers' steps.

use opsmith::op;

/// Zeroes each element with probability `p`, and scales the others by `1 / (1 - p)`.
///
/// The mask depends only on `seed` and the element's position, on every device, so the backward
/// regenerates it. Give each call a seed of its own.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// let x = Tensor::<f32, _>::ones([100], &Device::cpu())?;
/// let y = ops::dropout(&x, 0.5, 7)?.to_vec()?;
/// assert!(y.contains(&0.0) && y.contains(&2.0));
/// assert_eq!(y, ops::dropout(&x, 0.5, 7)?.to_vec()?);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn dropout<T: Float>(x: Tensor<T, [G]>, p: f64, seed: i64) -> Tensor<T, [G]> {
    require!(p >= 0.0 && p <= 1.0, "`p` is {p}, but must be from 0 to 1");
    let scale = (1.0 - p).recip() as T;
    tensor(|g: G| if op::uniform(seed, g as i64) < p as f32 { 0.0 } else { x[g] * scale })
}

/// One step of gradient descent with momentum, in place, as PyTorch's `SGD` without dampening.
///
/// `velocity` starts as zeros.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let mut param = Tensor::from_slice(&[1.0_f32, 2.0], [2], &cpu)?;
/// let mut velocity = param.zeros_like()?;
/// let grad = Tensor::from_slice(&[4.0, -2.0], [2], &cpu)?;
/// ops::sgd_step(&mut param, &grad, &mut velocity, 0.5, 0.9, 0.0, false)?;
/// assert_eq!(param.to_vec()?, [-1.0, 3.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn sgd_step<T: Float>(
    param: &mut Tensor<T, [G]>,
    grad: Tensor<T, [G]>,
    velocity: &mut Tensor<T, [G]>,
    lr: T,
    momentum: T,
    weight_decay: T,
    nesterov: bool,
) {
    require!(lr >= 0.0, "`lr` is {lr}, but must not be negative");
    require!(momentum >= 0.0, "`momentum` is {momentum}, but must not be negative");
    require!(weight_decay >= 0.0, "`weight_decay` is {weight_decay}, but must not be negative");
    (param, velocity) = tensor(|g: G| {
        let slope = grad[g] + weight_decay * param[g];
        let velocity = momentum * velocity[g] + slope;
        let direction = if nesterov { slope + momentum * velocity } else { velocity };
        (param[g] - lr * direction, velocity)
    });
}

/// One step of Adam with decoupled weight decay, in place, as PyTorch's `AdamW`.
///
/// `exp_avg` and `exp_avg_sq` start as zeros, and `step` counts from 1.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let mut param = Tensor::from_slice(&[1.0_f32, 2.0], [2], &cpu)?;
/// let (mut avg, mut avg_sq) = (param.zeros_like()?, param.zeros_like()?);
/// let grad = Tensor::from_slice(&[4.0, -2.0], [2], &cpu)?;
/// ops::adamw_step(&mut param, &grad, &mut avg, &mut avg_sq, 0.1, [0.9, 0.999], 1e-8, 0.0, 1)?;
/// assert_close(&param, &[0.9, 2.1], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn adamw_step<T: Float>(
    param: &mut Tensor<T, [G]>,
    grad: Tensor<T, [G]>,
    exp_avg: &mut Tensor<T, [G]>,
    exp_avg_sq: &mut Tensor<T, [G]>,
    lr: f64,
    betas: [f64; 2],
    eps: T,
    weight_decay: f64,
    step: usize,
) {
    let [beta1, beta2] = betas;
    require!(lr >= 0.0, "`lr` is {lr}, but must not be negative");
    require!(
        beta1.min(beta2) >= 0.0 && beta1.max(beta2) < 1.0,
        "`betas` are {beta1} and {beta2}, but must be at least 0 and below 1"
    );
    require!(eps >= 0.0, "`eps` is {eps}, but must not be negative");
    require!(weight_decay >= 0.0, "`weight_decay` is {weight_decay}, but must not be negative");
    require!(step > 0, "`step` is 0, but counts from 1");
    // In f64, since `1 - beta` keeps few digits of an f32.
    let step_size = (lr / (1.0 - beta1.powi(step))) as T;
    let unbias = (1.0 - beta2.powi(step)).rsqrt() as T;
    let decay = (1.0 - lr * weight_decay) as T;
    (param, exp_avg, exp_avg_sq) = tensor(|g: G| {
        let first = beta1 as T * exp_avg[g] + (1.0 - beta1) as T * grad[g];
        let second = beta2 as T * exp_avg_sq[g] + (1.0 - beta2) as T * grad[g].powi(2);
        (decay * param[g] - step_size * first / (second.sqrt() * unbias + eps), first, second)
    });
}
