//! One op for each form that a signature or a shape rule can take.

use opsmith::ops;
use opsmith::prelude::*;

/// An optional input, an array of scalars, and a parameter whose name Python keeps for itself.
#[op]
fn affine<T: Float>(
    x: Tensor<T, N, D>,
    bias: Option<Tensor<T, D>>,
    #[no_grad] centre: Tensor<T, D>,
    lambda: [T; 2],
) -> Tensor<T, N, D> {
    tensor(|n: N, d: D| {
        let shift = if let Some(bias) = bias { bias[d] } else { 0.0 };
        lambda[0] * (x[[n, d]] - centre[d]).tanh() + lambda[1] * shift
    })
}

/// Outputs that share a size which the data decides, and one that is computed from it.
#[op]
fn above<T: Float>(x: Tensor<T, N>, limit: T) -> (Tensor<T, K>, Tensor<i64, K>, Tensor<i64, P>) {
    let kept: Tensor<i64, K> = filter(|n: N| x[n] > limit);
    dim!(P = K + 1);
    (tensor(|k: K| x[kept[k]] * x[kept[k]]), kept, tensor(|p: P| p as i64))
}

/// An axis that is computed from a size and a scalar.
#[op]
fn windows<T: Float>(x: Tensor<T, N>, width: usize) -> Tensor<T, W> {
    require!(width > 0, "the width is {width}");
    dim!(W = N / width);
    tensor(|w: W| (0..width).sum(|i| x[w as i64 * width + i].sin()))
}

/// An axis that is computed from a float.
#[op]
fn head<T: Float>(x: Tensor<T, N>, share: f64) -> Tensor<T, M> {
    dim!(M = (N as f64 * share) as i64);
    tensor(|m: M| x[m as i64])
}

/// No tensor says where it runs, or at which type.
#[op]
fn ramp<T: Num>(count: usize, step: T) -> Tensor<T, N> {
    dim!(N = count);
    tensor(|n: N| n as i64 as T * step)
}

opsmith::bundle!(
    types = [f32, f64, i64, bool],
    affine<bf16 | f32 | f64>,
    above,
    windows,
    head,
    ramp,
    ops::add,
    ops::batch_norm,
    ops::cast<bf16 | f32 | f64 | i64, f32 | f64>,
    ops::concat,
    ops::floor,
    ops::gather_nd,
    ops::index_select,
    ops::layer_norm,
    ops::mask_select,
    ops::roi_align,
    ops::sgd_step,
    ops::softmax,
    ops::stack,
    ops::topk,
);
