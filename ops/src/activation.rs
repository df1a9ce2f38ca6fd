//! Activation functions. Their values and gradients stay finite far from zero.

use opsmith::op;

/// `1 / (1 + exp(-x))`.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[-200.0_f32, 0.0, 1.0], [3], &cpu)?;
/// assert_close(&ops::sigmoid(&x)?, &[0.0, 0.5, 0.7311], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn sigmoid<T: Float>(x: Tensor<T, [G]>) -> Tensor<T, [G]> {
    tensor(|g: G| x[g].sigmoid())
}

/// `log(1 + exp(x))`.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[-200.0_f32, 1.0, 200.0], [3], &cpu)?;
/// assert_close(&ops::softplus(&x)?, &[0.0, 1.3133, 200.0], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn softplus<T: Float>(x: Tensor<T, [G]>) -> Tensor<T, [G]> {
    tensor(|g: G| x[g].softplus())
}

/// `max(x, 0)`, with slope 0 at 0.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[-1.0_f32, 2.0], [2], &cpu)?;
/// assert_eq!(ops::relu(&x)?.to_vec()?, [0.0, 2.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn relu<T: Float>(x: Tensor<T, [G]>) -> Tensor<T, [G]> {
    tensor(|g: G| if x[g] <= 0.0 { 0.0 } else { x[g] })
}

/// `x` where it is positive, and `slope * x` elsewhere.
///
/// ```
/// # use opsmith::{ops, prelude::*};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[-1.0_f32, 2.0], [2], &cpu)?;
/// assert_eq!(ops::leaky_relu(&x, 0.25)?.to_vec()?, [-0.25, 2.0]);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn leaky_relu<T: Float>(x: Tensor<T, [G]>, slope: T) -> Tensor<T, [G]> {
    tensor(|g: G| if x[g] > 0.0 { x[g] } else { slope * x[g] })
}

/// `x * sigmoid(x)`.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[-200.0_f32, 1.0, 200.0], [3], &cpu)?;
/// assert_close(&ops::silu(&x)?, &[0.0, 0.7311, 200.0], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn silu<T: Float>(x: Tensor<T, [G]>) -> Tensor<T, [G]> {
    tensor(|g: G| swish(x[g]))
}

/// `silu(gate) * up`.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let gate = Tensor::from_slice(&[0.0_f32, 1.0], [2], &cpu)?;
/// let up = Tensor::from_slice(&[5.0_f32, 2.0], [2], &cpu)?;
/// assert_close(&ops::swiglu(&gate, &up)?, &[0.0, 1.4621], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn swiglu<T: Float>(gate: Tensor<T, [G]>, up: Tensor<T, [G]>) -> Tensor<T, [G]> {
    tensor(|g: G| swish(gate[g]) * up[g])
}

/// `x` times the standard normal distribution at `x`: the exact form, not the one with `tanh`.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[-1.0_f32, 0.0, 1.0], [3], &cpu)?;
/// assert_close(&ops::gelu(&x)?, &[-0.1587, 0.0, 0.8413], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn gelu<T: Float>(x: Tensor<T, [G]>) -> Tensor<T, [G]> {
    tensor(|g: G| gaussian_gate(x[g]))
}

/// `x * tanh(softplus(x))`.
///
/// ```
/// # use opsmith::{ops, prelude::*, testing::assert_close};
/// # let cpu = Device::cpu();
/// let x = Tensor::from_slice(&[-200.0_f32, 1.0, 200.0], [3], &cpu)?;
/// assert_close(&ops::mish(&x)?, &[0.0, 0.8651, 200.0], 1e-4);
/// # Ok::<(), opsmith::Error>(())
/// ```
#[op]
pub fn mish<T: Float>(x: Tensor<T, [G]>) -> Tensor<T, [G]> {
    tensor(|g: G| soft_gate(x[g]))
}

/// Here and below, the derived slope would multiply the gradient by `x` first, which can overflow.
#[op::helper(derivative = swish_slope)]
fn swish<T: Float>(x: T) -> T {
    x * x.sigmoid()
}

#[op::helper]
fn swish_slope<T: Float>(x: T) -> T {
    let gate = x.sigmoid();
    gate * (1.0 + x * (1.0 - gate))
}

#[op::helper(derivative = soft_gate_slope)]
fn soft_gate<T: Float>(x: T) -> T {
    x * x.softplus().tanh()
}

#[op::helper]
fn soft_gate_slope<T: Float>(x: T) -> T {
    let gate = x.softplus().tanh();
    gate + x * x.sigmoid() * (1.0 - gate * gate)
}

#[op::helper(derivative = gaussian_gate_slope)]
fn gaussian_gate<T: Float>(x: T) -> T {
    x * normal_cdf(x)
}

#[op::helper]
fn gaussian_gate_slope<T: Float>(x: T) -> T {
    const FRAC_1_SQRT_2PI: f64 = 0.398_942_280_401_432_7;
    normal_cdf(x) + x * (-0.5 * x * x).exp() * FRAC_1_SQRT_2PI as T
}

/// Its error is small beside 1, as in PyTorch. `erfc` would keep the lower tail exact, at thrice the cost.
#[op::helper]
fn normal_cdf<T: Float>(x: T) -> T {
    const FRAC_1_SQRT_2: f64 = 0.707_106_781_186_547_5;
    0.5 + 0.5 * (x * FRAC_1_SQRT_2 as T).erf()
}
