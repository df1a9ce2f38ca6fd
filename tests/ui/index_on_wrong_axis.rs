use opsmith::prelude::*;

#[op]
fn transpose<T: Float>(x: Tensor<T, N, M>) -> Tensor<T, M, N> {
    tensor(|m: M, n: N| x[[m, n]])
}

fn main() {}
