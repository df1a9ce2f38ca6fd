use opsmith::prelude::*;

#[op]
fn scale<T: Float>(x: Tensor<T, N>, factor: T) -> Tensor<T, N> {
    tensor(|n: N| x[n] * factor)
}

#[derive(Op)]
#[op(forward = scale)]
pub struct Scale {
    pub factors: f64,
}

fn main() {}
