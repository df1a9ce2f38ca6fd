//! Moves values between the host and tensors of any type and layout, and compares them.

use super::sample::Input;
use crate::device::Device;
use crate::element::{DType, Element, bf16, f16};
use crate::error::{Result, Site};
use crate::tensor::{DynTensor, Layout, bytes_of, check_shape, from_f64};

const SITE: Site = Site { op: "testing", location: None };

/// How a tensor's elements lie in its storage.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Placement {
    Dense,
    /// Row-major, off any alignment, with a gap after each row.
    Padded,
    /// Column-major, with a gap after each element.
    Transposed,
}

#[derive(Clone, Copy)]
pub(super) struct Tolerance {
    pub(super) relative: f64,
    pub(super) absolute: f64,
}

impl Tolerance {
    pub(super) fn accepts(self, found: f64, expected: f64) -> bool {
        let allowed = self.absolute + self.relative * expected.abs();
        found == expected
            || (found.is_nan() && expected.is_nan())
            || (expected.is_finite() && (found - expected).abs() <= allowed)
    }
}

impl Placement {
    pub(super) const ALL: [Self; 3] = [Self::Dense, Self::Padded, Self::Transposed];

    /// The layout, and the length of the storage that it needs.
    fn lay_out(self, shape: &[usize]) -> (Layout, usize) {
        let mut axes: Vec<_> = (0..shape.len()).collect();
        if self != Self::Transposed {
            axes.reverse();
        }
        let mut strides = vec![0; shape.len()];
        let mut span = if self == Self::Transposed { 2 } else { 1 };
        for axis in axes {
            strides[axis] = span;
            span = span * shape[axis].max(1) + usize::from(self == Self::Padded);
        }
        let offset = usize::from(self != Self::Dense);
        let mut layout = Layout::SCALAR;
        layout.offset = offset as isize;
        shape.iter().zip(strides).for_each(|(&size, stride)| layout.push(size, stride as isize));
        (layout, offset + span)
    }
}

impl Input {
    pub(super) fn read(tensor: &DynTensor) -> Result<Self> {
        fn read<T: Element>(tensor: &DynTensor, widen: fn(T) -> f64) -> Result<Vec<f64>> {
            Ok(tensor.to_host::<T>(SITE)?.into_iter().map(widen).collect())
        }
        let values = match tensor.dtype() {
            DType::F16 => read(tensor, f16::to_f64),
            DType::BF16 => read(tensor, bf16::to_f64),
            DType::F32 => read::<f32>(tensor, f64::from),
            DType::F64 => read::<f64>(tensor, f64::from),
            DType::U8 => read::<u8>(tensor, f64::from),
            DType::I32 => read::<i32>(tensor, f64::from),
            DType::I64 => read::<i64>(tensor, |value| value as f64),
            DType::Bool => read::<bool>(tensor, f64::from),
        }?;
        Ok(Self { shape: tensor.shape().to_vec(), values, dtype: Some(tensor.dtype()) })
    }

    /// The gaps hold NaN, so that a read of one shows.
    pub(super) fn place(
        &self,
        dtype: DType,
        placement: Placement,
        device: &Device,
    ) -> Result<DynTensor> {
        check_shape(&self.shape)?;
        if placement == Placement::Dense {
            return DynTensor::from_bytes(&encode(&self.values, dtype), dtype, &self.shape, device);
        }
        let (layout, length) = placement.lay_out(&self.shape);
        let mut stored = vec![f64::NAN; length];
        for (position, &value) in self.values.iter().enumerate() {
            let steps = self.coordinates(position).into_iter().zip(layout.strides());
            let offset: isize = steps.map(|(index, stride)| index as isize * stride).sum();
            stored[(layout.offset + offset) as usize] = value;
        }
        Ok(DynTensor::from_bytes(&encode(&stored, dtype), dtype, &[length], device)?.view(layout))
    }

    /// The same, with the values that `dtype` can hold.
    pub(super) fn rounded(&self, dtype: DType) -> Result<Self> {
        Self::read(&self.place(dtype, Placement::Dense, &Device::cpu())?)
    }

    pub(super) fn coordinates(&self, mut position: usize) -> Vec<usize> {
        let mut coordinates = vec![0; self.shape.len()];
        for (coordinate, &size) in coordinates.iter_mut().zip(&self.shape).rev() {
            (*coordinate, position) = (position % size, position / size);
        }
        coordinates
    }

    /// The root mean square of the finite values.
    pub(super) fn magnitude(&self) -> f64 {
        let finite = self.values.iter().filter(|value| value.is_finite());
        let squares: f64 = finite.clone().map(|value| value * value).sum();
        (squares / finite.count().max(1) as f64).sqrt()
    }

    /// "is 2 at [0, 1], but should be 3", if anything differs.
    pub(super) fn first_difference(
        &self,
        expected: &[f64],
        tolerance: Tolerance,
    ) -> Option<String> {
        let mut pairs = self.values.iter().zip(expected);
        let position = pairs.position(|(&found, &expected)| !tolerance.accepts(found, expected))?;
        let (found, expected) = (self.values[position], expected[position]);
        Some(format!("is {found} at {:?}, but should be {expected}", self.coordinates(position)))
    }
}

fn encode(values: &[f64], dtype: DType) -> Vec<u8> {
    fn encode<T: Element>(values: &[f64]) -> Vec<u8> {
        let elements: Vec<T> = values.iter().map(|&value| from_f64(value)).collect();
        bytes_of(&elements).to_vec()
    }
    match dtype {
        DType::F16 => encode::<f16>(values),
        DType::BF16 => encode::<bf16>(values),
        DType::F32 => encode::<f32>(values),
        DType::F64 => encode::<f64>(values),
        DType::U8 => encode::<u8>(values),
        DType::I32 => encode::<i32>(values),
        DType::I64 => encode::<i64>(values),
        DType::Bool => encode::<bool>(values),
    }
}
