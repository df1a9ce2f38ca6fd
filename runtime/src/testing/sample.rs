//! The sizes and the random values of one trial of an op.

use std::ops::Range;

use crate::element::DType;
use crate::tensor::SplitMix;

const ODD: [usize; 3] = [3, 5, 7];
const SHORT: [usize; 2] = [2, 3];
/// Each leaves a tail: after a few vectors and warps, and after a few blocks of threads.
const LONG: [usize; 2] = [67, 1031];

/// Makes the inputs of one trial of an [`OpCheck`](super::OpCheck). Every run gives the same ones.
#[derive(Debug)]
pub struct Sample {
    scheme: Scheme,
    /// How many sizes have been handed out.
    drawn: usize,
    random: SplitMix,
}

/// A tensor's values, to which a check gives an element type, a layout and a device.
#[derive(Clone, Debug)]
pub struct Input {
    pub(super) shape: Vec<usize>,
    pub(super) values: Vec<f64>,
    /// Absent if it takes the type under test.
    pub(super) dtype: Option<DType>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Scheme {
    Odd,
    Ones,
    /// One size is `size`, and the others are short.
    Unusual {
        position: usize,
        size: usize,
    },
}

impl Scheme {
    /// The trials that follow the odd one, for inputs that need `sizes` sizes.
    pub(super) fn others(sizes: usize) -> impl Iterator<Item = Self> {
        let at_each = move |size| (0..sizes).map(move |position| Self::Unusual { position, size });
        [Self::Ones].into_iter().chain([0, 1].into_iter().chain(LONG).flat_map(at_each))
    }

    /// An op may need an element, or two, along an axis.
    pub(super) fn may_be_refused(self) -> bool {
        matches!(self, Self::Ones | Self::Unusual { size: 0 | 1, .. })
    }
}

impl Sample {
    pub(super) fn new(scheme: Scheme) -> Self {
        Self { scheme, drawn: 0, random: SplitMix::new(0) }
    }

    pub(super) fn sizes_drawn(&self) -> usize {
        self.drawn
    }

    /// Sizes for axes that are free of each other. Over the trials, each is 0, 1, odd and long.
    pub fn sizes<const N: usize>(&mut self) -> [usize; N] {
        let first = self.drawn;
        self.drawn += N;
        std::array::from_fn(|turn| match self.scheme {
            Scheme::Odd => ODD[(first + turn) % ODD.len()],
            Scheme::Ones => 1,
            Scheme::Unusual { position, size } if position == first + turn => size,
            Scheme::Unusual { .. } => SHORT[(first + turn) % SHORT.len()],
        })
    }

    /// Numbers from the standard normal distribution.
    pub fn normal(&mut self, shape: impl AsRef<[usize]>) -> Input {
        Input::from_fn(shape, |_| self.random.normal())
    }

    /// Numbers that are uniform in `range`.
    pub fn uniform(&mut self, shape: impl AsRef<[usize]>, range: Range<f64>) -> Input {
        Input::from_fn(shape, |_| self.number(range.clone()))
    }

    /// `i64` indices on an axis of this `size`, with repeats. If that is 0, they are all 0.
    pub fn indices(&mut self, shape: impl AsRef<[usize]>, size: usize) -> Input {
        self.uniform(shape, 0.0..size as f64).with_dtype(DType::I64)
    }

    /// `bool`s, of which about half are true.
    pub fn mask(&mut self, shape: impl AsRef<[usize]>) -> Input {
        Input::from_fn(shape, |_| self.number(0.0..2.0).floor()).with_dtype(DType::Bool)
    }

    /// One number that is uniform in `range`, for use in [`Input::from_fn`].
    pub fn number(&mut self, range: Range<f64>) -> f64 {
        range.start + (range.end - range.start) * self.random.uniform(f64::MANTISSA_DIGITS)
    }
}

impl Input {
    /// The value at each row-major position. It is converted to the element type as by `as`.
    pub fn from_fn(shape: impl AsRef<[usize]>, value: impl FnMut(usize) -> f64) -> Self {
        let shape = shape.as_ref().to_vec();
        Self { values: (0..shape.iter().product()).map(value).collect(), shape, dtype: None }
    }

    /// Fixes its element type, which otherwise is the one under test if the op allows that.
    #[must_use]
    pub fn with_dtype(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }
}
