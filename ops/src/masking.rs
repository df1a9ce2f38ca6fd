//! Ops whose sizes depend on a mask.

use opsmith::op;

/// The rows of `x` where `mask` is true. The rank stays, also for one row or none.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[1.0_f32, 2.0, 3.0, 4.0], [2, 2], &cpu)?;
/// let mask = Tensor::from_slice(&[false, true], [2], &cpu)?;
/// assert_eq!(ops::mask_select(&x, &mask)?.to_vec()?, [3.0, 4.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn mask_select<T: Element>(x: Tensor<T, N, [R]>, mask: Tensor<bool, N>) -> Tensor<T, K, [R]> {
    let kept: Tensor<i64, K> = filter(|n: N| mask[n]);
    tensor(|k: K, r: R| x[[kept[k], r]])
}

/// `x`, with the rows where `mask` is true replaced by those of `values`, which must be as many.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[1.0_f32, 2.0, 3.0], [3], &cpu)?;
/// let mask = Tensor::from_slice(&[true, false, true], [3], &cpu)?;
/// let values = Tensor::from_slice(&[8.0_f32, 9.0], [2], &cpu)?;
/// assert_eq!(ops::mask_assign(&x, &mask, &values)?.to_vec()?, [8.0, 2.0, 9.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn mask_assign<T: Element>(
    x: Tensor<T, N, [R]>,
    mask: Tensor<bool, N>,
    values: Tensor<T, K, [R]>,
) -> Tensor<T, N, [R]> {
    let kept: Tensor<i64, K> = filter(|n: N| mask[n]);
    scatter(x, |k: K| ([kept[k]], values[k]))
}

/// The coordinates of the true elements, a row for each, in row-major order.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[false, true, true, true], [2, 2], &cpu)?;
/// assert_eq!(ops::nonzero(&x)?.to_vec()?, [0, 1, 1, 0, 1, 1]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn nonzero(x: Tensor<bool, [G]>) -> Tensor<i64, K, { G::RANK }> {
    let kept: Tensor<i64, K> = filter(|g: G| x[g]);
    tensor(|k: K| kept[k].coords())
}
