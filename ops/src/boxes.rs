//! Overlaps of upright boxes, each given by its corners: x1, y1, x2, y2.

use opsmith::op;

/// The intersection over union of every box of `a` with every box of `b`, and 0 with no union.
///
/// A box is x1, y1, x2, y2.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let a = Tensor::from_slice(&[0.0_f32, 0.0, 2.0, 2.0], [1, 4], &cpu)?;
/// let b = Tensor::from_slice(&[1.0_f32, 0.0, 3.0, 2.0, 5.0, 5.0, 6.0, 6.0], [2, 4], &cpu)?;
/// assert_close(&ops::box_iou(&a, &b)?, &[0.3333, 0.0], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn box_iou<T: Float>(a: Tensor<T, N, 4>, b: Tensor<T, M, 4>) -> Tensor<T, N, M> {
    tensor(|n: N, m: M| iou(a[n], b[m]))
}

/// `1 - IoU` of each pair, plus the share of their enclosing box that neither covers.
///
/// A box is x1, y1, x2, y2. As in torchvision, 1e-7 is added to each divisor.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let pred = Tensor::from_slice(&[0.0_f32, 0.0, 2.0, 2.0], [1, 4], &cpu)?;
/// let target = Tensor::from_slice(&[1.0_f32, 1.0, 3.0, 4.0], [1, 4], &cpu)?;
/// assert_close(&ops::giou_loss(&pred, &target)?, &[1.1389], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn giou_loss<T: Float>(pred: Tensor<T, N, 4>, target: Tensor<T, N, 4>) -> Tensor<T, N> {
    tensor(|n: N| {
        let (overlap, union) = overlap_and_union(pred[n], target[n]);
        let hull = area(enclosing(pred[n], target[n]));
        1.0 - ratio(overlap, union) + ratio(hull - union, hull)
    })
}

/// `1 - IoU` of each pair, plus the squared distance of their centres, in enclosing diagonals.
///
/// A box is x1, y1, x2, y2. As in torchvision, 1e-7 is added to each divisor.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let pred = Tensor::from_slice(&[0.0_f32, 0.0, 2.0, 2.0], [1, 4], &cpu)?;
/// let target = Tensor::from_slice(&[1.0_f32, 1.0, 3.0, 4.0], [1, 4], &cpu)?;
/// assert_close(&ops::diou_loss(&pred, &target)?, &[1.0189], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn diou_loss<T: Float>(pred: Tensor<T, N, 4>, target: Tensor<T, N, 4>) -> Tensor<T, N> {
    tensor(|n: N| {
        let (overlap, union) = overlap_and_union(pred[n], target[n]);
        1.0 - ratio(overlap, union) + separation(pred[n], target[n])
    })
}

/// [`diou_loss()`], plus a term for the difference of the aspect ratios.
///
/// As in torchvision, no gradient passes through that term's weight.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let pred = Tensor::from_slice(&[0.0_f32, 0.0, 2.0, 2.0], [1, 4], &cpu)?;
/// let target = Tensor::from_slice(&[1.0_f32, 1.0, 3.0, 4.0], [1, 4], &cpu)?;
/// assert_close(&ops::ciou_loss(&pred, &target)?, &[1.0192], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn ciou_loss<T: Float>(pred: Tensor<T, N, 4>, target: Tensor<T, N, 4>) -> Tensor<T, N> {
    const FRAC_4_PI_SQUARED: f64 = 0.405_284_734_569_351_1;
    tensor(|n: N| {
        let (overlap, union) = overlap_and_union(pred[n], target[n]);
        let miss = 1.0 - ratio(overlap, union);
        let skew = FRAC_4_PI_SQUARED as T * (aspect(target[n]) - aspect(pred[n])).powi(2);
        miss + separation(pred[n], target[n]) + stop_grad(ratio(skew, miss + skew)) * skew
    })
}

#[op::helper]
fn area<T: Float>(corners: [T; 4]) -> T {
    let [x1, y1, x2, y2] = corners;
    (x2 - x1) * (y2 - y1)
}

/// The angle of the diagonal.
#[op::helper]
fn aspect<T: Float>(corners: [T; 4]) -> T {
    let [x1, y1, x2, y2] = corners;
    ((x2 - x1) / (y2 - y1)).atan()
}

#[op::helper]
fn overlap_and_union<T: Float>(a: [T; 4], b: [T; 4]) -> (T, T) {
    let width = a[2].min(b[2]) - a[0].max(b[0]);
    let height = a[3].min(b[3]) - a[1].max(b[1]);
    let overlap = if width > 0.0 && height > 0.0 { width * height } else { 0.0 };
    (overlap, area(a) + area(b) - overlap)
}

#[op::helper]
pub(crate) fn iou<T: Float>(a: [T; 4], b: [T; 4]) -> T {
    let (overlap, union) = overlap_and_union(a, b);
    if union == 0.0 { 0.0 } else { overlap / union }
}

#[op::helper]
fn enclosing<T: Float>(a: [T; 4], b: [T; 4]) -> [T; 4] {
    [a[0].min(b[0]), a[1].min(b[1]), a[2].max(b[2]), a[3].max(b[3])]
}

/// The squared distance between the centres, over the enclosing box's squared diagonal.
#[op::helper]
fn separation<T: Float>(a: [T; 4], b: [T; 4]) -> T {
    let [x1, y1, x2, y2] = enclosing(a, b);
    let across = 0.5 * ((a[0] - b[0]) + (a[2] - b[2]));
    let down = 0.5 * ((a[1] - b[1]) + (a[3] - b[3]));
    ratio(across.powi(2) + down.powi(2), (x2 - x1).powi(2) + (y2 - y1).powi(2))
}

/// A quotient that stays finite for boxes with no extent.
#[op::helper]
fn ratio<T: Float>(part: T, whole: T) -> T {
    part / (whole + 1e-7)
}
