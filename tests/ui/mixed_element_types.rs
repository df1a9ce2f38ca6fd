use opsmith::prelude::*;

#[op]
fn weigh<T: Float>(x: Tensor<T, N>, weight: Tensor<f32, N>) -> Tensor<T, N> {
    tensor(|n: N| x[n] * weight[n])
}

fn main() {}
