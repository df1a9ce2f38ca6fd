//! Generated code means the same whatever a user's crate names things, and passes its lints.

#![forbid(unsafe_code)]
#![deny(warnings, clippy::pedantic)]

use opsmith::prelude::*;

fn vector(values: &[f32]) -> opsmith::Result<Tensor<f32, Rank1>> {
    Tensor::from_slice(values, [values.len()], &Device::cpu())
}

#[expect(dead_code, reason = "these items only hide the usual ones")]
mod shadowing {
    use opsmith::prelude::{Op, op};

    struct Result;
    struct Option;
    struct Tensor;
    struct Vec;
    struct Default;
    struct Ok;
    struct Some;
    struct None;
    mod core {}
    mod std {}

    #[op]
    pub fn shifted<S: Float>(x: Tensor<S, N>, by: Option<Tensor<S, N>>, scale: S) -> Tensor<S, N> {
        tensor(|n: N| x[n] * scale + by.map_or(0.0, |by| by[n]))
    }

    #[derive(Op)]
    #[op(forward = shifted)]
    pub struct Shifted {
        #[op(default = 2.0)]
        scale: f64,
    }
}

#[test]
fn a_users_items_hide_nothing_from_generated_code() -> opsmith::Result<()> {
    let x = vector(&[1.0, 2.0])?;
    assert_eq!(shadowing::Shifted::default().call(&x, Some(&x))?.to_vec()?, [3.0, 6.0]);
    Ok(())
}

#[op]
fn inner_words<V: Float>(
    frame: Tensor<V, Simd>,
    task: Tensor<V, Simd>,
    device: V,
    outputs: V,
    saved: V,
    wanted: V,
) -> Tensor<V, Simd> {
    tensor(|args: Simd| frame[args] * task[args] + device + outputs + saved + wanted)
}

#[op]
fn r#loop<Instance: Float>(r#in: Tensor<Instance, [G]>, r#type: Instance) -> Tensor<Instance, [G]> {
    tensor(|r#ref: G| r#fn(r#in[r#ref]) * r#type)
}

#[op::helper]
fn r#fn<T: Float>(r#mut: T) -> T {
    r#mut + 1.0
}

#[op]
fn forward<Kernels: Float>(forward: Tensor<Kernels, N>, _unused: bool) -> Tensor<Kernels, N> {
    r#loop(forward, 2.0)
}

#[op]
fn filled(device: usize) -> Tensor<i64, { device }> {
    dim!(N = device);
    tensor(|n: N| n as i64)
}

#[derive(Op)]
#[op(forward = r#loop)]
struct Raw {
    r#type: f64,
}

#[test]
fn an_op_may_use_the_words_of_generated_code_and_raw_names() -> opsmith::Result<()> {
    let x = vector(&[1.0, 2.0])?;
    assert_eq!(inner_words(&x, &x, 1.0, 2.0, 3.0, 4.0)?.to_vec()?, [11.0, 14.0]);
    assert_eq!(forward(&x, true)?.to_vec()?, [4.0, 6.0]);
    assert_eq!(Raw { r#type: 3.0 }.call(&x)?.to_vec()?, [6.0, 9.0]);
    assert_eq!(filled(2, x.device())?.to_vec()?, [0, 1]);
    Ok(())
}

#[test]
fn ops_in_a_function_may_call_each_other() -> opsmith::Result<()> {
    #[op::helper]
    fn twice<T: Float>(x: T) -> T {
        x + x
    }

    #[op]
    pub fn doubled<T: Float>(x: Tensor<T, N>) -> Tensor<T, N> {
        tensor(|n: N| twice(x[n]))
    }

    #[derive(Op)]
    #[op(forward = |x: Tensor<T, N>| -> Tensor<T, N> { doubled(doubled(x)) })]
    struct Fourfold;

    assert_eq!(Fourfold.call(&vector(&[1.0])?)?.to_vec()?, [4.0]);
    Ok(())
}
