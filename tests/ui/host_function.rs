use opsmith::prelude::*;

fn on_the_host(x: f32) -> f32 {
    x
}

#[op]
fn apply(x: Tensor<f32, N>) -> Tensor<f32, N> {
    tensor(|n: N| on_the_host(x[n]))
}

fn main() {
    on_the_host(0.0);
}
