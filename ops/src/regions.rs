//! Pools a region of a feature map for each box. Boxes are x1, y1, x2, y2.

use opsmith::op;

use crate::sampling::bilinear;

/// Which of a bin's `count` samples may lie in `-1..=size`, so that a huge bin costs no more than
/// the image.
#[op::helper]
fn samples_in_reach<T: Float>(start: T, bin: T, count: T, size: usize) -> (i64, i64) {
    if bin > 1.0 {
        let sample_at = |position: T| (position - start) / (bin / count);
        (
            (sample_at(-2.0) - 1.0).max(0.0) as i64,
            (sample_at(size as T + 1.0) + 1.0).min(count) as i64,
        )
    } else {
        (0, count as i64)
    }
}

/// The mean of the samples in one of `bins` equal parts of a box, whose corners are in pixels.
#[op::helper]
fn pool_bin<T: Float>(
    image: Tensor<T, H, W>,
    [x1, y1, x2, y2]: [T; 4],
    [row, column]: [i64; 2],
    bins: [usize; 2],
    sampling_ratio: i64,
    aligned: bool,
) -> T {
    let axis = |low: T, high: T, at: i64, bins: i64, size: i64| {
        let (low, high) = if aligned { (low - 0.5, high - 0.5) } else { (low, high) };
        let bin = if aligned { high - low } else { (high - low).max(1.0) } / bins as T;
        let count = if sampling_ratio > 0 { sampling_ratio as T } else { bin.ceil() };
        let start = low + at as T * bin;
        let (first, end) = samples_in_reach(start, bin, count, size);
        (first..end, |sample: i64| start + (sample as T + 0.5) * bin / count, count)
    };
    let (rows, y_of, row_count) = axis(y1, y2, row, bins[0], H);
    let (columns, x_of, column_count) = axis(x1, x2, column, bins[1], W);
    // Up to a pixel outside, the image goes on as at its border.
    let is_near = |at: T, size: i64| at >= -1.0 && at <= size as T;
    let nearest = |at: T, size: i64| at.min((size - 1) as T).max(0.0);
    let total = rows.sum(|i| {
        columns.sum(|j| {
            let (y, x) = (y_of(i), x_of(j));
            if is_near(y, H) && is_near(x, W) {
                bilinear(image, nearest(y, H), nearest(x, W))
            } else {
                0.0
            }
        })
    });
    total / (row_count * column_count).max(1.0)
}

/// The corners of box `k` on a feature map.
#[op::helper]
fn scaled_box<T: Float>(boxes: Tensor<T, K, 4>, k: i64, scale: T) -> [T; 4] {
    let [x1, y1, x2, y2] = boxes[k];
    require!(
        (x2 * scale - x1 * scale).is_finite() && (y2 * scale - y1 * scale).is_finite(),
        "box {k} is not finite: its corners are ({x1}, {y1}) and ({x2}, {y2})"
    );
    [x1 * scale, y1 * scale, x2 * scale, y2 * scale]
}

/// RoI Align: cuts each box into `output_size` bins, and averages bilinear samples in each.
///
/// Box `k` lies on the image `batch[k]` of `x`, once it is multiplied by `spatial_scale`. A bin has
/// `sampling_ratio` samples each way, or if that is not positive, one for each pixel that it spans.
/// `aligned` puts the pixels' centres at half coordinates; without it a box is at least 1 by 1.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[1.0_f32, 2.0, 3.0, 4.0], [1, 1, 2, 2], &cpu)?;
/// let boxes = Tensor::from_slice(&[0.0_f32, 0.0, 16.0, 16.0], [1, 4], &cpu)?;
/// let batch = Tensor::from_slice(&[0_i64], [1], &cpu)?;
/// let pooled = ops::roi_align(&x, &boxes, &batch, [1, 2], 0.125, 0, true)?;
/// assert_eq!(pooled.to_vec()?, [2.0, 3.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn roi_align<T: Float>(
    x: Tensor<T, N, C, H, W>,
    #[no_grad] boxes: Tensor<T, K, 4>,
    batch: Tensor<i64, K>,
    output_size: [usize; 2],
    spatial_scale: T,
    sampling_ratio: i64,
    aligned: bool,
) -> Tensor<T, K, C, P, Q> {
    require!(
        spatial_scale > 0.0 && spatial_scale.is_finite(),
        "`spatial_scale` is {spatial_scale}, but must be positive and finite"
    );
    dim!(P = output_size[0]);
    dim!(Q = output_size[1]);
    tensor(|k: K| {
        let (image, corners) = (x[wrap(batch[k], N)], scaled_box(boxes, k, spatial_scale));
        tensor(|c: C, p: P, q: Q| {
            pool_bin(image[c], corners, [p as i64, q as i64], output_size, sampling_ratio, aligned)
        })
    })
}

/// [`roi_align`](fn@roi_align) on a feature pyramid, with each box on the level that suits its size.
///
/// The first of `features` is the level `first_level`, and level `l` has the scale `2^-l`. A box of
/// 224 by 224 goes to level 4, one of twice those sides to level 5, and so on as far as there are
/// levels. An inverted box goes to the first.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let fine = Tensor::from_slice(&[1.0_f32; 64], [1, 1, 8, 8], &cpu)?;
/// let coarse = Tensor::from_slice(&[2.0_f32; 16], [1, 1, 4, 4], &cpu)?;
/// let corners = [0.0_f32, 0.0, 50.0, 50.0, -200.0, -200.0, 300.0, 300.0];
/// let boxes = Tensor::from_slice(&corners, [2, 4], &cpu)?;
/// let batch = Tensor::from_slice(&[0_i64, 0], [2], &cpu)?;
/// let pooled = ops::multiscale_roi_align(&[fine, coarse], &boxes, &batch, [1, 1], 4, 1, true)?;
/// assert_eq!(pooled.to_vec()?, [1.0, 2.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn multiscale_roi_align<T: Float>(
    features: &[Tensor<T, N, C, Each<H>, Each<W>>; L],
    #[no_grad] boxes: Tensor<T, K, 4>,
    batch: Tensor<i64, K>,
    output_size: [usize; 2],
    first_level: i64,
    sampling_ratio: i64,
    aligned: bool,
) -> Tensor<T, K, C, P, Q>
where
    L: NonEmpty,
{
    dim!(P = output_size[0]);
    dim!(Q = output_size[1]);
    let items = tensor(|k: K| {
        let [x1, y1, x2, y2] = boxes[k];
        let side = ((x2 - x1).max(0.0) * (y2 - y1).max(0.0)).sqrt();
        let level = (4.0 + (side / 224.0).log2() + 1e-6).floor();
        ((level - first_level as T) as i64).clamp(0, L - 1)
    });
    tensor(|k: K| {
        let scale = (-((first_level + items[k]) as T)).exp2();
        let (image, corners) = (features[items[k]][wrap(batch[k], N)], scaled_box(boxes, k, scale));
        tensor(|c: C, p: P, q: Q| {
            pool_bin(image[c], corners, [p as i64, q as i64], output_size, sampling_ratio, aligned)
        })
    })
}
