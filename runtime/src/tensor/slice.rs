//! What `s![..]` builds: a choice along each leading axis, and the number of axes it removes.

use std::marker::PhantomData;
use std::ops::{Range, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

use smallvec::SmallVec;

use super::layout::{Layout, wrap};
use crate::error::{Error, Report, Result};
use crate::rank::{MAX_RANK, Rank, Rank0};

/// Chooses part of a tensor, for [`slice`](crate::Tensor::slice) and [`assign`](crate::Tensor::assign).
///
/// Each entry is for one axis, from the first; axes after the last entry are kept whole.
///
/// | entry | takes |
/// |---|---|
/// | `..`, `2..`, `..5`, `2..5`, `2..=4` | a range. The axis stays, even with one element or none |
/// | `1..9;2` | every second position of a range |
/// | `3` | one position. The axis is removed, also from the type |
///
/// A negative number counts from the end. A position or a bound outside the axis is an error, and
/// so is a step below 1. Only a range has a step:
///
/// ```compile_fail,E0277
/// # use opsmith_runtime::s;
/// let slice = s![3;2];
/// ```
#[macro_export]
macro_rules! s {
    ($($entry:expr $(; $step:expr)?),* $(,)?) => {{
        // `1..-1` is not empty here.
        #[allow(clippy::reversed_empty_ranges)]
        let slice = $crate::Slice::all()$(.and({
            let entry = $entry;
            $(let entry = $crate::__private::stepped(entry, $step);)?
            entry
        }))*;
        slice
    }};
}

/// Part of a tensor, as [`s!`](crate::s) builds it. It removes `Removed` axes.
#[derive(Clone, Debug)]
pub struct Slice<Removed = Rank0> {
    entries: SmallVec<[Entry; MAX_RANK]>,
    removed: PhantomData<Removed>,
}

#[derive(Clone, Copy, Debug)]
pub enum Entry {
    At(i64),
    Range { start: i64, end: End, step: i64 },
}

#[derive(Clone, Copy, Debug)]
pub enum End {
    Open,
    Before(i64),
    With(i64),
}

impl Slice {
    /// The whole tensor: `s![]`.
    #[doc(hidden)]
    pub fn all() -> Self {
        Self { entries: SmallVec::new(), removed: PhantomData }
    }
}

impl<Removed: Rank> Slice<Removed> {
    /// Adds the entry for the next axis.
    #[doc(hidden)]
    #[must_use]
    pub fn and<E: SliceEntry>(mut self, entry: E) -> Slice<E::Removed<Removed>> {
        self.entries.push(entry.entry());
        Slice { entries: self.entries, removed: PhantomData }
    }

    pub(crate) fn entries(&self) -> &[Entry] {
        &self.entries
    }
}

/// An integer in an [`s!`](crate::s). Other crates cannot name this trait, nor the next two.
pub trait SliceIndex: Copy {
    fn index(self) -> i64;
}

/// A position or a range in an [`s!`](crate::s).
#[diagnostic::on_unimplemented(message = "`{Self}` is neither an integer nor a range of integers")]
pub trait SliceEntry {
    /// The number of axes removed, if the entries before this one remove `Before`.
    type Removed<Before: Rank>: Rank;

    fn entry(self) -> Entry;
}

/// What may stand before the `;` in an [`s!`](crate::s).
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a range of integers, so it cannot have a step",
    note = "every second position from 3 on is `3..;2`"
)]
pub trait SliceRange {
    fn bounds(self) -> (i64, End);
}

/// A range with a step.
pub struct Stepped(Entry);

/// Every `step`th position of `range`.
pub fn stepped(range: impl SliceRange, step: impl SliceIndex) -> Stepped {
    let (start, end) = range.bounds();
    Stepped(Entry::Range { start, end, step: step.index() })
}

impl SliceEntry for Stepped {
    type Removed<Before: Rank> = Before;

    fn entry(self) -> Entry {
        self.0
    }
}

macro_rules! indices {
    ($($ty:ty),*) => {$(
        impl SliceIndex for $ty {
            fn index(self) -> i64 {
                i64::try_from(self).unwrap_or(i64::MAX)
            }
        }
    )*};
}

indices!(usize, isize, u32, i32, u64, i64);

impl<I: SliceIndex> SliceEntry for I {
    type Removed<Before: Rank> = Before::More;

    fn entry(self) -> Entry {
        Entry::At(self.index())
    }
}

macro_rules! ranges {
    ($($kind:ident $(<$index:ident>)?: |$range:pat_param| $start:expr, $end:expr;)*) => {$(
        impl$(<$index: SliceIndex>)? SliceRange for $kind$(<$index>)? {
            fn bounds(self) -> (i64, End) {
                let $range = self;
                ($start, $end)
            }
        }

        impl$(<$index: SliceIndex>)? SliceEntry for $kind$(<$index>)? {
            type Removed<Before: Rank> = Before;

            fn entry(self) -> Entry {
                stepped(self, 1).entry()
            }
        }
    )*};
}

ranges! {
    RangeFull: |_| 0, End::Open;
    Range<I>: |range| range.start.index(), End::Before(range.end.index());
    RangeFrom<I>: |range| range.start.index(), End::Open;
    RangeTo<I>: |range| 0, End::Before(range.end.index());
    RangeInclusive<I>: |range| range.start().index(), End::With(range.end().index());
    RangeToInclusive<I>: |range| 0, End::With(range.end.index());
}

impl Layout {
    pub(crate) fn sliced(&self, entries: &[Entry]) -> Result<Self> {
        let shape = self.shape();
        let report = |message: String| Report::new(message).with_shape(shape);
        if entries.len() > shape.len() {
            return Err(Error::Shape(report(format!(
                "the slice has {} entries, but the tensor has rank {}, shape {shape:?}",
                entries.len(),
                shape.len()
            ))));
        }
        let mut layout = self.start();
        for (axis, (size, stride)) in self.axes().enumerate() {
            let outside = |noun: &str, index: i64| {
                let place = format!("axis {axis} of shape {shape:?}, whose size is {size}");
                Error::Index {
                    index,
                    size,
                    report: report(format!("{noun} {index} is outside {place}")),
                }
            };
            let position = |index| wrap(index, size).ok_or_else(|| outside("index", index));
            let bound = |index| {
                let at_end = (index == size as i64).then_some(size);
                at_end.or_else(|| wrap(index, size)).ok_or_else(|| outside("the bound", index))
            };
            match entries.get(axis) {
                None => layout.push(size, stride),
                Some(&Entry::At(index)) => layout.offset += position(index)? as isize * stride,
                Some(&Entry::Range { start, end, step }) => {
                    let start = bound(start)?;
                    let end = match end {
                        End::Open => size,
                        End::Before(index) => bound(index)?,
                        End::With(index) => position(index)? + 1,
                    };
                    let Some(step) = usize::try_from(step).ok().filter(|&step| step > 0) else {
                        let message =
                            format!("the step on axis {axis} is {step}, but must be positive");
                        return Err(Error::Argument(report(message)));
                    };
                    let length = end.saturating_sub(start).div_ceil(step);
                    // An empty range may start at the end, where there is no element to point at.
                    layout.offset += if length > 0 { start as isize * stride } else { 0 };
                    layout.push(length, if length > 1 { stride * step as isize } else { stride });
                }
            }
        }
        Ok(layout)
    }
}
