//! Ops that scale a row or a channel by its own statistics.

use opsmith::op;

use crate::reduction::{moments, powers};

/// `exp(x) / sum(exp(x))` along `axis`, without overflow.
///
/// A row of `-inf` gives zeros, and zero gradients.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[0.0_f32, 1.0, 500.0, 500.0], [2, 2], &cpu)?;
/// assert_close(&ops::softmax(&x, 1)?, &[0.2689, 0.7311, 0.5, 0.5], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn softmax<T: Float>(x: Tensor<T, [A], D, [B]>, axis: Axis<D>) -> Tensor<T, [A], D, [B]> {
    let rows = tensor(|a: A, b: B| {
        let peak = stop_grad(max(|d: D| x[[a, d, b]])).max(T::MIN);
        let weights = tensor(|d: D| (x[[a, d, b]] - peak).exp());
        let total = sum(|d: D| weights[d]);
        let scale = if total == 0.0 { 0.0 } else { total.recip() };
        tensor(|d: D| weights[d] * scale)
    });
    tensor(|a: A, d: D, b: B| rows[[a, b, d]])
}

/// `x - logsumexp(x)` along `axis`.
///
/// A row of `-inf` stays so, and has zero gradients.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[0.0_f32, 1.0, 500.0, 400.0], [2, 2], &cpu)?;
/// assert_close(&ops::log_softmax(&x, 1)?, &[-1.3133, -0.3133, 0.0, -100.0], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn log_softmax<T: Float>(x: Tensor<T, [A], D, [B]>, axis: Axis<D>) -> Tensor<T, [A], D, [B]> {
    let rows = tensor(|a: A, b: B| {
        let peak = stop_grad(max(|d: D| x[[a, d, b]]));
        let log_total = sum(|d: D| (x[[a, d, b]] - peak).exp()).ln();
        let is_masked = peak == T::NEG_INFINITY;
        tensor(|d: D| if is_masked { peak } else { x[[a, d, b]] - peak - log_total })
    });
    tensor(|a: A, d: D, b: B| rows[[a, b, d]])
}

/// Gives the last axis mean 0 and variance 1, then scales by `weight` and adds `bias`.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[1.0_f32, 3.0, 1000.0, 0.0], [2, 2], &cpu)?;
/// let weight = Tensor::from_slice(&[1.0_f32, 2.0], [2], &cpu)?;
/// let bias = Tensor::from_slice(&[0.0_f32, 0.5], [2], &cpu)?;
/// assert_close(&ops::layer_norm(&x, &weight, &bias, 1e-05)?, &[-1.0, 2.5, 1.0, -1.5], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn layer_norm<T: Float>(
    x: Tensor<T, [B], D>,
    weight: Tensor<T, D>,
    bias: Tensor<T, D>,
    eps: T,
) -> Tensor<T, [B], D> {
    tensor(|b: B| {
        let guess = stop_grad(mean(|d: D| x[[b, d]]));
        let (offset, variance) = moments(sum(|d: D| powers(x[[b, d]] - guess)), D);
        let scale = (variance + eps).rsqrt();
        tensor(|d: D| (x[[b, d]] - guess - offset) * scale * weight[d] + bias[d])
    })
}

/// Divides the last axis by its root mean square, then scales by `weight`.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[1.0_f32, 7.0], [1, 2], &cpu)?;
/// let weight = Tensor::from_slice(&[1.0_f32, 2.0], [2], &cpu)?;
/// assert_close(&ops::rms_norm(&x, &weight, 1e-06)?, &[0.2, 2.8], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn rms_norm<T: Float>(x: Tensor<T, [B], D>, weight: Tensor<T, D>, eps: T) -> Tensor<T, [B], D> {
    tensor(|b: B| {
        let scale = (mean(|d: D| x[[b, d]].powi(2)) + eps).rsqrt();
        tensor(|d: D| x[[b, d]] * scale * weight[d])
    })
}

/// Normalises each channel by the batch's statistics, then scales by `weight` and adds `bias`.
///
/// Returns the result, and each channel's mean and biased variance, which carry no gradient.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[1.0_f32, 5.0, 5.0, 1.0], [2, 1, 1, 2], &cpu)?;
/// let weight = Tensor::from_slice(&[2.0_f32], [1], &cpu)?;
/// let bias = Tensor::from_slice(&[1.0_f32], [1], &cpu)?;
/// let (y, mean, variance) = ops::batch_norm(&x, &weight, &bias, 1e-05)?;
/// assert_close(&y, &[-1.0, 3.0, 3.0, -1.0], 1e-4);
/// assert_close(&mean, &[3.0], 1e-4);
/// assert_close(&variance, &[4.0], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn batch_norm<T: Float>(
    x: Tensor<T, N, C, H, W>,
    weight: Tensor<T, C>,
    bias: Tensor<T, C>,
    eps: T,
) -> (Tensor<T, N, C, H, W>, Tensor<T, C>, Tensor<T, C>) {
    let (channels, centre, variance) = tensor(|c: C| {
        let guess = stop_grad(mean(|n: N, h: H, w: W| x[[n, c, h, w]]));
        let sums = sum(|n: N, h: H, w: W| powers(x[[n, c, h, w]] - guess));
        let (offset, variance) = moments(sums, N * H * W);
        let scale = (variance + eps).rsqrt() * weight[c];
        let y = tensor(|n: N, h: H, w: W| (x[[n, c, h, w]] - guess - offset) * scale + bias[c]);
        (y, stop_grad(guess + offset), stop_grad(variance))
    });
    (tensor(|n: N, c: C| channels[[c, n]]), centre, variance)
}

/// Normalises each channel by stored statistics, then scales by `weight` and adds `bias`.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[1.0_f32, 5.0], [1, 1, 1, 2], &cpu)?;
/// let mean = Tensor::from_slice(&[3.0_f32], [1], &cpu)?;
/// let var = Tensor::from_slice(&[4.0_f32], [1], &cpu)?;
/// let weight = Tensor::from_slice(&[2.0_f32], [1], &cpu)?;
/// let bias = Tensor::from_slice(&[1.0_f32], [1], &cpu)?;
/// let y = ops::batch_norm_eval(&x, &mean, &var, &weight, &bias, 1e-05)?;
/// assert_close(&y, &[-1.0, 3.0], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn batch_norm_eval<T: Float>(
    x: Tensor<T, N, C, H, W>,
    #[no_grad] mean: Tensor<T, C>,
    #[no_grad] var: Tensor<T, C>,
    weight: Tensor<T, C>,
    bias: Tensor<T, C>,
    eps: T,
) -> Tensor<T, N, C, H, W> {
    tensor(|n: N, c: C| {
        let scale = (var[c] + eps).rsqrt() * weight[c];
        tensor(|h: H, w: W| (x[[n, c, h, w]] - mean[c]) * scale + bias[c])
    })
}
