//! Ops that shrink or enlarge images by whole windows. Pairs are (height, width).

use opsmith::op;

/// How many windows fit along a padded axis of `size`.
#[op::helper]
fn window_count(size: usize, kernel: usize, stride: usize, padding: usize) -> usize {
    require!(kernel > 0, "`kernel` is 0, but must be at least 1");
    require!(stride > 0, "`stride` is 0, but must be at least 1");
    require!(padding <= kernel / 2, "`padding` {padding} is above half of `kernel` {kernel}");
    require!(
        size > 0 && kernel - 2 * padding <= size,
        "`kernel` {kernel} does not fit an axis of size {size} with `padding` {padding}"
    );
    (size - (kernel - 2 * padding)) / stride + 1
}

/// The greatest value in each window of `x`. The first of equals gets the gradient.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[1.0_f32, 5.0, 2.0, 0.0, 3.0, 4.0, 7.0, 6.0], [1, 1, 2, 4], &cpu)?;
/// assert_eq!(ops::max_pool2d(&x, [2, 2], [2, 2], [0, 0])?.to_vec()?, [5.0, 7.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn max_pool2d<T: Num>(
    x: Tensor<T, N, C, H, W>,
    kernel: [usize; 2],
    stride: [usize; 2],
    padding: [usize; 2],
) -> Tensor<T, N, C, P, Q> {
    dim!(P = window_count(H, kernel[0], stride[0], padding[0]));
    dim!(Q = window_count(W, kernel[1], stride[1], padding[1]));
    tensor(|n: N, c: C, p: P, q: Q| {
        let (top, left) = (p * stride[0] - padding[0], q * stride[1] - padding[1]);
        let rows = top.max(0)..(top + kernel[0]).min(H);
        let columns = left.max(0)..(left + kernel[1]).min(W);
        rows.max(|h| columns.max(|w| x[[n, c, h, w]]))
    })
}

/// The mean of each window of `x`, in which padding counts as zeros.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[1.0_f32, 5.0, 2.0, 0.0, 3.0, 3.0, 8.0, 6.0], [1, 1, 2, 4], &cpu)?;
/// assert_eq!(ops::avg_pool2d(&x, [2, 2], [2, 2], [0, 0])?.to_vec()?, [3.0, 4.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn avg_pool2d<T: Float>(
    x: Tensor<T, N, C, H, W>,
    kernel: [usize; 2],
    stride: [usize; 2],
    padding: [usize; 2],
) -> Tensor<T, N, C, P, Q> {
    dim!(P = window_count(H, kernel[0], stride[0], padding[0]));
    dim!(Q = window_count(W, kernel[1], stride[1], padding[1]));
    tensor(|n: N, c: C, p: P, q: Q| {
        let (top, left) = (p * stride[0] - padding[0], q * stride[1] - padding[1]);
        let rows = top.max(0)..(top + kernel[0]).min(H);
        let columns = left.max(0)..(left + kernel[1]).min(W);
        rows.sum(|h| columns.sum(|w| x[[n, c, h, w]])) / (kernel[0] as T * kernel[1] as T)
    })
}

/// Repeats each pixel of `x` to fill a block of `scale`.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[1.0_f32, 2.0], [1, 1, 1, 2], &cpu)?;
/// let y = ops::upsample_nearest2d(&x, [2, 2])?;
/// assert_eq!(y.to_vec()?, [1.0, 1.0, 2.0, 2.0, 1.0, 1.0, 2.0, 2.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn upsample_nearest2d<T: Element>(
    x: Tensor<T, N, C, H, W>,
    scale: [usize; 2],
) -> Tensor<T, N, C, P, Q> {
    require!(scale[0] > 0 && scale[1] > 0, "`scale` holds a 0, but must be at least 1");
    dim!(P = H * scale[0]);
    dim!(Q = W * scale[1]);
    tensor(|n: N, c: C, p: P, q: Q| x[[n, c, p / scale[0], q / scale[1]]])
}
