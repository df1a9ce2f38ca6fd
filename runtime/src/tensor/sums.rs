//! The sums that a backward needs, at an element type that is known only at run time.

use std::slice::from_ref;

use super::{Dims, DynTensor, kernels};
use crate::call::interface::Entry;
use crate::call::{Arg, apply, apply_in_place, unwatched};
use crate::element::{DType, bf16, f16};
use crate::error::{Error, Result, Site};

const SITE: Site = Site { op: "backward", location: None };

/// An op's entry for each float type. No gradient is taken of these sums, so none is compiled.
macro_rules! forward_at {
    ($op:ident, $dtype:expr) => {
        forward_at!($op, $dtype, F16: f16, BF16: bf16, F32: f32, F64: f64)
    };
    ($op:ident, $dtype:expr, $($variant:ident: $ty:ty),*) => {
        match $dtype {
            $(DType::$variant => const { &Entry { backward: None, ..*kernels::$op::Instance::<$ty>::ENTRY } },)*
            other => return Err(Error::internal(format_args!("a gradient holds {other}"))),
        }
    };
}

/// Adds a tensor of the same shape, type and device, in the storage of either that is unshared.
pub(crate) fn add_into(total: &mut DynTensor, mut term: DynTensor) -> Result<()> {
    if !total.storage.is_unique() {
        std::mem::swap(total, &mut term);
    }
    let entry = forward_at!(accumulate, total.dtype);
    unwatched(|| {
        apply_in_place(entry, SITE, &mut [Arg::Mutable(total), Arg::Tensors(from_ref(&term))])
    })
}

/// Rounds an `f32` sum to a half type. A tensor that has the type already stays as it is.
pub(crate) fn round_to(tensor: DynTensor, dtype: DType) -> Result<DynTensor> {
    if tensor.dtype == dtype {
        return Ok(tensor);
    }
    let entry = forward_at!(rounded, dtype, F16: f16, BF16: bf16);
    unwatched(|| apply(entry, SITE, &mut [Arg::Tensors(from_ref(&tensor))]))
}

/// Sums over the axes that have size 1 in `shape`.
///
/// Neighbours are summed where they lie, the last first. A half type takes one step, to round once.
pub(crate) fn sum_to(mut tensor: DynTensor, shape: &[usize]) -> Result<DynTensor> {
    while let Some(last) = (0..shape.len()).rfind(|&axis| tensor.shape()[axis] != shape[axis]) {
        let is_wide = tensor.dtype == tensor.dtype.compute();
        let kept = shape[..last].iter().rposition(|&size| size != 1 && is_wide).unwrap_or(0);
        let mut step = Dims::from_slice(&tensor.shape()[..kept]);
        step.extend_from_slice(&shape[kept..]);
        tensor = sum_at_once(&tensor, &step)?;
    }
    Ok(tensor)
}

fn sum_at_once(tensor: &DynTensor, shape: &[usize]) -> Result<DynTensor> {
    let full = tensor.shape();
    let (mut order, summed): (Dims, Dims) =
        (0..full.len()).partition(|&axis| full[axis] == shape[axis]);
    // The summed axes go together where the last of them is, which moves nothing if they are neighbours.
    let before = order.partition_point(|axis| Some(axis) < summed.last());
    order.insert_from_slice(before, &summed);
    let (outer, rest) = order.split_at(before);
    let size = |axes: &[usize]| axes.iter().map(|&axis| full[axis]).product();
    let sizes = [size(outer), size(&summed), size(&rest[summed.len()..])];
    let terms = tensor.view(tensor.layout.permuted(&order)).reshaped(&sizes)?;

    let entry = forward_at!(sum_axis, tensor.dtype);
    unwatched(|| apply(entry, SITE, &mut [Arg::Tensors(from_ref(&terms)), Arg::axis(1)]))?
        .reshaped(shape)
}
