use opsmith::prelude::*;

#[op]
fn traced<T: Float>(x: Tensor<T, N>) -> Tensor<T, N> {
    println!("{N} elements");
    x
}

fn main() {}
