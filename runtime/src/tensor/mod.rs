//! Tensors: values that share storage until one of them is assigned to.

mod assign;
pub(crate) mod copy;
mod create;
mod display;
mod dynamic;
pub mod foreign;
mod kernels;
mod layout;
mod operators;
mod scatter;
mod slice;
mod storage;
mod sums;
mod view;

use std::fmt;
use std::marker::PhantomData;

pub(crate) use create::{SplitMix, from_f64};
pub use dynamic::DynTensor;
pub(crate) use kernels::{OPS, OPS_OF_A_BACKWARD};
pub(crate) use layout::{Layout, check_shape, wrap};
pub use operators::Operand;
pub use slice::{Slice, stepped};
pub(crate) use storage::Storage;
pub(crate) use sums::{add_into, round_to, sum_to};
pub(crate) use view::Dims;

use crate::device::Device;
use crate::element::{DType, Element, Float};
use crate::error::{Error, Report, Result, Site};
use crate::rank::{Rank, RankDyn};
use crate::tape;

/// An array of `T` with `R` axes, on a device. The rank is in the type; sizes are run-time values.
///
/// A tensor is a value. Clones and views share storage and cost no copy, yet no assignment to one
/// tensor ever shows in another.
#[repr(transparent)]
pub struct Tensor<T, R> {
    pub(crate) raw: DynTensor,
    marker: PhantomData<fn() -> (T, R)>,
}

impl<T: Element, R: Rank> Tensor<T, R> {
    /// `raw` has this element type and this rank.
    #[inline]
    pub(crate) fn wrap(raw: DynTensor) -> Self {
        debug_assert!(raw.check_type(T::DTYPE, R::RANK).is_ok());
        Self { raw, marker: PhantomData }
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        self.raw.shape()
    }

    /// The size of each axis, to destructure: `let [rows, columns] = x.dims();`.
    pub fn dims(&self) -> R::Dims {
        R::dims(self.shape())
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.raw.layout.count()
    }

    /// Whether some axis has size 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// `T`, as a run-time value.
    pub fn dtype(&self) -> DType {
        T::DTYPE
    }

    /// Where it lives.
    pub fn device(&self) -> &Device {
        self.raw.device()
    }

    /// The elements on the host, in row-major order. No gradient flows through them.
    ///
    /// # Errors
    /// If memory runs out or the device fails.
    #[track_caller]
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.raw.to_host(Site::caller("to_vec"))
    }

    /// The only element, on the host.
    ///
    /// # Errors
    /// If there is not exactly one, or the device fails.
    #[track_caller]
    pub fn to_scalar(&self) -> Result<T> {
        let site = Site::caller("to_scalar");
        site.run(|| self.raw.check_single())?;
        Ok(self.raw.to_host(site)?[0])
    }

    /// The same values on `device`, under its settings. The gradient flows back.
    ///
    /// # Errors
    /// If memory runs out or a device fails.
    #[track_caller]
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        self.raw.to_device(device).map(Self::wrap)
    }

    /// The same tensor, with its rank left to run time.
    pub fn into_dyn(self) -> Tensor<T, RankDyn> {
        Tensor::wrap(self.raw)
    }

    /// The same tensor, with the rank `To` in its type. It keeps its gradient.
    ///
    /// # Errors
    /// If it has another rank.
    #[track_caller]
    pub fn into_rank<To: Rank>(self) -> Result<Tensor<T, To>> {
        Site::caller("into_rank").run(|| self.raw.check_type(T::DTYPE, To::RANK))?;
        Ok(Tensor::wrap(self.raw))
    }

    /// Whether a gradient can flow from this tensor to one that is [`tracked`](Self::tracked).
    pub fn is_tracked(&self) -> bool {
        self.raw.is_tracked()
    }

    /// The same values, cut from the tape: no gradient flows back through the result.
    #[must_use]
    pub fn detach(&self) -> Self {
        Self::wrap(self.raw.detach())
    }
}

impl<T: Float, R: Rank> Tensor<T, R> {
    /// Asks for this tensor's gradient: what is computed from it is recorded, and
    /// [`Gradients::of`](crate::Gradients::of) answers for it and its clones.
    ///
    /// If it was itself computed from tracked tensors, the gradient still flows on to them. If
    /// it was computed from a gradient, a backward through it still fails. To make a new parameter
    /// of either, [`detach`](Self::detach) it first.
    #[must_use]
    #[track_caller]
    pub fn tracked(self) -> Self {
        Self::wrap(tape::track(self.raw, Site::caller("tracked")))
    }
}

impl DynTensor {
    pub(crate) fn check_single(&self) -> Result<()> {
        let (count, shape) = (self.layout.count(), self.shape());
        if count == 1 {
            return Ok(());
        }
        let message =
            format!("the tensor has {count} elements, shape {shape:?}, but must have one");
        Err(Error::Shape(Report::new(message).with_shape(shape)))
    }
}

impl<T, R> Clone for Tensor<T, R> {
    fn clone(&self) -> Self {
        Self { raw: self.raw.clone(), marker: PhantomData }
    }
}

impl<T, R> fmt::Debug for Tensor<T, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.raw, f)
    }
}

/// Nested brackets, a row to a line. A precision, as in `{:.3}`, applies to each element.
impl<T, R> fmt::Display for Tensor<T, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.raw, f)
    }
}

pub(crate) fn bytes_of<T: Element>(values: &[T]) -> &[u8] {
    // SAFETY: no element type has padding.
    unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) }
}
