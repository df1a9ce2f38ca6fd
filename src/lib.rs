//! Write a tensor op once: get its backward, shape inference, SIMD CPU code and CUDA.

// Generated code names this crate by `::opsmith`, also from inside it.
extern crate self as opsmith;

#[doc(inline)]
pub use opsmith_ops as ops;
pub use opsmith_runtime::*;

/// What nearly every program needs: `use opsmith::prelude::*;`. The library's ops are in [`ops`].
pub mod prelude {
    pub use opsmith_macros::Op;
    pub use opsmith_runtime::{
        Device, Element, Float, Gradients, Num, Rank, Rank0, Rank1, Rank2, Rank3, Rank4, Rank5,
        Rank6, Rank7, Rank8, RankDyn, Tensor, bf16, f16, no_grad, op, s,
    };
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/first-op.md")]
struct FirstOpPage;

#[cfg(doctest)]
#[doc = include_str!("../docs/language.md")]
struct LanguagePage;

#[cfg(doctest)]
#[doc = include_str!("../docs/errors.md")]
struct ErrorsPage;

#[cfg(doctest)]
#[doc = include_str!("../docs/tensors.md")]
struct TensorsPage;

#[cfg(doctest)]
#[doc = include_str!("../docs/testing.md")]
struct TestingPage;
