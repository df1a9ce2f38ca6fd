use opsmith::prelude::*;

pub const SLOPE: f32 = 0.1;

#[op]
fn leak(x: Tensor<f32, N>) -> Tensor<f32, N> {
    tensor(|n: N| x[n] * SLOPE)
}

fn main() {}
