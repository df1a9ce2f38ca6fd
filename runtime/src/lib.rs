//! Tensors, devices and the tape that opsmith's generated ops run on.

mod cpu;
mod cuda;
mod element;
mod primitives;
mod simd;

pub use cpu::threads::{num_threads, set_num_threads};
pub use element::{DType, Element, Float, Num, bf16, f16};
pub use simd::SimdLevel;

/// What generated code and the project's own tools need. It may change in any version.
#[doc(hidden)]
pub mod __private {
    pub use crate::cuda::{doctor, images, nvrtc};

    /// The vector layer that CPU kernels are written against.
    pub mod simd {
        pub use crate::simd::*;
    }
}
