//! A call's arguments, with their types erased.

#![allow(missing_docs)]

use std::mem::transmute_copy;

use crate::element::{DType, Element, bf16, f16};
use crate::rank::Rank;
use crate::tensor::{DynTensor, Tensor};

/// One argument, or one element of an array of scalars.
pub enum Arg<'a> {
    /// A list, or one tensor, or none for an optional that is absent.
    Tensors(&'a [DynTensor]),
    Mutable(&'a mut DynTensor),
    /// For shape inference, as is the next.
    Shape(&'a [usize]),
    Shapes(&'a [&'a [usize]]),
    Float(f64),
    Int(i64),
    Usize(usize),
}

impl<'a> Arg<'a> {
    #[inline]
    pub fn tensor<T: Element, R: Rank>(tensor: &'a Tensor<T, R>) -> Self {
        Self::Tensors(std::slice::from_ref(&tensor.raw))
    }

    #[inline]
    pub fn optional<T: Element, R: Rank>(tensor: Option<&'a Tensor<T, R>>) -> Self {
        tensor.map_or(Self::Tensors(&[]), Self::tensor)
    }

    #[inline]
    pub fn list<T: Element, R: Rank>(list: &'a [Tensor<T, R>]) -> Self {
        // SAFETY: a `Tensor` is a transparent wrapper of a `DynTensor`.
        Self::Tensors(unsafe { std::slice::from_raw_parts(list.as_ptr().cast(), list.len()) })
    }

    #[inline]
    pub fn mutable<T: Element, R: Rank>(tensor: &'a mut Tensor<T, R>) -> Self {
        Self::Mutable(&mut tensor.raw)
    }

    #[inline]
    pub fn optional_shape(shape: Option<&'a [usize]>) -> Self {
        shape.map_or(Self::Shapes(&[]), Self::Shape)
    }

    #[inline]
    pub fn axis(axis: isize) -> Self {
        Self::Int(axis as i64)
    }

    #[inline]
    pub fn scalar<S: Element>(value: S) -> Self {
        // SAFETY: in each arm, `S` is the type that its `DTYPE` names.
        unsafe {
            match S::DTYPE {
                DType::F16 => Self::Float(transmute_copy::<S, f16>(&value).into()),
                DType::BF16 => Self::Float(transmute_copy::<S, bf16>(&value).into()),
                DType::F32 => Self::Float(transmute_copy::<S, f32>(&value).into()),
                DType::F64 => Self::Float(transmute_copy(&value)),
                DType::U8 | DType::Bool => Self::Int(transmute_copy::<S, u8>(&value).into()),
                DType::I32 => Self::Int(transmute_copy::<S, i32>(&value).into()),
                DType::I64 => Self::Int(transmute_copy(&value)),
            }
        }
    }

    #[inline]
    pub(crate) fn tensors(&self) -> &[DynTensor] {
        match self {
            Self::Tensors(tensors) => tensors,
            Self::Mutable(tensor) => std::slice::from_ref(tensor),
            _ => &[],
        }
    }

    /// The same argument, for a call that updates nothing.
    pub(super) fn shared(&self) -> Arg<'_> {
        match *self {
            Self::Tensors(_) | Self::Mutable(_) => Arg::Tensors(self.tensors()),
            Self::Shape(shape) => Arg::Shape(shape),
            Self::Shapes(shapes) => Arg::Shapes(shapes),
            Self::Float(value) => Arg::Float(value),
            Self::Int(value) => Arg::Int(value),
            Self::Usize(value) => Arg::Usize(value),
        }
    }

    /// How many tensors or shapes it holds.
    #[inline]
    pub(super) fn items(&self) -> usize {
        match self {
            Self::Shape(_) => 1,
            Self::Shapes(shapes) => shapes.len(),
            _ => self.tensors().len(),
        }
    }

    #[inline]
    pub(super) fn shape(&self, item: usize) -> &[usize] {
        match self {
            Self::Shape(shape) => shape,
            Self::Shapes(shapes) => shapes[item],
            _ => self.tensors()[item].shape(),
        }
    }
}

/// An output or a gradient that a call has filled in, with the type that the op's signature gives it.
///
/// # Panics
/// If the call did not succeed.
#[inline]
pub fn take<T: Element, R: Rank>(output: &mut Option<DynTensor>) -> Tensor<T, R> {
    take_optional(output).expect("a call that succeeds fills in every output")
}

#[inline]
pub fn take_optional<T: Element, R: Rank>(output: &mut Option<DynTensor>) -> Option<Tensor<T, R>> {
    output.take().map(Tensor::wrap)
}
