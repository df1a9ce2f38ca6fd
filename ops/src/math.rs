//! Functions of one element.

use opsmith::op;

/// `-x`. Integers wrap.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[-1.0_f32, 2.0], [2], &cpu)?;
/// assert_eq!(ops::neg(&x)?.to_vec()?, [1.0, -2.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn neg<T: Num>(x: Tensor<T, [G]>) -> Tensor<T, [G]> {
    tensor(|g: G| -x[g])
}

/// The absolute value, with slope 0 at 0.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[-1.0_f32, 2.0], [2], &cpu)?;
/// assert_eq!(ops::abs(&x)?.to_vec()?, [1.0, 2.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn abs<T: Num>(x: Tensor<T, [G]>) -> Tensor<T, [G]> {
    tensor(|g: G| x[g].abs())
}

/// `e` to the power of `x`.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[0.0_f32, 2.0], [2], &cpu)?;
/// assert_close(&ops::exp(&x)?, &[1.0, 7.3891], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn exp<T: Float>(x: Tensor<T, [G]>) -> Tensor<T, [G]> {
    tensor(|g: G| x[g].exp())
}

/// `exp(x) - 1`, accurate near 0.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[0.0_f32, 2.0], [2], &cpu)?;
/// assert_close(&ops::expm1(&x)?, &[0.0, 6.3891], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn expm1<T: Float>(x: Tensor<T, [G]>) -> Tensor<T, [G]> {
    tensor(|g: G| x[g].exp_m1())
}

/// The natural logarithm.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[1.0_f32, 4.0], [2], &cpu)?;
/// assert_close(&ops::log(&x)?, &[0.0, 1.3863], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn log<T: Float>(x: Tensor<T, [G]>) -> Tensor<T, [G]> {
    tensor(|g: G| x[g].ln())
}

/// `log(1 + x)`, accurate near 0.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[0.0_f32, 3.0], [2], &cpu)?;
/// assert_close(&ops::log1p(&x)?, &[0.0, 1.3863], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn log1p<T: Float>(x: Tensor<T, [G]>) -> Tensor<T, [G]> {
    tensor(|g: G| x[g].ln_1p())
}

/// The square root.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[4.0_f32, 5.0], [2], &cpu)?;
/// assert_close(&ops::sqrt(&x)?, &[2.0, 2.2361], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn sqrt<T: Float>(x: Tensor<T, [G]>) -> Tensor<T, [G]> {
    tensor(|g: G| x[g].sqrt())
}

/// `1 / sqrt(x)`.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[4.0_f32, 5.0], [2], &cpu)?;
/// assert_close(&ops::rsqrt(&x)?, &[0.5, 0.4472], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn rsqrt<T: Float>(x: Tensor<T, [G]>) -> Tensor<T, [G]> {
    tensor(|g: G| x[g].rsqrt())
}

/// The sine of an angle in radians.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[0.0_f32, 1.0], [2], &cpu)?;
/// assert_close(&ops::sin(&x)?, &[0.0, 0.8415], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn sin<T: Float>(x: Tensor<T, [G]>) -> Tensor<T, [G]> {
    tensor(|g: G| x[g].sin())
}

/// The cosine of an angle in radians.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[0.0_f32, 1.0], [2], &cpu)?;
/// assert_close(&ops::cos(&x)?, &[1.0, 0.5403], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn cos<T: Float>(x: Tensor<T, [G]>) -> Tensor<T, [G]> {
    tensor(|g: G| x[g].cos())
}

/// The arctangent, in radians.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[0.0_f32, 2.0], [2], &cpu)?;
/// assert_close(&ops::atan(&x)?, &[0.0, 1.1071], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn atan<T: Float>(x: Tensor<T, [G]>) -> Tensor<T, [G]> {
    tensor(|g: G| x[g].atan())
}

/// The hyperbolic tangent.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[0.0_f32, 1.0], [2], &cpu)?;
/// assert_close(&ops::tanh(&x)?, &[0.0, 0.7616], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn tanh<T: Float>(x: Tensor<T, [G]>) -> Tensor<T, [G]> {
    tensor(|g: G| x[g].tanh())
}

/// The error function.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[0.0_f32, 1.0], [2], &cpu)?;
/// assert_close(&ops::erf(&x)?, &[0.0, 0.8427], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn erf<T: Float>(x: Tensor<T, [G]>) -> Tensor<T, [G]> {
    tensor(|g: G| x[g].erf())
}

/// The greatest whole number that is not above `x`. It has no gradient.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[-1.5_f32, 2.5], [2], &cpu)?;
/// assert_eq!(ops::floor(&x)?.to_vec()?, [-2.0, 2.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn floor<T: Float>(#[no_grad] x: Tensor<T, [G]>) -> Tensor<T, [G]> {
    tensor(|g: G| x[g].floor())
}

/// Limits `x` to `min..=max`. NaN stays NaN, and the slope at a bound is 0.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[-3.0_f32, 0.5, 3.0], [3], &cpu)?;
/// assert_eq!(ops::clamp(&x, 0.0, 1.0)?.to_vec()?, [0.0, 0.5, 1.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn clamp<T: Num>(x: Tensor<T, [G]>, min: T, max: T) -> Tensor<T, [G]> {
    tensor(|g: G| x[g].clamp(min, max))
}

/// Converts to the element type `To`. A gradient passes from one float type to another.
///
/// A float becomes an integer by rounding towards 0 and saturating, and NaN gives 0.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[-2.7_f32, 3e9, f32::NAN], [3], &cpu)?;
/// let whole: Tensor<i32, _> = ops::cast(&x)?;
/// assert_eq!(whole.to_vec()?, [-2, i32::MAX, 0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn cast<To: Element, T: Element>(x: Tensor<T, [G]>) -> Tensor<To, [G]> {
    tensor(|g: G| x[g] as To)
}
