//! Trains a step on the simulator, with the kernels that `embedder_build.rs` compiled.

#[allow(dead_code)]
mod ops;

use opsmith::{Device, Rank1, Tensor};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    opsmith_sim::install()?;
    if std::env::args().len() == 1 {
        opsmith::use_embedded_kernels!()?;
    }
    let x: Tensor<f32, Rank1> = Tensor::from_vec(vec![1.0, 3.0], [2], &Device::sim()?)?.tracked();
    let y = ops::shares(&x, None)?;
    let gradients = (&y * &x)?.sum_all()?.backward()?;
    println!("{:?} {:?}", y.to_vec()?, gradients.of(&x)?.to_vec()?);
    Ok(())
}
