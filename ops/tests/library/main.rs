//! The library's tests. Each op's doc example holds known values; these check it everywhere else.

mod everywhere;
mod layouts;
mod numerics;
mod points;
mod products;
mod refusals;
mod sampling;
mod yolox;

use opsmith::prelude::*;
use opsmith::{DynOp, ops};

/// An op from the catalog, whose kernels are compiled already.
fn op(name: &str) -> DynOp {
    let found = ops::catalog().into_iter().find(|op| op.op().name() == name);
    found.unwrap_or_else(|| panic!("the catalog has no `{name}`"))
}

fn vector<T: Element>(values: &[T], device: &Device) -> Tensor<T, Rank1> {
    Tensor::from_slice(values, [values.len()], device).unwrap()
}
