//! Assignment. It writes in place when nothing else holds the storage, and to a copy otherwise.

use super::copy::replace;
use super::slice::Entry;
use super::{DynTensor, Layout, Slice, Tensor, bytes_of};
use crate::element::Element;
use crate::error::{Error, Report, Result, Site};
use crate::rank::Rank;
use crate::tape;

impl<T: Element, R: Rank> Tensor<T, R> {
    /// Replaces the part that an [`s!`](crate::s) chooses by `values`, whose axes of size 1 stretch.
    ///
    /// No other tensor changes, and gradients flow to `values` and to the part that stays. If no
    /// other tensor shares this one's storage, only the assigned part is written.
    ///
    /// # Errors
    /// If the slice is outside the tensor, or `values` does not fit it. The tensor is then untouched.
    #[track_caller]
    pub fn assign<Removed: Rank>(
        &mut self,
        slice: Slice<Removed>,
        values: &Tensor<T, Removed::TakenFrom<R>>,
    ) -> Result<()> {
        self.raw.assign(slice.entries(), &values.raw, Site::caller("assign"))
    }

    /// Like [`assign`](Self::assign), with one value for the whole part.
    ///
    /// # Errors
    /// If the slice is outside the tensor, which is then untouched.
    #[track_caller]
    pub fn fill<Removed: Rank>(&mut self, slice: Slice<Removed>, value: T) -> Result<()> {
        self.raw.fill(slice.entries(), bytes_of(&[value]), Site::caller("fill"))
    }
}

impl DynTensor {
    pub(super) fn assign(&mut self, entries: &[Entry], values: &Self, site: Site) -> Result<()> {
        let window = site.run(|| self.window(entries))?;
        site.run(|| self.check_device(values, "values"))?;
        let values = values.broadcast_to(window.shape(), site)?;
        site.run(|| {
            self.make_writable()?;
            self.write(&self.layout.sliced(entries)?, &values)
        })?;
        tape::record_assignment(self, &values, window, site);
        Ok(())
    }

    fn fill(&mut self, entries: &[Entry], element: &[u8], site: Site) -> Result<()> {
        let values = site.run(|| {
            Self::repeated(element, self.dtype, self.window(entries)?.shape(), &self.device)
        })?;
        self.assign(entries, &values, site)
    }

    /// Copies the elements, unless a write to one can show nowhere else.
    pub(crate) fn make_writable(&mut self) -> Result<()> {
        if !self.storage.is_unique() || self.layout.repeats() {
            self.adopt(self.copied()?);
        }
        Ok(())
    }

    /// Takes the storage of `other`, and keeps its own place on the tape.
    pub(crate) fn adopt(&mut self, other: Self) {
        (self.storage, self.layout) = (other.storage, other.layout);
    }

    /// Writes `values` where `window` lies in a dense tensor of this shape, off the tape.
    pub(crate) fn write_window(&mut self, window: &Layout, values: &Self) -> Result<()> {
        if !self.storage.is_unique() || !self.layout.is_dense() {
            self.adopt(self.copied()?);
        }
        self.write(&self.place(window), values)
    }

    /// What `window` chooses of a dense tensor of this shape, off the tape.
    pub(crate) fn read_window(&self, window: &Layout) -> Result<Self> {
        let dense = self.dense()?;
        Ok(dense.view(dense.place(window)))
    }

    fn place(&self, window: &Layout) -> Layout {
        let mut part = *window;
        part.offset += self.layout.offset;
        part
    }

    /// `part` lies in this tensor's storage, which nothing shares.
    pub(super) fn write(&mut self, part: &Layout, values: &Self) -> Result<()> {
        if !self.storage.is_unique() || part.shape() != values.shape() || self.dtype != values.dtype
        {
            return Err(Error::internal("a write does not fit its tensor"));
        }
        let (to, from) = ((self.address_of(part), part), (values.address(), &values.layout));
        // SAFETY: nothing else reads the storage, so `values` lies in another, on the same device.
        unsafe { replace(&self.device, to, from, self.dtype.size()) }
    }

    pub(crate) fn check_device(&self, other: &Self, name: &str) -> Result<()> {
        if other.device == self.device {
            return Ok(());
        }
        let message =
            format!("`{name}` is on {}, but the tensor is on {}", other.device, self.device);
        Err(Error::Device(Report::new(message).about(name)))
    }
}
