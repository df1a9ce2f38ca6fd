use opsmith::prelude::*;

#[op]
fn halve_until_small<T: Float>(x: Tensor<T, N>) -> Tensor<T, N> {
    tensor(|n: N| {
        let mut y = x[n];
        while y > 1.0 {
            y *= 0.5;
        }
        y
    })
}

fn main() {}
