//! Assignment to the rows of a slice that an index or a mask chooses.

use std::slice::from_ref;

use super::slice::Entry;
use super::{Dims, DynTensor, Slice, Tensor, bytes_of, kernels};
use crate::call::{Arg, apply, apply_in_place, interface};
use crate::element::Element;
use crate::error::{Error, Report, Result, Site};
use crate::rank::{Rank, Rank1};
use crate::tape::{self, Origin};

impl<T: Element, R: Rank> Tensor<T, R> {
    /// `x[slice][index] = values`: replaces the slice's rows, along its first axis, that `index` names.
    ///
    /// A negative index counts from the end. Of equal indices the last wins, and alone gets a
    /// gradient. Axes of `values` that have size 1 stretch. The rest is as for [`assign`](Self::assign).
    ///
    /// # Errors
    /// If an index is outside the slice, or a shape does not fit. The tensor is then untouched.
    #[track_caller]
    pub fn assign_indexed<Removed: Rank>(
        &mut self,
        slice: Slice<Removed>,
        index: &Tensor<i64, Rank1>,
        values: &Tensor<T, Removed::TakenFrom<R>>,
    ) -> Result<()> {
        let rows = Rows::new::<T>(slice.entries(), Site::caller("assign_indexed"));
        rows.assign_indexed(&mut self.raw, &index.raw, &values.raw)
    }

    /// `x[slice][mask] = values`, where `mask` has the shape of the slice's first axes.
    ///
    /// `values` has a row for each true flag, in row-major order, and then the slice's other axes.
    /// Those of its axes that have size 1 stretch. The rest is as for [`assign`](Self::assign).
    ///
    /// # Errors
    /// If a shape does not fit. The tensor is then untouched.
    #[track_caller]
    #[allow(clippy::type_complexity, reason = "an alias would only hide the rank's formula")]
    pub fn assign_masked<Removed: Rank, Mask: Rank>(
        &mut self,
        slice: Slice<Removed>,
        mask: &Tensor<bool, Mask>,
        values: &Tensor<T, <Mask::TakenFrom<Removed::TakenFrom<R>> as Rank>::More>,
    ) -> Result<()> {
        let rows = Rows::new::<T>(slice.entries(), Site::caller("assign_masked"));
        rows.assign_masked(&mut self.raw, &mask.raw, Values::Tensor(&values.raw))
    }

    /// Like [`assign_masked`](Self::assign_masked), with one value for all that the mask chooses.
    ///
    /// # Errors
    /// If the mask does not fit the slice. The tensor is then untouched.
    #[track_caller]
    pub fn fill_masked<Removed: Rank, Mask: Rank>(
        &mut self,
        slice: Slice<Removed>,
        mask: &Tensor<bool, Mask>,
        value: T,
    ) -> Result<()> {
        let rows = Rows::new::<T>(slice.entries(), Site::caller("fill_masked"));
        rows.assign_masked(&mut self.raw, &mask.raw, Values::Element(bytes_of(&[value])))
    }
}

enum Values<'a> {
    Tensor(&'a DynTensor),
    Element(&'a [u8]),
}

/// One assignment, with the kernels for its element type.
struct Rows<'a> {
    entries: &'a [Entry],
    site: Site,
    recorded: &'static interface::Entry,
    in_place: &'static interface::Entry,
    true_positions: &'static interface::Entry,
}

impl<'a> Rows<'a> {
    fn new<T: Element>(entries: &'a [Entry], site: Site) -> Self {
        Self {
            entries,
            site,
            recorded: kernels::with_rows::Instance::<T>::ENTRY,
            in_place: kernels::put_rows::Instance::<T>::ENTRY,
            true_positions: kernels::true_positions::Instance::ENTRY,
        }
    }

    fn assign_indexed(
        &self,
        target: &mut DynTensor,
        index: &DynTensor,
        values: &DynTensor,
    ) -> Result<()> {
        let window = self.site.run(|| target.window(self.entries))?;
        if window.shape().is_empty() {
            let report = Report::new("the slice has rank 0, so it has no rows to index");
            return Err(Error::Shape(report.with_shape(&[])).at(self.site));
        }
        self.site.run(|| target.check_device(index, "index"))?;
        self.put(target, window.shape(), index, Values::Tensor(values))
    }

    fn assign_masked(
        &self,
        target: &mut DynTensor,
        mask: &DynTensor,
        values: Values<'_>,
    ) -> Result<()> {
        let window = self.site.run(|| target.window(self.entries))?;
        let (shape, flags) = (window.shape(), mask.layout.count());
        let Some(others) = shape.strip_prefix(mask.shape()) else {
            let message = format!(
                "`mask` has shape {:?}, but must have that of the first axes of the slice, shape {shape:?}",
                mask.shape()
            );
            let report =
                Report::new(message).about("mask").with_shape(mask.shape()).with_shape(shape);
            return Err(Error::Shape(report).at(self.site));
        };
        let mask = self
            .site
            .run(|| target.check_device(mask, "mask").and_then(|()| mask.reshaped(&[flags])))?;
        let index = apply(self.true_positions, self.site, &mut [Arg::Tensors(from_ref(&mask))])?;
        let rows: Dims = [flags].iter().chain(others).copied().collect();
        self.put(target, &rows, &index, values)
    }

    /// `rows` is the slice's shape, with the axes that `index` counts through as one.
    fn put(
        &self,
        target: &mut DynTensor,
        rows: &[usize],
        index: &DynTensor,
        values: Values<'_>,
    ) -> Result<()> {
        let shape: Dims = index.shape().iter().chain(&rows[1..]).copied().collect();
        let values = self.site.run(|| match values {
            Values::Element(element) => {
                DynTensor::repeated(element, target.dtype, &shape, &target.device)
            }
            Values::Tensor(values) => {
                target.check_device(values, "values")?;
                values.broadcast_to(&shape, self.site)
            }
        })?;
        let is_constant = |tensor: &DynTensor| matches!(tensor.origin, Origin::Constant);
        if tape::is_recording() {
            if !is_constant(target) || !is_constant(&values) {
                return self.put_recorded(target, rows, index, &values);
            }
        } else if target.is_tracked() && !target.origin.is_leaf() {
            // The rows that stay must keep their gradient.
            return tape::recording(|| self.put_recorded(target, rows, index, &values.detach()));
        }
        self.put_in_place(target, rows, index, &values)
    }

    fn put_recorded(
        &self,
        target: &mut DynTensor,
        rows: &[usize],
        index: &DynTensor,
        values: &DynTensor,
    ) -> Result<()> {
        let updated = {
            let part = target.slice(self.entries, self.site)?;
            let old = part.reshape(rows, self.site)?;
            let mut args = [&old, index, values].map(|tensor| Arg::Tensors(from_ref(tensor)));
            apply(self.recorded, self.site, &mut args)?.reshape(part.shape(), self.site)?
        };
        target.assign(self.entries, &updated, self.site)
    }

    fn put_in_place(
        &self,
        target: &mut DynTensor,
        rows: &[usize],
        index: &DynTensor,
        values: &DynTensor,
    ) -> Result<()> {
        self.site.run(|| target.make_writable())?;
        let part = self.site.run(|| target.layout.sliced(self.entries))?;
        let mut lent = self.site.run(|| {
            DynTensor::new(target.storage.lend()?, part, target.dtype, &target.device)
                .reshaped(rows)
        })?;
        let [index, values] = [index, values].map(|tensor| Arg::Tensors(from_ref(tensor)));
        apply_in_place(self.in_place, self.site, &mut [Arg::Mutable(&mut lent), index, values])?;
        if lent.address() == target.address_of(&part) {
            return Ok(());
        }
        // A slice with gaps was updated in a dense copy.
        self.site.run(|| target.write(&part, &lent.reshaped(part.shape())?))
    }
}
