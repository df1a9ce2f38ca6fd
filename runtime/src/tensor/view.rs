//! Views: other shapes over the same storage.

use smallvec::SmallVec;

use super::slice::Entry;
use super::{DynTensor, Layout, Slice, Tensor, wrap};
use crate::element::Element;
use crate::error::{Error, Report, Result, Site};
use crate::rank::{MAX_RANK, Rank, Rank1, Shape};
use crate::tape::{View, record_identity, record_view};

/// A shape, or an order of axes.
pub(crate) type Dims = SmallVec<[usize; MAX_RANK]>;

impl<T: Element, R: Rank> Tensor<T, R> {
    /// The part that an [`s!`](crate::s) chooses, without a copy.
    ///
    /// # Errors
    /// If a position or a bound is outside its axis, or there are more entries than axes.
    #[track_caller]
    pub fn slice<Removed: Rank>(
        &self,
        slice: Slice<Removed>,
    ) -> Result<Tensor<T, Removed::TakenFrom<R>>> {
        self.raw.slice(slice.entries(), Site::caller("slice")).map(Tensor::wrap)
    }

    /// `length` positions of one axis, from `start`, without a copy.
    ///
    /// # Errors
    /// If there is no such axis, or the positions are outside it.
    #[track_caller]
    pub fn narrow(&self, axis: isize, start: usize, length: usize) -> Result<Self> {
        let site = Site::caller("narrow");
        let axis = site.run(|| self.raw.axis(axis, self.rank()))?;
        let before = (0..axis).fold(Slice::all(), |slice, _| slice.and(..));
        let slice = before.and(start..start.saturating_add(length));
        self.raw.slice(slice.entries(), site).map(Self::wrap)
    }

    /// The same elements in row-major order under another shape. It copies only if no strides can say that.
    ///
    /// # Errors
    /// If the shape has another number of elements.
    #[track_caller]
    pub fn reshape<S: Shape>(&self, shape: S) -> Result<Tensor<T, S::Rank>> {
        self.raw.reshape(shape.as_ref(), Site::caller("reshape")).map(Tensor::wrap)
    }

    /// All elements along one axis.
    ///
    /// # Errors
    /// If it needs a copy and memory runs out.
    #[track_caller]
    pub fn flatten(&self) -> Result<Tensor<T, Rank1>> {
        self.raw.reshape(&[self.len()], Site::caller("flatten")).map(Tensor::wrap)
    }

    /// Adds an axis of size 1, which is the result's axis number `axis`.
    ///
    /// # Errors
    /// If the result has no such axis, or more than 8.
    #[track_caller]
    pub fn unsqueeze(&self, axis: isize) -> Result<Tensor<T, R::More>> {
        self.raw.unsqueeze(axis, Site::caller("unsqueeze")).map(Tensor::wrap)
    }

    /// Removes an axis of size 1.
    ///
    /// # Errors
    /// If there is no such axis, or it has another size.
    #[track_caller]
    pub fn squeeze(&self, axis: isize) -> Result<Tensor<T, R::Less>> {
        self.raw.squeeze(axis, Site::caller("squeeze")).map(Tensor::wrap)
    }

    /// Reorders the axes, without a copy: axis `i` of the result is axis `order[i]` of this tensor.
    ///
    /// # Errors
    /// If `order` does not name each axis once.
    #[track_caller]
    pub fn permute(&self, order: impl Shape<Rank = R>) -> Result<Self> {
        self.raw.permute(order.as_ref(), Site::caller("permute")).map(Self::wrap)
    }

    /// Swaps two axes, without a copy. A negative axis counts from the end.
    ///
    /// # Errors
    /// If there is no such axis.
    #[track_caller]
    pub fn transpose(&self, first: isize, second: isize) -> Result<Self> {
        self.raw.transpose(first, second, Site::caller("transpose")).map(Self::wrap)
    }

    /// Stretches axes of size 1, without a copy. The rank stays; [`unsqueeze`](Self::unsqueeze) adds an axis.
    ///
    /// # Errors
    /// If an axis has neither size 1 nor the size in `shape`.
    #[track_caller]
    pub fn broadcast_to(&self, shape: impl Shape<Rank = R>) -> Result<Self> {
        self.raw.broadcast_to(shape.as_ref(), Site::caller("broadcast_to")).map(Self::wrap)
    }

    /// Whether the elements lie in row-major order with no gaps. An op copies an input that does not.
    pub fn is_contiguous(&self) -> bool {
        self.raw.layout.is_dense()
    }

    /// The same values in row-major order with no gaps. It is worth it before several ops read one view.
    ///
    /// # Errors
    /// If it needs a copy and memory runs out.
    #[track_caller]
    pub fn contiguous(&self) -> Result<Self> {
        let dense = Site::caller("contiguous").run(|| self.raw.dense())?;
        Ok(Self::wrap(record_identity(dense, &self.raw)))
    }
}

impl DynTensor {
    pub(crate) fn slice(&self, entries: &[Entry], site: Site) -> Result<Self> {
        let (layout, window) =
            site.run(|| Ok((self.layout.sliced(entries)?, self.window(entries)?)))?;
        let view = || View::Slice { shape: self.shape().into(), window };
        Ok(record_view(self.view(layout), self, site, view))
    }

    /// Where a slice lies in a dense tensor of this shape.
    pub(crate) fn window(&self, entries: &[Entry]) -> Result<Layout> {
        Layout::dense(self.shape())?.sliced(entries)
    }

    pub(crate) fn reshape(&self, shape: &[usize], site: Site) -> Result<Self> {
        let reshaped = site.run(|| self.reshaped(shape))?;
        Ok(record_view(reshaped, self, site, || View::Reshape(self.shape().into())))
    }

    /// Off the tape.
    pub(crate) fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        let dense = Layout::dense(shape)?;
        if dense.count() != self.layout.count() {
            let report = Report::new(format!(
                "shape {:?} has {} elements, but {shape:?} has {}",
                self.shape(),
                self.layout.count(),
                dense.count()
            ));
            return Err(Error::Shape(report.with_shape(self.shape()).with_shape(shape)));
        }
        match self.layout.reshaped(&dense) {
            Some(layout) => Ok(self.view(layout)),
            None => Ok(Self { layout: dense, ..self.copied()? }),
        }
    }

    fn unsqueeze(&self, axis: isize, site: Site) -> Result<Self> {
        let mut shape = Dims::from(self.shape());
        shape.insert(site.run(|| self.axis(axis, shape.len() + 1))?, 1);
        self.reshape(&shape, site)
    }

    fn squeeze(&self, axis: isize, site: Site) -> Result<Self> {
        let mut shape = Dims::from(self.shape());
        let size = shape.remove(site.run(|| self.axis(axis, shape.len()))?);
        if size != 1 {
            let message = format!("axis {axis} of shape {:?} has size {size}, not 1", self.shape());
            return Err(Error::Shape(Report::new(message).with_shape(self.shape())).at(site));
        }
        self.reshape(&shape, site)
    }

    pub(crate) fn permute(&self, order: &[usize], site: Site) -> Result<Self> {
        let shape = self.shape();
        let inverse: Option<Dims> =
            (0..shape.len()).map(|axis| order.iter().position(|&named| named == axis)).collect();
        let Some(inverse) = inverse.filter(|_| order.len() == shape.len()) else {
            let message = format!("{order:?} does not name each axis of shape {shape:?} once");
            let report = Report::new(message).about("order").with_shape(shape);
            return Err(Error::Argument(report).at(site));
        };
        let permuted = self.view(self.layout.permuted(order));
        Ok(record_view(permuted, self, site, || View::Permute { inverse }))
    }

    fn transpose(&self, first: isize, second: isize, site: Site) -> Result<Self> {
        let rank = self.shape().len();
        let (first, second) =
            site.run(|| Ok((self.axis(first, rank)?, self.axis(second, rank)?)))?;
        let mut order: Dims = (0..rank).collect();
        order.swap(first, second);
        self.permute(&order, site)
    }

    pub(crate) fn broadcast_to(&self, shape: &[usize], site: Site) -> Result<Self> {
        if shape == self.shape() {
            return Ok(record_identity(self.detach(), self));
        }
        let stretched = self.view(site.run(|| self.layout.broadcast(shape))?);
        Ok(record_view(stretched, self, site, || View::Broadcast(self.shape().into())))
    }

    /// The position that `axis` means among `choices`.
    fn axis(&self, axis: isize, choices: usize) -> Result<usize> {
        wrap(axis as i64, choices).ok_or_else(|| {
            let shape = self.shape();
            let message = format!(
                "axis {axis} is outside -{choices}..{choices}, for a tensor of shape {shape:?}"
            );
            Error::Argument(Report::new(message).about("axis").with_shape(shape))
        })
    }
}
