//! Ops that make one tensor of several.

use opsmith::op;

/// Lays the tensors end to end along `axis`. Their other axes must be equal.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let a = Tensor::from_slice(&[1.0_f32, 2.0], [2, 1], &cpu)?;
/// let b = Tensor::from_slice(&[3.0_f32, 4.0, 5.0, 6.0], [2, 2], &cpu)?;
/// assert_eq!(ops::concat(&[a, b], 1)?.to_vec()?, [1.0, 3.0, 4.0, 2.0, 5.0, 6.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn concat<T: Element>(
    xs: &[Tensor<T, [A], Each<D>, [B]>; L],
    axis: Axis<D>,
) -> Tensor<T, [A], S, [B]>
where
    L: NonEmpty,
{
    tensor(|a: A| op::join::<S>(|l: L| xs[l][a]))
}

/// Lays tensors of one shape side by side along a new axis, which is `axis` of the result.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let a = Tensor::from_slice(&[1.0_f32, 2.0], [2], &cpu)?;
/// let b = Tensor::from_slice(&[3.0_f32, 4.0], [2], &cpu)?;
/// assert_eq!(ops::stack(&[a, b], 1)?.to_vec()?, [1.0, 3.0, 2.0, 4.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn stack<T: Element>(xs: &[Tensor<T, [A], [B]>; L], axis: Axis<L>) -> Tensor<T, [A], L, [B]>
where
    L: NonEmpty,
{
    tensor(|a: A, l: L, b: B| xs[l][[a, b]])
}
