//! Ops along one axis in which order matters.

use opsmith::op;

/// The running sum along `axis`, each element included. Integers wrap.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[1.0_f32, 2.0, 3.0], [3], &cpu)?;
/// assert_eq!(ops::cumsum(&x, 0)?.to_vec()?, [1.0, 3.0, 6.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn cumsum<T: Num>(x: Tensor<T, [A], D, [B]>, axis: Axis<D>) -> Tensor<T, [A], D, [B]> {
    tensor(|a: A| cumsum(|d: D| x[[a, d]]))
}

/// The values in order along `axis`, and where each was. Equals keep their order; NaN is greatest.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[3.0_f32, 1.0, 3.0, 2.0], [4], &cpu)?;
/// let (values, indices) = ops::sort(&x, 0, true)?;
/// assert_eq!(values.to_vec()?, [3.0, 3.0, 2.0, 1.0]);
/// assert_eq!(indices.to_vec()?, [0, 2, 3, 1]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn sort<T: Num>(
    x: Tensor<T, [A], D, [B]>,
    axis: Axis<D>,
    descending: bool,
) -> (Tensor<T, [A], D, [B]>, Tensor<i64, [A], D, [B]>) {
    let order = if descending {
        tensor(|a: A, b: B| argsort_desc(|d: D| x[[a, d, b]]))
    } else {
        tensor(|a: A, b: B| argsort(|d: D| x[[a, d, b]]))
    };
    tensor(|a: A, d: D, b: B| (x[[a, order[[a, b, d]], b]], order[[a, b, d]]))
}

/// The `k` largest or smallest values along `axis`, the most extreme first, and where each was.
///
/// Equals keep their order, and NaN is greatest.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[3.0_f32, 1.0, 5.0, 2.0], [4], &cpu)?;
/// let (values, indices) = ops::topk(&x, 2, 0, true)?;
/// assert_eq!(values.to_vec()?, [5.0, 3.0]);
/// assert_eq!(indices.to_vec()?, [2, 0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn topk<T: Num>(
    x: Tensor<T, [A], D, [B]>,
    k: usize,
    axis: Axis<D>,
    largest: bool,
) -> (Tensor<T, [A], K, [B]>, Tensor<i64, [A], K, [B]>) {
    require!(k <= D, "`k` is {k}, but the axis has size {D}");
    dim!(K = k);
    let order = if largest {
        tensor(|a: A, b: B| top_k::<K>(|d: D| x[[a, d, b]]))
    } else {
        tensor(|a: A, b: B| bottom_k::<K>(|d: D| x[[a, d, b]]))
    };
    tensor(|a: A, k: K, b: B| (x[[a, order[[a, b, k]], b]], order[[a, b, k]]))
}

/// The states of `h[s] = decay[s] * h[s - 1] + x[s]` along the middle axis, from a state of 0.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let decay = Tensor::from_slice(&[0.5_f32; 3], [1, 3, 1], &cpu)?;
/// let x = Tensor::from_slice(&[4.0_f32, 0.0, 1.0], [1, 3, 1], &cpu)?;
/// assert_eq!(ops::linear_scan(&decay, &x)?.to_vec()?, [4.0, 2.0, 2.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn linear_scan<T: Float>(
    decay: Tensor<T, B, S, C>,
    x: Tensor<T, B, S, C>,
) -> Tensor<T, B, S, C> {
    let states = tensor(|b: B, c: C| scan(0.0, |h, s: S| decay[[b, s, c]] * h + x[[b, s, c]]));
    tensor(|b: B, s: S, c: C| states[[b, c, s]])
}
