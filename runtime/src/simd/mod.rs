//! The vector layer that generated CPU kernels are written against.
//!
//! A kernel is generic over a level `S: Simd` and computes on `V<S, C>`, which holds `S::LANES`
//! values of the compute type `C`. The lane count does not depend on `C`, so types mix freely.
//!
//! Three rules shape the code:
//!
//! - Everything between a kernel and a level's `Register` functions is `#[inline(always)]`, so
//!   that it lands in the entry point that enables the level's instructions.
//! - A vector level's functions are `#[inline]` with `#[target_feature]`. LLVM optimises each once
//!   and then copies the result into kernels, which is much quicker than starting from intrinsics
//!   at every use.
//! - Vector levels are private. Code elsewhere meets one only as the `S` of `Kernel::run`, after
//!   an unsafe call that promises that the CPU has it. That is why `V`'s arithmetic is safe.
//!
//! A new instruction set implements `Simd`, and `Register` for five types.

mod accumulate;
mod active;
#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "x86_64")]
mod blocks;
mod bytes;
mod dispatch;
mod divisor;
mod lane;
mod level;
mod loops;
// Without a vector level, only the per-lane forms are called.
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), allow(dead_code))]
mod math;
mod memory;
#[cfg(target_arch = "aarch64")]
mod neon;
mod one;
mod random;
mod register;
mod stretch;
mod support;
#[cfg(test)]
mod tests;
mod transpose;
mod vector;

pub use accumulate::{ArgMax, ArgMin, Max, Min, OwnArgMax, OwnArgMin, OwnMax, OwnMin, Prod, Sum};
pub use active::{Active, All, First};
pub use dispatch::{CpuKernel, Kernel, KernelFn, Task};
pub use divisor::Divisor;
pub use lane::Lane;
pub use level::SimdLevel;
pub use loops::{one_vector, parts};
pub(crate) use memory::prefetch;
pub use memory::{prefetch_far, stream_fence};
pub use one::One;
pub use register::Simd;
pub use stretch::{stretched, stretched_run};
pub use support::*;
pub use transpose::transpose;
pub(crate) use transpose::{transpose_lines, transpose_words};
pub use vector::V;

pub use crate::{__lanes as lanes, __lanes_once as lanes_once};

/// The most lanes of any level.
const MAX_LANES: usize = 16;

/// Runs `$body` with the index of each set bit of `$bits`, from the lowest.
macro_rules! each_bit {
    ($bits:expr, |$index:ident| $body:expr) => {{
        let mut bits: u32 = $bits;
        while bits != 0 {
            let $index = bits.trailing_zeros() as usize;
            bits &= bits.wrapping_sub(1);
            $body;
        }
    }};
}
use each_bit;

/// Applies `$function` to the low registers of vectors that take two, and to the high ones.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! halves {
    ($function:expr, $($vector:ident),*) => {
        V([$function($($vector.0[0]),*), $function($($vector.0[1]),*)])
    };
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use halves;
