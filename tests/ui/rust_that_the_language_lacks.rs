use opsmith::prelude::*;

#[op]
fn pick<T: Float>(x: Tensor<T, N>, mode: i64) -> Tensor<T, N> {
    tensor(|n: N| Choice { mode, value: x[n] })
}

fn main() {}
