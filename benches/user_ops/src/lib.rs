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

opsmith::bundle!(types = [f32], distribution_focal_loss, residual_rms_norm);
