//! Ops that the library lacks, written plainly, as a user would. `benches/run` times them as a bundle.

use opsmith::prelude::*;

/// The distribution focal loss of YOLOv8: each side of a box is a distribution over `K` bins, and
/// the two bins around the target share its weight.
#[op]
pub fn distribution_focal_loss<T: Float>(
    logits: Tensor<T, N, S, K>,
    #[no_grad] target: Tensor<T, N, S>,
) -> Tensor<T, N> {
    tensor(|n: N| {
        mean(|s: S| {
            let place = target[[n, s]].clamp(0.0, K as T - 1.01);
            let (low, share) = (place as i64, place.fract());
            let peak = stop_grad(max(|k: K| logits[[n, s, k]]));
            let log_total = sum(|k: K| (logits[[n, s, k]] - peak).exp()).ln() + peak;
            log_total - logits[[n, s, low]] * (1.0 - share) - logits[[n, s, low + 1]] * share
        })
    })
}

/// Adds a residual and normalises the sum, as each layer of a language model does. It gives both.
#[op]
pub fn residual_rms_norm<T: Float>(
    x: Tensor<T, [B], D>,
    residual: Tensor<T, [B], D>,
    weight: Tensor<T, D>,
    eps: T,
) -> (Tensor<T, [B], D>, Tensor<T, [B], D>) {
    tensor(|b: B| {
        let joined = tensor(|d: D| x[[b, d]] + residual[[b, d]]);
        let scale = (mean(|d: D| joined[d].powi(2)) + eps).rsqrt();
        (tensor(|d: D| joined[d] * scale * weight[d]), joined)
    })
}

/// Deformable DETR's attention: each query and head takes a weighted sum of `P` bilinear samples from
/// each of `L` levels. `value` holds the levels' pixels end to end, and a location is x, y in `0..1`.
#[op]
pub fn deformable_attention<T: Float>(
    value: Tensor<T, B, S, M, D>,
    shapes: Tensor<i64, L, 2>,
    starts: Tensor<i64, L>,
    locations: Tensor<T, B, Q, M, L, P, 2>,
    weights: Tensor<T, B, Q, M, L, P>,
) -> Tensor<T, B, Q, M, D> {
    tensor(|b: B, q: Q, m: M, d: D| {
        sum(|l: L, p: P| {
            let ([height, width], [x, y]) = (shapes[l], locations[[b, q, m, l, p]]);
            let (y, x) = (y * height as T - 0.5, x * width as T - 0.5);
            let (down, right) = (y - y.floor(), x - x.floor());
            let pixel = |i: i64, j: i64| {
                let (row, column) = (y.floor() as i64 + i, x.floor() as i64 + j);
                let is_inside = row >= 0 && row < height && column >= 0 && column < width;
                if is_inside { value[[b, starts[l] + row * width + column, m, d]] } else { 0.0 }
            };
            let upper = (1.0 - right) * pixel(0, 0) + right * pixel(0, 1);
            let lower = (1.0 - right) * pixel(1, 0) + right * pixel(1, 1);
            weights[[b, q, m, l, p]] * ((1.0 - down) * upper + down * lower)
        })
    })
}

opsmith::bundle!(types = [f32], distribution_focal_loss, residual_rms_norm, deformable_attention);
