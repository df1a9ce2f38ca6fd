use opsmith::prelude::*;

#[op]
fn first<T: Float>(x: Tensor<T, [N, C]>) -> Tensor<T, C> {
    x[0]
}

fn main() {}
