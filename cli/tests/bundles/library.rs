//! The root of the crate that is bundled.

#![forbid(unsafe_code)]

mod ops;

#[cfg(not(feature = "twin"))]
opsmith::bundle!(
    types = [f32],
    ops::times<f32 | f16>,
    ops::shares,
    ops::lookup,
    ops::positives,
    ops::chain,
    ops::every_nth,
    ops::convert<f16 | i32, _>,
    ops::descend,
);

/// Another op under a name that the first bundle has.
#[cfg(feature = "twin")]
#[opsmith::op]
fn times(a: Tensor<f32, N>, b: Tensor<f32, N>) -> Tensor<f32, N> {
    tensor(|n: N| -a[n] * b[n])
}

#[cfg(feature = "twin")]
opsmith::bundle!(times);

#[cfg(feature = "broken")]
compile_error!("this build is meant to fail");
