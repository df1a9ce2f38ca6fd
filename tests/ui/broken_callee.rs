use opsmith::prelude::*;

#[op::helper]
fn square<T: Float>(x: T) -> T {
    x.squared()
}

#[op]
fn squares<T: Float>(x: Tensor<T, N>) -> Tensor<T, N> {
    tensor(|n: N| square(x[n]))
}

fn main() {
    let x = Tensor::<f32, Rank1>::zeros([2], &Device::cpu()).unwrap();
    let _ = squares(&x);
}
