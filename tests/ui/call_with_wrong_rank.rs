use opsmith::prelude::*;

#[op]
fn double<T: Float>(x: Tensor<T, N>) -> Tensor<T, N> {
    tensor(|n: N| x[n] * 2.0)
}

fn main() {
    let x = Tensor::<f32, Rank2>::zeros([2, 2], &Device::cpu()).unwrap();
    let _ = double(&x);
}
