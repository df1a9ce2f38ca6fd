use opsmith::prelude::*;

#[op]
fn score<T: Float>(boxes: Tensor<T, N, 4>) -> Tensor<T, N> {
    tensor(|n: N| boxes[[n, 4]])
}

fn main() {}
