//! Checks for an op's author: gradients against finite differences, and every device against the rest.
//!
//! [`OpCheck`] is the one call that most ops need. It shows that all devices, SIMD levels and
//! layouts agree, and that the backward fits the forward; that the forward is the function you
//! meant takes an example with known values, for which there is [`assert_close`].

mod check;
mod gradient;
mod host;
mod sample;

use std::fmt;

pub use check::OpCheck;
pub use gradient::gradcheck;
use host::Tolerance;
pub use sample::{Input, Sample};

use crate::device::Device;
use crate::element::Float;
use crate::error::Error;
use crate::rank::Rank;
use crate::simd::SimdLevel;
use crate::tensor::Tensor;

/// What a check found. It prints its message under `{:?}` too, so a test can return or unwrap it.
#[derive(Clone)]
pub struct Failure(String);

/// The CPU at each SIMD level that it has, then the first GPU.
///
/// With no GPU, the simulator stands in for it if the `sim` feature is on.
pub fn devices() -> Vec<Device> {
    let levels = SimdLevel::available().iter().map(|&level| Device::cpu_with(level));
    levels.chain([Device::cuda(0).or_else(|_| Device::sim())]).flatten().collect()
}

/// Asserts that each element, in row-major order, is within `tolerance * (1 + |expected|)`.
///
/// NaN matches NaN, and an infinity only itself.
///
/// # Panics
/// If one is not, the lengths differ, or the tensor cannot be read.
#[track_caller]
pub fn assert_close<T: Float, R: Rank>(tensor: &Tensor<T, R>, expected: &[f64], tolerance: f64) {
    let found = match Input::read(tensor.as_ref()) {
        Ok(found) => found,
        Err(error) => panic!("{error}"),
    };
    let (count, shape) = (expected.len(), tensor.shape());
    assert!(count == tensor.len(), "{count} values are expected, but the shape is {shape:?}");
    let tolerance = Tolerance { relative: tolerance, absolute: tolerance };
    if let Some(difference) = found.first_difference(expected, tolerance) {
        panic!("on {:?}, the tensor {difference}", tensor.device());
    }
}

impl Failure {
    fn within(self, context: impl fmt::Display) -> Self {
        Self(format!("{context}: {}", self.0))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error.to_string())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Failure {}
