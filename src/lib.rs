//! Write a tensor op once: get its backward, shape inference, SIMD CPU code and CUDA.
//!
//! Start with [`op`](macro@op), which defines an op, with [`Tensor`], and with the library, [`ops`].
//!
//! # Features
//!
//! | feature | gives |
//! |---|---|
//! | `sim` | [`Device::sim`], which runs and checks CUDA kernels without a GPU |
//! | `catalog` | `ops::catalog()`: every op by name, compiled for every element type |
//! | `ndarray` | `Tensor::from_ndarray`, `to_ndarray` and `as_ndarray` |
//! | `safetensors` | the module `safetensors`, which loads and saves named tensors |
//!
//! # Stability
//!
//! What these pages show follows semantic versioning. Hidden items, the wording of messages, the
//! generated code and the last bits of a float result may change in any version, and there may be
//! more element types. Two other crates appear in the API: `half` 2, as [`struct@f16`] and
//! [`bf16`], and under its feature `ndarray` 0.17.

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
