//! The sums that a backward needs, computed on the host.

use super::{DynTensor, Layout, bytes_of, from_f64};
use crate::call::unwatched;
use crate::element::{DType, Element, bf16, f16};
use crate::error::{Result, Site};

const SITE: Site = Site { op: "backward", location: None };

/// Adds a tensor of the same shape, type and device.
pub(crate) fn add_into(sum: &mut DynTensor, term: DynTensor) -> Result<()> {
    let total: Vec<f64> = read(sum)?.iter().zip(read(&term)?).map(|(a, b)| a + b).collect();
    *sum = unwatched(|| write(&total, term.shape(), &term))?;
    Ok(())
}

/// Sums over the axes that have size 1 in `shape`.
pub(crate) fn sum_to(tensor: DynTensor, shape: &[usize]) -> Result<DynTensor> {
    if tensor.shape() == shape {
        return Ok(tensor);
    }
    let stretched = Layout::dense(shape)?.broadcast(tensor.shape())?;
    let mut sums = vec![0.0; shape.iter().product()];
    for (mut position, value) in read(&tensor)?.into_iter().enumerate() {
        let mut target = 0;
        for (size, stride) in stretched.axes().rev() {
            (target, position) = (target + position % size * stride as usize, position / size);
        }
        sums[target] += value;
    }
    write(&sums, shape, &tensor)
}

fn read(tensor: &DynTensor) -> Result<Vec<f64>> {
    fn read<T: Element + Into<f64>>(tensor: &DynTensor) -> Result<Vec<f64>> {
        Ok(tensor.to_host::<T>(SITE)?.into_iter().map(Into::into).collect())
    }
    match tensor.dtype {
        DType::F16 => read::<f16>(tensor),
        DType::BF16 => read::<bf16>(tensor),
        DType::F32 => read::<f32>(tensor),
        _ => read::<f64>(tensor),
    }
}

fn write(values: &[f64], shape: &[usize], like: &DynTensor) -> Result<DynTensor> {
    fn write<T: Element>(values: &[f64], shape: &[usize], like: &DynTensor) -> Result<DynTensor> {
        let values: Vec<T> = values.iter().map(|&value| from_f64(value)).collect();
        DynTensor::from_elements(bytes_of(&values), T::DTYPE, shape, &like.device)
    }
    match like.dtype {
        DType::F16 => write::<f16>(values, shape, like),
        DType::BF16 => write::<bf16>(values, shape, like),
        DType::F32 => write::<f32>(values, shape, like),
        _ => write::<f64>(values, shape, like),
    }
}
