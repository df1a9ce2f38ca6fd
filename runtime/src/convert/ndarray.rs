//! Tensors from and to the arrays of the `ndarray` crate. The rank carries over in the type.
//!
//! ```
//! # use opsmith_runtime as opsmith;
//! use ndarray::array;
//! use opsmith::{Device, Tensor};
//!
//! let x = Tensor::from_ndarray(&array![[1.0_f32, 2.0], [3.0, 4.0]], &Device::cpu())?;
//! assert_eq!((&x * 2.0)?.to_ndarray()?, array![[2.0, 4.0], [6.0, 8.0]]);
//! assert_eq!(x.transpose(0, 1)?.as_ndarray()?.row(0), array![1.0, 3.0]);
//! # Ok::<(), opsmith::Error>(())
//! ```

use ndarray::{Array, ArrayRef, ArrayView, Axis, Dimension, ShapeBuilder};
use ndarray::{Ix0, Ix1, Ix2, Ix3, Ix4, Ix5, Ix6, IxDyn};

use crate::device::Device;
use crate::element::Element;
use crate::error::{Error, Report, Result, Site};
use crate::rank::{Rank, Rank0, Rank1, Rank2, Rank3, Rank4, Rank5, Rank6, Rank7, Rank8, RankDyn};
use crate::tensor::{DynTensor, Layout, Storage, Tensor, bytes_of, copy::copy};

/// A dimension of `ndarray`, with the rank that it becomes: `Ix2` gives [`Rank2`].
///
/// This trait is sealed, since `Dimension` is.
pub trait ArrayDim: Dimension {
    /// The rank of a tensor made from such an array.
    type Rank: Rank;
}

/// A rank, with the dimension of `ndarray` that it becomes. Above 6 that is `IxDyn`.
///
/// This trait is sealed, since [`Rank`] is.
pub trait ArrayRank: Rank {
    /// The dimension of an array made from such a tensor.
    type Dim: Dimension;
}

macro_rules! pairs {
    ($($dim:ty = $rank:ty),*) => {$(
        impl ArrayDim for $dim {
            type Rank = $rank;
        }

        impl ArrayRank for $rank {
            type Dim = $dim;
        }
    )*};
}

pairs!(Ix0 = Rank0, Ix1 = Rank1, Ix2 = Rank2, Ix3 = Rank3, Ix4 = Rank4, Ix5 = Rank5, Ix6 = Rank6);
pairs!(IxDyn = RankDyn);

impl ArrayRank for Rank7 {
    type Dim = IxDyn;
}

impl ArrayRank for Rank8 {
    type Dim = IxDyn;
}

impl<T: Element, R: Rank> Tensor<T, R> {
    /// A copy of an array or a view, of any strides.
    ///
    /// # Errors
    /// If it has more than 8 axes, or memory runs out.
    #[track_caller]
    pub fn from_ndarray<D: ArrayDim<Rank = R>>(
        array: &ArrayRef<T, D>,
        device: &Device,
    ) -> Result<Self> {
        let (site, shape) = (Site::caller("from_ndarray"), array.shape());
        if let Some(values) = array.as_slice() {
            let copy = || DynTensor::from_elements(bytes_of(values), T::DTYPE, shape, device);
            return site.run(copy).map(Self::wrap);
        }
        site.run(|| {
            let (cpu, dense, mut given) = (Device::cpu(), Layout::dense(shape)?, Layout::SCALAR);
            shape.iter().zip(array.strides()).for_each(|(&size, &step)| given.push(size, step));
            let storage = Storage::new(&cpu, T::DTYPE, dense.count())?;
            let (to, from) = ((storage.address(), &dense), (array.as_ptr() as u64, &given));
            // SAFETY: the storage is new and has room for the array, which stays borrowed.
            unsafe { copy(&cpu, to, from, size_of::<T>())? };
            DynTensor::new(storage, dense, T::DTYPE, &cpu).to_device(device).map(Self::wrap)
        })
    }
}

impl<T: Element, R: ArrayRank> Tensor<T, R> {
    /// A copy on the host, in row-major order. No gradient flows through it.
    ///
    /// # Errors
    /// If memory runs out or the device fails.
    #[track_caller]
    pub fn to_ndarray(&self) -> Result<Array<T, R::Dim>> {
        let site = Site::caller("to_ndarray");
        let array = Array::from_shape_vec(self.dim(), self.raw.to_host(site)?);
        array.map_err(|cause| Error::internal(cause).at(site))
    }

    /// A view of the tensor's own storage, with its strides. No gradient flows through it.
    ///
    /// # Errors
    /// If the tensor is not on the CPU.
    #[track_caller]
    pub fn as_ndarray(&self) -> Result<ArrayView<'_, T, R::Dim>> {
        let site = Site::caller("as_ndarray");
        if !self.device().is_cpu() {
            let message = format!("the tensor is on {}; `to_ndarray` copies it", self.device());
            return Err(Error::Device(Report::new(message)).at(site));
        }
        if self.is_empty() {
            let view = ArrayView::from_shape(self.dim(), &[]);
            return view.map_err(|cause| Error::internal(cause).at(site));
        }
        // A view is made from its lowest address, and the axes that run backwards are then turned.
        let (mut strides, mut lowest) = (self.dim(), self.raw.layout);
        for (axis, (size, stride)) in self.raw.layout.axes().enumerate() {
            strides[axis] = stride.unsigned_abs();
            lowest.offset += stride.min(0) * (size as isize - 1);
        }
        let lowest = self.raw.address_of(&lowest) as *const T;
        // SAFETY: these are the tensor's elements, and nothing writes to storage that is borrowed.
        let mut view = unsafe { ArrayView::from_shape_ptr(self.dim().strides(strides), lowest) };
        let reversed = self.raw.layout.axes().enumerate().filter(|&(_, (_, stride))| stride < 0);
        reversed.for_each(|(axis, _)| view.invert_axis(Axis(axis)));
        Ok(view)
    }

    fn dim(&self) -> R::Dim {
        let mut dim = R::Dim::zeros(self.rank());
        self.shape().iter().enumerate().for_each(|(axis, &size)| dim[axis] = size);
        dim
    }
}
