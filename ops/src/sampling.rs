//! Ops that read features at places that other tensors give.

use opsmith::op;

/// `image` between its pixels, whose centres are at whole coordinates. It is 0 outside.
#[op::helper]
pub(crate) fn bilinear<T: Float>(image: Tensor<T, H, W>, y: T, x: T) -> T {
    let (top, left) = (y.floor(), x.floor());
    let (down, right) = (y - top, x - left);
    let (up, back) = (1.0 - down, 1.0 - right);
    let pixel = |i, j| image.get([top as i64 + i, left as i64 + j]).unwrap_or(0.0);
    (up * back * pixel(0, 0) + up * right * pixel(0, 1))
        + (down * back * pixel(1, 0) + down * right * pixel(1, 1))
}

/// Samples each image of `x` bilinearly at the points of `grid`, with zeros outside.
///
/// A point is x, y, and the image spans -1 to 1: between the centres of its corner pixels with
/// `align_corners`, and otherwise between their outer edges. A NaN coordinate gives NaN.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[1.0_f32, 2.0, 3.0, 4.0], [1, 1, 2, 2], &cpu)?;
/// let grid = Tensor::from_slice(&[0.0_f32, 0.0, 1.0, -1.0, 5.0, 0.0], [1, 1, 3, 2], &cpu)?;
/// assert_eq!(ops::grid_sample(&x, &grid, true)?.to_vec()?, [2.5, 2.0, 0.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn grid_sample<T: Float>(
    x: Tensor<T, N, C, H, W>,
    grid: Tensor<T, N, P, Q, 2>,
    align_corners: bool,
) -> Tensor<T, N, C, P, Q> {
    let in_pixels = |at: T, size: i64| {
        let (span, start) = if align_corners { (size - 1, 0.0) } else { (size, -0.5) };
        (at + 1.0) * (span as T / 2.0) + start
    };
    tensor(|n: N, c: C, p: P, q: Q| {
        let [across, down] = grid[[n, p, q]];
        bilinear(x[[n, c]], in_pixels(down, H), in_pixels(across, W))
    })
}

/// The features of each group of points: `features[b, c, index[b, m, s]]`.
///
/// A negative index counts from the end.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let features = Tensor::from_slice(&[1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0], [1, 2, 3], &cpu)?;
/// let index = Tensor::from_slice(&[2_i64, 0], [1, 1, 2], &cpu)?;
/// assert_eq!(ops::group_points(&features, &index)?.to_vec()?, [3.0, 1.0, 6.0, 4.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn group_points<T: Num>(
    features: Tensor<T, B, C, N>,
    index: Tensor<i64, B, M, S>,
) -> Tensor<T, B, C, M, S> {
    tensor(|b: B, c: C, m: M, s: S| features[[b, c, wrap(index[[b, m, s]], N)]])
}
