//! A tensor whose element type and rank are run-time values. Typed tensors are thin over it.

use std::fmt;

use super::Tensor;
use super::copy::copy;
use super::layout::Layout;
use super::storage::Storage;
use crate::device::Device;
use crate::element::{DType, Element};
use crate::error::{Error, Report, Result, Site};
use crate::rank::Rank;
use crate::tape::{self, Origin};

/// A tensor whose element type and rank are known only at run time, for tools and bridges.
///
/// Converting from a [`Tensor`] and back copies nothing and keeps the gradient.
#[derive(Clone)]
pub struct DynTensor {
    pub(crate) storage: Storage,
    pub(crate) layout: Layout,
    pub(crate) dtype: DType,
    pub(crate) device: Device,
    pub(crate) origin: Origin,
}

impl DynTensor {
    /// A tensor from its elements' bytes, in row-major order and this machine's byte order.
    ///
    /// # Errors
    /// If the number of bytes does not fit the shape, a `bool` is not 0 or 1, or memory runs out.
    #[track_caller]
    pub fn from_bytes(
        bytes: &[u8],
        dtype: DType,
        shape: &[usize],
        device: &Device,
    ) -> Result<Self> {
        Site::caller("from_bytes").run(|| {
            if !bytes.len().is_multiple_of(dtype.size()) {
                let message = format!("{} bytes are not a whole number of {dtype}s", bytes.len());
                return Err(Error::Shape(Report::new(message).with_shape(shape)));
            }
            if dtype == DType::Bool
                && let Some(byte) = bytes.iter().find(|&&byte| byte > 1)
            {
                let message = format!("a bool is the byte 0 or 1, but the data holds {byte}");
                return Err(Error::Type(Report::new(message)));
            }
            Self::from_elements(bytes, dtype, shape, device)
        })
    }

    /// The elements' bytes, in row-major order and this machine's byte order.
    ///
    /// # Errors
    /// If memory runs out or the device fails.
    #[track_caller]
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.to_host(Site::caller("to_bytes"))
    }

    /// The typed tensor.
    ///
    /// # Errors
    /// If the element type is not `T`, or the rank is not `R`.
    #[track_caller]
    pub fn typed<T: Element, R: Rank>(&self) -> Result<Tensor<T, R>> {
        Site::caller("typed").run(|| self.check_type(T::DTYPE, R::RANK))?;
        Ok(Tensor::wrap(self.clone()))
    }

    /// The element type.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// Where it lives.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// As [`Tensor::tracked`].
    ///
    /// # Errors
    /// If the elements are not floats.
    #[track_caller]
    pub fn tracked(self) -> Result<Self> {
        if !self.dtype.is_float() {
            let message = format!("a tensor of {} has no gradient; only floats do", self.dtype);
            return Err(Error::Type(Report::new(message)).at(Site::caller("tracked")));
        }
        Ok(tape::track(self, Site::caller("tracked")))
    }

    /// As [`Tensor::is_tracked`].
    pub fn is_tracked(&self) -> bool {
        self.origin.edge().is_some()
    }

    /// As [`Tensor::detach`].
    #[must_use]
    pub fn detach(&self) -> Self {
        self.view(self.layout)
    }

    /// As [`Tensor::to_device`].
    ///
    /// # Errors
    /// If memory runs out or a device fails.
    #[track_caller]
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        let site = Site::caller("to_device");
        if *device == self.device {
            return Ok(tape::record_identity(
                Self { device: device.clone(), ..self.detach() },
                self,
            ));
        }
        let moved = self.moved_to(device, site)?;
        Ok(tape::record_view(moved, self, site, || tape::View::Transfer(self.device.clone())))
    }

    /// `storage` holds the elements of `layout`.
    #[inline]
    pub(crate) fn new(storage: Storage, layout: Layout, dtype: DType, device: &Device) -> Self {
        Self { storage, layout, dtype, device: device.clone(), origin: Origin::Constant }
    }

    pub(crate) fn zeros(dtype: DType, shape: &[usize], device: &Device) -> Result<Self> {
        let layout = Layout::dense(shape)?;
        Ok(Self::new(Storage::zeros(device, dtype, layout.count())?, layout, dtype, device))
    }

    /// `bytes` are valid elements of `dtype`.
    pub(crate) fn from_elements(
        bytes: &[u8],
        dtype: DType,
        shape: &[usize],
        device: &Device,
    ) -> Result<Self> {
        let layout = Layout::dense(shape)?;
        let (given, needed) = (bytes.len() / dtype.size(), layout.count());
        if given != needed {
            let message = format!("shape {shape:?} has {needed} elements, but {given} were given");
            return Err(Error::Shape(Report::new(message).with_shape(shape)));
        }
        Ok(Self::new(Storage::from_bytes(device, bytes)?, layout, dtype, device))
    }

    /// One element, seen at every position of `shape`.
    pub(crate) fn repeated(
        element: &[u8],
        dtype: DType,
        shape: &[usize],
        device: &Device,
    ) -> Result<Self> {
        let mut layout = Layout::SCALAR;
        Layout::dense(shape)?.axes().for_each(|(size, _)| layout.push(size, 0));
        Ok(Self::new(Storage::from_bytes(device, element)?, layout, dtype, device))
    }

    /// One zero of this tensor's type and on its device, seen at every position of `shape`.
    pub(crate) fn repeated_zero(&self, shape: &[usize]) -> Result<Self> {
        Self::repeated(&[0; size_of::<f64>()][..self.dtype.size()], self.dtype, shape, &self.device)
    }

    /// The same storage under a layout that stays inside it, off the tape.
    #[inline]
    pub(crate) fn view(&self, layout: Layout) -> Self {
        Self::new(self.storage.clone(), layout, self.dtype, &self.device)
    }

    /// The first element, in the device's address space.
    #[inline]
    pub(crate) fn address(&self) -> u64 {
        self.address_of(&self.layout)
    }

    #[inline]
    pub(crate) fn address_of(&self, layout: &Layout) -> u64 {
        self.storage.address().wrapping_add_signed(layout.offset as i64 * self.dtype.size() as i64)
    }

    /// A dense copy with storage of its own, off the tape.
    pub(crate) fn copied(&self) -> Result<Self> {
        let layout = Layout::dense(self.shape())?;
        let storage = Storage::new(&self.device, self.dtype, layout.count())?;
        let (to, from) = ((storage.address(), &layout), (self.address(), &self.layout));
        // SAFETY: the storage is new and has room for the dense layout.
        unsafe { copy(&self.device, to, from, self.dtype.size())? };
        Ok(Self::new(storage, layout, self.dtype, &self.device))
    }

    /// Itself if it is dense, else a dense copy; off the tape.
    pub(crate) fn dense(&self) -> Result<Self> {
        if self.layout.is_dense() { Ok(self.detach()) } else { self.copied() }
    }

    /// The storage of a dense tensor on the CPU.
    pub(crate) fn host_bytes(&self) -> &[u8] {
        assert!(self.device.is_cpu() && self.layout.is_dense());
        let length = self.layout.count() * self.dtype.size();
        // SAFETY: such a tensor is that many initialised bytes, and none changes while it is borrowed.
        unsafe { std::slice::from_raw_parts(self.address() as *const u8, length) }
    }

    pub(crate) fn moved_to(&self, device: &Device, site: Site) -> Result<Self> {
        if self.device.is_cpu() {
            return site.run(|| {
                Self::from_elements(self.dense()?.host_bytes(), self.dtype, self.shape(), device)
            });
        }
        let bytes = self.to_host::<u8>(site)?;
        site.run(|| Self::from_elements(&bytes, self.dtype, self.shape(), device))
    }

    /// The elements in row-major order. `T` is the element type or `u8`.
    pub(crate) fn to_host<T: Element>(&self, site: Site) -> Result<Vec<T>> {
        assert!(T::DTYPE == self.dtype || T::DTYPE == DType::U8);
        let count = self.layout.count().saturating_mul(self.dtype.size() / size_of::<T>());
        let mut values = Vec::<T>::new();
        if values.try_reserve_exact(count).is_err() {
            let message =
                format!("out of memory: no room on the host for shape {:?}", self.shape());
            return Err(Error::OutOfMemory(Report::new(message)).at(site));
        }
        // SAFETY: the vector has room for every element, and all are written before it is lengthened.
        unsafe {
            self.read_into(values.as_mut_ptr().cast()).map_err(|error| error.or_at(site))?;
            values.set_len(count);
        }
        Ok(values)
    }

    /// # Safety
    /// `to` is host memory with room for every element.
    unsafe fn read_into(&self, to: *mut u8) -> Result<()> {
        let element_bytes = self.dtype.size();
        let is_aligned = to.addr().is_multiple_of(element_bytes);
        if self.device.is_cpu() && is_aligned {
            let (dense, from) = (Layout::dense(self.shape())?, (self.address(), &self.layout));
            // SAFETY: the caller vouches for `to`, which is aligned.
            return unsafe { copy(&self.device, (to as u64, &dense), from, element_bytes) };
        }
        if self.device.is_cuda() {
            crate::call::checks::settle()?;
        }
        let (dense, bytes) = (self.dense()?, self.layout.count() * element_bytes);
        // SAFETY: both sides have that many bytes.
        unsafe {
            match self.device.gpu() {
                Some(gpu) => gpu.download(to, dense.address(), bytes)?,
                None => to.copy_from_nonoverlapping(dense.address() as *const u8, bytes),
            }
        }
        if self.dtype == DType::Bool && self.device.is_cuda() {
            // What a failed `defer_checks` left unwritten may be any byte.
            // SAFETY: the download has written them all.
            let flags = unsafe { std::slice::from_raw_parts_mut(to, bytes) };
            flags.iter_mut().for_each(|flag| *flag = u8::from(*flag != 0));
        }
        Ok(())
    }

    pub(crate) fn check_type(&self, dtype: DType, rank: Option<usize>) -> Result<()> {
        let shape = self.shape();
        if self.dtype != dtype {
            let message = format!("the tensor holds {}, not {dtype}", self.dtype);
            return Err(Error::Type(Report::new(message).with_shape(shape)));
        }
        match rank {
            Some(rank) if rank != shape.len() => {
                let message = format!(
                    "the tensor has rank {}, shape {shape:?}, not rank {rank}",
                    shape.len()
                );
                Err(Error::Shape(Report::new(message).with_shape(shape)))
            }
            _ => Ok(()),
        }
    }
}

impl<T: Element, R: Rank> From<Tensor<T, R>> for DynTensor {
    fn from(tensor: Tensor<T, R>) -> Self {
        tensor.raw
    }
}

impl<T: Element, R: Rank> AsRef<DynTensor> for Tensor<T, R> {
    fn as_ref(&self) -> &DynTensor {
        &self.raw
    }
}

impl AsRef<Self> for DynTensor {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl fmt::Debug for DynTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tracked = if self.is_tracked() { ", tracked" } else { "" };
        write!(f, "Tensor({}, {:?}, {}{tracked})", self.dtype, self.shape(), self.device)
    }
}
