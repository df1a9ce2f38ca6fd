//! Shapes and strides: where each element of a view lies in its storage.

use crate::error::{Error, Report, Result};
use crate::rank::MAX_RANK;

/// In elements. The product of the sizes other than 0 fits an `isize`, so no stride overflows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    rank: usize,
    sizes: [usize; MAX_RANK],
    strides: [isize; MAX_RANK],
    pub(crate) offset: isize,
}

impl Layout {
    pub(crate) const SCALAR: Self =
        Self { rank: 0, sizes: [0; MAX_RANK], strides: [0; MAX_RANK], offset: 0 };

    /// Row-major, with no gaps.
    #[inline]
    pub(crate) fn dense(shape: &[usize]) -> Result<Self> {
        check_shape(shape)?;
        let mut layout = Self { rank: shape.len(), ..Self::SCALAR };
        let mut stride = 1;
        for (axis, &size) in shape.iter().enumerate().rev() {
            (layout.sizes[axis], layout.strides[axis]) = (size, stride);
            stride *= size.max(1) as isize;
        }
        Ok(layout)
    }

    #[inline]
    pub(crate) fn shape(&self) -> &[usize] {
        &self.sizes[..self.rank]
    }

    #[inline]
    pub(crate) fn strides(&self) -> &[isize] {
        &self.strides[..self.rank]
    }

    /// Each axis's size and stride, outermost first.
    #[inline]
    pub(crate) fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> {
        self.shape().iter().copied().zip(self.strides().iter().copied())
    }

    #[inline]
    pub(crate) fn count(&self) -> usize {
        self.shape().iter().product()
    }

    /// Adds an innermost axis, which is one of another layout's or has size 1.
    pub(crate) fn push(&mut self, size: usize, stride: isize) {
        (self.sizes[self.rank], self.strides[self.rank]) = (size, stride);
        self.rank += 1;
    }

    /// No axes, at this layout's first element.
    pub(crate) fn start(&self) -> Self {
        Self { offset: self.offset, ..Self::SCALAR }
    }

    #[inline]
    pub(crate) fn is_dense(&self) -> bool {
        let mut expected = 1;
        for (size, stride) in self.axes().rev() {
            if size != 1 && stride != expected {
                return self.count() == 0;
            }
            expected *= size as isize;
        }
        true
    }

    /// Whether two positions share an element, as after a broadcast.
    pub(crate) fn repeats(&self) -> bool {
        self.axes().any(|(size, stride)| size > 1 && stride == 0)
    }

    /// `order` is a permutation of the axes.
    pub(crate) fn permuted(&self, order: &[usize]) -> Self {
        let mut layout = self.start();
        order.iter().for_each(|&axis| layout.push(self.sizes[axis], self.strides[axis]));
        layout
    }

    /// Stretches axes of size 1. It never adds an axis.
    pub(crate) fn broadcast(&self, shape: &[usize]) -> Result<Self> {
        check_shape(shape)?;
        let fits = |(&from, &to): (&usize, &usize)| from == to || from == 1;
        if shape.len() != self.rank || !self.shape().iter().zip(shape).all(fits) {
            let rule = if shape.len() == self.rank {
                "only an axis of size 1 can stretch".to_owned()
            } else {
                format!("the ranks are {} and {}, and must be equal", self.rank, shape.len())
            };
            let message =
                format!("shape {:?} does not broadcast to {shape:?}: {rule}", self.shape());
            return Err(Error::Shape(
                Report::new(message).with_shape(self.shape()).with_shape(shape),
            ));
        }
        let mut layout = self.start();
        for ((size, stride), &target) in self.axes().zip(shape) {
            layout.push(target, if size == target { stride } else { 0 });
        }
        Ok(layout)
    }

    /// The same elements in the same order under the shape of `dense`, if strides can say that.
    pub(crate) fn reshaped(&self, dense: &Self) -> Option<Self> {
        let mut layout = Self { offset: self.offset, ..*dense };
        if self.is_dense() {
            return Some(layout);
        }
        // Each new axis takes its size out of a run: old axes that continue one another.
        let mut old = self.axes().rev().filter(|&(size, _)| size != 1).peekable();
        let (mut left, mut stride) = (1, 1);
        for axis in (0..dense.rank).rev().filter(|&axis| dense.sizes[axis] != 1) {
            if left == 1 {
                (left, stride) = old.next()?;
                while let Some((size, _)) = old.next_if(|next| next.1 == stride * left as isize) {
                    left *= size;
                }
            }
            let size = dense.sizes[axis];
            if left % size != 0 {
                return None;
            }
            layout.strides[axis] = stride;
            (left, stride) = (left / size, stride * size as isize);
        }
        Some(layout)
    }
}

#[inline]
pub(crate) fn check_shape(shape: &[usize]) -> Result<()> {
    let room = shape.iter().try_fold(1_usize, |count, &size| count.checked_mul(size.max(1)));
    if shape.len() <= MAX_RANK && room.is_some_and(|room| room <= isize::MAX as usize) {
        return Ok(());
    }
    Err(impossible(shape))
}

#[cold]
fn impossible(shape: &[usize]) -> Error {
    let message = match shape.len() {
        0..=MAX_RANK => format!("shape {shape:?} is too large: its element count overflows"),
        rank => format!("shape {shape:?} has rank {rank}, but the limit is {MAX_RANK}"),
    };
    Error::Shape(Report::new(message).with_shape(shape))
}

/// The position that `index` means among `size`, where a negative one counts from the end.
pub(crate) fn wrap(index: i64, size: usize) -> Option<usize> {
    let position = if index < 0 { index + size as i64 } else { index };
    usize::try_from(position).ok().filter(|&position| position < size)
}
