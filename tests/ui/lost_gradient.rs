use opsmith::prelude::*;

#[op]
fn keep_above<T: Float>(x: Tensor<T, N>, limit: Tensor<T, N>) -> Tensor<T, N> {
    tensor(|n: N| if x[n] > limit[n] { x[n] } else { 0.0 })
}

fn main() {}
