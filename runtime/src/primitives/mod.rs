//! The language's hand-written primitives, on contiguous buffers given by address.
//!
//! Each runs on the GPU's stream if given one, else on the CPU's threads. Its result is the same
//! from run to run, and on the CPU for any number of threads.

pub(crate) mod compact;
mod device;
mod host;
mod order;
mod prefix_sum;
pub(crate) mod product;
#[cfg(test)]
mod testing;

pub(crate) use order::order;
pub(crate) use prefix_sum::prefix_sum;

use crate::DType;
use crate::cpu::memory::OutOfMemory;
use crate::cuda::CudaError;

/// Why a primitive could not run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum PrimitiveError {
    #[error(transparent)]
    OutOfMemory(#[from] OutOfMemory),
    #[error(transparent)]
    Cuda(#[from] CudaError),
    #[error("{primitive} does not take {dtype} elements")]
    UnsupportedType { primitive: &'static str, dtype: DType },
    #[error("cannot pick the first {k} of {n} elements")]
    TooFewElements { k: usize, n: usize },
    #[error(
        "an index in a sum of products overflows: a stride, an offset or a padding is too large"
    )]
    IndexOverflow,
    #[error("a factor of a matrix product is padded along too many axes")]
    TooManyWindows,
}
