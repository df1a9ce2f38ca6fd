//! Tensors, devices and the tape that opsmith's generated ops run on.
//!
//! This crate is internal to opsmith, and has no stable API. Use its items through `opsmith`.

// Generated code names the facade, whose items are all here.
extern crate self as opsmith;

mod abi;
mod call;
mod convert;
mod cpu;
mod cuda;
mod device;
mod element;
mod error;
pub mod memory;
mod pooled;
mod primitives;
mod rank;
mod scope;
mod simd;
mod spelling;
mod tape;
mod tensor;
pub mod testing;

pub use call::{
    Arguments, CudaSource, DynCall, DynOp, InferredShape, Op, Param, ParamKind, Saved, Size,
    defer_checks, find_nan, find_non_finite,
};
#[cfg(feature = "ndarray")]
pub use convert::ndarray;
#[cfg(feature = "safetensors")]
pub use convert::safetensors;
pub use cpu::threads::{num_threads, set_num_threads};
pub use device::Device;
pub use element::{DType, Element, Float, Num, bf16, f16};
pub use error::{Error, Report, Result};
pub use opsmith_macros::{Op, bundle, op};
pub use rank::{
    MAX_RANK, Rank, Rank0, Rank1, Rank2, Rank3, Rank4, Rank5, Rank6, Rank7, Rank8, RankDyn, RankOf,
    Shape,
};
pub use simd::SimdLevel;
pub use tape::{Gradients, no_grad};
pub use tensor::{DynTensor, Operand, Slice, Tensor};

/// The attribute for helpers. Inside a body, `op::` also names constructs of the language:
/// `op::join`, `op::uniform`, `op::save` and `op::recompute`.
pub mod op {
    pub use opsmith_macros::helper;
}

/// Makes this process use the CUDA kernels that its build script compiled, and gives a [`Result`].
///
/// The build script calls `opsmith_bundle::Kernels::embed`. Use this before the first call on a GPU.
#[macro_export]
macro_rules! use_embedded_kernels {
    () => {
        ::core::include!(::core::concat!(::core::env!("OUT_DIR"), "/opsmith-kernels/embed.rs"))
    };
}

/// What generated code and the project's own tools need. It may change in any version.
#[doc(hidden)]
pub mod __private {
    pub use crate::call::Position;
    pub use crate::call::interface::{self, TypeRef};
    pub use crate::call::{
        Arg, Call, Description, Frame, InputGradients, Slot, Table, backward, dynamic, take,
        take_optional,
    };
    pub use crate::cuda::{CudaKernel, CudaMode};
    pub use crate::cuda::{doctor, images, nvrtc, precompiled, programs};
    pub use crate::error::file_error;
    pub use crate::primitives::product::Outcome;
    pub use crate::simd::CpuKernel;
    pub use crate::spelling::{check_known, suggestion, unknown_op};
    pub use crate::tensor::{foreign, stepped};
    pub use opsmith_macros::resume;

    /// Both sides of a bundle's C interface.
    pub mod abi {
        pub use crate::abi::*;
    }

    /// The vector layer that CPU kernels are written against.
    pub mod simd {
        pub use crate::simd::*;
    }
}
