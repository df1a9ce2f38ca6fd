//! Non-maximum suppression: of boxes that overlap, the one with the highest score stays.

use opsmith::op;

use crate::boxes::iou;
use crate::rotated::rotated_pair_iou;

/// The boxes that no kept box of a higher score overlaps by an IoU above `iou_threshold`.
///
/// A box is x1, y1, x2, y2. The indices are in order of falling score, and of equal scores the
/// first wins. Memory is linear in the boxes, and time in their number times the number kept.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let corners = [0.0_f32, 0.0, 4.0, 4.0, 1.0, 0.0, 5.0, 4.0, 8.0, 8.0, 9.0, 9.0];
/// let boxes = Tensor::from_slice(&corners, [3, 4], &cpu)?;
/// let scores = Tensor::from_slice(&[0.6_f32, 0.9, 0.7], [3], &cpu)?;
/// assert_eq!(ops::nms(&boxes, &scores, 0.5)?.to_vec()?, [1, 2]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn nms<T: Float>(
    boxes: Tensor<T, N, 4>,
    scores: Tensor<T, N>,
    iou_threshold: T,
) -> Tensor<i64, K> {
    let order = argsort_desc(|n: N| scores[n]);
    let stays = survivors(tensor(|n: N| boxes[order[n]]), tensor(|_: N| 0), iou_threshold);
    let kept: Tensor<i64, K> = filter(|n: N| stays[n]);
    tensor(|k: K| order[kept[k]])
}

/// [`nms()`], in which a box suppresses only those of its own class.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let boxes = Tensor::from_slice(&[[0.0_f32, 0.0, 4.0, 4.0]; 3].concat(), [3, 4], &cpu)?;
/// let scores = Tensor::from_slice(&[0.6_f32, 0.9, 0.7], [3], &cpu)?;
/// let classes = Tensor::from_slice(&[5_i64, 2, 2], [3], &cpu)?;
/// assert_eq!(ops::batched_nms(&boxes, &scores, &classes, 0.5)?.to_vec()?, [1, 0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn batched_nms<T: Float>(
    boxes: Tensor<T, N, 4>,
    scores: Tensor<T, N>,
    classes: Tensor<i64, N>,
    iou_threshold: T,
) -> Tensor<i64, K> {
    let order = argsort_desc(|n: N| scores[n]);
    let by_class = argsort(|n: N| classes[order[n]]);
    let (grouped, group) = tensor(|n: N| (boxes[order[by_class[n]]], classes[order[by_class[n]]]));
    let stays = survivors(grouped, group, iou_threshold);
    let stays = scatter_add(tensor(|_: N| 0), |n: N| ([by_class[n]], stays[n] as i32));
    let kept: Tensor<i64, K> = filter(|n: N| stays[n] > 0);
    tensor(|k: K| order[kept[k]])
}

/// [`nms()`] for rotated boxes: centre x, y, width, height, and radians counter-clockwise.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let bars = [[0.0_f32, 0.0, 8.0, 1.0, 0.0], [0.0, 0.0, 8.0, 1.0, 0.05], [0.0, 0.0, 8.0, 1.0, 1.5]];
/// let boxes = Tensor::from_slice(&bars.concat(), [3, 5], &cpu)?;
/// let scores = Tensor::from_slice(&[0.9_f32, 0.8, 0.7], [3], &cpu)?;
/// assert_eq!(ops::nms_rotated(&boxes, &scores, 0.5)?.to_vec()?, [0, 2]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn nms_rotated<T: Float>(
    boxes: Tensor<T, N, 5>,
    scores: Tensor<T, N>,
    iou_threshold: T,
) -> Tensor<i64, K> {
    let order = argsort_desc(|n: N| scores[n]);
    let mut stays = tensor(|_: N| false);
    let (mut columns, mut count) = ([tensor(|_: N| 0.0); 5], 0);
    for n in 0..N {
        let own: [T; 5] = boxes[order[n]];
        let other = |k| (0..5).map(|c| columns[[c, k]]);
        if !(0..count).any(|k| rotated_pair_iou(other(k), own) > iou_threshold) {
            for c in 0..5 {
                columns[[c, count]] = own[c];
            }
            (stays[n], count) = (true, count + 1);
        }
    }
    let kept: Tensor<i64, K> = filter(|n: N| stays[n]);
    tensor(|k: K| order[kept[k]])
}

/// Which boxes no earlier survivor of their group suppresses. Each group's boxes stand together.
#[op::helper]
fn survivors<T: Float>(
    boxes: Tensor<T, N, 4>,
    group: Tensor<i64, N>,
    iou_threshold: T,
) -> Tensor<bool, N> {
    let mut stays = tensor(|_: N| false);
    let (mut columns, mut count) = ([tensor(|_: N| 0.0); 4], 0);
    for n in 0..N {
        if n > 0 && group[n] != group[n - 1] {
            count = 0;
        }
        let own: [T; 4] = boxes[n];
        let other = |k| (0..4).map(|c| columns[[c, k]]);
        if !(0..count).any(|k| iou(other(k), own) > iou_threshold) {
            for c in 0..4 {
                columns[[c, count]] = own[c];
            }
            (stays[n], count) = (true, count + 1);
        }
    }
    stays
}
