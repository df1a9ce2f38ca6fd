use opsmith::prelude::*;

#[op]
fn squashed<T: Float>(x: Tensor<T, N>) -> Tensor<T, N> {
    tensor(|n: N| squash(x[n]))
}

fn main() -> opsmith::Result<()> {
    let x = Tensor::<f32, _>::ones([3], &Device::cpu())?;
    squashed(&squashed(&x)?).map(drop)
}
