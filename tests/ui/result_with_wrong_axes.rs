use opsmith::prelude::*;

#[op]
fn transpose<T: Float>(x: Tensor<T, N, M>) -> Tensor<T, M, N> {
    tensor(|n: N, m: M| x[[n, m]])
}

fn main() {}
