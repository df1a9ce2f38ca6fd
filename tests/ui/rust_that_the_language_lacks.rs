use opsmith::prelude::*;

#[op]
fn pick<T: Float>(x: Tensor<T, N>, mode: i64) -> Tensor<T, N> {
    tensor(|n: N| match mode {
        0 => x[n],
        _ => -x[n],
    })
}

fn main() {}
