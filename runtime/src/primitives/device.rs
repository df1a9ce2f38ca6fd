//! What the CUDA forms of the primitives share.

use crate::DType;
use crate::cuda::{CudaError, Gpu, GpuBlock, SourceKey};

/// Threads in every block.
pub(super) const THREADS: usize = 256;
pub(super) const WARP: usize = 32;
/// Enough blocks to fill a multiprocessor several times over. Kernels loop over any further work,
/// and unit tests use fewer blocks so that small inputs take them round those loops.
const BLOCKS_PER_MULTIPROCESSOR: usize = if cfg!(test) { 1 } else { 32 };

/// A `.cu` file for one element type, which it knows as `Element`.
#[derive(Clone, Copy)]
pub(super) struct Kernels {
    pub(super) text: &'static str,
    pub(super) dtype: DType,
}

impl Kernels {
    pub(super) fn source(self) -> String {
        let element = match self.dtype {
            DType::F32 => "float",
            DType::F64 => "double",
            DType::I32 => "int",
            DType::I64 => "long long",
            DType::U8 | DType::Bool => "unsigned char",
            DType::F16 | DType::BF16 => unreachable!("primitives refuse the half types"),
        };
        let common = include_str!("common.cuh");
        format!("typedef {element} Element;\n#define THREADS {THREADS}\n{common}\n{}", self.text)
    }

    /// Queues a kernel that has work for `threads` threads.
    ///
    /// # Safety
    /// `words` are the fields of the kernel's argument, and its buffers are as large as they say.
    pub(super) unsafe fn launch(
        self,
        gpu: &Gpu,
        entry: &str,
        threads: usize,
        words: &[u64],
    ) -> Result<(), CudaError> {
        let key = SourceKey::new(self.text, self.dtype as u64);
        let function = gpu.function(key, || self.source(), entry)?;
        let most = gpu.multiprocessors().max(1) as usize * BLOCKS_PER_MULTIPROCESSOR;
        let blocks = threads.div_ceil(THREADS).min(most) as u32;
        // SAFETY: the caller vouches for the words, and blocks are freed in stream order.
        unsafe { gpu.launch(function, [blocks, 1, 1], [THREADS as u32, 1, 1], 0, words) }
    }
}

pub(super) fn scratch(gpu: &Gpu, elements: usize, size: usize) -> Result<GpuBlock, CudaError> {
    gpu.alloc(elements.saturating_mul(size))
}
