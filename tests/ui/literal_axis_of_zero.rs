use opsmith::prelude::*;

#[op]
fn nothing<T: Float>(x: Tensor<T, N, 0>) -> Tensor<T, N> {
    tensor(|n: N| 0.0)
}

fn main() {
    let x = Tensor::<f32, Rank2>::zeros([2, 2], &Device::cpu()).unwrap();
    let _ = nothing(&x);
}
