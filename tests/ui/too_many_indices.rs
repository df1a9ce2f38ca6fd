use opsmith::prelude::*;

#[op]
fn first<T: Float>(boxes: Tensor<T, N, 4>) -> Tensor<T, N> {
    tensor(|n: N| boxes[[n, 0, 0]])
}

fn main() {
    let x = Tensor::<f32, Rank2>::zeros([2, 2], &Device::cpu()).unwrap();
    let _ = first(&x);
}
