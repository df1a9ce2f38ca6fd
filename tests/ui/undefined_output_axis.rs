use opsmith::prelude::*;

#[op]
fn double<T: Float>(x: Tensor<T, N>) -> Tensor<T, K> {
    tensor(|n: N| x[n] * 2.0)
}

fn main() {}
