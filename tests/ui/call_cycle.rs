use opsmith::prelude::*;

#[op::helper]
fn even<T: Float>(x: T) -> T {
    odd(x - 1.0)
}

#[op::helper]
fn odd<T: Float>(x: T) -> T {
    even(x - 1.0)
}

fn main() {}
