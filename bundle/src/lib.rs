//! opsmith's kernels, compiled ahead of time, so that a program needs no NVRTC.
//!
//! [`Bundle`] loads a folder that `opsmith bundle` made, and calls its ops by name. [`Kernels`]
//! compiles, in a build script, the CUDA kernels of ops that the program calls as usual.

mod embed;
mod images;
mod interface;
mod library;
mod load;
mod manifest;

pub use embed::Kernels;
pub use load::Bundle;

/// What the `opsmith` command needs. It may change in any version.
#[doc(hidden)]
pub mod __private {
    pub use crate::images::{Images, targets};
    pub use crate::interface::interface;
    pub use crate::library::connect;
    pub use crate::manifest::*;
}
