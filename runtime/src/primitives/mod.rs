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

/// Every CUDA source of each primitive, by the name of the frame's method that runs it, for ops whose
/// tensors have `dtypes`. The keys and the terms that an op computes may have any type.
pub(crate) fn cuda_sources(dtypes: &[DType]) -> Vec<(&'static str, Vec<String>)> {
    let at = |text, dtypes: &[DType]| -> Vec<_> {
        dtypes.iter().map(|&dtype| device::Kernels { text, dtype }.source()).collect()
    };
    let computed = [DType::F32, DType::F64, DType::U8, DType::I32, DType::I64];
    let sums = |dtypes| at(prefix_sum::cuda::SOURCE, dtypes);
    vec![
        ("prefix_sum", sums(&computed)),
        ("order", [at(order::cuda::SOURCE, &computed), sums(&[DType::I32])].concat()),
        ("compact", [vec![compact::cuda::KERNELS.source()], sums(&[DType::I64])].concat()),
        ("product", product::cuda::sources(dtypes)),
    ]
}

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
