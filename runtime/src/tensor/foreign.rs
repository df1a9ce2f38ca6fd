//! Tensors in memory, and devices on streams, that another library owns.

use std::ffi::c_void;

use smallvec::SmallVec;

use super::{DynTensor, Layout, Storage};
use crate::cuda::Driver;
use crate::device::Device;
use crate::element::DType;
use crate::error::{Error, Report, Result};
use crate::rank::MAX_RANK;

/// What keeps foreign memory alive.
pub type Owner = Box<dyn Send + Sync>;

/// A tensor over memory that is never written through it. `strides` count elements.
///
/// # Safety
/// `address` is the first element's, on `device`. Every element stays valid and unchanged for as
/// long as `owner`, or without one the tensor and all that is made from it, lives.
///
/// # Errors
/// If the shape is impossible, or the address is null or misaligned.
pub unsafe fn tensor(
    address: u64,
    dtype: DType,
    shape: &[usize],
    strides: &[isize],
    device: &Device,
    owner: Option<Owner>,
) -> Result<DynTensor> {
    let layout = Layout::strided(shape, strides)?;
    // SAFETY: the caller vouches for the memory.
    unsafe { DynTensor::over(address, dtype, layout, device, owner, false) }
}

/// The address of a tensor's first element on its device, and its strides in elements.
pub fn view(tensor: &DynTensor) -> (u64, &[isize]) {
    (tensor.address(), tensor.layout.strides())
}

/// Zeros that take no memory, in the place of `tensor` on the tape, to start a backward from.
///
/// # Errors
/// If memory runs out.
pub fn root(tensor: &DynTensor) -> Result<DynTensor> {
    Ok(DynTensor { origin: tensor.origin.clone(), ..tensor.repeated_zero(tensor.shape())? })
}

/// The GPU of this number, with its work queued on `stream`. Null is the default stream.
///
/// # Safety
/// The stream belongs to that GPU's primary context, and outlives all tensors on the device.
///
/// # Errors
/// If there is no driver or no such GPU.
pub unsafe fn device(index: usize, stream: *mut c_void) -> Result<Device> {
    // SAFETY: the caller vouches for the stream.
    unsafe { Device::on_stream(Driver::of_process(), index, stream) }
}

impl Layout {
    pub(crate) fn strided(shape: &[usize], strides: &[isize]) -> Result<Self> {
        let dense = Self::dense(shape)?;
        let reach = shape.iter().zip(strides).try_fold(0_isize, |reach, (&size, stride)| {
            reach.checked_add(stride.checked_abs()?.checked_mul(size.saturating_sub(1) as isize)?)
        });
        let mut layout = Self::SCALAR;
        match reach {
            _ if dense.count() == 0 => return Ok(dense),
            Some(..=MOST_REACH) if shape.len() == strides.len() => {}
            _ => {
                let message = format!("no tensor of shape {shape:?} has the strides {strides:?}");
                return Err(Error::Shape(Report::new(message).with_shape(shape)));
            }
        }
        shape.iter().zip(strides).for_each(|(&size, &stride)| layout.push(size, stride));
        Ok(layout)
    }

    /// Whether two positions might share an element, as those of sliding windows do. It is false
    /// for every slice and permutation of a dense tensor.
    pub(crate) fn may_repeat(&self) -> bool {
        let long_axes = self.axes().filter(|&(size, _)| size > 1);
        let mut axes: SmallVec<[_; MAX_RANK]> =
            long_axes.map(|(size, stride)| (stride.unsigned_abs(), size)).collect();
        axes.sort_unstable();
        // Each stride must leap over all that the shorter ones reach.
        let leap = |reach: usize, &(stride, size): &(usize, usize)| {
            (stride > reach).then(|| reach + stride * (size - 1))
        };
        axes.iter().try_fold(0, leap).is_none()
    }
}

/// In elements, so that a distance in bytes fits too.
const MOST_REACH: isize = isize::MAX / 8;
/// Stands for the address of an empty tensor, which other libraries may leave null.
const NOWHERE: u64 = 256;

impl DynTensor {
    /// # Safety
    /// As for [`tensor`]. If it `is_writable`, nothing else uses the memory meanwhile.
    pub(crate) unsafe fn over(
        address: u64,
        dtype: DType,
        layout: Layout,
        device: &Device,
        owner: Option<Owner>,
        is_writable: bool,
    ) -> Result<Self> {
        let address = if layout.count() == 0 { NOWHERE } else { address };
        if address == 0 || !address.is_multiple_of(dtype.size() as u64) {
            let message = format!("no tensor of {dtype} can lie at the address {address:#x}");
            return Err(Error::Argument(Report::new(message)));
        }
        Ok(Self::new(Storage::foreign(address, owner, is_writable)?, layout, dtype, device))
    }

    /// A shape and a type, with no memory behind them.
    ///
    /// # Safety
    /// Its elements are never read.
    pub(crate) unsafe fn hollow(dtype: DType, shape: &[usize]) -> Result<Self> {
        // SAFETY: the caller vouches that the address is never used.
        unsafe { Self::over(NOWHERE, dtype, Layout::dense(shape)?, &Device::cpu(), None, false) }
    }

    /// Whether the two might have an element in common.
    pub(crate) fn may_overlap(&self, other: &Self) -> bool {
        let span = |tensor: &Self| {
            let (bytes, first) = (tensor.dtype.size() as i64, tensor.address());
            let reaches = tensor.layout.axes().map(|(size, step)| (size as i64 - 1) * step as i64);
            let [down, up] =
                reaches.fold([0, 1], |[down, up], reach| [down + reach.min(0), up + reach.max(0)]);
            first.wrapping_add_signed(down * bytes)..first.wrapping_add_signed(up * bytes)
        };
        let (own, others) = (span(self), span(other));
        let has_elements = self.layout.count() > 0 && other.layout.count() > 0;
        has_elements && own.start < others.end && others.start < own.end
    }

    /// Writes `values`, unless they are these very elements.
    ///
    /// # Safety
    /// The two have one shape, type and device. This tensor's memory may be written and repeats no
    /// element, and `values` is either all of it or none.
    pub(crate) unsafe fn overwrite(&self, values: &Self) -> Result<()> {
        let (to, from) = ((self.address(), &self.layout), (values.address(), &values.layout));
        if to.0 == from.0 {
            return Ok(());
        }
        // SAFETY: the caller vouches for both sides.
        unsafe { super::copy::copy(&self.device, to, from, self.dtype.size()) }
    }
}
