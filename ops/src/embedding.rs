//! Position embeddings.

use opsmith::op;

/// Rotary position embedding: turns each pair `(x[d], x[d + D])` of a head by its position's angle.
///
/// `x` is batch, position, head and feature; `cos` and `sin` hold the angles.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[1.0_f32, 2.0, 3.0, 4.0], [1, 1, 1, 4], &cpu)?;
/// let cos = Tensor::from_slice(&[1.0_f32, 0.0], [1, 2], &cpu)?;
/// let sin = Tensor::from_slice(&[0.0_f32, 1.0], [1, 2], &cpu)?;
/// assert_eq!(ops::rope(&x, &cos, &sin)?.to_vec()?, [1.0, -4.0, 3.0, 2.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn rope<T: Float>(
    x: Tensor<T, B, S, H, { 2 * D }>,
    cos: Tensor<T, S, D>,
    sin: Tensor<T, S, D>,
) -> Tensor<T, B, S, H, { 2 * D }> {
    tensor(|b: B, s: S, h: H| {
        let (low, high) = tensor(|d: D| {
            let (first, second) = (x[[b, s, h, d as i64]], x[[b, s, h, d + D]]);
            let (cos, sin) = (cos[[s, d]], sin[[s, d]]);
            (first * cos - second * sin, second * cos + first * sin)
        });
        op::join((low, high))
    })
}
