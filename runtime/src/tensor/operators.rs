//! `+`, `-`, `*`, `/` and sums. Each gives a `Result`, since shapes may not fit.

use std::ops::{Add, Div, Mul, Neg, Sub};

use super::{Tensor, kernels};
use crate::call::{Arg, apply};
use crate::element::{Float, Num};
use crate::error::{Result, Site};
use crate::rank::{Rank, Rank0};

/// What may stand right of `+`, `-`, `*` or `/` when a `Tensor<T, R>` stands left.
///
/// That is a tensor of the same type and rank, owned or borrowed; an `i64` or `i32`; or, if `T` is a
/// float, an `f64` or `f32`. Axes of size 1 stretch on either side. This trait is sealed.
#[diagnostic::on_unimplemented(
    message = "mismatched types: `{Self}` cannot be combined with a `Tensor<{T}, {R}>`",
    label = "expected a `Tensor<{T}, {R}>` or a number",
    note = "no axis is added silently: `unsqueeze` adds one of size 1, which then stretches"
)]
pub trait Operand<T, R>: sealed::Sealed {}

mod sealed {
    pub trait Sealed {
        #[doc(hidden)]
        const IS_NUMBER: bool;

        #[doc(hidden)]
        fn arg(&self) -> super::Arg<'_>;
    }
}

macro_rules! tensor_operands {
    ($($tensor:ty),*) => {$(
        impl<T: Num, R: Rank> Operand<T, R> for $tensor {}

        impl<T: Num, R: Rank> sealed::Sealed for $tensor {
            const IS_NUMBER: bool = false;

            fn arg(&self) -> Arg<'_> {
                Arg::tensor(self)
            }
        }
    )*};
}

tensor_operands!(Tensor<T, R>, &Tensor<T, R>);

macro_rules! number_operands {
    ($($number:ty: $bound:ident),*) => {$(
        impl<T: $bound, R: Rank> Operand<T, R> for $number {}

        impl sealed::Sealed for $number {
            const IS_NUMBER: bool = true;

            #[inline]
            fn arg(&self) -> Arg<'_> {
                Arg::scalar(*self)
            }
        }
    )*};
}

number_operands!(f64: Float, f32: Float, i64: Num, i32: Num);

macro_rules! operator {
    ($trait:ident, $method:ident, $right:ident, $left:ident) => {
        operator!(@for Tensor<T, R>: $trait, $method, $right, $left);
        operator!(@for &Tensor<T, R>: $trait, $method, $right, $left);
    };
    (@for $tensor:ty: $trait:ident, $method:ident, $right:ident, $left:ident) => {
        impl<T: Num, R: Rank, O: Operand<T, R>> $trait<O> for $tensor {
            type Output = Result<Tensor<T, R>>;

            #[track_caller]
            fn $method(self, other: O) -> Self::Output {
                // Chosen in a constant, so that the other op is not compiled.
                let entry = const {
                    if O::IS_NUMBER {
                        kernels::$right::Instance::<T>::ENTRY
                    } else {
                        kernels::$method::Instance::<T>::ENTRY
                    }
                };
                let args = &mut [Arg::tensor(&self), other.arg()];
                apply(entry, Site::caller(stringify!($method)), args).map(Tensor::wrap)
            }
        }

        // One type of each kind, so that a literal on the left needs no suffix.
        operator!(@number f64: Float, $tensor: $trait, $method, $left);
        operator!(@number i64: Num, $tensor: $trait, $method, $left);
    };
    (@number $number:ty: $bound:ident, $tensor:ty: $trait:ident, $method:ident, $left:ident) => {
        impl<T: $bound, R: Rank> $trait<$tensor> for $number {
            type Output = Result<Tensor<T, R>>;

            #[track_caller]
            fn $method(self, tensor: $tensor) -> Self::Output {
                let entry = kernels::$left::Instance::<T>::ENTRY;
                let args = &mut [Arg::tensor(&tensor), Arg::scalar(self)];
                apply(entry, Site::caller(stringify!($method)), args).map(Tensor::wrap)
            }
        }
    };
}

operator!(Add, add, add_number, add_number);
operator!(Sub, sub, sub_number, number_sub);
operator!(Mul, mul, mul_number, mul_number);
operator!(Div, div, div_number, number_div);

impl<T: Num, R: Rank> Neg for &Tensor<T, R> {
    type Output = Result<Tensor<T, R>>;

    #[track_caller]
    fn neg(self) -> Self::Output {
        kernels::neg(self)
    }
}

impl<T: Num, R: Rank> Neg for Tensor<T, R> {
    type Output = Result<Self>;

    #[track_caller]
    fn neg(self) -> Self::Output {
        kernels::neg(&self)
    }
}

impl<T: Num, R: Rank> Tensor<T, R> {
    /// The sums along one axis, which is removed. A negative axis counts from the end.
    ///
    /// # Errors
    /// If there is no such axis, or memory runs out.
    #[track_caller]
    pub fn sum(&self, axis: isize) -> Result<Tensor<T, R::Less>> {
        let (entry, args) =
            (kernels::sum_axis::Instance::<T>::ENTRY, &mut [Arg::tensor(self), Arg::axis(axis)]);
        apply(entry, Site::caller("sum"), args).map(Tensor::wrap)
    }

    /// The sum of all elements, which is 0 if there are none.
    ///
    /// # Errors
    /// If memory runs out.
    #[track_caller]
    pub fn sum_all(&self) -> Result<Tensor<T, Rank0>> {
        kernels::sum_all(self)
    }
}
