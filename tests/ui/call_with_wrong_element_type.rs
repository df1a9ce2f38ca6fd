use opsmith::prelude::*;

#[op]
fn double(x: Tensor<f64, N>) -> Tensor<f64, N> {
    tensor(|n: N| x[n] * 2.0)
}

fn main() {
    let x = Tensor::<f32, Rank1>::zeros([2], &Device::cpu()).unwrap();
    let _ = double(&x);
}
