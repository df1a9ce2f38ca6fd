use opsmith::prelude::*;

#[op]
fn row_sums<T: Float>(x: Tensor<T, N, C>) -> Tensor<T, N, C> {
    tensor(|n: N| sum(|c: C| x[[n, c]]))
}

fn main() {}
