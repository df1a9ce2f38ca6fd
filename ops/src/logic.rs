//! Comparisons and masks. The ranks must be equal, and an axis of size 1 stretches.

use opsmith::op;

/// `a < b`, broadcasting axes of size 1.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let a = Tensor::from_slice(&[1.0_f32, 2.0, 3.0], [3], &cpu)?;
/// let b = Tensor::from_slice(&[2.0_f32], [1], &cpu)?;
/// assert_eq!(ops::lt(&a, &b)?.to_vec()?, [true, false, false]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn lt<T: Num>(a: Tensor<T, Broadcast<[G]>>, b: Tensor<T, Broadcast<[G]>>) -> Tensor<bool, [G]> {
    tensor(|g: G| a[g] < b[g])
}

/// `a <= b`, broadcasting axes of size 1.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let a = Tensor::from_slice(&[1.0_f32, 2.0, 3.0], [3], &cpu)?;
/// let b = Tensor::from_slice(&[2.0_f32], [1], &cpu)?;
/// assert_eq!(ops::le(&a, &b)?.to_vec()?, [true, true, false]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn le<T: Num>(a: Tensor<T, Broadcast<[G]>>, b: Tensor<T, Broadcast<[G]>>) -> Tensor<bool, [G]> {
    tensor(|g: G| a[g] <= b[g])
}

/// `a > b`, broadcasting axes of size 1.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let a = Tensor::from_slice(&[1.0_f32, 2.0, 3.0], [3], &cpu)?;
/// let b = Tensor::from_slice(&[2.0_f32], [1], &cpu)?;
/// assert_eq!(ops::gt(&a, &b)?.to_vec()?, [false, false, true]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn gt<T: Num>(a: Tensor<T, Broadcast<[G]>>, b: Tensor<T, Broadcast<[G]>>) -> Tensor<bool, [G]> {
    tensor(|g: G| a[g] > b[g])
}

/// `a >= b`, broadcasting axes of size 1.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let a = Tensor::from_slice(&[1.0_f32, 2.0, 3.0], [3], &cpu)?;
/// let b = Tensor::from_slice(&[2.0_f32], [1], &cpu)?;
/// assert_eq!(ops::ge(&a, &b)?.to_vec()?, [false, true, true]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn ge<T: Num>(a: Tensor<T, Broadcast<[G]>>, b: Tensor<T, Broadcast<[G]>>) -> Tensor<bool, [G]> {
    tensor(|g: G| a[g] >= b[g])
}

/// `a == b`, broadcasting axes of size 1. NaN equals nothing.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let a = Tensor::from_slice(&[1.0_f32, 2.0, 3.0], [3], &cpu)?;
/// let b = Tensor::from_slice(&[2.0_f32], [1], &cpu)?;
/// assert_eq!(ops::eq(&a, &b)?.to_vec()?, [false, true, false]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn eq<T: Element>(
    a: Tensor<T, Broadcast<[G]>>,
    b: Tensor<T, Broadcast<[G]>>,
) -> Tensor<bool, [G]> {
    tensor(|g: G| a[g] == b[g])
}

/// `a != b`, broadcasting axes of size 1. NaN differs from everything.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let a = Tensor::from_slice(&[1.0_f32, 2.0, 3.0], [3], &cpu)?;
/// let b = Tensor::from_slice(&[2.0_f32], [1], &cpu)?;
/// assert_eq!(ops::ne(&a, &b)?.to_vec()?, [true, false, true]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn ne<T: Element>(
    a: Tensor<T, Broadcast<[G]>>,
    b: Tensor<T, Broadcast<[G]>>,
) -> Tensor<bool, [G]> {
    tensor(|g: G| a[g] != b[g])
}

/// `a && b`, broadcasting axes of size 1.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let a = Tensor::from_slice(&[true, true, false], [3], &cpu)?;
/// let b = Tensor::from_slice(&[true, false, false], [3], &cpu)?;
/// assert_eq!(ops::logical_and(&a, &b)?.to_vec()?, [true, false, false]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn logical_and(
    a: Tensor<bool, Broadcast<[G]>>,
    b: Tensor<bool, Broadcast<[G]>>,
) -> Tensor<bool, [G]> {
    tensor(|g: G| a[g] & b[g])
}

/// `a || b`, broadcasting axes of size 1.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let a = Tensor::from_slice(&[true, true, false], [3], &cpu)?;
/// let b = Tensor::from_slice(&[true, false, false], [3], &cpu)?;
/// assert_eq!(ops::logical_or(&a, &b)?.to_vec()?, [true, true, false]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn logical_or(
    a: Tensor<bool, Broadcast<[G]>>,
    b: Tensor<bool, Broadcast<[G]>>,
) -> Tensor<bool, [G]> {
    tensor(|g: G| a[g] | b[g])
}

/// `!x`.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[true, false], [2], &cpu)?;
/// assert_eq!(ops::logical_not(&x)?.to_vec()?, [false, true]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn logical_not(x: Tensor<bool, [G]>) -> Tensor<bool, [G]> {
    tensor(|g: G| !x[g])
}

/// `a` where `cond` holds and `b` elsewhere, broadcasting axes of size 1.
///
/// The side that is not chosen reaches neither the value nor a gradient, even if it is NaN.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let cond = Tensor::from_slice(&[true, false], [2], &cpu)?;
/// let a = Tensor::from_slice(&[1.0_f32, 2.0], [2], &cpu)?;
/// let b = Tensor::from_slice(&[9.0_f32], [1], &cpu)?;
/// assert_eq!(ops::select(&cond, &a, &b)?.to_vec()?, [1.0, 9.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn select<T: Element>(
    cond: Tensor<bool, Broadcast<[G]>>,
    a: Tensor<T, Broadcast<[G]>>,
    b: Tensor<T, Broadcast<[G]>>,
) -> Tensor<T, [G]> {
    tensor(|g: G| if cond[g] { a[g] } else { b[g] })
}
