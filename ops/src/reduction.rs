//! Reductions, which remove one axis.

use opsmith::op;

/// The sum along `axis`, which is 0 if that is empty. Integers wrap.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[1.0_f32, 2.0, 3.0, 4.0], [2, 2], &cpu)?;
/// assert_eq!(ops::sum(&x, 0)?.to_vec()?, [4.0, 6.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn sum<T: Num>(x: Tensor<T, [A], D, [B]>, axis: Axis<D>) -> Tensor<T, [A], [B]> {
    tensor(|a: A, b: B| sum(|d: D| x[[a, d, b]]))
}

/// The mean along `axis`, which must not be empty.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[1.0_f32, 2.0, 3.0, 4.0], [2, 2], &cpu)?;
/// assert_eq!(ops::mean(&x, -1)?.to_vec()?, [1.5, 3.5]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn mean<T: Float>(x: Tensor<T, [A], D, [B]>, axis: Axis<D>) -> Tensor<T, [A], [B]> {
    tensor(|a: A, b: B| mean(|d: D| x[[a, d, b]]))
}

/// The product along `axis`, which is 1 if that is empty. Its gradient is right at zeros too.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[1.0_f32, 2.0, 3.0, 4.0], [2, 2], &cpu)?;
/// assert_eq!(ops::prod(&x, 1)?.to_vec()?, [2.0, 12.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn prod<T: Num>(x: Tensor<T, [A], D, [B]>, axis: Axis<D>) -> Tensor<T, [A], [B]> {
    tensor(|a: A, b: B| prod(|d: D| x[[a, d, b]]))
}

/// The greatest value along `axis`, and its index. The first NaN wins, else the first of equals.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[1.0_f32, 9.0, 4.0, 4.0], [2, 2], &cpu)?;
/// let (values, indices) = ops::max(&x, 1)?;
/// assert_eq!(values.to_vec()?, [9.0, 4.0]);
/// assert_eq!(indices.to_vec()?, [1, 0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn max<T: Num>(
    x: Tensor<T, [A], D, [B]>,
    axis: Axis<D>,
) -> (Tensor<T, [A], [B]>, Tensor<i64, [A], [B]>) {
    tensor(|a: A, b: B| (max(|d: D| x[[a, d, b]]), argmax(|d: D| x[[a, d, b]])))
}

/// The least value along `axis`, and its index. The first NaN wins, else the first of equals.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[9.0_f32, 1.0, 4.0, 4.0], [2, 2], &cpu)?;
/// let (values, indices) = ops::min(&x, 1)?;
/// assert_eq!(values.to_vec()?, [1.0, 4.0]);
/// assert_eq!(indices.to_vec()?, [1, 0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn min<T: Num>(
    x: Tensor<T, [A], D, [B]>,
    axis: Axis<D>,
) -> (Tensor<T, [A], [B]>, Tensor<i64, [A], [B]>) {
    tensor(|a: A, b: B| (min(|d: D| x[[a, d, b]]), argmin(|d: D| x[[a, d, b]])))
}

/// Whether any element along `axis` is true.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[true, false, false, false], [2, 2], &cpu)?;
/// assert_eq!(ops::any(&x, 1)?.to_vec()?, [true, false]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn any(x: Tensor<bool, [A], D, [B]>, axis: Axis<D>) -> Tensor<bool, [A], [B]> {
    tensor(|a: A, b: B| any(|d: D| x[[a, d, b]]))
}

/// Whether every element along `axis` is true.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[true, false, true, true], [2, 2], &cpu)?;
/// assert_eq!(ops::all(&x, 1)?.to_vec()?, [false, true]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn all(x: Tensor<bool, [A], D, [B]>, axis: Axis<D>) -> Tensor<bool, [A], [B]> {
    tensor(|a: A, b: B| all(|d: D| x[[a, d, b]]))
}

/// The Euclidean length along `axis`. Where that is 0, so is the gradient.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[3.0_f32, 4.0, 0.0, 0.0], [2, 2], &cpu)?;
/// assert_close(&ops::norm(&x, 1)?, &[5.0, 0.0], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn norm<T: Float>(x: Tensor<T, [A], D, [B]>, axis: Axis<D>) -> Tensor<T, [A], [B]> {
    tensor(|a: A, b: B| {
        let squares = sum(|d: D| x[[a, d, b]].powi(2));
        if squares == 0.0 { 0.0 } else { squares.sqrt() }
    })
}

/// The variance along `axis`: squared deviations, summed and divided by the size less `correction`.
///
/// A `correction` of 1 gives the unbiased estimate. A large mean costs no accuracy.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[1000001.0_f32, 1000002.0, 1000006.0], [3], &cpu)?;
/// assert_close(&ops::var(&x, 0, 1)?, &[7.0], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn var<T: Float>(
    x: Tensor<T, [A], D, [B]>,
    axis: Axis<D>,
    correction: usize,
) -> Tensor<T, [A], [B]> {
    require!(
        D > correction,
        "the axis has size {D}, which must be above `correction`, {correction}"
    );
    tensor(|a: A, b: B| {
        let guess = stop_grad(mean(|d: D| x[[a, d, b]]));
        let sums = sum(|d: D| powers(x[[a, d, b]] - guess));
        let (_, variance) = moments(sums, D);
        variance * (D as T / (D - correction) as T)
    })
}

/// `log(sum(exp(x)))` along `axis`, without overflow.
///
/// A row that is empty or all `-inf` gives `-inf`, and zero gradients.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[0.0_f32, 1.0, 100.0, -100.0], [2, 2], &cpu)?;
/// assert_close(&ops::logsumexp(&x, 1)?, &[1.3133, 100.0], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn logsumexp<T: Float>(x: Tensor<T, [A], D, [B]>, axis: Axis<D>) -> Tensor<T, [A], [B]> {
    tensor(|a: A, b: B| {
        let peak = if D == 0 { 0.0 } else { stop_grad(max(|d: D| x[[a, d, b]])) };
        let shift = if peak.is_finite() { peak } else { 0.0 };
        let total = sum(|d: D| (x[[a, d, b]] - shift).exp());
        if total == 0.0 { T::NEG_INFINITY } else { total.ln() + shift }
    })
}

/// The terms that [`moments`] needs of one deviation.
#[op::helper]
pub(crate) fn powers<T: Float>(deviation: T) -> (T, T) {
    (deviation, deviation * deviation)
}

/// The mean and the biased variance of `count` deviations, from the sums of their [`powers`].
///
/// Deviations from a rounded mean are small, so nothing cancels, and their mean is what rounding
/// lost. No gradient need pass through that first guess, which spares the backward a pass.
#[op::helper]
pub(crate) fn moments<T: Float>(sums: (T, T), count: i64) -> (T, T) {
    let offset = sums.0 / count as T;
    (offset, (sums.1 / count as T - offset * offset).max(0.0))
}
