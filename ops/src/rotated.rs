//! Overlaps of rotated boxes: centre x, y, width, height, and radians counter-clockwise.

use opsmith::op;

/// The intersection over union of every rotated box of `a` with every one of `b`.
///
/// A box is centre x, y, width, height, and radians counter-clockwise. The result is in `0..=1`,
/// and is 0 for a box with no area.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let a = Tensor::from_slice(&[1.0_f32, 1.0, 2.0, 2.0, 0.0], [1, 5], &cpu)?;
/// let b = Tensor::from_slice(&[1.0_f32, 1.0, 2.0, 2.0, 45.0_f32.to_radians()], [1, 5], &cpu)?;
/// assert_close(&ops::rotated_iou(&a, &b)?, &[0.7071], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn rotated_iou<T: Float>(
    #[no_grad] a: Tensor<T, N, 5>,
    #[no_grad] b: Tensor<T, M, 5>,
) -> Tensor<T, N, M> {
    tensor(|n: N, m: M| rotated_pair_iou(a[n], b[m]))
}

/// `1 - IoU` of each pair of rotated boxes, as in [`rotated_iou()`].
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let pred = Tensor::from_slice(&[0.0_f32, 0.0, 4.0, 2.0, 0.0], [1, 5], &cpu)?;
/// let target = Tensor::from_slice(&[0.0_f32, 0.0, 4.0, 2.0, 90.0_f32.to_radians()], [1, 5], &cpu)?;
/// assert_close(&ops::rotated_iou_loss(&pred, &target)?, &[0.6667], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn rotated_iou_loss<T: Float>(pred: Tensor<T, N, 5>, target: Tensor<T, N, 5>) -> Tensor<T, N> {
    tensor(|n: N| 1.0 - rotated_pair_iou(pred[n], target[n]))
}

#[op::helper]
pub(crate) fn rotated_pair_iou<T: Float>(a: [T; 5], b: [T; 5]) -> T {
    let (area_a, area_b) = (a[2] * a[3], b[2] * b[3]);
    // Half the sum of the diagonals, squared, is at most this.
    let reach = (a[2] * a[2] + a[3] * a[3] + b[2] * b[2] + b[3] * b[3]) * 0.5;
    if area_a <= 0.0 || area_b <= 0.0 || (a[0] - b[0]).powi(2) + (a[1] - b[1]).powi(2) > reach {
        return 0.0;
    }
    // Clipping to the thinner box keeps the rounding in proportion to a sliver's own area.
    let thickness = |[_, _, width, height, _]: [T; 5]| width.abs().min(height.abs());
    let (window, shape) = if thickness(a) < thickness(b) { (a, b) } else { (b, a) };
    let overlap = rotated_overlap(window, shape);
    (overlap / (area_a + area_b - overlap)).clamp(0.0, 1.0)
}

/// The area of `shape` inside `window`, found in the frame where that is upright about the origin.
#[op::helper]
fn rotated_overlap<T: Float>(window: [T; 5], shape: [T; 5]) -> T {
    let turned = |[x, y]: [T; 2], (sin, cos): (T, T)| [x * cos - y * sin, x * sin + y * cos];
    let [w, h, u, v] = [window[2], window[3], shape[2], shape[3]].map(|side| side.abs() * 0.5);
    let [x, y] = turned([shape[0] - window[0], shape[1] - window[1]], (-window[4]).sin_cos());
    let (sin, cos) = (shape[4] - window[4]).sin_cos();

    // Boxes that a side of either separates get an exact zero.
    let ([along, across], s, c) = (turned([x, y], (-sin, cos)), sin.abs(), cos.abs());
    if x.abs() >= w + c * u + s * v
        || y.abs() >= h + s * u + c * v
        || along.abs() >= u + c * w + s * h
        || across.abs() >= v + s * w + c * h
    {
        return 0.0;
    }
    let corners = [[u, v], [-u, v], [-u, -v], [u, -v]].map(|corner| {
        let [dx, dy] = turned(corner, (sin, cos));
        [x + dx, y + dy]
    });
    (0..4).sum(|i| clipped_edge(corners[i], corners[(i + 1) % 4], [w, h]))
}

/// The integral of `x dy` along an edge whose points are each moved to the nearest in the window.
/// Round a polygon, these add up to its area in the window, and no vertex on a side is a special case.
#[op::helper]
fn clipped_edge<T: Float>(from: [T; 2], to: [T; 2], [w, h]: [T; 2]) -> T {
    let [y0, y1] = [from[1], to[1]].map(|y| y.clamp(-h, h));
    let cut = |[x, y]: [T; 2], level: T| {
        let crosses = y != level && y0 != y1;
        if crosses { x + (level - y) / (to[1] - from[1]) * (to[0] - from[0]) } else { x }
    };
    let (x0, x1) = (cut(from, y0), cut(to, y1));
    let (c0, c1) = (x0.clamp(-w, w), x1.clamp(-w, w));
    // The parts that lie beyond the two sides draw the mean of x towards them.
    let lean = if c0 != c1 { ((x1 - c1) - (c0 - x0)) / (x1 - x0) } else { 0.0 };
    (y1 - y0) * (c0 + c1 + (c1 - c0) * lean) * 0.5
}
