//! Tensors, devices and the tape that opsmith's generated ops run on.

mod element;

pub use element::{DType, Element, Float, Num, bf16, f16};
