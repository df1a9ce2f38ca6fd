//! Functions of two elements. The ranks must be equal, and an axis of size 1 stretches.

use opsmith::op;

/// `a + b`, broadcasting axes of size 1. Integers wrap.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let a = Tensor::from_slice(&[1.0_f32, 2.0], [2, 1], &cpu)?;
/// let b = Tensor::from_slice(&[10.0_f32, 20.0], [1, 2], &cpu)?;
/// assert_eq!(ops::add(&a, &b)?.to_vec()?, [11.0, 21.0, 12.0, 22.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn add<T: Num>(a: Tensor<T, Broadcast<[G]>>, b: Tensor<T, Broadcast<[G]>>) -> Tensor<T, [G]> {
    tensor(|g: G| a[g] + b[g])
}

/// `a - b`, broadcasting axes of size 1. Integers wrap.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let a = Tensor::from_slice(&[5.0_f32, 7.0], [2], &cpu)?;
/// let b = Tensor::from_slice(&[1.0_f32], [1], &cpu)?;
/// assert_eq!(ops::sub(&a, &b)?.to_vec()?, [4.0, 6.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn sub<T: Num>(a: Tensor<T, Broadcast<[G]>>, b: Tensor<T, Broadcast<[G]>>) -> Tensor<T, [G]> {
    tensor(|g: G| a[g] - b[g])
}

/// `a * b`, broadcasting axes of size 1. Integers wrap.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let a = Tensor::from_slice(&[5.0_f32, 7.0], [2], &cpu)?;
/// let b = Tensor::from_slice(&[2.0_f32], [1], &cpu)?;
/// assert_eq!(ops::mul(&a, &b)?.to_vec()?, [10.0, 14.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn mul<T: Num>(a: Tensor<T, Broadcast<[G]>>, b: Tensor<T, Broadcast<[G]>>) -> Tensor<T, [G]> {
    tensor(|g: G| a[g] * b[g])
}

/// `a / b`, broadcasting axes of size 1.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let a = Tensor::from_slice(&[5.0_f32, 7.0], [2], &cpu)?;
/// let b = Tensor::from_slice(&[2.0_f32], [1], &cpu)?;
/// assert_eq!(ops::div(&a, &b)?.to_vec()?, [2.5, 3.5]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn div<T: Float>(a: Tensor<T, Broadcast<[G]>>, b: Tensor<T, Broadcast<[G]>>) -> Tensor<T, [G]> {
    tensor(|g: G| a[g] / b[g])
}

/// `a` to the power of `b`, broadcasting axes of size 1.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let a = Tensor::from_slice(&[-2.0_f32, 9.0], [2], &cpu)?;
/// let b = Tensor::from_slice(&[3.0_f32, 0.5], [2], &cpu)?;
/// assert_close(&ops::pow(&a, &b)?, &[-8.0, 3.0], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn pow<T: Float>(a: Tensor<T, Broadcast<[G]>>, b: Tensor<T, Broadcast<[G]>>) -> Tensor<T, [G]> {
    tensor(|g: G| a[g].powf(b[g]))
}

/// The greater of `a` and `b`, or NaN, broadcasting axes of size 1. A tie halves the gradient.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let a = Tensor::from_slice(&[1.0_f32, 7.0], [2], &cpu)?;
/// let b = Tensor::from_slice(&[4.0_f32], [1], &cpu)?;
/// assert_eq!(ops::maximum(&a, &b)?.to_vec()?, [4.0, 7.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn maximum<T: Num>(
    a: Tensor<T, Broadcast<[G]>>,
    b: Tensor<T, Broadcast<[G]>>,
) -> Tensor<T, [G]> {
    tensor(|g: G| a[g].max(b[g]))
}

/// The lesser of `a` and `b`, or NaN, broadcasting axes of size 1. A tie halves the gradient.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let a = Tensor::from_slice(&[1.0_f32, 7.0], [2], &cpu)?;
/// let b = Tensor::from_slice(&[4.0_f32], [1], &cpu)?;
/// assert_eq!(ops::minimum(&a, &b)?.to_vec()?, [1.0, 4.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn minimum<T: Num>(
    a: Tensor<T, Broadcast<[G]>>,
    b: Tensor<T, Broadcast<[G]>>,
) -> Tensor<T, [G]> {
    tensor(|g: G| a[g].min(b[g]))
}

/// The angle of the point with y `a` and x `b`, in `-π..=π`, broadcasting axes of size 1.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let a = Tensor::from_slice(&[1.0_f32, -1.0], [2], &cpu)?;
/// let b = Tensor::from_slice(&[-2.0_f32], [1], &cpu)?;
/// assert_close(&ops::atan2(&a, &b)?, &[2.6779, -2.6779], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn atan2<T: Float>(
    a: Tensor<T, Broadcast<[G]>>,
    b: Tensor<T, Broadcast<[G]>>,
) -> Tensor<T, [G]> {
    tensor(|g: G| a[g].atan2(b[g]))
}
